"""Hierarchical Bayes, against posteriors that are known and parameters that were simulated."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, special, stats

import jaxchoice as jc
from jaxchoice.backend import blocks
from tests.support import choice_frame, long_data, with_choices

pytest.importorskip("numpyro")

LOGIT = jc.Logit("x1 + x2 | 0")
TRUTH = {"x1": 0.8, "x2": -1.0, "sd:x1": 1.0, "sd:x2": 0.8, "corr:x2:x1": 0.5}
TRUTH |= {"x1:z": 0.6, "x2:z": 0.0}
MODEL = jc.HierarchicalBayes(LOGIT, covariates="z", chains=2, warmup=200, samples=1500, draws=64)
SHORT_CHAINS = replace(MODEL, warmup=25, samples=20, marginal=False)
PERSON_COUNT = 120
TASK_COUNT = 16


def build_panel(frame, **options):
    return long_data(frame, person="person", **options)


@cache
def simulate_panel():
    """Panels of unequal length, and everyone's true coefficients."""
    frame = choice_frame(PERSON_COUNT * TASK_COUNT, "abc", per_person=TASK_COUNT)
    frame["round"] = frame["task"] % TASK_COUNT
    frame = frame[frame["round"] >= frame["person"] % 5]
    coefficients = np.random.default_rng(1).multivariate_normal(
        [0.8, -1], [[1, 0.4], [0.4, 0.64]], PERSON_COUNT
    )
    coefficients[:, 0] += 0.6 * frame.groupby("person")["z"].first()
    return with_choices(
        frame, (coefficients[frame["person"]] * frame[["x1", "x2"]]).sum(axis=1)
    ), coefficients


@cache
def fit_simulated_panel():
    data = build_panel(simulate_panel()[0])
    return data, MODEL.fit(data)


def fit_unconverged(model, data, **options):
    with pytest.warns(jc.ChoiceWarning, match=r"have not converged for '.*Raise `samples`"):
        return model.fit(data, **options)


def test_marginal_density_matches_the_closed_form():
    """With orthogonal regressors, a person's estimates are normal about the population's mean.

    Under flat priors that integrates in closed form, which leaves the real prior's expectation.
    """
    person_count = 200
    size = 6
    task_count = 8
    rng = np.random.default_rng(0)
    design = linalg.hadamard(task_count)[:, :size]
    names = list("abcdef")
    coefficients = rng.multivariate_normal(
        np.linspace(-1, 1, size), 0.7 * np.eye(size) + 0.3, person_count
    )
    y = coefficients @ design.T + rng.normal(size=(person_count, task_count))
    estimates = y @ design / task_count
    df = person_count - size - 2
    scatter = np.cov(estimates.T) * (person_count - 1)
    flat_prior_density = -((y - estimates @ design.T) ** 2).sum() / 2 - size / 2 * np.log(
        person_count
    )
    flat_prior_density -= (y.size - size) / 2 * np.log(
        2 * np.pi
    ) + person_count * size / 2 * np.log(task_count)
    flat_prior_density += (
        special.multigammaln(df / 2, size) - df / 2 * np.linalg.slogdet(scatter / 2)[1]
    )
    totals = stats.invwishart(df, scatter).rvs(4000, rng)
    noise = np.linalg.cholesky(totals / person_count) @ rng.normal(size=(4000, size, 1))
    means = estimates.mean(axis=0) + noise[..., 0]
    covariances = totals - np.eye(size) / task_count
    logs = stats.invwishart(9, 9 * np.eye(size)).logpdf(covariances.T)
    logs += stats.norm(0, 5).logpdf(means).sum(axis=1)
    exact = flat_prior_density + special.logsumexp(logs) - np.log(len(logs))
    spreads = np.sqrt(np.linalg.diagonal(covariances))
    expected = special.softmax(logs) @ np.hstack([means, spreads])

    table = pd.DataFrame(np.tile(design, (person_count, 1)), columns=names)
    table = table.assign(y=y.ravel(), person=np.arange(person_count).repeat(task_count))
    base = jc.Linear("y ~ 0 + " + " + ".join(names), fixed={"sigma": 1.0})
    prior = {"mean_sd": 5, "sd": 1}
    model = jc.HierarchicalBayes(base, prior=prior, chains=2, warmup=100, samples=800, draws=64)
    fit = model.fit(jc.Observations(table, person="person"))
    assert fit.log_marginal_density_error < 0.4
    assert abs(fit.log_marginal_density - exact) < 3 * fit.log_marginal_density_error
    assert fit.harmonic_mean > exact + 100
    np.testing.assert_allclose(fit.params[names + [f"sd:{x}" for x in names]], expected, atol=0.01)


def test_a_small_posterior_with_a_common_parameter_equals_quadrature():
    """Ten people, so that the prior and every Jacobian matter."""
    rng = np.random.default_rng(2)
    y = rng.normal(1, 1, (10, 1)) + rng.normal(0, 0.8, (10, 4))
    axes = np.linspace(-3, 5, 120), np.linspace(-2.5, 2, 120), np.linspace(-1.5, 1.5, 120)
    mean, log_sd, log_sigma = np.meshgrid(*axes, indexing="ij", sparse=True)
    sd = np.exp(log_sd)
    sigma = np.exp(log_sigma)
    logs = sum(stats.norm.logpdf(x, mean, np.sqrt(sd**2 + sigma**2 / 4)) for x in y.mean(axis=1))
    logs = logs - 15 * np.log(2 * np.pi * sigma**2) - 5 * np.log(4)
    logs = logs - 4 * y.var(axis=1).sum() / (2 * sigma**2)
    logs += stats.norm.logpdf(mean, 0, 1) + stats.norm.logpdf(log_sigma, 0, 0.5)
    logs += stats.invgamma.logpdf(sd**2, 2, scale=2 * 0.7**2) + np.log(2 * sd**2)
    exact = special.logsumexp(logs) + sum(np.log(x[1] - x[0]) for x in axes)
    weights = special.softmax(logs)

    table = pd.DataFrame({"y": y.ravel(), "person": np.arange(10).repeat(4)})
    prior = {"mean": 0, "mean_sd": {"Intercept": 1, "sigma": 0.5}, "sd": 0.7}
    model = jc.HierarchicalBayes(jc.Linear("y ~ 1"), prior=prior, samples=3000, draws=64)
    fit = model.fit(jc.Observations(table, person="person"))
    assert fit.log_marginal_density == pytest.approx(exact, abs=0.08)
    for name, values in {"Intercept": mean, "sd:Intercept": sd, "sigma": sigma}.items():
        posterior_mean = (weights * values).sum()
        deviation = np.sqrt((weights * (values - posterior_mean) ** 2).sum())
        assert abs(fit.params[name] - posterior_mean) < 4 * deviation / np.sqrt(fit.ess[name])
        assert fit.std_errors[name] == pytest.approx(deviation, rel=0.06)
    shrinkage = sd**2 / (sd**2 + sigma**2 / 4)
    shrunk = [(weights * (mean + shrinkage * (x - mean))).sum() for x in y.mean(axis=1)]
    np.testing.assert_allclose(fit.person_params["Intercept"], shrunk, atol=0.025)


def test_the_population_and_its_people_are_recovered():
    _, fit = fit_simulated_panel()
    assert fit.converged
    assert list(fit.params.index) == list(TRUTH)
    assert ((fit.params - pd.Series(TRUTH)) / fit.std_errors).abs().max() < 3
    assert fit.samples.shape == (3000, 7)
    np.testing.assert_allclose(fit.intervals(0.9).T, fit.samples.quantile([0.05, 0.95]), atol=0.01)
    assert fit.p_values["x1"] == 0 < fit.p_values["x2:z"]
    assert np.isnan(fit.p_values["sd:x1"])
    z_scores = (
        fit.person_params.sort_index() - simulate_panel()[1]
    ) / fit.person_deviations.sort_index()
    np.testing.assert_allclose(z_scores.std(), 1, atol=0.2)


def test_predictions_and_scores_are_those_of_the_mixed_model():
    data = fit_simulated_panel()[0]
    params = {name: x for name, x in TRUTH.items() if ":z" not in name}
    mixed = jc.Mixed(
        LOGIT, {"x1": "normal", "x2": "normal"}, correlated=True, draws=1024, method="sobol"
    )
    expected = mixed.with_params(params)
    actual = replace(MODEL, draws=256).with_params(TRUTH | {"x1:z": 0.0})
    earlier = data.where("round < 13")
    later = data.where("round >= 13")
    np.testing.assert_allclose(actual.score(data), expected.score(data), rtol=3e-3)
    probabilities = actual.predict(later, given=earlier)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-9)
    assert (probabilities - expected.predict(later, given=earlier)).abs().mean().max() < 0.004


def test_zero_spread_reduces_to_the_logit_with_interactions():
    data = fit_simulated_panel()[0]
    actual = MODEL.with_params(TRUTH | {"sd:x1": 0.0, "sd:x2": 0.0}).score(data)
    logit = jc.Logit("x1 + x2 + x1:z | 0").with_params({"x1": 0.8, "x2": -1.0, "x1:z": 0.6})
    np.testing.assert_allclose(actual.iloc[1:], logit.score(data).iloc[1:], rtol=1e-9)
    assert actual["loglik"] == pytest.approx(logit.score(data)["loglik"], rel=1e-9)


def test_conditioning_increases_hit_rates_and_block_size_has_no_effect(monkeypatch):
    data, fit = fit_simulated_panel()
    assert fit.hit_rate + 0.03 < fit.score(data, given=data)["hit_rate"] < fit.in_sample["hit_rate"]
    narrow_limits = {
        kind: replace(x, width_range=(8, 8), max_chunk_blocks=4)
        for kind, x in blocks.DEVICE_LIMITS.items()
    }
    monkeypatch.setattr(blocks, "DEVICE_LIMITS", narrow_limits)
    score = fit.score(data)
    np.testing.assert_allclose(score, pd.Series(fit.measures)[score.index], rtol=1e-9)


def test_short_chains_are_reported_and_frequencies_equal_repeated_rows():
    frame = simulate_panel()[0].query("round >= 8")
    twice = frame.assign(task=frame["task"] + 10**6)
    first = fit_unconverged(SHORT_CHAINS, build_panel(frame.assign(times=2), frequency="times"))
    second = fit_unconverged(SHORT_CHAINS, build_panel(pd.concat([frame, twice])))
    assert first.status == "not_converged"
    assert "have not converged" in first.summary()
    assert first.n == second.n
    np.testing.assert_allclose(first.params, second.params, atol=1e-4)
    other = fit_unconverged(SHORT_CHAINS, build_panel(pd.concat([frame, twice])), seed=1)
    assert (other.params - second.params).abs().max() > 0.01


def test_a_nonlinear_utility_with_a_signed_and_a_common_parameter_is_recovered():
    frame = choice_frame(80 * 20, "abc", per_person=20, seed=3)
    price = -np.exp(np.random.default_rng(4).normal(1, 0.5, 80))[frame["person"]]
    data = build_panel(with_choices(frame, price * (frame["x2"] / 3) ** 2 + frame["x1"]))
    base = jc.Logit({"*": "b.price * (x2/3)**b.power + b.x1*x1"})
    options = {"chains": 2, "warmup": 200, "samples": 1000, "draws": 32, "marginal": False}
    fit = jc.HierarchicalBayes(base, {"price": "negative_lognormal"}, **options).fit(data)
    truth = pd.Series({"price": 1.0, "power": 2.0, "x1": 1.0, "sd:price": 0.5})
    assert ((fit.params - truth) / fit.std_errors).abs().max(skipna=False) < 3
    assert (fit.person_params["price"] < 0).all()


def test_a_posterior_round_trips_and_renders(tmp_path):
    data, fit = fit_simulated_panel()
    fit.save(tmp_path / "fit.jaxchoice")
    loaded = jc.load(tmp_path / "fit.jaxchoice")
    assert loaded.summary() == fit.summary()
    assert loaded.predict(data).equals(fit.predict(data))
    assert loaded.samples.equals(fit.samples)
    assert "unstable" in loaded._repr_html_()


def test_the_export_for_arviz_has_each_chain():
    fit = fit_simulated_panel()[-1]
    posterior = fit.to_arviz()
    assert list(posterior.data_vars) == list(fit.free)
    assert posterior["sd:x1"].dims == ("chain", "draw")
    np.testing.assert_array_equal(posterior["sd:x1"][1], fit.samples.loc[1, "sd:x1"])


def test_a_holdout_refits_on_the_training_tasks_alone():
    data = fit_simulated_panel()[0]
    table = jc.holdout({"logit": LOGIT, "bayes": MODEL}, data, test="round >= 13").table
    row = table.set_index(["model", "sample"]).loc["bayes", "test"]
    earlier = data.where("round < 13")
    later = data.where("round >= 13")
    fit = replace(MODEL, marginal=False).fit(earlier)
    assert row["status"] == "converged"
    assert row["hit_rate"] == pytest.approx(fit.score(later)["hit_rate"], abs=2e-3)
    given = fit.score(later, given=earlier)["hit_rate"]
    assert row["conditional_hit_rate"] == pytest.approx(given, abs=2e-3)
    assert given > table.query("model == 'logit'")["hit_rate"].max() + 0.03


def test_runs_from_the_command_line(tmp_path, capsys):
    from jaxchoice.cli import main

    simulate_panel()[0].to_csv(path := tmp_path / "panel.csv", index=False)
    options = "--task task --alternative alt --choice choice --person person --json"
    options += " --model logit,hierarchical-bayes --covariates z --random x1,x2"
    options += " --chains 2 --warmup 200 --samples 1500 --draws 64"
    main(["fit", str(path), "--utility", "x1 + x2 | 0", *options.split()])
    assert json.loads(capsys.readouterr().out)["params"] == pytest.approx(
        fit_simulated_panel()[1].params.to_dict(), abs=0.03
    )


def test_operations_that_need_an_optimum_raise():
    data, fit = fit_simulated_panel()
    for call in (
        lambda: MODEL.fit(data, objective="hit_rate"),
        lambda: MODEL.fit(data, covariance="robust"),
        lambda: jc.bootstrap(MODEL, data, replications=2),
        lambda: jc.holdout(MODEL, data, objective="hit_rate"),
        lambda: jc.fit_or_hit(MODEL, data),
        lambda: jc.LatentClass(MODEL, 2).fit(data),
    ):
        with pytest.raises(jc.ChoiceError, match="optimises nothing"):
            call()
    with pytest.raises(jc.ChoiceError, match="posterior"):
        _ = fit.criteria


@pytest.mark.parametrize(
    ("settings", "sample", "message"),
    [
        ({"random": ["x11"]}, {}, "names 'x11', which is not a parameter. Did you mean 'x1'"),
        ({"random": {"x1": "uniform"}}, {}, "is not known"),
        ({"random": []}, {}, "must list parameters"),
        ({"random": ["x1"], "fixed": {"x1": 1}}, {}, "both `fixed` and `random`"),
        ({"random": {"x1": "lognormal"}, "bounds": {"x1": (None, 0)}}, {}, "rule out"),
        ({"prior": {"mean_s": 1}}, {}, "Did you mean 'mean_sd'"),
        ({"prior": {"sd": {"x1": 0}}}, {}, "positive number"),
        ({"prior": {"df": 1}}, {}, "to be proper"),
        ({"covariates": "x1"}, {}, "varies"),
        ({"covariates": "z + I(2*z)"}, {}, "combination of the others"),
        ({"model": jc.Logit("x1 + z | 0")}, {}, "not identified"),
        ({}, {"weight": "w"}, "cannot honour `weight`"),
        ({}, {"cluster": "town"}, "cannot honour"),
        ({}, {"person": None}, "Build the data with `person`"),
    ],
)
def test_invalid_arguments_raise(settings, sample, message):
    frame = simulate_panel()[0].assign(
        w=lambda f: 1 + f["person"] % 2, town=lambda f: f["person"] // 6
    )
    data = long_data(frame, **({"person": "person"} | sample))
    with pytest.raises(jc.ChoiceError, match=message):
        replace(MODEL, **({"covariates": None} | settings)).fit(data)
