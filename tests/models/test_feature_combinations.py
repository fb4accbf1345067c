"""Constraints, `intra`, MDCEV and hybrid models in combination with analyses and studies."""

import numpy as np
import pandas as pd
import pytest

import jaxchoice as jc

INTRA_LOGIT = jc.Logit("gc + ttme | 0")


def test_hybrid_keeps_linear_constraints_of_wrapped_mixed():
    logit = jc.Logit({"*": "b.c*gc + b.t*ttme + b.v*invt", "air": "b.s*status"})
    mixed = jc.Mixed(logit, ["t"], constraints=["b.c = b.v"])
    model = jc.Hybrid(mixed, {"status": "psize"}, {"status": {"hinc": "linear"}})
    region = model.bind(jc.datasets.travel_mode()).problem.feasible_region
    assert region.equality_rank == 1


def test_hybrid_monte_carlo_starts_from_simulated_answers():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({x: rng.normal(size=300) for x in ("x_a", "x_b", "z", "q1")})
    frame["q2"] = rng.normal(size=300) - frame["q1"]  # The true loading has the opposite sign.
    frame["choice"] = rng.choice(["a", "b"], 300)
    data = jc.ChoiceData.from_wide(
        frame, alternatives=["a", "b"], choice="choice", attributes={"x": "x_{}"}
    )
    logit = jc.Logit({"*": "b.x*x", "a": "b.s*trust"})
    model = jc.Hybrid(logit, {"trust": "z"}, {"trust": {"q1": "linear", "q2": "linear"}})
    true_values = dict.fromkeys(model.bind(data).parameter_names, 1.0)
    study = jc.monte_carlo(model, data, true_values, replications=4)
    assert (study.rmse[["loading:q1", "loading:q2", "trust:z"]] < 0.3).all()


def test_values_in_money_refuse_cost_in_intra():
    model = jc.Mixed(INTRA_LOGIT, ["ttme"], intra=["gc"])
    fit = model.with_params({"gc": -0.02, "ttme": -0.05, "sd:ttme": 0.01, "intra_sd:gc": 0.05})
    data = jc.datasets.travel_mode()
    for compute_value in (
        lambda: jc.willingness_to_pay(fit, "gc"),
        lambda: jc.willingness_to_pay(fit, "gc", at={}),
        lambda: jc.consumer_surplus(fit, data.assign(gc="gc + 1"), against=data, cost="gc"),
    ):
        with pytest.raises(jc.ChoiceError, match="intra_sd:gc"):
            compute_value()


def test_willingness_to_pay_with_intra_is_only_a_symmetric_mean():
    values = {"gc": -0.02, "ttme": -0.05, "sd:ttme": 0.01, "intra_sd:ttme": 0.05}
    fit = jc.Mixed(INTRA_LOGIT, ["ttme"], intra=["ttme"]).with_params(values)
    estimates = jc.willingness_to_pay(fit, "gc")["estimate"]
    assert estimates.to_dict() == pytest.approx({"ttme": -2.5})
    with pytest.raises(jc.ChoiceError, match="intra_sd:ttme"):
        jc.willingness_to_pay(fit, "gc", statistic=0.9)
    random = {"ttme": "negative_lognormal"}
    lognormal_fit = jc.Mixed(INTRA_LOGIT, random, intra=random).with_params(values)
    with pytest.raises(jc.ChoiceError, match="intra_sd:ttme"):
        jc.willingness_to_pay(lognormal_fit, "gc")


def test_willingness_to_pay_refuses_mdcev():
    fit = jc.MDCEV("gc + ttme | 0").with_params({"gc": -0.02, "ttme": -0.05})
    with pytest.raises(jc.ChoiceError, match="`price` and `budget`"):
        jc.willingness_to_pay(fit, "gc")


def test_select_terms_counts_parameters_under_an_equality():
    model = jc.Logit({"*": "b.c*gc + b.t*ttme + b.v*invt"}, constraints=["b.c = b.v"])
    table = jc.select_terms(model, jc.datasets.travel_mode(), ["c", "v"]).table
    assert table.set_index("terms")["k"].to_dict() == {"c + v": 2, "c": 1, "v": 1, "": 1}


def test_select_terms_refuses_formula_of_control_function():
    model = jc.ControlFunction(jc.Logit("gc + ttme"), {"gc": "ttme + invc"})
    with pytest.raises(jc.ChoiceError, match="control function"):
        jc.select_terms(model, jc.datasets.travel_mode(), ["invt"])
