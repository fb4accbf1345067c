"""The parameters of a hierarchical model, and the validation of its prior settings."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from jaxchoice.core.problem import Parameter, Problem
from jaxchoice.errors import ChoiceError, format_list, require_keywords
from jaxchoice.models.mixtures.distributions import DISTRIBUTIONS
from jaxchoice.models.mixtures.hierarchy import Hierarchy, Link
from jaxchoice.models.mixtures.mixed_parameters import expand_terms

MAX_PARAMETERS = 2_000
PRIOR_KEYS = ("mean", "mean_sd", "sd", "df")


def require_valid_prior(prior: Any) -> None:
    """Raise unless `prior` maps `PRIOR_KEYS` to numbers, or to numbers by parameter."""
    if not isinstance(prior, Mapping):
        raise ChoiceError('`prior` must be a dict, such as {"mean_sd": 10, "sd": {"price": 0.5}}.')
    require_keywords(prior, PRIOR_KEYS)
    for key, setting in prior.items():
        is_by_name = isinstance(setting, Mapping) and key != "df"
        for x in setting.values() if is_by_name else [setting]:
            is_number = isinstance(x, Real) and not isinstance(x, bool) and math.isfinite(x)
            if not is_number or (key != "mean" and x <= 0):
                expected = "a number" if key == "mean" else "a positive number"
                expected += ", or such numbers by parameter" * (key != "df")
                raise ChoiceError(f"prior[{key!r}] must be {expected}, not {x!r}.")


def select_random(
    base: Problem, random: Sequence[str] | Mapping[str, str] | None
) -> dict[str, str]:
    """Return the distribution of each free parameter that `random` selects, in the base order."""
    entries = _list_utility_parameters(base) if random is None else random
    declared = entries if isinstance(entries, Mapping) else dict.fromkeys(entries, "normal")
    selected = expand_terms(base.parameters, declared)
    if fixed := [x.name for x in base.parameters if x.fixed and x.name in declared]:
        raise ChoiceError(f"{format_list(fixed)} is both `fixed` and `random`. Remove it from one.")
    return {x.name: selected[x.name] for x in base.free_parameters if x.name in selected}


def _list_utility_parameters(base: Problem) -> list[str]:
    """Return the free parameters except scales and the family's; all, if that leaves none."""
    first_family = base.kernel.linear_count + sum(stage.size for stage in base.kernel.stages)
    free = base.free_parameters
    names = [x.name for x in free if x.position < first_family and x.role != "scale"]
    return names or [x.name for x in free]


def build_random_links(base: Sequence[Parameter], random: Mapping[str, str]) -> dict[int, Link]:
    """Return the link of each random parameter, by its index in `base`."""
    names = [x.name for x in base]
    links = {}
    for name, distribution in random.items():
        index = names.index(name)
        lower, upper = DISTRIBUTIONS[distribution].support
        links[index] = Link(max(base[index].lower, lower), min(base[index].upper, upper))
        if links[index].lower >= links[index].upper:
            raise ChoiceError(f"The bounds of {name!r} rule out {distribution!r}. Change either.")
    if not links:
        raise ChoiceError("No coefficient varies between people. Name a free one in `random`.")
    return links


def build_parameters(
    base: Sequence[Parameter], hierarchy: Hierarchy, covariates: Sequence[str]
) -> tuple[Parameter, ...]:
    """Return the base parameters, then the spreads, correlations and covariate effects."""
    size = len(hierarchy.random_indices)
    if (total := len(base) + size * (size + 1) // 2 + size * len(covariates)) > MAX_PARAMETERS:
        raise ChoiceError(
            f"With {size:,} random coefficients the population has {total:,} parameters, and the "
            f"limit is {MAX_PARAMETERS:,}. Name fewer in `random`, or use fewer `covariates`."
        )
    parameters = list(base)
    for k in hierarchy.random_indices:
        if hierarchy.links[k].bound_count:
            parameters[k] = replace(base[k], lower=-np.inf, upper=np.inf, scale=1.0, sharpens=False)
    random = [parameters[k] for k in hierarchy.random_indices]
    parameters += [
        Parameter(f"sd:{x.name}", scale=x.scale, lower=0.0, groups=("sd",), role="spread")
        for x in random
    ]
    parameters += [
        Parameter(
            f"corr:{x.name}:{y.name}", lower=-1.0, upper=1.0, groups=("corr",), role="correlation"
        )
        for row, x in enumerate(random)
        for y in random[:row]
    ]
    parameters += [
        Parameter(f"{x.name}:{name}", scale=x.scale, role="covariate_effect")
        for name in covariates
        for x in random
    ]
    return tuple(replace(x, position=k) for k, x in enumerate(parameters))
