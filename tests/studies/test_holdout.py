"""Holdouts and cross-validation against their definitions."""

import numpy as np
import pytest

import jaxchoice as jc
from jaxchoice.studies import resampling
from tests.studies.support import MODEL, build_weighted_data, get_scores
from tests.support import long_data, with_choices


@pytest.fixture
def frame(stratified_frame):
    return stratified_frame


def test_split_equals_fit_on_training_tasks_and_ignores_test_choices(frame):
    objectives = ["likelihood", jc.Blend(0.3)]
    design = {"person": "person", "weight": "w"}
    study = jc.holdout(MODEL, long_data(frame, **design), replications=8, objective=objectives)
    is_test = study.weights(4) == 0
    assert is_test.reshape(40, 6).all(axis=1).sum() * 6 == is_test.sum() == 24
    fit = MODEL.fit(build_weighted_data(frame, study.weights(4)), objective=objectives[1])
    expected = fit.score(long_data(frame[is_test[frame["task"]]], **design))
    np.testing.assert_allclose(get_scores(study, "test", 4)[1, 1:], expected[1:], atol=1e-6)

    other = with_choices(frame, -5 * frame["x1"])["choice"]
    changed = frame.assign(choice=other.where(is_test[frame["task"]], frame["choice"]))
    changed_study = jc.holdout(
        MODEL, long_data(changed, **design), replications=8, objective=objectives
    )
    np.testing.assert_allclose(
        get_scores(changed_study, "train", 4), get_scores(study, "train", 4), atol=1e-6
    )
    assert get_scores(changed_study, "test", 4)[0, 0] < get_scores(study, "test", 4)[0, 0] - 10


def test_differences_are_paired_with_overlap_corrected_error(frame):
    models = {"full": MODEL, "fixed": jc.Logit("x1 + x2 | z", fixed={"x2": 0})}
    study = jc.holdout(models, long_data(frame), replications=8, test_size=0.25)
    test = study.table.query("sample == 'test'").pivot(index="replication", columns="model")
    differences = test["hit_rate", "fixed"] - test["hit_rate", "full"]
    row = study.differences.iloc[0]
    assert row["hit_rate"] == pytest.approx(differences.mean())
    assert row["error_hit_rate"] == pytest.approx(differences.std() * np.sqrt(1 / 8 + 1 / 3))


def test_every_cluster_of_every_stratum_is_held_out_equally_often(frame):
    strata = np.digitize(frame["person"], [2, 10])
    sample = long_data(frame.assign(s=strata), person="person", strata="s").sample
    scheme = resampling.Split(resampling.build_split_clusters(sample, "cluster"), 0, 0.1)
    is_test = np.mean([scheme.draw_copy_counts(r) == 0 for r in range(3000)], axis=0)
    np.testing.assert_allclose(is_test, 0.1, atol=0.02)


def test_task_splits_folds_and_given_split_select_expected_tasks(frame):
    data = long_data(frame, person="person")
    within = jc.holdout(MODEL, data, replications=8, test_size=1 / 3, split="task")
    assert set(within.weights(0).reshape(40, 6).sum(axis=1)) == {4}
    for split in ("cluster", "task"):
        folds = jc.cross_validate(MODEL, data, folds=4, repeats=2, split=split)
        for first in (0, 4):
            assert set(sum(folds.weights(first + k) for k in range(4))) == {3}
    given_split = jc.holdout(MODEL, data, test="task >= 200")
    expected = MODEL.fit(data.where("task < 200")).score(data.where("task >= 200"))
    np.testing.assert_allclose(get_scores(given_split, "test")[0], expected[:3])
    assert "no standard errors" in given_split.summary().notes[0]


def test_history_model_holds_out_last_tasks(frame):
    models = {"plain": MODEL, "habit": jc.Logit("x1 + last_choice() | z")}
    data = long_data(frame, person="person")
    study = jc.holdout(models, data, split="task", test_size=0.2)
    assert study.weights.replications == 1
    assert (study.weights(0).reshape(40, 6)[:, 1:] == [1, 1, 1, 1, 0]).all()
    with pytest.raises(jc.ChoiceError, match="earlier choices"):
        jc.cross_validate(models, data, split="task")
    with pytest.raises(jc.ChoiceError, match="earlier choices"):
        jc.holdout(models, data, test="task == 2")
    with pytest.raises(jc.ChoiceError, match="earlier choices"):
        jc.monte_carlo(models["habit"], data, {"x1": 1.0})


def test_models_with_different_measures_share_a_table(frame):
    models = {"logit": jc.BinaryLogit("choice ~ x1"), "linear": jc.Linear("choice ~ x1")}
    study = jc.holdout(models, frame, replications=4)
    assert study.means["test_rmse"].isna().tolist() == [True, False]
    assert study.means["test_accuracy"].notna().all()
    assert study.differences["loglik"].isna().all()
    assert study.differences["accuracy"].notna().all()
    assert study.table.columns[-1] == "status"


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"test_size": 1.5}, "between 0 and 1"),
        ({"replications": 0}, "replications"),
        ({"test": "task < 0"}, "no task"),
        ({"test": "task < 9", "replications": 5}, "one split"),
        ({"split": "task"}, "person"),
        ({"batch_size": 0}, "batch_size"),
        ({"checkpoints": "here"}, "checkpoint"),
    ],
)
def test_bad_keywords_are_refused(frame, keywords, message):
    with pytest.raises(jc.ChoiceError, match=message):
        jc.holdout(MODEL, long_data(frame), **keywords)
