"""Selection of terms and of objectives, against separate fits and on pure noise."""

import numpy as np
import pandas as pd
import pytest

import jaxchoice as jc
from jaxchoice.studies import term_selection
from tests.support import travel_data, travel_frame


def simulate_binary(seed, slope=0.0, size=120):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(size, 3)), columns=["a", "b", "c"])
    outcome = slope * frame["a"] + rng.logistic(size=size) > 0
    return frame.assign(y=outcome, g=rng.choice(["u", "v"], size), w=rng.uniform(1, 3, size))


def list_terms(row):
    return row.terms.split(" + ") if row.terms else []


def test_logit_subsets_equal_separate_fits(travel, tmp_path):
    result = jc.select_terms(jc.Logit("gc + ttme"), travel, ["ttme", "invt", "hinc"])
    assert len(result.table) == 8
    assert result.table["bic"].is_monotonic_increasing
    for row in result.table[result.included["hinc"]].itertuples():
        generic = " + ".join(["gc", *(term for term in list_terms(row) if term != "hinc")])
        expected = jc.Logit(f"{generic} | hinc").fit(travel)
        assert (row.loglik, row.k) == pytest.approx((expected.loglik, expected.k), abs=1e-6)
    assert result.fit.criteria["bic"] == pytest.approx(result.table["bic"][0], abs=1e-5)
    assert "optimistic" in " ".join(result.summary().notes)
    result.save(tmp_path / "terms.jaxchoice")
    assert jc.load(tmp_path / "terms.jaxchoice").terms == result.terms


def test_held_out_scores_of_recoded_interactions_equal_cross_validation():
    data = jc.Observations(simulate_binary(0, slope=1.5), weight="w")
    result = jc.select_terms(jc.BinaryLogit("y ~ b"), data, ["a", "a:g"], "loglik", folds=3)
    for row in result.table.itertuples():
        model = jc.BinaryLogit(" + ".join(["y ~ b", *list_terms(row)]))
        expected = 3 * jc.cross_validate(model, data, folds=3).means["test_loglik"].item()
        assert row.test_loglik == pytest.approx(expected, abs=1e-4)
        assert row.loglik == pytest.approx(model.fit(data).loglik, abs=1e-6)


def test_collinear_subset_is_not_selected():
    frame = simulate_binary(0, slope=1.5)
    result = jc.select_terms(jc.BinaryLogit("y ~ 1"), frame, ["a", "{2 * a}"])
    assert result.table["status"].tolist() == ["converged"] * 3 + ["not_identified"]
    assert len(result.terms) == 1


def test_search_finds_the_enumerated_optimum(monkeypatch):
    arguments = (jc.BinaryLogit("y ~ 1"), simulate_binary(1, 1.5), ["a", "b", "c", "g", "w", "b:c"])
    expected = jc.select_terms(*arguments)
    monkeypatch.setattr(term_selection, "MAX_ENUMERATED_SUBSETS", 4)
    actual = jc.select_terms(*arguments)
    assert actual.terms == expected.terms == ["a"]
    assert len(actual.table) < len(expected.table) == 64


def test_optional_parameters_of_utilities_by_alternative(paper_model, travel):
    result = jc.select_terms(paper_model, travel, ["income_air", "b.party_air"])
    assert result.table["loglik"].max() == pytest.approx(-174.221792, abs=1e-6)
    assert result.fit.loglik == pytest.approx(result.table["loglik"][0], abs=1e-6)
    with pytest.raises(jc.ChoiceError, match="'party_bus' is not one"):
        jc.select_terms(paper_model, travel, ["party_bus"])


@pytest.mark.parametrize("optional", [[], "gc", ["gc", "gc + ttme"], ["1"]])
def test_invalid_optional_terms_are_refused(travel, optional):
    with pytest.raises(jc.ChoiceError, match="`optional`"):
        jc.select_terms(jc.Logit("gc"), travel, optional)


def test_nested_score_is_at_chance_on_noise():
    model = jc.BinaryLogit("y ~ 0 + a + b + c")
    results = [
        jc.select_objective(model, simulate_binary(seed), blends=[0.9, 1], folds=3)
        for seed in range(16)
    ]
    nested = np.array([result.score for result in results])
    best = np.array([result.table["accuracy"].max() for result in results])
    assert abs(nested.mean() - 0.5) < 2.5 * nested.std(ddof=1) / np.sqrt(len(nested))
    assert best.mean() > max(nested.mean() + 0.005, 0.5)
    assert sum(str(result.objective) == "likelihood" for result in results) >= 13


def test_clear_gain_is_selected_and_refitted(tmp_path):
    data = travel_data(travel_frame())
    model = jc.Logit("gc + ttme")
    result = jc.select_objective(model, data, "hit_rate", blends=[0.5], folds=3)
    expected = jc.cross_validate(
        model, data, folds=3, objective=["likelihood", jc.Blend(0.5)]
    ).means
    np.testing.assert_allclose(result.table["hit_rate"], expected["test_hit_rate"], rtol=1e-6)
    assert result.objective == result.fit.objective == jc.Blend(0.5)
    assert result.fit.hit_rate == pytest.approx(model.fit(data, jc.Blend(0.5)).hit_rate)
    result.save(tmp_path / "objective.jaxchoice")
    assert str(jc.load(tmp_path / "objective.jaxchoice").summary()) == str(result.summary())
