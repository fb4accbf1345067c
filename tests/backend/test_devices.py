"""Results do not depend on the number of devices, their memory or their platform."""

import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import jaxchoice as jc
from jaxchoice.backend import programs
from jaxchoice.backend.devices import Devices, retry_on_out_of_memory
from jaxchoice.backend.objective import create_likelihood_objective
from tests.support import assert_same_fit, choice_frame, long_data, with_choices

MODEL = jc.Logit("x1 + x2 | z")


def simulate_data(task_count):
    frame = choice_frame(task_count, per_person=3)
    return long_data(with_choices(frame, frame["x1"] - frame["x2"]), person="person")


def compute_results(device):
    """Fit small data, whose rows are sharded, and large data, whose blocks are."""
    values = []
    for data in (simulate_data(200), simulate_data(9_000)):
        fit = MODEL.fit(data, device=device)
        bootstrap = jc.bootstrap(MODEL, data, replications=7, device=device)
        parts = [fit.params, fit.std_errors, fit.predict(data, device=device), bootstrap.params]
        values += [x for part in parts for x in part.to_numpy().ravel()]
    return values


def test_several_devices_agree_with_one():
    script = (
        "import jax, json; from tests.backend.test_devices import compute_results; "
        "assert len(jax.devices('cpu')) == 3; print(json.dumps(compute_results('cpu')))"
    )
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    root = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    process = subprocess.run(
        [sys.executable, "-c", script], env=environment, cwd=root, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    np.testing.assert_allclose(
        json.loads(process.stdout), compute_results("cpu"), rtol=0, atol=1e-8
    )


@pytest.mark.skipif(jax.default_backend() == "cpu", reason="needs a GPU")
def test_gpu_agrees_with_cpu(paper_model, travel):
    np.testing.assert_allclose(compute_results("gpu"), compute_results("cpu"), rtol=0, atol=1e-8)
    gpu, cpu = (paper_model.fit(travel, "hit_rate", device=x) for x in ("gpu", "cpu"))
    assert gpu.predict(travel).idxmax(axis=1).equals(cpu.predict(travel).idxmax(axis=1))


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="needs no GPU")
def test_missing_gpu_is_refused(travel):
    with pytest.raises(jc.ChoiceError, match="cuda"):
        jc.Logit("gc").fit(travel, device="gpu")


def test_data_beyond_the_memory_limit_is_streamed(monkeypatch):
    data = simulate_data(9_000)
    expected = MODEL.fit(data)
    monkeypatch.setattr(Devices, "memory_limit", 2e6)
    chunks = create_likelihood_objective(MODEL.bind(data).problem).batch.blocks.chunks
    assert {isinstance(chunk.arrays["count"], np.ndarray) for chunk in chunks} == {True, False}
    assert_same_fit(MODEL.fit(data), expected, 1e-8)


def test_tiles_and_blocks_shrink_after_out_of_memory_errors(monkeypatch):
    data = simulate_data(200)
    call_program = programs.Program.__call__
    failed_sizes = []
    expected = jc.bootstrap(MODEL, data, replications=20).params

    def call_with_memory_limit(program, arrays, row_arrays, constants, inputs):
        if (size := len(inputs) * arrays["count"].shape[-1]) > 256 or not failed_sizes:
            failed_sizes.append(size)
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: out of memory")
        return call_program(program, arrays, row_arrays, constants, inputs)

    monkeypatch.setattr(programs.Program, "__call__", call_with_memory_limit)
    actual = jc.bootstrap(MODEL, data, replications=20).params
    assert len(set(failed_sizes)) > 2
    np.testing.assert_allclose(actual, expected, atol=1e-8)


@pytest.mark.parametrize(
    ("error", "include_host", "expected_error", "expected_attempts"),
    [
        (jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED"), False, jc.ChoiceError, 3),
        (jax.errors.JaxRuntimeError("INTERNAL"), True, jax.errors.JaxRuntimeError, 1),
        (MemoryError(), True, jc.ChoiceError, 3),
        (MemoryError(), False, MemoryError, 1),
    ],
)
def test_only_out_of_memory_errors_are_retried(
    error, include_host, expected_error, expected_attempts
):
    attempts = []

    def raise_error():
        attempts.append(error)
        raise error

    with pytest.raises(expected_error):
        retry_on_out_of_memory(
            raise_error, lambda: len(attempts) < 3, include_host=include_host, message="Too large."
        )
    assert len(attempts) == expected_attempts
