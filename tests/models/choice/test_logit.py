"""The multinomial logit against other tools' answers, and against its own definitions."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxchoice as jc
from tests import support
from tests.logit_answers import ANSWERS
from tests.support import assert_matches, assert_same_fit, travel_data, travel_frame

TRAVEL = jc.Logit(
    {
        "*": "b.gcost*gc + b.wait*ttme",
        "air": "b.`asc:air` + b.income_air*hinc",
        "train": "b.`asc:train`",
        "bus": "b.`asc:bus`",
    }
)


def load_modecanada_case():
    path = support.outside_file("modecanada.csv")
    data = jc.ChoiceData.from_long(path, task="case", alternative="alt", choice="choice")
    return jc.Logit("cost + ivt + ovt + freq | income", base="car"), data


def load_train_case():
    attributes = {"price": "price{}/100", "time": "time{}/60", "change": "change{}"}
    data = jc.ChoiceData.from_wide(
        support.r_dataset("Ecdat", "Train"),
        choice="choice",
        alternatives={"choice1": 1, "choice2": 2},
        attributes=attributes | {"comfort": "comfort{}"},
        person="id",
    )
    return jc.Logit("price + time + change + comfort | 0"), data


def load_wesml_case():
    frame = travel_frame()
    ratio = pd.Series({"air": 0.14 / 58, "train": 0.13 / 63, "bus": 0.09 / 30, "car": 0.64 / 59})
    chosen = frame[frame["choice"] == 1].set_index("individual")["mode"]
    return TRAVEL, travel_data(
        frame.assign(w=frame["individual"].map(chosen).map(ratio)), weight="w"
    )


CASES = {
    "fishing": lambda: (jc.Logit("price | income | catch"), support.fishing_data()),
    "modecanada": load_modecanada_case,
    "swissmetro": lambda: (jc.Logit("time + cost", base="sm"), support.swissmetro_data()),
    "train": load_train_case,
    "travel": lambda: (TRAVEL, travel_data()),
    "weighted": lambda: (TRAVEL, travel_data(weight="psize")),
    "wesml": load_wesml_case,
}


@pytest.mark.parametrize("name", CASES)
def test_matches_r(name):
    model, data = CASES[name]()
    loglik, table = ANSWERS[name]
    for column, kind in enumerate(["hessian", "cluster" if name == "train" else "robust"], start=1):
        expected = {parameter: (row[0], row[column]) for parameter, row in table.items()}
        assert_matches(model.fit(data, covariance=kind), loglik, expected)


@pytest.mark.parametrize(
    ("options", "kind"),
    [({}, "hessian"), ({"weight": "psize"}, "robust"), ({"cluster": "hinc"}, "cluster")],
)
def test_the_default_covariance_follows_the_data_and_is_named(options, kind):
    data = travel_data(**options)
    fit = TRAVEL.fit(data)
    assert_same_fit(fit, TRAVEL.fit(data, covariance=kind), 1e-12)
    assert kind in fit.summary()


def test_bhhh_is_the_inverse_outer_product_of_scores(travel):
    fit = jc.Logit("gc + ttme | 0").fit(travel, covariance="bhhh")
    frame = travel_frame()
    predicted = fit.predict(travel).stack().rename_axis(["individual", "mode"]).rename("p")
    frame = frame.join(predicted, on=["individual", "mode"])
    residuals = frame[["gc", "ttme"]].mul(frame["choice"] - frame["p"], axis=0)
    scores = residuals.groupby(frame["individual"]).sum().to_numpy()
    np.testing.assert_allclose(fit.covariance, np.linalg.inv(scores.T @ scores), rtol=1e-8)


def test_tied_alternatives_share_a_hit(travel):
    score = jc.Logit("gc | 0").with_params({"gc": 0.0}).score(travel)
    np.testing.assert_allclose(score, [210 * np.log(0.25), 0.25, 0.25])


def test_a_bound_gives_the_fit_with_that_parameter_fixed(travel):
    bounded = jc.Logit("gc + ttme", bounds={"ttme": (-0.05, None)}).fit(travel)
    fixed = jc.Logit("gc + ttme", fixed={"ttme": -0.05}).fit(travel)
    assert bounded.converged
    assert_same_fit(bounded, fixed)
    assert "bound" in bounded.summary()
    assert (bounded.k, fixed.k) == (5, 4)


def test_every_parameter_may_be_fixed(travel):
    fit = jc.Logit("gc | 0", fixed={"gc": 0.0}).fit(travel)
    assert fit.loglik == pytest.approx(210 * np.log(0.25))
    assert fit.k == 0


@pytest.mark.parametrize("start", [-3.0, 0.5, 30.0])
def test_a_distant_start_reaches_the_same_optimum(travel, start):
    model = jc.Logit("gc + ttme", start={"gc": start, "asc": -10 * start})
    assert_same_fit(model.fit(travel), jc.Logit("gc + ttme").fit(travel), 1e-6)


def test_jax_settings_are_preserved(travel):
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        fit = TRAVEL.fit(travel)
    assert fit.loglik == pytest.approx(ANSWERS["travel"][0], abs=1e-7)
    assert jax.numpy.ones(1).dtype == np.float32


def test_twenty_specifications_compile_at_most_three_times():
    from jaxchoice.backend.compilation import get_cache_entry

    frame = support.choice_frame(700, "abcde")
    noise = np.random.default_rng(0).normal(size=(len(frame), 12))
    frame[[f"n{k}" for k in range(12)]] = noise
    data = support.long_data(support.with_choices(frame, frame["x1"]))
    compilation_count = 0
    for k in range(20):
        terms = " + ".join(["x1", *(f"n{j}" for j in range(k % 12))])
        before = get_cache_entry.cache_info().misses
        jc.Logit(terms + " | z" * (k >= 12)).fit(data)
        compilation_count += get_cache_entry.cache_info().misses > before
    assert 1 <= compilation_count <= 3
