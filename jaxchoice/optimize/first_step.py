"""A replication's first step from the full sample's optimum, corrected on a sample of the units.

A replication differs from the full sample by a nearly linear term, so Newton's step errs mainly
because the curvature changes along it, as it does in a rare cell. The step is therefore taken by
mirror ascent (Nemirovski and Yudin 1983), with the sample's log-likelihood as the mirror map: the
sample plus a linear term that has the same Newton step is maximized, at a fraction of a pass.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from jaxchoice.arrays import AnyArray, Floats
from jaxchoice.backend.batch import Batch
from jaxchoice.backend.objective import BatchedObjective, Curvature, Evaluation
from jaxchoice.optimize import linalg
from jaxchoice.optimize.bfgs import BFGS
from jaxchoice.optimize.solution import CONVERGED, Solution

MAX_SAMPLE_SHARE = 1 / 12
"""With a larger sample, the correction costs about as many passes as it saves."""
MIN_NONLINEAR_CHANGE = 0.3
MAX_CORRECTED_CHANGE = 8.0
"""The changes of a utility between which a step is corrected."""
PROXIMAL_WEIGHT = 0.03
"""The share of the initial curvature that is kept, so that a separated row's step is finite."""
SURROGATE_TOLERANCE = 0.01
MAX_SURROGATE_PASSES = 8


class FirstStep(NamedTuple):
    """Where BFGS continues."""

    point: Floats
    inverse: Floats
    """(K, K) or (n, K, K): the estimated inverse information at `point`."""
    pass_count: int


@dataclass(frozen=True, eq=False)
class _Surrogate(BatchedObjective):
    """The sample's log-likelihood, plus `slope`·d − d′·`damping`·d/2 where d = θ − `center`."""

    slope: Floats = field(kw_only=True)
    center: Floats = field(kw_only=True)
    damping: Floats = field(kw_only=True)

    def __getitem__(self, indices: AnyArray) -> "_Surrogate":
        fields = vars(super().__getitem__(indices))
        return _Surrogate(
            **fields, slope=self.slope[indices], center=self.center, damping=self.damping
        )

    def evaluate(
        self, points: Floats, curvature: Curvature = "none", *, use_float32: bool = False
    ) -> Evaluation:
        """Add the linear and the proximal term to the sample's evaluation."""
        value, gradient, information = super().evaluate(points, curvature, use_float32=use_float32)
        steps = points - self.center
        damped = steps @ self.damping
        value += linalg.vecdot(steps, self.slope - damped / 2)
        if information.size:
            information += self.damping
        return Evaluation(value, gradient + self.slope - damped, information)


def take_first_step(objective: BatchedObjective, optimum: Solution, inverse: Floats) -> FirstStep:
    """Step each row from `optimum`, which has one row and the `inverse` information (K, K).

    Where the correction does not apply, the result is `optimum` itself.
    """
    blocks = objective.batch.blocks
    start = np.tile(optimum.point, (len(objective), 1))
    is_regular = optimum.status[0] == CONVERGED and not optimum.is_at_bound.any()
    is_regular &= objective.is_concave and objective.l2 is None
    if not is_regular or not objective.problem.kernel.linear_count or blocks.sample is None:
        return FirstStep(start, inverse, 0)
    if blocks.sample.unit_count > MAX_SAMPLE_SHARE * blocks.unit_count:
        return FirstStep(start, inverse, 0)
    value, gradient, _ = objective.evaluate(start, use_float32=True)
    sizes = _estimate_relative_sizes(objective, optimum.point, value)
    steps = gradient @ inverse / sizes[:, None]
    is_linear = objective.problem.compute_max_utility_change(steps) < MIN_NONLINEAR_CHANGE
    points = start + steps * is_linear[:, None]
    inverses = inverse / sizes[:, None, None]
    if (rows := np.flatnonzero(~is_linear)).size:
        sample = replace(objective[rows], batch=Batch(blocks.sample), rows=np.zeros_like(rows))
        if corrected := _correct_steps(sample, optimum, inverse, steps[rows]):
            changes = objective.problem.compute_max_utility_change(corrected.point - optimum.point)
            is_usable = changes < MAX_CORRECTED_CHANGE
            rows = rows[is_usable]
            points[rows] = corrected.point[is_usable]
            inverses[rows] = corrected.inverse[is_usable] / sizes[rows, None, None]
    return FirstStep(points, inverses, 1)


def _estimate_relative_sizes(objective: BatchedObjective, point: Floats, values: Floats) -> Floats:
    """Return (n,): each row's information over the full sample's, such as 0.9 for a holdout.

    The log-likelihood `values` at `point` measure it if every unit's term is negative.
    """
    if not objective.problem.kernel.family.is_discrete:
        return np.ones(len(values))
    full_sample = BatchedObjective.from_batch(Batch(objective.batch.blocks))
    return np.asarray((values / full_sample.evaluate(point).value).clip(0.05, 20))


def _correct_steps(
    sample: BatchedObjective, optimum: Solution, inverse: Floats, steps: Floats
) -> FirstStep | None:
    """Correct Newton's `steps` (n, K) on `sample`; None if it does not identify the model."""
    _, gradient, information = sample[np.array([0])].evaluate(optimum.point, "exact")
    if not linalg.is_clearly_curved(information, optimum.metric).all():
        return None
    damping = PROXIMAL_WEIGHT * information[0]
    curvature = information[0] + damping
    surrogate = _Surrogate(
        **vars(sample), slope=steps @ curvature - gradient, center=optimum.point, damping=damping
    )
    sample_share = sample.batch.blocks.unit_count / sample.problem.unit_count
    start = np.tile(optimum.point, (len(steps), 1))
    bfgs = BFGS(surrogate, start, np.linalg.inv(curvature)).run(
        tolerance=SURROGATE_TOLERANCE * sample_share,
        divergence_threshold=0.0,
        max_passes=MAX_SURROGATE_PASSES,
        use_float32=True,
    )
    value, _, final_information = surrogate.evaluate(bfgs.point, "exact", use_float32=True)
    # This congruence maps the sample's initial curvature to the full sample's.
    full_root = np.linalg.cholesky(np.linalg.inv(inverse))
    mapping = np.linalg.solve(full_root.T, np.linalg.cholesky(curvature).T)
    inverses = linalg.map_over_rows(
        lambda matrices: mapping @ np.linalg.inv(matrices) @ mapping.T, final_information
    )
    is_near = bfgs.decrement <= SURROGATE_TOLERANCE * sample_share
    points = bfgs.point + bfgs.step * is_near[:, None]
    return FirstStep(np.where(np.isfinite(value)[:, None], points, np.nan), inverses, 0)
