"""The compiled training loop of an optax optimizer, run for one row at a time."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxchoice.arrays import Floats, Ints
from jaxchoice.backend.compilation import call_compiled
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.backend.quantities import sum_objective
from jaxchoice.backend.tracing import compute_fingerprint
from jaxchoice.core.array_keys import COUNT, WEIGHT
from jaxchoice.core.kernel import Kernel
from jaxchoice.core.trace_scope import isolate_traces

GRADIENT_TOLERANCE = 1e-7
"""Training stops when the projected gradient of the mean objective is at most this."""


class _Inputs(NamedTuple):
    """The traced inputs of one row's training. Points are in multiples of `step_scale`."""

    start: Any
    lower: Any
    upper: Any
    step_scale: Any
    coefficients: Any
    positions: Any
    l2: Any
    blend: Any
    total_weight: Any
    max_epochs: Any
    seed: Any
    arrays: dict[str, Any]
    """Units are on the first axis, so that a minibatch reads contiguous memory."""
    constants: dict[str, Any]


def train_rows(
    objective: BatchedObjective,
    starts: Floats,
    optimizer: Any,
    batch_size: int | None,
    max_epochs: int,
    seed: int,
) -> tuple[Floats, Ints]:
    """Return each row's final point (n, K) and its number of epochs (n,)."""
    points = np.empty_like(starts)
    epoch_counts = np.empty(len(starts), dtype=int)
    fingerprint = compute_fingerprint(partial(_trace_update, optimizer), starts[0])
    for row, start in enumerate(starts):
        inputs = _prepare_inputs(objective[np.array([row])], start, max_epochs, seed)
        unit_count = len(inputs.arrays[COUNT])
        size = min(batch_size or unit_count, unit_count)
        static = (objective.problem.kernel, optimizer, size, bool(inputs.blend))
        device_inputs = objective.batch.blocks.device.transfer(inputs)
        with isolate_traces(fingerprint):  # A schedule may read a global that has changed.
            end, epoch_counts[row] = map(
                np.asarray, call_compiled(_run_epochs, static, device_inputs)
            )
        is_at_bounds = [end <= inputs.lower, end >= inputs.upper]
        bounds = [objective.lower[row], objective.upper[row]]
        points[row] = np.select(is_at_bounds, bounds, end * inputs.step_scale)
    return points, epoch_counts


def _trace_update(optimizer: Any, point: Array) -> Any:
    """Run one step of `optimizer` on a placeholder objective, for its fingerprint."""
    import optax

    optimizer = optax.with_extra_args_support(optimizer)
    state = optimizer.init(point)
    return optimizer.update(point, state, point, value=point.sum(), grad=point, value_fn=jnp.sum)


def _prepare_inputs(
    objective: BatchedObjective, start: Floats, max_epochs: int, seed: int
) -> _Inputs:
    """Collect the inputs of an `objective` of one row, omitting its units of weight 0."""
    problem = objective.problem
    arrays = objective.batch.get_row_arrays(objective.rows[0])
    weights = np.asarray(arrays[COUNT]) * np.asarray(arrays[WEIGHT])
    unit_indices = np.flatnonzero(weights)
    # Steps are in units of utility, so that one learning rate suits data in any units.
    step_scale = np.where(problem.sharpening_mask, 1 / problem.scale, 1.0)
    return _Inputs(
        start=start / step_scale,
        lower=objective.lower[0] / step_scale,
        upper=objective.upper[0] / step_scale,
        step_scale=step_scale,
        coefficients=problem.expand_to_coefficients(start[None])[0],
        positions=problem.positions,
        l2=np.zeros_like(start) if objective.l2 is None else objective.l2[0],
        blend=objective.blend[0],
        total_weight=weights.sum(),
        max_epochs=max_epochs,
        seed=seed,
        arrays={k: np.moveaxis(np.asarray(x), -1, 0)[unit_indices] for k, x in arrays.items()},
        constants=dict(problem.constants),
    )


def _run_epochs(
    kernel: Kernel, optimizer: Any, batch_size: int, is_blended: bool, inputs: _Inputs
) -> tuple[Array, Array]:
    """Run epochs until `max_epochs` or `GRADIENT_TOLERANCE`; return the point and their number."""
    import optax

    optimizer = optax.with_extra_args_support(optimizer)
    unit_count = len(inputs.arrays[COUNT])
    batch_count = -(-unit_count // batch_size)

    def take_step(state: tuple[Array, Any], indices: Array | None) -> tuple[Any, Array]:
        """Update on the minibatch `indices`; also return the projected gradient's norm."""
        point, optimizer_state = state
        block = _gather_block(inputs.arrays, indices) | inputs.constants
        loss = partial(_compute_loss, kernel, is_blended, inputs, block, unit_count / batch_size)
        value, gradient = jax.value_and_grad(loss)(point)
        update, optimizer_state = optimizer.update(
            gradient, optimizer_state, point, value=value, grad=gradient, value_fn=loss
        )
        projected_gradient = (point - gradient).clip(inputs.lower, inputs.upper) - point
        point = (point + update).clip(inputs.lower, inputs.upper)
        return (point, optimizer_state), abs(projected_gradient).max(initial=0.0)

    def run_epoch(carry: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
        """Take one step on each minibatch of a new permutation."""
        state, epoch, _ = carry
        if batch_count == 1:
            state, gradient_norm = take_step(state, None)
            return state, epoch + 1, gradient_norm
        key = jax.random.fold_in(jax.random.key(inputs.seed), epoch)
        # The last minibatch is padded from the first, so that all steps have equal weight.
        order = jnp.resize(jax.random.permutation(key, unit_count), (batch_count, batch_size))
        state, gradient_norms = jax.lax.scan(take_step, state, order)
        return state, epoch + 1, gradient_norms.max()

    (end, _), epoch_count, _ = jax.lax.while_loop(
        lambda carry: (carry[1] < inputs.max_epochs) & (carry[2] > GRADIENT_TOLERANCE),
        run_epoch,
        ((inputs.start, optimizer.init(inputs.start)), jnp.array(0), jnp.array(np.inf)),
    )
    return end, epoch_count


def _gather_block(arrays: dict[str, Array], indices: Array | None) -> dict[str, Array]:
    """Return the block of the units at `indices`, or of all units, with units on the last axis."""
    return {k: jnp.moveaxis(x if indices is None else x[indices], 0, -1) for k, x in arrays.items()}


def _compute_loss(
    kernel: Kernel,
    is_blended: bool,
    inputs: _Inputs,
    block: dict[str, Array],
    expansion_factor: float,
    point: Array,
) -> Array:
    """Return an unbiased estimate of minus the objective, divided by the total weight."""
    values = point * inputs.step_scale
    coefficients = inputs.coefficients.at[inputs.positions].set(values)
    predictor = kernel.compute_linear_predictor(coefficients, block)
    blend = inputs.blend if is_blended else None
    total = sum_objective(kernel, block, blend, predictor, coefficients[kernel.linear_count :])
    loss: Array = (inputs.l2 @ values**2 / 2 - expansion_factor * total) / inputs.total_weight
    return loss
