"""Screening rules: an alternative passes if one, all, or some number of its levels are acceptable.

Each level of each attribute is acceptable with its own probability, independently of the others
(Jedidi and Kohli, 2005).
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, final

import numpy as np
import pandas as pd

from jaxchoice.arrays import AnyArray, Floats
from jaxchoice.backend.compilation import call_compiled
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.problem import Arrays, Parameter, Problem
from jaxchoice.core.start_policy import StartPolicy
from jaxchoice.data.expression import Call
from jaxchoice.data.observations import Observations
from jaxchoice.design.factored import Design
from jaxchoice.design.formula import Factor, FormulaPart
from jaxchoice.design.state import State
from jaxchoice.errors import ChoiceError, require_count
from jaxchoice.models.assembly import Piece, assemble_problem
from jaxchoice.models.estimate import Estimate, FitAdditions
from jaxchoice.models.regression.binary import BinaryOutcomeRegression
from jaxchoice.models.regression.screening_families import ProductRule, ScreeningFamily, SubsetRule

START_COUNT = 8


@dataclass(frozen=True, eq=False)
class _Attribute:
    """The levels of one attribute, and their indicators by task."""

    name: str
    levels: list[str]
    """The reference level comes first."""
    indicators: list[AnyArray]
    pass_rates: Floats
    """The share of the alternatives with each level that passed."""

    def build_parameters(self, starts: Floats, **settings: Any) -> list[Parameter]:
        """Return a parameter for each level."""
        return [
            Parameter(
                f"{self.name}[{level}]",
                start=start,
                groups=(self.name,),
                role="coefficient",
                **settings,
            )
            for level, start in zip(self.levels, starts, strict=True)
        ]


@dataclass(frozen=True, eq=False)
class Screening(BinaryOutcomeRegression):
    """The base class of the rules. Each term is an attribute, and each of its values a level."""

    likelihood_id = "screening"

    def __post_init__(self) -> None:
        """Validate the arguments."""
        super().__post_init__()
        terms = self.terms
        if not terms.terms or not terms.intercept or any(len(term) > 1 for term in terms.terms):
            raise ChoiceError(
                f"{self.title} takes a sum of attributes, such as 'y ~ brand + price', with no "
                "interactions and no 0. To cross two attributes, make one column of them."
            )

    @property
    @abstractmethod
    def required_count(self) -> int:
        """The number of acceptable levels that an alternative needs to pass."""

    def build_problem(
        self, data: Observations, state: State, chosen: AnyArray, shares: Floats, *, padded: bool
    ) -> Problem:
        """Return the problem of a product rule, or else of a subset rule."""
        attributes = [self._read_attribute(data, state, x, chosen[1]) for (x,) in self.terms.terms]
        state["attributes"] = [[x.name, level] for x in attributes for level in x.levels]
        level_counts = tuple(len(x.levels) for x in attributes)
        arrays: Arrays = {
            "chosen": chosen,
            "levels": [row for x in attributes for row in x.indicators],
        }
        if self.required_count in (1, len(level_counts)):
            sign = 1 if self.required_count == 1 else -1
            piece = Piece(
                ProductRule(level_counts, sign),
                _build_product_parameters(attributes, shares, sign),
                arrays,
            )
            return assemble_problem(Design(1), [piece], data.sample, padded=padded)
        mean_start = self.required_count / (len(level_counts) + 1) + (shares[1] - 0.5) / 2
        parameters = [
            parameter
            for x in attributes
            for parameter in x.build_parameters(
                (mean_start + x.pass_rates - shares[1]).clip(0.05, 0.95),
                scale=4.0,
                lower=0.0,
                upper=1.0,
            )
        ]
        piece = Piece(SubsetRule(level_counts, self.required_count), parameters, arrays)
        problem = assemble_problem(Design(1), [piece], data.sample, padded=padded)
        policy = StartPolicy(generate=_generate_random_starts)
        return problem if self.start else replace(problem, starts=policy)

    def _read_attribute(
        self, data: Observations, state: State, factor: Factor, passed: AnyArray
    ) -> _Attribute:
        """Encode one term as a categorical attribute."""
        if not (isinstance(factor.node, Call) and factor.node.function == "C"):
            factor = Factor(Call("C", (factor.node,)), factor.text)
        design = self.build_design(data, state, FormulaPart(((factor,),), intercept=False))
        encoding = state["categories"][factor.text]
        indicator_by_level = dict(zip(encoding["levels"], design.variables, strict=True))
        levels = sorted(indicator_by_level, key=lambda level: level != encoding["base"])
        indicators = [indicator_by_level[level] for level in levels]
        weights = data.sample.total_weights
        pass_rates = [(weights @ (row & passed) + 0.5) / (weights @ row + 1) for row in indicators]
        return _Attribute(encoding["name"], levels, indicators, np.array(pass_rates))

    def finalize_fit(
        self, estimate: Estimate, bound_model: BoundModel, objective: BatchedObjective
    ) -> FitAdditions:
        """Add the table of each level's probability of being acceptable."""
        rule = bound_model.problem.kernel.family
        assert isinstance(rule, ScreeningFamily)
        point = estimate.parameters["point"].to_numpy()
        probabilities = np.asarray(call_compiled(type(rule).compute_acceptance, (rule,), point))
        index = pd.MultiIndex.from_tuples(
            bound_model.state["attributes"], names=["attribute", "level"]
        )
        table = pd.DataFrame({"probability": probabilities.clip(0, 1).round(12)}, index)
        tables = (
            {"Chance that a level is acceptable": table} if isinstance(rule, ProductRule) else {}
        )
        return FitAdditions(tables=tables, details={"acceptance": table})

    def list_summary_notes(self, estimate: Estimate) -> list[str]:
        """Explain the normalization, and any probability at a bound."""
        notes = super().list_summary_notes(estimate)
        if self.required_count in (1, len(self.terms.terms)):
            extreme = "least" if self.required_count == 1 else "most"
            notes.append(
                "Only products across attributes are identified. The probabilities are normalised "
                f"to be equal for the {extreme} acceptable level of every attribute; compare them "
                "within an attribute."
            )
        if estimate.parameters["held"].any():
            notes.append(
                "Some probabilities are 0 or 1, and the standard errors treat them as known. "
                "Use jc.bootstrap."
            )
        return notes


def _build_product_parameters(
    attributes: list[_Attribute], shares: Floats, sign: int
) -> list[Parameter]:
    """Return a product rule's parameters, started at half the values that the pass rates imply."""
    outcome_index = 0 if sign > 0 else 1
    limit: dict[str, Any] = {"lower": 0.0} if sign > 0 else {"upper": 0.0}
    parameters = [
        Parameter(
            "Intercept",
            start=-sign * np.log(shares[outcome_index]) / 2,
            scale=2.0,
            role="constant",
            **limit,
        )
    ]
    for x in attributes:
        log_rates = np.log(x.pass_rates if outcome_index else 1 - x.pass_rates)
        parameters += x.build_parameters(-sign * (log_rates - log_rates[0]) / 2, scale=2.0)[1:]
    return parameters


def _generate_random_starts(objective: BatchedObjective, seed: int) -> Floats:
    """Return the default start and random ones, since the likelihood can have local maxima."""
    problem = objective.problem
    random_points = np.random.default_rng(seed).uniform(
        0.05, 0.95, (START_COUNT - 1, len(problem.free_parameters))
    )
    starts = np.vstack([problem.start, (problem.start + random_points) / 2])
    return np.tile(starts, (len(objective), 1, 1))


@final
@dataclass(frozen=True, eq=False)
class Disjunctive(Screening):
    """The disjunctive screening rule: an alternative passes if any of its levels is acceptable.

    P(pass) = 1 − Π_a (1 − π_a), where π_a is the probability that its level of attribute a is
    acceptable. `fit.acceptance` holds the normalized π.

    Parameters
    ----------
    formula : str
       `outcome ~ attributes`. Each value of an attribute is a level, whether text or a number.
    levels : sequence of two labels, optional
       The outcome's values for failing, then passing.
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
       If `formula` has an interaction, or removes the intercept.

    Examples
    --------
    >>> jc.Disjunctive("considered ~ brand + price").required_count
    1
    """

    @property
    def required_count(self) -> int:
        """One acceptable level is enough."""
        return 1


@final
@dataclass(frozen=True, eq=False)
class Conjunctive(Screening):
    """The conjunctive screening rule: an alternative passes if all of its levels are acceptable.

    P(pass) = Π_a π_a, where π_a is the probability that its level of attribute a is acceptable.
    `fit.acceptance` holds the normalized π.

    Parameters
    ----------
    formula : str
       `outcome ~ attributes`. Each value of an attribute is a level, whether text or a number.
    levels : sequence of two labels, optional
       The outcome's values for failing, then passing.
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
       If `formula` has an interaction, or removes the intercept.

    Examples
    --------
    >>> jc.Conjunctive("considered ~ brand + price").required_count
    2
    """

    @property
    def required_count(self) -> int:
        """Every attribute's level must be acceptable."""
        return len(self.terms.terms)


@final
@dataclass(frozen=True, eq=False)
class SubsetConjunctive(Screening):
    """The subset-conjunctive rule: an alternative passes if enough levels are acceptable.

    P(pass) = P(Σ_a z_a ≥ at_least), where the z_a are independent Bernoulli(π_a) variables, and
    π_a is the probability that its level of attribute a is acceptable.

    Parameters
    ----------
    formula : str
       `outcome ~ attributes`. Each value of an attribute is a level, whether text or a number.
    at_least : int
       The number of acceptable levels needed, from 1 to the number of attributes.
    levels : sequence of two labels, optional
       The outcome's values for failing, then passing.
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
       If `at_least` is out of range, or `formula` has an interaction or removes the intercept.

    Examples
    --------
    >>> jc.SubsetConjunctive("considered ~ brand + price + size", at_least=2).required_count
    2
    """

    at_least: int | None = None

    def __post_init__(self) -> None:
        """Validate the arguments."""
        super().__post_init__()
        require_count("at_least", self.at_least)
        object.__setattr__(self, "at_least", self.required_count)
        if self.required_count > len(self.terms.terms):
            raise ChoiceError(
                f"at_least={self.at_least} is more than the {len(self.terms.terms)} attributes."
            )

    @property
    def required_count(self) -> int:
        """The `at_least` argument."""
        return int(self.at_least or 0)
