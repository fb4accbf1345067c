"""Conditional predictions at draws from each person's posterior over their own coefficients."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxchoice.analysis.enumeration import (
    Enumeration,
    Kind,
    mark_first_choices,
    split_summation_arrays,
    sum_into_cells,
)
from jaxchoice.arrays import Floats
from jaxchoice.backend.batch import Batch
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.family import Block
from jaxchoice.core.kernel import Kernel
from jaxchoice.io.columns import to_key
from jaxchoice.models.mixtures.panel import get_person_ids

PERSON_DRAW_COUNT = 2000
"""The relative Monte Carlo error of a standard deviation is 1 / sqrt(2 × this), or 1.6%."""


@dataclass(frozen=True)
class _PosteriorSums:
    """A backend quantity: (PERSON_DRAW_COUNT, cells) sums, with one component drawn per person."""

    kind: Kind
    cell_count: int

    def __call__(self, kernel: Kernel, coefficients: Array, _: Array, arrays: Block) -> Array:
        family: Any = kernel.family
        block, weights, cell_codes = split_summation_arrays(arrays)
        ranks = block.pop("person_rank").astype(jnp.uint32)
        # No task is excluded: a person's coefficients depend on all of their `given` choices.
        complete = {**block, "twin": jnp.full_like(block["twin"], -1)}
        posterior = jnp.exp(family.compute_log_weights(coefficients, complete)[:, 0])

        def draw_components(rank: Array, probabilities: Array) -> Array:
            person_key = jax.random.fold_in(jax.random.key(0), rank)
            return jax.random.choice(
                person_key, len(probabilities), (PERSON_DRAW_COUNT,), p=probabilities
            )

        values = self._predict_by_component(kernel, coefficients, block)

        def sum_draw(components: Array) -> Array:
            drawn = values[jnp.arange(len(components)), components]
            return sum_into_cells(drawn.T, weights, cell_codes, self.cell_count)

        components = jax.vmap(draw_components, out_axes=1)(ranks, posterior)
        sums: Array = jax.lax.map(sum_draw, components)
        return sums

    def _predict_by_component(self, kernel: Kernel, coefficients: Array, block: Block) -> Array:
        """Return the predictions (people, components, tasks, outcomes)."""
        family: Any = kernel.family
        if not isinstance(self.kind, str):
            values = self.kind.compute_values(kernel, coefficients, block)
        elif family.is_discrete:
            logs = family.evaluate_components(family.base.log_probabilities, coefficients, block)
            values = mark_first_choices(logs, 2) if self.kind == "first_choice" else jnp.exp(logs)
        else:
            expectation = partial(family.base.compute_expectation, kind=self.kind)
            values = family.evaluate_components(expectation, coefficients, block)[:, :, None]
        return jnp.moveaxis(values, -1, 1)


def draw_conditional_means(
    enumeration: Enumeration, bound_model: BoundModel, point: Floats
) -> Floats:
    """Return a conditioned mixture's means (groups, labels, PERSON_DRAW_COUNT) at posterior draws.

    A person's random numbers depend on the rank of their id alone, so two scenarios share them.
    """
    ranks = pd.factorize(pd.Index([to_key(x) for x in get_person_ids(bound_model)]), sort=True)[0]
    batch = Batch(enumeration.batch.blocks, {"person_rank": ranks.astype(np.int32)[None]})
    quantity = _PosteriorSums(enumeration.kind, math.prod(enumeration.shape))
    sums = batch.sum_over_units(quantity, point[None], np.zeros(1, dtype=int), curvature=True)[0]
    return np.asarray(
        sums.T.reshape(*enumeration.shape, -1) / enumeration.group_weights[:, None, None]
    )
