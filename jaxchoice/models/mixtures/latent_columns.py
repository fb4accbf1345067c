"""The dependence of a base model's arrays on latent columns, found by binding at test values."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from jaxchoice.arrays import AnyArray, Floats
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.errors import ChoiceError, format_list
from jaxchoice.models.mixtures.latent_variables import SLOPE_PREFIX
from jaxchoice.models.traits import get_base_state

Binder: TypeAlias = Callable[[Mapping[str, Floats]], BoundModel]
"""Binds the base model with these latent columns."""


def linearize_arrays(bind: Binder, base: BoundModel, proxies: Mapping[str, Floats]) -> BoundModel:
    """Return the base model at latent values of 0, with the slopes of the arrays that vary.

    `base` is bound at `proxies`, where the result must reproduce its arrays.
    """
    names = list(proxies)
    zeros = dict.fromkeys(names, np.zeros(len(base.data)))
    state = get_base_state(base.state)
    learned = [*state.get("transforms", ()), *state.get("categories", ())]
    if any(_reads_any(term, names) for term in learned):
        raise _create_nonlinear_error(names)
    origin = bind(zeros)
    steps = [bind(zeros | {name: zeros[name] + 1}) for name in names]
    if any(x.problem.kernel != base.problem.kernel for x in (origin, *steps)):
        raise _create_nonlinear_error(names)
    slopes: dict[str, AnyArray] = {}
    for key, values in origin.problem.arrays.items():
        at_zero, expected, *at_one = (
            np.asarray(x, dtype=float)
            for x in (values, *(other.problem.arrays[key] for other in (base, *steps)))
        )
        if all(np.array_equal(at_zero, x, equal_nan=True) for x in (expected, *at_one)):
            continue
        slope = np.array(at_one) - at_zero
        actual = at_zero + np.einsum("l...n,ln->...n", slope, np.array([*proxies.values()]))
        if not np.allclose(actual, expected, rtol=1e-7, atol=1e-9 * abs(expected).max()):
            raise _create_nonlinear_error(names)
        slopes |= {key: at_zero, SLOPE_PREFIX + key: slope}
    problem = replace(origin.with_arrays(slopes).problem, parameters=base.problem.parameters)
    columns = {name: x for name, x in origin.data.derived.items() if name not in proxies}
    return replace(base, problem=problem, data=origin.data.replace_fields(derived=columns))


def _reads_any(term: str, names: list[str]) -> bool:
    """Return whether the text of `term` has one of `names` as a word."""
    return any(re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", term) for name in names)


def _create_nonlinear_error(names: list[str]) -> ChoiceError:
    """Return the error for a latent variable inside a function that has no parameter."""
    return ChoiceError(
        f"The utility applies a function or a comparison to {format_list(names)}, or multiplies "
        "two latent variables, in a part that has no parameter. Put a parameter inside that part, "
        f"as in exp(b.k * {names[0]}), and fix it at 1 if it is not to be estimated."
    )
