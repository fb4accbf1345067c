"""Small dense linear algebra on the host, for stacks (n, K, K) of symmetric matrices."""

from collections.abc import Callable

import numpy as np

from jaxchoice.arrays import AnyArray, Bools, Floats
from jaxchoice.threads import map_in_threads

FLATNESS_TOLERANCE = 1e-12
"""A direction with less curvature than this, relative to the metric, is treated as flat."""
MAX_PART_ELEMENTS = 2**17
"""The elements of a stack that one thread processes at a time, so that they stay in its cache."""


def map_over_rows(function: Callable[..., AnyArray], matrices: Floats, *others: Floats) -> AnyArray:
    """Apply `function` to parts of the stack `matrices` and to the same rows of `others`."""
    part_count = min(len(matrices), matrices.size // MAX_PART_ELEMENTS)
    if part_count < 2:
        return function(matrices, *others)
    parts = zip(*(np.array_split(x, part_count) for x in (matrices, *others)), strict=True)
    return np.concatenate(list(map_in_threads(lambda part: function(*part), parts)))


def view_diagonal(matrices: Floats) -> Floats:
    """Return a writable view (n, K) of the diagonals."""
    view: Floats = np.einsum("...ii->...i", matrices)
    return view


def matvec(matrices: Floats, vectors: Floats) -> Floats:
    """Return the product (n, K) of each matrix and its vector."""
    return (matrices @ vectors[..., None])[..., 0]


def vecdot(left: Floats, right: Floats) -> Floats:
    """Return the dot products along the last axis."""
    products: Floats = np.einsum("...i,...i->...", left, right)
    return products


def scale_by_metric(matrices: Floats, metric: Floats) -> Floats:
    """Return `matrices` in the units in which the diagonal `metric` (n, K) is the identity."""
    inverse_root = 1 / np.sqrt(metric)
    return matrices * inverse_root[..., :, None] * inverse_root[..., None, :]


def decouple_fixed(matrices: Floats, is_fixed: Bools, value: float = 1.0) -> Floats:
    """Zero the rows and columns of the mask `is_fixed` (n, K), with `value` on their diagonal."""
    if not is_fixed.any():
        return matrices
    result = np.where(is_fixed[..., :, None] | is_fixed[..., None, :], 0.0, matrices)
    view_diagonal(result)[is_fixed] = value
    return result


def eigh(matrices: Floats) -> tuple[Floats, Floats]:
    """Return ascending eigenvalues, and eigenvectors as columns. Large stacks use threads."""
    part_count = min(len(matrices), int(matrices.size * matrices.shape[-1] / 2e6), 64)
    parts = list(map_in_threads(np.linalg.eigh, np.array_split(matrices, max(part_count, 1))))
    return np.concatenate([x[0] for x in parts]), np.concatenate([x[1] for x in parts])


def has_eigenvalues_above(matrices: Floats, threshold: float) -> Bools:
    """Return (n,): whether every eigenvalue of a matrix exceeds `threshold`."""
    shifted = matrices - threshold * np.eye(matrices.shape[-1])
    if len(matrices) > 8 and matrices.shape[-1] <= 24:
        return _has_positive_pivots(shifted)
    try:
        np.linalg.cholesky(shifted)
    except np.linalg.LinAlgError:  # The error does not identify the matrix, so bisect the stack.
        if len(matrices) == 1:
            return np.zeros(1, dtype=bool)
        halves = np.array_split(matrices, 2)
        return np.concatenate([has_eigenvalues_above(half, threshold) for half in halves])
    return np.ones(len(matrices), dtype=bool)


def is_clearly_curved(matrices: Floats, metric: Floats) -> Bools:
    """Return (n,): whether all curvatures exceed `FLATNESS_TOLERANCE` by a safe margin."""

    def test_part(part: Floats, part_metric: Floats) -> Bools:
        """Test some of the matrices."""
        return has_eigenvalues_above(scale_by_metric(part, part_metric), 1e3 * FLATNESS_TOLERANCE)

    return map_over_rows(test_part, matrices, np.broadcast_to(metric, matrices.shape[:2]))


def _has_positive_pivots(matrices: Floats) -> Bools:
    """Test positive definiteness by Gaussian elimination, vectorized over the stack."""
    remaining = np.ascontiguousarray(matrices.T)
    is_positive = np.ones(len(matrices), dtype=bool)
    while len(remaining):
        is_positive &= remaining[0, 0] > 1e-200
        factors = remaining[0, 1:] / np.where(is_positive, remaining[0, 0], np.inf)
        remaining = remaining[1:, 1:] - remaining[1:, :1] * factors
    return is_positive


def reflect_negative_curvature(matrices: Floats, metric: Floats) -> Floats:
    """Replace eigenvalues by their absolute values, so that a Newton step is an ascent step."""
    scaled = scale_by_metric(matrices, metric)
    if (is_indefinite := ~has_eigenvalues_above(scaled, 0.0)).any():
        values, vectors = eigh(scaled[is_indefinite])
        matrices = matrices.copy()
        reflected = (vectors * abs(values)[:, None]) @ vectors.swapaxes(1, 2)
        matrices[is_indefinite] = scale_by_metric(reflected, 1 / metric[is_indefinite])
    return matrices


def compute_pseudoinverse(matrices: Floats, metric: Floats, is_fixed: Bools) -> Floats:
    """Return the inverse on the curved, free directions, and 0 on all others."""
    values, vectors = eigh(decouple_fixed(scale_by_metric(matrices, metric), is_fixed, 0.0))
    is_curved = abs(values) > FLATNESS_TOLERANCE
    reciprocals = np.divide(1, values, out=np.zeros_like(values), where=is_curved)
    return scale_by_metric((vectors * reciprocals[:, None]) @ vectors.swapaxes(1, 2), metric)
