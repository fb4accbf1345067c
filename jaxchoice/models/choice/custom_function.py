"""The user's function of a `Custom` model: its stage, its family and its validation."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, final

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.arrays import AnyArray, Floats
from jaxchoice.backend.compilation import call_compiled
from jaxchoice.backend.devices import use_float64
from jaxchoice.backend.tracing import compute_fingerprint
from jaxchoice.core.family import Block, Family
from jaxchoice.core.trace_scope import isolate_traces
from jaxchoice.errors import ChoiceError, suggest_nearest
from jaxchoice.models.choice.pytrees import PytreeLayout

PROBE_TASK_COUNT = 32
"""The number of tasks on which the function is validated and its slopes are measured."""
PROBE_TOLERANCE = 1e-5
"""Relative to the largest value at the probe tasks. It allows for a function in float32."""


@jax.tree_util.register_pytree_node_class
class _TaskArrays(dict[str, Array]):
    """The argument `x`. It is a pytree, so that `jax.jit` and `jax.tree.map` accept it."""

    def tree_flatten(self) -> tuple[tuple[Array, ...], tuple[str, ...]]:
        """Return the arrays and their names."""
        return tuple(self.values()), tuple(self)

    @classmethod
    def tree_unflatten(cls, names: Sequence[str], values: Sequence[Array]) -> "_TaskArrays":
        """Rebuild the mapping from its names and arrays."""
        return cls(zip(names, values, strict=True))

    def __missing__(self, name: str) -> Array:
        """Refuse a key that is not in `columns`."""
        raise ChoiceError(
            f"The function reads x[{name!r}], which is not in `columns`. "
            f"{suggest_nearest(name, self)}"
        )


@dataclass(frozen=True)
class UserFunction:
    """The user's function of one task, and its application to a block of them."""

    function: Callable[..., Any] = field(compare=False)
    layout: PytreeLayout
    columns: tuple[str, ...]
    fingerprint: str = ""
    """Replaces `function` in the key of compiled code."""

    def add_fingerprint(self, params: Floats, task: Mapping[str, AnyArray]) -> "UserFunction":
        """Return a copy that is keyed on the present trace of the value and the gradient."""

        def sum_values(point: Array, arrays: Mapping[str, Array]) -> tuple[Array, Array]:
            values = self.evaluate_task(point, arrays)
            return values.sum(), values

        fingerprint = compute_fingerprint(jax.grad(sum_values, has_aux=True), params, task)
        return replace(self, fingerprint=fingerprint)

    def evaluate_task(self, params: Array, task: Mapping[str, Array]) -> Array:
        """Return the function's value (slots,) on one task."""
        with isolate_traces(self.fingerprint):
            result = jnp.asarray(
                self.function(self.layout.unflatten_vector(params), _TaskArrays(task))
            )
        if result.shape != task["available"].shape:
            raise ChoiceError(
                "The function must return one number for each alternative of one task, in the "
                f"shape {task['available'].shape}, and not {result.shape}."
            )
        return result.astype(params.dtype)

    def select_inputs(self, linear_predictor: Any, block: Mapping[str, Any]) -> dict[str, Any]:
        """Return the entries of `x`, each shaped (slots, ...)."""
        columns = {name: block[f"column:{name}"] for name in self.columns}
        return columns | {"available": block["available"], "utility": linear_predictor}

    def __call__(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Apply the function to every task of a block."""
        inputs = {
            k: x.reshape(len(linear_predictor), -1)
            for k, x in self.select_inputs(linear_predictor, block).items()
        }
        return jax.vmap(self.evaluate_task, (None, 1), 1)(params, inputs).reshape(
            linear_predictor.shape
        )


@dataclass(frozen=True)
class UtilityStage:
    """The stage that adds the function's value to the linear predictor."""

    function: UserFunction

    @property
    def size(self) -> int:
        """The number of the function's parameters."""
        return self.function.layout.size

    def __call__(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return the utilities."""
        return linear_predictor + jnp.where(
            block["readable"], self.function(linear_predictor, params, block), 0.0
        )


@final
@dataclass(frozen=True)
class ProbabilityFamily(Family):
    """The family whose log-probabilities are the function's values."""

    function: UserFunction

    def log_probabilities(self, linear_predictor: Array, params: Array, block: Block) -> Array:
        """Return (outcomes, ..., units) log-probabilities, −∞ where unavailable."""
        return jnp.where(
            block["available"], self.function(linear_predictor, params, block), -jnp.inf
        )


def evaluate_with_slopes(
    function: UserFunction, params: Array, tasks: dict[str, Array]
) -> tuple[Array, Array]:
    """Return the function's values (slots, tasks) and each parameter's largest absolute slope."""

    def evaluate_task(task: dict[str, Array]) -> tuple[Array, Array]:
        def evaluate_available(point: Array) -> Array:
            return jnp.where(task["available"], function.evaluate_task(point, task), 0.0)

        return evaluate_available(params), abs(jax.jacrev(evaluate_available)(params)).max(axis=0)

    values, slopes = jax.vmap(evaluate_task, 1)(tasks)
    return values.T, slopes.max(axis=0)


def create_probe(
    function: UserFunction, start: Floats, max_slopes: Floats, arrays: Mapping[str, AnyArray]
) -> dict[str, Any]:
    """Record the function's values on synthetic tasks, for `require_same_function`."""
    columns = {name: arrays[f"column:{name}"] for name in function.columns}
    steps = np.linspace(0.1, 0.3, len(start)) / np.where(max_slopes > 0, max_slopes, 1.0)
    probe = {
        "names": function.layout.names,
        "point": (start + steps).tolist(),
        "slot_count": len(arrays["readable"]),
        "ranges": {name: [float(x.min()), float(x.max())] for name, x in columns.items()},
    }
    return probe | {"values": _evaluate_probe(function, probe).tolist()}


def _evaluate_probe(function: UserFunction, probe: Mapping[str, Any]) -> Floats:
    """Return a weighted sum over the alternatives for each synthetic task."""
    shape = (probe["slot_count"], PROBE_TASK_COUNT)
    tasks = {"available": np.ones(shape, dtype=bool), "utility": np.zeros(shape)}
    # A Weyl sequence, since NumPy's random streams may change between versions.
    counter = np.arange(1, math.prod(shape) + 1).reshape(shape)
    for index, name in enumerate(sorted(probe["ranges"])):
        lower, upper = probe["ranges"][name]
        fractions = (counter * math.sqrt(index + math.e) % 1 * 1.2 - 0.1).clip(0, 1)
        tasks[name] = lower + (upper - lower) * fractions
    with use_float64():
        values = np.asarray(
            call_compiled(evaluate_with_slopes, (function,), np.array(probe["point"]), tasks)[0]
        )
    return np.asarray(np.linspace(1, 2, shape[0]) @ np.nan_to_num(values, posinf=0, neginf=0))


def require_same_function(function: UserFunction, probe: Mapping[str, Any]) -> None:
    """Refuse a function whose values on `probe` differ from those recorded by the fit."""
    if function.layout.names == list(probe["names"]) and {*function.columns} == {*probe["ranges"]}:
        expected = np.array(probe["values"])
        difference = abs(_evaluate_probe(function, probe) - expected).max()
        if difference <= PROBE_TOLERANCE * abs(expected).max():
            return
    raise ChoiceError(
        "The Custom model's `function` returns different values than when it was fitted: the "
        "function, or a global, attribute or array that it reads, has changed. Restore it, fit "
        "again, or apply the estimates to the new function with model.with_params(fit.params)."
    )


def require_probabilities(log_probabilities: Floats, available: AnyArray) -> None:
    """Refuse log-probabilities whose probabilities do not sum to 1 in every task."""
    with np.errstate(all="ignore"):
        totals = np.where(available, np.exp(log_probabilities), 0.0).sum(axis=0)
    if (is_invalid := ~(abs(totals - 1) < 1e-5)).any():
        raise ChoiceError(
            f"In one task the function's probabilities sum to {totals[is_invalid][0]:.6g} over the "
            "available alternatives. Return their logs, and mask the others, as in "
            'jax.nn.log_softmax(v, where=x["available"]).'
        )
