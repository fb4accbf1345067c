"""The result of a Monte Carlo study: each statistic with its Monte Carlo standard error.

The errors are those of Morris, White and Crowther (2019), "Using simulation studies to evaluate
statistical methods", with the delta method for the root of the mean squared error.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.core.bound_model import BoundModel
from jaxchoice.errors import warn
from jaxchoice.execution.jobs import Records
from jaxchoice.execution.provenance import Provenance
from jaxchoice.optimize.solution import SEPARATED, STATUS_NAMES
from jaxchoice.report.summary import Summary
from jaxchoice.studies.base import Study, stack_parameters
from jaxchoice.studies.statuses import USABLE_STATUSES, describe_excluded_fits, format_status_counts

GRID_AXES = ["size", "truth", "model", "objective"]
TIE_TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False, repr=False)
class MonteCarlo(Study):
    """The result of `monte_carlo`.

    Rows are indexed by those of `size`, `truth`, `model` and `objective` that vary.
    """

    table: pd.DataFrame
    """By parameter: `true`, `mean`, `bias`, `rmse`, `coverage` and more, with their `_error`."""
    params: pd.DataFrame
    """Replications by parameters."""
    std_errors: pd.DataFrame
    """The standard errors that each fit reports."""
    scores: pd.DataFrame
    """Each fit's measures; those on a second draw begin with `fresh_`."""
    status: pd.Series
    """The status of each fit."""
    level: float
    """The confidence level of the intervals whose coverage is counted."""
    provenance: Provenance = field(default_factory=dict)

    @property
    def bias(self) -> pd.Series:
        """The mean of the finite estimates minus the true value."""
        return self.table["bias"]

    @property
    def rmse(self) -> pd.Series:
        """The root mean squared error of the finite estimates."""
        return self.table["rmse"]

    @property
    def coverage(self) -> pd.Series:
        """The share of replications whose Wald interval contains the true value."""
        return self.table["coverage"]

    @property
    def _usable_scores(self) -> pd.DataFrame:
        """`scores`, with NaN for the fits that have no estimate."""
        return self.scores.where(self.status.isin(USABLE_STATUSES), axis=0)

    @property
    def hit_rates(self) -> pd.DataFrame:
        """The mean of each measure, with its Monte Carlo error."""
        return _average_by_axes(self._usable_scores, self.scores.index.names[:-1])

    @property
    def reversals(self) -> pd.DataFrame:
        """By pair of models: how often a hit rate and the log-likelihood rank them differently."""
        scores = self._usable_scores
        rates = [name for name in scores if name.endswith(("hit_rate", "accuracy"))]
        if "model" not in scores.index.names or not rates:
            return pd.DataFrame()
        axes = [name for name in scores.index.names[:-1] if name != "model"]
        logliks = ["fresh_loglik" if name.startswith("fresh_") else "loglik" for name in rates]
        by_pair = {}
        for first, second in combinations(scores.index.unique("model"), 2):
            differences = scores.xs(first, level="model") - scores.xs(second, level="model")
            signs = np.sign(differences.mask(differences.abs() < TIE_TOLERANCE, 0.0))
            agreement = signs[rates] * signs[logliks].to_numpy()
            is_reversed = (agreement < 0).astype(float).mask(agreement.isna())
            by_pair[first, second] = _average_by_axes(is_reversed, axes)
        table = pd.concat(by_pair, names=["model", "against"])
        return table if axes else table.droplevel(-1)

    def tidy(self) -> pd.DataFrame:
        """Return one row per fit and parameter, with the true value, scores and status."""
        keys = list(self.params.index.names)
        frames = {"estimate": self.params, "std_error": self.std_errors}
        table = pd.DataFrame({name: stack_parameters(x) for name, x in frames.items()})
        true_values = self.table["true"].reset_index()
        table = table.reset_index().merge(true_values, on=[*keys[:-1], "parameter"])
        table = table.merge(self.scores.assign(status=self.status).reset_index(), on=keys)
        return table.astype({name: str for name in keys if table[name].dtype == object})

    def summary(self) -> Summary:
        """Return bias, RMSE and coverage by parameter, and the mean scores."""
        columns = ["true", *_interleave_errors(["bias", "rmse", "coverage"])]
        tables = {"Parameters": self.table[columns], "Mean scores": self.hit_rates}
        reversals = self.reversals
        if not reversals.empty:
            heading = "How often a hit rate and the likelihood order two models differently"
            tables[heading] = reversals
        notes = [
            f"Outcomes are simulated. Coverage is of {self.level:.4g} Wald intervals, which blend, "
            "hit-rate and penalised fits do not have. Each error is a Monte Carlo standard error.",
            *describe_excluded_fits(self.status),
            *_describe_infinite_estimates(self.table),
        ]
        facts = {
            "Replications": len(self.status.index.unique("replication")),
            "Fits": format_status_counts(self.status),
        }
        return Summary("Monte Carlo study", facts, tables, notes)

    def plot(self, params: list[str] | None = None) -> Any:
        """Return matplotlib histograms of `params`, or twelve parameters, in the first cell."""
        from jaxchoice.report.study_plots import plot_replications

        estimates = self.params[self.status.isin(USABLE_STATUSES)]
        true_values = self.table["true"]
        for axis in true_values.index.names[:-1]:
            first_label = true_values.index.get_level_values(axis)[0]
            estimates = estimates.xs(first_label, level=axis)
            true_values = true_values.xs(first_label, level=axis)
        names = params or true_values.index[:12]
        return plot_replications(estimates, names, true_values, "true value")

    def __repr__(self) -> str:
        """Return the number of fits with each status."""
        return f"<MonteCarlo: {format_status_counts(self.status)}>"


def _interleave_errors(names: Sequence[str]) -> list[str]:
    """Return each name followed by the name of its error column."""
    return [name + suffix for name in names for suffix in ("", "_error")]


def _average_by_axes(frame: pd.DataFrame, axes: Sequence[str]) -> pd.DataFrame:
    """Return each column's mean and its standard error, grouped by the index levels `axes`."""
    groups = frame.groupby(axes or np.full(len(frame), "all"), sort=False)
    with np.errstate(invalid="ignore"):
        statistics = pd.concat([groups.mean(), groups.sem().add_suffix("_error")], axis=1)
    return statistics[_interleave_errors(frame.columns)]


def _describe_infinite_estimates(table: pd.DataFrame) -> list[str]:
    """Return a note if any estimate is infinite."""
    if not table["ran_away"].any():
        return []
    return [
        f"Estimates were infinite {table['ran_away'].sum():,} times (see `ran_away` in the table). "
        "Bias and RMSE use only the finite ones; `median_bias` uses all."
    ]


@dataclass(frozen=True, eq=False)
class GridCell:
    """One fitted model at one sample size and one set of true values."""

    key: tuple[int, Hashable, str]
    """The labels on the first three of `GRID_AXES`."""
    bound_model: BoundModel
    true_values: pd.Series
    critical_value: float
    """Half the width of an interval, in standard errors."""


def collect_results(
    cells: Sequence[GridCell],
    objectives: Sequence[str],
    cell_records: Sequence[Records],
    level: float,
    provenance: Provenance,
) -> MonteCarlo:
    """Tabulate the records (R, objectives, ...) of every cell, indexed by the axes that vary."""
    frames = {
        (*cell.key, objective): _tabulate_cell(
            cell, {name: values[:, objective_index] for name, values in records.items()}
        )
        for cell, records in zip(cells, cell_records, strict=True)
        for objective_index, objective in enumerate(objectives)
    }
    varying_axes = {
        name: index
        for index, name in enumerate(GRID_AXES)
        if len({key[index] for key in frames}) > 1
    }
    keys = [tuple(key[index] for index in varying_axes.values()) for key in frames]
    table, params, errors, scores, status = (
        pd.concat(parts, keys=keys, names=list(varying_axes)) if varying_axes else parts[0]
        for parts in zip(*frames.values(), strict=True)
    )
    for note in [*describe_excluded_fits(status), *_describe_infinite_estimates(table)]:
        warn(note)
    return MonteCarlo(table, params, errors, scores, status, level, provenance)


def _tabulate_cell(cell: GridCell, records: Records) -> tuple[Any, ...]:
    """Return the `table`, `params`, `std_errors`, `scores` and `status` of one cell."""
    index = pd.RangeIndex(len(records["status"]), name="replication")
    params = pd.DataFrame(records["estimates"], index, cell.bound_model.parameter_names)
    errors = pd.DataFrame(records["errors"], index, cell.bound_model.parameter_names)
    measures = {
        name.removeprefix("train_").replace("test_", "fresh_"): values
        for name, values in records.items()
        if name.startswith(("train_", "test_"))
    }
    is_usable = records["status"] <= SEPARATED
    free_names = [parameter.name for parameter in cell.bound_model.problem.free_parameters]
    usable_frames = (frame.loc[is_usable, free_names].reindex(index) for frame in (params, errors))
    table = _compute_recovery_statistics(cell, *usable_frames)
    status = pd.Series(STATUS_NAMES[records["status"]], index, name="status")
    return table, params, errors, pd.DataFrame(measures, index), status


def _compute_recovery_statistics(
    cell: GridCell, params: pd.DataFrame, errors: pd.DataFrame
) -> pd.DataFrame:
    """Return bias, RMSE, coverage and related statistics, with one row per parameter."""
    true_values = cell.true_values.reindex(params.columns)
    finite_params = params.where(np.isfinite(params))
    deviations = finite_params - true_values
    rmse = np.sqrt((deviations**2).mean())
    is_covered = (deviations.abs() <= cell.critical_value * errors).astype(float)
    is_covered = is_covered.mask((deviations + errors).isna())
    # A replication without an interval does not cover the true value.
    coverage = (is_covered.sum() / len(is_covered)).where(is_covered.count() > 0)
    columns = {
        "true": true_values,
        "mean": finite_params.mean(),
        "bias": deviations.mean(),
        "bias_error": deviations.sem(),
        "rmse": rmse,
        "rmse_error": (deviations**2).sem() / (2 * rmse),
        "coverage": coverage,
        "coverage_error": np.sqrt(coverage * (1 - coverage) / len(is_covered)),
        "median_bias": params.median() - true_values,
        "std": finite_params.std(),
        "mean_std_error": errors.mean(),
        "estimates": finite_params.count(),
        "intervals": is_covered.count(),
        "ran_away": np.isinf(params).sum(),
    }
    return pd.DataFrame(columns).rename_axis("parameter")
