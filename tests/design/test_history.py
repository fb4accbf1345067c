"""Last choice and loyalty, against a plain loop over each person's tasks."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytest

import jaxchoice as jc
from tests.support import choice_frame, long_data

BRANDS = {"a": "Acme", "b": "Acme", "c": "Zed"}


def simulate(people, length, smoothing=0.7, offered=0.85):
    """Choices that follow loyalty to a brand; people's tasks are interleaved."""
    frame = choice_frame(people * length, "abc", offered=offered)
    frame = frame.assign(person=frame["task"] % people, brand=frame["alt"].map(BRANDS))
    noise = np.random.default_rng(1).gumbel(size=len(frame)) + frame["x1"].to_numpy()
    loyalty = defaultdict(lambda: {"Acme": 0.0, "Zed": 0.0})
    last = {}
    loyal, repeat, choice = np.zeros((3, len(frame)))
    alts = frame["alt"].to_numpy()
    for task, rows in frame.groupby("task").indices.items():
        own = loyalty[person := task % people]
        loyal[rows] = [own[BRANDS[alt]] for alt in alts[rows]]
        repeat[rows] = alts[rows] == last.get(person)
        choice[best := rows[(noise[rows] + 2 * loyal[rows]).argmax()]] = 1
        last[person] = alts[best]
        for brand in own:
            own[brand] = smoothing * own[brand] + (1 - smoothing) * (brand == BRANDS[alts[best]])
    return frame.assign(loyal=loyal, repeat=repeat, choice=choice)


FRAME = simulate(60, 40)
BY_HAND = jc.Logit({"*": "b.x*x1 + b.loyal*loyal + b.repeat*repeat"})
WRITTEN = "b.x*x1 + b.loyal*loyalty(brand, smoothing={}) + b.repeat*last_choice()"
PARAMS = {"x": 1.0, "loyal": 2.0, "repeat": 0.3}


def panel(frame=FRAME, **options):
    return long_data(frame, person="person", **options)


@pytest.mark.parametrize(("smoothing", "more"), [("0.7", {}), ("b.s", {"s": 0.7})])
def test_the_variables_are_those_of_a_loop(smoothing, more):
    model = jc.Logit({"*": WRITTEN.format(smoothing)})
    assert model.uses_history
    assert not BY_HAND.uses_history
    expected = BY_HAND.with_params(PARAMS).predict(panel())
    np.testing.assert_allclose(model.with_params(PARAMS | more).predict(panel()), expected, 1e-11)


def test_neither_the_current_nor_a_later_choice_is_used():
    fit = jc.Logit({"*": WRITTEN.format(0.7)}).with_params(PARAMS)
    first_listed = ~FRAME["task"].duplicated()
    changed = FRAME.assign(choice=FRAME["choice"].mask(FRAME["task"] >= 600, first_listed * 1.0))
    before = fit.predict(panel())
    after = fit.predict(panel(changed))
    np.testing.assert_allclose(before[:660], after[:660], rtol=1e-12)
    assert not np.allclose(before[660:720], after[660:720])


def test_initial_unweighted_and_incomplete_tasks_still_count_as_history():
    frame = FRAME.assign(
        w=1.0 * (FRAME["task"] % 7 > 0), x1=FRAME["x1"].mask(FRAME["task"] % 11 == 0)
    )
    options = {"weight": "w", "missing": "drop"}
    model = jc.Logit("x1 + loyalty(brand, smoothing=0.7, initial=2) + last_choice() | 0")
    fit = model.fit(panel(frame, **options))
    expected = BY_HAND.fit(panel(frame, where="task >= 120", **options))
    assert fit.n == expected.n
    np.testing.assert_allclose(fit.params, expected.params, rtol=1e-7)
    np.testing.assert_allclose(fit.std_errors, expected.std_errors, rtol=1e-7)


def test_the_smoothing_constant_is_estimated():
    fit = jc.Logit("x1 + loyalty(brand, smoothing=b.s) | 0").fit(panel())
    assert fit.converged
    assert (abs(fit.params - [1, 2, 0.7]) < 3 * fit.std_errors).all()
    formula = "x1 + loyalty(brand, smoothing={}) | 0"
    profile = [
        jc.Logit(formula.format(fit.params["s"] + step)).fit(panel()).loglik
        for step in (-0.01, 0, 0.01)
    ]
    assert fit.loglik == pytest.approx(profile[1], abs=1e-8)
    assert fit.loglik > max(profile[0], profile[2])


@pytest.mark.parametrize(
    ("term", "options", "message"),
    [
        ("loyalty()", {}, "Give the data `person`"),
        ("loyalty()", {"person": "person", "choice": None}, "the choices made"),
        ("loyalty()", {"person": "person", "frequency": "2"}, "one occasion"),
        ("loyalty(brnad)", {"person": "person"}, "Did you mean 'brand'"),
        ("loyalty(smoothing=1)", {}, "from 0 to below 1"),
        ("last_choice(smoothing=0.5)", {}, "each argument is optional"),
        ("loyalty(initial=-1)", {}, "whole number"),
    ],
)
def test_refusals(term, options, message):
    with pytest.raises(jc.ChoiceError, match=message):
        jc.Logit(term).bind(long_data(FRAME, **options))


def compute_history(frame, task, **options):
    """Probabilities by the original task number, which must be the column `number`."""
    data = jc.ChoiceData.from_long(
        frame, task=task, alternative="alt", choice="choice", person="person", **options
    )
    fit = jc.Logit({"*": WRITTEN.format(0.7)}).with_params(PARAMS)
    return fit.predict(data).to_numpy()[
        np.argsort(data.reduce_to_tasks(data.get_numbers("number"))[0])
    ]


WEEK = FRAME["task"] // 60
DAY = pd.Timestamp("2020-11-03") + pd.to_timedelta(7 * WEEK, "D")
DATED = FRAME.assign(number=FRAME["task"], year=WEEK // 10, week=WEEK % 10)
TIMES = {
    "number": WEEK,
    "large integer": 10**17 + WEEK,
    "number as text": WEEK.astype(str),
    "timestamp": DAY,
    "date": DAY.dt.date,
    "ISO text": DAY.dt.strftime("%Y-%m-%d"),
    "day first": DAY.dt.strftime("%d/%m/%Y"),
    "month first": DAY.dt.strftime("%m/%d/%y"),
    "month name": DAY.dt.strftime("%d %b %Y"),
}


@pytest.fixture(scope="module")
def expected():
    return BY_HAND.with_params(PARAMS).predict(panel()).to_numpy()


@pytest.mark.parametrize("kind", TIMES)
def test_shuffled_tasks_need_order_and_then_equal_sorted_ones(kind, expected):
    frame = DATED.assign(time=TIMES[kind])
    shuffled = frame.sample(frac=1, random_state=0)
    for task in (["person", "time"], ["time", "person"]):
        with pytest.raises(jc.ChoiceError, match="order="):
            compute_history(frame[::-1], task)
    np.testing.assert_allclose(compute_history(frame, ["time", "person"]), expected, 1e-11)
    np.testing.assert_allclose(compute_history(shuffled, "task", order="time"), expected, 1e-11)


def test_several_task_columns_are_compared_in_sequence(expected):
    frame = DATED.assign(wave=DATED["year"].map(dict(enumerate("zyxw"))))
    for first in ("year", "wave"):
        task = ["person", first, "week"]
        np.testing.assert_allclose(compute_history(frame, task), expected, 1e-11)
        with pytest.raises(jc.ChoiceError, match="order="):
            compute_history(frame[::-1], task)


def test_text_ids_keep_the_table_order_unless_their_rows_are_interleaved(expected):
    frame = DATED.assign(name="t" + DATED["task"].astype(str))
    np.testing.assert_allclose(compute_history(frame, "name"), expected, 1e-11)
    with pytest.raises(jc.ChoiceError, match="order="):
        compute_history(frame.sort_values("alt", kind="stable"), "name")


@pytest.mark.parametrize(
    ("time", "message"),
    [
        (WEEK // 2, "tied"),
        (WEEK.where(WEEK != 3), "missing"),
        (FRAME["x1"], "varies"),
        ("wave " + WEEK.astype(str), "no order"),
        ((1 + WEEK // 10).astype(str) + "/" + (1 + WEEK % 10).astype(str) + "/2020", "day-first"),
    ],
)
def test_an_ambiguous_order_is_refused(time, message):
    with pytest.raises(jc.ChoiceError, match=message):
        compute_history(DATED.assign(time=time), "task", order="time")


def test_wide_data_and_its_subsets_follow_an_ordered_category():
    months = pd.Categorical(["Jan", "Feb", "Mar", "Apr"], ["Jan", "Feb", "Mar", "Apr"], True)
    frame = pd.DataFrame({"person": 1, "month": months, "choice": [*"abba"], "keep": [1, 1, 1, 0]})
    data = jc.ChoiceData.from_wide(frame[::-1], choice="choice", person="person", order="month")
    fit = jc.Logit("last_choice() | 0").with_params({"last_choice()": np.log(3)})
    np.testing.assert_allclose(fit.predict(data)["a"], [0.25, 0.25, 0.75, 0.5])
    np.testing.assert_allclose(fit.predict(data.where("keep"))["a"], [0.25, 0.75, 0.5])
