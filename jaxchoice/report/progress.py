"""Progress on stderr, for jobs that run longer than `DISPLAY_DELAY`."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

DISPLAY_DELAY = 2.0
"""Seconds before progress is first displayed."""
LOG_INTERVAL = 10.0
"""Seconds between log lines, if stderr is not a terminal."""


@contextmanager
def track_progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a callback that takes the number of items completed, out of `total`."""
    next_display_time = time.monotonic() + DISPLAY_DELAY
    bar = None

    def update_progress(completed: int) -> None:
        nonlocal next_display_time, bar
        if bar is not None:
            bar.update(bar.task_ids[0], completed=completed)
        elif completed < total and time.monotonic() >= next_display_time:
            if sys.stderr.isatty() or "ipykernel" in sys.modules:
                bar = stack.enter_context(_create_progress_bar())
                bar.add_task(label, total=total, completed=completed)
            else:
                print(f"{label}: {completed:,} of {total:,}", file=sys.stderr)
                next_display_time = time.monotonic() + LOG_INTERVAL

    with ExitStack() as stack:
        yield update_progress


def _create_progress_bar() -> Any:
    """Return a transient rich progress bar on stderr."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    return Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
