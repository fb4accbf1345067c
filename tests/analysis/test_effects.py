"""Effects, shares and values. Figures for TravelMode are from R's mlogit 1.1-3 and car 3.1-5."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import jaxchoice as jc
from tests.support import choice_frame, long_data, travel_frame, with_choices

MODES = ["air", "bus", "car", "train"]
GREENE = {
    "*": "b.gc*gc + b.wait*ttme",
    "air": "b.asc_air + b.income_air*hinc",
    "train": "b.asc_train",
    "bus": "b.asc_bus",
}


@pytest.fixture(scope="module")
def fit(travel):
    return jc.Logit(GREENE).fit(travel)


@pytest.fixture(scope="module")
def frame():
    """Simulated, ragged and weighted, with a person's dummy and a category of each kind."""
    frame = choice_frame(200, seed=3)
    rng = np.random.default_rng(0)
    frame = frame.assign(
        w=rng.uniform(0.5, 2, 200)[frame["task"]],
        town=(frame["z"] > 0.3).astype(int),
        age=rng.choice(["old", "mid", "young"], 200)[frame["task"]],
        brand=rng.choice(["A", "B"], len(frame)),
    )
    return with_choices(frame, frame["x1"] - np.log(frame["x2"]))


@pytest.fixture(scope="module")
def interacted(frame):
    data = long_data(frame, weight="w")
    return jc.Logit("x1 + x1:z + log(x2) + brand | town + age").fit(data), data


def compute_mean_prediction(fit, data, **options):
    return np.average(fit.predict(data, **options), axis=0, weights=data.sample.total_weights)


def compute_numerical_errors(fit, function):
    """The delta method, by differences in the parameters."""
    slopes = []
    for name, error in fit.std_errors.items():
        step = 1e-3 * error * (fit.params.index == name)
        shifted = (fit.parameters.assign(point=fit.params + sign * step) for sign in (1, -1))
        above, below = (np.asarray(function(replace(fit, parameters=x))) for x in shifted)
        slopes.append((above - below) / (2e-3 * error))
    return np.sqrt(np.einsum("k...,kl,l...->...", slopes, fit.covariance, slopes))


@pytest.mark.parametrize(
    ("function", "at", "own", "cross"),
    [
        (jc.marginal_effects, "average", -0.0018907156187150697, 0.0005409410261913164),
        (jc.marginal_effects, "means", -0.002892647472234773, 0.0005630900362264704),
        (jc.elasticities, "average", -0.7415202201363004, 0.21686006954489895),
        (jc.elasticities, "individual", -1.1356318490464472, 0.23801625684894157),
        (jc.elasticities, "means", -1.1962371012641853, 0.1917389185917785),
    ],
)
def test_effects_match_mlogit(fit, travel, function, at, own, cross):
    result = function(fit, travel, "gc", at=at)
    assert list(result.estimates.index) == list(result.estimates.columns) == MODES
    assert result.estimates.loc["air", "air"] == pytest.approx(own, rel=1e-7)
    assert result.estimates.loc["bus", "car"] == pytest.approx(cross, rel=1e-7)
    errors = compute_numerical_errors(fit, lambda x: function(x, travel, "gc", at=at).estimates)
    np.testing.assert_allclose(result.std_errors, errors, rtol=1e-4)


def test_effects_follow_transforms_interactions_weights_and_availability(interacted):
    fit, data = interacted
    p = fit.predict(data)
    weights = data.sample.total_weights / data.sample.observation_count
    slopes = {
        "x1": fit.params["x1"]
        + fit.params["x1:z"] * data.reduce_to_tasks(data.get_numbers("z"))[0],
        "x2": fit.params["log(x2)"] / data.get_numbers("x2")[1],
    }
    for column, slope in slopes.items():
        by_task = ((p.columns == "b") - p).mul(p["b"] * slope, axis=0)
        actual = jc.marginal_effects(fit, data, column).estimates.loc["b"]
        np.testing.assert_allclose(actual, weights @ by_task.to_numpy(), rtol=1e-7)


def test_dummies_and_categories_change_discretely(interacted):
    fit, data = interacted
    actual = jc.marginal_effects(fit, data, ["town", "age", "brand"]).estimates
    scenarios = {
        "town": ({"town": "1"}, {"town": "0"}),
        "age[old]": ({"age": "'old'"}, {"age": "'mid'"}),
        "brand[B]:c": ({"brand": {"c": "'B'"}}, {"brand": {"c": "'A'"}}),
    }
    for row, pair in scenarios.items():
        new, old = (compute_mean_prediction(fit, data.assign(**x)) for x in pair)
        np.testing.assert_allclose(actual.loc[row], new - old, atol=1e-12)


def test_at_the_means_a_category_is_at_its_proportions(frame):
    dummies = frame.assign(old=1 * (frame["age"] == "old"), young=1 * (frame["age"] == "young"))
    data = long_data(dummies, weight="w")
    fits = [jc.Logit(f"x1 | {terms}").fit(data) for terms in ("age", "old + young")]
    coded, plain = (jc.marginal_effects(x, data, "x1", at="means").estimates for x in fits)
    np.testing.assert_allclose(coded, plain, rtol=1e-6)


def test_binary_effects_match_statsmodels():
    sm = pytest.importorskip("statsmodels.formula.api")
    table = travel_frame().query("mode == 'air'").assign(alone=lambda x: 1 * (x["psize"] == 1))
    formula = "choice ~ gc + alone"
    fit = jc.BinaryProbit(formula).fit(table)
    reference = sm.probit(formula, table).fit(disp=0)
    for at, reference_at in (("average", "overall"), ("means", "mean")):
        actual = jc.marginal_effects(fit, table, ["gc", "alone"], at=at)
        expected = reference.get_margeff(at=reference_at, dummy=True)
        np.testing.assert_allclose(actual.estimates[1], expected.margeff, rtol=1e-6)
        np.testing.assert_allclose(actual.std_errors[1], expected.margeff_se, rtol=1e-5)


def test_a_tobit_effect_is_the_coefficient_times_the_share_uncensored():
    table = travel_frame()
    fit = jc.Tobit("ttme ~ invc + hinc").fit(table)
    effect = jc.marginal_effects(fit, table, "invc").estimates.iloc[0, 0]
    uncensored = fit.predict(table, kind="probability").mean()
    assert effect == pytest.approx(fit.params["invc"] * uncensored, rel=1e-7)
    latent = jc.marginal_effects(fit, table, "invc", kind="latent")
    assert latent.std_errors.iloc[0, 0] == pytest.approx(fit.std_errors["invc"], rel=1e-7)


def test_undefined_effects_are_refused(fit, travel):
    with pytest.raises(jc.ChoiceError, match="changes no prediction"):
        jc.marginal_effects(fit, travel, "invt")
    with pytest.raises(jc.ChoiceError, match="not calibrated"):
        jc.shares(replace(fit, objective=jc.Blend(0.5)), travel)
    stepped = jc.Logit(GREENE | {"bus": "b.asc_bus + b.pair*(psize == 2)"}).fit(travel)
    with pytest.raises(jc.ChoiceError, match="jumps"):
        jc.marginal_effects(stepped, travel, "psize")


def test_at_a_kink_the_effect_is_the_mean_of_both_slopes(travel):
    fit = jc.Logit(GREENE | {"bus": "b.asc_bus + b.crowd*max(psize - 2, 0)"}).fit(travel)
    above, below = (
        compute_mean_prediction(fit, travel.assign(psize=f"psize + {h}")) for h in (1e-7, -1e-7)
    )
    actual = jc.marginal_effects(fit, travel, "psize").estimates.loc["psize"]
    np.testing.assert_allclose(actual, (above - below) / 2e-7, rtol=1e-5)


def test_diverging_elasticity_is_infinite():
    table = pd.DataFrame({"x": [0, 0, 0, 0, 1, 2], "y": [0, 1, 0, 1, 0, 0]})
    with pytest.warns(jc.ChoiceWarning, match="separated"):
        fit = jc.BinaryLogit("y ~ x").fit(table)
    actual = jc.elasticities(fit, table, "x", at="individual").estimates
    assert actual.loc["x"].tolist() == [0, -np.inf]


def test_shares_by_group_and_against_a_scenario(interacted, frame):
    fit, data = interacted
    scenario = data.assign(x2={"a": "1.5*x2"})

    def change(fit):
        groups = [f"age == '{level}'" for level in ("mid", "old", "young")]
        return [
            compute_mean_prediction(fit, scenario.where(x))
            - compute_mean_prediction(fit, data.where(x))
            for x in groups
        ]

    actual = jc.shares(fit, scenario, by="age", against=data)
    np.testing.assert_allclose(actual.estimates, change(fit), atol=1e-12)
    np.testing.assert_allclose(actual.std_errors, compute_numerical_errors(fit, change), rtol=1e-4)


def test_first_choice_shares_count_wins(fit, travel):
    actual = jc.shares(fit, travel, rule="first_choice")
    wins = fit.predict(travel).idxmax(axis=1).value_counts(normalize=True)
    np.testing.assert_allclose(actual.estimates, wins[MODES])
    assert actual.std_errors.between(0.01, 0.1).all()


def test_the_simulator_takes_products_never_shown(frame):
    fit = jc.Logit("x1 + x2 | 0").fit(long_data(frame))
    products = pd.DataFrame({"x1": [0, 1, 2], "x2": [1, 3, 2]}, ["old", "rival", "new"])
    odds = np.exp(products @ fit.params)
    np.testing.assert_allclose(jc.shares(fit, products).estimates[odds.index], odds / odds.sum())
    launch = jc.shares(fit, products, against=products[:2]).estimates
    assert launch["new"] == pytest.approx(odds["new"] / odds.sum())
    assert launch.sum() == pytest.approx(0, abs=1e-12)


def test_a_mixture_has_effects_and_conditional_shares():
    frame = choice_frame(120, per_person=4, seed=1)
    data = long_data(with_choices(frame, frame["x1"] * (1 + frame["z"])), person="person")
    model = jc.Mixed(jc.Logit("x1 | 0"), random={"x1": "normal"}, draws=32, method="sobol")
    fit = model.with_params({"x1": 1.0, "sd:x1": 1.5}, data)
    above, below = (
        compute_mean_prediction(fit, data.assign(x1={"a": f"x1 + {h}"})) for h in (1e-4, -1e-4)
    )
    effects = jc.marginal_effects(fit, data, "x1", alternatives=["a"])
    np.testing.assert_allclose(effects.estimates.loc["a"], (above - below) / 2e-4, rtol=1e-6)
    actual = jc.shares(fit, data, given=data).estimates
    np.testing.assert_allclose(actual, compute_mean_prediction(fit, data, given=data))
    products = pd.DataFrame({"x1": [0.0, 1.0]}, ["less", "more"])
    wins = jc.shares(fit, products, rule="first_choice").estimates
    assert wins["more"] == pytest.approx(0.7475, abs=0.04)  # Φ(1 / 1.5)
    by_person = jc.shares(fit, products, given=data, rule="first_choice").estimates * 30
    np.testing.assert_allclose(by_person, by_person.round())


def test_values_in_money(fit, travel):
    wait = jc.willingness_to_pay(fit, "gc").loc["wait"]
    assert (wait["estimate"], wait["std_error"]) == pytest.approx((-6.2009895249, 1.8938425731))
    assert jc.inclusive_values(fit, travel).mean() == pytest.approx(0.13872864051613223)
    # A charge on every mode costs exactly itself, whatever the parameters.
    charge = jc.consumer_surplus(fit, travel.assign(gc="gc + 5"), against=travel, cost="gc")
    assert charge.estimates.item() == pytest.approx(-5)
    assert charge.std_errors.item() == pytest.approx(0, abs=1e-9)
    assert jc.odds_ratios(fit).loc["wait", "odds_ratio"] == pytest.approx(np.exp(-0.0961247961))


def test_each_latent_class_is_valued_by_its_own_cost():
    params = {
        "x1:class1": 2,
        "x2:class1": -1,
        "x1:class2": 3,
        "x2:class2": -6,
        "class_const:class2": 0,
    }
    fit = jc.LatentClass(jc.Logit("x1 + x2 | 0"), classes=2).with_params(params)
    values = jc.willingness_to_pay(fit, "x2")["estimate"]
    assert values.to_dict() == {"x1:class1": 2, "x1:class2": 0.5}


def test_contrasts_of_a_separated_fit_are_at_their_limits():
    table = pd.DataFrame(
        {"group": list("aaaabbbbbcccc"), "y": [0] * 4 + [1, 1, 1, 0, 0, 1, 0, 0, 0]}
    )
    with pytest.warns(jc.ChoiceWarning, match="separated"):
        fit = jc.BinaryLogit("y ~ group").fit(table)
    odds = fit.derive("b.Intercept + b.`group[b]`")
    assert (odds.estimate, odds.std_error) == pytest.approx((np.log(1.5), np.sqrt(1 / 3 + 1 / 2)))
    assert fit.derive("2 * b.Intercept").estimate == -np.inf
    assert fit.derive("exp(b.Intercept)").estimate == 0
    effect = jc.marginal_effects(fit, table, "group")
    assert effect.estimates.loc["group[b]", 1] == pytest.approx(0.6)
    assert effect.std_errors.loc["group[b]", 1] == pytest.approx(np.sqrt(0.24 / 5))


def test_surplus_includes_tasks_that_chose_a_withdrawn_alternative(fit, travel):
    loss = jc.consumer_surplus(fit, travel.withdraw("bus"), against=travel, cost="gc")
    expected = np.log(1 - fit.predict(travel)["bus"]).mean() / -fit.params["gc"]
    assert loss.estimates.item() == pytest.approx(expected)
    with pytest.raises(jc.ChoiceError, match="different people"):
        jc.shares(fit, travel.without("bus"), against=travel)


def test_a_list_of_products_is_named_by_the_fitted_column(travel):
    generic = jc.Logit("gc | 0").fit(travel)
    shares = jc.shares(generic, [{"mode": "tram", "gc": 50}, {"mode": "ferry", "gc": 50}])
    assert shares.estimates.to_dict() == pytest.approx({"ferry": 0.5, "tram": 0.5})
    with pytest.raises(jc.ChoiceError, match="one row each"):
        jc.shares(generic, travel_frame().drop(columns=["choice", "individual"]))


@pytest.mark.filterwarnings("ignore::jaxchoice.ChoiceWarning")
def test_a_rare_or_empty_cell_leaves_effects_and_contrasts_their_errors():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"x": rng.normal(size=200), "c": np.repeat(list("ABC"), [20, 90, 90])})
    table["y"] = (table["x"] + rng.logistic(size=200) > 0) & (table["c"] != "A")
    model = jc.BinaryLogit("y ~ x + c")
    at_means = jc.marginal_effects(model.fit(table), table, "x", at="means")
    assert np.isfinite(at_means.estimates).all(axis=None)
    table.loc[0, "y"] = True
    boot = jc.bootstrap(model, table, replications=40)
    assert boot.runaways["Intercept"] > 0
    differences = boot.points["c[C]"] - boot.points["c[B]"]
    assert boot.fit.derive("b.`c[C]` - b.`c[B]`").std_error == pytest.approx(differences.std())
    errors = [jc.shares(x, table).std_errors for x in (boot.fit, model.fit(table))]
    np.testing.assert_allclose(*errors)


@pytest.mark.parametrize("model", [jc.Logit("gc | hinc"), jc.Logit("gc | hinc + I(hinc**2)")])
def test_a_variables_effect_is_the_slope_of_the_shares(model, travel):
    fit = model.fit(travel)
    effect = jc.marginal_effects(fit, travel, "hinc")
    above, below = (travel.assign(hinc=f"hinc + {step}") for step in (1e-3, -1e-3))
    change = jc.shares(fit, above, against=below)
    for name in ("estimates", "std_errors"):
        actual, expected = (np.ravel(getattr(x, name)) for x in (effect, change))
        np.testing.assert_allclose(actual, expected / 2e-3, rtol=1e-5)


def test_wide_scenarios_are_matched_by_the_frames_index():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["x_a", "x_b"])
    table["group"] = table.index // 10
    fit = jc.Logit("x | 0").with_params({"x": 1.0})

    def read_wide(rows):
        return jc.ChoiceData.from_wide(rows, alternatives=["a", "b"], attributes={"x": "x_{}"})

    with pytest.raises(jc.ChoiceError, match="different people"):
        jc.shares(fit, read_wide(table[:20]), against=read_wide(table[20:]))
    change = jc.shares(fit, read_wide(table[::-1]), against=read_wide(table), by="group")
    np.testing.assert_allclose(change.estimates, 0, atol=1e-12)


def test_surplus_with_a_standardized_cost_is_in_money(travel):
    fit = jc.Logit("scale(gc) + ttme").fit(travel)
    charge = jc.consumer_surplus(fit, travel.assign(gc="gc + 1"), against=travel, cost="scale(gc)")
    assert charge.estimates.item() == pytest.approx(-1)
