"""What a model learns from its data before fitting."""

from typing import Any, TypedDict


class FirstStageState(TypedDict, total=False):
    """The first-stage regression of one endogenous variable."""

    terms: "State"
    """The levels and knots of its terms."""
    names: list[str]
    coefficients: list[float]
    steps: list[float]
    """The change of each coefficient in a finite difference."""
    changes: list[Any]
    """The assignments that prepared its columns in the fitted data. Later ones are a scenario."""


class State(TypedDict, total=False):
    """Labels, levels and knots, as plain JSON. The keys are part of the saved-file format.

    Binding a model reads the keys that are present and learns the missing ones from the data.
    """

    is_category: dict[str, bool]
    """By factor: whether it was categorical in the fitted data."""
    categories: dict[str, Any]
    """By factor: its `name`, `levels`, `base`, `effects` flag and any value-label `codes`."""
    varies: dict[str, bool]
    """By factor: whether it varied within a task."""
    transforms: dict[str, Any]
    """By factor: the knots, center or scale that formulaic learned."""
    spans_constant: list[str]
    """The spline factors whose columns sum to 1."""

    alternatives: list[str] | None
    """The label of each slot; None if the model does not distinguish alternatives."""
    aliases: dict[str, Any]
    """The codes or labels that also name the alternatives of a value-labelled column."""
    opt_out: str | None
    """The label of the opt-out alternative."""
    copies: dict[str, str]
    """By added alternative: the fitted alternative whose parameters it shares."""
    calibrated_copies: list[str]
    """The added alternatives to which calibration gave their own constant."""
    scale: dict[str, Any]
    """The `levels` and `base` of the column that scales the utility."""
    regret_terms: list[str]
    """The coefficients whose attributes enter the regret."""
    first_stages: dict[str, FirstStageState]
    """By endogenous variable, in a control function."""
    function_probe: Any
    """Values of a `Custom` function at fixed inputs, to detect that it has changed."""
    has_outside_good: bool
    """Whether the rest of an MDCEV budget is a good."""
    has_price_variation: bool
    """Whether relative prices vary, without which the alpha profile does not identify sigma."""

    levels: list[Any]
    """The levels of a binary or ordered outcome."""
    level_codes: list[Any]
    """Their codes, if the outcome is value-labelled."""
    binary: bool
    """Whether a linear model's outcome is 0 or 1."""
    attributes: list[list[Any]]
    """A screening rule's (attribute, level) pairs."""

    base: "State"
    """The state of the model that a mixture wraps."""
    membership: "State"
    """The state of a latent-class membership formula."""
    covariates: "State"
    """The state of a mixture's covariate formula."""
    latent: dict[str, "State"]
    """The state of each latent variable's structural equation."""
    indicator_levels: dict[str, list[float]]
    """The levels of each ordered indicator."""
    ignores_indicators: bool
    """Set while a hybrid model is bound to `given` data; never saved."""
    intra: dict[str, str]
    """The distribution of each coefficient that varies between a person's tasks."""
    random: dict[str, str]
    """The distribution of each random coefficient."""
    ghk_draws: int
    """The number of GHK points that a probit needed, if above its default."""
    draws: dict[str, Any]
    """The assignment of draw sets to people."""
