"""A change to a column propagates to its dependents, or is refused."""

import numpy as np
import pandas as pd
import pytest

import jaxchoice as jc
from tests.support import choice_frame, long_data, travel_data, travel_frame, with_choices

ATTRIBUTES = {"cost": "cost_{}", "time": "time_{}"}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    cost, time = rng.uniform(1, 5, (2, 600, 3))
    offered = np.column_stack([np.ones((600, 2)), rng.random(600) < 0.8])
    utility = np.where(offered, -cost - 0.5 * time + rng.gumbel(size=cost.shape), -np.inf)
    columns = {
        f"{name}_{label}": values[:, k]
        for name, values in (("cost", cost), ("time", time))
        for k, label in enumerate("abc")
    }
    income = rng.uniform(1, 3, 600)
    choice = np.array([*"abc"])[utility.argmax(axis=1)]
    return pd.DataFrame(columns).assign(income=income, has_c=offered[:, 2], choice=choice)


def build_wide(table, attributes=ATTRIBUTES, **options):
    layout = {"alternatives": [*"abc"], "attributes": attributes, "available": {"c": "has_c"}}
    return jc.ChoiceData.from_wide(table, **{"choice": "choice", **layout, **options})


@pytest.fixture(scope="module")
def fit(table):
    return jc.Logit("cost + time").fit(build_wide(table))


@pytest.mark.parametrize(
    "change", [{"cost_a": "2*cost_a"}, {"has_c": "0"}, {"has_c": "1", "time_c": "time_c + income"}]
)
def test_assigning_to_a_source_equals_building_the_data_again(table, fit, change):
    rebuilt = build_wide(table.assign(**{k: table.eval(x) for k, x in change.items()}), choice=None)
    expected = fit.predict(rebuilt)
    pd.testing.assert_frame_equal(fit.predict(build_wide(table).assign(**change)), expected)
    assert not np.allclose(expected, fit.predict(build_wide(table)))


def test_source_is_followed_in_a_subset_and_for_the_labels_not_assigned(table, fit):
    data = build_wide(table).where("income > 2").assign(cost={"a": "9"}).withdraw("c")
    changed = table.assign(cost_a=9, cost_b=table["cost_b"] + 1, has_c=0)
    expected = fit.predict(build_wide(changed, choice=None, where="income > 2"))
    actual = fit.predict(data.assign(cost_a="0", cost_b="cost_b + 1", cost_c="0", has_c="1"))
    pd.testing.assert_frame_equal(actual, expected)


def test_availability_change_drops_invalid_outcomes():
    frame = travel_frame().assign(runs=1)
    data = travel_data(frame, available="runs")
    fit = jc.Logit("gc + ttme").fit(data)
    closed = data.assign(runs={"bus": "0"})
    pd.testing.assert_frame_equal(fit.predict(closed), fit.predict(data.withdraw("bus")))
    with pytest.raises(jc.ChoiceError, match="no outcome"):
        fit.score(closed)
    with pytest.raises(jc.ChoiceError, match="neither 0 nor 1"):
        data.assign(runs="2")
    unchanged = travel_data(available="invc > 0").assign(invc="2*invc")
    assert fit.score(unchanged)["loglik"] == pytest.approx(fit.loglik)


def test_effect_runs_through_the_attributes_built_from_the_column(table):
    data = build_wide(table, {"strain": "cost_{} / income", "time": "time_{}"})
    plain = build_wide(table)
    built = jc.Logit("strain + time | income").fit(data)
    written = jc.Logit("I(cost/income) + time | income").fit(plain)
    pairs = (built, data), (written, plain)
    first, second = (jc.marginal_effects(*x, "income").intervals() for x in pairs)
    np.testing.assert_allclose(first, second, rtol=1e-6)


def test_attribute_follows_the_attribute_that_is_its_input(table):
    attributes = ATTRIBUTES | {"strain": "cost_{} / income"}
    changed = build_wide(table, attributes).assign(cost={"a": "2*cost"})
    expected = build_wide(table.assign(cost_a=2 * table["cost_a"]), attributes)
    np.testing.assert_allclose(changed.get_numbers("strain"), expected.get_numbers("strain"))


def test_scenario_on_an_unused_column_warns(table, fit):
    data = build_wide(table)
    with pytest.warns(jc.ChoiceWarning, match="Did you mean 'cost'"):
        jc.shares(fit, data.assign(cots={"a": "2*cost"}), against=data)
    with pytest.raises(jc.ChoiceError, match="withdraw"):
        jc.consumer_surplus(fit, data.without("b"), against=data, cost="cost")


def test_given_parameters_scale_both_scenarios_alike(table):
    data = build_wide(table)
    model = jc.Logit("scale(cost) + time | 0")
    fit = model.fit(data)
    increased = data.assign(cost={"a": "3*cost"})
    first, second = (
        jc.shares(x, increased, against=data) for x in (fit, model.with_params(fit.params, data))
    )
    np.testing.assert_allclose(first.estimates, second.estimates, rtol=1e-10)


@pytest.mark.parametrize(
    "utility",
    ["cost + I(cost**2) + time", {"*": "b.cost*cost + b.time*time", "a": "b.rich*cost*income"}],
)
def test_cost_in_several_terms_is_not_the_utility_of_money(table, utility):
    data = build_wide(table)
    fit = jc.Logit(utility).fit(data)
    with pytest.raises(jc.ChoiceError, match="also enters"):
        jc.willingness_to_pay(fit, "cost")


def test_formula_may_not_name_another_outcome_than_the_data_has(table):
    data = build_wide(table.assign(first=table["choice"], second="a"), choice="first")
    assert jc.Logit("first ~ cost").fit(data).converged
    with pytest.raises(jc.ChoiceError, match="choice='second'"):
        jc.Logit("second ~ cost").fit(data)
    marked = travel_data(travel_frame().eval("pick = 2 * choice"), choice="pick == 2")
    assert jc.Logit("pick ~ gc").fit(marked).converged


@pytest.mark.parametrize("at", ["average", "individual"])
def test_effects_fast_path_equals_general_path(at, monkeypatch):
    frame = choice_frame(400, "abc").assign(old=lambda x: 1 * (x["task"] % 3 == 0))
    frame = with_choices(frame, frame["x1"] - frame["x2"]).assign(w=1 + frame["task"] % 2)
    data = long_data(frame, weight="w")
    fit = jc.Logit("x1 + x2 | z + old", fixed={"z:b": 0.2}).fit(data)

    def compute_effects():
        effects = jc.marginal_effects(fit, data, ["x1", "z", "old"], at)
        return effects.intervals(), jc.elasticities(fit, data, ["x2", "z"], at).intervals()

    fast_path = compute_effects()
    monkeypatch.setattr("jaxchoice.analysis.slopes.MAX_COEFFICIENTS", 0)
    for actual, expected in zip(fast_path, compute_effects(), strict=True):
        pd.testing.assert_frame_equal(actual, expected, rtol=1e-6, atol=1e-9)


def test_data_without_the_opt_out_warns():
    frame = travel_frame()
    data = travel_data(opt_out="car")
    fit = jc.Logit("gc + ttme | 0").fit(data)
    with pytest.warns(jc.ChoiceWarning, match="opt-out 'car'"):
        forgotten = fit.predict(travel_data(frame[frame["mode"] != "car"], choice=None))
    for intended in (data, travel_data()):
        pd.testing.assert_frame_equal(fit.predict(intended.withdraw("car")), forgotten)


def test_crosstab_bins_frequencies_as_repeated_rows(table):
    times = 1 + 3 * (table["income"] > 2.5)
    counted = build_wide(table.assign(n=times), frequency="n")
    repeated = build_wide(table.loc[table.index.repeat(times)])
    pd.testing.assert_frame_equal(*(jc.crosstab(x, "income").counts for x in (counted, repeated)))


def test_groups_may_be_an_expression(table):
    model = jc.Logit("cost + time")
    data = build_wide(table)
    written = jc.swait_louviere(model, data, "income > 2")
    named = jc.swait_louviere(model, data.assign(rich="income > 2"), "rich")
    assert written.tastes.statistic == pytest.approx(named.tastes.statistic)


def test_mixture_of_numbers_has_the_mean_of_its_classes_effects(table):
    values = {"Intercept": (1.0, 2.0), "income": (3.0, -1.0), "sigma": (1.0, 1.0)}
    params = {f"{name}:class{k + 1}": x[k] for name, x in values.items() for k in (0, 1)}
    model = jc.LatentClass(jc.Linear("cost_a ~ income"), 2)
    fit = model.with_params(params | {"class_const:class2": np.log(3)})
    assert jc.marginal_effects(fit, table, "income").estimates.iloc[0, 0] == pytest.approx(
        0, abs=1e-8
    )
    assert jc.shares(fit, table).estimates.iloc[0] == pytest.approx(1.75)


def test_utility_in_money_is_not_divided_by_the_cost_again(table):
    fit = jc.Logit({"*": "b.cost * (cost + b.worth*time)"}).fit(build_wide(table))
    with pytest.raises(jc.ChoiceError, match="nonlinearly"):
        jc.willingness_to_pay(fit, "cost")
    fit = jc.Logit("cost + boxcox(time, b.power) | 0").with_params(
        {"cost": -2.0, "boxcox(time, b.power)": -1.0, "power": 0.5}
    )
    assert jc.willingness_to_pay(fit, "cost")["estimate"].tolist() == [-0.5]


def test_surplus_with_a_cost_coefficient_for_each_alternative(table):
    data = build_wide(table)
    fit = jc.Logit("time | 0 | cost").fit(data)
    charge = jc.consumer_surplus(fit, data.assign(cost="cost + 0.3"), against=data, cost="cost:a")
    assert charge.estimates.item() == pytest.approx(-0.3)


def test_market_is_crossed_with_person_variables(table):
    people = table.assign(person=table.index // 6, income=table.index // 6 % 2)
    params = {
        "cost:class1": -1,
        "cost:class2": -3,
        "class_const:class2": 0,
        "class_income:class2": 2,
    }
    fit = jc.LatentClass(jc.Logit("cost | 0"), 2, membership="income").with_params(params)
    given = build_wide(people, person="person")
    market = pd.DataFrame({"cost": [1.0, 2.0]}, [*"ab"])
    rows = people[["person", "income"]].drop_duplicates().merge(market.reset_index(), how="cross")
    rows["task"] = "new " + rows["person"].astype(str)
    tasks = jc.ChoiceData.from_long(rows, task="task", alternative="index", person="person")
    expected = jc.shares(fit, tasks, given=given).estimates
    np.testing.assert_allclose(jc.shares(fit, market, given=given).estimates, expected)


def test_newly_available_cell_keeps_its_values(table, fit):
    data = build_wide(table)
    first = data.withdraw("a").assign(has_c="1")
    second = data.assign(has_c="1").withdraw("a")
    pd.testing.assert_frame_equal(fit.predict(first), fit.predict(second))


@pytest.mark.parametrize("items", [4, 60])
def test_assign_does_not_restore_withdrawn_alternatives(items):
    rng = np.random.default_rng(0)
    shown = rng.random((200, items)).argsort(axis=1)[:, :4]
    frame = pd.DataFrame({"task": np.arange(800) // 4, "item": shown.ravel(), "x": rng.random(800)})
    frame["on"] = (np.arange(800) % 4 < 2) | (rng.random(800) < 0.5)

    def build_long(rows, **options):
        return jc.ChoiceData.from_long(rows, task="task", alternative="item", **options)

    fit = jc.Logit("x | 0").with_params({"x": 2.0})
    actual = fit.predict(build_long(frame, available="on").withdraw(2).assign(on="1"))
    pd.testing.assert_frame_equal(actual, fit.predict(build_long(frame[frame["item"] != 2])))
    never = build_long(frame.assign(on=frame["on"] & (frame["item"] != 2)), available="on")
    with pytest.raises(jc.ChoiceError, match="No task offers '2'"):
        never.assign(on="1")
    never.assign(on={3: "1"})


def test_enabling_a_dropped_alternative_is_refused(table):
    data = build_wide(table).where("has_c == 0")
    with pytest.raises(jc.ChoiceError, match="No task offers 'c'"):
        data.assign(has_c="1")
    assert data.assign(has_c="0").alternatives == ("a", "b")


def test_effect_that_ignores_a_dependent_is_refused(table, fit):
    with pytest.raises(jc.ChoiceError, match="decides what is available"):
        jc.marginal_effects(fit, build_wide(table), "has_c")
    with pytest.raises(jc.ChoiceError, match=r'reads .cost.* use at="average"'):
        jc.marginal_effects(fit, build_wide(table), "cost_a", "means")


def test_scenario_does_not_depend_on_the_order_of_the_changes(table):
    def add_square(data):
        return data.assign(square="cost**2")

    base = add_square(build_wide(table))
    fit = jc.Logit("square + time").fit(base)
    first = jc.shares(fit, add_square(build_wide(table).assign(cost={"a": "2*cost"})), against=base)
    second = jc.shares(fit, base.assign(square={"a": "4*square"}), against=base)
    np.testing.assert_allclose(first.estimates, second.estimates)
    one = base.assign(square="cost**2", cost="2*cost")
    other = base.assign(cost="2*cost", square="cost**2")
    assert not jc.shares(fit, one, against=other).estimates.any(axis=None)
    retained = jc.shares(fit, base.assign(square="square", cost="2*cost"), against=base)
    assert not retained.estimates.any()


@pytest.mark.filterwarnings("error")
def test_attribute_of_one_alternative_does_not_block_other_changes(table):
    data = build_wide(table, ATTRIBUTES | {"parking": {"a": "cost_a * income"}})
    fit = jc.Logit("cost + parking + time").fit(data)
    first = jc.shares(fit, data.assign(cost={"b": "2*cost"}), against=data)
    second = jc.shares(fit, data.assign(cost_b="2*cost_b"), against=data)
    np.testing.assert_allclose(first.estimates, second.estimates)
    assert jc.elasticities(fit, data, "cost", alternatives=["b"]).estimates.loc["b", "b"] < 0
    data.assign(cost={"b": "2*cost"}).assign(cost_c="2*cost_c")


def test_common_scale_cancels_in_a_value_and_in_a_surplus(table):
    utility = {"*": "b.scale * (b.cost*cost + b.time*time)", "a": "b.a"}
    fit = jc.Logit(utility).with_params({"scale": 3.0, "cost": -2.0, "time": -1.0, "a": 1.0})
    assert jc.willingness_to_pay(fit, "cost")["estimate"].to_dict() == {"time": -0.5}
    data = build_wide(table)
    delay = jc.consumer_surplus(fit, data.assign(time="time + 1"), against=data, cost="cost")
    assert delay.estimates.item() == pytest.approx(-0.5)


def test_long_predictions_have_one_task_column_whatever_the_index(table):
    fit = jc.BinaryLogit("has_c ~ income").fit(table)
    twice = pd.concat([table, table], keys=["x", "y"])
    assert fit.predict(twice, long=True)["task"].iloc[-1] == ("y", 599)
    assert "task" in fit.predict(table.rename_axis("id"), long=True)


def test_censoring_masks_loglik_differences_but_not_rmse(table):
    rows = table.assign(y=(table["cost_a"] - table["income"]).clip(0))
    models = {"linear": jc.Linear("y ~ income"), "tobit": jc.Tobit("y ~ income")}
    gains = jc.holdout(models, rows, replications=2).differences.iloc[0]
    assert np.isnan(gains["loglik"])
    assert np.isfinite(gains["rmse"])
    criteria = jc.compare({name: x.fit(rows) for name, x in models.items()}, rows).table["aic"]
    assert criteria.isna().tolist() == [False, True]
