"""The simulation error of a fit: its table, its status and its notes in the summary."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from jaxchoice.arrays import Floats
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.core.array_keys import DRAW_COUNT, DRAW_LIMITS
from jaxchoice.errors import format_list
from jaxchoice.models.estimate import Estimate, FitAdditions
from jaxchoice.optimize import proposals

MAX_SIMULATION_ERROR = 0.5
"""In standard errors. Above it, the summary recommends more draws."""
LIMIT_MARGIN = 1.6
"""At the limit on draws, errors up to this multiple of their tolerances still meet the promise."""


def measure_adaptive_error(estimate: Estimate, objective: BatchedObjective) -> FitAdditions:
    """Return the errors of adaptive draws, on replicates that did not decide their number."""
    batch = objective.batch
    if not isinstance(batch, proposals.MeasuredBatch):
        return FitAdditions()
    loglik_error = float(batch.loglik_errors[0])
    additions = FitAdditions(facts={"loglik_simulation_error": loglik_error})
    is_imprecise = loglik_error > LIMIT_MARGIN * proposals.LOGLIK_TOLERANCE
    max_count = batch.row_arrays[DRAW_COUNT].max()
    counts = batch.source.batch.row_arrays.get(DRAW_COUNT, batch.row_arrays[DRAW_COUNT])[0]
    if estimate.inference is not None:
        bread = estimate.inference.bread
        (error,) = proposals.estimate_errors(
            batch.source, estimate.point[None], bread[None], proposals.MAX_GROWTH_ROUNDS
        )
        ratios = error.totals[1:]
        additions = tabulate_errors(estimate, loglik_error, ratios * np.sqrt(abs(bread.diagonal())))
        is_imprecise |= ratios.max(initial=0.0) > LIMIT_MARGIN * proposals.ESTIMATE_TOLERANCE
        max_count = max(max_count, counts.max())
    additions.facts["draw_counts"] = [int(counts.min()), round(counts.mean()), int(counts.max())]
    lower_limit, upper_limit = objective.problem.constants[DRAW_LIMITS]
    if estimate.converged and is_imprecise and lower_limit < upper_limit == max_count:
        return replace(additions, status="draw_limit")
    return additions


def tabulate_errors(estimate: Estimate, loglik_error: float, errors: Floats) -> FitAdditions:
    """Return the fact and the table for the `errors` (K,) of the free parameters."""
    assert estimate.inference is not None
    std_errors = pd.Series(estimate.inference.std_errors, estimate.params.index)
    table = pd.DataFrame({"simulation_error": errors}, estimate.free).reindex(std_errors.index)
    table = table.mask(std_errors.isna(), axis=0)
    table["in_std_errors"] = table["simulation_error"] / std_errors
    return FitAdditions(
        facts={"loglik_simulation_error": float(loglik_error)}, details={"simulation_error": table}
    )


def describe_draw_counts(estimate: Estimate) -> Iterator[str]:
    """Yield the summary note on the number of adaptive draws, if there are any."""
    if counts := estimate.facts.get("draw_counts"):
        low, mean, high = counts
        span = f"{low:,}" if low == high else f"{low:,} to {high:,} (on average {mean:,})"
        yield f"Estimated with {span} adaptive draws a person."


def describe_simulation_error(estimate: Estimate) -> Iterator[str]:
    """Yield the summary notes on simulation error, if it was estimated."""
    if "simulation_error" not in estimate.details:
        return
    ratios = estimate.details["simulation_error"]["in_std_errors"]
    yield (
        f"Simulation error: {estimate.facts['loglik_simulation_error']:.2g} in the "
        f"log-likelihood, and at most {ratios.max():.2g} standard errors in a parameter."
    )
    if names := ratios.index[ratios > MAX_SIMULATION_ERROR].tolist():
        yield (
            f"The simulation error of {format_list(names)} exceeds {MAX_SIMULATION_ERROR} "
            "standard errors. Use more `draws`."
        )
