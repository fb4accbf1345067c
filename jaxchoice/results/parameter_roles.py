"""The role and null value of each parameter of a fit.

A fit records what its model declared, in the facts `roles` and `null_values`. Fits saved by 0.1.0
and 0.2.0, and those from `with_params`, have no such record. For them `_infer_declaration` applies
the naming conventions of the built-in models; no other code reads a role from a name.
"""

import re

from jaxchoice.core.problem import Role
from jaxchoice.results.fit_data import FitData

CLASS_SUFFIX = re.compile(r":class\d+$")
UTILITY_ROLES: tuple[Role, ...] = ("coefficient", "constant", "covariate_effect")
"""The roles of parameters that are in units of utility."""


def strip_class_suffix(name: str) -> str:
    """Remove a latent-class suffix such as ":class2" from a parameter name."""
    return CLASS_SUFFIX.sub("", name)


def get_roles(fit: FitData) -> dict[str, Role]:
    """Return the role of each parameter, by name."""
    return {name: role for name, (role, _) in _get_declarations(fit).items()}


def get_declared_null_values(fit: FitData) -> dict[str, float | None]:
    """Return each parameter's `null_value`, by name."""
    return {name: null_value for name, (_, null_value) in _get_declarations(fit).items()}


def _get_declarations(fit: FitData) -> dict[str, tuple[Role, float | None]]:
    """Return each parameter's role and null value, as recorded or else as inferred."""
    roles = fit.facts.get("roles", {})
    null_values = fit.facts.get("null_values", {})
    return {
        name: (roles[name], null_values.get(name, 0.0))
        if name in roles
        else _infer_declaration(fit, name)
        for name in fit.parameters.index.tolist()
    }


def _infer_declaration(fit: FitData, name: str) -> tuple[Role, float | None]:
    """Return the role and null value that a built-in model declares for the parameter `name`."""
    model = fit.model.base_model
    stem = strip_class_suffix(name)
    prefix, _, suffix = stem.partition(":")
    is_bounded = name in fit.facts.get("bounds", {})
    if fit.model.class_count > 1 and prefix.startswith("class_") and stem != name:
        return "membership", 0.0
    if declaration := fit.model.get_role_by_name(stem) or model.get_role_by_name(stem):
        return declaration
    has_population = fit.model.get_random_distributions(fit.state) is not None
    if prefix in ("sd", "intra_sd", "corr") and has_population:
        return "correlation" if prefix == "corr" else "spread", 0.0
    if fit.model.has_covariates and _follows_population_parameters(fit, name):
        return "covariate_effect", 0.0
    if not model.has_alternatives:
        if stem == "sigma":
            return "dispersion", 1.0 if getattr(model, "distribution", None) == "weibull" else None
        if name in fit.facts.get("terms", {}).get("cuts", ()) or _is_cut_name(stem):
            return "cut_point", 0.0
        return "constant" if stem == "Intercept" else "coefficient", 0.0
    if prefix == "scale" and suffix and model.scale_column:
        return "scale", 1.0
    if hasattr(model, "nests") and (prefix == "lambda" or (prefix == "alpha" and suffix)):
        return "auxiliary", 1.0 if prefix == "lambda" else 0.0
    if prefix == "chol" and suffix and model.likelihood_id == "probit":
        return "auxiliary", None if is_bounded else 0.0
    return "constant" if prefix == "asc" else "coefficient", 0.0


def _follows_population_parameters(fit: FitData, name: str) -> bool:
    """Return whether `name` comes after every spread and correlation, as covariate effects do."""
    names = fit.parameters.index
    is_population = names.str.startswith(("sd:", "corr:"))
    return bool(is_population.any() and not is_population[names.tolist().index(name) :].any())


def _is_cut_name(name: str) -> bool:
    """Return whether `name` has the form `level|level`, with the bar outside any brackets."""
    return "|" in re.sub(r"\[.*\]|\(.*\)", "", name)
