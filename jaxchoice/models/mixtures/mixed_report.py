"""The results of a mixed model besides its parameters."""

from collections.abc import Sequence
from typing import cast

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxchoice.arrays import Floats
from jaxchoice.backend.batch import Batch
from jaxchoice.backend.blocks import Blocks
from jaxchoice.backend.devices import use_float64
from jaxchoice.backend.importance import is_adaptive
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.backend.quantities import compute_scores
from jaxchoice.core.array_keys import COUNT, DRAW_SET, DRAWS, NODE_SEED, WEIGHT
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.family import Block
from jaxchoice.core.kernel import Kernel
from jaxchoice.core.problem import Parameter
from jaxchoice.errors import warn
from jaxchoice.models.estimate import Estimate, FitAdditions
from jaxchoice.models.mixtures.distributions import Distribution, Population
from jaxchoice.models.mixtures.draws import REPLICATE_COUNT
from jaxchoice.models.mixtures.mixing import MixedFamily
from jaxchoice.models.mixtures.panel import get_person_index
from jaxchoice.models.simulation_error import tabulate_errors


def build_mixed_results(
    estimate: Estimate, bound_model: BoundModel, objective: BatchedObjective
) -> FitAdditions:
    """Return the tables of people, distributions, correlations and simulation error."""
    population = cast(MixedFamily, bound_model.problem.kernel.family).population
    values = estimate.parameters["point"].to_numpy()
    random_indices = list(population.random_indices)
    names = [bound_model.parameter_names[k] for k in random_indices]
    by_person = objective.batch.evaluate_per_unit(_compute_person_results, estimate.point)
    person_index = get_person_index(bound_model)
    details = {
        name: pd.DataFrame(by_person[moment][random_indices].T, person_index, names)
        for name, moment in (("person_params", "mean"), ("person_deviations", "deviation"))
    }
    moments = _tabulate_distributions(population, values).set_axis(names)
    moments.insert(0, "distribution", list(estimate.state["random"].values()))
    details["distributions"] = moments
    for name, distribution in zip(names, population.distributions, strict=True):
        is_zero = abs(moments["mean"][name]) < 1e-8
        if distribution.link != "identity" and not estimate.converged and is_zero:
            warn(_describe_sign_constraint(name, distribution))
    tables = {"Random coefficients": moments}
    if population.correlated_indices:
        with use_float64():
            factor = np.asarray(population.compute_correlation_factor(jnp.asarray(values)))
        labels = [names[k] for k in population.correlated_indices]
        details["correlations"] = pd.DataFrame(factor @ factor.T, labels, labels)
        tables["Correlations of the underlying normals"] = details["correlations"]
    if is_adaptive(bound_model.problem):
        return FitAdditions(tables=tables, details=details)
    error = _estimate_simulation_error(estimate, bound_model, objective, by_person["terms"])
    return FitAdditions(tables=tables, details=details) | error


def _compute_person_results(
    kernel: Kernel, coefficients: Array, setting: Array, block: Block
) -> dict[str, Array]:
    """Return the posterior moments, and for plain draws the log-likelihood and scores `terms`."""
    family = cast(MixedFamily, kernel.family)
    if NODE_SEED in block:
        return family.compute_posterior_moments(coefficients, block)
    loglik = kernel.call_at_coefficients(family.loglik, coefficients, block)
    terms = jnp.concatenate([loglik[None], compute_scores(kernel, coefficients, setting, block)])
    return family.compute_posterior_moments(coefficients, block) | {"terms": terms}


def _estimate_simulation_error(
    estimate: Estimate, bound_model: BoundModel, objective: BatchedObjective, terms: Floats
) -> FitAdditions:
    """Estimate the standard deviation, over draws, of the log-likelihood and the estimates.

    Each person is given another set of the pool. Sets are independent, so half the squared changes
    in each set's `terms` sum to their variance. A Newton step maps the scores' to the estimates'.
    """
    problem = bound_model.problem
    set_indices = np.asarray(problem.arrays[DRAW_SET])
    set_count = len(problem.constants[DRAWS])
    if estimate.inference is None or set_count < 2:
        return FitAdditions()
    weights = np.asarray(problem.arrays[COUNT]) * np.asarray(problem.arrays[WEIGHT])
    rotation_count = min(set_count - 1, -(-REPLICATE_COUNT // len(np.unique(set_indices))))
    variance = np.zeros(1 + len(estimate.point))
    for shift in range(1, rotation_count + 1):
        rotated = bound_model.with_arrays({DRAW_SET: (set_indices + shift) % set_count})
        batch = Batch(Blocks(rotated.problem, objective.batch.blocks.device))
        rotated_terms = batch.evaluate_per_unit(_compute_person_results, estimate.point)["terms"]
        changes = (rotated_terms - terms) * weights
        steps = estimate.inference.bread @ changes[1:][problem.positions]
        by_set = pd.DataFrame(np.vstack([changes[:1], steps]).T).groupby(set_indices).sum()
        variance += (by_set.to_numpy() ** 2).sum(axis=0)
    loglik_error, *errors = np.sqrt(variance / (2 * rotation_count))
    return tabulate_errors(estimate, loglik_error, np.array(errors))


def build_hints(parameters: Sequence[Parameter], population: Population) -> dict[str, str]:
    """Return the explanations for the parameters that are commonly not identified."""
    hints = {
        x.name: "A correlation is undefined if a standard deviation is 0. Remove the coefficient "
        "that does not vary from `random` or `correlated`."
        for x in parameters[population.base_size + len(population.random_indices) :]
    }
    for k, distribution in population.distribution_by_index.items():
        if distribution.link != "identity":
            name = parameters[k].name
            hints |= dict.fromkeys(
                (name, f"sd:{name}"), _describe_sign_constraint(name, distribution)
            )
    return hints


def _describe_sign_constraint(name: str, distribution: Distribution) -> str:
    """Explain why a coefficient with a one-signed distribution may be estimated as 0."""
    sign = "positive" if distribution.sign > 0 else "negative"
    return (
        f"The distribution of {name!r} allows only {sign} values, and its estimate has collapsed "
        'to 0: the coefficient may have the other sign. `random` accepts "lognormal" and '
        '"negative_lognormal".'
    )


def _tabulate_distributions(population: Population, values: Floats) -> pd.DataFrame:
    """Return the coefficients' moments, which for most distributions are not the parameters."""
    spreads = abs(values[population.base_size :])
    with np.errstate(all="ignore"):
        rows = [
            distribution.compute_moments(values[k], spreads[row])
            for row, (k, distribution) in enumerate(population.distribution_by_index.items())
        ]
    return pd.DataFrame(rows, columns=["mean", "sd", "median", "share_positive"])
