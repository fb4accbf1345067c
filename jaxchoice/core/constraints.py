"""Linear constraints on named parameters, and the region of points that satisfy them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

import numpy as np

from jaxchoice.arrays import Bools, Floats, Ints

Relation: TypeAlias = Literal["=", "<=", ">="]

SLACK_TOLERANCE = 1e-10
"""A constraint is active if its slack is at most this share of the magnitude of its terms."""
MIN_TERM_MAGNITUDE = 1e-3
"""In units of utility. It gives the tolerance a floor where all of the terms are near 0."""


@dataclass(frozen=True)
class Constraint:
    """Σ weight · parameter, in `relation` to `limit`."""

    label: str
    weights: Mapping[str, float]
    """By parameter name; none is 0."""
    relation: Relation
    limit: float


@dataclass(frozen=True, eq=False)
class FeasibleRegion:
    """The points θ (K,) with `matrix` · θ ≥ `limits`, and equality in the rows of `is_equality`."""

    matrix: Floats
    """(M, K)."""
    limits: Floats
    is_equality: Bools
    scale: Floats
    """(K,): the change of a utility per unit of each parameter."""

    @classmethod
    def from_constraints(
        cls,
        constraints: Sequence[Constraint],
        scale_by_name: Mapping[str, float],
        fixed_values: Mapping[str, float],
    ) -> Self:
        """Build a row for each constraint, and a column for each name in `scale_by_name`."""
        index_by_name = {name: index for index, name in enumerate(scale_by_name)}
        matrix = np.zeros((len(constraints), len(index_by_name)))
        limits = np.array([x.limit for x in constraints], dtype=float)
        for row, constraint in enumerate(constraints):
            for name, weight in constraint.weights.items():
                if name in index_by_name:
                    matrix[row, index_by_name[name]] = weight
                else:
                    limits[row] -= weight * fixed_values[name]
        signs = np.array([-1.0 if x.relation == "<=" else 1.0 for x in constraints])
        is_equality = np.array([x.relation == "=" for x in constraints], dtype=bool)
        scale = np.array([x or 1.0 for x in scale_by_name.values()], dtype=float)
        return cls(matrix * signs[:, None], limits * signs, is_equality, scale)

    @property
    def equality_rank(self) -> int:
        """The number of independent equalities."""
        rows = normalize_rows(self.matrix[self.is_equality])
        return int(np.linalg.matrix_rank(rows)) if rows.size else 0

    def compute_slack(self, points: Floats) -> Floats:
        """Return (..., M): `matrix` · θ − `limits`, with 0 where that is within rounding error."""
        slack = points @ self.matrix.T - self.limits
        magnitudes = (abs(points) + MIN_TERM_MAGNITUDE / self.scale) @ abs(self.matrix.T)
        return np.where(abs(slack) <= SLACK_TOLERANCE * (magnitudes + abs(self.limits)), 0.0, slack)

    def find_active(self, points: Floats) -> Bools:
        """Return (..., M): the equalities, and the inequalities without slack at `points`."""
        return np.asarray(self.is_equality | (self.compute_slack(points) <= 0))

    def find_violated(self, points: Floats) -> Bools:
        """Return (..., M): the constraints that `points` (..., K) do not satisfy."""
        slack = self.compute_slack(points)
        return np.where(self.is_equality, slack != 0, slack < 0)

    def project_point(self, point: Floats, lower: Floats, upper: Floats) -> Floats | None:
        """Return the feasible point within the bounds that is nearest to `point`, if one exists."""
        # The utility's units give the better start; unit scales are better conditioned.
        for scale in (self.scale, np.ones_like(self.scale)):
            nearest, _ = self._solve_least_distance(point, lower, upper, scale)
            if not self.find_violated(nearest).any():
                return nearest
        return None

    def find_conflict(self, lower: Floats, upper: Floats) -> tuple[Ints, Ints]:
        """Return the indices of the constraints and of the bounds that admit no point together."""
        origin = np.clip(0.0, lower, upper)
        _, sources = self._solve_least_distance(origin, lower, upper, np.ones_like(origin))
        row_count = len(self.limits)
        return sources[sources < row_count], sources[sources >= row_count] - row_count

    def _solve_least_distance(
        self, point: Floats, lower: Floats, upper: Floats, scale: Floats
    ) -> tuple[Floats, Ints]:
        """Return the nearest point, and the indices of its binding constraints and then bounds.

        This is least-distance programming (Lawson and Hanson 1974, chapter 23). If the region is
        empty, the indices are those of a contradictory subset.
        """
        from scipy.optimize import nnls

        row_count, size = self.matrix.shape
        is_used = np.asarray(self.matrix.any(axis=0))
        identity = np.eye(size)
        rows = np.vstack([self.matrix, -self.matrix, identity, -identity])
        negated_limits = np.where(self.is_equality, -self.limits, -np.inf)
        limits = np.concatenate([self.limits, negated_limits, lower, -upper])
        sources = np.concatenate([*[np.arange(row_count)] * 2, *[row_count + np.arange(size)] * 2])
        is_kept = np.isfinite(limits) & rows[:, is_used].any(axis=1)
        if not is_kept.any():
            return point, sources[:0]
        scaled = rows[is_kept][:, is_used] / scale[is_used]
        norms = np.linalg.norm(scaled, axis=1)
        scaled = scaled / norms[:, None]
        violations = (limits[is_kept] - rows[is_kept] @ point) / norms
        system = np.vstack([scaled.T, violations / max(violations.max(), 1e-100)])
        multipliers = nnls(system, np.eye(len(system))[-1], maxiter=30 * len(scaled))[0]
        is_binding = multipliers > 1e-12 * multipliers.max()
        nearest = point.copy()
        shift = np.linalg.lstsq(scaled[is_binding], violations[is_binding], rcond=None)[0]
        nearest[is_used] += shift / scale[is_used]
        return nearest.clip(lower, upper), np.unique(sources[is_kept][is_binding])


def normalize_rows(matrix: Floats) -> Floats:
    """Scale each row of `matrix` (..., M, K) to length 1, leaving rows of zeros."""
    return np.asarray(matrix / np.linalg.norm(matrix, axis=-1, keepdims=True).clip(1e-300))
