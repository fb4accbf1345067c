"""Conversion of a data set to the features and class labels that a rival is trained on."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.arrays import AnyArray, Bools, Ints
from jaxchoice.data.choices import ChoiceData
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.expression import Name
from jaxchoice.errors import ChoiceError, format_list
from jaxchoice.io.columns import Labels, as_labels, to_key
from jaxchoice.sklearn.rivals import Rival

MAX_CLASSES = 200
MAX_CELLS = 1_000_000_000


@dataclass(frozen=True, eq=False)
class EncodedData:
    """A data set in the form that a classifier takes."""

    features: pd.DataFrame
    """One row per task."""
    class_indices: Ints
    """(tasks,): indices into `targets`."""
    targets: AnyArray
    """The label of each class, as the classifier receives it."""
    available: Bools
    """(classes, tasks)"""


def encode_data(rival: Rival, data: Dataset) -> EncodedData:
    """Return the features and classes of `data` for a rival whose defaults are resolved."""
    if isinstance(data, ChoiceData):
        chosen = data.outcome.get("chosen")
        if chosen is None or chosen.dtype != bool:
            raise ChoiceError(f"{rival.title} needs data with one `choice` per task.")
        if not data.is_labelled:
            raise ChoiceError(
                f"{rival.title} distinguishes the alternatives, and this data identifies them only "
                "by row order. Build the data with `alternative`, or remove the rival."
            )
        _require_class_limit(rival, len(data.alternatives))
        data = data.align_slots(data.alternatives)
        labels = data.alternatives
        class_indices = data.outcome["chosen"].argmax(axis=0)
        available = data.available
    else:
        outcome = _read_outcome(data, str(rival.outcome))
        _require_class_limit(rival, int(np.count_nonzero(outcome.count_levels())))
        labels = tuple(outcome.list_present_levels())
        class_indices = outcome.match_cells(labels).astype(np.intp)
        available = np.ones((len(labels), len(data)), dtype=bool)
    targets = _encode_targets(labels)
    _require_known_classes(rival, targets)
    features = _encode_features(rival, data, labels, available)
    return EncodedData(features, class_indices, targets, available)


def _read_outcome(data: Dataset, expression: str) -> Labels:
    """Return the outcome's labels, with words such as "yes" and "no" kept as text."""
    node = data.parse_expression(expression)
    outcome = as_labels(data.evaluate_values(node))
    if not (isinstance(node, Name) and isinstance(data.get_raw_column(node.name), Labels)):
        return outcome
    raw_labels = data.get_labels(node.name)
    is_present = raw_labels.count_levels() > 0
    is_text = raw_labels.parse_levels(allow_booleans=False)[1][is_present].all()
    has_same_levels = is_present.sum() == np.count_nonzero(outcome.count_levels())
    return raw_labels if is_text and has_same_levels else outcome


def _encode_targets(labels: Sequence[Hashable]) -> AnyArray:
    """Keep booleans and integers; convert other labels to text, which scikit-learn accepts."""
    targets = np.asarray(pd.Index(list(labels), tupleize_cols=False))
    if targets.dtype.kind in "biu":
        return targets
    if targets.dtype.kind == "f" and np.all(targets == np.round(targets)):
        return targets.astype(np.int64)
    return np.array([to_key(label) for label in labels], dtype=object)


def _require_class_limit(rival: Rival, class_count: int) -> None:
    """Raise if the outcome has more than `MAX_CLASSES` classes."""
    if class_count > MAX_CLASSES:
        raise ChoiceError(
            f"The outcome has {class_count:,} values, and {rival.title} can have at most "
            f"{MAX_CLASSES} classes. Group them, or remove the rival."
        )


def _require_known_classes(rival: Rival, targets: AnyArray) -> None:
    """Raise if a `class_weight` omits a class and has a key that is not a class."""
    classes = targets.tolist()
    for name, value in rival.classifier.get_params().items():
        if name.endswith("class_weight") and isinstance(value, Mapping):
            unknown = [label for label in value if label not in classes]
            if unknown and any(label not in value for label in classes):
                raise ChoiceError(
                    f"`{name}` of {rival.title} has the keys {format_list(unknown)}, but the "
                    f"classes are {format_list(classes, 12)}. Use those as its keys."
                )


def _encode_features(
    rival: Rival, data: Dataset, labels: Sequence[Hashable], available: Bools
) -> pd.DataFrame:
    """Return one row per task, with an availability column for alternatives that are absent."""
    columns: dict[str, Any] = {}
    for name in rival.features or ():
        columns |= _encode_feature(data, name, labels)
    for label, is_available in zip(labels, available, strict=True):
        if not is_available.all():
            columns[f"available:{label}"] = is_available.astype(float)
    frame = pd.DataFrame(columns)
    if getattr(rival.classifier, "accepts_categorical", False):
        return frame
    if len(frame) * frame.select_dtypes("category").nunique().sum() > MAX_CELLS:
        raise ChoiceError(f"The features of {rival.title} have too many levels. Group rare ones.")
    return pd.get_dummies(frame, dtype=float)


def _encode_feature(data: Dataset, name: str, labels: Sequence[Hashable]) -> dict[str, Any]:
    """Return one column, or for an attribute one per alternative, with 0 where unavailable."""
    values = data.evaluate_values(data.parse_expression(name))
    task_values, varies_in_task = data.reduce_to_tasks(values)
    values = values if varies_in_task.any() else task_values
    cells = values.codes if isinstance(values, Labels) else values
    columns = {name: cells}
    if cells.ndim == 2:
        cells = np.where(data.cell_mask, cells, -1 if isinstance(values, Labels) else 0)
        columns = {f"{name}:{label}": row for label, row in zip(labels, cells, strict=True)}
    if not isinstance(values, Labels):
        return {title: np.asarray(column, dtype=float) for title, column in columns.items()}
    categories = ["(not offered)", *values.keys]
    return {
        title: pd.Categorical.from_codes(codes + 1, categories).remove_unused_categories()
        for title, codes in columns.items()
    }
