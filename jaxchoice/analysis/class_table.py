"""A latent-class model fitted with each of several numbers of classes."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.errors import ChoiceError, NotIdentifiedError
from jaxchoice.models.mixtures.latent_class import LatentClass
from jaxchoice.models.model import Model
from jaxchoice.results.fit import Fit


def class_table(
    model: Model,
    data: Any,
    classes: int | Iterable[int] = 5,
    *,
    device: str | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Fit a latent-class model with several numbers of classes, and tabulate their criteria.

    Parameters
    ----------
    model : Model
        A `LatentClass`, whose other settings are kept, or the model to wrap in one.
    data : ChoiceData, Observations or DataFrame
        The tasks, with their outcomes.
    classes : int or iterable of int, default 5
        The numbers of classes. One integer means 1 up to that number.
    device : {"cpu", "gpu"}, optional
        Where the model is evaluated. By default the GPUs, if JAX sees any.
    seed : int, default 0
        Seeds the starting values.

    Returns
    -------
    DataFrame
        One row per number of classes. `entropy` is 1 if every person's class is certain, and 0 if
        all posteriors are uniform. A number of classes that the data cannot identify has the
        `status` "not_identified" and no figures.

    Raises
    ------
    ChoiceError
        If `classes` is empty, or the smallest model is not identified.

    Examples
    --------
    >>> table = jc.class_table(jc.Logit("gc + ttme"), jc.datasets.travel_mode(), classes=[1])
    >>> table[["k", "loglik", "bic"]].round(1)
             k  loglik    bic
    classes
    1        5  -200.0  426.7
    """
    template = model if isinstance(model, LatentClass) else LatentClass(model)
    if not isinstance(classes, Iterable):
        classes = range(1, replace(template, classes=classes).classes + 1)
    models = [replace(template, classes=class_count) for class_count in classes]
    if not models:
        raise ChoiceError("`classes` is empty. Pass the numbers of classes, such as range(1, 6).")
    rows: dict[int, dict[str, Any]] = {}
    for candidate in sorted(models, key=lambda x: x.classes):
        try:
            rows[candidate.classes] = _summarize_fit(candidate.fit(data, device=device, seed=seed))
        except NotIdentifiedError:
            if not rows:
                raise
            rows[candidate.classes] = {"status": "not_identified"}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("classes")


def _summarize_fit(fit: Fit) -> dict[str, Any]:
    """Return one row of the table."""
    from scipy.special import entr

    posteriors = fit.posteriors.to_numpy()
    class_count = posteriors.shape[1]
    mean_entropy = entr(posteriors).sum(axis=1).mean()
    return {
        "k": fit.k,
        "loglik": fit.loglik,
        **fit.criteria[["aic", "bic", "caic"]],
        **{name: value for name, value in fit.measures.items() if name != "loglik"},
        "entropy": 1 - mean_entropy / np.log(class_count) if class_count > 1 else np.nan,
        "smallest_share": fit.classes["share"].min(),
        "starts_at_best": fit.facts["starts_at_best"],
        "status": fit.status,
    }
