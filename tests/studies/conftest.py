"""Simulated data for the resampling studies."""

import numpy as np
import pytest

from tests.support import choice_frame, with_choices


@pytest.fixture(scope="module")
def stratified_frame():
    """Simulated: 40 people of 6 tasks, in 8 strata."""
    frame = choice_frame(240, "abc", per_person=6)
    rng = np.random.default_rng(1)
    frame = frame.assign(
        stratum=frame["person"] % 8,
        w=rng.uniform(0.5, 2, 40)[frame["person"]],
        f=rng.integers(1, 4, 240)[frame["task"]],
    )
    return with_choices(frame, 0.8 * frame["x1"] - 0.6 * frame["x2"])
