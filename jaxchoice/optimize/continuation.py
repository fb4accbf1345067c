"""Continuation from the likelihood's optimum to the hit rate's, through increasing blends.

Every fit uses the same schedule, and a blend between two of its entries starts from the lower one.
So a blend's solution is the same whether it is fitted alone or as part of a path.
"""

from collections.abc import Sequence

import numpy as np

from jaxchoice.arrays import Floats
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.errors import ChoiceError
from jaxchoice.optimize import linalg
from jaxchoice.optimize.exact import require_exact_search
from jaxchoice.optimize.newton import run_newton
from jaxchoice.optimize.objectives import HIT_RATE_BLEND, HitRate, ObjectiveSpec
from jaxchoice.optimize.search import search_hit_rate
from jaxchoice.optimize.solution import NOT_CONVERGED, SEPARATED, Solution

BLEND_SCHEDULE = (0.0, 0.3, 0.5, 0.73, 0.8, 0.9, 0.95, 0.99, 0.999, HIT_RATE_BLEND)
MULTIMODAL_BLEND = 0.95
"""Above this blend there are many optima, so each step starts from all `SHARPENING_FACTORS`."""
SHARPENING_FACTORS = (1.0, 4.0)
"""Multipliers of the utility at the previous blend's solution."""


def require_hit_rate(objective: BatchedObjective, specs: Sequence[ObjectiveSpec]) -> None:
    """Raise a `ChoiceError` if any of `specs` needs a hit rate and the outcome is continuous."""
    if any(spec.a for spec in specs) and not objective.problem.kernel.family.is_discrete:
        raise ChoiceError(
            "A continuous outcome has a density in place of a probability, so it has no "
            'hit rate. Use objective="likelihood".'
        )
    if any(isinstance(spec, HitRate) and spec.exact for spec in specs):
        require_exact_search(objective)


def solve_by_continuation(
    objective: BatchedObjective, likelihood: Solution, specs: Sequence[ObjectiveSpec], seed: int
) -> list[Solution]:
    """Return one solution for each of `specs`. Each row starts from its `likelihood` optimum."""
    requested_blends = {spec.a for spec in specs}
    if requested_blends == {0.0}:
        return [likelihood] * len(specs)
    information = objective.evaluate(likelihood.point, "exact").information
    curvature = abs(linalg.view_diagonal(information))
    is_curved = curvature > linalg.FLATNESS_TOLERANCE * likelihood.metric
    metric = np.where(is_curved, curvature, likelihood.metric)
    scheduled_blends = {blend for blend in BLEND_SCHEDULE if blend < max(requested_blends)}
    solutions = {0.0: likelihood}
    previous = likelihood
    for blend in sorted((requested_blends | scheduled_blends) - {0.0}):
        solutions[blend] = _solve_blend(objective, blend, previous, likelihood, metric)
        if blend in BLEND_SCHEDULE:
            previous = solutions[blend]
    path = [solution for blend, solution in solutions.items() if blend <= HIT_RATE_BLEND]
    return [
        search_hit_rate(objective, path, spec, seed)
        if isinstance(spec, HitRate)
        else solutions[spec.a]
        for spec in specs
    ]


def _solve_blend(
    objective: BatchedObjective,
    blend: float,
    previous: Solution,
    likelihood: Solution,
    metric: Floats,
) -> Solution:
    """Maximize `blend` from the `previous` solution. Rows inherit the `likelihood`'s status."""
    factors = np.array(SHARPENING_FACTORS if blend > MULTIMODAL_BLEND else SHARPENING_FACTORS[:1])
    row_count = len(objective)
    start_count = len(factors)
    multipliers = np.where(objective.problem.sharpening_mask, factors[:, None], 1.0)
    state = run_newton(
        objective.with_blend(blend).repeat_rows(start_count),
        (previous.point[:, None] * multipliers).reshape(row_count * start_count, -1),
        metric.repeat(start_count, axis=0),
        tolerance=1e-7 * (1 - blend),
    )
    values = state.value.reshape(row_count, start_count)
    # Starts that reach the same optimum differ by rounding error, which must not decide the choice.
    is_best = values >= values.max(axis=1, keepdims=True) - 1e-6 * (1 - blend) - 1e-11 * abs(values)
    best = state[np.arange(row_count) * start_count + is_best.argmax(axis=1)]
    solution: Solution = likelihood[np.arange(row_count)]
    solution.point = best.point
    solution.is_at_bound = best.is_at_bound
    solution.pass_count = previous.pass_count + state.pass_count.reshape(values.shape).sum(axis=1)
    is_unfinished = best.decrement > 1e-6 + 1e-11 * abs(best.value)
    solution.status[is_unfinished & (solution.status <= SEPARATED)] = NOT_CONVERGED
    return solution
