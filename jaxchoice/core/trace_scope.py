"""Separation of JAX's trace caches by the fingerprint of user code."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import jax

_trace_context = jax.make_user_context(None)  # type: ignore[no-untyped-call]
"""Part of the key of JAX's trace caches, including those of a user's `jax.jit` and `lax.scan`."""


def isolate_traces(fingerprint: str) -> AbstractContextManager[Any]:
    """Reuse only those JAX traces that were cached under `fingerprint`. No effect if it is ""."""
    return _trace_context(fingerprint) if fingerprint else nullcontext()


def get_trace_scope() -> str | None:
    """Return the fingerprint of the innermost `isolate_traces`; None outside of any."""
    fingerprint: str | None = _trace_context.value
    return fingerprint
