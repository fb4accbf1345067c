"""The sampling design: weights, frequencies, people, clusters and strata."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from jaxchoice.arrays import Bools, Floats, Ints
from jaxchoice.io.columns import Labels

MAX_FEW_CLUSTERS = 60
"""The most clusters for which a sample without several strata gets small-sample inference."""


@dataclass(frozen=True, eq=False)
class Clusters:
    """The independent units of a sample.

    Without a grouping each task is a cluster, and one of frequency f represents f `copies`.
    """

    of_task: Ints
    """(tasks,): the index of each task's cluster."""
    within: Floats
    """(tasks,): how often each task occurs in one copy of its cluster."""
    copies: Floats
    """(clusters,): the number of identical clusters that each represents."""
    stratum: Ints
    """(clusters,): the index of each cluster's stratum, all 0 if the sample has no strata."""

    @cached_property
    def sizes(self) -> Floats:
        """The number of clusters in each stratum."""
        return np.bincount(self.stratum, self.copies).astype(float)


@dataclass(frozen=True, eq=False)
class Sample:
    """The sampling design of `size` tasks. Each array is (tasks,), or None if not specified."""

    size: int
    weight: Floats | None = None
    frequency: Floats | None = None
    person: Labels | None = None
    cluster: Ints | None = None
    strata: Labels | None = None
    design: Clusters | None = None
    """With strata, the clusters of the whole sample, which a subpopulation keeps."""
    lonely: str = "refuse"
    """The treatment of a stratum of one cluster: "refuse", "centre" or "certainty"."""

    def take_tasks(self, indices: Ints) -> "Sample":
        """Return the sample of the tasks at `indices`."""
        design = self.design and replace(
            self.design, of_task=self.design.of_task[indices], within=self.design.within[indices]
        )
        return Sample(
            len(indices),
            None if self.weight is None else self.weight[indices],
            None if self.frequency is None else self.frequency[indices],
            self.person and self.person.with_codes(self.person.codes[indices]),
            None if self.cluster is None else self.cluster[indices],
            self.strata and self.strata.with_codes(self.strata.codes[indices]),
            design,
            self.lonely,
        )

    @cached_property
    def frequencies(self) -> Floats:
        """Each task's frequency, 1 by default."""
        return np.ones(self.size) if self.frequency is None else self.frequency

    @cached_property
    def is_included(self) -> Bools:
        """A mask of the tasks with a positive frequency and weight, which a fit includes."""
        return (
            self.frequencies > 0
            if self.weight is None
            else (self.frequencies > 0) & (self.weight > 0)
        )

    @cached_property
    def observation_count(self) -> float:
        """The sum of the frequencies of the included tasks."""
        return float(self.frequencies.sum(where=self.is_included))

    @cached_property
    def normalized_weights(self) -> Floats:
        """The sampling weights, scaled to a mean of 1 over the included tasks."""
        if self.weight is None:
            return np.ones(self.size)
        total = float((self.weight * self.frequencies).sum())
        return self.weight * (self.observation_count / total) if total else self.weight

    @cached_property
    def total_weights(self) -> Floats:
        """Each task's frequency times its normalized weight."""
        return self.normalized_weights * self.frequencies

    @cached_property
    def clusters(self) -> Clusters:
        """The independent units: those of `design`, or else the clusters of these tasks."""
        if self.design:
            return self.design
        strata = np.zeros(self.size, dtype=np.intp) if self.strata is None else self.strata.codes
        if self.cluster is None:
            return Clusters(np.arange(self.size), np.ones(self.size), self.frequencies, strata)
        of_task, ids = pd.factorize(self.cluster)
        stratum = np.zeros(len(ids), dtype=np.intp)
        stratum[of_task] = strata
        return Clusters(of_task, self.frequencies, np.ones(len(ids)), stratum)

    @cached_property
    def cluster_task_counts(self) -> Floats:
        """The number of included tasks in each cluster."""
        counts = self.frequencies * self.is_included
        return np.bincount(self.clusters.of_task, counts, len(self.clusters.copies)).astype(float)

    @property
    def is_unstratified_cluster_sample(self) -> bool:
        """Whether the data has clusters or people, in at most one stratum."""
        return self.cluster is not None and int(np.count_nonzero(self.clusters.sizes)) == 1

    @property
    def cluster_count(self) -> int:
        """The number of clusters. Empty ones count only in a design of several strata."""
        if self.is_unstratified_cluster_sample:
            return int(np.count_nonzero(self.cluster_task_counts))
        return int(self.clusters.sizes.sum())

    @property
    def has_few_clusters(self) -> bool:
        """Whether the sample needs small-sample inference."""
        return self.is_unstratified_cluster_sample and self.cluster_count <= MAX_FEW_CLUSTERS

    @property
    def degrees_of_freedom(self) -> float:
        """The number of clusters minus that of strata, or infinity if the data has neither."""
        if not self.is_grouped:
            return np.inf
        return float(self.cluster_count - np.count_nonzero(self.clusters.sizes))

    @property
    def is_grouped(self) -> bool:
        """Whether the sample has clusters or strata."""
        return self.cluster is not None or self.strata is not None
