"""The cases of `tests/models/test_families.py`. Each module here defines a list named CASES."""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass

from tests.support import long_data


@dataclass(frozen=True)
class Case:
    name: str
    model: object
    truth: dict
    simulate: Callable
    """(tasks, seed) to a frame with a `task` column, drawn from `truth` by independent code."""
    data: Callable = long_data
    """(frame, **sample options) to data."""
    tasks: int = 2000
    simpler: tuple | None = None
    """(params of this model, a simpler model, its params) that theory says are one model."""
    discrete: bool = True


def list_cases():
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    return [case for name in names for case in importlib.import_module(f"{__name__}.{name}").CASES]
