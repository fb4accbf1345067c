"""The backend on user-defined families, compared with direct autodiff of the objective."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxchoice as jc
from jaxchoice.backend.devices import use_float64
from jaxchoice.backend.objective import create_likelihood_objective
from jaxchoice.backend.quantities import compute_scores
from jaxchoice.core.family import Family, sum_over_tasks
from jaxchoice.core.kernel import Kernel
from jaxchoice.core.masks import log_softmax, log_sum_exp, weighted_sum
from jaxchoice.core.problem import Parameter, Problem
from jaxchoice.models.assembly import Piece
from jaxchoice.models.choice.base import ChoiceModel
from jaxchoice.optimize.likelihood import maximize_likelihood
from tests.support import travel_data


@dataclass(frozen=True)
class AirAgainstGround(Family):
    def log_probabilities(self, linear_predictor, params, block):
        available = block["available"]
        inclusive = params[0] * log_sum_exp(linear_predictor[1:] / params[0], available[1:])
        upper = jax.nn.log_softmax(jnp.stack([linear_predictor[0], inclusive]), axis=0)
        return jnp.concatenate(
            [upper[:1], upper[1] + log_softmax(linear_predictor[1:] / params[0], available[1:])]
        )


@dataclass(frozen=True, eq=False)
class ToyNested(ChoiceModel):
    needs_labels = True

    def family(self, data, state):
        return Piece(AirAgainstGround(), [Parameter("lambda", start=1.0, lower=1e-3)])


@dataclass(frozen=True)
class TwoSlopes(Family):
    """Each person has one of two slopes, with equal probability."""

    def compute_class_log_probabilities(self, params, block):
        return jax.vmap(lambda slope: jax.nn.log_softmax(slope * block["x"], axis=0))(params)

    def log_probabilities(self, linear_predictor, params, block):
        return jax.nn.logsumexp(
            self.compute_class_log_probabilities(params, block), axis=0
        ) - np.log(2)

    def loglik(self, linear_predictor, params, block):
        class_logliks = [
            sum_over_tasks(weighted_sum(block["chosen"], x), block)
            for x in self.compute_class_log_probabilities(params, block)
        ]
        return jnp.logaddexp(*class_logliks) - np.log(2)


def test_family_with_an_auxiliary_parameter_matches_mlogit():
    utility = {
        "*": "b.gc*gc + b.wait*ttme",
        "air": "b.air + b.income*hinc",
        "train": "b.train",
        "bus": "b.bus",
    }
    fit = ToyNested(utility).fit(travel_data())
    assert fit.loglik == pytest.approx(-194.94393944, abs=1e-6)
    assert fit.params["lambda"] == pytest.approx(0.51708049, abs=1e-5)


def test_panel_mixture_recovers_its_slopes():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3, 8, 600))
    utility = rng.choice([-1.0, 2.0], 600) * x + rng.gumbel(size=x.shape)
    ones = np.ones(600)
    arrays = {"x": x, "chosen": utility == utility.max(axis=0), "task_count": np.ones((8, 600))}
    parameters = Parameter("low", 0, start=-0.1), Parameter("high", 1, start=0.1)
    problem = Problem(
        Kernel(TwoSlopes(), auxiliary_count=2), arrays | {"count": ones, "weight": ones}, parameters
    )
    solution, information, _ = maximize_likelihood(create_likelihood_objective(problem))
    errors = np.sqrt(np.diag(np.linalg.inv(information[0])))
    assert solution.status_names[0] == "converged"
    assert np.all(abs(solution.point[0] - [-1, 2]) < 3 * errors)


@pytest.mark.parametrize("blend", [0.0, 0.6])
@pytest.mark.parametrize("model_class", [jc.Logit, ToyNested])
def test_factored_derivatives_equal_direct_autodiff(model_class, blend):
    problem = model_class("invc + ttme | hinc | invt").bind(travel_data(weight="psize")).problem
    point = (
        problem.start
        + np.random.default_rng(1).uniform(-0.3, 0.3, len(problem.free_parameters)) / problem.scale
    )
    objective = create_likelihood_objective(problem).with_blend(blend)
    evaluation = objective.evaluate(point[None], "exact")
    outer_scores = objective.compute_outer_scores(point[None], 2)
    unit_scores = objective.batch.evaluate_per_unit(compute_scores, point)[problem.positions]

    def compute_task_values(method, values):
        block = {name: jnp.asarray(np.array(x)) for name, x in problem.arrays.items()}
        coefficients = jnp.zeros(problem.kernel.coefficient_count).at[problem.positions].set(values)
        return problem.kernel.call_at_coefficients(method, coefficients, block) * block["weight"]

    def compute_objective(values):
        loglik, hits = (
            compute_task_values(x, values)
            for x in (family.loglik, family.compute_hit_probabilities)
        )
        return ((1 - blend) * loglik + blend * hits).sum()

    family = problem.kernel.family
    with use_float64():
        gradient, hessian = (
            np.asarray(jax.jit(f(compute_objective))(point)) for f in (jax.grad, jax.hessian)
        )
        scores = np.asarray(
            jax.jit(jax.jacfwd(lambda values: compute_task_values(family.loglik, values)))(point)
        )
    np.testing.assert_allclose(evaluation.gradient[0], gradient, rtol=1e-9)
    np.testing.assert_allclose(evaluation.information[0], -hessian, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(outer_scores[0], scores.T @ scores, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(unit_scores * problem.arrays["weight"], scores.T, atol=1e-9)
