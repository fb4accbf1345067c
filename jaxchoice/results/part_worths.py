"""The part-worth of every level of a categorical attribute, including the reference level."""

from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.models.traits import get_base_state
from jaxchoice.results.fit_data import FitData
from jaxchoice.results.parameter_roles import get_roles
from jaxchoice.results.parameter_scales import compute_coefficient_means


def build_level_contrasts(
    fit: FitData, names: pd.Index, *, effects_only: bool = False
) -> pd.DataFrame:
    """Build (levels, parameters): each part-worth as a linear combination of the parameters.

    An attribute has one group of rows per occurrence: alone, by alternative or class, or in an
    interaction. `effects_only` keeps the effects-coded attributes.
    """
    rows: dict[tuple[str, str], dict[str, float]] = {}
    non_additive = {x for x, role in get_roles(fit).items() if role in ("spread", "correlation")}
    for category in get_base_state(fit.state).get("categories", {}).values():
        if effects_only and not category["effects"]:
            continue
        name = category["name"]
        base = category["base"]
        level_names = {level: f"{name}[{level}]" for level in category["levels"]}
        first_name = next(level_name for level, level_name in level_names.items() if level != base)
        for prefix, match, suffix in (x.partition(first_name) for x in names):
            parameter_names = {
                level: prefix + level_name + suffix for level, level_name in level_names.items()
            }
            coded_names = [x for level, x in parameter_names.items() if level != base]
            if not match or prefix[-1:] not in ":" or not all(x in names for x in coded_names):
                continue
            if coded_names[0] in non_additive:
                continue
            reference_row = dict.fromkeys(coded_names, -1.0) if category["effects"] else {}
            for level, x in parameter_names.items():
                rows[prefix + name + suffix, level] = {x: 1.0} if x in names else reference_row
    index = pd.MultiIndex.from_tuples(rows, names=["attribute", "level"])
    return pd.DataFrame(list(rows.values()), index, names, dtype=float).fillna(0.0)


def apply_contrasts(contrasts: pd.DataFrame, values: Any) -> Any:
    """Map (..., parameters) to (..., levels). An infinite value affects only its own levels."""
    values = np.asarray(values)
    with np.errstate(invalid="ignore"):
        return np.stack([values[..., x != 0] @ x[x != 0] for x in contrasts.to_numpy()], axis=-1)


def build_part_worth_table(fit: FitData, *, effects_only: bool = False) -> pd.DataFrame:
    """Build `estimate` and, if the fit has a covariance, `std_error`, by attribute and level.

    A random coefficient enters with its population mean.
    """
    contrasts = build_level_contrasts(fit, fit.params.index, effects_only=effects_only)
    return estimate_contrasts(fit, contrasts)


def estimate_contrasts(fit: FitData, contrasts: pd.DataFrame) -> pd.DataFrame:
    """Return the table of `build_part_worth_table` for `contrasts` (levels, parameters)."""
    if contrasts.empty:
        return pd.DataFrame()
    means, jacobian = compute_coefficient_means(fit)
    table = pd.DataFrame({"estimate": apply_contrasts(contrasts, means)}, contrasts.index)
    if fit.uncertainty is not None:
        gradients = contrasts @ jacobian[fit.free].fillna(0.0)
        cross_covariance = apply_contrasts(gradients, fit.covariance.loc[fit.free, fit.free])
        variances = np.diagonal(apply_contrasts(gradients, cross_covariance.T))
        table["std_error"] = np.where(
            gradients.any(axis=1) & table["estimate"].notna(), np.sqrt(variances.clip(0)), np.nan
        )
    return table
