"""The job of a Monte Carlo study: draw outcomes, fit them, and compute standard errors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxchoice.arrays import Floats
from jaxchoice.backend.batch import Batch
from jaxchoice.backend.blocks import Blocks
from jaxchoice.backend.objective import BatchedObjective, create_likelihood_objective
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.estimation.covariance import (
    compute_covariance_matrices,
    compute_degrees_of_freedom,
    select_covariance_kind,
)
from jaxchoice.execution.jobs import Records, compute_batch_size, merge_job_records
from jaxchoice.execution.options import StudyOptions
from jaxchoice.optimize import linalg
from jaxchoice.optimize.active_set import invert_information
from jaxchoice.optimize.continuation import require_hit_rate
from jaxchoice.optimize.minibatch import Minibatch, parse_solver
from jaxchoice.optimize.objectives import ObjectiveSpec, Penalty
from jaxchoice.optimize.proposals import count_proposal_bytes
from jaxchoice.optimize.solution import SEPARATED, Solution
from jaxchoice.optimize.solvers import solve_likelihood, solve_objectives
from jaxchoice.optimize.warm_start import TrueValueStart
from jaxchoice.studies.replications import compute_score_records, stack_objectives
from jaxchoice.studies.simulation import Simulator


@dataclass(frozen=True, eq=False)
class TrialFitter:
    """Fits one model to a batch of simulated outcomes, by each objective."""

    bound_model: BoundModel
    blocks: Blocks
    specs: Sequence[ObjectiveSpec]
    penalty: Penalty | None
    solver: Minibatch | None
    covariance_kind: str | None
    seed: int

    @classmethod
    def create(
        cls,
        bound_model: BoundModel,
        specs: Sequence[ObjectiveSpec],
        covariance: str | None,
        options: StudyOptions,
    ) -> "TrialFitter":
        """Transfer the model's data to the device, and return its fitter."""
        objective = create_likelihood_objective(bound_model.problem, options.device)
        require_hit_rate(objective, specs)
        has_covariance = options.penalty is None and not all(spec.a for spec in specs)
        kind = select_covariance_kind(bound_model, covariance, has_covariance=has_covariance)
        solver = parse_solver(options.solver)
        blocks = objective.batch.blocks
        return cls(bound_model, blocks, specs, options.penalty, solver, kind, options.seed)

    @property
    def degrees_of_freedom(self) -> float:
        """The degrees of freedom of the Wald intervals."""
        return compute_degrees_of_freedom(self.covariance_kind, self.bound_model)

    def __call__(
        self, row_count: int, outcomes: Sequence[Records], true_point: Floats | None
    ) -> Records:
        """Fit the first of `outcomes`, and score the fits on it and on the second, if any."""
        samples = [BatchedObjective.from_batch(Batch(self.blocks, x), row_count) for x in outcomes]
        objective = samples[0] if self.penalty is None else self.penalty.apply(samples[0])
        warm_start = None if true_point is None else TrueValueStart(true_point)
        optimum, information, _ = solve_likelihood(objective, self.solver, self.seed, warm_start)
        errors = self._compute_std_errors(objective, optimum, information)
        solutions = solve_objectives(objective, optimum, self.specs, self.solver, self.seed)
        parts = []
        for spec, solution in zip(self.specs, solutions, strict=True):
            records = {
                "estimates": objective.problem.expand_to_parameters(solution.estimates),
                "errors": errors * np.nan if spec.a else errors,
            }
            for sample_name, sample in zip(("train", "test"), samples, strict=False):
                records |= compute_score_records(sample_name, sample, solution)
            parts.append(records | {"status": solution.status})
        return stack_objectives(parts)

    def _compute_std_errors(
        self, objective: BatchedObjective, solution: Solution, information: Floats
    ) -> Floats:
        """Return (R, parameters): the standard errors that a single fit would report."""
        is_free = np.array([not x.fixed for x in objective.problem.parameters], dtype=bool)
        variances = np.full((len(objective), len(is_free)), np.nan)
        rows = np.flatnonzero(solution.status <= SEPARATED)
        if self.covariance_kind is not None and rows.size:
            usable = solution[rows]
            inverses = invert_information(objective.problem, information[rows], usable)
            matrices = compute_covariance_matrices(
                self.covariance_kind, self.bound_model, objective[rows], usable, inverses
            )
            diagonals = linalg.view_diagonal(matrices).clip(0)
            has_no_error = usable.is_flat | usable.is_at_bound
            variances[np.ix_(rows, is_free)] = np.where(has_no_error, np.nan, diagonals)
        return np.asarray(np.sqrt(variances))


@dataclass(frozen=True, eq=False)
class Trials:
    """The job for one sample size and one true point. Every model is fitted to the same draws."""

    simulator: Simulator
    true_point: Floats
    fitters: Sequence[TrialFitter]
    has_test_draw: bool
    """Whether each fit is also scored on a second draw of the outcomes."""
    row_bytes: int

    def __call__(self, replications: range, capacity: int) -> Records:
        """Return each fitter's records. Replication r uses the streams 2r and 2r + 1."""
        streams = 2 * np.minimum(replications.start + np.arange(capacity), replications[-1])
        draws = [
            self.simulator(self.true_point, streams + offset)
            for offset in range(1 + self.has_test_draw)
        ]
        parts = []
        for fitter in self.fitters:
            outcomes = [self.simulator.convert_layout(draw, fitter.bound_model) for draw in draws]
            is_true_model = fitter.bound_model.problem is self.simulator.bound_model.problem
            true_point = self.true_point if is_true_model else None
            parts.append(fitter(len(replications), outcomes, true_point))
        return merge_job_records(parts)

    @property
    def max_batch_size(self) -> int:
        """The number of rows whose outcomes and Hessians fit the memory budget."""
        parameter_count = max(len(x.bound_model.problem.free_parameters) for x in self.fitters)
        device = self.fitters[0].blocks.device
        proposal_bytes = max(count_proposal_bytes(x.bound_model.problem) for x in self.fitters)
        return compute_batch_size(device, self.row_bytes + proposal_bytes + 8 * parameter_count**2)
