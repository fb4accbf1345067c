"""The maximum score of `Margins`, with a proof, by branch and bound.

A score depends only on a point's direction, so the boxes cover the faces of the cube [−1, 1]ʳ. A
box's upper bound is the weight of the tasks whose margins can each be nonnegative in it.

Splitting never separates hyperplanes that share a subspace, as those of discrete attributes do. If
a box's undecided margins have a rank below r, their own maximum, found by recursion, bounds them.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, cast

import numpy as np

from jaxchoice.arrays import Bools, Floats, Ints
from jaxchoice.backend.compilation import call_compiled
from jaxchoice.backend.devices import Devices
from jaxchoice.optimize.margins import MARGIN_TOLERANCE, Margins
from jaxchoice.optimize.solution import RowIndexed

BATCH_ELEMENTS = {"cpu": 2**18, "gpu": 2**25}
"""The number of margins, over all boxes, that one call evaluates."""
MAX_BATCH_SIZE = {"cpu": 2**11, "gpu": 2**16}
MAX_DEFERRED_ELEMENTS = 2**23
"""Above this many coordinates of deferred boxes, a sweep repeats the previous one's work."""
GAP_RATIO = 0.7
"""Each sweep reduces the gap between the bound and the best score to this share."""
RECURSION_SHARE = 0.05
INITIAL_RECURSION_BUDGET = 200_000
"""Recursion may evaluate this many boxes, plus that share of those that its caller evaluates."""
MAX_SUBPROBLEM_RANK = 6
MAX_SUBPROBLEM_COST = 20_000
"""A subproblem that needs more boxes is about as hard as its caller, and returns a looser bound."""
CALL_COST = 100
"""The fixed cost of a batch or of a rank test, in boxes."""


@dataclass(eq=False)
class Boxes(RowIndexed):
    """n boxes, each with an upper bound on the score within it."""

    centers: Floats
    half_widths: Floats
    bounds: Floats
    stall_counts: Ints
    """The number of splits since the bound last fell."""

    def __len__(self) -> int:
        """Return n."""
        return len(self.bounds)

    @classmethod
    def concatenate(cls, parts: Sequence["Boxes"]) -> "Boxes":
        """Join the boxes of `parts`."""
        return cls(*(np.concatenate([getattr(x, y.name) for x in parts]) for y in fields(cls)))

    def split(self) -> "Boxes":
        """Bisect each box along its widest axis. Both halves inherit its bound."""
        halves = Boxes.concatenate([self, self])
        index = (np.arange(len(halves)), np.tile(self.half_widths.argmax(axis=1), 2))
        halves.half_widths[index] /= 2
        halves.centers[index] += np.repeat([-1.0, 1.0], len(self)) * halves.half_widths[index]
        return halves


def _bound_scores(slopes: Any, weights: Any, centers: Any, half_widths: Any) -> tuple[Any, Any]:
    """Return each box's hits at its center and their upper bound, for NumPy or JAX arrays."""
    matrix = slopes.reshape(len(slopes), -1)
    margins = (centers @ matrix).reshape(-1, *slopes.shape[1:])
    largest = margins + (half_widths @ abs(matrix)).reshape(margins.shape)
    lower = ((margins.min(axis=1) > MARGIN_TOLERANCE) * weights).sum(axis=1)
    return lower, ((largest.min(axis=1) >= -MARGIN_TOLERANCE) * weights).sum(axis=1)


def _compile_bounds(margins: Margins, device: Devices, batch_size: int) -> Callable[..., Any]:
    """Return `_bound_scores` of up to `batch_size` boxes, evaluated on `device`."""
    arrays = device.transfer(margins.pad_tasks())

    def bound_on_device(*boxes: Floats) -> list[Floats]:
        """Pad the boxes to one shape, so that one program serves every call."""
        padded = (x.take(np.arange(batch_size), axis=0, mode="clip") for x in boxes)
        results = call_compiled(_bound_scores, (), *arrays, *padded, platform=device.platform)
        return [np.asarray(x)[: len(boxes[0])] for x in results]

    return bound_on_device


class BranchAndBound:
    """Maximizes the score of whitened `margins` until `deadline`, a value of `time.monotonic`.

    `score` is one that is known to be attainable, and `point` stays None unless it is exceeded.
    Without a `device`, boxes are evaluated by NumPy, which suits the small recursive problems.
    """

    def __init__(
        self, margins: Margins, score: float, deadline: float, device: Devices | None = None
    ) -> None:
        self.margins = margins
        self.score = score
        self.point: Floats | None = None
        self.deadline = deadline
        self.rank = len(margins.slopes)
        self.bound = margins.constant + float(margins.weights.sum())
        self._rounding_error = 1e-13 * abs(self.bound)
        platform = "cpu" if device is None else device.platform
        exponent = (BATCH_ELEMENTS[platform] // max(margins.is_rival.size, 1)).bit_length()
        self._batch_size = min(max(2**exponent, 2 * self.rank), MAX_BATCH_SIZE[platform])
        self._bound_scores: Callable[..., Any] = partial(
            _bound_scores, margins.slopes, margins.weights
        )
        if device is not None:
            self._bound_scores = _compile_bounds(margins, device, self._batch_size)
        self.cost = 0.0
        """The number of boxes evaluated, including those of recursion."""
        self.max_cost = np.inf
        self._recursion_budget: float = INITIAL_RECURSION_BUDGET
        self._subproblems: dict[bytes, tuple[float, Floats, Floats] | None] = {}

    def run(self) -> "BranchAndBound":
        """Lower `bound` by sweeps until it equals `score` or the deadline passes."""
        mean_slope = self.margins.matrix.sum(axis=1)
        self._try_points(np.stack([mean_slope, np.zeros(self.rank)]))
        axes = np.concatenate([np.eye(self.rank), -np.eye(self.rank)])
        frontier = Boxes(
            axes, 1 - abs(axes), np.full(len(axes), self.bound), np.zeros(len(axes), int)
        )
        while self.bound > self.score + self._rounding_error and not self._is_timed_out():
            gap = GAP_RATIO * (self.bound - self.score)
            is_last = gap < self.margins.weights.min() / 2
            frontier = self._sweep(frontier, self.score + (0.0 if is_last else gap))
        self.bound = max(self.bound, self.score)
        return self

    def _is_timed_out(self) -> bool:
        """Whether the deadline has passed, or `cost` exceeds `max_cost`."""
        return self.cost > self.max_cost or time.monotonic() > self.deadline

    def _sweep(self, frontier: Boxes, threshold: float) -> Boxes:
        """Split boxes depth first until no bound exceeds `threshold`; return the next frontier."""
        stack: list[Boxes] = []
        deferred: list[Boxes] = []
        deferred_count = 0
        largest_deferred = -np.inf
        boxes = frontier
        while True:
            boxes = boxes[boxes.bounds > self.score + self._rounding_error]
            is_deferred = boxes.bounds <= threshold
            largest_deferred = boxes.bounds.max(where=is_deferred, initial=largest_deferred)
            deferred_count += int(is_deferred.sum())
            if is_stored := deferred_count * self.rank <= MAX_DEFERRED_ELEMENTS:
                deferred.append(boxes[is_deferred])
            if not is_deferred.all():
                stack.append(boxes[~is_deferred])
            if not stack or self._is_timed_out():
                break
            boxes = self._evaluate_boxes(self._pop_batch(stack).split())
        self.bound = min(self.bound, max([largest_deferred, *(x.bounds.max() for x in stack)]))
        return Boxes.concatenate(deferred) if is_stored else frontier

    def _pop_batch(self, stack: list[Boxes]) -> Boxes:
        """Remove from the top of `stack` the boxes whose halves fill one batch."""
        parts = []
        remaining = self._batch_size // 2
        while stack and remaining:
            top = stack.pop()
            if len(top) > remaining:
                stack.append(top[np.s_[:-remaining]])
                top = top[np.s_[-remaining:]]
            parts.append(top)
            remaining -= len(top)
        return Boxes.concatenate(parts)

    def _evaluate_boxes(self, boxes: Boxes) -> Boxes:
        """Try the centers of `boxes`, and return those above the tolerance with new bounds."""
        constant = self.margins.constant
        self.cost += len(boxes) + CALL_COST
        self._recursion_budget += RECURSION_SHARE * (len(boxes) + CALL_COST)
        scores, bounds = self._bound_scores(boxes.centers, boxes.half_widths)
        if constant + scores.max() > self.score + self._rounding_error:
            self._try_points(boxes.centers[[scores.argmax()]])
        bounds = np.minimum(constant + bounds, boxes.bounds)
        is_stalled = bounds > boxes.bounds - self._rounding_error
        boxes.stall_counts = (boxes.stall_counts + 1) * is_stalled
        boxes.bounds = bounds
        boxes = cast(Boxes, boxes[bounds > self.score + self._rounding_error])
        is_narrow = boxes.half_widths.max(axis=1) < MARGIN_TOLERANCE
        is_stalled = (boxes.stall_counts >= 2 * self.rank - 2) & (self._recursion_budget > 0)
        if (rows := np.flatnonzero(is_narrow | is_stalled)).size:
            boxes.bounds[rows] = self._bound_by_recursion(boxes[rows])
            boxes.stall_counts[rows] = self.rank - 1
        boxes.bounds[is_narrow] = -np.inf
        return boxes

    def _try_points(self, points: Floats) -> None:
        """Keep the best of `points` (n, r), if it exceeds `score`."""
        points = points / abs(points).max(axis=1, keepdims=True).clip(1e-300)
        scores = self.margins.compute_scores(points)
        if scores.max() > self.score + self._rounding_error:
            self.score = float(scores.max())
            self.point = points[scores.argmax()]

    def _bound_by_recursion(self, boxes: Boxes) -> Floats:
        """Return the bounds of `boxes`, lowered where their undecided margins lack full rank."""
        margins = self.margins
        values = margins.evaluate(boxes.centers)
        radii = (boxes.half_widths @ abs(margins.matrix)).reshape(values.shape)
        is_possible = (values + radii).min(axis=1) >= -MARGIN_TOLERANCE
        is_undecided = (values - radii <= MARGIN_TOLERANCE) & margins.is_rival
        is_undecided &= is_possible[:, None]
        certain = margins.constant + (is_possible & ~is_undecided.any(axis=1)) @ margins.weights
        bounds = boxes.bounds.copy()
        for row, mask in enumerate(np.packbits(is_undecided.reshape(len(boxes), -1), axis=1)):
            if self._is_timed_out():
                break
            key = mask.tobytes()
            is_narrow = boxes.half_widths[row].max() < MARGIN_TOLERANCE
            if key not in self._subproblems and (is_narrow or self._recursion_budget > 0):
                self._subproblems[key] = self._solve_subproblem(is_undecided[row])
            if (subproblem := self._subproblems.get(key)) is None:
                continue
            bound, direction, projection = subproblem
            bounds[row] = min(bounds[row], certain[row] + bound)
            if bounds[row] > self.score + self._rounding_error:
                steps = np.array([[1e-2], [1e-4], [1e-6]]) * direction
                self._try_points(boxes.centers[row] @ projection + steps)
        return bounds

    def _solve_subproblem(self, is_undecided: Bools) -> tuple[float, Floats, Floats] | None:
        """Maximize the undecided margins (rivals, tasks) alone; None if their rank is too high.

        Returns their bound, their best direction, and the projection on the subspace where they
        are all 0.
        """
        if not is_undecided.any():
            return 0.0, np.zeros(self.rank), np.eye(self.rank)
        margins = self.margins
        tasks = is_undecided.any(axis=0)
        slopes = margins.slopes[..., tasks] * is_undecided[:, tasks]
        subset = Margins.from_slopes(slopes, margins.weights[tasks], margins.tie_penalties[tasks])
        whitened, whitening = subset.whiten(has_units=False)
        self._recursion_budget -= CALL_COST
        if len(whitening) == self.rank or len(whitening) > MAX_SUBPROBLEM_RANK:
            return None
        result = BranchAndBound(whitened, -np.inf, self.deadline)
        result.max_cost = min(MAX_SUBPROBLEM_COST, self.max_cost - self.cost)
        result.run()
        self.cost += result.cost
        self._recursion_budget -= result.cost
        assert result.point is not None
        direction = result.point @ whitening
        basis = whitening / np.linalg.norm(whitening, axis=1, keepdims=True)
        direction /= max(float(np.linalg.norm(direction)), 1e-300)
        return result.bound, direction, np.eye(self.rank) - basis.T @ basis
