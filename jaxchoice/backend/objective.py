"""The batched objective that solvers maximize."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from jaxchoice.arrays import AnyArray, Bools, Floats, Ints
from jaxchoice.backend import quantities, unit_terms
from jaxchoice.backend.batch import Batch
from jaxchoice.backend.blocks import Blocks
from jaxchoice.backend.curvature import assemble_matrix
from jaxchoice.backend.devices import select_devices
from jaxchoice.backend.importance import is_adaptive
from jaxchoice.backend.quantities import Float32Quantity, ObjectiveQuantity, Quantity
from jaxchoice.core.problem import Problem
from jaxchoice.threads import map_in_threads

MAX_ASSEMBLED_ELEMENTS = 2**17
"""The elements of the matrices that a thread assembles at a time, within its cache."""

Curvature: TypeAlias = Literal["none", "sample", "exact"]
"""How the information is computed: not at all, on a sample of the units, or on all."""


class Evaluation(NamedTuple):
    """An objective at n points. The derivatives exclude the lasso's non-smooth term."""

    value: Floats
    gradient: Floats
    information: Floats
    """(n, K, K): minus the Hessian; (n, 0, 0) if it was not requested."""


@dataclass(frozen=True, eq=False)
class BatchedObjective:
    """n objectives: Σ weight · ((1 − blend) · loglik + blend · hits) − Σ (l1·|θ| + l2·θ²/2).

    Several may use the same row of the batch, as multiple starts or the points of a path do.
    """

    batch: Batch
    rows: Ints
    """(n,): each objective's row of the batch."""
    blend: Floats
    lower: Floats
    upper: Floats
    """(n, K) each. A parameter whose bounds are equal is fixed."""
    l1: Floats | None = None
    l2: Floats | None = None
    """(n, K) each."""

    @classmethod
    def from_batch(cls, batch: Batch, row_count: int | None = None) -> "BatchedObjective":
        """Return the log-likelihood of the first `row_count` rows of `batch`; by default all."""
        row_count = batch.row_count if row_count is None else row_count
        lower = np.tile(batch.problem.lower, (row_count, 1))
        upper = np.tile(batch.problem.upper, (row_count, 1))
        return cls(batch, np.arange(row_count), np.zeros(row_count), lower, upper)

    @property
    def problem(self) -> Problem:
        """The problem that all rows share."""
        return self.batch.problem

    @property
    def is_concave(self) -> bool:
        """Whether every objective is concave."""
        return self.problem.kernel.is_concave and not self.blend.any()

    def __len__(self) -> int:
        """Return the number of objectives."""
        return len(self.rows)

    def __getitem__(self, indices: AnyArray) -> "BatchedObjective":
        """Return the objectives that an index array or a mask selects."""
        return BatchedObjective(
            self.batch,
            self.rows[indices],
            self.blend[indices],
            self.lower[indices],
            self.upper[indices],
            None if self.l1 is None else self.l1[indices],
            None if self.l2 is None else self.l2[indices],
        )

    def repeat_rows(self, count: int) -> "BatchedObjective":
        """Repeat each objective `count` times consecutively."""
        return self[np.repeat(np.arange(len(self)), count)]

    def with_blend(self, blend: float | Floats) -> "BatchedObjective":
        """Return a copy with this `blend`, a scalar or (n,)."""
        return replace(self, blend=np.full(len(self), blend))

    def fix_parameters(self, is_fixed: Bools, points: Floats) -> "BatchedObjective":
        """Fix the parameters in the mask `is_fixed`, (K,) or (n, K), at their `points`."""
        lower = np.where(is_fixed, points, self.lower)
        upper = np.where(is_fixed, points, self.upper)
        return replace(self, lower=lower, upper=upper)

    def is_feasible(self, points: Floats) -> Bools:
        """Return (n,): whether each of `points` (n, K) satisfies the bounds and constraints."""
        is_feasible = np.all((points >= self.lower) & (points <= self.upper), axis=1)
        if (region := self.problem.feasible_region) is not None:
            is_feasible &= ~region.find_violated(points).any(axis=1)
        return np.asarray(is_feasible)

    def project_points(self, points: Floats) -> Floats:
        """Return the feasible points nearest to `points` (n, K); NaN in a row that has none."""
        points = points.clip(self.lower, self.upper)
        if (region := self.problem.feasible_region) is None:
            return points
        is_finite = np.isfinite(points).all(axis=1)
        for row in np.flatnonzero(is_finite & ~self.is_feasible(points)):
            nearest = region.project_point(points[row], self.lower[row], self.upper[row])
            points[row] = np.nan if nearest is None else nearest
        return points

    def evaluate(
        self, points: Floats, curvature: Curvature = "none", *, use_float32: bool = False
    ) -> Evaluation:
        """Run one pass at `points` (n, K). A row with any non-finite result gets the value −∞."""
        is_exact = curvature == "exact"
        value, gradient, information = self._run_pass(self.batch, points, is_exact, use_float32)
        if curvature == "sample":
            information = self.estimate_information(points)
        elif is_exact:
            information = self._add_ridge(information)
        if self.l1 is not None:
            value -= (self.l1 * abs(points)).sum(axis=1)
        if self.l2 is not None:
            value -= (self.l2 * points**2).sum(axis=1) / 2
            gradient -= self.l2 * points
        with np.errstate(all="ignore"):
            is_invalid = ~np.isfinite(value + gradient.sum(axis=1) + information.sum(axis=(1, 2)))
        value[is_invalid] = -np.inf
        gradient[is_invalid] = 0.0
        information[is_invalid] = 0.0
        return Evaluation(value, gradient, information)

    def estimate_information(self, points: Floats) -> Floats:
        """Estimate the information (n, K, K) from the batch's sample of units."""
        assert self.batch.sample is not None
        evaluation = self._run_pass(self.batch.sample, points, curvature=True)
        return self.extrapolate_information(evaluation.information)

    def extrapolate_information(self, information: Floats) -> Floats:
        """Scale the sample's unpenalized `information` to all units, and add the ridge."""
        assert self.batch.sample is not None
        ratio = self.problem.unit_count / self.batch.sample.blocks.unit_count
        return self._add_ridge(information * ratio)

    def compute_outer_scores(self, points: Floats, power: int = 1) -> Floats:
        """Return Σ count · weight^power · s s′ (n, K, K) over the units' scores s."""
        if is_adaptive(self.problem):
            return unit_terms.sum_outer_scores(self.batch, points, self.rows, power)
        pieces = self.batch.sum_over_units(
            quantities.sum_outer_scores, points, self.rows, power, curvature=True
        )
        return self._assemble_free_matrix(pieces, len(points))

    def compute_measures(
        self, points: Floats, *, include_dispersion: bool = False
    ) -> dict[str, Floats]:
        """Return `loglik` and `tasks` as totals, `rmse` as a root mean, and all others as means."""
        totals = self.batch.sum_over_units(
            quantities.sum_measures, points, self.rows, curvature=False
        )
        if is_adaptive(self.problem):
            totals["loglik"] = unit_terms.sum_terms(self.batch, points, self.rows)[0]
        if include_dispersion:
            totals |= self.batch.sum_over_units(
                quantities.sum_dispersion, points, self.rows, curvature=False
            )
        task_counts = np.where(totals["tasks"] > 0, totals["tasks"], np.nan)
        measures = {}
        for name in sorted(totals, key=lambda name: (name != "loglik", name != "hit_rate")):
            value = totals[name] if name in ("loglik", "tasks") else totals[name] / task_counts
            measures[name] = np.sqrt(value) if name == "rmse" else value
        return measures

    def _run_pass(
        self, batch: Batch, points: Floats, curvature: bool, use_float32: bool = False
    ) -> Evaluation:
        """Evaluate the unpenalized objectives on `batch`."""
        if is_adaptive(self.problem) and not self.blend.any():
            value, gradient = unit_terms.sum_terms(batch, points, self.rows)
            if not curvature:
                return Evaluation(value, gradient, np.empty((len(points), 0, 0)))
            differences = unit_terms.difference_information(batch, points, self.rows, gradient)
            if differences is not None:
                return Evaluation(value, gradient, differences)
        quantity: Quantity = ObjectiveQuantity(bool(self.blend.any()), curvature)
        quantity = Float32Quantity(quantity) if use_float32 else quantity
        value, gradient, *pieces = batch.sum_over_units(
            quantity, points, self.rows, self.blend, curvature=curvature, uniform=use_float32
        )
        if curvature:
            information = -self._assemble_free_matrix(pieces[0], len(points))
        else:
            information = np.empty((len(points), 0, 0))
        return Evaluation(value, gradient[:, self.problem.positions], information)

    def _assemble_free_matrix(self, pieces: dict[str, Floats], row_count: int) -> Floats:
        """Return the submatrix (n, K, K) of the free parameters from the summed `pieces`."""
        positions = self.problem.positions
        matrices = np.empty((row_count, len(positions), len(positions)))
        step = 1 + MAX_ASSEMBLED_ELEMENTS // (1 + self.problem.kernel.coefficient_count**2)

        def assemble_rows(start: int) -> None:
            """Write the matrices of `step` rows."""
            output = matrices[start : start + step]
            part = {name: values[start : start + step] for name, values in pieces.items()}
            full = assemble_matrix(self.problem.kernel, part, len(output))
            output[:] = full.take(positions, axis=1).take(positions, axis=2)

        list(map_in_threads(assemble_rows, range(0, row_count, step)))
        return matrices

    def _add_ridge(self, information: Floats) -> Floats:
        """Add the curvature of the `l2` penalty to `information`, in place."""
        if self.l2 is not None:
            information += self.l2[:, None] * np.eye(self.l2.shape[1])
        return information


def create_likelihood_objective(problem: Problem, device: str | None = None) -> BatchedObjective:
    """Transfer `problem` to `device`, and return its log-likelihood as an objective of one row."""
    return BatchedObjective.from_batch(Batch(Blocks(problem, select_devices(device))))
