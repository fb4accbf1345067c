"""Settings shared by the tests and by the examples in docstrings."""

import os
import tempfile

# Tests are mostly compile time, and many compile the same programs.
os.environ.setdefault(
    "JAX_COMPILATION_CACHE_DIR",
    os.path.join(os.path.dirname(__file__), ".jax_cache"),
)
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# The package's own disk cache is empty for each run, and shared with its workers and subprocesses.
if "PYTEST_XDIST_WORKER" not in os.environ:
    PROGRAM_DIRECTORY = tempfile.TemporaryDirectory(prefix="jaxchoice-", ignore_cleanup_errors=True)
    os.environ["JAXCHOICE_CACHE_DIR"] = PROGRAM_DIRECTORY.name

import numpy as np
import pandas as pd
import pytest

import jaxchoice as jc


@pytest.fixture(autouse=True)
def prepare_doctest(request, doctest_namespace):
    """Give each docstring example its imports and a temporary working directory."""
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace.update(jc=jc, np=np, pd=pd)
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
