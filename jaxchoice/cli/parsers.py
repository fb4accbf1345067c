"""Parsers of option values. Each takes a list with the text of every occurrence of an option."""

import json
import re
import tomllib
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias

from jaxchoice.errors import ChoiceError

Parser: TypeAlias = Callable[[list[str]], Any]

_PAIR = re.compile(r"([^=<>!(]+?)\s*=(?!=)\s*(.*)", re.DOTALL)
"""Matches NAME=VALUE, but not a comparison or a keyword argument as in C(x, base=a)."""
_CONSTANTS = {"true": True, "false": False, "none": None, "": None}


def parse_text(texts: list[str]) -> str:
    """Return the text of an option that may occur only once."""
    if len(texts) > 1:
        raise ChoiceError(f"give it once, not {len(texts)} times.")
    return texts[0]


def parse_literal(texts: list[str]) -> Any:
    """Parse a number, true, false, none, or a JSON or TOML collection; else return the text."""
    text = parse_text(texts).strip()
    if text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    converters: tuple[Callable[[str], Any], ...] = (int, float, _parse_collection)
    for convert in converters:
        with suppress(ValueError, RecursionError):
            return convert(text)
    return text


def _parse_collection(text: str) -> Any:
    """Parse a list or a mapping in JSON or TOML, or raise ValueError."""
    if not text.startswith(("[", "{")):
        raise ValueError(text)
    try:
        return json.loads(text)
    except ValueError:
        return tomllib.loads(f"value = {text}")["value"]


def _accept_collection(parser: Parser) -> Parser:
    """Extend `parser` to accept its value in JSON or TOML too."""

    def parse_collection_first(texts: list[str]) -> Any:
        with suppress(ValueError, RecursionError):
            return _parse_collection(parse_text(texts).strip())
        return parser(texts)

    return parse_collection_first


@_accept_collection
def parse_list(texts: list[str]) -> list[str]:
    """Split every occurrence at commas."""
    return [item.strip() for text in texts for item in text.split(",")]


@_accept_collection
def parse_literal_list(texts: list[str]) -> list[Any]:
    """Parse comma-separated literals."""
    return [parse_literal([item]) for item in parse_list(texts)]


def parse_name_or_list(texts: list[str]) -> Any:
    """Return one name as text, and several as a list."""
    names = parse_list(texts)
    return names[0] if len(names) == 1 and isinstance(names, list) else names


def parse_any(texts: list[str]) -> Any:
    """Infer a literal, a list or a mapping from the syntax, for a keyword with no parser."""
    value = parse_literal(texts[:1])
    if not isinstance(value, str) and len(texts) == 1:
        return value
    if _PAIR.fullmatch(texts[0]):
        return make_mapping_parser(parse_any)(texts)
    return parse_literal_list(texts) if len(texts) > 1 or "," in texts[0] else value


def make_mapping_parser(
    parse_value: Parser, *, fallback: Parser | None = None, split_commas: bool = False
) -> Parser:
    """Return a parser of repeated NAME=VALUE, which uses `fallback` if no text has that form."""

    @_accept_collection
    def parse_mapping(texts: list[str]) -> Any:
        items = parse_list(texts) if split_commas else texts
        matches = [_PAIR.fullmatch(item.strip()) for item in items]
        if fallback is not None and not any(matches):
            return fallback(texts)
        mapping = {match[1]: parse_value([match[2]]) for match in matches if match}
        if len(mapping) < len(matches):
            raise ChoiceError("write each as NAME=VALUE, and each name once.")
        return mapping

    return parse_mapping


def parse_by_alternative(texts: list[str]) -> dict[str, Any]:
    """Parse NAME=TEXT, or NAME:LABEL=TEXT for one alternative."""
    mapping: dict[str, Any] = {}
    for name, value in make_mapping_parser(parse_text)(texts).items():
        column, _, label = name.partition(":")
        if column in mapping and not (label and isinstance(mapping[column], dict)):
            raise ChoiceError(f"give {column!r} for all alternatives or for each, not both.")
        mapping[column] = {**mapping.get(column, {}), label: value} if label else value
    return mapping


@_accept_collection
def parse_levels(texts: list[str]) -> dict[str, Any]:
    """Parse NAME=LEVELS, or NAME:LABEL=LEVELS for one alternative."""

    def parse_values(text: str) -> list[Any]:
        """Return numbers if all levels are numbers, and otherwise text, so `none` is a level."""
        values: list[Any] = parse_literal_list([text])
        return values if all(type(x) in (int, float) for x in values) else parse_list([text])

    return {
        name: {label: parse_values(text) for label, text in value.items()}
        if isinstance(value, dict)
        else parse_values(value)
        for name, value in parse_by_alternative(texts).items()
    }
