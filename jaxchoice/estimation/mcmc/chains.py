"""Initializing, tuning and running the Markov chains of a hierarchy."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np

from jaxchoice.arrays import Floats
from jaxchoice.errors import ChoiceError
from jaxchoice.estimation.mcmc.gibbs import ChainState, SweepNoise, run_sweeps
from jaxchoice.estimation.mcmc.preconditioning import build_preconditioners, compute_precisions
from jaxchoice.estimation.mcmc.priors import Prior, pack_point
from jaxchoice.models.mixtures.person_likelihood import PersonLikelihood
from jaxchoice.report.progress import track_progress
from jaxchoice.threads import map_in_threads

SWEEPS_PER_RUN = 25
"""A run is one call of the compiled sampler."""
RUNS_PER_REPORT = 10
MAX_PRECISION_HISTORY = 6
"""The maximum number of precision estimates that a preconditioner averages."""


@dataclass(frozen=True, eq=False)
class PosteriorDraws:
    """The samples of all chains, and the posterior moments of each person."""

    points: Floats
    """(chains, samples, size)"""
    logliks: Floats
    """(chains, samples), conditional on each person's coefficients."""
    coefficient_mean: Floats
    coefficient_sd: Floats
    latent_mean: Floats
    """(people, random) each."""
    latent_covariance: Floats
    """(people, random, random)"""


class Chain:
    """One Markov chain, with its random generator and its recorded samples.

    `start` and `scales` give each base parameter's latent value and a typical change in it.
    """

    def __init__(
        self,
        likelihood: PersonLikelihood,
        prior: Prior,
        start: Floats,
        scales: Floats,
        seed: Sequence[int],
    ) -> None:
        self.likelihood = likelihood
        self.hierarchy = likelihood.hierarchy
        self.prior = prior
        self.scales = scales
        self.rng = np.random.default_rng(seed)
        self.state = self._initialize_state(start)
        self.precision_history: list[tuple[Floats, Floats]] = []
        self.preconditioners: tuple[Floats, ...] = ()
        self.points: list[Floats] = []
        self.logliks: list[Floats] = []
        self.moment_sums: list[Floats] = []

    def _initialize_state(self, start: Floats) -> ChainState:
        """Draw a state that is overdispersed around `start`, as R-hat requires."""
        covariate_count, person_count = self.likelihood.covariates.shape
        draw_normal = self.rng.standard_normal
        random_indices = list(self.hierarchy.random_indices)
        # A common parameter is often a power or a scale, which degenerates far from its estimate.
        deviations = self.scales * np.where(np.isin(range(len(start)), random_indices), 0.5, 0.1)
        for dispersion in (1.0, 0.2, 0.0):
            values = start + dispersion * deviations * draw_normal(len(start))
            log_ratios = dispersion * (0.5 + draw_normal(len(random_indices)) / 2)
            spreads = self.scales[random_indices] * np.exp(log_ratios)
            noise = draw_normal((len(random_indices), person_count))
            latent = values[random_indices, None] + dispersion * spreads[:, None] * noise
            common = values[list(self.hierarchy.common_indices)]
            evaluation = self.likelihood.evaluate(latent, common)
            if all(np.isfinite(x).all() for x in evaluation):
                effects = np.outer(np.arange(covariate_count) == 0, values[random_indices])
                point = pack_point(effects, np.diag(spreads), common)
                step_sizes = (np.full(person_count, 0.5), np.full(1, 0.5))
                return ChainState(point, latent, evaluation, step_sizes)
        raise ChoiceError("The likelihood is not a number at the start. Give other `start` values.")

    def execute_runs(self, runs: range, warmup_run_count: int, sample_count: int) -> None:
        """Advance the chain. Warm-up runs tune the steps and are not recorded."""
        for run in runs:
            if run <= 0.8 * warmup_run_count and (run < 8 or run % 2 == 0):
                self._update_preconditioners(run)
            rate = np.float64(0.0 if run >= warmup_run_count else 0.3 / (1 + run) ** 0.5)
            state, record = self.likelihood.call_compiled(
                run_sweeps, self.prior, self.preconditioners, rate, self.state, self._draw_noise()
            )
            self.state = jax.tree.map(np.asarray, state)
            if run >= warmup_run_count:
                remaining_count = sample_count - SWEEPS_PER_RUN * (run - warmup_run_count)
                self._record_samples(*(np.asarray(x)[:remaining_count] for x in record))

    def _record_samples(self, points: Floats, latent: Floats, logliks: Floats) -> None:
        """Store a run's points, and accumulate the moments of `latent` (sweeps, random, people)."""
        self.points.append(points)
        self.logliks.append(logliks)
        random_indices = self.hierarchy.random_indices
        coefficients = self.hierarchy.apply_links(latent.swapaxes(0, 1), random_indices)
        by_person = np.ascontiguousarray(latent.T)
        sums = [
            coefficients.sum(axis=1).T,
            (coefficients**2).sum(axis=1).T,
            by_person.sum(axis=2),
            by_person @ by_person.mT,
        ]
        self.moment_sums = list(map(np.add, self.moment_sums, sums)) if self.moment_sums else sums

    def _draw_noise(self) -> SweepNoise:
        """Draw the random numbers of one run, with the sweep on the first axis."""
        rng = self.rng
        size, person_count = self.state.latent.shape
        people, point = (
            (
                rng.standard_normal((SWEEPS_PER_RUN, *shape)),
                -rng.standard_exponential((SWEEPS_PER_RUN, shape[1])),
            )
            for shape in ((size, person_count), (len(self.state.point), 1))
        )
        degrees = self.prior.df + person_count - np.arange(size)[::-1]
        diagonal = np.sqrt(rng.chisquare(degrees, (SWEEPS_PER_RUN, 1, size))) * np.eye(size)
        bartlett = np.tril(rng.standard_normal((SWEEPS_PER_RUN, size, size)), -1) + diagonal
        effects = rng.standard_normal((SWEEPS_PER_RUN, size * self.hierarchy.covariate_count))
        jitter = 1 - 0.9 * rng.random(SWEEPS_PER_RUN) ** 2
        return SweepNoise(people, point, effects, bartlett, jitter)

    def _update_preconditioners(self, run: int) -> None:
        """Precondition both Langevin steps by the mean of the latest precision estimates."""
        latest = compute_precisions(self.likelihood, self.prior, self.scales, self.state)
        # Early estimates are dropped, since the curvature at the start can be far too large.
        history_length = min(1 + run // 3, MAX_PRECISION_HISTORY)
        self.precision_history = [*self.precision_history, latest][-history_length:]
        self.preconditioners = build_preconditioners(self.precision_history)


def run_chains(chains: Sequence[Chain], warmup_count: int, sample_count: int) -> PosteriorDraws:
    """Run the chains in threads. Each has its own generator, so the result is deterministic."""
    warmup_run_count = -(-warmup_count // SWEEPS_PER_RUN)
    runs = range(warmup_run_count + -(-sample_count // SWEEPS_PER_RUN))
    execute = partial(
        Chain.execute_runs, warmup_run_count=warmup_run_count, sample_count=sample_count
    )
    execute(chains[0], runs[:1])  # This compiles the sampler once, before the threads start.
    with track_progress("Sampling", len(runs) * SWEEPS_PER_RUN) as report:
        for first in runs[::RUNS_PER_REPORT]:
            segment = runs[first : first + RUNS_PER_REPORT]
            jobs = [(x, segment[1:] if x is chains[0] and not first else segment) for x in chains]
            list(map_in_threads(lambda job: execute(*job), jobs, parallel=True))
            report(segment.stop * SWEEPS_PER_RUN)
    sums = zip(*(chain.moment_sums for chain in chains), strict=True)
    mean, square, latent_mean, latent_product = (np.mean(x, axis=0) / sample_count for x in sums)
    return PosteriorDraws(
        points=np.stack([np.concatenate(chain.points) for chain in chains]),
        logliks=np.stack([np.concatenate(chain.logliks) for chain in chains]),
        coefficient_mean=mean,
        coefficient_sd=np.sqrt((square - mean**2).clip(0)),
        latent_mean=latent_mean,
        latent_covariance=latent_product - latent_mean[:, None] * latent_mean[..., None],
    )
