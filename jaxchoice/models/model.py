"""The base class of all models: binding to data, fitting, predicting and scoring."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from jaxchoice.arrays import Floats
from jaxchoice.backend.objective import BatchedObjective, create_likelihood_objective
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.expression import Node, list_columns, substitute_names
from jaxchoice.data.validation import Fault
from jaxchoice.design.factored import IncompleteTasksError
from jaxchoice.design.formula import Formula
from jaxchoice.design.state import State
from jaxchoice.errors import ChoiceError, require_keywords
from jaxchoice.models import prediction
from jaxchoice.models.assembly import apply_constraints
from jaxchoice.models.constraints import (
    impose_constraints,
    parse_constraints,
    require_nonrandom,
    resolve_constraints,
)
from jaxchoice.models.estimate import Estimate, FitAdditions
from jaxchoice.models.top_accuracy import compute_top_accuracy
from jaxchoice.models.traits import ModelTraits
from jaxchoice.optimize.objectives import ObjectiveSpec, Penalty
from jaxchoice.optimize.solution import compute_point_measures

if TYPE_CHECKING:
    from jaxchoice.results.fit import Fit

CONSTRAINT_FIELDS = ("fixed", "bounds", "start")
NAN_REMEDY = (
    "Look for a division by 0, the log, root or power of a negative number, cut points that do "
    "not increase, or α values that sum to more than 1"
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Model(ModelTraits, ABC):
    """An immutable model description. A term's name selects all of that term's parameters."""

    fixed: Mapping[str, float] | None = None
    bounds: Mapping[str, Sequence[float | None]] | None = None
    start: Mapping[str, float] | None = None
    constraints: Sequence[str] | None = None

    estimator_name: ClassVar[str] = "optimization"
    """The key in `estimation.pipeline.ESTIMATORS` of the estimator that `fit` runs."""

    def __post_init__(self) -> None:
        """Copy mutable arguments, and validate `fixed`, `bounds`, `start` and `constraints`."""
        for name, value in vars(self).items():
            if isinstance(value, dict | list):  # The caller may mutate the original.
                object.__setattr__(self, name, copy.deepcopy(value))
            elif isinstance(value, pd.Series):
                object.__setattr__(self, name, value.to_dict())
        for name in CONSTRAINT_FIELDS:
            if not isinstance(getattr(self, name), Mapping | None):
                raise ChoiceError(f"`{name}` must be a dict by parameter name.")
        if isinstance(self.constraints, str):
            object.__setattr__(self, "constraints", [self.constraints])
        parse_constraints(self.constraints)

    @property
    def base_model(self) -> "Model":
        """The innermost model that a mixture wraps, or the model itself."""
        return self

    @property
    def is_mixture(self) -> bool:
        """Whether the model wraps another, whose coefficients differ between people."""
        return self.base_model is not self

    @abstractmethod
    def parse_specification(self) -> Formula | dict[str, Node]:
        """Return the parsed formula, or the parsed utility of each alternative."""

    @property
    def title(self) -> str:
        """The model's name in summaries and messages."""
        return type(self).__name__

    @property
    def uses_history(self) -> bool:
        """Whether a task's utility depends on the same person's earlier choices."""
        return False

    @property
    def definitions(self) -> dict[str, Node]:
        """The parsed expressions of `define`, by name."""
        return {}

    @abstractmethod
    def list_input_nodes(self, data: Dataset) -> list[Node]:
        """Return every expression through which columns affect a prediction, once per use."""

    def list_used_columns(self, data: Dataset) -> list[str]:
        """Return the columns of `data` that the input expressions read."""
        used = {name for node in self.list_input_nodes(data) for name in list_columns(node)}
        used.discard(getattr(data, "alternative", ""))
        return data.columns.select_names(used)

    def parse_expression(self, data: Dataset, text: str) -> Node:
        """Parse `text`, and substitute the model's definitions into it."""
        return substitute_names(data.parse_expression(text), self.definitions)

    @abstractmethod
    def validate_data(self, data: Any) -> Dataset:
        """Return `data` as this model's type of data set, or raise a `ChoiceError`."""

    @abstractmethod
    def build_bound_model(
        self, data: Any, state: State, *, padded: bool, relative: bool = True
    ) -> BoundModel:
        """Bind the model to validated data, adding to `state` whatever it has yet to learn."""

    def bind(
        self,
        data: Any,
        state: State | None = None,
        *,
        counted: bool = False,
        padded: bool = True,
        relative: bool = True,
    ) -> BoundModel:
        """Bind the model to data, with a fit's `state` or else learning one.

        `counted` excludes tasks of weight 0. `padded` rounds array widths up so that similar models
        share compiled code; a study of many rows is faster without it. If `relative` is false,
        utilities keep their absolute level, which an inclusive value needs.
        """
        tasks = self.validate_data(data)
        tasks = tasks.filter_tasks(tasks.sample.is_included) if counted else tasks
        while True:
            try:
                state_copy = copy.deepcopy(state or {})
                bound_model = self.build_bound_model(
                    tasks, state_copy, padded=padded, relative=relative
                )
                return self.constrain_parameters(bound_model)
            except IncompleteTasksError as incomplete:
                tasks = tasks.drop_tasks(incomplete.tasks)

    def constrain_parameters(self, bound_model: BoundModel) -> BoundModel:
        """Apply `fixed`, `bounds`, `start` and `constraints` to the bound model's parameters."""
        settings = {name: getattr(self, name) or {} for name in CONSTRAINT_FIELDS}
        problem = apply_constraints(bound_model.problem, **settings)
        inherited = [x for x in problem.constraints if len(x.weights) > 1]  # Of a wrapped model.
        if inherited:
            random_names = self.get_random_distributions(bound_model.state) or ()
            require_nonrandom(inherited, random_names, is_wtp_space=self.wtp_price is not None)
        constraints = [*inherited, *parse_constraints(self.constraints)]
        resolved = resolve_constraints(constraints, problem.parameters)
        return replace(bound_model, problem=impose_constraints(problem, resolved))

    def fit(
        self,
        data: Any,
        objective: str | float | ObjectiveSpec = "likelihood",
        penalty: Penalty | None = None,
        covariance: str | None = None,
        solver: Any = None,
        device: str | None = None,
        seed: int = 0,
    ) -> "Fit":
        """Estimate the parameters from data.

        By default this maximizes the log-likelihood Σ wₙ log Pₙ(θ), where wₙ is the product of a
        task's frequency and its sampling weight, and Pₙ is the probability of its outcome.

        Parameters
        ----------
        data : ChoiceData, Observations or table
            The tasks, with their outcomes, weights and clusters.
        objective : {"likelihood", "hit_rate"}, float, Blend or HitRate
            What to maximize. A number `a`, or `Blend(a)`, gives the hit rate the weight `a`.
        penalty : Lasso, Ridge or ElasticNet, optional
            A penalty on the standardized coefficients.
        covariance : {"hessian", "robust", "cluster", "cr1", "bhhh"}, optional
            The default is "cluster" if the data has strata or a grouping that the model does not
            account for, "robust" if it has sampling weights, and otherwise "hessian". With up to
            60 clusters in one stratum, "cluster" is the jackknife (CR3); `covariance="cr1"` is
            the sandwich times G/(G − 1) for any number G of clusters. Only an unpenalised
            likelihood fit has a covariance.
        solver : optax optimizer or Minibatch, optional
            Replaces Newton's method.
        device : {"cpu", "gpu"}, optional
            Where to compute.
        seed : int
            The seed of random starting values, minibatches and MCMC.

        Returns
        -------
        Fit
            The estimates and their covariance, with methods to predict and to report.

        Raises
        ------
        ChoiceError
            If the data or a keyword is invalid, the model is not identified, or it predicts
            every choice perfectly.

        Warns
        -----
        ChoiceWarning
            If the data is separated or the solver does not converge. See `Fit.status`.

        Examples
        --------
        >>> fit = jc.Logit("gc + ttme").fit(jc.datasets.travel_mode())
        >>> fit.params[["gc", "ttme"]].round(4).to_dict()
        {'gc': -0.0158, 'ttme': -0.0971}
        """
        from jaxchoice.estimation.pipeline import fit_model

        return fit_model(
            self,
            data,
            objective=objective,
            penalty=penalty,
            covariance=covariance,
            solver=solver,
            device=device,
            seed=seed,
        )

    def with_params(
        self, params: "Mapping[str, float] | pd.Series | Fit", data: Any = None
    ) -> "Fit":
        """Create a result that predicts with the given parameter values, without fitting.

        Parameters
        ----------
        params : dict, pandas.Series or Fit
            A value for each free parameter. A fit of the same model also supplies its levels,
            knots and scales.
        data : ChoiceData, Observations or table, optional
            The data from which to learn levels, knots and scales. A model with a transform such
            as `scale(x)` requires it, unless `params` is a fit of the same model.

        Returns
        -------
        Fit
            With the status "given" and no covariance.

        Raises
        ------
        ChoiceError
            If a value is not a finite number or contradicts `fixed`.

        Examples
        --------
        >>> jc.Logit("gc | 0").with_params({"gc": -0.02})
        <Logit with given parameters>
        """
        from jaxchoice.estimation.given_params import create_given_fit

        return create_given_fit(self, params, data)

    def require_valid_point(self, bound_model: BoundModel, point: Floats) -> None:
        """Refuse values at which the family is undefined, such as a negative λ."""
        for parameter, value in zip(bound_model.problem.free_parameters, point, strict=True):
            if not parameter.lower <= value <= parameter.upper:
                raise ChoiceError(
                    f"{parameter.name!r} is {value:g}, outside its bounds. "
                    f"Give it a value from {parameter.lower:g} to {parameter.upper:g}."
                )

    def compute_predictions(self, bound_model: BoundModel, point: Floats, **options: Any) -> Any:
        """Return the result of `fit.predict`."""
        require_keywords(options, ("long", "device"))
        assert bound_model.outcomes is not None
        self.require_valid_point(bound_model, point)
        values = prediction.compute_probabilities(
            bound_model,
            create_likelihood_objective(bound_model.problem, options.get("device")),
            point,
        )
        if (is_nan := np.asarray(np.isnan(values).any(axis=0))).any():
            bound_model.data.screen_faults(
                [Fault(is_nan, "The utility is not a number", NAN_REMEDY)]
            )
        build_frame = (
            prediction.build_long_frame if options.get("long") else prediction.build_wide_frame
        )
        return build_frame(bound_model.outcomes, bound_model.data, values)

    def compute_scores(
        self, bound_model: BoundModel, point: Floats, direction: Floats, **options: Any
    ) -> pd.Series:
        """Return the result of `fit.score`."""
        require_keywords(options, ("device", "top"))
        bound_model.require_outcome()
        self.require_valid_point(bound_model, point)
        objective = create_likelihood_objective(bound_model.problem, options.get("device"))
        scores = pd.Series(compute_point_measures(objective, point, direction))
        if np.isnan(scores["loglik"]):
            raise ChoiceError(f"The likelihood is not a number at these values. {NAN_REMEDY}.")
        if (top := options.get("top")) is not None:
            scores[f"top_{top}_accuracy"] = compute_top_accuracy(bound_model, objective, point, top)
        is_sampled = "correction" in bound_model.problem.arrays
        return scores.rename("on sampled choice sets, so inflated" if is_sampled else None)

    def finalize_fit(
        self, estimate: Estimate, bound_model: BoundModel, objective: BatchedObjective
    ) -> FitAdditions:
        """Return the facts, tables and details that the family adds, or reject `estimate`."""
        return FitAdditions()

    def refine_state(self, estimate: Estimate) -> State | None:
        """Return a state with which to fit again, such as one with more draws; None to finish."""
        return None

    def list_summary_notes(self, estimate: Estimate) -> list[str]:
        """Return the summary notes that are particular to the family."""
        return []
