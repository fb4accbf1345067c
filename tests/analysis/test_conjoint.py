"""A simulated conjoint study, handled as a marketer would."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import jaxchoice as jc
from tests.support import assert_same_fit, long_data, travel_data, with_choices

MODEL = jc.Logit("effects(brand) + size + price | 0")


@cache
def simulate_export():
    """Three concepts and a None row a task. Half the people love brand A and half hate it."""
    rng = np.random.default_rng(0)
    task = np.repeat(np.arange(1200), 4)
    frame = pd.DataFrame(
        {
            "task": task,
            "person": task // 12,
            "alt": np.tile(["1", "2", "3", "None"], 1200),
            "brand": rng.choice(list("ABC"), task.size),
            "size": rng.choice(["large", "small"], task.size),
            "price": rng.choice([1.0, 2.0, 3.0], task.size),
        }
    )
    taste = frame["brand"].map({"A": 1.5, "B": -1.5, "C": 0}) * (2 * (frame["person"] % 2) - 1)
    utility = taste - 0.5 * (frame["size"] == "small") - 0.6 * frame["price"]
    return with_choices(frame, utility.where(frame["alt"] != "None", -1.0))


def build_conjoint_data(frame=None, **options):
    return long_data(simulate_export() if frame is None else frame, opt_out="None", **options)


@cache
def fit_pooled():
    return MODEL.fit(build_conjoint_data())


@pytest.mark.parametrize("cell", ["0", "", "absent"])
def test_the_none_row_may_hold_zeros_or_blanks_or_be_absent(cell, tmp_path):
    frame = simulate_export().astype(str)
    is_opt_out = frame["alt"] == "None"
    frame.loc[is_opt_out, ["brand", "size", "price"]] = cell
    frame[~is_opt_out if cell == "absent" else is_opt_out | True].to_csv(
        tmp_path / "export.csv", index=False
    )
    fit = MODEL.fit(build_conjoint_data(tmp_path / "export.csv"))
    assert set(fit.params.index) == {"asc:None", "brand[B]", "brand[C]", "size[small]", "price"}
    assert_same_fit(fit, fit_pooled(), 1e-10)


def test_products_that_were_never_shown_get_shares():
    market = pd.DataFrame(
        {"task": 0, "alt": ["ours", "theirs"], "brand": ["A", "C"], "size": "small", "price": 2.5}
    )
    b = fit_pooled().params
    rest = b["size[small]"] + 2.5 * b["price"]
    odds = np.exp([b["asc:None"], rest - b["brand[B]"] - b["brand[C]"], rest + b["brand[C]"]])
    actual = fit_pooled().predict(build_conjoint_data(market, choice=None))
    np.testing.assert_allclose(actual.loc[0, ["None", "ours", "theirs"]], odds / odds.sum())


def test_omitted_level_matches_another_reference_level():
    worths = jc.part_worths(fit_pooled())
    other = jc.Logit("effects(brand, base='C') + size + price | 0").fit(build_conjoint_data())
    expected = other.params["brand[A]"], other.std_errors["brand[A]"]
    np.testing.assert_allclose(worths.loc["brand", "A"], expected, rtol=1e-6)
    assert worths.loc[("size", "large"), "estimate"] == 0
    shown = fit_pooled().summary().tables["Part-worths"]
    pd.testing.assert_frame_equal(shown, worths.loc[["brand"]], check_index_type=False)


def test_importances_are_shares_of_ranges():
    b = fit_pooled().params
    brands = jc.part_worths(fit_pooled()).loc["brand", "estimate"]
    ranges = np.array([np.ptp(brands), abs(b["size[small]"]), 2 * abs(b["price"])])
    actual = jc.importances(fit_pooled(), build_conjoint_data())
    np.testing.assert_allclose(actual[["brand", "size", "price"]], ranges / ranges.sum())


def test_terms_of_one_column_are_one_attribute():
    params = {"asc:None": 0, "price": -4, "I(price ** 2)": 1, "size[small]": 3}
    fit = jc.Logit("price + I(price**2) + size | 0").with_params(params, build_conjoint_data())
    assert jc.importances(fit, build_conjoint_data()).to_dict() == {"price": 0.25, "size": 0.75}


def test_opposed_tastes_do_not_cancel_in_importances():
    data = build_conjoint_data(person="person")
    fit = jc.LatentClass(MODEL, classes=2, starts=2).fit(data)
    worths = jc.part_worths(fit, by="person")
    np.testing.assert_allclose(worths["brand"].sum(axis=1), 0, atol=1e-12)
    assert np.mean((worths["brand", "A"] > 0) == (worths.index % 2 == 1)) > 0.95
    average = jc.importances(fit, data)
    np.testing.assert_allclose(average, jc.importances(fit, data, by="person").mean())
    assert average["brand"] == pytest.approx(3 / 4.7, abs=0.07)
    assert jc.importances(fit_pooled(), data)["brand"] < average["brand"] - 0.25


def test_undefined_part_worths_and_importances_are_refused():
    with pytest.raises(jc.ChoiceError, match="Only a fitted mixture"):
        jc.part_worths(fit_pooled(), by="person")
    params = {"asc:None": 0, "price": -1, "size[small]": 1, "price:size[small]": 1}
    with pytest.raises(jc.ChoiceError, match="'price' interacts with 'size'"):
        jc.importances(jc.Logit("price * size | 0").with_params(params), build_conjoint_data())


def test_allocations_are_choices_weighted_by_their_shares():
    frame = simulate_export().query("task < 300")
    frame = frame.assign(points=np.where(frame["choice"] == 1, 70, 10))
    copies = [frame.assign(copy=x, choice=frame["alt"] == x) for x in frame["alt"].unique()]
    copies = [x.assign(w=x["points"][x["choice"]].repeat(4).to_numpy()) for x in copies]
    expected = MODEL.fit(build_conjoint_data(pd.concat(copies), task=["task", "copy"], weight="w"))
    fit = MODEL.fit(build_conjoint_data(frame, choice=None, share="points"))
    np.testing.assert_allclose(fit.params, expected.params, atol=1e-7)
    with pytest.raises(jc.ChoiceError, match="'points' is negative"):
        build_conjoint_data(frame.assign(points=frame["points"] - 20), choice=None, share="points")


MARKET = {"air": 0.14, "train": 0.13, "bus": 0.09, "car": 0.64}
GROUND = {"ground": ["train", "bus", "car"]}


@pytest.mark.parametrize(
    "model",
    [
        jc.Logit(jc.datasets.TRAVEL_MODE_UTILITY),
        jc.Logit({"*": "b.gc*gc", "air": "b.asc_a", "bus": "b.asc_b", "car": "b.asc_c"}),
        jc.NestedLogit("gc + ttme", GROUND),
    ],
)
def test_calibration_moves_only_constants_and_meets_the_shares(model):
    data = travel_data(weight="psize")
    fit = model.fit(data)
    calibrated = jc.calibrate(fit, data, MARKET)
    actual = np.average(
        calibrated.predict(data)[list(MARKET)], axis=0, weights=data.sample.normalized_weights
    )
    np.testing.assert_allclose(actual, list(MARKET.values()), rtol=1e-8)
    assert ((calibrated.params != fit.params) == fit.params.index.str.startswith("asc")).all()


def test_an_opt_out_alone_can_be_calibrated():
    market = pd.DataFrame({"task": 0, "alt": ["ours"], "brand": "A", "size": "small", "price": 2})
    data = build_conjoint_data(market, choice=None)
    calibrated = jc.calibrate(fit_pooled(), data, {"ours": 0.1, "None": 0.9})
    assert calibrated.predict(data).loc[0, "ours"] == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("utility", "shares", "message"),
    [
        ("gc", MARKET | {"car": 64}, "add up to"),
        ("gc", MARKET | {"car": -0.1}, "positive share for 'car'"),
        ("gc", {"air": 0.5, "car": 0.5}, "positive share for 'bus', 'train'"),
        ("gc", MARKET | {"boat": 0.1}, "no alternative 'boat'"),
        ("gc | 0", MARKET, "free constant"),
        ("gc", {"air": 0.97, "train": 0.01, "bus": 0.01, "car": 0.01}, "availability"),
    ],
)
def test_shares_that_cannot_be_met_are_refused(utility, shares, message):
    data = travel_data(available="mode != 'air' or choice or hinc > 30")
    with pytest.raises(jc.ChoiceError, match=message):
        jc.calibrate(jc.Logit(utility).fit(data), data, shares)


@pytest.mark.parametrize("withdrawn", ["air", "bus"])
def test_a_market_that_lost_an_alternative_can_be_calibrated(withdrawn):
    """Air is the base."""
    market = travel_data().withdraw(withdrawn)
    target = dict(
        zip(sorted({"air", "bus", "car", "train"} - {withdrawn}), [0.2, 0.7, 0.1], strict=True)
    )
    forecast = jc.calibrate(jc.Logit("gc + ttme").fit(travel_data()), market, target)
    assert forecast.predict(market).mean().to_dict() == pytest.approx(target | {withdrawn: 0})
