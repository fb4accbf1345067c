"""The base class of the models of a choice among alternatives."""

from abc import abstractmethod
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.outcomes import Outcomes
from jaxchoice.core.problem import Problem
from jaxchoice.core.start_policy import StartPolicy
from jaxchoice.data.choices import ChoiceData
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.expression import Node, list_columns, list_parameters, parse_definitions
from jaxchoice.data.saved_layout import OUTCOME_KEYWORDS
from jaxchoice.design.box_cox import rescale_box_cox
from jaxchoice.design.copies import relabel_copies
from jaxchoice.design.factored import Design, require_complete
from jaxchoice.design.formula import Formula
from jaxchoice.design.history import HistoryTerm, add_history_columns, find_history_terms
from jaxchoice.design.inspection import list_utility_nodes
from jaxchoice.design.nonlinear import NonlinearCompiler, find_cancelling_parameters
from jaxchoice.design.notations import (
    Utility,
    build_choice_design,
    has_specific_terms,
    parse_utility,
)
from jaxchoice.design.starting_values import StartingValues
from jaxchoice.design.state import State
from jaxchoice.errors import ChoiceError, format_list, warn
from jaxchoice.io.columns import to_key
from jaxchoice.models.assembly import (
    Piece,
    assemble_problem,
    select_finite_values,
    set_start_values,
)
from jaxchoice.models.choice.invariance import is_shift_invariant
from jaxchoice.models.choice.stages import CorrectionStage, build_nonlinear_piece, build_scale_piece
from jaxchoice.models.model import Model
from jaxchoice.optimize.starts import MultiStart, spread_candidates


@dataclass(frozen=True, eq=False)
class ChoiceModel(Model):
    """The base class of the choice models. A subclass defines `family`.

    P(j) = family(s · V)_j, where V is the utility, and s is the multiplier of the task's `scale`
    level. A subclass is a frozen dataclass, with `eq=False`.

    Parameters
    ----------
    utility : str or dict of str to str
        A formula, `generic | person | by alternative`, or an expression for each alternative.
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

    Attributes
    ----------
    needs_labels : bool
       A class attribute. Set it if the family distinguishes alternatives, so that slot j must hold
       the j-th sorted label.

    Raises
    ------
    ChoiceError
       If `utility` or `define` does not parse, or `scale_base` is given without `scale`.

    Examples
    --------
    >>> isinstance(jc.Logit("gc + ttme"), jc.ChoiceModel)
    True
    """

    utility: Utility
    _: KW_ONLY
    base: Hashable | None = None
    define: Mapping[str, str] | None = None
    scale: str | None = None
    scale_base: Hashable | None = None

    needs_labels: ClassVar[bool] = False
    fits_chosen_sets: ClassVar[bool] = False
    declares_shift_invariance: ClassVar[bool] = False
    """Only differences of utilities matter. If false, binding tests that numerically."""

    has_alternatives = True

    def __post_init__(self) -> None:
        """Validate the arguments."""
        super().__post_init__()
        if not isinstance(self.define, Mapping | None):
            raise ChoiceError("`define` must be a dict of expressions by name.")
        if not isinstance(self.scale, str | None):
            raise ChoiceError(f"`scale` must be the name of a column, not {self.scale!r}.")
        if self.scale is None and self.scale_base is not None:
            raise ChoiceError("`scale_base` is a level of the column `scale`. Give that too.")
        self._list_histories()

    @property
    def reference_alternative(self) -> Hashable | None:
        """The `base` argument."""
        return self.base

    @property
    def accepts_new_alternatives(self) -> bool:
        """True unless the family or a user's function distinguishes the slots."""
        return not self.needs_labels and not self.opaque_columns

    @property
    def scale_column(self) -> str | None:
        """The `scale` argument."""
        return self.scale

    @property
    def definitions(self) -> dict[str, Node]:
        """The parsed expressions of `define`."""
        return parse_definitions(self.define or {})

    @property
    def initialized_names(self) -> set[str]:
        """The names of the parameters and groups in `start` or `fixed`."""
        return {*(self.start or ()), *(self.fixed or ())}

    def parse_specification(self) -> Formula | dict[str, Node]:
        """Return the parsed formula, or the parsed utility of each alternative."""
        return parse_utility(self.utility, self.definitions)

    def list_input_nodes(self, data: Dataset) -> list[Node]:
        """Return the expressions of the utility and the scale."""
        scale = [] if self.scale is None else [self.parse_expression(data, self.scale)]
        return [*list_utility_nodes(self.parse_specification(), self.definitions), *scale]

    def _list_histories(self) -> list[HistoryTerm]:
        """Return the utility's terms that read earlier choices."""
        return find_history_terms(list_utility_nodes(self.parse_specification(), self.definitions))

    @property
    def uses_history(self) -> bool:
        """Whether the utility reads the same person's earlier choices."""
        return bool(self._list_histories())

    @abstractmethod
    def family(self, data: ChoiceData, state: State) -> Piece:
        """Return the model's family.

        Parameters
        ----------
        data : ChoiceData
           The tasks being bound.
        state : dict
           What the fit learned from its data. Add JSON values to it to keep them for prediction;
           a model in the package declares its keys in `design/state.py`.

        Returns
        -------
        Piece
           A `Family`, its parameters, and any arrays that it reads beyond the data's outcome.
        """

    def build_stages(self, data: ChoiceData, state: State) -> list[Piece]:
        """Return the model's own stages, which apply after the utility and before the scale."""
        return []

    def extract_stages(self, design: Design, data: ChoiceData, state: State) -> list[Piece]:
        """Remove from `design` the terms that do not enter linearly, and return their stages."""
        return []

    def requires_aligned_slots(self, data: ChoiceData) -> bool:
        """Return whether slot j must hold label j, for any utility."""
        return self.needs_labels

    def validate_data(self, data: Any) -> ChoiceData:
        """Return `data`, which must be `ChoiceData`, with the utility's history columns."""
        if not isinstance(data, ChoiceData):
            raise ChoiceError(
                f"{self.title} needs ChoiceData, not a {type(data).__name__}. "
                "Build it with jc.ChoiceData.from_long or from_wide."
            )
        return add_history_columns(data, self._list_histories())

    def build_bound_model(
        self, data: ChoiceData, state: State, *, padded: bool, relative: bool = True
    ) -> BoundModel:
        """Bind to `data`. If `relative` is false, utilities keep their absolute level."""
        utility = self.parse_specification()
        definitions = self.definitions
        _require_matching_outcome(utility, data)
        data = self._align_alternatives(
            self.validate_data(data), state, has_specific_terms(utility, data)
        )
        data = relabel_copies(data, state)
        design = build_choice_design(
            utility, data, state, definitions, self.base, relative=relative
        )
        stages = self._build_all_stages(design, data, state, relative=relative)
        family = self.family(data, state)
        arrays = {"available": data.available, **data.outcome, **family.arrays}
        pieces = [*stages, replace(family, arrays=arrays)]
        problem = assemble_problem(design, pieces, data.sample, padded=padded)
        if relative and not (self.declares_shift_invariance or is_shift_invariant(problem)):
            return self.build_bound_model(data, state, padded=padded, relative=False)
        if isinstance(utility, dict):
            problem = _sort_by_first_mention(problem, list(utility.values()))
        chosen = data.outcome.get("chosen")
        sets = {name: cells for name, cells in data.outcome.items() if name == "chosen_set"}
        outcomes = Outcomes(data.alternatives, data.codes, data.available, chosen, sets)
        if chosen is not None:
            problem = _start_at_shares(problem, design, outcomes, data)
        hints = _build_identification_hints(design) | {
            k: x for piece in pieces for k, x in piece.hints.items()
        }
        search = _plan_search(pieces, self.initialized_names)
        if search.nonlinear and not problem.kernel.is_concave:
            problem = replace(problem, starts=StartPolicy(generate=search))
        bound_model = BoundModel(
            problem, data, state, outcomes, chosen is not None, identification_hints=hints
        )
        if "chosen_set" in data.outcome and not self.fits_chosen_sets:
            message = f"{self.title} takes one choice in each task. For several, use jc.Logit."
            return replace(bound_model, has_outcome=False, missing_outcome_message=message)
        return bound_model

    def _align_alternatives(self, data: ChoiceData, state: State, is_specific: bool) -> ChoiceData:
        """Apply the fit's opt-out and, if alternatives are distinguished, its slot order."""
        if fitted_labels := state.get("alternatives"):
            data = data.match_names(fitted_labels, state.get("aliases", {}))
        label_by_key = {to_key(label): label for label in data.alternatives}
        if "alternatives" not in state:
            if len(label_by_key) < 2 and "chosen" in data.outcome:
                raise ChoiceError(
                    f"The data offers only {format_list(label_by_key)}, and a choice needs two "
                    "alternatives. Check `alternative`, `available` and `where`."
                )
            if self.base is not None:
                data.get_alternative_index(self.base)
            if data.aliases:
                state["aliases"] = dict(data.aliases)
            state["opt_out"] = None if data.opt_out_index < 0 else to_key(data.opt_out)
            state["alternatives"] = (
                list(label_by_key) if is_specific or self.requires_aligned_slots(data) else None
            )
        elif state["opt_out"] != to_key(data.opt_out) and state["opt_out"] in label_by_key:
            data = data.replace_fields(opt_out=state["opt_out"])
        elif (
            state["opt_out"] is not None
            and state["opt_out"] not in label_by_key
            and _is_opt_out_omitted(state["opt_out"], data)
        ):
            warn(
                f"The fit has the opt-out {state['opt_out']!r} and this data lacks it, so everyone "
                "must choose another alternative. Build the data with `opt_out` too."
            )
        if state["alternatives"] is None:
            return data
        return data.align_slots([label_by_key.get(label, label) for label in state["alternatives"]])

    def _build_all_stages(
        self, design: Design, data: ChoiceData, state: State, *, relative: bool
    ) -> list[Piece]:
        """Return the stages from the linear predictor to the family, in order."""
        stages = self.extract_stages(design, data, state)
        if design.nonlinear:
            compiler = NonlinearCompiler(data, [])
            stage = compiler.compile_utility(design.nonlinear)
            require_complete(data, compiler.faults)
            cancelling = []
            if relative:
                stage = rescale_box_cox(stage, compiler.arrays, data.available)
                cancelling = find_cancelling_parameters(stage, compiler.arrays, data.available)
            fixed = self.fixed or {}
            user_values = select_finite_values({**(self.start or {}), **fixed})
            starting_values = StartingValues(stage, compiler.arrays, user_values)
            stages.append(
                build_nonlinear_piece(starting_values, [x for x in cancelling if x not in fixed])
            )
        stages += self.build_stages(data, state)
        if self.scale is not None:
            stages.append(
                build_scale_piece(self.scale, self.scale_base, data, state, self.definitions)
            )
        if "correction" in data.outcome and self.scale is not None:
            stages.append(Piece(CorrectionStage()))
        elif "correction" in data.outcome:
            offset = 0 if design.offset is None else design.offset
            design.offset = data.outcome["correction"] + offset
        return stages


def _is_opt_out_omitted(opt_out: str, data: ChoiceData) -> bool:
    """Return whether `data` has no opt-out, other than by an explicit `without`."""
    removed = (x for method, x in data.layout.get("changes", ()) if method == "without")
    return data.opt_out is None and all(opt_out not in map(to_key, x) for x in removed)


def _require_matching_outcome(utility: Formula | dict[str, Node], data: ChoiceData) -> None:
    """Refuse a formula whose outcome is not the data's, since it would be ignored."""
    outcome = (
        utility.outcome.strip("`") if isinstance(utility, Formula) and utility.outcome else None
    )
    data_outcomes = [data.layout[x] for x in OUTCOME_KEYWORDS if x in data.layout]
    source_columns = (
        name
        for x in data_outcomes
        if isinstance(x, str)
        for name in list_columns(data.parse_expression(x))
    )
    if (
        data_outcomes
        and outcome in data.columns
        and outcome not in ("choice", data.alternative, *data_outcomes, *source_columns)
    ):
        raise ChoiceError(
            f"The formula's outcome is {outcome!r}, and the data's is {data_outcomes[0]!r}. "
            f"Build the data with choice={outcome!r}, or remove the outcome from the formula."
        )


def _plan_search(pieces: Sequence[Piece], given: Collection[str]) -> MultiStart:
    """Combine the start searches of `pieces`. Parameters in `given` keep the user's values."""
    search = MultiStart()
    for piece in pieces:
        candidates = piece.start_candidates or spread_candidates(piece.parameters, given)
        default = MultiStart([x.name for x in piece.parameters], partial(list, candidates))
        search = search.combine(piece.search or default)
    return search


def _sort_by_first_mention(problem: Problem, nodes: Sequence[Node]) -> Problem:
    """Order the utility's parameters by first occurrence in `nodes`, before all others."""
    names = dict.fromkeys(name for node in nodes for name in list_parameters(node))
    index_by_name = {name: index for index, name in enumerate(names)}
    ordered = sorted(
        problem.parameters, key=lambda x: index_by_name.get(x.name, len(index_by_name))
    )
    return replace(problem, parameters=tuple(ordered))


def _start_at_shares(
    problem: Problem, design: Design, outcomes: Outcomes, data: ChoiceData
) -> Problem:
    """Start the constants near the market shares, which saves steps if some shares are small."""
    reference_slots = [
        slot for slot in range(design.slot_count) if slot not in design.constants.values()
    ]
    if not design.constants or not reference_slots or design.offset is not None:
        return problem
    assert outcomes.chosen is not None
    chosen, available = (
        outcomes.sum_by_label(x, data.sample.total_weights)
        for x in (outcomes.chosen, outcomes.available)
    )
    log_shares = np.log((chosen + 0.5) / (available + 1))
    starts = {
        name: log_shares[slot] - log_shares[reference_slots].mean()
        for name, slot in design.constants.items()
    }
    return set_start_values(problem, starts)


def _build_identification_hints(design: Design) -> dict[str, str]:
    """Return a message for each generic coefficient whose term is constant within tasks."""
    return {
        x.name: f"{x.name!r} does not vary within any task, so it cancels out. If it describes "
        "the person, it belongs after the | in a formula, or in only some alternatives' utilities."
        for x in design.coefficients
        if x.slot is None and x.scale == 0
    }
