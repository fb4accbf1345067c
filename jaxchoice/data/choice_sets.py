"""The alternatives of each task in a padded (slots, tasks) grid, and operations on its slots."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from jaxchoice.arrays import AnyArray, Bools, Ints
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.layouts import are_codes_aligned, make_aligned_codes, require_grid_size
from jaxchoice.data.table import ColumnNames
from jaxchoice.errors import ChoiceError, format_list, suggest_nearest
from jaxchoice.io.columns import Labels, Values, rearrange_cells, to_key


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ChoiceSets(Dataset):
    """The arrays of `ChoiceData`, on which the readers of attributes and outcomes operate.

    Every task has the same number of slots. If tasks offer most of the labels, the data is aligned:
    slot j holds label j. Otherwise it is packed: each task fills its slots from the first.
    """

    alternatives: tuple[Hashable, ...]
    """The labels, sorted."""
    codes: Ints
    """(slots, tasks): the index in `alternatives` of each cell's label."""
    available: Bools
    """(slots, tasks): false for padding and for an alternative that is not offered."""
    outcome: Mapping[str, AnyArray] = field(default_factory=dict)
    """(slots, tasks) each: `chosen` (booleans or shares), `rank`, `worst`, `correction`."""
    alternative: str = "alternative"
    """The column name by which expressions refer to the label."""
    opt_out: Hashable | None = None
    aliases: Mapping[str, Hashable] = field(default_factory=dict)
    """From a value-labelled column: each alternative's code, or its label if named by code."""
    is_labelled: bool = True
    """False if `alternatives` only number the rows of each task."""

    def has_alternative(self, label: object) -> bool:
        """Return whether `label` is the label or alias of an alternative."""
        return to_key(label) in self.index_by_key

    def get_alternative_index(self, label: object) -> int:
        """Return the index in `alternatives` of a label or alias, refusing an unknown one."""
        if not self.has_alternative(label):
            raise ChoiceError(
                f"There is no alternative {label!r}. {suggest_nearest(label, self.alternatives)}"
            )
        return self.index_by_key[to_key(label)]

    def resolve_alias(self, label: object) -> str:
        """Return the key of the alternative that `label` names, directly or by its alias."""
        index = self.index_by_key.get(to_key(label))
        return to_key(label if index is None else self.alternatives[index])

    def match_names(self, names: Sequence[str], aliases: Mapping[str, Hashable]) -> Self:
        """Return the data with its alternatives renamed to a fit's `names` and `aliases`."""
        if not aliases and not self.aliases:
            return self
        name_by_key = {to_key(x): name for name, x in aliases.items()} | {x: x for x in names}
        name_by_label = {
            label: name_by_key.get(key) or name_by_key.get(to_key(self.aliases.get(key, key)), key)
            for label in self.alternatives
            for key in [to_key(label)]
        }
        renamed = {name: label for label, name in name_by_label.items() if name != to_key(label)}
        if len({*name_by_label.values()}) < len(name_by_label):
            return self
        labels = tuple(name if name in renamed else label for label, name in name_by_label.items())
        return self.replace_fields(
            alternatives=labels,
            aliases={**self.aliases, **aliases, **renamed},
            opt_out=self.opt_out if self.opt_out_index < 0 else labels[self.opt_out_index],
        )

    @cached_property
    def index_by_key(self) -> dict[str, int]:
        """The index in `alternatives` of each label's key, and of each alias's."""
        indices = self._index_by_label
        by_alias = {to_key(x): indices[name] for name, x in self.aliases.items() if name in indices}
        return by_alias | indices

    @cached_property
    def _index_by_label(self) -> dict[str, int]:
        """The index in `alternatives` of each label's key."""
        return {to_key(label): index for index, label in enumerate(self.alternatives)}

    @property
    def opt_out_index(self) -> int:
        """The index of the opt-out in `alternatives`, or −1 if there is none."""
        return -1 if self.opt_out is None else self._index_by_label.get(to_key(self.opt_out), -1)

    @cached_property
    def cell_mask(self) -> Bools:
        """The (slots, tasks) mask of the available cells, except the opt-out's."""
        if self.opt_out is None:
            return self.available
        mask: Bools = self.available & (self.codes != self.opt_out_index)
        return mask

    @property
    def is_aligned(self) -> bool:
        """Whether slot j holds label j in every task."""
        return are_codes_aligned(self.codes)

    @property
    def columns(self) -> ColumnNames:
        """The names that an expression may use, including that of the label."""
        names = super().columns
        if self.alternative and self.alternative not in names:
            names.append(self.alternative)
        return names

    def get_raw_column(self, name: str) -> Values:
        """Return a column by task or by cell. The column of labels is built from `codes`."""
        if name != self.alternative or name in self.derived:
            return super().get_raw_column(name)
        value_codes = tuple(self.aliases.get(to_key(label), label) for label in self.alternatives)
        is_coded = bool(self.aliases) and not any(isinstance(code, str) for code in value_codes)
        return Labels(
            self.codes,
            pd.Index(self.alternatives),
            declared=is_coded,
            value_codes=value_codes if is_coded else None,
            na_is_label=True,
        )

    def sum_by_alternative(self, cells: AnyArray) -> AnyArray:
        """Sum a (slots, tasks) array over tasks, giving one total for each label."""
        if self.is_aligned:
            return np.asarray(cells.sum(axis=1))
        return np.bincount(self.codes.ravel(), cells.ravel(), len(self.alternatives))

    def take_tasks(self, indices: Ints) -> Self:
        """Return the tasks at `indices`, without the labels that none of them offers."""
        return self.select_tasks(indices).drop_unused_alternatives()

    def select_tasks(self, indices: Ints) -> Self:
        """Return the tasks at `indices`, keeping every label."""
        codes = make_aligned_codes(len(self.codes), len(indices)) if self.is_aligned else None
        data = super().take_tasks(indices)
        return data.replace_fields(
            codes=self.codes[:, indices] if codes is None else codes,
            available=self.available[:, indices],
            outcome={name: cells[:, indices] for name, cells in self.outcome.items()},
        )

    def drop_unused_alternatives(self) -> Self:
        """Remove the labels that no task offers, and record them in `origins`."""
        is_offered = self.sum_by_alternative(self.available) > 0
        if is_offered.all():
            return self
        offered_indices = np.flatnonzero(is_offered)
        unused = {to_key(self.alternatives[index]) for index in np.flatnonzero(~is_offered)}
        data = self.replace_fields(
            alternatives=tuple(self.alternatives[index] for index in offered_indices),
            origins=replace(self.origins, dropped_labels=self.origins.dropped_labels | unused),
        )
        if self.is_aligned:
            return data._move_slots(lambda x: x[offered_indices], True)
        codes = np.maximum(np.cumsum(is_offered, dtype=np.int32) - 1, 0)[self.codes]
        return data._move_slots(lambda x: x, is_offered[self.codes]).replace_fields(codes=codes)

    def align_slots(self, labels: Sequence[Hashable]) -> Self:
        """Return the data with `labels[j]` in slot j, as alternative-specific terms need."""
        if self.is_aligned and list(map(to_key, labels)) == list(self._index_by_label):
            return self
        target_slots = Labels(self.codes, pd.Index(self.alternatives)).match_cells(labels)
        if unknown := np.unique(self.codes[self.available & (target_slots < 0)]).tolist():
            raise ChoiceError(
                f"The model has terms specific to alternatives, and none for "
                f"{format_list([self.alternatives[index] for index in unknown])}. "
                "Remove that alternative with data.without(), or use generic terms only."
            )
        require_grid_size(len(labels), len(self))
        slots, tasks = np.nonzero(self.available)
        source_slots = np.zeros((len(labels), len(self)), dtype=np.intp)
        available = np.zeros(source_slots.shape, dtype=bool)
        source_slots[target_slots[slots, tasks], tasks] = slots
        available[target_slots[slots, tasks], tasks] = True
        data = self.replace_fields(alternatives=tuple(labels))
        return data._move_slots(lambda x: np.take_along_axis(x, source_slots, axis=0), available)

    def _move_slots(self, move: Callable[[AnyArray], AnyArray], is_valid: Bools | bool) -> Self:
        """Apply `move` to every (slots, tasks) array. New cells outside `is_valid` are padding."""

        def move_cells(cells: AnyArray) -> AnyArray:
            return cells if cells.ndim == 1 else move(cells)

        available = move(self.available) & is_valid
        rows = self.rows
        if rows is not None and rows.ndim == 2:
            rows = np.where(is_valid, move(rows), -1)
        return self.replace_fields(
            rows=rows,
            codes=make_aligned_codes(*available.shape),
            available=available,
            outcome={name: move_cells(cells) * available for name, cells in self.outcome.items()},
            derived={name: rearrange_cells(x, move_cells) for name, x in self.derived.items()},
        )
