"""Conversion of the command line to a command name and Python keywords, with argparse."""

import argparse
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from jaxchoice import __version__
from jaxchoice.cli.options import COMMANDS
from jaxchoice.cli.parsers import parse_any
from jaxchoice.errors import ChoiceError, prefix_errors, suggest_nearest

_OPTION = re.compile(r"^--[a-zA-Z][\w-]*(?==|$)")
_EPILOG = "Any other Python keyword is an option too: --shared, --test-size 0.2, --upper 10."


class _ArgumentParser(argparse.ArgumentParser):
    """A parser whose usage errors are reported like all other errors."""

    def error(self, message: str) -> NoReturn:
        """Raise ChoiceError instead of printing the usage and exiting."""
        raise ChoiceError(f"{message}. See `{self.prog} --help`.")


def format_flag(keyword: str) -> str:
    """Return `--test-size` for `test_size`."""
    return "--" + keyword.replace("_", "-")


def parse_arguments(arguments: Sequence[str]) -> tuple[str, dict[str, Any]]:
    """Return the command's name, and the values of the options that were passed, by keyword."""
    name, *words = (_OPTION.sub(lambda x: x[0].replace("_", "-"), x) for x in arguments or ["-h"])
    root, parsers = _build_parsers()
    if name in ("-h", "--help", "--version"):
        root.parse_args([name])
    if name not in COMMANDS:
        raise ChoiceError(f"There is no command {name!r}. {suggest_nearest(name, COMMANDS)}")
    command = COMMANDS[name]
    options = command.options
    flags = [*map(format_flag, options), "--help"]
    passed_flags = {match[0] for match in map(_OPTION.match, words) if match}
    for flag in passed_flags - {*flags, *map(format_flag, command.positionals)}:
        if not command.accepts_any_keyword:
            raise ChoiceError(f"There is no option {flag}. {suggest_nearest(flag, flags)}")
        parsers[name].add_argument(
            flag, action="append", nargs="?", const="true", help=argparse.SUPPRESS
        )
    values = {k: x for k, x in vars(parsers[name].parse_args(words)).items() if x is not None}
    for keyword in values.keys() - command.positionals:
        parse = options[keyword][0] if keyword in options else parse_any
        with prefix_errors(format_flag(keyword)):
            values[keyword] = parse(values[keyword])
    return name, values


def _build_parsers() -> tuple[_ArgumentParser, dict[str, _ArgumentParser]]:
    """Return the root parser, and each command's parser by name."""
    root = _ArgumentParser("jaxchoice", description="Discrete choice models on JAX.")
    root.add_argument("--version", action="version", version=f"jaxchoice {__version__}")
    subparsers = root.add_subparsers(title="commands", metavar="COMMAND")
    for name, command in COMMANDS.items():
        parser = subparsers.add_parser(
            name,
            help=command.description,
            description=command.description,
            usage=" ".join(["%(prog)s", *map(str.upper, command.positionals), "[options]"]),
            epilog=_EPILOG if command.accepts_any_keyword else None,
            allow_abbrev=False,
        )
        for positional in command.positionals:
            parser.add_argument(positional, metavar=positional.upper())
        for heading, options in command.groups.items():
            add_option = parser.add_argument_group(heading).add_argument
            for keyword, (_, metavar, text) in options.items():
                if metavar:
                    add_option(format_flag(keyword), action="append", metavar=metavar, help=text)
                else:
                    add_option(format_flag(keyword), action="append_const", const="true", help=text)
    return root, subparsers.choices
