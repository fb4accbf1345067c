"""A spline basis that sums to 1 drops a column where the model already has a constant."""

import numpy as np
import pandas as pd
import pytest

import jaxchoice as jc
from tests.support import travel_data


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 400)
    return pd.DataFrame({"x": x, "f": np.tile(["p", "q"], 200), "y": x**2 + rng.normal(size=400)})


@pytest.mark.parametrize(
    "term", ["cr(x, df=3)", "cc(x, df=4)", "bs(x, df=5, include_intercept=True)"]
)
@pytest.mark.parametrize(("template", "full"), [("{}", "0 + {}"), ("f * {}", "0 + f:{}")])
def test_basis_beside_a_constant_spans_the_full_basis(frame, term, template, full):
    fit, expected = (jc.Linear(f"y ~ {x.format(term)}").fit(frame) for x in (template, full))
    assert len(fit.params) == len(expected.params)
    np.testing.assert_allclose(fit.predict(frame.head()), expected.predict(frame.head()), atol=1e-8)


def test_natural_spline_of_an_attribute_is_identified():
    fit = jc.Logit("cr(invt, df=3)").fit(travel_data())
    assert fit.converged
    assert fit.loglik > jc.Logit("invt").fit(travel_data()).loglik


def test_state_saved_by_earlier_versions_keeps_every_column(frame):
    model = jc.Linear("y ~ cr(x, df=3)")
    bound = model.bind(frame)
    earlier_state = {k: x for k, x in bound.state.items() if k != "spans_constant"}
    assert {*model.bind(frame, earlier_state).parameter_names} - {*bound.parameter_names} == {
        "cr(x, df=3)[1]"
    }
