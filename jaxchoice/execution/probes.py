"""Detecting changes to a study's user code by its values, which do not depend on JAX's version."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import partial
from types import FunctionType, MethodType
from typing import Any, TypeAlias

import numpy as np

from jaxchoice.arrays import Floats
from jaxchoice.backend.objective import create_likelihood_objective
from jaxchoice.backend.tracing import is_user_defined
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.problem import Problem
from jaxchoice.execution.provenance import read_closure

Probe: TypeAlias = dict[str, Floats]
"""`points` (P, K) of one model's free parameters, and its log-likelihood `values` (P,) there."""

PROBE_STEP_SIZES = np.repeat([0.03, 0.3, 1.0, 5.0], 4)
"""The standard deviation of each point's step from the starting values, in units of utility."""
PROBE_TOLERANCE = 1e-9
LIBRARY_PACKAGES = frozenset(
    ("builtins", "functools", "jax", "jaxchoice", "numpy", "optax", "pandas", "scipy", "sklearn")
)


def find_user_models(job: object) -> list[BoundModel]:
    """Return the bound models in `job` whose kernel contains user code."""
    return [
        value
        for value in _iterate_objects(job, {})
        if isinstance(value, BoundModel)
        and any(getattr(x, "fingerprint", "") for x in _iterate_objects(value.problem.kernel, {}))
    ]


def has_unprobed_code(job: object) -> bool:
    """Return whether a classifier or solver in `job` has state that no probe or digest covers."""
    roots = [
        getattr(value, name, None)
        for value in _iterate_objects(job, {})
        if is_dataclass(value)
        for name in ("classifier", "solver")
    ]
    return any(map(_is_opaque, _iterate_objects(roots, {}, include_callables=True)))


def _is_opaque(value: Any) -> bool:
    """Return whether `value` is a random generator, or code from outside known libraries."""
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return True
    package = str(getattr(value, "__module__", None) or "builtins").partition(".")[0]
    return package not in LIBRARY_PACKAGES and (callable(value) or hasattr(value, "get_params"))


def _iterate_objects(
    value: Any, visited: dict[int, Any], *, include_callables: bool = False
) -> Iterator[Any]:
    """Yield `value` and, once each, the objects in its fields. A bound model is a leaf."""
    if id(value) in visited:
        return
    visited[id(value)] = value
    yield value
    children: list[Any] = []
    if isinstance(value, list | tuple):
        children = list(value)
    elif is_dataclass(value) and not isinstance(value, BoundModel) and not is_user_defined(value):
        children = [getattr(value, field.name) for field in fields(value)]
    elif include_callables:
        children = _list_dependencies(value)
    for child in children:
        yield from _iterate_objects(child, visited, include_callables=include_callables)


def _list_dependencies(value: Any) -> list[Any]:
    """Return the objects that a mapping, callable or estimator refers to."""
    if isinstance(value, Mapping):
        return list(value.values())
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, FunctionType) and not _is_opaque(value):
        return read_closure(value)
    if hasattr(value, "get_params") and not isinstance(value, type):
        return [value.get_params(deep=False)]
    return []


def create_probes(models: Sequence[BoundModel], device: str | None) -> list[Probe]:
    """Evaluate each model's log-likelihood on its data at points around its starting values."""
    probes = []
    for model in models:
        points = _draw_points(model.problem)
        probes.append({"points": points, "values": _evaluate_loglik(model, points, device)})
    return probes


def match_probes(models: Sequence[BoundModel], probes: Sequence[Probe], device: str | None) -> bool:
    """Return whether each model has its probe's `values` at its `points`, up to rounding."""
    return len(models) == len(probes) and all(
        probe["points"].shape[1] == len(model.problem.free_parameters)
        and np.allclose(
            _evaluate_loglik(model, probe["points"], device),
            probe["values"],
            rtol=PROBE_TOLERANCE,
            atol=PROBE_TOLERANCE,
        )
        for model, probe in zip(models, probes, strict=True)
    )


def _draw_points(problem: Problem) -> Floats:
    """Return reproducible points (P, K) around the starting values, within the bounds."""
    noise = np.random.default_rng(0).standard_normal(
        (len(PROBE_STEP_SIZES), len(problem.free_parameters))
    )
    steps = PROBE_STEP_SIZES[:, None] * noise / problem.scale
    return np.asarray((problem.start + steps).clip(problem.lower, problem.upper))


def _evaluate_loglik(model: BoundModel, points: Floats, device: str | None) -> Floats:
    """Return the log-likelihood (P,) at `points` (P, K)."""
    objective = create_likelihood_objective(model.problem, device)
    return objective.repeat_rows(len(points)).evaluate(points).value
