"""The default start reaches the optimum that a start at the true values does, on simulated data."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxchoice as jc
from tests.support import swissmetro_data, travel_data

PEAK = "b.a * exp(-((x - b.m)/b.s)**2)"


def simulate_choices(compute_utility, low=0, high=100, unit=1, seed=0, task_count=1500):
    rng = np.random.default_rng(seed)
    x = rng.uniform(low, high, (task_count, 3))
    chosen = (compute_utility(x) + rng.gumbel(size=x.shape)).argmax(axis=1)
    frame = pd.DataFrame(x * unit).add_prefix("x").assign(y=chosen)
    return jc.ChoiceData.from_wide(frame, choice="y", attributes={"x": "x{}"})


def assert_reaches_optimum(expression, data, true_values):
    fit = jc.Logit({"*": expression}).fit(data)
    assert fit.converged
    assert fit.loglik > jc.Logit({"*": expression}, start=true_values).fit(data).loglik - 1e-6
    return fit


@pytest.mark.parametrize(("unit", "low"), [(1, 0), (1e-6, 0), (1e6, 0), (1, 1950)])
def test_narrow_ideal_point_in_any_units(unit, low):
    data = simulate_choices(
        lambda x: 3 * np.exp(-(((x - low - 80) / 2) ** 2)), low, low + 100, unit
    )
    assert_reaches_optimum(PEAK, data, {"a": 3, "m": (low + 80) * unit, "s": 2 * unit})


@pytest.mark.parametrize("seed", [0, 2])
def test_optimum_at_a_kink_is_converged(seed):
    data = simulate_choices(lambda x: -0.2 * np.maximum(0, x - 85), seed=seed)
    expression = "b.a * max(0, x - b.k)"
    fit = assert_reaches_optimum(expression, data, {"a": -0.2, "k": 85})
    assert abs(fit.params["k"] - 85) < 3 * fit.std_errors["k"] < 10
    for step in (-0.01, 0.01):
        nearby = jc.Logit({"*": expression}, fixed={"k": fit.params["k"] + step}).fit(data)
        assert nearby.loglik < fit.loglik


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize("power", [-1.5, 2.5])
def test_box_cox_power_does_not_depend_on_the_unit(unit, power):
    model = jc.Logit({"*": "b.a * boxcox(x, b.p)"})
    expected, fit = (
        model.fit(simulate_choices(lambda x: -2 * x**power / power, 0.5, 2, x)) for x in (1, unit)
    )
    assert fit.converged
    assert fit.loglik == pytest.approx(expected.loglik, abs=1e-6)
    assert fit.params["a"] == pytest.approx(
        expected.params["a"] / unit ** fit.params["p"], rel=1e-3
    )
    assert fit.std_errors["p"] == pytest.approx(expected.std_errors["p"], rel=1e-3)


def test_custom_function_from_zeros():
    data = simulate_choices(lambda x: 3 * np.exp(-((x - 70) ** 2)), low=50)

    def compute_utility(params, x):
        return params["a"] * jnp.exp(-((x["x"] - params["m"]) ** 2))

    fit = jc.Custom(compute_utility, {"a": 0.0, "m": 0.0}, ["x"]).fit(data)
    assert fit.converged
    assert (abs(fit.params - [3, 70]) < 3 * fit.std_errors).all()


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("b.a * (invt > b.k)", "only through a comparison"),
        ("b.c * invc + b.a * hinc**b.p", "not identified"),
    ],
)
def test_parameters_without_a_slope_are_refused(expression, message):
    with pytest.raises(jc.ChoiceError, match=message):
        jc.Logit({"*": expression}).fit(travel_data())


def test_concave_model_has_no_start_search():
    assert jc.Logit("invc").bind(travel_data()).problem.starts is None


def test_cross_nested_logit_matches_biogeme_example():
    """Expected: the log-likelihood of Biogeme's example b11a."""
    utility = {
        "*": "b.cost*cost",
        "train": "b.train + b.time_train*time + b.headway_train*TRAIN_HE + b.ga_train*GA",
        "sm": "b.time_sm*time + b.headway_sm*SM_HE + b.ga_sm*GA",
        "car": "b.car + b.time_car*time",
    }
    nests = {"existing": ["train", "car"], "public": ["train", "sm"]}
    fit = jc.CrossNestedLogit(utility, nests=nests).fit(swissmetro_data())
    assert fit.loglik == pytest.approx(-4997.865, abs=1e-3)
