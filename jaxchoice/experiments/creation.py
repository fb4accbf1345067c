"""The search for a D-efficient design."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.arrays import AnyArray, Ints
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.errors import ChoiceError, format_list, refuse_unknown_keywords, require_count
from jaxchoice.experiments.blocking import assign_blocks
from jaxchoice.experiments.evaluation import describe_design
from jaxchoice.experiments.exchange import Exchange, list_moves
from jaxchoice.experiments.information import bind_tasks, collect_arrays, require_designable
from jaxchoice.experiments.lookup import Lookup, build_lookups, draw_probe_tasks, find_dependencies
from jaxchoice.experiments.orthogonal import list_shifted_designs
from jaxchoice.experiments.priors import parse_priors
from jaxchoice.experiments.restrictions import (
    EXCLUDED,
    build_comparisons,
    build_exclusions,
    count_violations,
)
from jaxchoice.experiments.result import ExperimentalDesign
from jaxchoice.experiments.space import TaskSpace, parse_task_space
from jaxchoice.models.model import Model

MAX_TASKS = 1000
MAX_PARAMETERS = 100
MAX_STARTS = 1000
SWEEP_COUNT = 60
BAYESIAN_SWEEP_COUNT = 30
FINALIST_COUNT = 2
"""A Bayesian design is annealed on 2K draws, and this many starts are refined on all draws."""


@refuse_unknown_keywords
def create_design(
    model: Model,
    levels: Mapping[str, Any],
    tasks: int,
    alternatives: int | Sequence[Hashable],
    priors: Any = None,
    blocks: int = 1,
    exclude: str | Sequence[str] | None = None,
    seed: int = 0,
    *,
    opt_out: Hashable | None = None,
    allow_dominated: bool = False,
    starts: int = 16,
) -> ExperimentalDesign:
    """Search for the choice tasks that estimate a model most precisely.

    The search minimizes the D-error det(I)^(−1/K), where I is the Fisher information of one answer
    to every task and K the number of free parameters, or its mean over a Bayesian prior. It is an
    annealed coordinate exchange, and does not prove that its result is the optimum.

    Parameters
    ----------
    model : Model
        The model to be estimated: a logit, a nested logit, or another model of one choice a task.
    levels : dict
        The levels of each attribute, or `{label: levels}` if they differ between alternatives. An
        alternative that such a dict omits has the value 0.
    tasks : int
        The number of tasks, over all blocks.
    alternatives : int or sequence of labels
        The number of unlabelled alternatives in a task, which have no constants, or their labels.
    priors : dict or Fit, optional
        By parameter or term name, a value or a normal `(mean, standard deviation)`. An omitted
        parameter has no effect: 0, or 1 for a nest's λ. A fit gives its estimates and covariance.
    blocks : int, default 1
        The number of questionnaire versions, which divide the tasks equally and balance levels.
    exclude : str or sequence of str, optional
        Expressions in the attributes and `alternative` that are true for a prohibited profile.
    seed : int, default 0
        The seed of the search.
    opt_out : label, optional
        An additional alternative, without attributes, in every task.
    allow_dominated : bool, default False
        Whether an alternative may be better in no attribute than another, by the priors' signs.
        Dominance is defined only between alternatives that have the same utility function.
    starts : int, default 16
        The number of random starts, which run as one batch.

    Returns
    -------
    ExperimentalDesign
        With `frame`, `d_error`, diagnostics, and `to_data` for simulation.

    Raises
    ------
    ChoiceError
        If there are too few tasks, the restrictions cannot be met, or no design that was found
        identifies the model.

    Examples
    --------
    >>> levels = {"price": [1, 2], "size": [1, 2]}
    >>> design = jc.create_design(jc.Logit("price + size"), levels, tasks=4, alternatives=2)
    >>> round(design.d_error, 6), design.frame.shape
    (1.0, (8, 5))
    """
    require_designable(model)
    _require_sizes(tasks, blocks, starts, seed)
    space = parse_task_space(levels, alternatives, opt_out)
    probe_tasks = draw_probe_tasks(space).reshape(len(space.levels), -1)
    bound_model = bind_tasks(model, space.build_data(probe_tasks))
    _require_estimable(model, space, bound_model, tasks)
    prior = parse_priors(priors, bound_model.problem)
    restrictions = build_exclusions(space, exclude)
    if not allow_dominated:
        restrictions |= build_comparisons(model, space, bound_model, prior.mean)
    lookups = _tabulate_model(model, space, bound_model) | restrictions
    exchange = Exchange(bound_model.problem, lookups, list_moves(space))
    rng = np.random.default_rng(seed)
    designs = np.stack([space.draw_tasks(tasks, rng).T for _ in range(starts)], axis=-1)
    if not prior.mean.any():
        for index, shifted in enumerate(list_shifted_designs(space, tasks, rng)[:starts]):
            designs[..., index] = shifted
    sweep_count = BAYESIAN_SWEEP_COUNT if prior.is_bayesian else SWEEP_COUNT
    designs = exchange.optimize_designs(designs, prior.draw_points(0), sweep_count, rng)
    if prior.is_bayesian:
        designs = exchange.optimize_designs(
            designs[..., :FINALIST_COUNT], prior.draw_points(), 0, rng
        )
    level_indices = designs[..., 0].T
    _require_feasible({name: x.read_values(level_indices) for name, x in restrictions.items()})
    frame = _build_blocked_frame(space, level_indices, blocks, rng)
    design = describe_design(model, frame, priors, opt_out, bound_model.state)
    if design.unidentified:
        raise ChoiceError(
            f"No design was found that identifies {format_list(design.unidentified, 12)}. Check "
            "for collinear terms, a term with too few levels, and a level that `exclude` or "
            "dominance rules out. A nest's λ or a scale also needs nonzero `priors`."
        )
    return design


def _require_sizes(tasks: int, blocks: int, starts: int, seed: int) -> None:
    """Validate the integer arguments."""
    for keyword, value in {"tasks": tasks, "blocks": blocks, "starts": starts}.items():
        require_count(keyword, value)
    require_count("seed", seed, minimum=0)
    if tasks > MAX_TASKS or starts > MAX_STARTS:
        raise ChoiceError(f"The limits are tasks={MAX_TASKS} and starts={MAX_STARTS}. Use fewer.")
    if tasks % blocks:
        raise ChoiceError(
            f"tasks={tasks} cannot be divided into blocks={blocks} of equal size. "
            f"Use tasks={tasks + -tasks % blocks}."
        )


def _require_estimable(model: Model, space: TaskSpace, bound_model: BoundModel, tasks: int) -> None:
    """Raise if an attribute is unused, or the tasks have too few degrees of freedom."""
    used_columns = model.list_used_columns(bound_model.data)
    if unused := [name for name in space.attributes if name not in used_columns]:
        raise ChoiceError(
            f"The model does not use {format_list(unused)}, so its levels would be arbitrary. "
            "Add it to the utility, or remove it from `levels`."
        )
    parameter_count = len(bound_model.problem.free_parameters)
    if parameter_count > MAX_PARAMETERS:
        raise ChoiceError(
            f"The model has {parameter_count} parameters, and a design's limit is {MAX_PARAMETERS}."
        )
    degrees = bound_model.problem.kernel.slot_count - 1
    if tasks * degrees < parameter_count:
        raise ChoiceError(
            f"tasks={tasks} with {degrees + 1} alternatives can identify {tasks * degrees} "
            f"parameters, and the model has {parameter_count}. Use at least "
            f"tasks={-(-parameter_count // degrees)}."
        )


def _tabulate_model(model: Model, space: TaskSpace, probed: BoundModel) -> dict[str, Lookup]:
    """Tabulate the model's arrays. `probed` is the model bound to `draw_probe_tasks`."""

    def compute_arrays(level_indices: Ints) -> dict[str, AnyArray]:
        bound_model = bind_tasks(model, space.build_data(level_indices), probed.state)
        return collect_arrays(bound_model.problem)

    arrays = collect_arrays(probed.problem)
    return build_lookups(
        space, compute_arrays, {k: find_dependencies(x) for k, x in arrays.items()}
    )


def _require_feasible(restrictions: Mapping[str, AnyArray]) -> None:
    """Raise if the best design that was found violates a restriction."""
    if EXCLUDED in restrictions and restrictions[EXCLUDED].any():
        raise ChoiceError(
            "No task was found that satisfies `exclude` without a dominated or repeated "
            "alternative. It is true for the profiles to leave out: make it less restrictive."
        )
    if np.any(count_violations(restrictions)):
        raise ChoiceError(
            "No task was found without a dominated or repeated alternative: `levels`, `exclude` "
            "and the signs of `priors` leave too few trade-offs. Use fewer `alternatives`, add "
            "levels, or pass allow_dominated=True."
        )


def _build_blocked_frame(
    space: TaskSpace, level_indices: Ints, block_count: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Return the frame with tasks numbered block by block, and with the opt-out's rows."""
    blocks, _ = assign_blocks(level_indices[space.coordinates], block_count, rng)
    frame = space.build_frame(level_indices[:, np.argsort(blocks, kind="stable")])
    if space.opt_out is not None:
        opt_outs = pd.DataFrame({"task": frame["task"].unique(), "alternative": space.opt_out})
        frame = pd.concat([frame, opt_outs]).sort_values("task", kind="stable", ignore_index=True)
        if isinstance(space.opt_out, str):
            frame["alternative"] = frame["alternative"].map(str)
    frame.insert(0, "block", np.sort(blocks)[frame["task"] - 1] + 1)
    return frame
