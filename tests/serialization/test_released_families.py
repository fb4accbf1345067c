"""A fit of every family, saved by each released version, gives the numbers that it gave then."""

import json
from pathlib import Path

import numpy as np
import pytest

import jaxchoice as jc
from tests.family_cases import list_cases

SAVED = Path(__file__).parents[1] / "saved"
CASES = {case.name.replace(" ", "_"): case for case in list_cases()}
MAX_TASKS = 600
"""The files were fitted to each case's simulation with seed 0 and at most this many tasks."""


@pytest.mark.parametrize("name", sorted({x.stem for x in SAVED.glob("*/families/*.jaxchoice")}))
def test_a_released_fit_keeps_its_numbers(name):
    case = CASES[name]
    data = case.data(case.simulate(min(case.tasks, MAX_TASKS), 0))
    for path in SAVED.glob(f"*/families/{name}.jaxchoice"):
        expected = json.loads(path.with_name("answers.json").read_text())[name]
        fit = jc.load(path, model=case.model if name == "custom" else None)
        np.testing.assert_array_equal(fit.params, expected["params"])
        np.testing.assert_allclose(fit.std_errors, expected["std_errors"], rtol=1e-12)
        actual = np.asarray(fit.predict(data))[-1]
        np.testing.assert_allclose(actual, expected["last_prediction"], rtol=1e-8, atol=1e-12)
