"""A data set whose outcomes are drawn from a fit."""

from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.analysis.checks import bind_full_choice_sets
from jaxchoice.arrays import AnyArray
from jaxchoice.core.array_keys import INDICATORS
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.data.choices import ChoiceData
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.saved_layout import OUTCOME_KEYWORDS
from jaxchoice.data.table import as_table
from jaxchoice.errors import ChoiceError, require_count
from jaxchoice.io.columns import to_key
from jaxchoice.io.file_options import FileOptions
from jaxchoice.results.fit import Fit
from jaxchoice.results.inputs import convert_input
from jaxchoice.studies.simulation import Simulator, expand_frequencies

_KEYWORD_BY_ARRAY = {"chosen": "choice", "chosen_set": "choice", "rank": "rank", "worst": "worst"}


def simulate_data(fit: Fit, data: Any, seed: int, device: str | None) -> Dataset:
    """Implement `Fit.simulate`, which documents the parameters."""
    require_count("seed", seed, minimum=0)
    if fit.model.uses_history:
        raise ChoiceError(
            "The utility reads earlier choices, which a simulation would change. Simulate a model "
            "without last_choice() and loyalty()."
        )
    tasks = convert_input(fit, data, with_outcome=False)
    bound_model, point = bind_full_choice_sets(fit, expand_frequencies(tasks), counted=False)
    if bound_model.problem.kernel.family.has_quantities:
        raise ChoiceError("fit.simulate draws no quantities. For those, use jc.monte_carlo.")
    if INDICATORS in bound_model.problem.arrays:
        raise ChoiceError("fit.simulate draws no answers to indicators, so it takes no Hybrid.")
    fit.model.require_valid_point(bound_model, point)
    drawn = Simulator.create(bound_model, seed, device)(point, np.zeros(1, dtype=int))
    arrays = {name: bound_model.unit_map.to_task_order(x[0]) for name, x in drawn.items()}
    result = bound_model.data
    if isinstance(result, ChoiceData):
        result = _write_choices(fit, result, arrays)
    else:
        columns = _build_outcome_columns(fit, bound_model, arrays)
        frame = _select_task_rows(result).assign(**columns)
        derived = {name: x for name, x in result.derived.items() if name not in columns}
        result = _replace_table(result, frame).replace_fields(derived=derived, rows=None)
    return result.replace_fields(simulated=True)


def _select_task_rows(data: Dataset) -> pd.DataFrame:
    """Return the table's row of each task, for data with one row a task."""
    frame = data.table.to_frame()
    if data.table.index is not None:
        frame.index = data.table.index.set_names([None] * data.table.index.nlevels)
    frame = frame if data.rows is None else frame.iloc[data.rows]
    is_expanded = data.rows is not None and len(np.unique(data.rows)) < len(data.rows)
    return frame.reset_index(drop=True) if is_expanded else frame


def _replace_table(data: Dataset, frame: pd.DataFrame) -> Dataset:
    """Return `data` over `frame`, in which every task has the frequency 1."""
    options = dict(data.sample_options)
    if (frequency := options.pop("frequency", None)) in frame:
        frame = frame.assign(**{str(frequency): 1})
    categorical = data.layout.get("categorical", [])
    table = as_table(frame, FileOptions()).declare_categories(
        [categorical] if isinstance(categorical, str) else categorical
    )
    return data.replace_fields(table=table, sample_options=options)


def _write_choices(fit: Fit, data: ChoiceData, arrays: dict[str, AnyArray]) -> Dataset:
    """Return `data` with the drawn outcome arrays, which its table also holds."""
    layout: dict[str, Any] = dict(data.layout)
    names = fit.facts.get("data", {}) | layout
    stale_columns = [layout.pop(key) for key in OUTCOME_KEYWORDS if key in layout]
    rows = data.rows
    if rows is not None and rows.ndim == 2:
        frame, rows = _build_long_frame(data, rows, arrays, names, layout)
    else:
        code_by_key = {to_key(x): code for code, x in layout["alternatives"].items()}
        codes = [code_by_key.get(to_key(x), to_key(x)) for x in data.alternatives]
        is_integer = all(code.isdecimal() for code in codes)
        chosen = pd.Index([*map(int, codes)] if is_integer else codes)[arrays["chosen"].argmax(0)]
        layout["choice"] = _choose_column_name(names, "choice")
        frame = _select_task_rows(data).assign(**{layout["choice"]: chosen})
        rows = None
    current_columns = [layout[key] for key in OUTCOME_KEYWORDS if key in layout]
    stale_names = [x for item in stale_columns for x in np.ravel(item) if x not in current_columns]
    derived = {name: x for name, x in data.derived.items() if name != data.alternative}
    result = _replace_table(data, frame.drop(columns=stale_names, errors="ignore"))
    return result.replace_fields(rows=rows, outcome=arrays, layout=layout, derived=derived)


def _choose_column_name(layout: dict[str, Any], keyword: str) -> str:
    """Return the name of the outcome's column in `layout` if it is one, or else `keyword`."""
    name = layout.get(keyword)
    return name if isinstance(name, str) and name.replace(".", "_").isidentifier() else keyword


def _build_long_frame(
    data: ChoiceData,
    rows: AnyArray,
    arrays: dict[str, AnyArray],
    names: dict[str, Any],
    layout: dict[str, Any],
) -> tuple[pd.DataFrame, AnyArray]:
    """Return one row for each cell that has one, and the cells' new rows. Updates `layout`."""
    task_indices, slots = np.nonzero(rows.T >= 0)
    source_rows = rows[slots, task_indices]
    if len(np.unique(source_rows)) == len(source_rows):
        order = source_rows.argsort()
        task_indices = task_indices[order]
        slots = slots[order]
    frame = data.table.to_frame().iloc[rows[slots, task_indices]].reset_index(drop=True)
    task_columns = np.ravel(layout.get("task", []))
    if len(task_columns) and data.tasks.names == [None]:  # The frequencies were expanded.
        frame[task_columns[-1]] = task_indices
    if "alternative" in layout:
        frame[layout["alternative"]] = pd.Index(data.alternatives)[data.codes[slots, task_indices]]
    for name, cells in arrays.items():
        if name != "chosen" or arrays.keys().isdisjoint({"rank", "chosen_set"}):
            keyword = _KEYWORD_BY_ARRAY[name]
            layout[keyword] = _choose_column_name(names, keyword)
            values = cells[slots, task_indices].astype(int)
            frame[layout[keyword]] = np.where(values, values, np.nan) if name == "rank" else values
    new_rows = np.full(rows.shape, -1)
    new_rows[slots, task_indices] = np.arange(len(frame))
    return frame, new_rows


def _build_outcome_columns(
    fit: Fit, bound_model: BoundModel, arrays: dict[str, AnyArray]
) -> dict[str, Any]:
    """Return the drawn outcome of a regression, and a duration's event, by column name."""
    outcomes = bound_model.outcomes
    expression = str(fit.model.outcome_expression)
    if outcomes is None:
        columns = {expression: arrays["outcome"]}
    else:
        columns = {expression: pd.Index(outcomes.labels)[arrays["chosen"].argmax(axis=0)]}
    if "event" in arrays and (event := getattr(fit.model.base_model, "event", None)):
        columns[event] = arrays["event"].astype(int)
    by_name = {}
    for text, values in columns.items():
        if (name := getattr(bound_model.data.parse_expression(text), "name", None)) is None:
            raise ChoiceError(
                f"The outcome {text!r} is an expression, so no column can hold its draws. Compute "
                "it with data.assign(...), and name that column in the model."
            )
        by_name[name] = values
    return by_name
