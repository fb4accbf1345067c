"""Every family, study and analysis at two sizes: `python -m benchmarks.breadth [NAME ...]`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.breadth import commands, report
from benchmarks.breadth.jobs import JOBS
from benchmarks.harness import arguments, publish
from benchmarks.harness.comparison import compare_tools
from benchmarks.harness.tools import Tool, list_tools
from benchmarks.harness.workload import Workload, scale_count

JAXCHOICE_TOOL = Tool(Path(__file__).with_name("jaxchoice.py"))


def compare_at_both_sizes(
    workload: Workload, peers: tuple[str, ...], options: arguments.Options
) -> dict[str, Any]:
    selected_tools = [
        tool for tool in list_tools() if tool.name in peers and options.is_peer_selected(tool.name)
    ]
    settings = {"install": not options.no_install, "timeout": options.timeout, "device": "cpu"}
    small = scale_count(workload.size, options.scale, 240)
    sizes = {"small": small, "large": report.GROWTH * small}
    row = {"tasks": small}
    for label, size in sizes.items():
        name = f"{workload.name}-{size}".replace(":", "-").replace(".", "-")
        row[label] = compare_tools(
            replace(workload, name=name, size=size), [JAXCHOICE_TOOL, *selected_tools], **settings
        )
    return row


def main() -> None:
    parser = arguments.create_peer_parser(__doc__)
    parser.add_argument("--each", action="store_true", help="a study file a job, and nothing else")
    options = arguments.parse_options(parser)
    if options.each and options.publish:
        parser.error("--each is not published; leave out one of them")
    rows = {name: (job.build_workload(), job.peers.names) for name, job in JOBS.items()}
    rows = (
        commands.build_single_job_rows() if options.each else rows | commands.build_grouped_rows()
    )
    results: dict[str, Any] = {"hardware": publish.describe_hardware("cpu"), "workloads": {}}
    for name in filter(options.is_selected, rows):
        results["workloads"][name] = compare_at_both_sizes(*rows[name], options)
    print(report.format_tables(results))
    results = publish.write_results("breadth", results, rows, publish=options.publish)
    if options.publish:
        publish.write_section("breadth", report.format_tables(results))


if __name__ == "__main__":
    main()
