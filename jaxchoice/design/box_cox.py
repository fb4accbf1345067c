"""Box-Cox terms of very large or very small values, without cancellation error.

For any unit g, boxcox(x, p) = g**p * boxcox(x / g, p) + boxcox(g, p). The last term can exceed the
differences between alternatives by 16 digits. If every alternative has it, it is dropped.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from jaxchoice.arrays import AnyArray, Bools
from jaxchoice.data.expression import Call, Constant, Name, Node, list_columns
from jaxchoice.design.expressions import iterate_summands
from jaxchoice.design.nonlinear import NonlinearStage, Summand

MIN_DECADES = 3
"""Values within this many powers of ten of 1 are left as they are."""


def rescale_box_cox(
    stage: NonlinearStage, arrays: Mapping[str, AnyArray], available: Bools
) -> NonlinearStage:
    """Return a stage that differs from `stage` by a constant within each task."""
    result = list(stage.summands)
    groups: dict[Node, list[tuple[int, Call]]] = defaultdict(list)
    for index, summand in enumerate(result):
        for term in iterate_summands(summand.tree):
            if (call := _find_box_cox(term)) is not None:
                template = replace(call, arguments=(Constant(1.0), call.arguments[1]))
                groups[_replace_subtree(term, call, template)].append((index, call))
    for members in groups.values():
        bases = [(result[index], list_columns(call)[0]) for index, call in members]
        if (unit := _choose_unit(bases, arrays, available)) is None:
            continue
        for index, call in members:
            base, power = call.arguments
            scaled = replace(call, arguments=(Call("/", (base, unit)), power))
            product = Call("*", (scaled, Call("**", (unit, power))))
            tree = _replace_subtree(result[index].tree, call, product)
            result[index] = replace(result[index], tree=tree)
    return replace(stage, summands=tuple(result))


def _find_box_cox(term: Node) -> Call | None:
    """Return the boxcox() call of which `term` is a multiple that depends on no column."""
    match term:
        case Call("boxcox", (Name(), power)) if not list_columns(power):
            return term
        case Call("*" | "-", factors):
            with_columns = [x for x in factors if list_columns(x)]
            return _find_box_cox(with_columns[0]) if len(with_columns) == 1 else None
        case Call("/", (numerator, denominator)) if not list_columns(denominator):
            return _find_box_cox(numerator)
    return None


def _replace_subtree(node: Node, old: Node, new: Node) -> Node:
    """Replace every occurrence of the subtree `old` by `new`."""
    if node == old:
        return new
    if not isinstance(node, Call):
        return node
    return replace(node, arguments=tuple(_replace_subtree(x, old, new) for x in node.arguments))


def _choose_unit(
    bases: list[tuple[Summand, str]], arrays: Mapping[str, AnyArray], available: Bools
) -> Constant | None:
    """Return a power of ten near the arrays in `bases`, if extreme and in every alternative."""
    coverage = np.zeros(available.shape, dtype=int)
    positive = []
    for summand, name in bases:
        cells = arrays[summand.cells]
        values = np.broadcast_to(arrays[name], cells.shape)
        coverage[slice(None) if summand.slot is None else summand.slot] += cells
        positive.append(values[cells & (values > 0) & np.isfinite(values)])
    values = np.concatenate(positive)
    if not values.size or (coverage[available] != 1).any():
        return None
    decades = round(float(np.log10(values, dtype=float).mean()))
    return Constant(10.0**decades) if abs(decades) >= MIN_DECADES else None
