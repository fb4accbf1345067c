"""Construction of a plan from a study file, or from the options of `jaxchoice fit`."""

import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from jaxchoice.cli.arguments import format_flag
from jaxchoice.cli.data_loading import resolve_path, select_constructor
from jaxchoice.cli.lookup import find_model_class, find_study_function, is_fit_returned
from jaxchoice.cli.options import COMMANDS, DATA, PRINTING, RUNNING, STUDY
from jaxchoice.cli.plan import REFERENCE_KEYS, Plan
from jaxchoice.cli.signatures import Function, get_parameters, require_keys
from jaxchoice.errors import ChoiceError, prefix_errors, suggest_nearest

_SHARED_KEYS = ("seed", "device")
_SECTIONS = ("models", "scenarios", "studies")
_BASE_MODEL_BY_OPTION = {
    "nests": "NestedLogit",
    "rank": "RankedLogit",
    "worst": "BestWorst",
    "quantity": "MDCEV",
}
_WRAPPER_BY_OPTION = {
    "endogenous": "ControlFunction",
    "random": "Mixed",
    "latent": "Hybrid",
    "classes": "LatentClass",
}


def read_study_file(path: Path) -> dict[str, Any]:
    """Parse the TOML file at `path` and validate its top-level structure."""
    try:
        keys = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ChoiceError(f"Cannot open {str(path)!r}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise ChoiceError(f"{path.name} is not valid TOML in UTF-8: {error}.") from None
    with prefix_errors(path.name):
        require_keys(
            keys, ["title", "text", "report", "checkpoint", "data", *_SHARED_KEYS, *_SECTIONS]
        )
        if not isinstance(keys.setdefault("data", {}), dict):
            raise ChoiceError("`data` must be a section: [data].")
        for section in _SECTIONS:
            parts = keys.setdefault(section, {})
            if not isinstance(parts, dict) or not all(isinstance(x, dict) for x in parts.values()):
                raise ChoiceError(f"Give each of the {section} its own section: [{section}.NAME].")
        if not keys["models"] and not keys["studies"]:
            raise ChoiceError("There is nothing to run. Add a [models.NAME] section.")
    return keys


def build_study_plan(keys: Mapping[str, Any], directory: Path, options: Mapping[str, Any]) -> Plan:
    """Build the plan of a study file in `directory`. The command's `options` override `keys`."""
    checkpoint = None
    for source, base_directory in ((keys, directory), (options, Path())):
        if "checkpoint" in source:
            checkpoint = resolve_path(source["checkpoint"], base_directory)
    return Plan(
        data=keys["data"],
        **{section: keys[section] for section in _SECTIONS},
        directory=directory,
        shared={key: value for key, value in {**keys, **options}.items() if key in _SHARED_KEYS},
        checkpoint=checkpoint,
        scheduler=options.get("scheduler"),
    )


def build_fit_plan(options: Mapping[str, Any]) -> Plan:
    """Route each option to the data, model, fit or study that has a keyword of its name."""
    remaining = {key: value for key, value in options.items() if key not in PRINTING}
    model_classes = _select_model_classes(remaining)
    remaining.pop("model", None)
    takes_formula = "formula" in get_parameters(model_classes[0])
    if takes_formula and "utility" in remaining and "formula" not in remaining:
        remaining["formula"] = remaining.pop("utility")
    shared = _pop_keys(remaining, _SHARED_KEYS)
    data = _pop_keys(remaining, ["file", *DATA, *get_parameters(select_constructor(remaining))])
    if "top" in remaining:
        remaining.setdefault("study", "score")
    study = find_study_function(remaining.pop("study")) if "study" in remaining else None
    study_keys = [x for x in get_parameters(study) if x not in REFERENCE_KEYS] if study else []
    fit_keys = [x for x in get_parameters(model_classes[-1].fit) if x != "data"]
    running = _pop_keys(remaining, RUNNING if "checkpoint" in study_keys else [])
    # The study and the fit share their objective and penalty, unless the study compares several.
    study_values = {key: value for key, value in remaining.items() if key in study_keys}
    fit_values = _pop_keys(remaining, ["save", *fit_keys, *([] if study else ["export"])])
    if isinstance(study_values.get("objective"), list):
        del fit_values["objective"]
    if "save" in fit_values and study is not None and is_fit_returned(study):
        study_values["save"] = fit_values.pop("save")
    study_values |= _pop_keys(remaining, ["export", *study_keys])
    models = _build_model_sections(model_classes, remaining, fit_values)
    model_keys = [key for model_class in model_classes for key in get_parameters(model_class)]
    _reject_unused(remaining, {*study_keys, *fit_keys, *model_keys}, model_classes[-1].__name__)
    return Plan(
        data=data,
        models=models,
        studies={} if study is None else {study.__name__: study_values},
        shared=shared,
        checkpoint=Path(running["checkpoint"]) if "checkpoint" in running else None,
        scheduler=running.get("scheduler"),
        is_from_file=False,
    )


def _pop_keys(options: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Remove and return the entries of `options` that are in `names`."""
    return {key: options.pop(key) for key in list(options) if key in names}


def _select_model_classes(options: Mapping[str, Any]) -> list[Any]:
    """Return the base model's class, then its wrappers, from `--model` or the other options."""
    wrappers = [name for key, name in _WRAPPER_BY_OPTION.items() if key in options]
    classes = [find_model_class(name) for name in options.get("model", wrappers)]
    if not classes or "model" in get_parameters(classes[0]):
        if "formula" in options:
            raise ChoiceError("--formula needs a --model, such as binary-logit or linear.")
        implied = [name for key, name in _BASE_MODEL_BY_OPTION.items() if key in options]
        classes.insert(0, find_model_class(implied[-1] if implied else "Logit"))
    if non_wrappers := [x.__name__ for x in classes[1:] if "model" not in get_parameters(x)]:
        raise ChoiceError(
            f"{non_wrappers[0]} cannot wrap another model. Name the base model first; to fit "
            "several, write a study file."
        )
    return classes


def _build_model_sections(
    classes: list[Function], options: dict[str, Any], fit_values: Mapping[str, Any]
) -> dict[str, dict[str, Any]]:
    """Pop each model's keys from `options`. A keyword that several take goes to the outermost."""
    names = [" of ".join(x.__name__ for x in classes[depth::-1]) for depth in range(len(classes))]
    sections = {}
    for depth, model_class in reversed(list(enumerate(classes))):
        keys = {"type": model_class.__name__, **_pop_keys(options, get_parameters(model_class))}
        keys |= {"model": names[depth - 1]} if depth else {}
        keys |= dict(fit_values) if depth == len(classes) - 1 else {"fit": False}
        sections[names[depth]] = keys
    return dict(reversed(sections.items()))


def _reject_unused(options: Mapping[str, Any], valid_keys: set[str], model_name: str) -> None:
    """Raise for the first of `options`, which no data, model, fit or study consumed."""
    listed_keys = COMMANDS["fit"].options
    for key in options:
        flag = format_flag(key)
        if key in STUDY:
            raise ChoiceError(f"{flag} needs a --study that takes it.")
        if key in listed_keys:
            raise ChoiceError(f"{model_name} has no use for {flag}. Leave it out, or set --model.")
        hint = suggest_nearest(flag, map(format_flag, sorted({*listed_keys, *valid_keys})))
        raise ChoiceError(f"There is no option {flag} for {model_name}. {hint}")
