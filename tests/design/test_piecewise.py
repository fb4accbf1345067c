"""Piecewise-linear terms, against their segments written out."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxchoice as jc

SEGMENTS = "min(invt, 200) + max(0, min(invt - 200, 400)) + max(0, invt - 600)"


def test_formula_has_one_term_a_segment():
    data = jc.datasets.travel_mode()
    fit = jc.Logit("gc + piecewise(invt, 200, 600)").fit(data)
    expected = jc.Logit(f"gc + {SEGMENTS}").fit(data)
    assert list(fit.params.index)[-3:] == [f"piecewise(invt, 200, 600)[{k}]" for k in (1, 2, 3)]
    assert_allclose(fit.params, expected.params)
    scenario = data.assign(invt="2*invt")
    assert_allclose(fit.predict(scenario), expected.predict(scenario))


def test_expression_is_the_segment_between_two_knots():
    data = jc.Observations(pd.DataFrame({"x": [50, 100, 200, np.nan]}))
    assert_allclose(
        data.evaluate_numbers(data.parse_expression("piecewise(x, 90, 180)")), [0, 10, 90, np.nan]
    )


@pytest.mark.parametrize(
    "term",
    [
        "piecewise(invt)",
        "piecewise(invt, 9, 3)",
        "I(piecewise(invt, 9, 3))",
        "piecewise(invt, b.k, 9)",
    ],
)
def test_invalid_knots_are_refused(term):
    with pytest.raises(jc.ChoiceError, match="piecewise"):
        jc.Logit(term).fit(jc.datasets.travel_mode())
