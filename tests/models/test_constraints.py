"""Linear constraints: against a reference, against SciPy, and through studies and wrappers."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import LinearConstraint, minimize

import jaxchoice as jc
from jaxchoice.backend.objective import create_likelihood_objective
from jaxchoice.cli import main
from jaxchoice.models.penalties import compute_term_scales
from tests.support import travel_data, travel_frame

UTILITY = "vcost + wait | 1 | travel"
DEFINE = {"vcost": "invc/100", "wait": "ttme/60", "travel": "invt/60"}
CONSTRAINTS = [
    "b.`travel:train` = b.`travel:bus`",
    "b.wait >= 5*b.`travel:car`",
    "b.`travel:air` <= b.`travel:train`",
    "b.vcost <= 0",
]
MODEL = jc.Logit(UTILITY, base="car", define=DEFINE, constraints=CONSTRAINTS)
# From SciPy's SLSQP, and R survival's clogit in the null space of the active constraints.
EXPECTED = pd.DataFrame(
    {
        "asc:air": (4.281840988, 0.822512183, 1.085329608),
        "asc:train": (2.296954027, 0.497158735, 0.433222622),
        "asc:bus": (1.501665206, 0.534657061, 0.472407434),
        "vcost": (-1.886499952, 0.680545901, 0.774171750),
        "wait": (-3.119143305, 0.313044541, 0.480739499),
        "travel:air": (-2.752849230, 0.392163872, 0.649506309),
        "travel:train": (-0.564387490, 0.066040061, 0.084117894),
        "travel:bus": (-0.564387490, 0.066040061, 0.084117894),
        "travel:car": (-0.623828661, 0.062608908, 0.096147900),
    },
    index=["estimate", "hessian", "robust"],
).T


@cache
def fit_reference(covariance="hessian"):
    return MODEL.fit(travel_data(), covariance=covariance)


def assert_feasible(params):
    noise = 1e-9 * np.max(np.abs(np.asarray(params)))
    assert np.all(abs(params["travel:train"] - params["travel:bus"]) <= noise)
    assert np.all(params["wait"] >= 5 * params["travel:car"] - noise)
    assert np.all(params["travel:air"] <= params["travel:train"] + noise)
    assert np.all(params["vcost"] <= 0)


@pytest.mark.parametrize("covariance", ["hessian", "robust"])
def test_estimates_and_conditional_errors_match_the_reference(covariance):
    fit = fit_reference(covariance)
    assert fit.converged
    assert fit.loglik == pytest.approx(-199.194702527, abs=1e-7)
    np.testing.assert_allclose(fit.params[EXPECTED.index], EXPECTED["estimate"], rtol=1e-6)
    np.testing.assert_allclose(fit.std_errors[EXPECTED.index], EXPECTED[covariance], rtol=1e-5)


def test_summary_lists_the_active_set_and_survives_saving(tmp_path):
    fit = fit_reference()
    assert fit.constraints["active"].tolist() == [True, True, False, False]
    expected = [5.460230819, -9.095584427, 0, 0]
    np.testing.assert_allclose(fit.constraints["multiplier"], expected, rtol=1e-5)
    assert fit.k == 8
    assert "conditional on the active constraints" in " ".join(str(fit.summary()).split())
    fit.save(tmp_path / "fit.jaxchoice")
    loaded = jc.load(tmp_path / "fit.jaxchoice")
    assert loaded.summary() == fit.summary()
    assert loaded.model.constraints == CONSTRAINTS
    with pytest.raises(jc.ChoiceError, match="no standard error"):
        jc.wald_test(fit, CONSTRAINTS[0])


@pytest.mark.parametrize("seed", range(12))
def test_random_polytopes_and_lassos_match_slsqp(seed):
    """Up to 20 inequalities on 9 parameters; in even seeds all are active at the origin."""
    rng = np.random.default_rng(seed)
    names = fit_reference().params.index
    size = len(names)
    matrix = rng.integers(-2, 3, (rng.integers(3, 21), size)) * (rng.random(size) < 0.8)
    interior = rng.normal(size=size)
    matrix = matrix[np.count_nonzero(matrix, axis=1) > 1]
    matrix = matrix * np.sign(matrix @ interior)[:, None]
    limits = (seed % 2) * (matrix @ interior - rng.random(len(matrix)))
    equality_count = seed % 2 + (seed % 4 == 1)
    limits[:equality_count] = (matrix @ interior)[:equality_count]
    texts = [
        " + ".join(f"({w})*b.`{name}`" for w, name in zip(row, names, strict=True))
        + f" {'=' if index < equality_count else '>='} {limit:.17g}"
        for index, (row, limit) in enumerate(zip(matrix, limits, strict=True))
    ]
    penalty = jc.Lasso(0.03) if seed % 3 else None
    fit = replace(MODEL, constraints=texts).fit(travel_data(), penalty=penalty)
    problem = replace(MODEL, constraints=None).bind(travel_data()).problem
    objective = create_likelihood_objective(problem)
    l1 = 0.03 * 210 * compute_term_scales(objective)[1][0] * (penalty is not None)

    def compute_loss(parts):
        value, gradient, _ = objective.evaluate((parts[:size] - parts[size:])[None], "exact")
        return (np.tile(l1, 2) @ parts - value[0]) / 210, np.r_[
            l1 - gradient[0], l1 + gradient[0]
        ] / 210

    split = np.hstack([matrix, -matrix])
    constraints = [
        LinearConstraint(row, limit, limit if index < equality_count else np.inf)
        for index, (row, limit) in enumerate(zip(split, limits, strict=True))
    ]
    expected = minimize(
        compute_loss,
        np.r_[interior.clip(0), (-interior).clip(0)],
        jac=True,
        method="SLSQP",
        bounds=[(0, None)] * 2 * size,
        constraints=constraints,
        options={"ftol": 1e-13, "maxiter": 500},
    )
    assert fit.converged
    assert (matrix @ fit.params - limits).min() > -1e-9
    assert l1 @ fit.params.abs() - fit.loglik == pytest.approx(210 * expected.fun, abs=1e-5)


def test_an_equality_is_the_model_with_one_coefficient():
    frame = travel_frame().assign(party=lambda x: x["individual"] % 20)
    data = travel_data(frame, cluster="party")
    fit = jc.Logit("invt + ttme + gc", constraints="b.invt = b.ttme").fit(data)
    expected = jc.Logit("total + gc", define={"total": "invt + ttme"}).fit(data)
    assert fit.criteria["bic"] == pytest.approx(expected.criteria["bic"])
    assert fit.params["ttme"] == pytest.approx(expected.params["total"])
    assert fit.std_errors["invt"] == pytest.approx(expected.std_errors["total"])
    assert jc.lr_test(fit, jc.Logit("invt + ttme + gc").fit(data)).df == 1


def test_an_equality_identifies_collinear_terms_in_any_units():
    define = {"tiny": "gc/1e6"}
    model = jc.Logit("gc + tiny + ttme", define=define, constraints=["b.tiny = 1e6*b.gc"])
    fit = model.fit(travel_data())
    expected = jc.Logit("gc + ttme").fit(travel_data())
    assert fit.params["gc"] == pytest.approx(expected.params["gc"] / 2)
    assert fit.std_errors["gc"] == pytest.approx(expected.std_errors["gc"] / 2)


def test_parameters_that_the_active_set_determines_have_no_error():
    fit = replace(MODEL, constraints=["0 <= b.vcost <= b.wait", "b.`travel:air` = -2"]).fit(
        travel_data()
    )
    assert fit.params[["vcost", "wait", "travel:air"]].tolist() == pytest.approx([0, 0, -2])
    assert fit.std_errors.isna().sum() == 3


def test_every_objective_and_replication_is_feasible():
    data = travel_data()
    for options in ({"objective": "hit_rate"}, {"penalty": jc.Ridge(0.01)}):
        assert_feasible(MODEL.fit(data, **options).params)
    assert MODEL.fit(data, objective=jc.Blend(0.9)).hit_rate > fit_reference().hit_rate
    bootstrap = jc.bootstrap(MODEL, data, replications=8)
    assert (bootstrap.status == "converged").all()
    assert_feasible(bootstrap.params)
    np.testing.assert_array_less(0, bootstrap.params.std())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"constraints": ["b.wait <= 0", "b.vcost >= b.wait + 1", "b.vcost = b.wait"]},
            "satisfy 'b.vcost >= b.wait . 1' and 'b.vcost = b.wait'\\.",
        ),
        (
            {
                "constraints": ["b.wait >= b.vcost"],
                "fixed": {"vcost": 1},
                "bounds": {"wait": (None, 0)},
            },
            "'b.wait >= b.vcost' and 'vcost' fixed at 1 and the bounds of 'wait'",
        ),
        ({"constraints": ["b.wait = 1", "b.wait = 2"]}, "'b.wait = 1' and 'b.wait = 2'"),
        ({"constraints": ["b.wait / b.vcost = 2"]}, "not linear"),
        ({"constraints": ["b.wait < 0"]}, "=, <= or >="),
        ({"constraints": ["b.wiat = 0"]}, "'wiat', which is not a parameter"),
        ({"constraints": ["b.asc = b.travel"]}, "different numbers"),
        ({"constraints": {"wait": 0}}, "list of text"),
    ],
)
def test_invalid_constraints_are_refused_by_name(options, message):
    with pytest.raises(jc.ChoiceError, match=message):
        replace(MODEL, **options).fit(travel_data())


def test_given_values_must_satisfy_the_constraints():
    with pytest.raises(jc.ChoiceError, match="violate the constraint"):
        MODEL.with_params(fit_reference().params.to_dict() | {"travel:bus": 0.0})


def test_a_wrapped_models_constraint_holds_in_each_class():
    model = jc.Logit("gc + ttme | 0", constraints=["b.gc = b.ttme"])
    problem = jc.LatentClass(model, classes=2).bind(travel_data()).problem
    assert [sorted(x.weights) for x in problem.constraints] == [
        ["gc:class1", "ttme:class1"],
        ["gc:class2", "ttme:class2"],
    ]
    with pytest.raises(jc.ChoiceError, match="cannot hold for every person"):
        jc.Mixed(model, random={"gc": "normal"}).fit(travel_data())
    with pytest.raises(jc.ChoiceError, match="cannot apply constraints that link"):
        jc.HierarchicalBayes(model).fit(travel_data(person="individual"))


def test_command_line_takes_repeated_constraints(tmp_path, capsys):
    travel_frame().to_csv(tmp_path / "travel.csv", index=False)
    arguments = [
        "--task",
        "individual",
        "--alternative",
        "mode",
        "--choice",
        "choice",
        "--utility",
        "gc+ttme",
    ]
    constraints = ["--constraints", "b.gc = b.ttme", "--constraints", "b.gc <= 0"]
    main(["fit", str(tmp_path / "travel.csv"), *arguments, *constraints])
    assert "b.gc = b.ttme" in capsys.readouterr().out
