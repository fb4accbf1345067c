"""The two-step control function for an endogenous attribute (Petrin and Train 2010)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, cast, final

import numpy as np

from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.data.choices import ChoiceData
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.expression import Node
from jaxchoice.design.expressions import ALL_ALTERNATIVES
from jaxchoice.design.first_stage import compute_residuals, list_first_stage_nodes
from jaxchoice.design.formula import Formula, parse_formula, parse_terms, split_top_level
from jaxchoice.design.notations import Utility
from jaxchoice.design.state import FirstStageState, State
from jaxchoice.errors import ChoiceError
from jaxchoice.models.estimate import Estimate, FitAdditions
from jaxchoice.models.model import Model
from jaxchoice.models.traits import Capability

_DELEGATED_CAPABILITIES = Capability.ODDS_RATIOS | Capability.INCLUSIVE_VALUE
"""The test of IIA would treat the residuals as data."""


def _delegate(name: str) -> Any:
    """Return a property that reads the attribute or method `name` of the second stage."""
    return property(attrgetter(f"_second_stage.{name}"), doc=f"The second stage's `{name}`.")


@final
@dataclass(frozen=True, eq=False)
class ControlFunction(Model):
    """A choice model whose utility also holds the residual of each endogenous attribute.

    The first stage is x = zγ + r, by least squares pooled over the available alternatives. The
    second is `model` with V + ρ·r, where ρ is the parameter `residual:x`. The default standard
    errors account for both stages, and resampling repeats both. Scenarios and effects keep r at
    its value in the unchanged data.

    Parameters
    ----------
    model : Model
        A choice model, or a `Mixed` or `LatentClass` of one.
    endogenous : dict of str to str
        For each endogenous column, the terms z: the exogenous attributes, and at least one
        instrument that is not in the utility. They have an intercept unless they include 0.
    fixed, start : dict of str to float, optional
        Fixed values and starting values, by parameter or term name.
    bounds : dict of str to (lower, upper), optional
        Bounds by parameter or term name. None leaves one side unbounded.
    constraints : sequence of str, optional
        Linear equalities and inequalities between parameters, such as "b.x >= 2*b.y".

    Raises
    ------
    ChoiceError
        If `model` is not a choice model fitted by likelihood, or `endogenous` does not parse.
        `fit` refuses a first stage that is collinear or has no instrument.

    Examples
    --------
    >>> model = jc.ControlFunction(jc.Logit("gc + ttme"), endogenous={"gc": "ttme + invt"})
    >>> model.bind(jc.datasets.travel_mode()).parameter_names[-1]
    'residual:gc'
    """

    model: Model
    endogenous: Mapping[str, str]

    has_alternatives = True

    def __post_init__(self) -> None:
        """Validate the arguments."""
        super().__post_init__()
        base = self.model.base_model if isinstance(self.model, Model) else None
        if not hasattr(base, "utility") or self.model.is_sampled:
            raise ChoiceError(
                "ControlFunction wraps a choice model that is fitted by likelihood, such as "
                f"jc.Logit('price + quality'), not {self.model!r:.200}."
            )
        endogenous = self.endogenous if isinstance(self.endogenous, Mapping) else {}
        if not endogenous or not all(isinstance(x, str) and "`" not in x for x in endogenous):
            raise ChoiceError(
                "`endogenous` must be a dict of first-stage terms by column, such as "
                "{'price': 'quality + cost'}."
            )
        for name, terms in endogenous.items():
            if not parse_terms("endogenous", terms).terms:
                raise ChoiceError(f"The first stage of {name!r} has no terms. Add an instrument.")

    @cached_property
    def _second_stage(self) -> Model:
        """The model that is fitted. A mixture stays outermost, around its controlled model."""
        model: Any = self.model
        if model.is_mixture:
            return cast(Model, replace(model, model=ControlFunction(model.model, self.endogenous)))
        utility = _add_terms(model.utility, [f"residual:{name}" for name in self.endogenous])
        return cast(Model, replace(model, utility=utility))

    @property
    def base_model(self) -> Model:
        """The control function around the innermost model."""
        return self._second_stage.base_model if self.model.is_mixture else self

    @property
    def title(self) -> str:
        """The wrapped model's title, with the method's name."""
        return f"{self.model.title} with a control function"

    @property
    def capabilities(self) -> Capability:
        """Those of the wrapped model that hold at given residuals."""
        return self.model.capabilities & _DELEGATED_CAPABILITIES

    likelihood_id = _delegate("likelihood_id")
    reference_alternative = _delegate("reference_alternative")
    scale_column = _delegate("scale_column")
    opaque_columns = _delegate("opaque_columns")
    class_count = _delegate("class_count")
    wtp_price = _delegate("wtp_price")
    uses_history = _delegate("uses_history")
    definitions = _delegate("definitions")
    has_constant_slope = _delegate("has_constant_slope")
    get_random_distributions = _delegate("get_random_distributions")
    condition_on_data = _delegate("condition_on_data")
    require_valid_point = _delegate("require_valid_point")
    compute_predictions = _delegate("compute_predictions")
    compute_scores = _delegate("compute_scores")

    def parse_specification(self) -> Formula | dict[str, Node]:
        """Return the utility, with the residuals' terms."""
        return self._second_stage.parse_specification()

    def list_input_nodes(self, data: Dataset) -> list[Node]:
        """Return the wrapped model's input expressions, and those of the first stages."""
        nodes = self.model.list_input_nodes(data)
        for name, terms in self.endogenous.items():
            nodes += list_first_stage_nodes(cast(ChoiceData, data), name, terms, self.definitions)
        return nodes

    def validate_data(self, data: Any) -> Dataset:
        """Return `data` as the wrapped model accepts it."""
        return self.model.validate_data(data)

    def build_bound_model(
        self, data: ChoiceData, state: State, *, padded: bool, relative: bool = True
    ) -> BoundModel:
        """Bind the second stage to `data` with the residuals. Both stages share `state`."""
        model = self._second_stage
        if model.is_mixture:
            bound_model = model.build_bound_model(data, state, padded=padded, relative=relative)
            return model.constrain_parameters(bound_model)
        if "correction" in data.outcome:
            raise ChoiceError(
                "The first stage needs full choice sets, because a sample of alternatives depends "
                "on the choice. Omit `sampling_correction`, and give every alternative."
            )
        residuals = {}
        influences = []
        for name, terms in self.endogenous.items():
            stage_state = state.setdefault("first_stages", {}).setdefault(name, FirstStageState())
            residuals[f"residual:{name}"], influence = compute_residuals(
                data, name, terms, self.definitions, stage_state
            )
            influences += [] if influence is None else [influence]
        bound_model = model.build_bound_model(
            data.with_columns(residuals), state, padded=padded, relative=relative
        )
        hint = (
            "A residual is collinear with the utility's terms or does not vary within tasks. Give "
            "each endogenous column an instrument that is not in the utility."
        )
        return replace(
            model.constrain_parameters(bound_model),
            identification_hints=dict.fromkeys(residuals, hint)
            | dict(bound_model.identification_hints),
            first_stage_influences=np.hstack(influences) if influences else None,
        )

    def finalize_fit(
        self, estimate: Estimate, bound_model: BoundModel, objective: BatchedObjective
    ) -> FitAdditions:
        """Return what the wrapped model adds."""
        return self._second_stage.finalize_fit(estimate, bound_model, objective)

    def list_summary_notes(self, estimate: Estimate) -> list[str]:
        """Return the wrapped model's notes."""
        return self._second_stage.list_summary_notes(estimate)


def _add_terms(utility: Utility, columns: list[str]) -> Utility:
    """Return `utility` with a generic coefficient on each of `columns`, named like the column."""
    if isinstance(utility, Mapping):
        shared = [utility[ALL_ALTERNATIVES]] if ALL_ALTERNATIVES in utility else []
        terms = [*(f"({x})" for x in shared), *(f"b.`{x}`*`{x}`" for x in columns)]
        return {**utility, ALL_ALTERNATIVES: " + ".join(terms)}
    *outcome, right = (text for _, text in split_top_level(utility, "~"))
    generic, *others = (text for _, text in split_top_level(right, "|"))
    # Beside a term, a lone 0 would also remove the constants.
    terms = [generic] if parse_formula(utility).parts[0].terms else []
    generic = " + ".join([*terms, *(f"`{x}`" for x in columns)])
    return " ~ ".join([*outcome, " | ".join([generic, *others])])
