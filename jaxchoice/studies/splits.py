"""Conversion of a holdout study's keywords to its splits."""

from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd

from jaxchoice.arrays import Bools
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.validation import screen_faults
from jaxchoice.errors import ChoiceError, require_count, require_option
from jaxchoice.execution.options import COUNTER_GENERATOR, describe_generator
from jaxchoice.studies import resampling
from jaxchoice.studies.resampling import Scheme

DEFAULT_SPLIT_COUNT = 100
DEFAULT_TEST_SIZE = 0.1


@dataclass(frozen=True, eq=False)
class Splits:
    """The training and test tasks of each replication of a holdout study."""

    scheme: Scheme
    replication_count: int
    within_people: bool
    """Whether a person can have both training and test tasks."""
    settings: dict[str, object]
    """The provenance entries that determine which tasks replication r holds out."""
    is_random: bool = True
    """False if every replication is the same split."""

    @property
    def test_ratio(self) -> float:
        """The number of test tasks divided by the number of training tasks."""
        scheme = self.scheme
        split_count = min(self.replication_count, 10)
        if isinstance(scheme, resampling.Folds):
            split_count = scheme.folds
        sizes = [
            [counts.sum(dtype=float) for counts in scheme.compute_counts(replication)]
            for replication in range(split_count)
        ]
        train_size, test_size = np.sum(sizes, axis=0)
        return float(test_size / train_size)


def choose_splits(
    tasks: Dataset,
    uses_history: bool,
    seed: int,
    replications: int | None,
    test_size: float | None,
    test: str | None,
    split: str | None,
    generator: str = COUNTER_GENERATOR,
) -> Splits:
    """Return the splits of `holdout`. `uses_history` is true if a model reads earlier choices."""
    if replications is not None:
        require_count("replications", replications)
    if test is not None:
        if replications not in (None, 1) or test_size is not None:
            raise ChoiceError("`test` defines one split, so omit `replications` and `test_size`.")
        return _build_given_split(tasks, uses_history, test, split)
    share = DEFAULT_TEST_SIZE if test_size is None else test_size
    split = "cluster" if split is None else split
    if not isinstance(share, Real) or not 0 < float(share) < 1:
        raise ChoiceError(f"test_size must be a share between 0 and 1, not {share!r}.")
    clusters = resampling.build_split_clusters(tasks.sample, split)
    settings: dict[str, object] = {"split": split, "test_size": float(share)}
    settings |= describe_generator(generator)
    scheme: Scheme
    if split == "cluster":
        if clusters.sizes.sum() < 2:
            raise ChoiceError('There is only one cluster. Use split="task", or check `cluster`.')
        scheme = resampling.Split(clusters, seed, share, generator=generator)
        return Splits(scheme, replications or DEFAULT_SPLIT_COUNT, False, settings)
    if clusters.sizes.max() < 2:
        raise ChoiceError('Each person has one task, so split="task" has nothing to hold out.')
    scheme = resampling.SplitWithin(
        clusters, seed, share, last=uses_history, order=tasks.order, generator=generator
    )
    if uses_history and tasks.order is not None:
        settings["order"] = tasks.order
    split_count = replications or (1 if uses_history else DEFAULT_SPLIT_COUNT)
    return Splits(scheme, split_count, True, settings, is_random=not uses_history)


def choose_folds(
    tasks: Dataset,
    uses_history: bool,
    seed: int,
    folds: int,
    repeats: int,
    split: str | None,
    generator: str = COUNTER_GENERATOR,
) -> Splits:
    """Return the splits of `cross_validate`."""
    require_count("folds", folds, minimum=2)
    require_count("repeats", repeats)
    split = "cluster" if split is None else split
    clusters = resampling.build_split_clusters(tasks.sample, split)
    scheme = resampling.Folds(clusters, seed, folds, generator=generator)
    if uses_history and split == "task":
        raise ChoiceError(
            "The model uses earlier choices, so a fold's held-out choices would leak into the fit "
            'through later tasks. Use split="cluster", or jc.holdout(..., split="task").'
        )
    if folds > scheme.copy_count:
        raise ChoiceError(
            f"There are {scheme.copy_count:,} {split}s for {folds:,} folds. Use fewer `folds`."
        )
    settings = {"split": split, "folds": folds, **describe_generator(generator)}
    return Splits(scheme, folds * repeats, split == "task", settings)


def _build_given_split(tasks: Dataset, uses_history: bool, test: str, split: str | None) -> Splits:
    """Return the single split whose test tasks satisfy the expression `test`."""
    is_test, faults = tasks.evaluate_condition(test)
    screen_faults(faults, tasks.tasks, "refuse")
    if is_test.all() or not is_test.any():
        raise ChoiceError(f"test={test!r} selects {'every' if is_test.any() else 'no'} task.")
    if split is not None:
        require_option("split", split, ("cluster", "task"))
    cluster = tasks.sample.clusters.of_task
    if split == "cluster" and np.intersect1d(cluster[is_test], cluster[~is_test]).size:
        raise ChoiceError(f"test={test!r} holds out only part of some clusters. Omit `split`.")
    if uses_history and _has_test_before_training(tasks, is_test):
        raise ChoiceError(
            f"The model uses earlier choices, and test={test!r} holds out tasks that precede "
            "training tasks, whose variables then contain held-out choices. Hold out the last "
            "tasks."
        )
    scheme = resampling.Given(resampling.build_task_clusters(tasks.sample), 0, is_test)
    return Splits(scheme, 1, True, {"test": is_test}, is_random=False)


def _has_test_before_training(tasks: Dataset, is_test: Bools) -> bool:
    """Return whether any person has a test task that precedes one of their training tasks."""
    person = tasks.sample.person
    if person is None:
        return False
    is_test_in_order = pd.Series(is_test[tasks.chronology])
    has_seen_test = is_test_in_order.groupby(person.codes[tasks.chronology]).cummax()
    return bool((has_seen_test & ~is_test_in_order).any())
