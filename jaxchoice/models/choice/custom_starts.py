"""The start search for a user's function, whose structure is inferred from its slopes."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from jaxchoice.arrays import Bools, Floats
from jaxchoice.core.problem import Parameter
from jaxchoice.design.grids import EXPONENTS, list_locations, list_rates
from jaxchoice.models.assembly import Piece
from jaxchoice.optimize.starts import Candidate, MultiStart, spread_candidates

MAX_PARAMETERS = 64
MAX_NONLINEAR = 8
"""A function with more parameters, or more nonlinear ones, is a network: it has one start."""
MAX_GRIDS = 4
MAX_GRID_COLUMNS = 8
LOCATION_COUNT = 128


def add_search(
    piece: Piece,
    compute_slopes: Callable[[Floats], Floats],
    columns: Sequence[Floats],
    initialized: Collection[str],
) -> Piece:
    """Return `piece` with a start search, which is empty if its function is linear.

    `compute_slopes` gives the function's largest absolute slope in each parameter at a point.
    `columns` are samples of the values that it reads. `initialized` names keep their values.
    """
    parameters = piece.parameters
    unsearched = replace(piece, search=MultiStart())
    if not 0 < len(parameters) <= MAX_PARAMETERS:
        return unsearched
    columns = [x for x in columns if len(np.unique(x)) > 2][:MAX_GRID_COLUMNS]
    point = _find_probe_point(parameters, compute_slopes, columns)
    slopes = compute_slopes(point)
    # Entry (j, k) says that parameter j changes the slope in parameter k.
    interacts = np.array(
        [
            ~np.isclose(compute_slopes(x), slopes, rtol=1e-9, atol=0, equal_nan=True)
            for x in point * (1 + 1e-3 * np.eye(len(point)))
        ]
    )
    is_curved = interacts.diagonal()
    is_linear = _select_linear(interacts)
    if not 0 < (~is_linear).sum() <= MAX_NONLINEAR:
        return unsearched
    names = np.array([x.name for x in parameters])
    is_varied = np.array([{x.name, *x.groups}.isdisjoint(initialized) for x in parameters])
    parameters = [
        replace(x, scale=x.scale if x.scale > 1e-12 * slope else slope, steady=False)
        for x, slope in zip(parameters, np.nan_to_num(slopes, posinf=0), strict=True)
    ]
    nonlinear = [x for x, linear in zip(parameters, is_linear, strict=True) if not linear]
    grids = [
        partial(_build_grid, str(names[j]), names[interacts[j] & is_linear].tolist(), columns)
        for j in np.flatnonzero(is_curved & is_varied)[:MAX_GRIDS]
    ]
    candidates = partial(spread_candidates, nonlinear, initialized)
    search = MultiStart([x.name for x in nonlinear], candidates, grids)
    return replace(piece, parameters=parameters, search=search)


def _find_probe_point(
    parameters: Sequence[Parameter],
    compute_slopes: Callable[[Floats], Floats],
    columns: Sequence[Floats],
) -> Floats:
    """Return a point near the start with no zeros, and as few vanishing slopes as possible."""

    def count_vanishing(point: Floats) -> int:
        slopes = compute_slopes(point)
        return int((~((slopes > 1e-30) & (slopes < 1e30))).sum())

    offsets = np.linspace(0.011, 0.017, len(parameters))
    best_point = np.array([x.start for x in parameters]) + offsets
    min_count = count_vanishing(best_point)
    sizes = [size for x in columns for size in (np.median(x), 1 / abs(x).max())]
    for index, size in product(range(len(parameters)), sizes):
        if not min_count:
            break
        trial = np.where(np.arange(len(best_point)) == index, size * (1 + offsets), best_point)
        if (count := count_vanishing(trial)) < min_count:
            best_point = trial
            min_count = count
    return np.asarray(best_point)


def _select_linear(interacts: Bools) -> Bools:
    """Return parameters in which, together, the function is linear."""
    is_linear = np.zeros(len(interacts), dtype=bool)
    for index in np.argsort(interacts.sum(axis=1), kind="stable"):
        is_linear[index] = not interacts[index, index] and not interacts[index, is_linear].any()
    return is_linear


def _build_grid(
    name: str, multipliers: Sequence[str], columns: Sequence[Floats], center: Candidate
) -> list[Mapping[str, float]]:
    """Return the values of `name` as an exponent, and as a location, rate or width of a column."""
    parts = [EXPONENTS]
    for column in columns:
        rates = list_rates(column)[:: min(3, len(columns))]
        parts += [list_locations(column, LOCATION_COUNT // len(columns)), rates, 1 / rates]
    return [dict.fromkeys(multipliers, 0.0) | {name: x} for x in np.unique(np.concatenate(parts))]
