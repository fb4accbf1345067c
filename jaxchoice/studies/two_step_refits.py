"""The job that repeats both stages of a control function in each replication."""

from dataclasses import dataclass, replace

import numpy as np

from jaxchoice.errors import NotIdentifiedError
from jaxchoice.execution.jobs import Records, concatenate_records
from jaxchoice.optimize.solution import NOT_IDENTIFIED
from jaxchoice.studies.rebinding import refit_first_stages
from jaxchoice.studies.replications import Refits
from jaxchoice.studies.resampling import Reweighted


@dataclass(frozen=True, eq=False)
class TwoStepRefits:
    """Runs `refits` one replication at a time, because each has its own residuals."""

    refits: Refits

    @property
    def max_batch_size(self) -> int:
        """The batch size of `refits`."""
        return self.refits.max_batch_size

    def __call__(self, replications: range, capacity: int) -> Records:
        """Return the records of `Refits`."""
        return concatenate_records([self._fit_replication(x) for x in replications])

    def _fit_replication(self, replication: int) -> Records:
        """Fit both stages. A collinear first stage makes the replication not identified."""
        scheme = self.refits.scheme
        full_sample = self.refits.full_sample
        counts = scheme.compute_counts(replication)[0].astype(float)
        sample = full_sample.bound_model.data.sample
        is_weights = isinstance(scheme, Reweighted)
        sample = replace(sample, weight=counts) if is_weights else replace(sample, frequency=counts)
        replications = range(replication, replication + 1)
        try:
            refitted = refit_first_stages(full_sample, sample)
        except NotIdentifiedError:
            records = self.refits(replications, 1)
            missing = {name: np.full(x.shape, np.nan) for name, x in records.items()}
            return missing | {"status": np.full_like(records["status"], NOT_IDENTIFIED)}
        return replace(self.refits, full_sample=refitted)(replications, 1)
