"""Simulated catalogues: top-k accuracy and sampled alternatives."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import jaxchoice as jc
from tests.support import long_data, with_choices

MODEL = jc.Logit("price + rating | 0")
TRUTH = {"price": -1.0, "rating": 0.7}


@cache
def simulate_catalogue(items=500, tasks=3000):
    rng = np.random.default_rng(0)
    catalogue = pd.DataFrame(rng.normal(size=(items, 2)), columns=["price", "rating"])
    catalogue["alt"] = [f"sku{k}" for k in range(items)]
    odds = np.exp(catalogue[["price", "rating"]] @ pd.Series(TRUTH))
    orders = pd.DataFrame({"alt": rng.choice(catalogue["alt"], tasks, p=odds / odds.sum())})
    return orders, catalogue


def simulate_impressions(tasks=400, shown=5):
    """Each task shows a few items of the catalogue."""
    rng = np.random.default_rng(1)
    catalogue = simulate_catalogue()[1]
    rows = np.concatenate([rng.choice(len(catalogue), shown, replace=False) for _ in range(tasks)])
    frame = catalogue.iloc[rows].reset_index(drop=True).assign(task=np.arange(len(rows)) // shown)
    return with_choices(frame, 0.7 * frame["rating"] - frame["price"])


def test_long_predictions_and_top_k_follow_what_was_shown():
    frame = simulate_impressions()
    fit = MODEL.with_params(TRUTH)
    data = long_data(frame)
    assert data.available.shape == (5, 400)
    long = fit.predict(data, long=True).rename(columns={"alternative": "alt"}).merge(frame)
    odds = np.exp(0.7 * long["rating"] - long["price"])
    assert len(long) == len(frame)
    np.testing.assert_allclose(long["probability"], odds / odds.groupby(long.task).transform("sum"))
    ranks = odds.groupby(long["task"]).rank(ascending=False)[long["choice"] == 1]
    for top in (1, 2, 9):
        assert fit.score(data, top=top)[f"top_{top}_accuracy"] == pytest.approx(
            (ranks <= top).mean()
        )


def test_ties_share_top_k_credit():
    score = MODEL.with_params({"price": 0, "rating": 0}).score(
        long_data(simulate_impressions()), top=2
    )
    assert score["top_2_accuracy"] == pytest.approx(2 / 5)


@pytest.mark.parametrize("importance", [None, "exp(-2 * price)"])
def test_sampled_sets_give_the_parameters_of_the_full_set(importance):
    data = jc.sample_alternatives(
        *simulate_catalogue(), alternative="alt", size=10, importance=importance
    )
    fit = MODEL.fit(data)
    assert ((fit.params - pd.Series(TRUTH)) / fit.std_errors).abs().max() < 3
    assert any("sampled sets" in fact for fact in fit.summary().facts)
    assert "sampled" in fit.score(data).name


def test_without_its_correction_an_uneven_sample_is_biased():
    data = jc.sample_alternatives(
        *simulate_catalogue(), alternative="alt", size=10, importance="exp(-2 * price)"
    )
    assert (
        MODEL.fit(data.replace_fields(outcome={"chosen": data.outcome["chosen"]})).params["price"]
        > 0
    )


def test_correction_in_the_table_is_added_to_the_utility():
    frame = simulate_impressions()
    corrected = MODEL.fit(long_data(frame, sampling_correction="0.5 * price"))
    np.testing.assert_allclose(corrected.params, MODEL.fit(long_data(frame)).params - [0.5, 0])


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda x: x.iloc[:100], {}, "names no item of the catalogue"),
        (lambda x: pd.concat([x, x[:1]]), {}, "501 rows and 500 different labels"),
        (lambda x: x, {"importance": "price"}, "not a positive number"),
        (lambda x: x, {"size": 1}, "at least 2"),
    ],
)
def test_faulty_catalogue_is_refused(change, options, message):
    orders, catalogue = simulate_catalogue()
    with pytest.raises(jc.ChoiceError, match=message):
        jc.sample_alternatives(
            orders, change(catalogue), alternative="alt", **{"size": 5} | options
        )
