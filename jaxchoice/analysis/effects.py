"""Marginal effects and elasticities."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxchoice.analysis.effect_calculator import EffectCalculator
from jaxchoice.analysis.estimates import Estimates
from jaxchoice.backend.devices import limit_blas_threads
from jaxchoice.results.fit import Fit


@limit_blas_threads()
def marginal_effects(
    fit: Fit,
    data: Any,
    column: str | Sequence[str | Sequence[str]],
    at: str | Mapping[str, Any] = "average",
    *,
    by: str | Sequence[str] | None = None,
    alternatives: Sequence[Hashable] | None = None,
    discrete: bool = True,
    kind: str | None = None,
    device: str | None = None,
) -> Estimates:
    """Compute ∂P_j/∂x, the change in each prediction per unit of a column.

    The effect includes every transform and interaction of the column. A categorical column changes
    from its reference level. Standard errors are by the delta method.

    Parameters
    ----------
    fit : Fit
        The result of `Model.fit` or `Model.with_params`.
    data : ChoiceData, Observations or DataFrame
        The tasks, in the form that the model takes.
    column : str or sequence
        The column or columns to change. An inner list is a set of 0/1 columns that code one
        variable: each changes from the reference level, with the others at 0.
    at : {"average", "individual", "means"} or dict, default "average"
        The weighted mean over tasks (the first two are equal here), or the effect at the means.
        A dict sets those columns to its values in every task, and then averages.
    by : str or sequence of str, optional
        Task-level columns or expressions. Each group has its own rows.
    alternatives : sequence of hashable, optional
        The alternatives whose attribute changes, one at a time. By default all, up to 200.
    discrete : bool, default True
        Whether a 0/1 column gets the change from 0 to 1, and not a derivative.
    kind : str, optional
        The expectation of a continuous outcome, as in `Fit.predict`.
    device : {"cpu", "gpu"}, optional
        Where the model is evaluated. By default the GPUs, if JAX sees any.

    Returns
    -------
    Estimates
        A row is what changes, and a column is the prediction that responds.

    Raises
    ------
    ChoiceError
        If the column affects no prediction, or the utility is discontinuous in it.

    Examples
    --------
    >>> data = jc.datasets.travel_mode()
    >>> fit = jc.Logit("gc + ttme").fit(data)
    >>> jc.marginal_effects(fit, data, "gc").estimates.loc["air"].round(4).to_dict()
    {'air': -0.002, 'bus': 0.0003, 'car': 0.0011, 'train': 0.0006}
    """
    calculator = EffectCalculator.from_fit(
        fit, data, at, by, kind, is_elasticity=False, is_discrete=discrete, device=device
    )
    return calculator.compute_table("Marginal effects", column, alternatives)


@limit_blas_threads()
def elasticities(
    fit: Fit,
    data: Any,
    column: str | Sequence[str],
    at: str | Mapping[str, Any] = "average",
    *,
    by: str | Sequence[str] | None = None,
    alternatives: Sequence[Hashable] | None = None,
    kind: str | None = None,
    device: str | None = None,
) -> Estimates:
    """Compute ∂ log P_j / ∂ log x, the percentage change in each prediction per 1% of a column.

    Parameters
    ----------
    fit : Fit
        The result of `Model.fit` or `Model.with_params`.
    data : ChoiceData, Observations or DataFrame
        The tasks, in the form that the model takes.
    column : str or sequence of str
        The numeric column or columns to change.
    at : {"average", "individual", "means"} or dict, default "average"
        The elasticity of the aggregate share, the mean elasticity over the tasks that offer the
        alternative, or the elasticity at the means. A dict sets those columns to its values in
        every task, for the elasticity of the aggregate share.
    by : str or sequence of str, optional
        Task-level columns or expressions. Each group has its own rows.
    alternatives : sequence of hashable, optional
        The alternatives whose attribute changes, one at a time. By default all, up to 200.
    kind : str, optional
        The expectation of a continuous outcome, as in `Fit.predict`.
    device : {"cpu", "gpu"}, optional
        Where the model is evaluated. By default the GPUs, if JAX sees any.

    Returns
    -------
    Estimates
        A row is what changes, and a column is the prediction that responds.

    Raises
    ------
    ChoiceError
        If the column is categorical or affects no prediction, or the utility is discontinuous.

    Examples
    --------
    >>> data = jc.datasets.travel_mode()
    >>> fit = jc.Logit("gc + ttme").fit(data)
    >>> jc.elasticities(fit, data, "gc").estimates.loc["air"].round(2).to_dict()
    {'air': -0.77, 'bus': 0.24, 'car': 0.41, 'train': 0.21}
    """
    calculator = EffectCalculator.from_fit(
        fit, data, at, by, kind, is_elasticity=True, is_discrete=False, device=device
    )
    result = calculator.compute_table("Elasticities", column, alternatives)
    if fit.status != "separated" or calculator.at == "average":
        return result
    # The log of a probability whose limit is 0 diverges along the separating direction.
    table = fit.parameters
    shifted_fit = replace(fit, parameters=table.assign(point=table["point"] + table["direction"]))
    shifted = replace(calculator, fit=shifted_fit).compute_table("", column, alternatives)
    change = shifted.estimates - result.estimates
    is_diverging = abs(change) > 1e-3 * (1 + abs(result.estimates))
    limits = result.estimates.mask(is_diverging, np.copysign(np.inf, change))
    return replace(result, estimates=limits, std_errors=result.std_errors.mask(is_diverging))
