"""The default global search for the most hits: a population that climbs a smoothed hit count.

Each chain takes noisy gradient steps with momentum on the unit sphere while the bandwidth of the
smoothing shrinks, and the best chains periodically replace the worst. A step is two small matrix
products, so a search costs less than the continuation that precedes it.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from jaxchoice.arrays import AnyArray, Floats
from jaxchoice.optimize.margins import Margins
from jaxchoice.threads import map_in_threads

POPULATION_SIZE = 16
REPLACED_COUNT = 4
REPLACEMENT_INTERVAL = 10
STEP_COUNT_RANGE = (96, 320)
"""Within this range there is one step for every two tasks."""
INITIAL_SPREAD = 0.7
INITIAL_BANDWIDTH = 0.2
"""In standard deviations of a margin. The final bandwidth is 1 / tasks."""
STEP_SIZE = 0.5
"""The length of the gradient step and of the noise, in bandwidths."""
MOMENTUM = 0.85
MAX_GROUP_ELEMENTS = 2**17
"""Problems of one shape run together while their chains' margins fit the cache."""


def search_by_population(
    problems: Sequence[Margins], starts: Sequence[Floats], seed: int
) -> list[Floats]:
    """Return each chain's best point (chains, r) for each of the whitened `problems`.

    `starts` have length 1. A problem's result does not depend on the other problems.
    """
    padded = [problem.pad_tasks() for problem in problems]
    indices_by_shape = defaultdict(list)
    for index, (slopes, _) in enumerate(padded):
        indices_by_shape[slopes.shape].append(index)
    groups = []
    for (_, rival_count, task_count), indices in indices_by_shape.items():
        size = max(MAX_GROUP_ELEMENTS // (POPULATION_SIZE * rival_count * task_count), 1)
        groups += [indices[start : start + size] for start in range(0, len(indices), size)]

    def run_group(indices: list[int]) -> Floats:
        """Run problems of one shape. Rounded inputs keep a solver's error from growing."""
        slopes = np.array([padded[k][0] for k in indices], np.float32)
        weights = np.array([padded[k][1] / padded[k][1].max() for k in indices], np.float32)
        centers = np.array([starts[k].round(2) for k in indices], np.float32)
        return _run_chains(slopes, weights[:, None], centers[:, None], seed).astype(float)

    results = zip(groups, map_in_threads(run_group, groups), strict=True)
    by_index = {k: x for group, points in results for k, x in zip(group, points, strict=True)}
    return [by_index[index] for index in range(len(problems))]


def _run_chains(slopes: AnyArray, weights: AnyArray, centers: AnyArray, seed: int) -> AnyArray:
    """Return the best points (n, chains, r), for `slopes` (n, r, rivals, tasks), best first."""
    problem_count, rank, rival_count, task_count = slopes.shape
    matrix = slopes.reshape(problem_count, rank, -1)
    is_padding = (slopes == slopes[:, :, :1]).all(axis=1, keepdims=True)
    is_padding[:, :, 0] = False
    weighted = np.where(is_padding, 0, slopes * weights[:, None]).reshape(matrix.shape)
    weighted = np.ascontiguousarray(weighted.swapaxes(1, 2))
    step_count = int(np.clip(task_count // 2, *STEP_COUNT_RANGE))
    bandwidths = np.geomspace(INITIAL_BANDWIDTH, 1 / task_count, step_count) / np.sqrt(rank)
    shape = (step_count + 1, POPULATION_SIZE, rank)
    noise = np.random.default_rng(seed).standard_normal(shape, np.float32) / np.float32(rank**0.5)
    points = _normalize_vectors(centers + INITIAL_SPREAD * noise[-1])
    velocities = np.zeros_like(points)
    best_points = points.copy()
    best_hits = np.full(points.shape[:2], -1, np.float32)
    fitness = np.zeros_like(best_hits)
    rows = np.arange(problem_count)[:, None]
    for step, bandwidth in enumerate(bandwidths.tolist()):
        margins = ((points / bandwidth) @ matrix).reshape(*fitness.shape, rival_count, task_count)
        smallest = margins.min(axis=2)
        # A hit needs a margin above the rounding error of float32.
        is_hit = (smallest > 1e-6 / bandwidth).astype(np.float32)
        hits = (is_hit @ weights.swapaxes(1, 2))[..., 0]
        np.copyto(best_points, points, where=(hits > best_hits)[..., None])
        np.maximum(best_hits, hits, out=best_hits)
        densities = np.square(1 / (1 + np.square(smallest)))
        margins[...] = margins == smallest[:, :, None]
        margins *= densities[:, :, None]
        gradients = margins.reshape(*fitness.shape, -1) @ weighted
        gradients -= points * (gradients * points).sum(axis=2, keepdims=True)
        velocities *= MOMENTUM
        velocities += STEP_SIZE * bandwidth * (_normalize_vectors(gradients) + noise[step])
        points = _normalize_vectors(points + velocities)
        fitness = 0.8 * fitness + hits
        if (step + 1) % REPLACEMENT_INTERVAL == 0:
            order = np.argsort(-fitness, axis=1, kind="stable")
            for values in (points, velocities, fitness):
                values[rows, order[:, -REPLACED_COUNT:]] = values[rows, order[:, :REPLACED_COUNT]]
    return np.asarray(best_points[rows, np.argsort(-best_hits, axis=1, kind="stable")])


def _normalize_vectors(vectors: AnyArray) -> AnyArray:
    """Scale `vectors` to length 1 along the last axis; 0 stays 0."""
    return np.asarray(vectors / (np.sqrt(np.square(vectors).sum(axis=-1, keepdims=True)) + 1e-20))
