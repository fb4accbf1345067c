"""A simulated survey of commuters' mode choice, from a nested logit."""

import numpy as np
import pandas as pd

MODES = ("bus", "car", "train")
CONSTANTS = np.array([-0.3, 0.0, 0.2])
COST = -0.55
COST_BY_INCOME = 0.003
TIME = -0.05
WAIT = -0.09
PUBLIC_LAMBDA = 0.55


def simulate_commutes(person_count: int, seed: int) -> pd.DataFrame:
    """Return one row for each commuter and mode, with the choice."""
    from scipy.special import logsumexp

    rng = np.random.default_rng(seed)
    shape = (person_count, len(MODES))
    distance = rng.uniform(4, 25, (person_count, 1))
    income = rng.uniform(15, 95, (person_count, 1)).round()
    is_suburban = rng.random((person_count, 1)) < 0.4
    cost = ([1.0, 2.5, 1.5] + distance * [0.1, 0.25, 0.16]) * rng.uniform(0.6, 1.4, shape)
    time = (5 + distance * [2.2, 1.5, 1.4]) * rng.uniform(0.7, 1.3, shape)
    wait = rng.uniform(2, 12, shape) * [1, 0, 1] * (1 + 0.5 * is_suburban)
    columns = {"cost": cost.round(2), "time": time.round(), "wait": wait.round()}
    utility = CONSTANTS + (COST + COST_BY_INCOME * income) * columns["cost"]
    utility += TIME * columns["time"] + WAIT * columns["wait"]
    public = utility[:, ::2] / PUBLIC_LAMBDA
    utility[:, ::2] = public + (PUBLIC_LAMBDA - 1) * logsumexp(public, axis=1, keepdims=True)
    chosen = (utility + rng.gumbel(size=shape)).argmax(axis=1, keepdims=True)
    table = {
        "commuter": np.arange(person_count)[:, None],
        "mode": np.array(MODES),
        "choice": (chosen == np.arange(len(MODES))).astype(int),
        **columns,
        "income": income,
        "area": np.where(is_suburban, "suburb", "center"),
        "weight": np.where(is_suburban, 60, 40),
    }
    return pd.DataFrame({name: np.broadcast_to(x, shape).ravel() for name, x in table.items()})
