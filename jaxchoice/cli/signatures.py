"""Calls with user-supplied keywords, validated against the callee's signature."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from types import UnionType
from typing import Any, TypeAlias, Union, get_args, get_origin

from jaxchoice.errors import ChoiceError, format_list, suggest_nearest

Function: TypeAlias = Callable[..., Any]

_CHECKED_TYPES: dict[Any, tuple[tuple[type, ...], str]] = {
    str: ((str,), "text"),
    int: ((int,), "a whole number"),
    float: ((int, float), "a number"),
    bool: ((bool,), "true or false"),
    Mapping: ((dict,), "names with values"),
    Sequence: ((list,), "a list"),
    Iterable: ((list,), "a list"),
    type(None): ((type(None),), ""),
}
"""By annotation: the types of the parsed values that satisfy it, and its description."""


def get_parameters(function: Function) -> dict[str, inspect.Parameter]:
    """Return the named parameters of `function`, without `self`."""
    parameters = inspect.signature(function).parameters
    return {k: x for k, x in parameters.items() if k != "self" and x.kind != x.VAR_KEYWORD}


def require_keys(keys: Iterable[str], valid_keys: Collection[str]) -> None:
    """Raise for the first of `keys` that is not in `valid_keys`."""
    for key in keys:
        if key not in valid_keys:
            raise ChoiceError(f"There is no key {key!r}. {suggest_nearest(key, valid_keys)}")


def call_checked(function: Function, keywords: Mapping[str, Any]) -> Any:
    """Call `function`, raising ChoiceError for an unknown, missing or ill-typed keyword."""
    parameters = get_parameters(function)
    require_keys(keywords, parameters)
    if missing := [k for k, x in parameters.items() if x.default is x.empty and k not in keywords]:
        raise ChoiceError(f"{function.__name__} needs {format_list(missing)}. Add it.")
    return function(**coerce_keywords(function, keywords))


def coerce_keywords(function: Function, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Apply `coerce_value` to each keyword that `function` declares."""
    annotations = {name: x.annotation for name, x in get_parameters(function).items()}
    return {name: coerce_value(name, x, annotations.get(name)) for name, x in keywords.items()}


def coerce_value(name: str, value: Any, annotation: Any) -> Any:
    """Check `value` against a union of plain types, wrapping a scalar in a list if needed."""
    is_union = get_origin(annotation) in (Union, UnionType)
    members = [get_origin(x) or x for x in (get_args(annotation) if is_union else [annotation])]
    if not isinstance(value, str | int | float | list | dict | None):
        return value
    if any(member not in _CHECKED_TYPES for member in members):
        return value
    allowed_types = [x for member in members for x in _CHECKED_TYPES[member][0]]
    if type(value) in allowed_types:
        return value
    if list in allowed_types and isinstance(value, str | int | float):
        return [value]
    expected = " or ".join(filter(None, (_CHECKED_TYPES[member][1] for member in members)))
    raise ChoiceError(f"{name!r} must be {expected}, not {value!r}.")
