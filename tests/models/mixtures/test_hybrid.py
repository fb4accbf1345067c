"""Hybrid models and variation between a person's tasks, against independent quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtr, roots_hermitenorm
from scipy.stats import norm

import jaxchoice as jc
from tests.family_cases.latent import (
    HYBRID,
    INDICATORS,
    INTRA,
    LOGIT,
    UTILITY,
    simulate_hybrid,
    simulate_intra,
)
from tests.family_cases.mixtures import panel_data
from tests.support import outside_file

NODES, WEIGHTS = roots_hermitenorm(50)
WEIGHTS = WEIGHTS / WEIGHTS.sum()
FIRST_NODES, SECOND_NODES = (x.ravel() for x in np.meshgrid(NODES, NODES, indexing="ij"))
PAIR_WEIGHTS = np.outer(WEIGHTS, WEIGHTS).ravel()
MODEL = jc.Hybrid(jc.Logit(UTILITY), {"attitude": "z"}, INDICATORS)


def get_columns(frame, *names):
    return [frame[[name]].to_numpy() for name in names]


def compute_probabilities(frame, utility):
    """The logit probabilities (rows, nodes) of `utility` (rows, nodes)."""
    odds = pd.DataFrame(np.exp(utility), frame.index)
    return odds / odds.groupby(frame["task"]).transform("sum")


def multiply_by_person(frame, probabilities):
    is_chosen = frame["choice"] == 1
    return probabilities[is_chosen].groupby(frame["person"][is_chosen]).prod().to_numpy()


def compute_answer_likelihoods(frame, first_latent, second_latent, cdf=expit):
    """The likelihood (people, nodes) of q1 given one latent variable, and of q2 given another."""
    q1, q2 = get_columns(frame, "q1", "q2")
    cuts = np.array([-np.inf, -1, 1, np.inf])
    ordered = cdf(cuts[q1] - 1.5 * first_latent) - cdf(cuts[q1 - 1] - 1.5 * first_latent)
    linear = np.nan_to_num(norm.pdf(q2, 3 - 0.8 * second_latent, 0.7), nan=1.0)
    return (ordered * linear)[~frame["person"].duplicated()]


def assert_close_to_reference(fit, loglik, expected):
    table = pd.DataFrame(expected, index=["estimate", "error"]).T
    assert fit.converged
    assert fit.loglik == pytest.approx(loglik, abs=1e-3)
    gaps = (fit.params[table.index] - table["estimate"]) / table["error"]
    np.testing.assert_allclose(gaps, 0, atol=0.005)
    np.testing.assert_allclose(fit.std_errors[table.index], table["error"], rtol=0.005)


def test_optima_matches_an_independent_estimate():
    """The answers are from a NumPy likelihood on 60 nodes, whose value R apollo 0.3.8 confirms."""
    frame = pd.read_csv(outside_file("optima.csv"))
    questions = ["Mobil16", "Mobil11", "Envir01", "Envir02"]
    frame[questions] = frame[questions].where(frame[questions].isin(range(1, 6)))
    data = jc.ChoiceData.from_wide(
        frame,
        choice="Choice",
        alternatives={0: "pt", 1: "car", 2: "slow"},
        available={"car": "CarAvail != 3"},
    ).assign(cars="NbCar > 1", educated="Education >= 6", urban="UrbRur == 2")
    utility = {
        "pt": "b.time_pt * TimePT/100 + b.cost * MarginalCostPT/10",
        "car": "b.car + b.time_car * TimeCar/100 + b.cost * CostCarCHF/10 + b.latent * attitude",
        "slow": "b.slow + b.distance * distance_km/10",
    }
    indicators = {"attitude": dict.fromkeys(questions, "ordered_logit")}
    fit = jc.Hybrid(jc.Logit(utility), {"attitude": "cars + educated + urban"}, indicators).fit(
        data
    )
    expected = {
        "cost": (-0.5428556, 0.0730835),
        "latent": (0.7401906, 0.0834516),
        "attitude:cars": (0.5581514, 0.0622688),
        "loading:Envir01": (-1.8166716, 0.1481713),
        "cut4:Mobil16": (1.9322565, 0.0915772),
    }
    assert_close_to_reference(fit, -11220.608773, expected)
    assert fit.latent_scores["attitude"].corr(frame["Envir01"]) < -0.7
    assert np.isnan(fit.criteria["r2_equal_shares"])


def test_the_panel_likelihood_and_predictions_match_quadrature():
    frame = simulate_hybrid(900, 0)
    x1, z, alternative = get_columns(frame, "x1", "z", "alt")
    attitude = 0.6 * z + NODES
    probabilities = compute_probabilities(frame, 0.8 * x1 + attitude * (alternative == "b"))
    choices = multiply_by_person(frame, probabilities)
    answers = compute_answer_likelihoods(frame, attitude, attitude)
    fit = MODEL.with_params(HYBRID)
    data = panel_data(frame)
    assert fit.score(data)["loglik"] == pytest.approx(
        np.log(choices * answers @ WEIGHTS).sum(), 1e-7
    )
    predicted = fit.predict(data, long=True)["probability"]
    np.testing.assert_allclose(predicted, probabilities @ WEIGHTS, atol=1e-3)


def test_reduces_to_a_logit_if_the_latent_variable_has_no_effect():
    frame = simulate_hybrid(900, 0)
    attitude = 0.6 * frame[["z"]].to_numpy() + NODES
    answers = np.log(compute_answer_likelihoods(frame, attitude, attitude) @ WEIGHTS).sum()
    data = panel_data(frame)
    actual = MODEL.with_params(HYBRID | {"green": 0.0}).score(data)
    expected = jc.Logit("x1 | 0").with_params({"x1": 0.8}).score(data)
    assert actual["loglik"] == pytest.approx(expected["loglik"] + answers, 1e-7)
    assert actual["hit_rate"] == pytest.approx(expected["hit_rate"])


def test_two_latent_variables_in_a_nonlinear_utility_match_quadrature():
    frame = simulate_hybrid(120, 1).assign(q2=lambda x: -x["q2"])
    x1, z, alternative = get_columns(frame, "x1", "z", "alt")
    attitude = 0.6 * z + FIRST_NODES
    utility = 0.8 * np.exp(0.3 * SECOND_NODES) * x1 + attitude * (alternative == "b")
    choices = multiply_by_person(frame, compute_probabilities(frame, utility))
    answers = compute_answer_likelihoods(
        frame.assign(q2=-frame["q2"]), attitude, SECOND_NODES, ndtr
    )
    model = jc.Hybrid(
        jc.Logit(UTILITY | {"*": "b.x1 * exp(b.k * haste) * x1"}),
        {"attitude": "z", "haste": "0"},
        {"attitude": {"q1": "ordered_probit"}, "haste": {"q2": "linear"}},
    )
    fit = model.with_params(HYBRID | {"k": 0.3, "loading:q2": 0.8, "intercept:q2": -3.0})
    expected = np.log(choices * answers @ PAIR_WEIGHTS).sum()
    assert fit.score(panel_data(frame))["loglik"] == pytest.approx(expected, abs=1e-3)


def test_a_random_coefficient_beside_a_latent_variable_matches_quadrature():
    frame = simulate_hybrid(120, 1)
    x1, z, alternative = get_columns(frame, "x1", "z", "alt")
    attitude = 0.6 * z + FIRST_NODES
    utility = (0.8 + 0.5 * SECOND_NODES) * x1 + attitude * (alternative == "b")
    choices = multiply_by_person(frame, compute_probabilities(frame, utility))
    expected = np.log(
        choices * compute_answer_likelihoods(frame, attitude, attitude) @ PAIR_WEIGHTS
    )
    model = jc.Hybrid(jc.Mixed(jc.Logit(UTILITY), ["x1"]), {"attitude": "z"}, INDICATORS)
    score = model.with_params(HYBRID | {"sd:x1": 0.5}).score(panel_data(frame))
    assert score["loglik"] == pytest.approx(expected.sum(), abs=1e-3)


@pytest.mark.parametrize(
    ("utility", "latent", "indicators", "message"),
    [
        ({"b": "b.k * attitude**2"}, "z", {"q1": "linear"}, "Put a parameter inside"),
        ("x1 | scale(attitude)", "z", {"q1": "linear"}, "Put a parameter inside"),
        (UTILITY, "z", {"x2": "linear"}, "varies within a person"),
        (UTILITY, "task", {"q1": "linear"}, "varies within a person"),
        (UTILITY, "z", {"q9": "linear"}, "no answer to the indicator 'q9'"),
        (UTILITY, "z", {"q2": "ordered_logit"}, "declare it 'linear'"),
        (UTILITY, "z", {"q1": "ordered"}, "ordered_logit"),
        (UTILITY, "z", {}, "must give columns"),
    ],
)
def test_invalid_hybrid_models_are_refused(utility, latent, indicators, message):
    data = panel_data(simulate_hybrid(240, 0))
    with pytest.raises(jc.ChoiceError, match=message):
        jc.Hybrid(jc.Logit(utility), {"attitude": latent}, {"attitude": indicators}).fit(data)


def test_intra_matches_nested_quadrature():
    frame = simulate_intra(120, 0)
    x1, x2 = get_columns(frame, "x1", "x2")
    utility = (0.8 + FIRST_NODES + 1.2 * SECOND_NODES) * x1 - 0.6 * x2
    by_pair = compute_probabilities(frame, utility).to_numpy().reshape(len(frame), len(NODES), -1)
    expected = np.log(multiply_by_person(frame, pd.DataFrame(by_pair @ WEIGHTS)) @ WEIGHTS).sum()
    fit = jc.Mixed(LOGIT, ["x1"], intra=["x1"]).with_params(INTRA)
    assert fit.score(panel_data(frame))["loglik"] == pytest.approx(expected, abs=1e-3)


def test_the_swiss_route_likelihood_matches_apollo():
    """The point is the optimum of a NumPy likelihood, whose value R apollo 0.3.8 confirms."""
    attributes = {"price": "tc{}", "time": "tt{}/60", "headway": "hw{}/60", "change": "ch{}"}
    path = outside_file("swissroute.csv")
    data = jc.ChoiceData.from_wide(path, choice="choice", attributes=attributes, person="ID")
    model = jc.Mixed(jc.Logit(" + ".join(attributes) + " | 0"), ["time"], intra=["time"])
    names = [*attributes, "sd:time", "intra_sd:time"]
    values = [-0.2602356, -6.2650714, -3.0740896, -1.5354792, 5.4242248, 4.5537069]
    score = model.with_params(dict(zip(names, values, strict=True))).score(data)
    assert score["loglik"] == pytest.approx(-1567.034322, abs=1e-3)


def test_intra_must_have_the_link_of_the_random_coefficient():
    model = jc.Mixed(LOGIT, {"x1": "lognormal"}, intra={"x1": "normal"})
    with pytest.raises(jc.ChoiceError, match="the same in both"):
        model.fit(panel_data(simulate_intra(120, 0)))
