"""Tied ranks and several choices, against sums over all orders and all subsets."""

from itertools import combinations, permutations
from math import comb

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp

import jaxchoice as jc
from jaxchoice.cli import main
from jaxchoice.estimation.baselines import compute_baselines
from jaxchoice.models.choice.subsets import compute_tied_loglik
from tests.family_cases.choices import SLOPES, UTILITY, build_ranked_data
from tests.family_cases.subsets import build_set_data, simulate_chosen_sets, simulate_tied_rankings
from tests.support import long_data

TASK_COUNT = 2000


def sum_over_orders(tied, worse):
    """The log-probability that the utilities `tied` come first in any order."""
    return logsumexp(
        [
            sum(x - np.logaddexp.reduce([*order[k:], *worse]) for k, x in enumerate(order))
            for order in permutations(tied)
        ]
    )


def iterate_tasks(frame, task_count):
    frame = frame.assign(v=SLOPES["x1"] * frame["x1"] + SLOPES["x2"] * frame["x2"])
    return (rows for _, rows in frame[frame["task"] < task_count].groupby("task"))


def score_first_tasks(model, build_data, frame, task_count):
    return model.with_params(SLOPES).score(build_data(frame[frame["task"] < task_count]))["loglik"]


def test_tied_ranks_sum_over_every_order():
    frame = simulate_tied_rankings(TASK_COUNT, 0)
    expected = sum(
        sum_over_orders(rows["v"][rows["rank"] == rank], rows["v"][~(rows["rank"] <= rank)])
        for rows in iterate_tasks(frame, 30)
        for rank in rows["rank"].dropna().unique()
    )
    actual = score_first_tasks(jc.RankedLogit(UTILITY), build_ranked_data, frame, 30)
    assert actual == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("size", [5, 60])
def test_quadrature_is_accurate_for_extreme_utilities_and_large_ties(size):
    rng = np.random.default_rng(0)
    utilities = rng.normal(size=(size + 3, 40)) * np.geomspace(0.1, 40, 40) * (size == 5)
    is_tied = np.broadcast_to(np.arange(size + 3)[:, None, None] < size, (size + 3, 1, 40))
    with jax.enable_x64():
        actual = np.asarray(
            jax.jit(compute_tied_loglik, static_argnums=3)(utilities, is_tied, ~is_tied, size)
        )
    if size == 5:
        expected = [sum_over_orders(x[:size], x[size:]) for x in utilities.T]
    else:
        expected = -np.log(comb(size + 3, 3))
    np.testing.assert_allclose(actual[0], expected, atol=1e-9, rtol=0)


@pytest.mark.parametrize("ranks", [[1, 2, 2, 3], [1, 2, 2, 4], [1, 2.5, 2.5, 4], [1, 3, 3, 4]])
def test_codings_of_ties_are_equivalent(ranks):
    data = build_ranked_data(pd.DataFrame({"task": 0, "alt": list("abcd"), "rank": ranks}))
    assert data.outcome["rank"][:, 0].tolist() == [1, 2, 2, 4]
    assert data.without("a").outcome["chosen"][:, 0].tolist() == [0.5, 0.5, 0]


def test_several_choices_are_conditional_on_their_number():
    frame = simulate_chosen_sets(TASK_COUNT, 0)
    expected = sum(
        rows["v"] @ rows["choice"]
        - logsumexp([sum(x) for x in combinations(rows["v"], rows["choice"].sum())])
        for rows in iterate_tasks(frame, 30)
    )
    assert score_first_tasks(jc.Logit(UTILITY), build_set_data, frame, 30) == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("model_class", "simulate", "build_data"),
    [
        (jc.Logit, simulate_chosen_sets, build_set_data),
        (jc.RankedLogit, simulate_tied_rankings, build_ranked_data),
    ],
)
def test_baseline_and_simulation_follow_the_likelihood(model_class, simulate, build_data):
    data = build_data(simulate(TASK_COUNT, 0))
    model = model_class(UTILITY)
    at_zero = model.with_params({"x1": 0, "x2": 0}).score(data)["loglik"]
    bound_model = model.bind(data)
    assert compute_baselines(bound_model)["equal_shares"] == pytest.approx(at_zero)
    simulated = build_data(model.with_params(SLOPES).simulate(data).frame)
    fit = model.fit(simulated)
    assert fit.criteria["loglik_equal_shares"] == pytest.approx(at_zero)
    assert ((fit.params - pd.Series(SLOPES)) / fit.std_errors).abs().max() < 3


def test_several_choices_must_be_requested_and_need_a_logit(tmp_path, capsys):
    frame = simulate_chosen_sets(TASK_COUNT, 0)
    with pytest.raises(jc.ChoiceError, match="multiple=True"):
        long_data(frame)
    with pytest.raises(jc.ChoiceError, match="one choice in each task"):
        jc.NestedLogit(UTILITY, nests={"pair": ["a", "b"]}).fit(build_set_data(frame))
    frame.to_csv(tmp_path / "sets.csv", index=False)
    arguments = "--task task --alternative alt --choice choice --multiple --utility x1+x2|0"
    main(["fit", str(tmp_path / "sets.csv"), *arguments.split()])
    assert f"{jc.Logit(UTILITY).fit(build_set_data(frame)).loglik:.3f}" in capsys.readouterr().out
