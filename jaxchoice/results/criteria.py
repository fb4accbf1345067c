"""Information criteria, McFadden's R², and the tests against both baselines."""

from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.arrays import Bools, Floats
from jaxchoice.errors import ChoiceError
from jaxchoice.results.fit_data import FitData
from jaxchoice.results.hypothesis import Hypothesis, compute_design_effects, run_chi_square_test

BASELINE_LABELS = {"equal_shares": "Equal shares", "market_shares": "Market shares"}


def require_estimates(fit: FitData, feature: str) -> None:
    """Raise unless `fit` maximizes the likelihood. `feature` is the plural subject of the error."""
    if fit.predicts_only:
        raise ChoiceError(
            f"{feature} need a likelihood fit. Blend, hit-rate and penalised fits predict and do "
            "not estimate; evaluate them on held-out tasks, with jc.holdout."
        )
    if fit.status == "given":
        raise ChoiceError(f"{feature} need a fit, and these parameters were given. Call model.fit.")
    if fit.facts.get("default_covariance") == "posterior":
        raise ChoiceError(
            f"{feature} need a maximum of the likelihood, and this fit is a posterior. Use its "
            "intervals() or log_marginal_density, or jc.holdout."
        )


def compute_information_criteria(loglik: Any, k: Any, n: float) -> dict[str, Any]:
    """Return the criteria by name, for numbers or series `loglik` and `k`, on `n` observations."""
    deviance = -2 * loglik
    log_n = np.log(n)
    return {
        "aic": deviance + 2 * k,
        "bic": deviance + k * log_n,
        "caic": deviance + k * (log_n + 1),
        "hq": deviance + 2 * k * np.log(log_n) if n > 1 else np.nan,
    }


def compute_criteria(fit: FitData) -> pd.Series:
    """Implement `Fit.criteria`, which gives the definitions."""
    require_estimates(fit, "Criteria")
    k = fit.k
    values = compute_information_criteria(fit.loglik, k, fit.n)
    logliks = {name: get_baseline_loglik(fit, name) for name in BASELINE_LABELS}
    values |= {f"loglik_{name}": loglik for name, loglik in logliks.items()}
    for prefix, penalty in (("r2", 0), ("adjusted_r2", k)):
        for name, loglik in logliks.items():
            values[f"{prefix}_{name}"] = 1 - (fit.loglik - penalty) / (loglik or np.nan)
    return pd.Series(values, name="criteria")


def get_baseline_loglik(fit: FitData, name: str) -> float:
    """Return the log-likelihood of the baseline `name`; NaN if the outcome does not have it."""
    loglik = fit.facts.get("baselines", {}).get(name)
    return np.nan if loglik is None else float(loglik)


def get_sandwich(fit: FitData) -> Floats | None:
    """Return the sandwich that the data's weights or clusters require, if any."""
    covariance = fit.uncertainty
    if covariance is None or fit.facts["default_covariance"] == "hessian":
        return None
    if covariance.sandwich is None and covariance.kind in ("hessian", "bhhh"):
        raise ChoiceError(
            "The test needs the variance between clusters, which cannot be estimated from this "
            "data. Fit without `covariance` to see the reason."
        )
    if covariance.sandwich is None and not np.isfinite(covariance.matrix).all():
        raise ChoiceError(
            "The test needs the whole covariance, and some replications have no finite estimate. "
            "Merge rare levels, or use jc.wald_test."
        )
    return covariance.matrix if covariance.sandwich is None else covariance.sandwich


def get_design_degrees(fit: FitData) -> float:
    """Return clusters minus strata if the default covariance is clustered, else infinity."""
    return float(fit.facts["design_degrees"] or np.inf)


def compute_baseline_test(fit: FitData, name: str) -> Hypothesis | None:
    """Run the likelihood-ratio test; None unless the baseline is a special case of the model."""
    baseline_parameters = fit.facts.get("nests_baselines", {}).get(name)
    statistic = 2 * (fit.loglik - get_baseline_loglik(fit, name))
    if baseline_parameters is None or fit.uncertainty is None or not statistic > -1e-6:
        return None
    is_tested: Bools = ~fit.free.isin(baseline_parameters)
    if not is_tested.any() or fit.model.class_count > 1:
        return None
    try:
        sandwich = get_sandwich(fit)
    except ChoiceError:
        return None
    effects = None
    if sandwich is not None:
        effects = compute_design_effects(fit.uncertainty.bread, sandwich, is_tested)
    return run_chi_square_test(
        f"Likelihood-ratio test against {BASELINE_LABELS[name].lower()}",
        max(statistic, 0.0),
        int(is_tested.sum()),
        effects=effects,
        degrees=get_design_degrees(fit),
    )


def build_baseline_table(fit: FitData) -> pd.DataFrame:
    """Build a row per baseline: its log-likelihood, both R², and the test against it."""
    criteria = compute_criteria(fit)
    rows = {}
    for name, label in BASELINE_LABELS.items():
        if np.isfinite(get_baseline_loglik(fit, name)):
            rows[label] = {x: criteria[f"{x}_{name}"] for x in ("loglik", "r2", "adjusted_r2")}
            if test := compute_baseline_test(fit, name):
                rows[label] |= {"chi2": test.statistic, "df": test.df, "p_value": test.p_value}
    return pd.DataFrame.from_dict(rows, orient="index")
