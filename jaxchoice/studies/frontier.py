"""The path from the maximum-likelihood parameters to those that maximize the hit rate."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.errors import ChoiceError, refuse_unknown_keywords, warn
from jaxchoice.estimation.full_sample import FullSample
from jaxchoice.execution.jobs import Records
from jaxchoice.execution.options import StudyOptions, describe_search
from jaxchoice.execution.provenance import Provenance, build_provenance
from jaxchoice.execution.runner import run_replications
from jaxchoice.models.model import Model
from jaxchoice.optimize.continuation import BLEND_SCHEDULE
from jaxchoice.optimize.objectives import HIT_RATE_BLEND, Blend, HitRate, ObjectiveSpec, Penalty
from jaxchoice.optimize.solution import STATUS_NAMES, compute_limit_measures
from jaxchoice.report.summary import Summary
from jaxchoice.report.writing import FilePath
from jaxchoice.studies.base import Study, stack_parameters
from jaxchoice.studies.preparation import fit_full_sample


@dataclass(frozen=True, eq=False, repr=False)
class Frontier(Study):
    """The result of `frontier`."""

    table: pd.DataFrame
    """One row per blend: both hit rates, the log-likelihood, and bounds on the hit rate."""
    params: pd.DataFrame
    """Blends by parameters."""
    status: pd.Series
    """The status of the fit at each blend."""
    provenance: Provenance = field(default_factory=dict)

    def tidy(self) -> pd.DataFrame:
        """Return one row per blend and parameter, with the blend's measures and status."""
        by_blend = self.table.set_index("blend").join(self.status)
        return stack_parameters(self.params).reset_index().join(by_blend, "blend")

    def summary(self) -> Summary:
        """Return the measures and parameters, as in Table 4 of "Fit or Hit in Choice Models"."""
        blends = pd.Index([f"{blend:.10g}" for blend in self.table["blend"]], name="blend")
        tables = {
            "Along the path": self.table.drop(columns="blend").set_axis(blends),
            "Parameters along the path": self.params.set_axis(blends).T,
        }
        notes = [
            "These rates are in sample. Beyond blend 0 the parameters predict and do not estimate: "
            "they grow as the probabilities approach 0 and 1.",
            *_describe_statuses(self.status),
            *self._sampling_notes,
        ]
        return Summary("From the likelihood's optimum to the hit rate's", {}, tables, notes)

    def plot(self) -> Any:
        """Return a matplotlib figure like Figures 2 and 3 of "Fit or Hit in Choice Models"."""
        from jaxchoice.report.study_plots import plot_frontier

        return plot_frontier(self.table)

    def __repr__(self) -> str:
        """Return the number of blends."""
        return f"<Frontier: {len(self.table)} blends>"


@refuse_unknown_keywords
def frontier(
    model: Model,
    data: Any,
    *,
    blends: Iterable[float] | None = None,
    seed: int = 0,
    penalty: Penalty | None = None,
    solver: Any = None,
    device: str | None = None,
    batch_size: int | None = None,
    checkpoint: FilePath | None = None,
    client: Any = None,
) -> Frontier:
    """Fit a sequence of blends, from the likelihood (0) to the hit rate (0.9999).

    Blend a maximizes (1 − a) · log-likelihood / n + a · expected hit rate, starting from the
    optimum of the blend below it.

    Parameters
    ----------
    model : Model
        A model of a discrete outcome.
    data : ChoiceData, Observations or table
        The tasks to fit.
    blends : iterable of float, optional
        Values from 0 to 1, where 1 means the hit rate. The default covers that whole range.
    seed, penalty, solver, device, batch_size, checkpoint, client : optional
        As for `bootstrap`.

    Returns
    -------
    Frontier
        The in-sample measures and the parameters at each blend.

    Raises
    ------
    ChoiceError
        If a blend is outside [0, 1], or the model has no hit rate or is not identified.

    Examples
    --------
    >>> path = jc.frontier(jc.Logit("gc + ttme"), jc.datasets.travel_mode(), blends=[0, 0.5])
    >>> path.table["hit_rate"].round(2).tolist()
    [0.52, 0.57]
    """
    options = StudyOptions(seed, penalty, solver, device, batch_size, checkpoint, client)
    specs = options.resolve_objectives(parse_blends(blends))
    full_sample = fit_full_sample(model, data, specs, options)
    settings = {"blends": [spec.a for spec in specs], **options.fit_settings}
    settings |= describe_search(specs)
    provenance = build_provenance("Frontier", model, [full_sample.bound_model], seed, settings)
    return trace_frontier(full_sample, specs, options, provenance)


def parse_blends(blends: Iterable[float] | None) -> list[ObjectiveSpec]:
    """Return the distinct objectives of `blends` in increasing order; 1 means the hit rate."""
    if blends is not None and not isinstance(blends, Iterable):
        raise ChoiceError("`blends` must be a list of numbers from 0 to 1, such as [0, 0.5, 0.9].")
    values = {
        HIT_RATE_BLEND if blend == 1 else float(Blend(blend).a)
        for blend in (BLEND_SCHEDULE if blends is None else blends)
    }
    if not values:
        raise ChoiceError("`blends` is empty. Give numbers from 0 to 1.")
    return [HitRate() if value == HIT_RATE_BLEND else Blend(value) for value in sorted(values)]


@dataclass(frozen=True, eq=False)
class _FrontierJob:
    """The entire path as a single replication."""

    full_sample: FullSample
    specs: list[ObjectiveSpec]
    max_batch_size: int = 1

    def __call__(self, replications: range, capacity: int) -> Records:
        """Return the solution's arrays, each (1, blends, ...)."""
        solutions = self.full_sample.solve_objectives(self.specs)
        names = ("point", "direction", "estimates", "status")
        return {name: np.stack([getattr(x, name) for x in solutions], axis=1) for name in names}


def trace_frontier(
    full_sample: FullSample,
    specs: list[ObjectiveSpec],
    options: StudyOptions,
    provenance: Provenance,
) -> Frontier:
    """Fit each of `specs` from the full sample's optimum, and tabulate the measures."""
    batch_records = run_replications(_FrontierJob(full_sample, specs), 1, options, provenance)
    records = {name: values[0] for name, values in batch_records.items()}
    objective = full_sample.objective.repeat_rows(len(specs))
    means = compute_limit_measures(
        objective, records["point"], records["direction"], include_dispersion=True
    )
    task_count = full_sample.bound_model.data.sample.observation_count
    geometric_mean = np.exp(means["log"])
    root_variance = (means["hit_rate"] - means["root"] ** 2) * task_count / max(task_count - 1, 1)
    blends = pd.Index([spec.a for spec in specs], name="blend")
    table = pd.DataFrame(
        {
            "blend": blends,
            **{name: means[name] for name in ("loglik", "hit_rate", "accuracy")},
            "geometric_mean": geometric_mean,
            "aldaz_bound": geometric_mean + root_variance,
            "entropy_index": 1 - means["entropy"] / means["log_offered"],
        }
    )
    estimates = objective.problem.expand_to_parameters(records["estimates"])
    params = pd.DataFrame(estimates, blends, full_sample.bound_model.parameter_names)
    status = pd.Series(STATUS_NAMES[records["status"]], blends, name="status")
    for note in _describe_statuses(status):
        warn(note)
    return Frontier(table, params, status, provenance)


def _describe_statuses(status: pd.Series) -> list[str]:
    """Return one note for each status other than `converged`, with its blends."""
    return [
        f"The status is {name} at the blends {', '.join(f'{a:g}' for a in group.index)}."
        for name, group in status[status != "converged"].groupby(status)
    ]
