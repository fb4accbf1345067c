"""The expression language against Python's own arithmetic, and against any text at all."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxchoice as jc

FRAME = pd.DataFrame(
    {
        "x": [1.0, 2.0, 4.0],
        "gap": [0.0, np.nan, 1.0],
        "brand": ["a", "b", None],
        "north.east": [1, 0, 1],
        "unit price": [3, 5, 7],
    }
)
DATA = jc.Observations(FRAME)
SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=300)
nan = np.nan


def evaluate_text(text):
    return DATA.evaluate_numbers(DATA.parse_expression(text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x**2", [-1, -4, -16]),
        ("2**-x", [0.5, 0.25, 0.0625]),
        ("8/x/2 - 1 - 1", [2, 0, -1]),
        ("1 < x <= 2", [0, 1, 0]),
        ("x not in (1, 4)", [0, 1, 0]),
        ("north.east * `unit price`", [3, 0, 7]),
        ("brand != 'a'", [0, 1, nan]),
        ("gap > 0", [0, nan, 1]),
        ("gap or x == 2", [0, 1, 1]),
        ("gap and x == 4", [0, 0, 1]),
        ("where(x == 2, 9, gap)", [0, 9, 1]),
        ("max(x, 2, gap)", [2, nan, 4]),
        ("boxcox(x, 0)", np.log([1, 2, 4])),
        ("boxcox(x, 2)", [0, 1.5, 7.5]),
    ],
)
def test_expression_values(text, expected):
    np.testing.assert_allclose(evaluate_text(text), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1", "Compare with =="),
        ("x^2", "power"),
        ("lgo(x)", "Did you mean 'log'"),
        ("bramd == 'a'", "Did you mean 'brand'"),
        ("brand + 1", "should hold numbers"),
        ("open('file')", "not a function"),
        ("x.__class__", "no column"),
        pytest.param("(" * 5000 + "x" + ")" * 5000, "50 levels", id="deep"),
        pytest.param("-" * 5000 + "x", "50 levels", id="signs"),
        pytest.param("x+" * 60_000 + "x", "100,000 characters", id="long"),
    ],
)
def test_invalid_input_is_refused(text, message):
    with pytest.raises(jc.ChoiceError, match=message):
        evaluate_text(text)


def test_long_sum_is_not_deep():
    np.testing.assert_array_equal(evaluate_text("+".join(["x"] * 3000)), 3000 * FRAME["x"])


WORDS = "x gap brand b.p 1 .5 1e999 'a' `x` and or not in True log( min( where( boxcox( k="
SIGNS = "+ - * / ** == != < >= ( ) ( ) [ ] , ` ' ~ | é ٣ \0"
PIECES = WORDS.split() + SIGNS.split()


@SEEDED
@given(st.text(max_size=20) | st.lists(st.sampled_from(PIECES), max_size=9).map(" ".join))
def test_any_text_gives_a_result_or_a_refusal(text):
    with suppress(jc.ChoiceError):
        assert evaluate_text(text).shape == (3,)


def extend_expressions(parts):
    pair = st.tuples(parts, st.sampled_from("+-*"), parts).map(" ".join)
    return pair | parts.map("({})".format) | parts.map("-{}".format) | parts.map("abs({})".format)


@settings(SEEDED, max_examples=100)
@given(
    st.recursive(
        st.sampled_from(["x", "2", "0.5", "x**2", "3/x"]), extend_expressions, max_leaves=8
    )
)
def test_precedence_is_pythons(text):
    np.testing.assert_allclose(
        evaluate_text(text), [eval(text, {"x": x}) for x in FRAME["x"]], atol=1e-9
    )


@pytest.mark.parametrize("form", [lambda x: x, lambda x: x.astype(str), lambda x: x.date])
def test_dates_compare_with_text_as_dates(form):
    data = jc.Observations(pd.DataFrame({"day": form(pd.date_range("2020-01-08", periods=4))}))
    assert data.where("day >= '2020-01-10'").tasks.tolist() == [2, 3]
    assert data.where("'2020-01-09' > day or day == '2020-01-11'").tasks.tolist() == [0, 3]
