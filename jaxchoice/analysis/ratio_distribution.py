"""The distribution over people of −β / β_cost, where either coefficient may be random.

Each is a monotone function of a standard normal, so a statistic needs at most one quadrature.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from jaxchoice.arrays import Floats
from jaxchoice.errors import ChoiceError
from jaxchoice.models.mixtures.distributions import DISTRIBUTIONS, Distribution
from jaxchoice.results.derived import Derived, compute_delta_errors
from jaxchoice.results.fit import Fit
from jaxchoice.results.parameter_roles import CLASS_SUFFIX, get_roles, strip_class_suffix
from jaxchoice.results.parameter_scales import find_distributions, get_spread_name

NODE_COUNT = 128
"""The Gauss-Legendre nodes in each interval between the integrand's discontinuities."""
NORMAL_LIMIT = 12.0
RELATIVE_STEP = 1e-6


@dataclass(frozen=True)
class Coefficient:
    """One coefficient's distribution over people. A fixed one has a spread of 0."""

    location: float
    spread: float = 0.0
    distribution: Distribution = DISTRIBUTIONS["normal"]

    def transform_normal(self, normal: Floats) -> Floats:
        """Return the coefficient at the quantiles of standard `normal` noise."""
        from scipy.special import ndtr, ndtri

        shape = self.distribution
        noise = normal if shape.noise == "normal" else shape.compute_quantile(ndtr(normal), ndtri)
        latent = self.location + self.spread * noise
        if shape.link == "identity":
            return np.asarray(latent)
        return np.asarray(shape.sign * (np.exp(latent) if shape.link == "exp" else latent.clip(0)))

    def compute_quantile(self, probability: float) -> float:
        """Return the coefficient's quantile."""
        from scipy.special import ndtri

        return float(
            self.transform_normal(np.array([self.distribution.sign * ndtri(probability)]))[0]
        )

    def find_normal_threshold(self, values: Floats) -> Floats:
        """Return the z such that coefficient ≤ value where sign · normal noise ≤ z."""
        from scipy.special import ndtri

        shape = self.distribution
        latent = shape.sign * values
        with np.errstate(all="ignore"):
            if shape.link != "identity":
                inverse = np.log(latent) if shape.link == "exp" else latent
                latent = np.where(latent > 0, inverse, -np.inf)
            noise = (latent - self.location) / self.spread
        if shape.noise != "normal":
            noise = noise.clip(-1, 1)
            is_uniform = shape.noise == "uniform"
            noise = ndtri((1 + noise) / 2 if is_uniform else 0.5 + noise - noise * abs(noise) / 2)
        return np.asarray(shape.sign * noise)


@dataclass(frozen=True)
class Ratio:
    """−numerator / cost, where the two normal noises have this `correlation`."""

    numerator: Coefficient
    cost: Coefficient
    correlation: float = 0.0

    def compute_mean(self) -> float:
        """Return the mean, which exists only if the cost is bounded away from 0 or lognormal."""
        nodes, weights = self._build_quadrature() if self.cost.spread else (np.zeros(1), np.ones(1))
        numerator = self.numerator
        correlation = self.correlation if self.cost.spread else 0.0
        locations = numerator.location + numerator.spread * correlation * nodes
        spread = max(numerator.spread * (1 - correlation**2) ** 0.5, 1e-300)
        with np.errstate(all="ignore"):
            means = [numerator.distribution.compute_moments(x, spread)[0] for x in locations]
        return float(-weights @ (means / self.cost.transform_normal(nodes)))

    def compute_quantile(self, probability: float) -> float:
        """Return the quantile at `probability`."""
        from scipy.optimize import brentq
        from scipy.special import ndtr

        if not self.cost.spread:
            cost = self.cost.compute_quantile(0.5)
            return -self.numerator.compute_quantile(probability) / cost
        if not self.numerator.spread:
            # The ratio is monotone on each side of a cost of 0, and passes through infinity there.
            value = self.numerator.compute_quantile(0.5)
            negative_share = ndtr(self.cost.find_normal_threshold(np.zeros(1)))[0]
            rank = (negative_share + np.copysign(probability, value)) % 1
            if self.cost.distribution.sign < 0:
                rank = probability if value > 0 else 1 - probability
            with np.errstate(all="ignore"):
                return (
                    float(-value / np.float64(self.cost.compute_quantile(rank))) if value else 0.0
                )
        nodes, weights = self._build_quadrature()
        costs = self.cost.transform_normal(nodes)
        costs = np.where(costs == 0, -1e-300, costs)
        means = self.numerator.distribution.sign * self.correlation * nodes
        deviation = max(1 - self.correlation**2, 1e-12) ** 0.5
        scale = abs(self.numerator.transform_normal(np.arange(-1.0, 2.0))).max() or 1.0
        scale /= -self.cost.compute_quantile(0.5)

        def compute_excess(transformed: float) -> float:
            """Return the distribution function at scale · sinh(transformed), less `probability`."""
            thresholds = self.numerator.find_normal_threshold(-scale * np.sinh(transformed) * costs)
            below = ndtr((thresholds - means) / deviation)
            return float(weights @ np.where(costs < 0, below, 1 - below)) - probability

        if compute_excess(-50) > 0 or compute_excess(50) < 0:
            return -np.inf if compute_excess(-50) > 0 else np.inf
        return float(scale * np.sinh(brentq(compute_excess, -50, 50, xtol=1e-14)))

    def _build_quadrature(self) -> tuple[Floats, Floats]:
        """Return nodes and weights for the cost's normal noise, split at 0 and at a cost of 0."""
        root = self.cost.distribution.sign * self.cost.find_normal_threshold(np.zeros(1))[0]
        if self.cost.distribution.link == "censor":
            root = -self.cost.location / self.cost.spread
        limits = np.sort(np.clip([-np.inf, 0.0, root, np.inf], -NORMAL_LIMIT, NORMAL_LIMIT))
        abscissas, weights = np.polynomial.legendre.leggauss(NODE_COUNT)
        nodes = np.concatenate([a + (b - a) * (abscissas + 1) / 2 for a, b in pairwise(limits)])
        weights = np.outer(np.diff(limits), weights).ravel() * np.exp(-(nodes**2) / 2)
        return nodes, weights / weights.sum()


def read_coefficient(fit: Fit, name: str, values: pd.Series) -> Coefficient:
    """Return the distribution of the coefficient `name` at the parameter `values`."""
    distribution = find_distributions(fit).get(name)
    if distribution is None:
        return Coefficient(values[name])
    if distribution not in DISTRIBUTIONS:
        raise ChoiceError(
            f"{name!r} is a random coefficient within `bounds`, whose ratio has no closed form. "
            'Restrict its sign with "lognormal" or "negative_lognormal" instead.'
        )
    spread = abs(values[get_spread_name(fit, name)])
    return Coefficient(values[name], spread, DISTRIBUTIONS[distribution])


def require_negative_cost(name: str, cost: Coefficient) -> None:
    """Raise unless the cost is negative for everyone, with a finite mean of its reciprocal."""
    if not cost.spread:
        if not (value := cost.compute_quantile(0.5)) < 0:
            raise ChoiceError(
                f"The cost's coefficient {name!r} is {value:.4g}. It must be negative."
            )
    elif cost.distribution != DISTRIBUTIONS["negative_lognormal"] and not (
        cost.distribution.noise != "normal" and cost.location + cost.spread < 0
    ):
        raise ChoiceError(
            f"The random coefficient {name!r} is 0 or positive for some people, so the mean value "
            f'in money does not exist. Refit with {strip_class_suffix(name)!r} fixed or "negative_'
            'lognormal". A willingness to pay still has a median: pass statistic="median".'
        )


def read_ratio(fit: Fit, name: str, price: str, values: pd.Series) -> Ratio:
    """Return the distribution of the value of `name`, which in WTP space is its coefficient."""
    if fit.model.has_covariates:
        raise ChoiceError(
            "With `covariates`, the distribution of a value depends on them. Pass theirs in `at`."
        )
    numerator = read_coefficient(fit, name, values)
    if fit.model.wtp_price is not None:
        return Ratio(numerator, Coefficient(-1.0))
    cost = read_coefficient(fit, price, values)
    return Ratio(numerator, cost, _read_correlation(fit, name, price, values))


def _read_correlation(fit: Fit, first: str, second: str, values: pd.Series) -> float:
    """Return the correlation of two coefficients' noises, from the `corr:` parameters."""
    suffix = "".join(CLASS_SUFFIX.findall(first) or CLASS_SUFFIX.findall(second))
    by_stem = {
        strip_class_suffix(x): values[x]
        for x, role in get_roles(fit).items()
        if role == "correlation" and "".join(CLASS_SUFFIX.findall(x)) in ("", suffix)
    }
    stems = [strip_class_suffix(x) for x in (first, second)]
    for row, column in (stems, stems[::-1]):
        if f"corr:{row}:{column}" in by_stem:  # Not conditional on any other coefficient.
            return float(by_stem[f"corr:{row}:{column}"])
    random = dict.fromkeys(map(strip_class_suffix, find_distributions(fit)))
    for row, column in (stems, stems[::-1]):
        prefix = f"corr:{row}:{column}|"
        if (name := next((x for x in by_stem if x.startswith(prefix)), None)) is None:
            continue
        conditioning = name.removeprefix(prefix)
        correlation = by_stem[name]
        # Each step removes the last conditioning coefficient from the partial correlation.
        while conditioning:
            last = max((x for x in random if f",{conditioning}".endswith(f",{x}")), key=len)
            conditioning = conditioning.removesuffix(last).removesuffix(",")
            rest = f"|{conditioning}" * bool(conditioning)
            a, b = (by_stem[f"corr:{x}:{last}{rest}"] for x in stems)
            correlation = correlation * ((1 - a**2) * (1 - b**2)) ** 0.5 + a * b
        return float(correlation)
    return 0.0


def estimate_ratio_statistic(fit: Fit, name: str, price: str, probability: float | None) -> Derived:
    """Return the mean, or the quantile at `probability`, with its delta-method standard error."""
    values = fit.parameters["point"]
    ratio = read_ratio(fit, name, price, values)
    if not np.isfinite(fit.params[name]):
        return Derived(name, np.nan, np.nan)

    def compute_statistic(ratio: Ratio) -> float:
        return ratio.compute_mean() if probability is None else ratio.compute_quantile(probability)

    gradient = pd.Series(0.0, fit.free)
    relevant = {name, price, get_spread_name(fit, name), get_spread_name(fit, price)}
    for parameter in fit.free if fit.uncertainty is not None else ():
        if parameter in relevant or (ratio.correlation and parameter.startswith("corr:")):
            step = RELATIVE_STEP * (abs(values[parameter]) or 1.0) * (values.index == parameter)
            above, below = (read_ratio(fit, name, price, values + x) for x in (step, -step))
            if above != below:
                change = compute_statistic(above) - compute_statistic(below)
                gradient[parameter] = change / (2 * step.sum())
    std_error = float(compute_delta_errors(fit, gradient.to_numpy()[None])[0])
    return Derived(name, compute_statistic(ratio), std_error, fit.degrees)
