"""Collecting `Fit.facts`: what tests and summaries need to know once the data is gone."""

import zlib
from collections import defaultdict

import numpy as np
import pandas as pd

from jaxchoice.arrays import Floats, Ints
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.outcomes import Outcomes
from jaxchoice.core.problem import Problem
from jaxchoice.data.choices import ChoiceData
from jaxchoice.estimation.baselines import compute_baselines
from jaxchoice.estimation.covariance import compute_design_degrees, get_default_kind
from jaxchoice.estimation.full_sample import FullSample
from jaxchoice.io.columns import to_json_value, to_key
from jaxchoice.models.facts import CommonestChoice, FitFacts
from jaxchoice.models.prediction import compute_probabilities
from jaxchoice.optimize.solution import Solution

MAX_SORTED_TEXT_IDS = 20_000
"""Sorting more non-numeric task ids than this would take a noticeable part of a fit."""


def collect_facts(
    full_sample: FullSample, solution: Solution, measures: dict[str, float]
) -> FitFacts:
    """Collect the facts that every family has, for a `solution` with these `measures`."""
    bound_model = full_sample.bound_model
    data = bound_model.data
    start_values = full_sample.start_objective_values
    facts = FitFacts(
        n=data.sample.observation_count,
        units=bound_model.problem.unit_count,
        data=dict(data.layout),
        sample_columns=to_json_value(data.sample_options),
        sampled="correction" in bound_model.problem.arrays,
        dropped=data.dropped,
        simulated=data.simulated,
        default_covariance=get_default_kind(bound_model),
        fingerprint=compute_data_fingerprint(bound_model),
        design_degrees=compute_design_degrees(bound_model),
        baselines=compute_baselines(bound_model),
    )
    if data.table.file_name is not None:
        facts["file"] = data.table.file_name
    if data.sample.person is not None:
        facts["people"] = int(np.count_nonzero(data.sample.person.count_levels()))
    facts |= collect_parameter_facts(bound_model)
    if isinstance(data, ChoiceData):
        facts["ranges"] = compute_column_ranges(data, full_sample.model.list_used_columns(data))
    facts["passes"] = int(solution.pass_count[0])
    facts["starts"] = sorted(start_values[np.isfinite(start_values)].tolist(), reverse=True)
    if np.isfinite(bound := float(solution.accuracy_bound[0])):
        is_proven = bound <= measures["accuracy"] + 1e-11
        facts["accuracy_bound"] = measures["accuracy"] if is_proven else bound
    if bound_model.censored is not None:
        facts["censored"] = float(data.sample.frequencies @ bound_model.censored)
    if commonest := _find_commonest_choice(full_sample, solution.point[0], measures):
        facts["commonest"] = commonest
    return facts


def compute_column_ranges(data: ChoiceData, names: list[str]) -> dict[str, list[float]]:
    """Return the finite minimum and maximum of the numeric columns `names` and of their inputs."""
    ranges = {}
    is_complete = data.cell_mask.all()
    for name in data.columns.select_names(data.origins.find_inputs(names)):
        if isinstance(values := data.get_raw_column(name), np.ndarray):
            cells = values if is_complete or values.ndim == 1 else values[data.cell_mask]
            limits = [float(np.fmin.reduce(cells, None)), float(np.fmax.reduce(cells, None))]
            if np.isfinite(limits).all():
                ranges[name] = limits
    return ranges


def _find_commonest_choice(
    full_sample: FullSample, point: Floats, measures: dict[str, float]
) -> CommonestChoice | None:
    """Describe the most chosen alternative; None if the outcome has no labels."""
    bound_model = full_sample.bound_model
    data = bound_model.data
    outcomes = bound_model.outcomes
    is_unlabelled = isinstance(data, ChoiceData) and not data.is_labelled
    if is_unlabelled or outcomes is None or outcomes.chosen is None:
        return None
    totals = outcomes.sum_by_label(outcomes.chosen, data.sample.total_weights)
    shares = totals / data.sample.observation_count
    label_index = int(shares.argmax())
    is_always_predicted = abs(measures["accuracy"] - shares[label_index]) < 1e-9
    if is_always_predicted:  # Equal rates could be a coincidence, so check each task.
        probabilities = compute_probabilities(bound_model, full_sample.objective, point)
        predicted = np.take_along_axis(outcomes.codes, probabilities.argmax(axis=0)[None], axis=0)
        is_always_predicted = np.all(predicted == label_index)
    return CommonestChoice(
        label=to_key(outcomes.labels[label_index]),
        share=float(shares[label_index]),
        always=bool(is_always_predicted),
    )


def compute_data_fingerprint(bound_model: BoundModel) -> str:
    """Hash each task's outcome, choice-set size and weight, independently of the model."""
    outcomes = bound_model.outcomes
    sample = bound_model.data.sample
    task_hashes = sample.total_weights * _hash_indices(_rank_task_ids(bound_model.data.tasks))
    if outcomes is None:
        outcome = np.asarray(bound_model.problem.arrays["outcome"])
        sums = [task_hashes @ bound_model.unit_map.to_task_order(outcome)]
    else:
        label_hashes = _hash_indices(np.arange(len(outcomes.labels)))
        sums = [
            outcomes.sum_by_label(cells, task_hashes) @ label_hashes
            for cells in (outcomes.chosen, *outcomes.extra_outcomes.values())
            if cells is not None
        ]
        available = outcomes.available
        set_sizes = len(available) if available.all() else available.sum(axis=0, dtype=np.int32)
        sums.append((task_hashes * set_sizes).sum())
    text = " ".join(f"{x:.10g}" for x in [sample.observation_count, *sums])
    return f"{zlib.crc32(text.encode()):08x}"


def compute_likelihood_signature(bound_model: BoundModel) -> str:
    """Return a string that is equal for two models whose log-likelihoods are comparable."""
    censored_count = 0 if bound_model.censored is None else bound_model.censored.sum()
    return f"{compute_data_fingerprint(bound_model)} {censored_count}"


def _rank_task_ids(task_ids: pd.Index) -> Ints:
    """Return each task's rank among the sorted ids, or its row index if sorting is too slow."""
    is_slow = len(task_ids) > MAX_SORTED_TEXT_IDS and not pd.api.types.is_numeric_dtype(task_ids)
    if is_slow or task_ids.inferred_type.startswith("mixed-") or task_ids.is_monotonic_increasing:
        return np.arange(len(task_ids))
    return np.asarray(pd.factorize(task_ids, sort=True)[0])


def _hash_indices(indices: Ints) -> Floats:
    """Map `indices` to pseudorandom numbers in [1, 2) by a multiplicative hash."""
    hashes = (indices.astype(np.uint32) + np.uint32(1)) * np.uint32(2654435761)
    hashes = (hashes ^ (hashes >> 15)) * np.uint32(2246822519)
    return np.asarray(1 + hashes / 2**32)


def collect_parameter_facts(bound_model: BoundModel) -> FitFacts:
    """Collect the facts `terms`, `roles`, `null_values`, `bounds` and `nests_baselines`."""
    problem = bound_model.problem
    terms = defaultdict(list)
    for parameter in problem.parameters:
        for group in {*parameter.groups} - {"", parameter.name}:
            terms[group].append(parameter.name)
    finite_bounds = {
        x.name: [float(limit) for limit in (x.lower, x.upper) if abs(limit) < np.inf]
        for x in problem.free_parameters
    }
    return FitFacts(
        terms=dict(sorted(terms.items())),
        roles={x.name: x.role for x in problem.parameters},
        null_values={x.name: x.null_value for x in problem.parameters if x.null_value != 0},
        bounds={name: limits for name, limits in finite_bounds.items() if limits},
        nests_baselines=_find_nested_baselines(problem, bound_model.outcomes),
    )


def find_constant_parameters(problem: Problem) -> list[str]:
    """Return the names of the free constants, intercepts and cut points."""
    return [
        x.name
        for x in problem.free_parameters
        if x.role in ("constant", "cut_point") and x.sharpens
    ]


def _find_nested_baselines(problem: Problem, outcomes: Outcomes | None) -> dict[str, list[str]]:
    """Map each baseline that is a special case of the model to the parameters it leaves free."""
    has_fixed_effect = any(x.fixed and x.start and x.sharpens for x in problem.parameters)
    if not problem.kernel.family.is_discrete or outcomes is None:
        return {}
    if has_fixed_effect or "offset" in problem.arrays:
        return {}
    constants = find_constant_parameters(problem)
    has_all_constants = len(constants) == len(outcomes.labels) - 1
    return {"equal_shares": []} | ({"market_shares": constants} if has_all_constants else {})
