"""Time jaxchoice beside its peers: `python -m benchmarks [WORKLOAD ...]`."""

from benchmarks.harness import arguments, publish
from benchmarks.harness.comparison import compare_tools
from benchmarks.harness.tools import OURS, list_tools
from benchmarks.harness.workload import collect_workloads


def main() -> None:
    parser = arguments.create_peer_parser(__doc__)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--slow", action="store_true", help="also peers that take minutes")
    options = arguments.parse_options(parser)
    results = {"hardware": publish.describe_hardware(options.device), "workloads": {}}
    for name, workload in collect_workloads().items():
        if options.is_selected(name) and (options.device == "gpu" or not workload.gpu_only):
            tools = [
                tool
                for tool in list_tools()
                if tool.supports_kind(workload.kind)
                and (options.slow or tool.name not in workload.slow)
                and (tool.name == OURS or options.is_peer_selected(tool.name))
            ]
            settings = {"timeout": options.timeout, "device": options.device}
            results["workloads"][name] = compare_tools(
                workload.with_scale(options.scale),
                tools,
                install=not options.no_install,
                **settings,
            )
    print(publish.format_table(results))
    results = publish.write_results(
        options.device, results, collect_workloads(), publish=options.publish
    )
    if options.publish:
        publish.write_section(options.device, publish.format_table(results))
        if options.device == "cpu":
            publish.draw_chart(results, publish.DOCS / "images" / "benchmarks.png")


main()
