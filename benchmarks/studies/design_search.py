"""Compare jc.create_design with the best of 100 starts of a plain NumPy coordinate exchange.

    python -m benchmarks.studies.design_search [--starts 100] [--problems NAME ...]

Both minimize the D-error of an unlabelled logit under the same priors, exclusion and dominance
rule. jaxchoice is timed twice: the first call of a process, which compiles, and a second call.
"""

import argparse
import time
from dataclasses import dataclass

import numpy as np
import pandas as pd

import jaxchoice as jc


@dataclass(frozen=True)
class DesignProblem:
    part_worths: dict
    """By attribute: (levels, coefficient), or the part-worths of a category, the first 0."""
    task_count: int
    alternative_count: int
    excluded: tuple = ()
    """Level indices of the first attributes that may not occur together."""


PROBLEMS = {
    "route": DesignProblem(
        {
            "time": ([10, 20, 30, 40], -0.05),
            "cost": ([1, 2, 3, 4], -0.4),
            "wait": ([2, 6, 10], -0.08),
            "seat": [0, 0.4],
        },
        12,
        2,
    ),
    "phone": DesignProblem(
        {
            "brand": [0, 0.3, -0.2, 0.5],
            "price": ([200, 300, 400, 500], -0.004),
            "camera": [0, 0.3, 0.6],
            "battery": ([1, 2, 3], 0.25),
            "storage": [0, 0.2, 0.35],
        },
        18,
        3,
        (3, 0),
    ),
    "clinic": DesignProblem(
        {
            "doctor": [0, 0.5, 0.2],
            "fee": ([0, 20, 40, 60, 80], -0.015),
            "days": ([1, 3, 7, 14], -0.06),
            "hours": [0, 0.15, 0.3],
            "online": [0, 0.2],
            "distance": ([1, 5, 10], -0.07),
        },
        24,
        2,
    ),
}


def search_with_jaxchoice(problem):
    levels = {}
    priors = {}
    for name, entry in problem.part_worths.items():
        if isinstance(entry, tuple):
            levels[name], priors[name] = entry
        else:
            levels[name] = [f"L{index}" for index in range(len(entry))]
            priors |= {f"{name}[L{index}]": x for index, x in enumerate(entry) if index}
    terms = [f"{x} == {levels[x][k]!r}" for x, k in zip(levels, problem.excluded, strict=False)]
    return jc.create_design(
        jc.Logit(" + ".join(levels)),
        levels,
        problem.task_count,
        problem.alternative_count,
        priors,
        exclude=" and ".join(terms) or None,
    ).d_error


def search_with_numpy(problem, start_count):
    """Try each level of each cell in turn, recomputing only the changed task's information."""
    codings = []
    coefficients = []
    for entry in problem.part_worths.values():
        is_numeric = isinstance(entry, tuple)
        codings.append(np.array(entry[0])[:, None] if is_numeric else np.eye(len(entry))[:, 1:])
        coefficients.append([entry[1]] if is_numeric else entry[1:])
    level_counts = [len(coding) for coding in codings]
    profiles = np.indices(level_counts)
    rows = np.concatenate([x[k] for x, k in zip(codings, profiles, strict=True)], axis=-1)
    worths = [(x @ b)[k] for x, b, k in zip(codings, coefficients, profiles, strict=True)]
    worths = np.stack(worths, axis=-1)
    is_excluded = np.zeros(level_counts, dtype=bool)
    is_excluded[problem.excluded] = bool(problem.excluded)
    beta = np.concatenate(coefficients)

    def is_feasible(task):
        index = tuple(task.T)
        dominance_count = (worths[index][:, None] >= worths[index]).all(axis=-1).sum()
        return dominance_count == len(task) and not is_excluded[index].any()

    def compute_information(task):
        attributes = rows[tuple(task.T)]
        weights = np.exp(attributes @ beta)
        probabilities = weights / weights.sum()
        centered = attributes - probabilities @ attributes
        return (centered.T * probabilities) @ centered

    def draw_task():
        while True:
            task = rng.integers(level_counts, size=(problem.alternative_count, len(level_counts)))
            if is_feasible(task):
                return task

    def run_start():
        tasks = [draw_task() for _ in range(problem.task_count)]
        total = sum(map(compute_information, tasks))
        best = np.linalg.slogdet(total)[1]
        previous = None
        while best != previous:
            previous = best
            for task in tasks:
                others = total - compute_information(task)
                for cell in np.ndindex(task.shape):
                    kept = task[cell]
                    for level in set(range(level_counts[cell[1]])) - {kept}:
                        task[cell] = level
                        if is_feasible(task):
                            candidate = others + compute_information(task)
                            if (value := np.linalg.slogdet(candidate)[1]) > best + 1e-9:
                                best = value
                                total = candidate
                                kept = level
                    task[cell] = kept
        return np.exp(-best / len(beta))

    rng = np.random.default_rng(0)
    return min(run_start() for _ in range(start_count))


def measure_call(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--starts", type=int, default=100)
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    options = parser.parse_args()
    _ = jc.create_design, jc.Logit  # Imports are lazy, and are timed for neither side.
    records = {}
    for name in options.problems:
        d_error, first_seconds = measure_call(search_with_jaxchoice, PROBLEMS[name])
        _, second_seconds = measure_call(search_with_jaxchoice, PROBLEMS[name])
        numpy_error, numpy_seconds = measure_call(search_with_numpy, PROBLEMS[name], options.starts)
        records[name] = {
            "D-error": d_error,
            "NumPy D-error": numpy_error,
            "first call, s": first_seconds,
            "second call, s": second_seconds,
            "NumPy, s": numpy_seconds,
        }
    print(pd.DataFrame(records).T.to_string())


if __name__ == "__main__":
    main()
