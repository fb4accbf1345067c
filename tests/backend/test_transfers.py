"""The accelerator's code paths, which run on a CPU here if JAX finds no accelerator."""

from collections import Counter
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest

import jaxchoice as jc
from jaxchoice.backend import blocks, programs
from jaxchoice.backend.devices import Devices
from jaxchoice.execution import runner
from tests.backend.test_devices import MODEL, simulate_data


def run_counting_transfers(monkeypatch, study, block_width):
    """Return the result of `study` on an accelerator, and the transfers of its replications."""
    counts = Counter()

    def count_calls(patch, owner, name):
        method = getattr(owner, name)

        def call_method(instance, *arguments):
            counts[name] += 1
            if owner is programs.Program:  # A NumPy argument is an implicit transfer.
                leaves = jax.tree.leaves(arguments)
                counts["implicit"] += sum(not isinstance(x, jax.Array) for x in leaves)
            return method(instance, *arguments)

        patch.setattr(owner, name, call_method)

    def run_batch(batch_runner, batch):
        with monkeypatch.context() as patch, jax.transfer_guard_device_to_host("disallow"):
            count_calls(patch, Devices, "transfer")
            count_calls(patch, Devices, "fetch")
            count_calls(patch, programs.Program, "__call__")
            return call_runner(batch_runner, batch)

    call_runner = runner.AdaptiveBatchRunner.__call__
    limits = replace(
        blocks.DEVICE_LIMITS["gpu"],
        width_range=(block_width, block_width),
        max_chunk_blocks=2,
        max_tile_rows=8,
    )
    with monkeypatch.context() as patch:
        patch.setattr(Devices, "platform", "gpu")
        patch.setitem(blocks.DEVICE_LIMITS, "gpu", limits)
        patch.setattr(runner.AdaptiveBatchRunner, "__call__", run_batch)
        return study(), counts


def run_bootstrap(data):
    study = jc.bootstrap(MODEL, data, replications=20)
    return np.hstack([study.params, study.out_of_bag])


def run_monte_carlo(data):
    study = jc.monte_carlo(MODEL, data, MODEL.fit(data), replications=20)
    return np.hstack([study.params, study.std_errors])


@pytest.mark.parametrize("run_study", [run_bootstrap, run_monte_carlo])
def test_transfers_of_a_study_do_not_grow_with_its_blocks(run_study, monkeypatch):
    study = partial(run_study, simulate_data(200))
    _, few = run_counting_transfers(monkeypatch, study, 64)
    actual, many = run_counting_transfers(monkeypatch, study, 8)
    assert many.pop("__call__") > 6 * few.pop("__call__")
    assert many == few
    assert many["implicit"] == 0
    np.testing.assert_allclose(actual, study(), atol=1e-8)


def test_batch_is_halved_if_its_counts_do_not_fit_the_device(monkeypatch):
    data = simulate_data(200)
    expected = run_bootstrap(data)
    split_row_arrays = blocks.Blocks.split_row_arrays
    row_counts = []

    def split_with_memory_limit(instance, row_arrays):
        row_counts.extend(len(x) for x in row_arrays.values())
        if row_arrays and row_counts[-1] > 8:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: out of memory")
        return split_row_arrays(instance, row_arrays)

    monkeypatch.setattr(blocks.Blocks, "split_row_arrays", split_with_memory_limit)
    np.testing.assert_allclose(run_bootstrap(data), expected, atol=1e-8)
    assert row_counts[:3] == [32, 16, 8]
