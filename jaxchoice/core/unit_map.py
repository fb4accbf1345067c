"""The map between the data's tasks and a problem's units, which are tasks or people."""

from dataclasses import dataclass

import numpy as np

from jaxchoice.arrays import AnyArray, Ints
from jaxchoice.data.sample import Sample
from jaxchoice.errors import ChoiceError


@dataclass(frozen=True, eq=False)
class UnitMap:
    """Converts arrays between the tasks of `sample` and the units of a problem."""

    sample: Sample
    panel: Ints | None = None
    """(max tasks, people) task indices, padded with −1; None if each task is a unit."""

    @property
    def is_by_person(self) -> bool:
        """Whether a unit holds all the tasks of one of the data's people."""
        return self.panel is not None and self.sample.person is not None

    def to_task_order(self, values: AnyArray) -> AnyArray:
        """Convert a family's per-task output, (..., tasks, people) in a panel, to (..., tasks)."""
        if self.panel is None:
            return values
        is_task = self.panel >= 0
        ordered = np.empty((*values.shape[:-2], self.sample.size), values.dtype)
        ordered[..., self.panel[is_task]] = values[..., is_task]
        return ordered

    def to_unit_values(self, values: AnyArray, description: str) -> AnyArray:
        """Convert (..., tasks) to (..., units), raising if `values` vary within a person."""
        if self.panel is None:
            return values
        unit_values = values[..., self.panel[0]]
        for task_indices in self.panel[1:]:
            is_task = task_indices >= 0
            task_values = values[..., task_indices[is_task]]
            if not np.allclose(task_values, unit_values[..., is_task], rtol=1e-9, atol=0):
                raise ChoiceError(
                    f"{description} varies within a person, and this model's unit is the person. "
                    "Use the same value for all of a person's tasks."
                )
        return unit_values

    def build_count_arrays(
        self, counts: AnyArray, *, within_people: bool = False
    ) -> dict[str, AnyArray]:
        """Build a batch's row arrays from `counts` (R, tasks), each task's frequency in each row.

        A resample multiplies a person's log-likelihood; a split `within_people` omits tasks.
        """
        if self.panel is None or self.sample.person is None:
            return {"count": counts}
        if within_people:
            return {"task_count": counts[:, self.panel] * (self.panel >= 0)}
        return {"count": self.to_unit_values(counts / self.sample.frequencies, "The cluster")}
