"""Predicted market shares, and their change between two scenarios."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxchoice.analysis.checks import bind_full_choice_sets, require_calibrated
from jaxchoice.analysis.enumeration import Enumeration, Kind
from jaxchoice.analysis.estimates import Estimates
from jaxchoice.analysis.first_choice import RandomizedFirstChoice, add_attribute_errors
from jaxchoice.analysis.groups import assign_groups, build_group_index
from jaxchoice.analysis.markets import build_forecast_tasks, convert_given, sum_expansion_weights
from jaxchoice.analysis.person_uncertainty import PERSON_DRAW_COUNT, draw_conditional_means
from jaxchoice.analysis.scenarios import require_same_tasks, warn_of_unused_columns
from jaxchoice.arrays import Floats, Ints
from jaxchoice.backend.devices import limit_blas_threads
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.data.dataset import Dataset
from jaxchoice.errors import ChoiceError, require_option
from jaxchoice.io.columns import sort_labels, to_key
from jaxchoice.models.regression.continuous import resolve_prediction_kind
from jaxchoice.results.derived import compute_delta_errors, select_covariance_matrix
from jaxchoice.results.fit import Fit

PARAMETER_DRAW_COUNT = 200
"""First-choice shares have no gradient, so their errors come from this many parameter draws."""
DEFAULT_PRODUCT_ERROR = 0.1


@dataclass(frozen=True, eq=False)
class ShareRule:
    """How a fit's utilities become shares."""

    fit: Fit
    name: str
    product_error: float
    given: Dataset | None
    device: str | None

    @classmethod
    def create(
        cls, fit: Fit, rule: str, product_error: Any, given: Dataset | None, device: str | None
    ) -> Self:
        """Validate the arguments of `shares`."""
        require_option("rule", rule, ("probability", "first_choice", "randomized_first_choice"))
        if product_error is None:
            product_error = DEFAULT_PRODUCT_ERROR
        elif rule != "randomized_first_choice":
            raise ChoiceError('`product_error` needs rule="randomized_first_choice".')
        if not isinstance(product_error, int | float) or not 0.01 <= product_error <= 1:
            raise ChoiceError(f"`product_error` must be from 0.01 to 1, not {product_error!r}.")
        return cls(fit, rule, float(product_error), given, device)

    def create_enumeration(
        self, bound_model: BoundModel, point: Floats, group_codes: Ints | None
    ) -> tuple[Enumeration, BoundModel]:
        """Return the rule's enumeration, and the model conditioned on any given choices."""
        model: Any = self.fit.model
        kind: Kind = resolve_prediction_kind(bound_model, None)
        if self.given is not None:
            bound_model = model.condition_on_data(bound_model, point, self.given)
        if self.name != "probability" and not bound_model.problem.kernel.family.is_discrete:
            raise ChoiceError("A continuous outcome has no first choice. Omit `rule`.")
        if self.name == "first_choice":
            is_by_component = self.given is None and model.is_mixture
            kind = "first_choice_by_component" if is_by_component else self.name
        elif self.name == "randomized_first_choice":
            bound_model = add_attribute_errors(self.fit, bound_model)
            kind = RandomizedFirstChoice(self.product_error)
        return Enumeration(bound_model, kind, group_codes, self.device), bound_model


@limit_blas_threads()
def shares(
    fit: Fit,
    data: Any,
    *,
    by: str | Sequence[str] | None = None,
    against: Any = None,
    given: Any = None,
    rule: str = "probability",
    product_error: float | None = None,
    device: str | None = None,
) -> Estimates:
    """Predict each alternative's share, Σ w_n P_nj / Σ w_n, with its standard error.

    Parameters
    ----------
    fit : Fit
        The result of `Model.fit` or `Model.with_params`.
    data : ChoiceData, Observations, table, path or list of dict
        The tasks. For a choice model, a table has the fitted data's layout, or else is one market
        with one row per product, named by the index or by the fitted `alternative` column.
    by : str or sequence of str, optional
        Task-level columns or expressions. The result has one row per group.
    against : same types as `data`, optional
        A base scenario on the same tasks. The result is the change from it.
    given : ChoiceData or Observations, optional
        Each person's earlier choices, on which a mixture is conditioned. The errors then include
        the uncertainty in each person's coefficients.
    rule : {"probability", "first_choice", "randomized_first_choice"}, default "probability"
        "first_choice" replaces P_nj with 1 for the most probable alternative. The randomized rule
        moves most of a logit's error to the attributes, so that similar products compete more.
    product_error : float, default 0.1
        For the randomized rule, the scale of the error that remains independent. 1 is the logit.
    device : {"cpu", "gpu"}, optional
        Where the model is evaluated. By default the GPUs, if JAX sees any.

    Returns
    -------
    Estimates
        Its `totals` are Σ w_n P_nj, with the weights as the data gives them.

    Raises
    ------
    ChoiceError
        If the choice sets are sampled, or the two scenarios have different tasks or groups.

    Examples
    --------
    >>> data = jc.datasets.travel_mode()
    >>> fit = jc.Logit("gc + ttme").fit(data)
    >>> jc.shares(fit, data.withdraw("bus"), against=data).estimates.round(3).to_dict()
    {'air': 0.03, 'bus': -0.143, 'car': 0.058, 'train': 0.055}
    """
    require_calibrated(fit, "Shares")
    given = convert_given(fit, given)
    share_rule = ShareRule.create(fit, rule, product_error, given, device)
    warn_of_unused_columns(fit.model, data, against)
    bound_model, point = bind_full_choice_sets(fit, build_forecast_tasks(fit, data, given))
    tables = [enumerate_shares(share_rule, bound_model, point, by)]
    tables.append(_expand_to_totals(tables[0], bound_model, by))
    if against is not None:
        base, base_point = bind_full_choice_sets(fit, build_forecast_tasks(fit, against, given))
        require_same_tasks(bound_model.data, base.data, by, same_weights=False)
        base_table = enumerate_shares(share_rule, base, base_point, by)
        base_tables = [base_table, _expand_to_totals(base_table, base, by)]
        tables = list(map(_subtract_shares, tables, base_tables))
    groups = build_group_index(tables[0].index.unique(0), by)

    def label_values(values: Floats, name: str) -> Any:
        """Return a frame of groups by alternatives or, without `by`, a series."""
        frame = pd.DataFrame(values.reshape(len(groups), -1), groups, tables[0].index.unique(1))
        return frame.iloc[0].rename(name) if by is None else frame

    values = [x.to_numpy() for x in tables]
    errors = [compute_share_errors(share_rule, x[:, 1:]) for x in values]
    title = "Shares" if against is None else "Changes in share"
    title = f"{title}, by {rule.replace('_', ' ')}"
    if bound_model.problem.kernel.family.has_quantities:
        title = "Mean quantities" if against is None else "Changes in mean quantity"
    return Estimates(
        title,
        label_values(values[0][:, 0], "share"),
        label_values(errors[0], "std_error"),
        fit.degrees,
        totals=label_values(values[1][:, 0], "total"),
        total_std_errors=label_values(errors[1], "std_error"),
    )


def _expand_to_totals(table: pd.DataFrame, bound_model: BoundModel, by: Any) -> pd.DataFrame:
    """Multiply the table of `enumerate_shares` by the sum of each group's weights."""
    sizes = sum_expansion_weights(bound_model.data, assign_groups(bound_model.data, by)[0])
    return table.mul(np.repeat(sizes, len(table) // len(sizes)), axis=0)


def enumerate_shares(
    rule: ShareRule, bound_model: BoundModel, point: Floats, by: Any
) -> pd.DataFrame:
    """Return one row per group and label: the share, then its gradient or its parameter draws.

    With `given`, `PERSON_DRAW_COUNT` more columns hold its values at people's drawn coefficients.
    """
    fit = rule.fit
    codes, groups = assign_groups(bound_model.data, by)
    enumeration, bound_model = rule.create_enumeration(bound_model, point, codes)
    names = [parameter.name for parameter in bound_model.problem.free_parameters]
    if rule.name != "first_choice":
        means = enumeration.compute_means(point)
        order = pd.Index(names).get_indexer(fit.free.intersection(names, sort=False))
        values = np.concatenate([means.values[..., None], means.gradients[..., order]], axis=-1)
    else:
        points = np.vstack([point, point + _draw_parameter_deviations(fit, names)])
        points = points.clip(bound_model.problem.lower, bound_model.problem.upper)
        values = np.moveaxis(enumeration.compute_means_at(points), 0, -1)
    if rule.given is not None:
        person_draws = draw_conditional_means(enumeration, bound_model, point)
        values = np.concatenate([values, person_draws], axis=-1)
    index = pd.MultiIndex.from_product([groups, enumeration.labels])
    return pd.DataFrame(values.reshape(len(index), -1), index)


def compute_share_errors(rule: ShareRule, columns: Floats) -> Floats:
    """Return the standard errors, from all but the first column of `enumerate_shares`."""
    person_variances = 0.0
    if rule.given is not None:
        columns, person_draws = np.split(columns, [-PERSON_DRAW_COUNT], axis=1)
        person_variances = person_draws.var(axis=1, ddof=1)
    if rule.name != "first_choice":
        errors = compute_delta_errors(rule.fit, columns)
    else:
        errors = columns.std(axis=1, ddof=1) if columns.size else np.full(len(columns), np.nan)
    return np.sqrt(errors**2 + person_variances)  # The law of total variance.


def _draw_parameter_deviations(fit: Fit, names: list[str]) -> Floats:
    """Return (draws, K) normal deviations from the estimates; no rows without a covariance."""
    if fit.uncertainty is None:
        return np.empty((0, len(names)))
    covariance = np.nan_to_num(
        select_covariance_matrix(fit, np.ones(len(fit.free))), posinf=0, neginf=0
    )
    scale = np.sqrt(np.diagonal(covariance).clip(1e-300))
    correlation = covariance / scale / scale[:, None]
    rng = np.random.default_rng(0)
    noise = rng.multivariate_normal(0 * scale, correlation, PARAMETER_DRAW_COUNT, "ignore")
    return np.asarray((noise * scale)[:, fit.free.get_indexer(names)])


def _subtract_shares(scenario: pd.DataFrame, base: pd.DataFrame) -> pd.DataFrame:
    """Return `scenario` minus `base`, with a share of 0 for a product that one of them lacks."""
    # A model names an alternative that a scenario lacks by its text, even if it is a number.
    all_labels = [*scenario.index.unique(1), *base.index.unique(1)]
    numbers = {to_key(x): x for x in all_labels if not isinstance(x, str)}
    scenario = scenario.rename(numbers, level=1)
    base = base.rename(numbers, level=1)
    labels = scenario.index.unique(1).union(base.index.unique(1), sort=False)
    if len(labels) > len(scenario.index.unique(1)):
        labels = sort_labels(labels.tolist())
    index = pd.MultiIndex.from_product([scenario.index.unique(0), labels])
    return scenario.reindex(index, fill_value=0.0) - base.reindex(index, fill_value=0.0)
