"""Designs against closed forms, a NumPy information matrix and a NumPy coordinate exchange."""

import numpy as np
import pandas as pd
import pytest

import jaxchoice as jc
from benchmarks.studies.design_search import DesignProblem, search_with_jaxchoice, search_with_numpy
from jaxchoice.experiments.orthogonal import find_orthogonal_array

MODEL = jc.Logit("brand + price + size")
LEVELS = {"brand": ["a", "b", "=c"], "price": [1, 2, 3, 4], "size": [1, 2, 3]}
PRIORS = {"brand[a]": 0.3, "brand[b]": 0.6, "price": -0.5, "size": 0.3, "asc:none": -1.0}
OPTIONS = {"blocks": 2, "opt_out": "none", "exclude": "brand == 'b' and price == 1"}


@pytest.fixture(scope="module")
def design():
    return jc.create_design(MODEL, LEVELS, 12, 2, PRIORS, **OPTIONS)


def compute_logit_information(frame, values):
    columns = [frame["brand"] == "a", frame["brand"] == "b", frame["price"], frame["size"]]
    attributes = np.nan_to_num(np.column_stack([*columns, frame["price"].isna()]).astype(float))
    attributes = attributes.reshape(-1, 3, 5)
    weights = np.exp(attributes @ values)[..., None]
    probabilities = weights / weights.sum(axis=1, keepdims=True)
    centered = attributes - (probabilities * attributes).sum(axis=1, keepdims=True)
    return np.einsum("tjk,tjl->kl", probabilities * centered, centered)


def test_d_error_and_respondents_match_numpy(design):
    values = np.array(list(PRIORS.values()))
    information = compute_logit_information(design.frame, values)
    assert design.d_error == pytest.approx(np.linalg.det(information) ** -0.2, rel=1e-10)
    expected = np.ceil(2 * 1.959964**2 * np.linalg.inv(information).diagonal() / values**2)
    assert design.parameters["respondents"][list(PRIORS)].tolist() == expected.tolist()


def test_restrictions_hold_and_blocks_are_balanced(design):
    rows = design.frame.dropna()
    assert design.frame.columns.tolist() == ["block", "task", "alternative", *LEVELS]
    assert not ((rows["brand"] == "b") & (rows["price"] == 1)).any()
    worths = [rows["brand"].map({"a": 1, "b": 2, "=c": 0}), -rows["price"], rows["size"]]
    differences = np.diff(np.column_stack(worths).reshape(12, 2, 3), axis=1)[:, 0]
    assert ((differences > 0).any(axis=1) & (differences < 0).any(axis=1)).all()
    assert rows["block"].value_counts().tolist() == [12, 12]
    assert pd.crosstab(rows["block"], rows["brand"]).diff().abs().max(axis=None) <= 2


def test_design_round_trips_through_excel_and_a_saved_file(design, tmp_path):
    design.to_excel(tmp_path / "design.xlsx")
    actual = jc.evaluate_design(MODEL, tmp_path / "design.xlsx", PRIORS)
    assert actual.d_error == pytest.approx(design.d_error, rel=1e-12)
    assert actual.dominated.empty
    design.save(tmp_path / "design.jaxchoice")
    loaded = jc.load(tmp_path / "design.jaxchoice")
    assert str(loaded) == str(design)
    assert len(loaded.to_data(respondents=5)) == 5 * 6


def test_zero_priors_reach_the_orthogonal_optimum():
    levels = {name: list("abc") for name in "wxyz"}
    actual = jc.create_design(jc.Logit("w + x + y + z"), levels, tasks=9, alternatives=3)
    # Each attribute's information is 9 (I/3 − 11ᵀ/9), with the determinant 3.
    assert actual.d_error == pytest.approx(3**-0.5)
    assert (actual.overlap == 0).all()
    assert (actual.balance["count"] == 9).all()


@pytest.mark.parametrize(
    ("level_counts", "row_count"), [([2, 3, 3, 3, 3, 3], 18), ([2] * 11, 12), ([3] * 13, 27)]
)
def test_orthogonal_array_balances_every_pair_of_columns(level_counts, row_count):
    array = find_orthogonal_array(np.array(level_counts), row_count, np.random.default_rng(0))
    for first, second in zip(*np.triu_indices(len(array), 1), strict=True):
        cell_count = level_counts[first] * level_counts[second]
        counts = np.unique(array[[first, second]], axis=1, return_counts=True)[1]
        assert counts.tolist() == [row_count // cell_count] * cell_count


def test_search_is_no_worse_than_plain_coordinate_exchange():
    problem = DesignProblem({"a": [0, 0.6, 0.9], "b": ([1, 2, 3, 4], -0.5), "c": [0, 0.3]}, 6, 2)
    assert search_with_jaxchoice(problem) <= search_with_numpy(problem, 10) * (1 + 1e-12)


def test_bayesian_d_error_is_the_mean_over_the_prior(design):
    actual = jc.evaluate_design(MODEL, design, PRIORS | {"price": (-0.5, 0.2)}).d_error
    nodes, weights = np.polynomial.hermite_e.hermegauss(15)
    points = [[0.3, 0.6, -0.5 + 0.2 * node, 0.3, -1.0] for node in nodes]
    errors = [np.linalg.det(compute_logit_information(design.frame, x)) ** -0.2 for x in points]
    assert actual == pytest.approx(np.average(errors, weights=weights), rel=2e-3)


def test_nested_information_matches_finite_differences_of_predictions():
    model = jc.NestedLogit("time + cost", nests={"public": ["bus", "rail"]})
    priors = {"time": -0.05, "cost": -0.3, "asc:car": 0.2, "asc:rail": 0.1, "lambda:public": 0.6}
    levels = {"time": [20, 30, 40], "cost": {"bus": [1, 2], "rail": [2, 4], "car": [3, 5, 7]}}
    actual = jc.create_design(model, levels, 8, ["rail", "car", "bus"], priors, starts=4)
    assert set(actual.frame.query("alternative == 'bus'")["cost"]) == {1, 2}

    def predict_shifted(name, step):
        given = model.with_params(priors | {name: priors[name] + step})
        return given.predict(actual.to_data()).to_numpy().ravel()

    slopes = np.array([predict_shifted(x, 1e-6) - predict_shifted(x, -1e-6) for x in priors]) / 2e-6
    information = slopes / predict_shifted("time", 0) @ slopes.T
    assert actual.d_error == pytest.approx(np.linalg.det(information) ** -0.2, rel=1e-6)


def test_evaluation_finds_dominance_overlap_and_unidentified_parameters():
    frame = pd.DataFrame({"block": [1, 1, 2, 2], "task": 1, "price": [1, 2, 2, 1], "size": 1})
    actual = jc.evaluate_design(jc.Logit("price + size"), frame, {"price": -1})
    assert actual.dominated.to_numpy().tolist() == [[1, 2, 1], [2, 1, 2]]
    assert actual.overlap.to_dict() == {"price": 0, "size": 1}
    assert (actual.d_error, actual.unidentified) == (np.inf, ["size"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tasks": 2}, "at least tasks=3"),
        ({"tasks": 13}, "Use tasks=14"),
        ({"priors": {"prize": 1}}, "Did you mean 'price'"),
        ({"levels": LEVELS | {"color": [1, 2]}}, "does not use 'color'"),
        ({"levels": LEVELS | {"size": [1, 1]}}, "distinct"),
        ({"exclude": "brand != 'b' or price > 0"}, "satisfies `exclude`"),
        ({"model": jc.RankedLogit("brand + price + size")}, "one choice in each task"),
        ({"model": jc.Logit("price + size", constraints=["b.price = b.size"])}, "`constraints`"),
        ({"model": jc.Mixed(MODEL, {"price": "normal"})}, "independent tasks"),
    ],
)
def test_impossible_request_is_refused_with_the_cause(changes, message):
    keywords = {"model": MODEL, "levels": LEVELS, "tasks": 12, "alternatives": 2, "priors": PRIORS}
    with pytest.raises(jc.ChoiceError, match=message):
        jc.create_design(**keywords | OPTIONS | changes)
