"""Inclusive values, and the change in consumer surplus that follows from them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.analysis.checks import (
    bind_full_choice_sets,
    require_calibrated,
    require_no_intra,
    to_list,
)
from jaxchoice.analysis.compensation import Compensation, SurplusPart
from jaxchoice.analysis.components import (
    InclusiveValue,
    Variant,
    VariantSet,
    are_arrays_equal,
    evaluate_task_means,
)
from jaxchoice.analysis.costs import find_cost_columns, find_cost_parameters, is_linear_cost
from jaxchoice.analysis.enumeration import Enumeration
from jaxchoice.analysis.estimates import Estimates
from jaxchoice.analysis.groups import assign_groups, build_group_index
from jaxchoice.analysis.markets import build_forecast_tasks, convert_given, sum_expansion_weights
from jaxchoice.analysis.person_uncertainty import draw_conditional_means
from jaxchoice.analysis.ratio_distribution import read_coefficient, require_negative_cost
from jaxchoice.analysis.scenarios import require_same_tasks, warn_of_unused_columns
from jaxchoice.analysis.surplus_measures import CoefficientSurplus
from jaxchoice.arrays import Floats
from jaxchoice.backend.devices import limit_blas_threads
from jaxchoice.core.array_keys import COVARIATES, MEMBERSHIP
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.data.choices import ChoiceData
from jaxchoice.data.dataset import Dataset
from jaxchoice.errors import ChoiceError, format_list
from jaxchoice.io.columns import sort_labels, to_key
from jaxchoice.models.mixtures.shared_tasks import get_task_ids
from jaxchoice.models.traits import Capability, get_base_state
from jaxchoice.results.derived import compute_delta_errors
from jaxchoice.results.fit import Fit
from jaxchoice.results.parameter_roles import strip_class_suffix
from jaxchoice.results.parameter_scales import find_distributions


def inclusive_values(fit: Fit, data: Any, *, device: str | None = None) -> pd.Series:
    """Compute each task's expected maximum utility, up to a constant: log Σ exp(V_j) for a logit.

    Parameters
    ----------
    fit : Fit
        The result of `Model.fit` or `Model.with_params`.
    data : ChoiceData, table, path or list of dict
        The tasks, with full choice sets.
    device : {"cpu", "gpu"}, optional
        Where the model is evaluated. By default the GPUs, if JAX sees any.

    Returns
    -------
    Series
        One value per task. For a mixture, the mean over the population's coefficients.

    Raises
    ------
    ChoiceError
        If the model does not declare `Capability.INCLUSIVE_VALUE`.

    Examples
    --------
    >>> data = jc.datasets.travel_mode()
    >>> fit = jc.Logit("gc + ttme").fit(data)
    >>> jc.inclusive_values(fit, data).head(3).round(2).tolist()
    [-5.28, -5.88, -6.64]
    """
    _require_random_utility(fit, "Inclusive values")
    bound_model, point = bind_full_choice_sets(fit, data, counted=False, relative=False)
    values = evaluate_task_means(InclusiveValue(), bound_model, point, device)[0]
    return pd.Series(values, bound_model.data.tasks, name="inclusive_value")


@limit_blas_threads()
def consumer_surplus(
    fit: Fit,
    data: Any,
    *,
    against: Any,
    cost: str | Sequence[str],
    by: str | Sequence[str] | None = None,
    given: Any = None,
    device: str | None = None,
) -> Estimates:
    """Compute the mean change in consumer surplus per task, as a compensating variation.

    With a linear cost it is Δ(inclusive value) / −β_cost, averaged over a mixture's classes or
    draws. With a nonlinear cost it is the mean, over the errors, of the charge on every
    alternative that leaves the maximum utility unchanged.

    Parameters
    ----------
    fit : Fit
        The result of `Model.fit` or `Model.with_params`.
    data : ChoiceData, table, path or list of dict
        The new scenario.
    against : same types as `data`
        The base scenario, with the same tasks and weights.
    cost : str or sequence of str
        The cost's coefficient, if the utility is linear in it; the result is then in the units of
        what it multiplies. Otherwise the cost's column, or one column for each alternative.
    by : str or sequence of str, optional
        Task-level columns or expressions. The result has one row per group.
    given : ChoiceData, table or path, optional
        Each person's earlier choices, on which a mixture is conditioned, as in `shares`.
    device : {"cpu", "gpu"}, optional
        Where the model is evaluated. By default the GPUs, if JAX sees any.

    Returns
    -------
    Estimates
        Its `totals` are the sums over tasks, with the weights as the data gives them.

    Raises
    ------
    ChoiceError
        If the model does not declare `Capability.INCLUSIVE_VALUE`, or the mean does not exist
        because utility does not decrease with the cost for everyone.

    Examples
    --------
    >>> data = jc.datasets.travel_mode()
    >>> fit = jc.Logit("gc + ttme").fit(data)
    >>> change = jc.consumer_surplus(fit, data.assign(gc="gc + 1"), against=data, cost="gc")
    >>> change.estimates.round(6).tolist()
    [-1.0]
    """
    _require_random_utility(fit, "Changes in surplus")
    names = to_list(cost)
    if not names or not all(isinstance(name, str) for name in names):
        raise ChoiceError(f"`cost` must name a coefficient or columns, not {cost!r:.200}.")
    warn_of_unused_columns(fit.model, data, against)
    given = convert_given(fit, given)
    is_linear = len(names) == 1 and is_linear_cost(fit, names[0], all_alternatives=True)
    require_no_intra(fit, names if is_linear else list(fit.params.index), "Changes in surplus")
    scenarios = [build_forecast_tasks(fit, x, given) for x in (data, against)]
    new, base = _bind_scenarios(fit, scenarios, by, align=not is_linear)
    point = fit.get_free_values(new)
    model: Any = fit.model

    def condition(bound_model: BoundModel) -> Any:
        """Condition a mixture on `given`."""
        return bound_model if given is None else model.condition_on_data(bound_model, point, given)

    variants, base_variant = VariantSet(new, condition(new), condition).add_variant("base", base)
    parts: Iterable[SurplusPart]
    if is_linear:
        parts = [(variants.bound_model, _build_linear_measure(fit, new, base_variant, names[0]))]
    else:
        names = _select_cost_columns(fit, new.data, names)
        assert isinstance(base.data, ChoiceData)
        parts = Compensation(fit, variants, base_variant, base.data, names, device).iterate_parts()
    codes, groups = assign_groups(new.data, by)
    values, errors = _sum_parts(fit, parts, codes, given is not None, device)
    sizes = sum_expansion_weights(new.data, codes)
    index = build_group_index(groups, by)
    return Estimates(
        "Change in consumer surplus, per task",
        pd.Series(values, index, name="surplus"),
        pd.Series(errors, index, name="std_error"),
        fit.degrees,
        [f"In the units of {format_list(names)}."] * (not is_linear),
        pd.Series(values * sizes, index, name="total"),
        pd.Series(errors * sizes, index, name="std_error"),
    )


def _require_random_utility(fit: Fit, feature: str) -> None:
    """Raise unless the model of one task has an expected maximum utility."""
    require_calibrated(fit, feature)
    if not fit.model.base_model.supports(Capability.INCLUSIVE_VALUE):
        raise ChoiceError(
            f"{feature} need a model that declares jc.Capability.INCLUSIVE_VALUE, and "
            f"{fit.model.title} does not. Use a logit, a probit or a mixture of one."
        )


def _bind_scenarios(
    fit: Fit, scenarios: list[Dataset], by: Any, *, align: bool
) -> tuple[BoundModel, BoundModel]:
    """Bind both scenarios with tasks in one order and, if `align`, alternatives in one order."""

    def bind_absolute(tasks: Dataset) -> BoundModel:
        return bind_full_choice_sets(fit, tasks, relative=False)[0]

    new, base = map(bind_absolute, scenarios)
    require_same_tasks(new.data, base.data, by, same_weights=True)
    new_ids, base_ids = (get_task_ids(x.data) for x in (new, base))
    if len(new_ids) > 1 and not new_ids.equals(base_ids):
        base = bind_absolute(base.data.take_tasks(base_ids.get_indexer(new_ids)))
    if new.data.sample.person is not base.data.sample.person:
        base = bind_absolute(base.data.replace_fields(sample=new.data.sample, tasks=new.data.tasks))
    for key in (MEMBERSHIP, COVARIATES):
        if not are_arrays_equal(new.problem.arrays.get(key), base.problem.arrays.get(key)):
            raise ChoiceError(
                f"The scenario changes a variable of `{key}`, and so people's tastes, which a "
                "surplus holds constant. Make that change in both `data` and `against`."
            )
    first = new.data
    second = base.data
    assert isinstance(first, ChoiceData)
    assert isinstance(second, ChoiceData)
    if align and not (
        [*map(to_key, first.alternatives)] == [*map(to_key, second.alternatives)]
        and np.array_equal(first.codes, second.codes)
    ):
        by_key = {to_key(x): x for x in (*first.alternatives, *second.alternatives)}
        labels = sort_labels([*by_key.values()])
        return bind_absolute(first.align_slots(labels)), bind_absolute(second.align_slots(labels))
    return new, base


def _build_linear_measure(
    fit: Fit, bound_model: BoundModel, base: Variant, cost: str
) -> CoefficientSurplus:
    """Return the measure for the coefficient `cost`, which must be negative for everyone."""
    for name in fit.params.index:
        if strip_class_suffix(name) == cost:
            require_negative_cost(name, read_coefficient(fit, name, fit.parameters["point"]))
    model = fit.model
    if model.wtp_price not in (None, cost):
        raise ChoiceError(f"This fit is in units of {model.wtp_price!r}. Pass that as `cost`.")
    parameters = bound_model.problem.parameters
    indices = [x.position for x in parameters]
    if model.is_mixture:
        state = get_base_state(bound_model.state)
        task = bound_model.data.take_tasks(np.zeros(1, dtype=np.intp))
        tasks = task if fit.has_state and not model.uses_history else bound_model.data
        parameters = model.base_model.bind(tasks, state, relative=False).problem.parameters
        indices = list(range(len(parameters)))
    index_by_name = {x.name: index for x, index in zip(parameters, indices, strict=True)}
    scale_names = [x.name for x in parameters if x.role == "scale" and model.scale_column]
    return CoefficientSurplus(
        base, index_by_name[cost], tuple(index_by_name[x] for x in scale_names)
    )


def _select_cost_columns(fit: Fit, data: Dataset, names: list[str]) -> list[str]:
    """Return the columns of money, whose random coefficients must have a restricted sign."""
    columns = names
    if len(names) == 1:
        columns = data.columns.select_names(find_cost_columns(fit, names[0]))
        if len(columns) > 1:
            columns = [x for x in columns if data.reduce_to_tasks(data.get_values(x))[1].any()]
        if len(columns) != 1:
            raise ChoiceError(
                f"The utility is not linear in the cost with the one coefficient {names[0]!r}. "
                "Pass the cost's column as `cost`, or a list with each alternative's."
            )
    data.load_columns(columns)
    distributions = find_distributions(fit)
    for name in find_cost_parameters(fit, columns):
        if distributions.get(name) == "normal":
            require_negative_cost(name, read_coefficient(fit, name, fit.parameters["point"]))
    return columns


def _sum_parts(
    fit: Fit, parts: Iterable[SurplusPart], codes: Any, is_conditional: bool, device: str | None
) -> tuple[Floats, Floats]:
    """Return the sum of the parts' means (groups,), and its standard errors."""
    group_count = 1 if codes is None else codes.max() + 1
    values = np.zeros(group_count)
    gradients = np.zeros((group_count, len(fit.free)))
    person_draws = np.zeros((group_count, 1))
    for bound_model, measure in parts:
        point = fit.get_free_values(bound_model)
        enumeration = Enumeration(bound_model, measure, codes, device)
        means = enumeration.compute_means(point)[:, 0]
        names = [parameter.name for parameter in bound_model.problem.free_parameters]
        values += means.values
        gradients += (
            pd.DataFrame(means.gradients, columns=names)
            .reindex(columns=fit.free, fill_value=0.0)
            .to_numpy()
        )
        if is_conditional:
            person_draws = (
                person_draws + draw_conditional_means(enumeration, bound_model, point)[:, 0]
            )
    # The law of total variance.
    return values, np.sqrt(compute_delta_errors(fit, gradients) ** 2 + person_draws.var(axis=1))
