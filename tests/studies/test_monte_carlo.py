"""Monte Carlo studies against what theory says of them."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxchoice as jc
from jaxchoice.estimation import cluster_scores
from tests.support import choice_frame, long_data

MODEL = jc.Logit("x1 + x2 | 0")
TRUTH = {"x1": 0.8, "x2": -0.6}
LINEAR_MODEL = jc.Linear("y ~ x")
LINEAR_TRUTH = {"Intercept": 1.0, "x": 2.0, "sigma": 3.0}


@pytest.fixture(scope="module")
def frame():
    return choice_frame(240, "abc", per_person=6)


@pytest.fixture(scope="module")
def data(frame):
    return long_data(frame, choice=None)


def test_least_squares_has_its_exact_bias_rmse_and_coverage():
    x = np.linspace(-1, 1, 20)
    study = jc.monte_carlo(LINEAR_MODEL, pd.DataFrame({"x": x}), LINEAR_TRUTH, replications=4000)
    slope = study.table.loc["x"]
    sigma = study.table.loc["sigma"]
    slope_std = 3 / np.sqrt(x @ x)
    assert abs(slope["bias"]) < 3 * slope["bias_error"]
    assert slope["bias_error"] == pytest.approx(slope_std / np.sqrt(4000), rel=0.05)
    assert slope["rmse"] == pytest.approx(slope_std, abs=3 * slope["rmse_error"])
    assert slope["rmse_error"] == pytest.approx(slope_std / np.sqrt(8000), rel=0.1)
    assert slope["mean_std_error"] == pytest.approx(
        slope_std * stats.chi.mean(18) / 18**0.5, rel=0.01
    )
    assert slope["coverage"] == pytest.approx(0.95, abs=3 * slope["coverage_error"])
    bias = 3 * stats.chi.mean(18) / np.sqrt(20) - 3
    assert sigma["bias"] == pytest.approx(bias, abs=3 * sigma["bias_error"])


def test_replication_depends_only_on_seed_and_index(data):
    study = jc.monte_carlo(MODEL, data, TRUTH, replications=64)
    batched = jc.monte_carlo(MODEL, data, TRUTH, replications=70, batch_size=7)
    np.testing.assert_allclose(study.params, batched.params[:64], atol=1e-10)
    other = jc.monte_carlo(MODEL, data, TRUTH, replications=64, seed=1)
    assert not np.isin(other.params, study.params).any()
    assert study.bias.index.tolist() == list(TRUTH)


def test_grid_of_sizes_truths_models_and_objectives(data, tmp_path):
    study = jc.monte_carlo(
        MODEL,
        data,
        {"strong": TRUTH, "null": {"x1": 0.8, "x2": 0.0}},
        models={"full": MODEL, "short": jc.Logit("x1 + x2 | 0", fixed={"x2": 0})},
        objective=["likelihood", jc.Blend(0.3)],
        sizes=[130, 256],
        fresh=True,
        replications=64,
    )
    assert study.params.index.names == ["size", "truth", "model", "objective", "replication"]
    rmse = study.rmse.xs(("strong", "full", "likelihood", "x1"), level=[1, 2, 3, 4])
    assert rmse[130] / rmse[256] == pytest.approx(np.sqrt(256 / 130), rel=0.25)
    assert study.coverage.xs("blend 0.3", level="objective").isna().all()
    means = study.hit_rates.loc[130, "null", "full", "likelihood"]
    assert means["fresh_loglik"] < means["loglik"]
    scores = study.scores.xs((130, "null", "likelihood"), level=[0, 1, 3])
    reversal_share = (
        scores.loc["full", "accuracy"] < scores.loc["short", "accuracy"] - 1e-9
    ).mean()
    reversals = study.reversals.loc["full", "short", 130, "null", "likelihood"]
    assert 0 < reversal_share == reversals["accuracy"]
    study.to_parquet(tmp_path / "study.parquet")
    assert len(pd.read_parquet(tmp_path / "study.parquet")) == 64 * len(study.table)
    study.save(tmp_path / "saved")
    assert jc.load(tmp_path / "saved").summary() == study.summary()
    assert study.plot().axes


def test_repeated_tasks_draw_independent_choices(frame):
    data = long_data(frame[frame["task"] < 20].assign(f=12), choice=None, frequency="f")
    table = jc.monte_carlo(MODEL, data, TRUTH, replications=64).table
    np.testing.assert_allclose(table["std"], table["mean_std_error"], rtol=0.25)


def test_std_errors_use_default_covariance(frame):
    weighted = frame.assign(w=1.0 + 30 * (frame["task"] % 6 == 0))
    for design in ({"weight": "w"}, {"weight": "w", "person": "person"}):
        data = long_data(weighted, choice=None, **design)
        table = jc.monte_carlo(MODEL, data, TRUTH, replications=64).table
        np.testing.assert_allclose(table["std"], table["mean_std_error"], rtol=0.25)


def test_panel_mixture_outcomes_can_be_fitted_by_logit(frame):
    mixed = jc.Mixed(MODEL, random={"x1": "normal"}, draws=16, method="sobol")
    data = long_data(frame, choice=None, person="person")
    truths = [TRUTH | {"sd:x1": sd} for sd in (0.0, 3.0)]
    bias = jc.monte_carlo(mixed, data, truths, models=MODEL, replications=64).bias
    assert abs(bias[0, "x1"]) < 0.06
    assert bias[1, "x1"] < -0.3


@pytest.mark.parametrize(
    ("params", "keywords", "message"),
    [
        ({"x1": 1.0}, {}, "x2"),
        (TRUTH | {"x3": 1.0}, {}, "x3"),
        ([1.0, 2.0], {}, "by parameter name"),
        (TRUTH, {"sizes": [10**10]}, "at most"),
        (TRUTH, {"sizes": 100}, "list"),
        (TRUTH, {"objective": "hit_rate", "covariance": "robust"}, "no covariance"),
    ],
)
def test_bad_studies_are_refused(data, params, keywords, message):
    with pytest.raises(jc.ChoiceError, match=message):
        jc.monte_carlo(MODEL, data, params, **keywords)


def test_model_of_different_outcome_is_refused():
    table = pd.DataFrame({"x": np.linspace(-1, 1, 20)})
    with pytest.raises(jc.ChoiceError, match="another kind of outcome"):
        jc.monte_carlo(LINEAR_MODEL, table, LINEAR_TRUTH, models=jc.Tobit("y ~ x"))


def test_clustered_errors_of_a_batch_equal_those_of_single_fits(monkeypatch):
    clustered = choice_frame(240, "abc", per_person=2).assign(
        stratum=lambda table: table["person"] % 3, weight=lambda table: 1 + table["person"] % 4
    )
    data = long_data(clustered, choice=None, cluster="person", strata="stratum", weight="weight")
    actual = jc.monte_carlo(MODEL, data, TRUTH, replications=6)
    monkeypatch.setattr(cluster_scores, "MAX_BATCH_SCORES", 0)
    expected = jc.monte_carlo(MODEL, data, TRUTH, replications=6)
    assert np.isfinite(expected.std_errors).all(axis=None)
    np.testing.assert_allclose(actual.std_errors, expected.std_errors, rtol=1e-10)
