"""The result of a holdout study: scores, and their means, errors and paired differences."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.arrays import Bools
from jaxchoice.errors import format_count, format_list
from jaxchoice.execution.provenance import Provenance
from jaxchoice.report.summary import Summary
from jaxchoice.results.summaries import MEASURE_LABELS
from jaxchoice.studies import statuses
from jaxchoice.studies.base import Study, shorten_error_columns
from jaxchoice.studies.resampling import Weights

KEY_COLUMNS = ["model", "objective", "replication", "sample"]


@dataclass(frozen=True, eq=False, repr=False)
class Holdout(Study):
    """The result of `holdout` and `cross_validate`."""

    table: pd.DataFrame
    """One row for each model, objective, replication and sample (`train` or `test`)."""
    overlap: float
    """n_test / n_train, by which standard errors are corrected for overlapping splits."""
    weights: Weights
    """`weights(r)` is each task's total weight in replication r, and 0 if it is held out."""
    varied: bool = True
    """False if there is only one split, whose scores then have no standard error."""
    provenance: Provenance = field(default_factory=dict)
    unlike: Sequence[str] = ()
    """The models whose log-likelihood is not comparable with the first model's."""
    other_outcome: Sequence[str] = ()
    """Those of `unlike` whose outcome differs by more than censoring, such as its logarithm."""
    averages_all_splits: bool = False
    """False in files up to 0.2.0, whose means omit the fits that have no estimate."""

    def tidy(self) -> pd.DataFrame:
        """Return a copy of `table`."""
        return self.table.copy()

    @property
    def measures(self) -> list[str]:
        """The names of the score columns of `table`."""
        return [name for name in self.table.columns if name not in (*KEY_COLUMNS, "status")]

    def _pivot_scores(self, sample: str, measure: str) -> pd.DataFrame:
        """Return replications by (model, objective), with NaN for a fit that has no score."""
        values = np.where(self._row_mask, self.table[measure], np.nan)
        values = values.reshape(len(self._candidate_index), -1, 2)
        return pd.DataFrame(values[..., int(sample == "test")].T, columns=self._candidate_index)

    @cached_property
    def _candidate_index(self) -> pd.MultiIndex:
        """Each pair of model and objective, in the order of `table`."""
        first_rows = self.table.iloc[:: 2 * self.weights.replications]
        return pd.MultiIndex.from_frame(first_rows[["model", "objective"]])

    @cached_property
    def _row_mask(self) -> Bools:
        """The rows of `table` that enter the means."""
        is_usable: Bools = self.table["status"].isin(statuses.USABLE_STATUSES).to_numpy()
        return is_usable | self.averages_all_splits

    def _compute_mean(self, scores: pd.DataFrame) -> pd.Series:
        """Return each column's mean over the splits."""
        with np.errstate(invalid="ignore"):
            return scores.mean(skipna=not self.averages_all_splits)

    def _compute_error(self, scores: pd.DataFrame) -> pd.Series:
        """Return Nadeau and Bengio's standard error of each mean: sd · √(1/R + n_test/n_train)."""
        with np.errstate(invalid="ignore"):
            deviation = scores.std(skipna=not self.averages_all_splits)
            errors = deviation * np.sqrt(1 / scores.count() + self.overlap)
        return errors if self.varied else errors * np.nan

    @property
    def means(self) -> pd.DataFrame:
        """By model and objective: `train_x`, `test_x` and the test's `error_x`, for measure x."""
        columns: dict[str, pd.Series] = {}
        for name in self.measures:
            test_scores = self._pivot_scores("test", name)
            columns[f"train_{name}"] = self._compute_mean(self._pivot_scores("train", name))
            columns[f"test_{name}"] = self._compute_mean(test_scores)
            columns[f"error_{name}"] = self._compute_error(test_scores)
        return pd.DataFrame(columns)

    @property
    def differences(self) -> pd.DataFrame:
        """Mean test scores minus those of the first model and objective on the same split."""
        columns: dict[str, pd.Series] = {}
        for name in self.measures:
            test_scores = self._pivot_scores("test", name)
            reference = test_scores.iloc[:, 0]
            differences = test_scores.iloc[:, 1:].sub(reference, axis=0)
            if name == "loglik" and "rmse" in self.measures:  # A density is not a probability.
                is_continuous = self._pivot_scores("test", "rmse").notna().any().to_numpy()
                differences.loc[:, is_continuous[1:] != is_continuous[0]] = np.nan
            if name in ("loglik", "rmse"):
                incomparable = self.unlike if name == "loglik" else self.other_outcome
                differences.loc[:, differences.columns.isin(incomparable, level="model")] = np.nan
            is_undefined = np.isinf(reference).any() & differences.isna().any()
            columns[name] = self._compute_mean(differences).mask(is_undefined)
            columns[f"error_{name}"] = self._compute_error(differences)
        return pd.DataFrame(columns)

    def summary(self) -> Summary:
        """Return the training and test means, as in Table 5 of "Fit or Hit in Choice Models"."""
        means = self.means
        status = self.table.loc[self.table["sample"] == "train", "status"]
        train_columns = {
            name: means[f"train_{name}"]
            for name in self.measures
            if not name.startswith("conditional")
        }
        test_columns: dict[str, pd.Series] = {}
        for name in self.measures:
            test_columns[name] = means[f"test_{name}"]
            test_columns[f"error_{name}"] = means[f"error_{name}"]
        test_table = shorten_error_columns(pd.DataFrame(test_columns))
        tables = {
            "In sample (train), mean over splits": pd.DataFrame(train_columns),
            "Out of sample (test), mean over splits": test_table,
        }
        if len(means) > 1:
            reference = ", ".join(map(str, means.index[0]))
            heading = f"Out of sample, paired difference from {reference}"
            tables[heading] = shorten_error_columns(self.differences)
        facts = {
            "Splits": self.weights.replications,
            "Held out": f"{self.overlap / (1 + self.overlap):.1%} of tasks",
            "Fits": statuses.format_status_counts(status),
        }
        return Summary("Holdout study", facts, tables, self._list_notes(means, status))

    def _list_notes(self, means: pd.DataFrame, status: pd.Series) -> list[str]:
        """Return the notes of the summary."""
        definitions = "One split gives no standard errors."
        if self.varied:
            definitions = "Each error is sd * sqrt(1/R + n_test/n_train), because splits overlap."
        if "hit_rate" in self.measures:
            rates = "hit_rate is the expected hit rate and accuracy the first-choice hit rate."
            definitions = f"{rates} {definitions}"
        notes = [definitions]
        if self.averages_all_splits:
            notes += statuses.describe_failed_splits(status)
        else:
            notes += statuses.describe_excluded_fits(status)
        notes += self._sampling_notes
        if len(means) > 1:
            notes.append("Selecting the row with the best test score makes that score optimistic.")
        if self.unlike:
            notes.append(
                f"The likelihood of {format_list(self.unlike)} is of another outcome than the "
                "first model's, so the two are not comparable."
            )
        if np.isinf(means["test_loglik"]).any():
            notes.append("A log-likelihood is -inf where a held-out choice has probability 0.")
        if "conditional_hit_rate" in self.measures:
            notes.append("A conditional rate uses the same person's training choices.")
        if self.table.groupby("model")[self.measures].count().eq(0).any(axis=None):
            notes.append("A measure is blank for a model that does not have it.")
        return notes

    def plot(self) -> Any:
        """Return a matplotlib figure of the training and test means with their errors."""
        from jaxchoice.report.study_plots import plot_holdout

        labels = {x: MEASURE_LABELS.get(x, x) for x in self.measures if x != "loglik"}
        return plot_holdout(self.means, labels)

    def __repr__(self) -> str:
        """Return the number of splits."""
        return f"<Holdout: {format_count(self.weights.replications, 'split')}>"
