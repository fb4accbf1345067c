"""The job that fits an optimized model on a holdout study's splits."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from jaxchoice.arrays import AnyArray
from jaxchoice.design.learned import find_learned_transforms
from jaxchoice.errors import ChoiceError
from jaxchoice.execution.jobs import Records, concatenate_records
from jaxchoice.optimize.solution import SEPARATED
from jaxchoice.studies.rebinding import ReducedSample, drop_absent_levels, rebind_for_split
from jaxchoice.studies.replications import Refits


@dataclass(frozen=True, eq=False)
class SplitRefits:
    """Runs `refits` as one batch, except for the splits that must be bound separately.

    Those are all splits if the model has learned transforms or `needs_training_starts`, and any
    split whose training tasks lack a level of an ordered outcome.
    """

    refits: Refits

    @property
    def max_batch_size(self) -> int:
        """The batch size of `refits`."""
        return self.refits.max_batch_size

    @property
    def needs_training_starts(self) -> bool:
        """Whether a fit can depend on starting values that are computed from the outcomes.

        A user's solver may stop anywhere. Otherwise only a non-concave model of levels qualifies:
        a choice model's constants start at 0, and other models compute starts for each row.
        """
        full_sample = self.refits.full_sample
        kernel = full_sample.bound_model.problem.kernel
        return full_sample.solver is not None or (
            kernel.family.is_discrete
            and not kernel.is_concave
            and not full_sample.model.has_alternatives
            and not full_sample.model.is_mixture
        )

    def __call__(self, replications: range, capacity: int) -> Records:
        """Return `status` and the training and test measures, each (R, objectives)."""
        state = self.refits.full_sample.bound_model.state
        if self.needs_training_starts or find_learned_transforms(state):
            return concatenate_records([self._fit_rebound_split(x) for x in replications])
        return _fit_splits(self.refits, replications, capacity)

    def _fit_rebound_split(self, replication: int) -> Records:
        """Fit one split with the transforms and starting values of its training tasks."""
        train_counts = self.refits.scheme.compute_counts(replication)[0]
        full_sample = rebind_for_split(self.refits.full_sample, train_counts)
        refits = replace(self.refits, full_sample=full_sample, warm_start=False)
        return _fit_splits(refits, range(replication, replication + 1), 1)


def _fit_splits(refits: Refits, replications: range, capacity: int) -> Records:
    """Fit a batch, and refit each split that failed because it lacks an outcome level."""
    records = refits(replications, capacity)
    for row in np.flatnonzero((records["status"] > SEPARATED).any(axis=1)):
        counts = refits.scheme.compute_counts(replications[row])
        reduced = drop_absent_levels(refits.full_sample, *counts)
        if reduced is not None:
            with suppress(ChoiceError):  # If this fit fails too, the batch's records are kept.
                for name, values in _fit_reduced_sample(refits, reduced, counts).items():
                    records[name][row] = values[0]
    return records


def _fit_reduced_sample(
    refits: Refits, reduced: ReducedSample, counts: tuple[AnyArray, AnyArray]
) -> Records:
    """Fit on the remaining levels, and score the test tasks of other levels as probability 0."""
    refits = replace(refits, full_sample=reduced.full_sample, warm_start=False)
    records = refits.fit_counts([x[None, reduced.task_mask] for x in counts], 1)
    for name in records:
        if name.startswith("test_"):
            records[name] = np.nan_to_num(records[name]) * reduced.test_share
    records["test_loglik"][:] = -np.inf
    records["train_loglik"] *= reduced.weight_factor
    records["status"] = np.maximum(records["status"], SEPARATED)
    return records
