"""Tables and files, with no model."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from benchmarks.harness.files import get_scratch_path, write_frame

VERSIONS = ["pandas"]


def prepare_crosstab(frame: pd.DataFrame, spec: dict[str, Any]) -> Callable[[], dict[str, Any]]:
    """By grouping, which `pd.crosstab` would wrap in a pivot table."""

    def run_once() -> dict[str, Any]:
        counts = frame.groupby(["region", "choice"]).size().unstack(fill_value=0)
        return {"params": counts.div(counts.sum(axis=1), axis=0).iloc[0].to_dict()}

    return run_once


def prepare_read(frame: pd.DataFrame, spec: dict[str, Any]) -> Callable[[], dict[str, Any]]:
    path = write_frame(frame, get_scratch_path(spec["format"]))
    reader = getattr(pd, f"read_{spec['format']}")
    return lambda: {"params": reader(path, engine="pyarrow").iloc[0].to_dict()}
