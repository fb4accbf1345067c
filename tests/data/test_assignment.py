"""After `assign`, every computed column equals that of data built from the changed table."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxchoice as jc
from jaxchoice.cli.data_loading import load_with_layout
from jaxchoice.serialization.migrations import MIGRATIONS
from tests.support import travel_data, travel_frame

FRAME = travel_frame()
CHAINS = [
    [{"y": "gc/hinc"}],
    [{"burden": "gc/hinc"}, {"y": "log(1 + burden) + ttme"}],
    [{"y": "gc/hinc"}, {"y": "2*y"}, {"y": {"air": "y + gc"}}],
    [{"y": {"air": "gc", "bus": "hinc"}}, {"y": {"bus": "3"}}],
    [{"y": "gc"}, {"y": {"car": "1"}}],
    [{"ttme": "ttme + gc"}, {"y": "ttme*hinc"}],
    [{"ratio": "ttme/hinc"}, {"ttme": "ttme + gc*ratio"}, {"y": "ratio"}],
]


def apply_changes(data, changes):
    for change in changes:
        data = data.assign(**change)
    return data


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("change", [{"gc": {"air": "2*gc"}}, {"hinc": "hinc + 5", "gc": "gc/2"}])
def test_change_commutes_with_the_definitions(chain, change):
    data = travel_data()
    base = apply_changes(data, chain).where("psize < 3").withdraw("train")
    expected = apply_changes(data.assign(**change), chain).where("psize < 3").withdraw("train")
    assert_allclose(base.assign(**change).get_numbers("y"), expected.get_numbers("y"))
    assert base.assign(**change).columns == expected.columns
    assert {*base.columns} == {*data.columns, *(name for step in chain for name in step)}


def test_change_may_read_its_own_dependent_but_not_its_alias():
    data = travel_data().assign(burden="gc/hinc")
    changed = data.assign(gc="where(burden > 3, gc/2, gc)")
    cost = data.get_numbers("gc")
    income = data.get_numbers("hinc")
    expected = np.where(cost / income > 3, cost / 2, cost)
    assert_allclose(changed.get_numbers("gc"), expected)
    assert_allclose(changed.get_numbers("burden"), expected / income)
    with pytest.raises(jc.ChoiceError, match="circular"):
        data.assign(old="gc", gc="2*old")
    frozen = data.assign(old="gc").assign(old="old", gc="2*old")
    assert_allclose(frozen.get_numbers("old"), cost)


def test_repeated_changes_keep_no_snapshots():
    data = apply_changes(travel_data(), [{"gc": {"air": "gc + 1"}}, {"gc": "2*gc"}] * 3)
    assert list(data.derived) == ["gc"]


def test_availability_follows_through_an_assigned_column():
    data = travel_data(FRAME.assign(runs=1), available="runs").assign(runs="gc < 1000")
    assert not data.assign(gc={"air": "1000"}).available[data.get_alternative_index("air")].any()


def test_attribute_that_shadows_its_column_still_reads_the_table():
    frame = pd.DataFrame({"cost": [1.0, 2.0], "rate": [3.0, 4.0]})
    attributes = {"cost": {"a": "cost*rate", "b": "cost"}}
    data = jc.ChoiceData.from_wide(frame, alternatives=["a", "b"], attributes=attributes)
    changed = data.assign(cost="cost + 1").assign(rate="10")
    assert_allclose(changed.get_numbers("cost"), [[11, 21], [2, 3]])


def test_sample_follows_its_columns():
    options = {"weight": "hinc", "frequency": "psize", "person": "home"}
    frame = FRAME.assign(home=FRAME["individual"])
    change = {"hinc": "hinc + 5", "psize": "psize + 1", "home": "individual > 99"}
    sample = travel_data(frame, **options).assign(**change).sample
    rebuilt = frame.assign(**{name: frame.eval(text) for name, text in change.items()})
    expected = travel_data(rebuilt, **options).sample
    assert_allclose(sample.total_weights, expected.total_weights)
    assert_allclose(sample.clusters.of_task, expected.clusters.of_task)
    with pytest.raises(jc.ChoiceError, match="cannot change an outcome"):
        travel_data().assign(choice="1 - choice")


@pytest.mark.parametrize("effect", [jc.marginal_effects, jc.elasticities])
@pytest.mark.parametrize("column", ["gc", "hinc"])
def test_effects_through_assigned_columns_equal_those_through_define(effect, column):
    data = travel_data()
    define = {"ratio": "gc/hinc", "burden": "sqrt(ratio)"}
    params = {"gc": -0.01, "burden": -0.5}
    assigned = jc.Logit("gc + burden | 0").with_params(params)
    defined = jc.Logit("gc + burden | 0", define=define).with_params(params)
    expected = effect(defined, data, column).estimates
    assert_allclose(effect(assigned, data.assign(**define), column).estimates, expected, 1e-6)


def test_saved_layout_replays_assignments_as_its_version_did(tmp_path):
    FRAME.to_csv(tmp_path / "trips.csv", index=False)
    keys = {"file": str(tmp_path / "trips.csv")}
    data = travel_data().assign(burden="gc/hinc").assign(gc="2*gc")
    assert_allclose(
        load_with_layout(data.layout, keys).get_numbers("burden"), data.get_numbers("burden")
    )
    _, changes = MIGRATIONS[2](["changes", data.layout["changes"]])
    old = load_with_layout({**data.layout, "changes": changes}, keys)
    assert_allclose(old.get_numbers("gc"), data.get_numbers("gc"))
    assert_allclose(old.get_numbers("burden"), data.get_numbers("burden") / 2)
