"""The longer search of `HitRate(search=True)`: simulated annealing with exact line searches.

Along a line each task is a hit on one interval, so sorting the endpoints gives every count.
"""

import numpy as np

from jaxchoice.arrays import Floats
from jaxchoice.optimize.margins import Margins
from jaxchoice.threads import map_in_threads

CHAIN_GROUP_COUNT = 4
CHAINS_PER_GROUP = 8
ANNEALING_STEP_COUNT = 1_500
TEMPERATURE_RANGE = (1.0, 0.12)
"""The first and last temperature, in tasks."""


def search_by_annealing(margins: Margins, start: Floats, seed: int) -> Floats:
    """Return each chain's best point (chains, r) for whitened `margins`."""
    weights = margins.weights / margins.weights.mean()

    def run_group(group_index: int) -> Floats:
        """Run one group of chains with a separate random stream."""
        return _run_chains(margins.slopes, weights, start, [seed, group_index])

    return np.concatenate(list(map_in_threads(run_group, range(CHAIN_GROUP_COUNT))))


def _run_chains(slopes: Floats, weights: Floats, start: Floats, seed: list[int]) -> Floats:
    """Run hit-and-run chains on the unit sphere; return each chain's best point.

    Each step draws a point on a random great circle, with density exp(hits / temperature).
    """
    rng = np.random.default_rng(seed)
    parameter_count, _, task_count = slopes.shape
    chains = np.arange(CHAINS_PER_GROUP)
    points = np.tile(start / np.linalg.norm(start), (CHAINS_PER_GROUP, 1))
    best_points = points.copy()
    best_hits = np.full(CHAINS_PER_GROUP, -np.inf)
    boost = max(1.0, np.sqrt(task_count / 200)) ** np.linspace(1, 0, ANNEALING_STEP_COUNT)
    for temperature in np.geomspace(*TEMPERATURE_RANGE, ANNEALING_STEP_COUNT) * boost:
        directions = rng.standard_normal((CHAINS_PER_GROUP, parameter_count))
        directions -= points * (points * directions).sum(axis=1, keepdims=True)
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        edges, hits = _count_hits_along_lines(slopes, weights, points, directions)
        widths = np.diff(edges, axis=1)
        hits[widths < 1e-12] = -np.inf
        peak_indices = hits.argmax(axis=1)
        peak_hits = hits[chains, peak_indices]
        is_improved = peak_hits > best_hits + 1e-9
        midpoints = edges[chains, peak_indices] + widths[chains, peak_indices] / 2
        best_points[is_improved] = (points + midpoints[:, None] * directions)[is_improved]
        best_hits[is_improved] = peak_hits[is_improved]
        log_densities = np.maximum((hits - peak_hits[:, None]) / temperature, -50)
        cumulative = (widths * np.exp(log_densities)).cumsum(axis=1)
        indices = (cumulative < rng.random((CHAINS_PER_GROUP, 1)) * cumulative[:, -1:]).sum(axis=1)
        offsets = edges[chains, indices] + rng.random(CHAINS_PER_GROUP) * widths[chains, indices]
        points += offsets[:, None] * directions
        points /= np.linalg.norm(points, axis=1, keepdims=True)
    return best_points


def _count_hits_along_lines(
    slopes: Floats, weights: Floats, points: Floats, directions: Floats
) -> tuple[Floats, Floats]:
    """Return sorted breakpoints t in [−1, 1] of point + t · direction, and the hits between."""
    parameter_count, _, task_count = slopes.shape
    matrix = slopes.reshape(parameter_count, -1)
    margins = (points @ matrix).reshape(len(points), -1, task_count)
    rates = (directions @ matrix).reshape(margins.shape)
    with np.errstate(all="ignore"):
        roots = -margins / rates
    lower = np.where(rates > 0, roots, -1.0).max(axis=1).clip(-1.0, 1.0)
    upper = np.where(rates < 0, roots, 1.0).min(axis=1).clip(-1.0, 1.0)
    endpoints = np.empty((len(points), 2 * task_count + 2))
    endpoints[:, :task_count] = lower
    endpoints[:, task_count:-2] = upper
    endpoints[:, -2:] = (-1.0, 1.0)
    changes = np.zeros_like(endpoints)
    changes[:, :task_count] = (lower < upper) * weights
    changes[:, task_count:-2] = -changes[:, :task_count]
    order = endpoints.argsort(axis=1)
    hits = np.take_along_axis(changes, order, axis=1).cumsum(axis=1)[:, :-1]
    return np.take_along_axis(endpoints, order, axis=1), hits
