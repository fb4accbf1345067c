"""Functions of the parameters, with standard errors by the delta method or from draws."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from jaxchoice.arrays import Floats
from jaxchoice.backend.compilation import call_compiled
from jaxchoice.data.expression import (
    Call,
    Node,
    Parameter,
    evaluate_expression,
    list_parameters,
    parse_expression,
)
from jaxchoice.design.expressions import extract_linear_form
from jaxchoice.errors import ChoiceError, suggest_nearest
from jaxchoice.report.summary import Summary
from jaxchoice.results.distributions import (
    ONE_SIGMA_TAIL,
    compute_critical_value,
    compute_percentile_limits,
    compute_quantiles,
    compute_two_sided_p_values,
)
from jaxchoice.results.fit_data import FitData
from jaxchoice.results.parameter_scales import require_explicit_links
from jaxchoice.results.result import Result


@dataclass(frozen=True, eq=False, repr=False)
class Derived(Result):
    """A scalar function of the parameters with its standard error, as returned by `Fit.derive`."""

    name: str
    estimate: float
    std_error: float
    degrees: float = np.inf
    draws: Floats | None = None
    """The value in each replication, if the fit has draws."""
    expands_percentiles: bool = False
    """The percentiles of `draws` are widened to t on `degrees`."""

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """Compute a Wald interval, or a percentile interval if there are `draws`.

        Parameters
        ----------
        level : float
            The coverage probability, between 0 and 1.

        Returns
        -------
        tuple of float
            The lower and the upper limit.
        """
        if self.draws is not None:
            degrees = self.degrees if self.expands_percentiles else np.inf
            estimates = np.array([self.estimate])
            limits = compute_percentile_limits(self.draws[:, None], estimates, level, degrees)
            return float(limits[0, 0]), float(limits[1, 0])
        half_width = compute_critical_value(level, self.degrees) * self.std_error
        return self.estimate - half_width, self.estimate + half_width

    @property
    def lower(self) -> float:
        """The lower limit of the 95% interval."""
        return self.interval()[0]

    @property
    def upper(self) -> float:
        """The upper limit of the 95% interval."""
        return self.interval()[1]

    @property
    def p_value(self) -> float:
        """The two-sided p-value of the hypothesis that the quantity is 0."""
        statistic = self.estimate / (self.std_error or np.nan)
        return float(compute_two_sided_p_values(np.array([statistic]), self.degrees)[0])

    def summary(self) -> Summary:
        """Summarize the estimate, its standard error and its 95% interval."""
        facts = {"Estimate": self.estimate, "Standard error": self.std_error}
        return Summary(self.name, facts | {"95% from": self.lower, "to": self.upper})


@dataclass(frozen=True)
class _ParameterScope:
    """The scope of an expression that may name parameters only."""

    values: Mapping[str, Any]

    def get_parameter(self, name: str) -> Any:
        """Return the value of the parameter `name`."""
        return self.values[name]

    def get_numbers(self, name: str, keep: object = ()) -> NoReturn:
        """Reject a reference to a column."""
        raise ChoiceError(f"{name!r} is read as a column. For the parameter, write b.`{name}`.")

    get_labels = get_raw_column = get_numbers


def derive_quantity(fit: FitData, expression: str) -> Derived:
    """Implement `Fit.derive`, which documents the parameters."""
    node = parse_expression(expression)
    require_explicit_links(fit, node, allow_contrast=False)
    estimate, gradient = linearize_expression(fit, node)
    if fit.draws is None:
        std_error = (
            compute_delta_errors(fit, gradient[None])[0] if np.isfinite(estimate) else np.nan
        )
        return Derived(expression, estimate, float(std_error), fit.degrees)
    draws = _evaluate_expression(fit, node, fit.draws)
    if fit.uncertainty is not None and (points := fit.uncertainty.points) is not None:
        draws = np.where(np.isnan(draws), _evaluate_expression(fit, node, points), draws)
    if len(draws) > 1 and np.isfinite(draws).all():
        std_error = draws.std(ddof=1)
    else:
        std_error = (
            _compute_quantile(draws, 1 - ONE_SIGMA_TAIL) - _compute_quantile(draws, ONE_SIGMA_TAIL)
        ) / 2
    return Derived(
        expression, estimate, float(std_error), fit.degrees, draws, fit.expands_percentiles
    )


def linearize_expression(fit: FitData, node: Node) -> tuple[float, Floats]:
    """Return the value of `node` (its limit in a separated fit) and its gradient (K,)."""
    table = fit.parameters
    names = list(dict.fromkeys(list_parameters(node)))
    for name in names:
        if name not in table.index:
            raise ChoiceError(
                f"There is no parameter {name!r}. {suggest_nearest(name, table.index)}"
            )
    require_explicit_links(fit, node, allow_contrast=True)
    point = table["point"].to_numpy()
    direction = table["direction"].to_numpy()
    values = _evaluate_expression(fit, node, point + np.outer([0, 1, 2, 1e12], direction))
    if not names:
        raise ChoiceError("The expression names no parameter. Write one as b.name.")
    indices = table.index.get_indexer(names)
    gradient = np.zeros(len(table))
    gradient[indices] = _compute_gradient(node, names, point[indices])
    gradient = gradient[~table["fixed"].to_numpy()]
    with np.errstate(invalid="ignore"):
        first_change, second_change = np.diff(values[:3])
    if abs(first_change) > 1e-7 * (1 + abs(values[0])):
        is_diverging = abs(second_change) > abs(first_change) / 2
        return float(
            np.copysign(np.inf, second_change) if is_diverging else values[3]
        ), gradient * np.nan
    if np.isfinite(values[0]) and _is_undetermined(fit, gradient):
        return np.nan, gradient * np.nan
    return float(values[0]), gradient


def _compute_gradient(node: Node, names: list[str], values: Floats) -> Any:
    """Differentiate `node` by `names`, using automatic differentiation only if it is nonlinear."""
    if (form := extract_linear_form(node)) is not None:
        return [evaluate_expression(form[name], _ParameterScope({})) for name in names]
    return call_compiled(_differentiate_expression, (_number_parameters(node, names),), values)


def _number_parameters(node: Node, names: list[str]) -> Node:
    """Rename parameters to their indices, so that equal trees share a compiled program."""
    if isinstance(node, Call):
        return replace(node, arguments=tuple(_number_parameters(x, names) for x in node.arguments))
    return Parameter(str(names.index(node.name))) if isinstance(node, Parameter) else node


@partial(jax.grad, argnums=1)
def _differentiate_expression(node: Node, values: Any) -> Any:
    """Return the gradient of a tree from `_number_parameters` at `values`."""
    return evaluate_expression(
        node, _ParameterScope({str(k): x for k, x in enumerate(values)}), jnp
    )


def compute_delta_errors(fit: FitData, gradients: Floats) -> Floats:
    """Return delta-method standard errors for `gradients` (..., K); NaN without a covariance."""
    if fit.uncertainty is None:
        return np.full(gradients.shape[:-1], np.nan)
    matrix = select_covariance_matrix(fit, gradients)
    is_unknown = ~np.isfinite(np.diagonal(matrix))
    variances = ((gradients @ np.nan_to_num(matrix, posinf=0, neginf=0)) * gradients).sum(axis=-1)
    if "constraints" in fit.details:  # Along an active constraint, only rounding error remains.
        uncancelled = gradients**2 @ np.where(is_unknown, 0.0, np.diagonal(matrix))
        variances = np.where(variances < 1e-13 * uncancelled, 0.0, variances)
    return np.where(gradients[..., is_unknown].any(axis=-1), np.nan, np.sqrt(variances.clip(0)))


def select_covariance_matrix(fit: FitData, gradients: Floats) -> Floats:
    """Return the fit's covariance, or an analytic one if the bootstrap's does not apply.

    The variance of a coefficient that diverged in some replications is taken from its quantiles,
    so it is not valid for `gradients` that combine that coefficient with others.
    """
    covariance = fit.uncertainty
    assert covariance is not None
    if fit.draws is not None and covariance.points is not None:
        has_diverged = (np.isfinite(fit.params.to_numpy()) & ~np.isfinite(fit.draws)).any(axis=0)
        is_used = (gradients != 0).reshape(-1, len(fit.free)).any(axis=0)
        if is_used.sum() > 1 and is_used[has_diverged[~fit.parameters["fixed"]]].any():
            return covariance.bread if covariance.sandwich is None else covariance.sandwich
    return covariance.matrix


def _is_undetermined(fit: FitData, gradient: Floats) -> bool:
    """Return whether `gradient` has a component in which the likelihood is constant."""
    if fit.uncertainty is None or (flat := fit.uncertainty.flat) is None:
        return False
    return bool(abs(gradient @ flat).max() > 1e-5 * (abs(gradient) @ abs(flat)).max())


def _evaluate_expression(fit: FitData, node: Node, points: Floats) -> Floats:
    """Evaluate `node` at each row of `points` (R, parameters)."""
    get_index = fit.parameters.index.get_loc
    scope = _ParameterScope({name: points[:, get_index(name)] for name in list_parameters(node)})
    return np.asarray(evaluate_expression(node, scope), dtype=float)


def _compute_quantile(draws: Floats, probability: float) -> float:
    """Return one quantile of a vector of draws."""
    return float(compute_quantiles(draws[:, None], probability)[0])
