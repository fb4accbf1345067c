"""Observed frequencies against predicted probabilities, in bins of the prediction."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.analysis.checks import bind_with_outcome, require_fit
from jaxchoice.analysis.classification import iterate_one_vs_rest
from jaxchoice.analysis.quantiles import assign_quantile_groups
from jaxchoice.arrays import Floats, Ints
from jaxchoice.backend.devices import limit_blas_threads
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.data.sample import Sample
from jaxchoice.errors import require_count
from jaxchoice.estimation.cluster_scores import compute_between_cluster_covariance
from jaxchoice.report.summary import Summary
from jaxchoice.results.fit import Fit
from jaxchoice.results.result import Result


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Result):
    """The result of `calibration`.

    Attributes
    ----------
    table : DataFrame
        By alternative and bin: `tasks`, the mean `predicted` and `observed`, and the `std_error`
        of their difference.
    """

    table: pd.DataFrame

    def summary(self) -> Summary:
        """Return the table of bins."""
        return Summary("Calibration", {}, {"Bins": self.table})

    def plot(self) -> Any:
        """Return a matplotlib figure of observed against predicted."""
        from jaxchoice.report.diagnostic_plots import plot_calibration

        return plot_calibration(self.table)


@limit_blas_threads()
def calibration(
    fit: Fit,
    data: Any,
    bins: int = 10,
    *,
    alternative: Hashable | None = None,
    device: str | None = None,
) -> Calibration:
    """Tabulate how often each alternative is chosen, in quantile bins of its probability.

    The variance of observed minus predicted is Σ w² p (1 − p) / (Σ w)². If the data has clusters,
    people or strata, the between-cluster variance of the residuals replaces it where larger.

    Parameters
    ----------
    fit : Fit
        The result of `Model.fit` or `Model.with_params`.
    data : ChoiceData, Observations or DataFrame
        The tasks, with their outcomes.
    bins : int, default 10
        The number of bins, up to 1,000. Ties may leave fewer.
    alternative : hashable, optional
        The one alternative to tabulate. By default all, or the second of two.
    device : {"cpu", "gpu"}, optional
        Where the model is evaluated. By default the GPUs, if JAX sees any.

    Returns
    -------
    Calibration

    Raises
    ------
    ChoiceError
        If the outcome is continuous or missing.

    Examples
    --------
    >>> data = jc.datasets.travel_mode()
    >>> fit = jc.Logit("gc + ttme").fit(data)
    >>> jc.calibration(fit, data, bins=3).table.loc["air"].round(2)
         tasks  predicted  observed  std_error
    bin
    0     70.0       0.05      0.16       0.03
    1     70.0       0.18      0.09       0.05
    2     70.0       0.60      0.59       0.05
    """
    require_fit(fit, "Calibration tables")
    require_count("bins", bins)
    bound_model, point = bind_with_outcome(fit, data)
    return Calibration(compute_reliability_table(bound_model, point, bins, alternative, device))


def compute_reliability_table(
    bound_model: BoundModel,
    point: Floats,
    bin_count: int,
    alternative: Hashable,
    device: str | None,
) -> pd.DataFrame:
    """Return the table of `Calibration`."""
    sample = bound_model.data.sample
    tables = {
        label: average_in_bins(sample, task_indices, p, y, p * (1 - p), bin_count)
        for label, p, y, task_indices in iterate_one_vs_rest(
            bound_model, point, alternative, device
        )
        if len(task_indices)
    }
    return pd.concat(tables, names=["alternative", "bin"])


def average_in_bins(
    sample: Sample,
    task_indices: Ints,
    predicted: Floats,
    observed: Floats,
    variances: Floats,
    bin_count: int,
) -> pd.DataFrame:
    """Return weighted means in quantile bins of `predicted`. Each array has one value a case."""
    weights = sample.total_weights[task_indices]
    codes = assign_quantile_groups(predicted, weights, bin_count)
    bin_weights = np.bincount(codes, weights)
    variance = np.bincount(codes, weights * variances * sample.normalized_weights[task_indices])
    if sample.is_grouped:
        sums = sum_by_cluster(sample, task_indices, codes, observed - predicted)
        covariance = compute_between_cluster_covariance(sample, lambda x: sums[x].toarray())
        # Alone, the empirical variance is near 0 in a bin where a rare event did not occur.
        variance = np.maximum(variance, np.diagonal(covariance))
    columns = {
        "tasks": bin_weights,
        "predicted": np.bincount(codes, weights * predicted) / bin_weights,
        "observed": np.bincount(codes, weights * observed) / bin_weights,
        "std_error": np.sqrt(variance) / bin_weights,
    }
    return pd.DataFrame(columns)


def sum_by_cluster(sample: Sample, task_indices: Ints, cells: Ints, residuals: Floats) -> Any:
    """Return a sparse (clusters, cells) array: the weighted residual sums of one cluster copy."""
    from scipy.sparse import csr_array

    clusters = sample.clusters
    weights = (sample.normalized_weights * clusters.within)[task_indices]
    shape = (len(clusters.copies), cells.max() + 1)
    return csr_array((residuals * weights, (clusters.of_task[task_indices], cells)), shape)
