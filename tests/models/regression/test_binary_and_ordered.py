"""Binary and ordered regressions, against R and statsmodels, and how they read an outcome."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import jaxchoice as jc
from jaxchoice.backend.devices import use_float64
from jaxchoice.models.distributions import FINITE_INFINITY, Logistic, MinimumGumbel, Normal
from tests.family_cases.regression import CUTS, FORMULA, LINE, SLOPES, ordered, simulate
from tests.support import assert_matches, outside_file, r_dataset

# The log-likelihood, and each estimate with its Hessian and sandwich errors.
CATSUP = {
    jc.BinaryLogit: (
        -696.1343627,
        {
            "Intercept": (0.22212114, 0.668483, 0.620667),
            "displ_heinz": (0.57338939, 0.239492, 0.233754),
            "displ_hunts": (-0.55764841, 0.24744, 0.247743),
            "feat_heinz": (0.50565648, 0.313898, 0.308963),
            "feat_hunts": (-1.0558588, 0.349108, 0.374475),
            "featdispl_heinz": (0.42831881, 0.438248, 0.419169),
            "featdispl_hunts": (-1.8435282, 0.468883, 0.470901),
            "price_heinz": (-135.13119, 10.3464, 7.03627),
            "price_hunts": (222.69571, 19.0695, 20.7465),
        },
    ),  # R's glm and sandwich
    jc.BinaryProbit: (
        -694.9986741,
        {
            "Intercept": (0.61484892, 0.357314, 0.345195),
            "displ_heinz": (0.28923752, 0.120176, 0.118264),
            "displ_hunts": (-0.36241761, 0.146608, 0.144244),
            "feat_heinz": (0.2111387, 0.152615, 0.160171),
            "feat_hunts": (-0.56585454, 0.18871, 0.197808),
            "featdispl_heinz": (0.2309746, 0.22453, 0.213757),
            "featdispl_hunts": (-1.0416082, 0.270327, 0.276938),
            "price_heinz": (-76.655894, 5.72483, 3.92415),
            "price_hunts": (111.16279, 9.75114, 11.2691),
        },
    ),  # statsmodels 0.15
}
HOUSING = {  # R's MASS::polr
    jc.OrderedLogit: (
        -1739.5746495,
        {
            "Infl[Medium]": (0.56639374, 0.104653, 0.103597),
            "Infl[High]": (1.2888191, 0.127156, 0.128602),
            "Type[Apartment]": (-0.57235, 0.119238, 0.120865),
            "Type[Atrium]": (-0.36618637, 0.155173, 0.152978),
            "Type[Terrace]": (-1.0910147, 0.151486, 0.152059),
            "Cont[High]": (0.36028401, 0.0955358, 0.0962561),
            "Low|Medium": (-0.49613514, 0.124847, 0.126195),
            "Medium|High": (0.69070826, 0.125472, 0.126363),
        },
    ),
    jc.OrderedProbit: (
        -1739.8444213,
        {
            "Infl[Medium]": (0.34642276, 0.0641371, 0.0634995),
            "Infl[High]": (0.78291465, 0.0764262, 0.0773275),
            "Type[Apartment]": (-0.34753674, 0.0722909, 0.073182),
            "Type[Atrium]": (-0.21788753, 0.0947661, 0.0936586),
            "Type[Terrace]": (-0.66417349, 0.0918, 0.0923128),
            "Cont[High]": (0.22238583, 0.0581227, 0.0585231),
            "Low|Medium": (-0.29982792, 0.0761537, 0.0768221),
            "Medium|High": (0.42672083, 0.0764043, 0.0768522),
        },
    ),
}
GRADES = simulate(lambda rng, index: ordered("logistic", rng, index), 2000, 0)
EVENTS = GRADES.assign(y=1 * (GRADES["y"] > 1))
WORDS = ["none", "mild", "bad", "worse"]


def assert_reference(model, data, loglik, expected):
    assert_matches(model.fit(data), loglik, {name: x[:2] for name, x in expected.items()})
    robust = model.fit(data, covariance="robust")
    assert_matches(robust, loglik, {name: x[::2] for name, x in expected.items()})


@pytest.mark.parametrize("model_class", CATSUP)
def test_catsup_matches_reference(model_class):
    loglik, expected = CATSUP[model_class]
    model = model_class("heinz ~ " + " + ".join(list(expected)[1:]))
    assert_reference(model, outside_file("catsup_binary.csv"), loglik, expected)


@pytest.mark.parametrize("model_class", HOUSING)
def test_housing_matches_polr(model_class):
    terms = "C(Infl, base='Low') + C(Type, base='Tower') + C(Cont, base='Low')"
    data = jc.Observations(r_dataset("MASS", "housing"), frequency="Freq")
    assert_reference(
        model_class(f"Sat ~ {terms}", levels=["Low", "Medium", "High"]), data, *HOUSING[model_class]
    )


def test_nhanes_has_the_design_based_errors_of_r_survey():
    design = {"strata": "SDMVSTRA", "cluster": "SDMVPSU", "weight": "WTMEC2YR", "missing": "drop"}
    data = jc.Observations(outside_file("nhanes.csv"), **design)
    fit = jc.BinaryLogit("HI_CHOL ~ C(race) + agecat + C(RIAGENDR)").fit(data)
    names = ["Intercept", "race[3]", "agecat[(19,39]]", "RIAGENDR[2]"]
    assert fit.degrees == 16
    np.testing.assert_allclose(
        [fit.params[names], fit.std_errors[names]],
        [
            [-4.73798323, -0.43321864, 2.27973442, 0.2127605],
            [0.3194994, 0.15119286, 0.32702296, 0.08461257],
        ],
        rtol=1e-5,
    )
    domain_fit = jc.BinaryLogit("HI_CHOL ~ agecat + C(RIAGENDR)").fit(data.where("race == 4"))
    np.testing.assert_allclose(domain_fit.std_errors[names[::3]], [1.1562005, 0.4285586], rtol=1e-5)


def test_the_better_likelihood_has_the_worse_hit_rate():
    """Section 2 of "Fit or Hit in Choice Models"."""
    cells = pd.DataFrame({"x": [4, -5, 10.5], "y": [1, 0, 0], "n": [200, 700, 100]})
    data = jc.Observations(cells, frequency="n")
    slope, constant = (jc.BinaryLogit(x).fit(data) for x in ("y ~ 0 + x", "y ~ 1"))
    for fit, expected in (
        (slope, [0.253591, -508.4685, 0.69957]),
        (constant, [-1.386294, -500.4024, 0.68]),
    ):
        np.testing.assert_allclose([*fit.params, fit.loglik, fit.hit_rate], expected, rtol=2e-6)


@pytest.mark.parametrize(
    "labels", [(False, True), ("no", "yes"), ("N", "Y"), (1, 2), ("None", "Some"), (0.0, 1.0)]
)
def test_fit_is_invariant_to_outcome_labels(labels):
    frame = EVENTS.assign(y=np.take(labels, EVENTS["y"]))
    fit = jc.BinaryLogit(FORMULA).fit(frame)
    expected = jc.BinaryLogit("y >= 2 ~ x1 + x2").fit(GRADES).params
    np.testing.assert_allclose(fit.params, expected)
    assert tuple(fit.predict(frame.drop(columns="y")).columns) == labels
    reverse = jc.BinaryLogit(FORMULA, levels=labels[::-1]).fit(frame)
    np.testing.assert_allclose(reverse.params, -expected)


def test_a_fit_to_ones_scores_yes_and_no():
    fit = jc.BinaryLogit(FORMULA).fit(EVENTS)
    words = EVENTS.assign(y=np.where(EVENTS["y"], "Yes", "No"))
    assert fit.score(words)["loglik"] == pytest.approx(fit.loglik)


@pytest.mark.parametrize("missing_value", [None, "NA", " "])
def test_a_missing_outcome_is_never_a_level(missing_value):
    frame = EVENTS.assign(y=np.where(EVENTS["y"], "rail", "car"))
    frame.loc[[3, 7], "y"] = missing_value
    model = jc.BinaryLogit(FORMULA)
    with pytest.raises(jc.ChoiceError, match=r"'y' is missing in 2 tasks \(3, 7"):
        model.fit(frame)
    fit = model.fit(jc.Observations(frame, missing="drop"))
    assert fit.facts["dropped"] == 2
    assert fit.loglik == pytest.approx(model.fit(EVENTS.drop([3, 7])).loglik)
    assert fit.predict(frame).shape == (2000, 2)
    with pytest.raises(jc.ChoiceError, match="'y' is missing"):
        fit.score(frame)


def test_the_order_comes_from_levels_numbers_or_an_ordered_category():
    words = np.take(WORDS, GRADES["y"])
    expected = jc.OrderedLogit(FORMULA).fit(GRADES).params.to_numpy()
    labelled_fit = jc.OrderedLogit(FORMULA, levels=WORDS).fit(GRADES.assign(y=words))
    assert list(labelled_fit.params.index[2:]) == ["none|mild", "mild|bad", "bad|worse"]
    assert list(labelled_fit.predict(GRADES[["x1", "x2"]]).columns) == WORDS
    np.testing.assert_allclose(labelled_fit.params, expected)
    for names in WORDS, list("abcd"):
        frame = GRADES.assign(y=pd.Categorical.from_codes(GRADES["y"], names, ordered=True))
        np.testing.assert_allclose(jc.OrderedLogit(FORMULA).fit(frame).params, expected)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (jc.BinaryLogit(FORMULA), GRADES["y"], "has 4 values"),
        (jc.BinaryLogit(FORMULA), 0, "'y' is never 1"),
        (jc.BinaryLogit("yy ~ x1"), 0, "no column 'yy'. Did you mean 'y'"),
        (jc.OrderedLogit(FORMULA), np.take(WORDS, GRADES["y"]), "order is not known"),
        (jc.OrderedLogit(FORMULA), pd.Categorical(np.take(WORDS, GRADES["y"])), "order is not"),
        (jc.OrderedLogit(FORMULA), GRADES["x1"], "2,000 levels"),
        (jc.OrderedLogit(FORMULA, levels=[0, 1, 2]), GRADES["y"], "unknown level 3"),
        (jc.OrderedLogit(FORMULA, levels=[0, 1, 2, 3, 4]), GRADES["y"], "'y' is never 4"),
        (jc.OrderedLogit(FORMULA, fixed={"0|1": 1, "2|3": 0}), GRADES["y"], "must rise"),
    ],
)
def test_invalid_outcomes_are_refused(model, y, message):
    with pytest.raises(jc.ChoiceError, match=message):
        model.fit(GRADES.assign(y=y))


@pytest.mark.parametrize("formula", ["x1 + x2", "y ~ x1 | x2"])
def test_a_formula_has_an_outcome_and_one_part(formula):
    with pytest.raises(jc.ChoiceError, match="one part with its outcome"):
        jc.BinaryProbit(formula)


def test_given_cut_points_must_increase_and_allow_absent_levels():
    model = jc.OrderedLogit(FORMULA, levels=range(4))
    with pytest.raises(jc.ChoiceError, match="must rise"):
        model.with_params(SLOPES | CUTS | {"1|2": 5}).predict(GRADES)
    low = GRADES.assign(y=0)
    expected = special.log_expit(CUTS["0|1"] - 0.8 * low["x1"] + 0.6 * low["x2"]).sum()
    assert model.with_params(SLOPES | CUTS).score(low)["loglik"] == pytest.approx(expected)


def test_a_fixed_cut_point_moves_the_other_starts():
    fit = jc.OrderedLogit(FORMULA, fixed={"0|1": 3}).fit(GRADES)
    assert fit.converged
    assert fit.params["0|1"] == 3 < fit.params["1|2"]


def test_two_ordered_levels_are_the_binary_model():
    binary = jc.BinaryProbit(FORMULA).with_params(LINE).score(EVENTS)
    cut = jc.OrderedProbit(FORMULA).with_params(SLOPES | {"0|1": -1.2}).score(EVENTS)
    np.testing.assert_allclose(cut, binary, rtol=1e-12)


def test_a_separated_term_diverges_without_changing_other_estimates():
    frame = GRADES.assign(z=(GRADES["y"] == 3) & (GRADES["task"] < 100))
    with pytest.warns(jc.ChoiceWarning, match=r"z \(\+inf\)"):
        fit = jc.OrderedProbit(FORMULA + " + z").fit(frame)
    subset_fit = jc.OrderedProbit(FORMULA).fit(frame[~frame["z"]])
    np.testing.assert_allclose(fit.params.drop("z"), subset_fit.params, atol=1e-6)


@pytest.mark.parametrize(
    ("distribution", "oracle"),
    [(Normal(), stats.norm), (Logistic(), stats.logistic), (MinimumGumbel(), stats.gumbel_l)],
)
def test_tails_are_exact_and_their_derivatives_finite(distribution, oracle):
    z = np.array([-200, -38, -20.001, -19.999, -9, -1, 0, 0.3, 9, 19.999, 20.001, 38, 200])
    slope = jax.grad(distribution.log_survival)

    @jax.jit
    @jax.vmap
    def compute_derivatives(z):
        return (
            distribution.log_survival(z),
            distribution.log_density(z),
            slope(z),
            jax.grad(slope)(z),
        )

    with use_float64():
        values = np.array(
            compute_derivatives(np.append(z, [-FINITE_INFINITY, -1e6, 1e6, FINITE_INFINITY]))
        )
    assert np.isfinite(values).all()
    expected = oracle.logsf(z), oracle.logpdf(z)
    np.testing.assert_allclose(values[:2, : len(z)], expected, rtol=1e-13, atol=1e-15)
    hazard = np.exp(z if oracle is stats.gumbel_l else expected[1] - expected[0])
    np.testing.assert_allclose(values[2, : len(z)], -hazard, rtol=1e-10, atol=1e-15)


def test_a_tail_interval_keeps_its_precision():
    with use_float64():
        actual = jax.jit(Normal().log_interval_probability)(
            np.array([9.0, -10, 50]), np.array([10.0, -9, FINITE_INFINITY])
        )
    expected_log = np.log(special.ndtr(-9) - special.ndtr(-10))
    np.testing.assert_allclose(
        actual, [expected_log, expected_log, special.log_ndtr(-50)], rtol=1e-13
    )
