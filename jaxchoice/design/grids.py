"""Grids of starting values for the nonlinear parameters of an expression, in the data's units.

A parameter's role follows from the operation in which it first meets the data: a location is added
to it or compared with it, a rate multiplies or divides it, and an exponent raises it to a power.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np

from jaxchoice.arrays import Floats
from jaxchoice.data.expression import (
    COMPARISONS,
    Call,
    Constant,
    Name,
    Node,
    Parameter,
    list_columns,
    list_parameters,
    walk_tree,
)
from jaxchoice.design.expressions import iterate_summands, sum_nodes
from jaxchoice.design.nonlinear import evaluate_on_host
from jaxchoice.design.starting_values import StartingValues

EXPONENTS = np.arange(-3, 4.1, 0.25) + 0.01
"""Offset from 0, at which a power is constant."""
LOCATION_COUNT = 192
RATE_COUNT = 12
NARROW_QUANTILE = 0.1
"""The share of the data that a narrow peak covers."""
MULTIPLIER_SHRINKAGE = 0.02
"""A term restarts near 0, from where Newton's first step in its multiplier is reliable."""


class _Site(NamedTuple):
    """An operation between `coefficient`, which has no columns, and `operand`, which has."""

    role: Literal["location", "exponent", "factor", "divisor", "base"]
    coefficient: Node
    operand: Node
    term: Node
    arrays: Mapping[str, Floats]


def list_locations(values: Floats, count: int = LOCATION_COUNT) -> Floats:
    """Return quantiles of `values`, and points at geometric distances outside their range."""
    distances = values.std() * np.geomspace(0.01, 10, 4)
    quantiles = np.quantile(values, (np.arange(count) + 0.5) / count)
    return np.unique([*(values.min() - distances), *quantiles, *(values.max() + distances)])


def list_rates(values: Floats) -> Floats:
    """Return factors of both signs that take `values` from a negligible size to a large one."""
    small, large = _measure_sizes(values)
    rates = np.geomspace(0.05 / large, 5 / small, RATE_COUNT)
    return np.concatenate([-rates[::-1], rates])


def _measure_sizes(values: Floats, quantile: float = NARROW_QUANTILE) -> tuple[float, float]:
    """Return a small and a large magnitude of `values`, both positive."""
    small, large = (
        np.quantile(abs(values[values != 0]), [quantile, 0.9]) if values.any() else (1, 1)
    )
    return float(min(small, values.std() or small)), float(large)


@dataclass(frozen=True, eq=False)
class Grids:
    """Builds a grid of starting values for each nonlinear parameter."""

    guesses: StartingValues

    def list_grids(self) -> list[Callable[[Mapping[str, float]], Sequence[Mapping[str, float]]]]:
        """Return a grid for each nonlinear parameter without a given value, locations first."""
        names = sorted(self._sites, key=lambda name: self._sites[name][0].role != "location")
        grids = [partial(self._build_grid, name) for name in names]
        return [*grids, *(partial(self._build_joint_grid, x) for x in self._group_locations())]

    @cached_property
    def _sites(self) -> dict[str, list[_Site]]:
        """The operations in which each scanned parameter meets the data."""
        guesses = self.guesses
        scanned = guesses.nonlinear_parameters - {*guesses.multipliers, *guesses.user_values}
        sites: dict[str, list[_Site]] = {}
        for tree, arrays in guesses.samples:
            for term in iterate_summands(tree):
                for site in _find_sites(term, arrays):
                    for name in sorted(scanned.intersection(list_parameters(site.coefficient))):
                        sites.setdefault(name, []).append(site)
        return {
            name: sorted(found, key=lambda site: site.role != "exponent")
            for name, found in sites.items()
        }

    def _build_grid(self, name: str, center: Mapping[str, float]) -> list[dict[str, float]]:
        """List the parameter changes, relative to `center`, that scan the parameter `name`."""
        sites = self._sites[name]
        in_terms = {x for site in sites for x in list_parameters(site.term)}
        values = self._list_values(name, center)
        changes = [{name: value} for value in values]
        rates = [x for x in self._sites if x in in_terms and self._is_rate(x)]
        if sites[0].role == "location" and rates:
            # A narrow peak is invisible at a wide bandwidth, so narrow ones are scanned too.
            changes = changes[::4] + [
                {name: value}
                | {x: self._compute_narrow_rate(x, {**center, name: value}, sign) for x in rates}
                for sign in (1, -1)
                for value in values[::4]
            ]
        return self._restart_multipliers(changes, in_terms, center)

    def _group_locations(self) -> list[dict[str, _Site]]:
        """List, for each term with locations in several different columns, their sites by name."""
        groups: dict[Node, dict[str, _Site]] = {}
        for name, (site, *_) in self._sites.items():
            if site.role == "location":
                groups.setdefault(site.term, {})[name] = site
        return [
            sites
            for sites in groups.values()
            if len({frozenset(list_columns(site.operand)) for site in sites.values()}) > 1
        ]

    def _build_joint_grid(
        self, sites: Mapping[str, _Site], center: Mapping[str, float]
    ) -> list[dict[str, float]]:
        """List changes that move all of a term's locations to the values of one data cell each.

        A scan of one location misses a narrow peak unless the others are already near it.
        """
        first = next(iter(sites.values()))
        operands = np.array(
            [_evaluate_tree(x.operand, first.arrays, center) for x in sites.values()]
        )
        operands = operands[:, np.isfinite(operands).all(axis=0)]
        operands = operands[:, :: 1 + operands.shape[1] // LOCATION_COUNT]
        locations = [
            _solve_for(name, site.coefficient, targets, center)
            for (name, site), targets in zip(sites.items(), operands, strict=True)
        ]
        changes = [dict(zip(sites, values, strict=True)) for values in zip(*locations, strict=True)]
        in_term = set(list_parameters(first.term))
        rates = [x for x in self._sites if x in in_term and self._is_rate(x)]
        quantile = NARROW_QUANTILE ** (1 / len(sites))
        if rates:
            changes = [
                change
                | {
                    x: self._compute_narrow_rate(x, {**center, **change}, sign, quantile)
                    for x in rates
                }
                for sign in (1, -1)
                for change in changes
            ]
        return self._restart_multipliers(changes, in_term, center)

    def _restart_multipliers(
        self, changes: list[dict[str, float]], names: set[str], center: Mapping[str, float]
    ) -> list[dict[str, float]]:
        """Add to each change a value near 0 for the linear parameters among `names`."""
        linear = names - self.guesses.nonlinear_parameters
        known = {x: center[x] for x in self.guesses.stage.names if x not in linear}
        for change in changes:
            guess = self.guesses.complete_values(known | change)
            change.update({x: MULTIPLIER_SHRINKAGE * guess[x] for x in linear})
        return changes

    def _is_rate(self, name: str) -> bool:
        """Return whether the parameter multiplies or divides the data."""
        return self._sites[name][0].role in ("factor", "divisor")

    def _evaluate_operand(self, name: str, center: Mapping[str, float]) -> Floats:
        """Return the finite data values that the parameter operates on, at `center`."""
        first, *_ = sites = self._sites[name]
        parts = [_evaluate_tree(x.operand, x.arrays, center) for x in sites if x.role == first.role]
        values = np.concatenate([part.ravel() for part in parts])
        return values[np.isfinite(values)] if np.isfinite(values).any() else np.ones(1)

    def _list_values(self, name: str, center: Mapping[str, float]) -> Floats:
        """Return the grid values of one parameter."""
        site = self._sites[name][0]
        operand = self._evaluate_operand(name, center)
        match site.role:
            case "location":
                targets = list_locations(operand)
            case "exponent":
                targets = EXPONENTS
            case "factor":
                targets = list_rates(operand)
            case "divisor":
                targets = 1 / list_rates(operand)
            case "base":
                targets = np.exp(list_rates(operand).clip(-30, 30))
        return np.unique(_solve_for(name, site.coefficient, targets, center))

    def _compute_narrow_rate(
        self, name: str, center: Mapping[str, float], sign: int, quantile: float = NARROW_QUANTILE
    ) -> float:
        """Return the rate that scales this `quantile` of its operand's magnitudes to 1."""
        site = self._sites[name][0]
        size = sign * _measure_sizes(self._evaluate_operand(name, center), quantile)[0]
        target = size if site.role == "divisor" else 1 / size
        return float(_solve_for(name, site.coefficient, np.array([target]), center)[0])


def _find_sites(term: Node, arrays: Mapping[str, Floats]) -> Iterator[_Site]:
    """Yield the operations of `term` between a column-free part and data."""
    for call in (x for x in walk_tree(term) if isinstance(x, Call) and list_columns(x)):
        for index, part in enumerate(call.arguments):
            if list_columns(part) or not list_parameters(part):
                continue
            others = call.arguments[:index] + call.arguments[index + 1 :]
            if call.function == "+":
                yield _Site("location", part, Call("-", (sum_nodes(others),)), term, arrays)
            elif call.function in ("min", "max", *COMPARISONS):
                yield _Site("location", part, next(filter(list_columns, others)), term, arrays)
            elif call.function in ("**", "boxcox"):
                yield _Site("exponent" if index else "base", part, others[0], term, arrays)
            elif call.function == "*":
                yield _Site("factor", part, others[0], term, arrays)
            elif call.function == "/" and index:
                yield _Site("divisor", part, others[0], term, arrays)
            elif call.function == "/":
                inverse = Call("/", (Constant(1.0), others[0]))
                yield _Site("factor", part, inverse, term, arrays)


def _evaluate_tree(
    node: Node, arrays: Mapping[str, Floats], values: Mapping[str, object]
) -> Floats:
    """Evaluate `node` with these arrays and parameter values."""

    def look_up(leaf: Name | Parameter) -> object:
        return (arrays if isinstance(leaf, Name) else values)[leaf.name]

    return np.asarray(evaluate_on_host(node, look_up), dtype=float)


def _solve_for(name: str, node: Node, targets: Floats, center: Mapping[str, float]) -> Floats:
    """Return the values of `name` at which `node`, which has no columns, is nearest `targets`."""
    at_zero, at_one, at_minus_two = _evaluate_tree(
        node, {}, {**center, name: np.array([0, 1, -2.0])}
    )
    with np.errstate(all="ignore"):
        slope = at_one - at_zero
        if slope and abs(at_minus_two - at_zero + 2 * slope) < 1e-9 * abs(slope):
            return np.asarray((targets - at_zero) / slope)
        magnitudes = np.geomspace(1e-12, 1e12, 2000)
        trials = np.concatenate([magnitudes, -magnitudes])
        errors = abs(_evaluate_tree(node, {}, {**center, name: trials}) - targets[:, None])
    return np.asarray(trials[np.nan_to_num(errors, nan=np.inf).argmin(axis=1)])
