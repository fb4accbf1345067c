"""Baselines, criteria, covariances and tests.

Figures are from R's mlogit 1.1-3 (Hausman-McFadden), survey 4.5 (NHANES) and Biogeme 3.3.5.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxchoice as jc
from jaxchoice.results.hypothesis import compute_chi_bar_weights
from tests.analysis.test_effects import GREENE
from tests.support import (
    choice_frame,
    long_data,
    outside_file,
    swissmetro_data,
    travel_data,
    travel_frame,
    with_choices,
)


@pytest.fixture(scope="module")
def frame():
    frame = choice_frame(240, per_person=4, seed=5)
    frame = frame.assign(w=np.exp(frame["z"] / 2), half=frame["person"] % 2)
    return with_choices(frame, frame["x1"] * (1 + frame["z"]))


def test_criteria_follow_their_formulas(travel, paper_model):
    fit = paper_model.fit(travel)
    counts = np.array([58, 30, 59, 63])
    market = counts @ np.log(counts / 210)
    deviance = 2 * 174.221792
    expected = {
        "aic": deviance + 18,
        "bic": deviance + 9 * np.log(210),
        "caic": deviance + 9 * (np.log(210) + 1),
        "hq": deviance + 18 * np.log(np.log(210)),
        "loglik_equal_shares": -291.121815835177,
        "loglik_market_shares": market,
        "r2_market_shares": 1 + 174.221792 / market,
        "adjusted_r2_equal_shares": 1 - (174.221792 + 9) / 291.121815835177,
    }
    assert fit.criteria[list(expected)].to_dict() == pytest.approx(expected)
    row = fit.summary().tables["Baselines"].loc["Market shares"]
    assert (row["chi2"], row["df"]) == pytest.approx((-2 * market - deviance, 6))
    with pytest.raises(jc.ChoiceError, match="predict"):
        _ = paper_model.fit(travel, objective=jc.Blend(0.5)).criteria


def test_baselines_honour_weights_and_availability(frame):
    data = long_data(frame, weight="w")
    fit = jc.Logit("x1 + x2").fit(data)
    constants = jc.Logit("1").fit(data)
    assert fit.criteria["loglik_market_shares"] == pytest.approx(constants.loglik, abs=1e-8)
    equal = jc.Logit("x1 | 0").with_params({"x1": 0.0}).score(data)["loglik"]
    assert fit.criteria["loglik_equal_shares"] == pytest.approx(equal)
    row = fit.summary().tables["Baselines"].loc["Market shares"]
    assert row["p_value"] == pytest.approx(jc.lr_test(constants, fit).p_value, rel=1e-6)


@pytest.mark.parametrize("max_label_count", [0, 200])
def test_the_market_baseline_of_a_catalogue_is_its_constants(frame, max_label_count, monkeypatch):
    monkeypatch.setattr("jaxchoice.estimation.baselines.MAX_NEWTON_LABELS", max_label_count)
    items = np.random.default_rng(0).random((240, 15)).argsort(axis=1)
    data = long_data(frame.assign(alt=items[frame["task"], frame.groupby("task").cumcount()]))
    assert not data.is_aligned
    baseline = jc.Logit("x1 | 0").fit(data).criteria["loglik_market_shares"]
    assert baseline == pytest.approx(jc.Logit("1").fit(data).loglik, abs=1e-7)


def test_the_baselines_of_rankings_are_of_the_whole_ranking(frame):
    ranked = frame.assign(rank=(frame["x2"] - frame["x1"]).groupby(frame["task"]).rank())
    data = long_data(ranked, choice=None, rank="rank")
    fit = jc.RankedLogit("1").fit(data)
    assert fit.criteria["loglik_market_shares"] == pytest.approx(fit.loglik)
    orders = np.log(frame.groupby("task").cumcount() + 1).sum()
    assert fit.criteria["loglik_equal_shares"] == pytest.approx(-orders)


def test_likelihood_ratio(travel):
    small = jc.Logit("gc").fit(travel)
    large = jc.Logit("gc + invc").fit(travel)
    test = jc.lr_test(small, large)
    assert (test.statistic, test.df) == (pytest.approx(2 * (large.loglik - small.loglik)), 1)
    assert test.p_value == pytest.approx(stats.chi2.sf(test.statistic, 1))
    bounded = jc.Logit("gc + invc", bounds={"invc": (0, None)}).fit(travel)
    assert jc.lr_test(small, bounded).p_value == pytest.approx(test.p_value / 2)
    shuffled = travel_data(travel_frame().sample(frac=1, random_state=0))
    assert jc.lr_test(jc.Logit("gc").fit(shuffled), large).statistic == pytest.approx(
        test.statistic
    )
    with pytest.raises(jc.ChoiceError, match="smaller model first"):
        jc.lr_test(large, small)
    swapped = travel_frame()
    swapped["choice"] = np.roll(swapped["choice"], 4)  # The same shares, by other travellers.
    with pytest.raises(jc.ChoiceError, match="different data"):
        jc.lr_test(jc.Logit("gc").fit(travel_data(swapped)), large)


def test_copies_within_a_cluster_add_no_evidence(frame):
    def run_all_tests(copies):
        data = long_data(frame, person="person", frequency=str(copies))
        small = jc.Logit("x1").fit(data)
        large, own = (
            jc.Logit(x).fit(data, covariance="hessian") for x in ("x1 + x2", "0 | 1 | x1")
        )
        groups = jc.swait_louviere(jc.Logit("x1"), data, "half")
        tests = [jc.lr_test(small, large), jc.lr_test(small, own), groups.tastes, groups.scale]
        tests += [jc.hausman_mcfadden(small, data, ["d"]), jc.hosmer_lemeshow(small, data, 4)]
        return [(x.statistic, x.p_value) for x in tests]

    np.testing.assert_allclose(run_all_tests(3), run_all_tests(1), rtol=1e-4)


def test_chi_bar_square_weights_follow_the_correlation():
    both_free = 0.25 + np.arcsin(0.8) / (2 * np.pi)
    weights = compute_chi_bar_weights(np.array([[1, 1.6], [1.6, 4]]))
    np.testing.assert_allclose(weights, [both_free, 0.5, 0.5 - both_free], atol=0.015)


def test_wald(travel):
    fit = jc.Logit("gc + ttme | hinc").fit(travel)
    names = ["hinc:bus", "hinc:car", "hinc:train"]
    joint = fit.params[names] @ np.linalg.solve(fit.covariance.loc[names, names], fit.params[names])
    chain = " = ".join(f"b.`{name}`" for name in names) + " = 0"
    for text in ("b.hinc = 0", "hinc", chain, [*names, "b.`hinc:bus` == b.`hinc:car`"]):
        test = jc.wald_test(fit, text)
        assert (test.statistic, test.df) == (pytest.approx(joint), 3)
    difference = fit.derive("b.gc - b.ttme")
    assert jc.wald_test(fit, "b.gc = b.ttme").p_value == pytest.approx(difference.p_value)
    for text, reason in (("b.gc = 0, b.gc = 1", "contradict"), ("b.cost", "no parameter")):
        with pytest.raises(jc.ChoiceError, match=reason):
            jc.wald_test(fit, text)


def test_hausman_mcfadden_matches_mlogit_whatever_the_base(travel):
    test = jc.hausman_mcfadden(jc.Logit(GREENE).fit(travel), travel, drop=["air"])
    assert (test.statistic, test.df, test.p_value) == pytest.approx((33.33668066, 4, 1.019125e-06))
    fits = [jc.Logit("gc + ttme", base=base).fit(travel) for base in ("air", "car")]
    first, second = (jc.hausman_mcfadden(fit, travel, drop="air") for fit in fits)
    assert (first.statistic, first.df) == (pytest.approx(second.statistic), 4)


def test_a_negative_hausman_statistic_is_flagged(travel):
    with pytest.warns(jc.ChoiceWarning, match="negative"):
        test = jc.hausman_mcfadden(jc.Logit("gc + ttme").fit(travel), travel, drop=["car"])
    assert test.statistic < 0
    assert test.p_value == 1


def test_swait_louviere_matches_biogeme():
    result = jc.swait_louviere(jc.Logit("time + cost", base="sm"), swissmetro_data(), group="GROUP")
    assert (result.tastes.statistic, result.tastes.df) == (pytest.approx(456.18256, rel=1e-6), 3)
    assert (result.scale.statistic, result.scale.df) == (pytest.approx(709.12281, rel=1e-6), 1)


def test_design_based_errors_match_survey():
    design = {"strata": "SDMVSTRA", "cluster": "SDMVPSU", "weight": "WTMEC2YR", "missing": "drop"}
    data = jc.Observations(outside_file("nhanes.csv"), **design)
    fit = jc.BinaryLogit("HI_CHOL ~ C(race) + agecat + C(RIAGENDR)").fit(data)
    errors = fit.std_errors[["Intercept", "race[3]", "RIAGENDR[2]"]]
    np.testing.assert_allclose(errors, [0.31949940, 0.15119286, 0.08461257], rtol=1e-5)
    test = jc.wald_test(fit, "race")
    assert test.p_value == pytest.approx(stats.f.sf(test.statistic / 3, 3, 16))


def test_single_cluster_stratum_follows_the_lonely_option():
    table = pd.DataFrame(
        {"stratum": [1, 1, 1, 1, 2, 2], "psu": [1, 2, 1, 2, 1, 1], "y": [1, 0, 1, 1, 0, 0]}
    )
    model = jc.BinaryLogit("y ~ 1")
    design = {"strata": "stratum", "cluster": "psu"}
    with pytest.raises(jc.ChoiceError, match="lonely="):
        model.fit(jc.Observations(table, **design))
    # The clusters' scores are 1, 0 and −1, and the information is 1.5.
    for rule, meat in (("certainty", 1.0), ("centre", 2.0)):
        fit = model.fit(jc.Observations(table, lonely=rule, **design))
        assert fit.std_errors.item() == pytest.approx(np.sqrt(meat) / 1.5)
