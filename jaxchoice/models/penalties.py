"""Lasso, ridge and elastic-net penalties, on glmnet's scale.

A fit maximizes objective / n − strength · Σ (r · |s·b| + (1 − r) · (s·b)² / 2), where r is
`l1_ratio` and s is the standard deviation of the term that the coefficient b multiplies.
"""

from dataclasses import dataclass, replace
from numbers import Real
from typing import ClassVar, final

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.arrays import Bools, Floats
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.core.family import Block, compute_unit_weights
from jaxchoice.core.kernel import Kernel
from jaxchoice.core.problem import Problem
from jaxchoice.errors import ChoiceError
from jaxchoice.optimize.likelihood import maximize_likelihood


@dataclass(frozen=True)
class Shrinkage:
    """The base class of the penalties, which differ only in `l1_ratio`."""

    strength: float
    l1_ratio: ClassVar[float]

    def __post_init__(self) -> None:
        """Validate the arguments."""
        self._require_range("strength", np.finfo(float).max, "at least 0, such as 0.01")
        self._require_range("l1_ratio", 1.0, "from 0 (ridge) to 1 (lasso)")

    def _require_range(self, name: str, maximum: float, expected: str) -> None:
        """Require the field `name` to be a number from 0 to `maximum`."""
        value = getattr(self, name)
        if (
            isinstance(value, bool)
            or not isinstance(value, Real)
            or not 0 <= float(value) <= maximum
        ):
            raise ChoiceError(f"A penalty's {name} must be a number {expected}, not {value!r}.")

    def apply(self, objective: BatchedObjective) -> BatchedObjective:
        """Return `objective` with `l1` and `l2` set, each row's from that row's weights."""
        return apply_penalty(
            objective, *compute_term_scales(objective), self.strength, self.l1_ratio
        )


@final
@dataclass(frozen=True)
class Lasso(Shrinkage):
    """An L1 penalty, which shrinks coefficients and sets the weakest to exactly 0.

    A fit maximizes loglik / n − strength · Σ |s·b|, where s is the standard deviation of the term
    that the coefficient b multiplies. Constants are not penalized.

    Parameters
    ----------
    strength : float
       At least 0, on the scale of glmnet's lambda. `jc.penalty_path` selects one.

    Raises
    ------
    ChoiceError
       If `strength` is negative or not a finite number.

    Examples
    --------
    >>> fit = jc.Logit("gc + ttme").fit(jc.datasets.travel_mode(), penalty=jc.Lasso(10))
    >>> bool(fit.params["gc"] == 0)
    True
    """

    l1_ratio = 1.0

    def __str__(self) -> str:
        """Return the penalty's label in summaries."""
        return f"lasso {self.strength:.4g}"


@final
@dataclass(frozen=True)
class Ridge(Shrinkage):
    """An L2 penalty, which shrinks coefficients smoothly and stabilizes collinear terms.

    A fit maximizes loglik / n − strength · Σ (s·b)² / 2, with s and b as in `Lasso`.

    Parameters
    ----------
    strength : float
       At least 0, on the scale of glmnet's lambda.

    Raises
    ------
    ChoiceError
       If `strength` is negative or not a finite number.

    Examples
    --------
    >>> print(jc.Ridge(0.01))
    ridge 0.01
    """

    l1_ratio = 0.0

    def __str__(self) -> str:
        """Return the penalty's label in summaries."""
        return f"ridge {self.strength:.4g}"


@final
@dataclass(frozen=True)
class ElasticNet(Shrinkage):
    """A weighted sum of the `Lasso` and `Ridge` penalties.

    A fit maximizes loglik / n − strength · Σ (r · |s·b| + (1 − r) · (s·b)² / 2), with r =
    `l1_ratio`, and s and b as in `Lasso`.

    Parameters
    ----------
    strength : float
       At least 0, on the scale of glmnet's lambda.
    l1_ratio : float, default 0.5
       From 0 (ridge) to 1 (lasso). glmnet calls it alpha.

    Raises
    ------
    ChoiceError
       If an argument is outside its range.

    Examples
    --------
    >>> print(jc.ElasticNet(0.01, l1_ratio=0.8))
    elastic net 0.01 (l1_ratio 0.8)
    """

    l1_ratio: float = 0.5  # type: ignore[misc]

    def __str__(self) -> str:
        """Return the penalty's label in summaries."""
        return f"elastic net {self.strength:.4g} (l1_ratio {self.l1_ratio:g})"


def apply_penalty(
    objective: BatchedObjective,
    total_weights: Floats,
    deviations: Floats,
    strength: float | Floats,
    l1_ratio: float,
) -> BatchedObjective:
    """Penalize `objective` with one strength, or one per row.

    `total_weights` and `deviations` are the results of `compute_term_scales`.
    """
    total_strength = (strength * total_weights)[:, None]
    l1 = total_strength * l1_ratio * deviations if l1_ratio else None
    l2 = total_strength * (1 - l1_ratio) * deviations**2 if l1_ratio < 1 else None
    objective = replace(objective, l1=l1, l2=l2)
    return (
        _profile_dispersion(objective)
        if objective.problem.kernel.family.is_least_squares
        else objective
    )


def _profile_dispersion(objective: BatchedObjective) -> BatchedObjective:
    """Fix sigma at the RMSE of the penalized least-squares solution.

    glmnet penalizes half the mean squared residual, whose optimum does not depend on sigma. So the
    optimum is first found with sigma fixed at its starting value.
    """
    is_sigma = objective.problem.positions == objective.problem.kernel.linear_count

    def fix_sigma(points: Floats) -> BatchedObjective:
        factor = 1 / compute_dispersions(objective, points)[:, None]
        l1, l2 = (None if x is None else x * factor for x in (objective.l1, objective.l2))
        return replace(objective, l1=l1, l2=l2).fix_parameters(is_sigma, points)

    start = np.tile(objective.problem.start, (len(objective), 1))
    rmse = objective.compute_measures(maximize_likelihood(fix_sigma(start))[0].point)["rmse"]
    return fix_sigma(np.maximum(rmse[:, None], 1e-6 * start).clip(objective.lower, objective.upper))


def compute_dispersions(objective: BatchedObjective, points: Floats) -> Floats:
    """Return each row's factor from loglik to glmnet's scale: sigma² in least squares, else 1."""
    if objective.problem.kernel.family.is_least_squares:
        return objective.problem.expand_to_coefficients(points)[:, -1] ** 2
    return np.ones(len(points))


def compute_term_scales(objective: BatchedObjective) -> tuple[Floats, Floats]:
    """Return each row's total weight (rows,) and its terms' standard deviations (rows, free).

    The standard deviation of an unpenalized parameter is 0.
    """
    problem = objective.problem
    is_penalized = _find_penalized_mask(objective.problem)
    centers = np.zeros((len(objective), len(problem.free_parameters)))
    # The second pass is centered on the means, so a term far from 0 loses no precision.
    for _ in range(2):
        total_weights, *sums = objective.batch.sum_over_units(
            _compute_term_moments, centers, objective.rows, curvature=True
        )
        weight, first_moment, second_moment = (x[:, problem.positions] for x in sums)
        mean, mean_square = (
            x / np.where(weight > 0, weight, 1.0) for x in (first_moment, second_moment)
        )
        centers = centers + mean
    deviations = np.sqrt((mean_square - mean**2).clip(0))
    # A term that is constant in a row, such as a level absent from a fold, must stay at 0.
    is_constant = deviations <= 1e-13 * problem.scale
    return total_weights, np.where(is_constant, problem.scale, deviations) * is_penalized


def _find_penalized_mask(problem: Problem) -> Bools:
    """Mark the free parameters to penalize.

    A term that changes no utility is excluded, so that the fit still reports it as not identified.
    """
    is_linear = np.array([x.penalised for x in problem.free_parameters], dtype=bool)
    is_linear &= problem.positions < problem.kernel.linear_count
    if not is_linear.any():
        raise ChoiceError(
            "A penalty shrinks the free coefficients of a linear utility, and this model has none: "
            "constants, mixtures and nonlinear terms are not penalised. Omit `penalty`, or use it "
            "to select terms in a plain logit first."
        )
    return np.asarray(is_linear & [x.scale > 0 for x in problem.free_parameters])


def _compute_term_moments(
    kernel: Kernel, centers: Array, _: Array, block: Block
) -> tuple[Array, ...]:
    """Return the total weight, and Σ w, Σ w·x and Σ w·x² of each coefficient's centered term x."""
    dtype = centers.dtype
    weights = compute_unit_weights(block)
    shape = kernel.slot_count, len(weights)
    available = jnp.ones(shape, dtype)
    if kernel.slot_count > 1 and "available" in block:
        available = block["available"].astype(dtype)
    parts = []
    if kernel.attribute_count:
        shares = available / available.sum(axis=0)
        values = block["attributes"].astype(dtype)
        if kernel.slot_count > 1:
            values -= (values * shares).sum(axis=1, keepdims=True)
        values -= centers[: kernel.attribute_count, None, None]
        parts.append(
            _sum_weighted_powers(
                values.reshape(kernel.attribute_count, -1), (shares * weights).ravel()
            )
        )
    if kernel.variable_count:
        variable_centers = centers[kernel.attribute_count : kernel.linear_count].reshape(
            -1, kernel.variable_count, 1
        )
        slot_weights = (available * weights)[np.array(kernel.specific_slots), None]
        parts.append(
            _sum_weighted_powers(block["variables"].astype(dtype) - variable_centers, slot_weights)
        )
    return weights.sum(), *jnp.concatenate(
        [*parts, jnp.zeros((3, kernel.auxiliary_count), dtype)], axis=1
    )


def _sum_weighted_powers(values: Array, weights: Array) -> Array:
    """Return (3, terms): Σ w, Σ w·x and Σ w·x² over the last axis."""
    terms = jnp.broadcast_to(weights, values.shape), weights * values, weights * values**2
    return jnp.stack([term.sum(axis=-1).ravel() for term in terms])
