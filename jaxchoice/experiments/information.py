"""The Fisher information of a task, Σⱼ Pⱼ sⱼ sⱼᵀ with sⱼ = ∂ log Pⱼ / ∂θ, for any family."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.arrays import AnyArray, Floats
from jaxchoice.backend.compilation import call_compiled
from jaxchoice.core.array_keys import ATTRIBUTES, OFFSET, VARIABLES
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.kernel import Kernel
from jaxchoice.core.problem import Problem
from jaxchoice.data.choices import ChoiceData
from jaxchoice.design.learned import find_learned_transforms
from jaxchoice.design.state import State
from jaxchoice.errors import ChoiceError, format_list
from jaxchoice.models.model import Model

TANGENTS = "tangents"
"""(K, J, B): the derivative of the linear predictor by each free parameter."""


class Evaluation(NamedTuple):
    """The parameter values of D draws, and the other arrays that have no task axis."""

    points: Any
    """(D, K)"""
    auxiliary: Any
    """(D, auxiliary parameters)"""
    auxiliary_tangents: Any
    """(K, auxiliary parameters)"""
    constants: Any


def require_designable(model: Any) -> None:
    """Raise unless the information of `model` is a sum over tasks."""
    if not isinstance(model, Model) or not model.has_alternatives:
        raise ChoiceError("`model` must be a model of a choice, such as jc.Logit('price + brand').")
    if model.is_mixture or model.uses_history:
        raise ChoiceError(
            f"A design assumes independent tasks, and in this {model.title} a person's tasks are "
            "dependent. Design for a jc.Logit of the same attributes."
        )
    if model.constraints:
        raise ChoiceError(
            "A design cannot use `constraints`. Remove them, and give equal coefficients one "
            "name in the utility."
        )


def bind_tasks(model: Model, data: ChoiceData, state: State | None = None) -> BoundModel:
    """Bind `model` so that each task's arrays depend on that task alone."""
    bound_model = model.bind(data, state, padded=False, relative=False)
    if terms := find_learned_transforms(bound_model.state):
        raise ChoiceError(
            f"The knots or scaling of {format_list(terms)} would change with the design. Write "
            "them out, as in piecewise(x, 10, 20) or I(x / 10)."
        )
    if (starts := bound_model.problem.starts) and starts.refusal:
        raise ChoiceError(f"A design assumes one choice in each task. {starts.refusal}")
    if not bound_model.problem.kernel.family.is_discrete:
        raise ChoiceError(f"A design needs a discrete choice, and {model.title} has none.")
    if not bound_model.problem.free_parameters:
        raise ChoiceError("The model has no free parameter to design for. Remove `fixed`.")
    return bound_model


def collect_arrays(problem: Problem) -> dict[str, AnyArray]:
    """Return the arrays of `problem`, with `TANGENTS` and an offset in place of the design."""
    kernel = problem.kernel
    arrays = {name: np.asarray(values) for name, values in problem.arrays.items()}
    tangents = np.zeros((kernel.coefficient_count, kernel.slot_count, problem.unit_count))
    for position in range(kernel.linear_count):
        slot, column = kernel.locate_coefficient(position)
        tangents[position, slot] = arrays[ATTRIBUTES if slot is None else VARIABLES][column]
    fixed_values = problem.expand_to_coefficients(np.zeros((1, len(problem.positions))))[0]
    offset = arrays.get(OFFSET, 0.0) + np.tensordot(fixed_values, tangents, 1)
    others = {name: x for name, x in arrays.items() if name not in (ATTRIBUTES, VARIABLES)}
    return others | {TANGENTS: tangents[problem.positions], OFFSET: offset}


def prepare_evaluation(problem: Problem, points: Floats) -> Evaluation:
    """Return the inputs of `compute_factors` at `points` (D, K)."""
    auxiliary = slice(problem.kernel.linear_count, None)
    return Evaluation(
        points,
        problem.expand_to_coefficients(points)[:, auxiliary],
        np.eye(problem.kernel.coefficient_count)[problem.positions, auxiliary],
        dict(problem.constants),
    )


def compute_factors(kernel: Kernel, evaluation: Evaluation, arrays: Mapping[str, Array]) -> Array:
    """Return G (D, K, J, B) = √Pⱼ sⱼ, so that a task's information is G Gᵀ."""
    block = {**arrays, **evaluation.constants}

    def compute_logs(predictor: Array, auxiliary: Array) -> Array:
        method = kernel.family.log_probabilities
        return kernel.call_at_predictor(method, predictor, auxiliary, block)

    def compute_at_point(point: Array, auxiliary: Array) -> Array:
        predictor = arrays[OFFSET] + (point[:, None, None] * arrays[TANGENTS]).sum(axis=0)
        logs, scores = jax.vmap(
            lambda *tangents: jax.jvp(compute_logs, (predictor, auxiliary), tangents),
            out_axes=(None, 0),
        )(arrays[TANGENTS], evaluation.auxiliary_tangents)
        return jnp.where(logs == -jnp.inf, 0.0, jnp.exp(logs / 2) * scores)

    return jax.vmap(compute_at_point)(evaluation.points, evaluation.auxiliary)


def compute_information(problem: Problem, points: Floats) -> Floats:
    """Return (D, K, K): the information of one answer to every task, at `points` (D, K)."""
    arrays = collect_arrays(problem)
    chunk_count = min(len(points), 1 + len(points) * arrays[TANGENTS].size // 2**23)
    matrices = []
    for chunk in np.array_split(points, chunk_count):
        inputs = (prepare_evaluation(problem, chunk), arrays)
        factors = call_compiled(compute_factors, (problem.kernel,), *inputs, platform="cpu")
        factors = np.asarray(factors).reshape(*chunk.shape, -1)
        matrices.append(factors @ factors.swapaxes(1, 2))
    information = np.concatenate(matrices)
    if not np.isfinite(information).all():
        raise ChoiceError("The model's probabilities are not numbers at `priors`. Change them.")
    return information
