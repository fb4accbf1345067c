"""The metric: each parameter's typical curvature, which scales damping and tests of flatness."""

import numpy as np

from jaxchoice.arrays import Floats
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.optimize.linalg import view_diagonal


def compute_metric(
    objective: BatchedObjective, information: Floats, points: Floats | None = None
) -> Floats:
    """Return (n, K): the diagonal of `information`, with a floor where it is near 0.

    A scale parameter, for example, has no curvature while all coefficients are 0.
    """
    curvature = abs(view_diagonal(information))
    squared_scale = objective.problem.scale**2
    is_constant = objective.problem.constant_scale_mask
    typical = (curvature / squared_scale).max(
        axis=1, keepdims=True, initial=1e-3, where=is_constant
    )
    if points is not None and not is_constant.all():
        # The multiplier of x**power can be far larger at `points` than `scale` anticipates.
        relative = squared_scale / np.maximum(1.0, squared_scale * points.clip(-1e100, 1e100) ** 2)
        squared_scale = np.where(is_constant, squared_scale, relative)
    return curvature.clip((1e-6 if objective.is_concave else 1e-3) * typical * squared_scale)
