"""Binary logit and probit."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, final

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.arrays import AnyArray, Floats, Ints
from jaxchoice.core.family import TIE_TOLERANCE, Block, Family, sum_over_tasks
from jaxchoice.core.problem import Problem
from jaxchoice.data.observations import Observations
from jaxchoice.design.state import State
from jaxchoice.errors import ChoiceError, format_count, format_list
from jaxchoice.io.columns import BOOLEAN_WORDS, Labels, to_key
from jaxchoice.models.assembly import Piece, assemble_problem, set_start_values
from jaxchoice.models.distributions import Logistic, Normal, SymmetricDistribution
from jaxchoice.models.estimate import Estimate
from jaxchoice.models.regression.categorical import CategoricalRegression
from jaxchoice.models.traits import Capability


@final
@dataclass(frozen=True)
class BinaryFamily(Family):
    """P(event) = F(linear predictor), where F is the CDF of `error_distribution`."""

    error_distribution: SymmetricDistribution

    is_concave = True
    ranks_by_predictor = True

    def log_probabilities(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return (outcomes, ..., units) log-probabilities, −∞ where unavailable."""
        return self.error_distribution.log_cdf(
            jnp.concatenate([-linear_predictor, linear_predictor])
        )

    def loglik(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return the log-likelihood of each unit."""
        return sum_over_tasks(
            self.error_distribution.log_cdf(_sign_by_outcome(linear_predictor, block)), block
        )

    def compute_hit_probabilities(
        self, linear_predictor: Array, params: Array, block: Block
    ) -> Array:
        """Return the probability of the observed outcome, summed over each unit's tasks."""
        return sum_over_tasks(
            jnp.exp(self.error_distribution.log_cdf(_sign_by_outcome(linear_predictor, block))),
            block,
        )

    def compute_measures(
        self, linear_predictor: Array, params: Array, block: Block
    ) -> dict[str, Array]:
        """Return each unit's measures, reading accuracy from the sign of the linear predictor."""
        signed = _sign_by_outcome(linear_predictor, block)
        return {
            "loglik": self.loglik(linear_predictor, params, block),
            "hit_rate": self.compute_hit_probabilities(linear_predictor, params, block),
            "accuracy": sum_over_tasks(
                jnp.where(abs(signed) <= TIE_TOLERANCE, 0.5, 1.0 * (signed > 0)), block
            ),
            "tasks": sum_over_tasks(jnp.ones_like(signed), block),
        }


def _sign_by_outcome(linear_predictor: Array, block: Block) -> Array:
    """Return the linear predictor, negated where the event did not occur."""
    return jnp.where(block["chosen"][1], linear_predictor[0], -linear_predictor[0])


@dataclass(frozen=True, eq=False)
class BinaryOutcomeRegression(CategoricalRegression):
    """A regression of two levels, whose event is 1, true, yes, or else the last level."""

    levels: Sequence[Hashable] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        """Validate the arguments."""
        super().__post_init__()
        if self.levels is not None and len(self.levels) != 2:
            raise ChoiceError(f"{self.title} takes two `levels`, with the event last.")

    def learn_levels(self, data: Observations, labels: Labels | None) -> Sequence[Hashable]:
        """Return the non-event and the event."""
        if labels is None:
            return 0, 1
        level_count = int(np.count_nonzero(labels.count_levels()))
        if level_count <= 2 or labels.levels.dtype.kind != "f":
            present_levels = labels.list_present_levels()
            if -1 not in (
                label_by_truth := {_parse_truth_value(label): label for label in present_levels}
            ):
                default_labels = {bool: (False, True), str: ("no", "yes")}.get(
                    type(present_levels[0]), (0, 1)
                )
                return [label_by_truth.get(truth, default_labels[truth]) for truth in (0, 1)]
            if level_count == 2:
                return present_levels
        values = labels.levels[labels.count_levels() > 0]
        raise ChoiceError(
            f"{self.title} needs an outcome of two values, and {self.outcome!r} has "
            f"{format_count(level_count, 'value')}: {format_list(values)}. Write the event as a "
            "comparison, as in 'y > 0 ~ x', or use an ordered model."
        )

    def encode_levels(self, labels: Labels, levels: Sequence[Hashable]) -> Ints:
        """Return each task's level index, treating 0/1, false/true and no/yes as equivalent."""
        truths = [_parse_truth_value(level) for level in levels]
        if sorted(truths) != [0, 1] or (
            labels.value_codes is not None
            and {*map(_parse_truth_value, labels.list_present_levels())} <= {-1}
        ):
            return labels.match_cells(levels)
        index_by_truth = {truth: index for index, truth in enumerate(truths)}
        return labels.map_levels(
            [index_by_truth.get(_parse_truth_value(x), -1) for x in labels.levels], np.int8(-1)
        )

    def list_summary_notes(self, estimate: Estimate) -> list[str]:
        """Name the event, unless the levels are truth values in their usual order."""
        non_event, event = estimate.state["levels"]
        if (_parse_truth_value(non_event), _parse_truth_value(event)) == (0, 1):
            return []
        return [f"The event is {event!r}, against {non_event!r}. `levels` can reverse that."]


def _parse_truth_value(label: Hashable) -> int:
    """Return 1 for a true label, 0 for a false one, and −1 for any other."""
    word = to_key(label).lower()
    return int(word if word in ("0", "1") else BOOLEAN_WORDS.get(word, -1))


@dataclass(frozen=True, eq=False)
class BinaryRegression(BinaryOutcomeRegression):
    """The base class of `BinaryLogit` and `BinaryProbit`."""

    error_distribution: ClassVar[SymmetricDistribution]

    def build_problem(
        self, data: Observations, state: State, chosen: AnyArray, shares: Floats, *, padded: bool
    ) -> Problem:
        """Return the problem, with the intercept started at the event's share."""
        piece = Piece(BinaryFamily(self.error_distribution), arrays={"chosen": chosen})
        problem = assemble_problem(
            self.build_design(data, state), [piece], data.sample, padded=padded
        )
        return set_start_values(
            problem, {"Intercept": self.error_distribution.compute_quantile(shares[1])}
        )


@final
@dataclass(frozen=True, eq=False)
class BinaryLogit(BinaryRegression):
    """Logistic regression.

    P(event) = 1 / (1 + exp(−xβ)).

    Parameters
    ----------
    formula : str
        `outcome ~ terms`.
    levels : sequence of two labels, optional
       The non-event, then the event. By default the event is 1, true or yes, or else the later
       of the two sorted labels.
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
       If `formula` has no outcome. `fit` refuses an outcome that does not have two values.

    Examples
    --------
    >>> fit = jc.BinaryLogit("y ~ x").with_params({"Intercept": 0.0, "x": 1.0})
    >>> fit.predict(pd.DataFrame({"x": [0.0, 1.0]}))[1].round(3).tolist()
    [0.5, 0.731]
    """

    error_distribution = Logistic()

    capabilities = Capability.ODDS_RATIOS
    likelihood_id = "logit"


@final
@dataclass(frozen=True, eq=False)
class BinaryProbit(BinaryRegression):
    """Binary probit regression.

    P(event) = Φ(xβ), where Φ is the standard normal CDF.

    Parameters
    ----------
    formula : str
        `outcome ~ terms`.
    levels : sequence of two labels, optional
       The non-event, then the event, with the default of `BinaryLogit`.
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
       If `formula` has no outcome. `fit` refuses an outcome that does not have two values.

    Examples
    --------
    >>> fit = jc.BinaryProbit("y ~ x").with_params({"Intercept": 0.0, "x": 1.0})
    >>> fit.predict(pd.DataFrame({"x": [0.0, 1.0]}))[1].round(3).tolist()
    [0.5, 0.841]
    """

    error_distribution = Normal()

    likelihood_id = "probit"
