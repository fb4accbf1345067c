"""Consumer surplus and willingness to pay, against calculations in NumPy."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, ndtr, ndtri, softmax
from scipy.stats import qmc

import jaxchoice as jc
from jaxchoice.results.covariance import Covariance

TASK_COUNT = 40
RNG = np.random.default_rng(0)
COST = RNG.uniform(2, 9, (TASK_COUNT, 3))
TIME = RNG.uniform(1, 5, (TASK_COUNT, 3))
INCOME = np.repeat(RNG.uniform(1, 3, TASK_COUNT // 4), 4)
WEIGHT = np.repeat(RNG.integers(1, 5, TASK_COUNT // 4), 4)
CHOICE = RNG.integers(0, 3, TASK_COUNT)
FASTER = TIME * [0.5, 1.2, 1]
NORMALS = np.random.default_rng(1).standard_normal((50, 2))


def build_data(cost=COST, time=TIME):
    task = np.repeat(np.arange(TASK_COUNT), 3)
    columns = {
        "task": task,
        "person": task // 4,
        "mode": [*"abc"] * TASK_COUNT,
        "cost": cost.ravel(),
        "time": time.ravel(),
        "income": INCOME[task],
        "rich": INCOME[task] > 2,
        "w": WEIGHT[task],
        "choice": np.eye(3)[CHOICE].ravel(),
    }
    keywords = {"alternative": "mode", "choice": "choice", "person": "person", "weight": "w"}
    return jc.ChoiceData.from_long(pd.DataFrame(columns), task="task", **keywords)


BASE = build_data()
SCENARIO = build_data(time=FASTER)


def create_fit(model, params):
    """A fit whose parameters have independent standard errors of 0.01."""
    fit = model.with_params(params, BASE)
    matrix = 1e-4 * np.eye(len(params))
    return replace(fit, uncertainty=Covariance("hessian", matrix, matrix))


def assert_matches(estimate, std_error, compute_expected, params, rel=1e-6, step=1e-5):
    point = np.array([*params.values()])
    steps = step * np.eye(len(point))
    changes = [compute_expected(*(point + x)) - compute_expected(*(point - x)) for x in steps]
    assert estimate == pytest.approx(compute_expected(*point), rel=rel)
    assert std_error == pytest.approx(0.01 * np.linalg.norm(changes) / (2 * step), rel=5 * rel)


def assert_surplus(model, params, compute_by_task, cost="cost", scenario=SCENARIO, **options):
    result = jc.consumer_surplus(create_fit(model, params), scenario, against=BASE, cost=cost)
    assert result.totals.item() == pytest.approx(result.estimates.item() * WEIGHT.sum())
    assert_matches(
        result.estimates.item(),
        result.std_errors.item(),
        lambda *point: np.average(compute_by_task(*point), weights=WEIGHT),
        params,
        **options,
    )


def compute_logit_surplus(b_cost, b_time):
    """(..., tasks), for coefficients (..., tasks or 1, 1)."""
    new, old = (logsumexp(b_cost * COST + b_time * x, axis=-1) for x in (FASTER, TIME))
    return (new - old) / -np.broadcast_to(b_cost, (*new.shape, 1))[..., 0]


def draw_coefficients(cost, time, sd_cost, sd_time):
    return -np.exp(cost + sd_cost * NORMALS[:, :1, None]), time + sd_time * NORMALS[:, 1:, None]


LOGIT = jc.Logit("cost + time | 0")
RANDOM = {"cost": "negative_lognormal", "time": "normal"}
MIXED = {"cost": -0.7, "time": -0.8, "sd:cost": 0.4, "sd:time": 0.3}
CLASSES = {"cost:class1": -0.5, "time:class1": -1.0, "cost:class2": -0.2, "time:class2": -0.1}


@pytest.mark.parametrize("wtp", [None, "cost"])
def test_mixed_surplus_is_the_mean_over_draws(wtp):
    def compute_by_task(*point):
        b_cost, b_time = draw_coefficients(*point)
        return compute_logit_surplus(b_cost, -b_cost * b_time if wtp else b_time).mean(axis=0)

    assert_surplus(jc.Mixed(LOGIT, RANDOM, draws=NORMALS, wtp=wtp), MIXED, compute_by_task)


def test_latent_class_surplus_by_group_and_given_choices():
    fit = create_fit(jc.LatentClass(LOGIT, 2), CLASSES | {"class_const:class2": 0.4})
    b_cost, b_time = np.reshape([*CLASSES.values()], (2, 2)).T[..., None, None]
    by_class = compute_logit_surplus(b_cost, b_time)
    prior = softmax([0, 0.4])
    actual = jc.consumer_surplus(fit, SCENARIO, against=BASE, cost="cost", by="rich").estimates
    expected = np.average(prior @ by_class, weights=WEIGHT * (INCOME > 2))
    assert actual.iloc[1] == pytest.approx(expected)
    chosen = softmax(b_cost * COST + b_time * TIME, axis=-1)[:, np.arange(TASK_COUNT), CHOICE]
    joint = prior[:, None] * np.repeat(chosen.reshape(2, -1, 4).prod(axis=-1), 4, axis=1) / chosen
    given = jc.consumer_surplus(
        fit,
        BASE.assign(time={"a": "0.5*time", "b": "1.2*time"}),
        against=BASE,
        cost="cost",
        given=BASE,
    )
    expected = np.average((joint * by_class).sum(axis=0) / joint.sum(axis=0), weights=WEIGHT)
    assert given.estimates.item() == pytest.approx(expected)
    assert given.std_errors.item() > 0.01


def test_surplus_with_an_income_interaction_or_a_scale():
    assert_surplus(
        jc.Logit("cost + cost:income + time | 0"),
        {"cost": -0.9, "time": -0.8, "cost:income": 0.2},
        lambda a, time, b: compute_logit_surplus((a + b * INCOME)[:, None], time),
    )

    def compute_scaled(cost, time, scale):
        scales = np.where(INCOME > 2, scale, 1.0)[:, None]
        return compute_logit_surplus(scales * cost, scales * time)

    model = jc.Logit("cost + time | 0", scale="rich")
    scale_name = model.bind(BASE).parameter_names[-1]
    assert_surplus(model, {"cost": -0.5, "time": -0.8, scale_name: 1.7}, compute_scaled)


UNIFORMS = qmc.Sobol(4, seed=0).random(2**13)[:, None]


@pytest.mark.parametrize("change", ["time", "withdraw", "add"])
def test_nonlinear_surplus_is_the_simulated_compensating_variation(change):
    errors = -np.log(-np.log(UNIFORMS))
    slots = {"time": [0, 1, 2], "withdraw": [0, 2], "add": [0, 1, 2, 0]}[change]
    error_slots = [0, 1, 2, 3] if change == "add" else slots

    def compute_by_task(b_cost, b_time):
        best = (b_cost * np.log(COST) + b_time * TIME + errors[..., :3]).max(axis=-1, keepdims=True)
        other = b_time * (FASTER if change == "time" else TIME)[:, slots] + errors[..., error_slots]
        return (np.exp((best - other) / b_cost) - COST[:, slots]).max(axis=-1).mean(axis=0)

    scenario = {
        "time": SCENARIO,
        "withdraw": BASE.withdraw("b"),
        "add": BASE.add_alternative("d", like="a"),
    }[change]
    params = {"log(cost)": -4.0, "time": -0.8}
    assert_surplus(
        jc.Logit("log(cost) + time | 0"), params, compute_by_task, "cost", scenario, rel=5e-3
    )


def test_probit_surplus_is_the_change_in_expected_maximum_utility():
    normals = ndtri(UNIFORMS[..., :2])

    def compute_by_task(cost, time, lower, diagonal):
        errors = normals @ np.array([[0, 1, lower], [0, 0, diagonal]])
        new, old = ((cost * COST + time * x + errors).max(axis=-1) for x in (FASTER, TIME))
        return (new - old).mean(axis=0) / -cost

    params = {"cost": -0.3, "time": -0.5, "chol:c:b": 0.6, "chol:c:c": 1.2}
    assert_surplus(jc.Probit("cost + time | 0"), params, compute_by_task, rel=1e-3)


def test_surplus_without_a_finite_mean_is_refused():
    normal = jc.Mixed(LOGIT, ["cost", "time"], draws=NORMALS).with_params(MIXED)
    with pytest.raises(jc.ChoiceError, match="does not exist"):
        jc.consumer_surplus(normal, SCENARIO, against=BASE, cost="cost")
    flat = jc.Logit("log(cost) + time | 0").with_params({"log(cost)": -0.5, "time": -0.8})
    with pytest.raises(jc.ChoiceError, match="not finite"):
        jc.consumer_surplus(flat, BASE.add_alternative("d", like="a"), against=BASE, cost="cost")


@pytest.mark.parametrize("statistic", ["mean", "median", 0.9])
def test_value_of_correlated_lognormals_has_its_closed_form(statistic):
    def compute_expected(cost, time, sd_cost, sd_time, correlation):
        variance = sd_cost**2 + sd_time**2 - 2 * correlation * sd_cost * sd_time
        shift = {"mean": variance / 2, "median": 0, 0.9: ndtri(0.1) * variance**0.5}[statistic]
        return -np.exp(time - cost + shift)

    model = jc.Mixed(LOGIT, dict.fromkeys(RANDOM, "negative_lognormal"), True, draws=NORMALS)
    params = MIXED | {"corr:time:cost": 0.5}
    row = jc.willingness_to_pay(create_fit(model, params), "cost", statistic=statistic).loc["time"]
    assert_matches(row["estimate"], row["std_error"], compute_expected, params)


TRANSFORMS = {
    None: lambda m, s, z: m + 0 * z,
    "normal": lambda m, s, z: m + s * z,
    "uniform": lambda m, s, z: m + s * (2 * ndtr(z) - 1),
    "negative_lognormal": lambda m, s, z: -np.exp(m + s * z),
    "censored_normal": lambda m, s, z: np.maximum(m + s * z, 0),
}


@pytest.mark.parametrize(
    ("cost", "time", "location"),
    [
        ("normal", "normal", -0.8),
        ("normal", None, -0.8),
        ("normal", None, 0.8),
        ("negative_lognormal", None, 0.8),
        ("uniform", "censored_normal", 0.3),
        (None, "negative_lognormal", -0.8),
    ],
)
def test_quantiles_and_means_of_values_match_a_simulation(cost, time, location):
    random = {name: x for name, x in (("cost", cost), ("time", time)) if x}
    params = {"cost": -0.7, "time": location} | {f"sd:{name}": 0.4 for name in random}
    fit = jc.Mixed(LOGIT, random).with_params(params)
    normals = ndtri(qmc.Sobol(2, seed=0).random(2**16)).T
    values = -TRANSFORMS[time](location, 0.4, normals[0]) / TRANSFORMS[cost](-0.7, 0.4, normals[1])
    for probability in (0.2, 0.5, 0.7):
        actual = jc.willingness_to_pay(fit, "cost", statistic=probability)["estimate"].item()
        assert actual == pytest.approx(np.quantile(values, probability), rel=3e-3, abs=1e-3)
    if cost == "normal":
        with pytest.raises(jc.ChoiceError, match="does not exist"):
            jc.willingness_to_pay(fit, "cost")
    else:
        actual = jc.willingness_to_pay(fit, "cost")["estimate"].item()
        assert actual == pytest.approx(values.mean(), rel=1e-3)


def test_partial_correlations_give_the_correlation_of_a_value():
    random = {"x": "normal", "cost": "negative_lognormal", "time": "normal"}
    model = jc.Mixed(jc.Logit("x + cost + time | 0"), random, True)
    partials = {"corr:cost:x": 0.5, "corr:time:x": -0.3, "corr:time:cost|x": 0.6}
    fit = model.with_params(MIXED | {"x": 1.0, "sd:x": 1.0} | partials)
    correlation = 0.6 * np.sqrt(0.75 * 0.91) - 0.15
    expected = np.exp(0.7 + 0.08) * (-0.8 - correlation * 0.3 * 0.4)
    assert jc.willingness_to_pay(fit, "cost").loc["time", "estimate"] == pytest.approx(expected)


def test_value_in_wtp_space_is_the_coefficient():
    fit = jc.Mixed(LOGIT, RANDOM, wtp="cost").with_params(MIXED)
    assert jc.willingness_to_pay(fit, "cost")["estimate"].to_dict() == {"time": -0.8}
    curve = jc.plot_willingness_to_pay(fit, "cost").axes[0].lines[0]
    np.testing.assert_allclose(curve.get_xdata(), -0.8 + 0.3 * ndtri(curve.get_ydata()))


def test_class_with_a_positive_cost_does_not_hide_the_others():
    params = CLASSES | {"cost:class2": 0.2, "class_const:class2": 0.0}
    fit = create_fit(jc.LatentClass(LOGIT, 2), params)
    for at in (None, {}):
        with pytest.warns(jc.ChoiceWarning, match="cost:class2"):
            values = jc.willingness_to_pay(fit, "cost", at=at)["estimate"]
        np.testing.assert_allclose(values[["time:class1", "time:class2"]], [-2, np.nan])


def test_value_at_given_values_is_the_ratio_of_slopes():
    params = {"log(cost)": -2.0, "time": -0.5, "I(time ** 2)": -0.1, "cost:income": 0.03}
    fit = create_fit(jc.Logit("log(cost) + time + I(time**2) + cost:income | 0"), params)
    row = jc.willingness_to_pay(fit, "cost", at={"cost": 5, "time": 3, "income": 2}).loc["time"]
    assert_matches(
        row["estimate"],
        row["std_error"],
        lambda a, b, c, d: -(b + 6 * c) / (a / 5 + 2 * d),
        params,
        rel=1e-5,
    )
    with pytest.raises(jc.ChoiceError, match="depends on 'income'"):
        jc.willingness_to_pay(fit, "cost", at={"cost": 5, "time": 3})
