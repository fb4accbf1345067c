"""The keys of `Fit.facts`. They are stored in saved files, so they cannot be renamed."""

from typing import Any, TypedDict

from jaxchoice.core.problem import Role


class CommonestChoice(TypedDict):
    """The alternative with the largest weighted share of the choices."""

    label: str
    share: float
    always: bool
    """The fit gives it the highest probability in every task."""


class FitFacts(TypedDict, total=False):
    """JSON values that describe the data and the solver of one fit.

    Every key is optional: a fit with given parameters has none, and a family adds its own.
    """

    # The data.
    n: float
    """The sum of frequencies over the tasks of positive weight."""
    units: int
    """The number of terms in the log-likelihood: tasks, or people in a panel."""
    data: dict[str, Any]
    """The keywords that built the data, and the scenario changes applied since."""
    sample_columns: dict[str, Any]
    """The columns and expressions of the sample keywords, such as `weight`."""
    ranges: dict[str, list[float]]
    """The minimum and maximum of each numeric column that a choice model reads."""
    file: str
    """The name of the data's file, without its directory."""
    people: int
    """The number of distinct people, if the data has `person`."""
    sampled: bool
    """The choice sets are samples of the alternatives."""
    dropped: int
    """The number of tasks dropped for missing values."""
    simulated: bool
    """The outcomes were simulated."""
    fingerprint: str
    """A hash of the outcomes, choice-set sizes and weights."""
    censored: float
    """The number of censored observations."""
    commonest: CommonestChoice
    baselines: dict[str, float | None]
    """The log-likelihoods of `equal_shares` and `market_shares`; None where undefined."""

    # Inference.
    default_covariance: str
    """The covariance kind that the sampling design requires, "replicate weights" or "posterior"."""
    design_degrees: float | None
    """Clusters minus strata if the default covariance is clustered; otherwise None."""
    terms: dict[str, list[str]]
    """The parameter names of each term or group."""
    roles: dict[str, Role]
    """The role of each parameter. Read it with `parameter_roles.get_roles`."""
    null_values: dict[str, float | None]
    """The null value of each parameter for which it is not 0."""
    bounds: dict[str, list[float]]
    """The finite bounds of each free parameter that has any."""
    equality_count: int
    """The number of independent equalities between free parameters, which `Fit.k` omits."""
    nests_baselines: dict[str, list[str]]
    """For each baseline that is a special case of the model, the parameters that it leaves free."""

    # The solver.
    passes: int
    """The number of evaluations over all the data."""
    accuracy_bound: float
    """The upper bound on the first-choice hit rate that branch and bound proved."""
    starts: list[float]
    """The objective value reached from each start, in descending order."""

    # Added by the linear probability model and the mixtures.
    outside: float
    """The number of predicted probabilities outside [0, 1]."""
    cross_section: bool
    """The data of a mixture has no `person`."""
    loglik_simulation_error: float
    """The standard deviation of the log-likelihood over independent sets of draws."""
    draw_counts: list[int]
    """The minimum, mean and maximum over people of the adaptive draws behind the estimates."""
    intra_error: float
    """The error in the log-likelihood of the quadrature rule for `intra`."""
    starts_at_best: int
    """The number of starts that reached the best optimum."""
    empty_classes: list[str]
    """The latent classes with almost no expected members."""

    # Added by MCMC.
    chains: int
    samples: int
    """The number of retained draws per chain."""
    in_sample: dict[str, float]
    """Hit rates of each person's posterior coefficients on that person's fitted choices."""
    harmonic_mean: float
    """The harmonic-mean estimate of the log marginal density."""
    log_marginal_density: float
    log_marginal_density_error: float
    """The Monte Carlo error of the bridge-sampling estimate `log_marginal_density`."""
    prior_df: float
    """The degrees of freedom of the inverse Wishart prior."""
    against_prior: list[str]
    """Parameters whose posterior mean is over three prior standard deviations from the prior's."""
    one_signed: list[str]
    """Parameters whose bounds exclude one sign."""
