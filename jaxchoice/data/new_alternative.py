"""A new alternative in choice data, as a copy of an existing one."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from jaxchoice.data.choice_sets import ChoiceSets
from jaxchoice.data.layouts import require_grid_size
from jaxchoice.errors import ChoiceError
from jaxchoice.io.columns import rearrange_cells, sort_labels, to_key

Data = TypeVar("Data", bound=ChoiceSets)


def require_label(label: object) -> None:
    """Refuse a `label` that is neither text nor a number."""
    if not isinstance(label, str | int | float | np.integer):
        raise ChoiceError(f"An alternative's label must be text or a number, not {label!r:.200}.")


def copy_alternative(data: Data, label: Hashable, like: Hashable) -> Data:
    """Return `data` with `label` offered, and not chosen, in every task that offers `like`."""
    require_label(label)
    like_index = data.get_alternative_index(like)
    if data.has_alternative(label):
        raise ChoiceError(f"The data already has {label!r}. To change it, use data.assign(...).")
    if like_index == data.opt_out_index:
        raise ChoiceError(f"like={like!r} is the opt-out, which has no attributes. Name another.")
    slot_count, task_count = data.codes.shape
    require_grid_size(slot_count + 1, task_count)
    is_source = (data.codes == like_index) & (data.available | data.is_aligned)
    source_slots = is_source.argmax(axis=0)[None]
    labels = sort_labels([*data.alternatives, label])
    code_by_index = np.array([labels.index(x) for x in data.alternatives], dtype=np.int32)

    def prepend_slot(cells: Any) -> Any:
        if cells.ndim == 1:
            return cells
        return np.concatenate([np.take_along_axis(cells, source_slots, axis=0), cells])

    available = prepend_slot(data.available)
    available[0] &= is_source.any(axis=0)
    codes = prepend_slot(code_by_index[data.codes])
    codes[0] = labels.index(label)
    outcome = {name: prepend_slot(cells) for name, cells in data.outcome.items()}
    for name in outcome.keys() - {"correction"}:
        outcome[name][0] = 0
    copy = data.replace_fields(
        alternatives=tuple(labels),
        codes=codes,
        available=available,
        outcome=outcome,
        rows=None if data.rows is None else prepend_slot(data.rows),
        derived={name: rearrange_cells(x, prepend_slot) for name, x in data.derived.items()},
    )
    copy = _copy_definitions(copy, to_key(label), data.resolve_alias(like))
    return copy.align_slots(labels) if data.is_aligned else copy


def _copy_definitions(data: Data, key: str, like_key: str) -> Data:
    """Give the alternative `key` the expressions of `like_key`, so that it follows their inputs."""

    def add_entry(nodes: Mapping[Any, Any]) -> Mapping[Any, Any]:
        return {**nodes, key: nodes[like_key]} if like_key in nodes else nodes

    origins = data.origins
    definitions = {
        name: replace(x, by_label=add_entry(x.by_label)) for name, x in origins.definitions.items()
    }
    origins = replace(
        origins,
        definitions=definitions,
        attributes={name: add_entry(nodes) for name, nodes in origins.attributes.items()},
        available=add_entry(origins.available),
    )
    return data.replace_fields(origins=origins)
