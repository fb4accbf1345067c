"""Hybrid choice models: latent variables that enter the utility and are measured by indicators."""

from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, cast, final

import numpy as np
import pandas as pd
from jax import Array

from jaxchoice.arrays import AnyArray, Floats
from jaxchoice.backend.importance import CHUNK_SIZE, MAX_DRAWS, build_node_constants
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.core.array_keys import COVARIATES, DRAWS, INDICATOR_MASK, INDICATORS
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.family import Block
from jaxchoice.core.kernel import Kernel
from jaxchoice.core.problem import Parameter, Role
from jaxchoice.core.start_policy import Presolve, StartPolicy
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.expression import Node
from jaxchoice.design.formula import Formula, parse_terms
from jaxchoice.design.inspection import list_utility_nodes
from jaxchoice.design.notations import build_regression_design
from jaxchoice.design.state import State
from jaxchoice.errors import ChoiceError, format_list, require_count, require_option
from jaxchoice.models import simulation_error
from jaxchoice.models.assembly import mark_unfittable
from jaxchoice.models.estimate import Estimate, FitAdditions
from jaxchoice.models.mixtures import draws as draw_sets
from jaxchoice.models.mixtures import indicators as measuring
from jaxchoice.models.mixtures import mixed_parameters, mixed_report
from jaxchoice.models.mixtures.distributions import Population
from jaxchoice.models.mixtures.indicators import Indicator, Measurement, MeasurementModel
from jaxchoice.models.mixtures.latent_columns import linearize_arrays
from jaxchoice.models.mixtures.latent_variables import HybridFamily
from jaxchoice.models.mixtures.mixed import NAN_DRAWS_MESSAGE, Mixed
from jaxchoice.models.mixtures.panel import (
    PanelKernel,
    build_node_arrays,
    fit_base_model,
    get_person_index,
    group_by_person,
)
from jaxchoice.models.mixtures.wrapper import MixtureModel

PROXY_NOISE = 0.3
"""The deviation of the noise in a latent variable's proxy, which keeps it from being degenerate."""


@final
@dataclass(frozen=True, eq=False)
class Hybrid(MixtureModel):
    """A model with latent variables, such as attitudes, that answers to questions measure.

    Each latent variable is A = x′γ + w, with a standard normal w and no constant. The utility reads
    it as a column. A person's likelihood is

        L = ∫ Πₜ P(yₜ | A) Πᵢ f(answerᵢ | A) φ(w) dw.

    A linear indicator is normal, with mean `intercept` + `loading` · A and deviation `sigma`. An
    ordered one has P(answer ≤ level k) = F(`cut`ₖ − `loading` · A). A missing answer is skipped.
    Predictions and hit rates use no indicator.

    Parameters
    ----------
    model : Model
        The model of one task, or a `Mixed` of it for random coefficients.
    latent : dict of str to str
        By latent variable, the terms of the person that explain it; "0" for none.
    indicators : dict of str to dict of str to str
        By latent variable, the kind of each column that measures it: "linear", "ordered_logit"
        or "ordered_probit". The first one's loading is positive.
    draws : int, optional
        The exact number of draws for each person. By default the simulation error decides it.
    draw_seed : int, default 0
        The seed of the draws.
    fixed, bounds, start : dict, optional
        By parameter or term, in addition to those of `model`.

    Raises
    ------
    ChoiceError
        If a latent variable has no indicator, an indicator measures two, or a kind is unknown.

    Examples
    --------
    >>> logit = jc.Logit({"*": "b.cost * gc", "air": "b.air + b.status * status"})
    >>> model = jc.Hybrid(logit, {"status": "psize"}, {"status": {"hinc": "linear"}})
    >>> model.bind(jc.datasets.travel_mode()).parameter_names[3:]
    ['status:psize', 'loading:hinc', 'intercept:hinc', 'sigma:hinc']
    """

    latent: Mapping[str, str]
    indicators: Mapping[str, Mapping[str, str]]
    _: KW_ONLY
    draws: int | None = None
    draw_seed: int = 0

    def __post_init__(self) -> None:
        """Validate the arguments."""
        super().__post_init__()
        mixed = self._mixed
        if self.model.is_mixture and mixed is None:
            raise ChoiceError("Hybrid wraps the model of one task, or a Mixed of it.")
        if mixed and (mixed.draws is not None or mixed.draw_seed or mixed.starts or mixed.intra):
            raise ChoiceError(
                "Inside Hybrid, Mixed takes no `method`, `draws`, `draw_seed`, `starts` or "
                "`intra`. Give `draws` and `draw_seed` to Hybrid."
            )
        if not isinstance(self.latent, Mapping) or not self.latent:
            raise ChoiceError('`latent` must give terms by name: {"attitude": "age + urban"}.')
        for name, terms in self.latent.items():
            if not isinstance(name, str) or not name.isidentifier():
                raise ChoiceError(f"In `latent`, {name!r} is not a valid name for a column.")
            parse_terms(f"latent[{name!r}]", terms)
        _require_valid_indicators(self.indicators, list(self.latent))
        require_count("draw_seed", self.draw_seed, minimum=0)
        if self.draws is not None:
            require_count("draws", self.draws, minimum=2)
            if self.draws > MAX_DRAWS:
                raise ChoiceError(f"The limit on `draws` is {MAX_DRAWS:,}. Use fewer.")

    @property
    def _mixed(self) -> Mixed | None:
        """The wrapped model if it declares random coefficients."""
        return self.model if isinstance(self.model, Mixed) else None

    @property
    def title(self) -> str:
        """The model's name in summaries."""
        return f"Hybrid {self.model.title}"

    @property
    def likelihood_id(self) -> Hashable:
        """The wrapped model's, with the kind of each indicator."""
        kinds = frozenset(x for group in self.indicators.values() for x in group.items())
        return self.model.likelihood_id, kinds

    def get_role_by_name(self, name: str) -> tuple[Role, float | None] | None:
        """Recognize the parameters of the structural and measurement equations."""
        prefix, _, suffix = name.partition(":")
        if any(suffix in names for names in self.indicators.values()):
            if prefix.removeprefix("cut").isdigit():
                return "cut_point", 0.0
            if prefix in ("loading", "intercept", "sigma"):
                return "auxiliary", None if prefix == "sigma" else 0.0
        return ("auxiliary", 0.0) if suffix and prefix in self.latent else None

    def get_random_distributions(self, state: State | None) -> Mapping[str, str] | None:
        """Return those of the wrapped model."""
        return self.model.get_random_distributions(state)

    def list_input_nodes(self, data: Dataset) -> list[Node]:
        """Return the wrapped model's input expressions, and those of the structural equations."""
        parts = tuple(parse_terms("latent", terms) for terms in self.latent.values())
        structural = list_utility_nodes(Formula(None, parts), self.definitions)
        return [*self.model.list_input_nodes(data), *structural]

    def build_bound_model(
        self, data: Dataset, state: State, *, padded: bool, relative: bool = True
    ) -> BoundModel:
        """Bind the wrapped model as a function of the latent columns, and add the indicators."""
        if clashes := [name for name in self.latent if name in data.columns]:
            raise ChoiceError(f"The latent variable {clashes[0]!r} is also a column. Rename it.")
        indicators = self._read_indicators(data, state)
        proxies, measurement_parameters = self._build_measurement(indicators)

        def bind(columns: Mapping[str, Floats]) -> BoundModel:
            wrapper = self._mixed or self
            return wrapper.bind_base(data.with_columns(columns), state, relative=relative)

        base = bind(proxies)
        linearized = linearize_arrays(bind, base, proxies)
        panel = group_by_person(linearized)
        population, panel = self._build_population(base, panel, state)
        covariates, owners, effects = self._build_structure(panel, state)
        parameters = (*panel.problem.parameters, *effects, *measurement_parameters)
        family = HybridFamily(
            tasks=PanelKernel.from_bound_models(linearized, panel),
            population=population,
            positions=tuple(x.position for x in base.problem.parameters),
            latent_count=len(self.latent),
            covariate_owners=owners,
            measurement=MeasurementModel(
                tuple(x.measurement for x in indicators), tuple(x.latent_index for x in indicators)
            ),
            draw_count=CHUNK_SIZE,
        )
        panel = _add_answers(panel.with_arrays(covariates), indicators)
        spreads = range(population.base_size, population.base_size + len(population.random_indices))
        problem = replace(
            self._add_draws(panel, family.node_shape[1]).problem,
            kernel=Kernel(family, auxiliary_count=len(parameters)),
            parameters=tuple(replace(x, position=k) for k, x in enumerate(parameters)),
            starts=StartPolicy(
                generate=partial(self._generate_starts, base, panel, population, indicators),
                presolve=Presolve(tuple(spreads), NAN_DRAWS_MESSAGE),
            ),
        )
        if blank := [x.name for x in indicators if np.isnan(x.answers).all()]:
            reason = (
                f"The data has no answer to the indicator {format_list(blank)}. Check the name."
            )
            problem = mark_unfittable(problem, reason)
        return replace(panel, problem=problem, state=state)

    def _read_indicators(self, data: Dataset, state: State) -> list[Indicator]:
        """Return the indicators in the order of `latent`. An absent column has no answers."""
        levels_by_name = state.setdefault("indicator_levels", {})
        indicators = []
        for index, latent_name in enumerate(self.latent):
            for name, kind in self.indicators[latent_name].items():
                answers = np.full(len(data), np.nan)
                if name in data.columns and not state.get("ignores_indicators"):
                    answers = measuring.read_answers(data, name)
                if kind != "linear":
                    if name not in levels_by_name:
                        levels_by_name[name] = measuring.learn_levels(name, answers)
                    answers = measuring.encode_levels(name, answers, levels_by_name[name])
                level_count = 0 if kind == "linear" else len(levels_by_name[name])
                indicators.append(Indicator(name, index, Measurement(kind, level_count), answers))
        return indicators

    def _build_measurement(
        self, indicators: list[Indicator]
    ) -> tuple[dict[str, Floats], list[Parameter]]:
        """Return a proxy (tasks,) of each latent variable, and the indicators' parameters."""
        rng = np.random.default_rng(0)
        proxies = {}
        parameters = []
        for index, name in enumerate(self.latent):
            group = [x for x in indicators if x.latent_index == index]
            proxy, signs = measuring.compute_principal_component(group)
            proxies[name] = proxy + rng.normal(0, PROXY_NOISE, len(proxy))
            for indicator, sign in zip(group, signs.tolist(), strict=True):
                is_first = indicator is group[0]
                parameters += measuring.build_parameters(indicator, sign, is_first=is_first)
        return proxies, parameters

    def _build_population(
        self, base: BoundModel, panel: BoundModel, state: State
    ) -> tuple[Population, BoundModel]:
        """Return the base parameters' distribution, and `panel` with its constrained parameters."""
        if (mixed := self._mixed) is None:
            problem = replace(panel.problem, parameters=base.problem.parameters)
            return Population(len(problem.parameters), (), ()), replace(panel, problem=problem)
        population = mixed.build_population(base, state)
        parameters = mixed_parameters.build_parameters(base.problem.parameters, population)
        problem = replace(panel.problem, parameters=parameters)
        return population, mixed.constrain_parameters(replace(panel, problem=problem))

    def _build_structure(
        self, panel: BoundModel, state: State
    ) -> tuple[dict[str, AnyArray], tuple[int, ...], list[Parameter]]:
        """Return the covariates by person, the latent variable of each, and their parameters."""
        rows = []
        owners = []
        parameters = []
        for index, (name, text) in enumerate(self.latent.items()):
            term_state = state.setdefault("latent", {}).setdefault(name, State())
            terms = parse_terms("latent", text)
            design = build_regression_design(
                terms, panel.data, term_state, self.definitions, intercept=False
            )
            for x, values in zip(design.coefficients, design.variables, strict=True):
                label = f"In `latent`, {x.name!r}"
                rows.append(panel.unit_map.to_unit_values(values.astype(float), label))
                owners.append(index)
                groups = tuple(f"{name}:{group}" for group in x.groups)
                parameters.append(Parameter(f"{name}:{x.name}", scale=x.scale, groups=groups))
        return {COVARIATES: np.array(rows)} if rows else {}, tuple(owners), parameters

    def _add_draws(self, panel: BoundModel, dimension: int) -> BoundModel:
        """Return `panel` with the arrays of its adaptive nodes, and draws for predictions."""
        from scipy.special import ndtri

        count = draw_sets.PREDICTION_DRAWS
        noise = ndtri(draw_sets.generate_sobol(1, dimension, count, self.draw_seed))
        constants = build_node_constants(dimension, self.draws, prefers_lattice=True)
        arrays = build_node_arrays(panel, self.draw_seed)
        return panel.with_arrays(arrays, constants | {DRAWS: noise})

    def _generate_starts(
        self,
        base: BoundModel,
        panel: BoundModel,
        population: Population,
        indicators: list[Indicator],
        objective: BatchedObjective,
        seed: int,
    ) -> Floats:
        """Return starts (R, 1, K), with the utility's from a fit on the latent proxies."""
        problem = objective.problem
        estimates = fit_base_model(base, panel, objective, seed)
        values = problem.expand_to_parameters(np.tile(problem.start, (len(objective), 1)))
        locations = mixed_parameters.compute_start_locations(estimates, base.problem, population)
        values[:, : population.base_size] = locations
        if (simulated := objective.batch.row_arrays.get(INDICATORS)) is not None:
            # Simulated answers may have other signs and scales than those of the bound data.
            answers = np.where(problem.arrays[INDICATOR_MASK], simulated[objective.rows], np.nan)
            for row_values, row_answers in zip(values, answers, strict=True):
                pairs = zip(indicators, row_answers, strict=True)
                _, parameters = self._build_measurement([x._replace(answers=y) for x, y in pairs])
                row_values[-len(parameters) :] = [x.start for x in parameters]
        has_user_start = self.get_user_start_mask(problem)
        if self._mixed is not None:
            has_user_start |= self._mixed.get_user_start_mask(problem)
        return np.where(has_user_start, problem.start, values[:, problem.positions])[:, None]

    def condition_on_data(self, bound_model: BoundModel, point: Floats, given: Any) -> BoundModel:
        """Condition on the choices in `given`. No indicator of either data set is used."""
        if given is not None:
            mask = np.zeros_like(bound_model.problem.arrays[INDICATOR_MASK])
            state = bound_model.state | State(ignores_indicators=True)
            bound_model = replace(bound_model.with_arrays({INDICATOR_MASK: mask}), state=state)
        return super().condition_on_data(bound_model, point, given)

    def finalize_fit(
        self, estimate: Estimate, bound_model: BoundModel, objective: BatchedObjective
    ) -> FitAdditions:
        """Add each person's latent scores and coefficients, and remove the choices' baselines."""
        additions = super().finalize_fit(estimate, bound_model, objective)
        scores = objective.batch.evaluate_per_unit(_compute_latent_scores, estimate.point)
        table = pd.DataFrame(scores.T, get_person_index(bound_model), list(self.latent))
        additions |= FitAdditions(
            facts={
                "baselines": {"equal_shares": None, "market_shares": None},
                "nests_baselines": {},
            },
            details={"latent_scores": table},
        )
        if self._mixed is None:
            return additions
        return additions | mixed_report.build_mixed_results(estimate, bound_model, objective)

    def list_summary_notes(self, estimate: Estimate) -> list[str]:
        """Describe the likelihood, the ordered levels and the integration."""
        notes = ["The log-likelihood includes the indicators; predictions and hit rates use none."]
        names_by_levels: dict[str, list[str]] = {}
        for name, levels in estimate.state["indicator_levels"].items():
            names_by_levels.setdefault(", ".join(f"{x:g}" for x in levels), []).append(name)
        notes += [f"The levels of {format_list(x)}: {key}." for key, x in names_by_levels.items()]
        notes += simulation_error.describe_draw_counts(estimate)
        return [*notes, *simulation_error.describe_simulation_error(estimate)]


def _require_valid_indicators(indicators: Any, latent_names: list[str]) -> None:
    """Raise unless each latent variable, and nothing else, has its own indicators."""
    if (
        not isinstance(indicators, Mapping)
        or set(indicators) != set(latent_names)
        or not all(isinstance(x, Mapping) and x for x in indicators.values())
    ):
        raise ChoiceError(
            f"`indicators` must give columns and their kinds for {format_list(latent_names)}, "
            f"and for no other name: {{{latent_names[0]!r}: {{'q1': 'ordered_logit'}}}}."
        )
    names = [name for group in indicators.values() for name in group]
    if repeated := sorted({name for name in names if names.count(name) > 1}):
        raise ChoiceError(f"{format_list(repeated)} measures two latent variables. Keep one.")
    for group in indicators.values():
        for name, kind in group.items():
            require_option(f"indicators[{name!r}]", kind, measuring.ERROR_DISTRIBUTIONS)


def _add_answers(panel: BoundModel, indicators: list[Indicator]) -> BoundModel:
    """Add the answers by person, and make them part of the outcome that identifies the data."""
    assert panel.panel is not None
    answers = np.array([x.answers for x in indicators])
    by_person = answers[:, panel.panel[0]]
    arrays = {INDICATORS: np.nan_to_num(by_person), INDICATOR_MASK: ~np.isnan(by_person)}
    if (outcomes := panel.outcomes) is not None:
        totals = np.broadcast_to(np.nansum(answers + 1, axis=0), outcomes.available.shape)
        extra_outcomes = {**outcomes.extra_outcomes, INDICATORS: totals}
        panel = replace(panel, outcomes=replace(outcomes, extra_outcomes=extra_outcomes))
    return panel.with_arrays(arrays)


def _compute_latent_scores(kernel: Kernel, coefficients: Array, _: Array, block: Block) -> Array:
    """Return the posterior means (L, B) of the latent variables."""
    family = cast(HybridFamily, kernel.family)
    return family.compute_posterior_moments(coefficients, block)["mean"][-family.latent_count :]
