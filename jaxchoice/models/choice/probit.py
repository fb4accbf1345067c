"""The multinomial probit."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import cast, final

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.scipy.special import log_ndtr

from jaxchoice.arrays import Floats
from jaxchoice.backend.batch import Batch
from jaxchoice.backend.blocks import Blocks
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.family import (
    Block,
    Family,
    compute_choice_measures,
    draw_per_unit,
    sum_over_tasks,
)
from jaxchoice.core.masks import log_softmax
from jaxchoice.core.problem import Parameter
from jaxchoice.data.choices import ChoiceData
from jaxchoice.design.state import State
from jaxchoice.errors import ChoiceError, NotIdentifiedError, require_count
from jaxchoice.io.columns import to_key
from jaxchoice.models.assembly import Piece
from jaxchoice.models.choice.base import ChoiceModel
from jaxchoice.models.choice.orthants import (
    QUADRATURE_NODE_COUNT,
    log_bivariate_cdf,
    log_ghk_probability,
)
from jaxchoice.models.choice.requirements import require_full_choice_sets
from jaxchoice.models.estimate import Estimate, FitAdditions
from jaxchoice.models.facts import FitFacts
from jaxchoice.models.simulation_error import describe_simulation_error, tabulate_errors
from jaxchoice.models.traits import Capability

MAX_ALTERNATIVES = 20
MAX_DRAWS = 2**16
MIN_DIAGONAL = 1e-3
MAX_AUTOMATIC_DRAWS = 2**14
MAX_LOGLIK_ERROR = 0.35
MAX_ESTIMATE_ERROR = 0.1
"""In standard errors. Both leave room, within 0.5 and 0.15, for the finer rule's own error."""


@final
@dataclass(frozen=True)
class ProbitFamily(Family):
    """Normal errors, whose differences from the base slot's have a free Cholesky factor."""

    slot_count: int
    base_slot: int
    dimension_count: int
    """One less than the size of the largest task."""
    has_exact_tasks: bool
    """Whether any task has at most three alternatives, and so is integrated exactly."""
    draw_count: int

    @property
    def workspace_size(self) -> int:
        """The approximate number of intermediate values per unit."""
        return 2 * QUADRATURE_NODE_COUNT + (
            self.dimension_count * self.draw_count if self.dimension_count > 2 else 0
        )

    def _build_cholesky_factor(self, params: Array) -> Array:
        """Return the (slots, slots − 1) loadings of the errors on independent normals."""
        entry_indices = np.full((self.slot_count - 1,) * 2, -1)
        entry_indices[np.tril_indices(self.slot_count - 1)] = np.arange(len(params) + 1)
        entries = jnp.concatenate([jnp.ones(1), params, jnp.zeros(1)])
        return entries[np.insert(entry_indices, self.base_slot, -1, axis=0)]

    def _log_target_probability(
        self, target: Array, linear_predictor: Array, params: Array, block: Block
    ) -> Array:
        """Return the log-probability that the alternative in the mask `target` is the best."""
        is_competitor = block["available"] & ~target
        dimension = jnp.where(is_competitor, is_competitor.cumsum(axis=0) - 1, -1)
        selector = jax.nn.one_hot(
            dimension, self.dimension_count, dtype=linear_predictor.dtype, axis=0
        )
        is_active = selector.any(axis=1)
        contrasts = selector - target * is_active[:, None]
        limits = -(contrasts * linear_predictor).sum(axis=1)
        loadings = jnp.tensordot(self._build_cholesky_factor(params), contrasts, (0, 1))
        # Smaller tasks are padded with independent dimensions, so the covariance is nonsingular.
        padding = jnp.einsum("de,d...->de...", jnp.eye(self.dimension_count), ~is_active)
        covariance = (loadings[:, :, None] * loadings[:, None]).sum(axis=0) + padding
        if self.dimension_count <= 2:
            return _log_exact_probability(limits, covariance, is_active)
        log_simulated = log_ghk_probability(limits, covariance, is_active, self.draw_count)
        if not self.has_exact_tasks:
            return log_simulated
        return jnp.where(
            is_active[2],
            log_simulated,
            _log_exact_probability(limits[:2], covariance, is_active[:2]),
        )

    def log_probabilities(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return log-probabilities normalized to sum to 1, as simulated ones do only nearly."""
        targets = jnp.eye(self.slot_count, dtype=bool).reshape(
            self.slot_count, -1, *[1] * (linear_predictor.ndim - 1)
        )
        unnormalized = jax.vmap(
            lambda target: self._log_target_probability(target, linear_predictor, params, block)
        )(targets)
        return log_softmax(unnormalized, block["available"])

    def inclusive_value(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return each unit's expected maximum utility: Σ V_j P_j + Σ Cov(ε_j, ε_k) ∂P_j/∂V_k.

        The second sum is the expected error of the chosen alternative, by Stein's lemma.
        """

        def compute_probabilities(predictor: Array) -> Array:
            return jnp.exp(self.log_probabilities(predictor, params, block))

        probabilities, jvp = jax.linearize(compute_probabilities, linear_predictor)

        def compute_error_term(loadings: Array) -> Array:
            direction = jnp.broadcast_to(loadings, linear_predictor.T.shape).T
            term: Array = (direction * jvp(direction)).sum(axis=0)
            return term

        errors = jax.vmap(compute_error_term, 1)(self._build_cholesky_factor(params)).sum(axis=0)
        utilities = jnp.where(block["available"], linear_predictor, 0.0)
        mean: Array = (utilities * probabilities).sum(axis=0) + errors
        return mean

    def loglik(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return the log-likelihood of each unit."""
        if block["chosen"].dtype != bool:
            return super().loglik(linear_predictor, params, block)
        return sum_over_tasks(
            self._log_target_probability(block["chosen"], linear_predictor, params, block), block
        )

    def compute_hit_probabilities(
        self, linear_predictor: Array, params: Array, block: Block
    ) -> Array:
        """Return the probability of the observed outcome, summed over each unit's tasks."""
        if block["chosen"].dtype != bool:
            return super().compute_hit_probabilities(linear_predictor, params, block)
        return sum_over_tasks(
            jnp.exp(self._log_target_probability(block["chosen"], linear_predictor, params, block)),
            block,
        )

    def compute_measures(
        self, linear_predictor: Array, params: Array, block: Block
    ) -> dict[str, Array]:
        """Return the measures of the normalized probabilities, which agree with predictions."""
        log_probabilities = self.log_probabilities(linear_predictor, params, block)
        return compute_choice_measures(log_probabilities, block)

    def simulate(
        self, linear_predictor: Array, params: Array, block: Block, keys: Array
    ) -> dict[str, Array]:
        """Draw a new outcome for each unit."""
        normals = draw_per_unit(
            jax.random.normal, keys, (self.slot_count - 1, *linear_predictor.shape[1:-1])
        )
        utility = linear_predictor + jnp.tensordot(self._build_cholesky_factor(params), normals, 1)
        utility = jnp.where(block["available"], utility, -jnp.inf)
        return {"chosen": utility == utility.max(axis=0)}


def _log_exact_probability(limits: Array, covariance: Array, is_active: Array) -> Array:
    """Return a normal log-CDF in one or two dimensions. Inactive ones have a limit of 40."""
    deviations = jnp.sqrt(jnp.stack([covariance[d, d] for d in range(len(limits))]))
    standardized = jnp.where(is_active, limits / deviations, 40.0)
    if len(limits) == 1:
        return log_ndtr(standardized[0])
    rho = covariance[0, 1] / (deviations[0] * deviations[1])
    return log_bivariate_cdf(standardized[0], standardized[1], rho)


@final
@dataclass(frozen=True, eq=False)
class Probit(ChoiceModel):
    """The multinomial probit.

    P(j) = P(V_j + ε_j > V_k + ε_k for all k ≠ j), where the errors ε are normal. Their differences
    from the base alternative's have the covariance L L′. L is lower triangular, with the entries
    `chol:row:column`, and its first entry is fixed at 1. Tasks of up to three alternatives are
    integrated exactly, and larger ones by the GHK simulator.

    Parameters
    ----------
    utility : str or dict of str to str
        A formula, `generic | person | by alternative`, or an expression for each alternative.
    draws : int, optional
       The number of quasi-random GHK points, a power of 2 from 16 to 65,536. By default 64 for
       four alternatives, 128 for five, and otherwise 512; `fit` then multiplies it by 4
       until its simulation error is small, up to 16,384.
    base : label, optional
        The reference alternative. By default, the first sorted label.
    scale : str, optional
        A column, each level of which multiplies the utility by a parameter `scale:level`.
    scale_base : label, optional
        The level of `scale` whose multiplier is 1. By default, the first.
    define : dict of str to str, optional
        Named expressions that the model's formulas can use.
    fixed, start : dict of str to float, optional
        Fixed values and starting values, by parameter or term name.
    bounds : dict of str to (lower, upper), optional
        Bounds by parameter or term name. None leaves one side unbounded.
    constraints : sequence of str, optional
        Linear equalities and inequalities between parameters, such as "b.x >= 2*b.y".

    Raises
    ------
    ChoiceError
       If `draws` is invalid. `fit` refuses more than 20 alternatives, and sampled choice sets.

    Examples
    --------
    >>> jc.Probit("gc + ttme", draws=256).draws
    256
    """

    _: KW_ONLY
    draws: int | None = None

    needs_labels = True

    capabilities = Capability.INCLUSIVE_VALUE
    likelihood_id = "probit"

    declares_shift_invariance = True

    def __post_init__(self) -> None:
        """Validate the arguments."""
        super().__post_init__()
        if self.draws is None:
            return
        require_count("draws", self.draws, minimum=16)
        if self.draws & (self.draws - 1) or self.draws > MAX_DRAWS:
            raise ChoiceError(
                f"draws={self.draws} must be a power of 2 up to {MAX_DRAWS:,}, such as 256 or 1024."
            )

    def _get_draw_count(self, alternative_count: int, state: State) -> int:
        """Return `draws`, the number that the fit needed, or the default for the alternatives."""
        return int(
            self.draws or state.get("ghk_draws") or {4: 64, 5: 128}.get(alternative_count, 512)
        )

    def family(self, data: ChoiceData, state: State) -> Piece:
        """Return the family, with its parameters."""
        require_full_choice_sets(data, self.title)
        labels = [to_key(label) for label in data.alternatives]
        if not 2 <= (slot_count := len(labels)) <= MAX_ALTERNATIVES:
            raise ChoiceError(
                f"A Probit takes 2 to {MAX_ALTERNATIVES} alternatives, and the data has "
                f"{slot_count:,}. For more, use jc.Mixed or jc.NestedLogit."
            )
        base_slot = 0 if self.base is None else data.get_alternative_index(self.base)
        del labels[base_slot]
        independent_factor = np.linalg.cholesky((np.eye(slot_count - 1) + 1) / 2)
        parameters = [
            Parameter(
                f"chol:{labels[row]}:{labels[column]}",
                start=independent_factor[row, column],
                lower=MIN_DIAGONAL if row == column else -np.inf,
                groups=("chol",),
                null_value=None if row == column else 0.0,
            )
            for row, column in zip(*np.tril_indices(slot_count - 1), strict=True)
            if row
        ]
        hints = {
            x.name: f"{x.name!r} needs its alternatives offered together, with an attribute that "
            f"differs between them. Add one, or fix it; independent errors give {x.start:.4f}."
            for x in parameters
        }
        set_sizes = data.available.sum(axis=0)
        dimension_count = max(1, int(set_sizes.max()) - 1)
        has_exact_tasks = bool(set_sizes.min() <= 3)
        family = ProbitFamily(
            slot_count,
            base_slot,
            dimension_count,
            has_exact_tasks,
            self._get_draw_count(slot_count, state),
        )
        # GHK overstates the likelihood near a singular covariance, and a search would select that.
        return Piece(
            family, parameters, hints=hints, start_candidates=[{}] if dimension_count > 2 else ()
        )

    def finalize_fit(
        self, estimate: Estimate, bound_model: BoundModel, objective: BatchedObjective
    ) -> FitAdditions:
        """Check identification, and add the simulation error."""
        self._require_identified(estimate, bound_model, objective)
        additions = super().finalize_fit(estimate, bound_model, objective)
        family = cast(ProbitFamily, bound_model.problem.kernel.family)
        if family.dimension_count <= 2 or not estimate.converged or estimate.inference is None:
            return additions
        additions |= _measure_simulation_error(estimate, objective)
        is_at_limit = self.draws is None and 4 * family.draw_count > MAX_AUTOMATIC_DRAWS
        if is_at_limit and _is_imprecise(additions.facts, additions.details):
            return replace(additions, status="draw_limit")
        return additions

    def refine_state(self, estimate: Estimate) -> State | None:
        """Ask for four times the default draws while the simulation error is too large."""
        if (
            self.draws
            or not estimate.converged
            or not _is_imprecise(estimate.facts, estimate.details)
        ):
            return None
        draw_count = self._get_draw_count(len(estimate.state["alternatives"] or ()), estimate.state)
        return {**estimate.state, "ghk_draws": 4 * draw_count}

    def _require_identified(
        self, estimate: Estimate, bound_model: BoundModel, objective: BatchedObjective
    ) -> None:
        """Check identification by the scores, since simulation error distorts the Hessian."""
        is_interior = ~estimate.parameters.loc[estimate.free, "held"].to_numpy()
        is_simulated = len(bound_model.problem.arrays["available"]) > 3
        if is_simulated and estimate.inference is not None and estimate.status != "separated":
            if estimate.converged and not _is_nearly_singular(
                estimate.inference.bread[is_interior][:, is_interior], 1e-2
            ):
                return
            outer_scores = objective.compute_outer_scores(estimate.point[None])[0]
            if _is_nearly_singular(outer_scores[is_interior][:, is_interior], 1e-8):
                raise NotIdentifiedError(
                    "The model is not identified: the data cannot tell the covariance of the "
                    "errors from the utility. Add an attribute that differs between alternatives "
                    "and between tasks, or fix the `chol` parameters."
                )

    def list_summary_notes(self, estimate: Estimate) -> list[str]:
        """Describe the normalization of the covariance, and any simulation."""
        notes = super().list_summary_notes(estimate)
        if labels := estimate.state.get("alternatives"):
            base = labels[0] if self.base is None else to_key(self.base)
            first = next(label for label in labels if label != base)
            notes.append(
                f"The errors, differenced against {base!r}, have the covariance L L′, where L "
                f"holds the `chol` entries and the variance for {first!r} is fixed at 1."
            )
            if len(labels) > 3:
                draws = self._get_draw_count(len(labels), estimate.state)
                notes.append(f"Tasks of four or more are simulated by GHK with {draws} draws.")
                notes += describe_simulation_error(estimate)
        return notes


def _measure_simulation_error(estimate: Estimate, objective: BatchedObjective) -> FitAdditions:
    """Return the changes that four times the draws would make, by one Newton step."""
    assert estimate.inference is not None
    problem = objective.problem
    family = cast(ProbitFamily, problem.kernel.family)
    kernel = replace(problem.kernel, family=replace(family, draw_count=4 * family.draw_count))
    blocks = Blocks(replace(problem, kernel=kernel), objective.batch.blocks.device)
    value, gradient, _ = BatchedObjective.from_batch(Batch(blocks)).evaluate(estimate.point[None])
    step = estimate.inference.bread @ gradient[0]
    loglik_error = value[0] + gradient[0] @ step / 2 - estimate.measures["loglik"]
    return tabulate_errors(estimate, abs(loglik_error), abs(step))


def _is_imprecise(facts: FitFacts, details: Mapping[str, pd.DataFrame]) -> bool:
    """Return whether a measured simulation error is above its limit."""
    return "simulation_error" in details and bool(
        facts["loglik_simulation_error"] > MAX_LOGLIK_ERROR
        or details["simulation_error"]["in_std_errors"].max() > MAX_ESTIMATE_ERROR
    )


def _is_nearly_singular(matrix: Floats, tolerance: float) -> bool:
    """Return whether `matrix`, scaled to a unit diagonal, has an eigenvalue below `tolerance`."""
    root = np.sqrt(abs(matrix.diagonal())).clip(1e-100)
    return bool(np.any(np.linalg.eigvalsh(matrix / np.outer(root, root)) < tolerance))
