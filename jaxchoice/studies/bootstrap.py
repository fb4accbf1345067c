"""The bootstrap: refits on resampled clusters."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.arrays import Floats
from jaxchoice.backend.devices import limit_blas_threads
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.sample import MAX_FEW_CLUSTERS, Sample
from jaxchoice.errors import (
    ChoiceError,
    refuse_unknown_keywords,
    require_count,
    require_option,
    warn,
)
from jaxchoice.estimation.covariance import require_clusters
from jaxchoice.estimation.full_sample import FullSample
from jaxchoice.estimation.pipeline import build_fit, emit_warnings
from jaxchoice.execution.options import StudyOptions, describe_generator, describe_search
from jaxchoice.execution.provenance import Provenance, build_provenance
from jaxchoice.execution.runner import run_replications
from jaxchoice.models.model import Model
from jaxchoice.optimize.objectives import ObjectiveSpec, Penalty, parse_objective
from jaxchoice.optimize.solution import STATUS_NAMES
from jaxchoice.report.summary import Summary
from jaxchoice.report.writing import FilePath
from jaxchoice.results.derived import Derived
from jaxchoice.results.distributions import ONE_SIGMA_TAIL, compute_quantiles
from jaxchoice.results.fit import Fit
from jaxchoice.results.hypothesis import compute_whitener
from jaxchoice.results.summaries import MEASURE_LABELS
from jaxchoice.studies.base import Study, stack_parameters
from jaxchoice.studies.preparation import build_replication_weights, fit_full_sample, require_model
from jaxchoice.studies.replications import Refits
from jaxchoice.studies.resampling import Bayesian, Resample, Reweighted, Scheme, Weights
from jaxchoice.studies.statuses import USABLE_STATUSES, describe_excluded_fits, format_status_counts
from jaxchoice.studies.two_step_refits import TwoStepRefits


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Study):
    """The result of `bootstrap` and `replicate`."""

    fit: Fit
    """The full-sample fit, with the bootstrap's covariance and intervals."""
    params: pd.DataFrame
    """Replications by parameters, with ±∞ where diverging and NaN where not identified."""
    points: pd.DataFrame
    """`params` with large finite values for ±∞, at which contrasts are at their limits."""
    status: pd.Series
    """The status of each replication."""
    out_of_bag: pd.DataFrame
    """Each replication's scores on the tasks that it did not draw; NaN if it drew them all."""
    weights: Weights
    """`weights(r)` is each task's total weight in replication r, counted from 0."""
    provenance: Provenance = field(default_factory=dict)

    @property
    def _uses_replicate_weights(self) -> bool:
        """Whether this is the result of `replicate`."""
        return isinstance(self.weights.scheme, Reweighted)

    @property
    def _study_name(self) -> str:
        """The study's name in headings."""
        return "Replicates" if self._uses_replicate_weights else "Bootstrap"

    @property
    def std_errors(self) -> pd.Series:
        """Standard deviations; from quantiles for a parameter that diverges in any replication."""
        return self.fit.std_errors

    @property
    def runaways(self) -> pd.Series:
        """By parameter, the number of replications in which it is infinite."""
        return np.isinf(self.params).sum().rename("ran_away")

    def intervals(self, level: float = 0.95) -> pd.DataFrame:
        """Return confidence intervals.

        A bootstrap's are percentile intervals that include infinite replications, widened by t/z
        below 60 degrees of freedom. Those of replicate weights are Student's t intervals.

        Parameters
        ----------
        level : float, default 0.95
            The confidence level.

        Returns
        -------
        DataFrame
            `lower` and `upper`, by parameter.

        Raises
        ------
        ChoiceError
            For a blend, hit-rate or penalised fit, or replicate weights without `variance_factor`.
        """
        if self.fit.predicts_only:
            raise ChoiceError(
                "Blend, hit-rate and penalised fits predict and do not estimate, so their "
                "parameters have no intervals. See `out_of_bag` for how well they predict."
            )
        if self.fit.uncertainty is None:
            raise ChoiceError("Replicate weights give no intervals without `variance_factor`.")
        return self.fit.intervals(level)

    def derive(self, expression: str) -> Derived:
        """Return a function of the parameters, such as "b.time / b.cost", with its interval."""
        return self.fit.derive(expression)

    def tidy(self) -> pd.DataFrame:
        """Return one row per replication and parameter, with out-of-bag scores and the status."""
        scores = self.out_of_bag.dropna(axis=1, how="all").add_prefix("out_of_bag_")
        estimates = stack_parameters(self.params).reset_index()
        return estimates.join(scores.assign(status=self.status), on="replication")

    def summary(self) -> Summary:
        """Return the estimates with their errors and intervals, and mean out-of-bag scores."""
        table = self.fit.params.to_frame()
        notes = describe_excluded_fits(self.status)
        if self.fit.predicts_only:
            notes.append("These fits predict and do not estimate, so they have no intervals.")
        elif self.fit.uncertainty is None:
            notes.append("Without `variance_factor` there are no standard errors.")
        else:
            table = pd.concat([table, self.std_errors, self.intervals()], axis=1)
            notes.append(
                f"The intervals are 95%, from t with {self.fit.degrees:,.0f} degrees of freedom."
                if self._uses_replicate_weights
                else "The intervals are 95% percentile intervals."
            )
            if self.fit.uncertainty.expands_percentiles:
                notes.append(f"They are widened to t on {self.fit.degrees:.0f} degrees of freedom.")
        if self.runaways.any():
            table = table.join(self.runaways)
        if self.runaways.any() and not self._uses_replicate_weights:
            notes.append(
                "A coefficient that is infinite in any replication takes its error from the 16% "
                'and 84% quantiles. scheme="bayesian" never empties a rare cell.'
            )
        facts: dict[str, object] = {"Replications": format_status_counts(self.status)}
        scores = self.out_of_bag[self.status.isin(USABLE_STATUSES)].mean().dropna()
        for name, score in scores.drop("loglik", errors="ignore").items():
            facts[f"{MEASURE_LABELS.get(name, name)}, out of bag"] = score
        heading = f"{self._study_name} of {self.fit.model.title}, fitted by {self.fit.objective}"
        return Summary(heading, facts, {"Estimates": table}, notes + self._sampling_notes)

    def plot(self, params: list[str] | None = None) -> Any:
        """Return matplotlib histograms of `params`; by default, the first twelve parameters."""
        from jaxchoice.report.study_plots import plot_replications

        usable = self.params[self.status.isin(USABLE_STATUSES)]
        return plot_replications(usable, params or self.fit.free[:12], self.fit.params, "full fit")

    def __repr__(self) -> str:
        """Return the number of replications with each status."""
        return f"<{self._study_name}: {format_status_counts(self.status)}>"


@refuse_unknown_keywords
def bootstrap(
    model: Model,
    data: Any,
    *,
    replications: int = 1000,
    objective: str | ObjectiveSpec = "likelihood",
    scheme: str = "resample",
    seed: int = 0,
    penalty: Penalty | None = None,
    solver: Any = None,
    device: str | None = None,
    batch_size: int | None = None,
    checkpoint: FilePath | None = None,
    client: Any = None,
) -> Bootstrap:
    """Refit a model on resamples of the data's clusters.

    The covariance is Σ (θᵣ − θ̄)(θᵣ − θ̄)′ / (R − 1) over the R replications that have an
    estimate. With few clusters it is raised to at least the jackknife's in every direction.

    Parameters
    ----------
    model : Model
        The model to fit.
    data : ChoiceData, Observations or table
        The tasks. Clusters are people by default, and otherwise tasks.
    replications : int, default 1000
        The number of resamples.
    objective : str, Blend or HitRate, default "likelihood"
        As for `Model.fit`.
    scheme : {"resample", "bayesian"}, default "resample"
        Draw clusters with replacement within strata, or give them Dirichlet weights.
    seed : int, default 0
        Replication r depends only on `seed` and r.
    penalty, solver, device : optional
        As for `Model.fit`.
    batch_size : int, optional
        The number of replications fitted at once. The default depends on the size of the data.
    checkpoint : str or Path, optional
        A directory in which finished batches are stored. Repeating the call resumes from it.
    client : distributed.Client or str, optional
        A Dask client, or the address of a scheduler, on which to run the batches.

    Returns
    -------
    Bootstrap
        The replications, and the full-sample fit with their covariance.

    Raises
    ------
    ChoiceError
        If the model is not identified, `scheme="bayesian"` is used with strata, or `checkpoint`
        holds a different study.

    Examples
    --------
    >>> boot = jc.bootstrap(jc.Logit("gc + ttme"), jc.datasets.travel_mode(), replications=8)
    >>> print(boot.std_errors["ttme"].round(3))
    0.013
    """
    options = StudyOptions(seed, penalty, solver, device, batch_size, checkpoint, client)
    require_model(model)
    (spec,) = options.resolve_objectives([parse_objective(objective)])
    data = model.validate_data(data)
    require_count("replications", replications)
    require_option("scheme", scheme, ("resample", "bayesian"))
    has_strata = data.sample.strata is not None
    is_single_stratum = has_strata and data.sample.is_unstratified_cluster_sample
    is_stratified = has_strata and not is_single_stratum
    if is_stratified and scheme == "bayesian":
        raise ChoiceError('The Bayesian bootstrap ignores strata. Use scheme="resample".')
    full_sample = fit_full_sample(model, data, [spec], options)
    bound_model = full_sample.bound_model
    clusters = require_clusters(bound_model.data.sample)
    resampler = (
        Bayesian(clusters, seed, generator=options.generator)
        if scheme == "bayesian"
        else Resample(
            clusters, seed, is_stratified, data.sample.lonely, generator=options.generator
        )
    )
    settings = {"objective": str(spec), "scheme": scheme, **options.fit_settings}
    settings |= describe_search([spec])
    settings |= describe_generator(options.generator)
    if is_single_stratum:
        settings["resampling"] = "unstratified"
    provenance = build_provenance("Bootstrap", model, [bound_model], seed, settings)
    result = refit_replications(
        full_sample, data, resampler, replications, spec, options, provenance
    )
    return replace(result, fit=_attach_covariance(result, bound_model.data.sample))


def _attach_covariance(result: Bootstrap, sample: Sample) -> Fit:
    """Return the full-sample fit with the covariance and the draws of the replications."""
    fit = result.fit
    if fit.uncertainty is None:
        return fit
    is_usable = result.status.isin(USABLE_STATUSES).to_numpy()
    is_free = ~fit.parameters["fixed"].to_numpy()
    deviations = compute_deviations(result)[is_usable]
    shifts = np.zeros((len(deviations), len(fit.params)))
    if sample.has_few_clusters and fit.uncertainty.sandwich is not None:
        shifts[:, is_free] = _compute_variance_shifts(deviations, fit.uncertainty.sandwich)
    uncertainty = replace(
        fit.uncertainty,
        kind=f"bootstrap ({len(deviations):,} replications)",
        matrix=_compute_covariance(deviations + shifts[:, is_free]),
        degrees=sample.degrees_of_freedom,
        points=result.points.to_numpy()[is_usable] + shifts,
        has_few_clusters=sample.has_few_clusters,
        expands_percentiles=sample.degrees_of_freedom < MAX_FEW_CLUSTERS,
    )
    return replace(fit, uncertainty=uncertainty, draws=result.params.to_numpy()[is_usable] + shifts)


def _compute_variance_shifts(deviations: Floats, min_covariance: Floats) -> Floats:
    """Return what to add to `deviations` (R, K) so that no direction varies less than the minimum.

    Resampling few clusters understates the variance as the uncorrected sandwich does. Columns
    that are not finite in every replication are left unchanged.
    """
    shifts = np.zeros_like(deviations)
    if len(deviations) < 2:
        return shifts
    is_finite = np.isfinite(deviations).all(axis=0)
    centered = deviations[:, is_finite] - deviations[:, is_finite].mean(axis=0)
    covariance = centered.T @ centered / (len(centered) - 1)
    whitener = compute_whitener(covariance)
    minimum = min_covariance[np.ix_(is_finite, is_finite)]
    ratios, vectors = np.linalg.eigh(whitener.T @ minimum @ whitener)
    basis = whitener @ vectors
    shifts[:, is_finite] = (centered @ basis * (np.sqrt(ratios.clip(1)) - 1)) @ basis.T @ covariance
    return shifts


def refit_replications(
    full_sample: FullSample,
    input_data: Dataset,
    scheme: Scheme,
    replication_count: int,
    spec: ObjectiveSpec,
    options: StudyOptions,
    provenance: Provenance,
) -> Bootstrap:
    """Fit every replication. The result's `fit` still has the Hessian covariance."""
    with limit_blas_threads():
        fit = build_fit(full_sample, spec, "hessian")
    emit_warnings(fit)
    refits = Refits(full_sample, scheme, [spec], is_holdout=False)
    has_first_stage = full_sample.bound_model.first_stage_influences is not None
    job = TwoStepRefits(refits) if has_first_stage else refits
    records = run_replications(job, replication_count, options, provenance)
    records = {name: values[:, 0] for name, values in records.items()}
    index = pd.RangeIndex(replication_count, name="replication")
    params = pd.DataFrame(records["estimates"], index, fit.params.index)
    points = pd.DataFrame(records["points"], index, fit.params.index)
    status = pd.Series(STATUS_NAMES[records["status"]], index, name="status")
    for note in describe_excluded_fits(status):
        warn(note)
    scores = pd.DataFrame({x: records.get(f"test_{x}", np.nan) for x in fit.measures}, index)
    fitted_data = full_sample.bound_model.data
    weights = build_replication_weights(scheme, replication_count, fitted_data, input_data)
    return Bootstrap(fit, params, points, status, scores, weights, provenance)


def compute_deviations(result: Bootstrap) -> Floats:
    """Return (R, free parameters): each replication minus the full-sample fit.

    A parameter that is infinite in the full sample is compared by its finite `points`, so that its
    finite contrasts have standard errors.
    """
    table = result.fit.parameters
    values = np.where(np.isfinite(table["estimate"]), result.params, result.points)
    return np.asarray((values - table["point"].to_numpy())[:, ~table["fixed"].to_numpy()])


def _compute_covariance(draws: Floats) -> Floats:
    """Return the sample covariance, with the scale of a non-finite column taken from quantiles."""
    if len(draws) < 2:
        return np.full((draws.shape[1],) * 2, np.nan)
    is_finite = np.isfinite(draws)
    minimum = np.min(draws, axis=0, where=is_finite, initial=np.inf)
    maximum = np.max(draws, axis=0, where=is_finite, initial=-np.inf)
    with np.errstate(all="ignore"):
        imputed = np.where(np.isnan(draws), compute_quantiles(draws, 0.5), draws)
        clipped = imputed.clip(minimum, maximum)
        centered = np.nan_to_num(clipped - clipped.mean(axis=0), posinf=0.0, neginf=0.0)
        upper = compute_quantiles(draws, 1 - ONE_SIGMA_TAIL)
        lower = compute_quantiles(draws, ONE_SIGMA_TAIL)
        scale_ratio = (upper - lower) / 2 / centered.std(axis=0, ddof=1)
        factor = np.where(is_finite.all(axis=0), 1.0, scale_ratio)
        covariance: Floats = centered.T @ centered / (len(draws) - 1) * np.outer(factor, factor)
    return covariance
