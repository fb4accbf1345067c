"""The results of solvers: each row's final point and status."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from jaxchoice.arrays import AnyArray, Bools, Floats, Ints
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.optimize.proposals import adapt_to_points

STATUS_NAMES = np.array(["converged", "separated", "not_identified", "not_converged"])
CONVERGED, SEPARATED, NOT_IDENTIFIED, NOT_CONVERGED = range(4)


class RowIndexed:
    """A mixin that indexes a dataclass of arrays along their first axis, the row."""

    def __getitem__(self, rows: AnyArray | slice) -> Any:
        """Return only `rows`: a copy for an index array or a mask, and a view for a slice."""
        return type(self)(*(getattr(self, x.name)[rows] for x in fields(self)))  # type: ignore[arg-type]

    def __setitem__(self, rows: AnyArray, other: Any) -> None:
        """Overwrite `rows` with the rows of `other`."""
        for name, values in vars(other).items():
            getattr(self, name)[rows] = values


@dataclass(eq=False)
class Solution(RowIndexed):
    """The final points of n objectives, and their statuses."""

    point: Floats
    """(n, K), finite. In a separated row it is so far along `direction` as to equal the limit."""
    status: Ints
    direction: Floats
    """(n, K): the direction in which a separated row's objective still rises; otherwise 0."""
    is_flat: Bools
    """(n, K): the parameters that the data does not determine: diverging or aliased."""
    is_at_bound: Bools
    """(n, K): the parameters that a bound or the lasso stops."""
    metric: Floats
    """(n, K): each parameter's curvature at the start, against which flatness is measured."""
    pass_count: Ints
    accuracy_bound: Floats
    """(n,): a proven upper bound on the first-choice hit rate; NaN if there is none."""

    @classmethod
    def from_points(cls, point: Floats, metric: Floats, pass_count: Ints) -> "Solution":
        """Return a solution at `point` (n, K) in which every row is marked converged."""
        return cls(
            point=point.copy(),
            status=np.full(len(point), CONVERGED),
            direction=np.zeros_like(point),
            is_flat=np.zeros(point.shape, dtype=bool),
            is_at_bound=np.zeros(point.shape, dtype=bool),
            metric=metric.copy(),
            pass_count=pass_count,
            accuracy_bound=np.full(len(point), np.nan),
        )

    @property
    def status_names(self) -> AnyArray:
        """The statuses (n,) as strings."""
        return STATUS_NAMES[self.status]

    @property
    def estimates(self) -> Floats:
        """`point` with ±∞ for diverging parameters, and NaN for other flat ones."""
        limit = np.select([self.direction > 0, self.direction < 0], [np.inf, -np.inf], np.nan)
        return np.where(self.is_flat, limit, self.point)


class LikelihoodResult(NamedTuple):
    """The maximum likelihood solution of n objectives."""

    solution: Solution
    information: Floats
    """(n, K, K); (n, 0, 0) if the solver computed no Hessian."""
    start_values: Floats
    """(n, starts): the objective reached from each start; (n, 0) if there was only one."""

    @classmethod
    def from_solution(
        cls, solution: Solution, information: Floats | None = None
    ) -> "LikelihoodResult":
        """Return the result of a single start."""
        row_count = len(solution.point)
        information = np.empty((row_count, 0, 0)) if information is None else information
        return cls(solution, information, np.empty((row_count, 0)))


def compute_limit_measures(
    objective: BatchedObjective,
    point: Floats,
    direction: Floats,
    *,
    include_dispersion: bool = False,
) -> dict[str, Floats]:
    """Return the measures, with a log-likelihood of −∞ if a choice's limiting probability is 0."""
    objective = adapt_to_points(objective, point)
    measures = objective.compute_measures(point, include_dispersion=include_dispersion)
    if (rows := np.flatnonzero(direction.any(axis=1))).size:
        distant_loglik = objective[rows].compute_measures(point[rows] + direction[rows])["loglik"]
        decrease = measures["loglik"][rows] - distant_loglik
        impossible_rows = rows[decrease > 1e-6 + 1e-8 * abs(distant_loglik)]
        for name in measures.keys() & {"loglik", "log"}:
            measures[name][impossible_rows] = -np.inf
    return measures


def compute_point_measures(
    objective: BatchedObjective, point: Floats, direction: Floats
) -> dict[str, float]:
    """Return `compute_limit_measures` of one `point` (K,) as floats, without the task count."""
    measures = compute_limit_measures(objective, point[None], direction[None])
    return {name: float(x[0]) for name, x in measures.items() if name != "tasks"}
