"""The plain data that a model's hooks, `finalize_fit` and `list_summary_notes`, take and return."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from jaxchoice.arrays import Floats
from jaxchoice.design.state import State
from jaxchoice.models.facts import FitFacts


@dataclass(frozen=True, eq=False, kw_only=True)
class Inference:
    """The sampling variance of an estimate of P parameters, K of them free."""

    covariance: Floats
    """(P, P), NaN for a parameter that is fixed, at a bound or not finite."""
    bread: Floats
    """(K, K): the inverse of the observed information."""
    degrees: float
    """The degrees of freedom of tests and intervals."""
    cluster_count: int
    """0 unless the covariance is clustered."""
    has_few_clusters: bool

    @property
    def std_errors(self) -> Floats:
        """(P,): the square roots of the variances."""
        return np.asarray(np.sqrt(np.diagonal(self.covariance).clip(0)))


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimate:
    """The part of a fit that its model may read. The fields mean the same as those of `Fit`."""

    state: State
    parameters: pd.DataFrame
    status: str
    predicts_only: bool
    measures: Mapping[str, float]
    facts: FitFacts
    details: Mapping[str, pd.DataFrame]
    inference: Inference | None
    """None if the fit has no covariance."""

    @property
    def params(self) -> pd.Series:
        """The estimates by name, with ±∞ for a diverging parameter."""
        return self.parameters["estimate"]

    @property
    def free(self) -> pd.Index:
        """The names of the free parameters."""
        return self.parameters.index[~self.parameters["fixed"].to_numpy()]

    @property
    def point(self) -> Floats:
        """(K,): the finite values of the free parameters, in the order of the fitted problem."""
        return np.asarray(self.parameters.loc[~self.parameters["fixed"], "point"])

    @property
    def n(self) -> float:
        """The sum of frequencies over the tasks of positive weight."""
        return float(self.facts["n"])

    @property
    def converged(self) -> bool:
        """Whether the solver reached a finite optimum."""
        return self.status == "converged"


@dataclass(frozen=True, eq=False)
class FitAdditions:
    """The entries that a model adds to the `facts`, `tables` and `details` of its fit."""

    facts: FitFacts = field(default_factory=FitFacts)
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    details: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    status: str | None = None
    """Replaces the solver's status."""

    def __or__(self, other: "FitAdditions") -> "FitAdditions":
        """Merge the entries; those of `other` take precedence."""
        return FitAdditions(
            self.facts | other.facts,
            {**self.tables, **other.tables},
            {**self.details, **other.details},
            other.status or self.status,
        )
