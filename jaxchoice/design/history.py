"""Panel variables: `last_choice()` and `loyalty()`, from a person's earlier tasks alone.

They become columns of the data before a model drops any task. Where the smoothing constant
is a parameter, the columns hold the history itself: a bit for each earlier task.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.arrays import AnyArray, Bools, Ints
from jaxchoice.data.choices import ChoiceData
from jaxchoice.data.chronology import find_previous_tasks
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.expression import Call, Constant, Name, Node, Parameter, walk_tree
from jaxchoice.errors import ChoiceError

HISTORY_FUNCTIONS = ("last_choice", "loyalty")
SMOOTHED_LOYALTY = "<smoothed>"
"""The internal function for loyalty with estimated smoothing. The parser cannot produce it."""
DEFAULT_SMOOTHING = 0.8
BITS_PER_WORD = 32
MAX_LAGS = 1_024


@dataclass(frozen=True)
class HistoryTerm:
    """The arguments of one `last_choice()` or `loyalty()` call; the former has smoothing 0."""

    attribute: str | None
    smoothing: float | Parameter
    initial: int

    @classmethod
    def from_call(cls, call: Call) -> "HistoryTerm":
        """Validate the arguments of `call` and return its term."""
        options = dict(call.keywords)
        is_loyalty = call.function == "loyalty"
        smoothing = (
            options.pop("smoothing", Constant(DEFAULT_SMOOTHING)) if is_loyalty else Constant(0.0)
        )
        initial = options.pop("initial", Constant(0.0))
        match call.arguments, smoothing, initial:
            case ([] | [Name()], Parameter() | Constant(float()), Constant(float(task_count))) if (
                not options and task_count.is_integer()
            ):
                value = smoothing if isinstance(smoothing, Parameter) else float(smoothing.value)
                if isinstance(value, Parameter) or value < 1:
                    names = [x.name for x in call.arguments if isinstance(x, Name)]
                    return cls(names[0] if names else None, value, int(task_count))
        raise ChoiceError(
            "Write last_choice(column, initial=1) or loyalty(column, smoothing=0.8, initial=1), "
            "where each argument is optional. `smoothing` is a parameter or a number from 0 to "
            "below 1, and `initial` a whole number of tasks."
        )

    def get_column_name(self, word: int = 0) -> str:
        """Return the name of the derived column; `word` indexes the 32-bit words of a history."""
        if isinstance(self.smoothing, Parameter):
            return f"history({self.attribute or ''})[{word}]"
        return f"loyalty({self.attribute or ''})[smoothing {self.smoothing}]"


def find_history_terms(nodes: Iterable[Node]) -> list[HistoryTerm]:
    """List the distinct history terms in `nodes`."""
    calls = (part for node in nodes for part in walk_tree(node) if isinstance(part, Call))
    return list(
        dict.fromkeys(HistoryTerm.from_call(x) for x in calls if x.function in HISTORY_FUNCTIONS)
    )


def resolve_history_calls(node: Node, data: Dataset) -> Node:
    """Replace history calls by the columns that `add_history_columns` adds."""
    if not isinstance(node, Call) or not isinstance(data, ChoiceData):
        return node
    if node.function not in HISTORY_FUNCTIONS:
        return replace(
            node, arguments=tuple(resolve_history_calls(x, data) for x in node.arguments)
        )
    history = HistoryTerm.from_call(node)
    if not isinstance(history.smoothing, Parameter):
        return Name(history.get_column_name())
    words = map(history.get_column_name, range(MAX_LAGS // BITS_PER_WORD))
    return Call(
        SMOOTHED_LOYALTY, (history.smoothing, *(Name(x) for x in words if x in data.derived))
    )


def compute_smoothed_loyalty(array_module: Any, smoothing: Any, *words: Any) -> Any:
    """Return (1 − s) · Σ s^k over the lags k, from 0, whose bit is set in `words`."""
    weights = (1 - smoothing) * smoothing ** array_module.arange(1.0 * BITS_PER_WORD * len(words))
    bits = [
        (
            word.astype(array_module.uint32)[..., None]
            >> array_module.arange(BITS_PER_WORD, dtype=array_module.uint32)
        )
        for word in words
    ]
    return (array_module.concatenate(bits, axis=-1) & 1).astype(weights.dtype) @ weights


def add_history_columns(data: ChoiceData, terms: list[HistoryTerm]) -> ChoiceData:
    """Add the columns of `terms`, and set the frequency of each person's initial tasks to 0."""
    if all(history.get_column_name() in data.derived for history in terms):
        return data
    _require_panel(data)
    assert data.sample.person is not None
    previous = find_previous_tasks(data)
    chronology = data.chronology
    occasion_index = np.empty(len(data), dtype=np.intp)
    occasion_index[chronology] = (
        pd.Series(chronology).groupby(data.sample.person.codes[chronology]).cumcount()
    )
    columns: dict[str, AnyArray] = {}
    for history in terms:
        columns |= _compute_history_columns(history, data, previous, int(occasion_index.max()))
    sample = data.sample
    initial = max(history.initial for history in terms)
    if initial:
        sample = replace(sample, frequency=sample.frequencies * (occasion_index >= initial))
    return data.with_columns(columns).replace_fields(sample=sample)


def _require_panel(data: ChoiceData) -> None:
    """Raise unless each task is one observed choice by a known person."""
    chosen = data.outcome.get("chosen")
    if data.sample.person is None:
        requirement = "to know whose tasks they are. Give the data `person`"
    elif chosen is None or chosen.dtype != bool:
        requirement = (
            "the choices made, which `withdraw` removes. Give the data `choice`; a task's own "
            "never enters its prediction"
        )
    elif "count" in data.layout:
        requirement = (
            "each task to be one occasion, and `count` gives totals. Give the data `choice`"
        )
    elif (data.sample.frequencies > 1).any():
        requirement = "each task to be one occasion. Pass a `frequency` above 1 as `weight`"
    else:
        return
    raise ChoiceError(f"last_choice() and loyalty() need {requirement}.")


def _compute_history_columns(
    history: HistoryTerm, data: ChoiceData, previous: Ints, lag_count: int
) -> dict[str, AnyArray]:
    """Return the derived columns (slots, tasks) of one term, by name."""
    if history.attribute is None and not data.is_labelled:
        raise ChoiceError(
            "Without `alternative`, no alternative is the same in two tasks. Name the column to "
            "compare, as in last_choice(brand), or build the data with `alternative`."
        )
    codes = data.codes if history.attribute is None else data.get_labels(history.attribute).codes
    codes = np.broadcast_to(codes, data.available.shape)
    matches = islice(_iterate_lag_matches(codes, data.outcome["chosen"], previous), lag_count)
    values = np.where((codes < 0) & data.cell_mask, np.nan, 0.0)
    if isinstance(smoothing := history.smoothing, Parameter):
        if lag_count > MAX_LAGS:
            raise ChoiceError(
                f"A person has {lag_count + 1:,} tasks, and a smoothing constant can be estimated "
                f"over {MAX_LAGS:,}. Give `smoothing` a number."
            )
        words = np.repeat(values[None], max(1, -(-lag_count // BITS_PER_WORD)), axis=0)
        for lag, is_match in enumerate(matches):
            words[lag // BITS_PER_WORD] += is_match * 2.0 ** (lag % BITS_PER_WORD)
        return {history.get_column_name(k): word for k, word in enumerate(words)}
    for lag, is_match in enumerate(matches):
        if smoothing**lag < 1e-17:
            break
        values += is_match * ((1 - smoothing) * smoothing**lag)
    return {history.get_column_name(): values}


def _iterate_lag_matches(codes: Ints, chosen: Bools, previous: Ints) -> Iterator[Bools]:
    """Yield, for lags 1, 2, ..., the mask of the cells whose level was chosen at that lag."""
    # Index −1 is a sentinel before each person's first task: no choice, and its own predecessor.
    chosen_codes = np.append(np.where(chosen, codes, -1).max(axis=0), -1)
    previous_index = np.append(previous, -1)
    lagged_index = previous
    while True:
        yield (codes == chosen_codes[lagged_index]) & (codes >= 0)
        lagged_index = previous_index[lagged_index]
