"""Optimal prices, randomized first choice, and effects by group and for sets of 0/1 columns."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import lambertw, softmax

import jaxchoice as jc
from tests.support import travel_data, travel_frame

MARKET = pd.DataFrame({"price": [3.0, 4.0, 2.5], "quality": [1.0, 2.0, 0.5]}, [*"abc"])
FIT = jc.Logit("price + quality | 0").with_params({"price": -0.8, "quality": 1.1})


@pytest.mark.parametrize("costs", [{"a": 1.0}, {"a": 1.0, "b": 1.5}])
def test_logit_prices_have_the_closed_form_markup(costs, tmp_path):
    rivals = np.exp(MARKET.drop([*costs]) @ FIT.params).sum()
    own = sum(np.exp(1.1 * MARKET.loc[x, "quality"] - 0.8 * costs[x] - 1) for x in costs)
    profit = lambertw(own / rivals).real / 0.8
    result = jc.optimize_price(FIT, MARKET, [*costs], "price", costs, bounds=(0, 10))
    np.testing.assert_allclose(result.price, pd.Series(costs) + profit + 1 / 0.8, rtol=1e-5)
    assert result.profit == pytest.approx(profit)
    assert np.sum(result.share) == pytest.approx(profit / (profit + 1 / 0.8), rel=1e-4)
    result.save(tmp_path / "price.jaxchoice")
    assert len(jc.load(tmp_path / "price.jaxchoice").plot().axes) == len(costs)


def test_price_stays_within_the_fitted_range():
    data = travel_data()
    result = jc.optimize_price(jc.Logit("gc + ttme").fit(data), data, "air", "gc", unit_cost=260)
    assert result.price == travel_frame()["gc"].max()
    assert result.profit_std_error > 0
    assert "at a bound" in result.summary()
    with pytest.raises(jc.ChoiceError, match="Give bounds"):
        jc.optimize_price(FIT, MARKET, "a", "price")


def test_randomized_first_choice_matches_a_simulation_and_splits_duplicates():
    rng = np.random.default_rng(0)
    loadings = ((MARKET - MARKET.mean()) / (MARKET.max() - MARKET.min())).to_numpy()
    errors = np.pi * np.sqrt(0.99 / 6) * rng.normal(size=(200_000, 2)) @ loadings.T
    utilities = (MARKET @ FIT.params).to_numpy() + errors + 0.1 * rng.gumbel(size=errors.shape)
    actual = jc.shares(FIT, MARKET, rule="randomized_first_choice").estimates
    np.testing.assert_allclose(actual, np.bincount(utilities.argmax(axis=1)) / 2e5, atol=0.004)
    duplicated = pd.concat([MARKET, MARKET.loc[["b"]].set_axis(["d"])])
    split = jc.shares(FIT, duplicated, rule="randomized_first_choice").estimates
    assert split["b"] + split["d"] == pytest.approx(actual["b"], abs=0.04)


@pytest.fixture(scope="module")
def frame():
    frame = travel_frame()
    return frame.assign(middle=1 * frame["hinc"].between(25, 45), high=1 * (frame["hinc"] > 45))


def test_effects_by_group_at_given_values_and_for_a_set_of_dummies(frame):
    data = travel_data(frame, weight="psize")
    params = {"gc": -0.02, "middle:bus": -0.4, "middle:car": 0.3, "middle:train": 0.2}
    params |= {"high:bus": -1.0, "high:car": 0.6, "high:train": -0.7}
    fit = jc.Logit("gc | 0 + middle + high").with_params(params, data)
    wide = frame.pivot(index="individual", columns="mode")
    slopes = np.array([[0, -0.4, 0.3, 0.2], [0, -1.0, 0.6, -0.7]])
    observed = np.column_stack([wide["middle"]["air"], wide["high"]["air"]])
    weights = wide["psize"]["air"].to_numpy()

    def predict(dummies):
        return softmax(-0.02 * wide["gc"].to_numpy() + dummies @ slopes, axis=1)

    actual = jc.marginal_effects(fit, data, [["middle", "high"]], by="psize > 1").estimates
    expected = np.average(predict([0, 1]) - predict([0, 0]), 0, weights * (weights > 1))
    np.testing.assert_allclose(actual.loc[(1, "high")], expected)
    for at, dummies in (("average", observed), ({"middle": 1, "high": 0}, [1, 0])):
        air = predict(dummies)[:, 0] * weights * (weights > 1)
        own = -0.02 * wide["gc"]["air"] * (1 - predict(dummies)[:, 0])
        actual = jc.elasticities(fit, data, "gc", at, by="psize > 1").estimates
        assert actual.loc[(1, "air"), "air"] == pytest.approx(np.average(own, weights=air))


def test_crosstab_takes_a_set_of_dummies(frame):
    chosen = frame[frame["choice"] == 1]
    expected = pd.crosstab(chosen["middle"] + 2 * chosen["high"], chosen["mode"])
    actual = jc.crosstab(travel_data(frame), ["middle", "high"]).counts
    assert actual.index.tolist() == ["(none)", "middle", "high"]
    np.testing.assert_array_equal(actual, expected)
    with pytest.raises(jc.ChoiceError, match="not the levels of one variable"):
        jc.crosstab(travel_data(frame).assign(rich="hinc > 30"), ["middle", "rich"])


def test_numeric_and_grouped_attributes_have_part_worths_and_importances():
    columns = {"price": [1.0, 2.0, 4.0], "acme": [0, 1, 0], "bolt": [0, 0, 1]}
    products = pd.DataFrame(columns, [*"abc"])
    params = {"price": -1.0, "log(price)": -0.5, "acme": 0.6, "bolt": -0.3}
    fit = jc.Logit("price + log(price) + acme + bolt | 0").with_params(params)
    groups = {"brand": ["acme", "bolt"]}
    worths = jc.part_worths(fit, data=products, groups=groups)["estimate"]
    prices = 1 - products["price"] - 0.5 * np.log(products["price"])
    np.testing.assert_allclose(worths["price"], prices)
    assert worths["brand"].to_dict() == {"(none)": 0, "acme": 0.6, "bolt": -0.3}
    actual = jc.importances(fit, products, groups=groups)["brand"]
    assert actual == pytest.approx(0.9 / (0.9 + np.ptp(prices)))
