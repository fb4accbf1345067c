"""The keywords of a fit's methods."""

import pytest

import jaxchoice as jc


@pytest.mark.parametrize(
    ("method", "keywords", "message"),
    [
        ("predict", {"lon": True}, "Did you mean 'long'"),
        ("predict", {"kind": "mean"}, "no keyword 'kind'"),
        ("predict", {"times": [1, 2]}, "no keyword 'times'"),
        ("score", {"topp": 2}, "Did you mean 'top'"),
        ("score", {"given": "earlier.csv"}, "no keyword 'given'"),
    ],
)
def test_unknown_or_inapplicable_keyword_is_rejected(method, keywords, message):
    fit = jc.Logit("gc | 0").with_params({"gc": -0.02})
    with pytest.raises(jc.ChoiceError, match=message):
        getattr(fit, method)(jc.datasets.travel_mode(), **keywords)
