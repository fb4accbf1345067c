"""The result of a test, and its reference distribution under sandwiches and bounds."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from jaxchoice.arrays import Bools, Floats
from jaxchoice.report.summary import Summary
from jaxchoice.results.distributions import compute_hotelling_tail, compute_upper_tail
from jaxchoice.results.result import Result


@dataclass(frozen=True, eq=False, repr=False)
class Hypothesis(Result):
    """A chi-square test. A small `p_value` rejects the null that `name` states."""

    name: str
    statistic: float
    df: int
    p_value: float
    details: Mapping[str, float] = field(default_factory=dict)
    """Additional eigenvalues, by their label in the summary."""
    notes: Sequence[str] = ()

    def summary(self) -> Summary:
        """Summarize the statistic, its degrees of freedom and its p-value."""
        facts = {"Statistic": self.statistic, "Degrees of freedom": self.df}
        return Summary(
            self.name, {**facts, "p-value": self.p_value, **self.details}, {}, self.notes
        )


def run_chi_square_test(
    name: str,
    statistic: float,
    df: int,
    *,
    effects: Floats | None = None,
    degrees: float = np.inf,
    use_hotelling: bool = False,
    mixture: Floats | None = None,
    notes: Sequence[str] = (),
) -> Hypothesis:
    """Test a statistic that is χ²(df) in a simple random sample and away from bounds.

    With design `effects` δ it is Σ δ·χ²₁ instead: it is rescaled to the mean `df`, and the p-value
    also matches its variance (Rao and Scott's second-order correction). `mixture[i]` is the
    probability that i of the tested parameters are at their bound. `degrees` are those of the
    sampling design. `use_hotelling` refers a Wald statistic to T², instead of df times an F.
    """
    details = {}
    dispersion = 1.0
    all_notes = list(notes)
    if effects is not None:
        mean = float(effects.sum() / df)
        details = {"Uncorrected statistic": statistic, "Mean design effect": mean}
        statistic = statistic / mean
        dispersion = float(effects @ effects / (df * mean**2))
        all_notes.append("The statistic has the Rao-Scott correction for weights and clusters.")
    if mixture is not None:
        all_notes.append("The null lies on a bound, so the p-value is from the chi-bar-square.")
    compute_tail: Callable[[float, float, float], float] = compute_upper_tail
    if use_hotelling and df > 1:
        compute_tail = compute_hotelling_tail
        all_notes.append(
            f"With few clusters the p-value is from Hotelling's T²({df}, {degrees:g})."
        )
    p_value = sum(
        probability
        * compute_tail(statistic / dispersion, (df - active_count) / dispersion, degrees)
        for active_count, probability in enumerate([1.0] if mixture is None else mixture)
    )
    return Hypothesis(name, float(statistic), df, float(p_value), details, all_notes)


def compute_whitener(matrix: Floats) -> Floats:
    """Return W (K, rank) with W′·matrix·W = I. The rank does not depend on the units."""
    scale = np.sqrt(np.diagonal(matrix).clip(0))
    scale = np.where(scale > 0, scale, np.inf)
    eigenvalues, eigenvectors = np.linalg.eigh(matrix / np.outer(scale, scale))
    is_positive = eigenvalues > 1e-11
    return np.asarray(
        eigenvectors[:, is_positive] / np.sqrt(eigenvalues[is_positive]) / scale[:, None]
    )


def compute_design_effects(bread: Floats, sandwich: Floats, is_tested: Bools) -> Floats:
    """Return the eigenvalues of `sandwich` relative to `bread`, among the tested parameters."""
    block = np.ix_(is_tested, is_tested)
    whitener = compute_whitener(bread[block])
    effects = np.linalg.eigvalsh(whitener.T @ sandwich[block] @ whitener).astype(float)
    return pad_design_effects(effects, int(is_tested.sum()))


def pad_design_effects(effects: Floats, df: int) -> Floats:
    """Pad `effects` to `df` with their mean, for directions that diverge or are at a bound."""
    padding = np.full(max(df - len(effects), 0), effects.mean() if effects.size else 1.0)
    return np.concatenate([effects, padding])


def compute_chi_bar_weights(covariance: Floats) -> Floats | None:
    """Return the chi-bar-square weights for non-negative estimates with this `covariance`."""
    size = len(covariance)
    if not size:
        return None
    whitener = (
        compute_whitener(covariance) if np.isfinite(covariance).all() else np.empty((size, 0))
    )
    if size == 1 or whitener.shape[1] < size:
        return np.array(
            [math.comb(size, active_count) / 2**size for active_count in range(size + 1)]
        )
    from scipy.optimize import nnls

    columns = whitener.T / np.linalg.norm(whitener, axis=1)
    noise = np.random.default_rng(0).standard_normal((10_000, size))
    active_counts = [np.count_nonzero(nnls(columns, draw)[0] == 0) for draw in noise]
    return np.asarray(np.bincount(active_counts, minlength=size + 1) / len(noise))
