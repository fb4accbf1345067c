"""Classifiers as rivals in holdout studies."""

import numpy as np
import pandas as pd
import pytest

import jaxchoice as jc
from tests.support import choice_frame, long_data, with_choices

pytest.importorskip("sklearn")
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tests.sklearn.support import create_unpenalized_logit

MEASURES = ["loglik", "hit_rate", "accuracy"]


def assert_first_two_agree(study):
    first, second = (x[MEASURES].to_numpy() for _, x in study.table.groupby("model"))
    np.testing.assert_allclose(first, second, atol=1e-5)


@pytest.fixture(scope="module")
def frame():
    frame = choice_frame(240, "abc", offered=1.0).assign(w=lambda x: 1 + x["task"] % 4)
    return with_choices(frame, frame["z"] * (frame["alt"] == "b"))


@pytest.mark.parametrize("design", [{}, {"weight": "w"}, {"frequency": "w"}])
def test_sklearn_logit_scores_equal_jaxchoice_scores(frame, design):
    models = {
        "jaxchoice": jc.Logit("0 | z"),
        "sklearn": make_pipeline(StandardScaler(), create_unpenalized_logit()),
    }
    assert_first_two_agree(jc.holdout(models, long_data(frame, **design), replications=4))


def test_rival_on_observations_uses_formula_terms_as_features(frame):
    table = frame.assign(x1=frame["x1"].mask(frame["task"] == 3))
    models = {
        "sklearn": create_unpenalized_logit(),
        "jaxchoice": jc.BinaryLogit("choice ~ x1 + alt"),
    }
    assert_first_two_agree(
        jc.cross_validate(models, jc.Observations(table, missing="drop"), folds=4)
    )


def test_rival_gives_unavailable_alternatives_probability_zero():
    frame = choice_frame(240, "abc")
    data = long_data(with_choices(frame, frame["x1"]))
    rival = jc.Rival(DummyClassifier(strategy="uniform"), ["x1"])
    row = jc.holdout(rival, data, test="task >= 200").table.iloc[1]
    offered = frame[frame["task"] >= 200].groupby("task").size()
    expected = [-np.log(offered).sum(), (1 / offered).mean(), (1 / offered).mean()]
    np.testing.assert_allclose(row[MEASURES].astype(float), expected)


def test_forest_is_seeded_and_not_trained_on_test_tasks(frame):
    rival = jc.Rival(RandomForestClassifier(10), ["x1", "x2"])
    first, second = (jc.holdout(rival, long_data(frame), replications=4) for _ in range(2))
    pd.testing.assert_frame_equal(first.table, second.table)
    assert first.means["test_accuracy"].item() < 0.5 < 0.9 < first.means["train_accuracy"].item()


def test_bad_rivals_are_refused(frame):
    with pytest.raises(jc.ChoiceError, match=r"jc\.Rival"):
        jc.holdout(create_unpenalized_logit(), long_data(frame))
    with pytest.raises(jc.ChoiceError, match="takes no weights"):
        jc.holdout(jc.Rival(KNeighborsClassifier(), ["z"]), long_data(frame, weight="w"))
    with pytest.raises(jc.ChoiceError, match="classifier"):
        jc.holdout({"scaler": StandardScaler()}, long_data(frame))


def test_rival_on_unlabelled_alternatives_is_refused(frame):
    data = jc.ChoiceData.from_long(frame, task="task", choice="choice")
    with pytest.raises(jc.ChoiceError, match="row order"):
        jc.holdout(jc.Rival(LogisticRegression(), ["x1"]), data, replications=2)


def test_class_weight_with_unknown_keys_is_refused_with_the_classes(frame):
    rival = jc.Rival(LogisticRegression(class_weight={0: 1, 1: 5}), ["x1"])
    with pytest.raises(jc.ChoiceError, match="classes are 'a', 'b', 'c'"):
        jc.holdout(rival, long_data(frame), replications=2)
