"""A row of the benchmark, written as a study file would have it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from benchmarks.breadth.samples import ATTRIBUTES, SAMPLES, VARIABLES, Sample
from benchmarks.harness.workload import Workload

Keys: TypeAlias = Mapping[str, Any]

SMALL = 5_000


@dataclass(frozen=True)
class Peers:
    kind: str = ""
    """Their function, in each of these files of `tools/`."""
    names: tuple[str, ...] = ()
    spec: Keys = field(default_factory=dict)
    tolerance: float | None = 0.001


def declare_peers(kind: str, *names: str, tolerance: float | None = 0.001, **spec: Any) -> Peers:
    return Peers(kind, names, spec, tolerance)


@dataclass(frozen=True)
class Job:
    name: str
    """The public name that it times, and after a colon any variant."""
    sample_name: str
    """Its sample."""
    keys: Keys
    """Of a model or a study, with keys again in place of the name of a model or a scenario."""
    peers: Peers = Peers()
    tasks: int = SMALL
    function: str = "fit"
    """Of `jaxchoice.py` here. The command line has `fit` and `study` too."""

    @property
    def public(self) -> str:
        return re.split("[.:]", self.name)[0]

    @property
    def sample(self) -> Sample:
        return SAMPLES[self.sample_name]

    def build_workload(self) -> Workload:
        """At the small size."""
        spec = {"attributes": ATTRIBUTES, "variables": VARIABLES, **self.peers.spec}
        return Workload(
            self.name,
            "",
            self.peers.kind,
            self.sample.frame,
            self.tasks,
            spec | {"keys": self.keys, "data": self.sample.keys},
            tolerance=self.peers.tolerance,
            jaxchoice_kind=self.function,
            calls=5,
        )


def declare_fit(
    name: str, on: str, keys: Keys, peers: Peers | None = None, tasks: int = SMALL
) -> Job:
    """The family is the row's name, unless the keys say otherwise."""
    return Job(name, on, {"type": name.partition(":")[0], **keys}, peers or Peers(), tasks)


def declare_study(
    name: str, on: str, peers: Peers | None = None, tasks: int = SMALL, **keys: Any
) -> Job:
    kind = name.partition(":")[0].removeprefix("Fit.")
    return Job(name, on, {"type": kind, **keys}, peers or Peers(), tasks, "study")


def declare_call(name: str, on: str, function: str, keys: Keys, peers: Peers | None = None) -> Job:
    """What a study file cannot say."""
    return Job(name, on, keys, peers or Peers(), function=function)
