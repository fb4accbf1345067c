"""The job that refits one model on a batch of replications."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxchoice.arrays import AnyArray, Floats
from jaxchoice.backend.batch import Batch
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.backend.quantities import sum_measures
from jaxchoice.estimation.full_sample import FullSample
from jaxchoice.execution.jobs import Records, compute_batch_size
from jaxchoice.optimize.objectives import ObjectiveSpec
from jaxchoice.optimize.proposals import count_proposal_bytes
from jaxchoice.optimize.solution import NOT_IDENTIFIED, Solution, compute_limit_measures
from jaxchoice.optimize.solvers import solve_likelihood, solve_objectives
from jaxchoice.optimize.warm_start import OptimumStart, refit_unidentified_from_zero
from jaxchoice.studies.batch_counts import draw_batch_counts
from jaxchoice.studies.resampling import Reweighted, Scheme


@dataclass(frozen=True, eq=False)
class Refits:
    """Fits each replication by each objective, and scores it on the tasks that it omits."""

    full_sample: FullSample
    scheme: Scheme
    specs: Sequence[ObjectiveSpec]
    is_holdout: bool
    """If true, no fit may depend on its test tasks, and its training tasks are also scored."""
    within_people: bool = False
    warm_start: bool = True
    """Whether the solution of `full_sample` is an optimum of its bound model."""

    def __call__(self, replications: range, capacity: int) -> Records:
        """Return `status` and measures (R, objectives); a bootstrap adds `estimates`, `points`."""
        device = self.full_sample.objective.batch.blocks.device
        counts = draw_batch_counts(self.scheme, replications, capacity, device)
        if self.full_sample.bound_model.unit_map.is_by_person:  # The host maps tasks to people.
            counts = device.fetch(counts)
        return self.fit_counts(counts, len(replications))

    @property
    def max_batch_size(self) -> int:
        """The number of rows whose counts and Hessians fit the memory budget."""
        blocks = self.full_sample.objective.batch.blocks
        row_bytes = self.scheme.compute_counts(0)[0].nbytes * (1 + self.scheme.has_test_tasks)
        row_bytes += 16 * len(blocks.problem.free_parameters) ** 2
        row_bytes += count_proposal_bytes(blocks.problem)
        return compute_batch_size(blocks.device, row_bytes)

    def fit_counts(self, counts: Sequence[AnyArray], row_count: int) -> Records:
        """Fit `row_count` rows. `counts` are (capacity, tasks): training and, optionally, test."""
        full_sample = self.full_sample
        train = self._build_objective(counts[0], row_count)
        test = self._build_objective(counts[1], row_count, train) if len(counts) > 1 else None
        if test is not None:
            test.batch.precompile_sum(sum_measures, row_count)
        if full_sample.penalty is not None:
            train = full_sample.penalty.apply(train)
        optimum = self._solve_likelihood(train)
        solutions = solve_objectives(
            train, optimum, self.specs, full_sample.solver, full_sample.seed
        )
        return stack_objectives([self._build_records(x, train, test) for x in solutions])

    def _build_objective(
        self, counts: AnyArray, row_count: int, train: BatchedObjective | None = None
    ) -> BatchedObjective:
        """Return the log-likelihood with these counts. For test counts, pass `train` too."""
        bound_model = self.full_sample.bound_model
        if isinstance(self.scheme, Reweighted):
            weights = self._normalize_weights(counts, row_count)
            row_arrays = {
                "weight": bound_model.unit_map.to_unit_values(weights, "A replicate weight")
            }
        else:
            row_arrays = bound_model.unit_map.build_count_arrays(
                counts, within_people=self.within_people
            )
        has_people = bound_model.data.sample.person is not None
        if train is not None and "task_count" in row_arrays and has_people:
            # A mixture then also scores each person conditional on their training choices.
            row_arrays["given_count"] = train.batch.row_arrays["task_count"]
        batch = Batch(self.full_sample.objective.batch.blocks, row_arrays)
        return BatchedObjective.from_batch(batch, row_count)

    def _normalize_weights(self, weights: Floats, row_count: int) -> Floats:
        """Scale rows in place to the full sample's total, so that its Hessian suits each row."""
        sample = self.full_sample.bound_model.data.sample
        totals = weights[:row_count] @ sample.frequencies
        weights[:row_count] *= (sample.observation_count / totals)[:, None]
        return weights

    def _solve_likelihood(self, objective: BatchedObjective) -> Solution:
        """Maximize each row, from the full sample's optimum unless that could leak test data."""
        full_sample = self.full_sample
        solver = full_sample.solver
        start = None
        if self.warm_start:
            start = OptimumStart(
                full_sample.solution, full_sample.information, uses_test_data=self.is_holdout
            )
        solution = solve_likelihood(objective, solver, full_sample.seed, start).solution
        if self.is_holdout and solver is None and objective.is_concave:
            refit_unidentified_from_zero(objective, solution)
        return solution

    def _build_records(
        self, solution: Solution, train: BatchedObjective, test: BatchedObjective | None
    ) -> Records:
        """Return the records of one objective's solutions."""
        records: Records = {"status": solution.status}
        if self.is_holdout:
            records |= compute_score_records("train", train, solution, score_unidentified=True)
        else:
            records["estimates"] = train.problem.expand_to_parameters(solution.estimates)
            records["points"] = train.problem.expand_to_parameters(solution.point)
        if test is not None:
            records |= compute_score_records(
                "test", test, solution, score_unidentified=self.is_holdout
            )
        return records


def compute_score_records(
    sample_name: str,
    objective: BatchedObjective,
    solution: Solution,
    *,
    score_unidentified: bool = False,
) -> Records:
    """Return the measures, prefixed by `sample_name`; NaN for a row with no estimate or task."""
    measures = compute_limit_measures(objective, solution.point, solution.direction)
    is_unscored = measures.pop("tasks") == 0
    if not score_unidentified:
        is_unscored |= solution.status == NOT_IDENTIFIED
    return {
        f"{sample_name}_{name}": np.where(is_unscored, np.nan, values)
        for name, values in measures.items()
    }


def stack_objectives(parts: Sequence[Records]) -> Records:
    """Stack the records of each objective along a new second axis."""
    return {name: np.stack([part[name] for part in parts], axis=1) for name in parts[0]}
