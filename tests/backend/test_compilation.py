"""The JIT cache, and that no module compiles around it."""

import re
from pathlib import Path

import numpy as np
import pytest

import jaxchoice
from jaxchoice.backend import compilation
from jaxchoice.backend.compilation import call_compiled
from jaxchoice.models.distributions import log_complement

TRACED_FACTORS = []


def multiply_values(factor, values):
    TRACED_FACTORS.append(factor)
    return factor * values


def test_equal_static_values_are_traced_once_in_float64():
    values = np.array([1 + 1e-12])
    for factor in (2, 2, 3, 2):
        assert np.asarray(call_compiled(multiply_values, (factor,), values)) == factor * values
    assert TRACED_FACTORS == [2, 3]


def test_only_the_backend_calls_jit():
    root = Path(jaxchoice.__file__).parent
    callers = {
        path.relative_to(root).as_posix()
        for path in root.rglob("*.py")
        if re.search(r"(?<!`)jax\.jit\b", path.read_text(encoding="utf-8"))
    }
    assert callers == {"backend/executables.py", "backend/importance.py", "backend/programs.py"}


@pytest.fixture
def built_programs(monkeypatch):
    """The static values of each executable that the in-memory cache lacks."""
    programs = []
    build_executable = compilation.build_executable

    def record_program(function, static, *arguments):
        programs.append(static)
        return build_executable(function, static, *arguments)

    monkeypatch.setattr(compilation, "build_executable", record_program)
    return programs


def test_other_terms_fixed_parameters_and_covariances_compile_nothing(built_programs):
    data = jaxchoice.datasets.travel_mode()
    jaxchoice.Logit("gc").fit(data, covariance="robust").predict(data)
    built_programs.clear()
    jaxchoice.Logit("gc + ttme + invt + invc | hinc + psize").fit(data).predict(data)
    jaxchoice.Logit("gc + ttme", fixed={"gc": -0.01}).fit(data, covariance="bhhh")
    assert built_programs == []


def test_another_replication_count_compiles_nothing(built_programs):
    data = jaxchoice.datasets.travel_mode()
    model = jaxchoice.Logit("gc + ttme")
    expected = jaxchoice.bootstrap(model, data, replications=100).params
    built_programs.clear()
    for count in (3, 40, 300):
        actual = jaxchoice.bootstrap(model, data, replications=count).params
        np.testing.assert_allclose(actual[:100], expected[:count], rtol=1e-6)
    assert built_programs == []


def test_precompiled_program_is_built_once_and_user_code_is_skipped(built_programs, monkeypatch):
    monkeypatch.setattr(compilation, "start_in_background", lambda function: function())
    compilation.precompile(multiply_values, (5,), np.ones(1))
    assert built_programs == []
    compilation.precompile(log_complement, (), -np.ones(1))
    assert built_programs == [()]
    actual = call_compiled(log_complement, (), -np.ones(1))
    np.testing.assert_allclose(actual, np.log(1 - np.exp(-1)), rtol=1e-14)
    assert built_programs == [()]
