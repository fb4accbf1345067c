"""The expression language: its syntax tree, parser and evaluator. No text is run as Python."""

from jaxchoice.data.expression.comparison import Scope
from jaxchoice.data.expression.evaluation import evaluate_expression
from jaxchoice.data.expression.functions import FUNCTIONS, require_increasing_knots
from jaxchoice.data.expression.parser import parse_definitions, parse_expression
from jaxchoice.data.expression.tree import (
    COMPARISONS,
    MAX_DEPTH,
    MAX_LENGTH,
    Call,
    Constant,
    Name,
    Node,
    Parameter,
    list_columns,
    list_parameters,
    substitute_names,
    walk_tree,
)

__all__ = [
    "COMPARISONS",
    "FUNCTIONS",
    "MAX_DEPTH",
    "MAX_LENGTH",
    "Call",
    "Constant",
    "Name",
    "Node",
    "Parameter",
    "Scope",
    "evaluate_expression",
    "list_columns",
    "list_parameters",
    "parse_definitions",
    "parse_expression",
    "require_increasing_knots",
    "substitute_names",
    "walk_tree",
]
