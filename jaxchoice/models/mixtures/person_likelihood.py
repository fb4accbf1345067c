"""Each person's log-likelihood at person-specific coefficients, with its derivatives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.arrays import Floats
from jaxchoice.backend.compilation import call_compiled
from jaxchoice.backend.devices import select_devices
from jaxchoice.core.array_keys import COUNT, COVARIATES, OFFSET, TASK_COUNT, WEIGHT
from jaxchoice.core.family import Block
from jaxchoice.core.masks import weighted_sum
from jaxchoice.errors import ChoiceError
from jaxchoice.models.mixtures.hierarchy import ArrayLike, Hierarchy

MAX_DESIGN_SIZE = 250_000_000
"""The maximum number of values in the dense design: 2 GB."""
DIFFERENCE_STEP = 1e-5
"""The step of a finite difference of gradients, relative to the coefficient's typical change."""


class PersonEvaluation(NamedTuple):
    """Each person's log-likelihood, and its gradients by the latent values."""

    loglik: ArrayLike
    """(people,)"""
    random_gradient: ArrayLike
    """(random, people)"""
    common_gradient: ArrayLike
    """(common, people)"""


def evaluate_people(
    hierarchy: Hierarchy, block: Block, latent: Array, common: Array
) -> PersonEvaluation:
    """Evaluate all people at `latent` (random, people) and `common` (common,)."""
    # Each person accepts a proposal separately, and so needs a separate gradient by `common`.
    copies = jnp.broadcast_to(common[:, None], (len(common), latent.shape[1]))
    values, pullback = jax.vjp(partial(compute_person_logliks, hierarchy, block), latent, copies)
    return PersonEvaluation(values, *pullback(jnp.ones_like(values)))


def compute_person_logliks(
    hierarchy: Hierarchy, block: Block, latent: Array, common: Array
) -> Array:
    """Return (people,), from the latent values of the random and the common parameters."""
    tasks = hierarchy.tasks
    kernel = tasks.kernel
    panel_shape = block[TASK_COUNT].shape
    free_indices = hierarchy.random_indices + hierarchy.common_indices
    values = list(block["values"])
    for k, row in zip(free_indices, (*latent, *common), strict=True):
        values[k] = hierarchy.links[k](row)
    linear_predictor = block.get(OFFSET, jnp.zeros((kernel.slot_count, *panel_shape)))
    for k, position in enumerate(hierarchy.positions):
        if position < kernel.linear_count:
            linear_predictor = linear_predictor + block[f"design/{k}"] * values[k]
    compute_loglik = partial(kernel.call_at_predictor, kernel.family.loglik)
    if all(hierarchy.positions[k] < kernel.linear_count for k in free_indices):
        auxiliary = hierarchy.expand_to_kernel(block["values"])[kernel.linear_count :]
        flattened = linear_predictor.reshape(kernel.slot_count, -1)
        by_task = compute_loglik(flattened, auxiliary, tasks.flatten_block(block))
        return weighted_sum(block[TASK_COUNT], by_task.reshape(panel_shape))
    coefficients = hierarchy.expand_to_kernel(jnp.stack(jnp.broadcast_arrays(*values)))
    by_task = tasks.map_people(
        lambda person_block, predictor, values: compute_loglik(predictor, values, person_block),
        block,
        jnp.moveaxis(linear_predictor, -1, 0),
        coefficients[kernel.linear_count :].T,
    )
    return weighted_sum(block[TASK_COUNT], by_task.T)


def _build_design(hierarchy: Hierarchy, block: Block) -> dict[str, Array]:
    """Return (slots, tasks, people) for each linear parameter. Passes vectorize over people."""
    kernel = hierarchy.tasks.kernel
    flattened = hierarchy.tasks.flatten_block(block)
    flattened.pop(OFFSET, None)
    shape = (kernel.slot_count, *block[TASK_COUNT].shape)
    design = {}
    for k, position in enumerate(hierarchy.positions):
        if position < kernel.linear_count:
            basis_vector = jax.nn.one_hot(position, kernel.coefficient_count)
            column = kernel.compute_linear_predictor(basis_vector, flattened)
            design[f"design/{k}"] = column.reshape(shape)
    return design


@dataclass(frozen=True, eq=False)
class PersonLikelihood:
    """A hierarchy with its entire panel as one block on one device."""

    hierarchy: Hierarchy
    block: Block
    covariates: Floats
    """(covariates, people), on the host."""
    platform: str

    @classmethod
    def from_arrays(
        cls, hierarchy: Hierarchy, arrays: Mapping[str, Any], values: Floats, device: str | None
    ) -> Self:
        """Transfer the panel to `device`. Of the base parameters' `values`, the fixed are read."""
        tasks = hierarchy.tasks
        devices = select_devices(device)
        if arrays[TASK_COUNT].size * tasks.kernel.slot_count * len(values) > MAX_DESIGN_SIZE:
            raise ChoiceError(
                "HierarchicalBayes limits people × maximum tasks × alternatives × parameters to "
                f"{MAX_DESIGN_SIZE:,}. Reduce one of them, or use jc.Mixed, which has no limit."
            )
        names = (*tasks.array_names, *tasks.constant_names, TASK_COUNT, COUNT, WEIGHT, COVARIATES)
        host_arrays = {name: np.asarray(arrays[name]) for name in names} | {"values": values}
        block = devices.transfer(host_arrays)
        likelihood = cls(hierarchy, block, host_arrays[COVARIATES], devices.platform)
        block.update(likelihood.call_compiled(_build_design))
        return likelihood

    def call_compiled(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return `function(hierarchy, block, *arguments)`, compiled once for equal hierarchies."""
        static = (self.hierarchy,)
        return call_compiled(function, static, self.block, *arguments, platform=self.platform)

    def evaluate(self, latent: Floats, common: Floats) -> PersonEvaluation:
        """Return `evaluate_people` on the host."""
        evaluation = self.call_compiled(evaluate_people, latent, common)
        return PersonEvaluation(*map(np.asarray, evaluation))

    def estimate_information(self, latent: Floats, common: Floats, factor: Floats) -> Floats:
        """Return minus the Hessian (people, random, random) along the columns of `factor`.

        It only shapes proposals, so finite differences suffice, and they compile nothing new.
        """
        gradient = self.evaluate(latent, common).random_gradient
        shifted = [
            self.evaluate(latent + DIFFERENCE_STEP * column[:, None], common).random_gradient
            for column in factor.T
        ]
        differences = factor.T @ (gradient - np.stack(shifted)) / DIFFERENCE_STEP
        information = np.nan_to_num(differences, posinf=0, neginf=0).T
        return np.asarray((information + information.mT) / 2)


def clip_negative_eigenvalues(matrices: Floats) -> Floats:
    """Return the nearest positive semidefinite matrices."""
    values, vectors = np.linalg.eigh(matrices)
    return np.asarray(vectors * values.clip(0)[:, None] @ vectors.mT)
