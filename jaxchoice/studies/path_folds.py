"""Fits every strength of a penalty on every fold, as the rows of one batch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxchoice.arrays import AnyArray, Floats
from jaxchoice.backend.batch import Batch
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.design.learned import find_learned_transforms
from jaxchoice.estimation.full_sample import FullSample
from jaxchoice.estimation.pipeline import build_fit, emit_warnings
from jaxchoice.execution.jobs import Records, compute_batch_size, concatenate_records
from jaxchoice.models.penalties import (
    Shrinkage,
    apply_penalty,
    compute_dispersions,
    compute_term_scales,
)
from jaxchoice.optimize.likelihood import maximize_likelihood
from jaxchoice.optimize.objectives import Blend
from jaxchoice.optimize.solution import SEPARATED, Solution, compute_limit_measures
from jaxchoice.optimize.solvers import solve_likelihood
from jaxchoice.optimize.warm_start import PathStart
from jaxchoice.results.fit import Fit
from jaxchoice.studies.rebinding import (
    drop_absent_levels,
    find_tasks_of_absent_levels,
    rebind_for_split,
)
from jaxchoice.studies.splits import Splits

DEFAULT_STRENGTH_COUNT = 50
MIN_STRENGTH_RATIO = 1e-4
"""The smallest default strength, relative to the one at which the lasso keeps only constants."""
WEAK_PENALTY_THRESHOLD = 0.01
"""Below this strength times n, only a fold's exact Hessian reveals a term that the fold lacks."""


@dataclass(frozen=True, eq=False)
class FullPath:
    """The solutions on all the data, with one row per strength."""

    full_sample: FullSample
    penalty: Shrinkage
    strengths: Floats
    deviations: Floats
    """The standard deviation of each free parameter's term; 0 if it is not penalised."""
    objective: BatchedObjective
    solution: Solution
    information: Floats
    start_objective_values: Floats

    @classmethod
    def solve_strengths(
        cls, full_sample: FullSample, penalty: Shrinkage, strengths: Floats | None
    ) -> "FullPath":
        """Fit each of `strengths`, or of the default grid if it is None."""
        seed = full_sample.seed
        likelihood = BatchedObjective.from_batch(full_sample.objective.batch)
        total_weight, deviations = compute_term_scales(likelihood)
        if strengths is None:
            unit_penalties = total_weight * deviations[0]
            strengths = _build_strength_grid(likelihood, unit_penalties, penalty.l1_ratio, seed)
        rows = likelihood.repeat_rows(len(strengths))
        objective = apply_penalty(rows, total_weight, deviations, strengths, penalty.l1_ratio)
        solved = maximize_likelihood(objective, seed)
        return cls(full_sample, penalty, strengths, deviations[0], objective, *solved)

    def build_fit(self, strength_index: int) -> Fit:
        """Return the fit on all the data at one strength."""
        rows = np.array([strength_index])
        full_sample = replace(
            self.full_sample,
            penalty=replace(self.penalty, strength=float(self.strengths[strength_index])),
            objective=self.objective[rows],
            solution=self.solution[rows],
            information=self.information[rows],
            start_objective_values=self.start_objective_values[strength_index],
        )
        fit = build_fit(full_sample, Blend(0.0), None)
        emit_warnings(fit)
        return fit


def _build_strength_grid(
    likelihood: BatchedObjective, unit_penalties: Floats, l1_ratio: float, seed: int
) -> Floats:
    """Return strengths falling from where the first term enters; for ridge, 100 times that.

    `unit_penalties` (K,) are the lasso's coefficients at strength 1.
    """
    is_penalized = unit_penalties > 0
    zeros = likelihood.project_points(np.where(is_penalized, 0.0, likelihood.problem.start)[None])
    point = maximize_likelihood(likelihood.fix_parameters(is_penalized, zeros), seed)[0].point
    gradient = likelihood.evaluate(point).gradient[0] * compute_dispersions(likelihood, point)
    entry_strengths = abs(gradient[is_penalized]) / unit_penalties[is_penalized]
    largest = max(entry_strengths.max(), 1e-8) * (1 + 1e-6)
    smallest = largest * MIN_STRENGTH_RATIO
    return np.geomspace(largest / max(l1_ratio, 0.01), smallest, DEFAULT_STRENGTH_COUNT)


@dataclass(frozen=True, eq=False)
class PathFolds:
    """The job that fits and scores every strength on a batch of folds.

    A test task whose outcome level the fold's training tasks lack has probability 0 at every
    strength. It counts as a miss in the hit rates, and is excluded from the log-likelihood.
    """

    path: FullPath
    splits: Splits

    @property
    def max_batch_size(self) -> int:
        """The number of folds whose counts and Hessians fit the memory budget."""
        fold_bytes = self.splits.scheme.compute_counts(0)[0].nbytes + self.path.information.nbytes
        return compute_batch_size(self.path.objective.batch.blocks.device, fold_bytes)

    def count_tasks_of_absent_levels(self) -> int:
        """Return the number of test tasks whose level their fold's training tasks lack."""
        task_count = 0
        for fold in range(self.splits.replication_count):
            train_counts, test_counts = self.splits.scheme.compute_counts(fold)
            task_mask = find_tasks_of_absent_levels(self.path.full_sample.bound_model, train_counts)
            task_count += 0 if task_mask is None else int(test_counts[task_mask].sum())
        return task_count

    def __call__(self, replications: range, capacity: int) -> Records:
        """Return `status` and the test measures, each (folds, strengths)."""
        full_sample = self.path.full_sample
        bound_model = full_sample.bound_model
        counts = [self.splits.scheme.compute_counts(fold) for fold in replications]
        if find_learned_transforms(bound_model.state) or any(
            find_tasks_of_absent_levels(bound_model, train) is not None for train, _ in counts
        ):
            return concatenate_records([self._fit_single_fold(*fold) for fold in counts])
        return self._fit_folds(full_sample, counts)

    def _fit_single_fold(self, train_counts: AnyArray, test_counts: AnyArray) -> Records:
        """Fit one fold with the transforms and outcome levels of its training tasks."""
        full_sample = self.path.full_sample
        if find_learned_transforms(full_sample.bound_model.state):
            full_sample = rebind_for_split(full_sample, train_counts)
        reduced = drop_absent_levels(full_sample, train_counts, test_counts)
        if reduced is None:
            return self._fit_folds(full_sample, [(train_counts, test_counts)])
        counts = (train_counts[reduced.task_mask], test_counts[reduced.task_mask])
        records = self._fit_folds(reduced.full_sample, [counts])
        for name in records.keys() - {"status", "loglik", "tasks"}:
            records[name] = np.nan_to_num(records[name]) * reduced.test_share
        records["loglik"] *= reduced.weight_factor
        records["tasks"][:] = test_counts @ full_sample.bound_model.data.sample.normalized_weights
        records["status"] = np.maximum(records["status"], SEPARATED)
        return records

    def _fit_folds(
        self, full_sample: FullSample, counts: Sequence[tuple[AnyArray, AnyArray]]
    ) -> Records:
        """Fit folds, given by their training and test counts, as one batch."""
        path = self.path
        strength_count = len(path.strengths)
        train, test = (self._build_objective(full_sample, x) for x in zip(*counts, strict=True))
        total_weights, deviations = (
            values.repeat(strength_count, axis=0) for values in compute_term_scales(train)
        )
        strength_indices = np.tile(np.arange(strength_count), len(counts))
        strengths = path.strengths[strength_indices]
        rows = train.repeat_rows(strength_count)
        objective = apply_penalty(rows, total_weights, deviations, strengths, path.penalty.l1_ratio)
        warm_start = None
        if full_sample is path.full_sample:
            train_shares = total_weights / full_sample.bound_model.data.sample.observation_count
            information = path.information[strength_indices] * train_shares[:, None, None]
            is_weak = strengths * total_weights < WEAK_PENALTY_THRESHOLD
            warm_start = PathStart(path.solution[strength_indices], information, is_weak)
        solution = solve_likelihood(objective, None, full_sample.seed, warm_start).solution
        scores = compute_limit_measures(
            test.repeat_rows(strength_count), solution.point, solution.direction
        )
        records: Records = {**scores, "status": solution.status}
        return {name: values.reshape(-1, strength_count) for name, values in records.items()}

    def _build_objective(
        self, full_sample: FullSample, counts: Sequence[AnyArray]
    ) -> BatchedObjective:
        """Return the log-likelihood with one row for each of `counts`."""
        row_arrays = full_sample.bound_model.unit_map.build_count_arrays(
            np.stack(counts), within_people=self.splits.within_people
        )
        return BatchedObjective.from_batch(Batch(full_sample.objective.batch.blocks, row_arrays))
