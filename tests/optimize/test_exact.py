"""The proven maximum of the first-choice hit rate, against enumeration and published optima."""

import itertools
import time

import numpy as np
import pandas as pd
import pytest

import jaxchoice as jc
from jaxchoice.optimize import branch_and_bound
from jaxchoice.optimize.branch_and_bound import BranchAndBound
from jaxchoice.optimize.margins import build_linear_margins
from tests.support import outside_file

EXACT = jc.HitRate(exact=True)


def list_face_points(normals):
    """Return a point in every face, of any dimension, of an arrangement of planes through 0."""
    size = normals.shape[1]
    normals = normals[abs(normals).max(axis=1, initial=0) > 1e-9]
    if not len(normals):
        return np.zeros((1, size))
    normals = normals / np.linalg.norm(normals, axis=1, keepdims=True)
    rank = np.linalg.matrix_rank(normals, 1e-9)
    basis = np.linalg.svd(normals)[2][:rank]
    normals = normals @ basis.T
    points = [np.zeros((1, rank))]
    for rows in itertools.combinations(np.unique(normals.round(13), axis=0), rank - 1):
        _, values, vectors = np.linalg.svd(np.array([*rows, np.zeros(rank)]))
        if (values > 1e-9).sum() == rank - 1:
            ray = vectors[-1]
            steps = 1e-3 * list_face_points(normals[abs(normals @ ray) < 1e-9])
            points += [ray + steps, steps - ray]
    return np.concatenate(points) @ basis


def count_hits(points, attributes, available, choices, weights):
    """Return the weighted hits (points,), for `attributes` (K, alternatives, tasks)."""
    utilities = np.where(available, np.tensordot(points, attributes, 1), -np.inf)
    is_best = utilities >= utilities.max(axis=1, keepdims=True) - 1e-11
    return (is_best[:, choices, np.arange(len(choices))] / is_best.sum(axis=1)) @ weights


def simulate_tasks(seed, size, task_count=9):
    """Return small integer attributes, which tie often, with availability, choices and weights."""
    rng = np.random.default_rng(seed)
    attributes = rng.integers(0, 2 + seed % 3, (size, 3, task_count)).astype(float)
    available = rng.random((3, task_count)).argsort(axis=0) < rng.integers(2, 4, task_count)
    choices = (rng.random(available.shape) * available).argmax(axis=0)
    return attributes, available, choices, rng.uniform(0.5, 2, task_count)


def list_normals(attributes, choices):
    differences = attributes[:, choices, np.arange(len(choices))][:, None] - attributes
    return differences.reshape(len(attributes), -1).T


def build_data(attributes, available, choices, weights, frequencies):
    alternatives, tasks = np.nonzero(available)
    frame = pd.DataFrame({f"x{k}": x[available] for k, x in enumerate(attributes)}).assign(
        task=tasks,
        alternative=alternatives,
        choice=choices[tasks] == alternatives,
        w=weights[tasks],
        f=frequencies[tasks],
    )
    keys = {"task": "task", "alternative": "alternative", "choice": "choice"}
    return jc.ChoiceData.from_long(frame, **keys, weight="w", frequency="f")


@pytest.mark.parametrize("seed", range(20))
def test_branch_and_bound_matches_enumeration(seed, monkeypatch):
    if seed % 5 == 0:
        monkeypatch.setattr(branch_and_bound, "MAX_DEFERRED_ELEMENTS", 16)
    tasks = attributes, available, choices, weights = simulate_tasks(seed, 2 + seed % 2)
    expected = count_hits(list_face_points(list_normals(attributes, choices)), *tasks).max()
    chosen = np.arange(3)[:, None] == choices
    arrays = {"chosen": chosen, "available": available, "count": 1, "weight": weights}
    whitened, whitening = build_linear_margins(attributes, arrays).whiten()
    result = BranchAndBound(whitened.merge_tasks(), -np.inf, time.monotonic() + 60).run()
    assert result.bound == pytest.approx(expected, abs=1e-9)
    assert count_hits(result.point[None] @ whitening, *tasks)[0] == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("restriction", ["none", "sign", "fixed", "equal"])
def test_exact_fit_matches_enumeration(seed, restriction):
    attributes, available, choices, weights = simulate_tasks(seed, 3, task_count=12)
    frequencies = 1 + np.arange(12) % 3
    normals = np.concatenate([list_normals(attributes, choices), np.eye(3)[:2], [[0, 1, -1]]])
    points = list_face_points(normals)
    options = {}
    if restriction != "none":
        points = points[points[:, 0] >= -1e-11]
        options["bounds"] = {"x0": (0, None)}
    if restriction == "fixed":
        points = points[points[:, 1] < -1e-11]
        options["fixed"] = {"x1": -1}
    if restriction == "equal":
        points = points[abs(points[:, 1] - points[:, 2]) < 1e-11]
        options["constraints"] = ["b.x1 = b.x2"]
    shares = weights * frequencies / (weights @ frequencies)
    expected = count_hits(points, attributes, available, choices, shares).max()
    data = build_data(attributes, available, choices, weights, frequencies)
    fit = jc.Logit("x0 + x1 + x2 | 0", **options).fit(data, EXACT)
    assert fit.accuracy == pytest.approx(expected, abs=1e-9)
    assert fit.accuracy_bound == fit.accuracy


@pytest.mark.parametrize(
    ("terms", "expected"), [("cars + dovtt + divtt", 765), ("cars + dovtt", 763), ("cars", 756)]
)
def test_horowitz_maximum_score_is_proven(terms, expected):
    """The optima of Chen and Lee, "Best Subset Binary Prediction", Tables 13 and 14."""
    frame = pd.read_csv(outside_file("horowitz.csv"))
    fit = jc.BinaryLogit(f"car_chosen ~ dcost + {terms}").fit(frame, EXACT)
    assert fit.accuracy * 842 == pytest.approx(expected)
    assert fit.accuracy_bound == fit.accuracy
    assert "proven maximum" in " ".join(fit.summary().notes)


def test_timeout_returns_a_valid_bound_that_is_saved(paper_model, travel, tmp_path):
    fit = paper_model.fit(travel, jc.HitRate(exact=True, timeout=1e-6))
    assert 171 - 1e-6 <= fit.accuracy * 210 < fit.accuracy_bound * 210 <= 210 + 1e-6
    assert "longer `timeout`" in " ".join(fit.summary().notes)
    fit.save(tmp_path / "fit.jaxchoice")
    loaded = jc.load(tmp_path / "fit.jaxchoice")
    assert (loaded.accuracy_bound, loaded.objective) == (fit.accuracy_bound, fit.objective)
    assert np.isnan(paper_model.fit(travel).accuracy_bound)


def test_exact_refuses_what_it_cannot_prove(paper_model, travel):
    with pytest.raises(jc.ChoiceError, match="linear in its parameters"):
        jc.NestedLogit("gc", nests={"ground": ["bus", "car", "train"]}).fit(travel, EXACT)
    with pytest.raises(jc.ChoiceError, match="Omit `penalty`"):
        paper_model.fit(travel, EXACT, penalty=jc.Ridge(0.01))
    for keywords in ({"timeout": 0}, {"timeout": np.nan}, {"exact": True, "search": False}):
        with pytest.raises(jc.ChoiceError):
            jc.HitRate(**keywords)
