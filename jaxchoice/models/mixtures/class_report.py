"""The results of a latent-class model besides its parameters."""

from collections.abc import Iterator, Sequence

import jax
import numpy as np
import pandas as pd
from jax import Array

from jaxchoice.arrays import Ints
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.core.array_keys import COUNT
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.family import Block
from jaxchoice.core.kernel import Kernel
from jaxchoice.core.problem import Parameter
from jaxchoice.errors import format_list, warn
from jaxchoice.models.estimate import Estimate, FitAdditions
from jaxchoice.models.facts import FitFacts
from jaxchoice.models.mixtures.classes import compute_class_shares, get_class_family
from jaxchoice.models.mixtures.panel import get_person_index

OPTIMUM_TOLERANCE = 0.01
"""Starts whose log-likelihoods differ by less than this reached the same optimum."""
MIN_CLASS_SIZE = 2.0
"""A class with a smaller expected number of people is reported as nearly empty."""
MIN_SIGMA_RATIO = 0.01
"""A class whose sigma is a smaller fraction of the largest is reported as degenerate."""


def build_class_results(
    estimate: Estimate, bound_model: BoundModel, objective: BatchedObjective
) -> FitAdditions:
    """Return the tables of classes and people, and warn of empty or degenerate classes."""
    family = get_class_family(bound_model.problem.kernel)
    indices = np.array(family.parameter_indices, int)
    person_index = get_person_index(bound_model)
    labels = pd.Index([f"class{c + 1}" for c in range(family.class_count)])
    names = [bound_model.parameter_names[k].removesuffix(":class1") for k in indices[0]]
    by_person = objective.batch.evaluate_per_unit(_compute_person_results, estimate.point)
    posteriors = pd.DataFrame(by_person["posterior"].T, person_index, labels)
    shares = compute_class_shares(objective, estimate.point[None])[0]
    sizes = np.asarray(bound_model.problem.arrays[COUNT]) @ posteriors
    table = pd.DataFrame({"share": shares, "people": sizes})
    means = by_person["mean"]
    details = {
        "classes": table,
        "class_params": pd.DataFrame(estimate.params.to_numpy()[indices.T], names, labels),
        "posteriors": posteriors,
        "person_params": pd.DataFrame(means.T, person_index, names[: len(means)]),
    }
    logliks = np.array(estimate.facts["starts"] or [0.0])
    facts = FitFacts(starts_at_best=int((logliks > logliks[0] - OPTIMUM_TOLERANCE).sum()))
    if len(labels) > 1 and (empty := table.index[table["people"] < MIN_CLASS_SIZE].tolist()):
        facts["empty_classes"] = empty
        warn(describe_empty_classes(empty))
    for note in describe_degenerate_sigma(details["class_params"]):
        warn(note)
    return FitAdditions(facts, {"Classes": table}, details)


def _compute_person_results(
    kernel: Kernel, coefficients: Array, _: Array, block: Block
) -> dict[str, Array]:
    """Return each person's posterior moments, and their class probabilities (classes, B)."""
    family = get_class_family(kernel)
    block = family.add_posterior_nodes(coefficients, block)
    posterior = jax.nn.softmax(family.compute_class_log_joint(coefficients, block), axis=0)
    return family.compute_posterior_moments(coefficients, block) | {"posterior": posterior}


def describe_degenerate_sigma(class_params: pd.DataFrame) -> Iterator[str]:
    """Yield a warning if one class's sigma is near 0."""
    if "sigma" not in class_params.index:
        return
    sigma = class_params.loc["sigma"]
    if sigma.min() < MIN_SIGMA_RATIO * sigma.max():
        yield (
            f"'sigma:{sigma.idxmin()}' is tiny: below {MIN_SIGMA_RATIO:.0%} of another class's. A "
            "class that fits a few outcomes exactly makes the likelihood unbounded. Use fewer "
            'classes, shared=["sigma"], or a lower bound on sigma.'
        )


def describe_empty_classes(labels: list[str]) -> str:
    """Return the warning for classes below `MIN_CLASS_SIZE`."""
    return (
        f"Nearly empty, with fewer than {MIN_CLASS_SIZE:g} people expected: {format_list(labels)}. "
        "The parameters of such a class are unreliable. Use fewer classes."
    )


def build_hints(
    base: BoundModel, parameters: Sequence[Parameter], parameter_indices: Ints
) -> dict[str, str]:
    """Explain an unidentified parameter by the base model's hint, or else by a redundant class."""
    hints = dict.fromkeys(
        (x.name for x in parameters),
        "A class is empty, duplicates another, or has too few choices for its parameters: use "
        "fewer `classes`, or `shared`. Also check that the wrapped model is identified, and that "
        "the `membership` terms are not collinear.",
    )
    for name, indices in zip(base.parameter_names, parameter_indices.T, strict=True):
        if name in base.identification_hints:
            hints |= {parameters[k].name: base.identification_hints[name] for k in indices}
    return {**base.identification_hints, **hints}
