"""What a reader of a report needs to reproduce a fit: its specification and its data."""

from collections.abc import Iterator, Mapping
from dataclasses import MISSING, fields
from typing import Any

from jaxchoice.data.saved_layout import OUTCOME_KEYWORDS
from jaxchoice.models.model import Model
from jaxchoice.models.traits import get_base_state
from jaxchoice.results.fit import Fit

MAX_VALUE_LENGTH = 5000


def describe_specification(fit: Fit) -> dict[str, str]:
    """Return, by label, the model's arguments, its reference categories and its data."""
    entries = dict(_list_arguments(fit.model))
    state = get_base_state(fit.state)
    labels = state.get("alternatives") or []
    bases = [label for label in labels if f"asc:{label}" not in fit.params.index]
    if len(bases) == 1:
        entries.setdefault("Base", bases[0])
    if categories := state.get("categories"):
        references = {x["name"]: x["base"] for x in categories.values()}
        entries["Reference levels"] = _format_value(references)
    if file_name := fit.facts.get("file"):
        entries["Data file"] = file_name
    layout = fit.facts.get("data", {})
    keywords = (*OUTCOME_KEYWORDS, "task", "alternative", "available", "person")
    columns = {key: layout[key] for key in keywords if key in layout}
    for keyword, value in (columns | fit.facts.get("sample_columns", {})).items():
        entries[f"{keyword.capitalize()} column"] = _format_value(value)
    if "opt_out" in layout:
        entries["Opt-out"] = str(layout["opt_out"])
    if changes := layout.get("changes"):
        entries["Changes"] = "; ".join(f"{method} {_format_value(x)}" for method, x in changes)
    return entries


def _list_arguments(model: Model) -> Iterator[tuple[str, str]]:
    """Yield the arguments of `model` and of any model that it wraps, except the defaults."""
    for field in sorted(fields(model), key=lambda x: x.default is not MISSING):
        value = getattr(model, field.name)
        label = field.name.replace("_", " ").capitalize()
        if isinstance(value, Model):
            yield from _list_arguments(value)
        elif field.name == "utility" and isinstance(value, Mapping):
            for alternative, text in value.items():
                yield f"Utility of {'all' if alternative == '*' else alternative}", text
        elif field.name != "start" and repr(value) != repr(field.default):
            yield label, _format_value(value)[:MAX_VALUE_LENGTH]


def _format_value(value: Any) -> str:
    """Format an argument without Python's quotes and brackets."""
    if isinstance(value, Mapping):
        return "; ".join(f"{key}: {_format_value(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_value, value))
    if shape := getattr(value, "shape", None):
        return f"an array of shape {shape}"
    return str(getattr(value, "__name__", value))
