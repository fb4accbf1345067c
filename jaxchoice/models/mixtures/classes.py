"""The family of a latent-class model, and the relabeling of its classes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, cast, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.arrays import Floats, Ints
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.core.array_keys import COUNT, MEMBERSHIP, NODE_LOG_WEIGHTS, NODES
from jaxchoice.core.family import Block, Family, compute_unit_weights, sum_over_tasks
from jaxchoice.core.kernel import Kernel
from jaxchoice.core.masks import weighted_sum
from jaxchoice.core.problem import Problem
from jaxchoice.models.mixtures.mixture import Mixture, needs_integration, split_keys
from jaxchoice.models.mixtures.panel import PanelKernel


@final
@dataclass(frozen=True)
class ClassFamily(Mixture):
    """Reads `membership` (variables, B), whose coefficients for class 2 onward come last."""

    tasks: PanelKernel
    parameter_indices: tuple[tuple[int, ...], ...]
    """(classes, base parameters): indices into this family's parameters."""
    positions: tuple[int, ...]
    """The position of each base parameter in the base kernel."""
    variable_count: int
    inner_mixture: Mixture | None
    """The base kernel's family if it is a mixture. The components are then classes × draws."""

    @property
    def class_count(self) -> int:
        """The number of classes."""
        return len(self.parameter_indices)

    @property
    def base(self) -> Family:
        """The family of one task."""
        return self.tasks.kernel.family if self.inner_mixture is None else self.inner_mixture.base

    @property
    def workspace_size(self) -> int:
        """The approximate number of values held for one person."""
        if self.inner_mixture is None:
            return self.class_count * (self.tasks.workspace_size // 2)
        return self.class_count * self.inner_mixture.workspace_size

    @property
    def node_shape(self) -> tuple[int, int]:
        """One integral for each class, over the wrapped mixture's nodes."""
        return self.class_count, 0 if self.inner_mixture is None else self.inner_mixture.node_shape[
            1
        ]

    @property
    def constant_names(self) -> tuple[str, ...]:
        """The constants of the wrapped model."""
        return self.tasks.constant_names

    @property
    def has_drift(self) -> bool:
        """The wrapped mixture's `has_drift`."""
        return self.inner_mixture is not None and self.inner_mixture.has_drift

    def expand_by_class(self, params: Array) -> Array:
        """Return the base kernel's coefficients for each class, (classes, coefficients)."""
        zeros = jnp.zeros((self.class_count, self.tasks.kernel.coefficient_count), params.dtype)
        values = params[np.array(self.parameter_indices, int)]
        return zeros.at[:, np.array(self.positions, int)].set(values)

    def compute_log_shares(self, params: Array, block: Block) -> Array:
        """Return the log membership probabilities (classes, B)."""
        coefficients = params[len(params) - (self.class_count - 1) * self.variable_count :]
        matrix = jnp.pad(coefficients.reshape(-1, self.variable_count), ((1, 0), (0, 0)))
        return jax.nn.log_softmax(matrix @ block[MEMBERSHIP].astype(params.dtype), axis=0)

    def compute_class_log_joint(self, params: Array, block: Block) -> Array:
        """Return the log probability (classes, B) of the class and the person's outcomes."""
        logliks = self._sum_by_class(self.tasks.kernel.family.loglik, params, block)
        return self.compute_log_shares(params, block) + logliks

    def loglik(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return each person's log-likelihood (B,)."""
        if needs_integration(block):
            return super().loglik(linear_predictor, params, block)
        return jax.nn.logsumexp(self.compute_class_log_joint(params, block), axis=0)

    def compute_component_logliks(self, params: Array, block: Block) -> Array:
        """Return (B, components), with the wrapped mixture's own derivative rules."""
        if self.inner_mixture is None:
            return super().compute_component_logliks(params, block)
        compute = self.inner_mixture.compute_component_logliks
        return _merge_component_axes(_map_classes(compute, self.expand_by_class(params), block))

    def compute_hit_probabilities(
        self, linear_predictor: Array, params: Array, block: Block
    ) -> Array:
        """Return each person's expected number of hits (B,)."""
        hits = self._sum_by_class(self.tasks.kernel.family.compute_hit_probabilities, params, block)
        return (jnp.exp(self.compute_log_shares(params, block)) * hits).sum(axis=0)

    def compute_log_prior(self, params: Array, block: Block) -> Array:
        """Return the log weights (B, components)."""
        log_shares = self.compute_log_shares(params, block)
        if self.inner_mixture is None:
            return log_shares.T
        compute = self.inner_mixture.compute_log_prior
        inner_log_prior = _map_classes(compute, self.expand_by_class(params), block)
        return _merge_component_axes(log_shares[..., None] + inner_log_prior)

    def evaluate_components(
        self, method: Callable[..., Array], params: Array, block: Block
    ) -> Array:
        """Return a method of the base family in each component, as (B, tasks, ..., components)."""
        by_class = self.expand_by_class(params)
        if self.inner_mixture is not None:
            evaluate = partial(self.inner_mixture.evaluate_components, method)
            return _merge_component_axes(_map_classes(evaluate, by_class, block))
        evaluate = partial(self.tasks.apply_shared, method, block=block)
        return jnp.moveaxis(jax.vmap(evaluate, out_axes=-1)(by_class), (-2, -3), (0, 1))

    def compute_coefficients(self, params: Array, block: Block) -> Array:
        """Return the coefficients (B, base parameters, components)."""
        by_class = params[np.array(self.parameter_indices, int)]
        if self.inner_mixture is not None:
            compute = self.inner_mixture.compute_coefficients
            return _merge_component_axes(_map_classes(compute, by_class, block))
        return jnp.broadcast_to(by_class.T, (len(block[COUNT]), *by_class.T.shape))

    def simulate(
        self, linear_predictor: Array, params: Array, block: Block, keys: Array
    ) -> dict[str, Array]:
        """Draw each person's class, and then their outcomes."""
        person_keys, task_keys = split_keys(keys)
        log_shares = self.compute_log_shares(params, block).T
        class_indices = jax.vmap(jax.random.categorical)(person_keys, log_shares)
        by_class = self.expand_by_class(params)
        if self.inner_mixture is None:
            return self.tasks.simulate(by_class[class_indices], block, task_keys)
        draw = partial(self.inner_mixture.simulate, linear_predictor, block=block, keys=task_keys)
        person_indices = jnp.arange(len(class_indices))
        return {
            name: jnp.moveaxis(values[class_indices, ..., person_indices], 0, -1)
            for name, values in jax.vmap(draw)(by_class).items()
        }

    def _sum_by_class(self, method: Callable[..., Array], params: Array, block: Block) -> Array:
        """Return a method of the wrapped family over all of a person's tasks, as (classes, B)."""

        def sum_tasks(coefficients: Array, block: Block) -> Array:
            if self.inner_mixture is not None:
                return self.tasks.kernel.call_at_coefficients(method, coefficients, block)
            return sum_over_tasks(self.tasks.apply_shared(method, coefficients, block), block)

        return _map_classes(sum_tasks, self.expand_by_class(params), block)


def _map_classes(function: Callable[[Array, Block], Array], by_class: Array, block: Block) -> Array:
    """Stack `function(a class's coefficients, block)`, with only that class's nodes in `block`."""
    nodes = {name: block[name][:, :, None] for name in (NODES, NODE_LOG_WEIGHTS) if name in block}

    def call_for_class(coefficients: Array, class_nodes: Any) -> Array:
        return function(coefficients, {**block, **class_nodes})

    return jax.vmap(call_for_class, in_axes=(0, 1))(by_class, nodes)


def _merge_component_axes(values: Array) -> Array:
    """Reshape (classes, ..., draws) to (..., classes × draws)."""
    return jnp.moveaxis(values, 0, -2).reshape(*values.shape[1:-1], -1)


def get_class_family(kernel: Kernel) -> ClassFamily:
    """Return the family of a latent-class model's kernel."""
    return cast(ClassFamily, kernel.family)


def compute_class_shares(objective: BatchedObjective, points: Floats) -> Floats:
    """Return the weighted mean membership probabilities (R, classes)."""
    totals: Floats = objective.batch.sum_over_units(
        _sum_class_priors, points, objective.rows, curvature=False
    )
    totals /= np.maximum(totals.sum(axis=1, keepdims=True), 1e-300)
    return totals


def _sum_class_priors(kernel: Kernel, coefficients: Array, _: Array, block: Block) -> Array:
    """Return a block's weighted sums (classes,) of the membership probabilities."""
    priors = jnp.exp(get_class_family(kernel).compute_log_shares(coefficients, block))
    return weighted_sum(compute_unit_weights(block), priors, axis=-1)


def sort_classes_by_share(objective: BatchedObjective, points: Floats) -> Floats:
    """Relabel the classes of `points` (R, K) in order of decreasing share."""
    order = np.argsort(-compute_class_shares(objective, points), axis=1, kind="stable")
    return _permute_classes(objective.problem, points, order)


def align_classes(objective: BatchedObjective, points: Floats, reference: Floats) -> Floats:
    """Relabel the classes of `points` (R, K) to match the nearest classes of `reference` (K,)."""
    from scipy.optimize import linear_sum_assignment

    problem = objective.problem
    indices = np.array(get_class_family(problem.kernel).parameter_indices, int)
    scale = np.array([x.scale for x in problem.parameters])[indices]
    values = problem.expand_to_parameters(points)[:, indices] * scale
    target = problem.expand_to_parameters(reference[None])[:, indices] * scale
    # The logarithm keeps one diverging coefficient from dominating the distance.
    distances = np.log1p((target[:, :, None] - values[:, None]) ** 2).sum(axis=-1)
    order = np.array([linear_sum_assignment(x)[1] for x in distances])
    return _permute_classes(problem, points, order)


def _permute_classes(problem: Problem, points: Floats, order: Ints) -> Floats:
    """Give class c of row r the values of class `order[r, c]`, if `fixed` and `bounds` allow."""
    family = get_class_family(problem.kernel)
    indices = np.array(family.parameter_indices, int)
    rows = np.arange(len(points))[:, None]
    original = problem.expand_to_parameters(points)
    permuted = original.copy()
    permuted[:, indices] = original[:, indices][rows, order]
    first_membership = original.shape[1] - (family.class_count - 1) * family.variable_count
    membership = original[:, first_membership:].reshape(len(points), -1, family.variable_count)
    membership = np.pad(membership, ((0, 0), (1, 0), (0, 0)))[rows, order]
    contrasts = membership[:, 1:] - membership[:, :1]
    permuted[:, first_membership:] = contrasts.reshape(len(points), -1)
    candidates = permuted[:, problem.positions]
    is_feasible = (problem.expand_to_parameters(candidates) == permuted).all(axis=1)
    is_feasible &= ((candidates >= problem.lower) & (candidates <= problem.upper)).all(axis=1)
    return np.where(is_feasible[:, None], candidates, points)
