"""Fits many subsets of a model's parameters as the rows of one batch, with the others at 0."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from jaxchoice.arrays import AnyArray, Bools, Floats
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.execution.jobs import Records
from jaxchoice.optimize import linalg
from jaxchoice.optimize.bfgs import BFGS
from jaxchoice.optimize.likelihood import maximize_likelihood
from jaxchoice.optimize.solution import CONVERGED, Solution
from jaxchoice.studies.replications import Refits, compute_score_records

SUBSET_TOLERANCE = 1e-6
"""The decrement at which BFGS takes its last step, which leaves a log-likelihood within 1e-7."""
MAX_MATRIX_ELEMENTS = 2**22
"""Bounds rows × parameters² in one batch."""


def solve_subsets(
    objective: BatchedObjective, full: Solution, omitted: Sequence[set[str]], seed: int
) -> Solution:
    """Maximize `objective`, of one row with the solution `full`, without each set of names."""
    names = [parameter.name for parameter in objective.problem.free_parameters]
    is_omitted = np.array([[name in subset for name in names] for subset in omitted], dtype=bool)
    solution: Solution = full[np.zeros(len(omitted), dtype=int)]
    batch_size = max(MAX_MATRIX_ELEMENTS // max(len(names), 1) ** 2, 1)
    for start in range(0, len(omitted), batch_size):
        rows = np.arange(start, min(start + batch_size, len(omitted)))
        solution[rows] = _solve_batch(objective, full, is_omitted[rows], seed)
    return solution


def _solve_batch(
    objective: BatchedObjective, full: Solution, is_omitted: Bools, seed: int
) -> Solution:
    """Solve each row of `is_omitted` (n, K), without Hessians if the full model is regular."""
    row_count = len(is_omitted)
    subsets = objective.repeat_rows(row_count).fix_parameters(is_omitted, np.zeros(1))
    is_unrestricted = np.isinf([objective.lower, objective.upper]).all()
    is_unrestricted &= objective.problem.feasible_region is None
    if not (objective.is_concave and is_unrestricted and full.status[0] == CONVERGED):
        return maximize_likelihood(subsets, seed).solution
    # A subset of an identified concave model with a finite optimum has both properties too.
    information = objective.evaluate(full.point, "exact").information.repeat(row_count, axis=0)
    metric = full.metric.repeat(row_count, axis=0)
    inverse = linalg.compute_pseudoinverse(information, metric, is_omitted)
    start: Floats = linalg.matvec(inverse, information @ full.point[0])
    bfgs = BFGS(subsets, start, inverse).run(tolerance=SUBSET_TOLERANCE, divergence_threshold=0.0)
    solution = Solution.from_points(bfgs.point + bfgs.step, metric, bfgs.pass_count)
    if (rows := np.flatnonzero(~(bfgs.decrement <= SUBSET_TOLERANCE))).size:
        solution[rows] = maximize_likelihood(subsets[rows], seed).solution
    return solution


@dataclass(frozen=True, eq=False)
class SubsetRefits(Refits):
    """Fits each subset on each split, from that split's own fit of the full model."""

    omitted: Sequence[set[str]] = field(kw_only=True)

    def fit_counts(self, counts: Sequence[AnyArray], row_count: int) -> Records:
        """Return `status` and the training and test measures, each (splits, subsets)."""
        train = self._build_objective(counts[0], row_count)
        test = self._build_objective(counts[1], row_count, train)
        full = self._solve_likelihood(train)
        parts = []
        for row in np.arange(row_count)[:, None]:
            solution = solve_subsets(train[row], full[row], self.omitted, self.full_sample.seed)
            records: Records = {"status": solution.status}
            for name, objective in (("train", train), ("test", test)):
                repeated = objective[row].repeat_rows(len(self.omitted))
                records |= compute_score_records(name, repeated, solution, score_unidentified=True)
            parts.append(records)
        return {name: np.stack([part[name] for part in parts]) for name in parts[0]}
