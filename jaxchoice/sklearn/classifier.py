"""A choice model as a scikit-learn classifier, for pipelines, searches and ensembles."""

# scikit-learn names the feature matrix `X`.
# ruff: noqa: N803, N806

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.arrays import AnyArray, Floats, Ints
from jaxchoice.data.choices import ChoiceData
from jaxchoice.errors import ChoiceError, require_extra, warn
from jaxchoice.io.columns import to_key
from jaxchoice.models.choice.logit import Logit
from jaxchoice.models.model import Model
from jaxchoice.models.penalties import Ridge
from jaxchoice.optimize.objectives import ObjectiveSpec, Penalty
from jaxchoice.results.fit import Fit

with require_extra("ml", "ChoiceClassifier"):
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

CHOICE_COLUMN = "__choice__"
WEIGHT_COLUMN = "__weight__"
FALLBACK_PENALTY = Ridge(1e-4)


class ChoiceClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn classifier that fits a choice model to wide data.

    `X` has one row per task, as for `ChoiceData.from_wide`, and `y` holds the chosen labels. The
    columns of an array are named x0, x1 and so on.

    Parameters
    ----------
    model : Model, optional
        A model of choice among alternatives. The default is a multinomial logit on every column;
        if that has no unique maximum, it is fitted with `Ridge(1e-4)` and a warning.
    attributes, available : optional
        The columns of each attribute and of availability, as for `ChoiceData.from_wide`.
    objective, penalty, device, seed : optional
        As for `Model.fit`.

    Attributes
    ----------
    fit_ : Fit
        The fitted model.
    classes_ : ndarray
        The sorted labels, in the order of the columns of `predict_proba`.

    Examples
    --------
    >>> chosen = jc.datasets.travel_mode().frame.query("choice == 1")
    >>> classifier = jc.ChoiceClassifier().fit(chosen[["hinc", "psize"]], chosen["mode"])
    >>> classifier.classes_.tolist()
    ['air', 'bus', 'car', 'train']
    """

    def __init__(
        self,
        model: Model | None = None,
        *,
        attributes: Mapping[str, Any] | None = None,
        available: Any = None,
        objective: str | ObjectiveSpec = "likelihood",
        penalty: Penalty | None = None,
        device: str | None = None,
        seed: int = 0,
    ) -> None:
        """Store the parameters without validating them, as scikit-learn requires."""
        self.model = model
        self.attributes = attributes
        self.available = available
        self.objective = objective
        self.penalty = penalty
        self.device = device
        self.seed = seed

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "ChoiceClassifier":
        """Fit the model.

        Parameters
        ----------
        X : array or DataFrame of shape (tasks, features)
            The variables of each task.
        y : array of shape (tasks,)
            The chosen labels.
        sample_weight : array of shape (tasks,), optional
            Sampling weights.

        Returns
        -------
        ChoiceClassifier
            This classifier.

        Raises
        ------
        ChoiceError
            If a label is missing, there is only one class, or the model cannot be fitted.
        """
        self._validate_parameters()
        if y is None:
            raise ChoiceError("ChoiceClassifier requires y to be passed, but the target y is None.")
        frame = self._build_frame(X, reset=True)
        self.classes_, class_indices = _encode_labels(y, len(frame))
        model = self.model or Logit("0 | " + " + ".join(f"`{name}`" for name in frame.columns))
        frame[CHOICE_COLUMN] = pd.Categorical.from_codes(class_indices, self.classes_)
        weight = None
        if sample_weight is not None:
            weight = WEIGHT_COLUMN
            frame[weight] = _validate_weights(sample_weight, len(frame))
            class_indices = class_indices[frame[weight].to_numpy() != 0]
        if len(np.unique(class_indices)) < 2:
            raise ChoiceError("y has one class among the rows of nonzero weight. Give two or more.")
        self.fit_ = self._fit_model(model, self._build_data(frame, CHOICE_COLUMN, weight))
        return self

    def _validate_parameters(self) -> None:
        """Raise if `model` is not a choice model, or is needed and absent."""
        is_choice_model = isinstance(self.model, Model) and self.model.has_alternatives
        if self.model is not None and not is_choice_model:
            raise ChoiceError(
                "`model` must be a model of choice among alternatives, such as jc.Logit(...). "
                "Omit it for a logit on every column, with two or more classes."
            )
        if self.model is None and (self.attributes or self.available):
            raise ChoiceError("`attributes` and `available` need a `model` that uses them.")

    def _fit_model(self, model: Model, data: ChoiceData) -> Fit:
        """Fit `model`; the default one with a penalty if it has no unique maximum."""
        options: dict[str, Any] = {"device": self.device, "seed": self.seed}
        try:
            return model.fit(data, self.objective, self.penalty, **options)
        except ChoiceError:
            if self.model is not None or self.penalty is not None:
                raise
        # An error that a penalty does not resolve is raised again here.
        fit = model.fit(data, self.objective, FALLBACK_PENALTY, **options)
        warn(
            "The classes are separable or the columns of X are collinear, so the likelihood has no "
            f"unique maximum. The fit uses penalty=jc.{FALLBACK_PENALTY!r}; set `penalty` to "
            "choose another."
        )
        return fit

    def _build_frame(self, X: Any, *, reset: bool) -> pd.DataFrame:
        """Validate `X` and convert it to a frame; with `reset`, record its feature names."""
        X = validate_data(self, X, reset=reset, skip_check_array=hasattr(X, "columns"))
        names = getattr(self, "feature_names_in_", [f"x{index}" for index in range(X.shape[1])])
        frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(np.asarray(X)).infer_objects()
        return frame.set_axis(names, axis=1).reset_index(drop=True)

    def _build_data(
        self, frame: pd.DataFrame, choice: str | None = None, weight: str | None = None
    ) -> ChoiceData:
        """Convert `frame` to choice data whose alternatives are the classes."""
        return ChoiceData.from_wide(
            frame,
            alternatives=self.classes_.tolist(),
            attributes=self.attributes,
            available=self.available,
            choice=choice,
            weight=weight,
        )

    def predict_proba(self, X: Any) -> Floats:
        """Return the choice probabilities (tasks, classes), in the order of `classes_`."""
        check_is_fitted(self)
        data = self._build_data(self._build_frame(X, reset=False))
        table = self.fit_.predict(data, device=self.device).rename(columns=to_key)
        table = table.reindex(columns=map(to_key, self.classes_), fill_value=0.0)
        return np.asarray(table, dtype=float)

    def predict(self, X: Any) -> AnyArray:
        """Return the most probable label of each task."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[class_indices])


def _encode_labels(y: Any, row_count: int) -> tuple[AnyArray, Ints]:
    """Return the sorted distinct labels of `y`, and each row's index among them."""
    y = y if isinstance(y, pd.Series) else np.asarray(y)
    if y.shape == (row_count, 1):
        y = column_or_1d(y, warn=True)
    if y.shape != (row_count,):
        raise ChoiceError(f"y must hold one label for each of the {row_count:,} rows of X.")
    codes, labels = pd.factorize(y)
    if (codes < 0).any():
        raise ChoiceError(f"y is missing in row {codes.argmin():,}. Remove such rows.")
    classes, class_indices = np.unique(np.asarray(labels), return_inverse=True)
    if classes.dtype.kind == "f":
        check_classification_targets(y)
    return classes, class_indices[codes]


def _validate_weights(sample_weight: Any, row_count: int) -> AnyArray:
    """Return `sample_weight` as an array, refusing a wrong shape or all zeros."""
    weights = np.asarray(sample_weight)
    if weights.shape not in ((), (row_count,)):
        raise ChoiceError(
            f"`sample_weight` has shape {weights.shape}. Give one for each of the {row_count:,} "
            "rows of X."
        )
    if not weights.any():
        raise ChoiceError("Every `sample_weight` is zero. Give some rows a positive weight.")
    return weights
