"""The search for a start when the log-likelihood is not concave.

A model supplies candidates, and a grid for each parameter that can have many local optima. The
search is deterministic, and each of its steps is one batch:

1. At each candidate, the nonlinear parameters are fixed and the others are fitted.
2. The best candidates are optimized in all parameters.
3. For each grid, step 1 runs along it from the best optimum so far, and step 2 from its peaks.
4. On large data these steps use a sample, and its distinct optima are compared on all the data.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from jaxchoice.arrays import Bools, Floats
from jaxchoice.backend.batch import Batch
from jaxchoice.backend.blocks import Blocks, ceil_power_of_two, floor_power_of_two
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.core.problem import Parameter
from jaxchoice.errors import ChoiceError
from jaxchoice.optimize.likelihood import is_hessian_cheap
from jaxchoice.optimize.metric import compute_metric
from jaxchoice.optimize.newton import NewtonState, run_newton

Candidate: TypeAlias = Mapping[str, float]
Grid: TypeAlias = Callable[[Candidate], Sequence[Candidate]]
"""From the best values so far to an ordered list of changes to them."""

DECREMENT_TOLERANCE = 0.01
"""The Newton decrement at which local optima are compared."""
MAX_CANDIDATES = 16
PEAK_COUNT = 4
FINALIST_COUNT = 4
FINALIST_MARGIN = 10.0
"""An optimum further than this below the best log-likelihood on a sample is discarded."""
DEGENERACY_PENALTY = 1.0
"""The log-likelihood by which a degenerate optimum must exceed a regular one to be chosen."""
GRID_PASSES = 3
MAX_PASSES = 40
MAX_SWEEPS = 3
SMALL_SEARCH = 4
"""A search with no grid and at most this many candidates uses the smallest sample."""


class _Optima(NamedTuple):
    """Local optima for R objectives: values (R, n), and points (R, n, K)."""

    values: Floats
    points: Floats
    restarts: Floats
    """`points`, or the start that led there if the point is on a bound or not converged."""

    def select_best(self, count: int) -> "_Optima":
        """Return the `count` best; of those that differ by rounding error, the earliest."""
        keys = 1e-6 * np.arange(self.values.shape[1]) - self.values
        order = np.argsort(keys, axis=1, kind="stable")[:, :count]
        rows = np.arange(len(order))[:, None]
        return _Optima(*(x[rows, order] for x in self))

    def merge(self, other: "_Optima") -> "_Optima":
        """Append the optima of `other` within each objective."""
        return _Optima(*(np.concatenate(pair, axis=1) for pair in zip(self, other, strict=True)))

    def discard(self, mask: Bools) -> "_Optima":
        """Set the values in `mask` to −∞."""
        return self._replace(values=np.where(mask, -np.inf, self.values))


@dataclass(frozen=True, eq=False)
class MultiStart:
    """A `StartGenerator` that returns the best start (R, 1, K) of each objective."""

    nonlinear: Collection[str] = ()
    """With these parameters fixed, the log-likelihood is concave in the others."""
    list_candidates: Callable[[], Sequence[Candidate]] = lambda: [{}]
    """Values that replace the parameters' default starts."""
    grids: Sequence[Grid] = ()
    degenerate_below: Mapping[str, float] = field(default_factory=dict)
    """By parameter, the value below which the model is at a degenerate limit."""

    def combine(self, other: "MultiStart") -> "MultiStart":
        """Return the search over the parameters of both."""
        return MultiStart(
            {*self.nonlinear, *other.nonlinear},
            lambda: [{**x, **y} for x in self.list_candidates() for y in other.list_candidates()],
            (*self.grids, *other.grids),
            {**self.degenerate_below, **other.degenerate_below},
        )

    def __call__(self, objective: BatchedObjective, seed: int) -> Floats:
        """Run the search. It is deterministic, so `seed` is unused."""
        problem = objective.problem
        if not problem.free_parameters:
            return np.empty((len(objective), 1, 0))
        points = _apply_candidates(objective, problem.start, self.list_candidates())
        points = points[np.sort(np.unique(points, axis=0, return_index=True)[1])]
        is_fixed = np.array([x.name in self.nonlinear for x in problem.free_parameters])
        sample_objective = _sample_objective(
            objective, is_small=len(points) <= SMALL_SEARCH and not self.grids
        )
        # A loose tolerance keeps a separated coefficient near its start.
        tolerance = max(0.05, 1e-3 * problem.unit_count) if len(points) <= SMALL_SEARCH else 0.05
        optima = _optimize_starts(
            sample_objective, np.tile(points, (len(objective), 1, 1)), is_fixed, tolerance
        )
        if len(points) > 1 or self.grids:
            optima = _refine_optima(sample_objective, optima.select_best(MAX_CANDIDATES))
            optima = self._search_grids(sample_objective, optima, is_fixed)
        if not np.isfinite(optima.values).any():
            raise ChoiceError(
                "The utility is not a number at the starting values. Look for a division by 0, "
                "or the log, root or power of a negative number, and give other `start` values."
            )
        optima = self._penalize_degenerate(objective, optima)
        if sample_objective is objective:
            return optima.select_best(1).points
        finalists = _select_finalists(optima, problem.scale * is_fixed)
        best = finalists[:, :1].copy()
        if (rows := np.flatnonzero(np.isfinite(finalists[:, 1:]).any(axis=(1, 2)))).size:
            optima = self._penalize_degenerate(
                objective, _optimize_starts(objective[rows], finalists[rows])
            )
            best[rows] = optima.select_best(1).points
        return best

    def _penalize_degenerate(self, objective: BatchedObjective, optima: _Optima) -> _Optima:
        """Subtract `DEGENERACY_PENALTY` from the values of degenerate optima."""
        limits = [
            self.degenerate_below.get(x.name, -np.inf) for x in objective.problem.free_parameters
        ]
        is_degenerate = (optima.points < limits).any(axis=2)
        return optima._replace(values=optima.values - DEGENERACY_PENALTY * is_degenerate)

    def _search_grids(
        self, objective: BatchedObjective, optima: _Optima, is_fixed: Bools
    ) -> _Optima:
        """Scan the grids in turn, until none has improved on the others' result."""
        grid_count = len(self.grids)
        pending = np.full(len(objective), grid_count)
        for grid in [*self.grids] * MAX_SWEEPS:
            if not (rows := np.flatnonzero(pending > 0)).size:
                break
            best = optima.select_best(1)
            scanned = _Optima(*(x.repeat(PEAK_COUNT, axis=1) for x in best))
            peaks = _scan_grid(objective[rows], grid, best.points[rows, 0], is_fixed)
            for target, source in zip(scanned, peaks, strict=True):
                target[rows, : source.shape[1]] = source
            has_improved = scanned.values.max(axis=1) > best.values[:, 0] + 0.5
            pending = np.where(has_improved, grid_count, pending) - 1
            optima = optima.merge(scanned)
        return optima


def spread_candidates(
    parameters: Sequence[Parameter], user_names: Collection[str]
) -> list[Candidate]:
    """Return the parameters' default starts, and points on either side of them within the bounds.

    A parameter whose name or group is in `user_names` keeps its value.
    """
    varied = [x for x in parameters if {x.name, *x.groups}.isdisjoint(user_names)]
    return [{}, *({x.name: _shift_start(x, sign) for x in varied} for sign in (-1, 1))]


def _shift_start(parameter: Parameter, sign: int) -> float:
    """Move the start by 0.6 of its distance to a bound, in the direction of `sign`."""
    distances = (parameter.start - parameter.lower, parameter.upper - parameter.start)
    distance = distances[sign > 0] if np.isfinite(distances[sign > 0]) else min(distances)
    if not np.isfinite(distance):
        distance = 1 / (parameter.scale or 1.0)
    return float(parameter.start + 0.6 * sign * distance)


def _apply_candidates(
    objective: BatchedObjective, point: Floats, candidates: Sequence[Candidate]
) -> Floats:
    """Return (n, K): `point` with the values of each candidate substituted."""
    pairs = list(zip(objective.problem.free_parameters, point, strict=True))
    return np.array(
        [[candidate.get(x.name, value) for x, value in pairs] for candidate in candidates]
    )


def _sample_objective(objective: BatchedObjective, *, is_small: bool) -> BatchedObjective:
    """Return the objective on a sample of the units, or unchanged if the data is small."""
    batch = objective.batch
    problem = objective.problem
    if objective.l1 is not None or objective.l2 is not None:
        return objective
    if is_small and batch.sample is not None:
        return replace(objective, batch=batch.sample)
    if is_small:
        size = floor_power_of_two(problem.unit_count / 4)
    else:
        size = min(
            8192,
            max(1024, floor_power_of_two(4e6 / problem.kernel.estimate_workspace(curvature=True))),
        )
    size = max(size, 512, ceil_power_of_two(40 * len(problem.free_parameters)))
    if is_hessian_cheap(objective) or size > problem.unit_count / 2:
        return objective
    units = np.sort(np.random.default_rng(0).choice(problem.unit_count, size, replace=False))
    blocks = Blocks(problem, batch.blocks.device, units, batch.blocks.depth)
    return replace(objective, batch=Batch(blocks, batch.row_arrays))


def _run_newton_from_starts(
    objective: BatchedObjective, starts: Floats, tolerance: float, max_passes: int
) -> NewtonState:
    """Run Newton's method from `starts` (n, K), with the metric measured there."""
    evaluation = objective.evaluate(starts, "exact")
    metric = compute_metric(objective, evaluation.information, starts)
    return run_newton(
        objective,
        starts,
        metric,
        tolerance=tolerance,
        max_passes=max_passes,
        initial_evaluation=evaluation,
    )


def _optimize_starts(
    objective: BatchedObjective,
    starts: Floats,
    is_fixed: Bools | None = None,
    tolerance: float = DECREMENT_TOLERANCE,
    max_passes: int = MAX_PASSES,
) -> _Optima:
    """Run Newton's method from each of `starts` (R, n, K). A start with a NaN is skipped."""
    repeated = objective.repeat_rows(starts.shape[1])
    starts = repeated.project_points(np.concatenate(starts)).reshape(starts.shape)
    optima = _Optima(np.full(starts.shape[:2], -np.inf), starts.copy(), starts.copy())
    is_valid = np.isfinite(starts).all(axis=2)
    if not is_valid.any():
        return optima
    subset = objective[np.nonzero(is_valid)[0]]
    points = starts[is_valid]
    subset = subset if is_fixed is None else subset.fix_parameters(is_fixed, points)
    with np.errstate(all="ignore"):  # Extreme candidates overflow, and get a value of −∞.
        state = _run_newton_from_starts(subset, points, tolerance, max_passes)
    is_on_bound = (state.is_at_bound & (subset.lower < subset.upper)).any(axis=1)
    is_regular = (state.decrement <= tolerance) & ~is_on_bound
    optima.values[is_valid] = state.value
    optima.points[is_valid] = state.point
    optima.restarts[is_valid] = np.where(is_regular[:, None], state.point, points)
    return optima


def _refine_optima(objective: BatchedObjective, optima: _Optima) -> _Optima:
    """Optimize all parameters from each point that has a finite value."""
    is_valid = np.isfinite(optima.values)[..., None]
    return _optimize_starts(objective, np.where(is_valid, optima.points, np.nan))


def _scan_grid(
    objective: BatchedObjective, grid: Grid, centers: Floats, is_fixed: Bools
) -> _Optima:
    """Profile the objective along `grid` from `centers` (R, K), and optimize from its peaks."""
    names = [x.name for x in objective.problem.free_parameters]
    centers = np.where(np.isfinite(centers), centers, objective.problem.start)
    defaults = {x.name: x.start for x in objective.problem.parameters}
    by_row = [
        _apply_candidates(objective, x, grid(defaults | dict(zip(names, x, strict=True))) or [{}])
        for x in centers
    ]
    starts = np.full((len(objective), max(map(len, by_row)), len(names)), np.nan)
    for row, points in enumerate(by_row):
        starts[row, : len(points)] = points
    profile = _optimize_starts(objective, starts, is_fixed, max_passes=GRID_PASSES)
    padded = np.pad(profile.values, ((0, 0), (1, 1)), constant_values=-np.inf)
    is_peak = (profile.values > padded[:, :-2]) & (profile.values >= padded[:, 2:])
    return _refine_optima(objective, profile.discard(~is_peak).select_best(PEAK_COUNT))


def _select_finalists(optima: _Optima, scale: Floats) -> Floats:
    """Return (R, n, K): starts for the best distinct optima of a sample, padded with NaN.

    Two optima are equal if their values are, and their points are after multiplying by `scale`.
    """
    ranked = optima.select_best(MAX_CANDIDATES)
    values = ranked.values.clip(-1e300)
    is_equal = abs(values[:, :, None] - values[:, None]) < 10 * DECREMENT_TOLERANCE
    is_equal &= (abs(ranked.points[:, :, None] - ranked.points[:, None]) * scale < 0.3).all(axis=3)
    is_discarded = np.tril(is_equal, -1).any(axis=2) | (values < values[:, :1] - FINALIST_MARGIN)
    finalists = ranked.discard(is_discarded).select_best(FINALIST_COUNT)
    is_valid = np.isfinite(finalists.values)
    is_valid[:, 0] = True
    return np.where(is_valid[..., None], finalists.restarts, np.nan)
