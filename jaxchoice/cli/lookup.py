"""Models, studies, objectives, penalties and solvers, looked up by the name that a user typed."""

import inspect
import re
from collections.abc import Iterable, Sequence
from typing import Any

import jaxchoice as jc
from jaxchoice.cli.signatures import Function, call_checked, coerce_value, get_parameters
from jaxchoice.errors import ChoiceError, format_list, suggest_nearest
from jaxchoice.serialization.registry import MODELS, PENALTIES

MODEL_NAMES = [x.class_name for x in MODELS.values() if "function" not in x.attributes]
"""A model that takes a Python function cannot be built from text."""

_NON_STUDY_EXPORTS = ("datasets", "load", "write_report")
_OPTAX_SOLVERS = ("adam", "adamw", "adagrad", "rmsprop", "sgd")


def match_name(name: object, valid_names: Iterable[str], kind: str) -> str:
    """Return the valid name that equals `name` apart from case, spaces, hyphens and underscores."""
    candidates = {_normalize_name(x): x for x in valid_names}
    if _normalize_name(name) not in candidates:
        raise ChoiceError(
            f"There is no {kind} {name!r}. {suggest_nearest(name, candidates.values())}"
        )
    return candidates[_normalize_name(name)]


def _normalize_name(name: object) -> str:
    """Return `name` in lower case, without separators."""
    return re.sub("[-_ ]", "", str(name)).lower()


def find_model_class(name: object) -> Any:
    """Return the exported model class called `name`."""
    return getattr(jc, match_name(name, MODEL_NAMES, "model"))


# These methods of a fit are offered as studies. Their `__name__` labels the output.
def score(fit: jc.Fit, data: Any, top: int | None = None, given: Any = None) -> Any:
    """Call `fit.score`."""
    return fit.score(data, top=top, **({} if given is None else {"given": given}))


def derive(fit: jc.Fit, expression: str) -> Any:
    """Call `fit.derive`."""
    return fit.derive(expression)


def add_alternative(fit: jc.Fit, label: Any, like: Any) -> jc.Fit:
    """Call `fit.add_alternative`."""
    return fit.add_alternative(label, like=like)


def simulate(fit: jc.Fit, data: Any, seed: int = 0, device: str | None = None) -> Any:
    """Return the table of `fit.simulate`."""
    return fit.simulate(data, seed=seed, device=device).frame


def describe(data: Any, columns: Sequence[str] = ()) -> Any:
    """Call `data.describe`, which is offered as a study too."""
    return data.describe(*columns)


def find_study_function(name: object) -> Function:
    """Return the exported function called `name`, or the method of a fit."""
    functions: list[Function] = [describe, score, derive, add_alternative, simulate]
    methods: dict[str, Function] = {x.__name__: x for x in functions}
    exports = [x for x in dir(jc) if x.islower() and x not in _NON_STUDY_EXPORTS]
    study_name = match_name(name, [*exports, *methods], "study")
    return methods.get(study_name) or getattr(jc, study_name)


def is_fit_returned(function: Function) -> bool:
    """Return whether `function` is annotated to return a `Fit`."""
    return inspect.signature(function).return_annotation in (jc.Fit, "Fit")


def is_design_returned(function: Function) -> bool:
    """Return whether `function` is annotated to return a design, which later sections can use."""
    return hasattr(inspect.signature(function).return_annotation, "to_data")


def build_objective(value: Any) -> Any:
    """Convert a name, a blend weight, a table of the keywords of `HitRate`, or a list of those."""
    if isinstance(value, list):
        return [build_objective(item) for item in value]
    if isinstance(value, int | float):
        return jc.Blend(value)
    if isinstance(value, dict):
        return call_checked(jc.HitRate, value)
    name = match_name(value, ("likelihood", "hit_rate", "search", "exact"), "objective")
    return jc.HitRate(**{name: True}) if name in ("search", "exact") else name


def build_penalty(value: Any) -> Any:
    """Convert `{lasso = 0.01}` or `{elastic_net = [0.01, 0.5]}`."""
    if not isinstance(value, dict) or len(value) != 1:
        raise ChoiceError("A penalty is one kind with its strength, such as { lasso = 0.01 }.")
    ((name, arguments),) = value.items()
    class_name = match_name(name, [x.class_name for x in PENALTIES.values()], "penalty")
    penalty_class = getattr(jc, class_name)
    arguments = arguments if isinstance(arguments, list) else [arguments]
    parameters = get_parameters(penalty_class)
    if len(arguments) > len(parameters):
        raise ChoiceError(f"{class_name} takes only {format_list(parameters)}.")
    return call_checked(penalty_class, dict(zip(parameters, arguments, strict=False)))


def build_solver(value: Any) -> Any:
    """Convert an optax optimizer's name and learning rate: `{adam = 0.01}`."""
    import optax

    if not isinstance(value, dict) or len(value) != 1:
        raise ChoiceError("A solver is an optimiser with its learning rate: { adam = 0.01 }.")
    ((name, learning_rate),) = value.items()
    create_optimizer = getattr(optax, match_name(name, _OPTAX_SOLVERS, "solver"))
    return create_optimizer(coerce_value("solver", learning_rate, float))


CONVERTERS: dict[str, Function] = {
    "objective": build_objective,
    "penalty": build_penalty,
    "solver": build_solver,
}
"""By keyword, the function that converts its parsed value to a Python object."""
