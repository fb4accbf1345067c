"""The command line. JAX and pandas are imported only when a command runs, so --help is fast."""

import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from jaxchoice.cli.arguments import parse_arguments
from jaxchoice.errors import ChoiceError

EXIT_ERROR = 2
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Results go to stdout; warnings, progress and errors go to stderr."""
    try:
        if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may not cover every label.
            sys.stdout.reconfigure(errors="backslashreplace")
        command, options = parse_arguments(sys.argv[1:] if arguments is None else arguments)
        commands = _import_commands(freeze_gc=arguments is None)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _print_message("warning", message)
            commands.HANDLERS[command](options)
        sys.stdout.flush()
    except ChoiceError as error:
        _print_message("error", error)
        sys.exit(EXIT_ERROR)
    except KeyboardInterrupt:
        _print_message("stopped", "a study with a checkpoint resumes when it is run again.")
        sys.exit(EXIT_INTERRUPTED)
    except BrokenPipeError:  # As with `| head`. The flush of stdout at exit would raise again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(EXIT_BROKEN_PIPE)


def _import_commands(*, freeze_gc: bool) -> ModuleType:
    """Import the handlers, optionally exempting the imported objects from garbage collection.

    Imports allocate many objects and no garbage, and scanning them is a tenth of a short run.
    """
    if freeze_gc:
        gc.disable()
    commands = import_module("jaxchoice.cli.commands")
    if freeze_gc:
        gc.freeze()
        gc.enable()
    return commands


def _print_message(severity: str, message: object) -> None:
    """Print to stderr, escaping the control characters that a quoted label may contain."""
    text = "".join(x if x.isprintable() or x == "\n" else ascii(x)[1:-1] for x in str(message))
    print(f"jaxchoice: {severity}: {text}", file=sys.stderr)
