"""Fitting with an optax optimizer, on minibatches or on all the data at once.

A first-order method has no reliable test of convergence. So if its last point is within one
standard error of an optimum, Newton's method finishes and sets the status. Otherwise the row is
`not_converged` and keeps that point.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from jaxchoice.arrays import Floats
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.errors import ChoiceError, require_count
from jaxchoice.optimize import linalg
from jaxchoice.optimize.convergence import classify_convergence
from jaxchoice.optimize.metric import compute_metric
from jaxchoice.optimize.objectives import HitRate, ObjectiveSpec
from jaxchoice.optimize.solution import NOT_CONVERGED, LikelihoodResult, Solution
from jaxchoice.optimize.start_points import choose_start_points
from jaxchoice.optimize.training import train_rows
from jaxchoice.optimize.warm_start import WarmStart

MAX_HESSIAN_PARAMETERS = 300
"""With more parameters a Hessian costs more than training, and is computed only to `polish`."""


@dataclass(frozen=True)
class Minibatch:
    """A `solver` that runs an optax optimizer on shuffled minibatches.

    Parameters
    ----------
    optimiser : optax.GradientTransformation
        For example, ``optax.adam(0.01)``.
    size : int or None
        The number of units in a minibatch. None uses all the data at every step.
    epochs : int
        The maximum number of passes over the data.
    polish : bool
        Finish with Newton's method wherever the optimizer stops. This suits an identified model,
        and not a neural network.

    Raises
    ------
    ChoiceError
        If `optimiser` is not an optax optimizer, or `size` or `epochs` is not a positive integer.

    Examples
    --------
    >>> import optax
    >>> solver = jc.Minibatch(optax.adam(0.05), size=64, epochs=20, polish=True)
    >>> solver.size, solver.epochs
    (64, 20)
    """

    optimiser: Any
    size: int | None = 256
    epochs: int = 100
    _: KW_ONLY
    polish: bool = False

    def __post_init__(self) -> None:
        """Validate the fields."""
        if not all(callable(getattr(self.optimiser, name, None)) for name in ("init", "update")):
            raise ChoiceError(
                "`solver` must be an optax optimiser, such as optax.adam(0.01), or "
                f"jc.Minibatch(optimiser); not {self.optimiser!r}. Omit it for the default."
            )
        require_count("size", 1 if self.size is None else self.size)
        require_count("epochs", self.epochs)


def parse_solver(solver: Any) -> Minibatch | None:
    """Normalize the `solver` keyword. A bare optax optimizer runs on all the data."""
    if solver is None or isinstance(solver, Minibatch):
        return solver
    return Minibatch(solver, size=None, epochs=5_000)


@dataclass(frozen=True)
class OptaxSolver:
    """The `Solver` that trains with the user's `Minibatch` settings."""

    settings: Minibatch

    def solve_likelihood(
        self, objective: BatchedObjective, seed: int, warm_start: WarmStart | None
    ) -> LikelihoodResult:
        """Train from the best cold start. The result depends on it, so `warm_start` is ignored."""
        starts = choose_start_points(objective, seed)
        row_count, start_count, _ = starts.shape
        start = starts[:, 0]
        if start_count > 1:
            values = objective.repeat_rows(start_count).evaluate(np.concatenate(starts)).value
            start = starts[np.arange(row_count), values.reshape(row_count, -1).argmax(axis=1)]
        return self._solve_from(objective, start, seed)

    def solve_objectives(
        self,
        objective: BatchedObjective,
        likelihood: Solution,
        specs: Sequence[ObjectiveSpec],
        seed: int,
    ) -> list[Solution]:
        """Train each blend directly from the `likelihood` solution."""
        if any(isinstance(spec, HitRate) and (spec.search or spec.exact) for spec in specs):
            raise ChoiceError("The global search has its own solver. Omit `solver`.")
        return [
            self._solve_from(objective.with_blend(spec.a), likelihood.point, seed).solution
            if spec.a
            else likelihood
            for spec in specs
        ]

    def _solve_from(
        self, objective: BatchedObjective, start: Floats, seed: int
    ) -> LikelihoodResult:
        """Train from `start` (n, K), and classify the final points."""
        if objective.l1 is not None and objective.l1.any():
            raise ChoiceError("An optax optimiser gives a lasso no exact zeros. Omit `solver`.")
        if objective.problem.feasible_region is not None:
            raise ChoiceError(
                "An optax optimiser cannot apply `constraints` that link parameters. Omit `solver`."
            )
        settings = self.settings
        point, epoch_counts = train_rows(
            objective, start, settings.optimiser, settings.size, settings.epochs, seed
        )
        if not np.isfinite(point).all() or not np.isfinite(objective.evaluate(point).value).all():
            raise ChoiceError(
                "The optimiser reached values at which the likelihood is not a number. "
                "Lower its learning rate, or give other `start` values or `bounds`."
            )
        if objective.problem.canonicalize is not None:
            point = objective.problem.canonicalize(objective, point)
        solution = Solution.from_points(point, np.ones_like(point), epoch_counts.copy())
        solution.status[:] = NOT_CONVERGED
        solution.is_at_bound = (point <= objective.lower) | (point >= objective.upper)
        if point.shape[1] > MAX_HESSIAN_PARAMETERS and not settings.polish:
            return LikelihoodResult.from_solution(solution)
        information = self._finish_with_newton(objective, solution, start)
        return LikelihoodResult.from_solution(solution, information)

    def _finish_with_newton(
        self, objective: BatchedObjective, solution: Solution, start: Floats
    ) -> Floats:
        """Finish, in place, the rows that are near an optimum. Return all rows' information."""
        _, gradient, information = objective.evaluate(solution.point, "exact")
        metric = compute_metric(objective, information)
        solution.metric = metric
        inverse = linalg.compute_pseudoinverse(information, metric, solution.is_at_bound)
        is_near = linalg.vecdot(linalg.matvec(inverse, gradient), gradient) <= 1
        scaled = linalg.scale_by_metric(information, metric)
        scaled = linalg.decouple_fixed(scaled, solution.is_at_bound)
        is_near &= objective.is_concave | linalg.has_eigenvalues_above(scaled, 1e-9)
        if (rows := np.flatnonzero(is_near | self.settings.polish)).size:
            if objective.is_concave:  # A diverging coefficient has curvature only at the start.
                metric = compute_metric(objective, objective.evaluate(start, "exact").information)
            trained = solution[rows]
            solution[rows], information[rows] = classify_convergence(
                objective[rows], trained.point, metric[rows], origin=start[rows], tolerance=1e-11
            )
            solution.pass_count[rows] += trained.pass_count
        return information
