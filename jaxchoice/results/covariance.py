"""The stored covariance of a fit. estimation/covariance.py computes it."""

from dataclasses import dataclass

import numpy as np

from jaxchoice.arrays import Floats

COVARIANCE_DESCRIPTIONS = {
    "hessian": "hessian (the inverse of the observed information)",
    "robust": "robust (sandwich, with no small-sample factor)",
    "cluster": "cluster (sandwich by cluster, times G/(G - 1))",
    "cr1": "cr1 (sandwich by cluster, times G/(G - 1), for any number of clusters)",
    "bhhh": "bhhh (the inverse of the outer product of scores)",
}
"""By each value of the `covariance` keyword."""
JACKKNIFE_DESCRIPTION = "cluster (one-step jackknife by cluster, CR3)"


@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance of the K free parameters, 0 along diverging directions and active bounds."""

    kind: str
    matrix: Floats
    bread: Floats
    """The inverse of the observed information."""
    degrees: float = np.inf
    """The degrees of freedom of tests and intervals: clusters minus strata if clustered."""
    clusters: int = 0
    """The number of clusters; 0 unless the covariance is clustered."""
    sandwich: Floats | None = None
    """The data's default covariance, if `kind` is another. Likelihood-ratio tests use it."""
    flat: Floats | None = None
    """In a separated fit, columns that span the directions in which the likelihood is constant."""
    points: Floats | None = None
    """A bootstrap's draws as finite values, in which contrasts such as ∞ − ∞ have their limits."""
    has_few_clusters: bool = False
    """The small-sample rules apply: CR3 for the kind "cluster", and Hotelling's T² in tests."""
    expands_percentiles: bool = False
    """A bootstrap's percentile intervals are widened from the normal quantile to the t quantile."""
    imputed_parameters: tuple[str, ...] = ()
    """The parameters that depend on a direction that only one cluster identifies."""

    @property
    def description(self) -> str:
        """The kind and its definition, as the summary prints them."""
        if self.kind == "cluster" and self.has_few_clusters:
            return JACKKNIFE_DESCRIPTION
        return COVARIANCE_DESCRIPTIONS.get(self.kind, self.kind)
