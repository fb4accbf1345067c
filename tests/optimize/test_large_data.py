"""The code paths for large data: sampled Hessians, BFGS refits and float32 passes."""

import numpy as np
import pandas as pd
import pytest

import jaxchoice as jc
from jaxchoice.backend.objective import create_likelihood_objective
from jaxchoice.optimize import first_step, likelihood, refit
from tests.support import assert_same_fit

TASK_COUNT = 90_000
MODEL = jc.Logit("0 | x + group", base="a")


@pytest.fixture(scope="module")
def frame():
    """Simulated, with `c` chosen once in the reference group and once in another."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"x": rng.normal(size=TASK_COUNT), "group": rng.choice([*"pqrs"], TASK_COUNT)}
    )
    utilities = np.outer(frame["x"], [0, 0.5, -0.5]) + np.array([0, -1, -4])
    frame["choice"] = np.array([*"abc"])[
        (utilities + rng.gumbel(size=(TASK_COUNT, 3))).argmax(axis=1)
    ]
    for group in "ps":
        rare_tasks = frame.index[(frame["group"] == group) & (frame["choice"] == "c")]
        frame.loc[rare_tasks[1:], "choice"] = "a"
    return frame.assign(w=rng.lognormal(0, 0.5, TASK_COUNT))


def create_weighted_data(frame):
    return jc.ChoiceData.from_wide(frame, choice="choice", weight="w")


def test_sampled_hessians_match_exact_newton(frame, monkeypatch):
    data = create_weighted_data(frame)
    objective = create_likelihood_objective(MODEL.bind(data).problem)
    assert objective.batch.sample is not None
    assert not likelihood.is_hessian_cheap(objective)
    actual = MODEL.fit(data)
    monkeypatch.setattr(likelihood, "MAX_CHEAP_HESSIAN_SIZE", np.inf)
    assert_same_fit(actual, MODEL.fit(data), 2e-5)


@pytest.mark.filterwarnings("ignore::jaxchoice.ChoiceWarning")
def test_replications_match_single_fits_and_empty_cells_are_separated(frame):
    bootstrap = jc.bootstrap(MODEL, create_weighted_data(frame), replications=12, seed=3)
    assert set(bootstrap.status) == {"converged", "separated"}
    rare_tasks = (frame["choice"] == "c") & frame["group"].isin(["p", "s"])
    for replication, row in bootstrap.params.iterrows():
        weights = bootstrap.weights(replication)
        assert (bootstrap.status[replication] == "separated") == (weights[rare_tasks] == 0).any()
        expected = MODEL.fit(create_weighted_data(frame.assign(w=weights)), covariance="hessian")
        is_finite = np.isfinite(expected.params)
        assert np.isfinite(row).equals(is_finite)
        assert (abs(row - expected.params) / expected.std_errors)[is_finite].max() < 1e-3
    rebatched = jc.bootstrap(
        MODEL, create_weighted_data(frame), replications=12, seed=3, batch_size=5
    )
    np.testing.assert_allclose(rebatched.params, bootstrap.params, rtol=0, atol=1e-8)


@pytest.mark.filterwarnings("ignore::jaxchoice.ChoiceWarning")
def test_corrected_first_step_saves_passes_and_changes_no_estimate(frame, monkeypatch):
    pass_counts = []
    refit_with_bfgs = refit._refit_with_bfgs

    def refit_and_count(objective, optimum, information, solution, is_identified):
        refit_with_bfgs(objective, optimum, information, solution, is_identified)
        pass_counts.append(solution.pass_count.sum())

    monkeypatch.setattr(refit, "_refit_with_bfgs", refit_and_count)
    data = create_weighted_data(frame)
    actual = jc.bootstrap(MODEL, data, replications=12, seed=3)
    monkeypatch.setattr(first_step, "MAX_SAMPLE_SHARE", 0)
    expected = jc.bootstrap(MODEL, data, replications=12, seed=3)
    assert pass_counts[0] < 0.85 * pass_counts[1]
    assert actual.status.equals(expected.status)
    np.testing.assert_allclose(actual.params, expected.params, rtol=0, atol=1e-3)


@pytest.mark.filterwarnings("ignore::jaxchoice.ChoiceWarning")
def test_replication_with_an_all_zero_variable_is_not_identified(frame):
    flagged_tasks = frame.groupby("choice").head(1).index
    data = create_weighted_data(frame.assign(flag=frame.index.isin(flagged_tasks)))
    bootstrap = jc.bootstrap(jc.Logit("0 | x + flag"), data, replications=30, seed=0)
    lacks_variable = [
        not bootstrap.weights(replication)[flagged_tasks].any() for replication in range(30)
    ]
    assert any(lacks_variable)
    assert (bootstrap.status == "not_identified").tolist() == lacks_variable
    assert bootstrap.params.loc[lacks_variable, "flag:b"].isna().all()


def test_simulated_survey_has_the_published_dimensions_and_shares():
    data = jc.datasets.time_use(30_000, seed=1)
    frame = data.frame
    variables = jc.datasets.TIME_USE_FORMULA[4:].split(" + ")
    assert frame.shape == (30_000, 55)
    assert frame["Unique_ID"].is_unique
    assert (frame.groupby("Unique_HH_ID")["weight"].nunique() == 1).all()
    shares = frame[["none", "instore", "online", "both"]].mean()
    np.testing.assert_allclose(shares, [0.902, 0.0875, 0.00936, 0.0007], rtol=0.1, atol=3e-4)
    levels = [*variables, "silent", "central", "q4", "not_literate"]
    assert (frame.groupby("choice")[levels].sum() > 0).all().all()
    assert "simulated" in repr(data)
