"""A formula's terms as columns of numbers: categories coded, and splines expanded."""

import math
import operator
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import combinations, pairwise, product
from typing import Any

import numpy as np

from jaxchoice.arrays import AnyArray, Ints, find_tasks_with_any
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.expression import (
    Call,
    Constant,
    Name,
    Node,
    list_columns,
    require_increasing_knots,
    substitute_names,
)
from jaxchoice.data.validation import Fault, make_missing_fault
from jaxchoice.design.factored import DesignColumn, require_parameter_limit
from jaxchoice.design.formula import Factor, FormulaPart, Term
from jaxchoice.design.history import resolve_history_calls
from jaxchoice.design.state import State
from jaxchoice.design.transforms import TRANSFORMS, apply_transform, warn_of_extrapolation
from jaxchoice.errors import ChoiceError, format_count, format_list, suggest_nearest
from jaxchoice.io.columns import Labels, Values, as_labels, to_json_value, to_key

MAX_LEVELS = 1_000


@dataclass(frozen=True, eq=False)
class _EncodedFactor:
    """The columns that one factor contributes to a term."""

    name: str
    columns: Mapping[str, Callable[[], AnyArray]]
    full_columns: Mapping[str, Callable[[], AnyArray]] | None = None
    """For a category, or a spline basis that sums to 1: with its reference column too."""


@dataclass(eq=False)
class TermEncoder:
    """Encodes terms on one data set. Levels and knots are read from `state`, or learned into it."""

    data: Dataset
    state: State
    defined: Mapping[str, Node]
    faults: list[Fault]
    by_task: bool = False
    """The terms describe the task, so they may not vary within one."""
    _encodings: dict[Factor, _EncodedFactor] = field(default_factory=dict)

    def encode_part(
        self, part: FormulaPart, *, intercept: bool, generic: bool = False
    ) -> Iterator[DesignColumn]:
        """Yield the columns of each term that earlier terms do not span.

        In a `generic` part, a factor that is constant within each task cancels and counts as
        spanned, so `brand:income` omits one brand.
        """
        self.data.load_columns(
            self._list_source_columns(*(factor for term in part.terms for factor in term))
        )
        spanned: set[frozenset[Factor]] = {frozenset()} if intercept else set()
        column_count = 0
        for term in part.terms:
            encodings = {factor: self._get_encoding(factor) for factor in term}
            categories = [factor for factor in term if encodings[factor].full_columns is not None]
            require_parameter_limit(2 ** len(categories) - 1)
            new_margins = [x for x in _iterate_margins(term, categories) if x not in spanned]
            if generic and categories and len(term) > 1:
                task_level_factors = {
                    factor for factor in term if not self._varies_within_task(factor)
                }
                new_margins = [
                    x for x in new_margins if not x <= task_level_factors or len(x) == len(term)
                ]
            spanned.update(new_margins)
            for factors, full_factors in _merge_margins(new_margins, categories):
                choices = [
                    encoding.full_columns
                    if factor in full_factors and encoding.full_columns
                    else encoding.columns
                    for factor, encoding in encodings.items()
                    if factor in factors
                ]
                column_count += math.prod(map(len, choices))
                require_parameter_limit(column_count)
                name = ":".join(x.name for x in encodings.values())
                sources = self._list_source_columns(*term)
                for names in product(*choices):
                    parts = [choice[x] for choice, x in zip(choices, names, strict=True)]
                    yield DesignColumn(
                        ":".join(names), name, partial(_multiply_factors, parts), sources
                    )

    def _varies_within_task(self, factor: Factor) -> bool:
        """Return whether `factor` varies within any task of the fitted data."""
        learned = self.state.setdefault("varies", {})
        if factor.text not in learned:
            columns = self._get_encoding(factor).columns.values()
            learned[factor.text] = any(self.data.reduce_to_tasks(x())[1].any() for x in columns)
        return bool(learned[factor.text])

    def _list_source_columns(self, *factors: Factor) -> list[str]:
        """List the data columns that `factors` read."""
        return [name for factor in factors for name in list_columns(self.resolve_factor(factor))]

    def resolve_factor(self, factor: Factor) -> Node:
        """Return the factor's expression, with definitions and history calls substituted."""
        return resolve_history_calls(substitute_names(factor.node, self.defined), self.data)

    def _get_encoding(self, factor: Factor) -> _EncodedFactor:
        """Return the cached encoding of `factor`."""
        if factor not in self._encodings:
            self._encodings[factor] = self._encode_factor(factor)
        return self._encodings[factor]

    def _encode_factor(self, factor: Factor) -> _EncodedFactor:
        """Encode `factor` as a category, a transform, segments or one numeric column."""
        node = self.resolve_factor(factor)
        if isinstance(node, Call) and node.function in ("C", "effects"):
            return self._encode_declared_category(factor, node)
        if isinstance(node, Call) and node.function in TRANSFORMS:
            return self._encode_transform(factor, node)
        if is_piecewise(factor):
            return self._encode_segments(factor, node)
        # A column keeps its fitted type, numeric or categorical, in predictions.
        is_category = self.state.setdefault("is_category", {})
        if (
            isinstance(node, Name)
            and not is_category.get(factor.text)
            and self._is_numeric_attribute(node.name)
        ):
            is_category[factor.text] = False  # Read lazily in a thread, then freed.
            return _EncodedFactor(
                factor.text, {factor.text: partial(self.data.get_numbers, node.name)}
            )
        if factor.text not in is_category or not isinstance(node, Name):
            values = self.data.evaluate_values(node)
        elif is_category[factor.text]:
            values = self.data.get_labels(node.name, keep=self._get_fitted_levels(factor))
        else:
            values = self.data.get_numbers(node.name)
        is_category[factor.text] = isinstance(values, Labels)
        values = self._reduce_to_tasks(values, factor)
        if isinstance(values, Labels):
            return self._encode_category(factor.text, values, factor, None, effects=False)
        numbers = values
        return _EncodedFactor(factor.text, {factor.text: lambda: numbers})

    def _get_fitted_levels(self, factor: Factor) -> list[str]:
        """Return the levels of `factor` in `state`, or an empty list before they are learned."""
        return list(self.state.get("categories", {}).get(factor.text, {}).get("levels", ()))

    def _encode_segments(self, factor: Factor, call: Any) -> _EncodedFactor:
        """Encode `piecewise(x, *knots)` as one column per segment. The columns sum to x."""
        if call.keywords or not call.arguments:
            raise ChoiceError("Write piecewise(column, knot, ...), without keywords.")
        inner, *options = call.arguments
        knots = [evaluate_literal(argument) for argument in options]
        require_increasing_knots(knots)
        values = np.asarray(self._reduce_to_tasks(self.data.evaluate_numbers(inner), factor))
        bounds = enumerate(pairwise([-np.inf, *knots, np.inf]), start=1)
        columns = {f"{factor.text}[{k}]": partial(_clip_segment, values, *x) for k, x in bounds}
        return _EncodedFactor(factor.text, columns)

    def _is_numeric_attribute(self, name: str) -> bool:
        """Return whether `name` is an attribute that the table stores as numbers."""
        data = self.data
        is_table_column = name in data.table.names and name not in data.derived
        if self.by_task or not is_table_column or name == getattr(data, "alternative", None):
            return False
        return not isinstance(data.table.get_column(name), Labels)

    def _reduce_to_tasks(self, values: Values, factor: Factor) -> Values:
        """Return one value per task if `by_task`, recording a fault where a task has several."""
        if not self.by_task:
            return values
        values, varies = self.data.reduce_to_tasks(values)
        remedy = "An attribute belongs in the formula's first part, or its third"
        self.faults.append(Fault(varies, f"{factor.text!r} follows the first | but varies", remedy))
        return values

    def _encode_declared_category(self, factor: Factor, call: Call) -> _EncodedFactor:
        """Encode a call of `C()` or `effects()`."""
        keywords = dict(call.keywords)
        if len(call.arguments) != 1 or keywords.keys() - {"base"}:
            raise ChoiceError(
                f"Write {call.function}(column) or {call.function}(column, base=...)."
            )
        (inner,) = call.arguments
        source_node = factor.node.arguments[0] if isinstance(factor.node, Call) else factor.node
        base = keywords.get("base")
        level = base.name if isinstance(base, Name) else base and evaluate_literal(base)
        values = self.data.evaluate_labels(inner, keep=[level, *self._get_fitted_levels(factor)])
        labels = as_labels(self._reduce_to_tasks(values, factor))
        name = source_node.name if isinstance(source_node, Name) else factor.text
        return self._encode_category(
            name, labels, factor, level, effects=call.function == "effects"
        )

    def _encode_category(
        self, name: str, labels: Labels, factor: Factor, base: Hashable, *, effects: bool
    ) -> _EncodedFactor:
        """Encode `labels` by dummy or effects coding against the level `base`."""
        categories = self.state.setdefault("categories", {})
        readable = self.data.cell_mask if labels.codes.ndim == 2 else np.True_
        codes, learned = compute_level_codes(
            name, labels, base, readable, categories, factor.text, self.faults
        )
        learned["effects"] = effects
        levels = learned["levels"]
        reference = levels.index(learned["base"])
        names = [f"{name}[{level}]" for level in levels]
        indicators = {label: partial(np.equal, codes, k) for k, label in enumerate(names)}
        contrasts = {
            label: partial(_compute_effect_codes, codes, k, reference)
            if effects
            else indicators[label]
            for k, label in enumerate(names)
            if k != reference
        }
        return _EncodedFactor(name, contrasts, indicators)

    def _encode_transform(self, factor: Factor, call: Call) -> _EncodedFactor:
        """Encode a spline, polynomial or scaling, learning its state on first use."""
        inner, *options = call.arguments or [Constant("")]
        values = np.asarray(self._reduce_to_tasks(self.data.evaluate_numbers(inner), factor))
        is_usable = self.data.find_valid_cells(values)
        learned = self.state.setdefault("transforms", {})
        apply = partial(
            apply_transform,
            call.function,
            arguments=[evaluate_literal(argument) for argument in options],
            keywords={keyword: evaluate_literal(value) for keyword, value in call.keywords},
        )
        is_new = factor.text not in learned
        if is_new:
            learned[factor.text] = apply(self.data.repeat_by_frequency(values), state=None)[1]
        elif call.function in ("bs", "cr"):
            warn_of_extrapolation(factor.text, values[is_usable], learned[factor.text])
        columns = {}
        bases = apply(values[is_usable], state=learned[factor.text])[0]
        for suffix, basis in bases.items():
            cells = np.full(values.shape, np.nan)
            cells[is_usable] = basis
            columns[factor.text + suffix] = partial(np.asarray, cells)
        # Only learned knots set this flag, so a state saved without it keeps every column.
        if is_new and len(columns) > 1 and np.allclose(sum(bases.values()), 1):
            self.state.setdefault("spans_constant", []).append(factor.text)
        if factor.text in self.state.get("spans_constant", ()):
            return _EncodedFactor(factor.text, dict(list(columns.items())[1:]), columns)
        return _EncodedFactor(factor.text, columns)


def is_piecewise(factor: Factor) -> bool:
    """Return whether `factor` is a call of `piecewise()`."""
    return isinstance(factor.node, Call) and factor.node.function == "piecewise"


def _clip_segment(values: AnyArray, lower: float, upper: float) -> AnyArray:
    """Return the part of `values` between two knots; the first segment is measured from 0."""
    return np.asarray(np.clip(values, lower, upper) - (lower if np.isfinite(lower) else 0.0))


def _iterate_margins(term: Term, categories: list[Factor]) -> Iterator[frozenset[Factor]]:
    """Yield a term's margins: its numeric factors with each subset of its categories."""
    numbers = frozenset(term).difference(categories)
    for size in range(len(categories) + 1):
        yield from map(numbers.union, combinations(categories, size))


def _merge_margins(
    margins: list[frozenset[Factor]], categories: list[Factor]
) -> list[tuple[frozenset[Factor], frozenset[Factor]]]:
    """Return each margin's factors, and the factors that keep their reference level.

    A category's contrasts, together with the margin that lacks the category, span all its levels.
    """
    full_factors: dict[frozenset[Factor], frozenset[Factor]] = dict.fromkeys(margins, frozenset())
    for category in reversed(categories):
        for margin in [x for x in full_factors if category in x]:
            if full_factors.get(margin - {category}) == full_factors[margin]:
                full_factors[margin] = full_factors.pop(margin - {category}) | {category}
    return list(full_factors.items())


def evaluate_literal(node: Node) -> Any:
    """Return the number, string or list that `node` spells."""
    match node:
        case Constant(float(value)) if value.is_integer():
            return int(value)
        case Constant(value):
            return value
        case Call("-", (Constant(float() | int()) as operand,)):
            return -evaluate_literal(operand)
        case Call("list", members):
            return [evaluate_literal(member) for member in members]
    raise ChoiceError("A function's options must be plain numbers, text or lists of them.")


def compute_level_codes(
    name: str,
    labels: Labels,
    base: Hashable,
    readable: Any,
    state: Any,
    entry: str,
    faults: list[Fault],
) -> tuple[Ints, dict[str, Any]]:
    """Return each cell's index among the levels of `state[entry]`, and that entry.

    The entry is learned from `labels` if `state` lacks it.
    """
    if entry not in state:
        observed = labels.with_codes(np.where(readable, labels.codes, -1))
        state[entry] = _learn_levels(name, observed, base)
    levels: list[str] = state[entry]["levels"]
    codes = labels.match_cells(levels)
    if "codes" in state[entry] and labels.value_codes is None:
        codes = np.where(codes < 0, labels.match_cells(state[entry]["codes"]), codes)
    if (is_unmatched := (codes < 0) & readable).any():
        if unseen := labels.with_codes(labels.codes[is_unmatched]).list_present_levels():
            raise ChoiceError(
                f"{name!r} has the level {format_list(unseen)}, which the fit did not see. "
                f"Recode it to one of {format_list(levels, 12)}, or exclude those tasks."
            )
        faults.append(make_missing_fault(find_tasks_with_any(is_unmatched), name))
    return codes, state[entry]


def _learn_levels(name: str, labels: Labels, base: Hashable) -> dict[str, Any]:
    """Return the state entry of a category: its name, levels and reference level."""
    level_count = np.count_nonzero(labels.count_levels())
    if level_count > MAX_LEVELS:
        raise ChoiceError(
            f"{name!r} has {level_count:,} levels, and a category may have {MAX_LEVELS:,}. "
            "If it is an id, pass it as `person` or `cluster`; otherwise group its rare levels."
        )
    levels = [to_key(level) for level in labels.list_present_levels()]
    if len(levels) < 2:
        raise ChoiceError(
            f"The category {name!r} has {format_count(len(levels), 'level')}. Remove it."
        )
    learned: dict[str, Any] = {"name": name, "levels": levels, "base": levels[0]}
    if base is not None:
        matches = [labels.keys[k] for k in np.flatnonzero(labels.match_levels([base]) == 0)]
        if len(matches) != 1 or matches[0] not in levels:
            raise ChoiceError(f"{name!r} has no level {base!r}. {suggest_nearest(base, levels)}")
        learned["base"] = matches[0]
    if code_by_label := labels.get_code_by_label():
        learned["codes"] = to_json_value([code_by_label[level] for level in levels])
    return learned


def _compute_effect_codes(codes: Ints, level: int, reference: int) -> AnyArray:
    """Return 1 at `level`, −1 at `reference` and 0 elsewhere."""
    return np.asarray(np.subtract(codes == level, codes == reference, dtype=np.int8))


def _multiply_factors(factors: list[Callable[[], AnyArray]]) -> AnyArray:
    """Compute the factors' values and return their product."""
    values = [factor() for factor in factors]
    if len(values) > 1:  # Integers could overflow; codes of 0, 1 and −1 cannot.
        values = [x if x.dtype == bool else x.astype(float, copy=False) for x in values]
    with np.errstate(all="ignore"):
        return reduce(operator.mul, values)
