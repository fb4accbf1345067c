"""Coefficients in other units: odds ratios and willingness to pay."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.analysis.checks import (
    require_calibrated,
    require_capability,
    require_no_intra,
    to_list,
)
from jaxchoice.analysis.costs import require_linear_cost
from jaxchoice.analysis.marginal_rates import compute_marginal_rates, report_invalid_classes
from jaxchoice.analysis.ratio_distribution import (
    estimate_ratio_statistic,
    read_coefficient,
    read_ratio,
    require_negative_cost,
)
from jaxchoice.data.expression import Parameter
from jaxchoice.design.inspection import find_jointly_scaled_parameters
from jaxchoice.errors import ChoiceError, suggest_nearest
from jaxchoice.models.traits import Capability
from jaxchoice.results.derived import Derived, derive_quantity, linearize_expression
from jaxchoice.results.fit import Fit
from jaxchoice.results.parameter_roles import (
    CLASS_SUFFIX,
    UTILITY_ROLES,
    get_roles,
    strip_class_suffix,
)
from jaxchoice.results.parameter_scales import (
    find_distributions,
    find_latent_locations,
    find_nonlinear_parameters,
)

MAX_PLOTTED_TERMS = 12


def odds_ratios(fit: Fit, level: float = 0.95) -> pd.DataFrame:
    """Compute exp(β) for each coefficient of a logit.

    Parameters
    ----------
    fit : Fit
        The result of `Model.fit` or `Model.with_params`.
    level : float, default 0.95
        The confidence level.

    Returns
    -------
    DataFrame
        `odds_ratio`, its delta-method `std_error`, and the exponentiated confidence limits
        `lower` and `upper`.

    Raises
    ------
    ChoiceError
        If the model does not declare `Capability.ODDS_RATIOS`.

    Examples
    --------
    >>> data = jc.datasets.travel_mode()
    >>> fit = jc.Logit("gc + ttme").fit(data)
    >>> jc.odds_ratios(fit).loc["ttme"].round(3).to_dict()
    {'odds_ratio': 0.907, 'std_error': 0.009, 'lower': 0.889, 'upper': 0.926}
    """
    require_calibrated(fit, "Odds ratios")
    remedy = "Its coefficients are not log odds; use jc.marginal_effects."
    require_capability(fit, Capability.ODDS_RATIOS, "Odds ratios", remedy)
    with np.errstate(over="ignore"):
        ratios = np.exp(fit.params).rename("odds_ratio")
        limits = np.exp(fit.intervals(level))
    table = pd.concat([ratios, (ratios * fit.std_errors).rename("std_error"), limits], axis=1)
    return table.loc[_list_coefficients(fit)]


def _list_coefficients(
    fit: Fit, also: Collection[str] = (), random: Collection[str] = ()
) -> list[str]:
    """Return the linear coefficients, the nonlinear ones in `also` and locations in `random`."""
    excluded = {
        *find_latent_locations(fit).keys() - {*random},
        *find_nonlinear_parameters(fit).difference(also),
    }
    return [
        name
        for name, role in get_roles(fit).items()
        if role in UTILITY_ROLES and excluded.isdisjoint((name, strip_class_suffix(name)))
    ]


def willingness_to_pay(
    fit: Fit,
    cost: str,
    terms: Sequence[str] | None = None,
    level: float = 0.95,
    *,
    statistic: str | float = "mean",
    at: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Compute −β / β_cost, the money value of one more unit of each term.

    An undesirable attribute, such as waiting time, has a negative value. With `at`, the value of a
    column x is the marginal rate −(∂V/∂x) / (∂V/∂cost).

    Parameters
    ----------
    fit : Fit
        The result of `Model.fit` or `Model.with_params`.
    cost : str
        The cost's coefficient. The result is in the units of the column that it multiplies. With
        `at`, the cost's column.
    terms : sequence of str, optional
        The terms or parameters to value. By default all coefficients. With `at`, numeric columns.
    level : float, default 0.95
        The confidence level. A bootstrap's fit gives percentile limits for fixed coefficients.
    statistic : {"mean", "median"} or float, default "mean"
        For random coefficients, the statistic of the ratio over people. A number is a quantile.
    at : dict, optional
        For a nonlinear or interacted utility, the value of each column on which the rate depends.

    Returns
    -------
    DataFrame
        One row per coefficient and latent class, with `estimate`, `std_error`, `lower` and `upper`.
        A class whose cost coefficient is not negative has NaN, with a warning.

    Raises
    ------
    ChoiceError
        If the utility is not linear in the cost and there is no `at`, utility does not decrease
        with the cost, or the mean does not exist, as for a normal cost coefficient.

    Examples
    --------
    >>> data = jc.datasets.travel_mode()
    >>> fit = jc.Logit("gc + ttme").fit(data)
    >>> jc.willingness_to_pay(fit, "gc", ["ttme"]).round(2)
          estimate  std_error  lower  upper
    ttme     -6.15       1.84  -9.76  -2.54
    """
    require_calibrated(fit, "Values in money")
    if fit.model.base_model.has_budget:
        raise ChoiceError(
            f"In {fit.model.title}, money enters through `price` and `budget`, so no coefficient "
            "is the utility of money. For a ratio of coefficients, use fit.derive."
        )
    probability = _parse_statistic(statistic)
    if at is not None:
        values = compute_marginal_rates(fit, cost, terms, at, probability)
    else:
        values = {
            label: _value_coefficient(fit, pair, probability)
            for label, pair in _list_ratios(fit, cost, terms).items()
        }
    rows = {label: (x.estimate, x.std_error, *x.interval(level)) for label, x in values.items()}
    return pd.DataFrame(rows, ["estimate", "std_error", "lower", "upper"], dtype=float).T


def plot_willingness_to_pay(fit: Fit, cost: str, terms: Sequence[str] | None = None) -> Any:
    """Plot the distribution over people of each random willingness to pay.

    Parameters
    ----------
    fit : Fit
        A fit with random coefficients.
    cost : str
        The cost's coefficient.
    terms : sequence of str, optional
        The terms or parameters to plot. By default, the first 12 whose value is random.

    Returns
    -------
    matplotlib.figure.Figure
        One cumulative distribution function a term, from its 2nd to its 98th percentile.

    Raises
    ------
    ChoiceError
        If no value is random, or as for `willingness_to_pay`.

    Examples
    --------
    >>> model = jc.Mixed(jc.Logit("cost + time | 0"), {"time": "normal"})
    >>> fit = model.with_params({"cost": -1.0, "time": -0.2, "sd:time": 0.1})
    >>> len(jc.plot_willingness_to_pay(fit, "cost").axes)
    1
    """
    from jaxchoice.report.appraisal_plots import plot_distributions

    require_calibrated(fit, "Values in money")
    probabilities = np.linspace(0.02, 0.98, 49)
    quantiles: dict[Any, Any] = {}
    for label, pair in _list_ratios(fit, cost, terms).items():
        if pair is not None and _is_random(fit, pair) and len(quantiles) < MAX_PLOTTED_TERMS:
            require_no_intra(fit, pair, "Values in money")
            ratio = read_ratio(fit, *pair, fit.parameters["point"])
            quantiles[label] = [ratio.compute_quantile(x) for x in probabilities]
    if not quantiles:
        raise ChoiceError("No value varies between people. Fit jc.Mixed, with `random` terms.")
    return plot_distributions(pd.DataFrame(quantiles, probabilities), cost)


def _parse_statistic(statistic: object) -> float | None:
    """Return the probability of the quantile, or None for the mean."""
    if statistic in ("mean", "median"):
        return None if statistic == "mean" else 0.5
    if not isinstance(statistic, float) or not 0 < statistic < 1:
        raise ChoiceError(
            f'`statistic` must be "mean", "median" or a number between 0 and 1, not {statistic!r}.'
        )
    return statistic


def _select_valued_names(fit: Fit, cost: str, terms: Sequence[str] | None) -> list[str]:
    """Return the coefficients that `terms` names, or all whose ratio to `cost` is in money."""
    stem = strip_class_suffix(cost)
    jointly_scaled: Collection[str] = ()
    if stem in find_nonlinear_parameters(fit):  # A scale that two coefficients share cancels.
        jointly_scaled = find_jointly_scaled_parameters(fit.model.parse_specification(), stem)
        if not jointly_scaled:
            raise ChoiceError(
                f"{cost!r} enters the utility nonlinearly, so it is not the utility of money. For "
                "the marginal rate, name the cost's column and pass values in `at`."
            )
    names = _list_coefficients(fit, jointly_scaled, find_distributions(fit))
    if jointly_scaled:
        names = [name for name in names if strip_class_suffix(name) in jointly_scaled]
    if terms is None:
        return names
    requested = []
    for term in to_list(terms):
        by_class = [name for name in names if strip_class_suffix(name) == term]
        requested += fit.facts.get("terms", {}).get(term, by_class or [term])
    if unknown := [name for name in requested if name not in names]:
        raise ChoiceError(
            f"{unknown[0]!r} is no mean coefficient. {suggest_nearest(unknown[0], names)}"
        )
    return requested


def _list_ratios(
    fit: Fit, cost: str, terms: Sequence[str] | None
) -> dict[str, tuple[str, str] | None]:
    """Return each row's coefficient and cost parameter; None in a class that has no valid cost."""
    require_linear_cost(fit, cost, all_alternatives=False)
    names = _select_valued_names(fit, cost, terms)
    if fit.model.wtp_price not in (None, strip_class_suffix(cost)):
        raise ChoiceError(f"This fit is in units of {fit.model.wtp_price!r}. Pass that as `cost`.")
    ratios: dict[str, tuple[str, str] | None] = {}
    suffixes = _list_class_suffixes(fit, cost)
    invalid = {}
    for suffix in suffixes:
        price = cost + suffix
        if price not in find_distributions(fit):
            value = linearize_expression(fit, Parameter(price))[0]
        else:
            value = read_coefficient(fit, price, fit.parameters["point"]).compute_quantile(0.5)
        if not -np.inf < value < 0:
            invalid[price] = f"The cost's coefficient {price!r} is {value:.4g}."
        price_class = CLASS_SUFFIX.findall(price)
        for name in names:
            is_same_class = not price_class or CLASS_SUFFIX.findall(name) in ([], price_class)
            if name != price and is_same_class:
                label = name.removesuffix(suffix) + suffix
                ratios[label] = None if price in invalid else (name, price)
    report_invalid_classes([*invalid.values()], len(suffixes))
    return ratios


def _is_random(fit: Fit, pair: tuple[str, str]) -> bool:
    """Return whether the value of a (coefficient, cost) pair is not a ratio of two parameters."""
    return not find_distributions(fit).keys().isdisjoint(pair) or fit.model.wtp_price is not None


def _value_coefficient(
    fit: Fit, pair: tuple[str, str] | None, probability: float | None
) -> Derived:
    """Return the mean, or the quantile at `probability`, of one coefficient's value."""
    if pair is None:
        return Derived("", np.nan, np.nan)
    name, price = pair
    # Symmetric noise in the numerator does not change the mean.
    is_symmetric_mean = probability is None and name not in find_latent_locations(fit)
    require_no_intra(fit, [price] if is_symmetric_mean else pair, "Values in money")
    if not _is_random(fit, pair):
        return derive_quantity(fit, f"-b.`{name}` / b.`{price}`")
    if probability is None and fit.model.wtp_price is None:
        require_negative_cost(price, read_coefficient(fit, price, fit.parameters["point"]))
    return estimate_ratio_statistic(fit, name, price, probability)


def _list_class_suffixes(fit: Fit, cost: str) -> list[str]:
    """Return each latent class's suffix if `cost` differs by class, and otherwise [""]."""
    suffixes = [f":class{index + 1}" for index in range(fit.model.class_count)]
    return suffixes if cost + suffixes[0] in fit.params.index else [""]
