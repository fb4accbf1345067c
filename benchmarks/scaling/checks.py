"""The checks that run in one process, and the list of all."""

from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import jaxchoice as jc
from benchmarks.harness.measure import measure_cost, measure_warm_cost
from benchmarks.harness.workload import scale_count
from benchmarks.scaling import Line
from benchmarks.scaling.workers import check_workers
from benchmarks.workloads import generic, survey


def _simulate_survey(scale):
    frame = survey.simulate_frame(0, scale_count(survey.SIZE, scale, 5000))
    return jc.Logit(jc.datasets.TIME_USE_FORMULA, base="none"), frame


def _build_wide_data(frame, **options):
    return jc.ChoiceData.from_wide(frame, choice="choice", weight="weight", **options)


def _run_travel_study(replications, **options):
    model = jc.Logit(jc.datasets.TRAVEL_MODE_UTILITY)
    data = jc.datasets.travel_mode()
    truth = model.fit(data)
    return partial(jc.monte_carlo, model, data, truth, replications=replications, **options)


def check_building(scale):
    model, frame = _simulate_survey(scale)
    frame = frame.assign(household="H" + frame["Unique_HH_ID"].astype(str))
    built = measure_warm_cost(lambda: model.bind(_build_wide_data(frame, cluster="household")))
    yield Line("The survey's `ChoiceData` and design, with text ids", built.seconds, " s", 0.5)


def check_rows(scale):
    model, frame = _simulate_survey(scale)
    one = measure_warm_cost(partial(model.fit, _build_wide_data(frame)))
    ten = measure_warm_cost(
        partial(model.fit, _build_wide_data(pd.concat([frame] * 10, ignore_index=True)))
    )
    yield Line("Ten times the survey's rows: time", ten.seconds / one.seconds, "×", 12)
    yield Line("The same: the process's peak memory", ten.peak_mb / max(one.peak_mb, 1), "×", 12)


def check_replications(scale):
    model, frame = _simulate_survey(scale)
    few = scale_count(128, scale, 4)
    study = partial(jc.bootstrap, model, _build_wide_data(frame))
    costs = [measure_cost(partial(study, replications=size)) for size in (few, 3 * few)]
    yield Line(f"Peak of {few} bootstraps of the survey", costs[0].peak_mb, " MB", 1500)
    yield Line(f"Peak of {3 * few}", costs[1].peak_mb, " MB", 1500)


def check_simulations(scale):
    few = scale_count(10_000, scale, 4)
    small = measure_cost(_run_travel_study(few)).peak_mb
    large = measure_cost(_run_travel_study(10 * few)).peak_mb
    yield Line(f"Peak of {few:,} Monte Carlo fits", small, " MB")
    yield Line(f"Peak of {10 * few:,}, with their results", large, " MB", round(1.25 * small))


def check_replicate(scale):
    model, frame = _simulate_survey(scale)
    size = scale_count(80, scale, 4)
    data = _build_wide_data(frame)
    # Fay's weights, as the Census Bureau's surveys have: each 0.5 or 1.5 times the sample's.
    halves = np.random.default_rng(0).integers(2, size=(size, len(frame)), dtype=np.uint8)
    weights = (halves + 0.5) * frame["weight"].to_numpy()
    given = measure_warm_cost(
        partial(jc.replicate, model, data, weights, variance_factor=4 / size)
    ).seconds
    drawn = measure_warm_cost(partial(jc.bootstrap, model, data, replications=size)).seconds
    yield Line(f"{size} replicate weights on the survey, each", 1e3 * given / size, " ms")
    yield Line(f"Beside {size} bootstrap replications", given / drawn, "×", 1)


def check_catalogue(scale):
    tasks = scale_count(10**6, scale, 500)
    items = 50_000
    rng = np.random.default_rng(0)
    attributes, utility = generic.simulate_design(rng, items, 1, 4)
    strides = rng.integers(1, items // 20, size=(tasks, 1))  # So that no task repeats an item.
    shown = ((rng.integers(items, size=(tasks, 1)) + strides * np.arange(20)) % items).ravel()
    frame = attributes.iloc[shown].reset_index(drop=True)
    noisy = utility[shown].reshape(tasks, 20) + rng.gumbel(size=(tasks, 20))
    frame = generic.add_choices(frame, noisy).assign(alternative=shown)
    del shown, noisy
    model = jc.Logit("x0 + x1 + x2 + x3 | 0")
    ids = ("task", "alternative", "choice")
    fit = measure_cost(lambda: model.fit(jc.ChoiceData.from_long(frame, **{x: x for x in ids})))
    yield Line(f"{tasks:,} tasks of 20 from 50,000 items: first fit", fit.seconds, " s")
    yield Line("The same: peak, with the user's table", fit.peak_mb, " MB", 4000)


def check_diagnostics(scale):
    model, frame = _simulate_survey(scale)
    fit = model.fit(data := _build_wide_data(frame))
    unit = measure_cost(partial(model.fit, data)).seconds
    plain = ("diagnostics", "vif", "roc", "hosmer_lemeshow", "calibration", "confusion")
    rarest = frame["choice"].value_counts().index[-1]
    further = {"linearity": ["household_size"], "hausman_mcfadden": [rarest]}
    for name, rest in (dict.fromkeys(plain, ()) | further).items():
        took = measure_warm_cost(partial(getattr(jc, name), fit, data, *rest)).seconds
        yield Line(f"`jc.{name}` on the survey", took / unit, " fits", 3)


def check_checkpoints(scale):
    """On fits so cheap that the writing shows; the best of three runs, taken in turn."""
    study = _run_travel_study(scale_count(8192, scale, 64))
    plain = []
    kept = []
    study()
    for _ in range(3):
        with TemporaryDirectory() as directory:
            plain.append(measure_cost(study).seconds)
            kept.append(measure_cost(partial(study, checkpoint=directory)).seconds)
    yield Line("Time added to a Monte Carlo study", 100 * (min(kept) / min(plain) - 1), "%", 5)


CHECKS = {
    check.__name__.removeprefix("check_"): check
    for check in (
        check_building,
        check_rows,
        check_replications,
        check_simulations,
        check_replicate,
        check_catalogue,
        check_diagnostics,
        check_checkpoints,
        check_workers,
    )
}


def run_check(name, scale):
    return list(CHECKS[name](scale))
