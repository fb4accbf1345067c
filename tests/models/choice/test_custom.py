"""A user's own function, and optax optimisers, against the built-in logit."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxchoice as jc
from tests.support import assert_same_fit, choice_frame, long_data, travel_data, with_choices

FRAME = choice_frame(1000, "abc")
FRAME = with_choices(FRAME, 2 * np.cos(2 * FRAME["x1"]) - np.log(FRAME["x2"]))
DATA = long_data(FRAME)
TRAVEL = jc.Logit("invc + invt + ttme")


def compute_log_utility(params, x):
    return params["x1"] * x["x1"] + params["log(x2)"] * jnp.log(x["x2"])


def compute_log_probabilities(params, x):
    return jax.nn.log_softmax(compute_log_utility(params, x) + x["utility"], where=x["available"])


def compute_network_utility(params, x):
    hidden = jnp.tanh(jnp.stack([x["x1"], x["x2"]], axis=1) @ params[0]["w"] + params[0]["b"])
    return hidden @ params[1]


def create_network_model():
    rng = np.random.default_rng(0)
    params = [{"w": rng.normal(size=(2, 8)), "b": rng.normal(size=8)}, np.zeros(8)]
    return jc.Custom(compute_network_utility, params, ["x1", "x2"], generic=True)


@pytest.mark.parametrize(
    ("function", "returns"),
    [(compute_log_utility, "utility"), (compute_log_probabilities, "log_probability")],
)
def test_a_custom_logit_equals_the_builtin_logit(function, returns):
    start = {"x1": 0, "log(x2)": 0}
    model = jc.Custom(function, start, ["x1", "x2"], returns=returns, utility="0 | z")
    fit = model.fit(DATA)
    expected = jc.Logit("x1 + log(x2) | z").fit(DATA)
    assert_same_fit(fit, expected, 1e-6)
    np.testing.assert_allclose(fit.predict(DATA), expected.predict(DATA), atol=1e-8)


def test_parameters_are_named_by_pytree_path():
    model = create_network_model()
    values = model.named(model.params)
    assert values["0.w[1,2]"] == model.params[0]["w"][1, 2]
    jax.tree.map(np.testing.assert_array_equal, model.pytree(values), model.params)
    bound_model = jc.Custom(
        compute_network_utility, model.params, model.columns, fixed={"0": 0.5}
    ).bind(DATA)
    assert [x.name for x in bound_model.problem.free_parameters] == [f"1[{k}]" for k in range(8)]


def test_a_minibatch_network_fits_the_curve_without_standard_errors():
    solver = jc.Minibatch(optax.adam(0.03), size=128, epochs=40)
    with pytest.warns(jc.ChoiceWarning):
        fit, same_seed, other_seed = (
            create_network_model().fit(DATA, solver=solver, seed=k) for k in (0, 0, 1)
        )
    truth = jc.Logit("x1 | 0").with_params({"x1": 1.0})
    true_score = truth.score(
        long_data(FRAME.assign(x1=2 * np.cos(2 * FRAME["x1"]) - np.log(FRAME["x2"])))
    )
    assert fit.loglik > true_score["loglik"] - 25
    assert fit.status == "not_converged"
    assert fit.std_errors.isna().all()
    assert fit.params.equals(same_seed.params)
    assert not fit.params.equals(other_seed.params)


@pytest.mark.parametrize(
    "solver",
    [optax.adam(0.1), optax.lbfgs(), jc.Minibatch(optax.sgd(0.1), size=64, epochs=2, polish=True)],
    ids=["adam", "lbfgs", "polished"],
)
def test_an_optimizer_matches_newton(solver):
    data = travel_data(weight="psize")
    fit = TRAVEL.fit(data, solver=solver)
    assert fit.converged
    assert_same_fit(fit, TRAVEL.fit(data), 1e-6)


def test_an_optimizer_respects_constraints_and_blends():
    model = jc.Logit(TRAVEL.utility, bounds={"invc": (-0.005, None)}, fixed={"ttme": -0.1})
    for objective in ("likelihood", jc.Blend(0.3)):
        fit = model.fit(travel_data(), objective, solver=optax.adam(0.1))
        assert fit.params["invc"] == -0.005
        np.testing.assert_allclose(fit.params, model.fit(travel_data(), objective).params, 1e-4)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda p, x: p * x["x3"], {}, r"x\['x3'\], which is not in `columns`"),
        (lambda p, x: p * x["x1"].sum(), {}, r"shape \(3,\), and not \(\)"),
        (lambda p, x: p * x["x1"], {"returns": "log_probability"}, "probabilities sum to"),
        (lambda p, x: p * x["x1"], {"params": {"act": jnp.tanh}}, "finite numbers"),
        (lambda p, x: p * x["x1"], {"params": np.zeros(6000)}, "the limit is 5,000"),
        (lambda p, x: p * x["x1"], {"columns": "x1"}, "a list of names"),
        (lambda p, x: p * x["x1"], {"columns": ["log(x1)"]}, "not a finite number"),
    ],
)
def test_bad_functions_are_refused(function, options, message):
    with pytest.raises(jc.ChoiceError, match=message):
        jc.Custom(function, **{"params": 1.0, "columns": ["x1"]} | options).bind(DATA)


def test_bad_solvers_are_refused():
    with pytest.raises(jc.ChoiceError, match="optax optimiser"):
        TRAVEL.fit(travel_data(), solver="adam")
    with pytest.raises(jc.ChoiceError, match="size must be"):
        jc.Minibatch(optax.adam(0.1), size=0)
