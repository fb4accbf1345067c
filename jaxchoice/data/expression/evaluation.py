"""Evaluation of a syntax tree with NumPy or `jax.numpy`. A missing operand gives NaN."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxchoice.arrays import AnyArray, Floats
from jaxchoice.data.expression.comparison import Scope, compare_labels
from jaxchoice.data.expression.functions import COMPARATORS, get_function, require_increasing_knots
from jaxchoice.data.expression.tree import (
    Call,
    Constant,
    Name,
    Node,
    Parameter,
    list_columns,
    list_parameters,
)
from jaxchoice.errors import ChoiceError
from jaxchoice.io.columns import Labels, is_missing, to_key
from jaxchoice.io.precision import exceeds_exact_range, restore_decimals, to_python_numbers
from jaxchoice.io.value_labels import has_value_labels, read_codes, require_consistent_codes

_INTEGER_FUNCTIONS = ("+", "-", "*", "abs", "I")
"""The functions that are exact on Python ints."""


def evaluate_expression(node: Node, scope: Scope, xp: Any = np) -> Any:
    """Return the expression's value as floats of the array module `xp`, broadcast over columns."""
    match node:
        case Constant(str(text)):
            raise ChoiceError(f"The text {text!r} can only be compared with a column, by == or !=.")
        case Constant(value):
            return xp.asarray(float(value))
        case Name(name):
            return xp.asarray(scope.get_numbers(name), dtype=float)
        case Parameter(name):
            return scope.get_parameter(name)
    function = get_function(node)
    if (result := _evaluate_on_columns(node, scope)) is not None:
        return result
    with np.errstate(all="ignore"):
        arguments = _evaluate_arguments(node, scope, lambda x: evaluate_expression(x, scope, xp))
        return function(xp, *arguments)


def _is_value_labelled(node: Node, scope: Scope) -> bool:
    """Return whether `node` is a bare column that has value labels."""
    return isinstance(node, Name) and has_value_labels(scope.get_raw_column(node.name))


def _evaluate_arguments(call: Call, scope: Scope, evaluate: Callable[[Node], Any]) -> list[Any]:
    """Evaluate the arguments, refusing invalid knots and ambiguous value codes.

    Yes and no coded 1 and 2 are true and false in a condition, but ambiguous in arithmetic.
    """
    values = [evaluate(argument) for argument in call.arguments]
    if call.function == "piecewise" and not any(map(list_parameters, call.arguments[1:])):
        require_increasing_knots([float(x) for x in values[1:] if x.ndim == 0] or [0.0])
    if call.function not in ("and", "or", "not"):
        for argument in call.arguments[1:] if call.function == "where" else call.arguments:
            if isinstance(argument, Name) and _is_value_labelled(argument, scope):
                labels = scope.get_labels(argument.name)
                require_consistent_codes(argument.name, labels, check_booleans=True)
    return values


def _evaluate_on_columns(call: Call, scope: Scope) -> Floats | None:
    """Return the value of a call that needs its columns as stored, and None for any other."""
    match call:
        case Call("is_missing", (Name(name),)):
            return _find_missing(name, scope)
        case Call("value_code", (Name(name) as column,)) if _is_value_labelled(column, scope):
            return read_codes(name, scope.get_labels(name))
        case Call("value_label", (Name(name) as column,)) if _is_value_labelled(column, scope):
            return _read_label_numbers(name, scope.get_labels(name))
    if call.function not in COMPARATORS or list_parameters(call) or not list_columns(call):
        return None
    result = compare_labels(call, scope)
    return _compare_numbers(call, scope) if result is None else result


def _find_missing(name: str, scope: Scope) -> Floats:
    """Evaluate `is_missing(name)`, for which "None" is missing only in a numeric column."""
    if not isinstance(stored := scope.get_raw_column(name), Labels):
        return is_missing(stored).astype(np.float64)
    labels = scope.get_labels(name)
    if labels.value_codes is not None or labels.is_category():
        return is_missing(labels).astype(np.float64)
    numbers, is_word = labels.parse_levels(allow_booleans=True)
    return labels.map_levels(np.isnan(numbers) & ~is_word, 1.0)


def _read_label_numbers(name: str, labels: Labels) -> Floats:
    """Evaluate `value_label(name)`, refusing a label that is neither numeric nor boolean."""
    numbers = labels.parse_levels(allow_booleans=True)[0]
    if (is_word := np.isnan(numbers) & (labels.count_levels() > 0)).any():
        label = labels.keys[is_word.argmax()]
        raise ChoiceError(
            f"value_label({name}) needs labels that are numbers, yes or no, not {label!r}. "
            f"Exclude those tasks with `where`, or write value_code({name})."
        )
    return labels.map_levels(numbers, np.nan)


def _compare_numbers(call: Call, scope: Scope) -> Floats:
    """Compare float32 values as the decimals they approximate, and 64-bit integers exactly."""
    operands = []
    for operand, other in (call.arguments, call.arguments[::-1]):
        if isinstance(operand, Name) and _is_value_labelled(operand, scope):
            labels = scope.get_labels(operand.name)
            require_consistent_codes(operand.name, labels, check_booleans=False)
            operands.append(read_codes(operand.name, labels))
            continue
        if isinstance(operand, Name) and call.function in ("==", "!="):
            _require_distinct_integers(operand.name, other, scope)
        # Restoring a decimal never moves a value across an integer, so that cost can be skipped.
        is_integer = isinstance(other, Constant) and to_key(other.value).isdecimal()
        restore = not (is_integer and isinstance(operand, Name))
        operands.append(_evaluate_exactly(operand, scope, restore=restore))
    left, right = operands
    has_nan = (left != left) | (right != right)  # `np.isnan` rejects object arrays.
    with np.errstate(invalid="ignore"):
        return np.where(has_nan, np.nan, 1.0 * COMPARATORS[call.function](left, right))


def _require_distinct_integers(name: str, other: Node, scope: Scope) -> None:
    """Refuse `name == other` if `other` is an integer that the column's float type may round."""
    stored = scope.get_raw_column(name)
    if isinstance(stored, Labels) or stored.dtype.kind != "f" or not isinstance(other, Constant):
        return
    with np.errstate(over="ignore"):
        rounded = np.asarray(float(other.value)).astype(stored.dtype)
    is_id = isinstance(other.value, int) or stored.dtype.itemsize < 8
    if is_id and exceeds_exact_range(rounded) and (stored == rounded).any():
        raise ChoiceError(
            f"{name!r} is stored as {stored.dtype}, which cannot distinguish {to_key(other.value)} "
            "from adjacent integers. Read the column from its source as int64 or text."
        )


def _evaluate_exactly(node: Node, scope: Scope, *, restore: bool = True) -> AnyArray:
    """Evaluate with float32 decimals restored, and with large integers in an object array."""
    match node:
        case Constant(int(value)):
            return np.asarray(value, dtype=object)
        case Name(name):
            numbers = np.asarray(scope.get_numbers(name))
            if exceeds_exact_range(numbers):
                return _read_large_numbers(name, numbers, scope)
            return restore_decimals(numbers) if restore else numbers
        case Call(name, _, _):
            function = get_function(node)
            if (column_result := _evaluate_on_columns(node, scope)) is not None:
                return column_result
            values = _evaluate_arguments(node, scope, lambda x: _evaluate_exactly(x, scope))
            if name == "where" and any(x.dtype == object for x in values[1:]):
                branches = map(to_python_numbers, values[1:])
                return np.asarray(function(np, values[0].astype(float), *branches), dtype=object)
            if name in _INTEGER_FUNCTIONS and any(x.dtype == object for x in values):
                return np.asarray(function(np, *map(to_python_numbers, values)), dtype=object)
            with np.errstate(all="ignore"):
                result = np.asarray(function(np, *(x.astype(float) for x in values)))
            return restore_decimals(result)
    return restore_decimals(evaluate_expression(node, scope))


def _read_large_numbers(name: str, numbers: AnyArray, scope: Scope) -> AnyArray:
    """Return a column beyond the exact range of floats, with its integers as Python ints."""
    if not isinstance(scope.get_raw_column(name), Labels):
        return restore_decimals(numbers) if numbers.dtype.kind == "f" else numbers.astype(object)
    labels = scope.get_labels(name)
    pairs = zip(labels.keys, labels.parse_levels(allow_booleans=False)[0], strict=True)
    exact = [int(text) if text.removeprefix("-").isdecimal() else number for text, number in pairs]
    return labels.map_levels(exact, np.asarray(np.nan, dtype=object))
