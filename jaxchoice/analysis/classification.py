"""Classification performance: confusion tables and ROC curves."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.analysis.checks import bind_with_outcome, get_choices, require_fit
from jaxchoice.arrays import Floats, Ints
from jaxchoice.backend.devices import limit_blas_threads
from jaxchoice.backend.objective import create_likelihood_objective
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.family import TIE_TOLERANCE
from jaxchoice.errors import ChoiceError
from jaxchoice.models.prediction import compute_probabilities
from jaxchoice.report.summary import Summary
from jaxchoice.results.fit import Fit
from jaxchoice.results.result import Result

MAX_LABELS = 200
"""Above this, curves pool all the alternatives, and tables by label are refused."""
TIE_DECIMALS = 12
"""Probabilities that agree to this many decimals are tied."""


def predict_by_label(
    bound_model: BoundModel, point: Floats, feature: str, device: str | None
) -> tuple[Floats, Floats]:
    """Return the probabilities and the choices, each (labels, tasks)."""
    outcomes, chosen = get_choices(bound_model, feature)
    if not outcomes.is_aligned and len(outcomes.labels) > MAX_LABELS:
        raise ChoiceError(f"{feature} take up to {MAX_LABELS} alternatives. Use jc.calibration.")
    objective = create_likelihood_objective(bound_model.problem, device)
    probabilities = compute_probabilities(bound_model, objective, point)
    return outcomes.to_label_order(probabilities), outcomes.to_label_order(chosen)


def iterate_one_vs_rest(
    bound_model: BoundModel, point: Floats, alternative: Hashable | None, device: str | None
) -> Iterator[tuple[Hashable, Floats, Floats, Ints]]:
    """Yield each label, its probabilities and choices, and the indices of the tasks offering it."""
    outcomes, chosen = get_choices(bound_model, "These curves")
    labels = outcomes.labels
    objective = create_likelihood_objective(bound_model.problem, device)
    probabilities = compute_probabilities(bound_model, objective, point)
    label_indices: list[int | None] = [1] if len(labels) == 2 else list(range(len(labels)))
    if alternative is not None:
        label_indices = [outcomes.get_label_index(alternative)]
    for index in label_indices if len(label_indices) <= MAX_LABELS else [None]:
        mask = outcomes.available & (True if index is None else outcomes.codes == index)
        label = "all" if index is None else labels[index]
        task_indices = np.broadcast_to(np.arange(mask.shape[1]), mask.shape)[mask]
        selected = probabilities[mask].round(TIE_DECIMALS)
        yield label, selected, chosen[mask].astype(float), task_indices


@limit_blas_threads()
def confusion(
    fit: Fit,
    data: Any,
    threshold: float | None = None,
    *,
    alternative: Hashable | None = None,
    device: str | None = None,
) -> pd.DataFrame:
    """Cross-tabulate the chosen alternative against the predicted one.

    Parameters
    ----------
    fit : Fit
        The result of `Model.fit` or `Model.with_params`.
    data : ChoiceData, Observations or DataFrame
        The tasks, with their outcomes.
    threshold : float, optional
        Predict `alternative` wherever its probability exceeds this. By default the prediction is
        the most probable alternative, and tied alternatives share the task.
    alternative : hashable, optional
        The alternative that `threshold` applies to. By default the second of two.
    device : {"cpu", "gpu"}, optional
        Where the model is evaluated. By default the GPUs, if JAX sees any.

    Returns
    -------
    DataFrame
        Weighted counts, with choices as rows and predictions as columns.

    Raises
    ------
    ChoiceError
        If the outcome is continuous, or `threshold` is not a probability.

    Examples
    --------
    >>> data = jc.datasets.travel_mode()
    >>> fit = jc.Logit("gc + ttme").fit(data)
    >>> jc.confusion(fit, data, 0.5, alternative="air").to_numpy().tolist()
    [[147.0, 5.0], [25.0, 33.0]]
    """
    require_fit(fit, "Confusion tables")
    bound_model, point = bind_with_outcome(fit, data)
    p, y = predict_by_label(bound_model, point, "Confusion tables", device)
    outcomes = get_choices(bound_model, "Confusion tables")[0]
    labels = outcomes.labels
    if threshold is None:
        if alternative is not None:
            raise ChoiceError("`alternative` is what a `threshold` applies to. Pass both.")
        is_best = p >= p.max(axis=0) * (1 - TIE_TOLERANCE)
        predicted = is_best / is_best.sum(axis=0)
    else:
        if not isinstance(threshold, int | float | np.number) or not 0 <= threshold <= 1:
            raise ChoiceError(f"threshold must be a probability, from 0 to 1, not {threshold!r}.")
        if alternative is None and len(labels) != 2:
            raise ChoiceError("With more than two alternatives, `threshold` needs `alternative`.")
        index = 1 if alternative is None else outcomes.get_label_index(alternative)
        is_positive = p[index] > threshold
        predicted = np.array([1.0 - is_positive, is_positive])
        y = np.array([1.0 - y[index], y[index]])
        labels = (labels[1 - index] if len(labels) == 2 else "other", labels[index])
    counts = (y * bound_model.data.sample.total_weights) @ predicted.T
    return pd.DataFrame(counts, pd.Index(labels, name="chosen"), pd.Index(labels, name="predicted"))


@dataclass(frozen=True, eq=False, repr=False)
class Roc(Result):
    """The result of `roc`.

    Attributes
    ----------
    areas : Series
        The area under each alternative's curve, from all its points. Ties count one half.
    table : DataFrame
        By alternative: `threshold`, `false_positive_rate` and `true_positive_rate`, thinned to
        about 2,000 points.
    """

    areas: pd.Series
    table: pd.DataFrame

    @property
    def auc(self) -> float:
        """The area under the curve; with several alternatives, the mean area."""
        return float(self.areas.mean())

    def summary(self) -> Summary:
        """Return the areas and their mean."""
        return Summary("ROC", {"Area under the curve": self.auc}, {"Areas": self.areas.to_frame()})

    def plot(self) -> Any:
        """Return a matplotlib figure of the curves."""
        from jaxchoice.report.diagnostic_plots import plot_roc

        return plot_roc(self.table, self.areas)


@limit_blas_threads()
def roc(
    fit: Fit, data: Any, *, alternative: Hashable | None = None, device: str | None = None
) -> Roc:
    """Compute each alternative's ROC curve against the rest, over the tasks that offer it.

    Parameters
    ----------
    fit : Fit
        The result of `Model.fit` or `Model.with_params`.
    data : ChoiceData, Observations or DataFrame
        The tasks, with their outcomes.
    alternative : hashable, optional
        The one alternative to evaluate. By default all, or the second of two.
    device : {"cpu", "gpu"}, optional
        Where the model is evaluated. By default the GPUs, if JAX sees any.

    Returns
    -------
    Roc

    Raises
    ------
    ChoiceError
        If the outcome is continuous, or no alternative is both chosen and rejected.

    Examples
    --------
    >>> data = jc.datasets.travel_mode()
    >>> fit = jc.Logit("gc + ttme").fit(data)
    >>> round(jc.roc(fit, data, alternative="air").auc, 3)
    0.787
    """
    require_fit(fit, "ROC curves")
    bound_model, point = bind_with_outcome(fit, data)
    weights = bound_model.data.sample.total_weights
    areas = {}
    curves = {}
    for label, p, y, task_indices in iterate_one_vs_rest(bound_model, point, alternative, device):
        areas[label], curve = _compute_roc_curve(p, y, weights[task_indices])
        if curve is not None:
            curves[label] = curve
    if not curves:
        raise ChoiceError("A ROC curve needs tasks with the outcome and tasks without it.")
    return Roc(pd.Series(areas, name="auc"), pd.concat(curves, names=["alternative", "point"]))


def _compute_roc_curve(p: Floats, y: Floats, weights: Floats) -> tuple[float, pd.DataFrame | None]:
    """Return the area and the thinned curve; NaN and None if `y` is constant."""
    order = np.argsort(-p)
    tie_ends = np.flatnonzero(np.diff(p[order], append=-1.0))
    false_positives = np.append(0.0, np.cumsum((weights * (1 - y))[order])[tie_ends])
    true_positives = np.append(0.0, np.cumsum((weights * y)[order])[tie_ends])
    if not (false_positives[-1] > 0 and true_positives[-1] > 0):
        return np.nan, None
    false_rates = false_positives / false_positives[-1]
    true_rates = true_positives / true_positives[-1]
    indices = np.flatnonzero(np.diff(np.floor((false_rates + true_rates) * 1000), prepend=-1))
    curve = {
        "threshold": np.append(np.inf, p[order[tie_ends]])[indices],
        "false_positive_rate": false_rates[indices],
        "true_positive_rate": true_rates[indices],
    }
    return float(np.trapezoid(true_rates, false_rates)), pd.DataFrame(curve)
