"""ChoiceClassifier against scikit-learn's estimator contract."""

import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

import jaxchoice as jc


@pytest.mark.filterwarnings("ignore::jaxchoice.ChoiceWarning")
def test_classifier_passes_estimator_checks():
    results = check_estimator(jc.ChoiceClassifier(), on_fail=None, on_skip=None)
    assert {x["check_name"]: x["exception"] for x in results if x["status"] == "failed"} == {}


def test_separable_classes_use_penalty_only_without_model():
    features = np.linspace(-1, 1, 20)[:, None]
    labels = np.repeat(["a", "b"], 10)
    with pytest.warns(jc.ChoiceWarning, match="separable"):
        assert jc.ChoiceClassifier().fit(features, labels).score(features, labels) == 1
    with pytest.raises(jc.ChoiceError, match="perfectly"):
        jc.ChoiceClassifier(jc.Logit("0 | x0")).fit(features, labels)
