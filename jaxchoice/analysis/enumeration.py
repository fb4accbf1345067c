"""Sample enumeration: a prediction summed over tasks, with its gradient in the parameters."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxchoice.analysis.components import ComponentMeasure, arrange_by_unit
from jaxchoice.arrays import AnyArray, Floats, Ints
from jaxchoice.backend.batch import Batch
from jaxchoice.backend.objective import create_likelihood_objective
from jaxchoice.backend.quantities import map_basis_vectors
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.family import TIE_TOLERANCE, Block
from jaxchoice.core.kernel import MAX_TANGENT_COUNT, Kernel
from jaxchoice.errors import ChoiceError

MAX_GRADIENT_SIZE = 20_000_000
"""The limit on groups × labels × free parameters."""

Kind: TypeAlias = str | ComponentMeasure
"""What is predicted; see `predict_block`."""
BlockSums: TypeAlias = Callable[[Block], Array]
"""Maps a block to its weighted sums of predictions."""
SumsTransform: TypeAlias = Callable[[Kernel, BlockSums, Block, Array], Array]
"""Computes a function of the sums, such as a derivative. The last argument is the row's setting."""


def predict_block(kind: Kind, kernel: Kernel, coefficients: Array, block: Block) -> Array:
    """Return the predictions (outcomes, ..., B) of one `kind`.

    For a discrete family `kind` is "probability", "log", "first_choice",
    "first_choice_by_component" or a measure. For a continuous family it is one of its
    expectations, optionally prefixed with "log ".
    """
    if not isinstance(kind, str):
        return kind.compute_means(kernel, coefficients, block)
    family: Any = kernel.family
    if not family.is_discrete:
        expectation = partial(family.compute_expectation, kind=kind.removeprefix("log "))
        values: Array = kernel.call_at_coefficients(expectation, coefficients, block)
        values = values if family.has_quantities else values[None]
        return jnp.log(abs(values)) if kind.startswith("log ") else values
    if kind == "first_choice_by_component":
        logs = family.evaluate_components(family.base.log_probabilities, coefficients, block)
        prior = jnp.exp(family.compute_log_prior(coefficients, block))
        return jnp.einsum("btjc,bc->jtb", mark_first_choices(logs, axis=2), prior)
    logs = kernel.call_at_coefficients(family.log_probabilities, coefficients, block)
    if kind == "first_choice":
        return mark_first_choices(logs, axis=0)
    return jnp.where(logs == -jnp.inf, 0.0, logs) if kind == "log" else jnp.exp(logs)


def mark_first_choices(logs: Array, axis: int) -> Array:
    """Return 1 for the maximum along `axis`, divided equally among ties, and 0 elsewhere."""
    indicators = (logs >= logs.max(axis=axis, keepdims=True) - TIE_TOLERANCE).astype(logs.dtype)
    return indicators / indicators.sum(axis=axis, keepdims=True)


def split_summation_arrays(arrays: Block) -> tuple[dict[str, Array], Array, Array | None]:
    """Return the model's block, and the weights and cell codes that `Enumeration` added to it."""
    block = dict(arrays)
    weights = block.pop("sum_weight") * (block["count"] > 0)
    cell_codes = block.pop("cell_code", None)
    return block, weights, cell_codes


def sum_into_cells(
    values: Array, weights: Array, cell_codes: Array | None, cell_count: int
) -> Array:
    """Return the weighted sums of `values` (outcomes, ..., B), by cell or else by outcome."""
    weighted = jnp.where(weights != 0, values, 0.0) * weights
    if cell_codes is None:
        return weighted.reshape(len(weighted), -1).sum(axis=1)
    return jax.ops.segment_sum(weighted.ravel(), cell_codes.ravel(), cell_count)


@dataclass(frozen=True)
class _PredictionSums:
    """A backend quantity: the sums (cells,), and optionally their gradients (cells, K)."""

    kind: Kind
    cell_count: int
    has_gradients: bool
    transform: SumsTransform | None = None

    def __call__(self, kernel: Kernel, coefficients: Array, setting: Array, arrays: Block) -> Any:
        block, weights, cell_codes = split_summation_arrays(arrays)

        def sum_block(coefficients: Array, block: Block) -> Array:
            predictions = predict_block(self.kind, kernel, coefficients, block)
            return sum_into_cells(predictions, weights, cell_codes, self.cell_count)

        def compute_sums(coefficients: Array) -> Array:
            if self.transform is None:
                return sum_block(coefficients, block)
            block_sums = partial(sum_block, coefficients)
            return self.transform(kernel, block_sums, block, setting.astype(int))

        if not self.has_gradients:
            return compute_sums(coefficients)
        batch_size = MAX_TANGENT_COUNT if kernel.linear_count else 1
        if self.cell_count <= kernel.coefficient_count:
            sums, vjp = jax.vjp(compute_sums, coefficients)
            return sums, map_basis_vectors(lambda x: vjp(x)[0], self.cell_count, batch_size)
        sums, jvp = jax.linearize(compute_sums, coefficients)
        return sums, map_basis_vectors(jvp, kernel.coefficient_count, batch_size).T


@dataclass(frozen=True, eq=False)
class Linearized:
    """Values (...) and their gradients (..., K) with respect to the free parameters."""

    values: Floats
    gradients: Floats

    def __sub__(self, other: Self) -> "Linearized":
        """Subtract elementwise."""
        return Linearized(self.values - other.values, self.gradients - other.gradients)

    def __truediv__(self, other: "Linearized | Floats | float") -> "Linearized":
        """Divide elementwise, by the quotient rule."""
        with np.errstate(all="ignore"):
            if not isinstance(other, Linearized):
                divisor = np.asarray(other)
                return Linearized(self.values / divisor, self.gradients / divisor[..., None])
            ratio = self.values / other.values
            numerator = self.gradients - ratio[..., None] * other.gradients
            return Linearized(ratio, numerator / other.values[..., None])

    def __getitem__(self, index: Any) -> "Linearized":
        """Index the leading axes."""
        return Linearized(self.values[index], self.gradients[index])


class Enumeration:
    """Weighted sums (groups, labels) of a prediction over the tasks of a bound model."""

    def __init__(
        self, bound_model: BoundModel, kind: Kind, group_codes: Ints | None, device: str | None
    ) -> None:
        """Transfer the data to `device`. Without `group_codes` (tasks,) there is one group."""
        labels = None if isinstance(kind, str) else kind.labels
        outcomes = bound_model.outcomes if labels is None else None
        weights = bound_model.data.sample.total_weights
        self.kind = kind
        self.labels = pd.Index(labels or [kind] if outcomes is None else outcomes.labels)
        self.group_weights = np.atleast_1d(
            weights.sum() if group_codes is None else np.bincount(group_codes, weights)
        )
        self.shape = (len(self.group_weights), len(self.labels))
        if math.prod(self.shape) * len(bound_model.problem.free_parameters) > MAX_GRADIENT_SIZE:
            raise ChoiceError(
                f"Groups × alternatives × parameters exceeds the limit of {MAX_GRADIENT_SIZE:,}. "
                "Use fewer groups."
            )
        arrays = {"sum_weight": arrange_by_unit(bound_model, weights)}
        if group_codes is not None or (outcomes is not None and not outcomes.is_aligned):
            codes = np.zeros((1, len(weights)), np.int32) if outcomes is None else outcomes.codes
            offsets = 0 if group_codes is None else group_codes * len(self.labels)
            arrays["cell_code"] = arrange_by_unit(bound_model, (offsets + codes).astype(np.int32))
        problem = bound_model.with_arrays(arrays).problem
        self.batch = create_likelihood_objective(problem, device).batch

    def compute_transformed_sums(
        self,
        point: Floats,
        transform: SumsTransform | None,
        settings: Sequence[int],
        arrays: Mapping[str, AnyArray] | None = None,
    ) -> Linearized:
        """Return `transform` of the sums (settings, groups, labels). It may read extra `arrays`."""
        row_count = len(settings)
        quantity = _PredictionSums(self.kind, math.prod(self.shape), True, transform)
        batch = Batch(self.batch.blocks, {name: x[None] for name, x in (arrays or {}).items()})
        points = np.tile(point, (row_count, 1))
        rows = np.zeros(row_count, dtype=int)
        values, gradients = batch.sum_over_units(
            quantity, points, rows, np.array(settings), curvature=True
        )
        gradients = gradients[..., batch.problem.positions]
        shape = (row_count, *self.shape)
        return Linearized(values.reshape(shape), gradients.reshape(*shape, len(point)))

    def compute_sums(self, point: Floats) -> Linearized:
        """Return the weighted sums (groups, labels)."""
        return self.compute_transformed_sums(point, None, [0])[0]

    def compute_means(self, point: Floats) -> Linearized:
        """Return the weighted means (groups, labels)."""
        return self.compute_sums(point) / self.group_weights[:, None]

    def compute_means_at(self, points: Floats) -> Floats:
        """Return the weighted means (points, groups, labels), without gradients."""
        quantity = _PredictionSums(self.kind, math.prod(self.shape), False)
        rows = np.zeros(len(points), dtype=int)
        sums = self.batch.sum_over_units(quantity, points, rows, curvature=False)
        return np.asarray(sums.reshape(len(points), *self.shape) / self.group_weights[:, None])
