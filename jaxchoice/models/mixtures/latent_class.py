"""Latent classes of people, each with separate parameters of the wrapped model."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import cast, final

import numpy as np

from jaxchoice.arrays import AnyArray, Bools, Floats, Ints
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.core.array_keys import MEMBERSHIP
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.kernel import Kernel
from jaxchoice.core.problem import Parameter
from jaxchoice.core.start_policy import StartPolicy
from jaxchoice.data.dataset import Dataset
from jaxchoice.design.factored import require_parameter_limit
from jaxchoice.design.formula import parse_terms
from jaxchoice.design.state import State
from jaxchoice.errors import ChoiceError, format_count, require_count
from jaxchoice.models import simulation_error
from jaxchoice.models.assembly import select_parameters
from jaxchoice.models.estimate import Estimate, FitAdditions
from jaxchoice.models.mixtures import class_report
from jaxchoice.models.mixtures.classes import ClassFamily, align_classes, sort_classes_by_share
from jaxchoice.models.mixtures.mixture import Mixture
from jaxchoice.models.mixtures.panel import PanelKernel, fit_base_model, group_by_person
from jaxchoice.models.mixtures.wrapper import MixtureModel, describe_panel, require_start_count

MAX_BACKTRACKS = 12
"""The maximum number of halvings of a start's offset while its likelihood is not finite."""


@final
@dataclass(frozen=True, eq=False)
class LatentClass(MixtureModel):
    """A model whose parameters differ between a few unobserved classes of people.

    Person n stays in one class c over all tasks t, so their likelihood is

        Lₙ = Σ_c πₙ_c Πₜ P(yₙₜ | β_c),    πₙ_c = exp(zₙ·γ_c) / Σ_k exp(zₙ·γ_k),    γ₁ = 0,

    where P is the wrapped model's and z holds the `membership` terms. The fit orders the classes
    by decreasing share.

    Parameters
    ----------
    model : Model
        The model within a class. It may be a `Mixed`.
    classes : int, default 3
        The number of classes.
    membership : str or list of str, optional
        A formula, or a list of terms, in variables that are constant within a person. By default
        the class probabilities are the same for everyone.
    shared : list of str, optional
        The parameters or terms that are equal in all classes.
    starts : int, default 50
        The number of random starts. With 50, an optimum that one start in ten reaches is found
        with probability 99.5%.
    fixed, bounds, start : dict, optional
        By parameter, term or class, in addition to those of `model`.

    Raises
    ------
    ChoiceError
        If `model` is a `LatentClass`, `classes` or `starts` is not a positive integer, or
        `starts` is above 10,000.

    Examples
    --------
    >>> model = jc.LatentClass(jc.Logit("gc + ttme | 0"), classes=2, shared=["gc"])
    >>> model.bind(jc.datasets.travel_mode()).parameter_names
    ['ttme:class1', 'ttme:class2', 'gc', 'class_const:class2']
    """

    classes: int = 3
    membership: str | Sequence[str] | None = None
    shared: Sequence[str] = ()
    _: KW_ONLY
    starts: int = 50

    person_terms_keyword = "membership"

    def __post_init__(self) -> None:
        """Validate the arguments."""
        super().__post_init__()
        if isinstance(self.model, LatentClass):
            raise ChoiceError("LatentClass cannot wrap another. Increase `classes` instead.")
        require_count("classes", self.classes)
        require_start_count(self.starts)
        if not isinstance(self.shared, list | tuple):
            raise ChoiceError('`shared` must be a list of parameters, such as ["price"].')
        parse_terms("membership", self.membership)

    @property
    def title(self) -> str:
        """The model's name in summaries."""
        return f"Latent-class {self.model.title} ({self.classes} class{'es' * (self.classes > 1)})"

    @property
    def class_count(self) -> int:
        """The `classes` argument."""
        return int(self.classes)

    def get_random_distributions(self, state: State | None) -> Mapping[str, str] | None:
        """Return those of the wrapped model."""
        return self.model.get_random_distributions((state or {}).get("base"))

    def build_bound_model(
        self, data: Dataset, state: State, *, padded: bool, relative: bool = True
    ) -> BoundModel:
        """Bind the wrapped model, group it by person, and repeat its parameters by class."""
        base = self.bind_base(data, state, relative=relative)
        panel = group_by_person(base)
        base_parameters = base.problem.parameters
        variables, effects = self._build_membership(panel, state)
        require_parameter_limit(self.classes * (len(base_parameters) + len(variables)))
        shared = {k for x in self.shared for k in select_parameters(base_parameters, x, "shared")}
        if self.classes > 1 and len(shared) == len(base_parameters):
            raise ChoiceError("No parameter differs between classes. Remove one from `shared`.")
        parameters, indices = _build_parameters(base_parameters, shared, effects, self.classes)
        base_family = base.problem.kernel.family
        family = ClassFamily(
            tasks=PanelKernel.from_bound_models(base, panel),
            parameter_indices=tuple(map(tuple, indices.tolist())),
            positions=tuple(x.position for x in base_parameters),
            variable_count=len(variables),
            inner_mixture=cast(Mixture, base_family) if self.model.is_mixture else None,
        )
        problem = replace(
            panel.with_arrays({MEMBERSHIP: variables}).problem,
            kernel=Kernel(family, auxiliary_count=len(parameters)),
            parameters=parameters,
            starts=StartPolicy(generate=partial(self._generate_starts, base, panel, indices)),
            canonicalize=sort_classes_by_share,
            align=align_classes,
        )
        hints = class_report.build_hints(base, parameters, indices)
        return replace(panel, problem=problem, state=state, identification_hints=hints)

    def _build_membership(
        self, panel: BoundModel, state: State
    ) -> tuple[list[AnyArray], list[Parameter]]:
        """Return the variables by person, and a parameter for each, without a class suffix."""
        design = self.build_person_design(panel, state)
        if not design.variables:
            raise ChoiceError("`membership` has no terms. Omit it for constant shares.")
        effects = [
            Parameter(
                "class_const" if x.name == "Intercept" else f"class_{x.name}",
                scale=x.scale,
                groups=tuple(f"class_{group}" for group in x.groups),
                role="membership",
            )
            for x in design.coefficients
        ]
        return design.variables, effects

    def _generate_starts(
        self,
        base: BoundModel,
        panel: BoundModel,
        parameter_indices: Ints,
        objective: BatchedObjective,
        seed: int,
    ) -> Floats:
        """Return (R, starts, K): equal shares, and classes at random offsets from the base fit."""
        if self.classes > (person_count := panel.problem.unit_count):
            raise ChoiceError(
                f"There are {self.classes} classes for {person_count} people. Use fewer `classes`."
            )
        problem = objective.problem
        has_user_start = self.get_user_start_mask(problem)
        start_count = 1 if self.classes == 1 else self.starts
        center = fit_base_model(base, panel, objective, seed)[:, None, None]
        parameters = base.problem.parameters
        offsets = _draw_offsets(parameters, center, parameter_indices, start_count, seed)
        # Auxiliary parameters have joint constraints: cut points increase, and α sum to at most 1.
        is_auxiliary = np.array(
            [x.position >= base.problem.kernel.linear_count for x in parameters]
        )
        for _ in range(MAX_BACKTRACKS):
            values = np.zeros((len(objective), start_count, len(problem.parameters)))
            values[..., parameter_indices] = center + offsets
            starts = values[..., problem.positions]
            if (
                not is_auxiliary.any()
                or (is_valid := _has_finite_objective(objective, starts)).all()
            ):
                break
            offsets /= 1.0 + (~is_valid[..., None, None] & is_auxiliary)
        starts[:, 0] = np.where(has_user_start, problem.start, starts[:, 0])
        return starts

    def finalize_fit(
        self, estimate: Estimate, bound_model: BoundModel, objective: BatchedObjective
    ) -> FitAdditions:
        """Add the class shares, the parameters by class and each person's posterior."""
        additions = super().finalize_fit(estimate, bound_model, objective)
        return additions | class_report.build_class_results(estimate, bound_model, objective)

    def list_summary_notes(self, estimate: Estimate) -> list[str]:
        """Describe the starts, and any empty or degenerate class."""
        notes = [*simulation_error.describe_draw_counts(estimate)]
        notes += [*simulation_error.describe_simulation_error(estimate), describe_panel(estimate)]
        if self.classes > 1:
            best_count = estimate.facts["starts_at_best"]
            note = f"{best_count} of {format_count(self.starts, 'start')} reached this optimum."
            notes.append(note + " A better one may exist: raise `starts`." * (best_count < 3))
        if empty := estimate.facts.get("empty_classes"):
            notes.append(class_report.describe_empty_classes(empty))
        return [*notes, *class_report.describe_degenerate_sigma(estimate.details["class_params"])]


def _draw_offsets(
    parameters: Sequence[Parameter], center: Floats, indices: Ints, start_count: int, seed: int
) -> Floats:
    """Return normal offsets (R, starts, classes, base parameters); 0 for shared parameters."""
    noise = np.random.default_rng(seed).standard_normal((start_count, *indices.shape))
    noise *= (indices[0] != indices[-1]) * np.resize([1.0, 0.5], start_count)[:, None, None]
    sd = 0.5 * abs(center) + 1 / np.array([x.scale or 1.0 for x in parameters])
    lower, upper = np.array([(x.lower, x.upper) for x in parameters], float).T
    # The likelihood may not be finite at a bound, so an offset covers at most 90% of the distance.
    return np.asarray((noise * sd).clip(0.9 * (lower - center), 0.9 * (upper - center)))


def _has_finite_objective(objective: BatchedObjective, starts: Floats) -> Bools:
    """Return (R, starts) for `starts` (R, starts, K)."""
    values = objective.repeat_rows(starts.shape[1]).evaluate(np.concatenate(starts)).value
    return np.isfinite(values).reshape(starts.shape[:2])


def _build_parameters(
    base: Sequence[Parameter], shared: set[int], effects: Sequence[Parameter], class_count: int
) -> tuple[tuple[Parameter, ...], Ints]:
    """Return the class-specific, shared and membership parameters, in that order.

    The second result (classes, base parameters) indexes the first.
    """
    labels = [f"class{c + 1}" for c in range(class_count)]
    shared_indices = sorted(shared)
    varying_indices = [k for k in range(len(base)) if k not in shared]
    parameters = [_add_class_label(base[k], label) for label in labels for k in varying_indices]
    indices = np.empty((class_count, len(base)), dtype=int)
    indices[:, varying_indices] = np.arange(len(parameters)).reshape(class_count, -1)
    indices[:, shared_indices] = len(parameters) + np.arange(len(shared_indices))
    parameters += [base[k] for k in shared_indices]
    parameters += [
        replace(x, name=f"{x.name}:{label}", groups=(x.name, *x.groups))
        for label in labels[1:]
        for x in effects
    ]
    return tuple(replace(x, position=k) for k, x in enumerate(parameters)), indices


def _add_class_label(parameter: Parameter, label: str) -> Parameter:
    """Return a class's copy of `parameter`, which the base name and `label` also select."""
    labeled_groups = (f"{group}:{label}" for group in parameter.groups)
    groups = (parameter.name, *parameter.groups, *labeled_groups, label)
    return replace(parameter, name=f"{parameter.name}:{label}", groups=groups)
