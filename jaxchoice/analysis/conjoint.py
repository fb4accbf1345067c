"""Part-worths and attribute importances, for the sample or for each person."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.analysis.checks import bind_utility, require_fit
from jaxchoice.analysis.columns import get_category_levels
from jaxchoice.analysis.dummy_sets import read_dummy_set
from jaxchoice.arrays import Floats
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.data.choices import ChoiceData
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.expression import list_columns, substitute_names
from jaxchoice.design.formula import Formula
from jaxchoice.errors import ChoiceError, format_list, require_option
from jaxchoice.io.columns import to_key
from jaxchoice.models.model import Model
from jaxchoice.results.fit import Fit
from jaxchoice.results.inputs import convert_input
from jaxchoice.results.parameter_roles import CLASS_SUFFIX
from jaxchoice.results.parameter_scales import find_latent_locations
from jaxchoice.results.part_worths import (
    apply_contrasts,
    build_level_contrasts,
    estimate_contrasts,
)

MAX_NUMERIC_LEVELS = 12


def part_worths(
    fit: Fit,
    by: str | None = None,
    *,
    data: Any = None,
    groups: Mapping[str, Sequence[str]] | None = None,
) -> pd.DataFrame:
    """Compute the utility of every level of each categorical attribute, the reference included.

    Parameters
    ----------
    fit : Fit
        The result of `Model.fit` or `Model.with_params`.
    by : {"person"}, optional
        For a mixture, evaluate at each person's posterior mean coefficients.
    data : ChoiceData, table or path, optional
        Adds each numeric attribute at its values in `data`, measured from the lowest. One with
        more than 12 values is shown at its extremes and quartiles.
    groups : dict of str to list of str, optional
        With `data`, the 0/1 columns that code the levels of one attribute, by its name.

    Returns
    -------
    DataFrame
        One row per attribute and level, with `estimate` and `std_error`. With `by`, one row per
        person and one column per level.

    Raises
    ------
    ChoiceError
        If the fit has no categorical term, or a population mean has no closed form.

    Examples
    --------
    >>> fit = jc.Logit("effects(mode) + gc + ttme | 0").fit(jc.datasets.travel_mode())
    >>> jc.part_worths(fit)["estimate"].round(2).tolist()
    [2.55, -0.02, -3.23, 0.7]
    """
    require_fit(fit, "Part-worths")
    if groups and data is None:
        raise ChoiceError("`groups` names columns of the data. Pass `data` too.")
    levels = {} if data is None else _collect_numeric_levels(fit, data, groups)
    if by is None:
        table = estimate_contrasts(fit, _build_contrasts(fit, fit.params.index, levels))
        if not table.empty and find_latent_locations(fit) and table["estimate"].isna().any():
            raise ChoiceError(
                "A part-worth has no population mean in closed form: its coefficient is bounded, "
                'or lognormal with `covariates`. Use by="person" and average the rows.'
            )
    else:
        person_params = _get_person_params(fit, by)
        contrasts = _build_contrasts(fit, person_params.columns, levels)
        values = None if contrasts.empty else apply_contrasts(contrasts, person_params)
        table = pd.DataFrame(values, person_params.index, contrasts.index)
    if table.empty:
        raise ChoiceError(
            "The fit has no category. Write effects(column) in the formula, or pass `data` for "
            "numeric attributes. with_params needs the data too, from which it learns the levels."
        )
    return table


def importances(
    fit: Fit, data: Any, by: str | None = None, *, groups: Mapping[str, Sequence[str]] | None = None
) -> pd.Series | pd.DataFrame:
    """Compute each attribute's range of utility, as a share of the sum of all ranges.

    For a mixture the shares are computed for each person and then averaged, because the mean of
    coefficients of opposite sign would understate an attribute's importance.

    Parameters
    ----------
    fit : Fit
        The result of `Model.fit` or `Model.with_params`.
    data : ChoiceData
        Supplies the values over which each attribute ranges.
    by : {"person"}, optional
        For a mixture, return each person's shares.
    groups : dict of str to list of str, optional
        The columns that count as one attribute, by its name. They may interact with each other.

    Returns
    -------
    Series or DataFrame
        The shares by attribute. With `by`, one row per person.

    Raises
    ------
    ChoiceError
        If the utility has interactions or alternative-specific terms, or a coefficient diverged.

    Examples
    --------
    >>> data = jc.datasets.travel_mode()
    >>> fit = jc.Logit("gc + ttme").fit(data)
    >>> jc.importances(fit, data).round(2).to_dict()
    {'gc': 0.2, 'ttme': 0.5, 'mode': 0.3}
    """
    require_fit(fit, "Importances")
    tasks = convert_input(fit, data, with_outcome=False)
    is_by_person = by is not None or fit.model.is_mixture
    params = _get_person_params(fit, by or "person") if is_by_person else fit.params.to_frame().T
    if (price := fit.model.wtp_price) is not None:
        # The other coefficients are in money, and one unit of the price is worth -1 in money.
        params = params.assign(**{price: -1.0})
    ranges = {}
    for attribute, (names, values) in _collect_attribute_values(fit, tasks, groups).items():
        coefficients = params[names].to_numpy()
        if not np.isfinite(coefficients).all():
            raise ChoiceError(
                f"A coefficient of {attribute!r} diverged, so its range is infinite. "
                "Merge its levels, or fit with a penalty."
            )
        ranges[attribute] = [np.ptp(values @ row) for row in coefficients]
    table = pd.DataFrame(ranges, params.index).rename_axis(columns="attribute")
    table = table.div(table.sum(axis=1), axis=0)
    if by is not None:
        return table
    weights = pd.Series(1.0, params.index)
    if is_by_person:
        weights = _compute_person_weights(tasks, params.index)
    return (weights @ table / weights.sum()).rename("importance")


def _get_person_params(fit: Fit, by: str) -> pd.DataFrame:
    """Return people by parameters, including the parameters that all people share."""
    require_option("by", by, ("person",))
    if "person_params" not in fit.details:
        raise ChoiceError(
            "Only a fitted mixture has coefficients by person. Build the data with `person=`, and "
            "fit jc.Mixed, jc.LatentClass or jc.HierarchicalBayes."
        )
    person_params = fit.details["person_params"]
    shared = fit.params.drop(person_params.columns, errors="ignore")
    return person_params.assign(**shared[~shared.index.str.contains(CLASS_SUFFIX)].to_dict())


def _compute_person_weights(data: Dataset, person_ids: pd.Index) -> pd.Series:
    """Return each person's sampling weight, or 0 for a person who is not in `data`."""
    person = data.sample.person
    if person is None:
        weights = pd.Series(data.sample.total_weights, data.tasks)
    else:
        weights = pd.Series(data.sample.normalized_weights, person.levels[person.codes])
    weights = weights.groupby(level=list(range(weights.index.nlevels))).mean()
    weights = weights.reindex(person_ids).fillna(0.0)
    if not weights.any():
        raise ChoiceError("`data` has none of the fit's people. Pass the data that was fitted.")
    return weights


def _collect_design_cells(
    fit: Fit, data: Any, groups: Any, feature: str
) -> tuple[BoundModel, dict[str, pd.DataFrame]]:
    """Return the bound utility, and each attribute's design as (cells, parameters)."""
    bound_model = bind_utility(fit, data, feature)
    problem = bound_model.problem
    mask = bound_model.data.cell_mask
    generic = [x for x in problem.parameters if x.position < problem.kernel.attribute_count]
    columns = {x.name: problem.arrays["attributes"][x.position][mask] for x in generic}
    return bound_model, {
        attribute: pd.DataFrame({x.name: columns[x.name] for x in generic if x.groups[0] in terms})
        for attribute, terms in _group_terms_by_column(fit.model, groups or {}, feature).items()
    }


def _collect_numeric_levels(fit: Fit, data: Any, groups: Any) -> dict[str, pd.DataFrame]:
    """Return (levels, parameters) for each numeric or grouped attribute, less its first level."""
    bound_model, designs = _collect_design_cells(fit, data, groups, "Part-worths")
    tasks = bound_model.data
    levels = {}
    for attribute, design in designs.items():
        is_group = attribute in (groups or ())
        if design.empty or (not is_group and get_category_levels(fit, tasks, attribute)):
            continue
        dummies = read_dummy_set(tasks, groups[attribute]) if is_group else None
        values = tasks.get_numbers(attribute) if dummies is None else dummies.codes
        values = np.broadcast_to(values, tasks.cell_mask.shape)[tasks.cell_mask]
        distinct, indices = np.unique(values, return_index=True)
        if not is_group and len(distinct) > MAX_NUMERIC_LEVELS:
            quartiles = np.quantile(values, np.linspace(0, 1, 5), method="nearest")
            indices = indices[np.isin(distinct, quartiles)]
        labels = values[indices] if dummies is None else dummies.levels[values[indices]]
        rows = design.iloc[indices].astype(float).set_axis([*map(to_key, labels)])
        levels[attribute] = rows - rows.iloc[0]
    return levels


def _build_contrasts(fit: Fit, names: pd.Index, levels: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Return the contrasts of the categories, and those of the numeric `levels` in each class."""
    contrasts = build_level_contrasts(fit, names)
    frames = {}
    for attribute, rows in levels.items():
        if fit.model.wtp_price in rows:
            continue  # The other part-worths are in money, and the price's parameter is not.
        classes = [f":class{index + 1}" for index in range(fit.model.class_count)]
        for suffix in [""] if rows.columns.isin(names).all() else classes:
            renamed = rows.rename(columns={x: x + suffix for x in rows if x not in names})
            frames[attribute + suffix] = renamed.reindex(columns=names, fill_value=0.0)
    if not frames:
        return contrasts
    numeric = pd.concat(frames, names=["attribute", "level"])
    return numeric if contrasts.empty else pd.concat([contrasts, numeric])


def _collect_attribute_values(
    fit: Fit, data: Dataset, groups: Any
) -> dict[str, tuple[list[str], Floats]]:
    """Return each attribute's parameter names and distinct design rows (rows, parameters)."""
    bound_model, designs = _collect_design_cells(fit, data, groups, "Importances")
    tasks = bound_model.data
    assert isinstance(tasks, ChoiceData)
    frames = {attribute: design.drop_duplicates() for attribute, design in designs.items()}
    candidates = [f"asc:{label}" for label in tasks.alternatives if label != tasks.opt_out]
    if constants := [name for name in candidates if name in bound_model.parameter_names]:
        indicators = pd.DataFrame(np.eye(len(candidates)), columns=candidates)
        frames[tasks.alternative or "asc"] = indicators[constants]
    return {name: (list(x.columns), x.to_numpy(dtype=float)) for name, x in frames.items()}


def _group_terms_by_column(model: Model, groups: Any, feature: str) -> dict[str, set[str]]:
    """Return the names of the terms of each column or group, such as `price` and `log(price)`."""
    formula = model.parse_specification()
    if not isinstance(formula, Formula) or any(part.terms for part in formula.parts[1:]):
        raise ChoiceError(
            f"{feature} need a formula of attributes that all alternatives share, such as "
            "'effects(brand) + price | 0'."
        )
    if not isinstance(groups, Mapping) or not all(
        isinstance(x, list | tuple) for x in groups.values()
    ):
        raise ChoiceError('`groups` must list columns by attribute: {"brand": ["acme", "bolt"]}.')
    group_by_column = {column: name for name, columns in groups.items() for column in columns}
    terms: dict[str, set[str]] = defaultdict(set)
    used = []
    for term in formula.parts[0].terms:
        columns = [
            x for y in term for x in list_columns(substitute_names(y.node, model.definitions))
        ]
        attribute, *partners = dict.fromkeys(group_by_column.get(x, x) for x in columns)
        if partners:
            raise ChoiceError(
                f"{attribute!r} interacts with {format_list(partners)}, so neither has a separate "
                "range. List both in one entry of `groups`, or fit main effects."
            )
        terms[attribute] |= {":".join(x.text for x in term), *list_columns(term[0].node)}
        used += columns
    if unknown := [name for name in groups if name not in terms]:
        raise ChoiceError(f"No column of the group {unknown[0]!r} is among {format_list(used)}.")
    return terms
