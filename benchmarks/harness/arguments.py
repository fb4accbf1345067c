"""The options that every benchmark takes."""

import argparse
from fnmatch import fnmatch


class Options(argparse.Namespace):
    def is_selected(self, name: str) -> bool:
        return any(fnmatch(name, pattern) for pattern in self.patterns)

    def is_peer_selected(self, peer: str) -> bool:
        return self.peers is None or peer in self.peers


def create_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "patterns", nargs="*", default=["*"], help="what to run; * matches anything"
    )
    parser.add_argument("--scale", type=float, default=1, help="shrink the data, for a smoke test")
    parser.add_argument("--publish", action="store_true", help="write the results into the manual")
    return parser


def create_peer_parser(description: str | None) -> argparse.ArgumentParser:
    parser = create_parser(description)
    parser.add_argument("--peers", nargs="*", help="only these; none if the list is empty")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for each process")
    parser.add_argument("--no-install", action="store_true", help="use the peers at hand")
    return parser


def parse_options(parser: argparse.ArgumentParser) -> Options:
    options = parser.parse_args(namespace=Options())
    if options.publish and options.scale != 1:
        parser.error("--publish is for full-size runs; leave out --scale")
    return options
