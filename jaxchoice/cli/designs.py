"""The handlers of `jaxchoice design` and `jaxchoice evaluate-design`."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jaxchoice as jc
from jaxchoice.cli import output
from jaxchoice.cli.data_loading import resolve_path
from jaxchoice.cli.lookup import find_model_class
from jaxchoice.cli.signatures import Function, call_checked, get_parameters
from jaxchoice.errors import ChoiceError

_OUTPUT_KEYS = ("save", "export", "report")


def create_design(options: Mapping[str, Any]) -> None:
    """Handle `jaxchoice design`."""
    _run_function(jc.create_design, options)


def evaluate_design(options: Mapping[str, Any]) -> None:
    """Handle `jaxchoice evaluate-design`."""
    _run_function(jc.evaluate_design, options)


def _run_function(function: Function, options: Mapping[str, Any]) -> None:
    """Divide `options` between `function` and its model, and print and write the result."""
    inputs = [Path(x) for x in map(options.get, ("frame", "priors")) if isinstance(x, str)]
    paths = {key: resolve_path(options[key], Path()) for key in _OUTPUT_KEYS if key in options}
    for key, path in paths.items():
        output.require_writable(path, key, inputs)
    values = {k: x for k, x in options.items() if k not in (*_OUTPUT_KEYS, "json", "model")}
    keywords = {key: values.pop(key) for key in get_parameters(function) if key in values}
    if isinstance(keywords.get("priors"), str):
        keywords["priors"] = jc.load(keywords["priors"])
    if "utility" not in values:
        raise ChoiceError("Give the model to design for: --utility 'price + brand'.")
    model_name = options.get("model", "NestedLogit" if "nests" in values else "Logit")
    model = call_checked(find_model_class(model_name), values)
    design = call_checked(function, keywords | {"model": model})
    if options.get("json"):
        record = {"d_error": design.d_error, "frame": design.frame, **output.build_record(design)}
        sys.stdout.write(output.format_json(record))
    else:
        print(design.summary())
    for key, path in paths.items():
        if key == "report":
            design.report(path)
        else:
            output.write_result(design, path, key)
