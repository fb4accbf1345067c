"""Selection of the blend by cross-validation, scored by nested cross-validation."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.arrays import AnyArray, Floats
from jaxchoice.errors import (
    ChoiceError,
    refuse_unknown_keywords,
    require_count,
    require_option,
    warn,
)
from jaxchoice.execution.options import StudyOptions, describe_search
from jaxchoice.execution.provenance import Provenance, build_provenance
from jaxchoice.execution.runner import run_replications
from jaxchoice.models.mixtures.hierarchical import NO_OPTIMUM_MESSAGE
from jaxchoice.models.model import Model
from jaxchoice.optimize.objectives import ObjectiveSpec, Penalty
from jaxchoice.optimize.solution import STATUS_NAMES
from jaxchoice.report.summary import Summary
from jaxchoice.report.writing import FilePath
from jaxchoice.results.fit import Fit
from jaxchoice.studies.base import Study
from jaxchoice.studies.frontier import parse_blends
from jaxchoice.studies.preparation import fit_full_sample, require_model
from jaxchoice.studies.rebinding import describe_transforms
from jaxchoice.studies.replications import Refits
from jaxchoice.studies.resampling import Scheme
from jaxchoice.studies.split_refits import SplitRefits
from jaxchoice.studies.splits import choose_folds
from jaxchoice.studies.statuses import describe_failed_splits

MEASURES = ("accuracy", "hit_rate", "conditional_accuracy", "conditional_hit_rate")
MAX_FOLDS = 50
CLEAR_GAIN_ERRORS = 2.0
"""The standard errors by which a blend must exceed the likelihood fit to be selected."""


@dataclass(frozen=True, eq=False, repr=False)
class ObjectiveSelection(Study):
    """The result of `select_objective`."""

    objective: ObjectiveSpec
    """The selected objective."""
    fit: Fit
    """The fit by `objective` on all the data."""
    measure: str
    score: float
    """The held-out `measure` of the whole procedure: selecting a blend, and then fitting it."""
    std_error: float
    table: pd.DataFrame
    """One row per blend: its cross-validated `measure`, its `gain` over the likelihood fit, their
    errors, and the number of outer folds that `selected` it."""
    provenance: Provenance = field(default_factory=dict)

    def tidy(self) -> pd.DataFrame:
        """Return a copy of `table`."""
        return self.table.copy()

    def summary(self) -> Summary:
        """Return the selected objective, its nested score, each blend's score and the estimates."""
        facts = {
            "Selected": str(self.objective),
            "Folds": int(self.table["selected"].sum()),
            f"Nested {self.measure}": self.score,
            "Standard error": self.std_error,
        }
        tables = {
            "Blends, held out": self.table.drop(columns="blend").set_index("objective"),
            "Estimates": self.fit.params.to_frame(),
        }
        notes = [
            f"A blend replaces the likelihood only if it gains over {CLEAR_GAIN_ERRORS:g} errors.",
            "Report the nested score: no task that it scores was used to select or to fit. The "
            "best row of the table is optimistic.",
            *self._sampling_notes,
        ]
        return Summary(f"Objective selection for {self.fit.model.title}", facts, tables, notes)

    def __repr__(self) -> str:
        """Return the selected objective and the nested score."""
        return f"<ObjectiveSelection: {self.objective}, nested {self.measure} {self.score:.3f}>"


@dataclass(frozen=True, eq=False)
class NestedFolds(Scheme):
    """Replication i · `fold_count` + j tests on fold j, and trains on all folds but i and j."""

    folds: Scheme
    fold_count: int

    def draw_copy_counts(self, replication: int) -> AnyArray:
        """Return 1 for a training copy, and otherwise 0."""
        outer, inner = divmod(replication, self.fold_count)
        return np.minimum(self.folds.draw_copy_counts(outer), self.folds.draw_copy_counts(inner))

    def compute_counts(self, replication: int) -> tuple[AnyArray, AnyArray]:
        """Return each task's training count and its test count."""
        test_counts = self.folds.compute_counts(replication % self.fold_count)[1]
        return super().compute_counts(replication)[0], test_counts


@refuse_unknown_keywords
def select_objective(
    model: Model,
    data: Any,
    measure: str = "accuracy",
    *,
    blends: Iterable[float] | None = None,
    folds: int = 10,
    split: str | None = None,
    seed: int = 0,
    penalty: Penalty | None = None,
    solver: Any = None,
    device: str | None = None,
    batch_size: int | None = None,
    checkpoint: FilePath | None = None,
    client: Any = None,
) -> ObjectiveSelection:
    """Select a blend by cross-validation, fit all the data by it, and score that procedure.

    The best blend among those whose paired gain over the likelihood fit exceeds two standard errors
    is selected, and otherwise the likelihood. For the score, each fold is held out in turn while
    the selection is repeated on the others. All `folds`² splits are fitted as one batch.

    Parameters
    ----------
    model, data, blends
        As for `frontier`. The likelihood is always a candidate.
    measure : {"accuracy", "hit_rate", "conditional_accuracy", "conditional_hit_rate"}
        The held-out measure to maximize. A conditional one uses each person's training choices.
    folds : int, default 10
        The number of folds, from 3 to 50.
    split : {"cluster", "task"}, optional
        As for `cross_validate`. A conditional `measure` implies "task".
    seed, penalty, solver, device, batch_size, checkpoint, client : optional
        As for `bootstrap`.

    Returns
    -------
    ObjectiveSelection
        With `objective`, `fit`, `score`, `std_error` and `table`.

    Raises
    ------
    ChoiceError
        In the cases of `frontier` and `cross_validate`, or if the model is estimated by MCMC.

    Examples
    --------
    >>> data = jc.datasets.travel_mode()
    >>> print(jc.select_objective(jc.Logit("gc + ttme"), data, blends=[0.1], folds=3).objective)
    likelihood
    """
    options = StudyOptions(seed, penalty, solver, device, batch_size, checkpoint, client)
    require_model(model)
    split = _resolve_split(measure, folds, split)
    if model.is_sampled:
        raise ChoiceError(NO_OPTIMUM_MESSAGE)
    specs = parse_blends([0.0, *(spec.a for spec in parse_blends(blends))])
    if len(specs) < 2:
        raise ChoiceError("`blends` has only the likelihood. Add a blend above 0, such as 0.5.")
    full_sample = fit_full_sample(model, data, specs, options, is_holdout=True)
    bound_model = full_sample.bound_model
    splits = choose_folds(bound_model.data, model.uses_history, seed, folds, 1, split)
    scheme = NestedFolds(splits.scheme.clusters, seed, splits.scheme, folds)
    settings = {"blends": [spec.a for spec in specs], **options.fit_settings, **splits.settings}
    settings |= describe_search(specs) | describe_transforms(bound_model)
    provenance = build_provenance("Objective selection", model, [bound_model], seed, settings)
    job = SplitRefits(Refits(full_sample, scheme, specs, True, splits.within_people))
    records = run_replications(job, folds**2, options, provenance)
    for note in describe_failed_splits(pd.Series(STATUS_NAMES[records["status"].ravel()])):
        warn(note)

    # Conditioning on a person's training choices changes only a mixture's predictions.
    unconditional = records[f"test_{measure.removeprefix('conditional_')}"]
    scores = records.get(f"test_{measure}", unconditional).reshape(folds, folds, len(specs))
    if np.isnan(scores).any():
        raise ChoiceError(f"A fold has no held-out {measure}. Use fewer `folds`.")
    indices = np.arange(folds)
    outer_scores = scores[indices, indices]
    selected = [_select_blend(scores[fold, indices != fold]) for fold in indices]
    nested_scores = outer_scores[indices, selected]
    objective = specs[_select_blend(outer_scores)]
    gains = outer_scores - outer_scores[:, :1]
    table = {
        "blend": [spec.a for spec in specs],
        "objective": list(map(str, specs)),
        measure: outer_scores.mean(axis=0),
        f"error_{measure}": compute_fold_errors(outer_scores),
        "gain": gains.mean(axis=0),
        "error_gain": compute_fold_errors(gains),
        "selected": np.bincount(selected, minlength=len(specs)),
    }
    return ObjectiveSelection(
        objective,
        model.fit(data, objective, penalty=penalty, solver=solver, device=device, seed=seed),
        measure,
        float(nested_scores.mean()),
        float(compute_fold_errors(nested_scores)),
        pd.DataFrame(table),
        provenance,
    )


def _resolve_split(measure: str, folds: int, split: str | None) -> str | None:
    """Validate `measure` and `folds`, and return the `split` that `measure` needs."""
    require_option("measure", measure, MEASURES)
    require_count("folds", folds, minimum=3)
    if folds > MAX_FOLDS:
        raise ChoiceError(f"Nesting fits folds² splits, so `folds` may be at most {MAX_FOLDS}.")
    if not measure.startswith("conditional_"):
        return split
    if split == "cluster":
        raise ChoiceError(f"{measure} needs training tasks of the same people. Omit `split`.")
    return split or "task"


def compute_fold_errors(scores: Floats) -> Floats:
    """Return Nadeau and Bengio's standard errors of the means of `scores` (folds, ...)."""
    fold_count = len(scores)
    with np.errstate(invalid="ignore"):
        deviations = scores.std(axis=0, ddof=1)
    return np.asarray(deviations * np.sqrt(1 / fold_count + 1 / (fold_count - 1)))


def _select_blend(scores: Floats) -> int:
    """Return the column of `scores` (folds, blends) with the largest clear gain over the first."""
    gains = scores - scores[:, :1]
    means = gains.mean(axis=0)
    is_clear = means > CLEAR_GAIN_ERRORS * compute_fold_errors(gains) + 1e-12
    return int(np.argmax(means.round(12) * is_clear))
