"""Parameters that are not plain coefficients: their scales, labels and null hypotheses."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from jaxchoice.data.expression import Call, Node, Parameter, list_parameters, walk_tree
from jaxchoice.design.expressions import extract_linear_form
from jaxchoice.design.inspection import list_nonlinear_parameters
from jaxchoice.errors import ChoiceError, format_list
from jaxchoice.results.fit_data import FitData
from jaxchoice.results.parameter_roles import (
    UTILITY_ROLES,
    get_declared_null_values,
    get_roles,
    strip_class_suffix,
)

_SYMMETRIC = ("normal", "uniform", "triangular")
_BAYESIAN_LINKS = {"exp(normal)": "lognormal", "-exp(normal)": "negative_lognormal"}
_LINK_FUNCTIONS = ("exp", "max")


def find_nonlinear_parameters(fit: FitData) -> set[str]:
    """Return the parameters of a choice model's utility that are not the coefficient of a term."""
    model = fit.model.base_model
    if not model.has_alternatives:
        return set()
    return list_nonlinear_parameters(model.parse_specification(), model.definitions)


def get_wtp_price(fit: FitData) -> str | None:
    """Return the `wtp` argument of a mixed model, which a latent-class model may wrap."""
    return fit.model.wtp_price


def find_distributions(fit: FitData) -> dict[str, str]:
    """Map each random coefficient's location parameter to the name of its distribution."""
    declared = fit.model.get_random_distributions(fit.state)
    if declared is None:
        return {}
    links = fit.details["distributions"]["distribution"] if "convergence" in fit.details else {}
    stems = {name: strip_class_suffix(name) for name in fit.params.index}
    spread_stems = {stems[name] for name, role in get_roles(fit).items() if role == "spread"}
    distributions = {}
    for name, stem in stems.items():
        if f"sd:{stem}" not in spread_stems:
            continue
        # Without a state, `random` may name the term of a level or of an alternative.
        keys = (stem, re.sub(r"\[.*?\]", "", stem), stem.rpartition(":")[0], stem.split(":")[0])
        distribution = next((declared[key] for key in keys if key in declared), "normal")
        if (link := links.get(name, "normal")) != "normal":
            distribution = _BAYESIAN_LINKS.get(link, "bounded_normal")
        distributions[name] = distribution
    return distributions


def find_latent_locations(fit: FitData) -> dict[str, str]:
    """Map the location of each transformed coefficient's latent normal to its distribution.

    The effects of a hierarchical model's `covariates`, which shift that normal, are included.
    """
    locations = {name: x for name, x in find_distributions(fit).items() if x not in _SYMMETRIC}
    if not locations or not fit.model.has_covariates:
        return locations
    effect_names = [name for name, role in get_roles(fit).items() if role == "covariate_effect"]
    effects = {
        effect: distribution
        for name, distribution in locations.items()
        for effect in effect_names
        if effect.startswith(f"{name}:")
    }
    return locations | effects


def get_spread_name(fit: FitData, location: str) -> str:
    """Return the `sd:` parameter of `location`, either per latent class or shared."""
    name = f"sd:{location}"
    return name if name in fit.params.index else strip_class_suffix(name)


def label_parameters(fit: FitData) -> dict[str, str]:
    """Return a label that states the scale, for each parameter that is not a plain coefficient."""
    scales: dict[str, list[str]] = {name: [] for name in fit.params.index}
    for name, distribution in find_latent_locations(fit).items():
        meaning = "log-mean" if distribution.endswith("lognormal") else "location"
        scales[name] = [f"{distribution.replace('_', ' ')} {meaning}"]
    for name, distribution in find_distributions(fit).items():
        if distribution != "normal" and (spread := get_spread_name(fit, name)) in scales:
            meaning = "log scale" if distribution.endswith("lognormal") else "latent scale"
            scales[spread] = [
                f"{distribution} half-width" if distribution in _SYMMETRIC else meaning
            ]
    if (price := get_wtp_price(fit)) is not None:
        excluded = {price, *find_nonlinear_parameters(fit)}
        valued = [
            name
            for name, role in get_roles(fit).items()
            if role in UTILITY_ROLES and strip_class_suffix(name) not in excluded
        ]
        for name in {*valued, *(get_spread_name(fit, x) for x in valued)} & scales.keys():
            scales[name].append("WTP")
    return {name: f"{name} ({', '.join(scale)})" for name, scale in scales.items() if scale}


def find_null_values(fit: FitData) -> pd.Series:
    """Return each parameter's value under the hypothesis of no effect; NaN if there is none."""
    null_values = get_declared_null_values(fit)
    # A latent location of 0 does not give a coefficient of 0.
    null_values |= dict.fromkeys(find_latent_locations(fit).keys() & find_distributions(fit))
    return pd.Series([*null_values.values()], fit.params.index, dtype=float, name="null_value")


def describe_null_values(fit: FitData) -> Iterator[str]:
    """Yield notes that name the free parameters whose null value is not 0."""
    null_values = find_null_values(fit)[fit.free]
    for value in null_values[null_values != 0].dropna().unique():
        names = null_values.index[null_values == value].tolist()
        yield f"Tested against {value:g}, not 0: {format_list(names, 20)}."
    if untested := null_values.index[null_values.isna()].tolist():
        yield f"Not tested, because 0 does not mean no effect: {format_list(untested, 20)}."


def require_explicit_links(fit: FitData, node: Node, *, allow_contrast: bool) -> None:
    """Raise if `node` uses a latent location as if it were the coefficient.

    A location may appear alone, inside its link function, or with its own spread. With
    `allow_contrast`, a linear combination of the locations of one distribution is also valid.
    """
    locations = find_latent_locations(fit)
    unlinked = [name for name in _find_unlinked_parameters(node) if name in locations]
    if not unlinked or isinstance(node, Parameter):
        return
    name = unlinked[0]
    names = set(list_parameters(node))
    if names == {name, get_spread_name(fit, name)}:
        return
    is_one_scale = len({locations.get(x) for x in names}) == 1
    if allow_contrast and is_one_scale and extract_linear_form(node) is not None:
        return
    remedy = "Read the coefficient's moments from fit.distributions"
    if locations[name].endswith("lognormal"):
        sign = "-" * locations[name].startswith("negative")
        remedy = (
            f"Write {sign}exp(b.`{name}`) for its median or "
            f"{sign}exp(b.`{name}` + b.`{get_spread_name(fit, name)}`**2 / 2) for its mean"
        )
    raise ChoiceError(
        f"{label_parameters(fit)[name]!r} is a parameter of the underlying normal, not the "
        f"coefficient. {remedy}. For values in money, use jc.willingness_to_pay with a fixed "
        "cost coefficient, or fit jc.Mixed with `wtp=`."
    )


def _find_unlinked_parameters(node: Node) -> Iterator[str]:
    """Yield the parameters of `node` that are outside any link function, or divisors in one."""
    if isinstance(node, Parameter):
        yield node.name
    elif isinstance(node, Call) and node.function not in _LINK_FUNCTIONS:
        for argument in node.arguments:
            yield from _find_unlinked_parameters(argument)
    else:
        for call in walk_tree(node):
            if isinstance(call, Call) and call.function == "/":
                yield from _find_unlinked_parameters(call.arguments[1])


def compute_coefficient_means(fit: FitData) -> tuple[pd.Series, pd.DataFrame]:
    """Return `fit.params` with coefficient means instead of latent locations, and the Jacobian.

    The mean is NaN where it has no closed form: for a bounded normal, and with `covariates`.
    """
    from scipy.special import ndtr

    means = fit.params.copy()
    jacobian = pd.DataFrame(np.eye(len(means)), means.index, means.index)
    has_covariates = fit.model.has_covariates
    for name, distribution in find_latent_locations(fit).items():
        spread_name = get_spread_name(fit, name)
        if distribution == "bounded_normal" or has_covariates or spread_name not in means:
            means[name] = np.nan
            continue
        location = fit.params[name]
        spread = fit.params[spread_name]
        with np.errstate(all="ignore"):
            if distribution.endswith("lognormal"):
                mean = np.exp(location + spread**2 / 2)
                gradient = np.array([mean, mean * spread])
            else:
                ratio = location / spread
                gradient = np.array([ndtr(ratio), np.exp(-(ratio**2) / 2) / np.sqrt(2 * np.pi)])
                mean = gradient @ [location, spread]
        sign = -1 if distribution.startswith("negative") else 1
        means[name] = sign * mean
        jacobian.loc[name, [name, spread_name]] = sign * gradient
    return means, jacobian
