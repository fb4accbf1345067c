"""One thread pool for NumPy and XLA work, which releases the global interpreter lock."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREAD_NAME_PREFIX = "jaxchoice"


def count_cores() -> int:
    """Return the number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _get_thread_pool(process_id: int) -> ThreadPoolExecutor:
    """Return the pool of `process_id`. A forked process inherits no threads, so it needs one."""
    return ThreadPoolExecutor(count_cores(), thread_name_prefix=_THREAD_NAME_PREFIX)


def start_in_background(function: Callable[[], object]) -> None:
    """Start optional work without waiting for its result. With one core it is skipped."""
    if count_cores() > 1:
        _get_thread_pool(os.getpid()).submit(function)


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], *, parallel: bool = True
) -> Iterator[Result]:
    """Yield `function(item)` in order, computed on all cores with a bounded result buffer."""
    items = list(items)
    is_nested = threading.current_thread().name.startswith(_THREAD_NAME_PREFIX)
    if not parallel or is_nested or len(items) < 2 or count_cores() < 2:
        yield from map(function, items)
        return
    pool = _get_thread_pool(os.getpid())
    max_pending = 4 * count_cores()
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > max_pending:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
