"""Calibration of a fit's alternative-specific constants to known market shares."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.analysis.checks import bind_full_choice_sets, bind_utility, require_calibrated
from jaxchoice.analysis.enumeration import Enumeration
from jaxchoice.arrays import Floats
from jaxchoice.backend.objective import create_likelihood_objective
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.data.choices import ChoiceData
from jaxchoice.data.dataset import Dataset
from jaxchoice.design.copies import find_original_codes
from jaxchoice.errors import ChoiceError, format_list
from jaxchoice.io.columns import to_key
from jaxchoice.models.prediction import compute_probabilities
from jaxchoice.models.traits import get_base_state
from jaxchoice.results.covariance import Covariance
from jaxchoice.results.derived import select_covariance_matrix
from jaxchoice.results.fit import Fit
from jaxchoice.results.inputs import convert_input
from jaxchoice.results.new_alternative import copy_state
from jaxchoice.results.parameter_roles import strip_class_suffix

LOG_SHARE_TOLERANCE = 1e-9
_INHERITED_FACTS = ("data", "sample_columns", "ranges", "terms", "roles", "null_values", "bounds")


def calibrate(
    fit: Fit,
    data: Any,
    shares: Mapping[Hashable, float] | pd.Series,
    *,
    device: str | None = None,
) -> Fit:
    """Shift the constants until the weighted mean probabilities on `data` equal `shares`.

    Parameters
    ----------
    fit : Fit
        A choice model with a free constant for every alternative but one. A latent-class model's
        constants shift equally in all classes.
    data : ChoiceData, table, path or list of dict
        The tasks that represent the market.
    shares : mapping or Series
        The target share by alternative. The shares must be positive and sum to 1.
    device : {"cpu", "gpu"}, optional
        Where the model is evaluated. By default the GPUs, if JAX sees any.

    Returns
    -------
    Fit
        Its covariance is the fit's, propagated through the calibration with `shares` taken as
        exact. An alternative from `Fit.add_alternative` that `data` offers gains its own constant.

    Raises
    ------
    ChoiceError
        If constants are missing, or availability makes the shares unattainable.

    Examples
    --------
    >>> data = jc.datasets.travel_mode()
    >>> fit = jc.Logit("gc + ttme").fit(data)
    >>> target = {"air": 0.14, "bus": 0.09, "car": 0.64, "train": 0.13}
    >>> jc.calibrate(fit, data, target).predict(data).mean().round(2).to_dict()
    {'air': 0.14, 'bus': 0.09, 'car': 0.64, 'train': 0.13}
    """
    require_calibrated(fit, "Calibrated shares")
    data = convert_input(fit, data, with_outcome=False)
    fit = _add_copy_constants(fit, data)
    constants = _find_constants(bind_utility(fit, data, "Calibrated shares"))
    bound_model, point = bind_full_choice_sets(fit, data)
    tasks = bound_model.data
    assert isinstance(tasks, ChoiceData)
    if diverged := fit.params.index[~np.isfinite(fit.params)].tolist():
        raise ChoiceError(f"{format_list(diverged)} diverged. Fix it at a value, and refit.")
    target = _parse_target_shares(shares, tasks)
    is_offered = target > 0
    names = [parameter.name for parameter in bound_model.problem.free_parameters]
    labels = list(compress(tasks.alternatives, is_offered))
    shift_matrix = _build_shift_matrix(constants, names, labels)
    is_shifted = shift_matrix.any(axis=1)
    objective = create_likelihood_objective(bound_model.problem, device)
    weights = tasks.sample.total_weights / tasks.sample.total_weights.sum()

    def compute_residuals(shifts: Floats) -> Floats:
        """Return the log ratios of predicted to target shares, relative to the reference."""
        shifted_point = point + shifts @ shift_matrix[is_shifted]
        probabilities = compute_probabilities(bound_model, objective, shifted_point)
        predicted = tasks.sum_by_alternative(probabilities * weights)[is_offered]
        log_ratios = np.log(np.maximum(predicted, 1e-300) / target[is_offered])
        return np.asarray(log_ratios[is_shifted] - log_ratios[~is_shifted])

    shifts = _solve_shifts(compute_residuals, int(is_shifted.sum()))
    directions = shift_matrix[is_shifted]
    changes = pd.Series(shifts @ directions, names)
    table = fit.parameters.copy()
    for column in ("estimate", "point"):
        table[column] += changes.reindex(table.index, fill_value=0.0)
    uncertainty = None
    if fit.uncertainty is not None:
        enumeration = Enumeration(bound_model, "probability", None, device)
        jacobian = enumeration.compute_means(point + changes.to_numpy()).gradients[0]
        jacobian = jacobian[is_offered][is_shifted]
        # By the implicit function theorem, the shifts cancel any change in the predicted shares.
        response = directions.T @ np.linalg.solve(jacobian @ directions.T, jacobian)
        frame = pd.DataFrame(response, names, names).reindex(index=fit.free, columns=fit.free)
        uncertainty = _transform_covariance(
            fit, np.eye(len(fit.free)) - frame.fillna(0.0).to_numpy()
        )
    facts: Any = {"data": dict(tasks.layout)}
    facts |= {key: value for key, value in fit.facts.items() if key in _INHERITED_FACTS}
    return Fit(
        model=fit.model,
        state=bound_model.state,
        parameters=table,
        status="given",
        facts=facts,
        uncertainty=uncertainty,
    )


def _transform_covariance(fit: Fit, jacobian: Floats) -> Covariance:
    """Return the covariance of new parameters whose derivatives by the fit's are `jacobian`."""
    covariance = fit.uncertainty
    assert covariance is not None
    return Covariance(
        covariance.kind,
        jacobian @ select_covariance_matrix(fit, jacobian) @ jacobian.T,
        jacobian @ covariance.bread @ jacobian.T,
        covariance.degrees,
        covariance.clusters,
        has_few_clusters=covariance.has_few_clusters,
    )


def _add_copy_constants(fit: Fit, data: Dataset) -> Fit:
    """Give each added alternative that `data` offers a constant of 0, without variance."""
    fitted_state = get_base_state(fit.state)
    labels = [
        label
        for label in fitted_state.get("copies", ())
        if isinstance(data, ChoiceData) and data.has_alternative(label)
        if label not in fitted_state.get("calibrated_copies", ())
    ]
    if not labels:
        return fit
    state, base_state = copy_state(fit)
    base_state.setdefault("calibrated_copies", []).extend(labels)
    names = pd.Index(fit.model.bind(data, state).parameter_names)
    defaults = {"estimate": 0.0, "point": 0.0, "direction": 0.0, "fixed": False, "held": False}
    added = pd.DataFrame(defaults, names.difference(fit.parameters.index))
    table = pd.concat([fit.parameters, added])
    table = table.loc[names.intersection(table.index, sort=False)]
    embedding = np.equal.outer(table.index[~table["fixed"]].to_numpy(), fit.free.to_numpy())
    uncertainty = fit.uncertainty and _transform_covariance(fit, embedding.astype(float))
    return replace(fit, state=state, parameters=table, uncertainty=uncertainty, draws=None)


def _solve_shifts(compute_residuals: Callable[[Floats], Floats], shift_count: int) -> Floats:
    """Find a root by Powell's hybrid method."""
    from scipy.optimize import root

    # For a logit on identical tasks the Jacobian is exactly the identity.
    result = root(
        compute_residuals,
        np.zeros(shift_count),
        jac=lambda _: np.eye(shift_count),
        options={"xtol": 1e-13, "maxfev": 200},
    )
    if not abs(result.fun).max() < LOG_SHARE_TOLERANCE:
        options = {"xtol": 1e-13, "maxfev": 30 * shift_count + 200}
        result = root(compute_residuals, result.x, options=options)
    if not abs(result.fun).max() < LOG_SHARE_TOLERANCE:
        raise ChoiceError(
            "No constants give these shares. Check them against availability: alternatives "
            "cannot together have more than the share of tasks that offer one of them."
        )
    return np.asarray(result.x)


def _parse_target_shares(shares: Any, data: ChoiceData) -> Floats:
    """Return the validated shares (labels,), with 0 for a label that no task offers."""
    try:
        by_label = {label: float(share) for label, share in shares.items()}
    except (AttributeError, TypeError, ValueError):
        raise ChoiceError("`shares` must be numbers by alternative, as a dict or Series.") from None
    target = np.zeros(len(data.alternatives))
    target[[data.get_alternative_index(label) for label in by_label]] = list(by_label.values())
    is_offered = data.sum_by_alternative(data.available) > 0
    if absent := list(compress(data.alternatives, ~is_offered & (target != 0))):
        raise ChoiceError(f"No task offers {format_list(absent)}. Remove it from `shares`.")
    if nonpositive := list(compress(data.alternatives, is_offered & ~(target > 0))):
        raise ChoiceError(
            f"`shares` needs a positive share for {format_list(nonpositive)}. To remove an "
            "alternative from the market, use data.withdraw(label)."
        )
    if abs(target.sum() - 1) > 0.005:
        raise ChoiceError(
            f"`shares` add up to {target.sum():.6g}, not 1. Divide them by their sum."
        )
    return np.asarray(target / target.sum())


def _find_constants(bound_model: BoundModel) -> dict[str, str]:
    """Return, by label, a parameter that is added to that alternative alone in every task."""
    data = bound_model.data
    problem = bound_model.problem
    kernel = problem.kernel
    assert isinstance(data, ChoiceData)
    constants: dict[str, str] = {}
    original_codes = find_original_codes(data, bound_model.state)
    for parameter in problem.parameters:
        if parameter.position < kernel.attribute_count:
            values = np.asarray(problem.arrays["attributes"][parameter.position])
            code = int(data.codes.flat[values.argmax()])
            if parameter.name != f"asc:{to_key(data.alternatives[code])}":
                code = int(original_codes[code])
            cells = (data.codes == code) | (original_codes[data.codes] == code)
            if not np.array_equal(values, data.available & cells):
                continue
        elif parameter.position < kernel.linear_count:
            slot, column_index = kernel.locate_coefficient(parameter.position)
            if slot is None or not np.all(problem.arrays["variables"][column_index] == 1):
                continue
            code = slot
        else:
            continue
        label = to_key(data.alternatives[code])
        # A true constant takes precedence over a dummy that happens to mark one alternative.
        if not parameter.penalised or label not in constants:
            constants[label] = parameter.name
    return constants


def _build_shift_matrix(
    constants: Mapping[str, str], names: list[str], labels: list[Hashable]
) -> Floats:
    """Return (labels, names), with 1 where a parameter is the label's constant in some class."""
    stems = np.array([strip_class_suffix(name) for name in names], dtype=object)
    label_constants = np.array([constants.get(to_key(label)) for label in labels], dtype=object)
    is_constant = label_constants[:, None] == stems
    missing = list(compress(labels, ~is_constant.any(axis=1)))
    if len(missing) > 1 or len(labels) < 2:
        raise ChoiceError(
            "Calibration needs a free constant for all alternatives but one, and "
            f"{format_list(missing)} have none. Remove `| 0` from the formula, or add a term such "
            "as b.asc_air to each."
        )
    is_constant[0] &= bool(missing)  # If every label has a constant, the first is the reference.
    return np.asarray(is_constant, dtype=float)
