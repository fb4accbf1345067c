"""The nonlinear terms of a utility, as a pure function of a block.

Every subexpression without a parameter is computed once, on the host, and becomes an array.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.arrays import AnyArray, Bools, find_tasks_with_any
from jaxchoice.data.choices import ChoiceData
from jaxchoice.data.expression import (
    FUNCTIONS,
    Call,
    Constant,
    Name,
    Node,
    Parameter,
    evaluate_expression,
    list_columns,
    list_parameters,
)
from jaxchoice.data.validation import Fault
from jaxchoice.design.expressions import (
    ALL_ALTERNATIVES,
    evaluate_for_alternative,
    get_cell_mask,
    iterate_summands,
)
from jaxchoice.design.factored import DesignColumn, find_non_finite_faults
from jaxchoice.design.history import SMOOTHED_LOYALTY, compute_smoothed_loyalty


@dataclass(frozen=True)
class Summand:
    """The nonlinear terms of one alternative, or of all of them."""

    tree: Node
    """The expression, whose names refer to the block's arrays."""
    cells: str
    """The name of the mask of the cells to which it applies."""
    slot: int | None
    """Its slot, if it has only one. Its arrays then hold only that row."""


@dataclass(frozen=True)
class NonlinearStage:
    """The stage that adds the summands to the linear predictor."""

    names: tuple[str, ...]
    summands: tuple[Summand, ...]

    @property
    def size(self) -> int:
        """The number of parameters."""
        return len(self.names)

    def __call__(self, linear_predictor: Array, params: Array, block: Mapping[str, Array]) -> Array:
        """Return `linear_predictor` (slots, units) plus the summands at `params`."""
        values = {name: params[k] for k, name in enumerate(self.names)}
        for summand in self.summands:
            cell_mask = block[summand.cells]
            value = jnp.where(
                cell_mask, _evaluate_masked(summand.tree, cell_mask, values, block), 0.0
            )
            linear_predictor = (
                linear_predictor + value
                if summand.slot is None
                else linear_predictor.at[summand.slot].add(value)
            )
        return linear_predictor


def find_cancelling_parameters(
    stage: NonlinearStage, arrays: Mapping[str, AnyArray], available: Bools
) -> list[str]:
    """Return the parameters whose terms are all equal across each task's alternatives."""

    def is_constant(name: str) -> bool:
        values = np.broadcast_to(arrays[name], available.shape)
        first = np.take_along_axis(values, available.argmax(axis=0)[None], axis=0)
        return bool(np.all(values == first, where=available))

    effective = set()
    for summand in stage.summands:
        is_shared = np.array_equal(arrays[summand.cells], available)
        for term in iterate_summands(summand.tree):
            if not (is_shared and all(map(is_constant, list_columns(term)))):
                effective.update(list_parameters(term))
    return [name for name in stage.names if name not in effective]


def _evaluate_masked(
    node: Node, is_used: Array, values: Mapping[str, Array], block: Mapping[str, Array]
) -> Any:
    """Evaluate `node`, with no gradient through the cells where `is_used` is false.

    Masking only the result leaves 0 × NaN in the gradient, so the parameters are masked too.
    """

    def evaluate_child(part: Node, cell_mask: Array = is_used) -> Any:
        return _evaluate_masked(part, cell_mask, values, block)

    match node:
        case Constant(value):
            return jnp.asarray(value)
        case Name(name):
            return block[name]
        case Parameter(name):
            return _mask_gradient(is_used, values[name])
        case Call("where", (condition, if_true, if_false)):
            is_true = evaluate_child(condition) != 0
            return jnp.where(
                is_true,
                evaluate_child(if_true, is_used & is_true),
                evaluate_child(if_false, is_used & ~is_true),
            )
        case Call("**", (base, Constant(float(power)))) if power.is_integer() and abs(power) < 99:
            return evaluate_child(base) ** int(power)
        case Call("**" | "sqrt", (base, *remaining)):  # The derivative at 0 would be 0 × inf.
            value = evaluate_child(base)
            exponent = evaluate_child(remaining[0]) if remaining else jnp.asarray(0.5)
            at_zero = 0.0 ** jax.lax.stop_gradient(exponent)
            return jnp.where(value == 0, at_zero, jnp.where(value == 0, 1.0, value) ** exponent)
        case Call(function, (Parameter(name), *words)) if function == SMOOTHED_LOYALTY:
            return _mask_gradient(
                is_used, compute_smoothed_loyalty(jnp, values[name], *map(evaluate_child, words))
            )
    return FUNCTIONS[node.function][1](jnp, *map(evaluate_child, node.arguments))


def _mask_gradient(cell_mask: Array, value: Array) -> Array:
    """Broadcast `value`, stopping its gradient outside `cell_mask`."""
    return jnp.where(cell_mask, value, jax.lax.stop_gradient(value))


def evaluate_on_host(node: Node, lookup: Callable[[Name | Parameter], Any]) -> Any:
    """Evaluate a summand's tree with NumPy; `lookup` gives the value of each leaf."""
    if isinstance(node, Constant):
        return np.asarray(node.value)
    if not isinstance(node, Call):
        return np.asarray(lookup(node))
    function = (
        compute_smoothed_loyalty
        if node.function == SMOOTHED_LOYALTY
        else FUNCTIONS[node.function][1]
    )
    with np.errstate(all="ignore"):
        return function(np, *(evaluate_on_host(argument, lookup) for argument in node.arguments))


@dataclass(eq=False)
class NonlinearCompiler:
    """Converts expressions by alternative into a `NonlinearStage` and the arrays that it reads."""

    data: ChoiceData
    faults: list[Fault]
    arrays: dict[str, AnyArray] = field(default_factory=dict)

    def compile_utility(self, utility: Mapping[str, Node]) -> NonlinearStage:
        """Return the stage for `utility`, and store its data in `arrays`."""
        summands = []
        for label, node in utility.items():
            self.data.load_columns(list_columns(node))
            cell_mask = get_cell_mask(label, self.data)
            slot = None
            if label != ALL_ALTERNATIVES and self.data.is_aligned:
                slot = int(cell_mask.any(axis=1).argmax())
            tree = _DataExtractor(self, label, slot).extract_data(node, cell_mask, certain=True)
            summands.append(Summand(tree, self.store_array(cell_mask, slot), slot))
        names = dict.fromkeys(name for node in utility.values() for name in list_parameters(node))
        return NonlinearStage(tuple(names), tuple(summands))

    def store_array(self, values: AnyArray, slot: int | None) -> str:
        """Store `values`, or only their row `slot`, and return the array's name."""
        name = f"nonlinear:{len(self.arrays)}"
        self.arrays[name] = values if slot is None or values.ndim == 1 else values[slot]
        return name


@dataclass(frozen=True, eq=False)
class _DataExtractor:
    """Replaces the parameter-free subtrees of one alternative's expression by named arrays."""

    compiler: NonlinearCompiler
    label: str
    slot: int | None

    def extract_data(self, node: Node, cell_mask: Bools, *, certain: bool) -> Node:
        """Return `node` with its data extracted.

        `cell_mask` marks where the node may be evaluated, and `certain` is false if that depends on
        a parameter.
        """
        if not list_parameters(node):
            return self._replace_with_array(node, cell_mask, certain)
        if not isinstance(node, Call):
            return node
        if node.function != SMOOTHED_LOYALTY:  # Refuse an unknown function, or the wrong arguments.
            evaluate_expression(
                replace(node, arguments=(Constant(1.0),) * len(node.arguments)), self._table
            )
        first, *remaining = node.arguments
        argument_masks = [cell_mask] * len(remaining)
        if node.function == "where" and not list_parameters(first):
            condition = self._evaluate_node(first)
            argument_masks = [cell_mask & (abs(condition) > 0), cell_mask & (condition == 0)]
        elif node.function == "boxcox" and certain and not list_parameters(first):
            problem = f"boxcox() in the utility of {self.label!r} is given a negative number"
            negative = find_tasks_with_any(cell_mask & (self._evaluate_node(first) < 0))
            self.compiler.faults.append(Fault(negative, problem, "Shift it, or use where()"))
        extracted = self.extract_data(first, cell_mask, certain=certain)
        certain &= node.function != "where" or not list_parameters(first)
        others = (
            self.extract_data(x, argument_mask, certain=certain)
            for x, argument_mask in zip(remaining, argument_masks, strict=True)
        )
        return replace(node, arguments=(extracted, *others))

    @property
    def _table(self) -> ChoiceData:
        """The data that names refer to."""
        return self.compiler.data

    def _evaluate_node(self, node: Node) -> AnyArray:
        """Evaluate a parameter-free node for this alternative."""
        return evaluate_for_alternative(self.label, node, self._table, self.compiler.faults)[1]

    def _replace_with_array(self, node: Node, cell_mask: Bools, certain: bool) -> Node:
        """Return a constant or an array's name for `node`, recording its non-finite cells."""
        if not list_columns(node):
            return Constant(float(evaluate_expression(node, self._table)))
        values = self._evaluate_node(node)
        if (non_finite_mask := cell_mask & ~np.isfinite(values)).any():
            name = f"a term in {', '.join(list_columns(node))}"
            faults = find_non_finite_faults(
                self._table,
                DesignColumn(name, name, lambda: values, list_columns(node)),
                non_finite_mask,
            )
            self.compiler.faults += [fault for fault in faults if certain or fault.missing]
        return Name(self.compiler.store_array(values, self.slot))
