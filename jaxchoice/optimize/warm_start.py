"""The warm-start policy: when a replication may start from a known point, and by which method."""

from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from jaxchoice.arrays import AnyArray, Bools, Floats
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.optimize.convergence import CONVERGENCE_TOLERANCE, classify_convergence
from jaxchoice.optimize.likelihood import is_hessian_cheap, maximize_likelihood
from jaxchoice.optimize.metric import compute_metric
from jaxchoice.optimize.newton import run_newton
from jaxchoice.optimize.refit import refit_from_optimum
from jaxchoice.optimize.solution import CONVERGED, NOT_IDENTIFIED, LikelihoodResult, Solution

FIXED_INFORMATION_TOLERANCE = 1e-8
"""The decrement at which a row of a `PathStart` is accepted without its exact Hessian."""


@dataclass(frozen=True, eq=False)
class TrueValueStart:
    """The parameter values (K,) from which the data was simulated."""

    point: Floats


@dataclass(frozen=True, eq=False)
class OptimumStart:
    """The full sample's solution and information, of one row, for all replications."""

    solution: Solution
    information: Floats
    _: KW_ONLY
    uses_test_data: bool
    """It was fitted on tasks that the replications hold out, so it must not affect a result."""


@dataclass(frozen=True, eq=False)
class PathStart:
    """A solution and an information for each row. They were fitted on its held-out tasks too."""

    solution: Solution
    information: Floats
    needs_hessian: Bools
    """(n,): the rows whose convergence must be checked with their exact Hessian."""


WarmStart = TrueValueStart | OptimumStart | PathStart


def maximize_from_warm_start(
    objective: BatchedObjective, warm_start: WarmStart, seed: int
) -> LikelihoodResult:
    """Maximize the likelihood from `warm_start`, unless that could leak into the result.

    Only a unique, finite optimum is independent of its start. So true values and fits on test data
    are used only for a concave objective, and after test data a row that does not converge is
    solved again from a cold start. Only a `TrueValueStart` guarantees the result's information.
    """
    is_restricted = not isinstance(warm_start, OptimumStart) or warm_start.uses_test_data
    if is_restricted and not objective.is_concave:
        return maximize_likelihood(objective, seed)
    if isinstance(warm_start, TrueValueStart):
        return _maximize_from_true_values(objective, warm_start.point, seed)
    if isinstance(warm_start, OptimumStart):
        solution = refit_from_optimum(objective, warm_start.solution, warm_start.information)
        needs_cold_start = (solution.status != CONVERGED) & is_restricted
    else:
        solution = _refit_from_path(objective, warm_start)
        needs_cold_start = (solution.status != CONVERGED) | (
            warm_start.solution.status != CONVERGED
        )
    if (rows := np.flatnonzero(needs_cold_start)).size:
        solution[rows] = maximize_likelihood(objective[rows], seed).solution
    return LikelihoodResult.from_solution(solution)


def refit_unidentified_from_zero(objective: BatchedObjective, solution: Solution) -> None:
    """Refit unidentified coefficients from 0, in place: a constant's start counts test choices."""
    rows = np.flatnonzero(solution.status == NOT_IDENTIFIED)
    if not rows.size:
        return
    subset = objective[rows]
    is_linear = subset.problem.positions < subset.problem.kernel.linear_count
    start = np.where(solution.is_flat[rows] & is_linear, 0.0, solution.point[rows])
    start = start.clip(subset.lower, subset.upper)
    solution[rows], _ = classify_convergence(
        subset, start, solution.metric[rows], origin=start, tolerance=CONVERGENCE_TOLERANCE**2
    )


def _maximize_from_true_values(
    objective: BatchedObjective, point: Floats, seed: int
) -> LikelihoodResult:
    """Run Newton's method from `point`. With expensive Hessians a cold start is faster."""
    if not is_hessian_cheap(objective):
        return maximize_likelihood(objective, seed)
    start = np.tile(point, (len(objective), 1))
    evaluation = objective.evaluate(start, "exact")
    metric = compute_metric(objective, evaluation.information)
    solution, information = classify_convergence(
        objective, start, metric, origin=start, tolerance=1e-9, initial_evaluation=evaluation
    )
    return LikelihoodResult.from_solution(solution, information)


@dataclass(frozen=True, eq=False)
class _FixedInformationObjective(BatchedObjective):
    """An objective with a constant estimate of its information, so a pass costs one gradient."""

    information: Floats = field(kw_only=True)

    def __getitem__(self, indices: AnyArray) -> "_FixedInformationObjective":
        subset = super().__getitem__(indices)
        return _FixedInformationObjective(**vars(subset), information=self.information[indices])

    def estimate_information(self, points: Floats) -> Floats:
        """Return the constant estimate."""
        return self.information.copy()


def _refit_from_path(objective: BatchedObjective, warm_start: PathStart) -> Solution:
    """Run Newton's method with the path's information, and exact Hessians only where needed."""
    path = warm_start.solution
    tolerance = FIXED_INFORMATION_TOLERANCE
    approximate = _FixedInformationObjective(**vars(objective), information=warm_start.information)
    state = run_newton(
        approximate, path.point, path.metric, tolerance=tolerance, curvature="sample"
    )
    point = (state.point + state.step).clip(objective.lower, objective.upper)
    solution = Solution.from_points(point, path.metric, state.pass_count)
    needs_hessian = (state.decrement > tolerance) | warm_start.needs_hessian
    if (rows := np.flatnonzero(needs_hessian & (path.status == CONVERGED))).size:
        solution[rows], _ = classify_convergence(
            objective[rows],
            state.point[rows],
            path.metric[rows],
            origin=path.point[rows],
            tolerance=tolerance,
        )
    return solution
