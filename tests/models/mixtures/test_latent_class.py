"""Latent classes, against Biogeme and against their likelihood written out in NumPy."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxchoice as jc
from jaxchoice.backend.objective import create_likelihood_objective
from jaxchoice.models.mixtures.class_report import describe_degenerate_sigma
from jaxchoice.models.mixtures.classes import align_classes, sort_classes_by_share
from tests.family_cases import regression
from tests.family_cases.mixtures import BASE, CLASSES, electricity, panel_data, simulate_classes
from tests.models.mixtures.test_mixed import (
    NORMAL_DRAWS,
    assert_scores,
    build_unbalanced_panel,
    compute_chosen_probabilities,
)
from tests.support import assert_matches, long_data

MODEL = jc.LatentClass(BASE, classes=2, membership="z", starts=4)


def test_electricity_matches_biogeme_from_the_default_starts():
    data, base = electricity()
    fit = jc.LatentClass(base, classes=3).fit(data)
    by_class = {  # Biogeme 3.3.5: an estimate and its error for each class.
        "pf": [(-0.654719, 0.060199), (-0.325987, 0.050394), (-1.276744, 0.073743)],
        "cl": [(-0.156205, 0.016788), (-0.019349, 0.022907), (-0.285011, 0.031071)],
        "loc": [(1.646998, 0.117634), (2.935259, 0.164282), (0.250776, 0.139201)],
        "wk": [(1.176496, 0.090355), (1.982115, 0.128711), (0.386129, 0.118184)],
        "tod": [(-4.275604, 0.447581), (-4.289567, 0.449569), (-12.676463, 0.635797)],
        "seas": [(-5.115650, 0.463190), (-4.451018, 0.453512), (-11.372722, 0.608873)],
        "class_const": [None, (-0.225389, 0.175438), (-0.301820, 0.155672)],
    }
    expected = {
        f"{name}:class{c}": pair
        for name, pairs in by_class.items()
        for c, pair in enumerate(pairs, 1)
        if pair
    }
    assert_matches(fit, -4298.02752763, expected)
    np.testing.assert_allclose(fit.classes["share"], [0.394061, 0.314542, 0.291397], atol=1e-5)
    np.testing.assert_allclose(fit.posteriors.loc[2], [0.000460, 0.683137, 0.316404], atol=1e-5)
    np.testing.assert_allclose(fit.person_params, fit.posteriors @ fit.class_params.T)
    assert 3 <= fit.facts["starts_at_best"] < 50
    assert f"{fit.facts['starts_at_best']} of 50 starts" in str(fit.summary())


def test_classes_of_mixed_models_with_a_shared_parameter():
    mixed = jc.Mixed(BASE, {"x1": "normal"}, draws=NORMAL_DRAWS[:, :1])
    params = {"x1:class1": 1.0, "x1:class2": -2.0, "sd:x1:class1": 0.5, "sd:x1:class2": 1.5}
    fit = jc.LatentClass(mixed, 2, shared=["x2"]).with_params(
        params | {"x2": -0.6, "class_const:class2": -np.log(2)}
    )
    slopes = np.concatenate(
        [1 + 0.5 * NORMAL_DRAWS[:, 0], 1 + 0.5 * NORMAL_DRAWS[:, 0], -2 + 1.5 * NORMAL_DRAWS[:, 0]]
    )
    chosen = compute_chosen_probabilities(build_unbalanced_panel(), slopes, np.full(21, -0.6))
    assert_scores(fit.score(panel_data(build_unbalanced_panel())), chosen)


def test_classes_of_a_continuous_model():
    frame = pd.DataFrame({"id": [1, 1, 2], "x": [1.0, 2.0, -1.0], "y": [0.5, 2.5, 1.0]})
    params = {"x:class1": 1.0, "x:class2": -1.0, "sigma": 2.0, "class_const:class2": -np.log(3)}
    fit = jc.LatentClass(jc.Linear("y ~ 0 + x"), 2, shared=["sigma"]).with_params(params)
    data = jc.Observations(frame, person="id")
    densities = pd.DataFrame(stats.norm(np.outer(frame["x"], [1, -1]), 2).pdf(frame[["y"]]))
    expected = np.log(densities.groupby(frame["id"]).prod() @ [0.75, 0.25]).sum()
    assert fit.score(data)["loglik"] == pytest.approx(expected)
    np.testing.assert_allclose(fit.predict(data), 0.5 * frame["x"])


def test_a_class_that_fits_a_few_outcomes_exactly_is_reported():
    by_class = pd.DataFrame({"class1": [1.0, 4.0], "class2": [2.0, 1e-5]}, ["x", "sigma"])
    assert "'sigma:class2' is tiny" in next(describe_degenerate_sigma(by_class))
    assert not list(describe_degenerate_sigma(by_class.clip(lower=0.5)))


def test_cut_points_stay_in_order():
    frame = regression.simulate(partial(regression.ordered, "logistic"), 2000, 0)
    base = jc.OrderedLogit(regression.FORMULA)
    bound_model = jc.LatentClass(base, 3, starts=8).bind(frame)
    starts = pd.DataFrame(
        bound_model.problem.starts.generate(create_likelihood_objective(bound_model.problem), 0)[0],
        columns=bound_model.parameter_names,
    )
    cuts = starts.filter(like="|").to_numpy().reshape(8, 3, 3)
    assert (np.diff(cuts) > 0).all()
    assert starts.filter(like="x1").std().min() > 0.2  # Only the cut points backtrack.
    crossed = starts.iloc[0].to_dict() | {"0|1:class2": 9.0}
    with pytest.raises(jc.ChoiceError, match="cut points that do not increase"):
        jc.LatentClass(base, 3).with_params(crossed).score(frame)
    with pytest.raises(jc.ChoiceError, match="Cut points and α cannot be random"):
        jc.Mixed(base, {"cuts": "normal"}, draws=8).fit(frame)


def test_relabelling_orders_by_share_and_aligns_with_a_reference():
    bound_model = MODEL.bind(panel_data(simulate_classes(1500, 0)))
    objective = create_likelihood_objective(bound_model.problem)
    point = pd.Series(CLASSES)[bound_model.parameter_names].to_numpy()
    swapped = np.array([[*point[2:4], *point[:2], *-point[4:]]])
    assert objective.evaluate(swapped).value == pytest.approx(objective.evaluate(point[None]).value)
    np.testing.assert_allclose(sort_classes_by_share(objective, swapped)[0], point)
    np.testing.assert_allclose(align_classes(objective, point[None], swapped[0] + 0.2), swapped)
    constrained = create_likelihood_objective(
        jc.LatentClass(BASE, 2, "z", bounds={"x1:class1": (None, 0)}).bind(bound_model.data).problem
    )
    np.testing.assert_array_equal(sort_classes_by_share(constrained, swapped), swapped)


def test_a_holdout_within_people_also_conditions_on_their_training_tasks():
    data = panel_data(simulate_classes(1500, 0))
    table = jc.holdout(MODEL, data, test="task == 6*person").table.set_index("sample")
    train = data.where("task > 6*person")
    test = data.where("task == 6*person")
    fit = MODEL.fit(train)
    assert table.loc["test", "hit_rate"] == pytest.approx(fit.score(test)["hit_rate"])
    given = fit.score(test, given=train)["hit_rate"]
    assert jc.compare([fit], test, given=train).table["hit_rate"].item() == pytest.approx(given)
    assert table.loc["test", "conditional_hit_rate"] == pytest.approx(given)
    assert given > table.loc["test", "hit_rate"] + 0.05


def test_class_table_selects_the_true_class_count():
    table = jc.class_table(MODEL, panel_data(simulate_classes(1500, 0)), [1, 2])
    assert table["k"].tolist() == [2, 6]
    assert table["bic"].idxmin() == 2
    assert 0.5 < table.loc[2, "entropy"] < 1


def test_the_summary_reports_data_without_person():
    model = jc.LatentClass(BASE, 1, fixed={"x1": 1.0, "x2": -1.0})
    assert "has no `person`" in model.fit(long_data(build_unbalanced_panel())).summary().notes[-1]


def test_an_empty_class_is_reported():
    data = panel_data(simulate_classes(1500, 0))
    empty = {"class_const:class2": -200.0, "class_z": 0.0}
    with pytest.raises(jc.ChoiceError, match=r"A class is empty.*fewer `classes`"):
        jc.LatentClass(BASE, 2, "z", starts=4, fixed=empty).fit(data)
    with pytest.warns(jc.ChoiceWarning, match="Nearly empty.*'class2'"):
        jc.LatentClass(BASE, 2, "z", starts=4, fixed=empty | {"class2": 0.0}).fit(data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": 0}, "whole number"),
        ({"classes": 21}, "21 classes for 20 people"),
        ({"shared": ["x3"]}, "`shared` names 'x3'"),
        ({"shared": ["x1", "x2"]}, "No parameter differs"),
        ({"membership": "task"}, "'task' varies within a person"),
        ({"membership": "z | z"}, "takes terms"),
        ({"model": "x1 + x2"}, "wraps a model"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(jc.ChoiceError, match=message):
        jc.LatentClass(**{"model": BASE} | options).fit(panel_data(build_unbalanced_panel()))
