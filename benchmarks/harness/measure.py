"""Time and memory of calls in this process."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mb: float
    """Of the whole process during the call; 0 where the system does not say."""
    added_mb: float
    """The part of that peak which the process did not hold before."""


def get_peak_megabytes() -> float:
    """Linux's own count, or else 0; `ru_maxrss` would start from the parent's."""
    status = Path("/proc/self/status")
    found = status.exists() and re.search(r"VmHWM:\s*(\d+)", status.read_text())
    return int(found[1]) / 1024 if found else 0


def measure_cost(call: Callable[[], object]) -> Cost:
    with suppress(OSError):  # Linux then restarts its count of the peak.
        Path("/proc/self/clear_refs").write_text("5")
    before = get_peak_megabytes()
    start = time.perf_counter()
    call()
    seconds = time.perf_counter() - start
    peak = get_peak_megabytes()
    return Cost(seconds, peak, peak - before)


def measure_warm_cost(call: Callable[[], object]) -> Cost:
    """Of a second call."""
    call()
    return measure_cost(call)
