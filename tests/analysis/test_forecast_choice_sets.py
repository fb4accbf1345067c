"""A forecast's choice sets follow the table's availability and added alternatives."""

import numpy as np
import pandas as pd
import pytest

import jaxchoice as jc


@pytest.fixture(scope="module")
def wide_frame():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.normal(size=(40, 2)), columns=["cost_bus", "cost_car"])
    return frame.assign(chosen=generator.choice(["bus", "car"], 40))


def test_market_excludes_unavailable_products(wide_frame):
    frame = pd.wide_to_long(wide_frame.reset_index(), "cost", "index", "mode", "_", r"\w+")
    frame = frame.reset_index().eval("picked = chosen == mode").assign(offered=1)
    data = jc.ChoiceData.from_long(
        frame, task="index", alternative="mode", choice="picked", available="offered"
    )
    fit = jc.Logit("cost").fit(data)
    market = pd.DataFrame({"cost": [1.0, 2.0], "offered": [0, 1]}, ["bus", "car"])
    assert fit.predict(market).iloc[0].to_dict() == {"bus": 0.0, "car": 1.0}
    assert fit.predict(market[["cost"]]).iloc[0]["bus"] > 0


def test_wide_table_offers_an_added_alternative(wide_frame):
    data = jc.ChoiceData.from_wide(
        wide_frame, choice="chosen", alternatives=["bus", "car"], attributes={"cost": "cost_{}"}
    )
    fit = jc.Logit("cost").fit(data).add_alternative("tram", like="bus")
    expected = fit.predict(data.add_alternative("tram", like="bus", cost="cost + 1"))
    actual = fit.predict(wide_frame.eval("cost_tram = cost_bus + 1"))
    pd.testing.assert_frame_equal(actual, expected, check_like=True)
    assert (fit.predict(wide_frame)["tram"] == 0).all()
