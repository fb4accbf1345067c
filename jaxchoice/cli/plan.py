"""A plan of data, models and studies, which is validated first and then run in order."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

import jaxchoice as jc
from jaxchoice.cli import data_loading, output
from jaxchoice.cli.data_loading import resolve_path
from jaxchoice.cli.lookup import (
    CONVERTERS,
    find_model_class,
    find_study_function,
    is_design_returned,
)
from jaxchoice.cli.signatures import (
    Function,
    call_checked,
    coerce_keywords,
    get_parameters,
    require_keys,
)
from jaxchoice.data.dataset import Dataset
from jaxchoice.errors import ChoiceError, prefix_errors, require_option

_OUTPUT_KEYS = ("save", "export")
_FIT_KEYS = ("fit", "restricted", "full")
_DATA_KEYS = ("data", "against", "given", "market")
REFERENCE_KEYS = ("model", "models", "fits", "scenarios", "client", *_FIT_KEYS, *_DATA_KEYS)
"""Keywords whose values are objects that the plan supplies. A study file gives a section's name."""


@dataclass(eq=False, kw_only=True)
class Plan:
    """The sections of a study file, each a mapping of keys, or their equivalent from options."""

    data: Mapping[str, Any]
    models: Mapping[str, Mapping[str, Any]]
    studies: Mapping[str, Mapping[str, Any]]
    scenarios: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    directory: Path = Path()
    """The base of relative paths."""
    shared: Mapping[str, Any] = field(default_factory=dict)
    """Defaults of `seed` and `device`, for every function that takes them."""
    checkpoint: Path | None = None
    scheduler: str | None = None
    is_from_file: bool = True
    """Whether errors and output are labelled with the name of their section."""

    def __post_init__(self) -> None:
        """Create the caches of built objects."""
        self._models: dict[str, Any] = {}
        self._fit_keywords: dict[str, dict[str, Any]] = {}
        self._fits: dict[str, Any] = {}
        self._datasets: dict[str, Dataset] = {}

    def validate_sections(self) -> None:
        """Build the models, and reject unknown keys and names before any data is read."""
        for name, keys in self.models.items():
            with self._label_errors("models", name):
                self._build_model(name, keys)
        for name, keys in self.studies.items():
            with self._label_errors("studies", name):
                self._validate_study(name, keys)
        if not self.studies and (self.checkpoint or self.scheduler):
            raise ChoiceError("A checkpoint or a scheduler is for studies, and there is none.")

    def run_sections(self) -> Iterator[tuple[str, Any]]:
        """Yield each section's name and result as soon as it is computed."""
        self.validate_sections()
        if self.data or self.scenarios:
            self._load_datasets()
        for name, keys in self.models.items():
            if keys.get("fit", True):
                with self._label_errors("models", name):
                    result = self._get_fit(name)
                    self._write_outputs(result, keys)
                yield name, result
        for name, keys in self.studies.items():
            with self._label_errors("studies", name):
                result = self._run_study(name, keys)
                self._write_outputs(result, keys)
            yield name, result

    def _label_errors(self, *section: str) -> AbstractContextManager[None]:
        """Prefix errors with the header of `section`."""
        return prefix_errors(f"[{'.'.join(section)}]" if self.is_from_file else "")

    def _build_model(self, name: str, keys: Mapping[str, Any]) -> None:
        """Divide `keys` between the model's constructor and its `fit`, and call the former."""
        model_class = find_model_class(keys.get("type", "Logit"))
        model_parameters = get_parameters(model_class)
        fit_parameters = get_parameters(model_class.fit)
        require_keys(keys, ["type", "fit", *_OUTPUT_KEYS, *model_parameters, *fit_parameters])
        if not keys.get("fit", True) and keys.keys() & _OUTPUT_KEYS:
            raise ChoiceError("A model with fit = false has nothing to save or export.")
        self._require_writable(keys)
        keywords = {key: value for key, value in keys.items() if key in model_parameters}
        if "model" in keywords:
            keywords["model"] = _look_up_section("model", keywords["model"], self._models)
        self._models[name] = call_checked(model_class, keywords)
        fit_keys = fit_parameters.keys() - model_parameters
        self._fit_keywords[name] = _convert_values({k: x for k, x in keys.items() if k in fit_keys})

    def _validate_study(self, name: str, keys: Mapping[str, Any]) -> None:
        """Check a study's keys, their types, and the sections that they refer to."""
        if name in self.models:
            raise ChoiceError("A model has this name too. Rename one of them.")
        function = find_study_function(keys.get("type", name))
        valid_keys = ["type", *_OUTPUT_KEYS, *get_parameters(function)]
        valid_keys += ["respondents"] * is_design_returned(function)
        require_keys(keys, [key for key in valid_keys if key != "client"])
        self._require_writable(keys)
        literals = {key: value for key, value in keys.items() if key not in REFERENCE_KEYS}
        coerce_keywords(function, _convert_values(literals))
        earlier_names = [*self.models, *takewhile(name.__ne__, self.studies)]
        design_names = [
            x
            for x in earlier_names[len(self.models) :]
            if is_design_returned(find_study_function(self.studies[x].get("type", x)))
        ]
        for key in keys.keys() & {*REFERENCE_KEYS} - {"client"}:
            is_data = key in (*_DATA_KEYS, "scenarios")
            valid_names = ["data", *self.scenarios, *design_names] if is_data else earlier_names
            for reference in _to_list(keys[key]):
                require_option(key, reference, valid_names)

    def _require_writable(self, keys: Mapping[str, Any]) -> None:
        """Raise unless the section's output files are writable and distinct from the inputs."""
        input_keys = self.data.keys() & {"file", "catalogue"}
        input_paths = [resolve_path(self.data[key], self.directory) for key in input_keys]
        input_paths += [resolve_path(keys["frame"], self.directory)] if "frame" in keys else []
        for key in keys.keys() & _OUTPUT_KEYS:
            output.require_writable(resolve_path(keys[key], self.directory), key, input_paths)

    def _load_datasets(self) -> None:
        """Load the data and each scenario: the data with changes, or a file with its layout."""
        defaults = self._select_shared(data_loading.select_constructor(self.data))
        with self._label_errors("data"):
            data = data_loading.load_data({**defaults, **self.data}, self.directory)
        self._datasets["data"] = data
        for name, keys in self.scenarios.items():
            with self._label_errors("scenarios", name):
                if "file" in keys:
                    overrides = {**keys, "file": str(resolve_path(keys["file"], self.directory))}
                    self._datasets[name] = data_loading.load_with_layout(data.layout, overrides)
                else:
                    require_keys(keys, ["file", "where", *data_loading.CHANGE_KEYS])
                    self._datasets[name] = data_loading.apply_changes(data, keys)

    def _get_dataset(self, key: str, name: Any) -> Any:
        """Return the data, scenario or design `name`, or raise an error that cites `key`."""
        if name == "data" and not self.data:
            raise ChoiceError("A study file needs a [data] section to fit or study a model.")
        return _look_up_section(key, name, self._datasets)

    def _get_fit(self, name: Any) -> Any:
        """Return the fit of the section `name`, fitting its model on first use."""
        require_option("fit", name, {**self._models, **self._fits})
        if name not in self._fits:
            model = self._models[name]
            keywords = self._select_shared(model.fit) | self._fit_keywords[name]
            data = self._get_dataset("data", keywords.get("data", "data"))
            data_loading.require_layout(model, data)
            self._fits[name] = call_checked(model.fit, keywords | {"data": data})
        return self._fits[name]

    def _select_shared(self, function: Function) -> dict[str, Any]:
        """Return the entries of `shared` that `function` takes."""
        return {key: value for key, value in self.shared.items() if key in get_parameters(function)}

    def _run_study(self, name: str, keys: Mapping[str, Any]) -> Any:
        """Run a study, and record its fit, if it has one, for later sections."""
        function = find_study_function(keys.get("type", name))
        explicit = {key: x for key, x in keys.items() if key not in ("type", *_OUTPUT_KEYS)}
        respondents = explicit.pop("respondents", None)
        keywords = self._get_study_defaults(function, name, explicit) | explicit
        resolved = {k: self._resolve_reference(k, x) for k, x in _convert_values(keywords).items()}
        resolved |= self._inherit_fit_keywords(function, keywords)
        result = call_checked(function, self._select_shared(function) | resolved)
        if is_design_returned(function):
            self._datasets[name] = result.to_data(respondents)
        fit = result if isinstance(result, jc.Fit) else getattr(result, "fit", None)
        if isinstance(fit, jc.Fit):
            self._fits[name] = fit
        return result

    def _inherit_fit_keywords(
        self, function: Function, keywords: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return the objective, penalty and solver of the study's models, unless it sets them."""
        model_names = _to_list(keywords.get("model", keywords.get("models", [])))
        fit_keywords = [self._fit_keywords[name] for name in model_names]
        inherited = {}
        for key in (CONVERTERS.keys() & get_parameters(function).keys()) - keywords.keys():
            if values := [entry[key] for entry in fit_keywords if key in entry]:
                if values.count(values[0]) < len(model_names):
                    raise ChoiceError(
                        f"The models differ in their {key}, and a study uses one for all. "
                        f"Give it its own `{key}`, or study them one at a time."
                    )
                inherited[key] = values[0]
        return inherited

    def _get_study_defaults(
        self, function: Function, name: str, explicit: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return defaults for the study's data, models, fits, checkpoint and client."""
        parameters = get_parameters(function)
        fitted = [x for x, keys in self.models.items() if keys.get("fit", True)] or [*self.models]
        defaults: dict[str, Any] = {"data": "data", "market": "data", "fits": fitted}
        defaults["scenarios"] = ["data", *self.scenarios]
        if "model" not in parameters:  # Beside `model`, `models` is an optional list of rivals.
            defaults["models"] = fitted
        if len(fitted) == 1:
            defaults |= {"model": fitted[0], "fit": fitted[0]}
        if isinstance(model_name := explicit.get("model", defaults.get("model")), str):
            defaults["params"] = model_name
        if self.checkpoint is not None:
            directory = self.checkpoint / name if self.is_from_file else self.checkpoint
            defaults["checkpoint"] = str(directory.absolute())
        if self.scheduler is not None:
            defaults["client"] = self.scheduler
        return {key: value for key, value in defaults.items() if key in parameters}

    def _resolve_reference(self, key: str, value: Any) -> Any:
        """Replace a section's name with the model, fit, data or parameters that `key` takes."""
        if key in ("models", "fits"):
            return {name: self._resolve_reference(key[:-1], name) for name in _to_list(value)}
        if key == "scenarios":
            return {name: self._resolve_reference("data", name) for name in _to_list(value)}
        if key == "priors" and isinstance(value, str):
            return self._get_fit(value)
        if key == "model":
            return _look_up_section(key, value, self._models)
        if key in _FIT_KEYS:
            return self._get_fit(value)
        if key in _DATA_KEYS:
            return self._get_dataset(key, value)
        if key == "params" and isinstance(value, str):
            return self._get_fit(value).params
        return resolve_path(value, self.directory) if key in ("checkpoint", "frame") else value

    def _write_outputs(self, result: Any, keys: Mapping[str, Any]) -> None:
        """Write `result` to the section's `save` and `export` files."""
        for key in keys.keys() & _OUTPUT_KEYS:
            output.write_result(result, resolve_path(keys[key], self.directory), key)


def _look_up_section(key: str, name: Any, sections: Mapping[str, Any]) -> Any:
    """Return `sections[name]`, or raise an error that cites `key`."""
    if not sections:
        raise ChoiceError(f"{key}={name!r} must name a model that is defined above this one.")
    require_option(key, name, sections)
    return sections[name]


def _convert_values(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Apply `CONVERTERS` to the keys that have one."""
    return {key: CONVERTERS[key](x) if key in CONVERTERS else x for key, x in keys.items()}


def _to_list(value: Any) -> list[Any]:
    """Wrap `value` in a list unless it is one."""
    return value if isinstance(value, list) else [value]
