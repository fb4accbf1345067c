"""Quantities derived from a fit, with their standard errors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.report.summary import Summary
from jaxchoice.results.distributions import compute_critical_value
from jaxchoice.results.result import Result


@dataclass(frozen=True, eq=False, repr=False)
class Estimates(Result):
    """The result of `marginal_effects`, `elasticities`, `shares` and `consumer_surplus`.

    Attributes
    ----------
    title : str
        The summary's heading.
    estimates, std_errors : DataFrame or Series
        Both have the same shape and labels.
    degrees : float
        The degrees of freedom of the intervals; infinite for the normal distribution.
    notes : sequence of str
        Printed below the summary.
    totals, total_std_errors : DataFrame, Series or None
        For shares and surplus, the sums over tasks, expanded by the weights.
    """

    title: str
    estimates: Any
    std_errors: Any
    degrees: float = np.inf
    notes: Sequence[str] = ()
    totals: Any = None
    total_std_errors: Any = None

    def intervals(self, level: float = 0.95) -> pd.DataFrame:
        """Compute Wald confidence intervals.

        Parameters
        ----------
        level : float, default 0.95
            The confidence level.

        Returns
        -------
        DataFrame
            One row per quantity, with `estimate`, `std_error`, `lower` and `upper`.
        """
        columns = {"estimate": self.estimates, "std_error": self.std_errors}
        table = pd.DataFrame({name: x.stack() if x.ndim == 2 else x for name, x in columns.items()})
        margin = compute_critical_value(level, self.degrees) * table["std_error"]
        return table.assign(lower=table["estimate"] - margin, upper=table["estimate"] + margin)

    def summary(self) -> Summary:
        """Return the estimates with their standard errors."""
        tables = {"Estimates": self.estimates, "Standard errors": self.std_errors}
        if self.estimates.ndim == 1:
            tables = {"Estimates": self.intervals()}
        if self.totals is not None:
            totals = replace(self, estimates=self.totals, std_errors=self.total_std_errors)
            tables["Totals"] = totals.intervals()
        return Summary(self.title, {}, tables, self.notes)
