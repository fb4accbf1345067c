"""The log-likelihood, parameter count and held-out score of each subset of optional terms."""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from jaxchoice.arrays import Bools, Floats
from jaxchoice.backend.objective import create_likelihood_objective
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.errors import ChoiceError, ChoiceWarning, NotIdentifiedError
from jaxchoice.estimation.full_sample import FullSample
from jaxchoice.execution.runner import AdaptiveBatchRunner
from jaxchoice.models.model import Model
from jaxchoice.optimize.solution import STATUS_NAMES
from jaxchoice.optimize.solvers import solve_likelihood
from jaxchoice.studies.holdout import cross_validate
from jaxchoice.studies.objective_selection import compute_fold_errors
from jaxchoice.studies.preparation import reset_constant_starts
from jaxchoice.studies.specifications import Specifications
from jaxchoice.studies.split_refits import SplitRefits
from jaxchoice.studies.splits import Splits
from jaxchoice.studies.subset_fits import SubsetRefits, solve_subsets


@dataclass(frozen=True, eq=False)
class SubsetScorer:
    """Scores subsets as one batch of `full_model`, or separately where that is another model."""

    specifications: Specifications
    full_model: Model
    bound_model: BoundModel
    measure: str
    splits: Splits | None
    """The folds on which `measure` is scored; None for an information criterion."""
    seed: int
    device: str | None

    def score_subsets(self, is_included: Bools) -> pd.DataFrame:
        """Return `k`, `loglik`, `status` and any held-out score for each row of `is_included`."""
        is_separable = np.array([names is not None for names in self._names_by_term])
        is_batched = (is_included | is_separable).all(axis=1) & (not self.full_model.is_mixture)
        parts = [
            self._score_separately(is_included[row]).set_axis([row])
            for row in np.flatnonzero(~is_batched)
        ]
        if (rows := np.flatnonzero(is_batched)).size:
            parts.append(self._score_batch(is_included[rows]).set_axis(rows))
        return pd.concat(parts).sort_index()

    @cached_property
    def _names_by_term(self) -> list[set[str] | None]:
        """Each term's free parameters; None if omitting it differs from fixing them at 0.

        It differs if it changes an interaction's coding, a nonlinear term, a mixing distribution
        or the rank of the constraints.
        """
        term_count = len(self.specifications.labels)
        result: list[set[str] | None] = [None] * term_count
        if self.full_model.is_mixture:
            return result
        data = self.bound_model.data
        problem = self.bound_model.problem
        names = {x.name for x in problem.free_parameters}
        nonzero_names = {x.name for x in problem.parameters if x.fixed and x.start}
        linear_names = {
            x.name for x in problem.parameters if x.position < problem.kernel.linear_count
        }
        linked_names = {
            name for x in problem.constraints if len(x.weights) > 1 for name in x.weights
        }
        for index, is_included in enumerate(~np.eye(term_count, dtype=bool)):
            model = self.specifications.build_model(is_included, data)
            reduced = model.bind(data, counted=True, padded=False).problem
            remaining = {x.name for x in reduced.free_parameters}
            if (
                remaining <= names
                and names - remaining <= linear_names - linked_names
                and nonzero_names == {x.name for x in reduced.parameters if x.fixed and x.start}
                and (reduced.feasible_region is None) == (problem.feasible_region is None)
            ):
                result[index] = names - remaining
        return result

    @cached_property
    def _full_sample(self) -> FullSample:
        """The fit with every term, which need not be identified."""
        bound_model = self.bound_model
        if self.splits is not None:
            bound_model = reset_constant_starts(self.full_model, bound_model)
        objective = create_likelihood_objective(bound_model.problem, self.device)
        solved = solve_likelihood(objective, None, self.seed)
        return FullSample(self.full_model, bound_model, None, None, self.seed, objective, *solved)

    def _score_batch(self, is_included: Bools) -> pd.DataFrame:
        """Score subsets that are the full model with some parameters at 0."""
        full_sample = self._full_sample
        objective = full_sample.objective
        omitted = [
            {name for k in np.flatnonzero(~row) for name in self._names_by_term[k] or ()}
            for row in is_included
        ]
        solution = solve_subsets(objective, full_sample.solution, omitted, self.seed)
        region = objective.problem.feasible_region
        size = len(objective.problem.free_parameters) - (region.equality_rank if region else 0)
        columns = {
            "k": [size - len(names) for names in omitted],
            "loglik": objective.repeat_rows(len(omitted)).evaluate(solution.point).value,
            "status": STATUS_NAMES[solution.status],
        }
        if (splits := self.splits) is not None:
            refits = SubsetRefits(
                full_sample, splits.scheme, [], True, splits.within_people, omitted=omitted
            )
            runner = AdaptiveBatchRunner(
                SplitRefits(refits), min(splits.replication_count, refits.max_batch_size)
            )
            records = runner(range(splits.replication_count))
            columns |= self._pool_folds(records[f"test_{self.measure}"])
        return pd.DataFrame(columns)

    def _score_separately(self, is_included: Bools) -> pd.DataFrame:
        """Score one subset by its own fit. Its warnings are reported as its status."""
        data = self.bound_model.data
        model = self.specifications.build_model(is_included, data)
        columns: dict[str, object] = {"k": np.nan, "loglik": np.nan, "status": "not_identified"}
        with suppress(NotIdentifiedError), warnings.catch_warnings():
            warnings.simplefilter("ignore", ChoiceWarning)
            fit = model.fit(data, device=self.device, seed=self.seed)
            columns = {"k": fit.k, "loglik": fit.loglik, "status": fit.status}
            if (splits := self.splits) is not None:
                table = cross_validate(
                    model,
                    data,
                    folds=splits.replication_count,
                    split=str(splits.settings["split"]),
                    seed=self.seed,
                    device=self.device,
                ).table
                scores = table.loc[table["sample"] == "test", [self.measure]].to_numpy()
                columns |= self._pool_folds(scores)
        return pd.DataFrame(columns, index=[0])

    def _pool_folds(self, scores: Floats) -> dict[str, Floats]:
        """Return the means of `scores` (folds, subsets), or a log-likelihood's sum, and errors."""
        factor = len(scores) if self.measure == "loglik" else 1
        return {
            f"test_{self.measure}": factor * scores.mean(axis=0),
            f"error_{self.measure}": factor * compute_fold_errors(scores),
        }


def require_measure(bound_model: BoundModel, measure: str) -> None:
    """Raise if the outcome does not have the held-out `measure`."""
    is_discrete = bound_model.problem.kernel.family.is_discrete
    if measure != "loglik" and is_discrete == (measure == "rmse"):
        kind = "discrete" if is_discrete else "continuous"
        raise ChoiceError(f'A {kind} outcome has no {measure}. Use criterion="loglik".')
