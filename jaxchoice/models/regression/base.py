"""The base class of the models written `y ~ x`."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, TypeAlias

import pandas as pd

from jaxchoice.arrays import AnyArray, Floats
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.expression import Node, list_columns, parse_definitions
from jaxchoice.data.observations import Observations
from jaxchoice.design.factored import Design
from jaxchoice.design.formula import Formula, FormulaPart, parse_formula
from jaxchoice.design.inspection import list_utility_nodes
from jaxchoice.design.notations import build_regression_design
from jaxchoice.design.state import State
from jaxchoice.errors import ChoiceError
from jaxchoice.io.columns import is_missing
from jaxchoice.models.model import Model

OutcomeArrays: TypeAlias = dict[str, AnyArray]
"""The outcome, as the named arrays that the family reads."""


@dataclass(frozen=True, eq=False)
class Regression(Model):
    """A model with the `formula` `outcome ~ terms`, either side of which may use `define`."""

    formula: str
    _: KW_ONLY
    define: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        """Validate the arguments."""
        super().__post_init__()
        formula = parse_formula(self.formula)
        if formula.outcome is None or len(formula.parts) > 1:
            raise ChoiceError(
                f"{self.title} takes a formula of one part with its outcome, such as "
                f"'y ~ x1 + x2', not {self.formula[:200]!r}."
            )
        parse_definitions(self.define or {})

    @property
    def outcome_expression(self) -> str:
        """The formula's outcome, or the expression that `define` gives it."""
        return (self.define or {}).get(self.outcome, self.outcome)

    @property
    def outcome(self) -> str:
        """The expression before the `~`."""
        return str(self.parse_specification().outcome)

    @property
    def outcome_expressions(self) -> list[str]:
        """The expressions that only fitting and scoring need."""
        return [self.outcome]

    @property
    def terms(self) -> FormulaPart:
        """The terms after the `~`."""
        return self.parse_specification().parts[0]

    @abstractmethod
    def read_outcome(self, data: Observations, state: State) -> OutcomeArrays:
        """Return the outcome's arrays, refusing or dropping tasks with an invalid outcome."""

    @abstractmethod
    def bind_outcome(
        self,
        data: Observations,
        state: State,
        outcome_arrays: OutcomeArrays | None,
        *,
        padded: bool,
    ) -> BoundModel:
        """Bind the model to `data` and its `outcome_arrays`, which are None without an outcome."""

    def validate_data(self, data: Any) -> Observations:
        """Return `data` as `Observations`."""
        if isinstance(data, Observations):
            return data
        if isinstance(data, Dataset):
            raise ChoiceError(
                f"{self.title} needs one row per observation, not {type(data).__name__}. "
                "Give a table or jc.Observations(table)."
            )
        return Observations(data)

    def build_bound_model(
        self, data: Observations, state: State, *, padded: bool, relative: bool = True
    ) -> BoundModel:
        """Bind to `data`, deferring outcome errors until a fit or a score needs the outcome."""
        outcome_arrays = None
        outcome_error = None
        is_deferred = True
        try:
            self._require_outcome_columns(data)
            is_deferred = bool(state)
            outcome_arrays = self.read_outcome(data, state)
        except ChoiceError as error:
            if not is_deferred:
                raise
            outcome_error = str(error)
        bound_model = self.bind_outcome(data, state, outcome_arrays, padded=padded)
        return (
            bound_model
            if outcome_error is None
            else replace(bound_model, missing_outcome_message=outcome_error)
        )

    def _require_outcome_columns(self, data: Observations) -> None:
        """Refuse an outcome whose column is absent, or missing in every row."""
        for text in self.outcome_expressions:
            data.load_columns(names := list_columns(self.parse_expression(data, text)))
            if len(names) == 1 and is_missing(data.get_raw_column(names[0])).all():
                raise ChoiceError(f"{names[0]!r} is missing in every row. Fill it in.")

    @property
    def definitions(self) -> dict[str, Node]:
        """The parsed expressions of `define`."""
        return parse_definitions(self.define or {})

    def parse_specification(self) -> Formula:
        """Return the parsed formula."""
        return parse_formula(self.formula)

    def list_input_nodes(self, data: Dataset) -> list[Node]:
        """Return the expressions of the terms."""
        return list_utility_nodes(self.parse_specification(), self.definitions)

    def build_design(
        self,
        data: Observations,
        state: State,
        terms: FormulaPart | None = None,
        *,
        intercept: bool = True,
    ) -> Design:
        """Build the design of `terms`, by default the formula's."""
        return build_regression_design(
            terms or self.terms, data, state, self.definitions, intercept=intercept
        )


def get_named_values(bound_model: BoundModel, point: Floats) -> pd.Series:
    """Return the values of all parameters, free and fixed, by name."""
    return pd.Series(
        bound_model.problem.expand_to_parameters(point[None])[0], bound_model.parameter_names
    )
