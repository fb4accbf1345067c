"""Starting values for a nonlinear utility, derived from its structure and its data's scale.

Each node receives a target value from its parent and propagates it to its parameters. So a
denominator starts away from 0, a kink within the data's range, and a multiplier at a small effect.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import TypeAlias

import numpy as np

from jaxchoice.arrays import AnyArray, Floats
from jaxchoice.data.expression import (
    COMPARISONS,
    Call,
    Name,
    Node,
    Parameter,
    list_columns,
    list_parameters,
    walk_tree,
)
from jaxchoice.design.expressions import extract_linear_form
from jaxchoice.design.history import SMOOTHED_LOYALTY
from jaxchoice.design.nonlinear import NonlinearStage, evaluate_on_host

MAX_SAMPLED_CELLS = 2_000
"""The number of cells per summand on which starting values are computed."""
INITIAL_UTILITY = 0.5
"""The size of utility at which each term starts."""
START_SHAPES = ((1.0, 0.5), (0.5, 0.25), (0.1, 0.75), (-1.0, 0.5))
"""The powers to try, each with the quantile of the data at which a kink is put."""

ShiftRule: TypeAlias = Callable[[Floats], float]
"""Maps the data terms of a sum to the constant to add to them."""


@dataclass(frozen=True, eq=False)
class StartingValues:
    """Starting values and sensitivities for the parameters of a `NonlinearStage`."""

    stage: NonlinearStage
    arrays: Mapping[str, AnyArray]
    user_values: Mapping[str, float]
    """Values from `start` and `fixed`, which are never replaced."""

    @property
    def start(self) -> dict[str, float]:
        """The default starting value of each parameter."""
        return self._values_by_shape[0]

    @cached_property
    def _values_by_shape(self) -> list[dict[str, float]]:
        """The starting values for each entry of `START_SHAPES`."""
        return [self._propagate_targets(*shape, {}) for shape in START_SHAPES]

    def list_candidates(self) -> list[dict[str, float]]:
        """List a start for each shape and each sign pattern of up to three outer multipliers."""
        signed_multipliers = [
            x
            for x in self.multipliers
            if x in self.nonlinear_parameters and x not in self.user_values
        ][:3]
        return [
            self._propagate_targets(
                *shape,
                {
                    x: sign * shape_values[x]
                    for x, sign in zip(signed_multipliers, signs, strict=True)
                },
            )
            for shape, shape_values in zip(START_SHAPES, self._values_by_shape, strict=True)
            for signs in product((1, -1), repeat=len(signed_multipliers))
        ]

    def complete_values(self, known: Mapping[str, float]) -> dict[str, float]:
        """Return `known`, with a starting value for each parameter that it lacks."""
        return self._propagate_targets(*START_SHAPES[0], known)

    @cached_property
    def multipliers(self) -> list[str]:
        """The outermost parameters in which, together, the utility is linear."""
        return self._select_linear_parameters(sorted(self._depths, key=self._depths.__getitem__))

    @cached_property
    def nonlinear_parameters(self) -> set[str]:
        """All but the innermost parameters in which, together, the utility is linear."""
        inner = self._select_linear_parameters(
            sorted(self._depths, key=lambda name: -self._depths[name])
        )
        return set(self.stage.names) - set(inner)

    @cached_property
    def smoothing_parameters(self) -> set[str]:
        """The parameters that are smoothing constants of `loyalty()`."""
        calls = (x for tree, _ in self.samples for x in walk_tree(tree) if isinstance(x, Call))
        return {list_parameters(call)[0] for call in calls if call.function == SMOOTHED_LOYALTY}

    @cached_property
    def sensitivities(self) -> dict[str, float]:
        """The largest change in a utility per unit of each parameter, minimized over shapes."""
        shapes = {
            tuple(shape_values.values()): shape_values for shape_values in self._values_by_shape
        }.values()
        baselines = [
            (shape_values, self._evaluate_utilities(shape_values)) for shape_values in shapes
        ]
        return {
            name: min(
                filter(None, (self._estimate_sensitivity(name, *x) for x in baselines)), default=0.0
            )
            for name in self.stage.names
        }

    def _estimate_sensitivity(
        self, name: str, values: dict[str, float], utilities: Floats
    ) -> float:
        """Estimate a sensitivity by a finite difference, with the shortest step above rounding."""
        for step in 10.0 ** np.arange(-14, 11, 4):
            with np.errstate(all="ignore"):
                changes = abs(
                    self._evaluate_utilities(values | {name: values[name] + step}) - utilities
                )
            if (change := changes.max(initial=0.0, where=np.isfinite(changes))) > 1e-9:
                return float(change / step)
        return 0.0

    def _evaluate_utilities(self, values: dict[str, float]) -> Floats:
        """Evaluate every summand on its sampled cells."""
        parts = [
            _TargetPropagator(arrays, values).evaluate_node(tree).ravel()
            for tree, arrays in self.samples
        ]
        return np.concatenate(parts)

    @cached_property
    def samples(self) -> list[tuple[Node, dict[str, Floats]]]:
        """Each summand's tree, with its arrays at evenly spaced cells."""
        samples = []
        for summand in self.stage.summands:
            cell_mask = self.arrays[summand.cells]
            flat_indices = np.flatnonzero(cell_mask)
            sampled_indices = np.unravel_index(
                flat_indices[:: 1 + len(flat_indices) // MAX_SAMPLED_CELLS], cell_mask.shape
            )
            names = list_columns(summand.tree)
            sampled_arrays = {
                x: np.broadcast_to(self.arrays[x], cell_mask.shape)[sampled_indices] for x in names
            }
            samples.append((summand.tree, sampled_arrays))
        return samples

    def _propagate_targets(
        self, power: float, quantile: float, known: Mapping[str, float]
    ) -> dict[str, float]:
        """Return `known` and the user's values, completed for one exponent and kink quantile."""
        values = {**known, **self.user_values}
        for tree, arrays in self.samples:
            terms = tree.arguments if isinstance(tree, Call) and tree.function == "+" else [tree]
            for term in terms:
                _TargetPropagator(arrays, values, power, quantile).propagate_target(
                    term, INITIAL_UTILITY
                )
        return {name: values[name] for name in self.stage.names}

    @cached_property
    def _depths(self) -> dict[str, int]:
        """The number of multiplications by other parameters that enclose each parameter."""
        depths = sorted(x for tree, _ in self.samples for x in _iterate_depths(tree, 0))
        return {name: depth for depth, name in depths}

    def _select_linear_parameters(self, names: list[str]) -> list[str]:
        """Greedily select from `names` a set in which the utility is jointly linear."""
        selected: list[str] = []
        for name in names:
            trees = (tree for tree, _ in self.samples if name in list_parameters(tree))
            if all(
                extract_linear_form(_treat_others_as_data(tree, {*selected, name})) is not None
                for tree in trees
            ):
                selected.append(name)
        return selected


def _iterate_depths(node: Node, depth: int) -> Iterator[tuple[int, str]]:
    """Yield (depth, name) for each occurrence of a parameter."""
    if isinstance(node, Parameter):
        yield depth, node.name
    elif isinstance(node, Call):
        outer = _sort_factors(node)[0] if node.function == "*" else None
        for part in node.arguments:
            nested = outer is not None and part is not outer and bool(list_parameters(outer))
            yield from _iterate_depths(part, depth + nested)


def _sort_factors(call: Call) -> list[Node]:
    """Sort a product's factors by their numbers of parameters and columns."""
    return sorted(call.arguments, key=lambda x: (len(list_parameters(x)), len(list_columns(x))))


def _treat_others_as_data(node: Node, names: set[str]) -> Node:
    """Replace each parameter that is not in `names` by a column of that name."""
    if isinstance(node, Call):
        return replace(
            node, arguments=tuple(_treat_others_as_data(x, names) for x in node.arguments)
        )
    return Name(node.name) if isinstance(node, Parameter) and node.name not in names else node


def _compute_mean_magnitude(values: Floats) -> float:
    """Return the mean absolute value, or 1 if all values are 0."""
    return float(abs(values).mean()) if values.any() else 1.0


def _compute_positive_shift(values: Floats) -> float:
    """Return a shift that makes every value positive by a typical magnitude."""
    return _compute_mean_magnitude(values) - float(values.min(initial=0.0))


@dataclass(frozen=True, eq=False)
class _TargetPropagator:
    """Assigns to `values`, in place, by passing target values down an expression tree."""

    arrays: Mapping[str, Floats]
    values: dict[str, float]
    power: float = 1.0
    quantile: float = 0.5

    def evaluate_node(self, node: Node) -> AnyArray:
        """Evaluate `node` at the values assigned so far."""

        def look_up(leaf: Name | Parameter) -> AnyArray | float:
            return self.arrays[leaf.name] if isinstance(leaf, Name) else self.values[leaf.name]

        return np.asarray(evaluate_on_host(node, look_up))

    def evaluate_finite(self, node: Node) -> Floats:
        """Return the finite values of `node`, flattened."""
        values = self.evaluate_node(node)
        return np.asarray(values[np.isfinite(values)])

    def compute_kink_shift(self, values: Floats) -> float:
        """Return the shift that moves the configured quantile of `values` to 0."""
        return -float(np.quantile(values, self.quantile)) if values.size else 0.0

    def propagate_target(self, node: Node, target: float, shift: ShiftRule | None = None) -> None:
        """Assign values to the unassigned parameters so that `node` is near `target`."""
        if isinstance(node, Parameter):
            self.values.setdefault(node.name, target)
        if not isinstance(node, Call) or self.values.keys() >= set(list_parameters(node)):
            return
        first, *remaining = node.arguments
        match node.function:
            case "-":
                self.propagate_target(first, -target)
            case "+":
                self._propagate_through_sum(node, target, shift)
            case "*":
                outer, inner = _sort_factors(node)
                if not list_parameters(outer):
                    outer, inner = inner, outer
                self.propagate_target(inner, 1.0)
                sign = np.sign(self.evaluate_finite(inner).sum()) or 1.0
                self.propagate_target(
                    outer,
                    sign * target / _compute_mean_magnitude(self.evaluate_finite(inner)),
                    shift,
                )
            case "/":
                free = set(list_parameters(remaining[0])) - self.values.keys()
                is_separate = not free & set(list_parameters(first))
                if is_separate and not isinstance(first, Parameter):
                    self.propagate_target(first, 1.0)
                is_known = self.values.keys() >= set(list_parameters(first))
                denominator_target = (
                    _compute_mean_magnitude(self.evaluate_finite(first))
                    / (target or INITIAL_UTILITY)
                    if is_known
                    else 1.0
                )
                self.propagate_target(remaining[0], denominator_target, _compute_positive_shift)
                self.propagate_target(
                    first,
                    target * _compute_mean_magnitude(self.evaluate_finite(remaining[0])),
                    shift,
                )
            case "exp":
                self.propagate_target(
                    first, 0.0 if list_columns(first) else np.log(abs(target) or 1.0)
                )
            case "**" | "boxcox":
                self.propagate_target(remaining[0], self.power)
                is_integer_power = (
                    not list_parameters(remaining[0])
                    and not (self.evaluate_finite(remaining[0]) % 1).any()
                )
                self.propagate_target(
                    first,
                    1.0,
                    self.compute_kink_shift if is_integer_power else _compute_positive_shift,
                )
            case "log" | "log2" | "log10" | "log1p" | "sqrt":
                self.propagate_target(first, 1.0, _compute_positive_shift)
            case "where":
                for part in node.arguments:
                    self.propagate_target(part, target, shift)
            case function if function in ("min", "max", "abs", *COMPARISONS):
                self._propagate_through_kink(node)
            case function:
                for part in node.arguments:
                    self.propagate_target(
                        part, self.quantile if function == SMOOTHED_LOYALTY else 1.0
                    )

    def _propagate_through_sum(self, node: Call, target: float, shift: ShiftRule | None) -> None:
        """Divide `target` among a sum's terms, or shift its data terms by `shift`."""
        data_terms = tuple(part for part in node.arguments if not list_parameters(part))
        for part in node.arguments:
            if not data_terms:
                self.propagate_target(part, target / len(node.arguments))
            elif shift is None or (list_columns(part) and not any(map(list_columns, data_terms))):
                self.propagate_target(part, 0.0)
            else:
                self.propagate_target(part, shift(self.evaluate_finite(Call("+", data_terms))))

    def _propagate_through_kink(self, node: Call) -> None:
        """Put the kink of min, max, abs or a comparison within the range of the data."""
        data = [part for part in node.arguments if not list_parameters(part) and list_columns(part)]
        for part in node.arguments:
            self.propagate_target(
                part,
                -self.compute_kink_shift(self.evaluate_finite(data[0])) if data else 1.0,
                self.compute_kink_shift,
            )
