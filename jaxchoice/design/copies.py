"""The alternatives of `Fit.add_alternative`, which share the parameters of an existing one."""

from functools import partial

import numpy as np

from jaxchoice.data.choices import ChoiceData
from jaxchoice.design.factored import DesignBuilder, DesignColumn
from jaxchoice.design.state import State
from jaxchoice.io.columns import as_labels


def find_copies(data: ChoiceData, state: State) -> dict[int, int]:
    """Return, by index in `data.alternatives`, each added alternative's original."""
    return {
        data.get_alternative_index(label): data.get_alternative_index(original)
        for label, original in state.get("copies", {}).items()
        if data.has_alternative(label) and data.has_alternative(original)
    }


def find_original_codes(data: ChoiceData, state: State) -> np.ndarray:
    """Return (alternatives,): each one's own index, or its original's if it was added."""
    copies = find_copies(data, state)
    return np.array([copies.get(index, index) for index in range(len(data.alternatives))])


def relabel_copies(data: ChoiceData, state: State) -> ChoiceData:
    """Make expressions read each added alternative's label as its original's."""
    if not state.get("copies") or not data.alternative:
        return data
    derived = {name: x for name, x in data.derived.items() if name != data.alternative}
    labels = as_labels(data.replace_fields(derived=derived).get_raw_column(data.alternative))
    for label, original in state["copies"].items():
        if data.has_alternative(label):
            labels = labels.assign_label(original, data.codes == data.get_alternative_index(label))
    return data.with_columns({data.alternative: labels})


def add_copy_constants(builder: DesignBuilder, data: ChoiceData, state: State) -> None:
    """Add `asc:label`, the difference from its original, for each calibrated added alternative."""
    for label in state.get("calibrated_copies", ()):
        is_copy = partial(np.equal, data.codes, data.index_by_key.get(label, -1))
        builder.add_attributes([(DesignColumn("asc", "asc", is_copy), f"asc:{label}", None)])
        builder.design.other_constants.add(f"asc:{label}")
