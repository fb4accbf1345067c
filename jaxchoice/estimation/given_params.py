"""A `Fit` from parameter values that the user supplies, without estimation."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.errors import ChoiceError, format_list
from jaxchoice.models.constraints import parse_constraints, require_satisfied
from jaxchoice.models.model import Model
from jaxchoice.results.fit import Fit


def create_given_fit(model: Model, params: Mapping[str, float] | pd.Series | Fit, data: Any) -> Fit:
    """Implement `Model.with_params`, which documents the parameters."""
    values = _parse_values(params.params if isinstance(params, Fit) else params)
    for name, fixed_value in (model.fixed or {}).items():
        if values.get(name, fixed_value) != fixed_value:
            raise ChoiceError(f"The model fixes {name!r} at {fixed_value}, not {values[name]}.")
    require_satisfied(
        parse_constraints(model.constraints), dict(zip(values.index, values, strict=True))
    )
    columns = {"estimate": values, "point": values, "direction": 0.0, "fixed": False, "held": False}
    fit = Fit(model=model, state=None, parameters=pd.DataFrame(columns), status="given")
    if (
        isinstance(params, Fit)
        and params.state is not None
        and _has_same_specification(model, params.model)
    ):
        return replace(fit, state=params.state)
    return fit if data is None else replace(fit, state=fit.learn_state(data))


def _parse_values(params: Mapping[str, float] | pd.Series) -> pd.Series:
    """Convert `params` to finite floats by name, or raise a `ChoiceError`."""
    try:
        values = pd.Series(dict(params), dtype=float)
    except (TypeError, ValueError):
        raise ChoiceError("`params` must be numbers by name, as a dict or a Series.") from None
    if non_finite := values.index[~np.isfinite(values)].tolist():
        raise ChoiceError(
            f"The value of {format_list(non_finite)} in `params` is not finite. Pass a number."
        )
    return values


def _has_same_specification(model: Model, other: Model) -> bool:
    """Compare two models, ignoring the fields that all models have: the parameter constraints."""
    if type(other) is not type(model):
        return False
    names = {field.name for field in fields(model)} - {field.name for field in fields(Model)}
    return all(repr(getattr(model, name)) == repr(getattr(other, name)) for name in names)
