"""Runs several models and rivals on the same splits, and assembles their scores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.arrays import AnyArray
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.data.dataset import Dataset
from jaxchoice.errors import ChoiceError, warn
from jaxchoice.estimation.facts import compute_data_fingerprint, compute_likelihood_signature
from jaxchoice.estimation.full_sample import FullSample
from jaxchoice.execution.jobs import Job, JobGroup, Records, select_job_records
from jaxchoice.execution.options import StudyOptions, describe_search
from jaxchoice.execution.provenance import build_provenance
from jaxchoice.execution.runner import run_replications
from jaxchoice.models.mixtures.hierarchical import NO_OPTIMUM_MESSAGE
from jaxchoice.models.model import Model
from jaxchoice.optimize.objectives import ObjectiveSpec
from jaxchoice.optimize.solution import STATUS_NAMES
from jaxchoice.sklearn.rivals import Rival, is_classifier
from jaxchoice.studies.posterior_refits import PosteriorRefits
from jaxchoice.studies.preparation import build_replication_weights, fit_full_sample
from jaxchoice.studies.rebinding import describe_transforms
from jaxchoice.studies.replications import Refits
from jaxchoice.studies.rival_refits import RivalRefits
from jaxchoice.studies.scores import KEY_COLUMNS, Holdout
from jaxchoice.studies.split_refits import SplitRefits
from jaxchoice.studies.splits import Splits
from jaxchoice.studies.statuses import describe_failed_splits


@dataclass(frozen=True, eq=False)
class HoldoutPlan:
    """The candidates of a holdout study, which are models and rivals, and their common tasks."""

    candidates: Mapping[str, Model | Rival]
    input_data: Dataset
    tasks: Dataset
    """The tasks of `input_data` that every candidate can use."""
    full_samples: Mapping[str, FullSample]
    """The fit to `tasks` of each model that is estimated by optimization."""
    specs: Sequence[ObjectiveSpec]
    options: StudyOptions

    @classmethod
    def create(
        cls, models: Any, data: Any, specs: Sequence[ObjectiveSpec], options: StudyOptions
    ) -> "HoldoutPlan":
        """Validate the candidates, select their common tasks, and fit the full sample."""
        candidates = _parse_candidates(models)
        specs = options.resolve_objectives(specs)
        models = {name: x for name, x in candidates.items() if isinstance(x, Model)}
        optimized = {name: x for name, x in models.items() if not x.is_sampled}
        if any(spec.a for spec in specs) or any(options.fit_settings.values()):
            if len(optimized) < len(models):
                raise ChoiceError(NO_OPTIMUM_MESSAGE)
            if not models:
                raise ChoiceError(
                    "A classifier has its own objective, penalty and solver. Omit those keywords."
                )
        for candidate in (models or candidates).values():
            data = candidate.validate_data(data)  # A model of earlier choices excludes some tasks.
        candidates = {
            name: x if isinstance(x, Model) else x.resolve_defaults(list(models.values()), data)
            for name, x in candidates.items()
        }
        tasks = data
        if len(candidates) > len(optimized) or (len(models) > 1 and data.missing == "drop"):
            for candidate in candidates.values():
                if isinstance(candidate, Model):
                    tasks = candidate.bind(tasks, counted=True).data
                else:
                    tasks = candidate.select_complete_tasks(tasks)
        full_samples = {
            name: fit_full_sample(model, tasks, specs, options, is_holdout=True)
            for name, model in optimized.items()
        }
        if full_samples:
            tasks = next(iter(full_samples.values())).bound_model.data
        return cls(candidates, data, tasks, full_samples, specs, options)

    @property
    def uses_history(self) -> bool:
        """Whether any model reads a person's earlier choices."""
        return any(isinstance(x, Model) and x.uses_history for x in self.candidates.values())

    def score_splits(self, splits: Splits, study_name: str) -> Holdout:
        """Fit and score every candidate and objective on `splits`."""
        options = self.options
        jobs, identity_data, bound_models = self._create_jobs(splits)
        settings = {
            "objective": list(map(str, self.specs)),
            **describe_search(self.specs),
            **options.fit_settings,
            **splits.settings,
            **describe_transforms(*bound_models.values()),
        }
        provenance = build_provenance(
            study_name, self.candidates, identity_data, options.seed, settings
        )
        # Up to 0.2.0 these fits started from the full sample, which may have changed their results.
        is_rebound = any(isinstance(x, SplitRefits) and x.needs_training_starts for x in jobs)
        split_count = splits.replication_count
        records = run_replications(
            JobGroup(jobs), split_count, options, provenance, verify_by_refit=is_rebound
        )
        table = self._build_table(records)
        for note in describe_failed_splits(table.loc[table["sample"] == "train", "status"]):
            warn(note)
        return Holdout(
            table,
            splits.test_ratio,
            build_replication_weights(splits.scheme, split_count, self.tasks, self.input_data),
            splits.is_random,
            provenance,
            self._find_incomparable(bound_models, compute_likelihood_signature),
            self._find_incomparable(bound_models, compute_data_fingerprint),
            averages_all_splits=True,
        )

    def _create_jobs(
        self, splits: Splits
    ) -> tuple[list[Job], list[BoundModel | AnyArray], dict[str, BoundModel]]:
        """Return each candidate's job, the data for the checkpoint's digest, and bound models."""
        jobs: list[Job] = []
        identity_data: list[BoundModel | AnyArray] = []
        bound_models: dict[str, BoundModel] = {}
        seed = self.options.seed
        for name, candidate in self.candidates.items():
            if isinstance(candidate, Rival):
                rival_job = RivalRefits.create(candidate, self.tasks, splits.scheme, seed)
                jobs.append(rival_job)
                identity_data += rival_job.list_identity_arrays(self.tasks.sample)
                continue
            if name in self.full_samples:
                full_sample = self.full_samples[name]
                refits = Refits(full_sample, splits.scheme, self.specs, True, splits.within_people)
                jobs.append(SplitRefits(refits))
                bound_models[name] = full_sample.bound_model
            else:
                device = self.options.device
                posterior_job = PosteriorRefits.create(candidate, self.tasks, splits, seed, device)
                jobs.append(posterior_job)
                bound_models[name] = posterior_job.bound_model
            identity_data.append(bound_models[name])
        return jobs, identity_data, bound_models

    def _build_table(self, records: Records) -> pd.DataFrame:
        """Return `Holdout.table` from the records of all jobs."""
        parts = []
        for job_index, (name, candidate) in enumerate(self.candidates.items()):
            objectives = ["classifier"] if isinstance(candidate, Rival) else map(str, self.specs)
            job_records = select_job_records(records, job_index)
            parts.append(_tabulate_candidate(name, list(objectives), job_records))
        table = pd.concat(parts).reset_index()
        table["status"] = table.pop("status")
        for name in table.columns[table.columns.str.startswith("conditional_")]:
            # Conditioning on a person's training choices changes only a mixture's predictions.
            unconditional = table[name.removeprefix("conditional_")]
            table[name] = table[name].fillna(unconditional.where(table["sample"] == "test"))
        return table

    def _find_incomparable(
        self, bound_models: Mapping[str, BoundModel], compute_signature: Callable[[BoundModel], str]
    ) -> list[str]:
        """Return the candidates whose signature differs from the first candidate's.

        A classifier has the signature of any model of first choices.
        """
        if len(self.candidates) < 2:
            return []
        signatures = {name: compute_signature(x) for name, x in bound_models.items()}
        first_choice_signatures = (
            signatures[name]
            for name, x in bound_models.items()
            if x.outcomes and not x.outcomes.extra_outcomes
        )
        signatures = dict.fromkeys(self.candidates, next(first_choice_signatures, "")) | signatures
        reference = next(iter(signatures.values()))
        return [name for name, signature in signatures.items() if signature != reference]


def _parse_candidates(models: Any) -> dict[str, Model | Rival]:
    """Return the study's `models` keyword as a dict by name."""
    if isinstance(models, Mapping) and models:
        return {name: _parse_candidate(value) for name, value in models.items()}
    candidate = _parse_candidate(models)
    return {candidate.title: candidate}


def _parse_candidate(value: Any) -> Model | Rival:
    """Return a model or rival unchanged, and wrap a bare classifier in a rival."""
    if isinstance(value, Model | Rival):
        return value
    if is_classifier(value):
        return Rival(value)
    raise ChoiceError(
        "`models` must be a model or a scikit-learn classifier, or a dict of them by name, "
        f"not a {type(value).__name__}."
    )


def _tabulate_candidate(name: str, objectives: Sequence[str], records: Records) -> pd.DataFrame:
    """Return one row for each objective, replication and sample of one candidate."""
    status = records["status"]
    samples = ["train", "test"]
    levels = [[name], objectives, range(len(status)), samples]
    missing = np.full(status.shape, np.nan)
    columns = {}
    for measure in [key.removeprefix("test_") for key in records if key.startswith("test_")]:
        by_sample = [records.get(f"{sample}_{measure}", missing).T for sample in samples]
        columns[measure] = np.stack(by_sample, axis=-1).ravel()
    columns["status"] = STATUS_NAMES[status.T.ravel().repeat(len(samples))]
    return pd.DataFrame(columns, pd.MultiIndex.from_product(levels, names=KEY_COLUMNS))
