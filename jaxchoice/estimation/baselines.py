"""The log-likelihoods of equal shares and of market shares, under weights and availability."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.arrays import AnyArray, Floats
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.outcomes import Outcomes
from jaxchoice.data.choices import ChoiceData
from jaxchoice.data.ranks import count_ties

MAX_LABELS = 2_000
"""If choice sets differ, fitting constants for more labels would cost more than the fit itself."""
MAX_NEWTON_LABELS = 200
"""The largest number of labels for which a Newton step on the constants is cheap."""
MAX_BITMASK_LABELS = 62
"""The largest number of labels for which a choice set is encoded in one int64."""
MAX_ITERATIONS = 200
MAX_CONSTANT_STEP = 3.0


def compute_baselines(bound_model: BoundModel) -> dict[str, float | None]:
    """Return the `equal_shares` and `market_shares` log-likelihoods, None where undefined."""
    data = bound_model.data
    outcomes = bound_model.outcomes
    weights = data.sample.total_weights
    if outcomes is None or outcomes.chosen is None:
        return {"equal_shares": None, "market_shares": None}
    if "worst" in outcomes.extra_outcomes:
        set_sizes = outcomes.available.sum(axis=0)
        pair_counts = np.maximum(set_sizes * (set_sizes - 1), 1)
        return {"equal_shares": -float(weights @ np.log(pair_counts)), "market_shares": None}
    ranks = outcomes.extra_outcomes.get("rank", outcomes.extra_outcomes.get("chosen_set"))
    if ranks is not None and (tie_sizes := count_ties(ranks)).max() > 1:
        log_counts = _count_tied_rankings(tie_sizes, outcomes.available.sum(axis=0))
        return {"equal_shares": -float(weights @ log_counts), "market_shares": None}
    if "rank" in outcomes.extra_outcomes:
        outcomes, weights = _explode_rankings(outcomes, outcomes.extra_outcomes["rank"], weights)
    is_all_available = bool(outcomes.available.all())
    if is_all_available:
        equal_loglik = -weights.sum() * np.log(len(outcomes.available))
    else:
        equal_loglik = -weights @ np.log(outcomes.available.sum(axis=0, dtype=np.int32))
    # The shares in sampled or unlabelled choice sets are not market shares.
    is_sampled = "correction" in bound_model.problem.arrays
    is_unlabelled = isinstance(data, ChoiceData) and not data.is_labelled
    market_loglik = None
    if not is_sampled and not is_unlabelled:
        market_loglik = _compute_market_share_loglik(outcomes, weights, is_all_available)
    return {"equal_shares": float(equal_loglik), "market_shares": market_loglik}


def _count_tied_rankings(tie_sizes: AnyArray, set_sizes: AnyArray) -> Floats:
    """Return (tasks,): the log of the number of rankings with the same depth and sizes of ties."""
    log_factorials = np.append(0.0, np.log(np.arange(1, len(tie_sizes) + 1)).cumsum())
    log_orders = (log_factorials[tie_sizes] / tie_sizes.clip(1)).sum(axis=0)
    unranked_counts = set_sizes - np.count_nonzero(tie_sizes, axis=0)
    return np.asarray(log_factorials[set_sizes] - log_factorials[unranked_counts] - log_orders)


def _explode_rankings(
    outcomes: Outcomes, ranks: AnyArray, weights: Floats
) -> tuple[Outcomes, Floats]:
    """Convert each ranking to a sequence of choices among the alternatives not yet ranked."""
    rank_values = range(1, int(ranks.max()) + 1)
    chosen = np.hstack([ranks == rank for rank in rank_values])
    remaining = np.hstack(
        [outcomes.available & ((ranks == 0) | (ranks >= rank)) for rank in rank_values]
    )
    has_choice = chosen.any(axis=0)
    exploded = replace(
        outcomes,
        codes=np.tile(outcomes.codes, len(rank_values))[:, has_choice],
        available=remaining[:, has_choice],
        chosen=chosen[:, has_choice],
    )
    return exploded, np.tile(weights, len(rank_values))[has_choice]


def _compute_market_share_loglik(
    outcomes: Outcomes, weights: Floats, is_all_available: bool
) -> float | None:
    """Maximize the log-likelihood of a logit with constants only; None above `MAX_LABELS`."""
    assert outcomes.chosen is not None
    label_count = len(outcomes.labels)
    has_closed_form = is_all_available and len(outcomes.available) == label_count
    if not has_closed_form and label_count > MAX_LABELS:
        return None
    choice_totals = outcomes.sum_by_label(outcomes.chosen, weights)
    is_chosen = choice_totals > 0
    if has_closed_form:
        shares = choice_totals[is_chosen] / choice_totals.sum()
        return float(choice_totals[is_chosen] @ np.log(shares))
    choice_sets, set_weights = _build_choice_set_matrix(outcomes, weights)
    if not is_chosen.all():
        choice_sets = choice_sets[:, is_chosen]
    return _maximize_over_constants(choice_sets, set_weights, choice_totals[is_chosen])


def _build_choice_set_matrix(outcomes: Outcomes, weights: Floats) -> tuple[Any, Floats]:
    """Return a dense or sparse 0/1 matrix (choice sets, labels), and each choice set's weight."""
    available = outcomes.available
    label_count = len(outcomes.labels)
    if not outcomes.is_aligned:
        from scipy.sparse import csr_array

        entries = available.T.astype(float, order="C").ravel()
        row_offsets = np.arange(0, available.size + 1, len(available))
        shape = (len(weights), label_count)
        return csr_array((entries, outcomes.codes.T.ravel(), row_offsets), shape), weights
    if label_count <= MAX_BITMASK_LABELS:  # Merge equal choice sets.
        task_masks = sum(row * (1 << j) for j, row in enumerate(available))
        set_indices, distinct_masks = pd.factorize(task_masks)
        available = distinct_masks >> np.arange(label_count)[:, None] & 1
        weights = np.bincount(set_indices, weights).astype(float)
    return available.T.astype(float), weights


def _maximize_over_constants(
    choice_sets: Any, weights: Floats, choice_totals: Floats
) -> float | None:
    """Use Newton's method, or Zermelo's iteration for many labels; None without convergence."""

    def evaluate_loglik(constants: Floats) -> tuple[float, Floats]:
        """Return the log-likelihood and each choice set's logit denominator."""
        denominators = choice_sets @ np.exp(constants)
        return float(choice_totals @ constants - weights @ np.log(denominators)), denominators

    constants = np.log(choice_totals / (weights @ choice_sets))
    loglik, denominators = evaluate_loglik(constants)
    for _ in range(MAX_ITERATIONS):
        odds = np.exp(constants)
        expected_totals = odds * ((weights / denominators) @ choice_sets)
        gradient = choice_totals - expected_totals
        zermelo_step = np.log(choice_totals / expected_totals)
        if gradient @ zermelo_step < 1e-13 * choice_totals.sum():
            return loglik
        if len(choice_totals) <= MAX_NEWTON_LABELS:
            scaled_sets = choice_sets * (np.sqrt(weights) / denominators)[:, None]
            products = scaled_sets.T @ scaled_sets
            products = products if isinstance(products, np.ndarray) else products.toarray()
            # The ridge fixes the common level of the constants, which is not identified.
            information = np.diag(expected_totals * (1 + 1e-12)) - products * np.outer(odds, odds)
            newton_step = np.linalg.solve(information, gradient)
            newton_step /= max(1.0, abs(newton_step).max() / MAX_CONSTANT_STEP)
            if (trial := evaluate_loglik(constants + newton_step))[0] > loglik:
                constants = constants + newton_step
                loglik, denominators = trial
                continue
        constants = constants + zermelo_step
        loglik, denominators = evaluate_loglik(constants)
    return None
