"""Inference with up to 60 clusters, on simulated data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxchoice as jc
from jaxchoice.backend.objective import create_likelihood_objective

MODEL = jc.Linear("y ~ x + z")
MIXTURES = {
    "mixed": jc.Mixed(jc.Logit("x | 0"), {"x": "normal"}, draws=64, method="sobol"),
    "latent_class": jc.LatentClass(jc.Logit("x | 0"), 2, starts=2),
}


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(6), [10, 15, 20, 30, 45, 80])
    z, shock = rng.normal(size=(2, 6))[:, group]
    x, noise = rng.normal(size=(2, 200))
    return pd.DataFrame({"y": x + shock + noise, "x": x, "z": z, "group": group, "stratum": 1})


@pytest.fixture(scope="module")
def fit(frame):
    return MODEL.fit(jc.Observations(frame, cluster="group"))


def test_linear_covariance_is_the_exact_jackknife(frame, fit):
    design = np.column_stack([np.ones(200), frame.x, frame.z])
    masks = [frame.group != group for group in range(6)]
    shifts = [np.linalg.lstsq(design[mask], frame.y[mask], rcond=None)[0] for mask in masks]
    shifts = np.array(shifts) - fit.params.to_numpy()[:3]
    assert_allclose(fit.covariance.iloc[:3, :3], shifts.T @ shifts * 5 / 6, rtol=1e-4)
    statistics = (fit.params / fit.std_errors).drop("sigma")
    assert_allclose(fit.p_values, [*(2 * stats.t.sf(abs(statistics), 5)), np.nan])


def test_one_stratum_equals_no_strata(frame, fit):
    stratified = MODEL.fit(jc.Observations(frame, cluster="group", strata="stratum"))
    assert_allclose(stratified.intervals(), fit.intervals())


def test_wald_test_uses_hotelling(fit):
    test = jc.wald_test(fit, "b.x = b.z = 0")
    assert_allclose(test.p_value, stats.f.sf(test.statistic * 4 / 10, 2, 4))


def test_single_treated_cluster_keeps_a_cluster_sized_error(frame):
    data = jc.Observations(frame.assign(z=1.0 * (frame.group == 3)), cluster="group")
    treated = MODEL.fit(data)
    assert treated.uncertainty.imputed_parameters == ("z",)
    assert treated.std_errors["z"] > 1.5 * MODEL.fit(data, covariance="cr1").std_errors["z"]


def test_bootstrap_is_no_narrower_than_the_jackknife(frame, fit):
    data = jc.Observations(frame, cluster="group")
    result = jc.bootstrap(MODEL, data, replications=50, scheme="bayesian")
    assert np.all(result.std_errors >= fit.std_errors * (1 - 1e-6))
    assert_allclose(result.derive("b.x").interval(), result.intervals().loc["x"])


@pytest.mark.parametrize("model", [MODEL, jc.BinaryLogit("event ~ x + z")], ids=["linear", "logit"])
@pytest.mark.parametrize("weight", [None, "w"])
def test_frequencies_equal_repeated_rows(frame, model, weight):
    rng = np.random.default_rng(1)
    frame = frame.assign(event=frame.y > 0, f=rng.integers(0, 4, 200), w=rng.uniform(0.5, 2, 200))
    frame.loc[frame.group == 1, "f"] = 0
    repeated = frame.loc[frame.index.repeat(frame.f)].reset_index(drop=True)
    expected = model.fit(jc.Observations(repeated, cluster="group", weight=weight))
    actual = model.fit(jc.Observations(frame, cluster="group", weight=weight, frequency="f"))
    assert actual.uncertainty.has_few_clusters
    assert actual.degrees == expected.degrees == 4
    assert_allclose(actual.covariance, expected.covariance, rtol=1e-3, atol=1e-6)


@pytest.fixture(scope="module")
def panel_frame():
    """400 people with 6 binary tasks each, in 5 interleaved clusters of unequal size."""
    rng = np.random.default_rng(2)
    person = np.repeat(np.arange(400), 6)
    group = rng.choice(5, 400, p=[0.15, 0.15, 0.2, 0.2, 0.3])[person]
    coefficients = rng.choice([-0.5, 2.0], 400)[person] + 0.1 * group
    x = rng.normal(size=(2, len(person)))
    choice = (coefficients * x + rng.gumbel(size=x.shape)).argmax(axis=0)
    columns = {"x0": x[0], "x1": x[1], "choice": choice, "person": person, "group": group}
    return pd.DataFrame(columns | {"f": rng.integers(1, 3, len(person))})


def build_panel(frame, **options):
    return jc.ChoiceData.from_wide(
        frame, choice="choice", attributes={"x": "x{}"}, person="person", cluster="group", **options
    )


@pytest.mark.parametrize("name", MIXTURES)
def test_mixture_covariance_is_the_one_step_jackknife(panel_frame, name):
    data = build_panel(panel_frame)
    fit = MIXTURES[name].fit(data)
    bound_model, point = fit.bind(data)
    person_groups = panel_frame.groupby("person").group.first().to_numpy()
    steps = []
    for group in range(5):
        subset = bound_model.with_arrays({"count": 1.0 * (person_groups != group)})
        evaluation = create_likelihood_objective(subset.problem).evaluate(point[None], "exact")
        steps.append(np.linalg.solve(evaluation.information[0], evaluation.gradient[0]))
    steps = np.array(steps)
    assert fit.uncertainty.has_few_clusters
    assert fit.degrees == 4
    assert_allclose(fit.covariance, steps.T @ steps * 4 / 5, rtol=5e-3, atol=1e-5)


def test_mixture_frequencies_equal_repeated_tasks(panel_frame):
    model = MIXTURES["latent_class"]
    repeated = panel_frame.loc[panel_frame.index.repeat(panel_frame.f)].reset_index(drop=True)
    expected = model.fit(build_panel(repeated))
    actual = model.fit(build_panel(panel_frame, frequency="f"))
    assert actual.uncertainty.has_few_clusters
    assert_allclose(actual.covariance, expected.covariance, rtol=5e-3, atol=1e-5)
