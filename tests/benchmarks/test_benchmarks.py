"""The benchmark harness, on tiny data and with no real peer."""

import json
import math

import pytest

import jaxchoice as jc
from benchmarks.breadth import commands, report
from benchmarks.breadth import jaxchoice as jaxchoice_tool
from benchmarks.breadth.__main__ import JAXCHOICE_TOOL
from benchmarks.breadth.jobs import JOBS
from benchmarks.harness import comparison, publish
from benchmarks.harness.files import write_frame
from benchmarks.harness.tools import OURS, Tool, list_tools
from benchmarks.harness.workload import collect_workloads
from benchmarks.scaling import Line
from jaxchoice.cli import main

PEER = """
import numpy as np

VERSIONS = ["numpy"]

def prepare_linear(frame, spec):
    x = frame[spec["variables"]].assign(Intercept=1)
    return lambda: {{"params": dict(zip(x, np.linalg.lstsq(x, frame["y"])[0] + {shift}))}}
"""


def test_every_workload_has_our_side_and_a_peer():
    ours, *peers = list_tools()
    for name, workload in collect_workloads().items():
        assert ours.supports_kind(workload.kind), name
        assert any(peer.supports_kind(workload.kind) for peer in peers), name


def test_peers_are_timed_and_a_wrong_or_broken_one_is_exposed(tmp_path):
    shifts = {"right": "0", "wrong": "0.01", "broken": "1 / 0"}
    for name, shift in shifts.items():
        (tmp_path / f"{name}.py").write_text(PEER.format(shift=shift))
    tools = [list_tools()[0], *(Tool(tmp_path / f"{name}.py") for name in shifts)]
    workload = collect_workloads()["linear"].with_scale(0.001)
    result = comparison.compare_tools(workload, tools, install=False, timeout=600, device="cpu")
    found = result["tools"]
    assert found[OURS].keys() >= {"warm", "first", "whole", "second"}
    assert (found["right"]["agrees"], found["wrong"]["agrees"]) == (True, False)
    assert "ZeroDivisionError" in found["broken"]["failed"]
    found[OURS]["warm"] = 2
    found["right"]["warm"] = 3
    found["wrong"]["warm"] = 1
    row = publish.format_table({"hardware": "", "workloads": {"linear": result}}).splitlines()[2]
    assert "| wrong; broken: ZeroDivisionError" in row
    assert "| 2 s / 1 s: **0.5×** (1×, missed) |" in row
    assert row.endswith(", over |")


@pytest.mark.parametrize("theirs", [{"a": 1, "b": math.nan}, {"a": 1, "unknown": 2}])
def test_a_missing_estimate_never_agrees(theirs):
    ours = {"params": {"a": 1, "b": 2}, "errors": {"a": 1, "b": 1}}
    assert comparison.compute_gap(theirs, ours) == math.inf


def test_publishing_replaces_one_section(tmp_path, monkeypatch):
    page = (publish.DOCS / "benchmarks.md").read_text()
    (tmp_path / "benchmarks.md").write_text(page)
    monkeypatch.setattr(publish, "DOCS", tmp_path)
    for name in ("cpu", "gpu", "scaling", "breadth"):
        publish.write_section(name, "stale")
        publish.write_section(name, f"new {name}")
    written = (tmp_path / "benchmarks.md").read_text()
    assert written.count("-->\nnew ") == 4
    assert "stale" not in written
    assert written.endswith(page.split("<!-- /breadth -->")[1])


def test_publishing_some_rows_keeps_the_others(tmp_path, monkeypatch):
    monkeypatch.setattr(publish, "ROOT", tmp_path)

    def publish_rows(hardware, **rows):
        publish.write_results("x", {"hardware": hardware, "workloads": rows}, "abc", publish=True)
        return list(json.loads((tmp_path / "results" / "x.json").read_text())["workloads"].items())

    publish_rows("one", b=1, c=1, retired=1)
    assert publish_rows("one", c=2, a=2) == [("a", 2), ("b", 1), ("c", 2)]
    assert publish_rows("another", b=3) == [("b", 3)]


def test_a_missed_target_is_marked():
    assert Line("", 1.6, "×", minimum=1.7).format_cells()[2] == "at least 1.7×, missed"
    assert Line("", 1.6, "×", maximum=1.7).format_cells()[2] == "at most 1.7×"


@pytest.mark.parametrize(
    ("ours", "peer", "expected"),
    [
        ({}, {}, []),
        ({}, {"warm": 30}, ["under 2×"]),
        ({"warm": 400, "added_mb": 8000}, {}, ["slower", "time grows", "memory grows"]),
        ({}, {"agrees": False, "gap": 0.2}, ["peer differs by 0.2"]),
        ({"failed": "killed"}, {}, ["jaxchoice failed: killed"]),
    ],
)
def test_slow_rows_and_fast_growth_are_flagged(ours, peer, expected):
    small = {OURS: {"warm": 1, "added_mb": 20}, "peer": {"warm": 5}}
    large = {OURS: {"warm": 20, "added_mb": 400} | ours, "peer": {"warm": 100} | peer}
    assert report.list_flags({"small": {"tools": small}, "large": {"tools": large}}) == expected


def test_breadth_covers_everything_that_is_exported():
    errors = {"ChoiceError", "ChoiceWarning"}
    for_authors = {"Capability", "ChoiceModel", "Family", "Parameter", "Piece"}
    options = {"Blend", "ElasticNet", "Rival"}
    exported = {name for name in jc.__all__ if callable(getattr(jc, name))}
    assert exported - {job.public for job in JOBS.values()} == errors | for_authors | options


def test_every_job_has_our_side_and_the_peers_that_it_names():
    tools = {tool.name: tool for tool in list_tools()}
    for job in JOBS.values():
        assert JAXCHOICE_TOOL.supports_kind(job.function), job.name
        assert all(tools[name].supports_kind(job.peers.kind) for name in job.peers.names), job.name


def test_a_study_file_does_what_its_jobs_do_in_python(tmp_path, capsys):
    jobs = [JOBS["Logit"], JOBS["Logit:scale"], JOBS["shares"]]
    workload = commands.build_run_workload("both", jobs)
    folder = write_frame(workload.frame(0, 300), tmp_path / "files")
    (folder / "study.toml").write_text(workload.spec["study"])
    main(["run", str(folder / "study.toml"), "--json"])
    printed = json.loads(capsys.readouterr().out)
    assert list(printed) == [job.name for job in jobs]
    for job in jobs[:2]:
        answer = jaxchoice_tool.prepare_fit(job.sample.frame(0, 300), job.build_workload().spec)()
        assert printed[job.name]["params"] == pytest.approx(answer["params"])
