"""Starts for zero priors: an orthogonal array, shifted cyclically for each further alternative.

Where every pair of levels is then compared equally often, this is the optimum (Street and Burgess,
2007), which an exchange of single levels rarely reaches.
"""

from itertools import combinations
from numbers import Real

import numpy as np

from jaxchoice.arrays import Ints
from jaxchoice.experiments.blocking import assign_blocks
from jaxchoice.experiments.space import TaskSpace

MAX_ROWS = 64
MAX_ATTEMPTS = 20
COLUMN_START_COUNT = 60
PRIMES = (2, 3, 5, 7)


def list_shifted_designs(space: TaskSpace, task_count: int, rng: np.random.Generator) -> list[Ints]:
    """Return designs (T, C) on all levels, and on only the extremes of numeric attributes."""
    level_counts = space.level_counts[space.coordinates]
    if task_count > MAX_ROWS or (level_counts != level_counts[0]).any():
        return []
    all_levels = tuple(tuple(range(count)) for count in level_counts[0])
    extremes = tuple(
        tuple(sorted({np.argmin(x), np.argmax(x)})) if isinstance(x[0], Real) else indices
        for x, indices in zip(space.levels, all_levels, strict=False)
    )
    designs = []
    for subsets in dict.fromkeys([all_levels, extremes]):
        array = find_orthogonal_array(np.array(list(map(len, subsets))), task_count, rng)
        if array is not None:
            columns = [
                np.take(subset, column + shift, mode="wrap")
                for shift in range(len(space.labels))
                for subset, column in zip(subsets, array, strict=True)
            ]
            designs.append(np.transpose(columns))
    return designs


def find_orthogonal_array(
    level_counts: Ints, row_count: int, rng: np.random.Generator
) -> Ints | None:
    """Return (columns, rows) of strength 2, or None. Columns are added in turn, as in Xu (2002)."""
    products = [*level_counts, *(a * b for a, b in combinations(level_counts, 2))]
    if (row_count % np.array(products)).any() or (level_counts - 1).sum() >= row_count:
        return None
    level_count = level_counts.max()
    for exponent in range(2, 7):
        is_power = level_count**exponent == row_count
        if is_power and level_count in PRIMES and (level_counts == level_count).all():
            return _build_regular_array(level_count, exponent)[: len(level_counts)]
    array = np.zeros((len(level_counts), row_count), dtype=int)
    for _ in range(MAX_ATTEMPTS):
        array[:] = 0
        for index in np.argsort(-level_counts, kind="stable"):
            column, is_exact = assign_blocks(
                array[None], level_counts[index], rng, COLUMN_START_COUNT
            )
            if not is_exact:
                break
            array[index] = column
        else:
            return array
    return None


def _build_regular_array(prime: int, exponent: int) -> Ints:
    """Evaluate at all points each linear form modulo `prime` whose leading coefficient is 1."""
    points = np.indices((prime,) * exponent).reshape(exponent, -1)
    leading = points[(points > 0).argmax(axis=0), np.arange(points.shape[1])]
    forms = points[:, leading == 1].T
    # Single factors come first, so that a subset of the columns repeats no row.
    forms = forms[np.argsort(np.count_nonzero(forms, axis=1), kind="stable")]
    return np.asarray(forms @ points % prime)
