"""A user's family receives absolute utilities if their level matters to it."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

import jaxchoice as jc
from jaxchoice.models.choice.invariance import is_shift_invariant


@dataclass(frozen=True)
class ScaledFamily(jc.Family):
    def log_probabilities(self, linear_predictor, params, block):
        scales = jnp.ones(len(linear_predictor)).at[0].set(params[0])
        return jax.nn.log_softmax(scales[:, None] * linear_predictor, axis=0)


@dataclass(frozen=True, eq=False)
class ScaledLogit(jc.ChoiceModel):
    needs_labels = True

    def family(self, data, state):
        return jc.Piece(ScaledFamily(), [jc.Parameter("air_scale", start=1.0, lower=0.1)])


def test_a_family_with_a_scale_by_alternative_matches_its_formula(travel):
    fit = ScaledLogit("gc | 0").with_params({"gc": -0.02, "air_scale": 1.6})
    costs = travel.frame.pivot(index="individual", columns="mode", values="gc").to_numpy()
    expected = softmax(-0.02 * costs * [1.6, 1, 1, 1], axis=1)
    np.testing.assert_allclose(fit.predict(travel), expected, rtol=1e-10)


@pytest.mark.parametrize(
    "model", [jc.Logit("gc"), jc.NestedLogit("gc", nests={"ground": ["bus", "car", "train"]})]
)
def test_models_that_declare_invariance_have_it(model, travel):
    assert model.declares_shift_invariance
    assert is_shift_invariant(model.bind(travel).problem)
