"""The parameters of a mixed model, built from those of its base model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from jaxchoice.arrays import Floats
from jaxchoice.core.problem import Parameter, Problem
from jaxchoice.design.factored import require_parameter_limit
from jaxchoice.errors import ChoiceError, format_list
from jaxchoice.models.assembly import select_parameters
from jaxchoice.models.mixtures.distributions import DISTRIBUTIONS, Distribution, Population

MAX_CORRELATION = 0.999


def expand_terms(
    parameters: Sequence[Parameter], random: Mapping[str, str], keyword: str = "random"
) -> dict[str, str]:
    """Return the distribution by parameter name. An entry for a parameter overrides its term's."""
    return {
        parameters[k].name: random.get(parameters[k].name, distribution)
        for name, distribution in random.items()
        for k in select_parameters(parameters, name, keyword)
    }


def build_population(
    base: Problem, random: Mapping[str, str], correlated: bool | Sequence[str], wtp: str | None
) -> Population:
    """Resolve the arguments of `Mixed`. `random` is by parameter name."""
    names = [x.name for x in base.parameters]
    population = Population(
        len(names),
        tuple(names.index(name) for name in random),
        tuple(DISTRIBUTIONS[name] for name in random.values()),
    )
    for k, distribution in population.distribution_by_index.items():
        _require_support(base.parameters[k], distribution)
    indices = _select_correlated(base.parameters, population, correlated)
    population = replace(population, correlated_indices=indices)
    return population if wtp is None else _convert_to_wtp_space(base, population, wtp)


def _require_support(parameter: Parameter, distribution: Distribution) -> None:
    """Raise if the base model's `bounds` or `fixed` contradict the distribution."""
    lower, upper = distribution.support
    is_below = lower < parameter.lower - 0.05 * (lower == 0)
    if is_below or upper > parameter.upper + 0.05 * (upper == 0):
        raise ChoiceError(
            f"{parameter.name!r} lies between {parameter.lower} and {parameter.upper}, and its "
            "distribution does not. Use a lognormal for one sign, or give `bounds` to Mixed, "
            "where they apply to the distribution's location."
        )
    if parameter.fixed and distribution.link != "identity":
        raise ChoiceError(
            f"The wrapped model fixes {parameter.name!r}, which Mixed turns into the location of "
            "the coefficient's distribution. Give `fixed` to Mixed instead."
        )


def _select_correlated(
    parameters: Sequence[Parameter], population: Population, correlated: bool | Sequence[str]
) -> tuple[int, ...]:
    """Return the indices in `population.random_indices` of the correlated coefficients."""
    normal = [k for k, x in population.distribution_by_index.items() if x.noise == "normal"]
    if isinstance(correlated, bool):
        selected = set(normal if correlated else ())
    else:
        selected = {k for x in correlated for k in select_parameters(parameters, x, "correlated")}
    if invalid := [parameters[k].name for k in sorted(selected.difference(normal))]:
        raise ChoiceError(
            f"`correlated` names {format_list(invalid)}, but only normal, lognormal and censored "
            "normal random coefficients can be correlated. Change `random`."
        )
    if correlated and len(selected) < 2:
        raise ChoiceError(
            "`correlated` needs two or more normal, lognormal or censored normal random "
            "coefficients. Omit it."
        )
    return tuple(index for index, k in enumerate(population.random_indices) if k in selected)


def _convert_to_wtp_space(base: Problem, population: Population, price: str) -> Population:
    """Make every linear coefficient other than `price` a willingness to pay."""
    parameters = base.parameters
    linear_indices = [k for k, x in enumerate(parameters) if x.position < base.kernel.linear_count]
    price_index, *other_matches = select_parameters(parameters, price, "wtp")
    if other_matches or price_index not in linear_indices:
        raise ChoiceError(
            f"wtp={price!r} must name one coefficient that enters the utility linearly."
        )
    wtp_indices = tuple(k for k in linear_indices if k != price_index)
    if fixed := [x.name for x in (parameters[k] for k in wtp_indices) if x.fixed and x.start]:
        raise ChoiceError(
            f"The wrapped model fixes {format_list(fixed)}, which `wtp` turns into a willingness "
            "to pay. Give `fixed` to Mixed instead."
        )
    return replace(population, price_index=price_index, wtp_indices=wtp_indices)


def build_parameters(base: Sequence[Parameter], population: Population) -> tuple[Parameter, ...]:
    """Return the base parameters as locations, then the spreads, then the partial correlations."""
    locations = list(base)
    for k in population.wtp_indices:
        scale = base[k].scale / (base[population.price_index].scale or 1.0)
        locations[k] = replace(base[k], scale=scale, sharpens=False)
    spreads = []
    for k, distribution in population.distribution_by_index.items():
        location = locations[k]
        if distribution.link != "identity":
            location = replace(location, lower=-np.inf, upper=np.inf, penalised=False)
        if distribution.link == "exp":
            location = replace(location, scale=float(location.scale > 0), sharpens=False)
        locations[k] = location
        spread = Parameter(
            f"sd:{location.name}",
            start=(0.5 if distribution.link == "exp" else 1.0) / (location.scale or 1.0),
            scale=location.scale,
            lower=0.0,
            sharpens=location.sharpens,
            groups=("sd", *(f"sd:{group}" for group in location.groups)),
            role="spread",
        )
        spreads.append(spread)
    names = [base[population.random_indices[k]].name for k in population.correlated_indices]
    require_parameter_limit(len(base) + len(spreads) + len(names) ** 2 // 2)
    correlations = [
        Parameter(
            f"corr:{names[row]}:{names[column]}" + f"|{','.join(names[:column])}" * bool(column),
            lower=-MAX_CORRELATION,
            upper=MAX_CORRELATION,
            groups=("corr",),
            role="correlation",
        )
        for row, column in zip(*np.tril_indices(len(names), -1), strict=True)
    ]
    parameters = (*locations, *spreads, *correlations)
    return tuple(replace(x, position=k) for k, x in enumerate(parameters))


def compute_start_locations(estimates: Floats, base: Problem, population: Population) -> Floats:
    """Return the locations (R, base parameters) whose medians are the base model's `estimates`."""
    locations = estimates.copy()
    scales = np.array([x.scale or 1.0 for x in base.parameters])
    if wtp_indices := list(population.wtp_indices):
        price = estimates[:, [population.price_index]]
        min_price = 0.05 / scales[population.price_index]
        locations[:, wtp_indices] /= -np.where(abs(price) > min_price, price, -min_price)
        scales[wtp_indices] /= scales[population.price_index]
    for k, distribution in population.distribution_by_index.items():
        if distribution.link != "identity":
            magnitude = np.maximum(distribution.sign * locations[:, k], 0.1 / scales[k])
            locations[:, k] = np.log(magnitude) if distribution.link == "exp" else magnitude
    return locations


def vary_starts(values: Floats, population: Population, start_count: int, seed: int) -> Floats:
    """Return (R, starts, parameters): `values` (R, parameters), followed by variations of them.

    Heterogeneity lowers the base model's estimates, so the variations raise the utility's scale.
    Each spread is a random multiple of its location or its default. Every other variation is
    a special case in which one coefficient varies: the price first, in willingness-to-pay space.
    The rest have the opposite price coefficient there, because no path leads across 0.
    """
    rng = np.random.default_rng(seed)
    base_size = population.base_size
    random_indices = list(population.random_indices)
    spreads = slice(base_size, base_size + len(random_indices))
    links = {k: x.link for k, x in population.distribution_by_index.items()}
    is_logarithm = np.array([links.get(k) == "exp" for k in range(base_size)])
    is_wtp = np.isin(range(base_size), population.wtp_indices)
    order = sorted(
        rng.permutation(len(random_indices)),
        key=lambda k: random_indices[k] != population.price_index,
    )
    starts = np.repeat(values[:, None], start_count, axis=1)
    for index in range(1, start_count):
        start = starts[:, index]
        factors = np.where(is_wtp, 1.0, rng.uniform(1.0, 2.5))
        if population.wtp_indices:
            price_index = population.price_index
            can_flip = links.get(price_index, "identity") == "identity" and index % 2 == 0
            multiple = np.exp(rng.normal()) * (-1 if can_flip else 1)
            # A random price also scales the utility, which then can be far larger at its median.
            factors[price_index] = 1.0 if index % 2 else factors[price_index] * multiple
            factors[is_wtp] = rng.uniform(2.0, 4.0) if index % 2 else 1 / multiple
        locations = start[:, :base_size]
        scaled = np.where(is_logarithm, locations + np.log(abs(factors)), locations * factors)
        start[:, :base_size] = scaled
        min_spreads = start[:, spreads] * np.not_equal(random_indices, population.price_index)
        typical = np.maximum(min_spreads, 0.5 * abs(scaled[:, random_indices]))
        typical = np.where(is_logarithm[random_indices], 0.7, typical)
        multiples = np.exp(rng.uniform(-2.0, 0.7, len(random_indices)))
        if index % 2:
            is_varied = np.arange(len(random_indices)) == order[index // 2 % len(order)]
            multiples = np.where(is_varied, 1.5, 0.0)
        start[:, spreads] = typical * multiples
    return starts
