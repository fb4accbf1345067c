"""How often each task occurs in each replication. Replication r depends only on (seed, r).

A cluster with frequency f has f copies. Schemes draw copies, so a frequency is equivalent to
repeated rows. These classes are stored in saved files (see `serialization/registry.py`).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property, partial
from numbers import Integral
from typing import ClassVar

import numpy as np
import pandas as pd

from jaxchoice.arrays import AnyArray, Bools, Floats, Ints
from jaxchoice.data.sample import Clusters, Sample
from jaxchoice.errors import ChoiceError, require_option
from jaxchoice.execution.options import COUNTER_GENERATOR, SEQUENTIAL_GENERATOR
from jaxchoice.studies import draw_rules
from jaxchoice.studies.draw_rules import CreateStream, DrawRule
from jaxchoice.studies.generators import PcgStream, SplitMixStream, derive_seed_key

MAX_COPIES = 200_000_000


@dataclass(frozen=True, eq=False)
class Scheme(ABC):
    """A rule that gives each copy of each cluster a count in each replication."""

    clusters: Clusters
    seed: int

    has_test_tasks: ClassVar[bool] = True
    """Whether the tasks that a replication does not use are scored."""

    def __post_init__(self) -> None:
        """Refuse frequencies that are too large to resample."""
        if self.copy_count > MAX_COPIES:
            raise ChoiceError(
                f"The frequencies add up to {self.copy_count:,}, and a study can resample at most "
                f"{MAX_COPIES:,}. Pass them as `weight` instead."
            )

    @abstractmethod
    def draw_copy_counts(self, replication: int) -> AnyArray:
        """Return (copies,): how often each copy is used in the fit."""

    @cached_property
    def copy_count(self) -> int:
        """The total number of copies of all clusters."""
        return int(self.clusters.copies.sum())

    def compute_counts(self, replication: int) -> tuple[AnyArray, AnyArray]:
        """Return each task's training count and its test count."""
        return draw_rules.map_to_tasks(self.draw_copy_counts(replication), self.task_layout)

    @cached_property
    def task_layout(self) -> dict[str, AnyArray]:
        """Each copy's cluster, and each task's cluster and frequency in it, unless trivial."""
        clusters = self.clusters
        cluster_indices = np.arange(len(clusters.copies))
        layout: dict[str, AnyArray] = {}
        if np.any(clusters.copies != 1):
            layout["copies"] = clusters.copies
            layout["cluster_of_copy"] = np.repeat(cluster_indices, clusters.copies.astype(np.intp))
        if not np.array_equal(clusters.of_task, cluster_indices):
            layout["cluster_of_task"] = clusters.of_task
        if np.any(clusters.within != 1):
            layout["task_frequencies"] = clusters.within
        return layout


@dataclass(frozen=True, eq=False)
class RandomScheme(Scheme):
    """A scheme whose counts are drawn by a `rule` from the arrays of its `layout`."""

    generator: str = field(default=SEQUENTIAL_GENERATOR, kw_only=True)
    """The default is that of a saved scheme without this field."""

    def __post_init__(self) -> None:
        """Refuse an unknown `generator`."""
        super().__post_init__()
        require_option("generator", self.generator, (COUNTER_GENERATOR, SEQUENTIAL_GENERATOR))

    @property
    @abstractmethod
    def rule(self) -> DrawRule:
        """The function that draws one replication."""

    def build_rule_layout(self) -> dict[str, AnyArray]:
        """Return the arrays that `rule` reads. By default, the strata if there are several."""
        if not self.clusters.stratum.any():
            return {}
        return {"strata": self.strata, "stratum_sizes": self.clusters.sizes}

    @cached_property
    def layout(self) -> dict[str, AnyArray]:
        """All the arrays from which the tasks' counts are computed."""
        return self.build_rule_layout() | self.task_layout

    @property
    def strata(self) -> Ints:
        """(copies,): each copy's stratum."""
        return np.repeat(self.clusters.stratum, self.clusters.copies.astype(np.intp))

    @cached_property
    def _create_stream(self) -> CreateStream:
        """A function from a replication and a stream index to random numbers on the host."""
        if self.generator == SEQUENTIAL_GENERATOR:
            return partial(PcgStream.create, self.seed)
        return partial(SplitMixStream.create, derive_seed_key(self.seed))

    def draw_copy_counts(self, replication: int) -> AnyArray:
        """Return (copies,): how often each copy is used in the fit."""
        counts: AnyArray = self.rule(replication, self._create_stream, self.layout)
        return counts


@dataclass(frozen=True, eq=False)
class Resample(RandomScheme):
    """Draws clusters with replacement; in a stratum of G, G − 1 of them, rescaled (Rao and Wu)."""

    stratified: bool
    lonely: str = "certainty"
    """A stratum's only cluster has count 1; with "centre", 0 or 2, which has variance 1."""

    @property
    def rule(self) -> DrawRule:
        """Draws within strata if `stratified`, and otherwise among all copies."""
        if self.stratified:
            return DrawRule(draw_rules.draw_stratified_resample, self.copy_count)
        return DrawRule(draw_rules.draw_resample, self.copy_count)

    def build_rule_layout(self) -> dict[str, AnyArray]:
        """Return the copies by stratum, each draw's stratum offset and size, and the factors."""
        if not self.stratified:
            return {}
        sizes = self.clusters.sizes.astype(np.intp)
        draw_counts = np.where(sizes == 1, 1, np.maximum(sizes - 1, 0))
        offsets = np.cumsum(sizes) - sizes
        order = np.argsort(self.strata, kind="stable")
        return {
            "order": order,
            "offsets": np.repeat(offsets, draw_counts),
            "sizes": np.repeat(sizes, draw_counts),
            "factors": (sizes / np.maximum(draw_counts, 1))[self.strata],
            "singletons": order[offsets[(sizes == 1) & (self.lonely == "centre")]],
        }


@dataclass(frozen=True, eq=False)
class Bayesian(RandomScheme):
    """Draws Rubin's Dirichlet weights, which are never 0, so that no rare cell becomes empty."""

    has_test_tasks = False

    @property
    def rule(self) -> DrawRule:
        """Draws positive weights with mean 1."""
        return DrawRule(draw_rules.draw_dirichlet, self.copy_count)


@dataclass(frozen=True, eq=False)
class Split(RandomScheme):
    """Holds out a random `share` of the clusters, allocated proportionally to the strata."""

    share: float

    @property
    def rule(self) -> DrawRule:
        """Holds out at least one copy, and never all."""
        test_count = min(max(round(self.share * self.copy_count), 1), self.copy_count - 1)
        return DrawRule(draw_rules.draw_split, self.copy_count, (test_count,), needs_sort=True)


@dataclass(frozen=True, eq=False)
class SplitWithin(RandomScheme):
    """Holds out a `share` of each person's tasks: at least one, and never all."""

    share: float
    last: bool
    """Whether the latest tasks are held out, for a model of earlier choices; else random ones."""
    order: Ints | None = None
    """Each task's rank in time, if that differs from its index."""

    @property
    def rule(self) -> DrawRule:
        """Holds out the first tasks of each person, in random or in reverse order."""
        return DrawRule(draw_rules.draw_split_within, self.copy_count, needs_sort=True)

    def build_rule_layout(self) -> dict[str, AnyArray]:
        """Add a mask of the training tasks, once sorted by person, and any fixed order."""
        layout = super().build_rule_layout()
        indices = np.arange(self.copy_count)
        task_counts = np.bincount(self.strata)
        test_counts = np.minimum(np.maximum(np.round(self.share * task_counts), 1), task_counts - 1)
        train_offsets = np.cumsum(task_counts) - task_counts + test_counts
        layout["is_training"] = indices >= np.repeat(train_offsets, task_counts)
        if self.last:
            ranks = indices if self.order is None else self.order
            layout["order"] = ranks.argsort(kind="stable")[::-1]
        return layout


@dataclass(frozen=True, eq=False)
class Folds(RandomScheme):
    """Holds out one fold per replication, and reshuffles the clusters after every `folds`."""

    folds: int

    @property
    def rule(self) -> DrawRule:
        """Holds out every `folds`-th copy of a random order."""
        return DrawRule(draw_rules.draw_fold, self.copy_count, (int(self.folds),), needs_sort=True)


@dataclass(frozen=True, eq=False)
class Given(Scheme):
    """One split that the user specified."""

    test: Bools

    def draw_copy_counts(self, replication: int) -> AnyArray:
        """Return 1 for a training task and 0 for a test task."""
        return (~self.test).view(np.uint8)


@dataclass(frozen=True, eq=False)
class Reweighted(Scheme):
    """The user's replicate weights (R, tasks), which replace the sampling weights."""

    weights: Floats

    has_test_tasks = False

    def draw_copy_counts(self, replication: int) -> AnyArray:
        """Return the replication's row of `weights`."""
        row: Floats = self.weights[replication]
        return row

    def compute_counts(self, replication: int) -> tuple[AnyArray, AnyArray]:
        """Return the replication's weights, and test counts of 0."""
        row = self.draw_copy_counts(replication)
        return row, np.broadcast_to(np.uint8(0), row.shape)


def derive_seed(seed: int, replication: int) -> int:
    """Return the seed for a replication whose fit draws random numbers."""
    return int(np.random.SeedSequence(seed, spawn_key=[replication]).generate_state(1)[0])


def build_task_clusters(sample: Sample) -> Clusters:
    """Return one cluster per task, which contains all of that task's repeats."""
    task_count = sample.size
    strata = np.zeros(task_count, dtype=np.intp)
    return Clusters(np.arange(task_count), sample.frequencies, np.ones(task_count), strata)


def build_split_clusters(sample: Sample, split: str) -> Clusters:
    """Return the groups that a split never divides: clusters, or tasks stratified by person."""
    require_option("split", split, ("cluster", "task"))
    if split == "cluster":
        return _drop_empty_clusters(sample.clusters)
    if sample.person is None:
        raise ChoiceError(
            'split="task" holds out tasks within each person. Build the data with `person`.'
        )
    person = pd.factorize(sample.person.codes)[0]
    return Clusters(np.arange(sample.size), np.ones(sample.size), sample.frequencies, person)


def _drop_empty_clusters(clusters: Clusters) -> Clusters:
    """Remove the clusters without tasks, which a subpopulation keeps as part of its design."""
    has_tasks = np.bincount(clusters.of_task, minlength=len(clusters.copies)) > 0
    if has_tasks.all():
        return clusters
    cluster_of_task = (np.cumsum(has_tasks) - 1)[clusters.of_task]
    return Clusters(
        cluster_of_task, clusters.within, clusters.copies[has_tasks], clusters.stratum[has_tasks]
    )


@dataclass(frozen=True, eq=False)
class Weights:
    """A function from a replication's index to the total weight of each input task."""

    scheme: Scheme
    replications: int
    count_factors: Floats
    """The factor by which each fitted task's count is multiplied."""
    task_indices: Ints
    """The index of each fitted task among the input tasks."""
    task_count: int
    """The number of input tasks."""

    def __call__(self, replication: int) -> Floats:
        """Return each input task's count times its sampling weight; 0 if it is not fitted."""
        if not isinstance(replication, Integral) or not 0 <= replication < self.replications:
            raise ChoiceError(f"Replications are counted from 0 to {self.replications - 1}.")
        weights = np.zeros(self.task_count)
        counts = self.scheme.compute_counts(replication)[0]
        weights[self.task_indices] = counts * self.count_factors
        return weights
