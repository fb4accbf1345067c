"""Selection of a penalty's strength by cross-validation over a path of strengths."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.arrays import Floats
from jaxchoice.backend.devices import limit_blas_threads
from jaxchoice.errors import (
    ChoiceError,
    format_count,
    refuse_unknown_keywords,
    require_option,
    warn,
)
from jaxchoice.execution.jobs import Records
from jaxchoice.execution.options import StudyOptions
from jaxchoice.execution.provenance import Provenance, build_provenance
from jaxchoice.execution.runner import run_replications
from jaxchoice.models.model import Model
from jaxchoice.models.penalties import Lasso, Shrinkage
from jaxchoice.optimize.objectives import Blend
from jaxchoice.optimize.solution import STATUS_NAMES
from jaxchoice.report.summary import Summary
from jaxchoice.report.writing import FilePath
from jaxchoice.results.fit import Fit
from jaxchoice.results.summaries import MEASURE_LABELS
from jaxchoice.studies.base import Study, shorten_error_columns, stack_parameters
from jaxchoice.studies.path_folds import FullPath, PathFolds
from jaxchoice.studies.preparation import fit_full_sample
from jaxchoice.studies.rebinding import describe_transforms
from jaxchoice.studies.splits import choose_folds
from jaxchoice.studies.statuses import USABLE_STATUSES

MAX_STRENGTHS = 1_000
INITIAL_STRENGTH = 0.01
"""The strength of the first fit, which checks that the penalised model is identified."""
ABSENT_LEVELS_KEY = "tasks of absent levels"
"""The provenance entry for the number of test tasks that the log-likelihood excludes."""


@dataclass(frozen=True, eq=False, repr=False)
class PenaltyPath(Study):
    """The result of `penalty_path`."""

    table: pd.DataFrame
    """One row per strength, decreasing: the number of `nonzero` terms, and held-out measures."""
    params: pd.DataFrame
    """Strengths by parameters, fitted on all the data."""
    deviations: pd.Series
    """The standard deviation by which each penalised term was standardised."""
    status: pd.DataFrame
    """Strengths by folds."""
    criterion: str
    """The held-out measure by which `strength` was selected."""
    strength: float
    """The best strength by `criterion`; the largest, if several tie."""
    fit: Fit
    """The fit on all the data at `strength`."""
    provenance: Provenance = field(default_factory=dict)

    def tidy(self) -> pd.DataFrame:
        """Return one row per strength and parameter, with the strength's measures."""
        return stack_parameters(self.params).reset_index().merge(self.table, on="strength")

    @property
    def sparser_strength(self) -> float:
        """The largest strength whose score is within one standard error of the best."""
        scores = self.table.set_index("strength")
        best = scores.loc[self.strength]
        threshold = best[self.criterion] - best[f"error_{self.criterion}"]
        return float(scores.index[scores[self.criterion] >= threshold].max())

    def summary(self) -> Summary:
        """Return the selected strength, its estimates, and about ten rows of the path."""
        scores = self.table.set_index("strength")
        best = scores.loc[self.strength]
        facts = {
            "Chosen": f"{self.fit.penalty}, by held-out {self.criterion}",
            "Strongest within one error": self.sparser_strength,
            "Terms kept": f"{best['nonzero']:,} of {len(self.deviations):,}",
            "Folds": self.status.shape[1],
            **{f"{MEASURE_LABELS.get(x, x)}, held out": best[x] for x in self.fit.measures},
        }
        stride = -(-len(scores) // 10)
        is_shown = scores.index.isin([*scores.index[::stride], self.strength])
        path = scores[is_shown].drop(columns="status").rename(index="{:.4g}".format)
        notes = [
            "The strength was selected on these held-out scores, so its scores are optimistic.",
            "A penalised fit predicts; it does not estimate, and so has no standard errors.",
            *_describe_failures(self.status, self.provenance),
        ]
        if len(scores) > 1 and self.strength == scores.index[-1]:
            notes.append("The weakest strength scored best, so a penalty may not help here.")
        tables = {
            "Estimates": self.fit.params.to_frame(),
            "Along the path, held out": shorten_error_columns(path),
        }
        return Summary(f"Penalty path of {self.fit.model.title}", facts, tables, notes)

    def plot(self) -> Any:
        """Return a matplotlib figure of the coefficients and the criterion by strength."""
        from jaxchoice.report.fit_plots import plot_penalty_path

        scores = self.table.set_index("strength")[[self.criterion, f"error_{self.criterion}"]]
        scores = scores.set_axis(["mean", "error"], axis=1)
        standardized = self.params[self.deviations.index] * self.deviations
        label = MEASURE_LABELS.get(self.criterion, self.criterion)
        return plot_penalty_path(standardized, scores, label, self.strength)

    def __repr__(self) -> str:
        """Return the number of strengths and the selected penalty."""
        return f"<PenaltyPath: {len(self.table)} strengths, chose {self.fit.penalty}>"


@refuse_unknown_keywords
def penalty_path(
    model: Model,
    data: Any,
    penalty: Callable[[float], Shrinkage] = Lasso,
    *,
    strengths: Iterable[float] | None = None,
    folds: int = 10,
    criterion: str = "loglik",
    split: str | None = None,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
    checkpoint: FilePath | None = None,
    client: Any = None,
) -> PenaltyPath:
    """Select a penalty's strength by cross-validation, and fit all the data at that strength.

    Each fit maximizes log-likelihood / n − strength · Σ (r · |s·b| + (1 − r) · (s·b)² / 2), where
    s is the standard deviation of coefficient b's term and r is the penalty's `l1_ratio`.

    Parameters
    ----------
    model : Model
        A model with linear coefficients.
    data : ChoiceData, Observations or table
        The tasks.
    penalty : callable, default Lasso
        `Lasso`, `Ridge` or `ElasticNet`, or a function from a strength to one of them.
    strengths : iterable of float, optional
        Up to 1,000 strengths. The default is 50, evenly spaced in logarithms.
    folds, split, seed
        As for `cross_validate`.
    criterion : {"loglik", "hit_rate", "accuracy"}, default "loglik"
        The held-out measure to maximize.
    device, batch_size, checkpoint, client
        As for `bootstrap`.

    Returns
    -------
    PenaltyPath
        The held-out measures and the parameters at each strength, and the selected fit.

    Raises
    ------
    ChoiceError
        If the model has no coefficient to penalise, or no strength has a finite score on every
        fold.

    Examples
    --------
    >>> data = jc.datasets.travel_mode()
    >>> jc.penalty_path(jc.Logit("gc + ttme"), data, strengths=[1, 0.01], folds=4).strength
    0.01
    """
    require_option("criterion", criterion, ("loglik", "hit_rate", "accuracy"))
    shrinkage = _parse_penalty(penalty)
    grid = None if strengths is None else _parse_strengths(strengths)
    options = StudyOptions(seed, shrinkage, None, device, batch_size, checkpoint, client)
    full_sample = fit_full_sample(model, data, [Blend(0.0)], options, is_holdout=True)
    bound_model = full_sample.bound_model
    if criterion != "loglik" and not bound_model.problem.kernel.family.is_discrete:
        raise ChoiceError('A continuous outcome has no hit rate. Use criterion="loglik".')
    splits = choose_folds(
        bound_model.data, model.uses_history, seed, folds, 1, split, options.generator
    )
    with limit_blas_threads():
        path = FullPath.solve_strengths(full_sample, shrinkage, grid)
    settings = {
        "l1_ratio": shrinkage.l1_ratio,
        "strengths": path.strengths.tolist(),
        **splits.settings,
        **describe_transforms(bound_model),
    }
    job = PathFolds(path, splits)
    if task_count := job.count_tasks_of_absent_levels():
        settings[ABSENT_LEVELS_KEY] = task_count
    provenance = build_provenance("Penalty path", model, [bound_model], seed, settings)
    records = run_replications(job, folds, options, provenance)
    return _build_result(path, records, criterion, provenance)


def _build_result(
    path: FullPath, records: Records, criterion: str, provenance: Provenance
) -> PenaltyPath:
    """Tabulate the folds' scores, and select the best strength."""
    problem = path.objective.problem
    solution = path.solution
    is_penalized = path.deviations > 0
    index = pd.Index(path.strengths, name="strength")
    status = pd.DataFrame(STATUS_NAMES[records["status"].T], index).rename_axis(columns="fold")
    for note in _describe_failures(status, provenance):
        warn(note)
    table = pd.DataFrame(
        {
            "strength": index,
            "nonzero": (solution.point[:, is_penalized] != 0).sum(axis=1),
            **_pool_fold_scores(records),
            "status": solution.status_names,
        }
    )
    is_usable = np.isin(status, USABLE_STATUSES).all(axis=1) & table["status"].isin(USABLE_STATUSES)
    best_index = _find_best_index(table[criterion].where(is_usable))
    estimates = problem.expand_to_parameters(solution.estimates)
    free_names = [parameter.name for parameter in problem.free_parameters]
    return PenaltyPath(
        table,
        pd.DataFrame(estimates, index, path.full_sample.bound_model.parameter_names),
        pd.Series(path.deviations, free_names, name="deviation")[is_penalized],
        status,
        criterion,
        float(index[best_index]),
        path.build_fit(best_index),
        provenance,
    )


def _describe_failures(status: pd.DataFrame, provenance: Provenance) -> list[str]:
    """Return notes about folds that have no estimate or lack an outcome level."""
    notes = []
    if failed_count := int((~status.isin(USABLE_STATUSES)).any(axis=1).sum()):
        notes.append(
            f"At {failed_count:,} of {len(status):,} strengths a fold has no estimate (see "
            "`status`). Those strengths cannot be chosen."
        )
    if task_count := provenance.get(ABSENT_LEVELS_KEY):
        notes.append(
            f"A fold's training tasks lack the outcome level of {format_count(task_count, 'task')} "
            "that it holds out. Such a task has probability 0 at every strength, so it counts as a "
            "miss and is excluded from `loglik`. To avoid this, merge rare levels."
        )
    return notes


def _parse_penalty(penalty: Any) -> Shrinkage:
    """Return the penalty that the `penalty` argument creates at `INITIAL_STRENGTH`."""
    shrinkage = penalty(INITIAL_STRENGTH) if callable(penalty) else None
    if not isinstance(shrinkage, Shrinkage) or shrinkage.strength != INITIAL_STRENGTH:
        raise ChoiceError(
            "`penalty` must be jc.Lasso, jc.Ridge or jc.ElasticNet, without a strength, or a "
            "function such as `lambda strength: jc.ElasticNet(strength, 0.2)`."
        )
    return shrinkage


def _parse_strengths(strengths: Iterable[float]) -> Floats:
    """Return the distinct, validated strengths in decreasing order."""
    values = list(strengths) if isinstance(strengths, Iterable) else []
    if not 0 < len(values) <= MAX_STRENGTHS:
        raise ChoiceError(
            f"`strengths` must be a list of 1 to {MAX_STRENGTHS:,} numbers, such as [0.1, 0.01]."
        )
    return np.array(sorted({Lasso(x).strength for x in values}, reverse=True), dtype=float)


def _pool_fold_scores(records: Records) -> dict[str, Floats]:
    """Return each measure over all tasks, and its standard error across folds, as in glmnet."""
    fold_shares = records["tasks"] / records["tasks"].sum(axis=0)
    columns = {}
    for name in [name for name in records if name not in ("tasks", "status")]:
        # A log-likelihood is a sum, so each fold's is scaled up to the full sample.
        values = records[name] / fold_shares if name == "loglik" else records[name]
        power = 2 if name == "rmse" else 1
        mean = (fold_shares * values**power).sum(axis=0) ** (1 / power)
        with np.errstate(invalid="ignore"):
            variance = (fold_shares * (values - mean) ** 2).sum(axis=0) / (len(fold_shares) - 1)
        columns[name] = mean
        columns[f"error_{name}"] = np.sqrt(variance)
    return columns


def _find_best_index(scores: pd.Series) -> int:
    """Return the first index whose score equals the maximum, up to rounding."""
    if not np.isfinite(scores).any():
        raise ChoiceError(
            "No strength has a finite held-out score on every fold. If an alternative is so rare "
            'that a fold\'s training tasks never choose it, remove it or use criterion="hit_rate". '
            "Merge such a level of an ordered outcome with an adjacent one."
        )
    return int((scores >= scores.max() - 1e-12 * abs(scores.max())).argmax())
