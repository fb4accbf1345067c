"""Counts against that many tasks, and unlabelled alternatives against labelled ones."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxchoice as jc
from jaxchoice.cli import main
from jaxchoice.studies.splits import choose_splits
from tests.support import travel_data, travel_frame

MODEL = jc.Logit("price")


def simulate_sales():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"market": np.arange(90) // 3, "product": [*"abc"] * 30})
    frame["price"] = rng.uniform(0, 2, 90)
    frame["buyers"] = rng.poisson(6 * np.exp(-frame["price"])) * (frame["market"] != 4)
    frame = frame.assign(region=frame["market"] % 2, w=1 + frame["market"] % 3)
    return frame.drop(index=[7, 20])


SALES = simulate_sales()


def load_counts(frame=SALES, **options):
    return jc.ChoiceData.from_long(
        frame, task="market", alternative="product", count="buyers", **options
    )


def load_buyers(**options):
    buyers = SALES.loc[SALES.index.repeat(SALES["buyers"]), ["market", "product"]]
    buyers = buyers.rename(columns={"product": "bought"}).assign(buyer=np.arange(len(buyers)))
    return jc.ChoiceData.from_long(
        buyers.merge(SALES), task="buyer", alternative="product", choice="bought", **options
    )


@pytest.mark.parametrize(
    "options",
    [{}, {"weight": "w"}, {"cluster": "market"}, {"strata": "region", "where": "market > 2"}],
)
def test_counts_equal_that_many_tasks(options):
    counts = load_counts(**options)
    buyers = load_buyers(**options)
    fit, expected = (MODEL.fit(data) for data in (counts, buyers))
    assert fit.n == expected.n
    assert_allclose(fit.intervals(), expected.intervals(), 1e-6)
    assert_allclose(fit.score(counts), expected.score(buyers), 1e-7)
    repeats = counts.sample.frequencies.astype(int)
    assert_allclose(fit.predict(counts).to_numpy().repeat(repeats, 0), fit.predict(buyers))


def test_counts_are_resampled_as_tasks():
    counts, buyers = (
        jc.bootstrap(MODEL, x, replications=5) for x in (load_counts(), load_buyers())
    )
    assert_allclose(counts.intervals(), buyers.intervals(), 1e-4)


def test_count_data_names_its_tasks_and_keeps_its_table():
    data = load_counts(frequency="2")
    assert data.tasks.names == ["market", "chosen"]
    assert data.sample.observation_count == 2 * SALES["buyers"].sum()
    assert data.frame["buyers"].sum() == SALES["buyers"].sum()


@pytest.mark.parametrize(
    ("value", "message"), [(-1, "negative"), (0.5, "whole number"), (np.nan, "missing")]
)
def test_invalid_count_is_refused(value, message):
    frame = SALES.assign(buyers=SALES["buyers"].astype(float).mask(SALES.index == 0, value))
    with pytest.raises(jc.ChoiceError, match=f"{message}.* in 1 task"):
        load_counts(frame)
    assert (
        load_counts(frame, where="market > 0").sample.observation_count == SALES["buyers"][3:].sum()
    )


def test_counts_as_choices_are_refused():
    with pytest.raises(jc.ChoiceError, match="count="):
        jc.ChoiceData.from_long(SALES, task="market", alternative="product", choice="buyers")
    with pytest.raises(jc.ChoiceError, match="only one of"):
        load_counts(choice="buyers")
    with pytest.raises(jc.ChoiceError, match="unavailable"):
        load_counts(available="product != 'a'")


def load_unlabelled(**options):
    frame = travel_frame().sample(frac=1, random_state=0)
    return jc.ChoiceData.from_long(frame, task="individual", choice="choice", **options)


def test_unlabelled_alternatives_have_no_constants():
    data = load_unlabelled()
    labelled = travel_data()
    fit = jc.Logit("gc + ttme").fit(data)
    expected = jc.Logit("gc + ttme | 0").fit(labelled)
    assert data.alternatives == (1, 2, 3, 4)
    pd.testing.assert_frame_equal(fit.intervals(), expected.intervals(), rtol=1e-6)
    assert_allclose(fit.predict(labelled), expected.predict(labelled), 1e-6)
    assert "gc" in str(fit.summary())


@pytest.mark.parametrize(
    "model",
    [
        jc.Logit("gc | hinc"),
        jc.Logit({"*": "b.gc*gc", 1: "b.first"}),
        jc.NestedLogit("gc", nests={"first": [1, 2]}),
        jc.Logit("gc + last_choice()"),
    ],
)
def test_model_that_needs_labels_refuses_unlabelled_data(model):
    with pytest.raises(jc.ChoiceError, match="`alternative`"):
        model.fit(load_unlabelled(person="individual"))


def test_command_line_takes_count_and_order_without_alternative(tmp_path, capsys):
    SALES.to_csv(table := str(tmp_path / "sales.csv"), index=False)
    saved = str(tmp_path / "fit.jaxchoice")
    layout = ["--task", "market", "--count", "buyers", "--order", "market"]
    main(["fit", table, *layout, "--utility", "price", "--save", saved])
    assert_allclose(jc.load(saved).params, jc.Logit("price | 0").fit(load_counts()).params, 1e-6)
    capsys.readouterr()
    main(["predict", saved, table])
    assert pd.read_csv(io.StringIO(capsys.readouterr().out))["market"].tolist() == [*range(30)]


def test_sampled_choice_sets_keep_their_order():
    choices = pd.DataFrame({"item": [1, 2, 3], "day": [30, 10, 20]})
    catalogue = pd.DataFrame({"item": [1, 2, 3]})
    data = jc.sample_alternatives(choices, catalogue, alternative="item", size=2, order="day")
    assert data.chronology.tolist() == [1, 2, 0]


def test_holdout_of_the_last_tasks_follows_order():
    frame = pd.DataFrame(
        {"person": [1, 1, 1, 2, 2, 2], "day": [3, 1, 2, 1, 3, 2], "y": [*"ababab"]}
    )
    data = jc.ChoiceData.from_wide(frame, choice="y", person="person", order="day")
    splits = choose_splits(data, True, 0, None, 0.3, None, "task")
    assert splits.scheme.draw_copy_counts(0).tolist() == [0, 1, 1, 1, 0, 1]
