"""A test of whether the utility is linear in a column, against a natural cubic spline."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxchoice.analysis.checks import bind_training_data, require_survey_design
from jaxchoice.analysis.columns import get_category_levels
from jaxchoice.analysis.hypotheses import lr_test
from jaxchoice.analysis.quantiles import compute_lower_quantiles
from jaxchoice.arrays import Floats
from jaxchoice.backend.devices import limit_blas_threads
from jaxchoice.data.expression import Node, list_columns, parse_expression, substitute_names
from jaxchoice.design.formula import parse_formula, split_top_level
from jaxchoice.errors import ChoiceError, require_count
from jaxchoice.results.fit import Fit
from jaxchoice.results.hypothesis import Hypothesis

MAX_DF = 20


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Linearity(Hypothesis):
    """The result of `linearity`: a `Hypothesis` with the estimated curve.

    Attributes
    ----------
    column : str
        The tested column.
    table : DataFrame
        By curve and `value`: the spline's `departure` from the model's form, and its `std_error`.
    fit : Fit
        The model with the spline terms.
    """

    column: str
    table: pd.DataFrame
    fit: Fit

    def plot(self) -> Any:
        """Return a matplotlib figure of the departures."""
        from jaxchoice.report.diagnostic_plots import plot_linearity

        return plot_linearity(self.table, self.column, self.p_value)


@limit_blas_threads()
def linearity(
    fit: Fit, data: Any, column: str, df: int = 3, *, device: str | None = None
) -> Linearity:
    """Add spline terms in a column, refit, and test them by the likelihood ratio.

    Parameters
    ----------
    fit : Fit
        A maximum-likelihood fit with a covariance.
    data : ChoiceData, Observations or DataFrame
        The data that was fitted.
    column : str
        A numeric column that the model uses.
    df : int, default 3
        The number of spline terms, up to 20. Tied knots may leave fewer.
    device : {"cpu", "gpu"}, optional
        Where the model is evaluated. By default the GPUs, if JAX sees any.

    Returns
    -------
    Linearity

    Raises
    ------
    ChoiceError
        If the model is a mixture, or the column is categorical or has fewer than three values.

    Examples
    --------
    >>> data = jc.datasets.travel_mode()
    >>> fit = jc.Logit("gc + ttme").fit(data)
    >>> round(jc.linearity(fit, data, "gc", df=2).statistic, 2)
    7.61
    """
    require_count("df", df)
    if df > MAX_DF:
        raise ChoiceError(f"df may be up to {MAX_DF}, not {df}.")
    bound_model, _ = bind_training_data(fit, data, "Tests of linearity")
    require_survey_design(fit, bound_model, "Tests of linearity")
    if fit.model.is_mixture:
        raise ChoiceError("Test linearity on a model with a utility or formula, not on a mixture.")
    tasks = bound_model.data
    if get_category_levels(fit, tasks, column):
        raise ChoiceError(f"{column!r} is a category, so its effect has no shape to test.")
    values = tasks.get_numbers(column).astype(float)
    is_valid = tasks.find_valid_cells(values)
    weights = np.broadcast_to(tasks.sample.total_weights, values.shape)[is_valid]
    basis = _SplineBasis.from_values(values[is_valid], weights, df, column)
    names = [f"{column} spline {index + 1}" for index in range(len(basis.knots) - 2)]
    tasks = tasks.with_columns(dict(zip(names, basis.compute_columns(values), strict=True)))
    spline_fit = _add_spline_terms(fit, column, names).fit(tasks, device=device)
    test = replace(lr_test(fit, spline_fit), name=f"Test that the utility is linear in {column}")
    lower, upper = np.quantile(values[is_valid], [0.005, 0.995])
    table = _compute_curves(spline_fit, names, np.linspace(lower, upper, 100), basis)
    return Linearity(**vars(test), column=column, table=table, fit=spline_fit)


@dataclass(frozen=True, eq=False)
class _SplineBasis:
    """The nonlinear columns of a natural cubic spline, each minus its least-squares line."""

    knots: Floats
    lines: Floats | None = None
    """(2, columns): the slopes and the intercepts."""

    @classmethod
    def from_values(cls, values: Floats, weights: Floats, df: int, column: str) -> Self:
        """Put the knots at weighted quantiles of `values`."""
        knots = compute_lower_quantiles(values, weights, np.linspace(0.05, 0.95, df + 2))
        if len(knots) < 3:
            distinct = np.unique(values)
            probabilities = np.linspace(0, 1, df + 2)
            knots = compute_lower_quantiles(distinct, np.ones_like(distinct), probabilities)
        if len(knots) < 3:
            raise ChoiceError(f"{column!r} takes fewer than three values, so any effect is linear.")
        basis = cls(knots)
        stride = 1 + len(values) // 50_000
        subsample = values[::stride]
        roots = np.sqrt(weights[::stride])
        lines = np.polyfit(
            basis._rescale_values(subsample), basis.compute_columns(subsample).T, 1, w=roots
        )
        return cls(knots, lines)

    def _rescale_values(self, values: Floats) -> Floats:
        """Map the outer knots to 0 and 1."""
        return np.asarray((values - self.knots[0]) / (self.knots[-1] - self.knots[0]))

    def compute_columns(self, values: Floats) -> Floats:
        """Return the basis (columns, ...) at `values`."""
        x = self._rescale_values(values)
        knots = self._rescale_values(self.knots)
        excesses = [(x - knot).clip(0) for knot in knots]
        cubes = [excess * excess * excess for excess in excesses]
        quotients = [(cubes[k] - cubes[-1]) / (1 - knots[k]) for k in range(len(knots) - 1)]
        columns = np.array(quotients[:-1]) - quotients[-1]
        if self.lines is not None:
            for column, slope, intercept in zip(columns, *self.lines, strict=True):
                column[...] = column - slope * x - intercept
        return np.asarray(columns)


def _add_spline_terms(fit: Fit, column: str, names: list[str]) -> Any:
    """Return the model with the columns `names` wherever it uses `column`, started at the fit."""
    model: Any = fit.model
    field = "utility" if model.has_alternatives else "formula"
    specification = getattr(model, field)
    definitions = model.definitions

    def uses_column(*nodes: Node) -> bool:
        """Return whether any of `nodes` reads `column`."""
        return any(column in list_columns(substitute_names(node, definitions)) for node in nodes)

    extended: Any
    if isinstance(specification, Mapping):
        extended = dict(specification)
        for label, text in specification.items():
            if uses_column(parse_expression(text)):
                extended[label] += "".join(f" + b.`{name}:{label}` * `{name}`" for name in names)
        is_changed = extended != specification
    else:
        texts = [text for _, text in split_top_level(specification, "|")]
        for index, part in enumerate(parse_formula(specification).parts):
            if uses_column(*(factor.node for term in part.terms for factor in term)):
                texts[index] += "".join(f" + `{name}`" for name in names)
        extended = " | ".join(texts)
        is_changed = names[0] in extended
    if not is_changed:
        raise ChoiceError(f"The model does not use {column!r}. Name one of its columns.")
    start = fit.params[fit.free].to_dict() if fit.converged else model.start
    return replace(model, **{field: extended}, start=start)


def _compute_curves(fit: Fit, names: list[str], grid: Floats, basis: _SplineBasis) -> pd.DataFrame:
    """Return the table of `Linearity`, with one curve per set of spline coefficients."""
    suffixes = [x.removeprefix(names[0]) for x in fit.free if f"{x}:".startswith(f"{names[0]}:")]
    design = basis.compute_columns(grid).T
    curves = {}
    for suffix in suffixes:
        parameters = [name + suffix for name in names]
        covariance = fit.covariance.loc[parameters, parameters].to_numpy()
        with np.errstate(invalid="ignore"):
            curve = {
                "departure": design @ fit.params[parameters],
                "std_error": np.sqrt((design @ covariance * design).sum(axis=1)),
            }
        curves[suffix[1:].replace("*", "") or "utility"] = pd.DataFrame(curve, grid)
    return pd.concat(curves, names=["curve", "value"])
