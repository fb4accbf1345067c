"""MDCEV: its density, its forecasts, its data and its mixtures."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import jaxchoice as jc
from tests.family_cases.consumption import (
    CONSTANTS,
    GAMMA_TRUTH,
    GAMMAS,
    UTILITY,
    consumption_data,
    simulate_consumption,
    solve_demands,
)
from tests.support import assert_matches, long_data, outside_file

MODEL = jc.MDCEV("x1", draws=256)
ALPHAS = {"a": 0.5, "b": 0.2, "c": 0.6, "outside": 0.1}
ALPHA_TRUTH = UTILITY | {f"alpha:{good}": x for good, x in ALPHAS.items()} | {"sigma": 0.7}
UNIT_GAMMAS = dict.fromkeys("abc", 1.0)
TASK_COUNT = 1200


@cache
def fit_gamma_profile():
    frame = simulate_consumption(TASK_COUNT, 0)
    data = consumption_data(frame)
    return frame, data, MODEL.fit(data)


def assert_recovers(fit, truth):
    assert fit.converged
    assert sorted(fit.params.index) == sorted(truth)
    assert ((fit.params - pd.Series(truth)) / fit.std_errors).abs().max(skipna=False) < 4


def test_time_use_matches_apollo():
    """The answers are from R apollo 0.3.8, refined by Newton steps."""
    data = jc.ChoiceData.from_wide(
        outside_file("timeuse.csv"),
        alternatives=["work", "school", "shopping", "private", "leisure"],
        quantity="t_{}",
        budget="budget",
    )
    utility = {
        "work": "b.work + b.full_time * occ_full_time + b.weekend_work * weekend",
        "school": "b.school + b.young * (age <= 30)",
        "shopping": "b.shopping",
        "private": "b.private",
        "leisure": "b.leisure + b.weekend_leisure * weekend",
    }
    expected = {
        "work": (-7.5265004, 0.05076823),
        "school": (-10.0246522, 0.17441654),
        "shopping": (-7.5773164, 0.03361844),
        "private": (-7.9001829, 0.04221531),
        "leisure": (-7.3022881, 0.03199965),
        "full_time": (0.9157651, 0.06064016),
        "weekend_work": (-1.9629580, 0.11022242),
        "young": (1.5936373, 0.17990978),
        "weekend_leisure": (0.1581331, 0.04929646),
        "gamma:work": (531.38225, 38.173535),
        "gamma:school": (313.45003, 58.245152),
        "gamma:shopping": (47.305917, 3.4264982),
        "gamma:private": (73.572791, 6.5430584),
        "gamma:leisure": (236.40818, 15.992832),
        "sigma": (0.6782863, 0.01839974),
    }
    assert_matches(jc.MDCEV(utility).fit(data), -30123.7926486, expected)


def test_the_alpha_profile_recovers_its_parameters():
    data = consumption_data(simulate_consumption(TASK_COUNT, 1, UNIT_GAMMAS, ALPHAS))
    assert_recovers(jc.MDCEV("x1", "alpha", draws=256).fit(data), ALPHA_TRUTH)


def test_the_alpha_profile_fixes_sigma_without_price_variation():
    frame, _, _ = fit_gamma_profile()
    data = consumption_data(frame.assign(amount=frame["amount"] * frame["x2"]), price=None)
    model = jc.MDCEV("x1", "alpha", draws=256)
    fit = model.fit(data)
    assert fit.converged
    assert fit.params["sigma"] == 1
    assert "sigma" not in fit.free
    with pytest.raises(jc.ChoiceError, match="fixes 'sigma' at 1"):
        model.with_params(ALPHA_TRUTH).score(data)


def test_without_an_outside_good_the_budget_is_the_expenditure():
    frame = simulate_consumption(TASK_COUNT, 2, has_outside=False)
    data = consumption_data(frame, budget=None)
    fit = MODEL.fit(data)
    truth = GAMMA_TRUTH | {"asc:b": -0.5, "asc:c": 0.5}
    assert_recovers(fit, {name: x for name, x in truth.items() if name != "asc:a"})
    assert MODEL.fit(consumption_data(frame)).loglik == pytest.approx(fit.loglik)
    prices = frame.pivot(index="task", columns="alt", values="x2").fillna(0)
    spent = (fit.predict(data.assign(x2="2*x2")) * 2 * prices).sum(axis=1)
    np.testing.assert_allclose(spent, frame.groupby("task")["income"].first())


def test_reduces_to_a_logit_if_one_good_takes_the_budget():
    """Without satiation (γ → ∞) only the good with the largest ψ / price is consumed."""
    frame, _, _ = fit_gamma_profile()
    is_first = ~frame["task"].duplicated()
    frame = frame.assign(amount=is_first * 1.0, choice=is_first)
    params = {"asc:b": -0.5, "asc:c": 0.5, "x1": 0.5}
    shapes = {f"gamma:{good}": 1e12 for good in "abc"} | {"sigma": 1.0}
    score = MODEL.with_params(params | shapes).score(consumption_data(frame, budget=None))
    logit = jc.Logit("x1 + log(x2)").with_params(params | {"log(x2)": -1.0})
    log_prices = np.log(frame["x2"][is_first]).sum()  # The density is that of a quantity.
    assert score["loglik"] == pytest.approx(logit.score(long_data(frame))["loglik"] + log_prices)


@pytest.mark.parametrize("profile", ["gamma", "alpha"])
def test_forecasts_solve_the_budget_equation_for_each_draw(profile):
    frame, data, _ = fit_gamma_profile()
    is_gamma = profile == "gamma"
    fit = jc.MDCEV("x1", profile, draws=256).with_params(GAMMA_TRUTH if is_gamma else ALPHA_TRUTH)
    predicted = fit.predict(data)
    errors = np.exp(0.7 * fit.bind(data)[0].problem.kernel.family.generate_errors())
    alphas = dict.fromkeys(ALPHAS, 0.0) if is_gamma else ALPHAS
    for task, goods in frame[frame["task"] < 3].groupby("task"):
        labels = goods["alt"]
        psi = np.exp(labels.map(CONSTANTS) + 0.5 * goods["x1"]).to_numpy()
        shapes = [labels.map(x).to_numpy() for x in (GAMMAS if is_gamma else UNIT_GAMMAS, alphas)]
        slots = labels.map("abc".index).to_numpy()
        constraint = (goods["x2"].to_numpy(), *shapes, goods["income"].iloc[0])
        expected = [
            solve_demands(psi * x[slots], *constraint, (x[3], alphas["outside"])) for x in errors
        ]
        np.testing.assert_allclose(predicted.loc[task, labels], np.mean(expected, axis=0), 1e-8)
    prices = frame.pivot(index="task", columns="alt", values="x2").fillna(0).assign(outside=1.0)
    budgets = frame.groupby("task")["income"].first()
    np.testing.assert_allclose((predicted * prices).sum(axis=1), budgets)


def test_scenarios_follow_prices_and_effects_agree_with_them():
    frame, data, fit = fit_gamma_profile()
    base = fit.predict(data).mean()
    observed = frame.groupby("alt")["amount"].sum() / TASK_COUNT
    np.testing.assert_allclose(base[observed.index], observed, rtol=0.12)
    scenario = data.assign(x2={"a": "1.01*x2"})
    change = jc.shares(fit, scenario, against=data)
    np.testing.assert_allclose(change.estimates[base.index], fit.predict(scenario).mean() - base)
    elasticities = jc.elasticities(fit, data, "x2")
    own = elasticities.estimates["a"].iloc[0]
    assert own == pytest.approx(100 * change.estimates["a"] / base["a"], rel=0.03)
    with pytest.raises(jc.ChoiceError, match="overspent"):
        fit.score(data.assign(x2="3*x2"))


def test_simulated_quantities_recover_the_parameters():
    _, data, fit = fit_gamma_profile()
    study = jc.monte_carlo(MODEL, data, GAMMA_TRUTH, replications=4)
    bias = study.table["bias"].droplevel(list(range(study.table.index.nlevels - 1)))
    assert (bias / fit.std_errors).abs().max(skipna=False) < 2


def test_wide_data_equals_long_data():
    frame, _, fit = fit_gamma_profile()
    wide = frame.pivot(index="task", columns="alt", values=["amount", "x1", "x2"])
    wide.columns = ["_".join(names) for names in wide.columns]
    data = jc.ChoiceData.from_wide(
        wide.assign(income=frame.groupby("task")["income"].first()),
        quantity="amount_{}",
        price={good: f"x2_{good}" for good in "abc"},
        budget="income",
        attributes={"x1": "x1_{}"},
        available="not is_missing(x1_{})",
    )
    assert fit.score(data)["loglik"] == pytest.approx(fit.loglik, rel=1e-12)
    assert (
        fit.predict(data.assign(price={"a": "2*price"}))["a"].sum() < fit.predict(data)["a"].sum()
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"day": [24, 5, 24]}, r"overspent in 1 task \(1"),
        ({"day": [24, 10, 24]}, r"left for the outside good in 1 task \(1"),
        ({"day": [24, 24, np.nan]}, "'budget'.* missing"),
        ({"t_work": [8, -1, 0]}, "negative"),
        ({"t_work": [8, np.nan, 0]}, "'quantity'.* missing"),
        ({"p_work": [1, 0, 1]}, "not a positive number"),
    ],
)
def test_invalid_consumption_is_refused(changes, message):
    table = pd.DataFrame({"t_work": [8, 8, 0], "t_sport": [0, 2, 1], "day": 24, "p_work": 1})
    columns = {"quantity": "t_{}", "price": {"work": "p_work"}, "budget": "day"}
    with pytest.raises(jc.ChoiceError, match=message):
        jc.MDCEV("1").fit(jc.ChoiceData.from_wide(table.assign(**changes), **columns))


def test_what_needs_a_discrete_choice_is_refused():
    _, data, fit = fit_gamma_profile()
    for call in (
        lambda: MODEL.fit(data, objective="hit_rate"),
        lambda: MODEL.fit(jc.datasets.travel_mode()),
        lambda: jc.Logit("x1").fit(data),
        lambda: jc.diagnostics(fit, data),
        lambda: jc.consumer_surplus(fit, data, against=data, cost="x1"),
        lambda: jc.shares(fit, data, rule="first_choice"),
    ):
        with pytest.raises(jc.ChoiceError):
            call()


@pytest.mark.parametrize(
    ("model", "params"),
    [
        (
            jc.Mixed(MODEL, ["x1"], draws=256, method="sobol"),
            GAMMA_TRUTH | {"sd:x1": 0.0},
        ),
        (
            jc.LatentClass(MODEL, 2, shared=[name for name in GAMMA_TRUTH if name != "x1"]),
            {name: x for name, x in GAMMA_TRUTH.items() if name != "x1"}
            | {"x1:class1": 0.5, "x1:class2": 0.5, "class_const:class2": 0.3},
        ),
    ],
    ids=["mixed", "latent_class"],
)
def test_a_mixture_of_equal_components_equals_its_base_model(model, params):
    data = consumption_data(simulate_consumption(60, 0, per_person=3), person="person")
    actual = model.with_params(params)
    expected = MODEL.with_params(GAMMA_TRUTH)
    pd.testing.assert_series_equal(actual.score(data), expected.score(data))
    pd.testing.assert_frame_equal(actual.predict(data), expected.predict(data))
