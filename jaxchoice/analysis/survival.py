"""The survival and hazard curves of a duration model, averaged over a sample or its groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxchoice.analysis.checks import require_capability
from jaxchoice.analysis.groups import assign_groups, build_group_index
from jaxchoice.arrays import Floats
from jaxchoice.backend.objective import create_likelihood_objective
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.family import Block, compute_unit_weights
from jaxchoice.core.kernel import Kernel
from jaxchoice.data.validation import make_missing_fault
from jaxchoice.errors import ChoiceError
from jaxchoice.models.regression.duration import DurationFamily, validate_times
from jaxchoice.models.traits import Capability
from jaxchoice.report.summary import Summary
from jaxchoice.results.fit import Fit
from jaxchoice.results.result import Result

MAX_GROUPS = 50


@dataclass(frozen=True, eq=False, repr=False)
class SurvivalCurves(Result):
    """The result of `survival_curves`. Each frame is times by groups.

    Attributes
    ----------
    survival : DataFrame
        The share of spells that have not ended.
    hazard : DataFrame
        The rate at which those spells end.
    """

    survival: pd.DataFrame
    hazard: pd.DataFrame

    def summary(self) -> Summary:
        """Return both tables."""
        return Summary("Survival curves", {}, {"Survival": self.survival, "Hazard": self.hazard})

    def plot(self) -> Any:
        """Return a matplotlib figure of both curves."""
        from jaxchoice.report.fit_plots import plot_survival

        return plot_survival(self.survival, self.hazard)


def survival_curves(
    fit: Fit,
    data: Any,
    *,
    times: Any = None,
    by: str | Sequence[str] | None = None,
    device: str | None = None,
) -> SurvivalCurves:
    """Compute the mean survival Σ w S(t) / Σ w and the survivors' hazard Σ w S(t) h(t) / Σ w S(t).

    Parameters
    ----------
    fit : Fit
        A fit of `Duration`.
    data : Observations or DataFrame
        The rows to average over.
    times : array-like, optional
        By default 100 equally spaced times, up to the longest duration in `data`.
    by : str or sequence of str, optional
        Columns or expressions that define up to 50 groups.
    device : {"cpu", "gpu"}, optional
        Where the model is evaluated. By default the GPUs, if JAX sees any.

    Returns
    -------
    SurvivalCurves

    Raises
    ------
    ChoiceError
        If the model does not declare `Capability.SURVIVAL`, or there are too many groups.

    Examples
    --------
    >>> table = pd.DataFrame({"time": [1.0, 2.0, 3.0]})
    >>> fit = jc.Duration("time ~ 1", distribution="exponential").fit(table)
    >>> jc.survival_curves(fit, table, times=[2.0]).survival["all"].round(3).tolist()
    [0.368]
    """
    require_capability(fit, Capability.SURVIVAL, "Survival curves", "Fit a jc.Duration model.")
    tasks = fit.bind(data, counted=True)[0].data
    if isinstance(by, str) and by in tasks.columns:
        fault = make_missing_fault(tasks.get_labels(by).codes < 0, by)
        tasks = tasks.drop_tasks(tasks.screen_faults([fault]))
    bound_model, point = fit.bind(tasks)
    fit.model.require_valid_point(bound_model, point)
    grid = _build_time_grid(bound_model) if times is None else validate_times(times, "hazard")
    codes, groups = assign_groups(tasks, by)
    if len(groups) > MAX_GROUPS:
        raise ChoiceError(
            f"{by!r} has {len(groups):,} levels, and the limit is {MAX_GROUPS}. Group them."
        )
    codes = np.zeros(len(tasks), dtype=np.intp) if codes is None else codes
    group_mask = codes == np.arange(len(groups))[:, None]
    problem = bound_model.with_arrays({"group_mask": group_mask}).problem
    batch = create_likelihood_objective(problem, device).batch
    points = np.tile(point, (len(grid), 1))
    rows = np.zeros(len(grid), dtype=int)
    survivors, exits = batch.sum_over_units(_sum_survival, points, rows, grid, curvature=False)
    index = pd.Index(grid, name="time")
    columns = build_group_index(groups, by)
    at_risk = pd.DataFrame(survivors, index, columns)
    return SurvivalCurves(
        at_risk / np.bincount(codes, tasks.sample.total_weights),
        pd.DataFrame(exits, index, columns) / at_risk,
    )


def _sum_survival(
    kernel: Kernel, coefficients: Array, time: Array, block: Block
) -> tuple[Array, Array]:
    """Return the weighted sums (groups,) of the survival function and of the density at `time`."""
    family = cast(DurationFamily, kernel.family)
    linear_predictor = kernel.compute_linear_predictor(coefficients, block)
    auxiliary = coefficients[kernel.linear_count :]
    survival = family.compute_curve(linear_predictor, auxiliary, block, "survival", time)
    hazard = family.compute_curve(linear_predictor, auxiliary, block, "hazard", time)
    weights = block["group_mask"] * compute_unit_weights(block)
    return weights @ survival, weights @ (survival * jnp.where(survival > 0, hazard, 0.0))


def _build_time_grid(bound_model: BoundModel) -> Floats:
    """Return 100 times, up to the longest duration."""
    if not bound_model.has_outcome:
        raise ChoiceError("The data has no durations from which to choose times. Pass `times`.")
    return np.linspace(0, np.max(bound_model.problem.arrays["outcome"]), 101)[1:]
