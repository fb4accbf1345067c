"""Random regret minimization, classical and with a scale `mu`."""

from dataclasses import dataclass, replace
from typing import final

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxchoice.core.family import Block, Family
from jaxchoice.core.masks import log_softmax
from jaxchoice.core.problem import Parameter, Role
from jaxchoice.data.choices import ChoiceData
from jaxchoice.data.expression import list_parameters
from jaxchoice.design.expressions import ALL_ALTERNATIVES
from jaxchoice.design.factored import Coefficient, Design
from jaxchoice.design.formula import Formula
from jaxchoice.design.state import State
from jaxchoice.errors import ChoiceError, format_list
from jaxchoice.io.columns import to_key
from jaxchoice.models.assembly import Piece
from jaxchoice.models.choice.base import ChoiceModel
from jaxchoice.models.choice.requirements import require_full_choice_sets
from jaxchoice.optimize.starts import MultiStart

MU_BOUNDS = (0.01, 100.0)
"""The default bounds of `mu`, at which the model is close to pure regret and to the logit."""
MAX_COMPARISONS = 1_000_000
"""The limit on attributes × pairs of alternatives in one task."""


@final
@dataclass(frozen=True)
class RegretStage:
    """Subtracts each alternative's regret from the linear predictor."""

    attribute_count: int
    has_mu: bool

    @property
    def size(self) -> int:
        """The number of its parameters: a coefficient for each attribute, and then `mu`."""
        return self.attribute_count + self.has_mu

    def __call__(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return the utility minus the regret (J, B), up to a constant in each task."""
        mu = params[-1] if self.has_mu else 1.0
        attributes = block["regret_attributes"].astype(linear_predictor.dtype)
        slopes = (params[: self.attribute_count] / mu)[:, None, None, None]
        # Entry (i, j) is x_j − x_i. Subtracting log 2 makes the term of j = i exactly 0.
        differences = attributes[:, None] - attributes[:, :, None]
        regrets = (jnp.logaddexp(0.0, slopes * differences) - jnp.log(2.0)).sum(axis=0)
        return linear_predictor - mu * jnp.where(block["available"], regrets, 0.0).sum(axis=1)


@final
@dataclass(frozen=True)
class RegretFamily(Family):
    """A softmax, whose workspace allows for the pairwise comparisons of `RegretStage`."""

    comparison_count: int

    @property
    def workspace_size(self) -> int:
        """The approximate number of intermediate values per unit."""
        return 2 * self.comparison_count

    def log_probabilities(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return (outcomes, ..., units) log-probabilities, −∞ where unavailable."""
        return log_softmax(linear_predictor, block["available"])


@final
@dataclass(frozen=True, eq=False)
class Regret(ChoiceModel):
    """The random regret model (Chorus 2010; van Cranenburgh, Guevara and Chorus 2015).

    P(i) ∝ exp(V_i − R_i), with the regret R_i = Σ_j Σ_m μ log(1 + exp(b_m (x_jm − x_im) / μ)) over
    the other available alternatives j and the generic attributes m. V holds the constants, the
    person variables and the terms of one alternative.

    Parameters
    ----------
    utility : str or dict of str to str
        A formula, whose first part enters the regret. In expressions by alternative, a parameter
        enters the regret if it multiplies values that differ between the alternatives that use it.
    mu : bool, default False
        Estimate μ as the parameter `mu`. Otherwise μ is 1, which is the classical model.
    base : label, optional
        The reference alternative. By default, the first sorted label.
    scale : str, optional
        A column, each level of which multiplies V − R by a parameter `scale:level`.
    scale_base : label, optional
        The level of `scale` whose multiplier is 1. By default, the first.
    define : dict of str to str, optional
        Named expressions that the model's formulas can use.
    fixed, start : dict of str to float, optional
        Fixed values and starting values, by parameter or term name.
    bounds : dict of str to (lower, upper), optional
        Bounds by parameter or term name. Unless it is named here or in `fixed`, `mu` is between
        0.01 and 100.
    constraints : sequence of str, optional
        Linear equalities and inequalities between parameters, such as "b.x >= 2*b.y".

    Raises
    ------
    ChoiceError
       If `utility` does not parse. `fit` refuses a utility that is nonlinear in its parameters or
       has no generic attribute, and sampled choice sets.

    Examples
    --------
    >>> fit = jc.Regret("gc | 0").with_params({"gc": 0.0})
    >>> fit.predict(jc.datasets.travel_mode()).iloc[0].round(2).tolist()
    [0.25, 0.25, 0.25, 0.25]
    """

    mu: bool = False

    likelihood_id = "regret"
    declares_shift_invariance = True

    def __post_init__(self) -> None:
        """Validate `mu`."""
        super().__post_init__()
        if not isinstance(self.mu, bool):
            raise ChoiceError(
                f"`mu` must be True or False, not {self.mu!r}. "
                "To set its value, pass mu=True and fixed={'mu': value}."
            )

    def has_constant_slope(self, name: str, params: pd.Series, state: State | None) -> bool:
        """Return False: a regret coefficient's effect depends on the other alternatives."""
        return False

    def get_role_by_name(self, name: str) -> tuple[Role, float | None] | None:
        """Recognize `mu`."""
        return ("auxiliary", 1.0) if self.mu and name == "mu" else None

    def family(self, data: ChoiceData, state: State) -> Piece:
        """Return the family, which has no parameters."""
        require_full_choice_sets(data, f"{self.title} model")
        comparison_count = len(state["regret_terms"]) * len(data.available) ** 2
        if comparison_count > MAX_COMPARISONS:
            raise ChoiceError(
                f"Regret would make {comparison_count:,} comparisons in each task, and the limit "
                f"is {MAX_COMPARISONS:,}. Use fewer alternatives or attributes, or jc.Logit."
            )
        return Piece(RegretFamily(comparison_count))

    def extract_stages(self, design: Design, data: ChoiceData, state: State) -> list[Piece]:
        """Move the generic attributes from `design` to the regret stage."""
        if design.nonlinear:
            names = [name for node in design.nonlinear.values() for name in list_parameters(node)]
            raise ChoiceError(
                f"Regret needs terms that are linear in their parameters, unlike those of "
                f"{format_list(list(dict.fromkeys(names)))}. Transform the column with a number."
            )
        if "regret_terms" not in state:
            attributes = [x for x in design.coefficients if x.slot is None]
            state["regret_terms"] = [
                x.name for x in attributes if self._is_generic(x, design, data)
            ]
        moved = [x for x in design.coefficients if x.name in state["regret_terms"]]
        if not moved:
            raise ChoiceError(
                "Regret needs an attribute that has one coefficient and varies between the "
                "alternatives, as in 'time + cost'. Without one, use jc.Logit."
            )
        columns = [design.attributes[x.column] for x in moved]
        _remove_attributes(design, moved)
        parameters = [
            Parameter(x.name, scale=x.scale, sharpens=True, groups=x.groups, role="coefficient")
            for x in moved
        ]
        hints = {
            x.name: f"{x.name!r} does not vary within any task, so it causes no regret."
            for x in moved
            if x.scale == 0
        }
        search = MultiStart()
        if self.mu:
            is_limited = "mu" not in {*(self.fixed or ()), *(self.bounds or ())}
            lower, upper = MU_BOUNDS if is_limited else (1e-12, np.inf)
            parameters.append(Parameter("mu", start=1.0, lower=lower, upper=upper, null_value=1.0))
            hints["mu"] = "'mu' needs tasks with three or more alternatives. Use mu=False."
            search = MultiStart(["mu"])  # It has no effect while the coefficients are 0.
        stage = RegretStage(len(moved), self.mu)
        return [
            Piece(stage, parameters, {"regret_attributes": columns}, hints=hints, search=search)
        ]

    def _is_generic(self, coefficient: Coefficient, design: Design, data: ChoiceData) -> bool:
        """Return whether the attribute of `coefficient` is compared between alternatives."""
        utility = self.parse_specification()
        if design.is_constant(coefficient.name):
            return False
        if isinstance(utility, Formula):  # A term by alternative adds a label to its column's name.
            return coefficient.name == coefficient.groups[1]
        keys = {k for k, node in utility.items() if coefficient.name in list_parameters(node)}
        if ALL_ALTERNATIVES in keys:
            return True
        labels = set(map(data.resolve_alias, keys))
        is_used = np.array([to_key(x) in labels for x in data.alternatives])
        values = np.ma.array(
            design.attributes[coefficient.column], mask=~(data.available & is_used[data.codes])
        )
        return bool((values.max(axis=0) > values.min(axis=0)).filled(False).any())


def _remove_attributes(design: Design, removed: list[Coefficient]) -> None:
    """Remove coefficients and their attributes from `design`, in place, and renumber the rest."""
    kept = sorted(set(range(len(design.attributes))) - {x.column for x in removed})
    design.attributes = [design.attributes[index] for index in kept]
    design.coefficients = [
        x if x.slot is not None else replace(x, column=kept.index(x.column))
        for x in design.coefficients
        if x not in removed
    ]
