"""Layouts, labels and sampling keywords: what must not change a fit, and what must be refused."""

import numpy as np
import pandas as pd
import pytest

import jaxchoice as jc
from tests.support import (
    assert_same_fit,
    choice_frame,
    long_data,
    travel_data,
    travel_frame,
    with_choices,
)

MODEL = jc.Logit("x1 + x2 | z")
GENERIC = jc.Logit("x1 + x2 | 0")
seeds = pytest.mark.parametrize("seed", range(4))


def simulate_frame(seed=0, **options):
    frame = choice_frame(200, seed=seed, per_person=4, **options)
    return with_choices(frame, frame["x1"] - 0.5 * frame["x2"], seed)


@seeds
def test_row_order_and_ids_change_nothing(seed):
    frame = simulate_frame(seed)
    other = frame.sample(frac=1, random_state=seed)
    other = other.assign(task=other["task"] % 4, person="p" + (7 * other["person"]).astype(str))
    data = long_data(other, task=["person", "task"], person="person")
    assert list(data.tasks) == list(dict.fromkeys(zip(other["person"], other["task"], strict=True)))
    assert_same_fit(MODEL.fit(data), MODEL.fit(long_data(frame, person="person")))


@seeds
def test_labels_change_nothing(seed):
    frame = simulate_frame(seed)
    pool = [["None", "NA", "é", "a b"], [10, 2, -1, 33]][seed % 2]
    names = dict(zip("abcd", np.random.default_rng(seed).permutation(pool).tolist(), strict=True))
    data = long_data(frame.assign(alt=frame["alt"].map(names)))
    fit = jc.Logit(MODEL.utility, base=names["a"]).fit(data)
    first = MODEL.fit(long_data(frame))
    assert fit.params[f"z:{names['c']}"] == pytest.approx(first.params["z:c"], abs=1e-6)
    np.testing.assert_allclose(
        fit.predict(data)[list(names.values())], first.predict(long_data(frame)), atol=1e-7
    )


@seeds
def test_units_only_rescale(seed):
    frame = simulate_frame(seed)
    units = dict(zip(["x1", "z"], 10 ** np.random.default_rng(seed).uniform(-6, 6, 2), strict=True))
    scaled = frame.assign(x2=frame["x2"] + 1e5, **{x: frame[x] * k for x, k in units.items()})
    fit = MODEL.fit(long_data(scaled))
    first = MODEL.fit(long_data(frame))
    factors = [units.get(name.split(":")[0], 1) for name in fit.params.index]
    assert fit.loglik == pytest.approx(first.loglik, abs=1e-7)
    np.testing.assert_allclose(fit.params * factors, first.params, atol=1e-6)
    np.testing.assert_allclose(fit.std_errors * factors, first.std_errors, rtol=1e-6)


@seeds
def test_long_equals_wide(seed):
    frame = simulate_frame(seed)
    wide = frame.assign(av=1).pivot(index="task", columns="alt", values=["x1", "x2", "av"])
    wide.columns = [f"{name}.{label}" for name, label in wide.columns]
    chosen = frame[frame["choice"] == 1].set_index("task")
    wide = wide.fillna({f"av.{x}": 0 for x in "abcd"}).join(chosen[["alt", "z"]])
    wide = wide.join(pd.get_dummies(wide["alt"])).assign(code=wide["alt"].map(ord))
    outcome = [
        {"choice": "alt"},
        {"choice": list("dcba")},
        {"choice": "code", "alternatives": {ord(x): x for x in "abcd"}},
        {"choice": "alt", "alternatives": list("badc")},
    ][seed]
    attributes = {"x1": "x1.{}", "x2": {x: f"2*x2.{x}/2" for x in "abcd"}}
    data = jc.ChoiceData.from_wide(wide, attributes=attributes, available="av.{}", **outcome)
    assert_same_fit(MODEL.fit(data), MODEL.fit(long_data(frame)))


def test_choice_may_be_the_chosen_label():
    frame = simulate_frame().assign(
        alt=lambda x: x["alt"].map(dict(zip("abcd", range(4), strict=True)))
    )
    label = frame["task"].map(frame[frame["choice"] == 1].set_index("task")["alt"])
    flagged = long_data(frame)
    named = long_data(frame.assign(choice=label))
    np.testing.assert_array_equal(named.outcome["chosen"], flagged.outcome["chosen"])


def test_opt_out_may_be_zeros_blanks_or_absent():
    frame = simulate_frame(offered=1.0)
    out = frame["alt"] == "d"
    forms = [frame.assign(x1=frame["x1"].mask(out, x)) for x in (0, np.nan, "-")] + [frame[~out]]
    first, *others = (GENERIC.fit(long_data(x, opt_out="d")) for x in forms)
    assert "asc:d" in first.params
    for fit in others:
        assert_same_fit(fit, first)


@pytest.mark.parametrize("keyword", ["weight", "frequency", "person", "cluster", "strata"])
def test_sample_columns_must_be_constant_within_a_task(keyword):
    frame = simulate_frame().assign(w=1)
    frame.loc[frame.index[frame["task"] == 7][0], "w"] = 2
    with pytest.raises(jc.ChoiceError, match=r"'w' varies in 1 task \(7"):
        long_data(frame, **{keyword: "w"})


def test_predict_matches_by_label():
    frame = simulate_frame(offered=1.0).assign(brand=lambda x: np.resize(list("pqrqp"), len(x)))
    fit = jc.Logit("x1 + brand | z").fit(long_data(frame))
    full = fit.predict(long_data(frame))
    shuffled = fit.predict(long_data(frame.sample(frac=1, random_state=0)))
    pd.testing.assert_frame_equal(shuffled.sort_index(), full)
    for retained in (frame["alt"] != "a", frame["brand"] != "p"):
        part = fit.predict(long_data(frame[retained], choice=None)).reindex_like(full).fillna(0)
        expected = full * retained.to_numpy().reshape(full.shape)
        np.testing.assert_allclose(part, expected.div(expected.sum(axis=1), axis=0), atol=1e-12)
    with pytest.raises(jc.ChoiceError, match="level 'new'"):
        fit.predict(long_data(frame.replace({"brand": {"q": "new"}})))
    with pytest.raises(jc.ChoiceError, match="none for 'e'"):
        fit.predict(long_data(frame.replace({"alt": {"b": "e"}})))


@pytest.mark.parametrize("opt_out", [None, "d"])
def test_new_alternative_needs_generic_terms(opt_out):
    frame = simulate_frame()
    fit = GENERIC.fit(data := long_data(frame, opt_out=opt_out))
    new = fit.predict(long_data(frame.replace({"alt": {"b": "e"}}), opt_out=opt_out))
    np.testing.assert_allclose(new["e"], fit.predict(data)["b"], atol=1e-12)


@pytest.mark.parametrize("blank", [None, np.nan, "", " "])
def test_missing_outcome_never_becomes_a_category(blank):
    frame = pd.DataFrame({"y": ["a", "b", blank]})
    with pytest.raises(jc.ChoiceError, match="'y' is missing"):
        jc.ChoiceData.from_wide(frame, choice="y", opt_out="none")
    data = jc.ChoiceData.from_wide(frame, choice="y", missing="drop")
    assert (data.alternatives, data.dropped) == (("a", "b"), 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "psize"}, "Did you mean 'weight'"),
        ({"weight": "psise"}, "Did you mean 'psize'"),
        ({"weight": np.ones(840)}, "`weight` must be a column's name"),
        ({"task": 3}, "`task` must name"),
        ({"missing": "omit"}, "missing='omit'"),
        ({"lonely": "centre"}, "Give `strata`"),
        ({"where": "invc > 50"}, "only some alternatives"),
        ({"where": "hinc < 0"}, "No task is left"),
        ({"rank": "choice"}, "only one of"),
        ({"worst": "choice"}, "also the worst"),
        ({"choice": None, "share": "choice - 0.5"}, "negative"),
        ({"choice": None, "rank": "7 - choice"}, "count up from 1"),
    ],
)
def test_invalid_input_is_refused(options, message):
    with pytest.raises(jc.ChoiceError, match=message):
        travel_data(**options)


def test_more_parameters_than_the_data_identifies():
    with pytest.raises(jc.ChoiceError):
        MODEL.fit(long_data(simulate_frame(offered=1.0).query("task < 2")))


@pytest.mark.parametrize(
    ("cells", "is_category"),
    [
        (["1", "2", "3+", "3+", "3+"], True),
        (["yes", "no"], True),
        (["M", "F"], True),
        (["True", "False"], False),
        (["yes", "Yes", "no"], False),
        (["1", "None", "None", "NA"], False),
        ([*map(str, range(20)), *["-"] * 30], False),
        (["1,5", "2,5"], False),
    ],
)
def test_category_detection(cells, is_category):
    assert jc.Observations(pd.DataFrame({"x": cells})).get_labels("x").is_category() == is_category


def test_labels_that_differ_only_in_spelling_get_a_warning():
    frame = pd.DataFrame({"y": ["Bus", "bus.", "car"]})
    with pytest.warns(jc.ChoiceWarning, match="'Bus', 'bus.'"):
        jc.ChoiceData.from_wide(frame, choice="y")
    with pytest.warns(jc.ChoiceWarning, match="'Bus', 'bus.'"):
        jc.Observations(frame).get_values("y")


def test_oversized_task_is_refused_before_padding():
    tasks = np.r_[np.zeros(20_000), np.arange(1, 20_000)]
    frame = pd.DataFrame({"task": tasks, "alt": np.arange(len(tasks))})
    with pytest.raises(jc.ChoiceError, match=r"20,000 alternatives.*limit"):
        long_data(frame, choice=None)


def test_changes_return_new_data_and_the_frame_is_a_snapshot():
    frame = travel_frame()
    data = travel_data(frame)
    before = frame["invc"].sum()
    frame.loc[:, "invc"] = 0
    increased = data.assign(invc={"train": "2*invc"}).describe("invc")["mean invc"]
    assert data.get_numbers("invc").sum() == before
    assert (increased / data.describe("invc")["mean invc"]).tolist() == [1, 1, 1, 2]
    assert data.without("air").describe()["chosen"].to_dict() == {"bus": 30, "car": 59, "train": 63}


def test_describe_and_crosstab_match_pandas():
    frame = travel_frame()
    data = travel_data(frame, weight="hinc")
    chosen = frame[frame["choice"] == 1]
    shares = chosen.groupby("mode")["hinc"].sum() / chosen["hinc"].sum()
    np.testing.assert_allclose(data.describe()["share"], shares)
    table = jc.crosstab(data, "psize")
    by = (chosen["psize"], chosen["mode"])
    counts = pd.crosstab(*by)
    np.testing.assert_array_equal(table.counts, counts)
    np.testing.assert_allclose(
        table.shares, pd.crosstab(*by, chosen["hinc"], aggfunc="sum", normalize="index")
    )
    np.testing.assert_array_equal(table.flags == "empty", counts == 0)
    np.testing.assert_array_equal(table.flags == "thin", (counts > 0) & (counts < 5))
    assert "empty cells" in table.summary()
    assert len(table.plot().axes[0].patches) == counts.size
    rows = jc.Observations(chosen, weight="hinc")
    np.testing.assert_allclose(jc.crosstab(rows, "psize", outcome="mode").shares, table.shares)
    assert rows.describe().loc["gc", "mean"] == pytest.approx(
        np.average(chosen["gc"], weights=chosen["hinc"])
    )


def test_crosstab_bins_an_attribute():
    frame = travel_frame()
    table = jc.crosstab(travel_data(frame), "invc", bins=3)
    expected = frame.groupby([pd.qcut(frame["invc"], 3), "mode"])["choice"].mean().unstack()
    np.testing.assert_allclose(table.shares, expected)


@pytest.mark.parametrize("labels", [("a", "b", "c"), (1, 2, 10)])
@pytest.mark.parametrize("pattern", ["cost {}", "cost_{}/100"])
def test_wide_data_includes_unchosen_alternatives(labels, pattern):
    columns = {pattern.format(x).removesuffix("/100"): 1.0 for x in labels}
    table = pd.DataFrame({"y": labels[:2], **columns})
    with pytest.warns(jc.ChoiceWarning, match=f"No task chose {labels[2]!r}"):
        data = jc.ChoiceData.from_wide(table, choice="y", attributes={"cost": pattern})
    assert data.alternatives == labels
