"""Randomized first choice: a share rule in which similar products share part of their error."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.analysis.columns import get_category_levels
from jaxchoice.analysis.components import (
    ComponentMeasure,
    arrange_by_unit,
    evaluate_by_component,
    select_availability,
    select_utilities,
)
from jaxchoice.arrays import Floats
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.family import Block
from jaxchoice.core.kernel import Kernel
from jaxchoice.data.choices import ChoiceData
from jaxchoice.design.copies import find_original_codes
from jaxchoice.errors import ChoiceError
from jaxchoice.io.columns import NA_SPELLINGS
from jaxchoice.models.traits import Capability, get_base_state
from jaxchoice.results.fit import Fit

DRAW_COUNT = 4096
MAX_LOADINGS = 50_000_000
"""The limit on attribute levels × alternatives × tasks."""
GUMBEL_DEVIATION = math.pi / math.sqrt(6)


@dataclass(frozen=True)
class RandomizedFirstChoice(ComponentMeasure):
    """The mean over attribute errors e of softmax((V + √(1 − τ²) · e) / τ)."""

    product_error: float
    """τ."""

    labels = None

    def compute_values(self, kernel: Kernel, coefficients: Array, block: Block) -> Array:
        """Return (B, tasks, slots, components)."""
        utilities = evaluate_by_component(select_utilities, kernel, coefficients, block)
        available = evaluate_by_component(select_availability, kernel, coefficients, block)
        loadings = block["error_loadings"]
        loadings = loadings.reshape(*loadings.shape[:2], -1, loadings.shape[-1]).T
        component_count = utilities.shape[-1]
        step_count = -(-DRAW_COUNT // component_count)
        draw_indices = np.arange(step_count * component_count).reshape(step_count, -1) % DRAW_COUNT
        scale = GUMBEL_DEVIATION * math.sqrt(1 - self.product_error**2)

        def compute_probabilities(indices: Array) -> Array:
            errors = scale * loadings @ block["attribute_errors"][:, indices]
            return jax.nn.softmax((utilities + errors) / self.product_error, 2, where=available)

        def add_draw(total: Array, indices: Array) -> tuple[Array, None]:
            return total + jax.checkpoint(compute_probabilities)(indices), None

        total, _ = jax.lax.scan(add_draw, jnp.zeros_like(utilities), jnp.asarray(draw_indices))
        return total / step_count


def add_attribute_errors(fit: Fit, bound_model: BoundModel) -> BoundModel:
    """Return `bound_model` with the arrays that `RandomizedFirstChoice` reads."""
    from scipy.special import ndtri
    from scipy.stats import qmc

    data = bound_model.data
    if not isinstance(data, ChoiceData) or not fit.model.base_model.supports(Capability.IIA):
        raise ChoiceError(
            f"Randomized first choice replaces the errors of a logit, and {fit.model.title} has "
            'other errors. Use rule="probability".'
        )
    loadings = _build_loadings(fit, bound_model, data)
    uniforms = qmc.Sobol(len(loadings), seed=0).random(DRAW_COUNT)
    # In their own order, these points would be correlated with a mixture's Sobol draws.
    errors = ndtri(np.random.default_rng(0).permutation(uniforms).clip(1e-12)).T
    arrays = {"error_loadings": arrange_by_unit(bound_model, loadings)}
    return bound_model.with_arrays(arrays, {"attribute_errors": errors})


def _build_loadings(fit: Fit, bound_model: BoundModel, data: ChoiceData) -> Floats:
    """Return each cell's loadings (errors, slots, tasks) on independent standard normals.

    Every attribute has the same weight. A category has an error for each level. A number has an
    error in its slope, such that the ends of its range differ as two levels do.
    """
    state = get_base_state(bound_model.state)
    categories = []
    rows = []
    if state.get("alternatives") is not None:
        categories.append(find_original_codes(data, state)[data.codes])
    for name in fit.model.base_model.list_used_columns(data):
        if not state.get("varies", {}).get(name, True):
            continue
        if levels := get_category_levels(fit, data, name):
            categories.append(data.get_labels(name, keep=NA_SPELLINGS).match_cells(levels))
            continue
        values = np.where(data.cell_mask, data.get_numbers(name), np.nan)
        lower, upper = fit.facts.get("ranges", {}).get(name, (np.nanmin(values), np.nanmax(values)))
        rows.append(np.nan_to_num(values - (lower + upper) / 2) * 2**0.5 / (upper - lower or 1.0))
    attribute_count = len(rows) + len(categories)
    if sum(x.max() + 1 for x in categories) * data.codes.size > MAX_LOADINGS:
        raise ChoiceError(
            f"Randomized first choice is limited to {MAX_LOADINGS:,} levels × alternatives × "
            'tasks. Use fewer tasks, or rule="probability".'
        )
    rows += [(x == code) & data.cell_mask for x in categories for code in range(x.max() + 1)]
    is_opt_out = data.available & ~data.cell_mask
    return np.stack([*(x / attribute_count**0.5 for x in rows), is_opt_out]).astype(float)
