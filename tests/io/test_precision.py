"""64-bit ids and float32 values keep their meaning in comparisons, categories and joins."""

import operator

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxchoice as jc
from jaxchoice.io.precision import restore_decimals

BASE = 10**17
IDS = [BASE + k for k in range(6)]
OPERATORS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, ">=": operator.ge}
DECIMALS = np.array([0.1, 0.2, 0.3, 0.7, 1.1, 19.99, 45000.1])


def evaluate_on_frame(frame, expression):
    data = jc.Observations(frame)
    return data.evaluate_numbers(data.parse_expression(expression))


@pytest.mark.parametrize("dtype", ["int64", "uint64", "Int64", "str", "object", "category"])
def test_large_integers_compare_exactly(dtype):
    frame = pd.DataFrame({"id": IDS, "other": IDS[::-1]}).astype({"id": dtype})
    for sign, compare in OPERATORS.items():
        assert_array_equal(
            evaluate_on_frame(frame, f"id {sign} {BASE + 1}"), compare(np.arange(6), 1)
        )
        assert_array_equal(
            evaluate_on_frame(frame, f"id - {BASE} {sign} 1"), compare(np.arange(6), 1)
        )
        assert_array_equal(
            evaluate_on_frame(frame, f"id {sign} other"),
            compare(frame.other[::-1].values, IDS[::-1]),
        )
    assert evaluate_on_frame(frame, f"id in ({IDS[1]}, {IDS[4]})").tolist() == [0, 1, 0, 0, 1, 0]
    assert evaluate_on_frame(frame, f"-id == -{IDS[1]}").sum() == 1


def test_large_integers_stay_exact_beside_a_missing_value_and_in_derived_columns():
    frame = pd.DataFrame({"id": pd.array([*IDS, None], dtype="Int64")})
    data = jc.Observations(frame, missing="drop").assign(copy="id")
    assert len(data.where(f"copy > {BASE + 1}")) == 4
    assert data.describe("id").loc["id", "distinct"] == 6
    wide = pd.DataFrame({"id1": IDS, "id2": IDS[::-1]})
    data = jc.ChoiceData.from_wide(wide, alternatives=[1, 2], attributes={"id": "id{}"})
    assert data.evaluate_numbers(data.parse_expression(f"id == {BASE + 1}")).sum() == 2


def test_large_integer_is_a_base_level():
    frame = pd.DataFrame({"id": IDS[:3] * 3, "y": np.arange(9.0) ** 2})
    fit = jc.Linear(f"y ~ C(id, base={BASE + 1})").fit(frame)
    assert fit.params["Intercept"] == pytest.approx(frame.y[1::3].mean())


@pytest.mark.parametrize(("dtype", "first"), [("float64", BASE), ("float32", 2**24)])
def test_ids_that_a_float_has_rounded_are_refused(dtype, first):
    frame = pd.DataFrame({"id": (first + np.arange(6)).astype(dtype), "alt": [1, 2] * 3})
    for options in ({"cluster": "id"}, {"where": f"id != {first + 1}"}):
        with pytest.raises(jc.ChoiceError, match=f"stored as {dtype}"):
            jc.Observations(frame, **options)
    with pytest.raises(jc.ChoiceError, match=f"stored as {dtype}"):
        jc.ChoiceData.from_long(frame, task="id", alternative="alt")


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float64", "category"])
def test_float32_compares_as_its_decimals(dtype):
    """With "float64" the column has been widened, as some file readers do."""
    frame = pd.DataFrame({"x": pd.Series(np.float32(DECIMALS)).astype(dtype), "exact": DECIMALS})
    for sign, compare in OPERATORS.items():
        for value in DECIMALS:
            assert_array_equal(
                evaluate_on_frame(frame, f"x {sign} {value}"), compare(DECIMALS, value)
            )
        assert_array_equal(evaluate_on_frame(frame, f"x {sign} exact"), compare(DECIMALS, DECIMALS))
        assert_array_equal(evaluate_on_frame(frame, f"10*x {sign} 2"), compare(10 * DECIMALS, 2))
    assert evaluate_on_frame(frame, "x in (0.1, 19.99)").sum() == 2
    assert evaluate_on_frame(frame, "x == '0.3'").sum() == 1


def test_float32_attributes_and_levels_match_float64():
    frame = pd.DataFrame({"x1": np.tile([0.1, 0.2, 0.3], 3), "x2": 0.2, "y": np.arange(9.0) ** 2})
    narrow = frame.astype({"x1": "float32"})
    data = jc.ChoiceData.from_wide(narrow, alternatives=[1, 2], attributes={"x": "x{}"})
    assert data.evaluate_numbers(data.parse_expression("x > 0.2")).sum() == 3
    fit = jc.Linear("y ~ C(x1, base=0.2)").fit(narrow)
    assert list(fit.params.index)[:3] == ["Intercept", "x1[0.1]", "x1[0.3]"]
    assert_allclose(fit.predict(frame), fit.predict(narrow))
    labels = jc.Observations(narrow).get_labels("x1")  # As a fit saved by 0.2.0 names its levels.
    assert labels.match_cells([str(float(np.float32(0.2)))]).tolist() == [-1, 0, -1] * 3


def test_catalogue_joins_on_exact_ids():
    for chosen, listed in [(IDS, list(map(str, IDS))), (np.float32(DECIMALS), DECIMALS)]:
        catalogue = pd.DataFrame({"item": listed, "row": np.arange(len(listed))})
        data = jc.sample_alternatives(
            pd.DataFrame({"item": chosen}), catalogue, alternative="item", size=3
        )
        assert_array_equal(
            (data.get_numbers("row") * data.outcome["chosen"]).sum(axis=0), catalogue.row
        )


def test_restoring_decimals_inverts_float32_and_keeps_float64():
    rng = np.random.default_rng(0)
    decimals = rng.integers(-(10**6), 10**6, 5000) / 10.0 ** rng.integers(0, 9, 5000)
    assert_array_equal(restore_decimals(np.float32(decimals)), decimals)
    narrow = np.float32(rng.normal(size=5000))
    assert_array_equal(np.float32(restore_decimals(narrow)), narrow)
    wide = np.concatenate([rng.normal(size=5000), np.arange(-999, 999) / 64, [np.nan, np.inf]])
    assert_array_equal(restore_decimals(wide), wide)


def test_large_integers_stay_exact_through_where():
    frame = pd.DataFrame({"id": pd.array([*IDS, None], dtype="Int64")})
    actual = evaluate_on_frame(frame, f"where(is_missing(id), 0, id) == {BASE + 1}")
    assert actual.tolist() == [0, 1, 0, 0, 0, 0, 0]
