"""Conversion of results to JSON values and named arrays, and back.

JSON's native values represent themselves. Any other value is an object with a `type` key.

A model is *user-defined* if its class is not registered or it holds a function. Only its title and
its data fields are stored; the caller of `load` supplies the class and the remaining fields.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any

import numpy as np

from jaxchoice.arrays import AnyArray
from jaxchoice.errors import ChoiceError, format_list, warn
from jaxchoice.serialization.registry import STORED_CLASSES, find_stored_name, get_stored_form
from jaxchoice.serialization.values import BUILDERS, decompose_value


@dataclass(eq=False)
class Encoder:
    """Converts values to JSON, and collects the arrays that the JSON refers to."""

    arrays: dict[str, AnyArray] = field(default_factory=dict)
    omitted_code: dict[str, list[Any]] = field(default_factory=dict)
    """The class and the unstored field values of each user-defined model, by title."""

    def encode(self, value: Any, field_name: str = "result") -> Any:
        """Return the JSON form of `value`, whose innermost enclosing field is `field_name`."""
        if isinstance(value, np.generic) and value.dtype.kind not in "mM":
            value = value.item()
        if value is None or isinstance(value, int | str):
            return value
        if isinstance(value, float) and math.isfinite(value):
            return value
        if isinstance(value, list):
            return [self.encode(item, field_name) for item in value]
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            member_name = f"arrays/{len(self.arrays)}.npy"
            self.arrays[member_name] = value
            return {"type": "array", "file": member_name}
        if field_name == "model" and _is_user_defined(value):
            return self._encode_user_model(value)
        if is_dataclass(value) and (stored_form := get_stored_form(value)):
            stored_name, values = stored_form
            return {"type": "record", "name": stored_name, "fields": self._encode_fields(values)}
        if (decomposition := decompose_value(value)) is None:
            raise ChoiceError(
                f"Cannot save `{field_name}`, which holds a {type(value).__name__}. A saved file "
                "holds only jaxchoice's own classes, tables, numbers and text."
            )
        type_name, parts = decomposition
        return {"type": type_name} | {k: self.encode(part, field_name) for k, part in parts.items()}

    def _encode_fields(self, values: dict[str, Any]) -> dict[str, Any]:
        """Encode each value under its field name."""
        return {name: self.encode(value, name) for name, value in values.items()}

    def _encode_user_model(self, model: Any) -> dict[str, Any]:
        """Encode the title and the data fields of a user-defined model."""
        values = _get_init_values(model)
        data_values = {name: value for name, value in values.items() if _is_data(value)}
        code = [type(model), *(value for name, value in values.items() if name not in data_values)]
        previous_code = self.omitted_code.setdefault(model.title, code)
        if list(map(id, previous_code)) != list(map(id, code)):
            raise ChoiceError(
                f"The result holds two models titled {model.title!r} with different Python code, "
                "which jc.load could not tell apart. Save each fit separately."
            )
        encoded_fields = self._encode_fields(data_values)
        return {"type": "own_model", "title": model.title, "fields": encoded_fields}


def _get_init_values(instance: Any) -> dict[str, Any]:
    """Return the constructor arguments of a dataclass instance."""
    return {x.name: getattr(instance, x.name) for x in fields(instance) if x.init}


def _is_user_defined(model: Any) -> bool:
    """Return whether `model` is a dataclass that is not registered or that holds a function."""
    if not is_dataclass(model) or not hasattr(model, "title"):
        return False
    is_registered = find_stored_name(type(model)) is not None
    return not is_registered or any(map(callable, _get_init_values(model).values()))


def _is_data(value: Any) -> bool:
    """Return whether `value` can be stored completely."""
    try:
        Encoder().encode(value)
    except ChoiceError:
        return False
    return True


def _has_same_encoding(first: Any, second: Any) -> bool:
    """Return whether both values can be stored, and would be stored identically."""
    if not _is_data(first) or not _is_data(second):
        return False
    first_encoder = Encoder()
    second_encoder = Encoder()
    return first_encoder.encode(first) == second_encoder.encode(second) and all(
        np.array_equal(array, second_encoder.arrays[name])
        for name, array in first_encoder.arrays.items()
    )


@dataclass(eq=False)
class Decoder:
    """Converts JSON back to values, reading each array through `read_array`."""

    read_array: Callable[[str], AnyArray]
    user_models: Sequence[Any]
    """The models that supply the code of the file's user-defined models."""
    is_model_used: bool = False
    _read_members: set[str] = field(default_factory=set)

    def decode(self, node: Any) -> Any:
        """Return the value that the JSON `node` represents."""
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        match node["type"]:
            case "record":
                return self._decode_record(node["name"], node["fields"])
            case "array":
                return self._decode_array(node["file"])
            case "own_model":
                return self._decode_user_model(node["title"], node.get("fields", {}))
            case type_name if type_name in BUILDERS:
                parts = {name: self.decode(part) for name, part in node.items() if name != "type"}
                return BUILDERS[type_name](**parts)
        raise _create_unknown_content_error(f"a value of type {node['type']!r}")

    def _decode_record(self, stored_name: str, nodes: dict[str, Any]) -> Any:
        """Call a registered constructor, which validates its fields and supplies defaults."""
        if stored_name not in STORED_CLASSES:
            raise _create_unknown_content_error(f"a {stored_name!r}")
        entry = STORED_CLASSES[stored_name]
        attributes = entry.attributes
        if unknown := nodes.keys() - attributes.keys():
            raise _create_unknown_content_error(f"a {stored_name} with {format_list(unknown)}")
        values = {attributes[name]: self.decode(node) for name, node in nodes.items()}
        return entry.import_class()(**values)

    def _decode_array(self, member_name: str) -> AnyArray:
        """Read an array at most once, so that a small file cannot fill memory with copies."""
        if member_name in self._read_members:
            raise ValueError("an array is used twice")
        self._read_members.add(member_name)
        return self.read_array(member_name)

    def _decode_user_model(self, title: str, nodes: dict[str, Any]) -> Any:
        """Return the caller's model of this `title`, with the stored values of its data fields."""
        model = self._find_user_model(title)
        self.is_model_used = True
        values = _get_init_values(model)
        if unknown := nodes.keys() - values.keys():
            raise ChoiceError(
                f"Its model, {title!r}, was saved with the fields {format_list(unknown)}, which "
                "`model` lacks. Pass a model of the class that was fitted."
            )
        stored = {name: self.decode(node) for name, node in nodes.items()}
        changes = {k: x for k, x in stored.items() if not _has_same_encoding(x, values[k])}
        if changes and (unstored := values.keys() - stored.keys()):
            warn(
                f"`model` differs from the saved {title} in {format_list(changes)}, so the saved "
                f"values are used. Check that its {format_list(unstored)} is the one that was "
                "fitted, which a file cannot record."
            )
        return replace(model, **changes) if changes else model

    def _find_user_model(self, title: str) -> Any:
        """Search the caller's models, and the models that they wrap, for `title`."""
        for model in self.user_models:
            while is_dataclass(model) and not isinstance(model, type):
                if getattr(model, "title", None) == title:
                    return model
                model = getattr(model, "model", None)
        raise ChoiceError(
            f"Its model, {title!r}, is defined by a Python function or class, and a saved file "
            "holds no code. Build the same model again, and pass it: jc.load(path, model=...)."
        )


def _create_unknown_content_error(description: str) -> ChoiceError:
    """Return the error for a type, class or field that this version does not define."""
    return ChoiceError(
        f"It holds {description}, which this jaxchoice does not know. If a later version wrote it, "
        "upgrade jaxchoice."
    )
