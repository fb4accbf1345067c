"""Executables on disk: when one is reused, and every change that must prevent it."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
import pytest
from jax.experimental.compilation_cache.compilation_cache import reset_cache

import jaxchoice as jc
from jaxchoice.backend import program_keys
from jaxchoice.backend.compilation import call_compiled, get_cache_entry
from jaxchoice.backend.disk_cache import open_disk_cache
from jaxchoice.backend.program_keys import OpaqueValueError, compute_program_key
from jaxchoice.core.kernel import Kernel
from jaxchoice.models.choice.logit import LogitFamily

VALUES = np.arange(3.0)
TRACED_FACTORS = []
USER_CONSTANTS = np.zeros(2000)

SCRIPT = """
import json, sys
import jax, numpy as np
import jaxchoice as jc
from jaxchoice.backend.compilation import call_compiled

def invert_matrix(matrix):
    return jax.numpy.linalg.inv(matrix)

invert_matrix.__module__ = "jaxchoice.example"
events = []
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
settings = dict(jax.config.values)
data = jc.datasets.travel_mode()
fit = jc.Logit("gc + ttme").fit(data)
str(fit.summary())
values = [*fit.params, *fit.std_errors, *fit.predict(data).iloc[0]]
result = {"modules": list(sys.modules), "events": list(events)}
values += np.asarray(call_compiled(invert_matrix, (), np.diag([2.0, 4.0]))).ravel().tolist()
result["compilation_count"] = sum("backend_compile" in name for name in events)
print(json.dumps(result | {"values": values, "same_settings": settings == jax.config.values}))
"""


def multiply_values(factor, values):
    TRACED_FACTORS.append(factor)
    return jnp.tanh(values).sum() * factor


multiply_values.__module__ = "jaxchoice.example"  # Treated as the package's own code.


def add_user_constants(values):
    return (values[0] + USER_CONSTANTS).max()


@contextmanager
def use_jax_cache(directory):
    previous = jax.config.jax_compilation_cache_dir
    try:
        jax.config.update("jax_compilation_cache_dir", directory)
        reset_cache()
        yield
    finally:
        jax.config.update("jax_compilation_cache_dir", previous)
        reset_cache()


@pytest.fixture
def directory(tmp_path, monkeypatch):
    """An empty disk cache, with JAX's own cache off."""
    monkeypatch.setenv("JAXCHOICE_CACHE_DIR", str(tmp_path / "programs"))
    monkeypatch.setattr(jc, "_IMPORT_TIME", time.time() + 1)
    # Without the in-memory cache, each call is like the first of a process.
    monkeypatch.setattr(
        "jaxchoice.backend.compilation.get_cache_entry", get_cache_entry.__wrapped__
    )
    TRACED_FACTORS.clear()
    with use_jax_cache(None):
        yield tmp_path / "programs"


def check_product(factor, values=VALUES):
    actual = call_compiled(multiply_values, (factor,), values)
    np.testing.assert_allclose(actual, np.tanh(values).sum() * factor, rtol=1e-6)


@pytest.fixture(scope="module")
def process_results(tmp_path_factory):
    environment = os.environ | {"JAXCHOICE_CACHE_DIR": str(tmp_path_factory.mktemp("programs"))}
    del environment["JAX_COMPILATION_CACHE_DIR"]
    command = [sys.executable, "-c", SCRIPT]
    return [json.loads(subprocess.check_output(command, env=environment)) for _ in range(2)]


def test_second_process_neither_traces_nor_compiles(process_results):
    first, second = process_results
    assert first["compilation_count"] > 0
    assert second["compilation_count"] == 0
    assert second["events"] == []
    assert second["values"] == first["values"]
    assert second["values"][-4:] == [0.5, 0, 0, 0.25]
    assert first["same_settings"]


def test_first_fit_imports_no_optional_or_slow_module(process_results):
    slow_modules = {"formulaic", "jax.extend", "jinja2", "matplotlib", "optax", "scipy", "sklearn"}
    slow_modules |= {"jaxchoice.estimation.mcmc", "jaxchoice.models.mixtures", "jaxchoice.studies"}
    assert not slow_modules & set(process_results[0]["modules"])


def test_entry_is_reused_only_for_equal_static_values_and_argument_types(directory):
    for _ in range(2):
        check_product(2)
        check_product(3)
        check_product(2, np.arange(4.0))
        check_product(2, VALUES.astype(np.float32))
    assert TRACED_FACTORS == [2, 3, 2, 2]


@pytest.mark.parametrize("is_checksum_valid", [False, True])
def test_damaged_entry_is_compiled_again_and_replaced(directory, is_checksum_valid):
    check_product(2)
    (path,) = directory.iterdir()
    if is_checksum_valid:
        open_disk_cache().write_entry(path.stem, b"not an executable")
    else:
        path.write_bytes(path.read_bytes()[:-100])
    check_product(2)
    check_product(2)
    assert TRACED_FACTORS == [2, 2]


def test_executable_from_the_jax_cache_is_not_stored(directory, tmp_path):
    with use_jax_cache(str(tmp_path / "jax")):
        check_product(2)
        next(directory.iterdir()).unlink()
        check_product(2)
    assert not list(directory.iterdir())


def test_user_code_is_keyed_by_its_traced_computation(directory, monkeypatch):
    for expected in (5.0, 7.0, 5.0):
        constants = np.where(np.arange(2000) == 1000, expected, 0)
        monkeypatch.setitem(globals(), "USER_CONSTANTS", constants)
        assert call_compiled(add_user_constants, (), VALUES).item() == expected
    assert len(list(directory.iterdir())) == 2


def test_program_with_a_host_callback_runs_and_is_not_stored(directory):
    def call_host(values):
        return jax.pure_callback(np.negative, jax.ShapeDtypeStruct((3,), "float32"), values)

    np.testing.assert_array_equal(call_compiled(call_host, (), VALUES.astype("float32")), -VALUES)
    assert not list(directory.iterdir())


def test_cache_is_not_used_once_the_source_changes_after_import(directory, monkeypatch):
    check_product(2)
    monkeypatch.setattr(jc, "_IMPORT_TIME", 0.0)
    check_product(2)
    check_product(3)
    assert TRACED_FACTORS == [2, 2, 3]
    assert len(list(directory.iterdir())) == 1


def test_key_covers_source_versions_settings_and_hardware(tmp_path, monkeypatch):
    source = tmp_path / "module.py"
    source.write_text("x = 1")
    monkeypatch.setattr(program_keys, "_list_source_files", lambda: [str(source)])
    for name in ("_describe_installation", "_describe_device"):
        monkeypatch.setattr(program_keys, name, getattr(program_keys, name).__wrapped__)
    topology = type("Topology", (), {"fingerprint": lambda _: 0})()
    changes = [
        lambda: source.write_text("x = 2"),
        lambda: monkeypatch.setattr(jax, "__version__", "0"),
        lambda: monkeypatch.setattr(jaxlib, "__version__", "0"),
        lambda: monkeypatch.setattr(np, "__version__", "0"),
        lambda: monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true"),
        lambda: monkeypatch.setattr(np, "show_config", lambda mode: {"SIMD Extensions": {}}),
        lambda: monkeypatch.setattr(program_keys, "count_cores", lambda: 1000),
        lambda: monkeypatch.setattr(
            program_keys.xla_client, "get_topology_for_devices", lambda _: topology
        ),
    ]
    keys = [compute_program_key(), compute_program_key({"xla_cpu_prefer_vector_width": 256})]
    assert compute_program_key() == keys[0]
    with jax.threefry_partitionable(not jax.config.jax_threefry_partitionable):
        keys.append(compute_program_key())
    for apply_change in changes:
        apply_change()
        keys.append(compute_program_key())
    assert len(set(keys)) == len(keys)


def test_key_distinguishes_values_that_python_compares_as_equal():
    values = [1, 1.0, True, "1", (1,), [1], np.int64(1), 0.0, -0.0, Kernel(LogitFamily(), 1)]
    values += [Kernel(LogitFamily(), 2), *map(jax.tree.structure, ({"a": 1}, {"b": 1}, None, 1))]
    assert len(set(map(compute_program_key, values))) == len(values)


def test_user_code_has_no_key_by_name():
    @dataclass(frozen=True)
    class Subclass(LogitFamily):
        pass

    for value in (Kernel(Subclass()), add_user_constants, lambda: None, object()):
        with pytest.raises(OpaqueValueError):
            compute_program_key(value)
