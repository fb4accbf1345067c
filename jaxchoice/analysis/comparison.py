"""A comparison of fits by likelihood and by hit rate, with the pairs that the two rank apart."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.analysis.checks import bind_with_outcome, get_choices, is_fitted_on
from jaxchoice.arrays import Floats
from jaxchoice.backend.devices import limit_blas_threads
from jaxchoice.backend.objective import create_likelihood_objective
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.outcomes import Outcomes
from jaxchoice.errors import ChoiceError, format_list
from jaxchoice.estimation.facts import compute_data_fingerprint, compute_likelihood_signature
from jaxchoice.models.prediction import compute_probabilities
from jaxchoice.optimize.solution import compute_point_measures
from jaxchoice.report.summary import Summary
from jaxchoice.results.criteria import compute_criteria
from jaxchoice.results.fit import Fit
from jaxchoice.results.posterior import Posterior
from jaxchoice.results.result import Result
from jaxchoice.results.side_by_side import index_fits_by_name

_RATE_DESCRIPTIONS = {"hit_rate": "expected hit rate", "accuracy": "first-choice hit rate"}
_CRITERIA = ["aic", "bic", "caic", "hq", "r2_market_shares", "adjusted_r2_market_shares"]
_REVERSAL_COLUMNS = [
    "higher_likelihood",
    "higher_rate",
    "measure",
    "mean_epsilon",
    "mean_p_epsilon",
]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """The result of `compare`.

    Attributes
    ----------
    table : DataFrame
        One row per fit. Criteria are NaN for a fit of other data, or one that only predicts.
    reversals : DataFrame
        One row per pair that the likelihood and a hit rate (`measure`) rank in opposite orders.
        With p the chosen probability under `higher_rate`, and (1 + ε)·p that under
        `higher_likelihood`, the means of ε and p·ε are the two sums in equation 9 of Boughanmi,
        Kohli and Jedidi.
    """

    table: pd.DataFrame
    reversals: pd.DataFrame

    def summary(self) -> Summary:
        """Return the table of fits, and a row for each fit that is ranked apart from others."""
        tables = {"Fits": self.table}
        if self.reversals.empty:
            notes = ["The likelihood and the hit rates agree on the order."]
            return Summary("Comparison of fits", {}, tables, notes)
        counts = pd.crosstab(self.reversals["higher_likelihood"], self.reversals["measure"])
        heading = "Reversals: the number of fits with a lower likelihood but a higher rate"
        tables[heading] = counts.rename_axis(index="model", columns=None)
        examples = self.reversals.drop_duplicates("measure")
        notes = [_explain_reversal(row) for row in examples.itertuples(index=False)]
        if len(examples) < len(self.reversals):
            notes.append(f"Those are examples; `reversals` lists all {len(self.reversals):,}.")
        return Summary("Comparison of fits", {}, tables, notes)


def _explain_reversal(row: Any) -> str:
    """Return the summary note for one row of `Comparison.reversals`."""
    reason = "That rate counts only which alternative ranks first, and not by what margin."
    if row.measure == "hit_rate":
        reason = (
            "It multiplies each chosen probability p by 1 + ε, with a mean ε of "
            f"{row.mean_epsilon:.3g} and a mean p·ε of {row.mean_p_epsilon:.3g}: it gains on the "
            f"choices that are improbable under {row.higher_rate!r} and loses on the probable "
            "ones (equation 9 of Boughanmi, Kohli and Jedidi)."
        )
    return (
        f"{row.higher_likelihood!r} has a higher likelihood than {row.higher_rate!r} but a lower "
        f"{_RATE_DESCRIPTIONS[row.measure]}. {reason}"
    )


@limit_blas_threads()
def compare(
    fits: Mapping[str, Fit] | Sequence[Fit],
    data: Any,
    *,
    given: Any = None,
    device: str | None = None,
) -> Comparison:
    """Tabulate information criteria and both hit rates for several fits on the same data.

    Parameters
    ----------
    fits : mapping of str to Fit, or sequence of Fit
        The fits, by name or in order.
    data : ChoiceData, Observations or DataFrame
        The tasks, with their outcomes.
    given : ChoiceData or Observations, optional
        Earlier choices of the same people, on which each mixture is conditioned. They do not
        change the predictions of other models.
    device : {"cpu", "gpu"}, optional
        Where the model is evaluated. By default the GPUs, if JAX sees any.

    Returns
    -------
    Comparison

    Raises
    ------
    ChoiceError
        If the fits would be scored on different tasks or outcomes.

    Examples
    --------
    >>> data = jc.datasets.travel_mode()
    >>> fit = jc.Logit("gc + ttme").fit(data)
    >>> fits = {"cost": jc.Logit("gc").fit(data), "cost and wait": fit}
    >>> jc.compare(fits, data).table["bic"].round(1).to_dict()
    {'cost': 561.1, 'cost and wait': 426.7}
    """
    fits = index_fits_by_name(fits, "compare")
    rows = {}
    chosen_probabilities = {}
    fingerprints = {}
    signatures = {}
    for name, fit in fits.items():
        bound_model, point = bind_with_outcome(fit, data)
        conditions = {}
        if given is not None and (condition := getattr(fit.model, "condition_on_data", None)):
            bound_model = condition(bound_model, point, given)
            conditions["given"] = given
        objective = create_likelihood_objective(bound_model.problem, device)
        direction = fit.get_free_values(bound_model, "direction")
        measures = compute_point_measures(objective, point, direction)
        rows[name] = {"k": fit.k} | measures
        has_criteria = is_fitted_on(fit, bound_model) and not (fit.predicts_only or conditions)
        if isinstance(fit, Posterior):  # `score` adapts the draws to each person's choices.
            rows[name]["loglik"] = fit.score(data, device=device, **conditions)["loglik"]
            has_criteria = False
        criteria = compute_criteria(fit) if has_criteria else {}
        rows[name] |= {key: criteria.get(key, np.nan) for key in _CRITERIA}
        if bound_model.outcomes is not None:
            chosen = get_choices(bound_model, "Comparisons")[1]
            probabilities = compute_probabilities(bound_model, objective, point)
            chosen_probabilities[name] = (probabilities * chosen).sum(axis=0)
        elif "hit_rate" in measures:
            bound_model = _convert_to_binary(bound_model)
        fingerprints[name] = compute_data_fingerprint(bound_model)
        signatures[name] = compute_likelihood_signature(bound_model)
    first = next(iter(fits))
    if mismatched := [name for name in fits if fingerprints[name] != fingerprints[first]]:
        raise ChoiceError(
            f"{format_list(mismatched)} would be scored on other tasks or outcomes than {first!r}. "
            "Drop the tasks with missing values first, and model the same outcome."
        )
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")
    # A density is not comparable with a probability, and a censored likelihood mixes the two.
    comparable = list(chosen_probabilities) or [
        name for name in fits if signatures[name] == signatures[first]
    ]
    table.loc[~table.index.isin(comparable), ["loglik", *_CRITERIA]] = np.nan
    sample = bound_model.data.sample
    weights = sample.total_weights / sample.observation_count
    reversals = list(_find_reversals(table, chosen_probabilities, weights))
    return Comparison(table, pd.DataFrame(reversals, columns=_REVERSAL_COLUMNS))


def _convert_to_binary(bound_model: BoundModel) -> BoundModel:
    """Give a linear probability model the outcomes that a binary model of its data has."""
    is_event = np.asarray(bound_model.problem.arrays["outcome"]) == 1
    outcomes = Outcomes.from_levels((0, 1), len(is_event), np.stack([~is_event, is_event]))
    return replace(bound_model, outcomes=outcomes)


def _find_reversals(
    table: pd.DataFrame, chosen_probabilities: Mapping[str, Floats], weights: Floats
) -> Iterator[tuple[Any, ...]]:
    """Yield the rows of `Comparison.reversals`. `weights` sum to 1."""
    for first, second in permutations(chosen_probabilities, 2):
        differences = table.loc[first] - table.loc[second]
        for measure in _RATE_DESCRIPTIONS:
            if differences["loglik"] > 1e-8 and differences[measure] < -1e-10:
                change = chosen_probabilities[first] - chosen_probabilities[second]
                epsilon = change / chosen_probabilities[second].clip(1e-300)
                yield first, second, measure, weights @ epsilon, weights @ change
