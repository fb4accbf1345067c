"""Variation between one person's tasks: an integral for each task, inside that over the person.

In each task a coefficient's location moves by its `intra_sd` times independent noise (Hess and
Train 2011). All tasks share one quadrature rule, whose nodes are constants of the problem.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.arrays import AnyArray, Floats
from jaxchoice.backend.batch import Batch
from jaxchoice.backend.blocks import Blocks
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.core.array_keys import INTRA_LOG_WEIGHTS, INTRA_NODES
from jaxchoice.core.family import Block, draw_per_unit
from jaxchoice.core.problem import Parameter
from jaxchoice.errors import ChoiceError, warn
from jaxchoice.models.mixtures.distributions import DISTRIBUTIONS, Distribution, Population
from jaxchoice.models.mixtures.draws import generate_sobol

DEFAULT_NODE_COUNTS = {1: 32, 2: 144}
"""By dimension, for the equally spaced rules."""
DEFAULT_SOBOL_COUNT = 256
MAX_NODE_COUNT = 4096
MAX_LOGLIK_ERROR = 0.5


@dataclass(frozen=True)
class IntraVariation:
    """The base parameters that vary by task. Their spreads are the family's last parameters."""

    indices: tuple[int, ...]
    distributions: tuple[Distribution, ...]
    node_count: int

    def shift_locations(self, params: Array, noise: Array) -> Array:
        """Return `params` with the locations of one task, whose `noise` is (dimension,)."""
        spreads = jnp.abs(params[-len(self.indices) :])
        return params.at[np.array(self.indices)].add(spreads * noise)

    def integrate_logs(
        self, evaluate: Callable[[Array], Array], params: Array, block: Block
    ) -> Array:
        """Return the log of the mean of exp(`evaluate`) over the nodes, for finite values."""
        logs = jax.vmap(lambda x: evaluate(self.shift_locations(params, x)))(block[INTRA_NODES].T)
        log_weights = block[INTRA_LOG_WEIGHTS].reshape(-1, *[1] * (logs.ndim - 1))
        return jax.nn.logsumexp(logs + log_weights, axis=0)

    def integrate_values(
        self, evaluate: Callable[[Array], Array], params: Array, block: Block
    ) -> Array:
        """Return the mean of `evaluate` over the nodes, in the memory of one node."""

        @jax.checkpoint
        def weigh_node(noise: Array, log_weight: Array) -> Array:
            return jnp.exp(log_weight) * evaluate(self.shift_locations(params, noise))

        zeros = jnp.zeros_like(jax.eval_shape(evaluate, params))
        rule = (block[INTRA_NODES].T, block[INTRA_LOG_WEIGHTS])
        return jax.lax.scan(lambda total, x: (total + weigh_node(*x), None), zeros, rule)[0]

    def draw_noise(self, keys: Array) -> Array:
        """Draw one task's noise (B, dimension) for each of `keys`."""
        uniform = draw_per_unit(jax.random.uniform, keys, (len(self.indices),)).clip(1e-15)
        pairs = zip(self.distributions, uniform, strict=True)
        return jnp.stack([x.compute_quantile(u, jax.scipy.special.ndtri) for x, u in pairs], 1)

    def build_rule(self, variant: int = 0) -> dict[str, AnyArray]:
        """Return the constants of the quadrature rule. Variant 1 has other nodes."""
        from scipy.special import ndtr, ndtri

        dimension = len(self.indices)
        if dimension in DEFAULT_NODE_COUNTS:
            normal = _build_grid(dimension, self.node_count, variant / 2)
            log_weights = -(normal**2).sum(axis=0) / 2
        else:
            normal = ndtri(generate_sobol(1, dimension, self.node_count, variant)[0])
            log_weights = np.zeros(self.node_count)
        nodes = [
            z if x.noise == "normal" else x.compute_quantile(ndtr(z), ndtri)
            for x, z in zip(self.distributions, normal, strict=True)
        ]
        log_weights -= np.logaddexp.reduce(log_weights)
        return {INTRA_NODES: np.array(nodes), INTRA_LOG_WEIGHTS: log_weights}


def _build_grid(dimension: int, node_count: int, offset: float) -> Floats:
    """Return the `node_count` points (dimension, nodes) of a square grid that are nearest to 0.

    The trapezoidal rule converges geometrically, and faster than Gauss-Hermite on a steep logit.
    """
    per_axis = node_count if dimension == 1 else np.sqrt(4 * node_count / np.pi)
    radius = min(0.97 * np.sqrt(per_axis) + 0.9 * (dimension - 1), 7.0)
    axis = np.arange(-int(per_axis) // 2 - 1, int(per_axis) // 2 + 2) + 0.5 + offset
    points = np.array(list(product(axis, repeat=dimension))) * 2 * radius / per_axis
    return np.asarray(points[np.argsort((points**2).sum(axis=1), kind="stable")[:node_count]].T)


def build_variation(
    parameters: Sequence[Parameter],
    population: Population,
    intra: Mapping[str, str],
    node_count: int | None,
) -> IntraVariation:
    """Resolve `intra`, which is by the name of one of the base `parameters`."""
    names = [x.name for x in parameters]
    indices = tuple(names.index(name) for name in intra)
    distributions = tuple(DISTRIBUTIONS[name] for name in intra.values())
    for index, inner in zip(indices, distributions, strict=True):
        outer = population.distribution_by_index.get(index, Distribution())
        parameter = parameters[index]
        if (inner.link, inner.sign) != (outer.link, outer.sign):
            raise ChoiceError(
                f"`intra` gives {parameter.name!r} the distribution {intra[parameter.name]!r}. If "
                "it is lognormal or censored in `random` or `intra`, it must be the same in both."
            )
        if inner.link == "identity" and np.isfinite([parameter.lower, parameter.upper]).any():
            raise ChoiceError(
                f"{parameter.name!r} has bounds, and its `intra` distribution does not keep to "
                "them. Use a lognormal in both `random` and `intra`."
            )
    default_count = DEFAULT_NODE_COUNTS.get(len(indices), DEFAULT_SOBOL_COUNT)
    return IntraVariation(indices, distributions, node_count or default_count)


def add_spreads(parameters: Sequence[Parameter], intra: IntraVariation) -> tuple[Parameter, ...]:
    """Return a mixed model's `parameters`, followed by each `intra_sd`."""
    spreads = [
        Parameter(
            f"intra_sd:{location.name}",
            position=len(parameters) + offset,
            start=(0.5 if distribution.link == "exp" else 1.0) / (location.scale or 1.0),
            scale=location.scale,
            lower=0.0,
            sharpens=location.sharpens,
            groups=("intra_sd", *(f"intra_sd:{group}" for group in location.groups)),
            role="spread",
        )
        for offset, distribution in enumerate(intra.distributions)
        for location in [parameters[intra.indices[offset]]]
    ]
    return (*parameters, *spreads)


def check_rule(intra: IntraVariation, objective: BatchedObjective, point: Floats) -> float:
    """Return the rule's error in the log-likelihood, from other nodes; warn if it is large."""
    batch = objective.batch
    problem = replace(batch.problem, constants={**batch.problem.constants, **intra.build_rule(1)})
    other = replace(objective, batch=Batch(Blocks(problem, batch.blocks.device), batch.row_arrays))
    error = abs(objective.evaluate(point[None]).value - other.evaluate(point[None]).value)[0] / 2
    if error > MAX_LOGLIK_ERROR:
        warn(
            f"With {intra.node_count} nodes a task, the log-likelihood has an error of about "
            f"{error:.2g}. Use more `intra_draws`."
        )
    return float(error)
