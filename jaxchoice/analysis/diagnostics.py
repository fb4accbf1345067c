"""Residuals, leverage and influence by task."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxchoice.analysis.calibration import average_in_bins, compute_reliability_table
from jaxchoice.analysis.checks import bind_with_outcome, require_optimum
from jaxchoice.backend.objective import create_likelihood_objective
from jaxchoice.core.family import Block
from jaxchoice.core.kernel import Kernel
from jaxchoice.core.masks import weighted_sum
from jaxchoice.errors import ChoiceError
from jaxchoice.results.fit import Fit
from jaxchoice.results.hypothesis import compute_whitener

PLOT_BIN_COUNT = 30


def diagnostics(fit: Fit, data: Any, *, device: str | None = None) -> pd.DataFrame:
    """Compute each task's residuals, leverage and Cook's distance.

    For a binary logit they equal those of R's `glm`. With more than two outcomes a residual is the
    square root of the task's term in the deviance or in Pearson's chi-square, and has no sign.

    Parameters
    ----------
    fit : Fit
        A maximum-likelihood fit with a covariance.
    data : ChoiceData, Observations or DataFrame
        The tasks, with their outcomes.
    device : {"cpu", "gpu"}, optional
        Where the model is evaluated. By default the GPUs, if JAX sees any.

    Returns
    -------
    DataFrame
        One row per task: `deviance_residual`, `pearson_residual`, `leverage` and `cooks_distance`.
        For a continuous outcome the deviance residual is NaN unless the fit is least squares.

    Raises
    ------
    ChoiceError
        If the fit is not a likelihood optimum, or is a mixture of continuous outcomes.

    Examples
    --------
    The leverages sum to the number of parameters.

    >>> data = jc.datasets.travel_mode()
    >>> fit = jc.Logit("gc + ttme").fit(data)
    >>> jc.diagnostics(fit, data)["leverage"].sum().round(6).item()
    5.0
    """
    require_optimum(fit, "Diagnostics")
    assert fit.uncertainty is not None
    bound_model, point = fit.bind(data)
    bound_model.require_outcome()
    problem = bound_model.problem
    kernel = problem.kernel
    if kernel.family.has_quantities:
        raise ChoiceError(
            "Quantities have no single residual for each task. Compare fit.predict with the data."
        )
    is_discrete = kernel.family.is_discrete
    factor = compute_whitener(fit.uncertainty.bread).T @ fit.uncertainty.bread
    covariance_root = np.zeros((kernel.coefficient_count,) * 2)
    covariance_root[: len(factor), problem.positions] = factor
    extended = bound_model.with_arrays({}, {"covariance_root": covariance_root})
    batch = create_likelihood_objective(extended.problem, device).batch
    quantity = _diagnose_discrete if is_discrete else _diagnose_continuous
    values = bound_model.unit_map.to_task_order(batch.evaluate_per_unit(quantity, point))
    weights = bound_model.data.sample.normalized_weights
    deviance, pearson = values[:2] * np.sqrt(weights)
    leverage, score_leverage, score_norm = values[2:] * weights
    parameter_count = len(factor)
    if not is_discrete:
        parameter_count = int(np.count_nonzero(problem.positions < kernel.linear_count))
        if not kernel.family.is_least_squares:
            deviance[:] = np.nan
    with np.errstate(divide="ignore", invalid="ignore"):
        distance = weights * score_norm / (parameter_count * (1 - score_leverage) ** 2)
    if bound_model.dispersion_parameter in fit.free:
        distance *= 1 - parameter_count / fit.n  # Least squares divides by s², not by sigma².
    columns = {
        "deviance_residual": deviance,
        "pearson_residual": pearson,
        "leverage": leverage,
        "cooks_distance": distance,
    }
    return pd.DataFrame(columns, bound_model.data.index)


def _compute_directional_derivatives(
    function: Callable[[Array, Block], Array], coefficients: Array, block: Block
) -> tuple[Array, Array]:
    """Return `function` and its derivatives along each row of the covariance's square root."""
    arrays = {name: values for name, values in block.items() if name != "covariance_root"}
    value, jvp = jax.linearize(lambda x: function(x, arrays), coefficients)
    return value, jax.vmap(jvp)(block["covariance_root"])


def _diagnose_discrete(kernel: Kernel, coefficients: Array, _: Array, block: Block) -> Array:
    """Return (5, ..., B): both residuals, the leverage, that along the score s, and s′Vs."""
    function = partial(kernel.call_at_coefficients, kernel.family.log_probabilities)
    logs, derivatives = _compute_directional_derivatives(function, coefficients, block)
    p = jnp.exp(logs)
    y = block["chosen"].astype(logs.dtype)
    derivatives = jnp.where(p > 0, derivatives, 0.0)
    score = (y * derivatives).sum(axis=1)
    leverage = (p * (derivatives**2).sum(axis=0)).sum(axis=0)
    projections = (derivatives * score[:, None]).sum(axis=0)
    score_norm = (y * projections).sum(axis=0)
    score_leverage = (p * projections**2).sum(axis=0) / jnp.where(score_norm > 0, score_norm, 1.0)
    deviance = 2 * weighted_sum(y, jnp.log(y) - logs)
    pearson = weighted_sum(y - p, (y - p) / p)
    sign = jnp.sign(y[1] - p[1] + p[0] - y[0]) if len(p) == 2 else 1.0
    residuals = sign * jnp.sqrt(jnp.stack([deviance, pearson]).clip(0))
    return jnp.stack([*residuals, leverage, score_leverage, score_norm])


def _diagnose_continuous(kernel: Kernel, coefficients: Array, _: Array, block: Block) -> Array:
    """Return the rows of `_diagnose_discrete`, from the log-likelihood's slope and curvature."""
    if not kernel.linear_count:
        raise ChoiceError("A mixture of continuous outcomes has no residuals. Use its base model.")
    linear_predictor, derivatives = _compute_directional_derivatives(
        kernel.compute_linear_predictor, coefficients, block
    )

    def sum_loglik(predictor: Array) -> Array:
        """Return the total log-likelihood of the block."""
        auxiliary = coefficients[kernel.linear_count :]
        return kernel.call_at_predictor(kernel.family.loglik, predictor, auxiliary, block).sum()

    tangent = jnp.ones_like(linear_predictor)
    (slope,), (curvature,) = jax.jvp(jax.grad(sum_loglik), (linear_predictor,), (tangent,))
    variance = (derivatives**2).sum(axis=(0, 1))
    residual = jnp.where(curvature < 0, slope / jnp.sqrt(-curvature), 0.0)
    leverage = -curvature * variance
    return jnp.stack([residual, residual, leverage, leverage, slope**2 * variance])


def plot_diagnostics(fit: Fit, data: Any, *, device: str | None = None) -> Any:
    """Plot binned residuals, residuals against leverage, and the largest Cook's distances.

    Parameters
    ----------
    fit : Fit
        A maximum-likelihood fit with a covariance.
    data : ChoiceData, Observations or DataFrame
        The tasks, with their outcomes.
    device : {"cpu", "gpu"}, optional
        Where the model is evaluated. By default the GPUs, if JAX sees any.

    Returns
    -------
    matplotlib.figure.Figure

    Raises
    ------
    ChoiceError
        If `diagnostics` refuses the fit.

    Examples
    --------
    >>> data = jc.datasets.travel_mode()
    >>> fit = jc.Logit("gc + ttme").fit(data)
    >>> jc.plot_diagnostics(fit, data).savefig("diagnostics.svg")
    """
    from jaxchoice.report.diagnostic_plots import draw_diagnostics

    table = diagnostics(fit, data, device=device)
    bound_model, point = bind_with_outcome(fit, data)
    if bound_model.outcomes is not None:
        bins = compute_reliability_table(bound_model, point, PLOT_BIN_COUNT, None, device)
        return draw_diagnostics(table, bins, "Observed less predicted")
    tasks = bound_model.data
    predicted = fit.predict(tasks, device=device).to_numpy()
    residuals = diagnostics(fit, tasks, device=device)["pearson_residual"].to_numpy()
    observed = predicted + residuals / np.sqrt(tasks.sample.normalized_weights)
    variances = np.ones_like(predicted)
    task_indices = np.arange(len(tasks))
    bins = average_in_bins(
        tasks.sample, task_indices, predicted, observed, variances, PLOT_BIN_COUNT
    )
    return draw_diagnostics(table, pd.concat({"outcome": bins}), "Pearson residual")
