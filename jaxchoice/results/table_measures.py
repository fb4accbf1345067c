"""The rows of counts and measures of fit below the parameters of `jc.table`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxchoice.results.fit import Fit
from jaxchoice.results.summaries import CRITERION_LABELS, MEASURE_LABELS

ROW_LABELS = {
    "tasks": "Tasks",
    "people": "People",
    "clusters": "Clusters",
    "parameters": "Parameters",
    **MEASURE_LABELS,
    **CRITERION_LABELS,
    "loglik_equal_shares": "Log-likelihood, equal shares",
    "loglik_market_shares": "Log-likelihood, market shares",
    "rho2": "ρ²",
    "adjusted_rho2": "Adjusted ρ²",
    "r2_market_shares": "ρ² against market shares",
    "adjusted_r2_market_shares": "Adjusted ρ² against market shares",
}
ALIASES = {
    "n": "tasks",
    "k": "parameters",
    "r2_equal_shares": "rho2",
    "adjusted_r2_equal_shares": "adjusted_rho2",
}
"""The names that the same values have on a fit."""


def collect_measures(fit: Fit, names: Sequence[str] | None) -> pd.Series:
    """Return the measures `names`, NaN where undefined, or by default the usual ones."""
    values = {"n": int(fit.n) if fit.n.is_integer() else fit.n, "k": fit.k, **fit.measures}
    default_names = list(values)
    is_posterior = fit.facts.get("default_covariance") == "posterior"
    if not (fit.predicts_only or fit.status == "given" or is_posterior):
        values |= fit.criteria.to_dict()
        default_names += ["aic", "bic"] * (fit.uncertainty is not None)
    values["people"] = fit.facts.get("people", np.nan)
    values["clusters"] = (fit.uncertainty and fit.uncertainty.clusters) or np.nan
    values = {ALIASES.get(name, name): value for name, value in values.items()}
    keys = [ALIASES.get(name, name) for name in (default_names if names is None else names)]
    return pd.Series({key: values.get(key, np.nan) for key in keys}, dtype=object)
