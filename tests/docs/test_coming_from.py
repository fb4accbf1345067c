"""The settings that docs/coming-from.md says give mlogit's numbers. Those are from mlogit 1.1-3."""

import pytest

import jaxchoice as jc
from tests.support import assert_matches, travel_data

LOGIT = jc.Logit("gc + ttme")


def test_bhhh_gives_the_errors_of_a_nested_logit(travel):
    model = jc.NestedLogit("gc + ttme", nests={"ground": ["train", "bus", "car"]})
    expected = {
        "asc:bus": (-1.19377827, 0.48085416),
        "asc:car": (-3.46272392, 0.78056952),
        "asc:train": (-0.69266575, 0.39822112),
        "gc": (-0.01546355, 0.00350210),
        "ttme": (-0.06338174, 0.01030592),
        "lambda:ground": (0.54500075, 0.10684497),
    }
    assert_matches(model.fit(travel, covariance="bhhh"), -196.18789, expected)


def test_halton_draws_and_bhhh_give_a_mixed_logit(travel):
    """From `rpar = c(ttme = "n"), R = 100, halton = NA`."""
    model = jc.Mixed(LOGIT, {"ttme": "normal"}, draws=100, method="halton")
    expected = {
        "asc:bus": (-2.83735320, 0.46509771),
        "asc:car": (-10.44026345, 2.59629994),
        "asc:train": (-1.85496441, 0.39756081),
        "gc": (-0.02680290, 0.00809290),
        "ttme": (-0.18592024, 0.04875592),
        "sd:ttme": (0.10537022, 0.04186377),
    }
    assert_matches(model.fit(travel, covariance="bhhh"), -183.176201, expected)


def test_with_weights_the_likelihood_agrees_and_only_the_baseline_differs(travel):
    fit = LOGIT.fit(travel_data(weight="psize"))
    unweighted = LOGIT.fit(travel)
    assert fit.loglik == pytest.approx(-200.072, abs=1e-3)
    theirs = 1 - fit.loglik / unweighted.criteria["loglik_market_shares"]
    assert theirs == pytest.approx(0.2949222, abs=1e-6)
    assert fit.criteria["r2_market_shares"] != pytest.approx(theirs, abs=0.01)
