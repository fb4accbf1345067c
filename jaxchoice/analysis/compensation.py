"""The mean compensating variation where the utility is not one coefficient times the cost."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jaxchoice.analysis.components import (
    ComponentMeasure,
    Variant,
    VariantSet,
    arrange_by_unit,
    evaluate_task_means,
)
from jaxchoice.analysis.surplus_measures import (
    COST_STEP,
    SEGMENT_NODES,
    SegmentSurplus,
    SlopeCheck,
    SlopeSurplus,
    TailProbability,
)
from jaxchoice.arrays import Floats
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.data.choices import ChoiceData
from jaxchoice.errors import ChoiceError, format_count, format_list
from jaxchoice.results.fit import Fit

MAX_ALTERNATIVES = 30
"""The work of a segment grows with the square of the number of alternatives."""
MAX_SEGMENTS = 80
STEP_RATIO = 0.3
"""A segment's length relative to the costs. Cubic interpolation of a log is then within 0.1%."""
TAIL_TOLERANCE = 1e-4
"""A task's integral ends when its remainder is about this share of its cost scale."""
MAX_TRUNCATED_PROBABILITY = 1e-3
"""The tail probability that may be ignored where the utility stops decreasing in the cost."""

SurplusPart = tuple[BoundModel, ComponentMeasure]


@dataclass(frozen=True, eq=False)
class Compensation:
    """Splits the compensating variation into parts, by binding the fit at shifted costs."""

    fit: Fit
    variants: VariantSet
    """The new scenario, with `base` among its variants."""
    base: Variant
    base_tasks: ChoiceData
    columns: list[str]
    device: str | None

    @property
    def tasks(self) -> ChoiceData:
        """The new scenario's tasks."""
        data = self.variants.unconditioned.data
        assert isinstance(data, ChoiceData)
        return data

    def iterate_parts(self) -> Iterator[SurplusPart]:
        """Yield the measures whose means sum to the surplus, each with its bound model."""
        costs = np.stack([self._read_costs(name) for name in self.columns])
        spread = float(np.nanstd(costs)) or float(np.nanmax(abs(costs))) or 1.0
        steps = np.full(len(self.tasks), 0.1 * spread)
        variants, increased = self.variants.add_variant("1", self._bind_shifted(steps))
        both, doubled = variants.add_variant("2", self._bind_shifted(2 * steps))
        nonlinear, not_decreasing, has_no_cost = self._evaluate(
            both, SlopeCheck(increased, doubled)
        )
        if not_decreasing.any():
            raise ChoiceError(
                f"In {format_count(int(not_decreasing.sum()), 'task')}, utility does not "
                f"decrease with {format_list(self.columns)} for everyone, so a change has no value "
                "in money. Exclude those tasks with data.where(...), or restrict the cost's sign."
            )
        if not nonlinear.any():
            yield _add_steps(variants, steps), SlopeSurplus(self.base, increased)
            return
        if has_no_cost.any():
            raise ChoiceError(
                f"The utility is nonlinear in {format_list(self.columns)}, which some alternative "
                "lacks, so money has no utility for those who choose it. Name every alternative's "
                "cost column in `cost`, or fit a utility that is linear in the cost."
            )
        headroom = self._find_headroom(np.nanmin(costs, axis=(0, 1)), spread)
        scale = np.minimum(spread, np.where(headroom > 0, headroom, np.inf))
        for sign in (1, -1):
            yield from self._iterate_segments(sign, scale, headroom)

    def _read_costs(self, name: str) -> Floats:
        """Return a cost column (slots, tasks), with NaN in the cells that are not read."""
        return np.where(self.tasks.cell_mask, self.tasks.get_numbers(name), np.nan)

    def _bind_shifted(self, shifts: Floats) -> BoundModel:
        """Bind the fit to the new scenario, with each task's costs increased by its shift."""
        data = self.tasks.replace_fields(missing="refuse")
        for name in self.columns:
            data = data.replace_column(name, self.tasks.get_numbers(name) + shifts)
        return self.fit.bind(data, relative=False)[0]

    def _evaluate(self, variants: VariantSet, measure: ComponentMeasure) -> Floats:
        """Return the means (outputs, tasks) of `measure` at the estimates."""
        bound_model = variants.bound_model
        point = self.fit.get_free_values(bound_model)
        return evaluate_task_means(measure, bound_model, point, self.device)

    def _find_headroom(self, min_costs: Floats, spread: float) -> Floats:
        """Return how far each task's costs can fall: without limit, to −1, or else to 0."""
        for probe, limit in ((-10 * spread - 10, -np.inf), (-0.999, -1.0)):
            try:
                variants, shifted = self.variants.add_variant(
                    "1", self._bind_shifted(probe - min_costs)
                )
            except ChoiceError:
                continue
            if np.isfinite(self._evaluate(variants, self._create_tail(shifted))).all():
                return min_costs - limit
        return min_costs

    def _create_tail(self, shifted: Variant) -> TailProbability:
        """Return the tail measure, with the family of the scenario that has larger choice sets."""
        new_size, base_size, union_size = (
            x.sum(axis=0).max()
            for x in (
                self.tasks.available,
                self.base_tasks.available,
                self.tasks.available | self.base_tasks.available,
            )
        )
        is_sized_by_data = not self.fit.model.base_model.accepts_new_alternatives
        if union_size > MAX_ALTERNATIVES or (
            is_sized_by_data and union_size > max(new_size, base_size)
        ):
            raise ChoiceError(
                f"With a nonlinear cost, a task may offer up to {MAX_ALTERNATIVES} alternatives, "
                "and only a logit may both gain and lose one. Use a linear cost."
            )
        return TailProbability(self.base, shifted if new_size >= base_size else self.base, shifted)

    def _iterate_segments(
        self, sign: int, scale: Floats, headroom: Floats
    ) -> Iterator[SurplusPart]:
        """Integrate outward from a shift of 0, until each task's tail probability is negligible."""
        distances = np.zeros(len(self.tasks))
        previous = np.ones(len(self.tasks))
        is_active = np.ones(len(self.tasks), dtype=bool)
        edge = self.variants.unconditioned
        for _ in range(MAX_SEGMENTS):
            variants, shifted = self.variants.add_variant("1", edge)
            tail = self._create_tail(shifted)
            exceedance = self._evaluate(variants, tail)[0]
            remainder = exceedance if sign > 0 else 1 - exceedance
            is_increasing = ~(remainder <= previous + 1e-6)
            if (is_active & is_increasing & (previous > MAX_TRUNCATED_PROBABILITY)).any():
                break
            is_active &= ~is_increasing & (remainder * (1 + distances / scale) > TAIL_TOLERANCE)
            # Where the utility is unbounded at its limit, the remaining interval bounds the error.
            is_at_limit = (sign < 0) & (headroom - distances < 1e-6 * scale)
            is_active &= ~(is_at_limit & (remainder < np.minimum(0.999 * previous, 0.05)))
            if not is_active.any():
                return
            steps = STEP_RATIO * (scale + distances)
            if sign < 0:
                steps = np.minimum(steps, (headroom - distances) * STEP_RATIO / (1 + STEP_RATIO))
            if (is_active & is_at_limit).any():
                break
            steps *= is_active
            nodes = [edge]
            nodes += [self._bind_shifted(sign * (distances + x * steps)) for x in SEGMENT_NODES[1:]]
            yield self._build_segment(nodes[::sign], sign * steps, tail)
            edge = nodes[-1]
            distances = distances + steps
            previous = remainder
        raise ChoiceError(
            f"For some tasks, no change in {format_list(self.columns)} within the range where the "
            "utility is defined and decreasing compensates for the scenario, so the mean surplus "
            "is not finite. Add a linear term in the cost, or exclude tasks with a cost of 0."
        )

    def _build_segment(
        self, nodes: list[BoundModel], steps: Floats, tail: TailProbability
    ) -> SurplusPart:
        """Return the part for the bound `nodes`, which are in order of increasing cost."""
        variants = self.variants
        added = []
        for index, node in enumerate(nodes):
            variants, variant = variants.add_variant(str(index), node)
            added.append(variant)
        source = self.base if tail.family_source is self.base else added[0]
        return _add_steps(variants, steps), SegmentSurplus(self.base, source, tuple(added))


def _add_steps(variants: VariantSet, steps: Floats) -> BoundModel:
    """Return the bound model with each task's step in cost."""
    bound_model = variants.bound_model
    return bound_model.with_arrays({COST_STEP: arrange_by_unit(bound_model, steps)})
