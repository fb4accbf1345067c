"""The table of a fit's constraints: which are active, their slack and their multipliers."""

import numpy as np
import pandas as pd

from jaxchoice.arrays import Bools, Floats
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.core.constraints import FeasibleRegion
from jaxchoice.models.estimate import FitAdditions
from jaxchoice.models.facts import FitFacts
from jaxchoice.optimize.solution import Solution


def report_constraints(
    objective: BatchedObjective, solution: Solution, *, has_multipliers: bool
) -> FitAdditions:
    """Return the table `constraints`, and the number of parameters that equalities remove."""
    problem = objective.problem
    if not problem.constraints:
        return FitAdditions()
    scales = {x.name: x.scale for x in problem.parameters}
    region = FeasibleRegion.from_constraints(problem.constraints, scales, {})
    values = problem.expand_to_parameters(solution.point)[0]
    is_active = region.find_active(values)
    table = pd.DataFrame(
        {"active": is_active, "slack": region.compute_slack(values)},
        index=[x.label for x in problem.constraints],
    )
    if has_multipliers:
        table["multiplier"] = _compute_multipliers(objective, solution, region, is_active)
    facts = FitFacts()
    if problem.feasible_region is not None:  # A baseline is then not tested as a special case.
        facts = FitFacts(equality_count=problem.feasible_region.equality_rank, nests_baselines={})
    return FitAdditions(facts, {"Constraints": table}, {"constraints": table})


def _compute_multipliers(
    objective: BatchedObjective, solution: Solution, region: FeasibleRegion, is_active: Bools
) -> Floats:
    """Return (M,): the rate at which the log-likelihood rises with each right side.

    It is NaN for a constraint on fixed parameters, and where it is not unique.
    """
    problem = objective.problem
    is_free = np.array([not x.fixed for x in problem.parameters], dtype=bool)
    signs = np.array([-1.0 if x.relation == "<=" else 1.0 for x in problem.constraints])
    rows = (signs[:, None] * region.matrix)[is_active][:, is_free]
    point = solution.point[0]
    is_bounded = (point <= problem.lower) | (point >= problem.upper)
    is_bounded &= ~rows[np.count_nonzero(rows, axis=1) == 1].any(axis=0)
    rows = rows[:, ~is_bounded]
    gradient = objective.evaluate(solution.point, "exact").gradient[0, ~is_bounded]
    inverse = np.linalg.pinv(rows)
    is_unique = np.diagonal(rows @ inverse) > 1 - 1e-8
    multipliers = np.zeros(len(is_active))
    multipliers[is_active] = np.where(is_unique, gradient @ inverse, np.nan)
    return multipliers
