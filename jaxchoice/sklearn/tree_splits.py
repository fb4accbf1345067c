"""The test of association and the search for a split at one node of a conditional tree."""

import numpy as np

from jaxchoice.arrays import AnyArray, Bools, Floats, Ints

MAX_EXHAUSTIVE_LEVELS = 16
"""Up to this many levels every subset is tried; beyond it, those along the principal axis."""


def compute_association(
    feature: AnyArray, class_indices: Ints, weights: Floats
) -> tuple[float, float]:
    """Return the permutation test's quadratic statistic and degrees of freedom; NaN if constant."""
    if feature.min() == feature.max():
        return np.nan, np.nan
    class_totals = np.bincount(class_indices, weights)
    total = weights.sum()
    if feature.dtype.kind == "f":
        centered = feature - (weights * feature).sum() / total
        weighted = weights * centered
        between = (np.bincount(class_indices, weighted) ** 2 / class_totals).sum()
        return (total - 1) * between / (weighted * centered).sum(), len(class_totals) - 1
    table = tabulate_classes(feature, class_indices, weights)[1]
    inertia = (table**2 / np.outer(table.sum(axis=1), class_totals)).sum() - 1
    return (total - 1) * inertia, (len(class_totals) - 1) * (len(table) - 1)


def tabulate_classes(
    feature: AnyArray, class_indices: Ints, weights: Floats
) -> tuple[AnyArray, Floats]:
    """Return the feature's distinct values, and the total weights (values, classes)."""
    values, value_indices = np.unique(feature, return_inverse=True)
    class_count = int(class_indices.max()) + 1
    cell_indices = value_indices * class_count + class_indices
    cells = np.bincount(cell_indices, weights, len(values) * class_count)
    return values, cells.reshape(-1, class_count).astype(float)


def find_best_split(
    values: AnyArray, table: Floats, min_weight: float, level_count: int | None
) -> float | Bools | None:
    """Return the split with the largest two-sample statistic and `min_weight` on each side.

    It is a threshold if `level_count` is None. Otherwise it is a mask of the levels that go left,
    with a last entry for unseen levels. None means that no split is admissible.
    """
    class_totals = table.sum(axis=0)
    total = table.sum()
    subsets = None if level_count is None else _list_level_subsets(table)
    left_table = np.cumsum(table, axis=0)[:-1] if subsets is None else subsets @ table
    left_weights = left_table.sum(axis=1)
    residuals = left_table - np.outer(left_weights, class_totals / total)
    statistics = (residuals**2 / class_totals).sum(axis=1) / (left_weights * (total - left_weights))
    statistics[np.minimum(left_weights, total - left_weights) < min_weight] = -1.0
    best_index = statistics.argmax()
    if statistics[best_index] < 0:
        return None
    if subsets is None or level_count is None:
        return float(values[best_index])
    left_mask = np.full(level_count + 1, 2 * left_weights[best_index] >= total)
    left_mask[values] = subsets[best_index]
    return left_mask


def _list_level_subsets(table: Floats) -> Bools:
    """Return (candidates, levels): the levels that go left in each candidate split."""
    level_count = len(table)
    if level_count <= MAX_EXHAUSTIVE_LEVELS:
        bit_patterns = np.arange(1, 2 ** (level_count - 1))[:, None]
        return np.asarray(bit_patterns >> np.arange(level_count) & 1 == 1)
    level_totals = table.sum(axis=1, keepdims=True)
    class_shares = table.sum(axis=0) / table.sum()
    profiles = (table / level_totals - class_shares) / np.sqrt(class_shares)
    axis = np.linalg.svd(profiles * np.sqrt(level_totals), full_matrices=False)[2][0]
    ranks = (profiles @ axis).argsort().argsort()
    return np.asarray(ranks <= np.arange(level_count - 1)[:, None])
