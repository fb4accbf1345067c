"""A mixture conditioned on each person's outcomes in the `given` data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, cast, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.arrays import Floats, Ints
from jaxchoice.backend.importance import is_adaptive
from jaxchoice.backend.objective import create_likelihood_objective
from jaxchoice.core.array_keys import (
    GIVEN_PREFIX,
    NODE_CENTER,
    NODE_LOG_WEIGHTS,
    NODE_ROOT,
    NODES,
    TASK_COUNT,
)
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.family import Block, Family
from jaxchoice.errors import ChoiceError
from jaxchoice.models.mixtures.mixture import Mixture, sum_counted_tasks
from jaxchoice.models.mixtures.panel import get_person_ids
from jaxchoice.models.mixtures.shared_tasks import find_shared_tasks, make_keys
from jaxchoice.models.model import Model
from jaxchoice.optimize.proposals import fit_static_proposals

SHARED_TASK = "twin"
"""The key of (tasks, B): each task's index among the same person's given tasks, or −1."""


@final
@dataclass(frozen=True)
class ConditionalMixture(Mixture):
    """A mixture whose prior is each person's posterior after their given tasks.

    If a task is also a given task, its outcome is excluded from the weights that predict it.
    With adaptive draws, `loglik` is that of the target and the given tasks jointly.
    """

    target: Mixture
    given: Mixture
    parameter_indices: tuple[int, ...]
    """The index of each parameter of `given` among those of `target`."""

    @property
    def base(self) -> Family:
        """The family of one task."""
        return self.target.base

    @property
    def workspace_size(self) -> int:
        """The approximate number of values held for one person."""
        return self.target.workspace_size + self.given.workspace_size

    @property
    def node_shape(self) -> tuple[int, int]:
        """The target's `node_shape`."""
        return self.target.node_shape

    @property
    def constant_names(self) -> tuple[str, ...]:
        """The constants of both data sets."""
        given_names = (GIVEN_PREFIX + name for name in self.given.constant_names)
        return (*self.target.constant_names, *given_names)

    @property
    def has_drift(self) -> bool:
        """False, as a conditioned model is never optimized."""
        return False

    def evaluate_components(
        self, method: Callable[..., Array], params: Array, block: Block
    ) -> Array:
        """Return the target's values, which conditioning does not change."""
        block = self.add_posterior_nodes(params, block, GIVEN_PREFIX)
        return self.target.evaluate_components(method, params, block)

    def compute_coefficients(self, params: Array, block: Block) -> Array:
        """Return the target's coefficients, which conditioning does not change."""
        block = self.add_posterior_nodes(params, block, GIVEN_PREFIX)
        return self.target.compute_coefficients(params, block)

    def compute_log_prior(self, params: Array, block: Block) -> Array:
        """Return the log posterior after the given tasks that are not also target tasks."""
        block = self.add_posterior_nodes(params, block, GIVEN_PREFIX)
        return jax.nn.log_softmax(self._compute_given_joint(params, block))

    def compute_unnormalized_joint(self, params: Array, block: Block) -> Array:
        """Return the log probability of the component, and the given and the target outcomes."""
        target_logliks = self.target.compute_component_logliks(params, block)
        return self._compute_given_joint(params, block) + target_logliks

    def _compute_given_joint(self, params: Array, block: Block) -> Array:
        """Return `compute_log_prior` before its normalization."""
        logliks, counts = self._evaluate_given_tasks(params, block)
        is_shared = (block[SHARED_TASK][:, None] == jnp.arange(len(counts))[:, None]).any(axis=0)
        evidence = sum_counted_tasks(jnp.where(is_shared, 0.0, counts), logliks)
        return self.target.compute_log_prior(params, block) + evidence

    def compute_log_weights(self, params: Array, block: Block) -> Array:
        """Return, for each target task, the log posterior after all other given tasks."""
        block = self.add_posterior_nodes(params, block, GIVEN_PREFIX)
        logliks, counts = self._evaluate_given_tasks(params, block)

        def sum_other_tasks(excluded_index: Array) -> Array:
            is_included = jnp.arange(len(counts))[:, None] != excluded_index
            return sum_counted_tasks(counts * is_included, logliks)

        evidence = jax.vmap(sum_other_tasks, out_axes=1)(block[SHARED_TASK])
        return jax.nn.log_softmax(self.target.compute_log_prior(params, block)[:, None] + evidence)

    def _evaluate_given_tasks(self, params: Array, block: Block) -> tuple[Array, Array]:
        """Return the given tasks' log-likelihoods (B, tasks, components) and counts (tasks, B)."""
        given_block = select_given_arrays(block)
        given_block |= {name: block[name] for name in (NODES, NODE_LOG_WEIGHTS) if name in block}
        given_params = params[np.array(self.parameter_indices)]
        logliks = self.given.evaluate_components(self.given.base.loglik, given_params, given_block)
        return logliks, given_block[TASK_COUNT]


def select_given_arrays(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arrays of the given tasks, with the prefix removed from their keys."""
    return {
        name.removeprefix(GIVEN_PREFIX): values
        for name, values in arrays.items()
        if name.startswith(GIVEN_PREFIX)
    }


def add_given_prefix(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Invert `select_given_arrays`."""
    return {GIVEN_PREFIX + name: values for name, values in arrays.items()}


def condition_mixture(
    model: Model, target: BoundModel, point: Floats, given_data: Any
) -> BoundModel:
    """Return `target` with a `ConditionalMixture`, and the arrays of `given_data` by person."""
    given = model.bind(given_data, target.state, counted=True)
    if not given.has_outcome:
        raise ChoiceError("The `given` data has no choices to condition on. Give `choice`.")
    person_indices = _match_people(target, given)
    given_arrays = {
        name: np.asarray(values)[..., person_indices.clip(0)]
        for name, values in given.problem.arrays.items()
    }
    given_arrays[TASK_COUNT] = given_arrays[TASK_COUNT] * (person_indices >= 0)
    arrays = {SHARED_TASK: find_shared_tasks(model, target, given)} | add_given_prefix(given_arrays)
    positions = {x.name: x.position for x in target.problem.parameters}
    if missing := [name for name in given.parameter_names if name not in positions]:
        raise ChoiceError(f"The `given` data needs a parameter {missing[0]!r}. Drop its tasks.")
    if is_adaptive(given.problem):
        values = target.problem.expand_to_coefficients(point[None])
        given_point = values[:, [positions[x.name] for x in given.problem.free_parameters]]
        proposals = fit_static_proposals(create_likelihood_objective(given.problem), given_point)
        arrays |= add_given_prefix(_select_proposals(proposals, person_indices))
    family = ConditionalMixture(
        cast(Mixture, target.problem.kernel.family),
        cast(Mixture, given.problem.kernel.family),
        tuple(positions[name] for name in given.parameter_names),
    )
    problem = target.with_arrays(arrays, add_given_prefix(given.problem.constants)).problem
    return replace(target, problem=replace(problem, kernel=replace(problem.kernel, family=family)))


def _select_proposals(proposals: Mapping[str, Floats], person_indices: Ints) -> dict[str, Floats]:
    """Return one row's proposals for `person_indices`, with the population's for an index of −1."""
    center = proposals[NODE_CENTER][0]
    identity = np.eye(center.shape[1])[..., None]
    is_given = person_indices >= 0
    return {
        NODE_CENTER: center[..., person_indices] * is_given,
        NODE_ROOT: np.where(is_given, proposals[NODE_ROOT][0][..., person_indices], identity),
    }


def _match_people(target: BoundModel, given: BoundModel) -> Ints:
    """Return the index of each person of `target` among the people of `given`, or −1."""
    if target.data.sample.person is None or given.data.sample.person is None:
        raise ChoiceError("`given` matches people by id, so build both data sets with `person`.")
    indices: Ints = make_keys(get_person_ids(given)).get_indexer(make_keys(get_person_ids(target)))
    if (indices < 0).all():
        raise ChoiceError("Nobody in the `given` data is in the data to predict. Check `person`.")
    return indices
