"""Likelihood-ratio and Wald tests."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from jaxchoice.analysis.checks import has_replicate_weights, require_optimum
from jaxchoice.arrays import Floats
from jaxchoice.data.expression import Call, Constant, Name, Node, Parameter, parse_expression
from jaxchoice.errors import ChoiceError, format_list, warn
from jaxchoice.results.criteria import get_design_degrees, get_sandwich
from jaxchoice.results.derived import (
    compute_delta_errors,
    linearize_expression,
    select_covariance_matrix,
)
from jaxchoice.results.fit import Fit
from jaxchoice.results.hypothesis import (
    Hypothesis,
    compute_chi_bar_weights,
    compute_design_effects,
    compute_whitener,
    run_chi_square_test,
)
from jaxchoice.results.parameter_roles import get_roles

_SEPARATOR_TOKENS = re.compile(r"`[^`]*`|[()]|[,;]|[<>!]=|==?")


def lr_test(restricted: Fit, full: Fit) -> Hypothesis:
    """Test a restricted model against a full one by 2 (LL_full − LL_restricted).

    Under weights or clusters the statistic has the Rao-Scott correction. If the restriction puts
    a parameter on its bound, the p-value is from the chi-bar-square distribution.

    Parameters
    ----------
    restricted : Fit
        A likelihood fit of a special case of `full`.
    full : Fit
        A likelihood fit to the same data, with more parameters.

    Returns
    -------
    Hypothesis

    Raises
    ------
    ChoiceError
        If the fits differ in data, `likelihood_id`, censoring or number of classes, or if
        `restricted` has as many parameters or a higher likelihood.

    Examples
    --------
    >>> data = jc.datasets.travel_mode()
    >>> fit = jc.Logit("gc + ttme").fit(data)
    >>> test = jc.lr_test(jc.Logit("ttme").fit(data), fit)
    >>> round(test.statistic, 2), test.df
    (13.68, 1)
    """
    for fit in (restricted, full):
        require_optimum(fit, "Likelihood-ratio tests")
    _require_nested(restricted, full)
    assert full.uncertainty is not None
    df = full.k - restricted.k
    is_tested = ~full.free.isin(restricted.free)
    effects = None
    if (sandwich := get_sandwich(full)) is not None:
        if is_tested.sum() == df and "constraints" not in full.details:
            effects = compute_design_effects(full.uncertainty.bread, sandwich, is_tested)
        else:
            effects = _estimate_mean_design_effect(restricted, full)
    tested = full.free[is_tested]
    null_values = restricted.params.combine_first(full.null_values)
    at_bound = [x for x in tested if null_values[x] in _get_bounds(full, x)][:df]
    notes = []
    if at_bound and "correlation" in map(get_roles(full).get, tested):
        notes.append(
            "Correlations are not identified under this null, so the p-value is conservative."
        )
    return run_chi_square_test(
        "Likelihood-ratio test of the restricted model",
        max(2 * (full.loglik - restricted.loglik), 0.0),
        df,
        effects=effects,
        degrees=get_design_degrees(full),
        mixture=compute_chi_bar_weights(full.covariance.loc[at_bound, at_bound].to_numpy()),
        notes=notes,
    )


def _require_nested(restricted: Fit, full: Fit) -> None:
    """Raise if `restricted` cannot be a special case of `full`."""
    if restricted.facts["fingerprint"] != full.facts["fingerprint"]:
        raise ChoiceError(
            f"The fits are of different data ({restricted.n:,.0f} and {full.n:,.0f} tasks; their "
            "choices, order or weights differ). Fit both to the same tasks: a missing value in a "
            "column that only one model uses may have dropped some."
        )
    if restricted.model.class_count != full.model.class_count:
        raise ChoiceError(
            "The likelihood ratio of different numbers of classes is not chi-square. "
            "Compare their BIC with jc.compare, or their scores with jc.holdout."
        )
    is_same_censoring = restricted.facts.get("censored", 0) == full.facts.get("censored", 0)
    if restricted.model.likelihood_id != full.model.likelihood_id or not is_same_censoring:
        raise ChoiceError(
            f"This {restricted.model.title} is no special case of this {full.model.title}: their "
            "distributions, limits or censoring differ. Use jc.compare. For a model of your own, "
            "restrict it with `fixed`, or declare its `likelihood_id`."
        )
    if restricted.k >= full.k:
        raise ChoiceError(
            f"The restricted fit has {restricted.k} parameters and the full one {full.k}. "
            "Pass the smaller model first; for models that are not nested, use jc.compare."
        )
    if restricted.loglik > full.loglik + 1e-6 * (1 + abs(full.loglik)) ** 0.5 + 1e-4:
        raise ChoiceError(
            "The restricted model fits better than the full one, so it is no special case of it, "
            "or the full fit is a local optimum. Start it at the restricted one's parameters."
        )
    unmatched = [x for x in restricted.free if not any(x in name for name in full.params.index)]
    if unmatched:
        warn(
            f"The full model has no parameter like {format_list(unmatched)}. The test is valid "
            "only if the restricted model is a special case of it."
        )


def _estimate_mean_design_effect(restricted: Fit, full: Fit) -> Floats:
    """Return Satorra and Bentler's design effects, for a restriction that names do not reveal."""
    if has_replicate_weights(restricted) != has_replicate_weights(full):
        raise ChoiceError("Only one fit has replicate weights. Take both from jc.replicate.")
    df = full.k - restricted.k
    full_trace = _sum_design_effects(full)
    mean = (full_trace - _sum_design_effects(restricted)) / df
    # Far from the null, the difference of the traces can be negative.
    return np.full(df, mean if mean > 0.1 * full_trace / full.k else full_trace / full.k)


def _sum_design_effects(fit: Fit) -> float:
    """Return the trace of the sandwich times the information."""
    assert fit.uncertainty is not None
    bread = fit.uncertainty.bread
    sandwich = get_sandwich(fit)
    covariance = bread if sandwich is None else sandwich
    return float(compute_design_effects(bread, covariance, np.ones(len(bread), dtype=bool)).sum())


def _get_bounds(fit: Fit, name: str) -> list[float]:
    """Return the bounds of parameter `name`, if it has any."""
    return list(fit.facts["bounds"].get(name, ()))


def wald_test(fit: Fit, hypothesis: str | Sequence[str]) -> Hypothesis:
    """Test equations g(θ) = 0 jointly by g′(G V G′)⁻¹g, with G the Jacobian of g.

    Parameters
    ----------
    fit : Fit
        A likelihood fit, whose covariance is V.
    hypothesis : str or sequence of str
        Such as "b.x = b.y", "b.x = b.y = 0" or "b.x / b.y = 2, b.z = 0". A bare expression is
        tested against 0, and a term's name stands for each of its parameters.

    Returns
    -------
    Hypothesis

    Raises
    ------
    ChoiceError
        If the equations contradict each other, involve a parameter with no standard error, or
        outnumber what the clusters or replications can test.

    Examples
    --------
    >>> data = jc.datasets.travel_mode()
    >>> fit = jc.Logit("gc + ttme").fit(data)
    >>> test = jc.wald_test(fit, "b.gc = b.ttme")
    >>> round(test.statistic, 1), test.df
    (51.0, 1)
    """
    require_optimum(fit, "Wald tests")
    assert fit.uncertainty is not None
    texts = [hypothesis] if isinstance(hypothesis, str) else hypothesis
    if not isinstance(texts, Sequence) or not texts or not all(isinstance(x, str) for x in texts):
        raise ChoiceError('The hypothesis must be text such as "b.x = b.y", or a list of them.')
    equations = [equation for text in texts for equation in _parse_equations(fit, text)]
    differences = [
        linearize_expression(fit, Call("+", (left, Call("-", (right,)))))
        for left, right in equations
    ]
    values = np.array([value for value, _ in differences])
    gradients = np.array([gradient for _, gradient in differences])
    errors = compute_delta_errors(fit, gradients)
    if not (np.isfinite(values).all() and np.all(errors > 0)):
        raise ChoiceError(
            "Part of the hypothesis has no standard error: its parameters are fixed, constrained, "
            "on a bound or infinite. Fit the restricted model and use jc.lr_test."
        )
    values = values / errors
    gradients = gradients / errors[:, None]
    covariance = gradients @ np.nan_to_num(select_covariance_matrix(fit, gradients)) @ gradients.T
    whitener = compute_whitener(covariance)
    df = whitener.shape[1]
    if df < compute_whitener(gradients @ fit.uncertainty.bread @ gradients.T).shape[1]:
        raise ChoiceError(
            "There are too few clusters or replications to test so many equations. Test fewer."
        )
    if not np.allclose(covariance @ whitener @ (values @ whitener), values, rtol=1e-3, atol=1e-3):
        raise ChoiceError("The equations contradict each other. Remove one.")
    is_at_bound = [
        isinstance(left, Parameter)
        and isinstance(right, Constant)
        and right.value in _get_bounds(fit, left.name)
        for left, right in equations
    ]
    return run_chi_square_test(
        f"Wald test of {', '.join(texts)}",
        float(np.sum((values @ whitener) ** 2)),
        df,
        degrees=fit.degrees,
        use_hotelling=fit.uncertainty.has_few_clusters,
        mixture=compute_chi_bar_weights(covariance[np.ix_(is_at_bound, is_at_bound)]),
    )


def _parse_equations(fit: Fit, text: str) -> Iterator[tuple[Node, Node]]:
    """Yield each side of each chain of equations, paired with the chain's last side."""
    for chain in _split_top_level(text, ",", ";"):
        sides = [_expand_term(fit, side) for side in _split_top_level(chain, "=", "==")]
        if len(sides) == 1:
            sides.append([Constant(0.0)])
        *left_sides, right = sides
        for left in left_sides:
            if len(left) != len(right) and min(len(left), len(right)) > 1:
                raise ChoiceError(f"The terms in {chain!r} have different numbers of parameters.")
            for index in range(max(len(left), len(right))):
                yield left[index % len(left)], right[index % len(right)]


def _split_top_level(text: str, *separators: str) -> Iterator[str]:
    """Yield the text between the `separators` that are outside parentheses and backticks."""
    depth = 0
    start = 0
    for match in _SEPARATOR_TOKENS.finditer(text):
        depth += (match.group() == "(") - (match.group() == ")")
        if depth == 0 and match.group() in separators:
            yield text[start : match.start()].strip()
            start = match.end()
    yield text[start:].strip()


def _expand_term(fit: Fit, text: str) -> list[Node]:
    """Return the parameters of the term that `text` names, or else the one expression."""
    names = fit.params.index
    terms = fit.facts["terms"]
    node = Name(text) if text in names or text in terms else parse_expression(text)
    if isinstance(node, Name | Parameter):
        members = [node.name] if node.name in names else terms.get(node.name, [node.name])
        return [Parameter(name) for name in members]
    if isinstance(node, Call) and node.function in ("<", ">", "<=", ">=", "!="):
        raise ChoiceError(f"A Wald test takes equations, not {text!r}. Write it with =.")
    return [node]
