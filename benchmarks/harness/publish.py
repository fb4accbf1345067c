"""Results as the manual's tables and the README's chart."""

import json
import os
import platform
import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from benchmarks.harness.tools import OURS, ROOT

DOCS = ROOT.parent / "docs"
MEASURES = {"whole": "Process, empty cache", "second": "Process, second run", "warm": "Warm call"}
EXTRAPOLATED = ("latent-class",)
"""Workloads whose peer's time is extrapolated from fewer starts."""


def describe_hardware(device: str) -> str:
    info = Path("/proc/cpuinfo")
    found = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    text = f"{os.cpu_count()} cores of {found[1] if found else platform.processor()}"
    if device == "gpu" and shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
        text += f" and one {subprocess.check_output(query, text=True).splitlines()[0]}"
    return f"{text}, Python {platform.python_version()}"


def write_results(
    name: str, results: dict[str, Any], known: Iterable[str], *, publish: bool
) -> dict[str, Any]:
    """Write the results as JSON.

    Published results are merged with earlier rows of the same hardware, in the order of `known`.
    """
    path = ROOT / ("results" if publish else ".data") / f"{name}.json"
    if publish and path.exists():
        earlier = json.loads(path.read_text())
        if earlier["hardware"] == results["hardware"]:
            rows = earlier["workloads"] | results["workloads"]
            results = results | {"workloads": {row: rows[row] for row in known if row in rows}}
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(results, indent=1) + "\n")
    return results


def find_fastest_peer(
    workload: dict[str, Any], measure: str = "warm"
) -> tuple[str, dict[str, Any]] | None:
    """Return the fastest peer that finished, even if it stopped short of the optimum."""
    peers = [(k, x) for k, x in workload["tools"].items() if k != OURS and measure in x]
    return min(peers, key=lambda peer: peer[1][measure], default=None)


def compute_ratio(workload: dict[str, Any], measure: str) -> float | None:
    """Return the fastest peer's time over ours, or None if either is missing."""
    ours = workload["tools"][OURS]
    peer = find_fastest_peer(workload, measure)
    is_comparable = measure == "warm" or "second" in ours
    return peer[1][measure] / ours[measure] if peer and is_comparable else None


def format_seconds(value: float) -> str:
    return f"{value * 1e3:.3g} ms" if value < 0.9995 else f"{value:.3g} s"


def format_ratio(ratio: float) -> str:
    return f"{ratio:.2g}×" if ratio < 1 else f"{ratio:,.{int(ratio < 10)}f}×"


def format_megabytes(value: float | None) -> str:
    return f"{value:,.0f} MB" if value else "-"


def format_comparison(workload: dict[str, Any], measure: str, warm_peer: str) -> str:
    """Format our time, the fastest peer's, their ratio and any target as one cell."""
    ours = workload["tools"][OURS]
    peer = find_fastest_peer(workload, measure)
    ratio = compute_ratio(workload, measure)
    if peer is None or ratio is None:
        return format_seconds(ours[measure]) if measure in ours else "-"
    name = "" if peer[0] == warm_peer else f" ({peer[0]})"
    text = f"{format_seconds(ours[measure])} / {format_seconds(peer[1][measure])}{name}"
    text += f": **{format_ratio(ratio)}**"
    targets = {"warm": workload["target"], **workload.get("process_targets", {})}
    if measure in targets:
        text += f" ({targets[measure]:g}×{', missed' * (ratio < targets[measure])})"
    return text


def format_row(name: str, workload: dict[str, Any]) -> list[str]:
    ours = workload["tools"][OURS]
    if "failed" in ours:
        return [f"`{name}`", f"failed: {ours['failed']}", *[""] * 5]
    peer_name, peer = find_fastest_peer(workload) or ("", {})
    failures = [f"{k}: {x['failed']}" for k, x in workload["tools"].items() if "failed" in x]
    peer_label = peer_name + (f" ({peer['note']})" if peer.get("note") else "")
    return [
        f"`{name}`: {workload['about']}" + (f" ({ours['note']})" if ours["note"] else ""),
        "; ".join(filter(None, [peer_label, *failures])),
        *(format_comparison(workload, measure, peer_name) for measure in MEASURES),
        " / ".join(format_megabytes(tool["peak_mb"]) for tool in (ours, peer) if tool),
        f"{peer['gap']:.1g}{', over' * (not peer['agrees'])}" if "gap" in peer else "-",
    ]


def format_table(results: dict[str, Any]) -> str:
    workloads = results["workloads"]
    header = ["Workload", "Fastest peer", *MEASURES.values(), "Memory", "Gap"]
    table = format_markdown(header, [format_row(*item) for item in workloads.items()])
    return f"{table}\n\n{format_environment(results['hardware'], workloads.values())}"


def format_environment(hardware: str, workloads: Iterable[dict[str, Any]] = ()) -> str:
    versions = {
        package: version
        for workload in workloads
        for tool in reversed(workload["tools"].values())
        for package, version in tool.get("versions", {}).items()
    }
    listed = ", ".join(f"{package} {version}" for package, version in sorted(versions.items()))
    return f"Measured on {hardware}" + (f", with {listed}." if listed else ".")


def format_failure(error: Exception) -> str:
    return "failed: " + " ".join(f"{type(error).__name__} {error}".split()).replace("|", "/")[:200]


def format_markdown(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def write_section(name: str, text: str) -> None:
    """Replace what stands between the page's two markers of this name."""
    page = DOCS / "benchmarks.md"
    marked = re.compile(rf"(<!-- {name} -->\n).*?(<!-- /{name} -->)", re.DOTALL)
    page.write_text(marked.sub(lambda found: f"{found[1]}{text}\n{found[2]}", page.read_text()))


def draw_chart(results: dict[str, Any], path: Path) -> None:
    """Draw the three ratios of each workload that has them all, unless one is extrapolated."""
    from jaxchoice.report.figures import create_panels

    ratios = {
        name: [compute_ratio(workload, measure) for measure in MEASURES]
        for name, workload in results["workloads"].items()
        if "second" in workload["tools"][OURS] and name not in EXTRAPOLATED
    }
    rows = sorted((x for x in ratios.items() if all(x[1])), key=lambda row: row[1][1])
    figure, (panel,) = create_panels()
    figure.set_size_inches(8, 1.4 + 0.5 * len(rows))
    for index, label in enumerate(MEASURES.values()):
        values = [row_ratios[index] for _, row_ratios in rows]
        offsets = [row_index + 0.28 * (1 - index) for row_index in range(len(rows))]
        bars = panel.barh(offsets, [x - 1 for x in values], 0.26, left=1, label=label)
        panel.bar_label(bars, [format_ratio(x) for x in values], padding=3, fontsize=8)
    panel.set_yticks(range(len(rows)), [name for name, _ in rows])
    panel.set(xscale="log", xlabel="Times faster than the fastest peer")
    panel.use_sticky_edges = False
    panel.margins(x=0.1, y=0.01)
    panel.xaxis.set_major_formatter("{x:g}×")
    panel.grid(axis="y", visible=False)
    panel.legend(loc="lower right")
    figure.savefig(path, dpi=110)
