"""The multiple discrete-continuous extreme value (MDCEV) model."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, final

import numpy as np

from jaxchoice.arrays import Floats
from jaxchoice.core.array_keys import BUDGET, PRICE, QUANTITY
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.problem import Parameter, Problem, Role
from jaxchoice.core.quantity_family import DRAW_BATCH_SIZE
from jaxchoice.data import quantities
from jaxchoice.data.choices import ChoiceData
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.expression import Node
from jaxchoice.data.validation import Fault
from jaxchoice.design.factored import require_complete
from jaxchoice.design.state import State
from jaxchoice.errors import ChoiceError, require_count, require_keywords, require_option
from jaxchoice.io.columns import to_key
from jaxchoice.models.assembly import Piece, set_start_values
from jaxchoice.models.choice.base import ChoiceModel
from jaxchoice.models.choice.demand import DemandFamily
from jaxchoice.models.choice.requirements import require_full_choice_sets
from jaxchoice.models.estimate import Estimate
from jaxchoice.models.regression.continuous import compute_expectations

OUTSIDE_LABEL = "outside"
MAX_DRAWS = 2**17
START_ALPHA = 0.5


@final
@dataclass(frozen=True, eq=False)
class MDCEV(ChoiceModel):
    """The allocation of a budget to several goods, some of which are not consumed (Bhat 2008).

    The quantities x maximize Σₖ (γₖ/αₖ) ψₖ ((xₖ/γₖ + 1)^αₖ − 1) within the budget, where
    ψₖ = exp(Vₖ + σ εₖ), V is the utility and ε is standard Gumbel. An outside good, which is always
    consumed and has price 1 and V = 0, adds ψ x^α / α. The log-likelihood is the log density of
    the quantities, and includes log((M − 1)!) for M consumed goods.

    Parameters
    ----------
    utility : str or dict of str to str
        A formula, `generic | person | by good`, or an expression for each inside good.
    profile : {"gamma", "alpha"}, default "gamma"
        "gamma" estimates `gamma:good`, with every α at 0. "alpha" estimates `alpha:good`, with
        every γ at 1; it identifies `sigma` only if prices vary, and otherwise fixes it at 1.
    outside : bool, optional
        Whether the rest of the budget is an outside good. By default it is, unless the data has
        no `budget` or every task spends all of it.
    draws : int, default 1024
        The error draws of a forecast, a multiple of 16. Estimation needs none.
    base : label, optional
        The reference good, if there is no outside good. By default, the first sorted label.
    define : dict of str to str, optional
        Named expressions that the model's formulas can use.
    fixed, start : dict of str to float, optional
        Fixed values and starting values, by parameter or term name.
    bounds : dict of str to (lower, upper), optional
        Bounds by parameter or term name. None leaves one side unbounded.

    Raises
    ------
    ChoiceError
        If an argument is invalid, or `scale` is given. `fit` refuses data without `quantity`,
        and tasks that leave nothing for the outside good.

    Examples
    --------
    >>> table = pd.DataFrame({"t_work": [8, 0], "t_sport": [1, 2]})
    >>> goods = {"alternatives": ["work", "sport"], "quantity": "t_{}", "budget": "24"}
    >>> jc.MDCEV("1").bind(jc.ChoiceData.from_wide(table, **goods)).parameter_names
    ['asc:sport', 'asc:work', 'gamma:sport', 'gamma:work', 'sigma']
    """

    profile: str = "gamma"
    _: KW_ONLY
    outside: bool | None = None
    draws: int = 1024

    has_budget = True
    needs_labels: ClassVar[bool] = True
    declares_shift_invariance: ClassVar[bool] = True

    def __post_init__(self) -> None:
        """Validate the arguments."""
        super().__post_init__()
        require_option("profile", self.profile, ("gamma", "alpha"))
        if not isinstance(self.outside, bool | None):
            raise ChoiceError(f"`outside` must be True, False or None, not {self.outside!r}.")
        require_count("draws", self.draws, minimum=DRAW_BATCH_SIZE)
        if self.draws % DRAW_BATCH_SIZE or self.draws > MAX_DRAWS:
            raise ChoiceError(
                f"`draws` must be a multiple of {DRAW_BATCH_SIZE}, up to {MAX_DRAWS:,}, "
                f"not {self.draws:,}."
            )
        if self.scale is not None:
            raise ChoiceError("MDCEV has no `scale`: `sigma` is the scale of its errors. Omit it.")

    @property
    def likelihood_id(self) -> str:
        """Neither profile is a special case of the other."""
        return f"mdcev {self.profile}"

    def list_input_nodes(self, data: Dataset) -> list[Node]:
        """Return the expressions of the utility, the prices and the budget."""
        goods = self.validate_data(data)
        constraint = [quantities.parse_price(goods), quantities.parse_budget(goods)]
        return [*super().list_input_nodes(data), *constraint]

    def validate_data(self, data: Any) -> ChoiceData:
        """Return `data`, which must be `ChoiceData` with `quantity` or `budget`."""
        goods = super().validate_data(data)
        if not quantities.has_consumption(goods):
            raise ChoiceError(
                "MDCEV needs data built with `quantity=`, or for a forecast with `budget=`."
            )
        require_full_choice_sets(goods, self.title)
        return goods

    def build_bound_model(
        self, data: ChoiceData, state: State, *, padded: bool, relative: bool = True
    ) -> BoundModel:
        """Bind to `data`, with the outside good as an opt-out and as the reference."""
        data = self.validate_data(data)
        if "has_outside_good" not in state:
            is_inferred = self.outside is None
            state["has_outside_good"] = _has_remainder(data) if is_inferred else bool(self.outside)
        model = self
        if state["has_outside_good"]:
            data = _add_outside_good(data, state.get("opt_out") or OUTSIDE_LABEL)
            if self.base is not None and to_key(self.base) != to_key(data.opt_out):
                raise ChoiceError("The outside good is the reference of MDCEV. Omit `base`.")
            model = replace(self, base=data.opt_out)
        elif data.opt_out is not None:
            raise ChoiceError("`opt_out` names an outside good, and this model has none. Omit it.")
        bound_model = ChoiceModel.build_bound_model(
            model, data, state, padded=padded, relative=relative
        )
        return self._attach_outcome(bound_model)

    def get_role_by_name(self, name: str) -> tuple[Role, float | None] | None:
        """Recognize `sigma` and the satiation parameters."""
        if name == "sigma":
            return "auxiliary", 1.0
        if name.startswith(("gamma:", "alpha:")):
            return "auxiliary", None if name.startswith("gamma:") else 0.0
        return None

    def family(self, data: ChoiceData, state: State) -> Piece:
        """Return the family, with its parameters, the prices, the budgets and the quantities."""
        prices, budgets = _read_constraint(data)
        arrays = {PRICE: prices, BUDGET: budgets}
        if QUANTITY in data.outcome:
            remainders = _compute_remainders(data, prices, budgets)
            is_outside = data.codes == data.opt_out_index
            arrays[QUANTITY] = np.where(is_outside, remainders, data.outcome[QUANTITY])
        labels = [to_key(label) for label in data.alternatives]
        if self.profile == "gamma":
            parameters = _build_gammas(data, labels)
        else:
            parameters = [_build_alpha(label) for label in labels]
            state.setdefault("has_price_variation", _has_price_variation(data, prices))
        sigma = Parameter(
            "sigma",
            start=1.0,
            lower=0.0,
            fixed=not state.get("has_price_variation", True),
            null_value=1.0,
        )
        hints = {
            x.name: f"{x.name!r} needs tasks that consume that good, in different quantities."
            for x in parameters
        }
        family = DemandFamily(len(labels), data.opt_out_index, self.profile, self.draws)
        return Piece(family, [*parameters, sigma], arrays, hints=hints, start_candidates=[{}])

    def _attach_outcome(self, bound_model: BoundModel) -> BoundModel:
        """Record the quantities as the outcome, if they meet the budget constraint."""
        data = bound_model.data
        assert isinstance(data, ChoiceData)
        assert bound_model.outcomes is not None
        message = "The data has no outcome, so it can only be predicted. Give `quantity`."
        if QUANTITY not in data.outcome:
            return replace(bound_model, has_outcome=False, missing_outcome_message=message)
        arrays = bound_model.problem.arrays
        try:
            _require_feasible(data, np.asarray(arrays[PRICE]), np.asarray(arrays[BUDGET]))
        except ChoiceError as error:  # A scenario with other prices can still be predicted.
            return replace(bound_model, has_outcome=False, missing_outcome_message=str(error))
        outcomes = replace(bound_model.outcomes, extra_outcomes={QUANTITY: data.outcome[QUANTITY]})
        problem = self._start_constants(bound_model.problem, data)
        return replace(bound_model, problem=problem, outcomes=outcomes, has_outcome=True)

    def _start_constants(self, problem: Problem, data: ChoiceData) -> Problem:
        """Start each `asc:` where the good's marginal utility at 0 matches its participation."""
        if data.opt_out is None:
            return problem
        weights = data.sample.total_weights
        amounts = np.asarray(problem.arrays[QUANTITY])
        shares = ((amounts > 0) @ weights + 0.5) / (data.available @ weights + 1)
        curvature = 1.0 if self.profile == "gamma" else 1 - START_ALPHA
        levels = np.log(problem.arrays[PRICE]) - curvature * np.log(amounts[data.opt_out_index])
        starts = np.log(shares / (1 - shares)) + levels @ weights / (weights.sum() or 1.0)
        names = [f"asc:{to_key(label)}" for label in data.alternatives]
        return set_start_values(problem, dict(zip(names, starts.tolist(), strict=True)))

    def require_valid_point(self, bound_model: BoundModel, point: Floats) -> None:
        """Refuse a γ or σ that is not positive, and an α that is not below 1."""
        super().require_valid_point(bound_model, point)
        problem = bound_model.problem
        values = problem.expand_to_parameters(point[None])[0]
        for parameter, value in zip(problem.parameters, values, strict=True):
            limit = 1.0 if "alpha" in parameter.groups else 0.0
            is_shape = parameter.name == "sigma" or self.profile in parameter.groups
            if is_shape and parameter.role == "auxiliary" and value == limit:
                raise ChoiceError(f"{parameter.name!r} must be strictly within its bounds.")

    def compute_predictions(self, bound_model: BoundModel, point: Floats, **options: Any) -> Any:
        """Return tasks by goods: the expected "quantity", or the probability of "participation"."""
        require_keywords(options, ("kind", "device"))
        self.require_valid_point(bound_model, point)
        return compute_expectations(bound_model, point, **options)

    def list_summary_notes(self, estimate: Estimate) -> list[str]:
        """Describe the profile, the outside good and the normalization."""
        article = "an" if estimate.state.get("has_outside_good") else "no"
        notes = [
            f"The {self.profile} profile, with {article} outside good. The log-likelihood includes "
            "log((M - 1)!) for M consumed goods."
        ]
        if not estimate.state.get("has_price_variation", True):
            notes.append("No price varies, so the alpha profile does not identify 'sigma'.")
        return notes


def _read_constraint(data: ChoiceData) -> tuple[Floats, Floats]:
    """Return the validated prices (slots, tasks) and budgets (tasks,)."""
    faults: list[Fault] = []
    prices = quantities.read_prices(data, faults)
    budgets = quantities.read_budgets(data, faults)
    require_complete(data, faults)
    return prices, budgets


def _compute_remainders(data: ChoiceData, prices: Floats, budgets: Floats) -> Floats:
    """Return (tasks,): the budget that the inside goods leave."""
    return np.asarray(budgets - (data.outcome[QUANTITY] * prices * data.cell_mask).sum(axis=0))


def _has_remainder(data: ChoiceData) -> bool:
    """Return whether the data has a `budget` that is not known to be spent in every task."""
    if "budget" not in data.layout:
        return False
    if QUANTITY not in data.outcome or data.opt_out is not None:
        return True
    prices, budgets = _read_constraint(data)
    remainders = _compute_remainders(data, prices, budgets)
    return bool((abs(remainders) > quantities.BUDGET_TOLERANCE * budgets).any())


def _add_outside_good(data: ChoiceData, label: str) -> ChoiceData:
    """Return `data` with an opt-out in every task, named `label` unless it has one."""
    if "budget" not in data.layout:
        raise ChoiceError("The outside good is the rest of the budget. Give the data a `budget`.")
    if data.opt_out_index < 0:
        if data.has_alternative(label):
            raise ChoiceError(
                f"A good is named {label!r}, as the rest of the budget is. If it is the outside "
                f"good, build the data with opt_out={label!r}; otherwise rename it."
            )
        data = data.align_slots([*data.alternatives, label]).replace_fields(opt_out=label)
    return data.replace_fields(available=data.available | (data.codes == data.opt_out_index))


def _require_feasible(data: ChoiceData, prices: Floats, budgets: Floats) -> None:
    """Refuse quantities that have no density under these prices and budgets."""
    remainders = _compute_remainders(data, prices, budgets)
    overspent = quantities.find_overspent_budgets(budgets - remainders, budgets)
    if data.opt_out is None:
        is_invalid = remainders > quantities.BUDGET_TOLERANCE * budgets
        problem = "The `budget` is not all spent"
        remedy = "Without an outside good it must be; use outside=True"
    else:
        is_invalid = (remainders <= 1e-14 * budgets) & ~overspent.tasks
        problem = "Nothing of the `budget` is left for the outside good"
        remedy = "Exclude those tasks, or list every good and omit `budget`"
    data.screen_faults([overspent, Fault(is_invalid, problem, remedy)])


def _has_price_variation(data: ChoiceData, prices: Floats) -> bool:
    """Return whether the ratio of any two goods' prices differs between tasks."""
    logs = np.where(data.available, np.log(prices), np.nan)
    ratios = logs - logs[data.available.sum(axis=1).argmax()]
    return bool((np.fmax.reduce(ratios, axis=1) - np.fmin.reduce(ratios, axis=1) > 1e-9).any())


def _build_gammas(data: ChoiceData, labels: list[str]) -> list[Parameter]:
    """Return each inside good's γ, which starts at half of its mean positive quantity."""
    amounts = data.outcome.get(QUANTITY, np.zeros(data.codes.shape))
    weights = data.sample.total_weights
    totals = amounts @ weights
    starts = np.where(totals > 0, totals / ((amounts > 0) @ weights).clip(1e-300) / 2, 1.0)
    return [
        Parameter(
            f"gamma:{label}",
            start=start,
            scale=1 / start,
            lower=0.0,
            groups=("gamma",),
            null_value=None,
        )
        for slot, (label, start) in enumerate(zip(labels, starts.tolist(), strict=True))
        if slot != data.opt_out_index
    ]


def _build_alpha(label: str) -> Parameter:
    """Return the α of one good."""
    return Parameter(f"alpha:{label}", start=START_ALPHA, scale=4.0, upper=1.0, groups=("alpha",))
