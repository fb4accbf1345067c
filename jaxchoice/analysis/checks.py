"""Preconditions on a fit and its data. `feature` names the analysis in messages, as a plural."""

from collections.abc import Collection
from typing import Any

import pandas as pd

from jaxchoice.arrays import AnyArray, Floats
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.outcomes import Outcomes
from jaxchoice.errors import ChoiceError
from jaxchoice.estimation.covariance import REPLICATE_WEIGHTS_KIND
from jaxchoice.estimation.facts import compute_data_fingerprint
from jaxchoice.models.traits import Capability, get_base_state
from jaxchoice.results.criteria import require_estimates
from jaxchoice.results.fit import Fit
from jaxchoice.results.inputs import convert_input
from jaxchoice.results.parameter_roles import strip_class_suffix


def to_list(value: Any) -> list[Any]:
    """Return the items of a list-like `value`, or a list that holds a scalar one."""
    return list(value) if pd.api.types.is_list_like(value) else [value]


def require_fit(fit: object, feature: str) -> None:
    """Raise unless `fit` is a `Fit`."""
    if not isinstance(fit, Fit):
        hint = " Pass its `.fit`." if isinstance(getattr(fit, "fit", None), Fit) else ""
        raise ChoiceError(
            f"{feature} need the result of model.fit, not {type(fit).__name__}.{hint}"
        )


def require_capability(fit: Fit, capability: Capability, feature: str, remedy: str) -> None:
    """Raise unless the fit's model declares `capability`."""
    require_fit(fit, feature)
    if not fit.model.supports(capability):
        raise ChoiceError(
            f"{feature} need a model that declares jc.Capability.{capability.name}, and "
            f"{fit.model.title} does not. {remedy}"
        )


def require_calibrated(fit: Fit, feature: str) -> None:
    """Raise if the fit's objective includes the hit rate, which biases its probabilities."""
    require_fit(fit, feature)
    if fit.objective.a > 0:
        raise ChoiceError(
            f"{feature} need a likelihood fit: the probabilities of blend and hit-rate fits are "
            "not calibrated. Refit without `objective`."
        )


def require_no_intra(fit: Fit, names: Collection[str], feature: str) -> None:
    """Raise if any of the coefficients `names` varies between one person's tasks."""
    stems = {strip_class_suffix(name) for name in fit.params.index}
    for name in map(strip_class_suffix, names):
        if f"intra_sd:{name}" in stems:
            raise ChoiceError(
                f"{feature} do not integrate over `intra_sd:{name}`, on which this one depends. "
                f"Refit without {name!r} in `intra`."
            )


def require_optimum(fit: Fit, feature: str) -> None:
    """Raise unless `fit` is a maximum of the likelihood with a covariance."""
    require_fit(fit, feature)
    require_estimates(fit, feature)
    if fit.status == "not_converged" or fit.uncertainty is None:
        raise ChoiceError(
            f"{feature} need an optimum and its covariance, and this fit has none. "
            "Refit, with other `start` values if it did not converge."
        )


def has_replicate_weights(fit: Fit) -> bool:
    """Return whether the fit's covariance comes from replicate weights."""
    return bool(fit.facts["default_covariance"] == REPLICATE_WEIGHTS_KIND)


def require_survey_design(fit: Fit, bound_model: BoundModel, feature: str) -> None:
    """Raise if only replicate weights describe the design, for a test that sums by cluster."""
    if has_replicate_weights(fit) and not bound_model.data.sample.is_grouped:
        raise ChoiceError(
            f"{feature} need the survey's `strata` and `cluster`, which replicate weights do not "
            "identify. Add both to the data; the result of model.fit corrects for weights only."
        )


def is_fitted_on(fit: Fit, bound_model: BoundModel) -> bool:
    """Return whether `bound_model` holds the tasks, outcomes and weights that were fitted."""
    return bool(compute_data_fingerprint(bound_model) == fit.facts.get("fingerprint"))


def get_choices(bound_model: BoundModel, feature: str) -> tuple[Outcomes, AnyArray]:
    """Return the outcomes and the choices (slots, tasks). Raise for a continuous outcome."""
    outcomes = bound_model.outcomes
    if outcomes is None or outcomes.chosen is None:
        raise ChoiceError(f"{feature} need a discrete outcome, and this model's is continuous.")
    return outcomes, outcomes.chosen


def bind_full_choice_sets(
    fit: Fit, data: Any, *, counted: bool = True, relative: bool = True
) -> tuple[BoundModel, Floats]:
    """Bind the fit to data for a forecast, which sampled choice sets would bias."""
    tasks = convert_input(fit, data, with_outcome=False)
    bound_model, point = fit.bind(tasks, counted=counted, relative=relative)
    if "correction" in bound_model.problem.arrays:
        raise ChoiceError(
            "These choice sets are samples, so their shares and effects are not the market's. "
            "Pass full choice sets, without `sampling_correction`."
        )
    return bound_model, point


def bind_with_outcome(fit: Fit, data: Any) -> tuple[BoundModel, Floats]:
    """Bind the fit to the tasks of positive weight, which must have an outcome."""
    bound_model, point = fit.bind(data, counted=True)
    bound_model.require_outcome()
    return bound_model, point


def bind_training_data(fit: Fit, data: Any, feature: str) -> tuple[BoundModel, Floats]:
    """Bind a likelihood fit to `data`, which must be the data that it was fitted on."""
    require_optimum(fit, feature)
    bound_model, point = bind_with_outcome(fit, data)
    if not is_fitted_on(fit, bound_model):
        raise ChoiceError(
            f"{feature} need the data that was fitted, and `data` has other tasks, choices or "
            "weights."
        )
    return bound_model, point


def bind_utility(fit: Fit, data: Any, feature: str) -> BoundModel:
    """Bind the fit's base model, with absolute attribute values and not within-task differences."""
    require_fit(fit, feature)
    bound_model = fit.bind(convert_input(fit, data, with_outcome=False), counted=True)[0]
    if not fit.model.has_alternatives:
        raise ChoiceError(f"{feature} need a choice among alternatives, not {fit.model.title}.")
    model = fit.model.base_model
    tasks = model.validate_data(bound_model.data)
    state = get_base_state(bound_model.state)
    return model.build_bound_model(tasks, state, padded=False, relative=False)
