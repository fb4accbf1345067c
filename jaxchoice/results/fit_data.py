"""The fields of a fit, and the properties that follow directly from them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from jaxchoice.arrays import AnyArray, Floats
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.design.state import State
from jaxchoice.models.estimate import Estimate, Inference
from jaxchoice.models.facts import FitFacts
from jaxchoice.models.model import Model
from jaxchoice.models.traits import get_base_state
from jaxchoice.optimize.objectives import Blend, ObjectiveSpec, Penalty
from jaxchoice.results.covariance import Covariance


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FitData:
    """The stored part of `Fit`. The functions behind the methods of `Fit` take this type."""

    model: Model
    state: State | None
    """The labels, levels and knots learned from the data; None if the fit has seen no data."""
    parameters: pd.DataFrame
    """A row per parameter: `estimate` (±∞ if it diverges), `point` (the finite value used to
    predict), `direction` (of divergence), `fixed` (by the user) and `held` (at a bound)."""
    status: str
    """`converged`, `separated` or `not_converged`; `given` after `with_params`."""
    objective: ObjectiveSpec = field(default_factory=lambda: Blend(0.0))
    penalty: Penalty | None = None
    measures: Mapping[str, float] = field(default_factory=dict)
    """On the fitted data: `loglik`, `hit_rate`, `accuracy`, and any that the family adds."""
    facts: FitFacts = field(default_factory=FitFacts)
    """JSON values that describe the data and the solver."""
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """The tables that the family adds to the summary, by heading."""
    details: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """Larger results of the family, such as `person_params`; each is also an attribute."""
    uncertainty: Covariance | None = None
    draws: Floats | None = None
    """(replications, parameters), if the covariance is from a bootstrap or a posterior."""

    @property
    def params(self) -> pd.Series:
        """The estimates by name, including fixed parameters.

        In a separated fit, a diverging parameter is ±inf and an undetermined one is NaN.
        """
        return self.parameters["estimate"]

    @property
    def free(self) -> pd.Index:
        """The names of the parameters that are not fixed."""
        return self.parameters.index[~self._columns["fixed"]]

    @property
    def k(self) -> int:
        """The number of free parameters, less one for each independent equality between them."""
        return int(np.count_nonzero(~self._columns["fixed"])) - self.facts.get("equality_count", 0)

    @property
    def n(self) -> float:
        """The sum of frequencies over the tasks of positive weight; NaN for given parameters."""
        return float(self.facts.get("n", np.nan))

    @property
    def loglik(self) -> float:
        """The weighted total log-likelihood of the fitted data, without any penalty."""
        return self.measures.get("loglik", np.nan)

    @property
    def hit_rate(self) -> float:
        """The expected hit rate: the weighted mean probability of the chosen alternative."""
        return self.measures.get("hit_rate", np.nan)

    @property
    def accuracy(self) -> float:
        """The first-choice hit rate: the weighted share of tasks whose likeliest one was chosen.

        Each of k tied alternatives counts as 1/k of a hit.
        """
        return self.measures.get("accuracy", np.nan)

    @property
    def accuracy_bound(self) -> float:
        """A proven upper bound on `accuracy` over all parameter values, or else NaN.

        Only `HitRate(exact=True)` computes it. It equals `accuracy` if that is the maximum.
        """
        return self.facts.get("accuracy_bound", np.nan)

    @property
    def converged(self) -> bool:
        """Whether `status` is "converged". A separated fit is not converged."""
        return self.status == "converged"

    @property
    def has_state(self) -> bool:
        """Whether `state` was learned from data."""
        return self.state is not None and get_base_state(self.state).keys() != {"copies"}

    @property
    def predicts_only(self) -> bool:
        """Whether this is a blend, hit-rate or penalised fit.

        Its coefficients are biased by design, so it has no covariance, criteria or tests.
        """
        return self.objective.a > 0 or self.penalty is not None

    @property
    def covariance(self) -> pd.DataFrame:
        """The covariance of the estimates, of the kind selected by `Model.fit(covariance=...)`.

        Rows and columns are NaN for a parameter that is fixed, at a bound or not finite, and all
        are NaN if the fit has no covariance.
        """
        names = self.parameters.index
        return pd.DataFrame(self._expand_covariance(), names, names)

    @property
    def std_errors(self) -> pd.Series:
        """The square roots of the diagonal of `covariance`, by parameter name."""
        variances = np.diagonal(self._expand_covariance())
        return pd.Series(np.sqrt(variances.clip(0)), self.parameters.index, name="std_error")

    @property
    def degrees(self) -> float:
        """The degrees of freedom of tests and intervals.

        They are clusters minus strata for a clustered covariance, the residual degrees of freedom
        for least squares with the `hessian` covariance, and otherwise infinite.
        """
        return np.inf if self.uncertainty is None else self.uncertainty.degrees

    @property
    def expands_percentiles(self) -> bool:
        """Whether a bootstrap's percentile intervals are widened to t on `degrees`."""
        return self.uncertainty is not None and self.uncertainty.expands_percentiles

    def get_free_values(self, bound_model: BoundModel, column: str = "point") -> Floats:
        """Return (K,): a `column` of `parameters`, for the free parameters of `bound_model`."""
        values = dict(zip(self.parameters.index.tolist(), self._columns[column], strict=True))
        return np.array([values[x.name] for x in bound_model.problem.free_parameters], dtype=float)

    def to_estimate(self) -> Estimate:
        """Return the record that the model's hooks read."""
        inference = None
        if self.uncertainty is not None:
            inference = Inference(
                covariance=self._expand_covariance(),
                bread=self.uncertainty.bread,
                degrees=self.uncertainty.degrees,
                cluster_count=self.uncertainty.clusters,
                has_few_clusters=self.uncertainty.has_few_clusters,
            )
        return Estimate(
            state=self.state or {},
            parameters=self.parameters,
            status=self.status,
            predicts_only=self.predicts_only,
            measures=self.measures,
            facts=self.facts,
            details=self.details,
            inference=inference,
        )

    @cached_property
    def _columns(self) -> dict[str, AnyArray]:
        """The columns of `parameters`. A DataFrame lookup costs as much as a small fit's pass."""
        return {name: column.to_numpy() for name, column in self.parameters.items()}

    def _expand_covariance(self) -> Floats:
        """Return the covariance of all parameters, with NaN where it is undefined."""
        matrix = np.full((len(self.parameters),) * 2, np.nan)
        if self.uncertainty is not None:
            is_free = ~self._columns["fixed"]
            matrix[np.ix_(is_free, is_free)] = self.uncertainty.matrix
            is_undefined = self._columns["held"] | ~np.isfinite(self._columns["estimate"])
            matrix[is_undefined] = np.nan
            matrix[:, is_undefined] = np.nan
        return matrix
