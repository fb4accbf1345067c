"""The state of a fit with a new alternative."""

import copy
from collections.abc import Hashable

from jaxchoice.data.new_alternative import require_label
from jaxchoice.design.state import State
from jaxchoice.errors import ChoiceError, suggest_nearest
from jaxchoice.io.columns import sort_labels, to_key
from jaxchoice.results.fit_data import FitData


def copy_state(fit: FitData) -> tuple[State, State]:
    """Return a deep copy of the fit's state, and the innermost model's state within that copy."""
    state = copy.deepcopy(fit.state or State())
    base_state = state
    model = fit.model
    while model.is_mixture:
        base_state = base_state.setdefault("base", State())
        model = model.model  # type: ignore[attr-defined]
    return state, base_state


def add_copy_to_state(fit: FitData, label: Hashable, like: Hashable) -> State:
    """Implement `Fit.add_alternative`, which documents the parameters."""
    require_label(label)
    state, base_state = copy_state(fit)
    labels = base_state.get("alternatives", ())
    is_generic = fit.model.has_alternatives and labels is None
    if not (is_generic or fit.model.base_model.accepts_new_alternatives):
        raise ChoiceError(
            f"{fit.model.title} does not define the utility or the error of a new alternative. "
            "Use a logit, a nested or cross-nested logit, or a mixture of one."
        )
    key = to_key(label)
    name_by_alias = {to_key(x): name for name, x in base_state.get("aliases", {}).items()}
    like_key = to_key(like)
    if labels and like_key not in labels:
        like_key = name_by_alias.get(like_key, like_key)
    copies = base_state.setdefault("copies", {})
    if key in (*(labels or ()), *copies, like_key, base_state.get("opt_out")):
        raise ChoiceError(f"The fit already has {label!r}. Give the new alternative another label.")
    if labels and like_key not in labels:
        raise ChoiceError(f"like={like!r} is not an alternative. {suggest_nearest(like, labels)}")
    if like_key == base_state.get("opt_out"):
        raise ChoiceError(f"like={like!r} is the opt-out, which has no attributes. Name another.")
    if like_key in base_state.get("calibrated_copies", ()):
        raise ChoiceError(
            f"like={like!r} was added and then calibrated. Add all alternatives first."
        )
    copies[key] = copies.get(like_key, like_key)
    if labels:
        base_state["alternatives"] = _insert_sorted(labels, key)
    return state


def _insert_sorted(keys: list[str], key: str) -> list[str]:
    """Insert `key` at its sorted index. The others keep their order, which sets the reference."""
    labels = [int(x) if x.isdecimal() else x for x in (*keys, key)]
    index = sort_labels(labels).index(labels[-1])
    return [*keys[:index], key, *keys[index:]]
