"""Tied rankings and sets of choices, simulated in plain NumPy."""

from functools import partial
from itertools import combinations

import numpy as np

import jaxchoice as jc
from tests.family_cases import Case
from tests.family_cases.choices import (
    SLOPES,
    UTILITY,
    build_ranked_data,
    draw_gumbel,
    flatten_to_rows,
    simulate_rankings,
    simulate_utilities,
)
from tests.support import long_data


def simulate_tied_rankings(task_count, seed):
    """Every third task does not order its best two, and the next its second and third."""
    frame = simulate_rankings(task_count, seed)
    tied_rank = 1 + frame["task"] % 3
    is_merged = (tied_rank < 3) & (frame["rank"] == tied_rank + 1)
    return frame.assign(rank=frame["rank"] - is_merged)


def simulate_chosen_sets(task_count, seed):
    """Odd tasks choose two alternatives, by a logit over all pairs."""
    frame, utilities = simulate_utilities(task_count, seed)
    subsets = [x for size in (1, 2) for x in combinations(range(4), size)]
    totals = np.array([utilities.to_numpy()[:, x].sum(axis=1) for x in subsets]).T
    has_size = np.array([len(x) for x in subsets]) == 1 + np.arange(task_count)[:, None] % 2
    best = np.where(has_size, totals + draw_gumbel(seed, totals.shape), -np.inf).argmax(axis=1)
    members = np.array([np.isin(range(4), x) for x in subsets])
    return frame.assign(choice=flatten_to_rows(frame, members[best]))


build_set_data = partial(long_data, multiple=True)

CASES = [
    Case("tied_ranks", jc.RankedLogit(UTILITY), SLOPES, simulate_tied_rankings, build_ranked_data),
    Case("chosen_sets", jc.Logit(UTILITY), SLOPES, simulate_chosen_sets, build_set_data),
]
