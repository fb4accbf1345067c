"""The maximum of the likelihood on all the data, from which every fit and study continues."""

from collections.abc import Sequence
from dataclasses import dataclass

from jaxchoice.arrays import Floats
from jaxchoice.backend.importance import is_adaptive
from jaxchoice.backend.objective import BatchedObjective, create_likelihood_objective
from jaxchoice.backend.quantities import Quantity
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.errors import ChoiceError, NotIdentifiedError, format_list
from jaxchoice.models.model import Model
from jaxchoice.optimize.continuation import require_hit_rate
from jaxchoice.optimize.minibatch import Minibatch
from jaxchoice.optimize.objectives import ObjectiveSpec, Penalty
from jaxchoice.optimize.solution import NOT_IDENTIFIED, Solution
from jaxchoice.optimize.solvers import solve_likelihood, solve_objectives

MAX_HINT_COUNT = 5


@dataclass(frozen=True, eq=False)
class FullSample:
    """A bound model, its (penalized) log-likelihood on a device, and the maximum of it."""

    model: Model
    bound_model: BoundModel
    penalty: Penalty | None
    solver: Minibatch | None
    seed: int
    objective: BatchedObjective
    """One row."""
    solution: Solution
    information: Floats
    """(1, K, K), at the solution."""
    start_objective_values: Floats
    """The objective value reached from each start, if there were several."""

    @classmethod
    def solve(
        cls,
        model: Model,
        bound_model: BoundModel,
        objective_specs: Sequence[ObjectiveSpec],
        *,
        penalty: Penalty | None,
        device: str | None,
        seed: int,
        solver: Minibatch | None = None,
        later_quantities: Sequence[Quantity] = (),
    ) -> "FullSample":
        """Check that the model supports `objective_specs`, and maximize the likelihood.

        The sums of `later_quantities`, which the caller will need, are compiled meanwhile.
        """
        bound_model.require_outcome()
        _require_penalty(penalty)
        objective = create_likelihood_objective(bound_model.problem, device)
        require_hit_rate(objective, objective_specs)
        if penalty is not None:
            objective = penalty.apply(objective)
        # An adaptive fit adds arrays to the batch, so it compiles ahead by itself.
        for quantity in () if is_adaptive(bound_model.problem) else later_quantities:
            objective.batch.precompile_sum(quantity)
        solution, information, start_values = solve_likelihood(objective, solver, seed)
        if solution.status[0] == NOT_IDENTIFIED:
            raise _create_identification_error(bound_model, solution)
        return cls(
            model=model,
            bound_model=bound_model,
            penalty=penalty,
            solver=solver,
            seed=seed,
            objective=objective,
            solution=solution,
            information=information,
            start_objective_values=start_values[0],
        )

    def solve_objectives(self, objective_specs: Sequence[ObjectiveSpec]) -> list[Solution]:
        """Maximize each of `objective_specs`, starting from the likelihood's maximum."""
        return solve_objectives(
            self.objective, self.solution, objective_specs, self.solver, self.seed
        )


def _require_penalty(penalty: object) -> None:
    """Raise unless `penalty` is None or a penalty instance."""
    if penalty is not None and (isinstance(penalty, type) or not hasattr(penalty, "apply")):
        raise ChoiceError(
            "`penalty` must be jc.Lasso, jc.Ridge or jc.ElasticNet with a strength, such as "
            f"jc.Lasso(0.01), not {penalty!r}. jc.penalty_path selects a strength."
        )


def _create_identification_error(bound_model: BoundModel, solution: Solution) -> ChoiceError:
    """Name the parameters along which the likelihood is flat, with the model's explanations."""
    hints = bound_model.identification_hints
    pairs = zip(bound_model.problem.free_parameters, solution.is_flat[0], strict=True)
    flat_names = [parameter.name for parameter, is_flat in pairs if is_flat]
    reasons = list(dict.fromkeys(hints[name] for name in flat_names if name in hints))
    reasons = reasons[:MAX_HINT_COUNT]
    unexplained = [name for name in flat_names if name not in hints]
    if len(unexplained) > 1:
        reasons.append(
            f"The data cannot distinguish the effects of {format_list(unexplained, 30)}: they are "
            "collinear. Remove or fix one of them (or centre a variable whose mean is far from 0)."
        )
    elif unexplained:
        reasons.append(f"The likelihood does not depend on {unexplained[0]!r}. Remove or fix it.")
    return NotIdentifiedError(" ".join(["The model is not identified.", *reasons]))
