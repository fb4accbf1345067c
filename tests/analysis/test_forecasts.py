"""Inputs in the fitted layout, simulated outcomes, new alternatives and calibration errors."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import fsolve
from scipy.special import softmax

import jaxchoice as jc
from jaxchoice.cli import planning
from tests.support import travel_data, travel_frame

MODES = ["air", "bus", "car", "train"]


def get_matrix(column):
    return travel_frame().pivot(index="individual", columns="mode", values=column).to_numpy(float)


def compute_utilities(params):
    constants = [params.get(f"asc:{mode}", 0.0) for mode in MODES]
    return params["gc"] * get_matrix("gc") + params["ttme"] * get_matrix("ttme") + constants


@pytest.fixture(scope="module")
def data():
    return travel_data(weight="psize")


@pytest.fixture(scope="module")
def fit(data):
    return jc.Logit("gc + ttme").fit(data)


def build_wide_frame():
    long = travel_frame()
    wide = long.pivot(index="individual", columns="mode", values=["gc", "ttme"])
    wide.columns = [f"{name}_{mode}" for name, mode in wide.columns]
    return wide.assign(mode=long.loc[long["choice"] == 1, "mode"].to_numpy()).reset_index(drop=True)


def test_loaded_fit_reads_a_frame_or_a_path_with_its_weights(fit, data, tmp_path):
    fit.save(tmp_path / "fit.jaxchoice")
    loaded = jc.load(tmp_path / "fit.jaxchoice")
    population = travel_frame().drop(columns="choice")
    population.to_csv(tmp_path / "population.csv", index=False)
    expected = get_matrix("psize")[:, 0] @ softmax(compute_utilities(fit.params), axis=1)
    for source in (population, tmp_path / "population.csv"):
        np.testing.assert_allclose(loaded.predict(source), fit.predict(data))
        result = jc.shares(loaded, source)
        np.testing.assert_allclose(result.totals, expected)
        np.testing.assert_allclose(result.total_std_errors, result.std_errors * expected.sum())
    pd.testing.assert_series_equal(loaded.score(travel_frame()), fit.score(data))
    for analyze in (jc.vif, jc.importances, jc.inclusive_values):
        np.testing.assert_allclose(analyze(fit, travel_frame()), analyze(fit, data))


def test_wide_frame_repeats_assignments_and_differs_from_a_market():
    frame = build_wide_frame()
    attributes = {"gc": "gc_{}", "ttme": "ttme_{}"}
    data = jc.ChoiceData.from_wide(frame, choice="mode", attributes=attributes)
    data = data.assign(hours="ttme / 60")
    fit = jc.Logit("gc + hours").fit(data)
    np.testing.assert_allclose(fit.predict(frame.drop(columns="mode")), fit.predict(data))
    market = pd.DataFrame({"gc": get_matrix("gc")[0], "ttme": get_matrix("ttme")[0]}, MODES)
    np.testing.assert_allclose(fit.predict(market).iloc[0], fit.predict(data).iloc[0])
    simulated = fit.simulate(frame, seed=1)
    assert simulated.frame["mode"].value_counts().to_dict() == dict(simulated.describe()["chosen"])
    scenario = data.add_alternative("coach", like="bus", ttme="2*ttme")
    np.testing.assert_allclose(scenario.get_numbers("hours")[3], get_matrix("ttme")[:, 1] / 30)


def test_simulated_choices_follow_the_probabilities_and_are_in_the_frame(fit):
    data = travel_data(travel_frame().assign(copies=50), frequency="copies")
    simulated = fit.simulate(data, seed=3)
    assert len(simulated) == 210 * 50
    expected = softmax(compute_utilities(fit.params), axis=1).mean(axis=0)
    np.testing.assert_allclose(simulated.describe()["share"], expected, atol=0.012)
    assert travel_data(simulated.frame).describe().equals(simulated.describe())
    assert fit.simulate(data, seed=3).frame.equals(simulated.frame)
    assert not fit.simulate(data, seed=4).frame.equals(simulated.frame)


def test_simulated_regression_outcome_is_a_column():
    frame = pd.DataFrame({"x": np.linspace(0, 1, 2000)})
    fit = jc.Linear("y ~ x").with_params({"Intercept": 1.0, "x": 2.0, "sigma": 0.5})
    residuals = fit.simulate(frame).frame.eval("y - 1 - 2 * x")
    assert (residuals.mean(), residuals.std()) == pytest.approx((0, 0.5), abs=0.04)


@pytest.mark.parametrize(("label", "like"), [("coach", "bus"), ("a", "air")])
def test_new_alternative_has_the_utility_of_its_original(fit, data, label, like):
    extended = fit.add_alternative(label, like=like)
    scenario = data.add_alternative(label, like=like, gc="0.5*gc")
    index = MODES.index(like)
    utilities = compute_utilities(fit.params)
    added = utilities[:, index] - 0.5 * fit.params["gc"] * get_matrix("gc")[:, index]
    expected = softmax(np.column_stack([utilities, added]), axis=1)
    np.testing.assert_allclose(extended.predict(scenario)[[*MODES, label]], expected)
    assert extended.covariance.equals(fit.covariance)
    change = jc.shares(extended, scenario, against=data)
    assert change.estimates.sum() == pytest.approx(0, abs=1e-12)
    assert change.std_errors[label] > 0


NESTS = {"public": ["bus", "train"], "fast": ["air", "train"]}
COMMON = {"gc": -0.02, "asc:bus": 0.3, "asc:car": -0.5, "asc:train": 0.8}


def test_new_alternative_joins_the_nest_of_its_original(data, tmp_path):
    model = jc.NestedLogit("gc", {"public": NESTS["public"]})
    fit = model.with_params(COMMON | {"lambda:public": 0.5}).add_alternative("tram", like="train")
    fit.save(tmp_path / "fit.jaxchoice")
    actual = jc.load(tmp_path / "fit.jaxchoice").predict(data.add_alternative("tram", like="train"))
    weights = np.exp(compute_utilities(COMMON | {"ttme": 0}))
    nest_sum = weights[:, 1] ** 2 + 2 * weights[:, 3] ** 2
    expected = weights[:, 3] ** 2 / nest_sum**0.5 / (nest_sum**0.5 + weights[:, [0, 2]].sum(axis=1))
    np.testing.assert_allclose(actual["tram"], expected)


@pytest.mark.parametrize(
    ("model", "params"),
    [
        (
            jc.CrossNestedLogit("gc", NESTS),
            COMMON | {"lambda:public": 0.5, "lambda:fast": 0.7, "alpha:train:public": 0.3},
        ),
        (jc.Mixed(jc.Logit("gc"), ["asc:train"], draws=16), COMMON | {"sd:asc:train": 2.0}),
        (jc.Logit({"*": "b.gc*gc", "train": "b.rich*hinc"}), {"gc": -0.02, "rich": 0.03}),
        (jc.Logit("I((mode == 'train') * gc) | 0"), {"I((mode == 'train') * gc)": -0.02}),
    ],
)
def test_copy_that_replaces_its_original_changes_no_probability(data, model, params):
    fit = model.with_params(params, data)
    scenario = data.add_alternative("tram", like="train").withdraw("train")
    actual = fit.add_alternative("tram", like="train").predict(scenario)["tram"]
    np.testing.assert_allclose(actual, fit.predict(data)["train"])


def test_invalid_new_alternatives_are_refused(fit, data):
    for target in (fit, data):
        with pytest.raises(jc.ChoiceError, match="already has 'bus'"):
            target.add_alternative("bus", like="air")
        with pytest.raises(jc.ChoiceError, match="Did you mean 'train'"):
            target.add_alternative("tram", like="trian")
    with pytest.raises(jc.ChoiceError, match="no column 'cg'"):
        data.add_alternative("tram", like="train", cg="2")
    with pytest.raises(jc.ChoiceError, match="error of a new alternative"):
        replace(fit, model=jc.Probit("gc + ttme")).add_alternative("tram", like="train")


def test_calibration_propagates_the_covariance(fit, data):
    target = dict(zip(MODES, [0.14, 0.09, 0.64, 0.13], strict=True))
    weights = get_matrix("psize")[:, 0]

    def forecast_air(values):
        utilities = compute_utilities(pd.Series(values, fit.params.index))

        def compute_shares(shifts):
            return np.average(softmax(utilities + shifts, axis=1), axis=0, weights=weights)

        shifts = fsolve(lambda x: (compute_shares([0, *x]) - [*target.values()])[1:], [0, 0, 0])
        return compute_shares([20 * values[fit.params.index.get_loc("gc")], *shifts])[0]

    point = fit.params.to_numpy()
    steps = 1e-3 * np.diag(fit.std_errors)
    gradient = [(forecast_air(point + x) - forecast_air(point - x)) / (2 * x.sum()) for x in steps]
    calibrated = jc.calibrate(fit, data, target)
    np.testing.assert_allclose(jc.shares(calibrated, data).std_errors, 0, atol=1e-8)
    actual = jc.shares(calibrated, data.assign(gc={"air": "gc + 20"})).std_errors["air"]
    assert actual == pytest.approx(np.sqrt(gradient @ fit.covariance @ gradient), rel=1e-3)
    assert "std_error" in calibrated.summary()


def test_new_alternative_can_be_calibrated_apart_from_its_original(fit, data):
    scenario = data.add_alternative("coach", like="bus")
    target = {"air": 0.1, "bus": 0.1, "car": 0.5, "coach": 0.05, "train": 0.25}
    calibrated = jc.calibrate(fit.add_alternative("coach", like="bus"), scenario, target)
    actual = jc.shares(calibrated, scenario)
    assert actual.estimates.to_dict() == pytest.approx(target)
    np.testing.assert_allclose(actual.std_errors, 0, atol=1e-8)
    assert calibrated.params["asc:coach"] == pytest.approx(np.log(0.5))


def test_intervals_of_a_calibrated_forecast_and_surplus_cover(data):
    model = jc.Logit("gc + ttme")
    truth = model.with_params(
        {"asc:bus": -2.0, "asc:car": -4.0, "asc:train": -1.5, "gc": -0.03, "ttme": -0.07}, data
    )
    scenario = data.add_alternative("coach", like="bus", gc="0.7*gc")
    target = jc.shares(truth, data).estimates

    def appraise(fit):
        extended = jc.calibrate(fit, data, target).add_alternative("coach", like="bus")
        surplus = jc.consumer_surplus(extended, scenario, against=data, cost="gc")
        shares = jc.shares(extended, scenario)
        return pd.concat([shares.intervals().loc[["coach"]], surplus.intervals()])

    expected = appraise(truth)["estimate"]
    tables = [appraise(model.fit(truth.simulate(data, seed))) for seed in range(30)]
    covered = sum(expected.between(x["lower"], x["upper"]) for x in tables)
    assert covered.min() >= 25  # At 95%, fewer has a probability of 0.3%.
    errors = [(x["estimate"] - expected) / x["std_error"] for x in tables]
    np.testing.assert_allclose(np.std(errors, axis=0), 1, atol=0.35)


def test_several_columns_identify_a_person_and_a_number_is_a_blend():
    frame = travel_frame().eval("home = individual // 6").eval("member = individual // 2 % 3")
    data = travel_data(frame, person=["home", "member"]).assign(member="member + 1")
    model = jc.Logit("gc + ttme")
    expected = model.fit(travel_data(frame.eval("id = individual // 2"), person="id"))
    fit = model.fit(data)
    np.testing.assert_allclose(fit.std_errors, expected.std_errors)
    assert fit.score(frame)["loglik"] == pytest.approx(expected.loglik)
    assert model.fit(data, objective=0.5).objective == jc.Blend(0.5)


def test_study_file_appraises_as_python_does():
    path = Path(__file__).parents[2] / "examples" / "appraisal.toml"
    keys = planning.read_study_file(path)
    keys["models"] = {"nested": keys["models"]["nested"]}
    del keys["studies"]["compare"]
    results = dict(planning.build_study_plan(keys, path.parent, {}).run_sections())
    data = jc.datasets.commute()
    fit = jc.calibrate(results["nested"], data, {"bus": 0.12, "car": 0.58, "train": 0.30})
    fit = fit.add_alternative("tram", like="train")
    tram = data.add_alternative("tram", like="train", time="1.1*time", wait="4", cost="0.9*cost")
    surplus = jc.consumer_surplus(fit, tram, against=data, cost="cost", by="area")
    pd.testing.assert_frame_equal(results["consumer_surplus"].intervals(), surplus.intervals())
    assert results["shares"].totals["tram"] == pytest.approx(jc.shares(fit, tram).totals["tram"])
    assert 1.5 < results["fare"].price < data.frame["cost"].max()
