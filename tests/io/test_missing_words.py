"""R's NA in text columns, labels that nearly match, and is_missing()."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxchoice as jc

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {"x": RNG.normal(size=90), "z": RNG.normal(size=90), "region": np.tile(["EU", "AS", "NA"], 30)}
)
KNOWN = FRAME[FRAME.region != "NA"]


@pytest.fixture
def path(tmp_path):
    FRAME.to_csv(tmp_path / "regions.csv", index=False)
    return tmp_path / "regions.csv"


@pytest.mark.parametrize("word", ["NA", "N/A", "NaN", "NULL", "."])
def test_missing_word_in_a_filter_is_missing(word):
    frame = FRAME.replace({"region": {"NA": word}})
    assert len(jc.Observations(frame, where="region != 'EU'", missing="drop")) == 30
    with pytest.raises(jc.ChoiceError, match=rf"'{word}' in 'region'.*categorical=\['region'\]"):
        jc.Observations(frame, where="region != 'EU'")


@pytest.mark.parametrize("keyword", ["person", "cluster", "strata"])
def test_na_is_not_a_group(keyword, path):
    assert len(jc.Observations(path, missing="drop", **{keyword: "region"})) == 60
    assert len(jc.Observations(path, categorical=["region"], **{keyword: "region"})) == 90
    with pytest.raises(jc.ChoiceError, match="'NA' in 'region'"):
        jc.Observations(path, **{keyword: "region"})


@pytest.mark.parametrize("term", ["region", "C(region)", "I(region == 'EU')"])
def test_na_is_not_a_level(term, path):
    model = jc.Linear(f"x ~ {term}")
    fit = model.fit(jc.Observations(path, missing="drop"))
    assert_allclose(fit.params, model.fit(KNOWN).params)
    with pytest.raises(jc.ChoiceError, match="'NA' in 'region'"):
        model.fit(jc.Observations(path))


def test_declared_na_is_a_level_in_the_fit_and_in_predictions(path):
    expected = FRAME.groupby("region").x.transform("mean")
    for formula, data in [
        ("x ~ region", jc.Observations(path, categorical=["region"])),
        ("x ~ C(region)", FRAME.astype({"region": "category"})),
        ("x ~ C(region, base='NA')", FRAME),
    ]:
        assert_allclose(np.ravel(jc.Linear(formula).fit(data).predict(FRAME)), expected)


def test_comparison_with_na_names_a_label(path):
    assert len(jc.Observations(path, where="region in ('NA', 'EU')")) == 60
    assert len(jc.Observations(path, where="region != 'NA'")) == 60


def test_na_is_a_choice_only_where_it_is_listed(path):
    build = jc.ChoiceData.from_wide
    assert build(path, choice="region", missing="drop").alternatives == ("AS", "EU")
    assert len(build(path, choice="region", alternatives=["AS", "EU"], missing="drop")) == 60
    assert len(build(path, choice="region", alternatives=["AS", "EU", "NA"])) == 90
    assert len(build(path, choice="region", opt_out="NA")) == 90
    with pytest.raises(jc.ChoiceError, match="'NA' in 'region'"):
        build(path, choice="region")


def test_na_is_an_alternative_in_long_data_but_no_task_id():
    frame = FRAME.assign(task=np.arange(90) // 3, chosen="NA")
    data = jc.ChoiceData.from_long(frame, task="task", alternative="region", choice="chosen")
    assert data.describe()["chosen"].to_dict() == {"AS": 0, "EU": 0, "NA": 30}
    assert data.evaluate_numbers(data.parse_expression("region == 'EU'")).sum() == 30
    with pytest.raises(jc.ChoiceError, match="task id 'region' is missing in 30 rows"):
        jc.ChoiceData.from_long(frame, task="region", alternative="task")


def test_dates_compare_beside_na():
    frame = pd.DataFrame({"day": ["2020-01-01", "NA", "2020-03-01"]})
    assert len(jc.Observations(frame, where="day > '2020-02-01'", missing="drop")) == 1


def test_is_missing_finds_every_kind_of_missing_value():
    frame = pd.DataFrame(
        {
            "number": [1.0, np.nan, 3.0],
            "text": ["a", "NA", "None"],
            "mixed": ["1", "None", "2"],
            "day": pd.to_datetime(["2020-01-01", None, "2020-01-02"]),
            "id": pd.array([2**60, None, 1], dtype="Int64"),
        }
    )
    data = jc.Observations(frame)
    for argument in [*frame, "2*number"]:
        assert data.evaluate_numbers(data.parse_expression(f"is_missing({argument})")).tolist() == [
            0,
            1,
            0,
        ]
    assert data.evaluate_numbers(
        data.parse_expression("where(is_missing(number), 0, number)")
    ).tolist() == [1, 0, 3]
    with pytest.raises(jc.ChoiceError, match=r"is_missing\(number\)"):
        data.where("number != 'NA'")


@pytest.mark.parametrize(
    ("stored", "written", "names_encoding"),
    [
        ("Bus", "bus", False),
        ("New York", "NewYork", False),
        ("bus", "bus ", False),
        ("part-time", "part time", False),
        ("18–24", "18-24", False),
        ("Köln", "Koeln", True),
        ("Köln", "Koln", True),
        ("Tromso", "Tromsø", True),
        ("KÃ¶ln", "Köln", True),
        ("K\ufffdln", "Köln", True),
        ("K?ln", "Köln", True),
        ("Łódź".encode("cp1250").decode("cp1252"), "Łódź", True),
        ("Москва".encode("cp1251").decode("cp1252"), "Москва", True),
    ],
)
@pytest.mark.parametrize("template", ["city != '{}'", "city in ('Bonn', '{}')"])
def test_near_match_is_refused(stored, written, names_encoding, template):
    with pytest.raises(jc.ChoiceError) as raised:
        jc.Observations(pd.DataFrame({"city": [stored, "Bonn"]}), where=template.format(written))
    message = str(raised.value)
    assert repr(stored) in message
    assert repr(written) in message
    assert ("encoding=" in message) == names_encoding


def test_other_absent_labels_match_nothing():
    frame = pd.DataFrame({"city": ["東京", "Ko\u0308ln", "bus", "Bus"]})
    for label, expected in {"大阪": 4, "Essen": 4, "Köln": 3, "bus": 3}.items():
        assert len(jc.Observations(frame, where=f"city != '{label}'")) == expected


def test_punctuation_is_folded_only_where_it_has_no_meaning():
    frame = pd.DataFrame({"answer": ["Don’t know", "A-", "1-2"]})
    assert len(jc.Observations(frame, where="answer not in ('A', '12')")) == 3
    with pytest.raises(jc.ChoiceError, match="punctuation"):
        jc.Observations(frame, where='answer != "Don\'t know"')


def test_word_is_not_compared_with_numbers():
    frame = pd.DataFrame({"mode": [1, 2, 2]})
    assert len(jc.Observations(frame, where="mode == '02'")) == 2
    with pytest.raises(jc.ChoiceError, match="holds numbers"):
        jc.Observations(frame, where="mode != 'car'")


def test_a_typing_error_is_refused_but_a_neighboring_label_is_not():
    frame = pd.DataFrame({"kind": ["business", "Type I", "brandA", "employed"]})
    assert len(jc.Observations(frame, where="kind not in ('Type II', 'brandB', 'unemployed')")) == 4
    for label in ("busines", "buisness", "businesss"):
        with pytest.raises(jc.ChoiceError, match="'business'"):
            jc.Observations(frame, where=f"kind != '{label}'")
