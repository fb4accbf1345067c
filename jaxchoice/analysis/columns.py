"""How a model reads a column, and copies of the data with that column changed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxchoice.arrays import AnyArray, Bools, Floats
from jaxchoice.data.dataset import Dataset
from jaxchoice.errors import ChoiceError, suggest_nearest
from jaxchoice.io.columns import NA_SPELLINGS, Labels, Values, to_key
from jaxchoice.models.traits import get_base_state
from jaxchoice.results.fit import Fit


def get_category_levels(fit: Fit, data: Dataset, name: str) -> list[str]:
    """Return the levels of a categorical column, reference first; [] for a numeric column."""
    for coding in get_base_state(fit.state).get("categories", {}).values():
        if coding["name"] == name:
            return list(dict.fromkeys([coding["base"], *coding["levels"]]))
    if isinstance(data.get_values(name), Labels) or name == fit.model.scale_column:
        return [to_key(level) for level in data.get_labels(name).list_present_levels()]
    return []


def is_dummy(data: Dataset, values: AnyArray) -> bool:
    """Return whether every valid cell is 0 or 1."""
    return bool(np.all((values == 0) | (values == 1), where=data.find_valid_cells(values)))


@dataclass(frozen=True, eq=False)
class ColumnEditor:
    """Changes the column `name` in the cells of `cell_mask` (slots, tasks), or in all if None."""

    data: Dataset
    name: str
    cell_mask: Bools | None

    def set_values(self, values: Floats | float) -> Dataset:
        """Return the data with a numeric column set to `values`."""
        old = self.data.get_numbers(self.name)
        new = np.broadcast_to(values, old.shape)
        if self.cell_mask is not None:
            new = np.where(self.cell_mask, new, old)
        return self.replace_column(new)

    def set_level(self, level: str) -> Dataset:
        """Return the data with a categorical column set to `level`."""
        old = self.data.get_labels(self.name, keep=NA_SPELLINGS)
        return self.replace_column(old.assign_label(level, self.cell_mask))

    def replace_column(self, values: Values) -> Dataset:
        """Set every cell. A task that becomes invalid is refused, as dropping it changes shares."""
        return self.data.replace_column(self.name, values).replace_fields(missing="refuse")


def set_columns(fit: Fit, data: Dataset, values: Mapping[str, Any]) -> Dataset:
    """Return `data` with each column of the `at` argument set to its value in every cell."""
    for name, value in values.items():
        used = data.origins.find_inputs(fit.model.list_used_columns(data))
        if name not in used:
            raise ChoiceError(f"The model reads no {name!r}. {suggest_nearest(name, used)}")
        editor = ColumnEditor(data, name, None)
        if get_category_levels(fit, data, name):
            data = editor.set_level(to_key(value))
        elif isinstance(value, int | float | np.number) and np.isfinite(value):
            data = editor.set_values(float(value))
        else:
            raise ChoiceError(f"In `at`, {name!r} must be one finite number, not {value!r:.200}.")
    return data
