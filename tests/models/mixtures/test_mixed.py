"""Mixed models, against xlogit and against their likelihood written out in NumPy."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

import jaxchoice as jc
from jaxchoice.backend.objective import create_likelihood_objective
from jaxchoice.models.mixtures import draws
from jaxchoice.models.mixtures.distributions import DISTRIBUTIONS
from tests.family_cases.mixtures import BASE, MIXED, electricity, panel_data, simulate_mixed
from tests.support import assert_matches, long_data

NORMAL_DRAWS = np.random.default_rng(5).normal(size=(7, 2))
"""Draws shared by all people."""


@cache
def build_unbalanced_panel():
    """Return twenty people with 1 to 6 tasks each."""
    frame = simulate_mixed(120, 3)
    return frame[frame["task"] % 6 <= frame["person"] % 6].reset_index(drop=True)


def compute_chosen_probabilities(frame, x1, x2):
    """Return the logit's probability of each choice, as tasks by draws."""
    exponentials = pd.DataFrame(
        np.exp(np.outer(frame["x1"], x1) + np.outer(frame["x2"], x2)), frame.index
    )
    shares = exponentials / exponentials.groupby(frame["task"]).transform("sum")
    return shares.set_index([frame["person"], frame["task"]])[frame["choice"].to_numpy() == 1]


def assert_scores(score, chosen):
    expected = np.log(chosen.groupby("person").prod().mean(axis=1)).sum()
    assert score["loglik"] == pytest.approx(expected, rel=1e-12)
    assert score["hit_rate"] == pytest.approx(chosen.to_numpy().mean(), rel=1e-12)


def test_electricity_matches_xlogit_on_the_same_halton_draws():
    data, base = electricity()
    random = dict.fromkeys(["pf", "cl", "loc", "wk", "tod", "seas"], "normal")
    fit = jc.Mixed(base, random, draws=2000, method="halton").fit(data)
    expected = {  # xlogit 0.2.7, with errors from an analytic Hessian on the same draws.
        "pf": (-1.00383939, 0.03887938),
        "cl": (-0.22932817, 0.02550304),
        "loc": (2.36076034, 0.13391584),
        "wk": (1.64830041, 0.09719446),
        "tod": (-9.69081540, 0.34666185),
        "seas": (-9.76494042, 0.32971491),
        "sd:pf": (0.21906433, 0.02049137),
        "sd:cl": (0.40988760, 0.02491109),
        "sd:loc": (1.87668319, 0.12596604),
        "sd:wk": (1.24576665, 0.09599534),
        "sd:tod": (2.38927219, 0.20250280),
        "sd:seas": (1.47525332, 0.21585859),
    }
    assert_matches(fit, -3883.54220214, expected)
    # Twelve refits with other draws had log-likelihoods with a deviation of 2.96.
    assert 2 < fit.facts["loglik_simulation_error"] < 4.5
    assert fit.person_params.shape == (361, 6)
    # The first person's posterior, from the draws that the method is documented to use.
    normal = stats.norm.ppf(stats.qmc.Halton(6, scramble=False).random(2100)[100:])
    coefficients = fit.params.to_numpy()[:6] + fit.params.to_numpy()[6:] * normal
    tasks = data.frame.query("id == 1")
    design = np.stack([tasks.filter(regex=rf"^{name}\d") for name in random], axis=-1)
    weights = softmax(design @ coefficients.T, axis=1)[range(len(tasks)), tasks["choice"] - 1].prod(
        axis=0
    )
    np.testing.assert_allclose(fit.person_params.loc[1], weights @ coefficients / weights.sum())


def test_correlated_lognormal_and_willingness_to_pay():
    random = {"x1": "normal", "x2": "negative_lognormal"}
    model = jc.Mixed(BASE, random, correlated=True, draws=NORMAL_DRAWS, wtp="x2")
    params = {"x1": 1.2, "x2": -0.5, "sd:x1": 0.9, "sd:x2": 0.4, "corr:x2:x1": 0.6}
    price = -np.exp(-0.5 + 0.4 * (0.6 * NORMAL_DRAWS[:, 0] + 0.8 * NORMAL_DRAWS[:, 1]))
    chosen = compute_chosen_probabilities(
        build_unbalanced_panel(), -price * (1.2 + 0.9 * NORMAL_DRAWS[:, 0]), price
    )
    assert_scores(model.with_params(params).score(panel_data(build_unbalanced_panel())), chosen)


def test_a_random_nonlinear_parameter_in_a_weighted_cross_section():
    base = jc.Logit({"*": "-b.scale * (x2 - b.worth * x1)"})
    model = jc.Mixed(base, {"worth": "triangular", "scale": "censored_normal"}, draws=NORMAL_DRAWS)
    params = {"worth": 1.0, "scale": 0.3, "sd:worth": 2.0, "sd:scale": 0.5}
    worth = stats.triang(0.5, -1, 4).ppf(stats.norm.cdf(NORMAL_DRAWS[:, 0]))
    scale = np.maximum(0.3 + 0.5 * NORMAL_DRAWS[:, 1], 0)
    frame = build_unbalanced_panel().assign(times=1 + build_unbalanced_panel()["task"] % 2)
    chosen = compute_chosen_probabilities(frame, scale * worth, -scale).mean(axis=1)
    score = model.with_params(params).score(long_data(frame, frequency="times"))
    times = 1 + chosen.index.get_level_values("task") % 2
    assert score["loglik"] == pytest.approx((times * np.log(chosen)).sum(), rel=1e-12)


def test_weights_apply_by_person_and_given_conditions_on_other_tasks_only():
    frame = build_unbalanced_panel()
    fit = jc.Mixed(BASE, {"x1": "normal"}, draws=NORMAL_DRAWS[:, :1]).with_params(MIXED)
    chosen = compute_chosen_probabilities(frame, 0.8 + NORMAL_DRAWS[:, 0], np.full(7, -0.6))
    weighted = panel_data(frame.assign(w=1 + frame["person"] % 3), weight="w")
    weights = pd.Series(weighted.sample.normalized_weights, chosen.index).groupby("person").first()
    expected = weights @ np.log(chosen.groupby("person").prod().mean(axis=1))
    assert fit.score(weighted)["loglik"] == pytest.approx(expected, rel=1e-12)

    def compute_hit_rate(tasks, evidence):
        return ((tasks * evidence).sum(axis=1) / evidence.sum(axis=1)).mean()

    data = panel_data(frame)
    other_task_likelihoods = chosen.groupby("person").transform("prod") / chosen
    assert fit.score(data, given=data)["hit_rate"] == pytest.approx(
        compute_hit_rate(chosen, other_task_likelihoods)
    )
    # Someone who has no earlier task is predicted from the population.
    is_given = (chosen.index.get_level_values("task") % 6 == 1)[:, None]
    evidence = chosen.where(np.broadcast_to(is_given, chosen.shape), 1.0)
    evidence = evidence.groupby("person").transform("prod")[~is_given[:, 0]]
    later, earlier = (panel_data(frame[(frame["task"] % 6 == 1) == x]) for x in (False, True))
    score = fit.score(later, given=earlier)
    assert score["hit_rate"] == pytest.approx(compute_hit_rate(chosen[~is_given[:, 0]], evidence))
    joint = chosen.groupby("person").prod().mean(axis=1)
    first = evidence.groupby("person").first().mean(axis=1)
    assert score["loglik"] == pytest.approx(np.log(joint / first).sum())


def test_a_scenario_of_the_given_tasks_is_not_conditioned_on_their_own_choices():
    fit = jc.Mixed(BASE, {"x1": "normal"}, draws=NORMAL_DRAWS[:, :1]).with_params(MIXED)
    data = panel_data(build_unbalanced_panel())
    expected = fit.predict(data, given=data)
    for scenario in (data.assign(x2="x2 * (1 + 1e-9)"), panel_data(build_unbalanced_panel())):
        np.testing.assert_allclose(fit.predict(scenario, given=data), expected, atol=1e-8)
    # A separate table with the same ids and other attributes may hold new tasks or a scenario.
    with pytest.raises(jc.ChoiceError, match="new task or a scenario"):
        fit.predict(
            panel_data(build_unbalanced_panel().assign(x2=build_unbalanced_panel()["x2"] + 1)),
            given=data,
        )


def test_order_identifies_the_tasks_of_separate_wide_tables():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(40, 4)), columns=["x1a", "x1b", "x2a", "x2b"])
    frame = frame.assign(id=np.arange(40) // 4, t=np.arange(40) % 4, y=rng.choice(["a", "b"], 40))

    def read_wide(table):
        attributes = {"x1": "x1{}", "x2": "x2{}"}
        table = table.reset_index(drop=True)
        return jc.ChoiceData.from_wide(
            table, choice="y", attributes=attributes, person="id", order="t"
        )

    fit = jc.Mixed(BASE, {"x1": "normal"}, draws=NORMAL_DRAWS[:, :1]).with_params(MIXED)
    data = read_wide(frame)
    for condition in ("t >= 2", "t >= 1"):  # The second shares the tasks with t = 1.
        expected = fit.predict(data.where(condition), given=data.where("t < 2"))
        given = read_wide(frame.query("t < 2"))
        actual = fit.predict(read_wide(frame.query(condition)), given=given)
        np.testing.assert_allclose(actual, expected, rtol=1e-12)
    with pytest.raises(jc.ChoiceError, match="new task or a scenario"):
        fit.predict(read_wide(frame.query("t == 1").assign(x1a=0.0)), given=given)


@pytest.mark.parametrize("method", draws.GENERATORS)
def test_draws_depend_on_the_person_id_and_are_balanced(method):
    model = jc.Mixed(BASE, {"x1": "normal", "x2": "uniform"}, draws=256, method=method)

    def get_draws_by_person(frame, state=None):
        bound_model = model.bind(panel_data(frame), state)
        coefficients = bound_model.problem.constants["draws"][
            bound_model.problem.arrays["draw_set"]
        ]
        return dict(zip(frame["person"].unique(), coefficients, strict=True)), bound_model.state

    expected, state = get_draws_by_person(build_unbalanced_panel())
    shuffled, _ = get_draws_by_person(build_unbalanced_panel().sample(frac=1, random_state=0))
    subset, _ = get_draws_by_person(build_unbalanced_panel().query("person > 15"), state)
    for other in (shuffled, subset):
        assert all(
            np.array_equal(expected[person], coefficients) for person, coefficients in other.items()
        )
    assert not np.array_equal(expected[0], expected[1])
    np.testing.assert_allclose(expected[3].mean(axis=1), 0, atol=0.03)
    np.testing.assert_allclose(expected[3].std(axis=1), [1, 3**-0.5], atol=0.03)


def test_the_pool_does_not_grow_with_people(monkeypatch):
    monkeypatch.setattr(draws, "MAX_POOL_SIZE", 1000)
    problem = (
        jc.Mixed(BASE, {"x1": "normal"}, draws=100, method="sobol")
        .bind(panel_data(build_unbalanced_panel()))
        .problem
    )
    assert problem.constants["draws"].shape == (10, 1, 100)
    assert len(set(problem.arrays["draw_set"])) > 5


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_reported_moments_are_those_of_the_distribution(name):
    distribution = DISTRIBUTIONS[name]
    latent = 0.3 + 0.7 * distribution.compute_quantile(
        (np.arange(200_000) + 0.5) / 200_000, stats.norm.ppf
    )
    links = {"identity": latent, "exp": np.exp(latent), "censor": latent.clip(0)}
    values = distribution.sign * links[distribution.link]
    expected = values.mean(), values.std(), np.median(values), (values > 0).mean()
    np.testing.assert_allclose(distribution.compute_moments(0.3, 0.7), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"random": {"x3": "normal"}}, "`random` names 'x3', which is not a parameter"),
        ({"random": {"x1": "lognorm"}}, "Did you mean 'lognormal'"),
        ({"random": "x1"}, "distributions by name"),
        ({"correlated": True}, "two or more"),
        ({"random": {"x1": "uniform", "x2": "normal"}, "correlated": ["x1", "x2"]}, "names 'x1'"),
        ({"draws": 10**9}, "limit on `draws`"),
        ({"draws": NORMAL_DRAWS}, "has 1 random coefficient"),
        ({"draws": np.stack([NORMAL_DRAWS[:, :1]] * 3)}, "for 3 people, and the data has 20"),
        ({"draws": abs(NORMAL_DRAWS[:, :1])}, "standard normal"),
        ({"wtp": "cost"}, "`wtp` names 'cost'"),
        ({"model": jc.Logit("x1 | 0", bounds={"x1": (0, 1)})}, "its distribution does not"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises(jc.ChoiceError, match=message):
        jc.Mixed(**{"model": BASE, "random": {"x1": "normal"}} | options).fit(
            panel_data(build_unbalanced_panel())
        )


def test_invalid_data_and_values_raise():
    model = jc.Mixed(BASE, {"x1": "normal"}, draws=8)
    data = panel_data(build_unbalanced_panel())
    with pytest.raises(jc.ChoiceError, match="weight varies within a person"):
        model.fit(
            panel_data(
                build_unbalanced_panel().assign(w=1 + build_unbalanced_panel()["task"]), weight="w"
            )
        )
    with pytest.raises(jc.ChoiceError, match="build both data sets with `person`"):
        model.with_params(MIXED).predict(data, given=long_data(build_unbalanced_panel()))
    with pytest.raises(jc.ChoiceError, match="'sd:x1' is -1, outside its bounds"):
        model.with_params(MIXED | {"sd:x1": -1}).predict(data)


def test_one_long_panel_is_evaluated_apart_from_the_others():
    frame = simulate_mixed(240, 4)
    frame["person"] = frame["person"].mask(frame["person"].between(10, 25), 10)
    fit = jc.Mixed(BASE, {"x1": "normal"}, draws=NORMAL_DRAWS[:, :1]).with_params(MIXED)
    data = panel_data(frame)
    chunks = create_likelihood_objective(fit.bind(data)[0].problem).batch.blocks.chunks
    assert sum(chunk.unit_count * chunk.arrays["task_count"].shape[1] for chunk in chunks) == 240
    chosen = compute_chosen_probabilities(frame, 0.8 + NORMAL_DRAWS[:, 0], np.full(7, -0.6))
    assert_scores(fit.score(data), chosen)
    probabilities = fit.predict(data).to_numpy()
    choices = frame.loc[frame["choice"] == 1, "alt"].map("abc".index)
    np.testing.assert_allclose(probabilities[range(240), choices], chosen.mean(axis=1))
