"""A reported number is what its label says, or the request is refused with the cause."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm

import jaxchoice as jc
from jaxchoice.results.covariance import Covariance
from jaxchoice.results.posterior import Posterior

LOGNORMAL = jc.Mixed(jc.Logit("gc + ttme | 0"), dict.fromkeys(["gc", "ttme"], "negative_lognormal"))
LOG_MEANS = {"gc": -4.0, "ttme": -2.0, "sd:gc": 0.5, "sd:ttme": 0.3}


@pytest.fixture(scope="module")
def travel():
    return jc.datasets.travel_mode()


@pytest.fixture(scope="module")
def logit(travel):
    return jc.Logit("gc + ttme").fit(travel)


def add_errors(fit, std_error):
    """The fit with independent errors of one size."""
    matrix = std_error**2 * np.eye(len(fit.params))
    parameters = fit.parameters.assign(fixed=False)
    return replace(fit, parameters=parameters, uncertainty=Covariance("hessian", matrix, matrix))


@pytest.mark.parametrize(
    ("utility", "cost"),
    [
        ("log(gc) + ttme", "log(gc)"),
        ("I(gc / hinc) + ttme", "I(gc / hinc)"),
        ("gc:hinc + ttme", "gc:hinc"),
        ("gc + gc:hinc + ttme", "gc"),
        ("log_cost + ttme", "log_cost"),
        ("gc + log_cost + ttme", "gc"),
        ({"*": "b.cost * sqrt(gc) + b.wait * ttme"}, "cost"),
        ({"*": "b.cost * gc * (gc > 90) + b.wait * ttme"}, "cost"),
        ({"*": "b.cost * gc - 0.01 * gc + b.wait * ttme"}, "cost"),
        ({"*": "b.cost * gc * (hinc > 30) + b.low * gc * (hinc <= 30) + b.wait * ttme"}, "cost"),
    ],
)
def test_nonlinear_or_interacted_cost_has_no_ratio_of_coefficients(travel, utility, cost):
    data = travel.assign(log_cost="log(gc)")
    fit = jc.Logit(utility).fit(data)
    with pytest.raises(jc.ChoiceError, match="linear in the cost"):
        jc.willingness_to_pay(fit, cost)


def test_rescaled_cost_is_linear(travel):
    fit = jc.Logit("I(gc / 100) + ttme").fit(travel)
    surplus = jc.consumer_surplus(
        fit, travel.assign(gc="gc + 5"), against=travel, cost="I(gc / 100)"
    )
    assert surplus.estimates.item() == pytest.approx(-0.05)


def test_custom_function_is_probed_for_a_linear_cost(travel):
    def compute_surplus(power):
        model = jc.Custom(lambda b, x: b["cost"] * x["gc"] ** power, {"cost": 0.0}, ["gc"])
        fit = model.with_params({"cost": -0.02}, travel)
        return jc.consumer_surplus(fit, travel.assign(gc="gc + 5"), against=travel, cost="cost")

    assert compute_surplus(1).estimates.item() == pytest.approx(-5)
    assert compute_surplus(0.5).estimates.item() == pytest.approx(-5, rel=1e-3)


def test_scenarios_need_the_same_tasks_and_groups(travel, logit):
    halves = travel.where("individual <= 105"), travel.where("individual > 105")
    for scenario, base in (halves, (halves[0], travel), (travel.without("air"), travel)):
        with pytest.raises(jc.ChoiceError, match="different people"):
            jc.shares(logit, scenario, against=base)
        with pytest.raises(jc.ChoiceError, match="different people"):
            jc.consumer_surplus(logit, scenario, against=base, cost="gc")
    with pytest.raises(jc.ChoiceError, match="different groups"):
        jc.shares(logit, travel.assign(hinc="2*hinc"), against=travel, by="hinc > 40")
    reordered = travel.take_tasks(np.arange(len(travel))[::-1])
    change = jc.shares(logit, reordered, against=travel, by="hinc > 40")
    np.testing.assert_allclose(change.estimates, 0, atol=1e-12)


@pytest.mark.parametrize("expression", ["b.ttme / b.gc", "60 * b.ttme", "exp(b.ttme) / b.gc"])
def test_log_mean_is_not_used_as_a_coefficient(expression):
    with pytest.raises(jc.ChoiceError, match=r"log-mean.*willingness_to_pay"):
        LOGNORMAL.with_params(LOG_MEANS).derive(expression)


def test_log_mean_is_accepted_inside_its_link():
    fit = LOGNORMAL.with_params(LOG_MEANS)
    assert fit.derive("exp(b.ttme - b.gc)").estimate == pytest.approx(np.exp(2))
    assert fit.derive("b.gc").estimate == -4


def test_willingness_to_pay_uses_the_mean_of_a_lognormal():
    model = jc.Mixed(jc.Logit("gc + ttme + invt | 0"), {"ttme": "negative_lognormal"})
    fit = model.with_params({"gc": -2.0, "ttme": -1.0, "invt": -1.0, "sd:ttme": 1.0})
    expected = {"ttme": -np.exp(-0.5) / 2, "invt": -0.5}
    assert jc.willingness_to_pay(fit, "gc")["estimate"].to_dict() == pytest.approx(expected)


def test_part_worth_of_a_lognormal_level_is_its_mean(travel):
    model = jc.Mixed(jc.Logit("C(ttme > 30) | 0"), {"C(ttme > 30)": "negative_lognormal"}, draws=8)
    location, spread = model.bind(travel).parameter_names
    fit = add_errors(model.with_params({location: -1.0, spread: 0.5}, travel), 0.1)
    mean = np.exp(-1 + 0.5**2 / 2)
    expected = [-mean, 0.1 * mean * np.hypot(1, 0.5)]
    np.testing.assert_allclose(jc.part_worths(fit).iloc[-1], expected)


def test_importances_in_wtp_space_equal_those_in_preference_space(travel):
    def compute_importances(wait_coefficient, **options):
        model = jc.Mixed(jc.Logit("gc + ttme | 0"), ["ttme"], draws=8, **options)
        fit = model.with_params({"gc": -0.02, "ttme": wait_coefficient, "sd:ttme": 0.0}, travel)
        people = pd.DataFrame({"ttme": wait_coefficient}, travel.tasks)
        return jc.importances(replace(fit, details={"person_params": people}), travel)

    np.testing.assert_allclose(compute_importances(-5.0, wtp="gc"), compute_importances(-0.1))


def test_table_separates_log_means_from_coefficients(logit):
    table = jc.table({"plain": logit, "mixed": LOGNORMAL.with_params(LOG_MEANS)})
    assert np.isnan(table.table.loc["gc", "mixed"])
    assert table.table.loc["gc (negative lognormal log-mean)", "mixed"] == -4
    assert "sd:gc (log scale)" in table.to_markdown()
    assert add_errors(LOGNORMAL.with_params(LOG_MEANS), 0.1).p_values[["gc", "ttme"]].isna().all()


def test_lambda_and_scale_are_tested_against_one(travel):
    nests = {"ground": ["train", "bus", "car"]}
    fit = jc.NestedLogit("gc + ttme", nests=nests, scale="hinc > 30").fit(travel)
    names = fit.params.index[fit.params.index.str.startswith(("lambda", "scale"))]
    assert len(names) == 2
    statistics = (fit.params[names] - 1) / fit.std_errors[names]
    estimates = fit.summary().tables["Estimates"].loc[names]
    np.testing.assert_allclose(estimates["z"], statistics)
    np.testing.assert_allclose(estimates["p_value"], 2 * norm.sf(abs(statistics)))
    assert "Tested against 1" in jc.table([fit], stars=True).to_markdown()


def test_posterior_reports_agree_with_its_summary(logit):
    convergence = pd.DataFrame({"r_hat": 1.5, "ess": 10.0}, logit.params.index)
    facts = {"chains": 1, "samples": 20, "one_signed": [], "against_prior": []}
    facts["in_sample"] = {"hit_rate": 0.875}
    posterior = Posterior(
        model=logit.model,
        state=logit.state,
        parameters=logit.parameters,
        status="not_converged",
        measures=logit.measures,
        facts=logit.facts | facts,
        details={"convergence": convergence},
        uncertainty=replace(logit.uncertainty, kind="posterior"),
        draws=np.tile(logit.params, (20, 1)),
    )
    notes = " ".join(jc.table([posterior]).summary().notes)
    assert "no errors" not in notes
    assert "R-hat" in notes
    panel = posterior.plot().axes[1]
    labels = [x.get_text() for x in panel.get_yticklabels()]
    rates = dict(zip(labels, (bar.get_width() for bar in panel.patches), strict=True))
    assert rates["Expected hit rate, in sample"] == 0.875
    assert "in sample" not in panel.get_title() + panel.get_title("left")


def test_conditional_share_errors_include_each_persons_posterior_variance():
    """Expected: the exact variance over two classes, with the parameters known."""
    rng = np.random.default_rng(0)
    person_count = 50
    frame = pd.DataFrame({"x_a": rng.normal(size=2 * person_count), "x_b": 0.0})
    frame["person"] = frame.index // 2
    frame["choice"] = rng.choice(["a", "b"], len(frame))
    given = jc.ChoiceData.from_wide(
        frame, choice="choice", attributes={"x": "x_{}"}, person="person"
    )
    slopes = np.array([2.0, -1.0])
    params = {"x:class1": slopes[0], "x:class2": slopes[1], "class_const:class2": 0.0}
    fit = add_errors(jc.LatentClass(jc.Logit("x | 0"), 2).with_params(params, given), 0.0)
    signed = np.where(frame["choice"] == "a", frame["x_a"], -frame["x_a"])
    likelihoods = expit(np.outer(signed, slopes)).reshape(person_count, 2, 2).prod(axis=1)
    posterior = likelihoods / likelihoods.sum(axis=1, keepdims=True)
    class_error = np.sqrt(posterior.prod(axis=1).sum()) / person_count
    market, base = (pd.DataFrame({"x": [x, 0.0]}, ["a", "b"]) for x in (1.0, 0.5))
    cases = [
        ({}, expit(slopes)),
        ({"against": base}, expit(slopes) - expit(slopes / 2)),
        ({"rule": "first_choice"}, [1, 0]),
    ]
    for options, by_class in cases:
        errors = jc.shares(fit, market, given=given, **options).std_errors
        np.testing.assert_allclose(errors, np.ptp(by_class) * class_error, rtol=0.05)


def test_a_log_mean_is_refused_as_a_divisor_inside_exp():
    model = jc.Mixed(jc.Logit("x + p | 0"), {"p": "lognormal"})
    fit = model.with_params({"x": 1.0, "p": 0.5, "sd:p": 1.0})
    assert fit.derive("exp(b.p / 2)").estimate == pytest.approx(np.exp(0.25))
    with pytest.raises(jc.ChoiceError, match="log-mean"):
        fit.derive("exp(b.x / b.p)")
