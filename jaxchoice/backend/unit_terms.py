"""An adaptive likelihood's value and derivatives, from one program of each unit's terms.

Compiling the loop over draws costs more than a fit's passes. So the value, the gradient, the outer
scores and the simulation error share one program, and the Hessian is a difference of gradients.
"""

from typing import NamedTuple

import numpy as np

from jaxchoice.arrays import Floats, Ints
from jaxchoice.backend.batch import Batch
from jaxchoice.backend.importance import compute_unit_terms

DIFFERENCE_STEP = 1e-6
"""In units of utility. The relative error of the information is about as large."""
MIN_EIGENVALUE = 1e-4
"""Differences cannot tell a lower eigenvalue of the standardized information from 0."""
MAX_TERM_COUNT = 2**24
"""The number of terms, over all rows, that one pass returns to the host."""


class UnitTerms(NamedTuple):
    """The unweighted terms of n rows."""

    logliks: Floats
    """(n, units)"""
    scores: Floats
    """(n, K, units)"""
    counts: Floats
    weights: Floats
    """(n, units) each."""


def evaluate_terms(batch: Batch, points: Floats, rows: Ints, stream: int = 0) -> UnitTerms:
    """Return the terms at `points` (n, K). Each `stream` other than 0 has independent draws."""
    terms = batch.evaluate_rows_per_unit(compute_unit_terms, points, rows, stream)
    scores = terms[:, 3 + batch.problem.positions]
    return UnitTerms(terms[:, 0], scores, terms[:, 1], terms[:, 2])


def _split_rows(batch: Batch, row_count: int) -> list[slice]:
    """Return slices of rows whose terms are within `MAX_TERM_COUNT`."""
    step = max(
        1, MAX_TERM_COUNT // (batch.blocks.unit_count * batch.problem.kernel.coefficient_count)
    )
    return [slice(start, start + step) for start in range(0, row_count, step)]


def sum_terms(batch: Batch, points: Floats, rows: Ints) -> tuple[Floats, Floats]:
    """Return the log-likelihoods (n,) and their gradients (n, K)."""
    values = np.zeros(len(points))
    gradients = np.zeros(points.shape)
    for span in _split_rows(batch, len(points)):
        terms = evaluate_terms(batch, points[span], rows[span])
        weights = terms.counts * terms.weights
        values[span] = np.einsum("ru,ru->r", terms.logliks, weights)
        gradients[span] = np.einsum("rku,ru->rk", terms.scores, weights)
    return values, gradients


def sum_outer_scores(batch: Batch, points: Floats, rows: Ints, power: int) -> Floats:
    """Return Σ count · weight^power · s s′ (n, K, K) over the units' scores s."""
    matrices = []
    for span in _split_rows(batch, len(points)):
        terms = evaluate_terms(batch, points[span], rows[span])
        weighted = terms.scores * (terms.counts * terms.weights**power)[:, None]
        matrices.append(weighted @ terms.scores.swapaxes(1, 2))
    return np.concatenate(matrices)


def difference_information(
    batch: Batch, points: Floats, rows: Ints, gradients: Floats
) -> Floats | None:
    """Return minus the Hessians (n, K, K); None if one is so near singular as to need autodiff."""
    problem = batch.problem
    steps = DIFFERENCE_STEP * np.maximum(1 / problem.scale, 0.01 * abs(points))
    steps = np.where(points + steps > problem.upper, -steps, steps)
    information = np.empty((*points.shape, points.shape[1]))
    for k, unit_vector in enumerate(np.eye(points.shape[1])):
        shifted_gradients = sum_terms(batch, points + steps * unit_vector, rows)[1]
        information[:, k] = (gradients - shifted_gradients) / steps[:, k, None]
    information = (information + information.swapaxes(1, 2)) / 2
    roots = np.sqrt(abs(np.diagonal(information, axis1=1, axis2=2)))
    relative_roots = roots * abs(steps)
    if not (relative_roots > 1e-4 * relative_roots.max(axis=1, keepdims=True, initial=0.0)).all():
        return None
    eigenvalues = np.linalg.eigvalsh(np.nan_to_num(information / roots[:, None] / roots[..., None]))
    return information if (abs(eigenvalues) > MIN_EIGENVALUE).all() else None
