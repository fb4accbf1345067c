"""A recursive-descent parser from the text of an expression to its syntax tree."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NoReturn

from jaxchoice.data.expression.tree import (
    COMPARISONS,
    MAX_DEPTH,
    MAX_LENGTH,
    Call,
    Constant,
    Name,
    Node,
    Parameter,
    require_tree_size,
    substitute_names,
)
from jaxchoice.errors import ChoiceError
from jaxchoice.io.precision import MAX_EXACT_INTEGER

_TOKEN = re.compile(
    r"""\s*(?:
        (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
      | (?P<parameter>b\.(?:`[^`]+`|\w[\w.]*))
      | (?P<name>`[^`]+`|[^\W\d][\w.]*)
      | (?P<string>'[^']*'|"[^"]*")
      | (?P<operator>\*\*|[=!<>]=|\S)
    )""",
    re.VERBOSE,
)
_KEYWORD_OPERATORS = {"and": "and", "&": "and", "or": "or", "|": "or", "not": "not", "in": "in"}
_BOOLEAN_LITERALS = {"True": 1.0, "TRUE": 1.0, "False": 0.0, "FALSE": 0.0}
_REMEDIES = {"=": "Compare with ==.", "^": "Write a power as **."}
_DEFAULT_REMEDY = "Put a column name with spaces or operators in backticks."


def parse_expression(text: object) -> Node:
    """Return the syntax tree of a string, or a constant for a number."""
    if isinstance(text, int | float):
        return _parse_number(text)
    if not isinstance(text, str):
        raise ChoiceError(f"An expression must be text, not {type(text).__name__}.")
    if len(text) > MAX_LENGTH:
        raise ChoiceError(f"An expression may be {MAX_LENGTH:,} characters long. Shorten it.")
    return _parse_text(text)


def parse_definitions(texts: Mapping[str, object]) -> dict[str, Node]:
    """Parse named expressions, expanding in each the names defined before it."""
    definitions: dict[str, Node] = {}
    for name, text in texts.items():
        definitions[name] = substitute_names(parse_expression(text), definitions)
    return definitions


@lru_cache(maxsize=1024)
def _parse_text(text: str) -> Node:
    """Parse all of `text`."""
    parser = _Parser(text)
    node = parser.parse_disjunction()
    if parser.tokens[parser.index][0] != "end":
        parser.raise_syntax_error("an operator")
    return require_tree_size(node)


def _parse_number(number: str | float) -> Constant:
    """Return a float constant, or an exact int for an integer that float64 may round."""
    value = float(number)
    is_large_integer = MAX_EXACT_INTEGER <= abs(value) < 1e300 and str(number).lstrip("-").isdigit()
    return Constant(int(str(number).lstrip("0")) if is_large_integer else value)


def _join_nodes(operator: str, operands: list[Node]) -> Node:
    """Return a variadic call of `operator`, or the only operand."""
    return operands[0] if len(operands) == 1 else Call(operator, tuple(operands))


class _Parser:
    """A cursor over (kind, text) tokens, with one method for each precedence level."""

    def __init__(self, text: str) -> None:
        self.text = text
        tokens = [(str(x.lastgroup), x.group().lstrip()) for x in _TOKEN.finditer(text.strip())]
        self.tokens = [
            ("operator", _KEYWORD_OPERATORS[token])
            if token in _KEYWORD_OPERATORS
            else (kind, token)
            for kind, token in tokens
        ]
        self.tokens += [("end", "")] * 2  # Two, so that one token of lookahead is always valid.
        self.index = 0
        self.depth = 0

    def raise_syntax_error(self, expected: str) -> NoReturn:
        """Refuse the current token."""
        token = self.tokens[self.index][1]
        actual = repr(token) if token else "the end"
        raise ChoiceError(
            f"Cannot read {self.text[:200]!r}: expected {expected} and found {actual}. "
            + _REMEDIES.get(token, _DEFAULT_REMEDY)
        )

    def accept_operator(self, *operators: str) -> str | None:
        """Consume and return the current token if it is one of `operators`."""
        kind, token = self.tokens[self.index]
        if kind != "operator" or token not in operators:
            return None
        self.index += 1
        return token

    def parse_nested(self, rule: Callable[[], Node], level_count: int = 1) -> Node:
        """Apply `rule` at a depth of `level_count` more, up to `MAX_DEPTH`."""
        self.depth += level_count
        if self.depth > MAX_DEPTH:
            raise ChoiceError(f"An expression may nest {MAX_DEPTH} levels deep. Simplify it.")
        node = rule()
        self.depth -= level_count
        return node

    def parse_chain(self, operator: str, rule: Callable[[], Node]) -> Node:
        """Parse one or more operands of `rule`, separated by `operator`."""
        operands = [rule()]
        while self.accept_operator(operator):
            operands.append(rule())
        return _join_nodes(operator, operands)

    def parse_disjunction(self) -> Node:
        """Parse `or` and `and`, the lowest precedence levels."""
        return self.parse_chain("or", lambda: self.parse_chain("and", self.parse_negation))

    def parse_negation(self) -> Node:
        """Parse `not`."""
        if self.accept_operator("not"):
            return Call("not", (self.parse_nested(self.parse_negation),))
        return self.parse_comparison()

    def parse_comparison(self) -> Node:
        """Parse `in` as a disjunction of equalities, and `a < b < c` as a conjunction."""
        left = self.parse_sum()
        is_negated = self.accept_operator("not")
        if self.accept_operator("in"):
            opening = self.accept_operator("(", "[") or self.raise_syntax_error(
                "a list in brackets"
            )
            members, _ = self.parse_arguments(")" if opening == "(" else "]", allow_keywords=False)
            membership = _join_nodes("or", [Call("==", (left, member)) for member in members])
            return Call("not", (membership,)) if is_negated else membership
        if is_negated:
            self.raise_syntax_error("'in'")
        comparisons: list[Node] = []
        while operator := self.accept_operator(*COMPARISONS):
            right = self.parse_sum()
            comparisons.append(Call(operator, (left, right)))
            left = right
        return _join_nodes("and", comparisons) if comparisons else left

    def parse_sum(self) -> Node:
        """Parse `+` and `-`, with a subtracted term as its negation."""
        terms = [self.parse_product()]
        while operator := self.accept_operator("+", "-"):
            term = self.parse_product()
            terms.append(term if operator == "+" else Call("-", (term,)))
        return _join_nodes("+", terms)

    def parse_product(self) -> Node:
        """Parse `*` and `/`, which are left-associative, so each adds a level of depth."""
        node = self.parse_unary()
        operator_count = 0
        while operator := self.accept_operator("*", "/"):
            operator_count += 1
            node = Call(operator, (node, self.parse_nested(self.parse_unary, operator_count)))
        return node

    def parse_unary(self) -> Node:
        """Parse a sign, and `**`, which binds more tightly than a sign on its left."""
        if operator := self.accept_operator("-", "+"):
            operand = self.parse_nested(self.parse_unary)
            return Call("-", (operand,)) if operator == "-" else operand
        node = self.parse_atom()
        if self.accept_operator("**"):
            return Call("**", (node, self.parse_nested(self.parse_unary)))
        return node

    def parse_atom(self) -> Node:
        """Parse parentheses, a list, a literal, a parameter, a function call or a column."""
        if self.accept_operator("("):
            node = self.parse_nested(self.parse_disjunction)
            return node if self.accept_operator(")") else self.raise_syntax_error("')'")
        if self.accept_operator("["):
            return Call("list", self.parse_arguments("]", allow_keywords=False)[0])
        kind, token = self.tokens[self.index]
        if kind in ("operator", "end"):
            self.raise_syntax_error("a number, a name or '('")
        self.index += 1
        if kind == "number":
            return _parse_number(token)
        if kind == "string":
            return Constant(token[1:-1])
        if kind == "parameter":
            return Parameter(token[2:].strip("`"))
        if self.accept_operator("("):
            return Call(token.removeprefix("np."), *self.parse_arguments(")", allow_keywords=True))
        if token in _BOOLEAN_LITERALS:
            return Constant(_BOOLEAN_LITERALS[token])
        return Name(token.strip("`"))

    def parse_arguments(
        self, closing: str, *, allow_keywords: bool
    ) -> tuple[tuple[Node, ...], tuple[tuple[str, Node], ...]]:
        """Parse positional and keyword arguments, through the `closing` bracket."""
        if allow_keywords and self.accept_operator(closing):
            return (), ()
        arguments = []
        keywords = []
        while True:
            kind, token = self.tokens[self.index]
            is_keyword = kind == "name" and self.tokens[self.index + 1] == ("operator", "=")
            if allow_keywords and is_keyword:
                self.index += 2
                keywords.append((token, self.parse_nested(self.parse_disjunction)))
            else:
                arguments.append(self.parse_nested(self.parse_disjunction))
            has_comma = self.accept_operator(",")
            if self.accept_operator(closing):
                return tuple(arguments), tuple(keywords)
            if not has_comma:
                self.raise_syntax_error(f"',' or {closing!r}")
