"""Data sets from the keys of a study file or the options of a command."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import jaxchoice as jc
from jaxchoice.cli.lookup import match_name
from jaxchoice.cli.signatures import Function, call_checked, get_parameters, require_keys
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.replay import replay_changes
from jaxchoice.errors import ChoiceError
from jaxchoice.io.file_options import FileOptions

CHANGE_KEYS = ("add_alternative", "assign", "without", "withdraw")

_LONG_KEYS = ("task", "alternative")
_WIDE_KEYS = ("alternatives", "attributes")
_LAYOUT_KEYS = (*_LONG_KEYS, *_WIDE_KEYS, "available", "opt_out", "price", "budget")
_FILE_KEYS = ("file", *FileOptions.__annotations__)
_OUTCOME_KEYS = (
    "multiple",
    "choice",
    "count",
    "rank",
    "worst",
    "share",
    "quantity",
    "person",
    "order",
    "categorical",
)


def select_constructor(keys: Collection[str]) -> Function:
    """Infer the data's layout from which `keys` are present, and return its constructor."""
    if "catalogue" in keys:
        return jc.sample_alternatives
    if any(key in keys for key in _LONG_KEYS):
        return jc.ChoiceData.from_long
    if any(key in keys for key in ("choice", "quantity", *_WIDE_KEYS)):
        return jc.ChoiceData.from_wide
    return jc.Observations


def load_data(keys: Mapping[str, Any], directory: Path) -> Dataset:
    """Load a `file`, relative to `directory`, or a bundled `dataset`, and apply any changes."""
    keywords = {key: value for key, value in keys.items() if key not in CHANGE_KEYS}
    if "dataset" in keywords:
        names = [name for name in jc.datasets.__all__ if name.islower()]
        load_bundled = getattr(jc.datasets, match_name(keywords.pop("dataset"), names, "dataset"))
        keywords.pop("where", None)
        if "path" in keywords:
            keywords["path"] = resolve_path(keywords["path"], directory)
        return apply_changes(call_checked(load_bundled, keywords), keys)
    constructor = select_constructor(keywords)
    all_constructors = (jc.ChoiceData.from_long, jc.ChoiceData.from_wide, jc.sample_alternatives)
    data_keys = {key for function in all_constructors for key in get_parameters(function)}
    require_keys(keywords, {"file", "dataset", *CHANGE_KEYS, *data_keys} - {"table", "choices"})
    if "file" not in keywords:
        raise ChoiceError('Name the data: file = "choices.csv", or dataset = "travel_mode".')
    path = resolve_path(keywords.pop("file"), directory)
    if conflicting := [key for key in keywords if key not in get_parameters(constructor)]:
        raise ChoiceError(
            f"{conflicting[0]!r} conflicts with the other data keywords. Long data takes `task` "
            "and `alternative`; wide data takes `alternatives` and `attributes`; a `catalogue` "
            "takes `alternative` and `size`."
        )
    if "catalogue" in keywords:
        keywords |= {"choices": path, "catalogue": resolve_path(keywords["catalogue"], directory)}
    else:
        keywords["table"] = path
    return apply_changes(call_checked(constructor, keywords), _select_changes(keys))


def _select_changes(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of `keys` that are in `CHANGE_KEYS`."""
    return {key: keys[key] for key in CHANGE_KEYS if key in keys}


def apply_changes(data: Dataset, keys: Mapping[str, Any]) -> Dataset:
    """Apply `where`, then each of `CHANGE_KEYS` that is in `keys`, in that order."""
    if "where" in keys:
        data = data.where(keys["where"])
    if "add_alternative" in keys:
        data = _add_alternatives(data, keys["add_alternative"])
    if not isinstance(columns := keys.get("assign", {}), dict):
        raise ChoiceError('`assign` takes columns with expressions: { cost = "1.1*cost" }.')
    data = data.assign(**columns)
    if not keys.keys() & {"without", "withdraw"}:
        return data
    if not isinstance(data, jc.ChoiceData):
        raise ChoiceError("`without` removes alternatives, and this data has none. Use `where`.")
    data = data.without(keys["without"]) if "without" in keys else data
    return data.withdraw(keys["withdraw"]) if "withdraw" in keys else data


def _add_alternatives(data: Dataset, entries: Any) -> Dataset:
    """Add each alternative of `{label = {like = label, column = expression}}`."""
    if not isinstance(data, jc.ChoiceData):
        raise ChoiceError("`add_alternative` needs data with alternatives.")
    if not isinstance(entries, dict) or not all(
        isinstance(x, dict) and "like" in x for x in entries.values()
    ):
        raise ChoiceError(
            'Write add_alternative.bus = { like = "train", time = "1.2*time" } for each new label.'
        )
    for label, keywords in entries.items():
        data = data.add_alternative(label, **keywords)
    return data


def load_with_layout(
    layout: Mapping[str, Any], keys: Mapping[str, Any], *, outcome: bool = False
) -> Dataset:
    """Load a file with the fitted data's `layout`, which `keys` override.

    Weights and `where` describe the fitted sample, so they are not inherited; the outcome's keys
    are inherited only with `outcome`. A long file with none of the task columns is a single task.
    """
    inherited_keys = (*_LAYOUT_KEYS, *(_OUTCOME_KEYS if outcome else ()))
    if {"choice", "person"} <= keys.keys():  # Earlier choices need the fitted data's time order.
        inherited_keys = (*inherited_keys, "order")
    if keys.keys() & (_WIDE_KEYS if "task" in layout else _LONG_KEYS):
        inherited = {}  # The new file is wide and the fitted one long, or the reverse.
    else:
        inherited = {key: value for key, value in layout.items() if key in inherited_keys}
    if (task := inherited.get("task")) and "task" not in keys:
        rows = load_data({key: value for key, value in keys.items() if key in _FILE_KEYS}, Path())
        if not rows.columns.select_names([task] if isinstance(task, str) else task):
            inherited["task"] = None
    overrides = {key: value for key, value in keys.items() if key not in CHANGE_KEYS}
    data = load_data(inherited | overrides, Path())
    return apply_changes(replay_changes(data, layout), _select_changes(keys))


def require_layout(model: Any, data: Dataset) -> None:
    """Raise, naming command-line options, if a choice model is given data without a layout."""
    if model.has_alternatives and not isinstance(data, jc.ChoiceData):
        raise ChoiceError(
            "Specify the layout of the choices: --task, --alternative and --choice for one row "
            "per alternative, or --choice and --attributes for one row per task."
        )


def resolve_path(path: object, directory: Path) -> Path:
    """Return the user-supplied `path` relative to `directory`."""
    if not isinstance(path, str) or "\0" in path:
        raise ChoiceError(f"A path must be text, not {path!r}.")
    return directory / Path(path).expanduser()
