"""Adaptive importance sampling, against quadrature in NumPy and an exact fit of Electricity."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import log_softmax, logsumexp, softmax

import jaxchoice as jc
from jaxchoice.backend import importance
from jaxchoice.backend.objective import create_likelihood_objective
from jaxchoice.optimize import proposals
from jaxchoice.optimize.adaptive import optimize_roughly
from jaxchoice.optimize.start_points import generate_start_points
from tests.family_cases.mixtures import BASE, electricity, panel_data
from tests.support import choice_frame, long_data, with_choices

PERSON_COUNT = 30
TASKS_PER_PERSON = 24
SKEWED = {"x1": "lognormal", "x2": "normal"}
MODEL = jc.Mixed(BASE, SKEWED, starts=2)
AXIS = np.linspace(-5, 5, 61)
GRID = np.stack(np.meshgrid(AXIS, AXIS)).reshape(2, -1)
LOG_GRID_WEIGHTS = log_softmax(-(GRID**2).sum(axis=0) / 2)


@cache
def simulate_panel():
    """Return long panels, in which the lognormal coefficient makes the posteriors skewed."""
    frame = choice_frame(
        PERSON_COUNT * TASKS_PER_PERSON, "abc", seed=0, per_person=TASKS_PER_PERSON
    )
    noise = np.random.default_rng(1).normal(size=(2, PERSON_COUNT))[:, frame["person"]]
    return with_choices(frame, np.exp(noise[0]) * frame["x1"] + (noise[1] - 1) * frame["x2"], 0)


@cache
def fit_panel():
    return MODEL.fit(panel_data(simulate_panel()))


def compute_task_logliks(frame, coefficients):
    """Return (tasks, nodes) for `coefficients` (2, nodes)."""
    utilities = frame[["x1", "x2"]].to_numpy() @ coefficients
    is_chosen = frame["choice"].to_numpy() == 1
    first_rows, task_indices = np.unique(frame["task"], return_index=True, return_inverse=True)[1:]
    differences = utilities - utilities[is_chosen][task_indices]
    return -np.log(np.add.reduceat(np.exp(differences.clip(max=600)), first_rows))


def compute_grid_coefficients(point):
    return np.stack([np.exp(point[0] + point[2] * GRID[0]), point[1] + point[3] * GRID[1]])


def compute_log_joint(frame, point):
    """Return (people, nodes) by the trapezoid rule."""
    by_task = compute_task_logliks(frame, compute_grid_coefficients(point))
    return by_task.reshape(PERSON_COUNT, -1, GRID.shape[1]).sum(axis=1) + LOG_GRID_WEIGHTS


def assert_near_exact_optimum(fit, compute_loglik):
    """Check the promised accuracy along each principal axis of the covariance."""
    point = fit.params.to_numpy()
    center = compute_loglik(point)
    assert fit.status == "converged"
    assert fit.loglik == pytest.approx(center, abs=0.5)
    axes = np.linalg.cholesky(fit.covariance.to_numpy()).T
    above, below = (np.array([compute_loglik(point + h * x) for x in axes]) for h in (0.1, -0.1))
    assert abs((above - below) / 0.2 @ axes / fit.std_errors).max() < 0.15
    np.testing.assert_allclose(((2 * center - above - below) / 0.01) ** -0.5, 1, atol=0.1)


def test_electricity_matches_the_exact_fit():
    data, base = electricity()
    expected = pd.DataFrame(  # Importance sampling in NumPy, with 16,384 draws a person.
        {
            "pf": (-1.01148, 0.03924),
            "cl": (-0.23323, 0.02615),
            "loc": (2.35515, 0.13541),
            "wk": (1.67852, 0.09859),
            "tod": (-9.72998, 0.3499),
            "seas": (-9.89033, 0.33816),
            "sd:pf": (0.22315, 0.02002),
            "sd:cl": (0.41045, 0.0253),
            "sd:loc": (1.88945, 0.13067),
            "sd:wk": (1.25041, 0.09713),
            "sd:tod": (2.50367, 0.2028),
            "sd:seas": (1.60979, 0.19464),
        },
        index=["estimate", "std_error"],
    ).T
    fit = jc.Mixed(base, list(expected.index[:6])).fit(data)
    assert fit.loglik == pytest.approx(-3878.87, abs=0.5)
    assert (abs(fit.params - expected["estimate"]) < 0.15 * expected["std_error"]).all()
    np.testing.assert_allclose(fit.std_errors, expected["std_error"], rtol=0.1)


def test_a_fit_with_skewed_posteriors_matches_quadrature():
    frame = simulate_panel()
    fit = fit_panel()
    assert_near_exact_optimum(fit, lambda x: logsumexp(compute_log_joint(frame, x), axis=1).sum())
    point = fit.params.to_numpy()
    means = softmax(compute_log_joint(frame, point), axis=1) @ compute_grid_coefficients(point).T
    assert (abs(fit.person_params - means) < 0.05 * fit.person_deviations).all(axis=None)
    assert fit.score(panel_data(frame))["loglik"] == pytest.approx(fit.loglik, rel=1e-12)
    assert "adaptive draws a person" in str(fit.summary())


def test_the_reported_error_is_the_deviation_over_seeds():
    data = panel_data(simulate_panel())
    fit = fit_panel()
    logliks = [
        jc.Mixed(BASE, SKEWED, draw_seed=seed).with_params(fit.params).score(data)["loglik"]
        for seed in range(1, 13)
    ]
    assert 0.5 < np.std(logliks, ddof=1) / fit.facts["loglik_simulation_error"] < 2


def test_given_matches_quadrature():
    frame = simulate_panel()
    fit = fit_panel()
    point = fit.params.to_numpy()
    is_earlier = frame["task"] % TASKS_PER_PERSON < TASKS_PER_PERSON // 2
    score = fit.score(panel_data(frame[~is_earlier]), given=panel_data(frame[is_earlier]))
    earlier = compute_log_joint(frame[is_earlier], point)
    expected = logsumexp(compute_log_joint(frame, point), axis=1) - logsumexp(earlier, axis=1)
    assert score["loglik"] == pytest.approx(expected.sum(), abs=0.2)
    later = np.exp(compute_task_logliks(frame[~is_earlier], compute_grid_coefficients(point)))
    hits = later.reshape(PERSON_COUNT, -1, GRID.shape[1]) @ softmax(earlier, axis=1)[..., None]
    assert score["hit_rate"] == pytest.approx(hits.mean(), abs=1e-3)


def test_the_status_reports_the_limit_on_draws(monkeypatch):
    monkeypatch.setattr(importance, "MAX_AUTOMATIC_DRAWS", 256)
    monkeypatch.setattr(proposals, "ESTIMATE_TOLERANCE", 1e-5)
    with pytest.warns(jc.ChoiceWarning, match="limit on draws"):
        fit = jc.Mixed(BASE, SKEWED, starts=1).fit(panel_data(simulate_panel()))
    assert fit.status == "draw_limit"
    assert fit.facts["draw_counts"][-1] == 256
    assert fit.std_errors.notna().all()


def test_an_integer_is_the_exact_number_of_draws():
    fit = jc.Mixed(BASE, SKEWED, draws=50, starts=1).fit(panel_data(simulate_panel()))
    assert fit.facts["draw_counts"] == [50, 50, 50]
    assert fit.facts["loglik_simulation_error"] > fit_panel().facts["loglik_simulation_error"]


def test_no_test_choice_changes_a_training_fit():
    frame = simulate_panel()
    is_test = frame["task"] % TASKS_PER_PERSON >= 20
    frame = frame.assign(is_test=is_test.astype(int))
    rotated = frame.groupby("task")["choice"].transform(lambda x: np.roll(x, 1))
    model = jc.Mixed(BASE, SKEWED, starts=1)

    tables = [
        jc.holdout(model, panel_data(x), test="is_test == 1").table.set_index("sample")
        for x in (frame, frame.assign(choice=frame["choice"].mask(is_test, rotated)))
    ]
    first, second = (x["loglik"] for x in tables)
    assert first["train"] == pytest.approx(second["train"], abs=1e-6)
    assert first["test"] > second["test"] + 10
    assert tables[0]["conditional_hit_rate"]["test"] > tables[0]["hit_rate"]["test"] + 0.03


def test_a_cross_section_matches_quadrature_and_a_frequency_equals_repeated_tasks():
    frame = choice_frame(300, "abc", seed=2)
    slopes = np.random.default_rng(2).uniform(-3, 5, 300)[frame["task"]]
    frame = with_choices(frame, slopes * frame["x1"] - 2 * frame["x2"], 2)
    frame = frame.assign(times=1 + (frame["task"] % 5 == 0))
    model = jc.Mixed(BASE, {"x1": "triangular"}, starts=1)
    fit = model.fit(long_data(frame, frequency="times"))
    noise = stats.triang(0.5, -1, 2).ppf((np.arange(1000) + 0.5) / 1000)

    def compute_loglik(point):
        coefficients = np.stack([point[0] + point[2] * noise, np.full(1000, point[1])])
        by_task = logsumexp(compute_task_logliks(frame, coefficients), axis=1, b=1e-3)
        return by_task @ frame.groupby("task")["times"].first()

    assert_near_exact_optimum(fit, compute_loglik)
    copies = frame.query("times == 2").assign(task=lambda x: x["task"] + 300)
    repeated = model.fit(long_data(pd.concat([copies, frame])))
    assert repeated.loglik == pytest.approx(fit.loglik, rel=1e-9)
    np.testing.assert_allclose(repeated.params, fit.params, rtol=1e-5)


def test_latent_classes_of_mixed_logits_match_quadrature():
    frame = simulate_panel()
    points = np.array([[0.5, -1.5, 0.6, 0.5], [-0.8, 0.2, 0.9, 1.0]])
    names = ["x1", "x2", "sd:x1", "sd:x2"]
    params = {f"{name}:class{c + 1}": points[c, k] for c in (0, 1) for k, name in enumerate(names)}
    fit = jc.LatentClass(MODEL, classes=2).with_params(params | {"class_const:class2": -0.4})
    by_class = np.array([logsumexp(compute_log_joint(frame, x), axis=1) for x in points])
    expected = logsumexp(by_class + log_softmax([[0.0], [-0.4]]), axis=0).sum()
    assert fit.score(panel_data(frame))["loglik"] == pytest.approx(expected, abs=0.3)


def test_the_starts_find_the_optimum_above_a_special_case():
    model = jc.Mixed(jc.Logit("invc + invt + ttme | hinc"), ["invc", "invt", "ttme"], wtp="invc")
    objective = create_likelihood_objective(model.bind(jc.datasets.travel_mode()).problem)
    proposals.reset_proposals(objective)
    starts = generate_start_points(objective, seed=0)
    values = [
        objective.evaluate(optimize_roughly(objective, x[None])).value[0] for x in starts[0, :2]
    ]
    assert values[0] < -150
    assert values[1] > -133.5  # With only the price random, quadrature gives −132.9.
