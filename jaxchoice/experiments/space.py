"""The tasks that a design may contain, and their conversion to frames and `ChoiceData`."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.arrays import Ints
from jaxchoice.data.choices import ChoiceData
from jaxchoice.errors import ChoiceError, require_count, suggest_nearest

ID_COLUMNS = ("person", "block", "task", "alternative")
MAX_ALTERNATIVES = 12
MAX_ATTRIBUTES = 40
MAX_LEVELS = 100


@dataclass(frozen=True, eq=False)
class TaskSpace:
    """The levels of each coordinate: one attribute of one alternative, alternative-major."""

    labels: Sequence[Hashable]
    """The alternatives that have attributes."""
    attributes: Sequence[str]
    levels: Sequence[Sequence[Any]]
    opt_out: Hashable | None

    @property
    def level_counts(self) -> Ints:
        """The number of levels of each coordinate, shaped (C,)."""
        return np.array([len(levels) for levels in self.levels])

    @property
    def coordinates(self) -> Ints:
        """The index of each coordinate, shaped (alternatives, attributes)."""
        return np.arange(len(self.levels)).reshape(len(self.labels), -1)

    def draw_tasks(self, task_count: int, rng: np.random.Generator) -> Ints:
        """Return random level indices (C, tasks), balanced within each coordinate."""
        positions = np.arange(task_count) + rng.integers(MAX_LEVELS, size=(len(self.levels), 1))
        return rng.permuted(positions % self.level_counts[:, None], axis=1)

    def build_frame(self, level_indices: Ints) -> pd.DataFrame:
        """Return the long frame of `level_indices` (C, tasks), without rows for the opt-out."""
        task_count = level_indices.shape[1]
        columns = {
            "task": np.repeat(np.arange(1, task_count + 1), len(self.labels)),
            "alternative": pd.Index(self.labels)[np.tile(range(len(self.labels)), task_count)],
        }
        for name, coordinates in zip(self.attributes, self.coordinates.T, strict=True):
            values = pd.Index([level for k in coordinates for level in self.levels[k]])
            level_counts = self.level_counts[coordinates]
            offsets = level_counts.cumsum() - level_counts
            columns[name] = values[(level_indices[coordinates].T + offsets).ravel()]
        return pd.DataFrame(columns)

    def build_data(self, level_indices: Ints) -> ChoiceData:
        """Return the tasks of `level_indices` (C, tasks) as data without an outcome."""
        return build_choice_data(self.build_frame(level_indices), self.opt_out)


def build_choice_data(frame: pd.DataFrame, opt_out: Hashable | None) -> ChoiceData:
    """Read a design's frame. Alternatives that are numbered 1, 2, … are unlabelled."""
    rows = frame[frame["alternative"] != opt_out]
    is_numbered = set(map(str, rows["alternative"].unique())) == {
        str(number + 1) for number in range(rows["alternative"].nunique())
    }
    has_people = "person" in frame
    return ChoiceData.from_long(
        rows,
        task=["person", "task"] if has_people else "task",
        alternative=None if is_numbered else "alternative",
        opt_out=opt_out,
        person="person" if has_people else None,
    )


def parse_task_space(levels: Any, alternatives: Any, opt_out: Hashable | None) -> TaskSpace:
    """Validate the arguments of `create_design` that describe a task."""
    labels = _parse_labels(alternatives, opt_out)
    if not isinstance(levels, Mapping) or not 0 < len(levels) <= MAX_ATTRIBUTES:
        raise ChoiceError(
            f"`levels` must give the levels of 1 to {MAX_ATTRIBUTES} attributes by name, as in "
            "{'price': [10, 20, 30]}."
        )
    by_attribute = [_parse_attribute(name, values, labels) for name, values in levels.items()]
    by_coordinate = [entry[index] for index in range(len(labels)) for entry in by_attribute]
    return TaskSpace(labels, list(levels), by_coordinate, opt_out)


def _parse_labels(alternatives: Any, opt_out: Hashable | None) -> list[Hashable]:
    """Return the labels of the alternatives other than `opt_out`."""
    if isinstance(alternatives, str) or not np.iterable(alternatives):
        require_count("alternatives", alternatives)
        alternatives = range(1, min(int(alternatives), MAX_ALTERNATIVES + 1) + 1)
    labels = [label for label in alternatives if label != opt_out]
    if len(set(map(str, labels))) < len(labels):
        raise ChoiceError("`alternatives` repeats a label. List each once.")
    if not 2 <= len(labels) + (opt_out is not None) <= MAX_ALTERNATIVES:
        raise ChoiceError(
            f"A task needs 2 to {MAX_ALTERNATIVES} `alternatives`, including any `opt_out`."
        )
    return labels


def _parse_attribute(name: Any, values: Any, labels: Sequence[Hashable]) -> list[list[Any]]:
    """Return the levels of the attribute `name` for each of `labels`."""
    if not isinstance(name, str) or name in ID_COLUMNS:
        raise ChoiceError(f"An attribute cannot be named {name!r}. Rename it in `levels`.")
    if not isinstance(values, Mapping):
        values = dict.fromkeys(labels, values)
    by_label = {str(label): _parse_levels(name, entry) for label, entry in values.items()}
    for label in by_label.keys() - set(map(str, labels)):
        raise ChoiceError(
            f"The levels of {name!r} name {label!r}, which is not one of `alternatives`. "
            f"{suggest_nearest(label, labels)}"
        )
    levels = [by_label.get(str(label), [0]) for label in labels]
    if len({isinstance(level, str) for entry in levels for level in entry}) > 1:
        raise ChoiceError(
            f"The levels of {name!r} mix text and numbers. Use one type, and give text levels "
            "for every alternative."
        )
    return levels


def _parse_levels(name: str, values: Any) -> list[Any]:
    """Return a list of distinct levels."""
    levels = list(values) if np.iterable(values) and not isinstance(values, str) else []
    is_valid = 0 < len(levels) <= MAX_LEVELS and all(map(np.isscalar, levels))
    if not is_valid or len(set(levels)) < len(levels) or pd.isna(levels).any():
        raise ChoiceError(
            f"The levels of {name!r} must be a list of 1 to {MAX_LEVELS} distinct numbers or "
            "labels, with none missing."
        )
    return levels
