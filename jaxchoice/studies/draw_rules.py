"""How each random scheme draws the counts of one replication, in NumPy or in a compiled program.

A rule takes the replication, a function that creates its random streams, a layout of arrays that
describe the clusters, the number of copies and any settings. It returns each copy's training count.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from jaxchoice.studies.generators import Stream, Values, count_occurrences

CreateStream: TypeAlias = Callable[..., Stream]
Layout: TypeAlias = Mapping[str, Values]


@dataclass(frozen=True)
class DrawRule:
    """A function of this module with its static settings. It keys a compiled program."""

    function: Callable[..., Values]
    copy_count: int
    settings: tuple[Hashable, ...] = ()
    needs_sort: bool = False

    def __call__(self, replication: Values, create_stream: CreateStream, layout: Layout) -> Values:
        """Return the counts (copies,) of `replication`."""
        return self.function(replication, create_stream, layout, self.copy_count, *self.settings)


def draw_resample(replication: Values, create_stream: CreateStream, _: Layout, size: int) -> Values:
    """Return how often each of `size` copies is drawn in that many draws."""
    return create_stream(replication).draw_multinomial(size)


def draw_stratified_resample(
    replication: Values, create_stream: CreateStream, layout: Layout, size: int
) -> Values:
    """Return how often each copy is drawn from its stratum, times the stratum's factor."""
    stream = create_stream(replication)
    indices = layout["offsets"] + stream.draw_integers(layout["sizes"], len(layout["sizes"]))
    counts = count_occurrences(layout["order"][indices], size) * layout["factors"]
    if singleton_count := len(layout["singletons"]):  # Each count changes from 1 to 0 or 2.
        changes = 2 * stream.draw_integers(2, singleton_count) - 1
        counts = counts + count_occurrences(layout["singletons"], size, changes)
    return counts


def draw_dirichlet(
    replication: Values, create_stream: CreateStream, _: Layout, size: int
) -> Values:
    """Return `size` positive weights with mean 1."""
    return create_stream(replication).draw_dirichlet(size)


def shuffle_copies(stream: Stream, layout: Layout, size: int) -> Values:
    """Return a random permutation of `size` copies in which each stratum is contiguous."""
    order = stream.draw_permutation(size)
    if "strata" not in layout:
        return order
    stratum_ranks = stream.draw_permutation(len(layout["stratum_sizes"]))
    return order[stream.namespace.argsort(stratum_ranks[layout["strata"][order]], stable=True)]


def draw_split(
    replication: Values, create_stream: CreateStream, layout: Layout, size: int, test_count: int
) -> Values:
    """Return 0 for `test_count` of the `size` copies, and 1 for the others."""
    stream = create_stream(replication, 1)
    if "strata" not in layout:
        return stream.draw_complement(size, test_count)
    # A systematic sample with a random start gives every cluster the same probability.
    numerators = stream.namespace.arange(test_count) * size + stream.draw_integers(size, 1)
    order = shuffle_copies(create_stream(replication), layout, size)
    return (count_occurrences(order[numerators // test_count], size) == 0).astype(np.uint8)


def draw_split_within(
    replication: Values, create_stream: CreateStream, layout: Layout, size: int
) -> Values:
    """Return 0 for the first tasks of each person in a given or random order, and else 1."""
    stream = create_stream(replication)
    order = layout["order"] if "order" in layout else shuffle_copies(stream, layout, size)
    if "strata" in layout:
        order = order[stream.namespace.argsort(layout["strata"][order], stable=True)]
    return count_occurrences(order, size, layout["is_training"]).astype(np.uint8)


def draw_fold(
    replication: Values, create_stream: CreateStream, layout: Layout, size: int, fold_count: int
) -> Values:
    """Return 0 for a copy in the replication's fold, and 1 otherwise."""
    stream = create_stream(replication // fold_count)
    is_training = stream.namespace.arange(size) % fold_count != replication % fold_count
    order = shuffle_copies(stream, layout, size)
    return count_occurrences(order, size, is_training).astype(np.uint8)


def map_to_tasks(copy_counts: Values, layout: Layout) -> tuple[Values, Values]:
    """Return each task's training count and test count. `layout` omits trivial mappings."""

    def convert_counts(counts: Values) -> Values:
        """Convert counts (copies,) to counts (tasks,)."""
        if "cluster_of_copy" in layout:
            counts = count_occurrences(layout["cluster_of_copy"], len(layout["copies"]), counts)
        if "cluster_of_task" in layout:
            counts = counts.take(layout["cluster_of_task"])
        return counts * layout["task_frequencies"] if "task_frequencies" in layout else counts

    train_counts = convert_counts(copy_counts)
    if not layout.keys() & {"cluster_of_copy", "task_frequencies"}:  # This avoids a second gather.
        return train_counts, (train_counts == 0).astype(np.uint8)
    return train_counts, convert_counts((copy_counts == 0).astype(np.uint8))
