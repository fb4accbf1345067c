"""Assembly of a design, its stages and a family into a `Problem`, and parameter constraints."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from jaxchoice.arrays import AnyArray
from jaxchoice.backend.fingerprints import add_fingerprint
from jaxchoice.core.family import Family, Stage
from jaxchoice.core.kernel import Kernel
from jaxchoice.core.problem import Arrays, Parameter, Problem
from jaxchoice.core.start_policy import StartPolicy
from jaxchoice.data.sample import Sample
from jaxchoice.design.factored import Design
from jaxchoice.errors import ChoiceError, suggest_nearest
from jaxchoice.optimize.starts import MultiStart

MAX_SMALL_CELL_COUNT = 200_000
"""Up to this many slots times tasks, a fit spends less on padding than on one compilation."""


@dataclass(frozen=True, eq=False)
class Piece:
    """A family or a stage, with its parameters and the arrays that it reads.

    Parameters
    ----------
    function : Family or stage
       A hashable object, which receives the values of `parameters` as `params`.
    parameters : sequence of Parameter
       The parameters of `function`, in order.
    arrays : dict of str to array
       Arrays with tasks on the last axis. `function` reads them from `block`.
    constants : dict of str to array
       Arrays without a task axis. Every block holds them whole.
    hints : dict of str to str
       By parameter name, the message to show if that parameter is not identified.
    start_candidates : sequence of dict of str to float
       Starting values to try. By default, each parameter's `start` and one value on either side.
    search : MultiStart, optional
       A complete start search, which replaces `start_candidates`.

    Examples
    --------
    >>> class UniformFamily(jc.Family):
    ...     def log_probabilities(self, linear_predictor, params, block):
    ...         return 0 * linear_predictor - np.log(len(linear_predictor))
    >>> jc.Piece(UniformFamily()).parameters
    ()
    """

    function: Any
    parameters: Sequence[Parameter] = ()
    arrays: Arrays = field(default_factory=dict)
    constants: Mapping[str, AnyArray] = field(default_factory=dict)
    hints: Mapping[str, str] = field(default_factory=dict)

    start_candidates: Sequence[Mapping[str, float]] = ()

    search: MultiStart | None = None


def assemble_problem(
    design: Design, pieces: Sequence[Piece], sample: Sample, *, padded: bool = True
) -> Problem:
    """Build the problem of a design and `pieces`: the stages in order, then the family.

    If `padded`, widths are rounded up so that similar specifications share compiled code.
    """
    stages: tuple[Stage, ...] = tuple(piece.function for piece in pieces[:-1])
    family: Family = pieces[-1].function
    specific_slots = tuple(sorted({x.slot for x in design.coefficients if x.slot is not None}))
    attribute_count = len(design.attributes)
    variable_count = len(design.variables)
    is_small = design.slot_count * sample.size <= MAX_SMALL_CELL_COUNT
    if padded:
        attribute_count = _round_up_width(attribute_count, is_small or attribute_count > 24)
        is_unpadded = len(specific_slots) > 8 or (variable_count == 1 and not is_small)
        variable_count = (
            variable_count
            if is_unpadded
            else _round_up_width(variable_count, is_small or variable_count > 12)
        )
    auxiliary = [parameter for piece in pieces for parameter in piece.parameters]
    kernel = Kernel(
        family,
        design.slot_count,
        attribute_count,
        variable_count,
        specific_slots,
        stages,
        len(auxiliary),
    )
    offset_by_slot = {
        slot: attribute_count + index * variable_count for index, slot in enumerate(specific_slots)
    }
    linear = [
        Parameter(
            x.name,
            scale=x.scale,
            sharpens=True,
            role="constant" if design.is_constant(x.name) else "coefficient",
            penalised=not design.is_constant(x.name),
            groups=x.groups,
            position=x.column + (0 if x.slot is None else offset_by_slot[x.slot]),
        )
        for x in design.coefficients
    ]
    positioned = [
        replace(x, position=kernel.linear_count + index) for index, x in enumerate(auxiliary)
    ]
    arrays: dict[str, Any] = {"count": sample.frequencies, "weight": sample.normalized_weights}
    if attribute_count:
        arrays["attributes"] = _pad_columns(design.attributes, attribute_count, is_small)
    if variable_count:
        arrays["variables"] = _pad_columns(design.variables, variable_count, is_small)
    if design.offset is not None:
        arrays["offset"] = design.offset
    constants: dict[str, AnyArray] = {}
    for piece in pieces:
        arrays |= piece.arrays
        constants |= piece.constants
    return add_fingerprint(Problem(kernel, arrays, (*linear, *positioned), constants))


def _round_up_width(width: int, is_coarse: bool) -> int:
    """Round `width` up to a multiple of 8 if `is_coarse`, and otherwise of 4."""
    step = 8 if is_coarse else 4
    return -(-width // step) * step


def _pad_columns(columns: list[AnyArray], width: int, is_small: bool) -> list[AnyArray]:
    """Append columns of zeros until there are `width`.

    Indicators alone are stored as bytes. If the data `is_small`, the zeros make them floats, so
    that adding a numeric term changes no program.
    """
    zeros = np.broadcast_to(0.0 if is_small else False, columns[0].shape)
    return [*columns, *[zeros] * (width - len(columns))]


def set_start_values(problem: Problem, starts: Mapping[str, float]) -> Problem:
    """Return `problem` with the starting values of the named parameters replaced."""
    parameters = (replace(x, start=starts.get(x.name, x.start)) for x in problem.parameters)
    return replace(problem, parameters=tuple(parameters))


def mark_unfittable(problem: Problem, reason: str) -> Problem:
    """Return a problem that scores and predicts, but whose fit raises with `reason`."""
    return replace(problem, starts=StartPolicy(refusal=reason))


def select_parameters(parameters: Sequence[Parameter], name: str, keyword: str) -> list[int]:
    """Return the index of the parameter `name`, or else those of the group `name`."""
    indices = [index for index, parameter in enumerate(parameters) if parameter.name == name]
    indices = indices or [
        index for index, parameter in enumerate(parameters) if name in parameter.groups
    ]
    if not indices:
        names = [parameter.name for parameter in parameters]
        raise ChoiceError(
            f"`{keyword}` names {name!r}, which is not a parameter. {suggest_nearest(name, names)}"
        )
    return indices


def apply_constraints(
    problem: Problem,
    *,
    start: Mapping[str, float],
    bounds: Mapping[str, Sequence[float | None]],
    fixed: Mapping[str, float],
) -> Problem:
    """Apply `start`, `bounds` and `fixed`. A parameter's entry overrides its term's."""
    parameters = list(problem.parameters)
    if len(names := {parameter.name for parameter in parameters}) < len(parameters):
        duplicates = [x for x in names if sum(parameter.name == x for parameter in parameters) > 1]
        raise ChoiceError(
            f"Two parameters would both be named {duplicates[0]!r}. Rename the column."
        )
    settings: dict[str, Mapping[str, Any]] = {"start": start, "bounds": bounds, "fixed": fixed}
    for keyword, values in settings.items():
        for name in sorted(values, key=names.__contains__):
            for index in select_parameters(parameters, name, keyword):
                parameters[index] = _apply_setting(parameters[index], keyword, values[name])
    return replace(problem, parameters=tuple(parameters))


def select_finite_values(settings: Mapping[str, Any]) -> dict[str, float]:
    """Return the entries that are finite numbers; `apply_constraints` refuses the others."""
    return {k: float(x) for k, x in settings.items() if isinstance(x, Real) and math.isfinite(x)}


def _apply_setting(parameter: Parameter, keyword: str, value: Any) -> Parameter:
    """Return `parameter` with one validated `start`, `bounds` or `fixed` value applied."""
    try:
        if keyword == "bounds":
            low, high = value
            lower = max(parameter.lower, -np.inf if low is None else float(low))
            upper = min(parameter.upper, np.inf if high is None else float(high))
            if lower < upper and low == low and high == high:
                return replace(parameter, lower=lower, upper=upper)
        elif np.isfinite(number := float(value)):
            if keyword == "start":
                return parameter if parameter.fixed else replace(parameter, start=number)
            if parameter.lower <= number <= parameter.upper:
                return replace(parameter, start=number, fixed=True)
    except (TypeError, ValueError):
        pass
    expected = (
        "(low, high), with low below high" if keyword == "bounds" else "a number within its bounds"
    )
    raise ChoiceError(
        f"`{keyword}` gives {parameter.name!r} the value {value!r}. It must be {expected}."
    )
