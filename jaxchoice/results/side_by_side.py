"""Several fits in one table, in the layout of a journal."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.errors import ChoiceError, refuse_unknown_keywords, require_option
from jaxchoice.report.cells import count_decimal_places, format_cell, format_number
from jaxchoice.report.summary import Summary
from jaxchoice.results.fit import Fit
from jaxchoice.results.parameter_scales import describe_null_values, label_parameters
from jaxchoice.results.result import Result
from jaxchoice.results.table_measures import ALIASES, ROW_LABELS, collect_measures

STAR_THRESHOLDS = (0.05, 0.01, 0.001)
STATISTIC_COLUMNS = {"std_error": ["std_error"], "t": ["t"], "interval": ["lower", "upper"]}


@dataclass(frozen=True, eq=False, repr=False)
class SideBySide(Result):
    """Several fits by name, as returned by `jc.table`, which documents the fields."""

    fits: Mapping[str, Fit]
    stars: bool = False
    statistic: str = "std_error"
    labels: Mapping[str, str] = field(default_factory=dict)
    order: Sequence[str] = ()
    measures: Sequence[str] | None = None
    level: float = 0.95

    @property
    def table(self) -> pd.DataFrame:
        """The numbers: each fit's estimates and their statistic, above its measures of fit."""
        tables, row_labels = self._tabulate_fits()
        columns = []
        for name, rows in tables.items():
            columns.append(rows["estimate"].rename(name))
            columns += [rows[x].rename(f"{name} {x}") for x in STATISTIC_COLUMNS[self.statistic]]
        estimates = pd.concat(columns, axis=1).reindex(row_labels)
        measures = self._tabulate_measures()
        return pd.concat([estimates, measures.reindex(columns=estimates.columns).astype(float)])

    def summary(self) -> Summary:
        """Format the table, with each statistic in brackets below its estimate."""
        tables, row_labels = self._tabulate_fits()
        cells = pd.DataFrame({k: self._format_cells(x, row_labels) for k, x in tables.items()})
        cells.index = pd.Index([label for name in row_labels for label in (name, "")])
        parts = [cells[(cells != "").any(axis=1)]]
        if len(measures := self._tabulate_measures()):
            parts += [pd.DataFrame("", [""], cells.columns), measures.map(format_cell)]
        return Summary("", tables={"": pd.concat(parts)}, notes=self._list_notes())

    def plot(self) -> Any:
        """Plot the estimates and intervals of all fits, with a panel for each of 30 parameters.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from jaxchoice.report.estimate_plots import draw_coefficients

        return draw_coefficients(*self._tabulate_fits(), self.level)

    def _tabulate_fits(self) -> tuple[dict[str, pd.DataFrame], pd.Index]:
        """Return each fit's parameters by row label, and all row labels in their order."""
        tables = {name: self._tabulate_parameters(fit) for name, fit in self.fits.items()}
        ranks = pd.concat([rows["rank"] for rows in tables.values()])
        return tables, ranks.sort_values(kind="stable").index.unique()

    def _tabulate_parameters(self, fit: Fit) -> pd.DataFrame:
        """Build a row per parameter, labelled so that only those on one scale share a label."""
        columns = [fit.params, fit.std_errors, fit.p_values, fit.parameters["fixed"]]
        columns += [fit.test_statistics.rename("t"), fit.null_values.rename("null_value")]
        rows = pd.concat([*columns, fit.intervals(self.level)], axis=1)
        ranks = {name: rank for rank, name in enumerate(dict.fromkeys([*self.order, *self.labels]))}
        rows["rank"] = [ranks.get(name, len(ranks)) for name in rows.index]
        scaled = label_parameters(fit)
        rows = rows.rename(lambda x: f"{self.labels.get(x, x)}{scaled.get(x, '').removeprefix(x)}")
        if rows.index.has_duplicates:
            raise ChoiceError(
                f"`labels` gives two parameters of one fit the label "
                f"{rows.index[rows.index.duplicated()][0]!r}. Give each its own."
            )
        return rows

    def _format_cells(self, rows: pd.DataFrame, row_labels: pd.Index) -> list[str]:
        """Return two cells for each of `row_labels`: the estimate and its statistic."""
        cells = []
        for label in row_labels:
            if label not in rows.index:
                cells += ["", ""]
                continue
            row = rows.loc[label]
            error = row["std_error"]
            decimal_places = count_decimal_places(
                [error if np.isfinite(error) else row["estimate"]]
            )
            stars = "*" * sum(self.stars and row["p_value"] < x for x in STAR_THRESHOLDS)
            estimate_text = format_number(row["estimate"], decimal_places) + stars
            cells += [estimate_text or "undetermined", self._format_statistic(row, decimal_places)]
        return cells

    def _format_statistic(self, row: pd.Series, decimal_places: int) -> str:
        """Format the cell below an estimate; it is empty if the statistic is undefined."""
        if row["fixed"]:
            return "(fixed)"
        decimal_places = 2 if self.statistic == "t" else decimal_places
        texts = [format_number(row[x], decimal_places) for x in STATISTIC_COLUMNS[self.statistic]]
        template = "[{}, {}]" if self.statistic == "interval" else "({})"
        return template.format(*texts) if all(texts) else ""

    def _tabulate_measures(self) -> pd.DataFrame:
        """Build the rows below the parameters."""
        columns = {name: collect_measures(fit, self.measures) for name, fit in self.fits.items()}
        return pd.concat(columns, axis=1).rename(index=ROW_LABELS)

    def _list_notes(self) -> list[str]:
        """Return the notes on the covariances, the stars and each fit's warnings."""
        kinds = {name: x.uncertainty.kind for name, x in self.fits.items() if x.uncertainty}
        notes = []
        if kinds:
            kind_by_fit = "; ".join(f"{name}: {kind}" for name, kind in kinds.items())
            description = (
                kind_by_fit if len(set(kinds.values())) > 1 else next(iter(kinds.values()))
            )
            interval_name = f"{100 * self.level:g}% intervals"
            names = {"std_error": "Standard errors", "t": "t-ratios", "interval": interval_name}
            notes.append(f"{names[self.statistic]} are in brackets. Covariance: {description}.")
        if {"rho2", "adjusted_rho2"} & {ALIASES.get(x, x) for x in self.measures or ()}:
            notes.append("ρ² is McFadden's, against equal shares.")
        if self.stars:
            notes.append(
                ", ".join(f"{'*' * k} p < {x}" for k, x in enumerate(STAR_THRESHOLDS, start=1))
            )
        for name, fit in self.fits.items():
            notes += [f"{name}: {warning}" for warning in fit.get_warnings()]
            if kinds.get(name) == "posterior":
                notes.append(f"{name}: posterior means, with posterior standard deviations.")
            if (self.stars or self.statistic == "t") and name in kinds:
                notes += [f"{name}: {note}" for note in describe_null_values(fit)]
            if fit.predicts_only:
                method = f"{fit.objective} with {fit.penalty}" if fit.penalty else fit.objective
                notes.append(
                    f"{name}: fitted by {method} to predict, so it has no standard errors."
                )
        if len({fit.facts.get("fingerprint") for fit in self.fits.values()} - {None}) > 1:
            notes.append("The fits are of different data, so their measures cannot be compared.")
        return notes


def index_fits_by_name(fits: Mapping[str, Fit] | Sequence[Fit], function: str) -> dict[str, Fit]:
    """Convert a list or dict of fits to a dict. `function` is the caller named in the error."""
    if isinstance(fits, Sequence):
        fits = {f"({number})": fit for number, fit in enumerate(fits, start=1)}
    if not (isinstance(fits, Mapping) and fits and all(isinstance(x, Fit) for x in fits.values())):
        raise ChoiceError(
            f"`{function}` takes a list of fits, or a dict of them by name. For a bootstrap, pass "
            "its `.fit`."
        )
    return dict(fits)


@refuse_unknown_keywords
def table(
    fits: Mapping[str, Fit] | Sequence[Fit],
    statistic: str = "std_error",
    labels: Mapping[str, str] | None = None,
    measures: Sequence[str] | None = None,
    *,
    order: Sequence[str] | None = None,
    stars: bool = False,
    level: float = 0.95,
) -> SideBySide:
    """Arrange fits side by side, a column each, with a statistic in brackets.

    Parameters
    ----------
    fits : list or dict of Fit
        The keys of a dict are the column headings.
    statistic : {"std_error", "t", "interval"}
        What is shown below each estimate. A t-ratio is against the parameter's null value.
    labels : dict of str to str, optional
        Row labels by parameter name. These rows precede the others, in the order of the dict.
    measures : sequence of str, optional
        The rows below the parameters: "tasks", "people", "clusters", "parameters", "rho2",
        "adjusted_rho2", or a name in a fit's `measures` or `criteria`. The default is the tasks,
        the parameters, the fit's `measures`, AIC and BIC.
    order : sequence of str, optional
        The parameters to list first, before those in `labels`.
    stars : bool
        Mark the estimates whose p-values are below 0.05, 0.01 and 0.001.
    level : float
        The coverage of the intervals, in the table and its plot.

    Returns
    -------
    SideBySide
        To print, `plot`, or export with `to_docx`, `to_excel`, `to_latex`, `to_html`, `to_markdown`
        and `to_csv`. Its `table` holds the numbers.

    Raises
    ------
    ChoiceError
        If `fits` is empty or holds anything but fits, or a parameter or measure is unknown.

    Examples
    --------
    >>> fit = jc.Logit("gc + ttme").fit(jc.datasets.travel_mode())
    >>> jc.table({"logit": fit}).table.loc["ttme"].round(3).to_dict()
    {'logit': -0.097, 'logit std_error': 0.01}
    """
    fits = index_fits_by_name(fits, "table")
    require_option("statistic", statistic, STATISTIC_COLUMNS)
    if not isinstance(labels, Mapping | None):
        raise ChoiceError("`labels` must be a dict of row labels by parameter name.")
    labels = {name: str(label) for name, label in (labels or {}).items()}
    names = dict.fromkeys(name for fit in fits.values() for name in fit.params.index)
    _parse_names("labels", labels, names)
    if measures is not None:
        others = [name for fit in fits.values() for name in fit.measures]
        measures = _parse_names("measures", measures, [*ROW_LABELS, *ALIASES, *others])
    order = _parse_names("order", () if order is None else order, names)
    result = SideBySide(fits, stars, statistic, labels, order, measures, level)
    result._tabulate_fits()  # Validates `level`, and that labels are distinct.
    return result


def _parse_names(keyword: str, value: Any, valid_names: Collection[str]) -> list[str]:
    """Return one name or several as a list, after checking that each is valid."""
    names = list(value) if np.iterable(value) and not isinstance(value, str) else [value]
    for name in names:
        require_option(keyword, name, valid_names)
    return names
