"""Specification search: the subset of optional terms with the best criterion."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import compress, product
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.arrays import Bools, Floats
from jaxchoice.backend.devices import limit_blas_threads
from jaxchoice.errors import ChoiceError, refuse_unknown_keywords, require_count, require_option
from jaxchoice.execution.provenance import Provenance, build_provenance
from jaxchoice.models.mixtures.hierarchical import NO_OPTIMUM_MESSAGE
from jaxchoice.models.model import Model
from jaxchoice.report.summary import Summary
from jaxchoice.results.criteria import compute_information_criteria
from jaxchoice.results.fit import Fit
from jaxchoice.studies.base import Study
from jaxchoice.studies.preparation import require_model
from jaxchoice.studies.specifications import Specifications
from jaxchoice.studies.splits import choose_folds
from jaxchoice.studies.statuses import USABLE_STATUSES, format_status_counts
from jaxchoice.studies.subset_scores import SubsetScorer, require_measure

INFORMATION_CRITERIA = ("aic", "bic", "caic", "hq")
HELD_OUT_MEASURES = ("loglik", "hit_rate", "accuracy", "rmse")
MAX_ENUMERATED_SUBSETS = 4_096
BEAM_WIDTH = 3
"""The search ends when all the neighbors of this many best subsets have been scored."""
SHOWN_ROW_COUNT = 10


@dataclass(frozen=True, eq=False, repr=False)
class TermSelection(Study):
    """The result of `select_terms`."""

    terms: list[str]
    """The optional terms that were selected."""
    fit: Fit
    """The fit of the selected specification, which is `fit.model`."""
    criterion: str
    table: pd.DataFrame
    """One row per specification, best first: its optional `terms`, `k`, `loglik`, the information
    criteria, any held-out score, and `status`."""
    included: pd.DataFrame
    """The rows of `table` by the optional terms: whether the specification has the term."""
    provenance: Provenance = field(default_factory=dict)

    def tidy(self) -> pd.DataFrame:
        """Return a copy of `table`."""
        return self.table.copy()

    def summary(self) -> Summary:
        """Return the selected terms, the best specifications and the selected one's estimates."""
        subset_count = 2 ** self.included.shape[1]
        facts = {
            "Selected": " + ".join(self.terms) or "no optional term",
            "Criterion": "held-out " * (self.criterion in HELD_OUT_MEASURES) + self.criterion,
            "Specifications": f"{len(self.table):,} of {subset_count:,}",
            "Fits": format_status_counts(self.table["status"]),
        }
        tables = {
            "Best specifications": self.table.head(SHOWN_ROW_COUNT).set_index("terms"),
            "Estimates": self.fit.summary().tables["Estimates"],
        }
        notes = [
            "The same data selected these terms, so their standard errors, p-values and scores "
            "are optimistic. Confirm them on other data.",
            *self.fit.get_warnings(),
            *self._sampling_notes,
        ]
        if len(self.table) < subset_count:
            notes.append("The subsets were searched, so a better one may exist.")
        if (
            self.criterion in INFORMATION_CRITERIA
            and self.fit.facts["default_covariance"] != "hessian"
        ):
            notes.append(
                "Information criteria assume independent, unweighted tasks. With this data's "
                'weights or clusters, prefer criterion="loglik", which holds out whole clusters.'
            )
        return Summary(f"Term selection for {self.fit.model.title}", facts, tables, notes)

    def __repr__(self) -> str:
        """Return the number of specifications and the selected terms."""
        return f"<TermSelection: {len(self.table):,} specifications, selected {self.terms}>"


@refuse_unknown_keywords
def select_terms(
    model: Model,
    data: Any,
    optional: Iterable[str],
    criterion: str = "bic",
    *,
    folds: int = 10,
    split: str | None = None,
    seed: int = 0,
    device: str | None = None,
) -> TermSelection:
    """Fit every subset of the optional terms as one batch, and refit the best.

    Beyond 4,096 subsets, a search adds, removes and exchanges terms until none of those changes
    improves the best subsets. All specifications use the tasks that the largest one can use.

    Parameters
    ----------
    model : Model
        Its terms that are not in `optional` are always kept.
    data : ChoiceData, Observations or table
        The tasks.
    optional : list of str
        Up to 100 terms, in the model or not. "a + b" enters or leaves as one. A new term that is
        constant within tasks goes after the formula's first `|`; "| x" and "| | x" name the part.
        With utilities by alternative, these are names of parameters.
    criterion : {"bic", "aic", "caic", "hq", "loglik", "hit_rate", "accuracy", "rmse"}
        An information criterion, or one of the last four as a cross-validated measure.
    folds, split, seed
        As for `cross_validate`.
    device : {"cpu", "gpu"}, optional
        Where to compute.

    Returns
    -------
    TermSelection
        With `terms`, `fit` and `table`.

    Raises
    ------
    ChoiceError
        If a term is invalid or repeated, no specification has an estimate, or the model is
        estimated by MCMC.

    Examples
    --------
    >>> jc.select_terms(jc.Logit("gc"), jc.datasets.travel_mode(), ["ttme"]).terms
    ['ttme']
    """
    require_model(model)
    require_count("seed", seed, minimum=0)
    require_option("criterion", criterion, (*INFORMATION_CRITERIA, *HELD_OUT_MEASURES))
    if model.is_sampled:
        raise ChoiceError(NO_OPTIMUM_MESSAGE)
    data = model.validate_data(data)
    specifications = Specifications.parse(model, data, optional)
    labels = specifications.labels
    full_model = specifications.build_model(np.ones(len(labels), dtype=bool), data)
    bound_model = full_model.bind(data, counted=True)
    bound_model.require_outcome()
    tasks = bound_model.data
    splits = None
    if criterion in HELD_OUT_MEASURES:
        require_measure(bound_model, criterion)
        splits = choose_folds(tasks, full_model.uses_history, seed, folds, 1, split)
    scorer = SubsetScorer(specifications, full_model, bound_model, criterion, splits, seed, device)
    tables = []

    def compute_losses(is_included: Bools) -> Floats:
        """Score subsets, record their rows, and return the values to minimize."""
        table = scorer.score_subsets(is_included)
        task_count = tasks.sample.observation_count
        table = table.assign(
            **compute_information_criteria(table["loglik"], table["k"], task_count)
        )
        losses = table.reindex(columns=[criterion if splits is None else f"test_{criterion}"])
        sign = 1 if criterion in (*INFORMATION_CRITERIA, "rmse") else -1
        loss = (sign * losses.iloc[:, 0]).where(table["status"].isin(USABLE_STATUSES))
        tables.append(table.assign(loss=loss.round(9).fillna(np.inf)))
        return np.asarray(tables[-1]["loss"])

    with limit_blas_threads():
        is_included = _search_subsets(compute_losses, len(labels))
    table = pd.concat(tables, ignore_index=True).sort_values(["loss", "k"], kind="stable")
    if not np.isfinite(table.pop("loss").iloc[0]):
        raise ChoiceError(
            f"No specification has an estimate and a finite {criterion}. Fit the model without "
            "the optional terms to see the reason, or use another `criterion`."
        )
    is_included = is_included[table.index]
    table.insert(0, "terms", [" + ".join(compress(labels, row)) for row in is_included])
    table["status"] = table.pop("status")
    settings = {"optional": labels, "criterion": criterion, **(splits.settings if splits else {})}
    return TermSelection(
        list(compress(labels, is_included[0])),
        specifications.build_model(is_included[0], tasks).fit(tasks, device=device, seed=seed),
        criterion,
        table.reset_index(drop=True),
        pd.DataFrame(is_included, columns=labels),
        build_provenance("Term selection", model, [bound_model], seed, settings),
    )


def _search_subsets(compute_losses: Callable[[Bools], Floats], term_count: int) -> Bools:
    """Call `compute_losses` on batches of distinct subsets; return them all, (n, terms)."""
    is_enumerated = 2**term_count <= MAX_ENUMERATED_SUBSETS
    pending = [(False,) * term_count, (True,) * term_count]
    if is_enumerated:
        pending = list(product((False, True), repeat=term_count))
    losses: dict[tuple[bool, ...], float] = {}
    flips = np.eye(term_count, dtype=bool)
    while pending:
        losses.update(zip(pending, compute_losses(np.array(pending)), strict=True))
        best = np.array(sorted(losses, key=losses.__getitem__)[:BEAM_WIDTH])
        steps = np.concatenate(best[:, None] ^ flips)
        exchanges = (best[0] ^ flips[best[0], None] ^ flips[~best[0]]).reshape(-1, term_count)
        for neighbors in (steps, exchanges):
            subsets = dict.fromkeys(map(tuple, neighbors.tolist()))
            if pending := [subset for subset in subsets if subset not in losses]:
                break
    return np.array(list(losses))
