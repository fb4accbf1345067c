"""The registry matches the code, and stored names do not depend on names in the code."""

import inspect
from dataclasses import dataclass, fields

import pytest

import jaxchoice as jc
from jaxchoice.execution.provenance import describe_value
from jaxchoice.models.model import Model
from jaxchoice.results.result import Result
from jaxchoice.serialization.codec import Decoder, Encoder
from jaxchoice.serialization.registry import STORED_CLASSES, StoredClass, find_stored_name


@pytest.mark.parametrize("stored_name", STORED_CLASSES)
def test_registered_fields_match_the_dataclass(stored_name):
    entry = STORED_CLASSES[stored_name]
    cls = entry.import_class()
    assert sorted(entry.attributes.values()) == sorted(x.name for x in fields(cls) if x.init)
    assert find_stored_name(cls) == stored_name


def test_every_concrete_result_model_and_scheme_is_registered():
    for name in jc.__all__:
        getattr(jc, name)
    classes = [Result, STORED_CLASSES["Given"].import_class().__base__]
    for cls in classes:
        classes += [x for x in cls.__subclasses__() if x.__module__.startswith("jaxchoice.")]
    exports = [getattr(jc, name) for name in jc.__all__]
    classes += [x for x in exports if isinstance(x, type) and issubclass(x, Model)]
    assert [x for x in classes if not inspect.isabstract(x) and not find_stored_name(x)] == []


@dataclass(frozen=True)
class RenamedLasso:
    weight: float


def test_renaming_a_class_and_a_field_changes_no_stored_name(monkeypatch):
    expected_node = Encoder().encode(jc.Lasso(0.5))
    expected_identity = describe_value(jc.Lasso(0.5))
    monkeypatch.setattr(jc, "RenamedLasso", RenamedLasso, raising=False)
    monkeypatch.setitem(STORED_CLASSES, "Lasso", StoredClass("RenamedLasso", "strength=weight"))
    assert Encoder().encode(RenamedLasso(0.5)) == expected_node
    assert describe_value(RenamedLasso(0.5)) == expected_identity
    assert Decoder({}.__getitem__, []).decode(expected_node) == RenamedLasso(0.5)
