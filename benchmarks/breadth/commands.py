"""The jobs as whole processes of the command line."""

import inspect
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import jaxchoice as jc
from benchmarks.breadth.jaxchoice import fit_model
from benchmarks.breadth.job import Job, Keys
from benchmarks.breadth.jobs import GROUPS, JOBS
from benchmarks.harness.workload import Workload

Rows: TypeAlias = dict[str, tuple[Workload, tuple[str, ...]]]
"""By name: the workload at its small size, and its peers."""

PREFIX = "command:"


def _format_toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f'"{key}" = {_format_toml(x)}' for key, x in value.items()) + "}"
    return (
        f"[{', '.join(map(_format_toml, value))}]" if isinstance(value, list) else json.dumps(value)
    )


def _get_file_stem(job: Job) -> str:
    return f"{job.sample_name}-{job.tasks}"


def _get_data_section(job: Job) -> dict[str, Any]:
    return {"file": f"{_get_file_stem(job)}.csv", **job.sample.keys}


class StudyFile:
    """Jobs of one layout. They share their files, and any fit that several of them study."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.data = _get_data_section(jobs[0])
        self.sections: dict[str, dict[str, Any]] = {"models": {}, "scenarios": {}, "studies": {}}
        for job in jobs:
            if job.function == "fit":
                self.sections["models"][job.name] = self._resolve_model(job.keys, job)
            else:
                keys = {"data": {}, **job.keys} if _takes_data(job) else job.keys
                self.sections["studies"][job.name] = self._resolve_keys(keys, job)

    def __str__(self) -> str:
        parts = {"data": self.data, **self.sections}
        return "".join(f"{name} = {_format_toml(keys)}\n" for name, keys in parts.items())

    def _resolve_model(self, keys: Keys, job: Job) -> dict[str, Any]:
        return self._resolve_keys({**keys, "data": {}}, job)

    def _resolve_keys(self, keys: Keys, job: Job) -> dict[str, Any]:
        return {key: self._resolve_value(key, value, job) for key, value in keys.items()}

    def _resolve_value(self, key: str, value: Any, job: Job) -> Any:
        """A model or a scenario moves to a section of its own, and leaves its name."""
        if key in ("models", "fits"):
            return [self._resolve_value(key[:-1], x, job) for x in value]
        if key in ("model", "fit", "restricted", "full", "params"):
            return self._add_section("models", self._resolve_model(value, job) | {"fit": False})
        if key in ("data", "against", "market"):
            if _get_data_section(job) == self.data:
                return self._add_section("scenarios", value) if value else "data"
            return self._add_section("scenarios", _get_data_section(job) | value)
        return value

    def _add_section(self, kind: str, keys: Keys) -> str:
        known = self.sections[kind]
        name = next((name for name in known if known[name] == keys), f"{kind}{len(known)}")
        known[name] = keys
        return name


def _takes_data(job: Job) -> bool:
    function = getattr(jc.Fit if job.public == "Fit" else jc, job.keys["type"])
    return "data" in inspect.signature(function).parameters


def build_run_workload(name: str, jobs: Sequence[Job]) -> Workload:
    """Its size is that of its largest file."""
    largest = max(job.tasks for job in jobs)
    files = {_get_file_stem(job): job for job in jobs}

    def frames(seed: int, size: int) -> dict[str, Any]:
        return {k: x.sample.frame(seed, x.tasks * size // largest) for k, x in files.items()}

    about = jobs[0].name if len(jobs) == 1 else f"{len(jobs)} jobs"
    spec = {"study": str(StudyFile(jobs))}
    return Workload(name, about, "run_command", frames, largest, spec, process=True, calls=1)


def _build_fit_row(job: Job) -> Rows:
    name = PREFIX + "fit"
    changes = {"kind": "command", "jaxchoice_kind": None, "about": job.name}
    workload = replace(job.build_workload(), name=name, process=True, calls=3, **changes)
    return {name: (workload, ("statsmodels",))}


def _build_predict_row(job: Job) -> Rows:
    def files(seed: int, size: int) -> dict[str, Any]:
        frame = job.sample.frame(seed, size)
        return {"tasks": frame, "fit": fit_model(frame, dict(job.build_workload().spec))[0]}

    name = PREFIX + "predict"
    kind = "predict_command"
    return {name: (Workload(name, job.name, kind, files, job.tasks, process=True, calls=3), ())}


def _build_run_rows(files: Mapping[str, Sequence[Job]]) -> Rows:
    return {
        PREFIX + name: (build_run_workload(PREFIX + name, jobs), ()) for name, jobs in files.items()
    }


def _group_jobs() -> dict[str, list[Job]]:
    """A study file holds data of one layout."""
    files = defaultdict(list)
    for group, jobs in GROUPS.items():
        for job in jobs:
            files[f"run-{group}-{job.sample.layout}"].append(job)
    return files


def build_grouped_rows() -> Rows:
    return (
        _build_fit_row(JOBS["Logit:wide"])
        | _build_predict_row(JOBS["Logit"])
        | _build_run_rows(_group_jobs())
    )


def build_single_job_rows() -> Rows:
    return _build_run_rows({job.name: [job] for jobs in GROUPS.values() for job in jobs})
