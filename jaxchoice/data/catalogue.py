"""Choice sets sampled from a catalogue, with the correction that keeps a logit consistent."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from jaxchoice.arrays import Floats, Ints
from jaxchoice.data.aliases import find_aliases
from jaxchoice.data.choices import ChoiceData
from jaxchoice.data.layouts import require_grid_size
from jaxchoice.data.observations import Observations
from jaxchoice.data.options import collect_options
from jaxchoice.data.validation import Fault, make_missing_fault, screen_faults
from jaxchoice.errors import ChoiceError, format_list, refuse_unknown_keywords, require_count
from jaxchoice.io.columns import NA_SPELLINGS, read_ids, rearrange_cells, sort_labels, to_key


@refuse_unknown_keywords
def sample_alternatives(
    choices: Any,
    catalogue: Any,
    *,
    alternative: str,
    size: int,
    importance: str | None = None,
    seed: int = 0,
    person: str | None = None,
    order: str | None = None,
    cluster: str | None = None,
    strata: str | None = None,
    lonely: str | None = None,
    weight: str | None = None,
    frequency: str | None = None,
    where: str | None = None,
    missing: str = "refuse",
    categorical: Sequence[str] | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    column_names: Sequence[str] | None = None,
    skip_rows: int | Sequence[int] | None = None,
) -> ChoiceData:
    """Build choice sets of each task's chosen item and items drawn from a catalogue.

    McFadden (1978): if a set D is drawn with probability π(D | j) given the choice j, a logit over
    D with log π(D | j) added to each utility has the parameters of the logit over the entire
    catalogue. For an item that occurs k times, with probability q in each draw, the correction is

        log(k / (size · q)).

    Parameters
    ----------
    choices
        A table with one row for each task.
    catalogue
        A table with one row for each item.
    alternative
        The column of item labels, in both tables. They may share no other column.
    size
        The chosen item plus the number of draws with replacement, at least 2. An item that is
        drawn repeatedly occupies one slot.
    importance
        A positive expression on the catalogue, to which q is proportional. By default, uniform.
    seed
        The seed of the draws.
    person, order, cluster, strata, lonely, weight, frequency
        The sampling design, as for `Observations`. None of them may vary within a task.
    where, missing, categorical
        The selection of tasks and the treatment of missing values, as for `Observations`.
    encoding, delimiter, decimal, sheet, column_names, skip_rows
        The format of a file, as for `Observations`.

    Returns
    -------
    ChoiceData
        The keywords from `person` on apply to `choices`.

    Raises
    ------
    ChoiceError
        If a label is repeated in the catalogue, a chosen item is not in it, or an importance is
        not positive.

    Examples
    --------
    >>> catalogue = pd.DataFrame({"item": range(100), "price": np.linspace(1, 9, 100)})
    >>> orders = pd.DataFrame({"item": [3, 14, 15]})
    >>> len(jc.sample_alternatives(orders, catalogue, alternative="item", size=5))
    3
    """
    options = collect_options(locals())
    require_count("size", size, minimum=2)
    require_count("seed", seed, minimum=0)
    tasks = Observations(choices, **vars(options))
    items = Observations(catalogue)
    if shared := sorted({*tasks.columns} & {*items.columns} - {alternative}):
        raise ChoiceError(
            f"The choices and the catalogue both have {format_list(shared)}. Rename one."
        )
    require_grid_size(size, len(tasks))
    labels, item_rows = _read_item_labels(items, alternative)
    aliases = find_aliases(items.get_raw_column(alternative), {label: label for label in labels})
    tasks, chosen_items = _match_chosen_items(tasks, alternative, labels, aliases)
    probabilities = _compute_draw_probabilities(items, importance)[item_rows]
    codes, draw_counts = _draw_choice_sets(chosen_items, probabilities, size, seed)
    available = draw_counts > 0
    correction = np.log(draw_counts.clip(1) / (size * probabilities[codes])) * available
    cell_rows = item_rows[codes]
    items.load_columns(items.columns)
    attributes = {
        name: rearrange_cells(items.get_raw_column(name), lambda x: x[cell_rows])
        for name in items.columns
        if name != alternative
    }
    tasks = tasks.with_columns(attributes)
    return ChoiceData(
        **{field.name: getattr(tasks, field.name) for field in fields(tasks)},
        alternatives=labels,
        codes=codes,
        available=available,
        outcome={"chosen": (codes == chosen_items) & available, "correction": correction},
        alternative=alternative,
        aliases=aliases,
    ).drop_unused_alternatives()


def _read_item_labels(items: Observations, alternative: str) -> tuple[tuple[Any, ...], Ints]:
    """Return the sorted labels, and the catalogue's row index of each."""
    ids = read_ids(alternative, items.get_raw_column(alternative), keep=NA_SPELLINGS)
    labels = tuple(sort_labels(ids.list_present_levels()))
    if len(labels) < len(items) or len(labels) < 2:
        raise ChoiceError(
            f"The catalogue has {len(items):,} rows and {len(labels):,} different labels in "
            f"{alternative!r}. It needs two or more items, each on one row with a unique label."
        )
    return labels, ids.match_cells(labels).argsort()


def _match_chosen_items(
    tasks: Observations, alternative: str, labels: Sequence[Any], aliases: dict[str, Any]
) -> tuple[Observations, Ints]:
    """Return the tasks that have a choice, and the index in `labels` of each one's choice."""
    ids = read_ids(alternative, tasks.get_raw_column(alternative), keep=labels)
    indices = ids.match_cells(labels)
    if aliases and ids.value_codes is None:  # The choices may hold the catalogue's value codes.
        value_codes = [aliases.get(to_key(label), label) for label in labels]
        indices = np.where(indices < 0, ids.match_cells(value_codes), indices)
    is_unknown = (indices < 0) & (ids.codes >= 0)
    faults = [
        make_missing_fault(ids.codes < 0, alternative),
        Fault(is_unknown, f"{alternative!r} names no item of the catalogue", "Add the item to it"),
    ]
    drop_mask = screen_faults(faults, tasks.tasks, tasks.missing)
    return tasks.drop_tasks(drop_mask), indices[~drop_mask]


def _compute_draw_probabilities(items: Observations, importance: str | None) -> Floats:
    """Return the probability of each catalogue row in one draw."""
    weights = np.ones(len(items))
    if importance is not None:
        weights = items.evaluate_numbers(items.parse_expression(importance))
    if (invalid_rows := np.flatnonzero(~(np.isfinite(weights) & (weights > 0)))).size:
        raise ChoiceError(
            f"The importance {importance!r} is not a positive number in "
            f"{items.table.describe_row(int(invalid_rows[0]))} of the catalogue. Every item needs "
            "a positive probability of being drawn, as in 'sales + 1'."
        )
    return np.asarray(weights / weights.sum())


def _draw_choice_sets(
    chosen_items: Ints, probabilities: Floats, size: int, seed: int
) -> tuple[Ints, Ints]:
    """Return (size, tasks) sorted items, and each item's count in its last slot, 0 in others."""
    rng = np.random.default_rng(seed)
    draws = rng.choice(len(probabilities), (len(chosen_items), size), p=probabilities)
    draws[:, 0] = chosen_items
    draws.sort(axis=1)
    codes = draws.T.astype(np.int32, order="C")
    counts = np.ones_like(codes)
    for slot in range(1, size):
        repeat_counts = counts[slot - 1] * (codes[slot] == codes[slot - 1])
        counts[slot] += repeat_counts
        counts[slot - 1] -= repeat_counts
    return codes, counts
