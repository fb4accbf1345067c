"""Type aliases for NumPy arrays on the host."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]
AnyArray: TypeAlias = NDArray[Any]
"""An array that keeps its input dtype, such as an integer column, to avoid a copy."""


def find_tasks_with_any(cells: AnyArray) -> Bools:
    """Return (tasks,): whether a (slots, tasks) or (tasks,) array is true in any slot."""
    return np.asarray(np.atleast_2d(cells).any(axis=0))
