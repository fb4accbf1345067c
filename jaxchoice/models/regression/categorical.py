"""The base class of the regressions whose outcome is one of a few levels."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxchoice.arrays import AnyArray, Floats, Ints
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.outcomes import Outcomes
from jaxchoice.core.problem import Problem
from jaxchoice.data.expression import Name
from jaxchoice.data.observations import Observations
from jaxchoice.data.validation import Fault, make_missing_fault
from jaxchoice.design.factored import require_complete
from jaxchoice.design.state import State
from jaxchoice.errors import ChoiceError, format_list
from jaxchoice.io.columns import NA_WORDS, Labels, as_labels, to_key
from jaxchoice.io.value_labels import has_value_labels
from jaxchoice.models.assembly import mark_unfittable
from jaxchoice.models.regression.base import OutcomeArrays, Regression

MAX_LEVELS = 200


@dataclass(frozen=True, eq=False)
class CategoricalRegression(Regression):
    """A regression whose `levels` list the outcome's values, from lowest to highest."""

    levels: Sequence[Hashable] | None = None

    def __post_init__(self) -> None:
        """Validate the arguments."""
        super().__post_init__()
        if self.levels is None:
            return
        is_sequence = np.ndim(self.levels) == 1  # type: ignore[arg-type]
        levels = [_convert_to_json_scalar(level) for level in self.levels] if is_sequence else []
        if not 2 <= len(set(map(to_key, levels))) == len(levels) <= MAX_LEVELS:
            raise ChoiceError(
                f"`levels` must be a list of 2 to {MAX_LEVELS} different values, lowest first."
            )
        object.__setattr__(self, "levels", levels)

    @abstractmethod
    def learn_levels(self, data: Observations, labels: Labels | None) -> Sequence[Hashable]:
        """Return the default order of the levels. `labels` is None without an outcome."""

    @abstractmethod
    def build_problem(
        self, data: Observations, state: State, chosen: AnyArray, shares: Floats, *, padded: bool
    ) -> Problem:
        """Return the problem, started from the levels' `shares`, which are all positive."""

    def encode_levels(self, labels: Labels, levels: Sequence[Hashable]) -> Ints:
        """Return each task's index in `levels`, or −1."""
        return labels.match_cells(levels)

    def read_outcome(self, data: Observations, state: State) -> OutcomeArrays:
        """Return `chosen` (levels, tasks), and record the levels in `state`."""
        levels = state.get("levels", self.levels)
        labels = self._read_labels(data, levels or ())
        faults = [make_missing_fault(labels.codes < 0, self.outcome)]
        if levels is None:
            require_complete(data, faults)
            levels = [_convert_to_json_scalar(level) for level in self.learn_levels(data, labels)]
            if code_by_label := labels.get_code_by_label():
                state["level_codes"] = [code_by_label.get(to_key(x), x) for x in levels]
        codes = self.encode_levels(labels, levels)
        if "level_codes" in state and labels.value_codes is None:
            codes = np.where(codes < 0, labels.match_cells(state["level_codes"]), codes)
        if (is_unknown := (codes < 0) & (labels.codes >= 0)).any():
            unknown_levels = format_list(
                labels.with_codes(labels.codes[is_unknown]).list_present_levels()
            )
            remedy = f"The levels are {format_list(levels, 12)}: recode it, or add it to `levels`"
            faults.append(
                Fault(
                    is_unknown, f"{self.outcome!r} has the unknown level {unknown_levels}", remedy
                )
            )
        require_complete(data, faults)
        state["levels"] = list(levels)
        return {"chosen": codes == np.arange(len(levels), dtype=codes.dtype)[:, None]}

    def _read_labels(self, data: Observations, levels: Sequence[Hashable]) -> Labels:
        """Return the outcome's labels. A word such as NA is missing unless it is in `levels`."""
        node = self.parse_expression(data, self.outcome)
        if isinstance(node, Name) and (
            any(isinstance(level, str) for level in levels)
            or (levels and has_value_labels(data.get_raw_column(node.name)))
        ):
            labels = data.get_labels(node.name, keep=levels)
        else:
            labels = as_labels(data.evaluate_values(node))
        if labels.levels.dtype.kind in "biuf" or labels.declared or labels.value_codes is not None:
            return labels
        is_na_word = [word.lower() in NA_WORDS and word not in levels for word in labels.keys]
        return labels.with_codes(np.where(labels.map_levels(is_na_word, True), -1, labels.codes))

    def bind_outcome(
        self,
        data: Observations,
        state: State,
        outcome_arrays: OutcomeArrays | None,
        *,
        padded: bool,
    ) -> BoundModel:
        """Bind to `data`. If a level never occurs, the model predicts but cannot be fitted."""
        if "levels" not in state:
            state["levels"] = list(self.levels or self.learn_levels(data, None))
        levels = tuple(state["levels"])
        shape = len(levels), len(data)
        chosen = outcome_arrays["chosen"] if outcome_arrays else np.broadcast_to(False, shape)
        outcomes = Outcomes.from_levels(levels, len(data), chosen if outcome_arrays else None)
        totals = outcomes.sum_by_label(chosen, data.sample.total_weights)
        shares = (totals + 0.01) / (totals + 0.01).sum()
        problem = self.build_problem(data, state, chosen, shares, padded=padded)
        empty_levels = [level for level, total in zip(levels, totals, strict=True) if not total]
        if outcome_arrays and empty_levels:
            problem = mark_unfittable(
                problem,
                f"{self.outcome!r} is never {format_list(empty_levels)} in this data, so the "
                "likelihood has no maximum. Check `where` and the weights"
                + (", or leave that out of `levels`." if len(levels) > 2 else "."),
            )
        return BoundModel(problem, data, state, outcomes, outcome_arrays is not None)


def _convert_to_json_scalar(level: Any) -> Hashable:
    """Return `level` as a number or a string."""
    level = level.item() if isinstance(level, np.number | np.bool_ | np.str_) else level
    return level if isinstance(level, int | float | str) else to_key(level)
