"""Scales and nonlinear utilities, against Biogeme and against linear models that equal them."""

import numpy as np
import pytest

import jaxchoice as jc
from jaxchoice.backend.objective import create_likelihood_objective
from tests.support import (
    assert_matches,
    choice_frame,
    long_data,
    swissmetro_data,
    travel_data,
    travel_frame,
    with_choices,
)

CONSTANTS = {"air": "b.air", "train": "b.train", "bus": "b.bus"}
BOX_COX = {"*": "b.cost*invc + b.time*boxcox(invt, b.power) + b.wait*ttme"} | CONSTANTS
WORTH = {"*": "b.cost * (invc + b.time*invt + b.wait*ttme)"} | CONSTANTS


def logs_of(model, params, data):
    return np.log(model.with_params(params).predict(data))


def test_a_scale_matches_biogeme():
    """Biogeme 3.3.5 on Swissmetro, with a scale for the respondents recruited as drivers."""
    fit = jc.Logit("time + cost", base="sm", scale="GROUP").fit(swissmetro_data())
    expected = {
        "asc:train": (-0.4470771058, 0.0329408544),
        "asc:car": (-0.0153291498, 0.0132178805),
        "time": (-0.3744347007, 0.0314933126),
        "cost": (-0.3573277310, 0.0304242288),
        "scale:3": (4.1779837835, 0.3046216188),
    }
    assert_matches(fit, -4976.6905998880, expected)


def test_a_scale_multiplies_the_utility_and_not_the_sampling_correction():
    frame = choice_frame(20, "ab", offered=1).assign(wave=lambda f: f["task"] % 3)
    data = long_data(frame, choice=None, sampling_correction="x2")
    model = jc.Logit("x1", scale="wave", scale_base=1)
    logs = logs_of(model, {"x1": 0.7, "asc:b": 0.2, "scale:0": 2.0, "scale:2": 0.5}, data)
    a, b = (frame[frame["alt"] == label].reset_index() for label in "ab")
    scale = a["wave"].map({0: 2.0, 1: 1.0, 2: 0.5})
    expected = scale * (0.2 + 0.7 * (b["x1"] - a["x1"])) + b["x2"] - a["x2"]
    np.testing.assert_allclose(logs["b"] - logs["a"], expected, atol=1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": "invc"}, "'invc' varies"),
        ({"scale": "psize", "scale_base": 9}, "no level 9"),
        ({"scale": "hinc > 0"}, "has 1 level"),
        ({"scale_base": 1}, "Give that too"),
    ],
)
def test_bad_scales_are_refused(options, message):
    with pytest.raises(jc.ChoiceError, match=message):
        jc.Logit("invc", **options).bind(travel_data())


@pytest.mark.parametrize("unit", [1, 1e5, -1e-5])
def test_willingness_to_pay_space_is_the_linear_model(unit):
    frame = travel_frame()
    data = travel_data(frame.assign(invc=frame["invc"] * unit))
    linear = jc.Logit("invc + invt + ttme", base="car").fit(data)
    fit = jc.Logit(WORTH).fit(data)
    assert list(fit.params.index) == ["cost", "time", "wait", "air", "train", "bus"]
    assert fit.converged
    assert fit.loglik == pytest.approx(linear.loglik, abs=1e-9)
    cost, time = linear.params[["invc", "invt"]]
    slope = np.array([-time / cost**2, 1 / cost])
    variance = slope @ linear.covariance.loc[["invc", "invt"], ["invc", "invt"]] @ slope
    assert fit.params["time"] == pytest.approx(time / cost, rel=1e-6)
    assert fit.std_errors["time"] == pytest.approx(np.sqrt(variance), rel=1e-5)


@pytest.mark.parametrize("unit", [1, 1e5, 1e-5])
def test_box_cox_finds_the_top_of_the_profile_in_any_units(unit):
    frame = travel_frame()
    fit = jc.Logit(BOX_COX).fit(travel_data(frame.assign(invt=frame["invt"] * unit)))
    profile = [
        jc.Logit(f"invc + I(invt**{fit.params['power'] + step}) + ttme").fit(travel_data()).loglik
        for step in (-0.001, 0, 0.001)
    ]
    assert fit.converged
    assert fit.loglik == pytest.approx(profile[1], abs=1e-7)
    assert profile[0] == pytest.approx(profile[2], abs=1e-6)
    bend = (2 * profile[1] - profile[0] - profile[2]) / 0.001**2
    assert fit.std_errors["power"] == pytest.approx(bend**-0.5, rel=1e-3)


def test_a_bound_is_reported_and_equals_fixing_there():
    bounded = jc.Logit(BOX_COX, bounds={"power": (0, 1)}).fit(travel_data())
    fixed = jc.Logit(BOX_COX, fixed={"power": 0}).fit(travel_data())
    logged = jc.Logit("invc + log(invt) + ttme").fit(travel_data())
    assert bounded.params["power"] == 0
    assert np.isnan(bounded.std_errors["power"])
    assert "At a bound" in str(bounded.summary())
    for fit in (bounded, fixed):
        assert fit.loglik == pytest.approx(logged.loglik, abs=1e-9)
        assert fit.std_errors["time"] == pytest.approx(logged.std_errors["log(invt)"], rel=1e-6)


def test_a_two_part_tariff_is_recovered_with_an_opt_out():
    frame = choice_frame(3000, ["a", "b", "none"], offered=1)
    frame = frame.assign(price=20 * frame["x2"], fee=300 + 80 * frame["x1"])
    surplus = (50 - frame["price"]).clip(0) ** 2 / (2 * 0.8) - frame["fee"]
    frame = with_choices(frame, (0.01 * surplus).mask(frame["alt"] == "none", -1.0))
    frame.loc[frame["alt"] == "none", ["price", "fee"]] = np.nan
    model = jc.Logit(
        {"*": "b.money * (surplus - fee)", "none": "b.none"},
        define={"surplus": "max(0, b.choke - price)**2 / (2 * b.slope)"},
    )
    fit = model.fit(long_data(frame, opt_out="none"))
    assert fit.converged
    assert (abs(fit.params - [0.01, 50, 0.8, -1]) < 3 * fit.std_errors).all()


def test_cells_that_are_unavailable_or_unselected_leave_the_gradient_finite():
    frame = choice_frame(40, "abc")
    frame = with_choices(frame, frame["x1"])
    frame["x2"] = frame["x2"].mask(frame["x1"] < 0).mask(frame["x1"] > 1, 0.0)
    utility = {
        "*": "where(x1 > 0, sqrt(b.p * x2), b.q * x1) + where(b.q*x1 > 0.1, log(b.q*x1), 0)",
        "b": "b.p * z",
    }
    bound, point = jc.Logit(utility).with_params({"p": 2.0, "q": 0.5}).bind(long_data(frame))
    goal = create_likelihood_objective(bound.problem)
    here = goal.evaluate(point[None], "exact")
    near = [
        goal.evaluate((point + x)[None], "exact") for x in np.vstack([np.eye(2), -np.eye(2)]) * 1e-6
    ]
    slopes = [(near[k].value - near[k + 2].value)[0] / 2e-6 for k in (0, 1)]
    bends = [(near[k + 2].gradient - near[k].gradient)[0] / 2e-6 for k in (0, 1)]
    np.testing.assert_allclose(here.gradient[0], slopes, rtol=1e-6)
    np.testing.assert_allclose(here.information[0], bends, rtol=1e-5)


def test_missing_values_are_refused_or_dropped_as_in_the_linear_part():
    frame = travel_frame()
    frame["invt"] = frame["invt"].mask(frame.index == 5)
    with pytest.raises(jc.ChoiceError, match=r"'invt' is missing in 1 task \(2"):
        jc.Logit(BOX_COX).fit(travel_data(frame))
    fit = jc.Logit(BOX_COX).fit(travel_data(frame, missing="drop"))
    assert fit.facts["dropped"] == 1
    without = jc.Logit(BOX_COX).fit(travel_data(where="individual != 2"))
    assert fit.loglik == pytest.approx(without.loglik, abs=1e-9)


def test_only_the_nonlinear_remainder_leaves_the_fast_path():
    problem = jc.Logit(BOX_COX | {"bus": "b.bus + b.time*hinc"}).bind(travel_data()).problem
    extras = [x.name for x in problem.parameters if x.position >= problem.kernel.linear_count]
    assert extras == ["time", "power"]


def test_a_formula_takes_a_parameter_inside_a_generic_term():
    fit = jc.Logit("invc + boxcox(invt, b.power) + ttme").fit(travel_data())
    written = jc.Logit(BOX_COX).fit(travel_data())
    assert fit.params["boxcox(invt, b.power)"] == pytest.approx(written.params["time"], rel=1e-5)


@pytest.mark.parametrize(
    ("utility", "message"),
    [
        ("b.x * boxcox(invt - 100, b.power)", "given a negative number"),
        ("b.x * exp(b.y * log(ttme))", "not a finite number"),
        ("b.x * expp(b.y * invt)", "Did you mean 'exp'"),
        ("b.x * boxcox(b.y)", "takes 2 arguments"),
    ],
)
def test_bad_expressions_are_refused(utility, message):
    with pytest.raises(jc.ChoiceError, match=message):
        jc.Logit({"*": utility}).bind(travel_data())


def test_an_undefined_start_or_prediction_and_a_redundant_product_are_refused():
    utility = {"*": "b.x * log(invt + b.shift)"}
    data = travel_data()
    with pytest.raises(jc.ChoiceError, match="not a number at the start"):
        jc.Logit(utility, start={"shift": -500}).fit(data)
    with pytest.raises(jc.ChoiceError, match="not a number in"):
        jc.Logit(utility).with_params({"x": -1, "shift": -100}).predict(data)
    with pytest.raises(jc.ChoiceError, match="not identified"):
        jc.Logit({"*": "b.x * b.y * invt"}).fit(data)


@pytest.mark.parametrize(
    "utility", ["b.x * b.y * invt + b.c * gc", "b.s * (b.a * gc + b.b * ttme)", "b.x / b.y * gc"]
)
def test_a_curved_set_of_optima_is_not_identified(utility, travel):
    with pytest.raises(jc.ChoiceError, match="not identified"):
        jc.Logit({"*": utility}).fit(travel)
