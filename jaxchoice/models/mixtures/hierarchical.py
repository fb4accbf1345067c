"""Hierarchical Bayes: random coefficients with a prior, estimated by MCMC."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, cast, final

import numpy as np
import pandas as pd

from jaxchoice.arrays import Floats
from jaxchoice.backend.importance import MAX_DRAWS
from jaxchoice.core.array_keys import COVARIATES, DRAW_SET, DRAWS
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.kernel import Kernel
from jaxchoice.core.start_policy import StartPolicy
from jaxchoice.data.dataset import Dataset
from jaxchoice.design.formula import parse_terms
from jaxchoice.design.state import State
from jaxchoice.errors import ChoiceError, format_list, require_count, require_option
from jaxchoice.models.constraints import require_unconstrained
from jaxchoice.models.estimate import Estimate
from jaxchoice.models.mixtures import hierarchy_parameters
from jaxchoice.models.mixtures.conditional import (
    ConditionalMixture,
    add_given_prefix,
    select_given_arrays,
)
from jaxchoice.models.mixtures.draws import (
    choose_set_count,
    generate_sobol,
    get_draw_set_indices,
)
from jaxchoice.models.mixtures.hierarchy import PROPOSAL_KEYS, Hierarchy, HierarchyFamily, Link
from jaxchoice.models.mixtures.panel import PanelKernel, get_person_ids, group_by_person
from jaxchoice.models.mixtures.proposals import adapt_to_outcomes, fit_proposals
from jaxchoice.models.mixtures.wrapper import MixtureModel
from jaxchoice.models.model import CONSTRAINT_FIELDS

DISTRIBUTION_NAMES = ("normal", "lognormal", "negative_lognormal")
DRAW_SET_COUNT = 128
"""With a single set, people's simulation errors would accumulate and not cancel."""
MAX_SAMPLES = 1_000_000

NO_OPTIMUM_MESSAGE = (
    "HierarchicalBayes samples a posterior and optimises nothing, so it takes no hit-rate "
    "objective, penalty, solver or covariance, and cannot be bootstrapped, refitted in batches or "
    "wrapped. Use fit.intervals() for its uncertainty, and jc.holdout to compare it. Otherwise "
    "use jc.Mixed(model, random, correlated=True), which has the same likelihood."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class BoundHierarchy(BoundModel):
    """A hierarchical model bound to data."""

    hierarchy: Hierarchy
    base: BoundModel
    """The wrapped model on the same tasks. Its estimates start the chains."""


@final
@dataclass(frozen=True, eq=False)
class HierarchicalBayes(MixtureModel):
    """A model whose coefficients vary between people by a multivariate normal that has a prior.

    For person n with covariates zₙ and tasks t,

        yₙₜ ~ P(· | link(bₙ), θ),    bₙ ~ N(Γᵀ zₙ, Σ),
        Γ, θ ~ N(mean, mean_sd²),    Σ ~ InverseWishart(df, df · diag(sd²)),

    where P is the wrapped model's and θ holds the parameters that are common to everyone. `fit`
    samples the posterior by Markov chain Monte Carlo and returns a `Posterior`; of its keywords,
    only `device` and `seed` apply. It needs data with `person`, and the `bayes` extra.

    Parameters
    ----------
    model : Model
        The model of one task. It must not be a mixture.
    random : list of str or dict, optional
        The parameters or terms that vary, or a dict that gives each "normal", "lognormal" or
        "negative_lognormal". By default, all parameters of the utility are normal.
    covariates : str or list of str, optional
        Terms in variables that are constant within a person. They shift every mean.
    prior : dict, optional
        Any of `mean`, `mean_sd` and `sd`, each a number or numbers by parameter, and `df`. The
        defaults follow the units of each attribute.
    chains : int, default 4
        The number of chains.
    warmup : int, default 500
        The number of discarded tuning sweeps in each chain.
    samples : int, default 2000
        The number of recorded sweeps in each chain.
    draws : int, default 512
        The number of draws for each person in predictions and the log-likelihood.
    marginal : bool, default True
        Whether to estimate the log marginal density.
    fixed, bounds, start : dict, optional
        By parameter of `model`. They apply to every person.

    Raises
    ------
    ChoiceError
        If `model` is a mixture, `random` or `prior` is invalid, or chains × (warmup + samples) is
        above 1,000,000.

    Examples
    --------
    >>> model = jc.HierarchicalBayes(jc.Logit("gc + ttme | 0"), draws=16)
    >>> model.bind(jc.datasets.travel_mode()).parameter_names
    ['gc', 'ttme', 'sd:gc', 'sd:ttme', 'corr:ttme:gc']
    """

    random: Sequence[str] | Mapping[str, str] | None = None
    covariates: str | Sequence[str] | None = None
    prior: Mapping[str, Any] | None = None
    _: KW_ONLY
    chains: int = 4
    warmup: int = 500
    samples: int = 2000
    draws: int = 512
    marginal: bool = True

    estimator_name = "mcmc"
    is_sampled = True
    person_terms_keyword = "covariates"

    def __post_init__(self) -> None:
        """Validate the arguments."""
        super().__post_init__()
        if self.model.is_mixture:
            raise ChoiceError("HierarchicalBayes cannot wrap a mixture. Give it the inner model.")
        random = ["all"] if self.random is None else self.random
        if not isinstance(random, Mapping | list | tuple) or {type(x) for x in random} != {str}:
            raise ChoiceError(
                '`random` must list parameters, as ["price", "brand"], or give their '
                'distributions, as {"price": "negative_lognormal"}. Omit it to select all.'
            )
        for name, distribution in random.items() if isinstance(random, Mapping) else ():
            require_option(f"random[{name!r}]", distribution, DISTRIBUTION_NAMES)
        hierarchy_parameters.require_valid_prior({} if self.prior is None else self.prior)
        for name, minimum in {"chains": 1, "warmup": 1, "samples": 20, "draws": 16}.items():
            require_count(name, getattr(self, name), minimum)
        if self.chains * (self.warmup + self.samples) > MAX_SAMPLES or self.draws > MAX_DRAWS:
            raise ChoiceError(
                f"The limits are {MAX_SAMPLES:,} on chains × (warmup + samples) and "
                f"{MAX_DRAWS:,} on `draws`. Use fewer."
            )
        if not isinstance(self.marginal, bool):
            raise ChoiceError(f"`marginal` must be True or False, not {self.marginal!r}.")
        parse_terms("covariates", self.covariates)

    @property
    def title(self) -> str:
        """The model's name in summaries."""
        return f"Hierarchical Bayes {self.model.title}"

    @property
    def has_covariates(self) -> bool:
        """Whether `covariates` is set."""
        return bool(self.covariates)

    def get_random_distributions(self, state: State | None) -> Mapping[str, str] | None:
        """Return the distributions that `random` names. The others are normal."""
        declared = self.random if isinstance(self.random, Mapping) else {}
        return (state or {}).get("random") or declared

    def bind_base(self, data: Dataset, state: State, *, relative: bool) -> BoundModel:
        """Bind the wrapped model with this model's parameter settings added to it."""
        constraints: dict[str, Any] = {
            name: {**(getattr(self.model, name) or {}), **values}
            for name in CONSTRAINT_FIELDS
            if (values := getattr(self, name))
        }
        if self.constraints:
            constraints["constraints"] = [*(self.model.constraints or ()), *self.constraints]
        model = replace(self, model=replace(self.model, **constraints)) if constraints else self
        base = MixtureModel.bind_base(model, data, state, relative=relative)
        require_unconstrained(base.problem, "HierarchicalBayes")
        return base

    def constrain_parameters(self, bound_model: BoundModel) -> BoundModel:
        """Return `bound_model` unchanged, since `bind_base` applied the constraints."""
        return bound_model

    def build_bound_model(
        self, data: Dataset, state: State, *, padded: bool, relative: bool = True
    ) -> BoundModel:
        """Bind the wrapped model, group it by person, and add the population's parameters."""
        base = self.bind_base(data, state, relative=relative)
        panel = group_by_person(base)
        base_parameters = base.problem.parameters
        selected = hierarchy_parameters.select_random(base.problem, self.random)
        random = state.setdefault("random", selected)
        links = hierarchy_parameters.build_random_links(base_parameters, random)
        covariates, covariate_names = self._build_covariates(panel, state)
        by_index = dict(enumerate(base_parameters))
        hierarchy = Hierarchy(
            tasks=PanelKernel.from_bound_models(base, panel),
            positions=tuple(x.position for x in base_parameters),
            links=tuple(links.get(k, Link(x.lower, x.upper)) for k, x in by_index.items()),
            random_indices=tuple(links),
            common_indices=tuple(k for k, x in by_index.items() if k not in links and not x.fixed),
            covariate_count=len(covariates),
        )
        parameters = hierarchy_parameters.build_parameters(
            base_parameters, hierarchy, covariate_names
        )
        panel = self._add_draws(panel.with_arrays({COVARIATES: covariates}), len(links))
        problem = replace(
            panel.problem,
            kernel=Kernel(HierarchyFamily(hierarchy, self.draws), auxiliary_count=len(parameters)),
            parameters=parameters,
            starts=StartPolicy(refusal=NO_OPTIMUM_MESSAGE),
        )
        panel = replace(panel, problem=problem, state=state)
        return BoundHierarchy(**vars(panel), hierarchy=hierarchy, base=base)

    def _build_covariates(self, panel: BoundModel, state: State) -> tuple[Floats, list[str]]:
        """Return (covariates, people) with the constant first, and the names of the others."""
        design = self.build_person_design(panel, state)
        names = [x.name for x in design.coefficients]
        if names[:1] != ["Intercept"]:
            raise ChoiceError("`covariates` always has a constant, the mean. Remove the 0.")
        return np.stack(design.variables), names[1:]

    def _add_draws(self, panel: BoundModel, dimension: int) -> BoundModel:
        """Add the pool of draws, and the population itself as each person's proposal."""
        from scipy.special import ndtri

        ids = get_person_ids(panel)
        set_count = choose_set_count(DRAW_SET_COUNT, dimension, self.draws)
        identity = np.broadcast_to(np.eye(dimension)[..., None], (dimension, dimension, len(ids)))
        proposal = (np.zeros((dimension, len(ids))), identity, identity)
        arrays: dict[str, Any] = dict(zip(PROPOSAL_KEYS, proposal, strict=True))
        arrays[DRAW_SET] = get_draw_set_indices(ids, {"sets": set_count, "owners": []})
        pool = ndtri(generate_sobol(set_count, dimension, self.draws, 0))
        return panel.with_arrays(arrays, {DRAWS: pool})

    def require_valid_point(self, bound_model: BoundModel, point: Floats) -> None:
        """Also require a positive definite correlation matrix."""
        super().require_valid_point(bound_model, point)
        params = bound_model.problem.expand_to_parameters(point[None])[0]
        try:
            cast(BoundHierarchy, bound_model).hierarchy.unpack_population(params)
        except np.linalg.LinAlgError:
            raise ChoiceError(
                "The `corr:` parameters are not a positive definite matrix. Move them toward 0."
            ) from None

    def condition_on_data(self, bound_model: BoundModel, point: Floats, given: Any) -> BoundModel:
        """Also center each person's draws on their posterior given the `given` outcomes."""
        self.require_valid_point(bound_model, point)
        if given is None:
            return bound_model
        conditioned = super().condition_on_data(bound_model, point, given)
        problem = conditioned.problem
        family = cast(ConditionalMixture, problem.kernel.family)
        covariates = {COVARIATES: problem.arrays[COVARIATES]}
        given_arrays = select_given_arrays({**problem.arrays, **problem.constants}) | covariates
        params = problem.expand_to_parameters(point[None])[0][list(family.parameter_indices)]
        hierarchy = cast(HierarchyFamily, family.given).hierarchy
        arrays = fit_proposals(hierarchy, given_arrays, params) | covariates
        return conditioned.with_arrays(arrays | add_given_prefix(arrays))

    def compute_scores(
        self, bound_model: BoundModel, point: Floats, direction: Floats, **options: Any
    ) -> pd.Series:
        """Implement `Fit.score`. `loglik` uses adapted draws, as the population's are too noisy."""
        bound_model.require_outcome()
        scores = super().compute_scores(bound_model, point, direction, **options)
        if options.get("given") is None:
            adapted = adapt_to_outcomes(bound_model, point, options.get("device"))
            adapted_scores = super().compute_scores(adapted, point, direction, **options)
            scores["loglik"] = adapted_scores["loglik"]
        return scores

    def list_summary_notes(self, estimate: Estimate) -> list[str]:
        """Describe the prior, the likelihood measures and the hit rates."""
        notes = [
            "The prior is normal (mean, mean_sd) for each parameter listed, and for the covariance "
            f"inverse Wishart, with df = {estimate.facts['prior_df']:g} and scale df * diag(sd^2).",
            "The log-likelihood integrates over people's coefficients, at the posterior means.",
            "The harmonic mean is the log marginal density that marketing papers report. It is "
            "biased upward, varies between runs and barely penalises parameters.",
        ]
        distributions = estimate.details["distributions"]["distribution"]
        if names := distributions.index[distributions != "normal"].tolist():
            notes.append(f"The parameters of {format_list(names, 20)} are the underlying normal's.")
        if estimate.facts["in_sample"]:
            notes.append(
                "The plain hit rates are not conditional on a person's choices. Those in sample "
                "are conditional on the choices that they predict, and so are biased upward. For "
                "out-of-sample rates use score(later, given=earlier)."
            )
        return notes
