"""The linear part of a utility, kept factored.

An attribute is a (slots, tasks) array with one coefficient. A variable of the task stays a
(tasks,) array, and meets one coefficient for each alternative that uses it.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from jaxchoice.arrays import AnyArray, Bools, Floats, Ints, find_tasks_with_any
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.expression import Node
from jaxchoice.data.validation import Fault, make_missing_fault
from jaxchoice.errors import ChoiceError
from jaxchoice.io.columns import is_missing
from jaxchoice.threads import map_in_threads

MAX_PARAMETERS = 5_000
MAX_DESIGN_VALUES = 4_000_000_000


class IncompleteTasksError(Exception):
    """Signals that the tasks in the mask `tasks` must be dropped, and the design built again."""

    def __init__(self, tasks: Bools) -> None:
        self.tasks = tasks


@dataclass(frozen=True, eq=False)
class DesignColumn:
    """A column whose values are computed only after the design passes its size limits."""

    name: str
    term: str
    compute: Callable[[], AnyArray]
    sources: Sequence[str] = ()
    """The data columns that it reads, for reporting missing values."""


@dataclass(frozen=True)
class Coefficient:
    """A linear coefficient, and the attribute or variable that it multiplies."""

    name: str
    groups: tuple[str, ...]
    """The other names that select it: its term's, and its column's."""
    column: int
    slot: int | None
    """The slot of the alternative that it belongs to; None for an attribute."""
    scale: float
    """The largest change in a utility per unit change in this coefficient."""


@dataclass(eq=False)
class Design:
    """The columns and coefficients of a linear predictor."""

    slot_count: int
    coefficients: list[Coefficient] = field(default_factory=list)
    attributes: list[AnyArray] = field(default_factory=list)
    variables: list[AnyArray] = field(default_factory=list)
    offset: Floats | None = None
    """(slots, tasks): the part of the utility that has no parameter."""
    constants: dict[str, int] = field(default_factory=dict)
    """The slot of each parameter that is an alternative's constant, or an intercept."""
    other_constants: set[str] = field(default_factory=set)
    """Constants held as attributes: an opt-out's, or one that several alternatives share."""

    nonlinear: dict[str, Node] = field(default_factory=dict)
    """The terms that are nonlinear in parameters, by alternative or under "*" for all."""

    def is_constant(self, name: str) -> bool:
        """Return whether the coefficient `name` is an alternative's constant or an intercept."""
        return name in self.constants or name in self.other_constants


def require_parameter_limit(parameter_count: int) -> None:
    """Raise if `parameter_count` exceeds `MAX_PARAMETERS`."""
    if parameter_count > MAX_PARAMETERS:
        raise ChoiceError(
            f"The model has {parameter_count:,} parameters or more, and the limit is "
            f"{MAX_PARAMETERS:,}. "
            "Group rare levels, or use generic terms without constants ('x | 0')."
        )


def require_complete(data: Dataset, faults: Iterable[Fault]) -> None:
    """Raise for invalid tasks, or raise `IncompleteTasksError` if they are to be dropped."""
    drop_mask = data.screen_faults(faults)
    if drop_mask.any():
        raise IncompleteTasksError(drop_mask)


def find_non_finite_faults(
    data: Dataset, column: DesignColumn, non_finite_mask: Bools
) -> list[Fault]:
    """Attribute non-finite cells to missing inputs, and the remainder to the arithmetic."""
    faults = []
    tasks = find_tasks_with_any(non_finite_mask)
    for source in dict.fromkeys(column.sources):
        missing_mask = is_missing(data.get_values(source)) & non_finite_mask
        faults.append(
            make_missing_fault(find_tasks_with_any(missing_mask & data.cell_mask), source)
        )
        tasks = tasks & ~faults[-1].tasks
    remedy = "Check for an infinite value, a division by 0 or the log of 0 or less"
    return [*faults, Fault(tasks, f"{column.name!r} is not a finite number", remedy)]


@dataclass(eq=False)
class DesignBuilder:
    """Collects columns into a design, and their faults into one error."""

    data: Dataset
    available: Bools
    """(slots, tasks)"""
    relative: bool = False
    """Measure attributes from one alternative of each task, which changes no probability but
    avoids cancellation error and makes a constant attribute exactly 0."""
    chosen: AnyArray | None = None
    """The choices, if known. As a reference, a chosen alternative never has an extreme value."""
    faults: list[Fault] = field(default_factory=list)

    def __post_init__(self) -> None:
        """Start an empty design."""
        self.design = Design(len(self.available))
        self._ragged = not self.available.all()

    def add_attributes(self, columns: Sequence[tuple[DesignColumn, str, Bools | None]]) -> None:
        """Add (column, coefficient name, mask of the cells it applies to or None) triples."""
        self._require_capacity(len(columns), len(columns) * self.available.size)
        # One allocation gets huge pages; many small ones would each incur page faults.
        buffers = np.empty((len(columns), *self.available.shape))
        computed = map_in_threads(
            lambda k: self._compute_attribute(columns[k], buffers[k]),
            range(len(columns)),
            parallel=self.available.size > 50_000,
        )
        for (column, name, _), (values, scale, faults) in zip(columns, computed, strict=True):
            column_index = len(self.design.attributes)
            self.design.attributes.append(values)
            groups = (column.term, column.name)
            self.design.coefficients.append(Coefficient(name, groups, column_index, None, scale))
            self.faults += faults

    def add_variables(self, columns: Sequence[tuple[DesignColumn, dict[str, int]]]) -> None:
        """Add task-level columns, each with the slot of each of its coefficients by name."""
        columns = [(column, slots) for column, slots in columns if slots]
        self._require_capacity(
            sum(len(slots) for _, slots in columns), len(columns) * len(self.data)
        )
        computed = map_in_threads(self._compute_variable, columns, parallel=len(self.data) > 50_000)
        for (column, slots), (values, scale, faults) in zip(columns, computed, strict=True):
            column_index = len(self.design.variables)
            self.design.variables.append(values)
            self.design.coefficients += [
                Coefficient(name, (column.term, column.name), column_index, slot, scale)
                for name, slot in slots.items()
            ]
            self.faults += faults

    def add_offset(self, column: DesignColumn, cell_mask: Bools | None) -> None:
        """Set the part of the utility that has no parameter."""
        values, _, faults = self._compute_attribute((column, "", cell_mask))
        self.design.offset = values.astype(float)
        self.faults += faults

    def build_design(self) -> Design:
        """Return the design, after raising for the collected faults and for duplicate names."""
        require_complete(self.data, self.faults)
        seen: set[str] = set()
        for coefficient in self.design.coefficients:
            if coefficient.name in seen:
                raise ChoiceError(f"Two terms would both be named {coefficient.name!r}. Keep one.")
            seen.add(coefficient.name)
        return self.design

    def _require_capacity(self, parameter_count: int, value_count: int) -> None:
        """Raise if adding these many parameters or values would exceed a limit."""
        require_parameter_limit(len(self.design.coefficients) + parameter_count)
        if value_count > MAX_DESIGN_VALUES:
            raise ChoiceError(
                f"The design would hold {value_count:,} numbers, and the limit is "
                f"{MAX_DESIGN_VALUES:,}. Use fewer terms or levels, or sample the tasks."
            )

    def _compute_attribute(
        self, entry: tuple[DesignColumn, str, Bools | None], buffer: Floats | None = None
    ) -> tuple[AnyArray, float, list[Fault]]:
        """Return an attribute's values (slots, tasks), their largest magnitude and their faults."""
        column, _, cell_mask = entry
        raw_values = column.compute()
        dtype, buffer = (np.int8, None) if raw_values.dtype == bool else (float, buffer)
        raw_values = np.broadcast_to(raw_values, self.available.shape)
        if cell_mask is not None:
            raw_values = np.where(cell_mask, raw_values, False)
        with np.errstate(all="ignore"):
            if self.relative:
                values = np.subtract(
                    raw_values, self._get_reference_values(raw_values), out=buffer, dtype=dtype
                )
            else:
                values = raw_values.astype(dtype)
        if self._ragged:
            np.copyto(values, 0, where=~self.available)
        scale = _compute_max_magnitude(values)
        if np.isfinite(scale):
            return values, scale, []
        return (
            values,
            scale,
            find_non_finite_faults(self.data, column, ~np.isfinite(raw_values) & self.available),
        )

    @cached_property
    def _reference_indices(self) -> tuple[Ints, Ints]:
        """Each task's reference slot, and that cell's flat index in task-major order."""
        slots = (self.available if self.chosen is None else self.chosen).argmax(axis=0)
        return slots, np.arange(0, self.available.size, len(self.available)) + slots

    def _get_reference_values(self, values: AnyArray) -> AnyArray:
        """Return the value of each task's reference alternative, from `values` (slots, tasks)."""
        slots, flat_indices = self._reference_indices
        if values.T.flags.c_contiguous:
            return values.T.take(flat_indices)
        return np.take_along_axis(values, slots[None], axis=0)

    def _compute_variable(
        self, entry: tuple[DesignColumn, dict[str, int]]
    ) -> tuple[AnyArray, float, list[Fault]]:
        """Return a variable's values (tasks,), their largest magnitude and their faults."""
        column, slots = entry
        values = np.broadcast_to(column.compute(), len(self.data))
        if np.isfinite(scale := _compute_max_magnitude(values)):
            return values, scale, _find_extreme_value_faults(column, values) if scale > 1e6 else []
        is_used = find_tasks_with_any(self.available[list(slots.values())])
        values = np.where(is_used, values, 0.0)
        return (
            values,
            _compute_max_magnitude(values),
            find_non_finite_faults(self.data, column, ~np.isfinite(values)),
        )


def _find_extreme_value_faults(column: DesignColumn, values: AnyArray) -> list[Fault]:
    """Find values so large that all other tasks' curvature would be lost in rounding error."""
    magnitudes = abs(values.astype(float))
    problem = (
        f"{column.name or ', '.join(column.sources)!r} is over a billion times its median magnitude"
    )
    remedy = "If that is a code for a missing value, clear it; otherwise take the column's log"
    return [Fault(magnitudes > 1e9 * np.median(magnitudes[magnitudes > 0]), problem, remedy)]


def _compute_max_magnitude(values: AnyArray) -> float:
    """Return the largest absolute value, or NaN if any value is NaN."""
    return float(np.maximum(float(values.max()), -float(values.min())))
