"""ChoiceClassifier in pipelines, and against the fit of its model."""

import numpy as np
import pandas as pd
import pytest

import jaxchoice as jc

pytest.importorskip("sklearn")
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.sklearn.support import create_unpenalized_logit


def test_classifier_works_in_pipeline(wide):
    features = wide[["hinc", "psize"]]
    y = wide["mode"]
    actual, expected = (
        make_pipeline(StandardScaler(), x)
        for x in (jc.ChoiceClassifier(), create_unpenalized_logit())
    )
    np.testing.assert_allclose(
        *(x.fit(features, y).predict_proba(features) for x in (actual, expected)), atol=1e-6
    )
    np.testing.assert_allclose(*(cross_val_score(x, features, y, cv=3) for x in (actual, expected)))


def test_classifier_with_attributes_equals_model_fit(wide, travel):
    model = jc.Logit("ttme | hinc")
    wait_columns = {mode: f"ttme_{mode}" for mode in ("air", "bus", "train")}
    classifier = jc.ChoiceClassifier(model, attributes={"ttme": wait_columns})
    features = wide.drop(columns="mode")
    predicted = classifier.fit(features, wide["mode"]).predict_proba(features)
    np.testing.assert_allclose(predicted, model.fit(travel).predict(travel), atol=1e-8)


def test_classifier_reports_row_of_missing_label():
    with pytest.raises(jc.ChoiceError, match="missing in row 2"):
        jc.ChoiceClassifier().fit(np.eye(4), pd.Series(["a", "b", None, "a"]))
