"""Weighted quantiles, and the groups between them."""

import numpy as np

from jaxchoice.arrays import Floats, Ints
from jaxchoice.errors import ChoiceError

MAX_GROUPS = 1_000


def compute_lower_quantiles(values: Floats, weights: Floats, probabilities: Floats) -> Floats:
    """Return the distinct values at or just below the quantiles, with weights as repeat counts."""
    if (weights == weights[0]).all():  # Sorting is several times faster than finding the order.
        ordered = np.sort(values)
    else:
        order = np.argsort(values)
        ordered = values[order]
        weights = weights[order]
    cumulative_weights = np.cumsum(weights)
    ranks = np.floor((cumulative_weights[-1] - 1) * probabilities + 1e-9)
    indices = np.searchsorted(cumulative_weights, ranks + 1e-6).clip(max=len(values) - 1)
    return np.unique(ordered[indices])


def assign_quantile_groups(values: Floats, weights: Floats, group_count: int) -> Ints:
    """Return each value's right-closed quantile interval. Tied values share one."""
    if group_count > MAX_GROUPS:
        raise ChoiceError(f"The limit is {MAX_GROUPS:,} bins or groups, not {group_count:,}.")
    probabilities = np.arange(1, group_count) / group_count
    return np.searchsorted(compute_lower_quantiles(values, weights, probabilities), values)
