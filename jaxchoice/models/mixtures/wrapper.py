"""The base class of the models that wrap another model."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
import pandas as pd

from jaxchoice.arrays import Bools, Floats
from jaxchoice.backend.importance import is_adaptive
from jaxchoice.backend.objective import BatchedObjective, create_likelihood_objective
from jaxchoice.core.array_keys import TASK_COUNT
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.problem import Problem
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.expression import Node
from jaxchoice.design.factored import Design
from jaxchoice.design.formula import Formula, parse_terms
from jaxchoice.design.inspection import list_utility_nodes
from jaxchoice.design.notations import build_regression_design
from jaxchoice.design.state import State
from jaxchoice.errors import ChoiceError, require_count, require_keywords
from jaxchoice.models.assembly import select_parameters
from jaxchoice.models.estimate import Estimate, FitAdditions
from jaxchoice.models.mixtures.conditional import condition_mixture
from jaxchoice.models.model import Model
from jaxchoice.models.regression.continuous import compute_expectations
from jaxchoice.models.simulation_error import measure_adaptive_error
from jaxchoice.optimize.solution import compute_point_measures

PersonTermsKeyword: TypeAlias = Literal["membership", "covariates"]
MAX_STARTS = 10_000


@dataclass(frozen=True, eq=False)
class MixtureModel(Model):
    """A mixture over `model`, whose `fixed`, `bounds` and `start` still apply."""

    model: Model

    person_terms_keyword: ClassVar[PersonTermsKeyword | None] = None
    """The field, if any, that holds terms in person-level variables."""

    def __post_init__(self) -> None:
        """Validate `model`."""
        super().__post_init__()
        if not isinstance(self.model, Model):
            raise ChoiceError(
                f"{type(self).__name__} wraps a model, such as jc.Logit('price + time'), "
                f"not {self.model!r:.200}."
            )

    @property
    def base_model(self) -> Model:
        """The innermost wrapped model."""
        return self.model.base_model

    @property
    def likelihood_id(self) -> Hashable:
        """The wrapped model's `likelihood_id`."""
        return self.model.likelihood_id

    @property
    def has_alternatives(self) -> bool:
        """The wrapped model's `has_alternatives`."""
        return self.model.has_alternatives

    @property
    def scale_column(self) -> str | None:
        """The wrapped model's `scale_column`."""
        return self.model.scale_column

    @property
    def outcome_expression(self) -> str | None:
        """The wrapped model's `outcome_expression`."""
        return self.model.outcome_expression

    @property
    def wtp_price(self) -> str | None:
        """The wrapped model's `wtp_price`."""
        return self.model.wtp_price

    @property
    def uses_history(self) -> bool:
        """The wrapped model's `uses_history`."""
        return self.model.uses_history

    @property
    def definitions(self) -> dict[str, Node]:
        """The wrapped model's `definitions`."""
        return self.model.definitions

    def parse_specification(self) -> Formula | dict[str, Node]:
        """Return the wrapped model's parsed specification."""
        return self.model.parse_specification()

    def list_input_nodes(self, data: Dataset) -> list[Node]:
        """Return the wrapped model's input expressions, and those of the person-level terms."""
        nodes = self.model.list_input_nodes(data)
        if (keyword := self.person_terms_keyword) is not None:
            terms = parse_terms(keyword, getattr(self, keyword))
            nodes += list_utility_nodes(Formula(None, (terms,)), self.definitions)
        return nodes

    def validate_data(self, data: Any) -> Dataset:
        """Return `data` as the wrapped model accepts it."""
        return self.model.validate_data(data)

    def bind_base(self, data: Dataset, state: State, *, relative: bool) -> BoundModel:
        """Bind the wrapped model, whose state is stored in `state["base"]`."""
        base_state = state.setdefault("base", {})
        base = self.model.build_bound_model(data, base_state, padded=False, relative=relative)
        return self.model.constrain_parameters(base)

    def build_person_design(self, panel: BoundModel, state: State) -> Design:
        """Return the design of the person-level terms, with one value a person in each variable."""
        keyword = self.person_terms_keyword
        assert keyword is not None
        terms = parse_terms(keyword, getattr(self, keyword))
        term_state = state.setdefault(keyword, State())
        design = build_regression_design(terms, panel.data, term_state, self.definitions)
        design.variables = [
            panel.unit_map.to_unit_values(values.astype(float), f"In `{keyword}`, {x.name!r}")
            for x, values in zip(design.coefficients, design.variables, strict=True)
        ]
        return design

    def get_user_start_mask(self, problem: Problem) -> Bools:
        """Return (K,): whether `start` names each free parameter."""
        parameters = problem.parameters
        named = {
            k for name in self.start or () for k in select_parameters(parameters, name, "start")
        }
        return np.array([k in named for k, x in enumerate(parameters) if not x.fixed], bool)

    def condition_on_data(self, bound_model: BoundModel, point: Floats, given: Any) -> BoundModel:
        """Condition each person's components on their outcomes in `given`, unless it is None."""
        return bound_model if given is None else condition_mixture(self, bound_model, point, given)

    def compute_predictions(self, bound_model: BoundModel, point: Floats, **options: Any) -> Any:
        """Implement `Fit.predict`, which for a mixture also takes `given`."""
        is_discrete = bound_model.problem.kernel.family.is_discrete
        require_keywords(options, ("given", "long" if is_discrete else "kind", "device"))
        bound_model = self.condition_on_data(bound_model, point, options.pop("given", None))
        if is_discrete:
            return super().compute_predictions(bound_model, point, **options)
        self.require_valid_point(bound_model, point)
        return compute_expectations(bound_model, point, **options)

    def compute_scores(
        self, bound_model: BoundModel, point: Floats, direction: Floats, **options: Any
    ) -> pd.Series:
        """Implement `Fit.score`, which for a mixture also takes `given`."""
        require_keywords(options, ("given", "top", "device"))
        given = options.pop("given", None)
        bound_model = self.condition_on_data(bound_model, point, given)
        scores = super().compute_scores(bound_model, point, direction, **options)
        if given is not None and is_adaptive(bound_model.problem):
            # The conditional likelihood is a ratio of integrals, each with its own proposals.
            no_tasks = np.zeros_like(bound_model.problem.arrays[TASK_COUNT])
            problem = bound_model.with_arrays({TASK_COUNT: no_tasks}).problem
            objective = create_likelihood_objective(problem, options.get("device"))
            scores["loglik"] -= compute_point_measures(objective, point, 0 * direction)["loglik"]
        return scores

    def finalize_fit(
        self, estimate: Estimate, bound_model: BoundModel, objective: BatchedObjective
    ) -> FitAdditions:
        """Record whether the data has no `person`, and the error of any adaptive draws."""
        additions = FitAdditions(facts={"cross_section": bound_model.data.sample.person is None})
        return additions | measure_adaptive_error(estimate, objective)


def require_start_count(start_count: int) -> None:
    """Raise unless `start_count` is a valid value of `starts`."""
    require_count("starts", start_count)
    if start_count > MAX_STARTS:
        raise ChoiceError(f"The limit on `starts` is {MAX_STARTS:,}. Use fewer.")


def describe_panel(estimate: Estimate) -> str:
    """Return the summary note on how the fit uses each person's repeated tasks."""
    if estimate.facts.get("cross_section"):
        return (
            "The data has no `person`, so each task is a separate person, which identifies "
            "heterogeneity only weakly. If people have several tasks, build the data with `person`."
        )
    subject = "The hit rates are" if "hit_rate" in estimate.measures else "The RMSE is"
    return f"{subject} not conditional on a person's choices; score(data, given=earlier) is."
