"""Refits with a survey's replicate weights: bootstrap, jackknife, balanced or Fay."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.arrays import Floats
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.validation import Fault, screen_faults
from jaxchoice.errors import ChoiceError, format_list, refuse_unknown_keywords, warn
from jaxchoice.estimation.covariance import REPLICATE_WEIGHTS_KIND
from jaxchoice.execution.options import StudyOptions, describe_search
from jaxchoice.execution.provenance import build_provenance, compute_digest
from jaxchoice.models.model import Model
from jaxchoice.optimize.objectives import ObjectiveSpec, Penalty, parse_objective
from jaxchoice.report.writing import FilePath
from jaxchoice.studies.bootstrap import Bootstrap, compute_deviations, refit_replications
from jaxchoice.studies.preparation import find_task_indices, fit_full_sample, require_model
from jaxchoice.studies.resampling import Reweighted, build_task_clusters

MIN_SKETCH_COLUMNS = 20_000


@refuse_unknown_keywords
def replicate(
    model: Model,
    data: Any,
    weights: Any,
    *,
    variance_factor: Any = None,
    objective: str | ObjectiveSpec = "likelihood",
    seed: int = 0,
    penalty: Penalty | None = None,
    solver: Any = None,
    device: str | None = None,
    batch_size: int | None = None,
    checkpoint: FilePath | None = None,
    client: Any = None,
) -> Bootstrap:
    """Refit a model with each set of replicate weights instead of the data's `weight`.

    The covariance is Σ cᵣ · (θᵣ − θ̂)(θᵣ − θ̂)′, where cᵣ is `variance_factor`.

    Parameters
    ----------
    model : Model
        The model to fit.
    data : ChoiceData, Observations or table
        The tasks.
    weights : array, list of str or str
        A matrix of replications by tasks, a list of columns, or a pattern such as "repwt{}".
    variance_factor : float or sequence of float, optional
        One factor, or one per replication. Without it there are no standard errors.
    objective : str, Blend or HitRate, default "likelihood"
        As for `Model.fit`.
    seed, penalty, solver, device, batch_size, checkpoint, client : optional
        As for `bootstrap`.

    Returns
    -------
    Bootstrap
        The replications, and the full-sample fit with their covariance.

    Raises
    ------
    ChoiceError
        If `weights` has the wrong shape or a negative or missing value, or `variance_factor` is
        given for a fit that has no covariance.

    Examples
    --------
    >>> weights = np.arange(210) % 7 != np.arange(7)[:, None]  # A jackknife of 7 groups.
    >>> data = jc.datasets.travel_mode()
    >>> result = jc.replicate(jc.Logit("gc + ttme"), data, weights, variance_factor=6 / 7)
    >>> print(result.std_errors["ttme"].round(3))
    0.011
    """
    options = StudyOptions(seed, penalty, solver, device, batch_size, checkpoint, client)
    require_model(model)
    (spec,) = options.resolve_objectives([parse_objective(objective)])
    data = model.validate_data(data)
    matrix = _read_weights(weights, model, data)
    factors = _parse_factors(variance_factor, len(matrix))
    if factors is not None and (spec.a or penalty is not None):
        raise ChoiceError(
            "Blend, hit-rate and penalised fits have no covariance. Omit `variance_factor`."
        )
    full_sample = fit_full_sample(model, data, [spec], options)
    bound_model = full_sample.bound_model
    sample = bound_model.data.sample
    matrix = _select_fitted_weights(matrix, data, bound_model.data)
    digest = compute_digest(list(matrix))
    settings = {"objective": str(spec), "weights": digest, **options.fit_settings}
    settings |= describe_search([spec])
    provenance = build_provenance("Replicates", model, [bound_model], seed, settings)
    scheme = Reweighted(build_task_clusters(sample), 0, matrix)
    result = refit_replications(full_sample, data, scheme, len(matrix), spec, options, provenance)
    fit = result.fit
    if factors is None or fit.uncertainty is None:
        return replace(result, fit=replace(fit, uncertainty=None))
    degrees = sample.degrees_of_freedom
    if sample.strata is None:
        degrees = min(degrees, _compute_degrees_of_freedom(matrix))
    uncertainty = replace(
        fit.uncertainty,
        kind=f"{REPLICATE_WEIGHTS_KIND} ({len(matrix):,} replications)",
        matrix=_compute_covariance(result, factors),
        degrees=degrees,
        sandwich=None,
        has_few_clusters=sample.has_few_clusters,
    )
    facts = fit.facts.copy()
    facts["default_covariance"] = REPLICATE_WEIGHTS_KIND
    facts["design_degrees"] = degrees
    return replace(result, fit=replace(fit, uncertainty=uncertainty, facts=facts))


def _read_weights(weights: Any, model: Model, data: Dataset) -> Floats:
    """Return the `weights` argument as a matrix (replications, tasks)."""
    names = _match_columns(weights, data) if isinstance(weights, str) else weights
    if isinstance(names, list | tuple) and names and all(isinstance(x, str) for x in names):
        return _read_weight_columns(list(names), data)
    if isinstance(weights, pd.DataFrame) and _are_task_ids(weights.columns, data.tasks):
        weights = weights[data.tasks]
    try:
        matrix = np.array(weights, dtype=float, order="C")
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.ndim != 2 or not len(matrix):
        raise ChoiceError(
            "`weights` must be numbers, replications by tasks, with rows of equal length; "
            'or a pattern of columns such as "repwt{}".'
        )
    column_count = matrix.shape[1]
    if column_count == len(data):
        return matrix
    if data.rows is not None and data.rows.ndim == 1 and column_count == data.table.row_count:
        return matrix[:, data.rows]  # One weight per row of the table before `where`.
    if data.missing == "drop" and column_count == len(complete_data := model.bind(data).data):
        expanded = np.zeros((len(matrix), len(data)))
        expanded[:, find_task_indices(complete_data, data)] = matrix
        return expanded
    is_transposed = len(matrix) in (len(data), data.table.row_count)
    raise ChoiceError(
        f"Each row of `weights` has length {column_count:,}, and the data has {len(data):,} "
        f"tasks. Give replications by tasks{', by transposing it' if is_transposed else ''}."
    )


def _read_weight_columns(names: list[str], data: Dataset) -> Floats:
    """Return the columns `names` as a matrix (replications, tasks)."""
    data.load_columns(names)
    matrix: Floats = np.empty((len(names), len(data)))
    faults = []
    for row, name in zip(matrix, names, strict=True):
        values, varies_in_task = data.reduce_to_tasks(data.get_numbers(name))
        row[:] = np.asarray(values)
        faults.append(Fault(varies_in_task, f"{name!r} varies", "Give a task's rows one weight"))
    screen_faults(faults, data.tasks, "refuse")
    return matrix


def _are_task_ids(columns: pd.Index, tasks: pd.Index) -> bool:
    """Return whether `columns` are the task ids. A default RangeIndex always means positions."""
    is_labelled = not isinstance(columns, pd.RangeIndex) and columns.is_unique
    return is_labelled and len(columns) == len(tasks) and bool(tasks.isin(columns).all())


def _match_columns(pattern: str, data: Dataset) -> list[str]:
    """Return the columns that match `pattern` with a number for {}, sorted by that number."""
    if pattern.count("{}") != 1:
        raise ChoiceError(f'weights={pattern!r} must have one {{}} for the number: "repwt{{}}".')
    regex = re.compile(r"(\d+)".join(map(re.escape, pattern.split("{}"))))
    matches = sorted((int(x[1]), x[0]) for name in data.columns if (x := regex.fullmatch(name)))
    if not matches:
        raise ChoiceError(
            f"No column matches weights={pattern!r}. The columns are "
            f"{format_list(data.columns, 12)}."
        )
    return [name for _, name in matches]


def _parse_factors(variance_factor: Any, replication_count: int) -> Floats | None:
    """Return one variance factor per replication, or None if the keyword is omitted."""
    if variance_factor is None:
        return None
    try:
        factors = np.asarray(variance_factor, dtype=float)
    except (TypeError, ValueError):
        factors = np.array(np.nan)
    is_valid = np.all(np.isfinite(factors) & (factors >= 0)) and factors.any()
    if not is_valid or factors.shape not in ((), (replication_count,)):
        raise ChoiceError(
            "`variance_factor` must be a positive number, or one for each of the "
            f"{replication_count:,} replications. See the survey's documentation."
        )
    return np.broadcast_to(factors, (replication_count,))


def _select_fitted_weights(matrix: Floats, input_data: Dataset, fitted_data: Dataset) -> Floats:
    """Return the validated columns of the fitted tasks, scaled like the normalized weights."""
    sample = input_data.sample
    is_unsampled = ~sample.is_included & (sample.frequencies > 0)
    if is_unsampled.any():
        is_unsampled[is_unsampled] = (matrix[:, is_unsampled] > 0).any(axis=0)
    task_indices = find_task_indices(fitted_data, input_data)
    if len(task_indices) < len(input_data):
        matrix = np.ascontiguousarray(matrix[:, task_indices])
    is_invalid = np.zeros(len(input_data), dtype=bool)
    is_invalid[task_indices] = ~((matrix.min(axis=0) >= 0) & (matrix.max(axis=0) < np.inf))
    faults = [
        Fault(is_invalid, "A replicate weight is negative, infinite or missing", "Correct it"),
        Fault(is_unsampled, "A replicate weight is positive where `weight` is 0", "Correct either"),
    ]
    screen_faults(faults, input_data.tasks, "refuse")
    if empty_rows := np.flatnonzero(matrix.max(axis=1) == 0).tolist():
        raise ChoiceError(
            f"Every weight is 0 in replication {format_list(empty_rows)}, counting from 0, so "
            "there is nothing to fit. Use a larger subpopulation, or check `weights`."
        )
    if fitted_data.sample.weight is not None:
        matrix *= fitted_data.sample.normalized_weights[0] / fitted_data.sample.weight[0]
    return matrix


def _compute_covariance(result: Bootstrap, factors: Floats) -> Floats:
    """Return the covariance, with NaN for a parameter that any replication fails to estimate.

    Omitting that replication's term would understate the variance.
    """
    is_used = factors > 0
    deviations = compute_deviations(result)[is_used]
    deviations[(result.status == "not_converged").to_numpy()[is_used]] = np.nan
    is_known = np.isfinite(deviations).all(axis=0)
    if not is_known.all():
        warn(
            "Some replications have no finite estimate of "
            f"{format_list(result.fit.free[~is_known])}, so the standard error is unknown. "
            "Merge rare levels, or use the design's covariance."
        )
    scaled = np.where(is_known, deviations, 0.0) * np.sqrt(factors[is_used, None])
    return np.where(np.outer(is_known, is_known), scaled.T @ scaled, np.nan)


def _compute_degrees_of_freedom(weights: Floats) -> float:
    """Return the rank of `weights` minus 1, which for a jackknife is clusters minus strata."""
    task_count = weights.shape[1]
    column_count = max(MIN_SKETCH_COLUMNS, 4 * len(weights))
    if task_count > column_count:  # Random combinations of adjacent columns preserve the rank.
        multipliers = np.random.default_rng(0).standard_normal(task_count)
        offsets = np.arange(column_count) * task_count // column_count
        weights = np.stack([np.add.reduceat(row * multipliers, offsets) for row in weights])
    eigenvalues = np.linalg.eigvalsh(weights @ weights.T)
    return max(float(np.count_nonzero(eigenvalues > 1e-10 * eigenvalues[-1])) - 1, 1.0)
