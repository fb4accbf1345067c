"""Shared code of the nested and cross-nested logits: one level of a tree, and its λ parameters."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxchoice.arrays import Bools, Floats
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.problem import Parameter
from jaxchoice.data.choices import ChoiceData
from jaxchoice.errors import ChoiceError, NotIdentifiedError, format_list, suggest_nearest
from jaxchoice.io.columns import to_key

GroupIndices: TypeAlias = tuple[int, ...]
"""The zero-based group index of each row of an array."""
TreeLevels: TypeAlias = tuple[tuple[GroupIndices, tuple[int, ...]], ...]
"""By level, from the alternatives up: each row's nest, and the index of each nest's λ or −1."""

MIN_LAMBDA = 1e-3


class GroupedSoftmax(NamedTuple):
    """The result of a softmax within groups."""

    log_conditional: Array
    """(members, ...): log P(member | group), −∞ if the member is unavailable."""
    log_sums: Array
    """(groups, ...): each group's log-sum-exp, 0 if it has no available member."""
    available: Array
    """(groups, ...): whether the group has an available member."""


def compute_grouped_softmax(
    values: Array, available: Array, groups: GroupIndices
) -> GroupedSoftmax:
    """Apply a softmax within each group of rows, with one exp per row and one log per group."""
    is_member = append_axes(np.equal.outer(np.arange(max(groups) + 1), groups), values.ndim + 1)
    masked = jnp.where(available, values, -jnp.inf)
    maximum = jnp.where(is_member, jax.lax.stop_gradient(masked), -jnp.inf).max(axis=1)
    is_nonempty = maximum != -jnp.inf
    maximum = jnp.where(is_nonempty, maximum, 0.0)
    shifted = masked - broadcast_to_members(maximum, groups)
    total = jnp.tensordot(_build_membership_matrix(groups), jnp.exp(shifted), (0, 0))
    log_total = jnp.log(jnp.where(is_nonempty, total, 1.0))
    return GroupedSoftmax(
        shifted - broadcast_to_members(log_total, groups), maximum + log_total, is_nonempty
    )


def broadcast_to_members(by_group: Array, groups: GroupIndices) -> Array:
    """Copy each group's finite value to its members, by a product to avoid a scatter gradient."""
    return jnp.tensordot(_build_membership_matrix(groups), by_group, 1)


def _build_membership_matrix(groups: GroupIndices) -> Floats:
    """Return the (members, groups) indicator matrix."""
    return np.eye(max(groups) + 1)[list(groups)]


def append_axes(values: Array | Bools, ndim: int) -> Array:
    """Append axes of length 1 until `values` has `ndim` axes."""
    return jnp.expand_dims(values, tuple(range(values.ndim, ndim)))


def compute_nest_shares(
    values: Array,
    available: Array,
    nests: GroupIndices,
    lambda_indices: tuple[int, ...],
    params: Array,
) -> GroupedSoftmax:
    """Return the grouped softmax of values / λ, with the nests' inclusive values as `log_sums`.

    `lambda_indices` gives the index of each nest's λ in `params`, or −1 if it has none.
    """
    lambdas = append_axes(jnp.append(params, 1.0)[np.array(lambda_indices)], values.ndim)
    level = compute_grouped_softmax(values * (1 / lambdas)[np.array(nests)], available, nests)
    return level._replace(log_sums=lambdas * level.log_sums)


def require_nests(nests: object, shared: object) -> None:
    """Validate the types of `nests` and `shared`."""
    if not isinstance(nests, Mapping) or not nests:
        raise ChoiceError('`nests` must be a dict such as {"ground": ["train", "bus", "car"]}.')
    if not isinstance(shared, bool):
        raise ChoiceError(f"`shared` must be True or False, not {shared!r}.")


def require_members(nest: Hashable, members: object) -> None:
    """Require a nest's members to be a non-empty list."""
    if not isinstance(members, list | tuple) or not members:
        raise ChoiceError(f"The nest {nest!r} must be a list of alternatives, not {members!r}.")


def find_member_slot(label: Hashable, nest: Hashable, data: ChoiceData) -> int:
    """Return the slot of the alternative `label`, which `nest` lists."""
    try:
        return data.get_alternative_index(label)
    except ChoiceError:
        raise ChoiceError(
            f"The nest {nest!r} lists {label!r}, which is not an alternative of the data. "
            f"{suggest_nearest(label, data.alternatives)}"
        ) from None


def format_lambda_name(nest: Hashable, shared: bool) -> str:
    """Return the name of a nest's λ parameter."""
    return "lambda" if shared else f"lambda:{to_key(nest)}"


def build_lambda_parameters(names: Sequence[str]) -> list[Parameter]:
    """Return the λ parameters, started at 1, which is the multinomial logit."""
    return [
        Parameter(name, start=1.0, lower=MIN_LAMBDA, groups=("lambda",), null_value=1.0)
        for name in names
    ]


def build_lambda_hints(names: Sequence[str]) -> dict[str, str]:
    """Return the message for each λ that is not identified."""
    return {
        name: f"{name!r} needs tasks that offer two members of its nest, tasks that also offer "
        "something outside it, and a utility that varies between tasks. Change the nests, or "
        f"pass fixed={{{name!r}: 1}}."
        for name in names
    }


def add_identification_check(
    bound_model: BoundModel, names: Sequence[str], available: Bools, tree_levels: TreeLevels
) -> BoundModel:
    """Make a fit refuse a free λ whose nest never offers two members. It still predicts.

    Such a λ cancels only up to rounding, which a solver may mistake for a slope.
    """
    starts = bound_model.problem.starts
    if starts is None:
        return bound_model

    def require_identified(free_names: Collection[str]) -> None:
        unidentified = {*names}.intersection(free_names)
        is_present = available
        for groups, lambda_indices in tree_levels:
            sizes = np.array(
                [is_present[rows > 0].sum(axis=0) for rows in _build_membership_matrix(groups).T]
            )
            unidentified -= {
                names[k]
                for k, n in zip(lambda_indices, sizes, strict=True)
                if k >= 0 and n.max() > 1
            }
            is_present = sizes > 0
        if reasons := build_lambda_hints(sorted(unidentified)).values():
            raise NotIdentifiedError(" ".join(["The model is not identified.", *reasons]))

    policy = replace(starts, check=require_identified)
    return replace(bound_model, problem=replace(bound_model.problem, starts=policy))


def list_lambda_notes(params: pd.Series, names: Sequence[str]) -> Iterator[str]:
    """Yield notes on each λ that is above 1 or at its lower bound."""
    lambdas = params[params.index.intersection(names)]
    if high := lambdas.index[lambdas > 1].tolist():
        yield (
            f"λ is above 1 for {format_list(high, 12)}: the members of such a nest are less "
            "alike than other alternatives, and the model agrees with utility maximisation only "
            "over part of the data. Try other nests, or bounds={'lambda': (0, 1)}."
        )
    if low := lambdas.index[lambdas <= MIN_LAMBDA].tolist():
        yield (
            f"λ is at its lower bound for {format_list(low, 12)}. Choice within such a nest is "
            "deterministic, or contradicts the utility. Check the utility and the nests."
        )
