"""The user's specifications of what a fit maximizes."""

from dataclasses import dataclass
from numbers import Real
from typing import Protocol, TypeAlias

from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.errors import ChoiceError, require_option

HIT_RATE_BLEND = 0.9999
"""The hit rate has no finite maximum; a small weight on the likelihood gives it one."""


@dataclass(frozen=True)
class Blend:
    """An `objective` between the likelihood and the hit rate.

    It maximizes (1 − a) · log-likelihood ÷ n + a · expected hit rate.

    Parameters
    ----------
    a : float
        The weight of the hit rate, with 0 ≤ a < 1. At 0 the fit is maximum likelihood.

    Raises
    ------
    ChoiceError
        If `a` is not a number in that range.

    Examples
    --------
    >>> fit = jc.Logit("gc + ttme").fit(jc.datasets.travel_mode(), objective=jc.Blend(0.5))
    >>> round(fit.loglik, 2)
    -204.58
    """

    a: float

    def __post_init__(self) -> None:
        """Validate `a`."""
        if not isinstance(self.a, Real) or not 0 <= float(self.a) < 1:
            raise ChoiceError(
                f"A blend must be at least 0 and below 1, not {self.a!r}. "
                'The hit rate alone has no finite maximum: use objective="hit_rate".'
            )

    def __str__(self) -> str:
        """Return the label used in summaries and tables."""
        return f"blend {self.a:.10g}" if self.a else "likelihood"


@dataclass(frozen=True)
class HitRate:
    """The `objective` of the hit rate: `Blend(0.9999)`, followed by a global search.

    Parameters
    ----------
    search : bool, optional
        By default a short search runs wherever it is affordable: up to 20,000 pairs of a task and
        a rival and 50 coefficients, in a model that is no mixture and has no penalty or `solver`.
        True adds a longer one, on any data. False keeps the local optimum of the blend.
    exact : bool, default False
        Maximize the first-choice hit rate by branch and bound, which also sets
        `fit.accuracy_bound`. The utility must be linear in its parameters.
    timeout : float, default 60
        The seconds after which branch and bound returns its best point and bound, in each fit.

    Raises
    ------
    ChoiceError
        If `timeout` is not a positive number, or `exact` is combined with `search=False`.

    Examples
    --------
    >>> fit = jc.Logit("gc + ttme").fit(jc.datasets.travel_mode(), jc.HitRate(exact=True))
    >>> round(fit.accuracy * 210), fit.accuracy == fit.accuracy_bound
    (171, True)
    """

    search: bool | None = None
    exact: bool = False
    timeout: float = 60.0

    def __post_init__(self) -> None:
        """Validate the arguments."""
        if self.search not in (None, True, False) or self.exact not in (True, False):
            raise ChoiceError(
                f"`search` and `exact` must be True or False, not {self.search!r} and "
                f"{self.exact!r}."
            )
        if self.search is not None:
            object.__setattr__(self, "search", bool(self.search))
        if not isinstance(self.timeout, Real) or not float(self.timeout) > 0:
            raise ChoiceError(
                f"`timeout` must be a positive number of seconds, not {self.timeout!r}."
            )
        if self.exact and self.search is False:
            raise ChoiceError("exact=True is a global search. Omit `search`.")

    @property
    def a(self) -> float:
        """The equivalent blend."""
        return HIT_RATE_BLEND

    def __str__(self) -> str:
        """Return the label used in summaries and tables."""
        return "hit_rate" + " search" * bool(self.search) + " exact" * bool(self.exact)


ObjectiveSpec: TypeAlias = Blend | HitRate


def parse_objective(objective: str | float | ObjectiveSpec) -> ObjectiveSpec:
    """Normalize the `objective` keyword."""
    if isinstance(objective, Blend | HitRate):
        return objective
    if isinstance(objective, int | float) and not isinstance(objective, bool):
        return Blend(objective)
    require_option("objective", objective, ("likelihood", "hit_rate"))
    return HitRate() if objective == "hit_rate" else Blend(0.0)


class Penalty(Protocol):
    """A term that is subtracted from an objective."""

    def apply(self, objective: BatchedObjective, /) -> BatchedObjective:
        """Return `objective` with `l1` and `l2` set, each row's from that row's data."""
