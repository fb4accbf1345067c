"""One tool on one workload. Runs in the tool's own environment, and prints one line of JSON.

The timed call returns a dict: `params` and `errors` by name; `per`, the number of replications
that it ran; `changes`, to the spec, if the tool cannot do it as given; any `note`; and
`reached`, a note that is shown for the first data set, which is the one that every tool sees.
A tool that sets COMPILES always gets a second call, however long its first took.
"""

import importlib.metadata
import importlib.util
import json
import re
import statistics
import sys
import time
from dataclasses import replace

import pandas as pd

from benchmarks.harness.measure import get_peak_megabytes, measure_cost

WARM_BUDGET_SECONDS = 2.0
"""Seconds of warm calls after which no more are parser."""
LONG_CALL_SECONDS = 4.0
"""A first call this long is not repeated, unless compiling may be what took the time."""


def import_tool(path):
    spec = importlib.util.spec_from_file_location("tool", path)
    module = importlib.util.module_from_spec(spec)
    sys.modules["tool"] = module
    spec.loader.exec_module(module)
    return module


def time_call(function, path, spec):
    """The call's cost, with a peak that includes its preparation, and its answer."""
    read = pd.read_csv if path.endswith(".csv") else pd.read_parquet
    call = function(path if spec["process"] else read(path), spec)
    answer = {}
    before = get_peak_megabytes()
    found = measure_cost(lambda: answer.update(call()))
    return replace(found, peak_mb=max(before, found.peak_mb)), answer


def needs_more_calls(times, max_calls):
    """Whether to make another warm call."""
    return len(times) < max_calls and sum(times) < WARM_BUDGET_SECONDS


def main(job):
    tool = import_tool(job["tool"])
    function = getattr(tool, "prepare_" + job["kind"])
    spec = job["spec"]
    first, answer = time_call(function, job["files"][0], spec)
    answers = [answer]
    warm = []
    whole = time.time() - job["started"]
    result = {"first": first.seconds, "whole": whole, "peak_mb": first.peak_mb}
    if spec["process"]:
        import resource

        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
        result |= {"whole": first.seconds, "peak_mb": first.peak_mb and peak}
    once = job.get("once") or (
        first.seconds > LONG_CALL_SECONDS and not getattr(tool, "COMPILES", False)
    )
    while not once and needs_more_calls([x.seconds for x in warm], job["calls"]):
        later, answer = time_call(function, job["files"][1], spec)
        answers[1:] = [answer]
        warm.append(later)
    warm = warm or [first]
    names = [re.split(r"[^\w-]", name)[0] for name in tool.VERSIONS]
    result |= {
        "warm": statistics.median(x.seconds for x in warm),
        "added_mb": max(x.added_mb for x in warm),
        "answers": answers,
        "versions": {name: importlib.metadata.version(name) for name in names},
    }
    print("\n" + json.dumps(result, default=float))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
