"""Properties that every family must satisfy. Add a family by adding a case in `family_cases/`."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import jaxchoice as jc
from jaxchoice.backend import blocks
from jaxchoice.backend.objective import create_likelihood_objective
from jaxchoice.models.model import Model
from tests.family_cases import list_cases
from tests.support import assert_same_fit

CASES = {case.name: case for case in list_cases()}
each_family = pytest.mark.parametrize("name", CASES)
each_discrete_family = pytest.mark.parametrize(
    "name", [x for x, case in CASES.items() if case.discrete]
)


@cache
def fit_case(name):
    case = CASES[name]
    frame = case.simulate(case.tasks, 0)
    data = case.data(frame)
    return case, frame, data, case.model.fit(data)


@each_family
def test_simulated_parameters_are_recovered(name):
    case, _, _, fit = fit_case(name)
    assert fit.converged
    assert sorted(fit.params.index) == sorted(case.truth)
    z_scores = (fit.params - pd.Series(case.truth)) / fit.std_errors
    assert z_scores[fit.free].abs().max(skipna=False) < 4


@each_discrete_family
def test_probabilities_sum_to_one(name):
    _, _, data, fit = fit_case(name)
    probabilities = fit.predict(data)
    assert probabilities.index.equals(data.tasks)
    assert (probabilities >= 0).all().all()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-9)


@each_family
def test_derivatives_match_finite_differences(name):
    _, _, data, fit = fit_case(name)
    bound_model, point = fit.bind(data)
    std_errors = fit.std_errors[fit.free].to_numpy()
    point = point + 0.5 * std_errors
    steps = np.diag(1e-3 * std_errors)
    objective = create_likelihood_objective(bound_model.problem)
    center = objective.evaluate(point[None], "exact")
    forward, backward = (
        [objective.evaluate((point + sign * step)[None], "exact") for step in steps]
        for sign in (1, -1)
    )
    slopes = [(a.value - b.value)[0] / 2e-3 for a, b in zip(forward, backward, strict=True)]
    curvatures = [
        (b.gradient - a.gradient)[0] / 2e-3 for a, b in zip(forward, backward, strict=True)
    ]
    np.testing.assert_allclose(center.gradient[0] * std_errors, slopes, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(
        center.information[0] * np.outer(std_errors, std_errors),
        curvatures * std_errors,
        rtol=1e-4,
        atol=1e-4,
    )


@each_family
def test_scores_are_invariant_to_padding_and_block_size(name, monkeypatch):
    _, _, data, fit = fit_case(name)
    small_limits = {
        kind: replace(x, width_range=(8, 8), max_chunk_blocks=4)
        for kind, x in blocks.DEVICE_LIMITS.items()
    }
    monkeypatch.setattr(blocks, "DEVICE_LIMITS", small_limits)
    score = fit.score(data)
    np.testing.assert_allclose(score, pd.Series(fit.measures)[score.index], rtol=1e-11)


@each_family
def test_frequencies_equal_repeated_rows(name):
    case, frame, _, _ = fit_case(name)
    # Both keep the shape of the whole frame, in a panel of six too, and so its compiled code.
    with_frequencies = frame.assign(times=(frame["task"] % 3).where(frame["task"] >= 6, 1))
    duplicates = with_frequencies[with_frequencies["times"] == 2].assign(
        task=lambda x: x["task"] + case.tasks
    )
    repeated = pd.concat(
        [with_frequencies[with_frequencies["times"] > 0], duplicates], ignore_index=True
    )
    first = case.model.fit(case.data(with_frequencies, frequency="times"))
    second = case.model.fit(case.data(repeated))
    assert first.n == second.n
    assert_same_fit(first, second, 1e-5)


@pytest.mark.parametrize("name", [x for x, case in CASES.items() if case.simpler])
def test_reduces_to_a_simpler_family(name):
    case, _, data, _ = fit_case(name)
    options, simpler, params = case.simpler
    score = case.model.with_params(options).score(data)
    expected = simpler.with_params(params).score(data)
    np.testing.assert_allclose(score[expected.index], expected, rtol=1e-8)


@each_discrete_family
def test_the_hit_rate_objective_raises_the_hit_rate(name):
    case, _, data, fit = fit_case(name)
    blend = case.model.fit(data, objective=jc.Blend(0.3))
    assert blend.hit_rate > fit.hit_rate
    assert blend.loglik < fit.loglik
    assert blend.std_errors.isna().all()


@each_family
def test_bootstrap_and_holdout_agree_with_the_fit(name, monkeypatch):
    if name != "logit":  # At a single fit's padded widths, a study reuses that fit's programs.
        bind = Model.bind
        monkeypatch.setattr(
            Model, "bind", lambda *x, **options: bind(*x, **options | {"padded": True})
        )
    case, _, data, fit = fit_case(name)
    bootstrap = jc.bootstrap(case.model, data, replications=2, seed=1)
    assert (bootstrap.status == "converged").all()
    z_scores = ((bootstrap.params - fit.params) / fit.std_errors)[fit.free].abs().to_numpy()
    assert 0.1 < z_scores.max() < 6
    study = jc.holdout(case.model, data, replications=2, test_size=0.25)
    total = study.table.groupby("replication")["loglik"].sum()
    assert (study.table["status"] == "converged").all()
    assert ((total < fit.loglik + 1e-6) & (total > fit.loglik - 3 * fit.k - 5)).all()


@pytest.mark.parametrize("name", [x for x in CASES if not x.startswith("custom")])
def test_fit_round_trips_through_a_file(name, tmp_path):
    _, _, data, fit = fit_case(name)
    fit.save(tmp_path / "fit.jaxchoice")
    loaded = jc.load(tmp_path / "fit.jaxchoice")
    assert loaded.summary() == fit.summary()
    assert loaded.predict(data).equals(fit.predict(data))
    assert fit.params.index[0] in loaded._repr_html_()
