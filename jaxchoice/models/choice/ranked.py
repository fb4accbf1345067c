"""The rank-ordered logit."""

from dataclasses import dataclass
from typing import ClassVar, final

import jax
import jax.numpy as jnp
from jax import Array

from jaxchoice.core.family import Block, Family, draw_per_unit, sum_over_tasks
from jaxchoice.core.masks import log_softmax, log_sum_exp, weighted_sum
from jaxchoice.data.choices import ChoiceData
from jaxchoice.data.ranks import count_ties
from jaxchoice.design.state import State
from jaxchoice.models.assembly import Piece
from jaxchoice.models.choice.requirements import ExtendedOutcomeModel, require_full_choice_sets
from jaxchoice.models.choice.subsets import compute_tied_loglik, list_tie_nodes
from jaxchoice.models.traits import Capability


@final
@dataclass(frozen=True)
class RankedFamily(Family):
    """The exploded logit. Its probabilities and hit rates are those of ranking first."""

    slot_count: int
    depth: int
    """The largest number of choices in any ranking; the last rank of a full one is determined."""
    max_tie_size: int = 1
    """The largest number of alternatives with one rank."""

    is_concave = True
    ranks_by_predictor = True

    @property
    def workspace_size(self) -> int:
        """The approximate number of intermediate values per unit."""
        node_count = len(list_tie_nodes(self.max_tie_size)[0]) if self.max_tie_size > 1 else 0
        return 2 * (self.slot_count * self.depth + node_count * (self.slot_count + self.depth))

    def log_probabilities(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return (outcomes, ..., units) log-probabilities, −∞ where unavailable."""
        return log_softmax(linear_predictor, block["available"])

    def inclusive_value(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return each unit's expected maximum utility, up to a constant."""
        return log_sum_exp(linear_predictor, block["available"])

    def loglik(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return the log-likelihood of each unit."""
        if "rank" not in block:
            return super().loglik(linear_predictor, params, block)
        ranks = jnp.arange(1, self.depth + 1).reshape(-1, *[1] * (linear_predictor.ndim - 1))
        rank = block["rank"][:, None]
        is_remaining = block["available"][:, None] & ((rank == 0) | (rank >= ranks))
        if self.max_tie_size > 1:
            is_tied = rank == ranks
            by_rank = compute_tied_loglik(
                linear_predictor, is_tied, is_remaining & ~is_tied, self.max_tie_size
            )
            return sum_over_tasks(by_rank.sum(axis=0), block)
        log_probabilities = log_softmax(linear_predictor[:, None], is_remaining)
        return sum_over_tasks(weighted_sum(rank == ranks, log_probabilities).sum(axis=0), block)

    def simulate(
        self, linear_predictor: Array, params: Array, block: Block, keys: Array
    ) -> dict[str, Array]:
        """Draw rankings with the depth and ties of the data, or complete ones if it has none."""
        noise = draw_per_unit(jax.random.gumbel, keys, linear_predictor.shape[:-1])
        utility = jnp.where(block["available"], linear_predictor + noise, -jnp.inf)
        rank = 1 + (utility[:, None] > utility).sum(axis=0, dtype=jnp.int32)
        if self.max_tie_size > 1:
            observed = block["rank"]
            tied_rank = jnp.where(observed[:, None] <= rank, observed[:, None], 0).max(axis=0)
            rank = jnp.where(rank <= (observed > 0).sum(axis=0), tied_rank, 0)
            shares = (rank == 1) / (rank == 1).sum(axis=0).clip(1)
            return {"rank": rank, "chosen": shares.astype(block["chosen"].dtype)}
        max_rank = block["rank"].max(axis=0) if "rank" in block else block["available"].sum(axis=0)
        return {"rank": jnp.where(rank <= max_rank, rank, 0), "chosen": rank == 1}


@final
@dataclass(frozen=True, eq=False)
class RankedLogit(ExtendedOutcomeModel):
    """The rank-ordered (exploded) logit.

    P(ranking) = Π_r exp(V_(r)) / Σ_k exp(V_k), where (r) is the alternative of rank r and k runs
    over the alternatives not ranked before r. The data gives `rank`, from 1 for the best. In a
    partial ranking, alternatives with a missing rank count as worse than all ranked ones. The
    probability of a ranking with ties is the sum over every order of the tied alternatives.

    Parameters
    ----------
    utility : str or dict of str to str
        A formula, `generic | person | by alternative`, or an expression for each alternative.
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
       If `utility` does not parse. `fit` refuses data without `rank`, and sampled choice sets.

    Examples
    --------
    >>> fit = jc.RankedLogit("gc | 0").with_params({"gc": 0.0})
    >>> fit.predict(jc.datasets.travel_mode()).iloc[0].round(2).tolist()
    [0.25, 0.25, 0.25, 0.25]
    """

    outcome_keyword: ClassVar[str] = "rank"

    capabilities = Capability.ODDS_RATIOS | Capability.INCLUSIVE_VALUE
    likelihood_id = "logit"

    def family(self, data: ChoiceData, state: State) -> Piece:
        """Return the family, with its parameters."""
        require_full_choice_sets(data, self.title)
        max_depth = int(data.available.sum(axis=0).max()) - 1
        depth = (
            min(max_depth, int(data.outcome["rank"].max())) if "rank" in data.outcome else max_depth
        )
        tie_size = int(count_ties(data.outcome["rank"]).max()) if "rank" in data.outcome else 1
        return Piece(RankedFamily(len(data.available), max(depth, 1), tie_size))
