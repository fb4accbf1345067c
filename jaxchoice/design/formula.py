"""Formulas, from text to parts, terms and factors."""

import ast
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NoReturn, TypeAlias

from jaxchoice.data.expression import MAX_DEPTH, MAX_LENGTH, Name, Node, parse_expression
from jaxchoice.errors import ChoiceError

MAX_TERMS = 5_000


@dataclass(frozen=True)
class Factor:
    """An expression in a term, with the text that names it."""

    node: Node
    text: str = field(compare=False)


Term: TypeAlias = tuple[Factor, ...]
"""The product of its factors."""


@dataclass(frozen=True)
class FormulaPart:
    """The terms between two `|` separators, and whether they include an intercept."""

    terms: tuple[Term, ...] = ()
    intercept: bool = True


@dataclass(frozen=True)
class Formula:
    """A parsed formula: the text before `~`, if any, and the parts after it."""

    outcome: str | None
    parts: tuple[FormulaPart, ...]


_QUOTED_TEXT_OR_OPERATOR = re.compile(r"""`[^`]*`|'[^']*'|"[^"]*"|\*\*|[-+*/:^|~(){}\[\]]""")
_NAME = re.compile(r"`[^`]+`|[\w.]+")
_CALL = re.compile(r"[\w.]+\s*\(.*\)", re.DOTALL)


def parse_formula(text: object) -> Formula:
    """Parse `outcome ~ part | part | part`, where the outcome is optional."""
    if not isinstance(text, str):
        raise ChoiceError(f"A formula must be text, not {type(text).__name__}.")
    if len(text) > MAX_LENGTH:
        raise ChoiceError(f"A formula may be {MAX_LENGTH:,} characters long. Shorten it.")
    return _parse_formula(text)


def parse_terms(keyword: str, terms: object) -> FormulaPart:
    """Parse one part, given as text or as a list of terms; None is the intercept alone."""
    text = " + ".join(map(str, terms)) if isinstance(terms, list | tuple) else terms
    formula = parse_formula(text or "1")
    if formula.outcome is not None or len(formula.parts) > 1:
        raise ChoiceError(f"`{keyword}` takes terms such as 'age + income', not {terms!r:.200}.")
    return formula.parts[0]


@lru_cache(maxsize=256)
def _parse_formula(text: str) -> Formula:
    """Parse validated text. Results are cached, since every bind parses its formula."""
    *outcome, right = (piece for _, piece in split_top_level(text, "~"))
    if len(outcome) > 1:
        _raise_syntax_error(text, "it has more than one ~")
    parts = tuple(_parse_part(piece) for _, piece in split_top_level(right, "|"))
    return Formula(outcome[0] or None if outcome else None, parts)


def _raise_syntax_error(text: str, reason: str) -> NoReturn:
    """Raise a `ChoiceError` that quotes `text` and gives `reason`."""
    raise ChoiceError(f"Cannot read the formula at {text[:200]!r}: {reason}.")


def split_top_level(text: str, *operators: str) -> list[tuple[str, str]]:
    """Split at `operators` outside brackets and quotes, into (preceding operator, text) pairs."""
    pieces = []
    operator = ""
    start = 0
    depth = 0
    for match in _QUOTED_TEXT_OR_OPERATOR.finditer(text):
        token = match.group()
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if depth > MAX_DEPTH:
            _raise_syntax_error(text, f"it nests more than {MAX_DEPTH} levels deep")
        if depth < 0:
            break
        if depth == 0 and token in operators:
            pieces.append((operator, text[start : match.start()].strip()))
            operator = token
            start = match.end()
    if depth:
        _raise_syntax_error(text, "its brackets do not match")
    return [*pieces, (operator, text[start:].strip())]


def _parse_part(text: str) -> FormulaPart:
    """Parse terms joined by + and -."""
    terms: list[Term] = []
    intercept = True
    for index, (operator, piece) in enumerate(split_top_level(text, "+", "-")):
        if piece in ("0", "1"):
            intercept = (piece == "1") == (operator != "-")
        elif operator == "-":
            removed = {frozenset(term) for term in _parse_product(piece)}
            terms = [term for term in terms if frozenset(term) not in removed]
        elif piece or index or not text.startswith("-"):
            terms += _parse_product(
                piece or _raise_syntax_error(text, "a term is missing; write 0 for none")
            )
            _require_term_limit(len(terms))
    return FormulaPart(tuple(sorted(_deduplicate_terms(terms), key=len)), intercept)


def _parse_product(text: str) -> list[Term]:
    """Expand `a*b` to a + b + a:b, and `a/b` to a + a:b."""
    (_, first), *remaining = split_top_level(text, "*", "/")
    terms = _parse_interaction(first)
    for operator, piece in remaining:
        right = _parse_interaction(piece)
        if operator == "*":
            terms = _deduplicate_terms([*terms, *right, *_cross_terms(terms, right)])
        else:
            terms = _deduplicate_terms([*terms, *_cross_terms([_merge_terms(terms)], right)])
    return terms


def _parse_interaction(text: str) -> list[Term]:
    """Expand factors joined by a colon."""
    terms: list[Term] = [()]
    for _, piece in split_top_level(text, ":"):
        terms = _cross_terms(terms, _parse_power(piece))
    return terms


def _parse_power(text: str) -> list[Term]:
    """Expand `(a + b + c)**2` to every interaction of up to two terms."""
    (_, base), *remaining = split_top_level(text, "**", "^")
    terms = base_terms = _parse_atom(base)
    if remaining and (
        len(remaining) > 1 or not re.fullmatch("[1-9]", remaining[0][1]) or len(base_terms) < 2
    ):
        _raise_syntax_error(
            text, "a power here means interactions, as in (a + b)**2; for a square write I(x**2)"
        )
    for _ in range(int(remaining[0][1]) - 1 if remaining else 0):
        terms = _deduplicate_terms([*terms, *_cross_terms(terms, base_terms)])
    return terms


def _parse_atom(text: str) -> list[Term]:
    """Parse a name, a call, an expression in braces or a part in parentheses."""
    if _NAME.fullmatch(text) and not re.fullmatch(r"[\d.]+", text):
        return [(Factor(Name(text.strip("`")), text.strip("`")),)]
    if _CALL.fullmatch(text):
        return [(Factor(parse_expression(text), _normalize_spacing(text)),)]
    if text[:1] + text[-1:] == "{}":
        return [(Factor(parse_expression(text[1:-1]), _normalize_spacing(text[1:-1])),)]
    if text[:1] + text[-1:] == "()":
        return list(_parse_part(text[1:-1].strip()).terms)
    _raise_syntax_error(
        text,
        "expected a column or a function; put arithmetic in I(), "
        "and names with special characters in backticks",
    )


def _normalize_spacing(text: str) -> str:
    """Space `text` as formulaic does, so that `poly(x,2)` and `poly(x, 2)` have one name."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.unparse(ast.parse(text.strip(), mode="eval"))
    except (SyntaxError, ValueError, RecursionError):
        return text.strip()


def _merge_terms(terms: Iterable[Term]) -> Term:
    """Return the term with the distinct factors of all `terms`."""
    return tuple(dict.fromkeys(factor for term in terms for factor in term))


def _cross_terms(left: list[Term], right: list[Term]) -> list[Term]:
    """Return the distinct interactions of each left term with each right term."""
    _require_term_limit(len(left) * len(right))
    return _deduplicate_terms(_merge_terms(pair) for pair in ((x, y) for x in left for y in right))


def _deduplicate_terms(terms: Iterable[Term]) -> list[Term]:
    """Keep the first of the terms that have the same set of factors."""
    by_factors: dict[frozenset[Factor], Term] = {}
    for term in terms:
        by_factors.setdefault(frozenset(term), term)
    return list(by_factors.values())


def _require_term_limit(term_count: int) -> None:
    """Raise if `term_count` exceeds `MAX_TERMS`."""
    if term_count > MAX_TERMS:
        raise ChoiceError(f"A formula may expand to {MAX_TERMS:,} terms. Use fewer interactions.")
