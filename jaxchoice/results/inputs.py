"""The conversion of what `predict` and the analyses accept to a data set."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from jaxchoice.data.aliases import has_columns
from jaxchoice.data.choices import ChoiceData
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.observations import Observations
from jaxchoice.data.replay import add_absent_columns, replay_changes
from jaxchoice.data.saved_layout import OUTCOME_KEYWORDS
from jaxchoice.data.table import Table, as_table
from jaxchoice.errors import ChoiceError, format_list
from jaxchoice.io.columns import to_key
from jaxchoice.io.file_options import FileOptions
from jaxchoice.models.traits import get_base_state
from jaxchoice.results.fit_data import FitData

_STRUCTURE_KEYWORDS = (
    "task",
    "alternative",
    "alternatives",
    "attributes",
    "available",
    "opt_out",
    "price",
    "budget",
)
_FORECAST_KEYWORDS = ("person", "order", "weight", "frequency", "count")
_INFERENCE_KEYWORDS = ("cluster", "strata", *OUTCOME_KEYWORDS)


def convert_input(fit: FitData, data: Any, *, with_outcome: bool = True) -> Dataset:
    """Return `data` as a data set: unchanged, a table in the fitted layout, or one market.

    A table's sample and outcome columns are read if it has them. Unless `with_outcome`, the outcome
    is read only for a model of earlier choices, so that a scenario may contradict it.
    """
    if isinstance(data, Dataset):
        return data
    if isinstance(data, list) and data and all(isinstance(row, dict) for row in data):
        data = pd.DataFrame(data)
    layout = fit.facts.get("data", {})
    table = as_table(data, FileOptions())
    if not fit.model.has_alternatives:
        return add_absent_columns(Observations(table), layout)
    if _is_market(fit, table, layout):
        return add_absent_columns(_read_market(fit, table, layout), layout)
    optional: tuple[str, ...] = _FORECAST_KEYWORDS
    if with_outcome or fit.model.uses_history:
        optional += _INFERENCE_KEYWORDS
    recorded = {**layout, **fit.facts.get("sample_columns", {})}
    keywords = {key: layout[key] for key in _STRUCTURE_KEYWORDS if key in layout}
    keywords |= {
        key: recorded[key] for key in optional if _has_source(table, recorded.get(key), layout)
    }
    if "alternatives" in layout:
        keywords["alternatives"] = layout["alternatives"] | _find_wide_copies(fit, table, layout)
    categorical = [x for x in _to_names(layout.get("categorical", [])) if x in table.names]
    read_table: Any = ChoiceData.from_long if "task" in layout else ChoiceData.from_wide
    return replay_changes(read_table(table, categorical=categorical or None, **keywords), layout)


def _to_names(value: str | list[str]) -> list[str]:
    """Return one name, or a list of names, as a list."""
    return [value] if isinstance(value, str) else value


def _has_all(table: Table, value: str | list[str] | None) -> bool:
    """Return whether `value` is set, and `table` has every column that it reads."""
    return value is not None and all(has_columns(x, table.names) for x in _to_names(value))


def _has_source(table: Table, source: Any, layout: Mapping[str, Any]) -> bool:
    """Extend `_has_all` to wide data's patterns and expressions by alternative."""
    if isinstance(source, Mapping):
        return all(_has_all(table, str(x)) for x in source.values())
    if isinstance(source, str) and "{}" in source:
        keys = [*layout["alternatives"], *map(to_key, layout["alternatives"].values())]
        return any(_has_all(table, source.replace("{}", key)) for key in keys)
    return _has_all(table, source)


def _find_wide_copies(fit: FitData, table: Table, layout: Mapping[str, Any]) -> dict[str, str]:
    """Return the labels from `Fit.add_alternative` that have attribute columns in `table`."""
    sources = layout.get("attributes", {}).values()
    patterns = [x for x in sources if isinstance(x, str) and "{}" in x]
    return {
        label: label
        for label in get_base_state(fit.state).get("copies", ())
        if label not in layout["alternatives"]
        if any(_has_all(table, pattern.replace("{}", label)) for pattern in patterns)
    }


def _is_market(fit: FitData, table: Table, layout: Mapping[str, Any]) -> bool:
    """Return whether `table` has one row for each product, and not the fitted layout."""
    if "task" in layout:
        label_column = layout.get("alternative", layout["task"])
        return not (_has_all(table, layout["task"]) and _has_all(table, label_column))
    if "alternatives" not in layout:
        return True
    for name, source in layout.get("attributes", {}).items():
        if name in table.names:
            return not _has_source(table, source, layout)
    labels = get_base_state(fit.state).get("alternatives") or ()
    if table.index is None or isinstance(table.index, pd.RangeIndex):
        return False
    return all(isinstance(x, str) and x in labels for x in table.index)


def _read_market(fit: FitData, table: Table, layout: Mapping[str, Any]) -> ChoiceData:
    """Return one task that offers each row of `table`, and the fit's opt-out."""
    frame = table.to_frame()
    labels = frame.index if table.index is None else table.index
    label_column = layout.get("alternative", "alternative")
    if label_column in frame and pd.api.types.is_integer_dtype(labels):
        labels = pd.Index(frame[label_column])
    if not labels.is_unique or "choice" in frame:
        remedy = "pass ChoiceData"
        if "task" in layout:
            columns = [*_to_names(layout["task"]), *_to_names(layout.get("alternative", []))]
            remedy += f", or a table with the columns {format_list(columns)}"
        raise ChoiceError(f"A frame of products has one row each. For tasks, {remedy}.")
    if label_column in frame and frame[label_column].tolist() != labels.tolist():
        label_column = "(product)"
    available = layout.get("available")
    has_availability = isinstance(available, str) and _has_all(table, available)
    return ChoiceData.from_long(
        frame.assign(**{label_column: labels.tolist()}),
        task=None,
        alternative=label_column,
        available=available if has_availability else None,
        opt_out=get_base_state(fit.state).get("opt_out"),
    )
