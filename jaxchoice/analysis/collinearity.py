"""Variance inflation factors of the design's columns."""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.analysis.checks import require_fit
from jaxchoice.arrays import Floats
from jaxchoice.backend.devices import limit_blas_threads
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.errors import ChoiceError
from jaxchoice.estimation.facts import find_constant_parameters
from jaxchoice.models.traits import get_base_state
from jaxchoice.results.fit import Fit
from jaxchoice.results.hypothesis import compute_whitener
from jaxchoice.results.inputs import convert_input


@limit_blas_threads()
def vif(fit: Fit, data: Any) -> pd.Series:
    """Compute 1 / (1 − R²) from the weighted regression of each design column on the others.

    Person-level variables are regressed on each other. So are attributes, after centering within
    tasks and, if the model has constants, by alternative.

    Parameters
    ----------
    fit : Fit
        The result of `Model.fit` or `Model.with_params`.
    data : ChoiceData, Observations or DataFrame
        The tasks, in the form that the model takes.

    Returns
    -------
    Series
        One factor per column; infinite for an exact linear dependence.

    Raises
    ------
    ChoiceError
        If the model has no linear term apart from its constants.

    Examples
    --------
    >>> data = jc.datasets.travel_mode()
    >>> fit = jc.Logit("gc + ttme").fit(data)
    >>> jc.vif(fit, data).round(3).to_dict()
    {'gc': 1.026, 'ttme': 1.026}
    """
    require_fit(fit, "Variance inflation factors")
    bound_model = fit.model.base_model.bind(
        convert_input(fit, data), get_base_state(fit.state), counted=True
    )
    problem = bound_model.problem
    kernel = problem.kernel
    constants = set(find_constant_parameters(problem))
    parameters = [
        parameter
        for parameter in problem.free_parameters
        if parameter.position < kernel.linear_count and parameter.name not in constants
    ]
    if not parameters:
        raise ChoiceError("The model has no linear term but its constants, so none to compare.")
    has_attributes = any(x.position < kernel.attribute_count for x in parameters)
    factors = _compute_attribute_vifs(bound_model, constants) if has_attributes else {}
    columns_by_slot: dict[int, dict[str, int]] = defaultdict(dict)
    for parameter in parameters:
        slot, column_index = kernel.locate_coefficient(parameter.position)
        if slot is not None:
            columns_by_slot[slot][(parameter.groups or ("",))[-1] or parameter.name] = column_index
    if columns_by_slot:
        weights = bound_model.data.sample.total_weights
        products = _compute_centered_products(problem.arrays["variables"], weights)
        for columns in columns_by_slot.values():
            indices = list(columns.values())
            factors |= zip(columns, _compute_vifs(products[np.ix_(indices, indices)]), strict=True)
    return pd.Series(factors, name="vif")


def _compute_attribute_vifs(bound_model: BoundModel, constants: set[str]) -> dict[str, float]:
    """Return the attributes' factors, with task means and the `constants` partialled out."""
    assert bound_model.outcomes is not None
    problem = bound_model.problem
    kernel = problem.kernel
    available = bound_model.outcomes.available
    weights = bound_model.data.sample.total_weights
    columns = {}
    for parameter in problem.free_parameters:
        if parameter.position < kernel.attribute_count:
            columns[parameter.name] = problem.arrays["attributes"][parameter.position]
        elif parameter.name in constants and parameter.position < kernel.linear_count:
            slot = kernel.locate_coefficient(parameter.position)[0]
            columns[parameter.name] = available * (np.arange(kernel.slot_count) == slot)[:, None]
    products = np.zeros((len(columns),) * 2)
    chunk_size = max(1, 8192 // kernel.slot_count)
    for start in range(0, len(weights), chunk_size):
        chunk = slice(start, start + chunk_size)
        values = np.array([column[:, chunk] for column in columns.values()], float)
        available_counts = available[:, chunk].sum(axis=0)
        values -= values.sum(axis=1, keepdims=True) / available_counts
        values *= available[:, chunk] * np.sqrt(weights[chunk] / available_counts)
        values = values.reshape(len(columns), -1)
        products += values @ values.T
    is_constant = np.array([name in constants for name in columns])
    whitener = compute_whitener(products[np.ix_(is_constant, is_constant)])
    explained = products[np.ix_(~is_constant, is_constant)] @ whitener
    factors = _compute_vifs(products[np.ix_(~is_constant, ~is_constant)] - explained @ explained.T)
    return dict(zip((name for name in columns if name not in constants), factors, strict=True))


def _compute_centered_products(columns: Any, weights: Floats) -> Floats:
    """Return the weighted cross-products of `columns` (K, tasks) about their means."""
    # Subtracting the first task's values avoids cancellation when the means are large.
    origin = np.array([column[0] for column in columns], float)[:, None]
    products = np.zeros((len(columns),) * 2)
    sums = np.zeros(len(columns))
    chunk_size = 4096
    for start in range(0, len(weights), chunk_size):
        chunk = slice(start, start + chunk_size)
        roots = np.sqrt(weights[chunk])
        values = (np.array([column[chunk] for column in columns], float) - origin) * roots
        products += values @ values.T
        sums += values @ roots
    return np.asarray(products - np.outer(sums, sums) / weights.sum())


def _compute_vifs(products: Floats) -> Floats:
    """Return the diagonal of the inverse correlation matrix; infinite for an exact dependence."""
    scale = np.sqrt(np.diagonal(products).clip(1e-300))
    eigenvalues, eigenvectors = np.linalg.eigh(products / scale / scale[:, None])
    factors = eigenvectors**2 @ (1 / eigenvalues.clip(1e-15))
    return np.where(factors > 1e12, np.inf, factors)
