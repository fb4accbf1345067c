"""Value-labelled columns work by code and by label. The data is simulated."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxchoice as jc
from jaxchoice.io.series import VALUE_CODES, attach_value_labels

RNG = np.random.default_rng(0)
MODES = {1: "car", 2: "bus", 3: "rail"}
RATINGS = {1: "bad", 2: "fair", 3: "good", 4: "very good"}
CODES = pd.DataFrame(
    {
        "mode": RNG.integers(1, 4, 120),
        "rating": RNG.integers(1, 5, 120),
        "y": RNG.normal(size=120),
        **{f"cost{code}": RNG.uniform(1, 4, 120) for code in MODES},
    }
)


def label_columns(frame, **value_labels):
    """Return `frame` with value labels, as a file reader gives it."""
    columns = {name: attach_value_labels(frame[name], x) for name, x in value_labels.items()}
    labelled = frame.assign(**columns)
    labelled.attrs[VALUE_CODES] = {name: x.attrs[VALUE_CODES][name] for name, x in columns.items()}
    return labelled


LABELLED = label_columns(CODES, mode=MODES, rating=RATINGS)


def evaluate_on_frame(table, expression):
    data = jc.Observations(table)
    return data.evaluate_numbers(data.parse_expression(expression))


def build_wide(table, **options):
    return jc.ChoiceData.from_wide(
        table, choice="mode", **{"attributes": {"cost": "cost{}"}} | options
    )


@pytest.fixture(scope="module")
def coded_fit():
    return jc.Logit("cost", base=1).fit(build_wide(CODES))


def test_expressions_take_codes_and_labels(tmp_path):
    CODES.to_stata(path := tmp_path / "survey.dta", value_labels={"rating": RATINGS})
    for table in (path, jc.Observations(path).frame):
        for expression, expected in {
            "rating > 2": CODES.rating > 2,
            "rating in (1, 'good')": CODES.rating.isin([1, 3]),
            "rating != 'fair'": CODES.rating != 2,
            "2*rating": 2 * CODES.rating,
            "rating == mode": CODES.rating == CODES["mode"],
        }.items():
            assert_array_equal(evaluate_on_frame(table, expression), expected)


@pytest.mark.parametrize("base", ["2", "'fair'"])
def test_category_is_fitted_and_predicted_by_code_or_label(base, tmp_path):
    expected = CODES.groupby("rating").y.transform("mean")
    jc.Linear(f"y ~ C(rating, base={base})").fit(LABELLED).save(tmp_path / "fit.jc")
    fit = jc.load(tmp_path / "fit.jc")
    assert list(fit.params.index)[1:4] == ["rating[bad]", "rating[good]", "rating[very good]"]
    for table in (LABELLED, CODES, CODES.assign(rating=CODES.rating.map(RATINGS))):
        assert_allclose(np.ravel(fit.predict(table)), expected)
    assert_allclose(np.ravel(jc.Linear("y ~ C(rating)").fit(CODES).predict(LABELLED)), expected)


@pytest.mark.parametrize("labels", [{1: "None"}, {1: "lowest", 4: "4 or more"}, {9: "Refused"}])
def test_quantity_with_a_few_labels_is_a_number(labels):
    model = jc.Linear("y ~ rating")
    assert_allclose(model.fit(label_columns(CODES, rating=labels)).params, model.fit(CODES).params)


@pytest.mark.parametrize(("code", "label"), [(5, "Don't know"), (99, "ei vastausta"), (-1, "x")])
def test_nonresponse_code_is_not_a_quantity(code, label):
    frame = CODES.assign(rating=CODES.rating.mask(CODES.index < 5, code))
    table = label_columns(frame, rating={code: label})
    model = jc.Linear("y ~ rating")
    with pytest.raises(jc.ChoiceError, match=f'where="rating != {code}"'):
        model.fit(table)
    retained = jc.Observations(table, where=f"rating != {code}")
    assert_allclose(model.fit(retained).params, model.fit(CODES[5:]).params)
    assert_array_equal(evaluate_on_frame(table, "value_code(rating)"), frame.rating)


@pytest.mark.parametrize(
    ("labels", "values"), [({1: "10", 2: "20"}, [10, 20]), ({1: "Yes", 2: "No"}, [1, 0])]
)
def test_label_that_reads_as_another_number_is_ambiguous(labels, values):
    table = label_columns(pd.DataFrame({"x": [1, 2]}), x=labels)
    with pytest.raises(jc.ChoiceError, match="ambiguous"):
        evaluate_on_frame(table, "2*x")
    assert evaluate_on_frame(table, "value_code(x)").tolist() == [1, 2]
    assert evaluate_on_frame(table, "value_label(x)").tolist() == values
    assert evaluate_on_frame(table, f"x == '{labels[2]}'").tolist() == [0, 1]


def test_yes_and_no_are_flags_whatever_their_codes():
    table = label_columns(pd.DataFrame({"x": [1, 2]}), x={1: "Yes", 2: "No"})
    for expression in ("x", "x and 1", "x == 1", "x != 2"):
        assert evaluate_on_frame(table, expression).tolist() == [1, 0]


def test_codes_that_share_a_label_stay_distinct():
    table = label_columns(CODES, rating={1: "low", 2: "low", 3: "high", 4: "high"})
    assert_array_equal(evaluate_on_frame(table, "rating == 'low'"), CODES.rating < 3)
    assert_array_equal(evaluate_on_frame(table, "rating == 2"), CODES.rating == 2)


@pytest.mark.parametrize(
    "alternatives", [None, [1, 2, 3], ["car", "bus", "rail"], {1: "a", "bus": "b", 3: "c"}]
)
@pytest.mark.parametrize("names", [{}, {f"cost{code}": f"cost{x}" for code, x in MODES.items()}])
def test_patterns_take_codes_or_labels(alternatives, names, coded_fit):
    table = LABELLED.rename(columns=names)
    data = build_wide(table, alternatives=alternatives, attributes={"cost": "1*cost{}"})
    fit = jc.Logit("cost", base=1).fit(data)
    assert fit.loglik == pytest.approx(coded_fit.loglik)
    assert_allclose(sorted(fit.params), sorted(coded_fit.params), atol=1e-6)


def test_alternatives_are_named_by_code_in_models_and_scenarios(coded_fit):
    data = build_wide(LABELLED)
    assert data.alternatives == ("bus", "car", "rail")
    fit = jc.Logit({"*": "b.cost*cost", 2: "b.bus", "rail": "b.rail"}).fit(data)
    assert fit.loglik == pytest.approx(coded_fit.loglik)
    by_code, by_label = (data.assign(cost={x: "2*cost"}) for x in (2, "bus"))
    assert_allclose(fit.predict(by_code), fit.predict(by_label))
    assert data.without(2).alternatives == ("car", "rail")
    assert build_wide(LABELLED, opt_out=3).describe()["chosen"][3] == (CODES["mode"] == 3).sum()
    expected = coded_fit.predict(build_wide(CODES))
    assert_allclose(fit.predict(build_wide(CODES))[list(MODES.values())], expected, atol=1e-6)
    assert_allclose(coded_fit.predict(data), expected)


def test_alternative_that_is_never_chosen_gets_its_label():
    with pytest.warns(jc.ChoiceWarning, match="No task chose 'rail'"):
        data = build_wide(LABELLED, where="mode != 3")
    assert data.alternatives == ("bus", "car", "rail")


@pytest.mark.parametrize("labelled", [["alt"], ["mode"], ["alt", "mode"]])
def test_long_data_matches_choices_to_alternatives(labelled, coded_fit):
    frame = pd.wide_to_long(CODES.reset_index(), "cost", "index", "alt").reset_index()
    table = label_columns(frame, **dict.fromkeys(labelled, MODES))
    options = {"task": "index", "alternative": "alt", "choice": "mode"}
    data = jc.ChoiceData.from_long(table, **options)
    fit = jc.Logit("cost + I(alt == 2) + I(alt > 2) | 0").fit(data)
    assert fit.loglik == pytest.approx(coded_fit.loglik)
    assert len(jc.ChoiceData.from_long(table, opt_out=3, **options).alternatives) == 3


def test_labelled_attributes_keep_their_codes():
    frame = pd.DataFrame({"seat1": [1, 2], "seat2": [3, 1]})
    table = label_columns(frame, seat1=RATINGS)
    data = jc.ChoiceData.from_wide(table, alternatives=[1, 2], attributes={"seat": "seat{}"})
    assert data.evaluate_numbers(data.parse_expression("2*seat")).tolist() == [[2, 4], [6, 2]]
    assert data.evaluate_numbers(data.parse_expression("seat == 'bad'")).tolist() == [
        [1, 0],
        [0, 1],
    ]


@pytest.mark.parametrize("levels", [None, [1, 2, 3, 4], list(RATINGS.values())])
def test_ordered_outcome_follows_its_codes(levels):
    """The labels are in alphabetical order too, which alone would not show an order."""
    fit = jc.OrderedLogit("rating ~ y", levels=levels).fit(LABELLED)
    assert_allclose(fit.params, jc.OrderedLogit("rating ~ y").fit(CODES).params, atol=1e-6)
    if levels is None:
        assert fit.score(CODES)["loglik"] == pytest.approx(fit.loglik)


def test_nonresponse_is_no_ordered_level():
    with pytest.raises(jc.ChoiceError, match="missing answer"):
        jc.OrderedLogit("rating ~ y").fit(label_columns(CODES, rating=RATINGS | {4: "Refused"}))


def test_binary_outcome_is_scored_by_code_or_label():
    frame = CODES.assign(event=1 * (CODES.rating > 2))
    table = label_columns(frame, event={0: "stayed", 1: "left"})
    fits = [jc.BinaryLogit("event ~ y").fit(x) for x in (frame, table)]
    assert_allclose(fits[0].params, fits[1].params)
    assert fits[0].score(table)["loglik"] == pytest.approx(fits[1].score(frame)["loglik"])
