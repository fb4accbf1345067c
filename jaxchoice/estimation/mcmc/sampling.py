"""The MCMC estimator: from a hierarchical model bound to data to its `Posterior`."""

from dataclasses import replace
from typing import cast

import numpy as np

from jaxchoice.arrays import Floats
from jaxchoice.backend.devices import limit_blas_threads
from jaxchoice.core.array_keys import COVARIATES
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.errors import ChoiceError, NotIdentifiedError
from jaxchoice.estimation.covariance import get_default_kind
from jaxchoice.estimation.facts import collect_facts, collect_parameter_facts
from jaxchoice.estimation.full_sample import FullSample
from jaxchoice.estimation.mcmc import evidence, priors, summaries
from jaxchoice.estimation.mcmc.chains import Chain, run_chains
from jaxchoice.estimation.mcmc.diagnostics import import_diagnostics
from jaxchoice.estimation.options import FitOptions
from jaxchoice.models.facts import FitFacts
from jaxchoice.models.mixtures.hierarchical import (
    NO_OPTIMUM_MESSAGE,
    BoundHierarchy,
    HierarchicalBayes,
)
from jaxchoice.models.mixtures.person_likelihood import PersonLikelihood
from jaxchoice.models.model import Model
from jaxchoice.optimize.objectives import Blend
from jaxchoice.results.posterior import Posterior

MAX_PRIOR_Z_SCORE = 3.0
"""A posterior mean more than this many prior deviations from the prior mean is reported."""


def estimate_by_mcmc(model: Model, bound_model: BoundModel, options: FitOptions) -> Posterior:
    """Sample the posterior. Of the options, only `device` and `seed` may be set."""
    optimizer_options = (options.penalty, options.covariance, options.solver)
    if options.objective_spec.a or any(x is not None for x in optimizer_options):
        raise ChoiceError(NO_OPTIMUM_MESSAGE)
    return sample_posterior(model, bound_model, options.device, options.seed)


@limit_blas_threads()
def sample_posterior(
    model: Model, bound_model: BoundModel, device: str | None, seed: int
) -> Posterior:
    """Run the chains from the pooled fit of the wrapped model, and summarize their draws."""
    model = cast(HierarchicalBayes, model)
    bound_model = cast(BoundHierarchy, bound_model)
    require_panel(bound_model)
    import_diagnostics()  # A missing extra is reported before the chains run.
    hierarchy = bound_model.hierarchy
    problem = bound_model.problem
    base = bound_model.base.problem
    covariates = np.asarray(problem.arrays[COVARIATES])
    _require_full_rank(covariates)
    parameters = (*base.parameters, *problem.parameters[len(base.parameters) :])
    prior, normal_indices = priors.build_prior(hierarchy, parameters, covariates, model.prior or {})

    # A proper prior would hide a term that the data cannot identify; the pooled fit rejects it.
    pooled = FullSample.solve(
        model, bound_model.base, [Blend(0.0)], penalty=None, device=device, seed=seed
    )
    is_undetermined = pooled.solution.is_flat | (pooled.solution.direction != 0)
    point = np.where(is_undetermined, base.start, pooled.solution.point)
    values = base.expand_to_parameters(point)[0]
    triples = zip(hierarchy.links, values, base.parameters, strict=True)
    start = np.array([link.invert(value, 0.1 / (x.scale or 1.0)) for link, value, x in triples])

    arrays = {**problem.arrays, **problem.constants}
    likelihood = PersonLikelihood.from_arrays(hierarchy, arrays, values, device)
    scales = priors.compute_latent_scales(hierarchy, base.parameters)
    chains = [Chain(likelihood, prior, start, scales, [seed, k]) for k in range(model.chains)]
    draws = run_chains(chains, model.warmup, model.samples)

    fit = summaries.build_posterior(model, bound_model, draws, values)
    means = fit.to_estimate().point
    measures, in_sample = summaries.compute_posterior_measures(bound_model, means, device)
    table, z_scores = summaries.build_prior_table(bound_model, prior, normal_indices, draws)
    facts = collect_facts(pooled, pooled.solution, measures) | collect_parameter_facts(bound_model)
    facts |= FitFacts(
        units=problem.unit_count,
        default_covariance="posterior",
        chains=model.chains,
        samples=model.samples,
        in_sample=in_sample,
        harmonic_mean=evidence.compute_harmonic_mean(draws),
        prior_df=prior.df,
        against_prior=table.index[abs(z_scores) > MAX_PRIOR_Z_SCORE].tolist(),
        one_signed=[x.name for x in problem.parameters if x.lower >= 0 or x.upper <= 0],
    )
    if model.marginal:
        value, error = evidence.estimate_log_marginal_density(likelihood, prior, draws, seed)
        facts |= FitFacts(log_marginal_density=value, log_marginal_density_error=error)
    return replace(
        fit,
        measures=measures,
        facts=facts,
        details={**fit.details, "prior": table},
        tables={**fit.tables, "Prior": table},
    )


def require_panel(bound_model: BoundModel) -> None:
    """Raise unless the data has outcomes for independent, equally weighted people."""
    bound_model.require_outcome()
    sample = bound_model.data.sample
    if sample.person is None or bound_model.problem.unit_count < 2:
        raise ChoiceError(
            "HierarchicalBayes estimates each person's coefficients from their repeated tasks. "
            "Build the data with `person`, of two or more people; or use jc.Mixed."
        )
    if get_default_kind(bound_model) == "cluster" or np.ptp(sample.normalized_weights) > 1e-12:
        raise ChoiceError(
            "A posterior treats people as independent and equally weighted, so it cannot honour "
            "`weight`, `strata`, or a `cluster` other than the person. Omit them and add their "
            "determinants to `covariates`; or use jc.Mixed. `frequency` is honoured."
        )


def _require_full_rank(covariates: Floats) -> None:
    """Raise if the rows of `covariates` (covariates, people) are collinear."""
    magnitudes = abs(covariates).max(axis=1, keepdims=True)
    if not magnitudes.all() or np.linalg.matrix_rank(covariates / magnitudes) < len(covariates):
        raise NotIdentifiedError(
            "The model is not identified: across people, one of the `covariates` is constant or "
            "a combination of the others. Remove it."
        )
