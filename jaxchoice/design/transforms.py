"""Formulaic's transforms that learn from the data, with what they learn kept as plain JSON."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from jaxchoice.arrays import Floats
from jaxchoice.errors import ChoiceError, format_count, warn

TRANSFORMS = ("poly", "bs", "cr", "cc", "center", "scale", "standardize")
MAX_BASIS_COLUMNS = 100
_EXTRAPOLATION_ALLOWED = ContextVar("extrapolation_allowed", default=False)


def apply_transform(
    name: str, x: Floats, *, arguments: list[Any], keywords: dict[str, Any], state: Any
) -> tuple[dict[str, Floats], Any]:
    """Return the columns by name suffix, and the state, which is learned if `state` is None."""
    from formulaic.transforms import TRANSFORMS as FUNCTIONS

    sizes = [] if name in ("scale", "standardize") else [*arguments[:3]]
    sizes += [keywords.get("df"), keywords.get("degree")]
    sizes += [len(x) for x in (*arguments, *keywords.values()) if isinstance(x, list)]
    if any(isinstance(size, int | float) and size > MAX_BASIS_COLUMNS for size in sizes):
        raise ChoiceError(
            f"{name}() may have {MAX_BASIS_COLUMNS} columns. Reduce `df` or `degree`."
        )
    if any(keyword.startswith("_") for keyword in keywords):
        raise ChoiceError(f"{name}() takes no keyword that starts with an underscore.")
    if name == "bs":  # New data may lie past the last knot, where R's bs also extends the curve.
        keywords = {"extrapolation": "extend", **keywords}
    learned = json.loads(json.dumps(state or {}), object_hook=_restore_integer_keys)
    try:
        with np.errstate(all="ignore"):
            result = FUNCTIONS[name](x, *arguments, _state=learned, **keywords)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise ChoiceError(f"{name}() cannot be computed: {error}") from None
    json_state = json.loads(json.dumps(learned, default=lambda value: value.tolist()))
    if isinstance(result, dict):
        return {f"[{field}]": np.asarray(column) for field, column in result.items()}, json_state
    matrix = np.asarray(result)
    if matrix.ndim == 1:
        return {"": matrix}, json_state
    return {f"[{k}]": column for k, column in enumerate(matrix.T, start=1)}, json_state


@contextmanager
def allow_extrapolation() -> Iterator[None]:
    """Suppress the extrapolation warning, whose error a holdout's scores measure directly."""
    token = _EXTRAPOLATION_ALLOWED.set(True)
    try:
        yield
    finally:
        _EXTRAPOLATION_ALLOWED.reset(token)


def warn_of_extrapolation(text: str, x: Floats, state: Any) -> None:
    """Warn if `x` is outside a spline's knots by more than a finite-difference step."""
    if _EXTRAPOLATION_ALLOWED.get():
        return
    lower = state["lower_bound"]
    upper = state["upper_bound"]
    margin = 0.01 * (upper - lower)
    if outside_count := int(((x < lower - margin) | (x > upper + margin)).sum()):
        warn(
            f"{text} was fitted from {lower:g} to {upper:g}, and is extended to "
            f"{format_count(outside_count, 'value')} outside that range. "
            "Do not rely on those predictions."
        )


def _restore_integer_keys(mapping: dict[str, Any]) -> dict[Any, Any]:
    """Convert the keys that JSON turned into strings back to integers."""
    return {int(name) if name.isdigit() else name: value for name, value in mapping.items()}
