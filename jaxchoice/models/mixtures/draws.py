"""The simulation draws of a mixed model: a pool of draw sets, of which each person uses one.

The pool has a size limit, above which people share sets, so memory does not grow with people ×
draws. A person's set depends on their id, never on their position in the table or in a block.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from jaxchoice.arrays import Floats, Ints
from jaxchoice.errors import ChoiceError, format_count
from jaxchoice.io.columns import sort_labels, to_key

MAX_POOL_SIZE = 2**23
"""The maximum number of values in the pool: 64 MB."""
DEFAULT_DRAWS = 1000
"""For the methods that draw from the population."""
PREDICTION_DRAWS = 1024
"""The population's draws with which an adaptive model predicts. All people share them."""
REPLICATE_COUNT = 8
"""A pool has more sets than this, so that simulation error can be measured by rotating them."""
HALTON_SKIP = 100


def generate_sobol(set_count: int, dimension: int, draw_count: int, seed: int) -> Floats:
    """Cut one scrambled sequence at powers of two, so that each set is balanced."""
    from scipy.stats import qmc

    segment_length = 1 << (draw_count - 1).bit_length()
    engine = qmc.Sobol(dimension, rng=seed)
    points: Floats = np.stack(
        [engine.random(segment_length)[:draw_count].T for _ in range(set_count)]
    )
    return points + 2.0**-31  # The center of the point's cell, which is never 0.


def generate_halton(set_count: int, dimension: int, draw_count: int, seed: int) -> Floats:
    """Use Train's unscrambled sequence, as mlogit and xlogit do. A nonzero seed adds an offset."""
    from scipy.stats import qmc

    engine = qmc.Halton(dimension, scramble=False)
    offset = HALTON_SKIP + (np.random.default_rng(seed).integers(100_000) if seed else 0)
    points: Floats = engine.random(offset + set_count * draw_count)[offset:]
    return points.reshape(set_count, draw_count, dimension).swapaxes(1, 2)


def generate_mlhs(set_count: int, dimension: int, draw_count: int, seed: int) -> Floats:
    """Shift and shuffle a uniform grid for each coefficient (Hess, Train and Polak, 2006)."""
    rng = np.random.default_rng(seed)
    shifts = rng.uniform(1e-9, 1 - 1e-9, (set_count, dimension, 1))
    return rng.permuted((np.arange(draw_count) + shifts) / draw_count, axis=-1)


GENERATORS: dict[str, Callable[[int, int, int, int], Floats]] = {
    "sobol": generate_sobol,
    "halton": generate_halton,
    "mlhs": generate_mlhs,
}
"""By `method`. Each returns uniform numbers (sets, coefficients, draws)."""


def choose_set_count(person_count: int, dimension: int, draw_count: int) -> int:
    """Return the number of sets in the pool: one for each person, within the size limit."""
    if (REPLICATE_COUNT + 1) * dimension * draw_count > 8 * MAX_POOL_SIZE:
        raise ChoiceError(
            f"{draw_count:,} draws of {dimension:,} coefficients are too many for one person. "
            "Use fewer `draws`."
        )
    return max(min(person_count, MAX_POOL_SIZE // (dimension * draw_count)), REPLICATE_COUNT + 1)


def convert_user_draws(draws: Any) -> Floats:
    """Return a copy of the user's standard normal draws as floats, or raise if they are invalid."""
    try:
        values = np.array(draws, dtype=float)
    except (TypeError, ValueError):
        values = np.empty(0)
    is_array = values.ndim in (2, 3) and values.size > 0
    if not is_array or not np.isfinite(values).all() or values.min() >= 0:
        raise ChoiceError(
            "An array of `draws` must hold standard normal numbers (not uniform ones), with the "
            "shape (people, draws, coefficients) or (draws, coefficients)."
        )
    return values


def reshape_user_draws(draws: Floats, dimension: int) -> Floats:
    """Return the user's draws as (sets, coefficients, draws)."""
    if draws.shape[-1] != dimension:
        raise ChoiceError(
            f"`draws` has the shape {draws.shape}, and the model has "
            f"{format_count(dimension, 'random coefficient')}. "
            "Give (people, draws, coefficients), or (draws, coefficients) for everyone."
        )
    return draws.reshape(-1, *draws.shape[-2:]).swapaxes(1, 2)


def assign_draw_sets(ids: pd.Index, set_count: int, *, keep_order: bool) -> dict[str, Any]:
    """List the person of each set, by sorted id unless `keep_order`; none if sets are shared."""
    if len(ids) > set_count:
        return {"sets": set_count, "owners": []}
    labels = ids.tolist()
    if not keep_order:
        labels = sorted(labels, key=to_key) if ids.nlevels > 1 else sort_labels(labels)
    return {"sets": set_count, "owners": [to_key(label) for label in labels]}


def get_draw_set_indices(ids: pd.Index, assignment: dict[str, Any]) -> Ints:
    """Return each person's set index. A person without an assigned set gets one by a hash of id."""
    if assignment["sets"] == 1:
        return np.zeros(len(ids), dtype=np.intp)
    keys = np.array([to_key(label) for label in ids], dtype=object)
    assigned = pd.Index(assignment["owners"], dtype=object).get_indexer(keys)
    hashed = pd.util.hash_array(keys) % np.uint64(assignment["sets"])
    return np.asarray(np.where(assigned >= 0, assigned, hashed.astype(np.intp)))
