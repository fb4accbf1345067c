"""A user's model gets every general analysis, and the others by declaring them."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxchoice as jc
from tests.support import choice_frame, long_data, with_choices


@dataclass(frozen=True)
class LapseFamily(jc.Family):
    def log_probabilities(self, linear_predictor, params, block):
        available = block["available"]
        logit = jax.nn.softmax(linear_predictor, axis=0, where=available)
        mixed = (1 - params[0]) * logit + params[0] / available.sum(axis=0)
        return jnp.where(available, jnp.log(mixed), -jnp.inf)


@dataclass(frozen=True, eq=False)
class LapseLogit(jc.ChoiceModel):
    def family(self, data, state):
        return jc.Piece(LapseFamily(), [jc.Parameter("lapse", start=0.1, lower=0.0, upper=0.99)])


@dataclass(frozen=True, eq=False)
class DeclaredLapseLogit(LapseLogit):
    likelihood_id = "logit"


@dataclass(frozen=True)
class SoftmaxFamily(jc.Family):
    def log_probabilities(self, linear_predictor, params, block):
        return jax.nn.log_softmax(linear_predictor, axis=0, where=block["available"])

    def inclusive_value(self, linear_predictor, params, block):
        return jax.nn.logsumexp(linear_predictor, axis=0, where=block["available"])


@dataclass(frozen=True, eq=False)
class Softmax(jc.ChoiceModel):
    capabilities = jc.Capability.ODDS_RATIOS | jc.Capability.IIA | jc.Capability.INCLUSIVE_VALUE

    def family(self, data, state):
        return jc.Piece(SoftmaxFamily())


@pytest.fixture(scope="module")
def data():
    frame = choice_frame(250, seed=4)
    return long_data(with_choices(frame, 3 * (frame["x1"] - frame["x2"]) * (frame["task"] % 4 > 0)))


@pytest.fixture(scope="module")
def fit(data):
    return LapseLogit("x1 + x2 | 0").fit(data)


def test_effects_and_shares_follow_the_predictions(fit, data):
    above = fit.predict(data.assign(x2={"a": "x2 * 1.0001"})).mean()
    below = fit.predict(data.assign(x2={"a": "x2 * 0.9999"})).mean()
    shares = jc.shares(fit, data)
    np.testing.assert_allclose(shares.estimates, fit.predict(data).mean())
    assert (shares.std_errors > 0).all()
    elasticities = jc.elasticities(fit, data, "x2").estimates.loc["a"]
    np.testing.assert_allclose(elasticities, (above - below) / 2e-4 / shares.estimates, rtol=1e-5)
    change = jc.shares(fit, data.assign(x2={"a": "x2 + 1e-6"}), against=data).estimates
    effects = jc.marginal_effects(fit, data, "x2").estimates.loc["a"]
    np.testing.assert_allclose(effects, change / 1e-6, rtol=1e-4)


def test_hypothesis_tests_and_diagnostics_need_no_declaration(fit, data):
    restricted = LapseLogit("x1 + x2 | 0", fixed={"x2": 0}).fit(data)
    statistic = 2 * (fit.loglik - restricted.loglik)
    assert jc.lr_test(restricted, fit).statistic == pytest.approx(statistic)
    assert jc.wald_test(fit, "b.x2").p_value == pytest.approx(fit.p_values["x2"])
    deviance = (jc.diagnostics(fit, data)["deviance_residual"] ** 2).sum()
    assert deviance == pytest.approx(-2 * fit.loglik)
    assert np.trace(jc.confusion(fit, data)) / 250 == pytest.approx(fit.accuracy)
    assert jc.hosmer_lemeshow(fit, data, 4).p_value > 0.01
    assert jc.willingness_to_pay(fit, "x2").index.tolist() == ["x1"]


def test_lr_test_against_a_logit_requires_the_likelihood_id(fit, data):
    logit = jc.Logit("x1 + x2 | 0").fit(data)
    with pytest.raises(jc.ChoiceError, match="likelihood_id"):
        jc.lr_test(logit, fit)
    test = jc.lr_test(logit, DeclaredLapseLogit("x1 + x2 | 0").fit(data))
    assert test.statistic == pytest.approx(2 * (fit.loglik - logit.loglik))
    assert "chi-bar-square" in " ".join(test.notes)


def test_undeclared_capabilities_are_refused(fit, data):
    calls = {
        "ODDS_RATIOS": lambda: jc.odds_ratios(fit),
        "IIA": lambda: jc.hausman_mcfadden(fit, data, "d"),
        "INCLUSIVE_VALUE": lambda: jc.inclusive_values(fit, data),
        "SURVIVAL": lambda: jc.survival_curves(fit, data),
    }
    for name, call in calls.items():
        with pytest.raises(jc.ChoiceError, match=f"Capability.{name}"):
            call()


@pytest.mark.filterwarnings("ignore:The statistic is negative")
def test_declared_capabilities_match_the_built_in_logit(data):
    def compute_figures(model):
        fit = model.fit(data)
        statistic = jc.hausman_mcfadden(fit, data, "d").statistic
        return [*jc.odds_ratios(fit).to_numpy().flat, *jc.inclusive_values(fit, data), statistic]

    actual = compute_figures(Softmax("x1 + x2 | 0"))
    np.testing.assert_allclose(actual, compute_figures(jc.Logit("x1 + x2 | 0")), rtol=1e-5)
