"""Cache keys for user code, computed from the operations and constants that it traces to.

A Python function can read globals, closures and attributes, so neither its identity nor its
bytecode determines what it computes.
"""

import hashlib
import secrets
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxchoice.backend.devices import use_float64
from jaxchoice.core.trace_scope import isolate_traces


def is_user_defined(value: object) -> bool:
    """Whether a class, a function or the class of an instance is defined outside this package."""
    definition = value if isinstance(value, type | FunctionType) else type(value)
    return definition.__module__.partition(".")[0] != "jaxchoice"


def compute_fingerprint(function: Callable[..., Any], *arguments: Any) -> str:
    """Hash the operations and constants of a new trace of `function(*arguments)`.

    The hash depends on the JAX version, so it is a cache key and must not be saved.
    """
    with use_float64(), isolate_traces(secrets.token_hex(16)):
        closed_jaxpr = jax.make_jaxpr(function)(*arguments)
    digest = hashlib.sha256()
    for token in _serialize_value(closed_jaxpr):
        digest.update(len(token).to_bytes(8) + token)
    return digest.hexdigest()


def _serialize_value(value: Any) -> Iterator[bytes]:
    """Yield the tokens of `value`. Unlike a printed jaxpr, they cover all elements of constants."""
    from jax.extend.core import ClosedJaxpr, Jaxpr  # A slow import that only user code needs.

    if isinstance(value, ClosedJaxpr):
        yield from _serialize_jaxpr(value.jaxpr)
        yield from _serialize_value(value.consts)
    elif isinstance(value, Jaxpr):
        yield from _serialize_jaxpr(value)
    elif isinstance(value, list | tuple):
        yield b"sequence %d" % len(value)
        for item in value:
            yield from _serialize_value(item)
    elif isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        yield from _serialize_value((str(value.dtype), jax.random.key_data(value)))
    elif hasattr(value, "__array__"):
        array = np.asarray(value)
        yield f"{array.dtype}{array.shape}".encode()
        yield array.tobytes()
    else:
        yield repr(value).encode()


def _serialize_jaxpr(jaxpr: Any) -> Iterator[bytes]:
    """Yield the tokens of `jaxpr`, with variables numbered by first appearance."""
    from jax.extend.core import Literal

    variable_indices: dict[Any, int] = {}

    def describe_atoms(atoms: Any) -> list[tuple[str, Any]]:
        """Return each atom's type, with its value or its variable number."""
        return [
            (str(atom.aval), np.asarray(atom.val))
            if isinstance(atom, Literal)
            else (str(atom.aval), variable_indices.setdefault(atom, len(variable_indices)))
            for atom in atoms
        ]

    yield from _serialize_value(describe_atoms([*jaxpr.constvars, *jaxpr.invars]))
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        parameters = {key: value for key, value in equation.params.items() if key != "name"}
        if name.startswith(("custom_jvp", "custom_vjp")):
            # The derivative rules are Python objects; callers trace the gradient to cover them.
            parameters = {"call_jaxpr": parameters["call_jaxpr"]}
        elif "callback" in name:
            # A host callback cannot be compared, so its program is never shared.
            parameters = {"token": secrets.token_hex(16)}
        operands = describe_atoms(equation.invars)
        results = describe_atoms(equation.outvars)
        yield from _serialize_value((name, operands, results, sorted(parameters.items())))
    yield from _serialize_value(describe_atoms(jaxpr.outvars))
