"""The solver interface, through which every fit and every replication is optimized.

`NewtonSolver` combines Newton's method, BFGS, continuation and the global search. `OptaxSolver`
runs the user's optimizer. Both take their starting points from `start_points.py`.
"""

from collections.abc import Sequence
from typing import Protocol

from jaxchoice.backend.importance import is_adaptive
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.core.array_keys import DRAW_COUNT
from jaxchoice.optimize.adaptive import maximize_adaptively
from jaxchoice.optimize.continuation import solve_by_continuation
from jaxchoice.optimize.likelihood import maximize_likelihood
from jaxchoice.optimize.minibatch import Minibatch, OptaxSolver
from jaxchoice.optimize.objectives import ObjectiveSpec
from jaxchoice.optimize.solution import CONVERGED, LikelihoodResult, Solution
from jaxchoice.optimize.warm_start import OptimumStart, WarmStart, maximize_from_warm_start


class Solver(Protocol):
    """A method that maximizes all rows of a batched objective."""

    def solve_likelihood(
        self, objective: BatchedObjective, seed: int, warm_start: WarmStart | None
    ) -> LikelihoodResult:
        """Maximize the likelihood. A solver may ignore `warm_start`."""

    def solve_objectives(
        self,
        objective: BatchedObjective,
        likelihood: Solution,
        specs: Sequence[ObjectiveSpec],
        seed: int,
    ) -> list[Solution]:
        """Return one solution for each of `specs`, starting from the `likelihood` solution."""


class NewtonSolver:
    """The default solver, which uses exact or estimated second derivatives."""

    def solve_likelihood(
        self, objective: BatchedObjective, seed: int, warm_start: WarmStart | None
    ) -> LikelihoodResult:
        """Maximize from `warm_start` where that is valid, and otherwise from the model's starts."""
        if warm_start is None:
            return maximize_likelihood(objective, seed)
        return maximize_from_warm_start(objective, warm_start, seed)

    def solve_objectives(
        self,
        objective: BatchedObjective,
        likelihood: Solution,
        specs: Sequence[ObjectiveSpec],
        seed: int,
    ) -> list[Solution]:
        """Continue from the likelihood through increasing blends."""
        return solve_by_continuation(objective, likelihood, specs, seed)


def select_solver(minibatch: Minibatch | None) -> Solver:
    """Return the solver for the user's parsed `solver` keyword."""
    return NewtonSolver() if minibatch is None else OptaxSolver(minibatch)


def solve_likelihood(
    objective: BatchedObjective,
    solver: Minibatch | None,
    seed: int,
    warm_start: WarmStart | None = None,
) -> LikelihoodResult:
    """Maximize the likelihood of each row with the selected `solver`."""
    # A bootstrap's rows share the proposals of the full sample, at whose optimum they start.
    is_resample = isinstance(warm_start, OptimumStart) and not warm_start.uses_test_data
    is_resample &= DRAW_COUNT in objective.problem.arrays
    if not is_adaptive(objective.problem) or (solver is None and is_resample):
        return select_solver(solver).solve_likelihood(objective, seed, warm_start)
    if solver is None:
        return maximize_adaptively(objective, seed)
    trained = select_solver(solver).solve_likelihood(objective, seed, warm_start)
    if (trained.solution.status != CONVERGED).all():
        return trained
    return maximize_adaptively(objective, seed, trained.solution.point)


def solve_objectives(
    objective: BatchedObjective,
    likelihood: Solution,
    specs: Sequence[ObjectiveSpec],
    solver: Minibatch | None,
    seed: int,
) -> list[Solution]:
    """Return one solution for each of `specs` with the selected `solver`."""
    return select_solver(solver).solve_objectives(objective, likelihood, specs, seed)
