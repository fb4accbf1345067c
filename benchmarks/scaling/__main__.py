"""Check how time and memory scale: `python -m benchmarks.scaling [CHECK ...]`."""

import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict
from multiprocessing import get_context
from typing import Any

from benchmarks.harness import arguments, publish
from benchmarks.scaling import Line
from benchmarks.scaling.checks import CHECKS, run_check


def run_in_subprocess(name: str, scale: float) -> dict[str, Any]:
    """In a process of its own, so that no check inherits another's memory or compiled programs."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        try:
            return {
                "lines": [asdict(line) for line in process.submit(run_check, name, scale).result()]
            }
        except Exception as error:
            return {"failed": publish.format_failure(error)}


def format_rows(name: str, check: dict[str, Any]) -> list[list[str]]:
    if "failed" in check:
        return [[f"`{name}`", check["failed"], "-", "-"]]
    return [[f"`{name}`", *Line(**line).format_cells()] for line in check["lines"]]


def format_table(results: dict[str, Any]) -> str:
    cells = [
        row for name, check in results["workloads"].items() for row in format_rows(name, check)
    ]
    text = publish.format_markdown(["Check", "Of", "Measured", "Target"], cells)
    return f"{text}\n\n{publish.format_environment(results['hardware'])}"


def main() -> None:
    options = arguments.parse_options(arguments.create_parser(__doc__))
    checks = {}
    for name in filter(options.is_selected, CHECKS):
        checks[name] = run_in_subprocess(name, options.scale)
        print(*format_rows(name, checks[name]), sep="\n", file=sys.stderr)
    results = {"hardware": publish.describe_hardware("cpu"), "workloads": checks}
    print(format_table(results))
    results = publish.write_results("scaling", results, CHECKS, publish=options.publish)
    if options.publish:
        publish.write_section("scaling", format_table(results))


if __name__ == "__main__":
    main()
