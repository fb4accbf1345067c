"""Results as text, as strict JSON, and as files."""

import json
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import jaxchoice as jc
from jaxchoice.errors import ChoiceError, require_option
from jaxchoice.report.cells import has_row_labels
from jaxchoice.report.summary import Summary
from jaxchoice.report.writing import open_atomic, require_suffix
from jaxchoice.results.result import Result

EXPORT_METHODS = {
    ".csv": "to_csv",
    ".md": "to_markdown",
    ".tex": "to_latex",
    ".html": "to_html",
    ".xlsx": "to_excel",
    ".docx": "to_docx",
    ".parquet": "to_parquet",
}
PLOT_SUFFIXES = (".png", ".svg", ".pdf")
FORMATS_BY_KEY = {"report": "HTML", "save": "jaxchoice"}
MAX_PRINTED_ROWS = 200
"""A longer table is printed as its descriptive statistics."""


def require_writable(path: Path, key: str, input_paths: Iterable[Path] = ()) -> None:
    """Raise, before a long run starts, if the output `key` cannot be written to `path`."""
    if any(path.exists() and x.exists() and path.samefile(x) for x in input_paths):
        raise ChoiceError(f"The {key} file {str(path)!r} is also an input. Give another name.")
    if key == "export":
        require_option("The export's suffix", path.suffix, [*EXPORT_METHODS, *PLOT_SUFFIXES])
    if key in FORMATS_BY_KEY:
        require_suffix(path, FORMATS_BY_KEY[key])
    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise ChoiceError(
            f"Cannot write the {key} file {str(path)!r}. "
            "Name a file in a directory that exists and is writable."
        )


def write_result(result: Any, path: Path, key: str) -> None:
    """Write `result` to `path`; `key` is "save" or "export"."""
    if key == "export" and path.suffix in PLOT_SUFFIXES:
        _write_plot(result, path)
        return
    if hasattr(result, "savefig"):
        raise ChoiceError(f"A plot cannot be written as {path.name!r}. Export it as .png or .pdf.")
    method = "save" if key == "save" else EXPORT_METHODS[path.suffix]
    if method != "to_parquet" and not isinstance(result, Result):
        result = summarize_result(result, all_rows=True)
    if not hasattr(result, method):
        raise ChoiceError(f"This result cannot be written as {path.name!r}. Export it as .csv.")
    getattr(result, method)(path)


def _write_plot(result: Any, path: Path) -> None:
    """Write a figure, or the plot of a result, in the format of the suffix of `path`."""
    figure = result.plot() if isinstance(result, Result) and hasattr(result, "plot") else result
    if not hasattr(figure, "savefig"):
        raise ChoiceError(f"This result has no plot to write as {path.name!r}. Export it as .csv.")
    with open_atomic(path) as file:
        figure.savefig(file, format=path.suffix[1:], dpi=150)


def summarize_result(result: Any, *, all_rows: bool = False) -> Summary:
    """Return the summary of a result, a pandas object or a scalar."""
    if isinstance(result, pd.DataFrame | pd.Series):
        frame = pd.DataFrame(result)
        is_short = all_rows or len(frame) <= MAX_PRINTED_ROWS
        return Summary("", tables={"": frame if is_short else frame.describe()})
    if hasattr(result, "savefig"):
        return Summary("", notes=["A plot, which `export` or `report` writes."])
    summary: Summary = result.summary() if hasattr(result, "summary") else Summary(str(result))
    return summary


def build_record(result: Any) -> dict[str, Any]:
    """Return the `--json` object: a fit's attributes by name, or another result's summary."""
    if not isinstance(result, jc.Fit):
        summary = summarize_result(result, all_rows=True)
        return {"facts": summary.facts, "tables": summary.tables, "notes": summary.notes}
    names = ("params", "std_errors", "p_values", "loglik", "hit_rate", "accuracy", "status", "n")
    optional = ["accuracy_bound"] if np.isfinite(result.accuracy_bound) else []
    diverging = result.params[np.isinf(result.params)]
    return {name: getattr(result, name) for name in (*names, *optional)} | {
        "dropped": result.facts.get("dropped", 0),
        "runaway": {name: f"{value:+}" for name, value in diverging.items()},
    }


def format_json(content: Any) -> str:
    """Return `content` as indented, strict JSON."""
    return json.dumps(_to_json_value(content), indent=2, allow_nan=False) + "\n"


def _to_json_value(value: Any) -> Any:
    """Convert NaN and infinity to None, and a frame to a list of rows."""
    if isinstance(value, pd.DataFrame):
        value = value.reset_index(drop=not has_row_labels(value), allow_duplicates=True)
        value = [dict(zip(value.columns, row, strict=True)) for row in value.itertuples(False)]
    if isinstance(value, Mapping | pd.Series):
        return {str(name): _to_json_value(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)
