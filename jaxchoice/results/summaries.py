"""The facts, tables, warnings and notes in the summary of a fit."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from jaxchoice.errors import format_count, format_list
from jaxchoice.models.traits import get_base_state
from jaxchoice.optimize.margins import MARGIN_TOLERANCE
from jaxchoice.report.summary import Summary
from jaxchoice.results.criteria import build_baseline_table, compute_criteria
from jaxchoice.results.fit_data import FitData
from jaxchoice.results.parameter_scales import describe_null_values, label_parameters
from jaxchoice.results.part_worths import build_part_worth_table

MEASURE_LABELS = {
    "loglik": "Log-likelihood",
    "hit_rate": "Expected hit rate",
    "accuracy": "First-choice hit rate",
    "rmse": "RMSE",
    "outside": "Share outside [0, 1]",
}
CRITERION_LABELS = {"aic": "AIC", "bic": "BIC", "caic": "CAIC", "hq": "Hannan-Quinn"}
MAX_LISTED_NAMES = 20


def summarize_fit(fit: FitData, estimates: pd.DataFrame) -> Summary:
    """Build the summary of `fit`, with `estimates` as its first table."""
    if fit.status == "given":
        title = f"{fit.model.title}, with given parameters"
        return Summary(title, {}, {"Parameters": estimates}, [*_list_copy_notes(fit)])
    heading = f"{fit.model.title}, fitted by {fit.objective}"
    if fit.penalty:
        heading += f" with {fit.penalty}"
    notes = [
        *list_fit_warnings(fit),
        *_list_copy_notes(fit),
        *_list_notes(fit),
        *fit.model.list_summary_notes(fit.to_estimate()),
    ]
    tables = {"Estimates": estimates, **fit.tables}
    if not (part_worths := build_part_worth_table(fit, effects_only=True)).empty:
        tables["Part-worths"] = part_worths
    if not fit.predicts_only and not (baselines := build_baseline_table(fit)).empty:
        tables["Baselines"] = baselines
        notes += _list_baseline_notes(fit, baselines)
    return Summary(heading, dict(_list_summary_facts(fit)), tables, notes)


def list_sample_facts(fit: FitData) -> Iterator[tuple[str, object]]:
    """Yield the labelled values that begin every summary: the status and the task counts."""
    yield "Status", fit.status
    yield "Tasks", f"{fit.n:,.0f}" + (" (simulated)" if fit.facts["simulated"] else "")
    if fit.facts["dropped"]:
        yield "Dropped for missing values", format_count(fit.facts["dropped"], "task")


def _list_summary_facts(fit: FitData) -> Iterator[tuple[str, object]]:
    """Yield the labelled values above the summary's tables."""
    yield from list_sample_facts(fit)
    yield "Parameters", fit.k
    suffix = " (sampled sets)" if fit.facts.get("sampled") else ""
    for name, value in fit.measures.items():
        yield MEASURE_LABELS.get(name, name) + suffix, value
    if np.isfinite(fit.accuracy_bound):
        yield "Upper bound on first choices", fit.accuracy_bound
    if commonest := fit.facts.get("commonest"):
        yield f"Always naming {commonest['label']!r}", commonest["share"]
    if not fit.predicts_only:
        criteria = compute_criteria(fit)
        yield from ((label, float(criteria[name])) for name, label in CRITERION_LABELS.items())
    if (covariance := fit.uncertainty) is not None:
        yield "Covariance", covariance.description
        if covariance.clusters:
            yield "Clusters", covariance.clusters
        if np.isfinite(covariance.degrees):
            yield "Degrees of freedom", int(covariance.degrees)


def list_fit_warnings(fit: FitData) -> Iterator[str]:
    """Yield the messages that are issued as warnings and repeated in the summary."""
    if fit.status == "separated" and not np.isfinite(fit.params).all():
        yield _describe_separation(fit)
    if fit.status == "not_converged":
        yield (
            "The solver did not converge, so these values are not an optimum and have no standard "
            "errors. Try other `start` values, or `bounds`."
        )
    if fit.status == "draw_limit":
        yield (
            "The limit on draws was reached, so the log-likelihood may be more than 0.5, or an "
            "estimate more than 0.15 standard errors, from its exact value: see "
            "`fit.simulation_error`. Give a larger number of `draws`, or fewer `random` parameters."
        )


def _describe_separation(fit: FitData) -> str:
    """Name the diverging and the undetermined parameters, with a remedy."""
    params = fit.params
    diverging = [f"{name} ({value:+})" for name, value in params[np.isinf(params)].items()]
    sentences = [f"The data is separated, so these coefficients diverge: {', '.join(diverging)}."]
    if undetermined := params.index[params.isna()].tolist():
        sentences.append(f"That leaves {format_list(undetermined, MAX_LISTED_NAMES)} undetermined.")
    sentences.append(
        "Some outcome never or always occurs where they apply. All other results are limits."
    )
    if fit.penalty:
        sentences.append(
            "A penalty does not apply to constants; drop the alternative with data.without(label)."
        )
    else:
        sentences.append("To keep them finite, merge levels or use a penalty.")
    return " ".join(sentences)


def _list_copy_notes(fit: FitData) -> Iterator[str]:
    """Yield a note on each alternative that was added after fitting."""
    state = get_base_state(fit.state)
    for label, original in state.get("copies", {}).items():
        note = f"{label!r} was added, and shares the parameters of {original!r}."
        if label in state.get("calibrated_copies", ()):
            note += f" 'asc:{label}' is the difference between their constants."
        yield note


def _list_notes(fit: FitData) -> Iterator[str]:
    """Yield the notes that apply to any family."""
    if fit.predicts_only:
        yield (
            "This fit predicts; it does not estimate the utility's parameters, which it "
            f"{'inflates' if fit.objective.a else 'shrinks'}. So it has no standard errors, "
            "criteria or tests. Evaluate it on held-out tasks."
        )
    if np.isfinite(fit.accuracy_bound):
        yield _describe_accuracy_bound(fit)
    if fit.facts.get("sampled"):
        yield (
            "The choice sets are samples, which inflates the hit rates. For the true hit rates, "
            "score data in which every alternative is available."
        )
    yield from _list_parameter_notes(fit)
    if (commonest := fit.facts.get("commonest")) and commonest["always"]:
        label = commonest["label"]
        note = (
            f"The fit predicts {label!r} as the first choice in every task, so its first-choice "
            "hit rate equals that alternative's share."
        )
        if fit.model.has_alternatives:
            note += f" To rank the other alternatives, fit on data.without({label!r})."
        yield note


def _describe_accuracy_bound(fit: FitData) -> str:
    """Return what branch and bound proved, with its tolerance."""
    result = "The first-choice hit rate is the proven maximum"
    if fit.accuracy_bound > fit.accuracy:
        result = (
            f"The maximum first-choice hit rate is between {fit.accuracy:.4f} and "
            f"{fit.accuracy_bound:.4f}, and a longer `timeout` may narrow that"
        )
    return f"{result}. The proof treats standardized margins below {MARGIN_TOLERANCE:g} as ties."


def _list_parameter_notes(fit: FitData) -> Iterator[str]:
    """Yield the notes on parameters with an unusual scale, test or standard error."""
    table = fit.parameters
    if fit.uncertainty is not None and (imputed := fit.uncertainty.imputed_parameters):
        yield (
            f"Only one cluster identifies each of {format_list(imputed, MAX_LISTED_NAMES)}, so "
            "their standard errors assume the largest design effect of the other parameters."
        )
    if labels := list(label_parameters(fit).values()):
        yield f"Not on the scale of a plain coefficient: {format_list(labels, MAX_LISTED_NAMES)}."
    if fit.uncertainty is not None:
        yield from describe_null_values(fit)
    if fixed := table.index[table["fixed"]].tolist():
        yield f"Fixed, with no standard error: {format_list(fixed, MAX_LISTED_NAMES)}."
    if "first_stage" in fit.details and fit.uncertainty is not None:
        yield (
            "These standard errors treat the residuals as data. Omit `covariance` for errors that "
            "account for the first stage."
            if fit.uncertainty.kind in ("hessian", "bhhh")
            else "The standard errors account for the first stage."
        )
    constraints = fit.details.get("constraints")
    if constraints is not None and fit.uncertainty is not None and constraints["active"].any():
        active = format_list(constraints.index[constraints["active"]], MAX_LISTED_NAMES)
        yield f"Standard errors and tests are conditional on the active constraints: {active}."
    if not fit.penalty and (at_bound := table.index[table["held"]].tolist()):
        yield f"At a bound, with no standard error: {format_list(at_bound, MAX_LISTED_NAMES)}."


def _list_baseline_notes(fit: FitData, baselines: pd.DataFrame) -> Iterator[str]:
    """Yield the notes on the table of `baselines`."""
    if "chi2" in baselines and fit.facts["default_covariance"] != "hessian":
        yield "The likelihood-ratio tests against the baselines have the Rao-Scott correction."
    if len(baselines) == 1:
        yield (
            "There is no baseline of market shares: it is not computed for best-worst choices, "
            "tied ranks, several choices in a task, sampled choice sets or a large catalogue."
        )
