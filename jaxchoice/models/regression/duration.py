"""Accelerated failure time models, with right censoring."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any, cast, final

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxchoice.arrays import Floats
from jaxchoice.backend.objective import create_likelihood_objective
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.family import Block, draw_per_unit
from jaxchoice.core.kernel import Kernel
from jaxchoice.data.observations import Observations
from jaxchoice.data.validation import Fault
from jaxchoice.design.factored import require_complete
from jaxchoice.design.state import State
from jaxchoice.errors import ChoiceError, require_keywords, require_option
from jaxchoice.models.assembly import mark_unfittable
from jaxchoice.models.distributions import ErrorDistribution, Logistic, MinimumGumbel, Normal
from jaxchoice.models.regression.base import OutcomeArrays
from jaxchoice.models.regression.continuous import ContinuousFamily, ContinuousRegression
from jaxchoice.models.traits import Capability

DISTRIBUTIONS: dict[str, ErrorDistribution] = {
    "exponential": MinimumGumbel(),
    "weibull": MinimumGumbel(),
    "lognormal": Normal(),
    "loglogistic": Logistic(),
}
CURVE_KINDS = ("survival", "hazard")
MAX_CELLS = 200_000_000


@final
@dataclass(frozen=True)
class DurationFamily(ContinuousFamily):
    """A duration with log t = linear predictor + sigma · ε. With no parameter, sigma is 1."""

    error_distribution: ErrorDistribution

    prediction_kinds = ("median", "mean", "latent")
    response_key = "log_outcome"

    def loglik(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return the log-likelihood of each unit."""
        sigma = params.prod()
        log_time = block["log_outcome"]
        z = (log_time - linear_predictor[0]) * (1 / sigma)
        log_density = self.error_distribution.log_density(z) - jnp.log(sigma) - log_time
        return jnp.where(block["event"], log_density, self.error_distribution.log_survival(z))

    def compute_expectation(
        self, linear_predictor: Array, params: Array, block: Block, kind: str
    ) -> Array:
        """Return each unit's prediction of the given `kind`."""
        sigma = params.prod()
        if kind == "latent":
            return linear_predictor[0]
        shift = (
            self.error_distribution.log_moment(sigma)
            if kind == "mean"
            else sigma * self.error_distribution.compute_quantile(0.5)
        )
        return jnp.exp(linear_predictor[0] + shift)

    def compute_residuals(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return the residuals, which are 0 where a censored duration is overpredicted."""
        residuals = super().compute_residuals(linear_predictor, params, block)
        return jnp.where(block["event"], residuals, residuals.clip(0))

    def compute_curve(
        self, linear_predictor: Array, params: Array, block: Block, kind: str, time: Array
    ) -> Array:
        """Return each unit's survival probability or hazard at `time`."""
        sigma = params.prod()
        log_time = jnp.log(time)
        z = (log_time - linear_predictor[0]) / sigma
        if kind == "survival":
            return jnp.where(time > 0, jnp.exp(self.error_distribution.log_survival(z)), 1.0)
        return jnp.exp(self.error_distribution.log_hazard(z) - log_time) / sigma

    def simulate(
        self, linear_predictor: Array, params: Array, block: Block, keys: Array
    ) -> dict[str, Array]:
        """Draw durations. Only those censored in the data are censored, at the same time."""
        log_draws = linear_predictor[0] + params.prod() * draw_per_unit(
            self.error_distribution.draw_samples, keys
        )
        event = block["event"] | (log_draws <= block["log_outcome"])
        log_time = jnp.where(event, log_draws, block["log_outcome"])
        return {"outcome": jnp.exp(log_time), "log_outcome": log_time, "event": event}


@dataclass(frozen=True)
class _Curve:
    """A per-unit quantity for the backend: survival or hazard, at the time that each row sets."""

    kind: str

    def __call__(self, kernel: Kernel, coefficients: Array, time: Array, block: Block) -> Array:
        """Return the curve's values on a block."""
        curve = partial(
            cast(DurationFamily, kernel.family).compute_curve, kind=self.kind, time=time
        )
        return kernel.call_at_coefficients(curve, coefficients, block)


@final
@dataclass(frozen=True, eq=False)
class Duration(ContinuousRegression):
    """An accelerated failure time model, with right censoring.

    log t = xβ + sigma · ε. The likelihood is the density of t where its end was observed, and
    otherwise the survival probability. `predict` takes the `kind` "median" (the default), "mean"
    or "latent", and with `times`, "survival" or "hazard".

    Parameters
    ----------
    formula : str
        `outcome ~ terms`.
    event : str, optional
       A column or expression that is 1 where the end was observed and 0 where the duration is
       censored. By default none is censored.
    distribution : {"weibull", "exponential", "lognormal", "loglogistic"}, default "weibull"
       The distribution of t. The exponential has no `sigma`.
    define : dict of str to str, optional
        Named expressions that the model's formulas can use.
    fixed, start : dict of str to float, optional
        Fixed values and starting values, by parameter or term name.
    bounds : dict of str to (lower, upper), optional
        Bounds by parameter or term name. None leaves one side unbounded.
    constraints : sequence of str, optional
        Linear equalities and inequalities between parameters, such as "b.x >= 2*b.y".

    Raises
    ------
    ChoiceError
       If `distribution` is unknown. `fit` refuses durations that are not positive.

    Examples
    --------
    >>> model = jc.Duration("t ~ x", distribution="exponential")
    >>> fit = model.with_params({"Intercept": 0.0, "x": 1.0})
    >>> fit.predict(pd.DataFrame({"x": [0.0, 1.0]}), kind="mean").round(3).tolist()
    [1.0, 2.718]
    """

    event: str | None = None
    distribution: str = "weibull"

    capabilities = Capability.SURVIVAL

    def __post_init__(self) -> None:
        """Validate the arguments."""
        super().__post_init__()
        if not isinstance(self.event, str | None):
            raise ChoiceError("`event` must be the name of a column, or an expression.")
        if isinstance(self.distribution, str):
            normalized = self.distribution.lower().replace("-", "").replace("_", "")
            object.__setattr__(self, "distribution", normalized)
        require_option("distribution", self.distribution, DISTRIBUTIONS)

    @property
    def likelihood_id(self) -> Hashable:
        """The exponential and the Weibull share one error distribution."""
        return "duration", DISTRIBUTIONS[self.distribution]

    @property
    def title(self) -> str:
        """The model's name in summaries and messages."""
        return f"Duration ({self.distribution})"

    @property
    def outcome_expressions(self) -> list[str]:
        """The duration and, if there is one, the event."""
        return [self.outcome, self.event] if self.event else [self.outcome]

    def read_outcome(self, data: Observations, state: State) -> OutcomeArrays:
        """Return the duration, its log and the event indicator."""
        time, faults = self.read_numbers(data, self.outcome)
        remedy = "Correct it, or leave those rows out with `where`"
        faults.append(Fault(time <= 0, f"The duration {self.outcome!r} is not positive", remedy))
        event = np.ones(len(data))
        if self.event is not None:
            event, event_faults = self.read_numbers(data, self.event)
            is_not_binary = np.isfinite(event) & (event != 0) & (event != 1)
            remedy = 'Say which value marks an observed end, as in event="status == 2"'
            faults += [
                *event_faults,
                Fault(is_not_binary, f"The event {self.event!r} is neither 0 nor 1", remedy),
            ]
        require_complete(data, faults)
        return {"outcome": time, "log_outcome": np.log(time), "event": event == 1}

    def bind_outcome(
        self,
        data: Observations,
        state: State,
        outcome_arrays: OutcomeArrays | None,
        *,
        padded: bool,
    ) -> BoundModel:
        """Bind to `data`. If every duration is censored, the model cannot be fitted."""
        ones = np.ones(len(data))
        arrays = outcome_arrays or {"outcome": ones, "log_outcome": 0 * ones, "event": ones == 1}
        family = DurationFamily(DISTRIBUTIONS[self.distribution])
        null_sigma = 1.0 if self.distribution == "weibull" else None  # 1 is the exponential.
        problem = self.build_location_scale_problem(
            family,
            data,
            state,
            arrays,
            padded=padded,
            has_sigma=self.has_sigma,
            null_sigma=null_sigma,
        )
        if not np.any(arrays["event"] & data.sample.is_included):
            problem = mark_unfittable(
                problem,
                f"Every duration is censored, so the likelihood has no maximum. "
                f"{self.event!r} must be 1 where the end of a duration was observed.",
            )
        return BoundModel(
            problem, data, state, None, outcome_arrays is not None, censored=~arrays["event"]
        )

    @property
    def has_sigma(self) -> bool:
        """Whether sigma is a parameter; the exponential distribution fixes it at 1."""
        return self.distribution != "exponential"

    def compute_predictions(self, bound_model: BoundModel, point: Floats, **options: Any) -> Any:
        """Return a Series by task or, for survival and hazard, a frame of tasks by `times`."""
        require_keywords(options, ("kind", "times", "device"))
        kind = options.get("kind", "survival" if "times" in options else "median")
        require_option("kind", kind, (*DurationFamily.prediction_kinds, *CURVE_KINDS))
        if (kind in CURVE_KINDS) != ("times" in options):
            raise ChoiceError('`times` goes with kind="survival" or "hazard", and they need it.')
        if kind not in CURVE_KINDS:
            return super().compute_predictions(bound_model, point, **options)
        self.require_valid_point(bound_model, point)
        times = validate_times(options["times"], kind)
        if len(times) * len(bound_model.data) > MAX_CELLS:
            raise ChoiceError(f"Tasks × `times` is limited to {MAX_CELLS:,}. Use fewer of either.")
        batch = create_likelihood_objective(bound_model.problem, options.get("device")).batch
        points = np.tile(point, (len(times), 1))
        rows = np.zeros(len(times), dtype=int)
        values = batch.evaluate_rows_per_unit(_Curve(kind), points, rows, times)
        return pd.DataFrame(values.T, bound_model.data.index, pd.Index(times, name="time"))


def validate_times(values: Any, kind: str) -> Floats:
    """Return `values` as a vector of finite, positive numbers; survival also accepts 0."""
    try:
        times = np.atleast_1d(np.asarray(values, dtype=float))
    except (TypeError, ValueError):
        times = np.empty(0)
    is_valid = np.isfinite(times) & (times >= 0 if kind == "survival" else times > 0)
    if times.ndim > 1 or not times.size or not is_valid.all():
        raise ChoiceError("`times` must be a list of numbers above 0.")
    return times
