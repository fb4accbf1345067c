"""One HTML page for one or several results."""

import re
from collections.abc import Mapping
from importlib import import_module
from itertools import count
from typing import Any

import pandas as pd

from jaxchoice.errors import ChoiceError
from jaxchoice.report.pages import Section, render_page
from jaxchoice.report.summary import Summary
from jaxchoice.report.writing import FilePath, write_text
from jaxchoice.results.fit import Fit
from jaxchoice.results.side_by_side import table
from jaxchoice.results.specification import describe_specification

MAX_ROWS = 10_000

CONVENTIONS = {
    "Expected hit rate": "The weighted mean probability of the chosen alternative (hit_rate).",
    "First-choice hit rate": "How often the likeliest alternative is the chosen one (accuracy). "
    "Each of k tied alternatives counts as 1/k.",
    "Baselines": "Equal shares gives every available alternative the same probability; market "
    "shares fits constants only. Both honour weights and availability.",
    "Weights": "Sampling weights are rescaled to a mean of 1. A frequency of f counts as f "
    "copies of its task. Log-likelihoods and criteria are totals.",
    "Standard errors": "Each fit names its covariance. By default it is clustered if the data has "
    "strata or a grouping that the model does not account for, robust if it has sampling weights, "
    "and otherwise from the observed Hessian. p-values are two-sided.",
    "Fits that predict": "Blend, hit-rate and penalised fits do not estimate the utility's "
    "parameters, so they have no standard errors, criteria or tests.",
    "Separation": "A coefficient shown as inf or -inf has no finite estimate, because some choice "
    "is never or always made where it applies. All other results are limits.",
    "Resampling": "Whole clusters are drawn or held out. The error of a mean over splits is "
    "sd × √(1/R + test size ÷ training size), because splits overlap.",
}


def write_report(results: Any, path: FilePath, *, title: str | None = None) -> None:
    """Write results to one self-contained HTML page, with their summaries and plots.

    Parameters
    ----------
    results : result, list or dict
        A fit, a study, an analysis, a pandas table, a matplotlib figure or plain text, whose blank
        lines separate paragraphs; or a list of them; or a dict of them by heading. A fit is shown
        with its specification and its data's source, and several fits also side by side.
    path : str or Path
        The file to write.
    title : str, optional
        The title of the page.

    Raises
    ------
    ChoiceError
        If `results` is empty or holds another type, a table has over 10,000 rows, or `path`
        cannot be written.

    Examples
    --------
    >>> fit = jc.Logit("gc + ttme").fit(jc.datasets.travel_mode())
    >>> jc.write_report({"Estimates": fit.params}, "report.html", title="Travel mode")
    """
    named_results = _name_results(results)
    if not named_results:
        raise ChoiceError("There are no results to report. Give a fit or a study, or several.")
    sections = [_build_section(name, result) for name, result in named_results]
    fits = {name: result for name, result in named_results if isinstance(result, Fit)}
    if len(fits) > 1:
        first_index = next(k for k, (name, _) in enumerate(named_results) if name in fits)
        sections.insert(first_index, _build_section("Side by side", table(fits)))
    generator = f"jaxchoice {import_module('jaxchoice').__version__}"
    html = render_page(title or "Choice model report", sections, CONVENTIONS, generator)
    write_text(html, path, "HTML")


def _name_results(results: Any) -> list[tuple[str, Any]]:
    """Pair each result with the heading of its section."""
    if isinstance(results, Mapping):
        return [(str(name), result) for name, result in results.items()]
    items = results if isinstance(results, list | tuple) else [results]
    if len(items) == 1:
        return [("Results", items[0])]
    numbers = count(1)
    return [("" if _is_prose(x) else f"{type(x).__name__} {next(numbers)}", x) for x in items]


def _is_prose(result: Any) -> bool:
    """Return whether `result` is the user's own text."""
    return isinstance(result, str) and not isinstance(result, Summary)


def _build_section(name: str, result: Any) -> Section:
    """Build the section of one result from its summary, its plot or both."""
    if _is_prose(result):
        paragraphs = (" ".join(text.split()) for text in re.split(r"\n\s*\n", result))
        return Section(name, paragraphs=list(filter(None, paragraphs)))
    if isinstance(result, Summary):
        return Section(name, result)
    if isinstance(result, pd.DataFrame | pd.Series):
        if len(result) > MAX_ROWS:
            raise ChoiceError(
                f"{name!r} has {len(result):,} rows, and a report shows tables of up to "
                f"{MAX_ROWS:,}. Pass part of it, or its describe()."
            )
        return Section(name, Summary("", tables={"": pd.DataFrame(result)}))
    if hasattr(result, "savefig"):
        return Section(name, figure=result)
    summary = getattr(result, "summary", None)
    plot = getattr(result, "plot", None)
    if not type(result).__module__.startswith("jaxchoice.") or not (summary or plot):
        raise ChoiceError(
            f"Cannot report {name!r}, which is a {type(result).__name__}. "
            "Give fits, studies, analyses, pandas tables, matplotlib figures or text."
        )
    specification = describe_specification(result) if isinstance(result, Fit) else {}
    return Section(name, summary and summary(), plot and plot(), specification=specification)
