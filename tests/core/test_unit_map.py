"""Conversions between tasks and units."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import jaxchoice as jc
from jaxchoice.core.unit_map import UnitMap

PANEL = np.array([[0, 1], [2, 4], [3, -1]])


@pytest.fixture(scope="module")
def unit_map():
    frame = pd.DataFrame({"person": [7, 8, 7, 7, 8]})
    return UnitMap(jc.Observations(frame, person="person").sample, PANEL)


def test_task_order_inverts_the_panel(unit_map):
    values = np.arange(10.0).reshape(2, 5)
    assert_array_equal(unit_map.to_task_order(values[:, PANEL]), values)


def test_unit_values_must_be_constant_within_a_person(unit_map):
    assert_array_equal(unit_map.to_unit_values(np.array([1, 2, 1, 1, 2]), "The weight"), [1, 2])
    with pytest.raises(jc.ChoiceError, match="The weight varies within a person"):
        unit_map.to_unit_values(np.array([1, 2, 1, 3, 2]), "The weight")


def test_counts_multiply_people_or_omit_tasks(unit_map):
    resampled = unit_map.build_count_arrays(np.array([[2, 0, 2, 2, 0]]))
    assert_array_equal(resampled["count"], [[2, 0]])
    split = unit_map.build_count_arrays(np.array([[1, 0, 0, 1, 1]]), within_people=True)
    assert_array_equal(split["task_count"], [[[1, 0], [0, 1], [1, 0]]])
