"""Random regret: against Apollo, against its definition, and where it equals a logit."""

import numpy as np
import pytest

import jaxchoice as jc
from jaxchoice.cli import main
from tests.family_cases.regret import SLOPES, compute_regrets, simulate_regret
from tests.support import assert_matches, long_data, swissmetro_data, travel_data

# From R apollo 0.3.8, refined by Newton steps on an independent likelihood.
CLASSICAL = {
    "asc:train": (-0.664717911, 0.053425534),
    "asc:car": (-0.122621065, 0.041667445),
    "time": (-1.000304880, 0.043206521),
    "cost": (-0.756877601, 0.035955358),
}
WITH_MU = {
    "asc:train": (-0.649882652, 0.053598931),
    "asc:car": (-0.106740745, 0.042672436),
    "time": (-0.994557020, 0.042266217),
    "cost": (-0.761114354, 0.036104577),
    "mu": (1.866192558, 0.539564788),
}


def test_swissmetro_matches_apollo():
    data = swissmetro_data()
    classical = jc.Regret("time + cost", base="sm").fit(data)
    with_mu = jc.Regret("time + cost", base="sm", mu=True).fit(data)
    assert_matches(classical, -5268.320340012, CLASSICAL)
    assert_matches(with_mu, -5264.909074786, WITH_MU)
    assert jc.lr_test(classical, with_mu).df == 1


def test_only_generic_terms_enter_the_regret_in_either_notation():
    frame = simulate_regret(1.0, 50, 0)
    params = SLOPES | {"shift": 0.3, "income": -0.4, "own": 0.2}
    generic = "b.x1*x1 + b.x2*x2"
    utility = {
        "a": generic,
        "b": f"{generic} + b.shift + b.income*z",
        "c": f"{generic} + b.income*z",
        "d": f"{generic} + b.own*x1",
    }
    labels = frame["alt"]
    values = 0.3 * (labels == "b") - 0.4 * frame["z"] * labels.isin(["b", "c"])
    odds = np.exp(values + 0.2 * frame["x1"] * (labels == "d") - compute_regrets(frame, 1.0))
    expected = odds / odds.groupby(frame["task"]).transform("sum")
    data = long_data(frame)
    actual = jc.Regret(utility).with_params(params).predict(data, long=True)
    np.testing.assert_allclose(actual["probability"], expected)
    assert jc.Regret("x1 | z | x2").bind(data).state["regret_terms"] == ["x1"]


def test_two_alternatives_give_the_logit():
    data = travel_data().without("air", "bus")
    expected = jc.Logit("gc + ttme | hinc").fit(data)
    score = jc.Regret("gc + ttme | hinc").with_params(expected.params).score(data)
    assert score["loglik"] == pytest.approx(expected.loglik)


@pytest.mark.parametrize(
    ("utility", "message"),
    [("0 | hinc", "needs an attribute"), ("boxcox(gc, b.power)", "linear in their parameters")],
)
def test_unsuitable_utilities_are_refused(utility, message):
    with pytest.raises(jc.ChoiceError, match=message):
        jc.Regret(utility).fit(travel_data())


def test_command_line_fits_mu(tmp_path, capsys):
    simulate_regret(0.5, 2000, 0).to_csv(tmp_path / "choices.csv", index=False)
    arguments = (
        "--task task --alternative alt --choice choice --model regret --mu --utility x1+x2|0"
    )
    main(["fit", str(tmp_path / "choices.csv"), *arguments.split()])
    assert "Tested against 1, not 0: 'mu'" in capsys.readouterr().out
