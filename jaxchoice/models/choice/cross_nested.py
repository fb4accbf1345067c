"""The cross-nested logit, in which an alternative is divided between nests."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, final

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.family import Block, Family
from jaxchoice.core.masks import log_softmax, log_sum_exp
from jaxchoice.core.problem import Parameter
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
from jaxchoice.optimize.starts import MultiStart

LAMBDA_STARTS = (0.3, 0.5, 0.75)
"""A start of λ = 1 is avoided: there α has no effect, and drifts to a local optimum at a bound."""
RANDOM_START_COUNT = 9
DEGENERATE_LAMBDA = 0.05
"""Below this λ a nest is nearly a maximum, and single tasks create local maxima."""
ALPHA_EPSILON = 1e-12
"""Added to every α, so that its log is finite at 0."""


@final
@dataclass(frozen=True)
class CrossNestedFamily(Family):
    """A nested logit over links, each of which allocates part of one alternative to one nest."""

    link_slots: nests.GroupIndices
    link_nests: nests.GroupIndices
    alpha_indices: tuple[int, ...]
    """By link: its alternative, its nest, and the index of its α, or −1 if that is implied."""
    lambda_indices: tuple[int, ...]
    """By nest: the index of its λ, or −1."""

    @property
    def workspace_size(self) -> int:
        """The approximate number of intermediate values per unit."""
        return 6 * len(self.link_slots)

    def _evaluate_nests(
        self, linear_predictor: Array, params: Array, block: Block
    ) -> nests.GroupedSoftmax:
        """Return the softmax of the links within each nest."""
        alphas = jnp.append(params, 0.0)[np.array(self.alpha_indices)]
        remainder = 1 - np.equal.outer(self.link_slots, self.link_slots) @ alphas
        # A negative remainder gives NaN, so the solver shortens its step.
        log_alphas = jnp.log(
            jnp.where(np.array(self.alpha_indices) < 0, remainder, alphas) + ALPHA_EPSILON
        )
        values = nests.broadcast_to_members(linear_predictor, self.link_slots) + nests.append_axes(
            log_alphas, linear_predictor.ndim
        )
        available = block["available"][np.array(self.link_slots)]
        return nests.compute_nest_shares(
            values, available, self.link_nests, self.lambda_indices, params
        )

    def log_probabilities(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return (outcomes, ..., units) log-probabilities, −∞ where unavailable."""
        log_conditional, values, is_nonempty = self._evaluate_nests(linear_predictor, params, block)
        log_nests = jnp.where(is_nonempty, log_softmax(values, is_nonempty), 0.0)
        log_links = log_conditional + nests.broadcast_to_members(log_nests, self.link_nests)
        by_alternative = nests.compute_grouped_softmax(
            log_links, log_links != -jnp.inf, self.link_slots
        )
        return jnp.where(block["available"], by_alternative.log_sums, -jnp.inf)

    def inclusive_value(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return each unit's expected maximum utility, up to a constant."""
        _, values, is_nonempty = self._evaluate_nests(linear_predictor, params, block)
        return log_sum_exp(values, is_nonempty)


@final
@dataclass(frozen=True, eq=False)
class CrossNestedLogit(ChoiceModel):
    """The cross-nested logit, in which an alternative may belong to several nests.

    P(j) ∝ Σ_m y_jm S_m^(λ_m − 1), with y_jm = (α_jm exp V_j)^(1/λ_m) and S_m = Σ_j y_jm. An
    alternative in several nests has a parameter `alpha:alternative:nest` for all but the last,
    which takes the remainder. λ is as in `NestedLogit`.

    Parameters
    ----------
    utility : str or dict of str to str
        A formula, `generic | person | by alternative`, or an expression for each alternative.
    nests : dict
       The list of alternatives in each nest.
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
       If a nest is empty, contains a nest, or repeats an alternative.

    Examples
    --------
    >>> nests = {"public": ["train", "bus"], "road": ["bus", "car"]}
    >>> model = jc.CrossNestedLogit("gc | 0", nests, shared=True)
    >>> fit = model.with_params({"gc": 0.0, "lambda": 1.0, "alpha:bus:public": 0.5})
    >>> fit.predict(jc.datasets.travel_mode()).iloc[0].round(2).tolist()
    [0.25, 0.25, 0.25, 0.25]
    """

    nests: Mapping[Hashable, Sequence[Hashable]] | None = None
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
        for nest, members in (self.nests or {}).items():
            nests.require_members(nest, members)
            if any(isinstance(member, Mapping) for member in members):
                raise ChoiceError(f"The nest {nest!r} holds a nest. Cross nests have one level.")
            if len({*map(to_key, members)}) < len(members):
                raise ChoiceError(f"The nest {nest!r} lists an alternative twice. Keep one.")

    def _get_lambda_names(self) -> dict[Hashable, str]:
        """Return the name of the λ of each nest with more than one member."""
        nest_names = (nest for nest, members in (self.nests or {}).items() if len(members) > 1)
        return {nest: nests.format_lambda_name(nest, self.shared) for nest in nest_names}

    def _get_alpha_names(self) -> dict[str, list[str]]:
        """Return, by alternative, the name of its α in each nest, including the implied last."""
        names: dict[str, list[str]] = {}
        for nest, members in (self.nests or {}).items():
            for label in map(to_key, members):
                names.setdefault(label, []).append(f"alpha:{label}:{to_key(nest)}")
        return names

    def family(self, data: ChoiceData, state: State) -> Piece:
        """Return the family, with its parameters."""
        require_full_choice_sets(data, self.title)
        lambdas = self._get_lambda_names()
        members_by_nest = self.nests or {}
        names = list(dict.fromkeys(lambdas.values()))
        alphas = [
            Parameter(
                name,
                start=self._compute_alpha_start(alpha_names),
                lower=0.0,
                upper=1.0,
                groups=("alpha",),
            )
            for alpha_names in self._get_alpha_names().values()
            for name in alpha_names[:-1]
        ]
        parameters = [*nests.build_lambda_parameters(names), *alphas]
        index_by_name = {parameter.name: index for index, parameter in enumerate(parameters)}
        links = [
            (
                nests.find_member_slot(x, nest, data),
                nest_index,
                index_by_name.get(f"alpha:{to_key(x)}:{to_key(nest)}", -1),
            )
            for nest_index, (nest, members) in enumerate(members_by_nest.items())
            for x in members
        ]
        links += [
            (copy, nest_index, alpha_index)
            for copy, original in find_copies(data, state).items()
            for slot, nest_index, alpha_index in links
            if slot == original
        ]
        unnested = sorted({*range(len(data.alternatives))} - {slot for slot, *_ in links})
        links += [
            (slot, nest_index, -1) for nest_index, slot in enumerate(unnested, len(members_by_nest))
        ]
        lambda_indices = [
            index_by_name.get(lambdas.get(nest, ""), -1) for nest in members_by_nest
        ] + [-1] * len(unnested)
        link_slots, link_nests, alpha_indices = zip(*links, strict=True)
        hints = nests.build_lambda_hints(names) | {
            x.name: f"{x.name!r} has no effect unless the λ of its nests differ from 1 and they "
            f"hold different alternatives. Pass fixed={{{x.name!r}: 0.5}}, or drop a nest."
            for x in alphas
        }
        family = CrossNestedFamily(link_slots, link_nests, alpha_indices, tuple(lambda_indices))
        search = MultiStart(
            list(index_by_name),
            partial(self._list_candidates, names),
            degenerate_below=dict.fromkeys(names, DEGENERATE_LAMBDA),
        )
        return Piece(family, parameters, hints=hints, search=search)

    def _list_candidates(self, lambda_names: Sequence[str]) -> list[dict[str, float]]:
        """Return starts with equal λ and α, then random ones. The user's values are kept."""
        initialized = self.initialized_names
        lambdas = [name for name in lambda_names if initialized.isdisjoint({name, "lambda"})]
        allocations = [
            x for x in self._get_alpha_names().values() if initialized.isdisjoint({*x, "alpha"})
        ]
        candidates = [dict.fromkeys(lambdas, value) for value in LAMBDA_STARTS]
        rng = np.random.default_rng(0)
        for _ in range(RANDOM_START_COUNT):
            candidate = {name: rng.uniform(0.15, 0.9) for name in lambdas}
            for names in allocations:
                shares = 0.9 * rng.dirichlet(np.ones(len(names))) + 0.1 / len(names)
                candidate.update(zip(names[:-1], shares, strict=False))
            candidates.append(candidate)
        return candidates

    def _compute_alpha_start(self, alphas: Sequence[str]) -> float:
        """Return an equal share of the allocation that the user's values leave unassigned."""
        user_values = {**(self.start or {}), **(self.fixed or {})}
        values = [user_values.get(name, user_values.get("alpha")) for name in alphas[:-1]]
        known = [value for value in values if isinstance(value, int | float)]
        if sum(known) > 1 + ALPHA_EPSILON:
            raise ChoiceError(f"The values of {', '.join(alphas[:-1])} add up to more than 1.")
        return (1 - sum(known)) / (len(alphas) - len(known))

    def build_bound_model(self, data: ChoiceData, state: State, **options: Any) -> BoundModel:
        """Bind to `data`, with a check before fitting that each λ is identified."""
        bound_model = super().build_bound_model(data, state, **options)
        family = bound_model.problem.kernel.family
        outcomes = bound_model.outcomes
        assert isinstance(family, CrossNestedFamily)
        assert outcomes is not None
        links = list(family.link_slots)
        tree_levels = ((family.link_nests, family.lambda_indices),)
        return nests.add_identification_check(
            bound_model,
            [*self._get_lambda_names().values()],
            outcomes.available[links],
            tree_levels,
        )

    def list_summary_notes(self, estimate: Estimate) -> list[str]:
        """Report each λ that is out of range, and the value of each implied α."""
        notes = [
            *super().list_summary_notes(estimate),
            *nests.list_lambda_notes(estimate.params, [*self._get_lambda_names().values()]),
        ]
        for *free, implied in self._get_alpha_names().values():
            if free and {*free} <= {*estimate.params.index}:
                remainder = 1 - estimate.params[free].sum()
                note = f"The implied {implied!r} is {remainder:.4f}."
                if remainder < 1e-4:
                    note += " It is at its lower bound: remove the alternative from that nest."
                notes.append(note)
        return notes
