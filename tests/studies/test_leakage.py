"""A result depends on neither row order nor unrelated rows, and a mean includes every split."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxchoice as jc
from tests.support import choice_frame, long_data, with_choices

MEASURES = ["loglik", "hit_rate", "accuracy"]


@pytest.fixture(scope="module")
def observations():
    """Simulated. The test rows have a narrower distribution of x than the training rows."""
    rng = np.random.default_rng(0)
    is_test = np.arange(240) % 4 == 0
    x = rng.normal(size=240)
    x = np.where(is_test, abs(x) / 2, x)
    latent = x + rng.logistic(size=240)
    return pd.DataFrame({"x": x, "latent": latent, "y": (latent > 0.5) * 1, "test": is_test})


def get_test_scores(study):
    return study.table.query("sample == 'test'")[MEASURES].to_numpy()


@pytest.mark.parametrize("labels", [(0, 1), (2, 1), (False, True), ("no", "yes"), ("car", "bus")])
def test_rival_receives_labels_in_any_row_order(observations, labels):
    linear_model = pytest.importorskip("sklearn.linear_model")
    frame = observations.assign(y=np.array(labels)[observations["y"]])
    classifier = linear_model.LogisticRegression(class_weight={labels[0]: 1, labels[1]: 5})
    train = frame[~frame["test"]]
    test = frame[frame["test"]]
    expected = classifier.fit(train[["x"]], train["y"]).score(test[["x"]], test["y"])
    for ascending in (False, True):
        ordered = frame.sort_values("y", ascending=ascending)
        study = jc.holdout(jc.Rival(classifier, ["x"], outcome="y"), ordered, test="test == 1")
        assert get_test_scores(study)[0, 2] == pytest.approx(expected)


def test_rival_receives_alternative_labels(travel):
    dummy = pytest.importorskip("sklearn.dummy")
    rival = jc.Rival(dummy.DummyClassifier(strategy="constant", constant="train"), ["hinc"])
    chosen = travel.frame.query("choice == 1 and individual > 150")["mode"]
    study = jc.holdout(rival, travel, test="individual > 150")
    assert get_test_scores(study)[0, 2] == pytest.approx((chosen == "train").mean())


def test_rival_is_independent_of_test_weights(observations):
    linear_model = pytest.importorskip("sklearn.linear_model")
    rival = jc.Rival(linear_model.LogisticRegression(C=0.1), ["x"], outcome="y")
    hit_rates = []
    for test_weight in (2, 50):
        frame = observations.assign(w=np.where(observations["test"], test_weight, 1))
        study = jc.holdout(rival, jc.Observations(frame, weight="w"), test="test == 1")
        hit_rates.append(study.table["hit_rate"])
    assert_allclose(*hit_rates)


@pytest.mark.parametrize("formula", ["y ~ bs(x, df=5)", "y ~ 0 + scale(x)"])
def test_given_split_learns_transforms_from_training_tasks(observations, formula):
    model = jc.BinaryLogit(formula)
    is_test = observations["test"]
    expected = model.fit(observations[~is_test]).score(observations[is_test])[MEASURES]
    study = jc.holdout(model, observations, test="test == 1")
    assert_allclose(get_test_scores(study)[0], expected, rtol=1e-6)


def test_folds_learn_transforms_from_training_tasks(observations):
    model = jc.BinaryLogit("y ~ 0 + scale(x)")
    penalty = jc.Ridge(0.05)
    study = jc.cross_validate(model, observations, folds=3, penalty=penalty)
    expected = []
    for fold in range(3):
        is_train = study.weights(fold) > 0
        fit = model.fit(observations[is_train], penalty=penalty)
        expected.append(fit.score(observations[~is_train])[MEASURES])
    assert_allclose(get_test_scores(study), expected, rtol=1e-6)
    path = jc.penalty_path(model, observations, jc.Ridge, strengths=[0.05], folds=3)
    assert path.table["loglik"].item() == pytest.approx(np.sum(expected, axis=0)[0])


@pytest.mark.parametrize("rare_level", [1.5, 9])
def test_mean_includes_the_fold_that_loses_an_ordered_level(observations, rare_level):
    frame = observations.assign(y=np.digitize(observations["latent"], [-0.5, 1]) * 1.0)
    frame.loc[7, "y"] = rare_level
    model = jc.OrderedLogit("y ~ x")
    study = jc.cross_validate(model, frame, folds=3)
    (fold,) = [k for k in range(3) if study.weights(k)[7] == 0]
    is_train = study.weights(fold) > 0
    fit = model.fit(frame[is_train])
    others = frame[~is_train].drop(7)
    rates = fit.score(others)[MEASURES[1:]] * len(others) / (len(others) + 1)
    scores = get_test_scores(study)
    assert_allclose(scores[fold], [-np.inf, *rates], rtol=1e-5)
    assert_allclose(study.means[[f"test_{x}" for x in MEASURES]].iloc[0], scores.mean(axis=0))


def test_mean_includes_the_fold_that_loses_a_category(observations):
    frame = observations.assign(group=np.where(observations.index == 7, "rare", "common"))
    with pytest.warns(jc.ChoiceWarning, match="included in the means"):
        study = jc.cross_validate(jc.BinaryLogit("y ~ x + group"), frame, folds=3)
    (fold,) = [k for k in range(3) if study.weights(k)[7] == 0]
    is_train = study.weights(fold) > 0
    expected = jc.BinaryLogit("y ~ x").fit(frame[is_train]).score(frame[~is_train])[MEASURES]
    scores = get_test_scores(study)
    assert_allclose(scores[fold], expected, rtol=1e-6)
    assert study.means["test_loglik"].item() == pytest.approx(scores[:, 0].mean())
    legacy = replace(study, averages_all_splits=False)
    assert legacy.means["test_loglik"].item() == pytest.approx(np.delete(scores[:, 0], fold).mean())
    unscored = study.table.assign(loglik=study.table["loglik"].mask(lambda x: x.index == 1))
    assert replace(study, table=unscored).means["test_loglik"].isna().all()


@pytest.fixture(scope="module")
def panel():
    """Simulated wide data: 4 people with 4 tasks each."""
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.normal(size=(16, 2)), columns=["x_a", "x_b"])
    return frame.assign(person=np.arange(16) // 4, y=rng.choice(["a", "b"], 16))


def load_panel(frame):
    return jc.ChoiceData.from_wide(
        frame, choice="y", alternatives=["a", "b"], attributes={"x": "x_{}"}, person="person"
    )


@pytest.fixture(scope="module")
def mixture():
    params = {"x:class1": -2.0, "x:class2": 2.0, "class_const:class2": 0.0}
    return jc.LatentClass(jc.Logit("x | 0"), 2).with_params(params)


def test_conditional_prediction_ignores_other_people_and_own_choices(panel, mixture):
    given = load_panel(panel)
    expected = mixture.predict(given, given=given).to_numpy()[8:12]
    person = panel.query("person == 2")
    for frame in (person, person.assign(y=person["y"].map({"a": "b", "b": "a"}))):
        assert_allclose(mixture.predict(load_panel(frame), given=given), expected)
    new_tasks = mixture.predict(load_panel(person.tail(1)), given=load_panel(panel.drop(11)))
    assert_allclose(new_tasks, expected[-1:])


def test_ambiguous_given_tasks_are_refused(panel, mixture):
    with pytest.raises(jc.ChoiceError, match="`given`, but other attributes"):
        mixture.predict(load_panel(panel.assign(x_a=1.0)), given=load_panel(panel))
    renumbered = panel.query("person == 2").reset_index(drop=True)
    with pytest.raises(jc.ChoiceError, match="`given`, but another row number"):
        mixture.predict(load_panel(renumbered), given=load_panel(panel))


def test_holdout_of_a_history_model_follows_the_time_order():
    frame = choice_frame(240, "abc", per_person=6)
    frame = with_choices(frame, frame["x1"]).assign(time=lambda x: 5 - x["task"] % 6)
    model = jc.Logit("x1 + last_choice() | 0")
    data = long_data(frame, person="person", order="time")
    last = jc.holdout(model, data, split="task", test_size=0.2)
    given = jc.holdout(model, data, test="time == 5")
    assert_allclose(last.weights(0), given.weights(0))
    with pytest.raises(jc.ChoiceError, match="earlier choices"):
        jc.holdout(model, data, test="time == 1")


def test_coverage_counts_a_replication_without_an_interval_as_a_miss(observations):
    frame = observations.assign(x=(observations.index < 4) * 1.0)
    with pytest.warns(jc.ChoiceWarning, match="infinite"):
        study = jc.monte_carlo(
            jc.BinaryLogit("y ~ x"), frame, {"Intercept": 0, "x": 1}, replications=16
        )
    is_covered = (study.params["x"] - 1).abs() <= 1.959964 * study.std_errors["x"]
    assert 0 < study.table.loc["x", "intervals"] < 16
    assert study.coverage["x"] == pytest.approx(is_covered.mean())


def test_with_params_never_relearns_a_transform(observations):
    model = jc.BinaryLogit("y ~ scale(x)")
    subset = observations.query("x > 0.5")
    fit = model.fit(observations)
    excluded = observations.head(20).assign(x=50.0, w=0)
    padded = jc.Observations(pd.concat([observations.assign(w=1), excluded]), weight="w")
    for given in (
        jc.BinaryLogit("y ~ scale(x)").with_params(fit),
        model.with_params(fit.params, padded),
    ):
        assert_allclose(given.score(subset), fit.score(subset))
    with pytest.raises(jc.ChoiceError, match=r"scale\(x\).*data"):
        model.with_params(fit.params).score(subset)


def test_with_params_accepts_a_transform_that_learns_nothing(observations):
    model = jc.BinaryLogit("y ~ poly(x, 2, raw=True)")
    fit = model.fit(observations)
    subset = observations.query("x > 0.5")
    assert_allclose(model.with_params(fit.params).score(subset), fit.score(subset))


@pytest.mark.filterwarnings("ignore:The knots or scaling")
@pytest.mark.parametrize("model", [jc.BinaryLogit("y ~ scale(x)"), jc.Linear("y ~ scale(x)")])
def test_with_params_refuses_to_predict_from_a_relearned_transform(observations, model):
    given = model.with_params(model.fit(observations).params)
    with pytest.raises(jc.ChoiceError, match=r"scale\(x\).*data"):
        given.predict(observations)


@pytest.mark.parametrize("rare_level", [1.5, 9])
def test_penalty_path_refits_the_fold_that_loses_an_ordered_level(observations, rare_level):
    frame = observations.assign(y=np.digitize(observations["latent"], [-0.5, 1]) * 1.0)
    frame.loc[7, "y"] = rare_level
    model = jc.OrderedLogit("y ~ x")
    penalty = jc.Ridge(0.05)
    folds = jc.cross_validate(model, frame, folds=3)
    expected = np.zeros(3)
    for fold in range(3):
        is_train = folds.weights(fold) > 0
        test = frame[~is_train].drop(7, errors="ignore")
        scores = model.fit(frame[is_train], penalty=penalty).score(test)[MEASURES].to_numpy()
        expected += scores * [1, len(test) / len(frame), len(test) / len(frame)]
    with pytest.warns(jc.ChoiceWarning, match="outcome level of 1 task"):
        path = jc.penalty_path(model, frame, jc.Ridge, strengths=[5, 0.05], folds=3)
    assert path.strength == 0.05
    assert_allclose(path.table.loc[1, MEASURES].astype(float), expected, rtol=1e-5)


@pytest.mark.filterwarnings("ignore::jaxchoice.ChoiceWarning")
def test_solver_starts_from_the_training_tasks(observations):
    """One small step leaves the fit near its start, so a leaked start would change the scores."""
    solver = jc.Minibatch(pytest.importorskip("optax").sgd(0.01), size=None, epochs=1)
    model = jc.BinaryLogit("y ~ x")
    is_test = observations["test"]
    frame = observations.assign(y=observations["y"].mask(is_test, 1))
    expected = model.fit(frame[~is_test], solver=solver).score(frame[is_test])[MEASURES]
    study = jc.holdout(model, frame, test="test == 1", solver=solver)
    assert_allclose(get_test_scores(study)[0], expected, rtol=1e-8)


@pytest.mark.filterwarnings("ignore::jaxchoice.ChoiceWarning")
def test_screening_fit_is_independent_of_test_outcomes(observations):
    """Level 2 occurs only in test tasks, so its parameter stays at its starting value."""
    frame = observations.assign(a=observations["x"] > 0, b=np.arange(240) % 3 == 0)
    frame["b"] = np.where(frame["test"] & (frame.index < 120), 2, frame["b"])
    hit_rates = []
    for outcome in (0, 1):
        changed = frame.assign(y=frame["y"].mask(frame["test"], outcome))
        study = jc.holdout(jc.Disjunctive("y ~ a + b"), changed, test="test == 1")
        hit_rates.append(get_test_scores(study)[0, 1])
    assert sum(hit_rates) == pytest.approx(1, abs=1e-9)
