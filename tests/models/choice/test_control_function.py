"""The control function: against a reference, stacked moments, and both stages done by hand."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import jaxchoice as jc
from jaxchoice.cli import main
from tests.family_cases.choices import LOGIT
from tests.family_cases.control_function import MODEL, simulate_endogenous
from tests.support import assert_matches, long_data, outside_file

BY_HAND = jc.Logit("x1 + x2 + residual | 0")
# From R survival's clogit on the residuals of lm; the errors are of the stacked moment conditions.
EXPECTED = {
    "asc:2": (0.216686960, 0.062765825),
    "asc:3": (0.534096176, 0.060314707),
    "price": (-1.004570596, 0.056751298),
    "quality": (0.785790355, 0.042617183),
    "residual:price": (1.001211319, 0.069821095),
}


@cache
def fit_simulated():
    frame = simulate_endogenous(2000, 0)
    return frame, MODEL.fit(long_data(frame))


def build_regressors(frame):
    return np.c_[np.ones(len(frame)), frame["x1"], frame["cost"]]


def add_residuals(frame, weights):
    regressors = build_regressors(frame)
    weighted = regressors.T * np.asarray(weights)
    slopes = np.linalg.solve(weighted @ regressors, weighted @ frame["x2"])
    return frame.assign(residual=frame["x2"] - regressors @ slopes), slopes


def test_estimates_and_two_step_errors_match_the_reference():
    data = long_data(outside_file("endogenous_price.csv"))
    fit = jc.ControlFunction(jc.Logit("price + quality"), {"price": "quality + cost"}).fit(data)
    assert_matches(fit, -1894.371036097, EXPECTED, errors_rel=1e-6)
    expected = [4.997507964, 0.408601867, 0.613800565]
    np.testing.assert_allclose(fit.first_stage["estimate"], expected, rtol=1e-8)


@pytest.mark.parametrize("group", ["task", "person"])
def test_weighted_and_clustered_errors_are_those_of_the_stacked_moments(group):
    frame = fit_simulated()[0].assign(w=lambda x: 1.0 + x["person"] % 3)
    fit = MODEL.fit(long_data(frame, weight="w", cluster="person" if group == "person" else None))
    regressors = build_regressors(frame)

    def compute_moments(values):
        residuals = frame["x2"] - regressors @ values[3:]
        design = np.c_[frame["x1"], frame["x2"], residuals]
        odds = pd.Series(np.exp(design @ values[:3]))
        errors = frame["choice"] - odds / odds.groupby(frame["task"]).transform("sum")
        rows = pd.DataFrame(
            np.c_[(design.T * errors.to_numpy()).T, (regressors.T * residuals.to_numpy()).T]
        )
        return rows.mul(frame["w"], axis=0).groupby(frame[group]).sum().to_numpy()

    values = np.r_[fit.params, add_residuals(frame, frame["w"])[1]]
    slopes = [
        (compute_moments(values + x) - compute_moments(values - x)).sum(axis=0) / 2e-5
        for x in 1e-5 * np.eye(6)
    ]
    influences = compute_moments(values) @ np.linalg.inv(slopes)
    factor = 500 / 499 if group == "person" else 1
    expected = np.sqrt(factor * (influences**2).sum(axis=0))[:3]
    np.testing.assert_allclose(fit.std_errors, expected, rtol=1e-5)


def test_each_replication_repeats_both_stages():
    frame, _ = fit_simulated()
    bootstrap = jc.bootstrap(MODEL, long_data(frame), replications=2)
    counts = np.asarray(bootstrap.weights(1))[frame["task"]]
    resampled = add_residuals(frame.assign(times=counts), counts)[0]
    expected = BY_HAND.fit(long_data(resampled, frequency="times"))
    np.testing.assert_allclose(bootstrap.params.iloc[1], expected.params, rtol=1e-5)


def test_scenarios_and_effects_keep_the_residuals():
    frame, fit = fit_simulated()
    by_hand = long_data(add_residuals(frame, np.ones(len(frame)))[0])
    expected = BY_HAND.with_params(fit.params.rename({"residual:x2": "residual"}))

    def build_scenario(data):
        return (
            data.assign(x2={"a": "2*x2"})
            .where("task > 5")
            .without("d")
            .assign(x1="x1**2", x2="x2 + z")
        )

    actual = fit.predict(build_scenario(long_data(frame)))
    np.testing.assert_allclose(actual, expected.predict(build_scenario(by_hand)))
    effects = jc.marginal_effects(fit, long_data(frame), "x2").estimates
    np.testing.assert_allclose(
        effects, jc.marginal_effects(expected, by_hand, "x2").estimates, rtol=1e-6
    )


def test_assignments_before_the_fit_are_not_a_scenario():
    frame, fit = fit_simulated()
    doubled = long_data(frame).assign(x2="2*x2")
    refit = MODEL.fit(doubled)
    expected = fit.predict(long_data(frame).assign(x2={"a": "x2 + 1"}))
    np.testing.assert_allclose(refit.predict(doubled.assign(x2={"a": "x2 + 2"})), expected)
    with pytest.raises(jc.ChoiceError, match="ambiguous"):
        refit.predict(long_data(frame).assign(x2="3*x2"))


def test_a_scenario_keeps_the_residuals_of_a_derived_attribute():
    frame, fit = fit_simulated()
    derived = long_data(frame.rename(columns={"x2": "raw"})).assign(x2="raw")
    expected = fit.predict(long_data(frame).assign(x2="2*x2 + 1"))
    np.testing.assert_allclose(
        fit.predict(derived.assign(raw="2*raw").assign(x2="x2 + 1")), expected
    )


def test_a_residual_fixed_at_zero_gives_the_wrapped_model():
    data = long_data(fit_simulated()[0])
    utility = dict.fromkeys("abcd", "b.x1*x1 + b.x2*x2")
    model = jc.ControlFunction(jc.Logit(utility), MODEL.endogenous, fixed={"residual:x2": 0})
    fit = model.fit(data)
    expected = LOGIT.fit(data, covariance="robust")
    np.testing.assert_allclose(fit.params[fit.free], expected.params)
    np.testing.assert_allclose(fit.std_errors[fit.free], expected.std_errors, rtol=1e-6)


@pytest.mark.parametrize(
    ("terms", "message"),
    [("x1", "instrument"), ("cost + I(2*cost)", "collinear"), ("x2 + cost", "exactly")],
)
def test_a_first_stage_that_cannot_identify_is_refused(terms, message):
    with pytest.raises(jc.ChoiceError, match=message):
        jc.ControlFunction(LOGIT, {"x2": terms}).fit(long_data(fit_simulated()[0]))


def test_command_line_takes_the_first_stage(tmp_path, capsys):
    fit_simulated()[0].to_csv(tmp_path / "choices.csv", index=False)
    arguments = "--task task --alternative alt --choice choice --utility x1+x2|0"
    main(["fit", str(tmp_path / "choices.csv"), *arguments.split(), "--endogenous", "x2=x1+cost"])
    assert "x2 ~ cost" in capsys.readouterr().out
