"""What a model declares about the start of an optimization. `optimize` carries it out."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeAlias

from jaxchoice.arrays import Floats

StartGenerator: TypeAlias = Callable[[Any, int], Floats]
"""Maps a `BatchedObjective` of R rows and a seed to starting points (R, starts, K)."""


@dataclass(frozen=True)
class Presolve:
    """A request to move each start near its optimum with BFGS, because Hessians are expensive."""

    sign_symmetric_positions: tuple[int, ...]
    """Coefficients, such as standard deviations, that may cross a lower bound of 0 during BFGS.

    They are replaced by their absolute values afterwards.
    """
    nonfinite_message: str
    """The message of the `ChoiceError` raised if the scores are not finite at a start."""


@dataclass(frozen=True, eq=False)
class StartPolicy:
    """The steps from a problem to its starting points, in the order in which they run."""

    refusal: str | None = None
    """If set, fitting raises a `ChoiceError` with this message. Prediction still works."""
    check: Callable[[Collection[str]], None] | None = None
    """Takes the names of the free parameters, and raises if they cannot be estimated."""
    generate: StartGenerator | None = None
    """By default the only start is that of the parameters."""
    presolve: Presolve | None = None
