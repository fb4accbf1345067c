"""The bootstrap against its definition, and the export of every resampling study."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxchoice as jc
from tests.studies.support import MODEL, build_weighted_data, get_scores
from tests.support import long_data


@pytest.fixture
def frame(stratified_frame):
    return stratified_frame


DESIGNS = {
    "plain": {},
    "clustered": {"person": "person", "weight": "w"},
    "stratified": {"person": "person", "weight": "w", "strata": "stratum"},
    "frequencies": {"frequency": "f"},
}


@pytest.mark.parametrize("design", DESIGNS)
def test_replication_equals_weighted_fit_in_any_batch(frame, design):
    data = long_data(frame, **DESIGNS[design])
    boot = jc.bootstrap(MODEL, data, replications=8, seed=3)
    batched = jc.bootstrap(MODEL, data, replications=11, seed=3, batch_size=8)
    np.testing.assert_allclose(boot.params, batched.params[:8], atol=1e-9)
    single_fit = MODEL.fit(build_weighted_data(frame, batched.weights(9)))
    np.testing.assert_allclose(batched.params.loc[9], single_fit.params, atol=1e-7)
    draws = boot.fit.draws if design == "clustered" else boot.params.to_numpy()
    np.testing.assert_allclose(boot.std_errors, draws.std(axis=0, ddof=1))
    factor = stats.t.ppf(0.975, boot.fit.degrees) / stats.norm.ppf(0.975)
    expected = boot.fit.params + factor * (np.quantile(draws, 0.025, axis=0) - boot.fit.params)
    np.testing.assert_allclose(boot.intervals()["lower"], expected)


def test_out_of_bag_scores_use_undrawn_tasks(frame):
    boot = jc.bootstrap(MODEL, long_data(frame), replications=8)
    out_of_bag_data = build_weighted_data(frame, (boot.weights(2) == 0) * 1.0)
    expected = MODEL.with_params(boot.params.loc[2]).score(out_of_bag_data)
    np.testing.assert_allclose(boot.out_of_bag.loc[2, expected.index], expected)


def test_bayesian_bootstrap_gives_every_task_positive_weight(frame):
    boot = jc.bootstrap(MODEL, long_data(frame), replications=8, scheme="bayesian")
    assert boot.weights(5).min() > 0
    assert boot.out_of_bag.isna().all(axis=None)
    single_fit = MODEL.fit(build_weighted_data(frame, boot.weights(5)))
    np.testing.assert_allclose(boot.params.loc[5], single_fit.params, atol=1e-6)


def test_stratified_resample_draws_one_cluster_fewer_and_preserves_subpopulation_design(frame):
    data = long_data(frame, person="person", strata="stratum")
    boot = jc.bootstrap(MODEL, data, replications=8)
    weights = boot.weights(1).reshape(40, 6)
    assert np.ptp(weights, axis=1).max() == 0
    draws = weights[:, 0].reshape(5, 8) * 4 / 5
    np.testing.assert_allclose(draws, draws.round())
    np.testing.assert_allclose(draws.sum(axis=0), 4)
    assert boot.fit.degrees == 32
    subpopulation = jc.bootstrap(MODEL, data.where("person < 30"), replications=8)
    np.testing.assert_array_equal(subpopulation.weights(1), boot.weights(1)[:180])


def test_single_cluster_stratum_follows_lonely_option(frame):
    frame = frame.assign(stratum=frame["stratum"].where(frame["person"] > 0, 99))
    design = {"person": "person", "strata": "stratum"}
    with pytest.raises(jc.ChoiceError, match="99"):
        jc.bootstrap(MODEL, long_data(frame, **design), replications=8)
    for lonely, counts in {"certainty": {1}, "centre": {0, 2}}.items():
        boot = jc.bootstrap(MODEL, long_data(frame, **design, lonely=lonely), replications=8)
        assert {boot.weights(r)[0] for r in range(8)} == counts


def test_frequencies_resample_as_repeated_tasks(frame):
    tasks = np.repeat(np.arange(240), frame.groupby("task")["f"].first())
    copies = pd.DataFrame({"task": tasks, "copy": np.arange(len(tasks))}).merge(frame)
    counted = long_data(frame, frequency="f")
    repeated = long_data(copies, task="copy")
    first, second = (jc.bootstrap(MODEL, x, replications=8) for x in (counted, repeated))
    np.testing.assert_allclose(first.params, second.params, atol=1e-8)
    first, second = (jc.holdout(MODEL, x, replications=8) for x in (counted, repeated))
    np.testing.assert_allclose(get_scores(first, "test", 3), get_scores(second, "test", 3))


def test_empty_cell_diverges_and_uses_quantile_error(frame):
    rare = frame["task"].isin(frame.query("alt == 'b'").groupby("choice").head(2)["task"])
    data = long_data(frame.assign(z=rare * (frame["alt"] == "b")))
    with pytest.warns(jc.ChoiceWarning, match="no estimate"):
        boot = jc.bootstrap(jc.Logit("x1 + z"), data, replications=200)
    assert boot.runaways["z"] == (boot.status == "separated").sum() > 20
    assert np.isfinite(boot.std_errors["x1"])
    assert boot.intervals().loc["z"].tolist() == [-np.inf, np.inf]


def test_blend_has_no_intervals(frame):
    boot = jc.bootstrap(MODEL, long_data(frame), replications=8, objective=jc.Blend(0.3))
    assert boot.std_errors.isna().all()
    with pytest.raises(jc.ChoiceError, match="no intervals"):
        boot.intervals()


def test_results_save_and_export_with_their_provenance(frame, tmp_path):
    data = long_data(frame)
    study = jc.fit_or_hit(MODEL, data, replications=8, blends=[0, 0.3], seed=5)
    boot = jc.bootstrap(MODEL, data, replications=8, seed=5)
    for result in (study, study.frontier, study.holdout, boot):
        result.save(tmp_path / "saved")
        assert jc.load(tmp_path / "saved").summary() == result.summary()
        result.to_parquet(tmp_path / "tidy.parquet")
        table = pd.read_parquet(tmp_path / "tidy.parquet")
        pd.testing.assert_frame_equal(table, result.tidy())
        assert table.attrs["seed"] == 5
        assert table.attrs["data"] == boot.provenance["data"]
        assert table.attrs["versions"]["jaxchoice"] == jc.__version__
