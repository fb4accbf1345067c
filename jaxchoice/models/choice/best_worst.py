"""Best-worst scaling (MaxDiff)."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, final

import jax
import jax.numpy as jnp
from jax import Array

from jaxchoice.core.family import Block, Family, draw_per_unit, sum_over_tasks
from jaxchoice.core.masks import log_softmax, log_sum_exp, weighted_sum
from jaxchoice.data.choices import ChoiceData
from jaxchoice.design.state import State
from jaxchoice.errors import ChoiceError, require_option
from jaxchoice.models.assembly import Piece
from jaxchoice.models.choice.requirements import ExtendedOutcomeModel, require_full_choice_sets
from jaxchoice.models.traits import Capability


@final
@dataclass(frozen=True)
class BestWorstFamily(Family):
    """A best and a worst choice. Its probabilities and hit rates are those of the best."""

    slot_count: int
    is_paired: bool

    is_concave = True

    @property
    def workspace_size(self) -> int:
        """The approximate number of intermediate values per unit."""
        return self.slot_count * (16 if self.is_paired else 4)

    def log_probabilities(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return (outcomes, ..., units) log-probabilities, −∞ where unavailable."""
        available = block["available"]
        utility = linear_predictor
        if self.is_paired:
            utility = utility + _log_sum_exp_others(-utility, available)
        return log_softmax(utility, available)

    def _log_worst_probabilities(self, linear_predictor: Array, best: Array, block: Block) -> Array:
        """Return log P(worst | best), which is the same under both methods."""
        return log_softmax(-linear_predictor, block["available"] & ~best)

    def loglik(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return the log-likelihood of each unit."""
        best_loglik = super().loglik(linear_predictor, params, block)
        if "worst" not in block:
            return best_loglik
        log_worst = self._log_worst_probabilities(linear_predictor, block["chosen"], block)
        return best_loglik + sum_over_tasks(weighted_sum(block["worst"], log_worst), block)

    def simulate(
        self, linear_predictor: Array, params: Array, block: Block, keys: Array
    ) -> dict[str, Array]:
        """Draw a new outcome for each unit."""
        best_keys, worst_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
        best = super().simulate(linear_predictor, params, block, best_keys)["chosen"]
        noise = draw_per_unit(jax.random.gumbel, worst_keys, linear_predictor.shape[:-1])
        utility = self._log_worst_probabilities(linear_predictor, best, block) + noise
        return {"chosen": best, "worst": (utility == utility.max(axis=0)) & jnp.isfinite(utility)}


def _log_sum_exp_others(values: Array, available: Array) -> Array:
    """Return, for each alternative, the log-sum-exp of `values` over the other ones.

    Subtracting one term from the total is accurate except for the largest term, which is
    handled by a direct sum.
    """
    max_slot = jnp.where(available, values, -jnp.inf).argmax(axis=0)
    is_max = jax.nn.one_hot(max_slot, len(values), dtype=bool, axis=0)
    is_other = available & ~is_max
    shares = jnp.where(is_other, jnp.exp(log_softmax(values, available)), 0.0)
    by_difference = log_sum_exp(values, available) + jnp.log1p(-shares)
    return jnp.where(is_max, log_sum_exp(values, is_other), by_difference)


@final
@dataclass(frozen=True, eq=False)
class BestWorst(ExtendedOutcomeModel):
    """Best-worst scaling (MaxDiff). The data gives the best alternative as `choice`, and `worst`.

    Sequential: P(b, w) = exp(V_b) / Σ_k exp(V_k) · exp(−V_w) / Σ_(k≠b) exp(−V_k).
    Paired: P(b, w) = exp(V_b − V_w) / Σ_(j≠k) exp(V_j − V_k).

    Parameters
    ----------
    utility : str or dict of str to str
        A formula, `generic | person | by alternative`, or an expression for each alternative.
    method : {"sequential", "paired"}, default "sequential"
       Whether the worst is chosen after the best, or both are chosen together.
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
       If `method` is unknown. `fit` refuses data without `worst`, and sampled choice sets.

    Examples
    --------
    >>> jc.BestWorst("item | 0", method="paired").method
    'paired'
    """

    _: KW_ONLY
    method: str = "sequential"

    outcome_keyword: ClassVar[str] = "worst"

    capabilities = Capability.ODDS_RATIOS

    def __post_init__(self) -> None:
        """Validate the arguments."""
        super().__post_init__()
        require_option("method", self.method, ("sequential", "paired"))

    @property
    def likelihood_id(self) -> Hashable:
        """Neither `method` is a special case of the other."""
        return "best_worst", self.method

    def family(self, data: ChoiceData, state: State) -> Piece:
        """Return the family, with its parameters."""
        require_full_choice_sets(data, self.title)
        best = data.outcome.get("chosen")
        if "worst" in data.outcome and (best is None or best.dtype != bool):
            raise ChoiceError("With `worst`, the data must name one best alternative as `choice`.")
        return Piece(BestWorstFamily(len(data.available), self.method == "paired"))
