"""Repetition, on other data, of the changes that a saved layout records."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from jaxchoice.data.choices import ChoiceData
from jaxchoice.data.dataset import Dataset
from jaxchoice.errors import ChoiceError


def replay_changes(data: Dataset, layout: Mapping[str, Any]) -> Dataset:
    """Apply each recorded `assign`, `without` and `add_alternative`, in order."""
    for method, change in layout.get("changes", ()):
        if method == "without" and isinstance(data, ChoiceData):
            data = data.without([label for label in change if data.has_alternative(label)])
        elif method == "add_alternative" and isinstance(data, ChoiceData):
            data = data.add_alternative(change["label"], like=change["like"])
        elif method == "assign":
            data = data.assign(**change)
        elif method in ("assign_alone", "assign_once"):
            data = _replay_assignment(data, change, keep_attributes=method == "assign_once")
    return data


def add_absent_columns(data: Dataset, layout: Mapping[str, Any]) -> Dataset:
    """Repeat the recorded assignments to the columns that `data` lacks, if it has their inputs."""
    original_columns = data.columns
    for method, change in layout.get("changes", ()):
        for name in change if method.startswith("assign") else ():
            if name not in original_columns:
                with suppress(ChoiceError):  # A model that reads the column reports its absence.
                    data = data.assign(**{name: change[name]})
    return data


def _replay_assignment(
    data: Dataset, columns: Mapping[str, Any], *, keep_attributes: bool
) -> Dataset:
    """Apply an `assign` of file format 1 or 2, which did not update dependent columns."""
    for name in [*columns, *(name for name, change in columns.items() if change == name)]:
        origins = data.origins.freeze_dependents(name, keep_attributes=keep_attributes)
        data = data.replace_fields(origins=origins).assign(**{name: columns[name]})
    return data
