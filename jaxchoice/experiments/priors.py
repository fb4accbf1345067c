"""The parameter values at which a design is evaluated: one point, or draws from a normal."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.arrays import Floats
from jaxchoice.core.problem import Problem
from jaxchoice.errors import ChoiceError, format_list
from jaxchoice.models.assembly import select_parameters
from jaxchoice.results.fit import Fit

DRAW_COUNT = 256
MIN_DISTANCE_FROM_BOUND = 0.05
"""A draw stays this share of its mean's distance from a bound, where a family may be undefined."""


@dataclass(frozen=True, eq=False)
class Prior:
    """A normal distribution of the K free parameters, whose covariance may be 0."""

    mean: Floats
    covariance: Floats
    lower: Floats
    upper: Floats

    @property
    def is_bayesian(self) -> bool:
        """Whether any parameter is uncertain."""
        return bool(self.covariance.any())

    def draw_points(self, draw_count: int = DRAW_COUNT) -> Floats:
        """Return (draws, K): antithetic draws with exactly the prior's mean and covariance.

        There are at least 2K, or only the mean if the prior is a point. The seed is constant, so
        that D-errors are comparable between designs.
        """
        if not self.is_bayesian:
            return self.mean[None]
        pair_count = max(draw_count // 2, len(self.mean))
        noise = np.random.default_rng(0).standard_normal((pair_count, len(self.mean)))
        noise = np.linalg.qr(noise)[0] * np.sqrt(pair_count)
        deviations = np.sqrt(self.covariance.diagonal())
        divisors = np.where(deviations > 0, deviations, 1.0)
        values, vectors = np.linalg.eigh(self.covariance / np.outer(divisors, divisors))
        steps = noise @ (vectors * np.sqrt(values.clip(0))) @ vectors.T * deviations
        limits = [(x - self.mean) * (1 - MIN_DISTANCE_FROM_BOUND) for x in (self.lower, self.upper)]
        return np.asarray(self.mean + np.concatenate([steps, -steps]).clip(*limits))


def parse_priors(priors: Any, problem: Problem) -> Prior:
    """Convert the `priors` argument to a distribution of the free parameters of `problem`."""
    names = [parameter.name for parameter in problem.free_parameters]
    if isinstance(priors, Fit):
        mean, covariance = _read_fit(priors, names)
    else:
        mean, deviations = _read_values({} if priors is None else priors, problem).T
        covariance = np.diag(deviations**2)
    for name, value, lower, upper in zip(names, mean, problem.lower, problem.upper, strict=True):
        if not lower <= value <= upper:
            raise ChoiceError(
                f"The prior of {name!r} is {value:g}, outside its bounds. "
                f"Give it a value from {lower:g} to {upper:g}."
            )
    return Prior(mean, covariance, problem.lower, problem.upper)


def _read_fit(fit: Fit, names: list[str]) -> tuple[Floats, Floats]:
    """Return the estimates and the covariance of `names`."""
    mean = fit.params.reindex(names)
    if missing := mean.index[~np.isfinite(mean)].tolist():
        raise ChoiceError(
            f"The fit in `priors` has no finite estimate of {format_list(missing)}. Use a fit of "
            "the same terms and levels, or give values by name."
        )
    return mean.to_numpy(), fit.covariance.loc[names, names].fillna(0.0).to_numpy()


def _read_values(priors: Any, problem: Problem) -> Floats:
    """Return (K, 2) means and standard deviations. An omitted parameter has its null value."""
    if not isinstance(priors, Mapping | pd.Series):
        raise ChoiceError("`priors` must be values by parameter name, or a fit.")
    parameters = problem.parameters
    defaults = [x.start if x.null_value is None else x.null_value for x in parameters]
    moments = np.column_stack([defaults, np.zeros(len(parameters))])
    names = {parameter.name for parameter in parameters}
    for name in sorted(priors.keys(), key=names.__contains__):  # A name overrides its term.
        moments[select_parameters(parameters, name, "priors")] = _parse_moments(name, priors[name])
    return np.asarray(moments[[not parameter.fixed for parameter in parameters]])


def _parse_moments(name: str, value: Any) -> tuple[float, float]:
    """Convert a number, or a mean with a standard deviation."""
    try:
        mean, deviation = map(float, value if np.ndim(value) else (value, 0))
        if np.isfinite([mean, deviation]).all() and deviation >= 0:
            return mean, deviation
    except (TypeError, ValueError):
        pass
    raise ChoiceError(
        f"The prior of {name!r} must be a number or (mean, standard deviation), not {value!r}."
    )
