"""The tasks that a design avoids: those with an excluded or a dominated alternative."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np

from jaxchoice.arrays import AnyArray, Bools, Floats, Ints
from jaxchoice.backend.devices import use_float64
from jaxchoice.core.array_keys import OFFSET
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.data.choices import ChoiceData
from jaxchoice.data.expression import list_columns, parse_expression
from jaxchoice.errors import ChoiceError, prefix_errors
from jaxchoice.experiments.information import (
    TANGENTS,
    bind_tasks,
    collect_arrays,
    prepare_evaluation,
)
from jaxchoice.experiments.lookup import Lookup, build_lookups
from jaxchoice.experiments.space import TaskSpace
from jaxchoice.models.model import Model

EXCLUDED = "excluded"
"""(expressions, alternatives, B) booleans."""
COMPARISONS = "comparisons"
"""(pairs of alternatives, attributes, B): the bits below, or 0 for equal levels."""
MAY_BE_BETTER = 1
MAY_BE_WORSE = 2
CONTEXT_COUNT = 32
"""The random tasks in which two levels are compared, since terms may interact."""
UTILITY_TOLERANCE = 1e-10


def build_exclusions(space: TaskSpace, exclude: Any) -> dict[str, Lookup]:
    """Tabulate which alternatives each expression in `exclude` is true for."""
    if exclude is None:
        return {}
    exclude = exclude if isinstance(exclude, list | tuple) else [exclude]
    if not all(isinstance(text, str) for text in exclude):
        raise ChoiceError("`exclude` must be an expression, or a list of them.")

    def evaluate_exclusions(level_indices: Ints) -> dict[str, AnyArray]:
        frame = space.build_frame(level_indices)
        rows = ChoiceData.from_long(frame, task="task", alternative="alternative")
        slots = (rows.codes[:, :1] == list(map(rows.get_alternative_index, space.labels))).argmax(0)
        values = (rows.evaluate_numbers(rows.parse_expression(text)) for text in exclude)
        return {
            EXCLUDED: np.array([np.broadcast_to(x != 0, rows.codes.shape)[slots] for x in values])
        }

    if not exclude:
        return {}
    with prefix_errors("`exclude`"):
        columns = [list(list_columns(parse_expression(text))) for text in exclude]
        identity = np.eye(len(space.labels), dtype=bool)
        masks = [np.kron(identity, np.isin(space.attributes, names)) for names in columns]
        return build_lookups(space, evaluate_exclusions, {EXCLUDED: np.array(masks)})


def list_comparable_pairs(space: TaskSpace, bound_model: BoundModel) -> list[tuple[int, int]]:
    """Return the pairs of alternatives that the model distinguishes only by their attributes."""
    if bound_model.state["alternatives"] is not None:
        return []
    return list(combinations(range(len(space.labels)), 2))


def build_comparisons(
    model: Model, space: TaskSpace, bound_model: BoundModel, point: Floats
) -> dict[str, Lookup]:
    """Tabulate how the levels of each comparable pair are ordered by the utility at `point`."""
    if not (pairs := list_comparable_pairs(space, bound_model)):
        return {}
    coordinates = space.coordinates[np.array(pairs)].swapaxes(1, 2).reshape(-1, 2)
    utilities = _compute_level_utilities(model, space, bound_model, point)

    def compare_levels(level_indices: Ints) -> dict[str, AnyArray]:
        rows = []
        for first, second in coordinates:
            differences = utilities[first][:, None] - utilities[second]
            bits = MAY_BE_BETTER * (differences > -UTILITY_TOLERANCE).any(axis=-1)
            bits += MAY_BE_WORSE * (differences < UTILITY_TOLERANCE).any(axis=-1)
            bits *= np.array(space.levels[first])[:, None] != np.array(space.levels[second])
            rows.append(bits[level_indices[first], level_indices[second]].astype(np.int32))
        return {COMPARISONS: np.reshape(rows, (len(pairs), len(space.attributes), -1))}

    masks = np.eye(len(space.levels), dtype=bool)[coordinates].any(axis=1)
    masks = masks.reshape(len(pairs), len(space.attributes), -1)
    return build_lookups(space, compare_levels, {COMPARISONS: masks})


def _compute_level_utilities(
    model: Model, space: TaskSpace, bound_model: BoundModel, point: Floats
) -> list[Floats]:
    """Return for each coordinate (levels, contexts): the utility of a profile with that level."""
    shared_levels = [
        list(dict.fromkeys(level for k in coordinates for level in space.levels[k]))
        for coordinates in space.coordinates.T
    ]
    shared = TaskSpace(space.labels, space.attributes, shared_levels * len(space.labels), None)
    contexts = shared.draw_tasks(CONTEXT_COUNT, np.random.default_rng(0))
    keys = [(k, level) for k, levels in enumerate(shared_levels) for level in levels]
    tasks = np.repeat(contexts[:, None], len(keys), axis=1)
    for index, (attribute_index, level) in enumerate(keys):
        tasks[attribute_index, index] = shared_levels[attribute_index].index(level)
    shared = TaskSpace(space.labels, space.attributes, shared.levels, space.opt_out)
    bound_tasks = bind_tasks(
        model, shared.build_data(tasks.reshape(len(tasks), -1)), bound_model.state
    )
    arrays = collect_arrays(bound_tasks.problem)
    evaluation = prepare_evaluation(bound_tasks.problem, point[None])
    predictor: Any = arrays[OFFSET] + np.tensordot(point, arrays[TANGENTS], 1)
    with use_float64():
        utilities = bound_tasks.problem.kernel.call_at_predictor(
            lambda utility, *_: np.asarray(utility),
            predictor,
            evaluation.auxiliary[0],
            arrays | evaluation.constants,
        )
    outcomes = bound_tasks.outcomes
    assert outcomes is not None
    label_index = list(map(str, outcomes.labels)).index(str(space.labels[0]))
    by_key = utilities.T[label_index == outcomes.codes.T].reshape(len(keys), -1)
    return [
        by_key[[keys.index((k % len(space.attributes), level)) for level in levels]]
        for k, levels in enumerate(space.levels)
    ]


def find_dominance(comparisons: Any) -> tuple[Bools, Bools]:
    """Return (pairs, B) twice: whether the first, and the second, is better in no attribute."""
    first, second = ((comparisons & bit == 0).all(axis=1) for bit in (MAY_BE_BETTER, MAY_BE_WORSE))
    return first, second


def count_violations(arrays: Mapping[str, Any]) -> Any:
    """Return (B,), or 0: the excluded alternatives, plus the dominated or identical pairs."""
    violation_count = arrays[EXCLUDED].sum(axis=(0, 1)) if EXCLUDED in arrays else 0
    if COMPARISONS not in arrays:
        return violation_count
    first, second = find_dominance(arrays[COMPARISONS])
    return violation_count + (first | second).sum(axis=0)
