"""The multinomial probit, against exact integration."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxchoice as jc
from jaxchoice.backend.devices import use_float64
from jaxchoice.models.choice.orthants import log_bivariate_cdf, log_ghk_probability
from tests.family_cases import choices
from tests.support import assert_matches, choice_frame, fishing_data, long_data, travel_data


def integrate_by_conditioning(a, b, rho):
    """log ∫ φ(x) Φ((b − ρx) / √(1 − ρ²)) dx up to a, on a fine grid."""
    a, b = sorted([a, b])
    edges = a - np.r_[0, np.geomspace(1e-6, 0.05, 40), np.linspace(0.06, 20, 1000)]
    nodes, weights = np.polynomial.legendre.leggauss(10)
    half = -np.diff(edges)[:, None] / 2
    x = edges[1:, None] + half * (nodes + 1)
    logs = stats.norm.logpdf(x) + special.log_ndtr((b - rho * x) / np.sqrt(1 - rho**2))
    return special.logsumexp(logs, b=half * weights)


def test_the_bivariate_integral_is_accurate_far_into_the_tails():
    rng = np.random.default_rng(0)
    a, b = 3 * rng.normal(size=(2, 100))
    rho = np.tanh(1.3 * rng.normal(size=100))
    expected = np.vectorize(integrate_by_conditioning)(a, b, rho)
    assert expected.min() < -200
    with use_float64():
        np.testing.assert_allclose(
            jax.jit(log_bivariate_cdf)(a, b, rho), expected, rtol=0, atol=1e-8
        )


def test_derivatives_stay_finite_at_any_distance():
    def sum_log_probabilities(x):
        covariance = np.eye(3) * (1 - x[3] ** 2) + x[3] ** 2
        return log_bivariate_cdf(x[0], x[1], x[3]) + log_ghk_probability(
            x[:3], covariance, jax.numpy.ones(3, bool), 16
        )

    limits = [-1e4, -30, 0, 30, 1e4]
    grid = np.array(np.meshgrid(limits, limits, limits, [-0.99, 0, 0.99])).reshape(4, -1).T
    with use_float64():
        assert np.isfinite(jax.jit(jax.vmap(jax.hessian(sum_log_probabilities)))(grid)).all()


def test_fishing_matches_exact_maximum_likelihood():
    """From an independent quadrature, whose log-likelihood R's mvtnorm 1.4-2 confirms."""
    expected = {
        "price": (-0.012960272, 0.001722441),
        "catch": (0.7765939, 0.2792052),
        "asc:boat": (0.3668653, 0.2947856),
        "asc:pier": (0.4191852, 0.203761),
        "income:boat": (0.022919e-3, 0.0338933e-3),
        "income:pier": (-0.054424e-3, 0.0327166e-3),
        "chol:pier:boat": (0.3887985, 0.3605968),
        "chol:pier:pier": (0.6824453, 0.2520666),
    }
    fit = jc.Probit("price + catch | income").fit(fishing_data().without("charter"))
    assert_matches(fit, -482.292680, expected)
    assert any("'beach'" in note and "fixed at 1" in note for note in fit.summary().notes)


def compute_exact_probabilities(utilities, factor):
    actual = np.zeros(utilities.shape)
    for task, slot in np.argwhere(np.isfinite(utilities)):
        is_competitor = np.isfinite(utilities[task]) & (np.arange(len(factor)) != slot)
        loadings = factor[is_competitor] - factor[slot]
        normal = stats.multivariate_normal(cov=loadings @ loadings.T, seed=0)
        actual[task, slot] = normal.cdf(utilities[task, slot] - utilities[task, is_competitor])
    return actual


@pytest.mark.parametrize(("labels", "tolerance"), [("abcd", 3e-4), ("abcdef", 2e-3)])
def test_ragged_probabilities_match_scipy(labels, tolerance):
    frame = choice_frame(12, labels, offered=0.75)
    utilities = frame.pivot(index="task", columns="alt", values="x1").fillna(-np.inf).to_numpy()
    others = labels.replace("b", "")
    factor = np.tril(np.random.default_rng(0).uniform(-0.5, 0.5, (len(others),) * 2), -1)
    factor += np.eye(len(others))
    chol = {
        f"chol:{others[row]}:{others[column]}": factor[row, column]
        for row, column in np.transpose(np.tril_indices(len(others)))[1:]
    }
    fit = jc.Probit("x1 | 0", base="b").with_params({"x1": 1} | chol)
    actual = fit.predict(long_data(frame, choice=None)).to_numpy()
    expected = compute_exact_probabilities(utilities, np.insert(factor, 1, 0, axis=0))
    np.testing.assert_allclose(actual.sum(axis=1), 1, atol=1e-12)
    np.testing.assert_allclose(actual, expected, atol=tolerance)
    is_exact = np.isfinite(utilities).sum(axis=1) <= 3
    assert 0 < is_exact.sum() < len(is_exact)
    np.testing.assert_allclose(actual[is_exact], expected[is_exact], atol=1e-5)


def simulate_four_alternatives(frame):
    factor = np.array([[0, 0, 0], [1, 0, 0], [0.6, 0.8, 0], [-0.3, 0.4, 0.9]])
    errors = np.random.default_rng(1).normal(size=(len(frame) // 4, 3)) @ factor.T
    utilities = (0.8 * frame["x1"] - 0.6 * frame["x2"]).to_numpy().reshape(-1, 4)
    return long_data(choices.assign_choices(frame, utilities + errors))


def test_ghk_recovers_a_covariance():
    fit = jc.Probit(choices.UTILITY).fit(simulate_four_alternatives(choice_frame(500, offered=1)))
    z_scores = (fit.params - [0.8, -0.6, 0.6, 0.8, -0.3, 0.4, 0.9]) / fit.std_errors
    assert fit.converged
    assert z_scores.abs().max(skipna=False) < 3
    assert 0 < fit.simulation_error["in_std_errors"].max() < 0.1
    assert fit.model.refine_state(fit.to_estimate()) is None
    imprecise = replace(fit, facts=fit.facts | {"loglik_simulation_error": 1.0})
    assert fit.model.refine_state(imprecise.to_estimate())["ghk_draws"] == 256


def test_simulation_error_does_not_mask_non_identification():
    frame = choice_frame(500, offered=1)
    frame[["x1", "x2"]] = frame.groupby("alt")[["x1", "x2"]].transform("first")
    with pytest.raises(jc.ChoiceError, match="not identified"):
        jc.Probit(choices.UTILITY).fit(simulate_four_alternatives(frame))


def test_two_alternatives_give_the_binary_probit():
    frame, utilities = choices.simulate_utilities(50, 0, "ab")
    actual = jc.Probit(choices.UTILITY).with_params(choices.SLOPES)
    expected = special.ndtr(utilities["b"] - utilities["a"])
    np.testing.assert_allclose(actual.predict(long_data(frame, choice=None))["b"], expected)


def test_limits_are_refused():
    with pytest.raises(jc.ChoiceError, match="power of 2"):
        jc.Probit("gc", draws=2**17)
    with pytest.raises(jc.ChoiceError, match="2 to 20 alternatives"):
        jc.Probit("x1").fit(long_data(choice_frame(5, range(21), offered=1), choice=None))
    with pytest.raises(jc.ChoiceError, match="holds for a logit"):
        jc.Probit("gc").fit(travel_data(sampling_correction="invc"))
