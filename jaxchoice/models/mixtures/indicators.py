"""The measurement equations of a hybrid model: indicators' data, parameters and distributions."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxchoice.arrays import Floats
from jaxchoice.core.array_keys import CHOSEN
from jaxchoice.core.problem import Parameter
from jaxchoice.data.dataset import Dataset
from jaxchoice.data.validation import Fault
from jaxchoice.errors import ChoiceError, format_count, format_list
from jaxchoice.io.columns import Labels
from jaxchoice.io.value_labels import require_no_nonresponse
from jaxchoice.models.distributions import Logistic, Normal, SymmetricDistribution
from jaxchoice.models.regression.ordered import OrderedFamily

ERROR_DISTRIBUTIONS: Mapping[str, SymmetricDistribution] = {
    "linear": Normal(),
    "ordered_logit": Logistic(),
    "ordered_probit": Normal(),
}
"""By the kind of an indicator."""
MAX_LEVELS = 20
START_CORRELATION = 0.6
"""The correlation between an indicator and its latent variable at the starting values."""


@dataclass(frozen=True)
class Measurement:
    """One indicator, whose parameters are the loading and then the cuts or the moments."""

    kind: str
    level_count: int
    """0 for a linear indicator, whose moments are its intercept and its sigma."""

    @property
    def size(self) -> int:
        """The number of parameters."""
        return self.level_count or 3

    def compute_loglik(self, params: Array, latent: Array, answer: Array) -> Array:
        """Return the log-likelihood (draws,) of one `answer`: a number, or a level's index."""
        distribution = ERROR_DISTRIBUTIONS[self.kind]
        predictor = params[0] * latent
        if not self.level_count:
            residuals = (answer - params[1] - predictor) / params[2]
            return distribution.log_density(residuals) - jnp.log(params[2])
        block = {CHOSEN: (jnp.arange(self.level_count) == answer)[:, None]}
        family = OrderedFamily(distribution, self.level_count)
        return family.loglik(predictor[None], params[1:], block)

    def draw_answer(self, params: Array, latent: Array, key: Array) -> Array:
        """Draw one answer, coded as `compute_loglik` reads it."""
        noise = ERROR_DISTRIBUTIONS[self.kind].draw_samples(key, ())
        if not self.level_count:
            return params[1] + params[0] * latent + params[2] * noise
        return (params[0] * latent + noise > params[1:]).sum().astype(latent.dtype)


class Indicator(NamedTuple):
    """The answers to one question."""

    name: str
    latent_index: int
    measurement: Measurement
    answers: Floats
    """(tasks,): the number or the level's index of the task's person; NaN if it is missing."""


def read_answers(data: Dataset, name: str) -> Floats:
    """Return the value (tasks,) of each task's person, who need give it on only one row."""
    values = data.get_values(name)
    if isinstance(values, Labels):
        require_no_nonresponse(name, values)
    numbers = data.get_numbers(name).astype(float)
    if numbers.ndim == 2:
        numbers = np.where(data.cell_mask, numbers, np.nan)
    extremes = [x.reduce(np.atleast_2d(numbers), axis=0) for x in (np.fmin, np.fmax)]
    if (person := data.sample.person) is not None:
        extremes = [
            pd.Series(x).groupby(person.codes).transform(reduction).to_numpy()
            for x, reduction in zip(extremes, ("min", "max"), strict=True)
        ]
    lowest, highest = extremes
    data.screen_faults(
        [
            Fault(lowest < highest, f"{name!r} varies within a person", "Give one answer each"),
            Fault(np.isinf(lowest), f"{name!r} is infinite", "Leave a missing answer blank"),
        ]
    )
    return np.asarray(lowest)


def learn_levels(name: str, answers: Floats) -> list[float]:
    """Return the distinct answers to an ordered indicator, from the lowest."""
    levels: list[float] = np.unique(answers[~np.isnan(answers)]).tolist()
    if not 2 <= len(levels) <= MAX_LEVELS:
        raise ChoiceError(
            f"The indicator {name!r} has {format_count(len(levels), 'level')} in the data, and an "
            f"ordered one has 2 to {MAX_LEVELS}. Check the column, or declare it 'linear'."
        )
    return levels


def encode_levels(name: str, answers: Floats, levels: list[float]) -> Floats:
    """Replace each answer by its index in `levels`."""
    indices = pd.Index(levels).get_indexer(pd.Index(answers))
    if unknown := np.unique(answers[(indices < 0) & ~np.isnan(answers)]).tolist():
        raise ChoiceError(
            f"The indicator {name!r} has the answer {format_list(unknown)}, and the fit knows "
            f"{format_list(levels, 12)}. Leave a missing answer blank."
        )
    return np.where(indices < 0, np.nan, indices)


def standardize_answers(answers: Floats) -> tuple[Floats, float, float]:
    """Return the z-scores, with 0 for a missing answer, and the mean and the standard deviation."""
    present = answers[~np.isnan(answers)]
    mean = float(present.mean()) if present.size else 0.0
    deviation = (float(present.std()) if present.size else 0.0) or 1.0
    return np.nan_to_num((answers - mean) / deviation), mean, deviation


def compute_principal_component(indicators: list[Indicator]) -> tuple[Floats, Floats]:
    """Return a proxy (tasks,) of a latent variable, and its indicators' signs; the first is +1."""
    scores = np.array([standardize_answers(x.answers)[0] for x in indicators])
    direction = np.linalg.eigh(scores @ scores.T)[1][:, -1]
    direction = direction * (-1.0 if direction[0] < 0 else 1.0)
    return standardize_answers(direction @ scores)[0], np.where(direction < 0, -1.0, 1.0)


def build_parameters(indicator: Indicator, sign: float, *, is_first: bool) -> list[Parameter]:
    """Return the parameters of `indicator`, started at its marginal distribution."""
    name, _, measurement, answers = indicator
    residual_share = np.sqrt(1 - START_CORRELATION**2)
    _, mean, deviation = standardize_answers(answers)
    if measurement.level_count:
        distribution = ERROR_DISTRIBUTIONS[measurement.kind]
        deviation = distribution.compute_quantile(0.84) / residual_share
        counts = (answers[:, None] == np.arange(measurement.level_count)).sum(axis=0) + 0.5
        shares = counts.cumsum()[:-1] / counts.sum()
        others = [
            Parameter(
                f"cut{index}:{name}",
                start=distribution.compute_quantile(share) / residual_share,
                groups=(f"cuts:{name}",),
                role="cut_point",
            )
            for index, share in enumerate(shares.tolist(), 1)
        ]
    else:
        others = [
            Parameter(f"intercept:{name}", start=mean, scale=1 / deviation, groups=("intercept",)),
            Parameter(
                f"sigma:{name}",
                start=residual_share * deviation,
                scale=1 / deviation,
                lower=0.0,
                null_value=None,
            ),
        ]
    loading = Parameter(
        f"loading:{name}",
        start=sign * START_CORRELATION * deviation,
        scale=3 / deviation,
        lower=0.0 if is_first else -np.inf,
        groups=("loading",),
    )
    return [loading, *others]


@dataclass(frozen=True)
class MeasurementModel:
    """All indicators, whose parameters are consecutive."""

    measurements: tuple[Measurement, ...]
    latent_indices: tuple[int, ...]

    @property
    def offsets(self) -> list[int]:
        """The index of each indicator's first parameter, and then the number of parameters."""
        return [0, *np.cumsum([x.size for x in self.measurements]).tolist()]

    def compute_loglik(self, params: Array, latents: Array, answers: Array, mask: Array) -> Array:
        """Return one person's log-likelihood (draws,) of `answers` (I,), at (L, draws)."""
        total = jnp.zeros_like(latents[0])
        # Indicators with one distribution share their compiled code.
        for measurement in dict.fromkeys(self.measurements):
            indices = np.flatnonzero([x == measurement for x in self.measurements])
            values = params[np.array(self.offsets)[indices, None] + np.arange(measurement.size)]
            selected = latents[np.array(self.latent_indices)[indices]]
            logliks = jax.vmap(measurement.compute_loglik)(values, selected, answers[indices])
            total += mask[indices].astype(total.dtype) @ logliks
        return total

    def draw_answers(self, params: Array, latents: Array, key: Array) -> Array:
        """Draw one person's answers (I,) at `latents` (L,)."""
        keys = jax.random.split(key, len(self.measurements))
        entries = zip(self.measurements, self.latent_indices, self.offsets, keys, strict=False)
        return jnp.stack(
            [
                x.draw_answer(params[offset : offset + x.size], latents[index], answer_key)
                for x, index, offset, answer_key in entries
            ]
        )
