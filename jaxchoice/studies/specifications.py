"""A model's optional terms, and the model that has any subset of them."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from jaxchoice.arrays import Bools
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.expression import list_columns, list_parameters, substitute_names
from jaxchoice.design.formula import Factor, Formula, FormulaPart, Term, parse_formula
from jaxchoice.design.history import find_history_terms
from jaxchoice.errors import ChoiceError, format_list, suggest_nearest
from jaxchoice.models.model import Model

MAX_OPTIONAL_TERMS = 100
NAMED_FIELDS = ("fixed", "bounds", "start", "random")
"""The fields of a model whose keys select parameters."""

TermKey = tuple[int, frozenset[Factor]]
"""The index of a formula's part, and a term's factors."""


@dataclass(frozen=True, eq=False)
class Specifications:
    """The subsets of `labels`. In utilities by alternative, an omitted parameter is fixed at 0."""

    model: Model
    labels: list[str]
    formula: Formula | None
    """With every optional term; None for utilities by alternative."""
    keys: list[set[TermKey]]
    """The terms of `formula` that each label stands for."""

    @classmethod
    def parse(cls, model: Model, data: Dataset, optional: Iterable[str]) -> "Specifications":
        """Locate each of `optional` in the model, and add those that it lacks."""
        is_list = isinstance(optional, Iterable) and not isinstance(optional, str)
        labels = list(optional) if is_list else []
        if not 0 < len(labels) <= MAX_OPTIONAL_TERMS or not all(isinstance(x, str) for x in labels):
            raise ChoiceError(
                f"`optional` must be a list of 1 to {MAX_OPTIONAL_TERMS} terms, such as "
                "['time', 'log(cost)']."
            )
        labels = list(dict.fromkeys(labels))
        formula = model.parse_specification()
        if isinstance(formula, Formula) and hasattr(model.base_model, "endogenous"):
            raise ChoiceError(
                "select_terms cannot change the formula of a control function, whose first stage "
                "depends on it. Fit each specification, and use jc.compare."
            )
        if not isinstance(formula, Formula):
            names = [name for node in formula.values() for name in list_parameters(node)]
            if unknown := [x for x in labels if x.removeprefix("b.") not in names]:
                raise ChoiceError(
                    "With utilities by alternative, `optional` names their parameters, and "
                    f"{unknown[0]!r} is not one. {suggest_nearest(unknown[0], names)}"
                )
            return cls(model, labels, None, [])
        parts = [list(part.terms) for part in formula.parts]
        keys: list[set[TermKey]] = []
        for label in labels:
            located = _locate_terms(model, data, formula, label)
            keys.append({(index, frozenset(term)) for index, term in located})
            if any(keys[-1] & earlier for earlier in keys[:-1]):
                raise ChoiceError(f"`optional` has a term of {label!r} twice. List each term once.")
            for index, term in located:
                if frozenset(term) not in map(frozenset, parts[index]):
                    parts[index].append(term)
        intercepts = [part.intercept for part in formula.parts]
        if len(parts) > 1:  # `x - 1` equals `x | 0`, and only the latter holds without x.
            intercepts[1] &= intercepts[0] or not formula.parts[0].terms
            intercepts[0] = True
        full_parts = tuple(map(FormulaPart, map(tuple, parts), intercepts))
        return cls(model, labels, Formula(formula.outcome, full_parts), keys)

    def build_model(self, is_included: Bools, data: Dataset) -> Model:
        """Return the model with the optional terms in the mask `is_included`."""
        omitted = np.flatnonzero(~is_included)
        base = self.model.base_model
        changes: dict[str, Any]
        if self.formula is None:
            removed = {self.labels[index].removeprefix("b.") for index in omitted}
            base = _remove_settings(base, removed)
            changes = {"fixed": {**(base.fixed or {}), **dict.fromkeys(sorted(removed), 0.0)}}
            return _replace_base(self.model, replace(base, **changes), removed)
        name = "utility" if base.has_alternatives else "formula"
        changes = {name: _format_formula(self.formula, {k for x in omitted for k in self.keys[x]})}
        removed = set()
        if omitted.size and _has_settings(self.model):
            plain: dict[str, Any] = dict.fromkeys(("fixed", "bounds", "start", "constraints"))
            plain[name] = _format_formula(self.formula, set())
            full = replace(base, **plain)
            removed = _list_names(full, data) - _list_names(replace(full, **changes), data)
        return _replace_base(
            self.model, replace(_remove_settings(base, removed), **changes), removed
        )


def _locate_terms(
    model: Model, data: Dataset, formula: Formula, label: str
) -> list[tuple[int, Term]]:
    """Return the terms of `label`, each with the index of the part of `formula` that it is in."""
    pieces = label.strip()
    if pieces.replace(" ", "").startswith("||"):
        pieces = "0 | 0 |" + pieces.split("|", 2)[2]
    given = parse_formula("0 " + pieces if pieces.startswith("|") else pieces)
    terms = [(index, term) for index, part in enumerate(given.parts) for term in part.terms]
    if given.outcome or not terms or len(given.parts) > len(formula.parts):
        raise ChoiceError(f"`optional` takes terms of the model's formula, not {label!r:.200}.")
    if len(given.parts) > 1 or len(formula.parts) == 1:
        return terms
    located = []
    for _, term in terms:
        indices = [k for k, x in enumerate(formula.parts) if set(term) in map(set, x.terms)]
        located += [(k, term) for k in indices or [int(_is_task_level(model, data, term))]]
    return located


def _is_task_level(model: Model, data: Any, term: Term) -> bool:
    """Whether no factor of `term` varies within a task, so that it belongs after the first |."""
    nodes = [substitute_names(factor.node, model.definitions) for factor in term]
    columns = {name for node in nodes for name in list_columns(node)}
    if (
        not columns
        or not all(name in data.columns for name in columns)
        or find_history_terms(nodes)
    ):
        return False
    return not any(data.reduce_to_tasks(data.get_values(name))[1].any() for name in columns)


def _format_formula(formula: Formula, omitted: set[TermKey]) -> str:
    """Return the text of `formula` without the `omitted` terms."""
    texts = []
    for index, part in enumerate(formula.parts):
        kept = [term for term in part.terms if (index, frozenset(term)) not in omitted]
        words = [":".join(map(_format_factor, term)) for term in kept]
        texts.append(" + ".join(["0"] * (not part.intercept) + words) or "1")
    while len(texts) > 1 and texts[-1] == "1":
        texts.pop()
    return (f"{formula.outcome} ~ " if formula.outcome else "") + " | ".join(texts)


def _format_factor(factor: Factor) -> str:
    """Return the text of `factor`, in backticks or braces if it needs them."""
    for text in (factor.text, f"`{factor.text}`"):
        with suppress(ChoiceError):
            if parse_formula(text).parts == (FormulaPart(((factor,),)),):
                return text
    return f"{{{factor.text}}}"


def _list_names(model: Model, data: Dataset) -> set[str]:
    """Return every name that selects one of the model's parameters."""
    parameters = model.bind(data, counted=True).problem.parameters
    return {name for x in parameters for name in (x.name, *x.groups)}


def _has_settings(model: Any) -> bool:
    """Whether `model`, or one that it wraps, refers to parameters by name."""
    return any(getattr(model, name, None) for name in NAMED_FIELDS) or (
        model.is_mixture and _has_settings(model.model)
    )


def _remove_settings(model: Model, removed: set[str]) -> Model:
    """Return `model` without the entries of `NAMED_FIELDS` that name `removed` parameters."""
    changes: dict[str, Any] = {}
    for name in {x.name for x in fields(model)}.intersection(NAMED_FIELDS):
        value = getattr(model, name)
        if isinstance(value, Mapping | Sequence) and not isinstance(value, str) and value:
            kept = [key for key in value if str(key).removeprefix("sd:") not in removed]
            if name == "random" and not kept:
                raise ChoiceError(
                    f"Every random coefficient is optional: {format_list(value)}. Remove one from "
                    "`optional`, or select the terms of the wrapped model."
                )
            changes[name] = (
                {key: value[key] for key in kept} if isinstance(value, Mapping) else kept
            )
    return replace(model, **changes)


def _replace_base(model: Any, base: Model, removed: set[str]) -> Model:
    """Return `model` with `base` as its innermost model."""
    if not model.is_mixture:
        return base
    wrapper: Any = _remove_settings(model, removed)
    result: Model = replace(wrapper, model=_replace_base(model.model, base, removed))
    return result
