"""The job that fits a model estimated by MCMC on a holdout study's splits, one at a time."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd

from jaxchoice.arrays import AnyArray
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.data.dataset import Dataset
from jaxchoice.design.learned import remove_transforms
from jaxchoice.design.transforms import allow_extrapolation
from jaxchoice.errors import NotIdentifiedError
from jaxchoice.estimation.mcmc.sampling import require_panel, sample_posterior
from jaxchoice.execution.jobs import Records
from jaxchoice.models.mixtures.hierarchical import HierarchicalBayes
from jaxchoice.models.model import Model
from jaxchoice.optimize.solution import NOT_IDENTIFIED, STATUS_NAMES
from jaxchoice.studies.rebinding import replace_frequencies
from jaxchoice.studies.resampling import derive_seed
from jaxchoice.studies.splits import Splits


@dataclass(frozen=True, eq=False)
class PosteriorRefits:
    """Runs new chains on each split's training tasks, with the prior that those tasks define."""

    model: HierarchicalBayes
    bound_model: BoundModel
    splits: Splits
    seed: int
    device: str | None
    max_batch_size: int = 1

    @classmethod
    def create(
        cls, model: Model, tasks: Dataset, splits: Splits, seed: int, device: str | None
    ) -> "PosteriorRefits":
        """Bind `model` to `tasks`, and return its job."""
        bound_model = model.bind(tasks, counted=True)
        require_panel(bound_model)
        without_marginal = replace(cast(HierarchicalBayes, model), marginal=False)
        return cls(without_marginal, bound_model, splits, seed, device)

    def __call__(self, replications: range, capacity: int) -> Records:
        """Return `status` and the training and test measures, each (R, 1)."""
        with allow_extrapolation():
            table = pd.DataFrame([self._fit_split(replication) for replication in replications])
        return {name: column.to_numpy()[:, None] for name, column in table.items()}

    def _fit_split(self, replication: int) -> dict[str, float]:
        """Sample the posterior of one split, and return its status and measures."""
        counts = self.splits.scheme.compute_counts(replication)
        train, test = (replace_frequencies(self.bound_model.data, x) for x in counts)
        seed = derive_seed(self.seed, replication)
        state = remove_transforms(self.bound_model.state)
        bound_model = self.model.bind(train, state, counted=True)
        is_discrete = bound_model.problem.kernel.family.is_discrete
        measures = ["hit_rate", "accuracy"] if is_discrete else ["rmse"]
        conditional_measures = measures if is_discrete and self.splits.within_people else []
        names = [f"{sample}_{x}" for sample in ("train", "test") for x in ("loglik", *measures)]
        names += [f"test_conditional_{name}" for name in conditional_measures]
        record = dict.fromkeys(names, np.nan)
        try:
            fit = sample_posterior(self.model, bound_model, self.device, seed)
        except NotIdentifiedError:
            return record | {"status": NOT_IDENTIFIED}
        scores = {"train": fit.measures, "test": fit.score(test, device=self.device)}
        if conditional_measures:
            conditional = scores["test"]
            if np.intersect1d(_get_person_codes(train), _get_person_codes(test)).size:
                conditional = fit.score(test, given=train, device=self.device)
            scores["test_conditional"] = {name: conditional[name] for name in conditional_measures}
        for sample, values in scores.items():
            record |= {f"{sample}_{name}": value for name, value in values.items()}
        return record | {"status": STATUS_NAMES.tolist().index(fit.status)}


def _get_person_codes(data: Dataset) -> AnyArray:
    """Return the person of each task that has a positive weight."""
    assert data.sample.person is not None
    return data.sample.person.codes[data.sample.is_included]
