"""Rankings and best-worst choices, against the plain logits to which they are equal."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest

import jaxchoice as jc
from tests.family_cases import choices
from tests.family_cases.choices import (
    LOGIT,
    SLOPES,
    UTILITY,
    build_best_worst_data,
    build_ranked_data,
)
from tests.support import assert_same_fit, long_data


def test_a_partial_ranking_equals_sequential_choices():
    frame = choices.simulate_rankings(2000, 0)
    stages = [
        frame[~(frame["rank"] < stage)].assign(stage=stage, choice=frame["rank"] == stage)
        for stage in (1, 2, 3)
    ]
    stages = pd.concat(stages, ignore_index=True)
    stages = stages[stages.groupby(["task", "stage"])["choice"].transform("any")]
    expected = LOGIT.fit(long_data(stages, task=["task", "stage"]))
    assert_same_fit(jc.RankedLogit(UTILITY).fit(build_ranked_data(frame)), expected)


def test_sequential_best_worst_is_two_choices():
    frame = choices.simulate_best_worst(2000, 0)
    remaining = frame[~frame["choice"]]
    worst = remaining.assign(
        task=remaining["task"] + 2000, choice=remaining["worst"], x1=-remaining.x1, x2=-remaining.x2
    )
    expected = LOGIT.fit(long_data(pd.concat([frame, worst], ignore_index=True)))
    assert_same_fit(jc.BestWorst(UTILITY).fit(build_best_worst_data(frame)), expected)


def test_paired_best_worst_is_a_choice_among_pairs():
    frame = choices.simulate_best_worst(2000, 0)
    pairs = frame.merge(frame, on="task", suffixes=("", "_w")).query("alt != alt_w")
    pairs = pairs.eval("x1 = x1 - x1_w").eval("x2 = x2 - x2_w").eval("choice = choice & worst_w")
    data = long_data(pairs.assign(alt=pairs["alt"] + pairs["alt_w"]))
    expected = LOGIT.fit(data)
    fit = jc.BestWorst(UTILITY, method="paired").fit(build_best_worst_data(frame))
    assert_same_fit(fit, expected)
    as_best = expected.predict(data).T.groupby(lambda pair: pair[0]).sum().T
    np.testing.assert_allclose(fit.predict(build_best_worst_data(frame)), as_best, atol=1e-7)


def test_all_orders_have_a_total_probability_of_one():
    fit = jc.RankedLogit(UTILITY).with_params(SLOPES)
    task = pd.DataFrame({"task": 0, "alt": list("abc"), "x1": [0.3, -1, 2], "x2": [1, 0, 900]})
    logliks = [
        fit.score(build_ranked_data(task.assign(rank=x)))["loglik"] for x in permutations([1, 2, 3])
    ]
    assert np.isfinite(logliks).all()
    assert np.exp(logliks).sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (jc.RankedLogit(UTILITY), lambda: build_ranked_data(choices.simulate_rankings(2000, 0))),
        (
            jc.BestWorst(UTILITY),
            lambda: build_best_worst_data(choices.simulate_best_worst(2000, 0)),
        ),
    ],
)
def test_monte_carlo_recovers_the_parameters(model, data):
    study = jc.monte_carlo(model, data(), SLOPES, replications=2, seed=0)
    np.testing.assert_allclose(study.params.mean(), list(SLOPES.values()), atol=0.07)


@pytest.mark.parametrize(
    ("model_class", "keyword"), [(jc.RankedLogit, "rank="), (jc.BestWorst, "worst=")]
)
def test_first_choices_are_scored_but_not_fitted(model_class, keyword):
    data = long_data(choices.simulate_best_worst(2000, 0))
    base = model_class(UTILITY)
    for model in (
        base,
        jc.Mixed(base, {"x1": "normal"}, draws=8, method="sobol"),
        jc.LatentClass(base, 2),
    ):
        with pytest.raises(jc.ChoiceError, match=keyword):
            model.fit(data)
    score = model_class(UTILITY).with_params(SLOPES, data).score(data)
    np.testing.assert_allclose(score, LOGIT.with_params(SLOPES).score(data))


def test_invalid_outcomes_are_refused():
    frame = choices.simulate_best_worst(20, 0)
    with pytest.raises(jc.ChoiceError, match="best alternative is also the worst"):
        build_best_worst_data(frame.assign(worst=frame["choice"]))
    with pytest.raises(jc.ChoiceError, match="count up from 1"):
        build_ranked_data(frame.assign(rank=7))
    with pytest.raises(jc.ChoiceError, match="one best alternative"):
        jc.BestWorst(UTILITY).fit(build_best_worst_data(frame, choice=None, share="choice"))
