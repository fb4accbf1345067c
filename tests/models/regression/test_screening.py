"""Screening rules, against enumeration and against a fit with every level's parameter."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import jaxchoice as jc
from tests.family_cases.screening import (
    BY_LEVEL,
    FORMULA,
    PROBABILITIES,
    compute_identified_params,
    simulate_profiles,
)

FRAME = simulate_profiles(1, 2000, 0)
SIZES = dict(zip("abcdef", (3, 2, 2, 2, 2, 4), strict=True))
BATTERY = jc.Disjunctive("y ~ " + " + ".join(SIZES))


def enumerate_pass_probabilities(frame, probabilities, at_least):
    level_values = np.array([np.take(values, frame[x]) for x, values in probabilities.items()])
    patterns = [x for x in product((0, 1), repeat=len(level_values)) if sum(x) >= at_least]
    return sum(
        np.where(np.array(x)[:, None], level_values, 1 - level_values).prod(axis=0)
        for x in patterns
    )


@pytest.mark.parametrize(
    ("model", "params", "at_least"),
    [
        (jc.Disjunctive(FORMULA), compute_identified_params(1), 1),
        (jc.SubsetConjunctive(FORMULA, at_least=2), BY_LEVEL, 2),
        (jc.SubsetConjunctive(FORMULA, at_least=3), compute_identified_params(-1), 3),
        (jc.Conjunctive(FORMULA), compute_identified_params(-1), 3),
    ],
)
def test_probabilities_match_enumeration(model, params, at_least):
    passing = model.with_params(params).predict(FRAME)[True]
    np.testing.assert_allclose(
        passing, enumerate_pass_probabilities(FRAME, PROBABILITIES, at_least), atol=1e-12
    )


@pytest.mark.parametrize("never", [0.0, 0.6])
def test_ten_parameters_reach_the_optimum_of_all_fifteen(never):
    """On 32 of the 192 profiles. Where levels are `never` acceptable, the bound holds."""
    rng = np.random.default_rng(5)
    profiles = pd.DataFrame(product(*map(range, SIZES.values())), columns=list(SIZES))
    frame = profiles.iloc[np.resize(rng.choice(192, 32, replace=False), 2000)]
    truth = {x: rng.uniform(0, 0.5, n) * (rng.random(n) > never) for x, n in SIZES.items()}
    passed = rng.random(2000) < enumerate_pass_probabilities(frame, truth, 1)
    level_values = np.hstack([np.eye(n)[frame[x]] for x, n in SIZES.items()])

    def compute_loss(hazards):
        total = level_values @ hazards
        slopes = np.where(passed, np.exp(-total) / np.expm1(-total), 1)
        return -np.where(passed, np.log(-np.expm1(-total)), -total).sum(), slopes @ level_values

    settings = {"jac": True, "bounds": [(1e-10, None)] * 15, "method": "SLSQP", "tol": 1e-13}
    reference = minimize(compute_loss, np.full(15, 0.2), **settings)
    fit = BATTERY.fit(frame.assign(y=passed))
    assert (fit.k, fit.status) == (10, "converged")
    assert fit.parameters["held"].any() == bool(never)
    assert fit.loglik == pytest.approx(-reference.fun, abs=1e-3 if never else 1e-7)
    probabilities = {x: fit.acceptance.loc[x, "probability"].to_numpy() for x in SIZES}
    assert np.ptp([values.min() for values in probabilities.values()]) < 2e-5
    passing = fit.predict(profiles)[True]
    np.testing.assert_allclose(
        passing, enumerate_pass_probabilities(profiles, probabilities, 1), atol=1e-10
    )


def test_the_conjunctive_rule_mirrors_the_disjunctive():
    any_level = jc.Disjunctive(FORMULA).fit(FRAME)
    every_level = jc.Conjunctive("not y ~ a + b + c").fit(FRAME)
    np.testing.assert_allclose(every_level.params, -any_level.params, atol=1e-7)
    np.testing.assert_allclose(every_level.acceptance, 1 - any_level.acceptance, atol=1e-7)


def test_acceptance_is_invariant_to_the_reference_level():
    plain, rebased = (jc.Disjunctive(x).fit(FRAME) for x in (FORMULA, "y ~ C(a, base=2) + b + c"))
    assert "a[0]" in rebased.params
    np.testing.assert_allclose(rebased.acceptance.sort_index(), plain.acceptance, atol=1e-7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jc.Disjunctive("y ~ a * b"), "no interactions"),
        (lambda: jc.SubsetConjunctive(FORMULA), "at_least must be"),
        (lambda: jc.SubsetConjunctive(FORMULA, at_least=4), "more than the 3 attributes"),
        (lambda: jc.Disjunctive(FORMULA).fit(FRAME).predict(FRAME.assign(a=7)), "did not see"),
        (
            lambda: (
                jc.Conjunctive(FORMULA).with_params(compute_identified_params(1)).predict(FRAME)
            ),
            "'Intercept' .* bounds",
        ),
    ],
)
def test_invalid_rules_are_refused(call, message):
    with pytest.raises(jc.ChoiceError, match=message):
        call()
