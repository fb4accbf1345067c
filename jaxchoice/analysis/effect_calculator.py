"""The computation behind marginal effects and elasticities.

The column is changed in the data and the model is bound again, so every transform, interaction and
family is covered. The derivative is a central difference, and its gradient in the parameters is by
automatic differentiation. `slopes.py` has a fast path for an untransformed column.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxchoice.analysis.checks import bind_full_choice_sets, require_calibrated, to_list
from jaxchoice.analysis.columns import ColumnEditor, get_category_levels, is_dummy, set_columns
from jaxchoice.analysis.dummy_sets import read_dummy_set
from jaxchoice.analysis.enumeration import Enumeration, Linearized
from jaxchoice.analysis.estimates import Estimates
from jaxchoice.analysis.groups import assign_groups, build_group_index
from jaxchoice.analysis.mean_task import build_mean_tasks, collapse_to_mean_task
from jaxchoice.analysis.slopes import Slopes, find_untransformed_terms
from jaxchoice.arrays import Floats, Ints
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.problem import Parameter
from jaxchoice.data.choices import ChoiceData
from jaxchoice.data.dataset import Dataset
from jaxchoice.errors import ChoiceError, format_list, require_option
from jaxchoice.models.regression.continuous import resolve_prediction_kind
from jaxchoice.results.derived import compute_delta_errors
from jaxchoice.results.fit import Fit

QUANTITY_STEP_FACTOR = 500.0
"""The multiple of the step at which the standard error of an effect on quantities is taken."""
RELATIVE_STEP = 1e-5
"""Relative to the column's spread. Truncation and rounding errors are then both near 1e-10."""
MAX_ALTERNATIVES = 200

_AT_DESCRIPTIONS = {
    "average": "averaged",
    "individual": "as a mean over tasks",
    "means": "at the means",
}


@dataclass(frozen=True, eq=False)
class EffectCalculator:
    """The effects of columns on one fit's predictions over one data set."""

    fit: Fit
    bound_model: BoundModel
    data: Dataset
    """The tasks that are changed: the user's, or those at the means."""
    at: str
    kind: str
    is_elasticity: bool
    is_discrete: bool
    """Whether a dummy gets the change from 0 to 1."""
    device: str | None
    group_codes: Ints | None
    groups: pd.Index
    given_values: Mapping[str, Any]
    """The columns that `at` sets in every task."""

    @classmethod
    def from_fit(
        cls,
        fit: Fit,
        data: Any,
        at: str | Mapping[str, Any],
        by: str | Sequence[str] | None,
        kind: str | None,
        *,
        is_elasticity: bool,
        is_discrete: bool,
        device: str | None,
    ) -> Self:
        """Validate the arguments and bind the fit."""
        require_calibrated(fit, "Effects")
        given_values = at if isinstance(at, Mapping) else {}
        at = "average" if isinstance(at, Mapping) else at
        require_option("at", at, _AT_DESCRIPTIONS)
        if by and at == "means":
            raise ChoiceError('With at="means", select each group with data.where(...), not `by`.')
        bound_model, _ = bind_full_choice_sets(fit, data)
        # A result of with_params has no state, and changing a column must not move its knots.
        fit = fit if fit.has_state else replace(fit, state=bound_model.state)
        kind = resolve_prediction_kind(bound_model, kind)
        if is_elasticity and at == "individual":
            if bound_model.problem.kernel.family.has_quantities:
                raise ChoiceError(
                    "A task's simulated quantity can be 0, where it has no elasticity. Omit `at`."
                )
            kind = "log" if bound_model.outcomes is not None else f"log {kind}"
        tasks = build_mean_tasks(fit, bound_model) if at == "means" else bound_model.data
        codes, groups = assign_groups(bound_model.data, by)
        groups = build_group_index(groups, by)
        options = (is_elasticity, is_discrete, device)
        return cls(
            fit,
            bound_model,
            set_columns(fit, tasks, given_values),
            at,
            kind,
            *options,
            codes,
            groups,
            given_values,
        )

    def compute_table(self, title: str, column: Any, alternatives: Any) -> Estimates:
        """Return the effects of one column or of a list of columns."""
        names = [column] if isinstance(column, str) else column
        if not isinstance(names, Sequence | pd.Index) or not len(names):
            raise ChoiceError("`column` must be a column's name, or a list of them.")
        rows: dict[Hashable, Linearized] = {}
        for name in names:
            if isinstance(name, list | tuple):
                rows |= self._iterate_set_effects(name, alternatives)
                continue
            self.data.load_columns([name])
            effects = dict(self._iterate_effects(name, alternatives, isinstance(column, str)))
            self._require_nonzero_effect(name, list(effects.values()))
            rows |= effects
        outcomes = self.bound_model.outcomes
        labels = pd.Index([self.kind.removeprefix("log ")] if outcomes is None else outcomes.labels)
        values = np.array([row.values for row in rows.values()])
        errors = compute_delta_errors(self.fit, np.array([row.gradients for row in rows.values()]))
        subject = ", ".join(map(str, names[:5])) + ", ..." * (len(names) > 5)
        settings = "".join(f", at {name} = {x}" for name, x in self.given_values.items())

        def label_values(array: Floats) -> pd.DataFrame:
            """Return the frame of an array (rows, groups, labels)."""
            frames = [pd.DataFrame(x, list(rows), labels) for x in array.swapaxes(0, 1)]
            return frames[0] if self.group_codes is None else pd.concat(frames, keys=self.groups)

        return Estimates(
            f"{title} of {subject}, {_AT_DESCRIPTIONS[self.at]}{settings}",
            label_values(values),
            label_values(errors),
            self.fit.degrees,
            ["A row is what changes, and a column is the prediction that responds."],
        )

    def _require_nonzero_effect(self, name: str, effects: list[Linearized]) -> None:
        """Raise if every effect and every gradient is exactly 0."""
        if any(_compute_max_abs(x.gradients) or _compute_max_abs(x.values) for x in effects):
            return
        # At the means, a separated fit may have probabilities of exactly 0 and 1.
        may_saturate = self.at == "means" and self.fit.status == "separated"
        if not (may_saturate and name in self.fit.model.list_used_columns(self.data)):
            raise ChoiceError(
                f"Changing {name!r} changes no prediction. Name a column that the model reads "
                "directly, such as the attribute and not the column that it was built from."
            )

    def _iterate_effects(
        self, name: str, alternatives: Any, is_only_column: bool
    ) -> Iterator[tuple[Hashable, Linearized]]:
        """Yield the label and the effect of each row that the column `name` contributes."""
        original = self.bound_model.data
        levels = get_category_levels(self.fit, original, name)
        if levels and self.is_elasticity:
            raise ChoiceError(
                f"{name!r} is a category and has no elasticity. Use marginal_effects."
            )
        is_toggled = (
            self.is_discrete and not levels and is_dummy(original, original.get_numbers(name))
        )
        self._require_consistent_dependents(name, is_discrete=bool(levels or is_toggled))
        parameters = []
        if not levels and self.data is original:
            parameters = find_untransformed_terms(self.fit.model, self.bound_model, name)
        for label, editor in self._iterate_editors(name, alternatives):
            suffix = "" if editor.cell_mask is None else f":{label}"
            if levels:
                reference = self._predict_mean(editor.set_level(levels[0]))
                for level in levels[1:]:
                    effect = self._predict_mean(editor.set_level(level)) - reference
                    yield f"{name}[{level}]{suffix}", effect
            else:
                effect = self._compute_numeric_effect(parameters, editor, label, is_toggled)
                yield label if is_only_column else name + suffix, effect

    def _iterate_set_effects(
        self, names: Sequence[str], alternatives: Any
    ) -> Iterator[tuple[Hashable, Linearized]]:
        """Yield the effect of each level that the 0/1 columns `names` code, from the reference."""
        if self.is_elasticity:
            raise ChoiceError("A set of 0/1 columns has no elasticity. Use marginal_effects.")
        original = self.bound_model.data
        levels = read_dummy_set(original, names)
        used = original.origins.find_inputs(self.fit.model.list_used_columns(original))
        unused = [name for name in names if name not in used]
        if len(unused) == len(names):
            raise ChoiceError(f"The model reads none of {format_list(names)}.")
        # If no task has all columns at 0, one of them is the reference.
        reference = None if levels.count_levels()[0] else (unused or names)[0]
        for name in names:
            self._require_consistent_dependents(name, is_discrete=True)
        varying = [x for x in names if original.reduce_to_tasks(original.get_values(x))[1].any()]
        for label, editor in self._iterate_editors((varying or names)[0], alternatives):
            means = {}
            for level in dict.fromkeys([reference, *names]):
                data = self.data
                for name in names:
                    data = replace(editor, data=data, name=name).set_values(float(name == level))
                means[level] = self._predict_mean(data)
            suffix = "" if editor.cell_mask is None else f":{label}"
            for name in names:
                if name != reference:
                    yield name + suffix, means[name] - means[reference]

    def _require_consistent_dependents(self, name: str, *, is_discrete: bool) -> None:
        """Raise if something that the data derived from `name` would not change with it."""
        origins = self.bound_model.data.origins
        if self.at == "means":
            used = self.fit.model.list_used_columns(self.bound_model.data)
            if dependents := [x for x in origins.find_dependents(name) if x in used]:
                raise ChoiceError(
                    f"The model reads {format_list(dependents)}, which the data computed from "
                    f"{name!r} and which the average task holds at its own mean. Write that "
                    'expression in the utility or in `define` instead, or use at="average".'
                )
        elif is_discrete and name in origins.find_node_inputs(origins.available.values()):
            raise ChoiceError(
                f"{name!r} decides what is available, which an effect holds constant. Compare two "
                "scenarios with jc.shares(fit, data.assign(...), against=data.assign(...))."
            )

    def _iterate_editors(
        self, name: str, alternatives: Any
    ) -> Iterator[tuple[Hashable, ColumnEditor]]:
        """Yield one editor for a task-level column, or one per alternative for an attribute."""
        data = self.data
        original = self.bound_model.data
        if (
            alternatives is None
            and not original.reduce_to_tasks(original.get_values(name))[1].any()
        ):
            yield name, ColumnEditor(data, name, None)
            return
        if not isinstance(data, ChoiceData):
            raise ChoiceError("This model has no alternatives. Omit `alternatives`.")
        labels = [x for index, x in enumerate(data.alternatives) if index != data.opt_out_index]
        labels = labels if alternatives is None else to_list(alternatives)
        if len(labels) > MAX_ALTERNATIVES:
            raise ChoiceError(
                f"Effects take up to {MAX_ALTERNATIVES} alternatives at a time, and there are "
                f"{len(labels):,}. Name those whose {name!r} changes in `alternatives`."
            )
        for label in labels:
            yield label, ColumnEditor(data, name, data.codes == data.get_alternative_index(label))

    def _compute_numeric_effect(
        self, parameters: list[Parameter], editor: ColumnEditor, label: Hashable, is_toggled: bool
    ) -> Linearized:
        """Return the effect of a numeric column, by the fast path where it applies."""
        if (effect := self._try_fast_path(parameters, editor, label, is_toggled)) is not None:
            return effect
        if is_toggled:
            return self._predict_mean(editor.set_values(1.0)) - self._predict_mean(
                editor.set_values(0.0)
            )
        slope, curvature = self._compute_central_difference(editor, 1.0)
        # A tenth of the step gives a tenth of the second difference at a kink, and all at a jump.
        if curvature:
            slope, fine_curvature = self._compute_central_difference(editor, 0.1)
            if fine_curvature > 0.3 * curvature:
                raise ChoiceError(
                    f"The utility jumps at values that {editor.name!r} takes, so it has no slope. "
                    "Compare two scenarios with jc.shares(fit, data.assign(...), against=data)."
                )
        if self.bound_model.problem.kernel.family.has_quantities:
            # A draw's slope jumps where a good enters, and its gradient must span those jumps.
            wide_slope = self._compute_central_difference(editor, QUANTITY_STEP_FACTOR)[0]
            slope = Linearized(slope.values, wide_slope.gradients)
        return self._normalize_slope(slope)

    def _try_fast_path(
        self, parameters: list[Parameter], editor: ColumnEditor, label: Hashable, is_toggled: bool
    ) -> Linearized | None:
        """Return the effect of a task-level variable or one alternative's attribute; else None."""
        if not parameters or self.bound_model.problem.kernel.family.has_quantities:
            return None
        data = self.data
        kernel = self.bound_model.problem.kernel
        locations = [kernel.locate_coefficient(x.position) for x in parameters]
        by_slot = {
            slot: parameter
            for (slot, _), parameter in zip(locations, parameters, strict=True)
            if slot is not None
        }
        is_task_level = editor.cell_mask is None
        if by_slot and is_task_level and is_toggled:
            change = self._slopes.compute_dummy_change(locations[0][1])
            return self._average_sums(self.bound_model, change)
        if is_toggled or bool(by_slot) != is_task_level:
            return None
        if isinstance(data, ChoiceData) and not by_slot:
            if (slot := data.get_alternative_index(label)) == data.opt_out_index:
                return None
            by_slot = {slot: parameters[0]}
        multiplier = None
        if self.is_elasticity:
            values = data.get_numbers(editor.name)
            values = np.asarray(data.reduce_to_tasks(values)[0]) if is_task_level else values
            multiplier = (editor.name, np.where(data.find_valid_cells(values), values, 0.0))
        slope = self._slopes.compute_slope(by_slot, multiplier)
        return self._normalize_slope(self._average_sums(self.bound_model, slope))

    def _normalize_slope(self, slope: Linearized) -> Linearized:
        """Divide by the baseline for an elasticity, unless the prediction is already a log."""
        return slope / self._baseline if self.is_elasticity and self.at != "individual" else slope

    def _compute_central_difference(
        self, editor: ColumnEditor, step_factor: float
    ) -> tuple[Linearized, float]:
        """Return the slope, and the largest second difference or 0 if that is negligible."""
        values = self.data.get_numbers(editor.name).astype(float)
        original = self.bound_model.data
        step = RELATIVE_STEP if self.is_elasticity else _choose_step(original, editor.name)
        step *= step_factor
        offsets = step * values if self.is_elasticity else step
        above = self._predict_mean(editor.set_values(values + offsets))
        below = self._predict_mean(editor.set_values(values - offsets))
        baseline = self._baseline.values
        difference = above - below
        curvature = _compute_max_abs(above.values + below.values - 2 * baseline)
        tolerance = max(
            1e-3 * _compute_max_abs(difference.values), 1e-12 * _compute_max_abs(baseline)
        )
        return difference / (2 * step), 0.0 if curvature <= tolerance else curvature

    @cached_property
    def _slopes(self) -> Slopes:
        """The fast path's derivatives, shared by all columns."""
        enumeration = Enumeration(self.bound_model, self.kind, self.group_codes, self.device)
        return Slopes(enumeration, self.fit.get_free_values(self.bound_model))

    @cached_property
    def _baseline(self) -> Linearized:
        """The mean prediction on the unchanged data."""
        if self.data is not self.bound_model.data:
            return self._predict_mean(self.data)
        sums = self._slopes.enumeration.compute_sums(self._slopes.point)
        return self._average_sums(self.bound_model, sums)

    def _predict_mean(self, data: Dataset) -> Linearized:
        """Return the mean prediction (groups, labels) on `data`."""
        bound_model, point = self.fit.bind(data)
        if self.at == "means":
            bound_model = collapse_to_mean_task(bound_model)
        sums = Enumeration(bound_model, self.kind, self.group_codes, self.device).compute_sums(
            point
        )
        return self._average_sums(bound_model, sums)

    def _average_sums(self, bound_model: BoundModel, sums: Linearized) -> Linearized:
        """Average over all tasks; for a log-probability, over those that offer the alternative."""
        weights = bound_model.data.sample.total_weights
        outcomes = bound_model.outcomes
        codes = np.zeros(len(weights), np.intp) if self.group_codes is None else self.group_codes
        if self.kind != "log" or outcomes is None:
            return sums / np.bincount(codes, weights).astype(float)[:, None]
        cell_codes = (codes * len(outcomes.labels) + outcomes.codes).ravel()
        totals = np.bincount(cell_codes, (outcomes.available * weights).ravel(), sums.values.size)
        return sums / totals.reshape(sums.values.shape).astype(float)


def _compute_max_abs(values: Floats) -> float:
    """Return the largest magnitude, ignoring NaN."""
    return float(np.nan_to_num(abs(values)).max())


def _choose_step(data: Dataset, name: str) -> float:
    """Return a step that is small relative to the column's spread and, for logs, its minimum."""
    values = data.get_numbers(name)
    magnitudes = abs(values[data.find_valid_cells(values)])
    max_step = RELATIVE_STEP * (float(magnitudes.std()) or float(magnitudes.max()) or 1.0)
    return float(np.clip(1e-3 * magnitudes.min() or np.inf, 1e-2 * max_step, max_step))
