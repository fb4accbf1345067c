"""The job that trains and scores a scikit-learn classifier on a holdout study's splits."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.arrays import AnyArray, Floats
from jaxchoice.core.family import TIE_TOLERANCE
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.sample import Sample
from jaxchoice.errors import ChoiceError
from jaxchoice.execution.jobs import Records
from jaxchoice.execution.provenance import list_sample_arrays
from jaxchoice.optimize.solution import CONVERGED
from jaxchoice.sklearn.encoding import EncodedData, encode_data
from jaxchoice.sklearn.rivals import Rival
from jaxchoice.studies.resampling import Scheme, derive_seed


@dataclass(frozen=True, eq=False)
class RivalRefits:
    """Trains a clone of the classifier on each split."""

    classifier: Any
    data: EncodedData
    weights: Floats | None
    """The sampling weights, or None if they are all equal."""
    weight_keyword: str | None
    """The keyword by which the classifier's `fit` takes `weights`."""
    scheme: Scheme
    seed: int
    max_batch_size: int = 16

    @classmethod
    def create(cls, rival: Rival, tasks: Dataset, scheme: Scheme, seed: int) -> "RivalRefits":
        """Encode `tasks` for `rival`, and return its job."""
        data = encode_data(rival, tasks)
        weights = tasks.sample.normalized_weights
        if not np.ptp(weights):
            return cls(rival.classifier, data, None, None, scheme, seed)
        keyword = _find_weight_keyword(rival.classifier)
        return cls(rival.classifier, data, weights, keyword, scheme, seed)

    def list_identity_arrays(self, sample: Sample) -> list[AnyArray]:
        """Return the arrays whose digest identifies this job's data in a checkpoint."""
        data = self.data
        arrays = [
            pd.util.hash_pandas_object(data.features).to_numpy(),
            data.class_indices,
            data.available,
            sample.normalized_weights,
            sample.frequencies,
            *list_sample_arrays(sample),
        ]
        if _depends_on_labels(self.classifier, data.targets):
            arrays.append(data.targets.astype(str))
        if self.weights is not None:
            arrays.append(np.array("weights of mean 1 over the training tasks"))
        return arrays

    def __call__(self, replications: range, capacity: int) -> Records:
        """Return `status` and the training and test measures, each (R, 1)."""
        table = pd.DataFrame([self._score_split(replication) for replication in replications])
        records = {name: column.to_numpy()[:, None] for name, column in table.items()}
        return records | {"status": np.full((len(table), 1), CONVERGED)}

    def _score_split(self, replication: int) -> dict[str, float]:
        """Train on one split, and return the measures of its training and test tasks."""
        train_counts, test_counts = self.scheme.compute_counts(replication)
        classifier = self._train_classifier(replication, train_counts)
        task_measures = self._compute_task_measures(self._predict_probabilities(classifier))
        record = {}
        for sample, counts in {"train": train_counts, "test": test_counts}.items():
            task_mask = counts > 0
            weights = counts[task_mask] * (1.0 if self.weights is None else self.weights[task_mask])
            for name, values in task_measures.items():
                total = float(weights @ values[task_mask])
                record[f"{sample}_{name}"] = total if name == "loglik" else total / weights.sum()
        return record

    def _train_classifier(self, replication: int, counts: AnyArray) -> Any:
        """Fit a clone, with each unset `random_state` derived from the seed and replication."""
        from sklearn.base import clone

        classifier = clone(self.classifier)
        unset_names = [
            name
            for name, value in classifier.get_params().items()
            if value is None and name.endswith("random_state")
        ]
        classifier.set_params(**dict.fromkeys(unset_names, derive_seed(self.seed, replication)))
        rows = np.repeat(np.arange(len(counts)), counts.astype(np.intp))
        keywords = {}
        if self.weights is not None:  # Their scale sets the strength of a classifier's penalty.
            keywords[str(self.weight_keyword)] = self.weights[rows] / self.weights[rows].mean()
        targets = self.data.targets[self.data.class_indices[rows]]
        return classifier.fit(self.data.features.iloc[rows], targets, **keywords)

    def _predict_probabilities(self, classifier: Any) -> Floats:
        """Return (tasks, classes), normalized over the available classes; uniform if all are 0."""
        available = self.data.available.T
        features = self.data.features
        values = np.zeros(available.shape)
        find_indices = pd.Index(self.data.targets).get_indexer
        if hasattr(classifier, "predict_proba"):
            values[:, find_indices(classifier.classes_)] = classifier.predict_proba(features)
        else:
            values[np.arange(len(values)), find_indices(classifier.predict(features))] = 1.0
        values *= available
        values += available * (values.sum(axis=1, keepdims=True) == 0)
        return np.asarray(values / values.sum(axis=1, keepdims=True))

    def _compute_task_measures(self, probabilities: Floats) -> dict[str, Floats]:
        """Return each task's log-likelihood, hit rate and accuracy, with ties split equally."""
        chosen_cells = (np.arange(len(probabilities)), self.data.class_indices)
        is_top = probabilities >= probabilities.max(axis=1, keepdims=True) * (1 - TIE_TOLERANCE)
        hit_rate = probabilities[chosen_cells]
        accuracy = is_top[chosen_cells] / is_top.sum(axis=1)
        with np.errstate(divide="ignore"):
            return {"loglik": np.log(hit_rate), "hit_rate": hit_rate, "accuracy": accuracy}


def _depends_on_labels(classifier: Any, targets: AnyArray) -> bool:
    """Return whether training on `targets` can differ from training on their indices."""
    if targets.tolist() == list(range(len(targets))):
        return False
    has_class_parameter = any(
        isinstance(value, Mapping) or (name.endswith("constant") and value is not None)
        for name, value in classifier.get_params().items()
    )
    return has_class_parameter or not pd.Index(targets).is_monotonic_increasing


def _find_weight_keyword(classifier: Any) -> str:
    """Return the keyword of `fit` that passes sample weights to the final estimator."""
    from sklearn.utils.validation import has_fit_parameter

    if hasattr(classifier, "steps"):
        step_name, final_step = classifier.steps[-1]
        return f"{step_name}__{_find_weight_keyword(final_step)}"
    if hasattr(classifier, "refit"):  # A parameter search forwards its keywords.
        return _find_weight_keyword(classifier.estimator)
    if not has_fit_parameter(classifier, "sample_weight"):
        raise ChoiceError(
            f"{type(classifier).__name__} takes no weights, and the data has them. "
            "Use another classifier, or data without `weight`."
        )
    return "sample_weight"
