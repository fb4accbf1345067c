"""Ordered logit and probit."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, final

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxchoice.arrays import AnyArray, Floats
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.family import Block, Family, sum_over_tasks
from jaxchoice.core.problem import Parameter, Problem
from jaxchoice.data.expression import list_columns
from jaxchoice.data.observations import Observations
from jaxchoice.design.state import State
from jaxchoice.errors import ChoiceError, format_count, format_list
from jaxchoice.io.columns import Labels, to_key
from jaxchoice.io.value_labels import require_no_nonresponse
from jaxchoice.models.assembly import Piece, assemble_problem
from jaxchoice.models.distributions import (
    FINITE_INFINITY,
    Logistic,
    Normal,
    SymmetricDistribution,
    log_complement,
)
from jaxchoice.models.regression.base import get_named_values
from jaxchoice.models.regression.categorical import MAX_LEVELS, CategoricalRegression
from jaxchoice.models.traits import Capability


@final
@dataclass(frozen=True)
class OrderedFamily(Family):
    """An ordered outcome with cut points as parameters. Pratt (1981) shows concavity."""

    error_distribution: SymmetricDistribution
    level_count: int

    is_concave = True

    @property
    def workspace_size(self) -> int:
        """The approximate number of intermediate values per unit."""
        return self.level_count

    def log_probabilities(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return (outcomes, ..., units) log-probabilities, −∞ where unavailable."""
        intervals = self._build_intervals(params)
        return self._log_interval_probability(
            intervals.reshape(*intervals.shape, *[1] * (linear_predictor.ndim - 1)),
            linear_predictor,
        )

    def loglik(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return the log-likelihood of each unit."""
        observed_intervals = jnp.tensordot(
            self._build_intervals(params), block["chosen"].astype(linear_predictor.dtype), 1
        )
        return sum_over_tasks(
            self._log_interval_probability(observed_intervals, linear_predictor[0]), block
        )

    def _build_intervals(self, cuts: Array) -> Array:
        """Return (3, levels): each level's lower cut, upper cut, and log(1 − exp(lower − upper)).

        Unordered cuts make every level NaN, even in a resample without the level between them.
        """
        cuts = jnp.where((jnp.diff(cuts) > 0).all(), cuts, jnp.nan)
        lower = jnp.append(-FINITE_INFINITY, cuts)
        upper = jnp.append(cuts, FINITE_INFINITY)
        return jnp.stack([lower, upper, log_complement(lower - upper)])

    def _log_interval_probability(self, intervals: Array, linear_predictor: Array) -> Array:
        """Return the log-probability that the latent outcome lies in each interval."""
        lower = intervals[0] - linear_predictor
        upper = intervals[1] - linear_predictor
        if isinstance(self.error_distribution, Logistic):  # Factorizes, with no subtraction.
            return (
                self.error_distribution.log_cdf(upper)
                + self.error_distribution.log_survival(lower)
                + intervals[2]
            )
        return self.error_distribution.log_interval_probability(lower, upper)


@dataclass(frozen=True, eq=False)
class OrderedRegression(CategoricalRegression):
    """The base class of `OrderedLogit` and `OrderedProbit`."""

    error_distribution: ClassVar[SymmetricDistribution]

    def learn_levels(self, data: Observations, labels: Labels | None) -> Sequence[Hashable]:
        """Return the levels in the order of their numbers, codes or categories."""
        if labels is None:
            raise ChoiceError(
                f"The data has no outcome {self.outcome!r} from which to learn its levels. "
                "Check the name, or give `levels`."
            )
        if not 2 <= (level_count := int(np.count_nonzero(labels.count_levels()))) <= MAX_LEVELS:
            raise ChoiceError(
                f"{self.outcome!r} has {format_count(level_count, 'level')}, and an ordered "
                f"outcome has 2 to {MAX_LEVELS}. For a continuous one, use jc.Linear."
            )
        present_levels = labels.list_present_levels()
        if labels.value_codes is not None:
            require_no_nonresponse(self.outcome, labels)
            if not any(isinstance(code, str) for code in labels.value_codes):
                return present_levels
        if not (labels.levels.dtype.kind in "biuf" or self._is_ordered(data, labels)):
            raise ChoiceError(
                f"The levels of {self.outcome!r} are text, so their order is not known. Give "
                f"`levels`, listing {format_list(present_levels, 12)} from lowest to highest."
            )
        return present_levels

    def _is_ordered(self, data: Observations, labels: Labels) -> bool:
        """Return whether the categories have an order. Alphabetical ones must declare it."""
        if labels.value_codes is not None:  # Codes that are text give no order.
            return False
        if not labels.declared or labels.keys != sorted(labels.keys):
            return labels.declared
        (name,) = list_columns(self.parse_expression(data, self.outcome))
        name = data.table.names.resolve_name(name)
        return name in data.table.names and getattr(data.frame[name].dtype, "ordered", False)

    def build_problem(
        self, data: Observations, state: State, chosen: AnyArray, shares: Floats, *, padded: bool
    ) -> Problem:
        """Return the problem, with a cut point between each pair of adjacent levels."""
        names = [f"{to_key(below)}|{to_key(above)}" for below, above in pairwise(state["levels"])]
        starts = self._compute_cut_starts(names, shares)
        cuts = [
            Parameter(name, start=start, sharpens=True, groups=("cuts",), role="cut_point")
            for name, start in zip(names, starts, strict=True)
        ]
        piece = Piece(OrderedFamily(self.error_distribution, len(shares)), cuts, {"chosen": chosen})
        design = self.build_design(data, state, intercept=False)
        return assemble_problem(design, [piece], data.sample, padded=padded)

    def _compute_cut_starts(self, names: list[str], shares: Floats) -> Floats:
        """Return the cuts that reproduce `shares`, shifted to stay ordered with the user's."""
        starts = np.array(
            [self.error_distribution.compute_quantile(share) for share in shares.cumsum()[:-1]]
        )
        user_values = {**(self.start or {}), **(self.fixed or {})}
        user_cuts = pd.to_numeric(
            pd.Series([user_values.get(x) for x in names]), errors="coerce"
        ).to_numpy()
        if (is_set := np.isfinite(user_cuts)).any():
            _require_increasing(pd.Series(user_cuts, names)[is_set])
            starts += np.interp(starts, starts[is_set], (user_cuts - starts)[is_set])
        return starts

    def require_valid_point(self, bound_model: BoundModel, point: Floats) -> None:
        """Refuse cut points that do not increase, and values outside their bounds."""
        _require_increasing(
            get_named_values(bound_model, point).iloc[-bound_model.problem.kernel.auxiliary_count :]
        )
        super().require_valid_point(bound_model, point)


def _require_increasing(cuts: pd.Series) -> None:
    """Refuse cut points that do not strictly increase."""
    for (below, low), (above, high) in pairwise(cuts.items()):
        if low >= high:
            raise ChoiceError(
                f"Cut points must rise, but {below!r} is {low:g} and {above!r} is {high:g}."
            )


@final
@dataclass(frozen=True, eq=False)
class OrderedLogit(OrderedRegression):
    """The ordered logit, or proportional-odds model.

    P(y ≤ level) = 1 / (1 + exp(xβ − cut)). Each cut point is named `level|next level`.

    Parameters
    ----------
    formula : str
        `outcome ~ terms`.
    levels : sequence of labels, optional
       The outcome's values from lowest to highest. By default numbers are sorted, and an ordered
       categorical keeps its order.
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
       If `levels` is not 2 to 200 distinct values. `fit` refuses text levels of unknown order.

    Examples
    --------
    >>> fit = jc.OrderedLogit("y ~ x", [1, 2, 3]).with_params({"x": 1, "1|2": -1, "2|3": 1})
    >>> fit.predict(pd.DataFrame({"x": [0.0]})).iloc[0].round(3).tolist()
    [0.269, 0.462, 0.269]
    """

    error_distribution = Logistic()

    capabilities = Capability.ODDS_RATIOS
    likelihood_id = "logit"


@final
@dataclass(frozen=True, eq=False)
class OrderedProbit(OrderedRegression):
    """The ordered probit.

    P(y ≤ level) = Φ(cut − xβ). Each cut point is named `level|next level`.

    Parameters
    ----------
    formula : str
        `outcome ~ terms`.
    levels : sequence of labels, optional
       The outcome's values from lowest to highest, with the default of `OrderedLogit`.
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
       If `levels` is not 2 to 200 distinct values. `fit` refuses text levels of unknown order.

    Examples
    --------
    >>> fit = jc.OrderedProbit("y ~ x", [1, 2, 3]).with_params({"x": 1, "1|2": -1, "2|3": 1})
    >>> fit.predict(pd.DataFrame({"x": [0.0]})).iloc[0].round(3).tolist()
    [0.159, 0.683, 0.159]
    """

    error_distribution = Normal()

    likelihood_id = "probit"
