"""The study of "Fit or Hit in Choice Models": the frontier, in sample and on held-out tasks."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from jaxchoice.errors import ChoiceError, refuse_unknown_keywords
from jaxchoice.execution.options import StudyOptions
from jaxchoice.execution.provenance import Provenance
from jaxchoice.models.mixtures.hierarchical import NO_OPTIMUM_MESSAGE
from jaxchoice.models.model import Model
from jaxchoice.optimize.objectives import Penalty
from jaxchoice.report.summary import Summary
from jaxchoice.report.writing import FilePath
from jaxchoice.studies.base import Study
from jaxchoice.studies.frontier import Frontier, parse_blends, trace_frontier
from jaxchoice.studies.holdout_plan import HoldoutPlan
from jaxchoice.studies.preparation import require_model
from jaxchoice.studies.scores import Holdout
from jaxchoice.studies.splits import choose_splits

MIN_CLEAR_GAIN = 0.01
"""A smaller margin over sampling error would let the seed decide the verdict on a small gain."""


def _is_clear(gain: Any, error: Any) -> Any:
    """Whether `gain` exceeds two standard errors by `MIN_CLEAR_GAIN`, for numbers or series."""
    return gain - 2 * error > MIN_CLEAR_GAIN


@dataclass(frozen=True, eq=False, repr=False)
class FitOrHit(Study):
    """The result of `fit_or_hit`."""

    frontier: Frontier
    """The frontier on all the data."""
    holdout: Holdout
    """The holdout study, with each blend of the frontier as an objective."""
    provenance: Provenance = field(default_factory=dict)

    def tidy(self) -> pd.DataFrame:
        """Return the holdout study's table."""
        return self.holdout.tidy()

    def summary(self) -> Summary:
        """Return the paper's Tables 4 and 5, and the out-of-sample change in first choices."""
        frontier = self.frontier.summary()
        holdout = self.holdout.summary()
        tables = {name: table.droplevel("model") for name, table in holdout.tables.items()}
        notes = [*self._describe_accuracy_change(), *frontier.notes[1:], *holdout.notes]
        notes = list(dict.fromkeys(notes))
        return Summary("Fit or hit", holdout.facts, {**frontier.tables, **tables}, notes)

    def _describe_accuracy_change(self) -> list[str]:
        """Return notes that compare the test accuracy of the first and last blends."""
        means = self.holdout.means
        differences = self.holdout.differences
        if differences.empty or means["test_accuracy"].isna().all():
            return []
        first = means.iloc[0]
        last = means.iloc[-1]
        change = differences["accuracy"].iloc[-1]
        error = differences["error_accuracy"].iloc[-1]
        significance = "beyond" if _is_clear(abs(change), error) else "not beyond"
        error_text = (
            "on one split, which has no standard error"
            if pd.isna(error)
            else f"with an error of {error:.3f}, which is {significance} sampling error plus 0.01"
        )
        return [
            f"From {first.name[1]} to {last.name[1]}, the expected hit rate goes from "
            f"{first['train_hit_rate']:.3f} to {last['train_hit_rate']:.3f} in sample. On held-out "
            f"tasks the first-choice rate goes from {first['test_accuracy']:.3f} to "
            f"{last['test_accuracy']:.3f}: a change of {change:+.3f} {error_text}.",
            *([] if pd.isna(error) else self._describe_verdict()),
        ]

    def _describe_verdict(self) -> list[str]:
        """Return notes that name the blend with the largest clear gain, or else keep the first."""
        reference = self.holdout.means.index[0][1]
        differences = self.holdout.differences.droplevel("model")
        gains = differences["accuracy"]
        gains = gains[_is_clear(gains, differences["error_accuracy"])]
        notes = []
        if "conditional_accuracy" in differences:
            is_worse = differences["conditional_accuracy"] < 0
            gains = gains[~is_worse[gains.index]]
            if is_worse.any():
                notes.append(
                    "Given a person's training choices, the first-choice rate falls for "
                    f"{', '.join(differences.index[is_worse])}, so the verdict excludes them."
                )
        if gains.empty:
            return [f"Verdict: keep the fit by {reference}. No other has a clear gain.", *notes]
        return [
            f"Verdict: {gains.idxmax()} has the best clear gain in held-out first choices, "
            f"{gains.max():+.3f}. That figure is optimistic, as it was selected on the test "
            "scores; jc.select_objective gives one that is not.",
            *notes,
        ]

    def plot(self) -> Any:
        """Return a matplotlib figure of the frontier, with training and test means by blend."""
        from jaxchoice.report.study_plots import plot_frontier

        table = self.frontier.table
        return plot_frontier(table, self.holdout.means.set_axis(table["blend"]))

    def __repr__(self) -> str:
        """Return the numbers of blends and splits."""
        return f"<FitOrHit: {self.frontier!r}, {self.holdout!r}>"


@refuse_unknown_keywords
def fit_or_hit(
    model: Model,
    data: Any,
    *,
    replications: int | None = None,
    test_size: float | None = None,
    test: str | None = None,
    blends: Iterable[float] | None = None,
    split: str | None = None,
    seed: int = 0,
    penalty: Penalty | None = None,
    solver: Any = None,
    device: str | None = None,
    batch_size: int | None = None,
    checkpoint: FilePath | None = None,
    client: Any = None,
) -> FitOrHit:
    """Fit the frontier on all the data, and separately on each split of a holdout study.

    Parameters
    ----------
    model, data, blends
        As for `frontier`.
    replications, test_size, test, split
        As for `holdout`.
    seed, penalty, solver, device, batch_size, checkpoint, client : optional
        As for `bootstrap`.

    Returns
    -------
    FitOrHit
        The frontier, and a holdout study with each blend as an objective.

    Raises
    ------
    ChoiceError
        In the cases of `frontier` and `holdout`, or if the model is estimated by MCMC.

    Examples
    --------
    >>> data = jc.datasets.travel_mode()
    >>> jc.fit_or_hit(jc.Logit("gc + ttme"), data, blends=[0, 0.5], replications=8)
    <FitOrHit: <Frontier: 2 blends>, <Holdout: 8 splits>>
    """
    options = StudyOptions(seed, penalty, solver, device, batch_size, checkpoint, client)
    require_model(model)
    plan = HoldoutPlan.create(model, data, parse_blends(blends), options)
    if not plan.full_samples:
        raise ChoiceError(NO_OPTIMUM_MESSAGE)
    splits = choose_splits(
        plan.tasks, plan.uses_history, seed, replications, test_size, test, split, options.generator
    )
    scores = plan.score_splits(splits, "Fit or hit")
    local_options = replace(options, checkpoint=None, client=None)
    path = trace_frontier(
        plan.full_samples[model.title], list(plan.specs), local_options, scores.provenance
    )
    return FitOrHit(path, scores, scores.provenance)
