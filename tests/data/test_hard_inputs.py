"""120 travellers, changed in one way at a time: inputs that estimators often get silently wrong."""

import numpy as np
import pytest

import jaxchoice as jc
from tests.support import assert_same_fit, travel_data, travel_frame

TRAVELLERS = """
1 2 3 4 8 10 11 12 13 16 17 18 22 26 30 31 36 39 42 45 46 47 48 49 51 52 53 55 56 57 59 60 61 62 63
64 65 66 68 69 71 72 73 76 77 78 80 82 85 87 88 90 91 92 94 98 99 100 102 103 105 106 108 114 116
117 118 119 121 124 126 127 132 133 134 135 136 137 141 142 143 144 146 147 148 149 151 152 153 155
156 157 159 161 163 165 166 169 170 172 175 176 177 178 181 182 184 185 186 190 193 195 197 200 201
202 204 206 208 210
"""
MODEL = jc.Logit("gc + ttme", base="air")
MODES = {0: "air", 1: "bus", 2: "car"}
WITH_Z = jc.Logit("gc + ttme + z", base="air")


@pytest.fixture
def frame():
    frame = travel_frame()
    frame = frame[frame["individual"].astype(str).isin(TRAVELLERS.split())]
    return frame.assign(individual=np.arange(480) // 4 + 1, av=1, w=1.0).astype({"gc": float})


def fit_frame(frame, model=MODEL, **options):
    return model.fit(travel_data(frame, available="av", **options))


def find_row(frame, task, *, chosen):
    return frame.index[(frame["individual"] == task) & (frame["choice"] == chosen)][0]


def test_unmodified_table_matches_reference(frame):
    clean = fit_frame(frame)
    assert clean.loglik == pytest.approx(-114.779685, abs=1e-6)
    expected = {"gc": -0.01894446, "ttme": -0.09782889, "asc:bus": -2.248972, "asc:car": -5.646484}
    assert clean.params[list(expected)].to_dict() == pytest.approx(expected, rel=1e-6)
    assert_same_fit(fit_frame(frame.sample(frac=1, random_state=0)), clean)


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_units_rescale_one_coefficient(frame, factor):
    clean = fit_frame(frame)
    scaled = fit_frame(frame.assign(gc=frame["gc"] * factor))
    factors = np.where(clean.params.index == "gc", factor, 1.0)
    np.testing.assert_allclose(scaled.params * factors, clean.params, rtol=1e-9)
    np.testing.assert_allclose(scaled.std_errors * factors, clean.std_errors, rtol=1e-9)


def test_unavailable_row_equals_absent_row(frame):
    is_removed = (frame["mode"] == "bus") & (frame["choice"] == 0) & (frame["individual"] % 3 == 0)
    absent = fit_frame(frame[~is_removed])
    assert absent.loglik > fit_frame(frame).loglik
    for invalid_value in (np.nan, 1e300):
        assert_same_fit(
            fit_frame(frame.assign(av=~is_removed, gc=frame["gc"].mask(is_removed, invalid_value))),
            absent,
        )


def test_only_relative_weights_matter_and_zero_removes_a_task(frame):
    frame["w"] = frame["individual"] % 4
    weighted = fit_frame(frame, weight="w")
    assert_same_fit(fit_frame(frame, weight="1000 * w"), weighted, 1e-10)
    assert_same_fit(fit_frame(frame[frame["w"] > 0], weight="w"), weighted, 1e-10)
    assert weighted.n == 90


@pytest.mark.parametrize("chosen", [0, 1])
def test_missing_value_is_refused_or_its_task_dropped_and_counted(frame, chosen):
    frame.loc[find_row(frame, 4, chosen=chosen), "gc"] = np.nan
    with pytest.raises(jc.ChoiceError, match=r"'gc' is missing in 1 task \(4\b"):
        fit_frame(frame)
    dropped = fit_frame(frame, missing="drop")
    assert_same_fit(dropped, fit_frame(frame[frame["individual"] != 4]))
    assert dropped.summary().facts["Dropped for missing values"] == "1 task"


@pytest.mark.parametrize(
    ("column", "chosen", "value", "message"),
    [
        ("choice", 0, 1, "More than one alternative is chosen"),
        ("choice", 1, 0, "No alternative is chosen"),
        ("mode", 0, "bus", "is repeated"),
        ("av", 1, 0, "chosen alternative is not available"),
        ("w", 0, -1.0, "weight 'w'"),
    ],
)
def test_faulty_task_is_refused_by_name(frame, column, chosen, value, message):
    frame.loc[find_row(frame, 4, chosen=chosen), column] = value
    with pytest.raises(jc.ChoiceError, match=rf"{message}.* in 1 task \(4\b"):
        fit_frame(frame, weight="w")


@pytest.mark.parametrize(
    ("z", "message"),
    [
        ("gc + 2 * ttme", "'gc', 'ttme', 'z': they are collinear"),
        ("hinc", r"'z' does not vary within any task.*after the \|"),
        ("choice", "'z' predicts every choice.*penalty"),
    ],
)
def test_model_without_a_maximum_is_refused_naming_the_terms(frame, z, message):
    with pytest.raises(jc.ChoiceError, match=message):
        fit_frame(frame.assign(z=frame.eval(z)), WITH_Z)


@pytest.mark.parametrize("size", [np.ones_like, np.sqrt, lambda task: 10.0 ** -(task % 5)])
def test_quasi_separation_gives_infinity_and_limiting_estimates(frame, size):
    frame["z"] = frame["choice"] * (frame["individual"] <= 10) * size(frame["individual"])
    with pytest.warns(jc.ChoiceWarning, match=r"z \(\+inf\)"):
        separated = fit_frame(frame, WITH_Z)
    remaining = fit_frame(frame[frame["individual"] > 10])
    assert (separated.status, separated.params["z"]) == ("separated", np.inf)
    assert separated.loglik == pytest.approx(remaining.loglik, abs=1e-8)
    np.testing.assert_allclose(separated.params.drop("z"), remaining.params, rtol=1e-6)
    np.testing.assert_allclose(separated.std_errors.drop("z"), remaining.std_errors, rtol=1e-5)


@pytest.mark.parametrize("base", ["air", "bus"])
def test_unchosen_alternative_is_separated(frame, base):
    riders = frame.loc[(frame["mode"] == "bus") & (frame["choice"] == 1), "individual"]
    others = frame[~frame["individual"].isin(riders)]
    with pytest.warns(jc.ChoiceWarning, match="asc:"):
        separated = fit_frame(others, jc.Logit("gc + ttme", base=base))
    assert separated.loglik == pytest.approx(-86.352701, abs=1e-6)
    assert separated.params["gc"] == pytest.approx(-0.01346491, rel=1e-6)
    infinite = separated.params[np.isinf(separated.params)].to_dict()
    up = dict.fromkeys(["asc:air", "asc:car", "asc:train"], np.inf)
    assert infinite == ({"asc:bus": -np.inf} if base == "air" else up)
    predicted = separated.predict(travel_data(others))
    no_bus = others[others["mode"] != "bus"]
    assert (predicted.pop("bus") == 0).all()
    np.testing.assert_allclose(predicted, fit_frame(no_bus).predict(travel_data(no_bus)), atol=1e-7)
    assert separated.score(travel_data(frame))["loglik"] == -np.inf


@pytest.mark.parametrize("mode", ["air", "train"])
@pytest.mark.parametrize("price", [1e6, 1e9, 1e15])
def test_extreme_price_equals_unavailability(frame, mode, price):
    row = frame.index[(frame["individual"] == 2) & (frame["mode"] == mode)]
    expected = fit_frame(frame.drop(row))
    frame.loc[row, "gc"] = price
    assert_same_fit(fit_frame(frame), expected, 1e-6)


@pytest.mark.parametrize("factor", [1e-300, 1e300])
def test_units_too_extreme_to_square_are_refused(frame, factor):
    with pytest.raises(jc.ChoiceError, match=r"'gc'.*units"):
        fit_frame(frame.assign(gc=frame["gc"] * factor))


def test_search_keeps_a_diverging_parameter(frame):
    frame["z"] = frame["choice"] * (frame["individual"] <= 10)
    with pytest.warns(jc.ChoiceWarning, match=r"z \(\+inf\)"):
        actual = WITH_Z.fit(travel_data(frame), jc.HitRate(search=True))
    assert actual.score(travel_data(frame.query("individual <= 10")))["hit_rate"] == 1


@pytest.mark.filterwarnings("ignore::jaxchoice.ChoiceWarning")
@pytest.mark.parametrize("cut", [20, 35, 50])
def test_separation_by_a_threshold_with_a_thin_margin(frame, cut):
    """Only the richest take the train, and one traveller on each side is very near the line."""
    frame["z"] = frame["hinc"] + frame["individual"] * 1e-4
    expected_modes = np.where(
        frame["z"] > cut + 0.006, "train", frame["individual"].mod(3).map(MODES)
    )
    data = travel_data(frame.assign(choice=frame["mode"] == expected_modes), weight="psize")
    actual = jc.Logit("gc | z").fit(data)
    assert actual.status == "separated"
    assert actual.params[["asc:train", "z:train"]].tolist() == [-np.inf, np.inf]
    remaining = jc.Logit("gc | z").fit(data.without("train"))
    np.testing.assert_allclose(actual.params[remaining.params.index], remaining.params, rtol=1e-5)


def test_extreme_outlier_is_refused(frame):
    frame["hinc"] = frame["hinc"].mask(frame["individual"] == 4, 10**15)
    with pytest.raises(jc.ChoiceError, match=r"'hinc' is over a billion times.* 1 task \(4\b"):
        fit_frame(frame, jc.Logit("gc | hinc"))
