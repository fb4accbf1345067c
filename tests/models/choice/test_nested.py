"""Nested and cross-nested logits, against Biogeme 3.3.5 (its μ as λ = 1/μ) and GEV theory."""

import numpy as np
import pytest

import jaxchoice as jc
from jaxchoice.backend.objective import create_likelihood_objective
from tests.family_cases import choices
from tests.family_cases.choices import CROSS_NESTED, CROSSED, NESTED, SLOPES, TREE, UTILITY
from tests.support import assert_matches, long_data, r_dataset, swissmetro_data, travel_data

COOLING = ["gcc", "ecc", "erc", "hpc"]
HEATING = {
    "*": "b.ich*ich/100 + b.och*och/100"
    " + (b.icca*icca/100 + b.occa*occa/100 + b.inc_cooling*income + b.cooling)*cools"
    " + b.inc_room*income*(alternative in ('erc', 'er'))"
}


@pytest.mark.parametrize(
    ("shared", "loglik", "expected"),
    [
        (
            False,
            -177.809779,
            {
                "ich": (-0.5542909, 0.1442299),
                "och": (-0.8666685, 0.2398768),
                "icca": (-0.2253834, 0.1106892),
                "occa": (-1.1052646, 1.0398681),
                "inc_cooling": (0.2519336, 0.0521377),
                "cooling": (-6.064379, 4.8427479),
                "inc_room": (-0.3778578, 0.1000581),
                "lambda:cooling": (0.6009797, 0.1722866),
                "lambda:other": (0.4459847, 0.1990287),
            },
        ),
        (
            True,
            -178.124739,
            {
                "ich": (-0.5548763, 0.1445164),
                "och": (-0.8578804, 0.2374936),
                "icca": (-0.2250725, 0.1105747),
                "occa": (-1.0893978, 1.0367345),
                "inc_cooling": (0.249571, 0.0518541),
                "cooling": (-6.0005996, 4.8294975),
                "inc_room": (-0.3789683, 0.1007044),
                "lambda": (0.5859197, 0.1666212),
            },
        ),
    ],
)
def test_heating_matches_biogeme(shared, loglik, expected):
    attributes = {"ich": "ich.{}", "och": "och.{}", "cools": dict.fromkeys(COOLING, "1")}
    data = jc.ChoiceData.from_wide(r_dataset("Ecdat", "HC"), choice="depvar", attributes=attributes)
    nests = {"cooling": COOLING, "other": ["gc", "ec", "er"]}
    assert_matches(jc.NestedLogit(HEATING, nests, shared=shared).fit(data), loglik, expected)


def test_travel_mode_matches_biogeme():
    model = jc.NestedLogit(
        "gc + ttme + I(hinc * (mode == 'air'))", {"ground": ["train", "bus", "car"]}, base="car"
    )
    expected = {
        "asc:air": (2.6717876, 1.0423179),
        "asc:train": (2.6216635, 0.5482146),
        "asc:bus": (2.1430683, 0.4863074),
        "gc": (-0.01506367, 0.003326107),
        "ttme": (-0.05978925, 0.01421489),
        "I(hinc * (mode == 'air'))": (0.01466871, 0.009318254),
        "lambda:ground": (0.5170805, 0.1263082),
    }
    assert_matches(model.fit(travel_data()), -194.943939, expected)


def test_swissmetro_nested_matches_biogeme():
    nests = {"existing": ["train", "car"], "future": ["sm"]}
    expected = {
        "asc:train": (-0.511948, 0.0451795),
        "asc:car": (-0.1671556, 0.0371363),
        "time": (-0.8986638, 0.0569906),
        "cost": (-0.8566653, 0.0462731),
        "lambda:existing": (0.4868394, 0.0278975),
    }
    fit = jc.NestedLogit("time + cost", nests, base="sm").fit(swissmetro_data())
    assert_matches(fit, -5236.900014, expected)


def test_swissmetro_cross_nested_matches_biogeme():
    nests = {"existing": ["train", "car"], "public": ["train", "sm"]}
    expected = {
        "asc:train": (0.0982776, 0.0563403),
        "asc:car": (-0.2404582, 0.0384383),
        "time": (-0.7768462, 0.0557636),
        "cost": (-0.8188845, 0.0446008),
        "lambda:existing": (0.397634, 0.0276062),
        "lambda:public": (0.2430952, 0.0336064),
        "alpha:train:existing": (0.4950716, 0.0289266),
    }
    fit = jc.CrossNestedLogit("time + cost", nests, base="sm").fit(swissmetro_data())
    assert_matches(fit, -5214.049195, expected)
    assert any("'alpha:train:public' is 0.5049" in note for note in fit.summary().notes)


def evaluate_three_nest_generator(a, b, c, d):
    nest = choices.aggregate_nest
    return nest(0.5, 0.2 * a, b) + nest(0.5, 0.3 * a, c) + nest(0.5, 0.5 * a, d)


THREE_NESTS = jc.CrossNestedLogit(UTILITY, {x: ["a", x] for x in "bcd"}, shared=True)


@pytest.mark.parametrize(
    ("model", "params", "generator"),
    [
        (NESTED, TREE, choices.evaluate_nested_generator),
        (CROSS_NESTED, CROSSED, choices.evaluate_crossed_generator),
        (
            THREE_NESTS,
            SLOPES | {"lambda": 0.5, "alpha:a:b": 0.2, "alpha:a:c": 0.3},
            evaluate_three_nest_generator,
        ),
    ],
)
def test_probabilities_follow_from_the_generating_function(model, params, generator):
    _, utilities = choices.simulate_utilities(2000, 0)
    assert np.isinf(utilities[["c", "d"]]).all(axis=1).any(), "some nest should be empty"
    data = long_data(choices.simulate_gev(generator, 2000, 0))
    expected = choices.compute_gev_probabilities(generator, utilities)
    np.testing.assert_allclose(model.with_params(params).predict(data), expected, atol=1e-10)

    bound_model = model.build_bound_model(data, {}, padded=True, relative=False)
    inclusive = create_likelihood_objective(bound_model.problem).batch.evaluate_per_unit(
        compute_inclusive_value, np.array([params[name] for name in bound_model.parameter_names])
    )
    exp_utilities = np.exp(utilities.to_numpy()).T + 1e-60
    np.testing.assert_allclose(inclusive, np.log(generator(*exp_utilities)), atol=1e-10)


def compute_inclusive_value(kernel, coefficients, _, block):
    return kernel.call_at_coefficients(kernel.family.inclusive_value, coefficients, block)


def test_a_single_member_nest_has_no_effect():
    data = long_data(choices.simulate_gev(choices.evaluate_nested_generator, 2000, 0))
    nests = {"lone": ["a"], "shell": {"outer": {"wrap": ["b"], "inner": ["c", "d"]}}}
    wrapped = jc.NestedLogit(UTILITY, nests).with_params(TREE)
    np.testing.assert_allclose(wrapped.predict(data), NESTED.with_params(TREE).predict(data))


def test_a_lambda_above_one_is_estimated_and_noted():
    fit = NESTED.fit(
        long_data(
            choices.simulate_gev(
                lambda a, b, c, d: a + b + choices.aggregate_nest(1.6, c, d), 2000, 0
            )
        )
    )
    assert fit.params["lambda:inner"] == pytest.approx(1.6, abs=0.4)
    notes = " ".join(fit.summary().notes)
    assert "λ is above 1 for" in notes
    assert "'lambda:inner' is above 'lambda:outer'" in notes


def test_a_nest_that_never_offers_two_is_not_identified():
    frame = choices.simulate_gev(choices.evaluate_nested_generator, 2000, 0)
    chose_c = frame["task"].map(frame[frame["choice"]].set_index("task")["alt"]).eq("c")
    frame = frame[frame["alt"] != np.where(chose_c, "d", "c")]
    with pytest.raises(jc.ChoiceError, match="'lambda:inner' needs tasks that offer two"):
        NESTED.fit(long_data(frame))


def test_a_nest_of_everything_is_not_identified():
    model = jc.NestedLogit("gc + ttme", {"all": ["air", "train", "bus", "car"]})
    with pytest.raises(jc.ChoiceError, match=r"'lambda:all' needs .* something outside it"):
        model.fit(travel_data())


@pytest.mark.parametrize(
    ("model_class", "nests", "message"),
    [
        (jc.NestedLogit, {"g": ["trian", "bus"]}, "'g' lists 'trian'.*Did you mean 'train'"),
        (jc.CrossNestedLogit, {"g": ["boat", "bus"]}, "'g' lists 'boat'"),
        (
            jc.NestedLogit,
            {"g": ["car", "bus"], "h": ["bus", "air"]},
            "'bus' is listed twice.*Cross",
        ),
        (jc.NestedLogit, {"g": ["car", {"g": ["bus", "air"]}]}, "Two nests are named 'g'"),
        (jc.NestedLogit, {"g": "car"}, "must be a list"),
        (jc.NestedLogit, {"g": []}, "must be a list"),
        (jc.NestedLogit, None, "must be a dict"),
        (jc.CrossNestedLogit, {"g": ["car", "car"]}, "twice"),
        (jc.CrossNestedLogit, {"g": ["car", {"h": ["bus"]}]}, "one level"),
    ],
)
def test_invalid_nests_are_refused(model_class, nests, message):
    with pytest.raises(jc.ChoiceError, match=message):
        model_class("gc", nests=nests).fit(travel_data())
