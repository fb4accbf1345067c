"""Binding a fit's model to new data, with the fit's state and parameter values."""

import math
from contextlib import suppress
from typing import Any

from jaxchoice.core.bound_model import BoundModel
from jaxchoice.data.choices import ChoiceData
from jaxchoice.errors import ChoiceError, format_list
from jaxchoice.io.columns import sort_labels, to_key
from jaxchoice.results.fit_data import FitData
from jaxchoice.results.inputs import convert_input


def bind_fitted_model(fit: FitData, data: Any, *, counted: bool, relative: bool) -> BoundModel:
    """Bind `fit.model` to `data`, raising unless it has exactly the parameters of `fit`.

    A fit without a state is tried again with the alternatives that `data` does not list.
    """
    data = convert_input(fit, data)
    try:
        return _bind_exactly(fit, data, counted, relative)
    except ChoiceError:
        if not fit.has_state and isinstance(data, ChoiceData):
            with suppress(ChoiceError):
                return _bind_exactly(fit, _restore_alternatives(fit, data), counted, relative)
        raise


def _bind_exactly(fit: FitData, data: Any, counted: bool, relative: bool) -> BoundModel:
    """Bind `fit.model` to `data` as it is, and compare the parameter names."""
    bound_model = fit.model.bind(data, fit.state, counted=counted, relative=relative)
    fit_names = set(fit.parameters.index.tolist())
    model_names = bound_model.parameter_names
    if missing := [x.name for x in bound_model.problem.free_parameters if x.name not in fit_names]:
        raise ChoiceError(f"No value was given for {format_list(missing)}. Add it to `params`.")
    if unused := sorted(fit_names.difference(model_names)):
        raise ChoiceError(
            f"On this data the model has no parameter {format_list(unused)}; it has "
            f"{format_list(model_names, 12)}. If the data lacks a level or an alternative, pass "
            "with_params a second argument: data that contains all of them."
        )
    if fit.status == "given":
        for parameter in bound_model.problem.parameters:
            value = fit.params.get(parameter.name, parameter.start)
            if parameter.fixed and not math.isclose(value, parameter.start):
                raise ChoiceError(
                    f"On this data the model fixes {parameter.name!r} at {parameter.start:g}, not "
                    f"{value:g}. Omit it from `params`, or give it to the model as `fixed`."
                )
    return bound_model


def _restore_alternatives(fit: FitData, data: ChoiceData) -> ChoiceData:
    """Add, as unavailable, the alternatives named by constants, `base` or `data.without`."""
    changes = data.layout.get("changes", ())
    labels = [label for method, removed in changes if method == "without" for label in removed]
    names = map(str, fit.parameters.index)
    labels += [name.removeprefix("asc:") for name in names if name.startswith("asc:")]
    if (base := fit.model.reference_alternative) is not None:
        labels.append(base)
    missing = {to_key(x): x for x in reversed(labels) if not data.has_alternative(x)}
    if all(isinstance(label, int) for label in data.alternatives):
        missing = {text: int(text) for text in missing if text.isdecimal()}
    if not missing:
        return data
    return data.align_slots(sort_labels([*data.alternatives, *missing.values()]))
