"""The reference result of the execution tests."""

import pytest

from tests.execution.support import run_bootstrap


@pytest.fixture(scope="module")
def expected():
    return run_bootstrap()
