"""The description of a scikit-learn classifier that a holdout study compares with its models."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from jaxchoice.arrays import find_tasks_with_any
from jaxchoice.data.choices import ChoiceData
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.observations import Observations
from jaxchoice.data.validation import make_missing_fault, screen_faults
from jaxchoice.errors import ChoiceError
from jaxchoice.io.columns import is_missing
from jaxchoice.models.model import Model


def is_classifier(value: object) -> bool:
    """Return whether `value` is a scikit-learn classifier, importing the package only if needed."""
    if isinstance(value, type) or not hasattr(value, "__sklearn_tags__"):
        return False
    from sklearn import base

    return bool(base.is_classifier(value))


@dataclass(frozen=True, eq=False)
class Rival:
    """A scikit-learn classifier and its features, for `holdout` and `cross_validate`.

    Parameters
    ----------
    classifier : estimator
        A scikit-learn classifier or pipeline. It is cloned for each split.
    features : sequence of str, optional
        Columns or expressions. The default is the columns that the study's models use.
    outcome : str, optional
        The outcome in a table of observations. The default is the first model's.

    Raises
    ------
    ChoiceError
        If `classifier` is not a classifier, or `features` is not a list of strings.

    Examples
    --------
    >>> rival = jc.Rival(jc.ConditionalTree(), ["ttme", "hinc"])
    >>> study = jc.holdout(rival, jc.datasets.travel_mode(), replications=2)
    >>> study.means.index.tolist()
    [('ConditionalTree', 'classifier')]
    """

    classifier: Any
    features: Sequence[str] | None = None
    _: KW_ONLY
    outcome: str | None = None

    def __post_init__(self) -> None:
        """Validate `classifier` and `features`."""
        if not is_classifier(self.classifier):
            raise ChoiceError(
                "A rival must be a scikit-learn classifier, such as RandomForestClassifier(), "
                f"not a {type(self.classifier).__name__}."
            )
        names = [""] if self.features is None else self.features
        if not isinstance(names, list | tuple) or {type(name) for name in names} != {str}:
            raise ChoiceError("`features` must be a list of column names or expressions.")

    @property
    def title(self) -> str:
        """The name of the classifier's class."""
        return type(self.classifier).__name__

    def validate_data(self, data: Any) -> Dataset:
        """Return `data` as a data set, treating a plain table as observations."""
        return data if isinstance(data, Dataset) else Observations(data)

    def resolve_defaults(self, models: Sequence[Model], data: Dataset) -> "Rival":
        """Return a copy in which an omitted `features` or `outcome` is taken from `models`."""
        used_columns = {name for model in models for name in model.list_used_columns(data)}
        features = self.features or data.columns.select_names(used_columns)
        if not features:
            raise ChoiceError(
                f"No model in the study names columns for {self.title} to use. "
                'Set its features: jc.Rival(classifier, ["cost", "income"]).'
            )
        if isinstance(data, ChoiceData):
            if self.outcome is not None:
                raise ChoiceError("ChoiceData already defines the outcome. Omit `outcome`.")
            return replace(self, features=features)
        outcome = self.outcome or (models[0].outcome_expression if models else None)
        if outcome is None or outcome in features:
            raise ChoiceError(
                f"{self.title} needs an outcome that is not one of its features: "
                'jc.Rival(classifier, ["x"], outcome="y").'
            )
        return replace(self, features=features, outcome=outcome)

    def select_complete_tasks(self, data: Dataset) -> Dataset:
        """Return the tasks of positive weight, refusing or dropping those with missing values."""
        data = data.filter_tasks(data.sample.is_included)
        faults = []
        for name in [*(self.features or ()), *filter(None, [self.outcome])]:
            values = data.evaluate_values(data.parse_expression(name))
            task_mask = find_tasks_with_any(is_missing(values) & data.cell_mask)
            faults.append(make_missing_fault(task_mask, name))
        return data.drop_tasks(screen_faults(faults, data.tasks, data.missing))
