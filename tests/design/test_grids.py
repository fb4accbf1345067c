"""Grids of starting values, on simulated data."""

import numpy as np
import pandas as pd

import jaxchoice as jc


def test_narrow_two_dimensional_ideal_point_is_found():
    rng = np.random.default_rng(8)
    frame = pd.DataFrame({"task": np.arange(720) // 3, "alt": np.arange(720) % 3})
    frame["x"] = rng.normal(size=720)
    frame["p"] = rng.uniform(1, 4, 720)
    distances = ((frame.p - 3.3) / 0.3) ** 2 + ((frame.x + 1) / 0.6) ** 2
    utilities = 6 * np.exp(-distances) + rng.gumbel(size=720)
    frame["y"] = 1 * (utilities == utilities.groupby(frame.task).transform("max"))
    data = jc.ChoiceData.from_long(frame, task="task", alternative="alt", choice="y")
    utility = {"*": "b.a * exp(-((p - b.m)/b.s)**2 - ((x - b.n)/b.t)**2)"}
    true_values = {"a": 6, "m": 3.3, "s": 0.3, "n": -1, "t": 0.6}
    fit = jc.Logit(utility).fit(data)
    assert fit.converged
    assert fit.loglik > jc.Logit(utility, start=true_values).fit(data).loglik - 1e-6
