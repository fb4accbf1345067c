"""Seeds of simulation draws that depend on a unit's values, and never on its position."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from jaxchoice.arrays import AnyArray


def hash_units(arrays: Iterable[AnyArray | Sequence[AnyArray]], seed: int) -> AnyArray:
    """Return a 32-bit hash (units,) of `seed` and each unit's values in `arrays` (..., units)."""
    hashes = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    for values in arrays:
        for column in [values] if isinstance(values, np.ndarray) else values:
            for row in column.reshape(-1, column.shape[-1]):
                # Float32 ignores rounding errors, and adding 0 turns −0.0 into 0.0.
                with np.errstate(over="ignore"):
                    keys = row if row.dtype == object else row.astype(np.float32) + np.float32(0)
                hashes = pd.util.hash_array(hashes) ^ pd.util.hash_array(keys)
    return np.asarray(pd.util.hash_array(hashes), np.uint32)
