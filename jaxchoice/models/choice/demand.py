"""The density and the demands of the multiple discrete-continuous extreme value (MDCEV) model.

The utility of a quantity x is (γ/α) ψ ((x/γ + 1)^α − 1), and that of the outside good ψ x^α / α,
with ψ = exp(V + σε) for a standard Gumbel ε (Bhat 2008).
"""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.core.array_keys import AVAILABLE, BUDGET, PRICE, QUANTITY
from jaxchoice.core.family import Block, draw_per_unit
from jaxchoice.core.masks import log_softmax, log_sum_exp, weighted_sum
from jaxchoice.core.quantity_family import QuantityFamily

MULTIPLIER_TOLERANCE = 1e-9
MAX_NEWTON_STEPS = 100


class Satiation(NamedTuple):
    """The shape of each good's utility, as columns (J, 1)."""

    gamma: Array
    """1 for the outside good."""
    curvature: Array
    """1 − α."""
    is_inside: Array


@final
@dataclass(frozen=True)
class DemandFamily(QuantityFamily):
    """Its parameters are γ for each inside good or α for each good, and then σ."""

    good_count: int
    outside_slot: int
    """−1 if there is no outside good."""
    profile: str
    draw_count: int

    prediction_kinds: ClassVar[tuple[str, ...]] = ("quantity", "participation")

    @property
    def workspace_size(self) -> int:
        """The approximate number of intermediate values per unit."""
        return 4 * self.good_count

    def _read_satiation(self, params: Array) -> Satiation:
        """Expand the profile's parameters to every good."""
        is_inside = np.arange(self.good_count) != self.outside_slot
        gamma = jnp.ones(self.good_count, params.dtype)
        curvature = gamma
        if self.profile == "gamma":
            gamma = gamma.at[np.flatnonzero(is_inside)].set(params[:-1])
        else:
            curvature = 1 - params[:-1]
        return Satiation(gamma[:, None], curvature[:, None], jnp.asarray(is_inside[:, None]))

    def loglik(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return the log density of each unit's quantities, with the term log((M − 1)!)."""
        gamma, curvature, is_inside = self._read_satiation(params)
        sigma = params[-1]
        is_consumed = block[QUANTITY] > 0
        prices = _read_prices(block)
        shifted = jnp.where(is_consumed, block[QUANTITY] + gamma * is_inside, gamma)
        log_shifted = jnp.log(shifted)
        marginal = linear_predictor - curvature * (log_shifted - jnp.log(gamma)) - jnp.log(prices)
        log_shares = log_softmax(marginal / sigma, block[AVAILABLE])
        by_good = log_shares + jnp.log(curvature / sigma) - log_shifted
        total = weighted_sum(is_consumed, prices * shifted / curvature) * sigma
        log_factorials = np.log(np.arange(-1, self.good_count).clip(1)).cumsum()
        constant = jnp.asarray(log_factorials, total.dtype)[is_consumed.sum(axis=0)]
        jacobian = jnp.log(jnp.where(is_consumed.any(axis=0), total, 1.0))
        return weighted_sum(is_consumed, by_good) + jacobian + constant

    def generate_errors(self) -> np.ndarray:
        """Return Gumbel draws (draws, J) from scrambled Sobol points, in a random order."""
        from scipy.stats import qmc

        exponent = (self.draw_count - 1).bit_length()
        points = qmc.Sobol(self.good_count, rng=0).random_base2(exponent)[: self.draw_count]
        # A mixture pairs these with its own Sobol points, whose order must be unrelated.
        shuffled = np.random.default_rng(0).permutation(points.clip(1e-12))
        return np.asarray(-np.log(-np.log(shuffled)))

    def compute_outcome(
        self, linear_predictor: Array, params: Array, block: Block, errors: Array, kind: str
    ) -> Array:
        """Return the optimal quantities (J, B) at `errors`, or whether each is positive."""
        prices = _read_prices(block)
        log_ratios = linear_predictor + params[-1] * errors - jnp.log(prices)
        budgets = jnp.where(block[BUDGET] > 0, block[BUDGET], 1.0)
        satiation = self._read_satiation(params)
        arguments = (log_ratios, satiation, prices, budgets)
        is_consumed = _find_consumed_goods(*jax.lax.stop_gradient(arguments), block[AVAILABLE])
        if kind == "participation":
            return is_consumed.astype(log_ratios.dtype)
        return _allocate_budget(*arguments, is_consumed, is_linear=self.profile == "gamma")

    def simulate(
        self, linear_predictor: Array, params: Array, block: Block, keys: Array
    ) -> dict[str, Array]:
        """Draw each unit's errors, and return the quantities that are optimal for them."""
        errors = draw_per_unit(jax.random.gumbel, keys, (self.good_count,))
        return {QUANTITY: self.compute_outcome(linear_predictor, params, block, errors, "quantity")}


def _read_prices(block: Block) -> Array:
    """Return the prices, with 1 in padding."""
    return jnp.where(block[PRICE] > 0, block[PRICE], 1.0)


def _compute_demands(log_ratios: Array, satiation: Satiation, log_multiplier: Array) -> Array:
    """Return the quantities at which marginal utility per unit of price equals the multiplier."""
    growth = jnp.exp((log_ratios - log_multiplier) / satiation.curvature)
    return satiation.gamma * jnp.maximum(growth - satiation.is_inside, 0.0)


def _find_consumed_goods(
    log_ratios: Array, satiation: Satiation, prices: Array, budgets: Array, available: Array
) -> Array:
    """Return the consumed goods (J, B), by the enumeration of Pinjari and Bhat (2011).

    Goods enter in decreasing order of ψ / price. One enters if the goods before it leave some of
    the budget at a multiplier equal to its own ratio.
    """

    def is_affordable(log_ratio: Array) -> Array:
        demands = _compute_demands(log_ratios, satiation, log_ratio)
        return weighted_sum(available, prices * demands) < budgets

    is_consumed: Array = jax.lax.map(is_affordable, log_ratios)
    return available & (is_consumed | ~satiation.is_inside)


def _allocate_budget(
    log_ratios: Array,
    satiation: Satiation,
    prices: Array,
    budgets: Array,
    is_consumed: Array,
    *,
    is_linear: bool,
) -> Array:
    """Solve the budget constraint for the multiplier λ, and return the quantities (J, B).

    In logarithms the constraint is convex in log λ, so Newton's method converges from any start.
    If every α is equal it `is_linear`, and one step is Pinjari and Bhat's closed form.
    """
    costs = prices * satiation.gamma
    log_total = jnp.log(budgets + weighted_sum(is_consumed & satiation.is_inside, costs))
    offsets = jnp.log(costs) + log_ratios / satiation.curvature - log_total
    terms = (offsets, satiation.curvature, is_consumed)
    if is_linear:
        log_multiplier = log_sum_exp(offsets, is_consumed)
    else:
        # One more step from the root has the root's derivatives.
        log_multiplier = _take_newton_step(*terms, _find_root(*jax.lax.stop_gradient(terms)))
    safe_ratios = jnp.where(is_consumed, log_ratios, log_multiplier)
    return jnp.where(is_consumed, _compute_demands(safe_ratios, satiation, log_multiplier), 0.0)


def _take_newton_step(offsets: Array, curvature: Array, mask: Array, point: Array) -> Array:
    """Return the next iterate (B,) for log Σ exp(offsets − point / curvature) = 0."""
    exponents = offsets - point / curvature
    slope = (jnp.exp(log_softmax(exponents, mask)) / curvature).sum(axis=0)
    return point + log_sum_exp(exponents, mask) / jnp.where(slope > 0, slope, 1.0)


def _find_root(offsets: Array, curvature: Array, mask: Array) -> Array:
    """Iterate `_take_newton_step` until every unit has converged."""
    take_step = partial(_take_newton_step, offsets, curvature, mask)

    def is_unfinished(state: tuple[Array, Array, Array]) -> Array:
        step_count, previous, point = state
        return (step_count < MAX_NEWTON_STEPS) & (
            abs(point - previous) > MULTIPLIER_TOLERANCE
        ).any()

    start = log_sum_exp(offsets * curvature, mask)
    initial = (jnp.zeros((), int), start + 1, start)
    return jax.lax.while_loop(is_unfinished, lambda x: (x[0] + 1, x[2], take_step(x[2])), initial)[
        2
    ]
