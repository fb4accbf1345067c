"""The public plots of a fit. Each computes a table, which `report/estimate_plots.py` draws."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.analysis.shares import shares
from jaxchoice.arrays import Floats
from jaxchoice.backend.devices import use_float64
from jaxchoice.data.choices import ChoiceData
from jaxchoice.data.dataset import Dataset
from jaxchoice.errors import ChoiceError, require_option
from jaxchoice.models.mixtures.distributions import DISTRIBUTIONS
from jaxchoice.results.fit import Fit
from jaxchoice.results.parameter_scales import find_distributions, get_spread_name
from jaxchoice.results.posterior import Posterior

QUANTILE_COUNT = 100_000
GRID_SIZE = 21
MAX_GRID_SIZE = 500
MAX_ALTERNATIVES = 21
MAX_SCENARIOS = 7


def plot_tastes(fit: Fit, params: Sequence[str] | None = None) -> Any:
    """Plot how each coefficient of a mixture varies between people.

    A histogram shows the people's conditional means. A curve shows the population's density, where
    the coefficient has one distribution for everyone. It is wider, because means are shrunk.

    Parameters
    ----------
    fit : Fit
        A fit of `Mixed`, `LatentClass` or `HierarchicalBayes`.
    params : sequence of str, optional
        The coefficients to plot. By default, the first 30 that vary.

    Returns
    -------
    matplotlib.figure.Figure
    """
    from jaxchoice.report.estimate_plots import draw_tastes

    if "person_params" not in fit.details:
        raise ChoiceError("`plot_tastes` needs a fit of a mixture, such as jc.Mixed.")
    people = _select_columns(fit.details["person_params"], params)
    populations = {
        name: _compute_quantiles(fit, name, distribution)
        for name, distribution in find_distributions(fit).items()
        if name in people and distribution in DISTRIBUTIONS and not fit.model.has_covariates
    }
    return draw_tastes(people, {k: x for k, x in populations.items() if 0 < np.ptp(x) < np.inf})


def _compute_quantiles(fit: Fit, name: str, distribution_name: str) -> Floats:
    """Return equally spaced quantiles of the random coefficient `name`."""
    from scipy.special import ndtri

    distribution = DISTRIBUTIONS[distribution_name]
    noise = distribution.compute_quantile((np.arange(QUANTILE_COUNT) + 0.5) / QUANTILE_COUNT, ndtri)
    latent = fit.params[name] + fit.params[get_spread_name(fit, name)] * noise
    with use_float64():
        is_linear = distribution.link == "identity"
        return np.asarray(latent if is_linear else distribution.apply_link(latent))


def plot_traces(fit: Fit, params: Sequence[str] | None = None) -> Any:
    """Plot each MCMC chain's draws of the population parameters, with R-hat.

    Parameters
    ----------
    fit : Posterior
        A fit of `HierarchicalBayes`.
    params : sequence of str, optional
        The parameters to plot. By default, the first 30 that are not fixed.

    Returns
    -------
    matplotlib.figure.Figure
    """
    from jaxchoice.report.estimate_plots import draw_traces

    if not isinstance(fit, Posterior):
        raise ChoiceError("`plot_traces` needs a fit by MCMC, from jc.HierarchicalBayes.")
    return draw_traces(_select_columns(fit.samples[fit.free], params), fit.r_hat)


def _select_columns(frame: pd.DataFrame, params: Sequence[str] | None) -> pd.DataFrame:
    """Return the columns `params` of `frame`, or by default all."""
    names = [params] if isinstance(params, str) else list(dict.fromkeys(params or frame.columns))
    for name in names:
        require_option("params", name, frame.columns)
    return frame[names]


def plot_effects(
    fit: Fit,
    data: Any,
    column: str,
    alternative: Hashable | None = None,
    *,
    values: Sequence[float] | None = None,
    level: float = 0.95,
    device: str | None = None,
) -> Any:
    """Plot the mean predictions as a numeric column is set to each of a range of values.

    Each point is `jc.shares` of the data with that value in every task.

    Parameters
    ----------
    fit : Fit
        The result of `Model.fit` or `Model.with_params`.
    data : ChoiceData, Observations or DataFrame
        The tasks to average over, with their weights.
    column : str
        The column to set.
    alternative : label, optional
        Whose attribute to set. It is required if the column differs between alternatives.
    values : sequence of float, optional
        By default, 21 values from the column's minimum to its maximum.
    level : float, default 0.95
        The confidence level of the bands.
    device : {"cpu", "gpu"}, optional
        Where the model is evaluated.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> data = jc.datasets.travel_mode()
    >>> figure = jc.plot_effects(jc.Logit("gc + ttme").fit(data), data, "gc", "air")
    >>> len(figure.axes[0].lines)
    4
    """
    from jaxchoice.report.estimate_plots import draw_effects

    tasks = fit.model.validate_data(data)
    observed = _get_observed_values(tasks, column, alternative)
    if not tasks.origins.find_inputs(fit.model.list_used_columns(tasks)) & {column}:
        raise ChoiceError(f"The model does not use {column!r}, so it has no effect to plot.")
    grid = np.linspace(observed.min(), observed.max(), GRID_SIZE) if values is None else values
    grid = pd.to_numeric(np.ravel(grid), errors="coerce")
    if not (2 <= len(grid) <= MAX_GRID_SIZE and np.isfinite(grid).all()):
        raise ChoiceError(f"`values` must be a list of 2 to {MAX_GRID_SIZE} finite numbers.")
    scenarios = (
        (x, tasks.assign(**{column: repr(x) if alternative is None else {alternative: repr(x)}}))
        for x in np.unique(grid).tolist()
    )
    x_label = column if alternative is None else f"{column} of {alternative}"
    y_label = "Predicted share" if fit.model.has_alternatives else "Mean prediction"
    return draw_effects(_tabulate_shares(fit, scenarios, level, device), x_label, y_label, level)


def _get_observed_values(data: Dataset, column: str, alternative: Hashable | None) -> Floats:
    """Return the finite values of `column` in the cells that `alternative` selects."""
    values = data.get_numbers(column).astype(float)
    mask = data.cell_mask
    if alternative is not None:
        if not isinstance(data, ChoiceData):
            raise ChoiceError("This data has no alternatives. Leave out `alternative`.")
        mask = mask & (data.codes == data.get_alternative_index(alternative))
    elif data.reduce_to_tasks(values)[1].any():
        raise ChoiceError(f"{column!r} differs between alternatives. Name one with `alternative`.")
    values, mask = np.broadcast_arrays(values, mask & np.isfinite(values))
    if not mask.any():
        raise ChoiceError(f"{column!r} has no finite value there. Name another column.")
    return np.asarray(values[mask])


def plot_shares(
    fit: Fit, scenarios: Mapping[str, Any], *, level: float = 0.95, device: str | None = None
) -> Any:
    """Plot each alternative's predicted share under several scenarios, with intervals.

    Parameters
    ----------
    fit : Fit
        The result of `Model.fit` or `Model.with_params`.
    scenarios : dict
        Up to 7 data sets or markets by name, as `jc.shares` takes them.
    level : float, default 0.95
        The confidence level. The intervals are of shares; for that of a change, which is usually
        narrower, use `jc.shares` with `against`.
    device : {"cpu", "gpu"}, optional
        Where the model is evaluated.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> data = jc.datasets.travel_mode()
    >>> fit = jc.Logit("gc + ttme").fit(data)
    >>> figure = jc.plot_shares(fit, {"Today": data, "Higher cost": data.assign(gc="1.5 * gc")})
    >>> len(figure.axes[0].patches)
    8
    """
    from jaxchoice.report.estimate_plots import draw_shares

    if not isinstance(scenarios, Mapping) or not 0 < len(scenarios) <= MAX_SCENARIOS:
        raise ChoiceError(f"`scenarios` must be a dict of 1 to {MAX_SCENARIOS} data sets by name.")
    return draw_shares(_tabulate_shares(fit, scenarios.items(), level, device), level)


def _tabulate_shares(
    fit: Fit, scenarios: Iterable[tuple[Any, Any]], level: float, device: str | None
) -> pd.DataFrame:
    """Return the intervals of the shares, indexed by scenario and alternative."""
    tables = {}
    for name, data in scenarios:
        tables[name] = shares(fit, data, device=device).intervals(level)
        if len(tables[name]) > MAX_ALTERNATIVES:
            raise ChoiceError(
                f"A plot shows up to {MAX_ALTERNATIVES} alternatives, and the data has "
                f"{len(tables[name]):,}. Use jc.shares for a table."
            )
    return pd.concat(tables)
