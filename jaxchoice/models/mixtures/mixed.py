"""Random coefficients, estimated by maximum simulated likelihood."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import cast, final

import numpy as np

from jaxchoice.arrays import AnyArray, Floats, Ints
from jaxchoice.backend.importance import CHUNK_SIZE, MAX_DRAWS, build_node_constants
from jaxchoice.backend.objective import BatchedObjective
from jaxchoice.core.array_keys import DRAW_SET, DRAWS
from jaxchoice.core.bound_model import BoundModel
from jaxchoice.core.kernel import Kernel
from jaxchoice.core.start_policy import Presolve, StartPolicy
from jaxchoice.data.dataset import Dataset
from jaxchoice.design.state import State
from jaxchoice.errors import ChoiceError, require_count, require_option
from jaxchoice.models import simulation_error
from jaxchoice.models.estimate import Estimate, FitAdditions
from jaxchoice.models.mixtures import draws as draw_sets
from jaxchoice.models.mixtures import intra as task_variation
from jaxchoice.models.mixtures import mixed_parameters, mixed_report
from jaxchoice.models.mixtures.distributions import DISTRIBUTIONS, Population
from jaxchoice.models.mixtures.mixing import MixedFamily
from jaxchoice.models.mixtures.panel import (
    PanelKernel,
    build_node_arrays,
    fit_base_model,
    get_person_ids,
    group_by_person,
)
from jaxchoice.models.mixtures.wrapper import MixtureModel, describe_panel, require_start_count

NAN_DRAWS_MESSAGE = (
    "The likelihood is not a number for some draws of the `random` parameters. Cut points and α "
    "cannot be random; for others, try a lognormal or a smaller `start`."
)
DEFAULT_STARTS = 4


@final
@dataclass(frozen=True, eq=False)
class Mixed(MixtureModel):
    """A model whose coefficients vary between people by a continuous distribution.

    Person n keeps one coefficient vector over all tasks t. Their likelihood is

        Lₙ = ∫ Πₜ P(yₙₜ | β) f(z) dz,    β = link(m + s ⊙ C z),

    where P is the wrapped model's, m holds the locations, s the spreads (the `sd:` parameters),
    C is the Cholesky factor of the correlations, and z is the noise.

    By default each person's draws are centered on their posterior, and there are as many as it
    takes for a log-likelihood within 0.5 and estimates within 0.15 standard errors of the exact
    ones. If the limit of 32,768 draws a person prevents that, the fit's status is "draw_limit".

    Parameters
    ----------
    model : Model
        The model of one task. It must not be a mixture.
    random : dict or list of str
        The distribution by parameter or term: "normal", "lognormal", "negative_lognormal",
        "censored_normal", "negative_censored_normal", "uniform" or "triangular". A list makes
        its entries normal.
    correlated : bool or list of str, default False
        Whether all coefficients with normal noise are correlated, or the names of those that are.
    draws : int or array, optional
        The exact number of draws for each person. By default the simulation error decides it,
        or it is 1,000 if `method` is not "adaptive". An array holds standard normal draws from
        the population, as (people, draws, coefficients) or (draws, coefficients).
    method : {"adaptive", "sobol", "halton", "mlhs"}, default "adaptive"
        Importance sampling, or a generator of draws from the population, as in other tools.
    draw_seed : int, default 0
        The seed of the generator.
    wtp : str, optional
        The price coefficient. Every other linear coefficient becomes a willingness to pay.
    starts : int, optional
        The number of starts: by default 4 for adaptive draws without `intra`, and otherwise 1.
    intra : dict or list of str, optional
        As `random`, for coefficients that also vary between a person's tasks, by `intra_sd:`.
        That noise is independent, and is added to m: a lognormal in `random` is one here too.
    intra_draws : int, optional
        The nodes of each task's integral: by default 32 for one coefficient, 144 for two, else 256.
    fixed, bounds, start : dict, optional
        By parameter or term, in addition to those of `model`.

    Raises
    ------
    ChoiceError
        If `model` is a mixture, a distribution is unknown, or `draws` is invalid or above 131,072.

    Examples
    --------
    >>> model = jc.Mixed(jc.Logit("gc + ttme | 0"), {"ttme": "normal"})
    >>> model.bind(jc.datasets.travel_mode()).parameter_names
    ['gc', 'ttme', 'sd:ttme']
    """

    random: Mapping[str, str] | Sequence[str]
    correlated: bool | Sequence[str] = False
    draws: int | AnyArray | None = None
    _: KW_ONLY
    method: str = "adaptive"
    draw_seed: int = 0
    wtp: str | None = None
    starts: int | None = None
    intra: Mapping[str, str] | Sequence[str] | None = None
    intra_draws: int | None = None

    def __post_init__(self) -> None:
        """Validate the arguments, and normalize `random` and `draws`."""
        super().__post_init__()
        if self.model.is_mixture:
            raise ChoiceError(
                "Mixed cannot wrap another mixture. Write LatentClass(Mixed(model, ...), ...)."
            )
        object.__setattr__(self, "random", _parse_distributions("random", self.random))
        if self.intra is not None:
            object.__setattr__(self, "intra", _parse_distributions("intra", self.intra))
        if self.intra_draws is not None:
            require_count("intra_draws", self.intra_draws, minimum=2)
            if self.intra is None or self.intra_draws > task_variation.MAX_NODE_COUNT:
                raise ChoiceError(
                    f"`intra_draws` needs `intra`; its limit is {task_variation.MAX_NODE_COUNT:,}."
                )
        if not isinstance(self.correlated, bool | list | tuple):
            raise ChoiceError("`correlated` must be True, False or a list of random coefficients.")
        require_option("method", self.method, ("adaptive", *draw_sets.GENERATORS))
        if self.starts is not None:
            require_start_count(self.starts)
        require_count("draw_seed", self.draw_seed, minimum=0)
        if isinstance(self.draws, np.ndarray | list):
            object.__setattr__(self, "draws", draw_sets.convert_user_draws(self.draws))
            if self.method not in ("adaptive", "sobol") or self.draw_seed:
                raise ChoiceError("With an array of `draws`, omit `method` and `draw_seed`.")
            object.__setattr__(self, "method", "sobol")
        elif self.draws is None:
            if self.method != "adaptive":
                object.__setattr__(self, "draws", draw_sets.DEFAULT_DRAWS)
        else:
            require_count("draws", self.draws, minimum=2)
            if self.draws > MAX_DRAWS:
                raise ChoiceError(f"The limit on `draws` is {MAX_DRAWS:,}. Use fewer.")

    @property
    def title(self) -> str:
        """The model's name in summaries."""
        return f"Mixed {self.model.title}"

    @property
    def wtp_price(self) -> str | None:
        """The `wtp` argument."""
        return self.wtp

    @property
    def start_count(self) -> int:
        """The `starts` argument, or its default."""
        return self.starts or (
            DEFAULT_STARTS if self.method == "adaptive" and not self.intra else 1
        )

    def get_random_distributions(self, state: State | None) -> Mapping[str, str] | None:
        """Return the distributions by parameter if fitted, and otherwise `random`."""
        declared = self.random if isinstance(self.random, Mapping) else {}
        return (state or {}).get("random") or declared

    def build_bound_model(
        self, data: Dataset, state: State, *, padded: bool, relative: bool = True
    ) -> BoundModel:
        """Bind the wrapped model, group it by person, and add the draws."""
        base = self.bind_base(data, state, relative=relative)
        panel = group_by_person(base)
        base_parameters = base.problem.parameters
        population = self.build_population(base, state)
        parameters = mixed_parameters.build_parameters(base_parameters, population)
        positions = tuple(x.position for x in base_parameters)
        tasks = PanelKernel.from_bound_models(base, panel)
        panel_with_draws, draw_count = self._add_draws(panel, population, state)
        intra = None
        if isinstance(self.intra, Mapping):
            names = state.setdefault(
                "intra", mixed_parameters.expand_terms(base_parameters, self.intra, "intra")
            )
            intra = task_variation.build_variation(
                base_parameters, population, names, self.intra_draws
            )
            parameters = task_variation.add_spreads(parameters, intra)
            panel_with_draws = panel_with_draws.with_arrays({}, intra.build_rule())
        family = MixedFamily(tasks, population, positions, draw_count, intra)
        spread_indices = tuple(x.position for x in parameters if x.role == "spread")
        problem = replace(
            panel_with_draws.problem,
            kernel=Kernel(family, auxiliary_count=len(parameters)),
            parameters=parameters,
            starts=StartPolicy(
                generate=partial(self._generate_starts, base, panel, population),
                presolve=Presolve(spread_indices, NAN_DRAWS_MESSAGE),
            ),
        )
        hints = {**mixed_report.build_hints(parameters, population), **base.identification_hints}
        return replace(panel, problem=problem, state=state, identification_hints=hints)

    def build_population(self, base: BoundModel, state: State) -> Population:
        """Return the distribution over people of the parameters of `base`."""
        assert isinstance(self.random, Mapping)
        # The stored order keeps each coefficient on the same dimension of the draws in new data.
        random = state.setdefault(
            "random", mixed_parameters.expand_terms(base.problem.parameters, self.random)
        )
        return mixed_parameters.build_population(base.problem, random, self.correlated, self.wtp)

    def _add_draws(
        self, panel: BoundModel, population: Population, state: State
    ) -> tuple[BoundModel, int]:
        """Return `panel` with the arrays of its draws, and how many are evaluated together."""
        from scipy.special import ndtri

        if self.method != "adaptive":
            pool, set_indices = self._build_draw_pool(panel, population, state)
            return panel.with_arrays({DRAW_SET: set_indices}, {DRAWS: pool}), pool.shape[-1]
        assert not isinstance(self.draws, np.ndarray)
        distributions = population.distributions
        count = draw_sets.PREDICTION_DRAWS
        uniform = draw_sets.generate_sobol(1, len(distributions), count, self.draw_seed)[0]
        noise = [x.compute_quantile(u, ndtri) for x, u in zip(distributions, uniform, strict=True)]
        arrays = build_node_arrays(panel, self.draw_seed)
        arrays[DRAW_SET] = np.zeros(panel.problem.unit_count, dtype=np.intp)
        constants = build_node_constants(len(noise), self.draws, prefers_lattice=bool(self.intra))
        constants[DRAWS] = np.stack(noise)[None]
        return panel.with_arrays(arrays, constants), CHUNK_SIZE

    def _build_draw_pool(
        self, panel: BoundModel, population: Population, state: State
    ) -> tuple[Floats, Ints]:
        """Return the noise (sets, random, draws), and each person's set index."""
        from scipy.special import ndtr, ndtri

        ids = get_person_ids(panel)
        distributions = population.distributions
        dimension = len(distributions)
        if isinstance(self.draws, np.ndarray):
            normal = draw_sets.reshape_user_draws(self.draws, dimension)
            if "draws" not in state:
                if self.draws.ndim == 3 and len(normal) != len(ids):
                    raise ChoiceError(
                        f"`draws` is for {len(normal):,} people, and the data has {len(ids):,}. "
                        "Give (people, draws, coefficients), with people as they first appear."
                    )
                state["draws"] = draw_sets.assign_draw_sets(ids, len(normal), keep_order=True)
            noise = [
                z if x.noise == "normal" else x.compute_quantile(ndtr(z), ndtri)
                for x, z in zip(distributions, normal.swapaxes(0, 1), strict=True)
            ]
        else:
            assert self.draws is not None
            if "draws" not in state:
                # With one set, a frequency equals a repeated task, and row order has no effect.
                is_shared = panel.data.sample.person is None and self.method == "sobol"
                set_count = (
                    1 if is_shared else draw_sets.choose_set_count(len(ids), dimension, self.draws)
                )
                state["draws"] = draw_sets.assign_draw_sets(ids, set_count, keep_order=False)
            set_count = draw_sets.choose_set_count(state["draws"]["sets"], dimension, self.draws)
            generate = draw_sets.GENERATORS[self.method]
            uniform = generate(set_count, dimension, self.draws, self.draw_seed)
            noise = [x.compute_quantile(uniform[:, k], ndtri) for k, x in enumerate(distributions)]
        return np.stack(noise, axis=1), draw_sets.get_draw_set_indices(ids, state["draws"])

    def _generate_starts(
        self,
        base: BoundModel,
        panel: BoundModel,
        population: Population,
        objective: BatchedObjective,
        seed: int,
    ) -> Floats:
        """Return starts (R, starts, K). The first has the base model's estimates as locations."""
        problem = objective.problem
        estimates = fit_base_model(base, panel, objective, seed)
        locations = mixed_parameters.compute_start_locations(estimates, base.problem, population)
        values = problem.expand_to_parameters(np.tile(problem.start, (len(objective), 1)))
        values[:, : population.base_size] = locations
        varied = mixed_parameters.vary_starts(values, population, self.start_count, seed)
        starts = varied[..., problem.positions]
        starts[:, 0] = np.where(self.get_user_start_mask(problem), problem.start, starts[:, 0])
        return starts

    def finalize_fit(
        self, estimate: Estimate, bound_model: BoundModel, objective: BatchedObjective
    ) -> FitAdditions:
        """Add the distributions, each person's coefficients and the simulation error."""
        additions = super().finalize_fit(estimate, bound_model, objective)
        if (intra := cast(MixedFamily, bound_model.problem.kernel.family).intra) is not None:
            error = task_variation.check_rule(intra, objective, estimate.point)
            additions |= FitAdditions(facts={"intra_error": error})
        return additions | mixed_report.build_mixed_results(estimate, bound_model, objective)

    def list_summary_notes(self, estimate: Estimate) -> list[str]:
        """Describe the draws, the simulation error and the units."""
        if isinstance(self.draws, np.ndarray):
            notes = ["Simulated with user-supplied draws."]
        elif self.draws is None:
            notes = list(simulation_error.describe_draw_counts(estimate))
        else:
            notes = [f"Simulated with {self.draws:,} {self.method} draws a person."]
        notes += [*simulation_error.describe_simulation_error(estimate), describe_panel(estimate)]
        if (error := estimate.facts.get("intra_error")) is not None:
            notes.append(
                f"The integrals over `intra` add an error of {error:.2g} to the log-likelihood. "
                "The distributions and each person's coefficients leave that variation out."
            )
        if self.wtp is not None:
            notes.append(f"The utility's other coefficients are in units of {self.wtp!r}.")
        return notes


def _parse_distributions(keyword: str, value: object) -> Mapping[str, str]:
    """Return the distributions by name. A list makes its entries normal."""
    if isinstance(value, list | tuple) and {type(x) for x in value} == {str}:
        return dict.fromkeys(value, "normal")
    if not isinstance(value, Mapping) or not value:
        raise ChoiceError(f'`{keyword}` must give distributions by name: {{"price": "normal"}}.')
    for name, distribution in value.items():
        require_option(f"{keyword}[{name!r}]", distribution, DISTRIBUTIONS)
    return value
