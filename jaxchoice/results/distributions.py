"""P-values, critical values and quantiles: normal, or t with finite degrees of freedom."""

import math
from numbers import Real
from statistics import NormalDist

import numpy as np

from jaxchoice.arrays import Floats
from jaxchoice.errors import ChoiceError

ONE_SIGMA_TAIL = 0.15865525393145707
"""The probability that a standard normal exceeds 1."""
MAX_SERIES_DEGREES = 200


def compute_upper_tail(statistic: float, df: float, degrees: float = np.inf) -> float:
    """Return the upper tail of χ²(df), or of df · F(df, degrees) if `degrees` is finite."""
    if statistic <= 0 or df <= 0:
        return float(statistic <= 0)
    if math.isinf(degrees) and math.isfinite(statistic) and df in range(MAX_SERIES_DEGREES + 1):
        return _sum_chi_squared_tail(statistic, int(df))
    from scipy.special import chdtrc, fdtrc

    if math.isinf(degrees):
        return float(chdtrc(df, statistic))
    return float(fdtrc(df, degrees, statistic / df))


def _sum_chi_squared_tail(statistic: float, df: int) -> float:
    """Return the tail of χ²(df) by its finite series (Abramowitz and Stegun, 26.4.4 and 26.4.5).

    Every summary needs one, and importing SciPy takes longer than a small fit.
    """
    half = statistic / 2
    log_half = math.log(statistic) - math.log(2)
    powers = [k / 2 for k in range(df % 2, df, 2)]
    terms = [math.exp(power * log_half - half - math.lgamma(power + 1)) for power in powers]
    return min(1.0, math.fsum(terms) + (math.erfc(math.sqrt(half)) if df % 2 else 0.0))


def compute_hotelling_tail(statistic: float, df: float, degrees: float) -> float:
    """Return the upper tail of T²: a Wald statistic whose covariance has `degrees` of freedom."""
    if df > degrees:
        raise ChoiceError(
            f"There are too few clusters to test {df:g} restrictions: the covariance has "
            f"{degrees:g} degrees of freedom. Test at most {degrees:g}."
        )
    residual_degrees = degrees - df + 1
    return compute_upper_tail(statistic * residual_degrees / degrees, df, residual_degrees)


def compute_two_sided_p_values(statistics: Floats, degrees: float) -> Floats:
    """Return two-sided p-values of t statistics, or of z statistics if `degrees` is infinite."""
    if math.isinf(degrees):  # The usual case, which avoids importing SciPy.
        return np.array([math.erfc(abs(z) / math.sqrt(2)) for z in statistics])
    from scipy.special import stdtr

    return np.asarray(2 * stdtr(degrees, -abs(statistics)))


def compute_tail_probability(level: float) -> float:
    """Return the probability on each side of a central interval with coverage `level`."""
    if not isinstance(level, Real) or not 0 < level < 1:
        raise ChoiceError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
    return (1 - level) / 2


def compute_critical_value(level: float, degrees: float) -> float:
    """Return the half-width, in standard errors, of an interval with coverage `level`."""
    if math.isinf(degrees):
        return NormalDist().inv_cdf(1 - compute_tail_probability(level))
    from scipy.special import stdtrit

    return float(stdtrit(degrees, 1 - compute_tail_probability(level)))


def compute_percentile_limits(
    draws: Floats, estimates: Floats, level: float, degrees: float = np.inf
) -> Floats:
    """Return percentile limits (2, columns), with their distance from `estimates` times t/z.

    Unadjusted percentiles treat the spread of `draws` as known, but it has `degrees` of freedom.
    """
    tail = compute_tail_probability(level)
    limits = np.array([compute_quantiles(draws, tail), compute_quantiles(draws, 1 - tail)])
    if math.isinf(degrees):
        return limits
    factor = compute_critical_value(level, degrees) / compute_critical_value(level, np.inf)
    centers = np.where(np.isfinite(estimates), estimates, 0.0)
    return np.where(np.isfinite(estimates), centers + factor * (limits - centers), limits)


def compute_quantiles(draws: Floats, probability: float) -> Floats:
    """Return a linearly interpolated quantile per column, keeping ±∞ and ignoring NaN."""
    if not len(draws):
        return np.full(draws.shape[1], np.nan)
    ordered = np.sort(draws, axis=0)
    draw_counts = (~np.isnan(draws)).sum(axis=0)
    positions = probability * np.maximum(draw_counts - 1, 0)
    columns = np.arange(len(draw_counts))
    below = ordered[np.floor(positions).astype(int), columns]
    above = ordered[np.ceil(positions).astype(int), columns]
    is_finite = np.isfinite(below) & np.isfinite(above)
    gaps = np.subtract(above, below, out=np.zeros_like(below), where=is_finite)
    outer_values = below if probability < 0.5 else above
    return np.asarray(np.where(is_finite, below + gaps * (positions % 1), outer_values))
