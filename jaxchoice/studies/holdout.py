"""Out-of-sample scoring on random splits, on folds, or on one specified split."""

from typing import Any

from jaxchoice.errors import refuse_unknown_keywords
from jaxchoice.execution.options import StudyOptions
from jaxchoice.optimize.objectives import Penalty
from jaxchoice.report.writing import FilePath
from jaxchoice.studies.holdout_plan import HoldoutPlan
from jaxchoice.studies.preparation import Objectives, parse_objectives
from jaxchoice.studies.scores import Holdout
from jaxchoice.studies.splits import choose_folds, choose_splits


@refuse_unknown_keywords
def holdout(
    models: Any,
    data: Any,
    *,
    replications: int | None = None,
    test_size: float | None = None,
    test: str | None = None,
    objective: Objectives = "likelihood",
    split: str | None = None,
    seed: int = 0,
    penalty: Penalty | None = None,
    solver: Any = None,
    device: str | None = None,
    batch_size: int | None = None,
    checkpoint: FilePath | None = None,
    client: Any = None,
) -> Holdout:
    """Fit each model and objective on the same random splits, and score the held-out tasks.

    The R splits overlap, so the standard error of a mean test score is Nadeau and Bengio's,
    sd · √(1/R + n_test/n_train).

    Parameters
    ----------
    models : Model, classifier, Rival or dict
        A model or a scikit-learn classifier, or a dict of them by name.
    data : ChoiceData, Observations or table
        The tasks to split.
    replications : int, optional
        The number of splits. The default is 100, or 1 if the split is not random.
    test_size : float, optional
        The share that is held out. The default is 0.1.
    test : str, optional
        An expression that selects the test tasks of a single split, such as "wave == 3".
    objective : str, Blend, HitRate or list, default "likelihood"
        The objectives by which each model is fitted.
    split : {"cluster", "task"}, optional
        Hold out entire clusters (the default), or tasks within each person.
    seed, penalty, solver, device, batch_size, checkpoint, client : optional
        As for `bootstrap`.

    Returns
    -------
    Holdout
        The scores of every split, with their means and paired differences.

    Raises
    ------
    ChoiceError
        If the keywords conflict, a split would leak test choices into a model of earlier
        choices, or `checkpoint` holds a different study.

    Examples
    --------
    >>> study = jc.holdout(jc.Logit("gc + ttme"), jc.datasets.travel_mode(), replications=8)
    >>> print(study.means["test_accuracy"].round(2).item())
    0.7
    """
    options = StudyOptions(seed, penalty, solver, device, batch_size, checkpoint, client)
    plan = HoldoutPlan.create(models, data, parse_objectives(objective), options)
    splits = choose_splits(
        plan.tasks, plan.uses_history, seed, replications, test_size, test, split, options.generator
    )
    return plan.score_splits(splits, "Holdout")


@refuse_unknown_keywords
def cross_validate(
    models: Any,
    data: Any,
    *,
    folds: int = 10,
    repeats: int = 1,
    objective: Objectives = "likelihood",
    split: str | None = None,
    seed: int = 0,
    penalty: Penalty | None = None,
    solver: Any = None,
    device: str | None = None,
    batch_size: int | None = None,
    checkpoint: FilePath | None = None,
    client: Any = None,
) -> Holdout:
    """Score each model and objective by k-fold cross-validation.

    Parameters
    ----------
    models, data, objective, split
        As for `holdout`.
    folds : int, default 10
        The number of folds. Each cluster is held out exactly once per repeat.
    repeats : int, default 1
        The number of independent assignments of clusters to folds.
    seed, penalty, solver, device, batch_size, checkpoint, client : optional
        As for `bootstrap`.

    Returns
    -------
    Holdout
        The scores of `folds * repeats` splits, with their means and paired differences.

    Raises
    ------
    ChoiceError
        If there are fewer clusters than folds, `split="task"` is used with a model of earlier
        choices, or `checkpoint` holds a different study.

    Examples
    --------
    >>> study = jc.cross_validate(jc.Logit("gc + ttme"), jc.datasets.travel_mode(), folds=8)
    >>> print(study.means["test_accuracy"].round(2).item())
    0.7
    """
    options = StudyOptions(seed, penalty, solver, device, batch_size, checkpoint, client)
    plan = HoldoutPlan.create(models, data, parse_objectives(objective), options)
    splits = choose_folds(
        plan.tasks, plan.uses_history, seed, folds, repeats, split, options.generator
    )
    return plan.score_splits(splits, "Cross-validation")
