"""The nested logit, to any depth."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import Any, TypeAlias, final

import jax.numpy as jnp
from jax import Array

from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.family import Block, Family
from jaxchoice.core.masks import log_softmax, log_sum_exp
from jaxchoice.data.choices import ChoiceData
from jaxchoice.design.copies import find_copies
from jaxchoice.design.state import State
from jaxchoice.errors import ChoiceError
from jaxchoice.io.columns import to_key
from jaxchoice.models.assembly import Piece
from jaxchoice.models.choice import nests
from jaxchoice.models.choice.base import ChoiceModel
from jaxchoice.models.choice.requirements import require_full_choice_sets
from jaxchoice.models.estimate import Estimate
from jaxchoice.models.traits import Capability

NestPath: TypeAlias = tuple[str, ...]
"""The nests around an alternative, from the outermost in."""

MAX_DEPTH = 20


@final
@dataclass(frozen=True)
class NestedFamily(Family):
    """A logit within each nest of a tree, and among its top-level nests."""

    tree_levels: nests.TreeLevels

    @property
    def workspace_size(self) -> int:
        """The approximate number of intermediate values per unit."""
        return sum(2 * len(groups) for groups, _ in self.tree_levels)

    def _evaluate_levels(
        self, linear_predictor: Array, params: Array, block: Block
    ) -> list[nests.GroupedSoftmax]:
        """Return the softmax of each level, from the alternatives up."""
        levels = []
        values = linear_predictor
        available = block["available"]
        for groups, lambda_indices in self.tree_levels:
            levels.append(
                nests.compute_nest_shares(values, available, groups, lambda_indices, params)
            )
            _, values, available = levels[-1]
        return levels

    def log_probabilities(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return (outcomes, ..., units) log-probabilities, −∞ where unavailable."""
        levels = self._evaluate_levels(linear_predictor, params, block)
        log_probabilities = log_softmax(levels[-1].log_sums, levels[-1].available)
        for level, (groups, _) in zip(levels[::-1], self.tree_levels[::-1], strict=True):
            log_probabilities = level.log_conditional + nests.broadcast_to_members(
                jnp.where(level.available, log_probabilities, 0.0), groups
            )
        return log_probabilities

    def inclusive_value(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return each unit's expected maximum utility, up to a constant."""
        top_level = self._evaluate_levels(linear_predictor, params, block)[-1]
        return log_sum_exp(top_level.log_sums, top_level.available)


@final
@dataclass(frozen=True, eq=False)
class NestedLogit(ChoiceModel):
    """The nested logit, to any depth.

    Within a nest, P(j) = exp(V_j / λ) / Σ_k exp(V_k / λ). At the level above, the nest has the
    utility λ log Σ_k exp(V_k / λ). Its parameter is `lambda:nest`; a nest of one member has none.

    Parameters
    ----------
    utility : str or dict of str to str
        A formula, `generic | person | by alternative`, or an expression for each alternative.
    nests : dict
       The members of each nest, as in `{"ground": ["car", {"public": ["train", "bus"]}]}`. An
       alternative that is not listed is in no nest.
    shared : bool, default False
       Whether all nests have one parameter, `lambda`.
    base : label, optional
        The reference alternative. By default, the first sorted label.
    scale : str, optional
        A column, each level of which multiplies the utility by a parameter `scale:level`.
    scale_base : label, optional
        The level of `scale` whose multiplier is 1. By default, the first.
    define : dict of str to str, optional
        Named expressions that the model's formulas can use.
    fixed, start : dict of str to float, optional
        Fixed values and starting values, by parameter or term name.
    bounds : dict of str to (lower, upper), optional
        Bounds by parameter or term name. None leaves one side unbounded.
    constraints : sequence of str, optional
        Linear equalities and inequalities between parameters, such as "b.x >= 2*b.y".

    Raises
    ------
    ChoiceError
       If `nests` is malformed, repeats an alternative or a nest, or is more than 20 deep.

    Examples
    --------
    >>> model = jc.NestedLogit("gc | 0", {"ground": ["train", "bus", "car"]})
    >>> fit = model.with_params({"gc": 0.0, "lambda:ground": 0.5})
    >>> round(float(fit.predict(jc.datasets.travel_mode())["air"].iloc[0]), 3)
    0.366
    """

    nests: Mapping[Hashable, Any] | None = None
    _: KW_ONLY
    shared: bool = False

    needs_labels = True
    accepts_new_alternatives = True

    capabilities = Capability.INCLUSIVE_VALUE
    likelihood_id = "logit"

    declares_shift_invariance = True

    def __post_init__(self) -> None:
        """Validate the arguments."""
        super().__post_init__()
        nests.require_nests(self.nests, self.shared)
        nest_by_label: dict[str, str] = {}
        for label, nest, _ in self._list_leaves():
            if to_key(label) in nest_by_label:
                raise ChoiceError(
                    f"{label!r} is listed twice, in the nests {nest_by_label[to_key(label)]!r} and "
                    f"{nest!r}. Keep one, or use jc.CrossNestedLogit to divide it between them."
                )
            nest_by_label[to_key(label)] = nest

    def _list_leaves(self) -> list[tuple[Hashable, str, NestPath]]:
        """Return each listed alternative, its nest, and its path of nests that have a λ."""
        return list(_walk_tree(self.nests or {}, (), set(), MAX_DEPTH))

    def _get_lambda_name(self, nest: str) -> str:
        """Return the name of the λ of `nest`."""
        return nests.format_lambda_name(nest, self.shared)

    def _list_lambda_names(self) -> list[str]:
        """Return the distinct names of the λ parameters."""
        return list(
            dict.fromkeys(
                self._get_lambda_name(x) for *_, path in self._list_leaves() for x in path
            )
        )

    def family(self, data: ChoiceData, state: State) -> Piece:
        """Return the family, with its parameters."""
        require_full_choice_sets(data, self.title)
        path_by_slot = {
            nests.find_member_slot(label, nest, data): path
            for label, nest, path in self._list_leaves()
        }
        path_by_slot |= {k: path_by_slot.get(x, ()) for k, x in find_copies(data, state).items()}
        # Each path ends in its slot, which acts as a single-member nest where the branch is short.
        paths: list[tuple[str | int, ...]] = [
            (*path_by_slot.get(slot, ()), slot) for slot in range(len(data.alternatives))
        ]
        names = self._list_lambda_names()
        tree_levels = []
        for depth in range(max(2, *map(len, paths)) - 1, 0, -1):
            parent_indices = {
                path: position
                for position, path in enumerate(dict.fromkeys(x[:depth] for x in paths))
            }
            lambda_indices = (
                names.index(self._get_lambda_name(x)) if isinstance(x, str) else -1
                for *_, x in parent_indices
            )
            tree_levels.append(
                (tuple(parent_indices[path[:depth]] for path in paths), tuple(lambda_indices))
            )
            paths = list(parent_indices)
        parameters = nests.build_lambda_parameters(names)
        hints = nests.build_lambda_hints(names)
        return Piece(NestedFamily(tuple(tree_levels)), parameters, hints=hints)

    def build_bound_model(self, data: ChoiceData, state: State, **options: Any) -> BoundModel:
        """Bind to `data`, with a check before fitting that each λ is identified."""
        bound_model = super().build_bound_model(data, state, **options)
        family = bound_model.problem.kernel.family
        outcomes = bound_model.outcomes
        assert isinstance(family, NestedFamily)
        assert outcomes is not None
        return nests.add_identification_check(
            bound_model, self._list_lambda_names(), outcomes.available, family.tree_levels
        )

    def list_summary_notes(self, estimate: Estimate) -> list[str]:
        """Report each λ that is out of range, or above that of its enclosing nest."""
        pairs = {
            (self._get_lambda_name(outer), self._get_lambda_name(inner))
            for *_, path in self._list_leaves()
            for outer, inner in pairwise(path)
        }
        order_notes = [
            f"{inner!r} is above {outer!r}, the λ of the nest around it, which utility "
            "maximisation does not allow everywhere. Try another tree."
            for outer, inner in sorted(pairs)
            if estimate.params.get(inner, 0.0) > estimate.params.get(outer, float("inf"))
        ]
        range_notes = nests.list_lambda_notes(estimate.params, self._list_lambda_names())
        return [*super().list_summary_notes(estimate), *range_notes, *order_notes]


def _walk_tree(
    branches: Mapping[Hashable, Any], path: NestPath, seen: set[str], remaining_depth: int
) -> Iterator[tuple[Hashable, str, NestPath]]:
    """Yield each alternative, the nest that lists it, and its enclosing nests that have a λ."""
    if not remaining_depth:
        raise ChoiceError(f"Nests may be {MAX_DEPTH} deep. Flatten the tree.")
    for name, contents in branches.items():
        nest = to_key(name)
        members = [contents] if isinstance(contents, Mapping) and contents else contents
        nests.require_members(name, members)
        if nest in seen:
            raise ChoiceError(f"Two nests are named {name!r}. Rename one.")
        seen.add(nest)
        member_count = sum(len(x) if isinstance(x, Mapping) else 1 for x in members)
        inner_path = (*path, nest) if member_count > 1 else path
        for member in members:
            if isinstance(member, Mapping):
                yield from _walk_tree(member, inner_path, seen, remaining_depth - 1)
            else:
                yield member, nest, inner_path
