"""The multinomial logit."""

from dataclasses import dataclass
from typing import final

import jax.numpy as jnp
from jax import Array

from jaxchoice.core.family import Block, Family
from jaxchoice.core.masks import chosen_log_softmax, log_softmax, log_sum_exp
from jaxchoice.data.choices import ChoiceData
from jaxchoice.design.state import State
from jaxchoice.models.assembly import Piece
from jaxchoice.models.choice.base import ChoiceModel
from jaxchoice.models.choice.subsets import SubsetFamily
from jaxchoice.models.traits import Capability


@final
@dataclass(frozen=True)
class LogitFamily(Family):
    """The softmax of the utilities over the available alternatives."""

    is_concave = True
    ranks_by_predictor = True

    def log_probabilities(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return (outcomes, ..., units) log-probabilities, −∞ where unavailable."""
        return log_softmax(linear_predictor, block["available"])

    def loglik(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return the log-likelihood of each unit."""
        return chosen_log_softmax(block["chosen"], linear_predictor, block["available"])

    def compute_hit_probabilities(
        self, linear_predictor: Array, params: Array, block: Block
    ) -> Array:
        """Return the probability of the observed outcome, summed over each unit's tasks."""
        if block["chosen"].dtype != bool:
            return super().compute_hit_probabilities(linear_predictor, params, block)
        return jnp.exp(self.loglik(linear_predictor, params, block))

    def inclusive_value(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return each unit's expected maximum utility, up to a constant."""
        return log_sum_exp(linear_predictor, block["available"])


@final
@dataclass(frozen=True, eq=False)
class Logit(ChoiceModel):
    """The multinomial logit.

    P(j) = exp(V_j) / Σ_k exp(V_k), where V is the utility and k runs over the available
    alternatives. For data built with `multiple=True` it is the exact conditional logit, in which
    the probability of the chosen set is proportional to exp(Σ V) among the sets of its size.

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
       If `utility` or `define` does not parse, or `scale_base` is given without `scale`.

    Examples
    --------
    >>> fit = jc.Logit("gc + ttme").fit(jc.datasets.travel_mode())
    >>> fit.params[["gc", "ttme"]].round(3).to_dict()
    {'gc': -0.016, 'ttme': -0.097}
    """

    capabilities = Capability.ODDS_RATIOS | Capability.IIA | Capability.INCLUSIVE_VALUE
    likelihood_id = "logit"
    fits_chosen_sets = True

    declares_shift_invariance = True

    def family(self, data: ChoiceData, state: State) -> Piece:
        """Return the family, with its parameters."""
        if (is_chosen := data.outcome.get("chosen_set")) is not None:
            return Piece(SubsetFamily(len(is_chosen), int(is_chosen.sum(axis=0).max())))
        return Piece(LogitFamily())
