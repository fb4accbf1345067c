"""Numbers that a plain conversion to float64 misreads: float32 decimals and 64-bit integers."""

import numpy as np

from jaxchoice.arrays import AnyArray

MAX_EXACT_INTEGER = 2**53
"""From this magnitude on, float64 rounds neighbouring integers to one value."""

_FLOAT32_DIGITS = 7


def restore_decimals(values: AnyArray) -> AnyArray:
    """Return floats as float64, each float32 value replaced by the decimal that it approximates.

    `float32(0.1)` becomes 0.1 instead of 0.10000000149. A float64 array may have been widened from
    float32 by a file reader, so its values are restored too if they are exactly the float32 of a
    decimal with at most 7 significant digits, and are not multiples of 1/16.
    """
    if values.dtype.kind != "f":
        return values
    is_narrow = values.dtype.itemsize < 8
    dtype = values.dtype if is_narrow else np.dtype(np.float32)
    restored = np.array(values, dtype=float, order="C").reshape(-1)
    with np.errstate(all="ignore"):
        scaled = restored if is_narrow else 16 * restored
        pending = np.flatnonzero((restored.astype(dtype) == restored) & (scaled != np.rint(scaled)))
        max_digits = _FLOAT32_DIGITS + 2 * is_narrow
        for digits in range(np.finfo(dtype).precision, max_digits + 1):
            stored = restored[pending]
            scale = 10.0 ** (digits - 1 - np.floor(np.log10(abs(stored))))
            decimals = np.rint(stored * scale) / scale
            matches = decimals.astype(dtype) == stored
            restored[pending[matches]] = decimals[matches]
            pending = pending[~matches]
    return restored.reshape(values.shape)


def exceeds_exact_range(values: AnyArray) -> bool:
    """Return whether a finite value is so large that its float type, or float64, skips integers."""
    if values.dtype.kind == "f":
        limit = 2.0 ** (np.finfo(values.dtype).nmant + 1)
        return bool(np.any(np.isfinite(values) & (abs(values) >= limit)))
    if values.dtype.kind not in "iu" or not values.size:
        return False
    return max(int(values.max()), -int(values.min())) >= MAX_EXACT_INTEGER


def to_python_numbers(values: AnyArray) -> AnyArray:
    """Return an object array whose integral values are Python ints, so that arithmetic is exact."""
    convert = np.frompyfunc(lambda x: int(x) if float(x).is_integer() else x, 1, 1)
    return np.asarray(convert(values), dtype=object)
