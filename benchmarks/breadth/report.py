"""The results as two tables, with a flag on each row that needs work."""

from collections.abc import Callable
from typing import Any

from benchmarks.breadth.commands import PREFIX
from benchmarks.harness import publish
from benchmarks.harness.tools import OURS

GROWTH = 20
"""The large input over the small."""
GROWTH_TOLERANCE = 1.2
"""How much faster than its input a cost may grow before it is flagged."""
NOISE_MB = 10
"""Memory that a process already holds is reused unseen, so a small job's has this floor."""
MIN_RATIO = 2
"""The least ratio to a peer that is not flagged."""
SIZES = ("small", "large")


def _compute_ratio(result: dict[str, Any]) -> float | None:
    peer = publish.find_fastest_peer(result)
    return peer[1]["warm"] / result["tools"][OURS]["warm"] if peer else None


def _list_failures(row: dict[str, Any]) -> list[str]:
    found = {}
    for size in SIZES:
        for name, tool in row[size]["tools"].items():
            if "failed" in tool:
                found[name] = f"{name} failed: {tool['failed']}".replace("|", "/")
            elif not tool.get("agrees", True):
                found[name] = f"{name} differs by {tool['gap']:.1g}"
    return list(found.values())


def list_flags(row: dict[str, Any]) -> list[str]:
    small, large = (row[size]["tools"][OURS] for size in SIZES)
    if "failed" in small or "failed" in large:
        return _list_failures(row)
    limit = GROWTH_TOLERANCE * GROWTH
    lead = min(_compute_ratio(row[size]) or MIN_RATIO for size in SIZES)
    found = {
        "slower": lead < 1,
        f"under {MIN_RATIO}×": 1 <= lead < MIN_RATIO,
        "time grows": large["warm"] > limit * small["warm"],
        "memory grows": large["added_mb"] > limit * max(small["added_mb"], NOISE_MB),
    }
    return [name for name in found if found[name]] + _list_failures(row)


def _format_cells(name: str, row: dict[str, Any]) -> list[str]:
    ours = [row[size]["tools"][OURS] for size in SIZES]
    notes = dict.fromkeys(filter(None, [row["small"]["about"], *(x["note"] for x in ours)]))
    label = f"`{name}`" + (f" ({'; '.join(notes)})" if notes else "")

    def pair(measure: str, show: Callable[[float], str] = publish.format_seconds) -> str:
        return " / ".join(show(x[measure]) if measure in x else "-" for x in ours)

    peer = ""
    if all("warm" in x for x in ours) and any(
        ratios := [_compute_ratio(row[size]) for size in SIZES]
    ):
        names = (found[0] for size in SIZES if (found := publish.find_fastest_peer(row[size])))
        shown = " / ".join(publish.format_ratio(x) if x else "-" for x in ratios)
        peer = f"{shown} {' / '.join(dict.fromkeys(names))}"
    costs = [pair("first"), pair("warm"), pair("peak_mb", "{:,.0f}".format)]
    return [label, f"{row['tasks']:,}", *costs, peer, ", ".join(list_flags(row))]


def format_tables(results: dict[str, Any]) -> str:
    rows = results["workloads"]
    parts = []
    headers = {False: ["From Python", "First call", "Warm"], True: ["Command", "Cold", "Cached"]}
    for is_command, (title, *calls) in headers.items():
        cells = [
            _format_cells(k, row) for k, row in rows.items() if k.startswith(PREFIX) == is_command
        ]
        header = [title, "Tasks", *calls, "Peak MB", "Ratio to the peer", "Flag"]
        parts += [publish.format_markdown(header, cells)] if cells else []
    measured = (row[size] for row in rows.values() for size in SIZES)
    return "\n\n".join([*parts, publish.format_environment(results["hardware"], measured)])
