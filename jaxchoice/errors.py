"""The package's exceptions and warning, argument checks, and helpers that format messages."""

import difflib
import inspect
import os
import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import wraps
from itertools import islice
from numbers import Integral
from typing import ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


class ChoiceError(ValueError):
    """Invalid data, model or argument. The message says what is wrong, where, and what to do."""


class NotIdentifiedError(ChoiceError):
    """The data does not identify the model's parameters. A study records this as a status."""


class UnknownKeywordError(ChoiceError, TypeError):
    """A keyword that the call does not take."""


class MissingExtraError(ChoiceError, ImportError):
    """An optional package is not installed."""


class ChoiceWarning(UserWarning):
    """A result that needs the user's attention, such as a diverging coefficient."""


def warn(message: str) -> None:
    """Issue a `ChoiceWarning`, attributed to the innermost caller outside the package."""
    frame = sys._getframe()
    stack_level = 1
    package_directory = os.path.dirname(__file__) + os.sep
    while frame.f_back and frame.f_code.co_filename.startswith(package_directory):
        frame = frame.f_back
        stack_level += 1
    warnings.warn(message, ChoiceWarning, stacklevel=stack_level)


def format_list(items: Collection[object], max_items: int = 5) -> str:
    """Format at most `max_items` items, quoting strings: `'a', 'b' and 3 more`."""
    text = ", ".join(repr(x) if isinstance(x, str) else str(x) for x in islice(items, max_items))
    return text if len(items) <= max_items else f"{text} and {len(items) - max_items:,} more"


def format_count(number: float, noun: str) -> str:
    """Format a number with its noun: `1 task`, `2,000 tasks`."""
    return f"{number:,.0f} {noun}{'' if number == 1 else 's'}"


def suggest_nearest(name: object, options: Iterable[object]) -> str:
    """Return a sentence that suggests the option closest to `name`, or else lists `options`."""
    names = [str(option) for option in options]
    by_folded_name = {option.casefold(): option for option in names}
    if matches := difflib.get_close_matches(str(name).casefold()[:200], by_folded_name, n=1):
        return f"Did you mean {by_folded_name[matches[0]]!r}?"
    return f"Choose from {format_list(names, 12)}."


def require_option(keyword: str, value: object, options: Collection[str]) -> None:
    """Raise unless `value` is one of `options`."""
    if not isinstance(value, str) or value not in options:
        raise ChoiceError(f"{keyword}={value!r} is not known. {suggest_nearest(value, options)}")


def require_count(keyword: str, value: object, minimum: int = 1) -> None:
    """Raise unless `value` is an integer of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ChoiceError(f"{keyword} must be a whole number of at least {minimum}, not {value!r}.")


def require_keywords(keywords: Iterable[str], valid_keywords: Collection[str]) -> None:
    """Raise for the first of `keywords` that is not in `valid_keywords`."""
    for keyword in keywords:
        if keyword not in valid_keywords:
            raise UnknownKeywordError(
                f"There is no keyword {keyword!r}. {suggest_nearest(keyword, valid_keywords)}"
            )


def refuse_unknown_keywords(function: Callable[Arguments, Value]) -> Callable[Arguments, Value]:
    """Decorate a public function so that an unknown keyword raises with the closest valid one."""
    keywords = inspect.signature(function).parameters.keys() - {"self", "cls"}

    @wraps(function)
    def call_checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Value:
        if not kwargs.keys() <= keywords:
            require_keywords(kwargs, sorted(keywords))
        return function(*args, **kwargs)

    return call_checked


@contextmanager
def prefix_errors(prefix: str) -> Iterator[None]:
    """Prepend `prefix`, unless it is empty, to the message of a `ChoiceError` in the block."""
    try:
        yield
    except ChoiceError as error:
        raise ChoiceError(f"{prefix}: {error}" if prefix else str(error)) from None


@contextmanager
def require_extra(extra: str, feature: str) -> Iterator[None]:
    """Convert an ImportError in the block to an error that names the `extra` to install."""
    try:
        yield
    except ImportError as error:
        raise MissingExtraError(
            f'{feature} needs the package {error.name}. Run pip install ".[{extra}]" in the '
            "project's directory."
        ) from None
