"""Nested, cross-nested, probit, ranked and best-worst choices, simulated in plain NumPy."""

from functools import partial

import numpy as np

import jaxchoice as jc
from tests.family_cases import Case
from tests.support import choice_frame, long_data

UTILITY = "x1 + x2 | 0"
SLOPES = {"x1": 0.8, "x2": -0.6}
LOGIT = jc.Logit(UTILITY)
CHOL = {"chol:c:b": 0.3, "chol:c:c": 1.2}


def simulate_utilities(task_count, seed, labels="abcd"):
    """The frame, and its utilities as tasks by labels with −∞ where unavailable."""
    frame = choice_frame(task_count, labels, seed=seed)
    values = frame.assign(v=0.8 * frame["x1"] - 0.6 * frame["x2"])
    return frame, values.pivot(index="task", columns="alt", values="v").fillna(-np.inf)


def flatten_to_rows(frame, cells):
    return np.asarray(cells)[frame["task"], frame["alt"].map("abcd".index)]


def assign_choices(frame, scores):
    scores = np.asarray(scores)
    return frame.assign(choice=flatten_to_rows(frame, scores == scores.max(axis=1, keepdims=True)))


def draw_gumbel(seed, shape, stream=1):
    return np.random.default_rng([seed, stream]).gumbel(size=shape)


def compute_gev_probabilities(generator, utilities):
    """McFadden's P_j = ∂ log G / ∂V_j, by a complex step."""
    y = np.exp(np.asarray(utilities)).T + 1e-60
    steps = 1 + 1e-20j * np.eye(len(y))[:, :, None]
    return np.array([np.log(generator(*(y * step))).imag / 1e-20 for step in steps]).T


def aggregate_nest(power, *members):
    """(Σ y^(1/λ))^λ, scaled so that nothing underflows."""
    maximum = np.max(np.real(members), axis=0)
    return maximum * sum((y / maximum) ** (1 / power) for y in members) ** power


def evaluate_nested_generator(a, b, c, d):
    return a + aggregate_nest(0.7, b, aggregate_nest(0.4, c, d))


def evaluate_crossed_generator(a, b, c, d):
    return aggregate_nest(0.4, a, 0.4 * b) + aggregate_nest(0.5, 0.6 * b, c) + d


def simulate_gev(generator, task_count, seed):
    frame, utilities = simulate_utilities(task_count, seed)
    log_probabilities = np.log(compute_gev_probabilities(generator, utilities).clip(1e-300))
    return assign_choices(frame, log_probabilities + draw_gumbel(seed, log_probabilities.shape))


def simulate_probit(task_count, seed):
    frame, utilities = simulate_utilities(task_count, seed, "abc")
    normals = np.random.default_rng([seed, 1]).normal(size=(task_count, 2))
    return assign_choices(frame, utilities + normals @ np.array([[0, 1, 0.3], [0, 0, 1.2]]))


def simulate_rankings(task_count, seed):
    """Odd tasks rank only their best two."""
    frame, utilities = simulate_utilities(task_count, seed)
    rank = flatten_to_rows(
        frame, (utilities + draw_gumbel(seed, utilities.shape)).rank(axis=1, ascending=False)
    )
    return frame.assign(rank=np.where((frame["task"] % 2 == 1) & (rank > 2), np.nan, rank))


def simulate_best_worst(task_count, seed):
    frame, utilities = simulate_utilities(task_count, seed)
    random_utilities = (utilities + draw_gumbel(seed, utilities.shape)).to_numpy()
    is_remaining = np.isfinite(random_utilities) & (
        random_utilities < random_utilities.max(axis=1, keepdims=True)
    )
    worst = assign_choices(
        frame,
        np.where(is_remaining, draw_gumbel(seed, random_utilities.shape, 2) - utilities, -np.inf),
    )
    return assign_choices(frame, random_utilities).assign(worst=worst["choice"])


build_ranked_data = partial(long_data, choice=None, rank="rank")
build_best_worst_data = partial(long_data, worst="worst")
NESTED = jc.NestedLogit(UTILITY, nests={"outer": ["b", {"inner": ["c", "d"]}]})
CROSS_NESTED = jc.CrossNestedLogit(UTILITY, nests={"left": ["a", "b"], "right": ["b", "c"]})
TREE = SLOPES | {"lambda:outer": 0.7, "lambda:inner": 0.4}
CROSSED = SLOPES | {"lambda:left": 0.4, "lambda:right": 0.5, "alpha:b:left": 0.4}

CASES = [
    Case(
        "nested",
        NESTED,
        TREE,
        partial(simulate_gev, evaluate_nested_generator),
        simpler=(TREE | {"lambda:outer": 1, "lambda:inner": 1}, LOGIT, SLOPES),
    ),
    Case(
        "cross_nested",
        CROSS_NESTED,
        CROSSED,
        partial(simulate_gev, evaluate_crossed_generator),
        simpler=(
            CROSSED | {"lambda:right": 1, "alpha:b:left": 1},
            jc.NestedLogit(UTILITY, nests={"left": ["a", "b"]}),
            SLOPES | {"lambda:left": 0.4},
        ),
    ),
    Case("probit", jc.Probit(UTILITY), SLOPES | CHOL, simulate_probit),
    Case("ranked", jc.RankedLogit(UTILITY), SLOPES, simulate_rankings, build_ranked_data),
    Case("best_worst", jc.BestWorst(UTILITY), SLOPES, simulate_best_worst, build_best_worst_data),
]
