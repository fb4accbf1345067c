"""A numerical test of whether a model depends only on the differences between utilities.

Only such a model may receive utilities that are measured from one alternative of each task.
"""

import jax.numpy as jnp
import numpy as np

from jaxchoice.backend.devices import use_float64
from jaxchoice.core.problem import Problem

MAX_SAMPLED_TASKS = 64
SHIFT_TOLERANCE = 1e-8


def is_shift_invariant(problem: Problem) -> bool:
    """Return whether adding a constant to each task's utilities leaves its probabilities equal."""
    kernel = problem.kernel
    task_indices = np.linspace(0, problem.unit_count - 1, MAX_SAMPLED_TASKS).astype(int)
    rng = np.random.default_rng(0)
    # At their starts, parameters such as scales often reduce the model to a logit.
    points = problem.start + rng.uniform(-0.1, 0.1, (2, len(problem.start)))
    coefficients = problem.expand_to_coefficients(points.clip(problem.lower, problem.upper))
    predictor = rng.normal(size=(kernel.slot_count, MAX_SAMPLED_TASKS))
    shifted_predictor = predictor + rng.normal(size=MAX_SAMPLED_TASKS)
    with use_float64():
        block = {name: jnp.asarray(values) for name, values in problem.constants.items()}
        for name, values in problem.arrays.items():
            if isinstance(values, np.ndarray):
                block[name] = jnp.asarray(values[..., task_indices])
            else:
                block[name] = jnp.asarray(np.stack([x[..., task_indices] for x in values]))
        for auxiliary in jnp.asarray(coefficients[:, kernel.linear_count :]):
            original, shifted = (
                kernel.call_at_predictor(
                    kernel.family.log_probabilities, jnp.asarray(x), auxiliary, block
                )
                for x in (predictor, shifted_predictor)
            )
            if not np.allclose(original, shifted, rtol=0, atol=SHIFT_TOLERANCE):
                return False
    return True
