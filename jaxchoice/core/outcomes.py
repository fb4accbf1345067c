"""The labels of a discrete outcome, and the map from slots to them."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from jaxchoice.arrays import AnyArray, Bools, Floats, Ints
from jaxchoice.data.layouts import are_codes_aligned, make_aligned_codes
from jaxchoice.errors import ChoiceError, suggest_nearest
from jaxchoice.io.columns import to_key


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The meaning of the first axis of a family's log-probabilities."""

    labels: tuple[Hashable, ...]
    codes: Ints
    """(slots, tasks): indices into `labels`."""
    available: Bools
    """(slots, tasks)."""
    chosen: AnyArray | None
    """(slots, tasks); None if the data has no outcome."""
    extra_outcomes: Mapping[str, AnyArray] = field(default_factory=dict)
    """Arrays that the likelihood reads besides the first choice: `rank` or `worst`."""

    @classmethod
    def from_levels(
        cls, levels: Sequence[Hashable], task_count: int, chosen: Bools | None
    ) -> "Outcomes":
        """Create outcomes in which every level is available in every task."""
        shape = (len(levels), task_count)
        return cls(tuple(levels), make_aligned_codes(*shape), np.broadcast_to(True, shape), chosen)

    @property
    def is_aligned(self) -> bool:
        """Whether slot j holds label j in every task."""
        return are_codes_aligned(self.codes)

    def get_label_index(self, label: Hashable) -> int:
        """Return the index of `label` in `labels`, or raise a `ChoiceError`."""
        keys = [to_key(x) for x in self.labels]
        if to_key(label) not in keys:
            raise ChoiceError(
                f"There is no alternative {label!r}. {suggest_nearest(label, self.labels)}"
            )
        return keys.index(to_key(label))

    def to_label_order(self, cells: AnyArray) -> AnyArray:
        """Convert (slots, tasks) to (labels, tasks), with 0 for unavailable labels."""
        if self.is_aligned:
            return cells
        slot_indices, task_indices = np.nonzero(self.available)
        label_indices = self.codes[slot_indices, task_indices]
        by_label = np.zeros((len(self.labels), cells.shape[1]), cells.dtype)
        by_label[label_indices, task_indices] = cells[slot_indices, task_indices]
        return by_label

    def sum_by_label(self, cells: AnyArray, weights: Floats) -> Floats:
        """Return the weighted sum over tasks of a (slots, tasks) array, shaped (labels,)."""
        if self.is_aligned:
            return np.asarray(np.einsum("ij,j->i", cells, weights))
        sums = np.bincount(self.codes.ravel(), (cells * weights).ravel(), len(self.labels))
        return sums.astype(float)
