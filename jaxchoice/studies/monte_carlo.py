"""Monte Carlo studies: simulate outcomes from known parameters, and refit them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.arrays import Floats
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.data.choices import ChoiceData
from jaxchoice.data.dataset import Dataset
from jaxchoice.errors import ChoiceError, format_list, refuse_unknown_keywords, require_count
from jaxchoice.estimation.covariance import uses_jackknife
from jaxchoice.execution.jobs import JobGroup, Records, select_job_records
from jaxchoice.execution.options import StudyOptions, describe_search
from jaxchoice.execution.provenance import build_provenance
from jaxchoice.execution.runner import run_replications
from jaxchoice.models.model import Model
from jaxchoice.optimize.objectives import Penalty
from jaxchoice.report.writing import FilePath
from jaxchoice.results.distributions import compute_critical_value
from jaxchoice.results.fit import Fit
from jaxchoice.studies.preparation import Objectives, parse_objectives, require_model
from jaxchoice.studies.recovery import GridCell, MonteCarlo, collect_results
from jaxchoice.studies.simulation import Simulator, expand_frequencies, resize_sample
from jaxchoice.studies.trials import TrialFitter, Trials


@refuse_unknown_keywords
def monte_carlo(
    model: Model,
    data: Any,
    params: Any,
    *,
    replications: int = 1000,
    models: Model | Mapping[str, Model] | None = None,
    objective: Objectives = "likelihood",
    sizes: Sequence[int] | None = None,
    fresh: bool = False,
    covariance: str | None = None,
    level: float = 0.95,
    seed: int = 0,
    penalty: Penalty | None = None,
    solver: Any = None,
    device: str | None = None,
    batch_size: int | None = None,
    checkpoint: FilePath | None = None,
    client: Any = None,
) -> MonteCarlo:
    """Simulate outcomes from a model at known parameters, and refit each simulated data set.

    Parameters
    ----------
    model : Model
        The model that generates the outcomes.
    data : ChoiceData, Observations or table
        The tasks, which need no outcome.
    params : mapping, Series, Fit, or a list or dict of those
        The true values by name. Several sets form one axis of the grid.
    replications : int, default 1000
        The number of simulated data sets in each cell of the grid.
    models : Model or dict of Model, optional
        The models to fit, all to the same outcomes. The default is `model`.
    objective : str, Blend, HitRate or list, default "likelihood"
        The objectives by which each model is fitted.
    sizes : sequence of int, optional
        Sample sizes in clusters (people, or else tasks). The default is the data's size.
    fresh : bool, default False
        Whether to score each fit also on a second, independent draw of the outcomes.
    covariance : str, optional
        The covariance of the Wald intervals, as for `Model.fit`.
    level : float, default 0.95
        The confidence level at which coverage is counted.
    seed, penalty, solver, device, batch_size, checkpoint, client : optional
        As for `bootstrap`.

    Returns
    -------
    MonteCarlo
        Bias, RMSE and coverage with their Monte Carlo errors, and every fit.

    Raises
    ------
    ChoiceError
        If `params` does not match the model, a model uses earlier choices, or a fitted model
        reads a different kind of outcome.

    Examples
    --------
    >>> model = jc.Logit("gc + ttme")
    >>> data = jc.datasets.travel_mode()
    >>> study = jc.monte_carlo(model, data, model.fit(data), replications=8)
    >>> print(study.rmse["ttme"].round(3))
    0.01
    """
    options = StudyOptions(seed, penalty, solver, device, batch_size, checkpoint, client)
    require_count("replications", replications)
    specs = options.resolve_objectives(parse_objectives(objective))
    truths = _parse_truths(params)
    fitted_models = _parse_models(model, models)
    compute_critical_value(level, np.inf)  # Validates `level` before any fit.
    tasks = _select_common_tasks(model, fitted_models, next(iter(truths.values())), data)
    cluster_counts = _parse_sizes(sizes)
    jobs: list[Trials] = []
    cells: list[GridCell] = []
    bound_models: list[BoundModel] = []
    for size in cluster_counts:
        sample = tasks if size is None else resize_sample(tasks, size, seed)
        source = model.bind(sample, padded=False)
        simulator = Simulator.create(source, seed, device)
        points = {name: _get_true_point(model, values, source) for name, values in truths.items()}
        outcomes = simulator(next(iter(points.values())), np.zeros(1, dtype=int))
        fitters = {}
        for name, fitted_model in fitted_models.items():
            bound_model = source
            if fitted_model is not model:
                bound_model = fitted_model.bind(sample, padded=False)
                _require_same_outcome(name, bound_model, simulator, outcomes)
            fitters[name] = TrialFitter.create(bound_model, specs, covariance, options)
        bound_models += [source, *(fitter.bound_model for fitter in fitters.values())]
        row_bytes = sum(array.nbytes for array in outcomes.values()) * (2 + 2 * fresh)
        for truth, point in points.items():
            jobs.append(Trials(simulator, point, list(fitters.values()), fresh, row_bytes))
            values = source.problem.expand_to_parameters(point[None])[0]
            true_values = pd.Series(values, source.parameter_names)
            for name, fitter in fitters.items():
                critical_value = compute_critical_value(level, fitter.degrees_of_freedom)
                key = (size or 0, truth, name)
                cells.append(GridCell(key, fitter.bound_model, true_values, critical_value))
    objectives = list(map(str, specs))
    settings = {
        "params": truths,
        "models": fitted_models,
        "objective": objectives,
        **describe_search(specs),
        "sizes": cluster_counts,
        "fresh": fresh,
        "covariance": covariance,
        **options.fit_settings,
        **_describe_corrections(jobs, bound_models),
    }
    provenance = build_provenance("Monte Carlo", model, bound_models, seed, settings)
    records = run_replications(JobGroup(jobs), replications, options, provenance)
    cell_records = [
        select_job_records(select_job_records(records, job_index), model_index)
        for job_index in range(len(jobs))
        for model_index in range(len(fitted_models))
    ]
    return collect_results(cells, objectives, cell_records, level, provenance)


def _describe_corrections(jobs: list[Trials], bound_models: list[BoundModel]) -> dict[str, str]:
    """Return provenance entries for the small-sample corrections that the standard errors use."""
    settings = {}
    if any(bound_model.dispersion_parameter for bound_model in bound_models):
        settings["degrees of freedom"] = "n - k"
    fitters = [fitter for job in jobs for fitter in job.fitters]
    if any(uses_jackknife(x.covariance_kind, x.bound_model.data.sample) for x in fitters):
        settings["cluster covariance"] = "CR3"
    return settings


def _is_parameter_set(value: Any) -> bool:
    """Return whether `value` is one set of true values, and not a collection of sets."""
    return isinstance(value, Fit | pd.Series) or (
        isinstance(value, Mapping)
        and not any(isinstance(item, Fit | pd.Series | Mapping) for item in value.values())
    )


def _parse_truths(params: Any) -> dict[Any, Any]:
    """Return the `params` argument as sets of true values by label."""
    truths = dict(params.iterrows()) if isinstance(params, pd.DataFrame) else params
    if _is_parameter_set(truths):
        truths = [truths]
    if isinstance(truths, list | tuple):
        truths = dict(enumerate(truths))
    if not (
        isinstance(truths, Mapping) and truths and all(map(_is_parameter_set, truths.values()))
    ):
        raise ChoiceError(
            "`params` must be values by parameter name, or a fit, or a list or dict of those."
        )
    return {label: x.params if isinstance(x, Fit) else x for label, x in truths.items()}


def _parse_models(model: Model, models: Any) -> Mapping[str, Model]:
    """Return the models to fit by name, after validating them and the generating `model`."""
    models = model if models is None else models
    is_named = isinstance(models, Mapping) and models
    by_name: Mapping[str, Any] = models if is_named else {getattr(models, "title", ""): models}
    for candidate in (model, *by_name.values()):
        require_model(candidate)
        if candidate.uses_history:
            raise ChoiceError(
                f"{candidate.title} uses earlier choices, so its tasks would have to be simulated "
                "sequentially. A Monte Carlo study does not support that; remove those terms."
            )
    return by_name


def _parse_sizes(sizes: Any) -> list[int | None]:
    """Return the distinct sample sizes, where None means the data's size."""
    if sizes is None:
        return [None]
    if np.ndim(sizes) != 1 or not len(sizes):
        raise ChoiceError("`sizes` must be a list of sample sizes, such as [200, 800].")
    for size in sizes:
        require_count("Each of `sizes`", size, minimum=2)
    return list(dict.fromkeys(map(int, sizes)))


def _select_common_tasks(
    model: Model, fitted_models: Mapping[str, Model], true_values: Any, data: Any
) -> Dataset:
    """Return the tasks that every model can use, with frequencies expanded."""
    tasks = model.with_params(true_values, data).bind(data, counted=True)[0].data
    for fitted_model in fitted_models.values():
        if fitted_model is not model:
            tasks = fitted_model.bind(tasks, counted=True).data
    return expand_frequencies(tasks)


def _get_true_point(model: Model, true_values: Any, bound_model: BoundModel) -> Floats:
    """Return the validated values of the free parameters of `bound_model`."""
    truth = model.with_params(true_values)
    names = truth.params.index
    missing = [x.name for x in bound_model.problem.free_parameters if x.name not in names]
    if unmatched := missing or names.difference(bound_model.parameter_names).tolist():
        raise ChoiceError(
            f"`params` and the model do not both have {format_list(unmatched)}. On this sample "
            f"the model has {format_list(bound_model.parameter_names, 12)}; a small value of "
            "`sizes` may lose a rare level."
        )
    point = truth.get_free_values(bound_model)
    model.require_valid_point(bound_model, point)
    return point


def _require_same_outcome(
    name: str, target: BoundModel, simulator: Simulator, outcomes: Records
) -> None:
    """Raise unless the simulated `outcomes` replace every outcome array of `target`."""
    source = simulator.bound_model
    expected = Simulator.create(target, 0, "cpu")(target.problem.start, np.zeros(1, dtype=int))
    shapes = {key: x.shape for key, x in simulator.convert_layout(outcomes, target).items()}
    is_same = all(shapes.get(key) == array.shape for key, array in expected.items())
    if source.outcomes is None or target.outcomes is None:
        is_same &= type(source.problem.kernel.family) is type(target.problem.kernel.family)
    elif isinstance(source.data, ChoiceData):
        is_same &= np.array_equal(source.outcomes.codes, target.outcomes.codes)
    else:
        is_same &= source.outcomes.labels == target.outcomes.labels
    if not is_same:
        raise ChoiceError(
            f"The model {name!r} reads another kind of outcome than the one that is simulated. "
            "Give `models` of the same kind as `model`."
        )
