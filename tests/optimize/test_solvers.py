"""Start policies and warm starts, through the solver interface."""

from dataclasses import replace

import numpy as np
import pytest

import jaxchoice as jc
from jaxchoice.backend.objective import create_likelihood_objective
from jaxchoice.core.start_policy import Presolve, StartPolicy
from jaxchoice.optimize.solvers import solve_likelihood
from jaxchoice.optimize.start_points import choose_start_points
from jaxchoice.optimize.warm_start import OptimumStart, PathStart, TrueValueStart


@pytest.fixture(scope="module")
def problem():
    return jc.Logit("gc + ttme").bind(jc.datasets.travel_mode()).problem


def create_objective(problem, **policy):
    return create_likelihood_objective(replace(problem, starts=StartPolicy(**policy)))


def test_every_warm_start_reaches_the_cold_optimum(problem):
    objective = create_objective(problem)
    expected, information, _ = solve_likelihood(objective, None, 0)
    shifted = replace(expected, point=1.2 * expected.point)
    for warm_start in (
        TrueValueStart(shifted.point[0]),
        OptimumStart(shifted, information, uses_test_data=True),
        PathStart(shifted, information, needs_hessian=np.array([False])),
    ):
        actual = solve_likelihood(objective, None, 0, warm_start).solution
        assert actual.status_names[0] == "converged"
        np.testing.assert_allclose(actual.point, expected.point, rtol=1e-4)


def test_presolve_moves_every_start_to_the_optimum(problem):
    expected = solve_likelihood(create_objective(problem), None, 0).solution.point
    starts = np.stack([0.5 * expected, 1.2 * expected], axis=1)
    objective = create_objective(problem, generate=lambda *_: starts, presolve=Presolve((), ""))
    actual = choose_start_points(objective, 0)
    np.testing.assert_allclose(actual[0], expected.repeat(2, axis=0), rtol=1e-4)


def test_refusal_and_check_run_before_a_fit(problem):
    with pytest.raises(jc.ChoiceError, match="Cannot be fitted"):
        solve_likelihood(create_objective(problem, refusal="Cannot be fitted."), None, 0)
    checked_names = []
    choose_start_points(create_objective(problem, check=checked_names.extend), 0)
    assert set(checked_names) == {x.name for x in problem.free_parameters}
