"""A refit on a subset of the data, which may identify only some of the parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from jaxchoice.arrays import AnyArray, Bools, Floats
from jaxchoice.backend.batch import Batch
from jaxchoice.backend.objective import BatchedObjective, create_likelihood_objective
from jaxchoice.core.problem import Problem
from jaxchoice.errors import ChoiceError
from jaxchoice.models.constraints import require_unconstrained
from jaxchoice.optimize.solution import CONVERGED, SEPARATED
from jaxchoice.optimize.solvers import solve_likelihood


@dataclass(frozen=True, eq=False)
class SubsetFit:
    """The optimum on a subset. Unidentified parameters keep the full fit's values."""

    objective: BatchedObjective
    point: Floats
    rank: int
    """The number of identified parameters."""
    loglik: float
    loglik_gain: float
    """Over the subset's log-likelihood at the full fit's point."""
    information: Floats


def create_warm_objective(problem: Problem, point: Floats, device: str | None) -> BatchedObjective:
    """Return the log-likelihood of `problem`, with `point` as its only start."""
    require_unconstrained(problem, "A test that refits subsets of the data")
    if "chosen_set" in problem.arrays:
        raise ChoiceError("This test needs one choice in each task. Compare fits with jc.lr_test.")
    starts = {x.name: value for x, value in zip(problem.free_parameters, point, strict=True)}
    parameters = tuple(replace(x, start=starts.get(x.name, x.start)) for x in problem.parameters)
    problem = replace(problem, parameters=parameters, starts=None, canonicalize=None)
    return create_likelihood_objective(problem, device)


def refit_subset(
    full_objective: BatchedObjective, point: Floats, arrays: Mapping[str, AnyArray]
) -> SubsetFit:
    """Maximize the likelihood with `arrays` overridden, reusing the data on the device."""
    row_arrays = {name: values[None] for name, values in arrays.items()}
    objective = BatchedObjective.from_batch(Batch(full_objective.batch.blocks, row_arrays))
    initial = objective.evaluate(point[None], "exact" if objective.is_concave else "none")
    curvature = (
        initial.information if objective.is_concave else objective.compute_outer_scores(point[None])
    )
    is_identified = _select_identified_parameters(_zero_flat_parameters(objective, curvature[0]))
    if not is_identified.any():
        raise ChoiceError("A subset of the data identifies no parameter. Use larger subsets.")
    solution, information, _ = solve_likelihood(
        objective.fix_parameters(~is_identified, point), None, 0
    )
    if solution.status[0] not in (CONVERGED, SEPARATED):
        raise ChoiceError(
            f"The fit to a subset of the data is {solution.status_names[0].replace('_', ' ')}. "
            "Use larger subsets, or fewer terms."
        )
    loglik = float(objective.evaluate(solution.point).value[0])
    return SubsetFit(
        objective=objective,
        point=solution.point[0],
        rank=int(is_identified.sum()),
        loglik=loglik,
        loglik_gain=loglik - float(initial.value[0]),
        information=_zero_flat_parameters(objective, information[0]),
    )


def _zero_flat_parameters(objective: BatchedObjective, information: Floats) -> Floats:
    """Zero the row and column of each parameter whose curvature is rounding error."""
    curvature = np.diagonal(information) / objective.problem.scale**2
    is_curved = curvature > 1e-12 * curvature.max(initial=0.0)
    return np.asarray(information * np.outer(is_curved, is_curved))


def _select_identified_parameters(information: Floats) -> Bools:
    """Return a maximal set of identified parameters, by pivoted Cholesky factorization."""
    from scipy.linalg.lapack import dpstrf

    scale = np.sqrt(np.diagonal(information).clip(1e-300))
    _, pivots, rank, _ = dpstrf(information / scale / scale[:, None], tol=1e-10)
    return np.isin(np.arange(len(scale)), pivots[:rank] - 1)
