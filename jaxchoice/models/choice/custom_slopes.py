"""A numerical test of whether a parameter of a user's function is the slope of a column."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxchoice.backend.devices import use_float64

PROBE_TASK_COUNT = 64


def is_slope_of_column(
    function: Callable[..., Any],
    build_params: Callable[[float], Any],
    columns: Sequence[str],
    alternative_count: int,
) -> bool:
    """Return whether some column's slope is constant and proportional to one parameter.

    `build_params` maps a value of that parameter to the function's pytree. The slope may be 0 in
    some tasks, because an indicator may switch the column off.
    """
    rng = np.random.default_rng(0)
    shape = (PROBE_TASK_COUNT, alternative_count)
    probes = {x: 10 ** rng.uniform(-1, 3, shape) * (rng.random(shape) < 0.8) for x in columns}
    constants = {
        "available": np.ones(alternative_count, bool),
        "utility": np.zeros(alternative_count),
    }

    def compute_slopes(coefficient: float) -> Any:
        params = jax.tree.map(jax.numpy.asarray, build_params(coefficient))
        jacobian = jax.jacfwd(lambda inputs: function(params, inputs | constants))
        return jax.tree.map(np.asarray, jax.vmap(jacobian)(probes))

    with use_float64():
        single = compute_slopes(-1.0)
        double = compute_slopes(-2.0)
    for column in probes:
        is_nonzero = np.isfinite(single[column]) & (single[column] != 0)
        slopes = np.concatenate([single[column][is_nonzero], double[column][is_nonzero] / 2])
        if slopes.size and np.allclose(slopes, slopes[0], rtol=1e-9, atol=0):
            return True
    return False
