"""What a file in `workloads/` lists as WORKLOADS."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

MIN_COUNTS = [("replications", 4), ("gpu_replications", 4), ("draws", 50), ("starts", 4)]
"""What a smoke test shrinks in a spec, and how far."""


@dataclass(frozen=True)
class Workload:
    name: str
    about: str
    kind: str
    """The function that a tool must have to take part: `prepare_KIND(frame, spec)` builds its
    input, untimed, and returns the call to time."""
    frame: Callable[[int, int], pd.DataFrame | Mapping[str, Any]]
    """From a seed and a size. The first call sees seed 0, and warm calls seed 1. Several frames
    and fits by name become a directory, for a `process`."""
    size: int
    """The number of tasks, or in a panel of people."""
    spec: Mapping[str, Any] = field(default_factory=dict)
    target: float = 1.0
    """The least ratio to the fastest peer that we aim for, warm."""
    slow: tuple[str, ...] = ()
    """Peers that are far from the fastest and take minutes; only `--slow` runs them."""
    tolerance: float | None = 0.001
    """How far a peer's estimates may be from ours, in standard errors; None if unlike ours."""
    csv: bool = False
    """Start each process from a CSV file, not from Parquet."""
    process: bool = False
    """Tools get a CSV file's path in place of the frame, and time a whole process."""
    gpu_only: bool = False
    jaxchoice_kind: str | None = None
    """Our function, where it is not named as the peers' is."""
    calls: int = 7
    """The most warm calls that a tool makes."""
    process_targets: Mapping[str, float] = field(default_factory=dict)
    """Target ratios for a whole process: `whole` with an empty cache, `second` on a second run."""

    def with_scale(self, scale: float) -> "Workload":
        """With fewer tasks, draws and replications, for a smoke test."""
        counts = {
            k: scale_count(self.spec[k], scale, least) for k, least in MIN_COUNTS if k in self.spec
        }
        return replace(self, size=scale_count(self.size, scale, 200), spec={**self.spec, **counts})


def scale_count(number: int, scale: float, minimum: int) -> int:
    return max(round(number * scale), min(number, minimum))


def collect_workloads() -> dict[str, Workload]:
    package = importlib.import_module("benchmarks.workloads")
    names = [module.name for module in pkgutil.iter_modules(package.__path__)]
    modules = [importlib.import_module(f"{package.__name__}.{name}") for name in names]
    return {each.name: each for module in modules for each in getattr(module, "WORKLOADS", ())}
