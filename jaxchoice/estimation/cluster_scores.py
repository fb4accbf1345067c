"""Scores summed by cluster, one slice of clusters at a time, and their covariance."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.arrays import Floats, Ints
from jaxchoice.backend import quantities
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.core.array_keys import ATTRIBUTES, VARIABLES
from jaxchoice.core.family import Block
from jaxchoice.core.kernel import Kernel
from jaxchoice.core.unit_map import UnitMap
from jaxchoice.data.sample import Sample
from jaxchoice.threads import map_in_threads

UNITS_PER_CALL = 8_192
"""In one slice of clusters: enough to amortize the call, and few enough to fit the CPU cache."""
MAX_BATCH_SCORES = 2**21
"""The units' scores, over all rows and parameters, that are held at once for a batch of rows."""
DESIGN_ORDERS: tuple[tuple[str, Literal["C", "F"]], ...] = ((ATTRIBUTES, "C"), (VARIABLES, "F"))
"""The memory order of each design array. A sparse product needs each unit's variables adjacent."""


def _compute_slopes(kernel: Kernel, coefficients: Array, _: Array, block: Block) -> Array:
    """Return (slots + auxiliary parameters, units): each unit's log-likelihood derivatives."""
    return jnp.concatenate(quantities.compute_unit_gradients(kernel, coefficients, block))


def _compute_unit_weights(unit_map: UnitMap, objective: BatchedObjective) -> Floats:
    """Return (rows or 1, units): the weight of each unit's score in one copy of its cluster."""
    arrays = objective.problem.arrays
    row_arrays = objective.batch.row_arrays
    frequencies = 1.0 if unit_map.is_by_person else unit_map.sample.clusters.within
    weights = np.asarray(arrays["weight"]) * frequencies
    if "count" in row_arrays:
        weights = weights * row_arrays["count"][objective.rows] / arrays["count"]
    return np.atleast_2d(weights)


def compute_cluster_meats(
    unit_map: UnitMap,
    objective: BatchedObjective,
    points: Floats,
    corrections: Floats | None = None,
) -> Floats:
    """Return (R, K, K): the between-cluster covariance of each row's score at its point.

    The `corrections` (units, K) of a two-step estimate are for a single row.
    """
    from scipy.sparse import csr_array

    sample = unit_map.sample
    problem = objective.problem
    step = MAX_BATCH_SCORES // (problem.unit_count * problem.kernel.coefficient_count)
    if min(step, len(points)) < 2:
        rows = (
            ClusterScores(unit_map, objective[np.array([r])], x, corrections)
            for r, x in enumerate(points)
        )
        return np.stack([compute_between_cluster_covariance(sample, scores) for scores in rows])
    unit_clusters = unit_map.to_unit_values(sample.clusters.of_task, "The cluster")
    entries = (np.ones(problem.unit_count), (unit_clusters, np.arange(problem.unit_count)))
    membership = csr_array(entries, (len(sample.clusters.copies), problem.unit_count))
    meats = []
    for indices in np.split(np.arange(len(points)), range(step, len(points), step)):
        subset = objective[indices]
        scores = subset.batch.evaluate_rows_per_unit(
            quantities.compute_scores, points[indices], subset.rows
        )
        scores = scores[:, problem.positions] * _compute_unit_weights(unit_map, subset)[:, None]
        totals = membership @ scores.reshape(-1, problem.unit_count).T
        totals = totals.reshape(-1, *scores.shape[:2])
        meats.append(compute_between_cluster_covariance(sample, totals.__getitem__))
    return np.concatenate(meats)


class ClusterScores:
    """A function from a slice of clusters to (clusters, K), the score of one copy of each.

    Only the derivatives by the linear predictor leave the device. The design is applied while
    summing, so the (units, K) scores are never materialized.
    """

    def __init__(
        self,
        unit_map: UnitMap,
        objective: BatchedObjective,
        point: Floats,
        corrections: Floats | None = None,
    ) -> None:
        """Evaluate the first row of `objective` at `point` (K,); add `corrections` (units, K)."""
        self.corrections = corrections
        self.problem = objective.problem
        clusters = unit_map.sample.clusters
        row = int(objective.rows[0])
        self.weights = _compute_unit_weights(unit_map, objective)[0]
        slopes = objective.batch.evaluate_per_unit(_compute_slopes, point, row)
        slot_count = self.problem.kernel.slot_count
        self.predictor_slopes, self.auxiliary_slopes = np.split(slopes, [slot_count])
        unit_clusters = unit_map.to_unit_values(clusters.of_task, "The cluster")
        is_sorted = np.all(unit_clusters[1:] >= unit_clusters[:-1])
        self.unit_order = None if is_sorted else np.argsort(unit_clusters, kind="stable")
        cluster_sizes = np.bincount(unit_clusters, minlength=len(clusters.copies))
        self.cluster_offsets = np.append(0, cluster_sizes.cumsum())

    def __call__(self, clusters: slice) -> Floats:
        """Return the scores (clusters, K) of a slice of clusters."""
        from scipy.sparse import csr_array

        kernel = self.problem.kernel
        arrays = self.problem.arrays
        offsets = self.cluster_offsets[clusters.start : clusters.stop + 1]
        span = slice(offsets[0], offsets[-1])
        units = span if self.unit_order is None else self.unit_order[span]
        weights = self.weights[units]
        slopes = self.predictor_slopes[:, units]
        column_indices = np.arange(len(weights), dtype=np.int32)
        row_offsets = (offsets - offsets[0]).astype(np.int32)
        shape = (len(offsets) - 1, len(weights))

        def sum_by_cluster(factors: Floats, unit_values: Floats) -> Any:
            return csr_array((factors, column_indices, row_offsets), shape) @ unit_values

        design = {
            name: np.array([x[..., units] for x in arrays[name]]).astype(
                float, order=order, copy=False
            )
            for name, order in DESIGN_ORDERS
            if name in arrays
        }
        pairs = kernel.factor_scores(design, slopes, self.auxiliary_slopes[:, units])
        parts = [sum_by_cluster(weights * x, right.T) for left, right in pairs for x in left]
        totals = np.hstack(parts).take(self.problem.positions, axis=1)
        if self.corrections is not None:
            totals += sum_by_cluster(weights, self.corrections[units])
        return totals


def compute_between_cluster_covariance(
    sample: Sample, compute_totals: Callable[[slice], Floats]
) -> Floats:
    """Return the covariance (..., K, K) of the sum of totals (clusters, ..., K), within strata."""
    from scipy.sparse import csr_array

    stratum_sizes = sample.clusters.sizes
    copies = sample.clusters.copies
    strata = sample.clusters.stratum
    has_variance = stratum_sizes > 1
    corrections = stratum_sizes / np.maximum(stratum_sizes - 1, 1)
    root_weights = np.sqrt(copies * np.where(has_variance, corrections, 0.0)[strata])

    def compute_moments(span: slice) -> tuple[Floats, Ints, Floats]:
        """Return the weighted outer products, the strata and the stratum sums of `span`."""
        totals = compute_totals(span)
        span_strata, codes = np.unique(strata[span], return_inverse=True)
        membership = csr_array((copies[span], (codes, np.arange(len(codes)))))
        span_sums = (membership @ totals.reshape(len(totals), -1)).reshape(-1, *totals.shape[1:])
        return _sum_outer_products(totals, root_weights[span]), span_strata, span_sums

    step = max(1, UNITS_PER_CALL * len(copies) // max(sample.size, len(copies)))
    spans = [slice(*limits) for limits in pairwise([*range(0, len(copies), step), len(copies)])]
    meat = np.zeros(())
    stratum_sums = None
    for products, span_strata, span_sums in map_in_threads(compute_moments, spans):
        if stratum_sums is None:
            stratum_sums = np.zeros((len(stratum_sizes), *span_sums.shape[1:]))
        meat = meat + products
        stratum_sums[span_strata] += span_sums
    assert stratum_sums is not None
    scales = 1 / np.sqrt(stratum_sizes[has_variance] - 1)
    meat = meat - _sum_outer_products(stratum_sums[has_variance], scales)
    if sample.lonely == "centre":
        overall_mean = stratum_sums.sum(axis=0) / stratum_sizes.sum()
        deviations = stratum_sums[stratum_sizes == 1] - overall_mean
        meat += _sum_outer_products(deviations, np.ones(len(deviations)))
    return meat


def _sum_outer_products(vectors: Floats, scales: Floats) -> Floats:
    """Return (..., K, K): the sum of the outer products of `vectors` (n, ..., K) times `scales`."""
    scaled = np.moveaxis(vectors, 0, -2) * scales[:, None]
    return np.asarray(scaled.swapaxes(-1, -2) @ scaled)
