"""The efficiency and the diagnostics of a given design."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.arrays import Bools, Floats
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.data.observations import Observations
from jaxchoice.design.state import State
from jaxchoice.errors import ChoiceError, format_list, refuse_unknown_keywords
from jaxchoice.experiments.information import bind_tasks, compute_information, require_designable
from jaxchoice.experiments.priors import parse_priors
from jaxchoice.experiments.restrictions import (
    COMPARISONS,
    build_comparisons,
    find_dominance,
    list_comparable_pairs,
)
from jaxchoice.experiments.result import ExperimentalDesign
from jaxchoice.experiments.space import ID_COLUMNS, TaskSpace, build_choice_data
from jaxchoice.io.columns import Labels, is_missing
from jaxchoice.models.model import Model

CRITICAL_VALUE = 1.959963984540054
RANK_TOLERANCE = 1e-10


@refuse_unknown_keywords
def evaluate_design(
    model: Model, frame: Any, priors: Any = None, *, opt_out: Hashable | None = None
) -> ExperimentalDesign:
    """Compute the D-error of a design, and check its balance, overlap and dominance.

    Parameters
    ----------
    model : Model
        The model to be estimated.
    frame : table, path or ExperimentalDesign
        A row per alternative of each task, with `task`, the attributes and optionally
        `alternative` and `block`. Alternatives that are numbered 1, 2, … are unlabelled. Task
        numbers may restart in each block.
    priors : dict or Fit, optional
        As for `create_design`.
    opt_out : label, optional
        An alternative without attributes, which every task offers. By default, the alternative
        whose attributes are all missing, if any.

    Returns
    -------
    ExperimentalDesign

    Raises
    ------
    ChoiceError
        If a column is missing, or `priors` does not match the model.

    Examples
    --------
    >>> frame = pd.DataFrame({"task": [1, 1, 2, 2], "price": [1, 2, 2, 1]})
    >>> round(jc.evaluate_design(jc.Logit("price"), frame).d_error, 6)
    2.0
    """
    require_designable(model)
    rows = Observations(frame.frame if isinstance(frame, ExperimentalDesign) else frame)
    attributes = [name for name in model.list_used_columns(rows) if name not in ID_COLUMNS]
    attributes = list(map(rows.columns.resolve_name, attributes))
    frame = _read_frame(rows, attributes)
    if opt_out is None and attributes:
        is_empty = frame[attributes].isna().all(axis=1).groupby(frame["alternative"]).all()
        opt_out = is_empty.index[is_empty].tolist()[0] if is_empty.sum() == 1 else None
    return describe_design(model, frame, priors, opt_out)


def _read_frame(rows: Observations, attributes: list[str]) -> pd.DataFrame:
    """Return `rows` with `block`, `alternative` and a `task` that is unique across blocks."""
    frame = rows.frame.reset_index(drop=True)
    for name in attributes:  # A file's column with blank cells is still text.
        if not pd.api.types.is_numeric_dtype(frame[name]):
            values = rows.get_values(name)
            is_text = isinstance(values, Labels)
            frame[name] = frame[name].mask(is_missing(values)) if is_text else values
    if "task" not in frame or "person" in frame:
        raise ChoiceError(
            "A design has a column `task` and no column `person`, with a row for each alternative "
            f"of each task. Its columns are {format_list(frame.columns, 12)}."
        )
    if "block" not in frame:
        frame.insert(0, "block", 1)
    if frame[["block", "task"]].isna().any(axis=None):
        raise ChoiceError("The design has a missing `block` or `task`. Fill in every row.")
    tasks = frame.groupby(["block", "task"], sort=False)
    if "alternative" not in frame:
        frame.insert(2, "alternative", tasks.cumcount() + 1)
    if tasks.ngroups > frame["task"].nunique():
        frame["task"] = tasks.ngroup() + 1
    return frame


def describe_design(
    model: Model,
    frame: pd.DataFrame,
    priors: Any,
    opt_out: Hashable | None,
    state: State | None = None,
) -> ExperimentalDesign:
    """Evaluate a validated `frame`, with the levels in `state` or else its own."""
    bound_model = bind_tasks(model, build_choice_data(frame, opt_out), state)
    problem = bound_model.problem
    prior = parse_priors(priors, problem)
    points = prior.draw_points()
    information = compute_information(problem, np.vstack([prior.mean, points]))
    is_unidentified = _find_unidentified(information[0], problem.scale)
    parameters = pd.DataFrame({"prior": prior.mean}, [x.name for x in problem.free_parameters])
    d_error = np.inf
    parameters["std_error"] = np.nan
    if not is_unidentified.any():
        d_error = np.exp(-np.linalg.slogdet(information[1:])[1] / len(parameters)).mean()
        parameters["std_error"] = np.sqrt(np.linalg.inv(information[0]).diagonal())
    effects = prior.mean - np.array([x.null_value for x in problem.free_parameters], dtype=float)
    ratios = CRITICAL_VALUE * parameters["std_error"] / np.where(effects == 0, np.nan, effects)
    parameters["respondents"] = np.ceil(frame["block"].nunique() * ratios**2)
    rows = frame[frame["alternative"] != opt_out]
    used_columns = model.list_used_columns(bound_model.data)
    attributes = [name for name in frame if name in used_columns and name not in ID_COLUMNS]
    is_repeated = {x: rows.duplicated(["task", x]) & rows[x].notna() for x in attributes}
    overlap = pd.DataFrame(is_repeated, rows.index).groupby(rows["task"]).any().mean()
    return ExperimentalDesign(
        frame=frame,
        d_error=float(d_error),
        parameters=parameters,
        balance=_tabulate_balance(rows[attributes]),
        overlap=overlap.rename("share of tasks"),
        dominated=_tabulate_dominance(model, bound_model, rows, attributes, prior.mean, opt_out),
        unidentified=parameters.index[is_unidentified].tolist(),
        opt_out=opt_out,
        draw_count=len(points),
    )


def _find_unidentified(information: Floats, scale: Floats) -> Bools:
    """Return the parameters (K,) that have a component in the null space of `information`."""
    diagonal = information.diagonal()
    deviations = np.where(diagonal > (RANK_TOLERANCE * scale) ** 2, np.sqrt(diagonal), np.inf)
    values, vectors = np.linalg.eigh(information / np.outer(deviations, deviations))
    return np.asarray((abs(vectors[:, values < RANK_TOLERANCE]) > 1e-4).any(axis=1))


def _tabulate_balance(attributes: pd.DataFrame) -> pd.DataFrame:
    """Count each level of each attribute."""
    rows = [
        (
            name,
            f"{level:.10g}" if isinstance(level, float) else str(level),
            count,
            count / x.count(),
        )
        for name, x in attributes.items()
        for level, count in x.value_counts().sort_index().items()
    ]
    table = pd.DataFrame(rows, columns=["attribute", "level", "count", "share"])
    return table.set_index(["attribute", "level"])


def _tabulate_dominance(
    model: Model,
    bound_model: BoundModel,
    rows: pd.DataFrame,
    attributes: list[str],
    point: Floats,
    opt_out: Hashable | None,
) -> pd.DataFrame:
    """List the alternatives that are identical to, or dominated by, another of their task."""
    records = []
    if attributes and bound_model.state["alternatives"] is None:
        codes, levels = zip(*(pd.factorize(rows[name]) for name in attributes), strict=True)
        # Only the attributes distinguish these alternatives, so any two labels stand for a pair.
        labels = rows["alternative"].drop_duplicates().tolist()[:2]
        labels = labels if bound_model.data.layout.get("alternative") else [1, 2][: len(labels)]
        space = TaskSpace(labels, attributes, [x.tolist() for x in levels] * len(labels), opt_out)
        if list_comparable_pairs(space, bound_model):
            lookup = build_comparisons(model, space, bound_model, point)[COMPARISONS]
            ids = rows[["task", "alternative"]].assign(row=range(len(rows)))
            pairs = ids.merge(ids, on="task").query("row_x != row_y")
            level_indices = np.vstack([np.array(codes)[:, pairs[x]] for x in ("row_x", "row_y")])
            is_dominated, _ = find_dominance(lookup.read_values(level_indices))
            records = pairs[is_dominated[0]].drop(columns=["row_x", "row_y"]).to_numpy().tolist()
    return pd.DataFrame(records, columns=["task", "alternative", "dominated_by"])
