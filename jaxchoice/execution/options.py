"""The options that every study shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jaxchoice.errors import require_count
from jaxchoice.execution.checkpoints import is_setting_absent
from jaxchoice.optimize.objectives import HitRate, ObjectiveSpec, Penalty
from jaxchoice.report.writing import FilePath

SEARCH_SETTING = "hit-rate search"
COUNTER_GENERATOR = "splitmix64"
SEQUENTIAL_GENERATOR = "pcg64"
"""The generator of resamples and splits up to version 0.2.0."""


def describe_generator(generator: str) -> dict[str, object]:
    """Return the provenance entry of `generator`. Checkpoints of the sequential one have none."""
    return {} if generator == SEQUENTIAL_GENERATOR else {"generator": generator}


def describe_search(specs: Sequence[ObjectiveSpec]) -> dict[str, object]:
    """Return the provenance entries of the searches in `specs` that their labels do not imply."""
    entries: dict[str, object] = {SEARCH_SETTING: "default"} if HitRate() in specs else {}
    timeouts = [float(spec.timeout) for spec in specs if isinstance(spec, HitRate) and spec.exact]
    return entries | ({"timeout": timeouts} if timeouts else {})


@dataclass(frozen=True, eq=False)
class StudyOptions:
    """Validated keywords of a study. Only `seed`, `penalty` and `solver` affect the results."""

    seed: int
    penalty: Penalty | None
    solver: Any
    device: str | None
    batch_size: int | None
    checkpoint: FilePath | None
    client: Any

    def __post_init__(self) -> None:
        """Reject invalid values before any fit starts."""
        require_count("seed", self.seed, minimum=0)
        if self.batch_size is not None:
            require_count("batch_size", self.batch_size)

    @cached_property
    def generator(self) -> str:
        """The generator of resamples and splits. A checkpoint continues with its own."""
        if self.checkpoint is not None and is_setting_absent(self.checkpoint, "generator"):
            return SEQUENTIAL_GENERATOR
        return COUNTER_GENERATOR

    def resolve_objectives(self, specs: Sequence[ObjectiveSpec]) -> list[ObjectiveSpec]:
        """Return `specs`, without the default search if the checkpoint was written without it."""
        if self.checkpoint is None or not is_setting_absent(self.checkpoint, SEARCH_SETTING):
            return list(specs)
        return [HitRate(search=False) if spec == HitRate() else spec for spec in specs]

    @property
    def fit_settings(self) -> dict[str, object]:
        """The provenance entries for `penalty` and `solver`."""
        return {"penalty": self.penalty, "solver": self.solver}
