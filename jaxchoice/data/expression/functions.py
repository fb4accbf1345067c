"""The operators and functions of expressions. A NaN operand gives NaN.

Each takes the array module, `numpy` or `jax.numpy`, as its first argument `xp`.
"""

import operator
from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from typing import Any

from jaxchoice.data.expression.tree import COMPARISONS, Call
from jaxchoice.errors import ChoiceError, suggest_nearest

_OPERATORS = (operator.eq, operator.ne, operator.le, operator.ge, operator.lt, operator.gt)
COMPARATORS: dict[str, Callable[[Any, Any], Any]] = dict(zip(COMPARISONS, _OPERATORS, strict=True))


def _propagate_missing(xp: Any, result: Any, *operands: Any) -> Any:
    """Return a boolean `result` as floats, with NaN where any operand is NaN."""
    return xp.where(reduce(operator.or_, map(xp.isnan, operands)), xp.nan, 1.0 * result)


def _compute_or(xp: Any, *operands: Any) -> Any:
    """Return the three-valued disjunction, which is 1 if any operand is true, despite NaNs."""
    is_true = reduce(operator.or_, (abs(operand) > 0 for operand in operands))
    return xp.where(is_true, 1.0, _propagate_missing(xp, is_true, *operands))


def _compute_not(xp: Any, x: Any) -> Any:
    """Return the three-valued negation."""
    return _propagate_missing(xp, x == 0, x)


def _compute_and(xp: Any, *operands: Any) -> Any:
    """Return the three-valued conjunction, by De Morgan's law."""
    return _compute_not(xp, _compute_or(xp, *(_compute_not(xp, x) for x in operands)))


def _compute_boxcox(xp: Any, x: Any, power: Any) -> Any:
    """Return (x^power − 1)/power, with two exact derivatives at power = 0 and at x = 0."""
    log_x = xp.log(xp.where(x == 0, 1.0, x))
    z = power * log_x
    is_small = abs(z) < 1e-3
    safe_z = xp.where(is_small, 1.0, z)
    series = 1 + z / 2 * (1 + z / 3 * (1 + z / 4 * (1 + z / 5)))
    at_zero = xp.where(power > 0, -1 / xp.where(power > 0, power, 1.0), -xp.inf)
    return xp.where(x == 0, at_zero, log_x * xp.where(is_small, series, xp.expm1(safe_z) / safe_z))


def _make_comparison(compare: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """Return `compare` as a function that propagates NaN."""
    return lambda xp, left, right: _propagate_missing(xp, compare(left, right), left, right)


def _compute_segment(xp: Any, x: Any, lower: Any, upper: Any) -> Any:
    """Return the length of the part of [lower, upper] that lies below `x`."""
    return xp.maximum(xp.minimum(x, upper) - lower, 0.0)


FUNCTIONS: dict[str, tuple[int | None, Callable[..., Any]]] = {
    "+": (None, lambda xp, *terms: reduce(operator.add, terms)),
    "-": (1, lambda xp, x: -x),
    "*": (2, lambda xp, x, y: x * y),
    "/": (2, lambda xp, x, y: xp.divide(x, y)),
    "**": (2, lambda xp, x, y: xp.where(xp.isnan(x + y), xp.nan, xp.power(x, y))),
    "or": (None, _compute_or),
    "and": (None, _compute_and),
    "not": (1, _compute_not),
    "log": (1, lambda xp, x: xp.log(x)),
    "log2": (1, lambda xp, x: xp.log2(x)),
    "log10": (1, lambda xp, x: xp.log10(x)),
    "log1p": (1, lambda xp, x: xp.log1p(x)),
    "exp": (1, lambda xp, x: xp.exp(x)),
    "sqrt": (1, lambda xp, x: xp.sqrt(x)),
    "abs": (1, lambda xp, x: xp.abs(x)),
    "min": (None, lambda xp, *operands: reduce(xp.minimum, operands)),
    "max": (None, lambda xp, *operands: reduce(xp.maximum, operands)),
    "where": (3, lambda xp, c, x, y: xp.where(xp.isnan(c), xp.nan, xp.where(c != 0, x, y))),
    "boxcox": (2, _compute_boxcox),
    "I": (1, lambda xp, x: x),
    "is_missing": (1, lambda xp, x: 1.0 * xp.isnan(x)),
    "piecewise": (3, _compute_segment),
    "value_code": (1, lambda xp, x: x),
    "value_label": (1, lambda xp, x: x),
    **{symbol: (2, _make_comparison(compare)) for symbol, compare in COMPARATORS.items()},
}
"""Each function's arity, or None if it is variadic, and its implementation."""

_R_FUNCTION_REMEDIES = {
    **dict.fromkeys(("factor", "as.factor", "relevel"), "In a formula, write C(x, base=level)."),
    "offset": "Write the column as a term, and pass fixed={name: 1}.",
    "ifelse": "Write where(condition, yes, no).",
    "ns": "In a formula, a natural spline is cr(x, df=3).",
}


def get_function(call: Call) -> Callable[..., Any]:
    """Return the implementation of `call`, refusing an unknown name or the wrong arguments."""
    if call.function not in FUNCTIONS:
        names = [name for name in FUNCTIONS if name.isalnum() and name not in ("and", "or", "not")]
        remedy = _R_FUNCTION_REMEDIES.get(call.function) or suggest_nearest(call.function, names)
        raise ChoiceError(f"{call.function!r} is not a function. {remedy}")
    arity, function = FUNCTIONS[call.function]
    if call.keywords or not call.arguments or arity not in (None, len(call.arguments)):
        expected = "one or more" if arity is None else arity
        raise ChoiceError(f"{call.function}() takes {expected} arguments, and no keywords.")
    return function


def require_increasing_knots(knots: list[float]) -> None:
    """Refuse the knots of `piecewise` unless they are one or more strictly increasing numbers."""
    is_numeric = all(isinstance(knot, int | float) for knot in knots)
    if not knots or not is_numeric or any(low >= high for low, high in pairwise(knots)):
        raise ChoiceError(
            f"The knots of piecewise() must be increasing numbers, as in piecewise(x, 90, 180), "
            f"not {knots}."
        )
