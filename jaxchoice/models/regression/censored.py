"""Normal regressions that are censored (`Tobit`) or truncated (`Truncated`) at limits."""

from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.arrays import Floats
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.family import Block, draw_per_unit
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.expression import Node
from jaxchoice.data.observations import Observations
from jaxchoice.data.validation import Fault, make_missing_fault
from jaxchoice.design.factored import require_complete
from jaxchoice.design.state import State
from jaxchoice.errors import ChoiceError
from jaxchoice.models.assembly import mark_unfittable
from jaxchoice.models.distributions import FINITE_INFINITY, Normal
from jaxchoice.models.regression.base import OutcomeArrays
from jaxchoice.models.regression.continuous import ContinuousFamily, ContinuousRegression

NORMAL = Normal()


class LimitedFamily(ContinuousFamily):
    """A normal outcome with the limits `lower` and `upper`, which may be infinite."""

    is_censored: ClassVar[bool] = False
    """Whether an outcome at a limit stands for any value beyond it."""

    def compute_expectation(
        self, linear_predictor: Array, params: Array, block: Block, kind: str
    ) -> Array:
        """Return each unit's prediction of the given `kind`."""
        if kind == "latent":
            return linear_predictor[0]
        (lower, a), (upper, b) = _standardize_limits(linear_predictor, params, block)
        log_inside = NORMAL.log_interval_probability(a, b)
        if kind == "probability":
            return jnp.exp(log_inside)
        lower_ratio, upper_ratio = (jnp.exp(NORMAL.log_density(z) - log_inside) for z in (a, b))
        conditional = (linear_predictor[0] + params[0] * (lower_ratio - upper_ratio)).clip(
            block["lower"], block["upper"]
        )
        if kind == "conditional":
            return conditional
        limit_terms = lower * jax.scipy.special.ndtr(a) + upper * jax.scipy.special.ndtr(-b)
        return jnp.exp(log_inside) * conditional + limit_terms


def _standardize_limits(
    linear_predictor: Array, params: Array, block: Block
) -> list[tuple[Array, Array]]:
    """Return each limit (0 if infinite) and its distance from the mean, in sigmas."""
    limits = []
    for limit, infinity in ((block["lower"], -FINITE_INFINITY), (block["upper"], FINITE_INFINITY)):
        is_finite = jnp.isfinite(limit)
        finite_limit = jnp.where(is_finite, limit, 0.0)
        limits.append(
            (
                finite_limit,
                jnp.where(
                    is_finite, (finite_limit - linear_predictor[0]) * (1 / params[0]), infinity
                ),
            )
        )
    return limits


@final
@dataclass(frozen=True)
class TobitFamily(LimitedFamily):
    """A normal outcome that is censored at its limits."""

    is_censored = True
    prediction_kinds = ("censored", "latent", "conditional", "probability")

    def loglik(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return the log-likelihood of each unit."""
        outcome = block["outcome"]
        z = (outcome - linear_predictor[0]) * (1 / params[0])
        is_at_lower = outcome <= block["lower"]
        is_at_upper = outcome >= block["upper"]
        log_tail = NORMAL.log_cdf(jnp.where(is_at_lower, z, -z))
        return jnp.where(
            is_at_lower | is_at_upper, log_tail, NORMAL.log_density(z) - jnp.log(params[0])
        )

    def simulate(
        self, linear_predictor: Array, params: Array, block: Block, keys: Array
    ) -> dict[str, Array]:
        """Draw a new outcome for each unit."""
        latent = linear_predictor[0] + params[0] * draw_per_unit(NORMAL.draw_samples, keys)
        return {"outcome": latent.clip(block["lower"], block["upper"])}


@final
@dataclass(frozen=True)
class TruncatedFamily(LimitedFamily):
    """A normal outcome that is sampled only between its limits."""

    prediction_kinds = ("conditional", "latent", "censored", "probability")

    def loglik(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return the log-likelihood of each unit."""
        (_, a), (_, b) = _standardize_limits(linear_predictor, params, block)
        z = (block["outcome"] - linear_predictor[0]) * (1 / params[0])
        return NORMAL.log_density(z) - jnp.log(params[0]) - NORMAL.log_interval_probability(a, b)

    def simulate(
        self, linear_predictor: Array, params: Array, block: Block, keys: Array
    ) -> dict[str, Array]:
        """Draw by inverting the CDF in its lower tail, where small probabilities are precise."""
        (_, a), (_, b) = _standardize_limits(linear_predictor, params, block)
        sign = jnp.where(a + b > 0, -1.0, 1.0)
        start_cdf = jax.scipy.special.ndtr(sign * a)
        end_cdf = jax.scipy.special.ndtr(sign * b)
        probability = start_cdf + (end_cdf - start_cdf) * draw_per_unit(jax.random.uniform, keys)
        z = sign * jax.scipy.special.ndtri(probability)
        z = jnp.where(jnp.isfinite(z), z, jnp.where(sign < 0, a, b))
        return {
            "outcome": (linear_predictor[0] + params[0] * z).clip(block["lower"], block["upper"])
        }


@dataclass(frozen=True, eq=False)
class LimitedRegression(ContinuousRegression):
    """A regression whose limits are each a number, a column, an expression or None."""

    lower: float | str | None = 0
    upper: float | str | None = None

    family: ClassVar[LimitedFamily]

    def __post_init__(self) -> None:
        """Validate the arguments."""
        super().__post_init__()
        for name in ("lower", "upper"):
            limit = getattr(self, name)
            if isinstance(limit, Real) and limit == limit:
                is_unbounded = float(limit) == (-np.inf if name == "lower" else np.inf)
                object.__setattr__(self, name, None if is_unbounded else float(limit))
            elif not isinstance(limit, str | None):
                raise ChoiceError(f"`{name}` must be a number, a column or None, not {limit!r}.")
        if self.lower is None and self.upper is None:
            raise ChoiceError(
                f"{self.title} needs `lower` or `upper`. With neither, use jc.Linear."
            )
        lower = self.lower
        upper = self.upper
        if isinstance(lower, float) and isinstance(upper, float) and lower >= upper:
            raise ChoiceError(
                f"lower={lower:g} must be below upper={upper:g}. For no lower limit, pass None."
            )

    def list_input_nodes(self, data: Dataset) -> list[Node]:
        """Return the expressions of the terms and the limits."""
        limits = [
            self.parse_expression(data, x) for x in (self.lower, self.upper) if isinstance(x, str)
        ]
        return [*super().list_input_nodes(data), *limits]

    def read_limits(self, data: Observations) -> dict[str, Floats]:
        """Return `lower` and `upper` by task, infinite where there is no limit."""
        limits = {}
        faults = []
        for name, limit, infinity in (
            ("lower", self.lower, -np.inf),
            ("upper", self.upper, np.inf),
        ):
            if isinstance(limit, str):
                limits[name] = data.evaluate_numbers(self.parse_expression(data, limit))
                faults.append(make_missing_fault(np.isnan(limits[name]), limit))
            else:
                limits[name] = np.broadcast_to(infinity if limit is None else limit, len(data))
        is_inverted = limits["lower"] >= limits["upper"]
        faults.append(Fault(is_inverted, "`lower` is not below `upper`", "Correct the limits"))
        require_complete(data, faults)
        return limits

    def read_outcome(self, data: Observations, state: State) -> OutcomeArrays:
        """Return the outcome and its limits, refusing an outcome beyond a limit."""
        outcome, faults = self.read_numbers(data, self.outcome)
        limits = self.read_limits(data)
        for name, side, is_beyond in (("lower", "below", np.less), ("upper", "above", np.greater)):
            description = f"{self.outcome!r} is {side} its {name} limit, {getattr(self, name)!r},"
            remedy = self.describe_remedy("max" if name == "lower" else "min", getattr(self, name))
            faults.append(Fault(is_beyond(outcome, limits[name]), description, remedy))
        require_complete(data, faults)
        return {"outcome": outcome, **limits}

    @abstractmethod
    def describe_remedy(self, function: str, limit: float | str) -> str:
        """Return the advice for an outcome beyond `limit`; `function` would clip it there."""

    def bind_outcome(
        self,
        data: Observations,
        state: State,
        outcome_arrays: OutcomeArrays | None,
        *,
        padded: bool,
    ) -> BoundModel:
        """Bind to `data`. If every outcome is at a limit, the model cannot be fitted."""
        arrays = outcome_arrays or {"outcome": np.zeros(len(data)), **self.read_limits(data)}
        problem = self.build_location_scale_problem(self.family, data, state, arrays, padded=padded)
        is_inside = (arrays["lower"] < arrays["outcome"]) & (arrays["outcome"] < arrays["upper"])
        if outcome_arrays and not np.any(is_inside & data.sample.is_included):
            problem = mark_unfittable(
                problem,
                f"Every value of {self.outcome!r} is censored, at a limit, so its scale is "
                "unknown. Check `lower` and `upper`, or fit a binary model.",
            )
        censored = ~is_inside if self.family.is_censored else None
        return BoundModel(problem, data, state, None, outcome_arrays is not None, censored=censored)


@final
@dataclass(frozen=True, eq=False)
class Tobit(LimitedRegression):
    """Censored normal regression.

    y = min(max(xβ + sigma · ε, lower), upper), where ε is standard normal. `predict` takes the
    `kind` "censored" (the default), "latent", "conditional" or "probability".

    Parameters
    ----------
    formula : str
        `outcome ~ terms`.
    lower : float, str or None, default 0
       The lower limit: a number, a column or an expression. None means no limit.
    upper : float, str or None, default None
       The upper limit, in the same forms.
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
       If there is no limit, or `lower` is not below `upper`. `fit` refuses outcomes beyond them.

    Examples
    --------
    >>> fit = jc.Tobit("y ~ x").with_params({"Intercept": 0.0, "x": 1.0, "sigma": 1.0})
    >>> fit.predict(pd.DataFrame({"x": [0.0, 1.0]})).round(3).tolist()
    [0.399, 1.083]
    """

    family = TobitFamily()

    likelihood_id = "normal"

    def describe_remedy(self, function: str, limit: float | str) -> str:
        """Suggest censoring the outcome at the limit."""
        return f"Correct the limit, or censor it there: '{function}({self.outcome}, {limit}) ~ ...'"


@final
@dataclass(frozen=True, eq=False)
class Truncated(LimitedRegression):
    """Truncated normal regression.

    y = xβ + sigma · ε, where ε is standard normal, and only y between the limits is sampled.
    `predict` takes the `kind` "conditional" (the default), "latent", "censored" or "probability".

    Parameters
    ----------
    formula : str
        `outcome ~ terms`.
    lower : float, str or None, default 0
       The lower limit: a number, a column or an expression. None means no limit.
    upper : float, str or None, default None
       The upper limit, in the same forms.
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
       If there is no limit, or `lower` is not below `upper`. `fit` refuses outcomes beyond them.

    Examples
    --------
    >>> fit = jc.Truncated("y ~ x").with_params({"Intercept": 0.0, "x": 1.0, "sigma": 1.0})
    >>> fit.predict(pd.DataFrame({"x": [0.0, 1.0]})).round(3).tolist()
    [0.798, 1.288]
    """

    family = TruncatedFamily()

    @property
    def likelihood_id(self) -> Hashable:
        """The limits are part of the distribution."""
        return "truncated", self.lower, self.upper

    def describe_remedy(self, function: str, limit: float | str) -> str:
        """Suggest excluding the rows."""
        return "Correct the limit, or leave those rows out with `where`"
