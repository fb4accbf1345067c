"""The TravelMode figures of Boughanmi, Kohli and Jedidi, "Fit or Hit in Choice Models".

Digits beyond the paper's were recomputed with SciPy.
"""

from dataclasses import replace

import numpy as np
import pytest

import jaxchoice as jc
from tests.support import fishing_data, travel_data, travel_frame


@pytest.fixture(scope="module")
def study(paper_model, travel):
    return jc.fit_or_hit(paper_model, travel, replications=100, seed=0)


def test_likelihood_fit_matches_paper(paper_model, travel):
    fit = paper_model.fit(travel)
    assert fit.loglik == pytest.approx(-174.221792, abs=1e-6)
    assert fit.hit_rate == pytest.approx(0.583934, abs=1e-6)
    assert fit.accuracy * 210 == pytest.approx(154)
    expected = {
        "asc_air": 5.846542,
        "asc_train": 5.613387,
        "asc_bus": 3.626398,
        "cost": -0.00862463,
        "time": -0.00424513,
        "wait": -0.1017885,
        "income_air": 0.01419812,
        "income_train": -0.04938972,
        "party_air": -0.9725079,
    }
    assert fit.params.to_dict() == pytest.approx(expected, rel=1e-5)


def test_frontier_matches_paper(paper_model, travel):
    table = jc.frontier(paper_model, travel, blends=[0, 0.5, 0.7, 0.8, 0.9, 0.95]).table
    logliks = [-174.22, -178.19, -188.17, -201.98, -241.16, -306.35]
    np.testing.assert_allclose(table["loglik"], logliks, atol=0.006)
    rates = [0.5839, 0.6266, 0.6563, 0.6776, 0.7081, 0.7315]
    np.testing.assert_allclose(table["hit_rate"], rates, atol=6e-5)
    bounds = table.loc[0, ["geometric_mean", "aldaz_bound"]]
    np.testing.assert_allclose(bounds, [0.436212, 0.494977], atol=1e-6)


def test_frontier_is_monotonic_and_ends_at_hit_rate_fit(study, paper_model, travel):
    table = study.frontier.table
    hit_rate_fit = paper_model.fit(travel, objective="hit_rate")
    assert table["loglik"].is_monotonic_decreasing
    assert table["hit_rate"].is_monotonic_increasing
    assert (table["hit_rate"] >= table["aldaz_bound"]).all()
    assert table["entropy_index"].iloc[-1] > 0.99
    np.testing.assert_allclose(study.frontier.params.iloc[-1], hit_rate_fit.params, rtol=1e-4)
    assert round(hit_rate_fit.accuracy * 210) >= 171
    assert hit_rate_fit.std_errors.isna().all()
    assert "does not estimate" in " ".join(hit_rate_fit.summary().split())


def test_units_do_not_change_the_hit_rate_fit(paper_model, travel):
    frame = travel_frame()
    rescaled = travel_data(frame.assign(invt=frame["invt"] * 6e4, hinc=frame["hinc"] / 1e3))
    first, second = (paper_model.fit(x, objective="hit_rate") for x in (travel, rescaled))
    assert first.predict(travel).idxmax(axis=1).equals(second.predict(rescaled).idxmax(axis=1))


def test_search_reaches_best_known_hit_counts(paper_model, travel):
    search = jc.HitRate(search=True)
    assert round(paper_model.fit(travel, objective=search).hit_rate * 210, 3) >= 171
    fishing = jc.Logit("price + catch | income").fit(fishing_data(), objective=search)
    assert round(fishing.hit_rate * 1182, 3) >= 599


def test_default_search_reaches_the_proven_maximum_of_seven_coefficients(travel):
    model = jc.Logit(jc.datasets.TRAVEL_MODE_UTILITY, fixed={"income_air": 0, "party_air": 0})
    assert round(model.fit(travel, jc.HitRate(search=False)).accuracy * 210) < 171
    assert round(model.fit(travel, "hit_rate").accuracy * 210) == 171


def test_no_split_ends_below_an_earlier_blend(study):
    train = study.holdout.table.query("sample == 'train'")
    for measure in ("accuracy", "hit_rate"):
        rates = train.pivot(index="replication", columns="objective", values=measure)
        assert (rates["hit_rate"] >= rates.max(axis=1) - 1e-9).all()


def test_blend_gains_are_mostly_in_sample(study):
    means = study.holdout.means.droplevel("model")
    assert means.loc["likelihood", "train_hit_rate"] == pytest.approx(0.585, abs=0.003)
    assert means.loc["blend 0.73", "train_hit_rate"] == pytest.approx(0.663, abs=0.003)
    assert means.loc["blend 0.999", "train_hit_rate"] == pytest.approx(0.79, abs=0.008)
    assert means.loc["blend 0.999", "test_hit_rate"] == pytest.approx(0.74, abs=0.03)
    assert means.loc["hit_rate", "train_hit_rate"] == pytest.approx(171 / 210, abs=0.005)


def test_searched_fit_ignores_the_choices_of_its_test_tasks(paper_model):
    frame = travel_frame()
    is_test = frame["individual"] > 189
    shifted = frame.assign(
        choice=frame["choice"].mask(
            is_test, np.roll(frame["choice"].to_numpy().reshape(-1, 4), 1, axis=1).ravel()
        )
    )
    first, second = (
        jc.holdout(paper_model, travel_data(x), test="individual > 189", objective="hit_rate").means
        for x in (frame, shifted)
    )
    assert first["train_loglik"].item() == pytest.approx(second["train_loglik"].item(), rel=1e-6)
    assert first["test_accuracy"].item() != second["test_accuracy"].item()


def replace_test_scores(study, **gains):
    """Return `study` with the last blend's test scores at those of the others plus `gains`."""
    table = study.holdout.table
    is_last = table["objective"] == "hit_rate"
    noise = 0.002 * (-1.0) ** table["replication"]
    columns = {name: 0.7 + is_last * (gain + noise) for name, gain in gains.items()}
    return replace(study, holdout=replace(study.holdout, table=table.assign(**columns)))


@pytest.mark.parametrize(
    ("gains", "expected"),
    [
        ({"accuracy": 0.01}, "Verdict: keep the fit by likelihood"),
        ({"accuracy": 0.03}, "Verdict: hit_rate has the best"),
        ({"accuracy": 0.03, "conditional_accuracy": -0.01}, "Verdict: keep the fit by likelihood"),
    ],
)
def test_verdict_needs_a_clear_gain_and_no_conditional_loss(study, gains, expected):
    assert expected in " ".join(replace_test_scores(study, **gains).summary().notes)


def test_checkpoint_without_the_search_setting_continues_without_it(paper_model, travel, tmp_path):
    options = {"replications": 8, "checkpoint": tmp_path}
    local = jc.holdout(paper_model, travel, objective=jc.HitRate(search=False), **options)
    resumed = jc.holdout(paper_model, travel, objective="hit_rate", **options)
    assert resumed.table.equals(local.table)


@pytest.mark.parametrize("replication", range(8))
def test_split_hit_rate_fit_equals_single_fit(study, paper_model, travel, replication):
    weights = np.repeat(study.holdout.weights(replication), 4)
    single_fit = paper_model.fit(
        travel_data(travel_frame().assign(w=weights), weight="w"), "hit_rate"
    )
    held_out = travel_data(travel_frame()[weights == 0])
    rows = study.holdout.table.query("objective == 'hit_rate' and replication == @replication")
    expected = [single_fit.accuracy, single_fit.score(held_out)["accuracy"]]
    np.testing.assert_allclose(rows["accuracy"], expected, atol=1e-12)
