"""What a model declares about itself, so that analyses and studies never test its class."""

from collections.abc import Hashable, Mapping
from enum import Flag, auto
from typing import cast

import pandas as pd

from jaxchoice.core.problem import Role
from jaxchoice.design.state import State


class Capability(Flag):
    """The analyses that are valid only for some models.

    A model lists its own in the class attribute `capabilities`. Predictions, effects, shares,
    tests, diagnostics and studies need no declaration.

    Attributes
    ----------
    NONE
        The default.
    ODDS_RATIOS
        The coefficients are log odds ratios, as `odds_ratios` requires.
    IIA
        The odds of two alternatives do not depend on the others, which `hausman_mcfadden` tests.
    INCLUSIVE_VALUE
        The family has a method `inclusive_value(linear_predictor, params, block)` that returns
        each task's expected maximum utility, for `inclusive_values` and `consumer_surplus`.
    SURVIVAL
        The family computes survival and hazard functions, for `survival_curves`.

    Examples
    --------
    >>> jc.Logit("gc + ttme").supports(jc.Capability.ODDS_RATIOS | jc.Capability.IIA)
    True
    >>> jc.Probit("gc + ttme").supports(jc.Capability.IIA)
    False
    """

    NONE = 0
    ODDS_RATIOS = auto()
    IIA = auto()
    INCLUSIVE_VALUE = auto()
    SURVIVAL = auto()


class ModelTraits:
    """The declarations of a model. Every default is the one that assumes the least.

    A subclass overrides a property with another property or with a plain class attribute.
    """

    @property
    def capabilities(self) -> Capability:
        """The model-specific analyses that are valid."""
        return Capability.NONE

    def supports(self, capability: Capability) -> bool:
        """Return whether the model declares every flag in `capability`."""
        return capability in self.capabilities

    @property
    def likelihood_id(self) -> Hashable:
        """The error distribution. `lr_test` accepts two models as nested only if it is equal.

        A model that reduces to a logit or a probit declares "logit" or "probit". By default a
        model nests only models of its own class.
        """
        return cast(Hashable, type(self))

    @property
    def has_alternatives(self) -> bool:
        """Whether the model takes `ChoiceData` and has a `utility`, as opposed to a `formula`."""
        return False

    @property
    def has_budget(self) -> bool:
        """Whether money enters through a budget constraint, and not as a term of the utility."""
        return False

    @property
    def accepts_new_alternatives(self) -> bool:
        """Whether `Fit.add_alternative` applies although the model distinguishes alternatives."""
        return False

    @property
    def reference_alternative(self) -> Hashable | None:
        """The alternative that the user chose as the reference, if any."""
        return None

    @property
    def scale_column(self) -> str | None:
        """The column whose levels each multiply the utility by a scale parameter, if any."""
        return None

    @property
    def outcome_expression(self) -> str | None:
        """The formula's outcome, with `define` applied; None if the data holds the outcome."""
        return None

    @property
    def opaque_columns(self) -> tuple[str, ...]:
        """The columns that a user's function reads, whose use no expression reveals."""
        return ()

    def has_constant_slope(self, name: str, params: pd.Series, state: State | None) -> bool:
        """Return False if a user function uses parameter `name` other than as a column's slope."""
        return True

    @property
    def is_sampled(self) -> bool:
        """Whether the model is estimated by MCMC, as opposed to optimization."""
        return False

    @property
    def class_count(self) -> int:
        """The number of latent classes; 1 if the model has none."""
        return 1

    @property
    def wtp_price(self) -> str | None:
        """The price coefficient, if the other coefficients are in willingness-to-pay space."""
        return None

    @property
    def has_covariates(self) -> bool:
        """Whether person-level covariates shift the locations of random coefficients."""
        return False

    def get_role_by_name(self, name: str) -> tuple[Role, float | None] | None:
        """Return the role and null value of the family's own parameter `name`, or else None.

        Results of `with_params` use it, since they have no data to bind.
        """
        return None

    def get_random_distributions(self, state: State | None) -> Mapping[str, str] | None:
        """Return the declared distribution by parameter or term; None if nothing is random."""
        return None


def get_base_state(state: State | None) -> State:
    """Return the state of the innermost model, which a mixture stores under "base"."""
    state = state or {}
    return get_base_state(state["base"]) if "base" in state else state
