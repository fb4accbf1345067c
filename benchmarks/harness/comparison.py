"""One workload: every tool on the same files, one after another, and whether they agree."""

import math
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.harness.files import write_frame
from benchmarks.harness.tools import OURS, ROOT, Tool
from benchmarks.harness.workload import Workload

MAX_REPEATED_SECONDS = 30
TIMES = ("whole", "second", "first", "warm")


def compare_tools(
    workload: Workload, tools: Sequence[Tool], *, install: bool, timeout: float, device: str | None
) -> dict[str, Any]:
    frames = [workload.frame(seed, workload.size) for seed in (0, 1)]
    spec = {**workload.spec, "device": device, "process": workload.process}
    jaxchoice_kind = workload.jaxchoice_kind or workload.kind
    results: dict[str, Any] = {}

    def our_answer(job: dict[str, Any], seed: int, changes: dict[str, Any] | None) -> Any:
        if not changes:
            return results[OURS]["answers"][seed]
        changed = job | {"spec": spec | changes, "files": [job["files"][seed]], "once": True}
        changed["kind"] = jaxchoice_kind
        return tools[0].run_job(tools[0].get_worker_command(install=False) or [], changed, timeout)[
            "answers"
        ][0]

    # An interrupted run may have left data of another size, or a cache.
    _delete_data_files(workload)
    for tool in tools:
        if (command := tool.get_worker_command(install=install)) is None:
            results[tool.name] = {"failed": "not installed"}
            continue
        csv = tool.is_r_script or workload.process
        files = [
            _write_data_file(workload, seed, frame, csv or (workload.csv and seed == 0))
            for seed, frame in enumerate(frames)
        ]
        kind = jaxchoice_kind if tool.name == OURS else workload.kind
        job = {"kind": kind, "spec": spec, "files": files, "calls": workload.calls}
        job["cache"] = str(ROOT / ".data" / f"{workload.name}.cache")
        result = results[tool.name] = tool.run_job(command, job, timeout)
        if "failed" not in result:
            seed = len(result["answers"]) - 1
            answer = result["answers"][-1]
            result["warm"] /= answer.get("per", 1)
            # Tools that run different numbers of replications compare only per replication.
            if "per" not in answer:
                result["second"] = _time_second_run(tool, command, job, result, timeout)
            comparable = workload.tolerance and answer.get("params") and "answers" in results[OURS]
            if tool.name != OURS and comparable:
                result["gap"] = compute_gap(
                    answer["params"], our_answer(job, seed, answer.get("changes"))
                )
                result["agrees"] = result["gap"] <= workload.tolerance
        print(f"{workload.name:36}{tool.name:14}{_format_result(result)}", file=sys.stderr)
    _delete_data_files(workload)
    for result in results.values():
        answers = result.pop("answers", [{}])
        result["note"] = answers[0].get("reached") or answers[-1].get("note")
    targets = {"target": workload.target, "process_targets": dict(workload.process_targets)}
    return {"about": workload.about, **targets, "tools": results}


def _time_second_run(
    tool: Tool, command: list[str], job: dict[str, Any], first: dict[str, Any], timeout: float
) -> float:
    """Return the seconds of a new process on the second data set, with the first one's cache.

    A peer gets the better of its two runs, or only its first if that was slow.
    """
    if job["spec"]["process"]:
        return first["warm"]
    if tool.name != OURS and first["whole"] > MAX_REPEATED_SECONDS:
        return first["whole"]
    files = job["files"][1:] if Path(job["files"][0]).suffix == ".parquet" else job["files"]
    second = tool.run_job(command, job | {"files": files, "once": True, "calls": 0}, timeout)
    seconds = second.get("whole", math.inf)
    return seconds if tool.name == OURS else min(seconds, first["whole"])


def _delete_data_files(workload: Workload) -> None:
    for path in (ROOT / ".data").glob(f"{workload.name}.*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def _write_data_file(workload: Workload, seed: int, frame: Any, csv: bool) -> str:
    path = ROOT / ".data" / f"{workload.name}.{seed}.{'csv' if csv else 'parquet'}"
    path.parent.mkdir(exist_ok=True)
    if not path.exists():
        write_frame(frame, path)
    return str(path)


def compute_gap(params: dict[str, float], ours: dict[str, Any]) -> float:
    """The largest difference in estimates, in our standard errors; infinite if one is missing."""
    theirs, estimates, errors = (
        pd.Series(x, dtype=float).reindex(params) for x in (params, ours["params"], ours["errors"])
    )
    return float(((theirs - estimates).abs() / errors).fillna(math.inf).max())


def _format_result(result: dict[str, Any]) -> str:
    if "failed" in result:
        return result["failed"]
    times = "  ".join(f"{name} {result[name]:.4g} s" for name in TIMES if name in result)
    apart = f"  gap {result['gap']:.2g} errors" if "gap" in result else ""
    apart += "" if result.get("agrees", True) else "  DISAGREES"
    return f"{times}  {result['peak_mb'] or 0:.0f} MB{apart}"
