"""A model of the user's own class is saved as data, and gets its code back from `model=`."""

from dataclasses import dataclass, replace

import pandas as pd
import pytest

import jaxchoice as jc

UTILITY = "gc + ttme"


@dataclass(frozen=True, eq=False)
class TaggedLogit(jc.Logit):
    tag: object = None


@dataclass(frozen=True, eq=False)
class OtherLogit(jc.Logit):
    pass


@pytest.fixture(scope="module")
def data():
    return jc.datasets.travel_mode()


@pytest.fixture(scope="module")
def fit(data):
    return TaggedLogit(UTILITY, tag=("a", 1)).fit(data)


@pytest.fixture
def save(tmp_path):
    def save_with_warning(result):
        with pytest.warns(jc.ChoiceWarning, match="holds no code"):
            result.save(tmp_path / "result.jaxchoice")
        return tmp_path / "result.jaxchoice"

    return save_with_warning


def test_fit_round_trips_with_its_model(fit, data, save):
    loaded = jc.load(save(fit), model=fit.model)
    assert loaded.model is fit.model
    pd.testing.assert_frame_equal(loaded.predict(data), fit.predict(data), check_exact=True)


@pytest.mark.parametrize("model", [None, jc.Logit(UTILITY), OtherLogit(UTILITY), TaggedLogit])
def test_missing_or_different_model_is_rejected(fit, save, model):
    with pytest.raises(jc.ChoiceError, match=r"'TaggedLogit'.*model="):
        jc.load(save(fit), model=model)


def test_data_fields_come_from_the_file(fit, save):
    model = jc.load(save(fit), model=TaggedLogit("invc")).model
    assert (type(model), model.utility, model.tag) == (TaggedLogit, UTILITY, ("a", 1))


def test_different_data_fields_beside_a_function_warn(fit, save):
    path = save(replace(fit, model=TaggedLogit(UTILITY, tag=max)))
    with pytest.warns(jc.ChoiceWarning, match="differs .* in 'utility'.* its 'tag'"):
        model = jc.load(path, model=TaggedLogit("invc", tag=min)).model
    assert (model.utility, model.tag) == (UTILITY, min)


def test_study_round_trips(fit, data, save):
    study = jc.bootstrap(fit.model, data, replications=4)
    loaded = jc.load(save(study), model=fit.model)
    assert loaded.summary() == study.summary()
    assert loaded.fit.model is fit.model


def test_wrapped_model_is_found_inside_its_wrapper(fit, save):
    mixed = jc.Mixed(fit.model, random={"gc": "normal"})
    path = save(replace(fit, model=mixed))
    for model in (mixed, fit.model):
        loaded = jc.load(path, model=model).model
        assert (loaded.model, loaded.random) == (fit.model, mixed.random)


def test_table_of_several_user_models_takes_a_list(fit, save):
    other = replace(fit, model=OtherLogit(UTILITY))
    table = jc.table({"first": fit, "second": other})
    assert jc.load(save(table), model=[other.model, fit.model]).summary() == table.summary()


def test_two_functions_under_one_title_are_rejected(fit, tmp_path):
    fits = {x.__name__: replace(fit, model=TaggedLogit(UTILITY, tag=x)) for x in (min, max)}
    with pytest.raises(jc.ChoiceError, match="Save each fit separately"):
        jc.table(fits).save(tmp_path / "table.jaxchoice")
