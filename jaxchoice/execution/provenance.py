"""The inputs that a study's results depend on, which identify a checkpoint and label an export."""

import hashlib
import json
import platform
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import partial
from types import CodeType, FunctionType
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxchoice
from jaxchoice.arrays import AnyArray
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.data.sample import Sample
from jaxchoice.serialization.registry import get_stored_form
from jaxchoice.threads import map_in_threads

Provenance: TypeAlias = dict[str, Any]
"""Plain JSON: `study`, `model`, `data`, `seed`, the study's settings, and `versions`."""

MIN_PARALLEL_BYTES = 1 << 22


def build_provenance(
    study: str,
    models: object,
    data: Sequence[BoundModel | AnyArray],
    seed: int,
    settings: Mapping[str, object],
) -> Provenance:
    """Describe a study. The digest of `data` covers only the values that its fits read.

    The names and the order of `settings` are part of a checkpoint's identity.
    """
    arrays = [
        array
        for part in data
        for array in (_list_model_arrays(part) if isinstance(part, BoundModel) else [part])
    ]
    versions = {package.__name__: package.__version__ for package in (jaxchoice, jax, np, pd)}
    return {
        "study": study,
        "model": describe_value(models),
        "data": compute_digest(arrays),
        "seed": int(seed),
        **{name: describe_value(value) for name, value in settings.items()},
        "sampled_sets": any(
            "correction" in part.problem.arrays for part in data if isinstance(part, BoundModel)
        ),
        "versions": versions | {"python": platform.python_version()},
    }


def _list_model_arrays(bound_model: BoundModel) -> list[AnyArray]:
    """Return the problem's arrays in order of name, its parameter names and its sample design."""
    arrays = {**bound_model.problem.arrays, **bound_model.problem.constants}
    parts = (arrays[name] for name in sorted(arrays))
    columns = [column for x in parts for column in ([x] if isinstance(x, np.ndarray) else x)]
    names = np.array(bound_model.parameter_names)
    return [*columns, names, *list_sample_arrays(bound_model.data.sample)]


def list_sample_arrays(sample: Sample) -> list[AnyArray]:
    """Return the arrays that determine which tasks are resampled or held out together."""
    people = [] if sample.person is None else [sample.person.codes]
    if not sample.is_grouped:
        return people
    clusters = sample.clusters
    design = [clusters.of_task, clusters.within, clusters.copies, clusters.stratum]
    return [*people, *design, np.array(sample.lonely)]


def compute_digest(arrays: Sequence[AnyArray]) -> str:
    """Return the SHA-256 of the arrays' types, shapes and contents."""
    is_large = sum(array.nbytes for array in arrays) > MIN_PARALLEL_BYTES
    digests = map_in_threads(_hash_array, arrays, parallel=is_large)
    return hashlib.sha256(b"".join(digests)).hexdigest()


def _hash_array(array: AnyArray) -> bytes:
    """Return the SHA-256 of one array's type, shape and contents."""
    hasher = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
    hasher.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return hasher.digest()


def describe_value(value: Any, ancestor_ids: tuple[int, ...] = ()) -> Any:
    """Return plain JSON that is the same in every process, and changes when `value` does."""
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return float(value) if np.isfinite(value) else str(value)
    if id(value) in ancestor_ids:
        return "itself"
    describe_child = partial(describe_value, ancestor_ids=(*ancestor_ids, id(value)))
    if isinstance(value, np.generic):
        return describe_child(value.item())
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        return describe_child(jax.random.key_data(value))
    if isinstance(value, np.ndarray | jax.Array):
        array = np.asarray(value)
        return describe_child(array.tolist()) if array.dtype.hasobject else compute_digest([array])
    if isinstance(value, Mapping | pd.Series):
        return {str(name): describe_child(item) for name, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [describe_child(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    if isinstance(value, FunctionType | CodeType):
        text = json.dumps(describe_child(_list_function_parts(value)))
        return f"function {hashlib.sha256(text.encode()).hexdigest()[:16]}"
    type_name, members = get_stored_form(value) or (type(value).__name__, _get_members(value))
    if members is None:
        return str(getattr(value, "__name__", None) or repr(value).split(" at 0x")[0])
    described = {name: describe_child(item) for name, item in members.items() if item is not None}
    return {"type": type_name} | described


def _list_function_parts(function: FunctionType | CodeType) -> list[object]:
    """Return a function's code, and the constants and same-module functions that it refers to."""
    if isinstance(function, CodeType):
        return [function.co_code.hex(), function.co_consts, function.co_names]
    referenced = [function.__globals__.get(name) for name in function.__code__.co_names]
    global_values = [
        value
        for value in referenced
        if isinstance(value, int | float | str | np.ndarray)
        or (isinstance(value, FunctionType) and value.__module__ == function.__module__)
    ]
    defaults = [function.__defaults__, function.__kwdefaults__]
    return [function.__code__, *defaults, read_closure(function), global_values]


def read_closure(function: FunctionType) -> list[object]:
    """Return the values of the function's closure variables, skipping those that are unbound."""
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):
            values.append(cell.cell_contents)
    return values


def _get_members(value: Any) -> Mapping[str, object] | None:
    """Return the contents of a partial, a scikit-learn estimator or a dataclass; else None."""
    if isinstance(value, type):
        return None
    if isinstance(value, partial):
        return {"function": value.func, "arguments": value.args, **value.keywords}
    if hasattr(value, "get_params"):
        return dict(value.get_params(deep=False))
    return {x.name: getattr(value, x.name) for x in fields(value)} if is_dataclass(value) else None
