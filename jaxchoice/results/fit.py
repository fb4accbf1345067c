"""The result of fitting a model: inference, prediction, scoring and its summary."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxchoice.arrays import Floats
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.design.learned import find_learned_transforms
from jaxchoice.design.state import State
from jaxchoice.errors import ChoiceError, format_list, refuse_unknown_keywords
from jaxchoice.report.summary import Summary
from jaxchoice.results.binding import bind_fitted_model
from jaxchoice.results.criteria import compute_criteria
from jaxchoice.results.derived import Derived, derive_quantity
from jaxchoice.results.distributions import (
    compute_critical_value,
    compute_percentile_limits,
    compute_two_sided_p_values,
)
from jaxchoice.results.fit_data import FitData
from jaxchoice.results.inputs import convert_input
from jaxchoice.results.new_alternative import add_copy_to_state
from jaxchoice.results.parameter_scales import find_null_values, label_parameters
from jaxchoice.results.result import Result
from jaxchoice.results.summaries import MEASURE_LABELS, list_fit_warnings, summarize_fit

DIVERGENCE_TOLERANCE = 1e-3
"""A prediction diverges if one more step along a separating direction changes it by this share."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(FitData, Result):
    """A model with parameter values, as returned by `Model.fit` and `Model.with_params`.

    A fit is immutable and holds no copy of the data.

    Attributes
    ----------
    model : Model
        The model that was fitted.
    params, std_errors, p_values : pandas.Series
        By parameter name.
    covariance : pandas.DataFrame
        The covariance of the estimates.
    status : str
        "converged", "separated" or "not_converged"; "given" after `with_params`.
    loglik, hit_rate, accuracy : float
        The log-likelihood and the two hit rates on the fitted data.
    n, k : float, int
        The number of observations and of free parameters.
    details : dict of pandas.DataFrame
        Results particular to the model, such as `person_params`. Each is also an attribute.

    Examples
    --------
    >>> fit = jc.Logit("gc + ttme").fit(jc.datasets.travel_mode())
    >>> fit.status, fit.k, round(fit.loglik, 2)
    ('converged', 5, -199.98)
    """

    @property
    def null_values(self) -> pd.Series:
        """The value that `p_values` tests each parameter against.

        It is 1 for a nest's λ and for a scale, NaN where no value means "no effect", and
        otherwise 0.
        """
        return find_null_values(self)

    @property
    def test_statistics(self) -> pd.Series:
        """`(params - null_values) / std_errors`, named "t" if `degrees` is finite and else "z"."""
        statistics = (self.params - self.null_values) / self.std_errors
        return statistics.rename("z" if np.isinf(self.degrees) else "t")

    @property
    def p_values(self) -> pd.Series:
        """The two-sided p-values of `test_statistics`, from t on `degrees` or the normal."""
        p_values = compute_two_sided_p_values(self.test_statistics.to_numpy(), self.degrees)
        return pd.Series(p_values, self.parameters.index, name="p_value")

    @property
    def criteria(self) -> pd.Series:
        """Information criteria, both baselines, and McFadden's R² against each baseline.

        With D = −2·`loglik`: `aic` = D + 2k, `bic` = D + k ln n, `caic` = D + k (ln n + 1) and
        `hq` = D + 2k ln ln n. `loglik_`, `r2_` and `adjusted_r2_` are followed by `equal_shares`
        or `market_shares`, and are NaN for a baseline that the outcome does not have.

        Raises
        ------
        ChoiceError
            If the parameters are not maximum-likelihood estimates.
        """
        return compute_criteria(self)

    def intervals(self, level: float = 0.95) -> pd.DataFrame:
        """Compute confidence intervals for the parameters.

        They are Wald intervals, estimate ± q · standard error with q a quantile of t on `degrees`,
        or percentile intervals if the fit has `draws` from a bootstrap or a posterior.

        Parameters
        ----------
        level : float
            The coverage probability, between 0 and 1.

        Returns
        -------
        pandas.DataFrame
            `lower` and `upper` by parameter name; NaN for a fixed parameter.

        Raises
        ------
        ChoiceError
            If `level` is not between 0 and 1.

        Examples
        --------
        >>> fit = jc.Logit("gc + ttme").fit(jc.datasets.travel_mode())
        >>> fit.intervals(0.9).loc["ttme"].round(3).tolist()
        [-0.114, -0.08]
        """
        if self.draws is not None:
            estimates = self.params.to_numpy()
            degrees = self.degrees if self.expands_percentiles else np.inf
            lower, upper = compute_percentile_limits(self.draws, estimates, level, degrees)
        else:
            half_widths = compute_critical_value(level, self.degrees) * self.std_errors
            lower = self.params - half_widths
            upper = self.params + half_widths
        limits = pd.DataFrame({"lower": lower, "upper": upper}, index=self.parameters.index)
        return limits.mask(self.parameters["fixed"], axis=0)

    def derive(self, expression: str) -> Derived:
        """Evaluate a function of the parameters, with its standard error.

        The standard error is √(g′Vg) for the gradient g and the covariance V (the delta method),
        or the standard deviation over `draws` if the fit has them.

        Parameters
        ----------
        expression : str
            An expression in which `b.name` is a parameter, such as "b.time / b.cost".

        Returns
        -------
        Derived
            With `estimate`, `std_error`, `p_value` and `interval(level)`.

        Raises
        ------
        ChoiceError
            If `expression` names a column, an unknown parameter or no parameter, or uses the
            location of a transformed random coefficient as if it were the coefficient.

        Examples
        --------
        >>> fit = jc.Logit("gc + ttme").fit(jc.datasets.travel_mode())
        >>> round(fit.derive("b.ttme / b.gc").estimate, 2)
        6.15
        """
        return derive_quantity(self, expression)

    @refuse_unknown_keywords
    def predict(
        self,
        data: Any,
        *,
        long: bool = False,
        kind: str | None = None,
        times: Any = None,
        given: Any = None,
        device: str | None = None,
    ) -> Any:
        """Predict the outcome of each task, with the levels and knots of the fitted data.

        Parameters
        ----------
        data : ChoiceData, Observations, table or path
            The tasks to predict. They need no outcome. For a choice model, a table has the fitted
            data's layout, or else is one market with a row per product.
        long : bool
            For a discrete outcome, return a row per available alternative.
        kind : str, optional
            For a continuous outcome, the statistic to predict, such as "mean". Each model lists
            its kinds.
        times : sequence of float, optional
            For a duration model, the times at which to evaluate the survival or the hazard.
        given : ChoiceData or Observations, optional
            For a mixture, earlier choices of the same people to condition on.
        device : {"cpu", "gpu"}, optional
            Where to compute.

        Returns
        -------
        pandas.DataFrame or pandas.Series
            For a discrete outcome, probabilities as tasks by sorted labels; with `long`, the task
            id, `alternative` and `probability`. For a continuous outcome, a value per task; with
            `times`, tasks by times.

        Raises
        ------
        ChoiceError
            If `data` lacks a column or has a level that the fit has not seen, or a keyword does
            not apply to the model.

        Examples
        --------
        >>> data = jc.datasets.travel_mode()
        >>> jc.Logit("gc + ttme").fit(data).predict(data).mean().round(2).to_dict()
        {'air': 0.28, 'bus': 0.14, 'car': 0.28, 'train': 0.3}
        """
        if given is not None and self.model.is_mixture:
            given = convert_input(self, given)
        options = _omit_none(long=long or None, kind=kind, times=times, given=given, device=device)
        bound_model, point = self.bind(convert_input(self, data, with_outcome=False))
        predicted = self.model.compute_predictions(bound_model, point, **options)
        if self.status != "separated" or not isinstance(predicted, pd.Series):
            return predicted
        # Unlike a probability, a mean can diverge along the separating direction.
        next_point = point + self.get_free_values(bound_model, "direction")
        change = self.model.compute_predictions(bound_model, next_point, **options) - predicted
        is_diverging = abs(change) > DIVERGENCE_TOLERANCE * abs(predicted)
        return predicted.mask(is_diverging, np.copysign(np.inf, change))

    @refuse_unknown_keywords
    def score(
        self, data: Any, *, top: int | None = None, given: Any = None, device: str | None = None
    ) -> pd.Series:
        """Measure how well the fit predicts the outcomes of `data`, with the weights of `data`.

        Parameters
        ----------
        data : ChoiceData, Observations or table
            Tasks with their outcomes.
        top : int, optional
            Also report how often the chosen alternative is among the `top` likeliest.
        given : ChoiceData or Observations, optional
            For a mixture, earlier choices of the same people to condition on.
        device : {"cpu", "gpu"}, optional
            Where to compute.

        Returns
        -------
        pandas.Series
            `loglik` as a total, and the means `hit_rate` and `accuracy` for a discrete outcome or
            `rmse` for a continuous one.

        Raises
        ------
        ChoiceError
            If `data` has no outcome, the likelihood is NaN, or a keyword does not apply.

        Examples
        --------
        >>> data = jc.datasets.travel_mode()
        >>> print(jc.Logit("gc + ttme").fit(data).score(data)["loglik"].round(2))
        -199.98
        """
        bound_model, point = self.bind(data, counted=True)
        direction = self.get_free_values(bound_model, "direction")
        if given is not None and self.model.is_mixture:
            given = convert_input(self, given)
        options = _omit_none(top=top, given=given, device=device)
        return self.model.compute_scores(bound_model, point, direction, **options)

    def simulate(self, data: Any, seed: int = 0, *, device: str | None = None) -> Any:
        """Draw an outcome for each task from the fitted model.

        In a mixture, each person draws one set of coefficients from the population.

        Parameters
        ----------
        data : ChoiceData, Observations, table or path
            The tasks. One of frequency f becomes f tasks.
        seed : int, default 0
            The seed of the draws.
        device : {"cpu", "gpu"}, optional
            Where to compute.

        Returns
        -------
        ChoiceData or Observations
            The tasks with the drawn outcomes, which its `frame` also holds.

        Raises
        ------
        ChoiceError
            If the utility reads earlier choices, or the choice sets are sampled.

        Examples
        --------
        >>> data = jc.datasets.travel_mode()
        >>> jc.Logit("gc + ttme").fit(data).simulate(data)
        <ChoiceData: 210 simulated tasks among 'air', 'bus', 'car', 'train'>
        """
        from jaxchoice.analysis.simulated_data import simulate_data

        return simulate_data(self, data, seed, device)

    def add_alternative(self, label: Hashable, *, like: Hashable) -> Self:
        """Extend the fit to a new alternative that shares the parameters and nests of another.

        In a mixture, both also share each person's random coefficients, including the constant.

        Parameters
        ----------
        label : label
            The new alternative, as in `ChoiceData.add_alternative`.
        like : label
            The fitted alternative whose utility it has.

        Returns
        -------
        Fit
            With the same parameters and covariance.

        Raises
        ------
        ChoiceError
            If `label` exists, `like` is unknown, or the model is a probit or distinguishes
            alternatives in a function of your own.

        Examples
        --------
        >>> data = jc.datasets.travel_mode()
        >>> fit = jc.Logit("gc + ttme").fit(data).add_alternative("coach", like="bus")
        >>> scenario = data.add_alternative("coach", like="bus", gc="0.5*gc")
        >>> float(fit.predict(scenario)["coach"].mean().round(2))
        0.2
        """
        return replace(self, state=add_copy_to_state(self, label, like))

    def summary(self) -> Summary:
        """Summarize the fit: its measures, estimates, baselines, warnings and notes.

        Returns
        -------
        Summary
            Text to print, with the `facts`, `tables` and `notes` that it was built from.
        """
        estimates = self.params.to_frame()
        if self.uncertainty is not None:
            columns = [estimates, self.std_errors, self.test_statistics, self.p_values]
            estimates = pd.concat(columns, axis=1)
        return summarize_fit(self, estimates)

    def plot(self) -> Any:
        """Plot the estimates, and both hit rates beside the share of the commonest choice.

        If the fit has a covariance, the estimates are shown as `test_statistics`.

        Returns
        -------
        matplotlib.figure.Figure
        """
        from jaxchoice.report.fit_plots import plot_fit

        title, hit_rates = self._get_hit_rates()
        baselines = {}
        if commonest := self.facts.get("commonest"):
            baselines[f"Always naming {commonest['label']!r}"] = commonest["share"]
        labels = label_parameters(self)
        if self.uncertainty is None:
            return plot_fit(self.params.rename(labels), None, hit_rates, baselines, title)
        for name in self.params.index[self.null_values == 1]:
            labels[name] = f"{name} - 1"
        statistics = self.test_statistics.rename(labels)
        critical_value = compute_critical_value(0.95, self.degrees)
        return plot_fit(statistics, critical_value, hit_rates, baselines, title)

    def get_warnings(self) -> Iterator[str]:
        """Yield the warnings that fitting issued, which every report of the fit repeats."""
        return list_fit_warnings(self)

    def bind(
        self, data: Any, *, counted: bool = False, relative: bool = True
    ) -> tuple[BoundModel, Floats]:
        """Return the model bound to `data` with the fit's state, and the fit's point (K,) in it.

        `counted` and `relative` are those of `Model.bind`.
        """
        bound_model = bind_fitted_model(self, data, counted=counted, relative=relative)
        if not self.has_state and (terms := find_learned_transforms(bound_model.state)):
            raise ChoiceError(
                f"The values given for {format_list(terms)} depend on the knots or scaling of the "
                "data they were estimated on. Call with_params(params, data) with that data, or "
                "with_params(fit) with a fit of the same model."
            )
        return bound_model, self.get_free_values(bound_model)

    def learn_state(self, data: Any) -> State:
        """Return the labels, levels and knots that a fit to `data` would learn."""
        return bind_fitted_model(self, data, counted=True, relative=True).state

    def _get_hit_rates(self) -> tuple[str, dict[str, float]]:
        """Return the title of the plot's second panel, and its hit rates by label."""
        names = [name for name in self.measures if name in ("hit_rate", "accuracy")]
        return "Hit rates, in sample", {MEASURE_LABELS[name]: self.measures[name] for name in names}

    def __getattr__(self, name: str) -> Any:
        """Return the entry `name` of `details`."""
        if name in vars(self).get("details", ()):
            return self.details[name]
        raise AttributeError(f"This fit has no {name!r}.")

    def __repr__(self) -> str:
        """Return one line with the model, the status and the log-likelihood."""
        if self.status == "given":
            return f"<{self.model.title} with given parameters>"
        return f"<{self.model.title} fit: {self.status}, log-likelihood {self.loglik:.4f}>"


def _omit_none(**options: Any) -> dict[str, Any]:
    """Keep the keywords that were set, so that a model can reject those it does not support."""
    return {name: value for name, value in options.items() if value is not None}
