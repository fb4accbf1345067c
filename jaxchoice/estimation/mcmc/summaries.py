"""The parameter table, details and measures of a posterior, computed from the chains' draws."""

import numpy as np
import pandas as pd

from jaxchoice.arrays import Floats
from jaxchoice.backend.objective import create_likelihood_objective
from jaxchoice.core.array_keys import GIVEN_COUNT, TASK_COUNT
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.errors import ChoiceError
from jaxchoice.estimation.mcmc.chains import PosteriorDraws
from jaxchoice.estimation.mcmc.diagnostics import build_convergence_table
from jaxchoice.estimation.mcmc.priors import Prior, unpack_point
from jaxchoice.models.mixtures.hierarchical import BoundHierarchy
from jaxchoice.models.mixtures.hierarchy import Hierarchy
from jaxchoice.models.mixtures.panel import get_person_ids
from jaxchoice.models.mixtures.proposals import adapt_to_outcomes
from jaxchoice.models.model import Model
from jaxchoice.optimize.solution import compute_point_measures
from jaxchoice.results.covariance import Covariance
from jaxchoice.results.posterior import Posterior, find_unconverged_parameters


def build_posterior(
    model: Model, bound_model: BoundHierarchy, draws: PosteriorDraws, base_values: Floats
) -> Posterior:
    """Build the result, without its measures and facts. `base_values` gives the fixed values."""
    samples = _convert_to_parameters(
        bound_model.hierarchy, np.concatenate(draws.points), base_values
    )
    is_fixed = np.array([x.fixed for x in bound_model.problem.parameters])
    means = np.where(is_fixed, samples[0], samples.mean(axis=0))
    columns = {
        "estimate": means,
        "point": means,
        "direction": 0.0,
        "fixed": is_fixed,
        "held": False,
    }
    by_chain = samples.reshape(*draws.logliks.shape, -1)
    convergence = build_convergence_table(by_chain, bound_model.parameter_names)
    convergence.loc[is_fixed] = np.nan
    details = {"convergence": convergence} | _tabulate_people(bound_model, draws, means)
    covariance = np.cov(samples[:, ~is_fixed].T)
    return Posterior(
        model=model,
        state=bound_model.state,
        parameters=pd.DataFrame(columns, convergence.index),
        status="not_converged"
        if find_unconverged_parameters(convergence[~is_fixed])
        else "converged",
        tables={"Coefficients across the people fitted": details["distributions"]},
        details=details,
        uncertainty=Covariance("posterior", covariance, covariance),
        draws=samples,
    )


def _convert_to_parameters(hierarchy: Hierarchy, points: Floats, base_values: Floats) -> Floats:
    """Map the chains' points (n, size) to the reported parameters (n, parameters)."""
    effects, factor, common = unpack_point(hierarchy, points)
    values = np.tile(base_values, (len(points), 1))
    values[:, list(hierarchy.random_indices)] = effects[:, 0]
    common_indices = hierarchy.common_indices
    values[:, list(common_indices)] = hierarchy.apply_links(common.T, common_indices).T
    spreads = np.linalg.norm(factor, axis=-1)
    factor = factor / spreads[..., None]
    correlations = (factor @ factor.mT)[:, *np.tril_indices(spreads.shape[1], -1)]
    return np.hstack([values, spreads, correlations, effects[:, 1:].reshape(len(points), -1)])


def _tabulate_people(
    bound_model: BoundHierarchy, draws: PosteriorDraws, means: Floats
) -> dict[str, pd.DataFrame]:
    """Return the tables of each person's coefficients, and of their distribution over people."""
    hierarchy = bound_model.hierarchy
    names = [bound_model.parameter_names[k] for k in hierarchy.random_indices]
    factor = hierarchy.unpack_population(means)[1]
    factor /= np.linalg.norm(factor, axis=1, keepdims=True)
    person_params = pd.DataFrame(draws.coefficient_mean, get_person_ids(bound_model), names)
    distributions = {
        "distribution": [str(hierarchy.links[k]) for k in hierarchy.random_indices],
        "mean": person_params.mean(),
        "sd": np.sqrt(person_params.var(ddof=0) + (draws.coefficient_sd**2).mean(axis=0)),
    }
    return {
        "person_params": person_params,
        "person_deviations": pd.DataFrame(draws.coefficient_sd, person_params.index, names),
        "correlations": pd.DataFrame(factor @ factor.T, names, names),
        "distributions": pd.DataFrame(distributions),
    }


def compute_posterior_measures(
    bound_model: BoundModel, point: Floats, device: str | None
) -> tuple[dict[str, float], dict[str, float]]:
    """Return the measures of `score`, and the hit rates given all of each person's choices."""
    population = _compute_measures(bound_model, point, device)
    adapted = _compute_measures(adapt_to_outcomes(bound_model, point, device), point, device)
    if np.isnan([*population.values(), *adapted.values()]).any():
        raise ChoiceError(
            "The likelihood is not a number for some coefficients that the population allows. "
            "Give a parameter under a log, root or power `bounds`, or make it lognormal."
        )
    conditional = [name for name in population if name.startswith("conditional_")]
    measures = {name: value for name, value in population.items() if name not in conditional}
    in_sample = {name.removeprefix("conditional_"): adapted[name] for name in conditional}
    return measures | {"loglik": adapted["loglik"]}, in_sample


def _compute_measures(
    bound_model: BoundModel, point: Floats, device: str | None
) -> dict[str, float]:
    """Return the measures at `point`, with the conditional ones given all tasks."""
    problem = bound_model.with_arrays({GIVEN_COUNT: bound_model.problem.arrays[TASK_COUNT]}).problem
    objective = create_likelihood_objective(problem, device)
    return compute_point_measures(objective, point, np.zeros_like(point))


def build_prior_table(
    bound_model: BoundHierarchy, prior: Prior, normal_indices: list[int], draws: PosteriorDraws
) -> tuple[pd.DataFrame, Floats]:
    """Return the prior by parameter, and the z-score of each posterior mean under it."""
    effects, _, common = unpack_point(bound_model.hierarchy, draws.points.mean(axis=(0, 1)))
    names = pd.Index(bound_model.parameter_names)[normal_indices]
    sd = pd.Series(prior.sd, names[: len(prior.sd)]).reindex(names)
    table = pd.DataFrame({"mean": prior.mean, "mean_sd": prior.mean_sd, "sd": sd}, names)
    return table, (np.concatenate([effects.ravel(), common]) - prior.mean) / prior.mean_sd
