"""The random numbers of resampling schemes: a function of a seed, a replication and a stream.

`SplitMixStream` is counter-based and uses only integer arithmetic, so NumPy and JAX compute the
same draws on any device. `PcgStream` reproduces the draws of results stored up to version 0.2.0.
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxchoice.arrays import AnyArray

Values: TypeAlias = Any
"""A NumPy array, or a JAX array in a compiled program."""

GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
MIX_MULTIPLIERS = (np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB))
LOW_WORD_MASK = np.uint64(2**32 - 1)
DRAW_CHUNK_SIZE = 65_536
"""The values that NumPy draws at a time, few enough for the CPU cache and for uint16 indices."""


def count_occurrences(indices: Values, length: int, weights: Values | None = None) -> Values:
    """Return (length,): how often each index occurs in `indices`, or the sum of its `weights`."""
    if not isinstance(indices, jax.Array):
        return np.bincount(indices, weights, length)
    totals = jnp.zeros(length, jnp.int32 if weights is None else float)
    increments = 1 if weights is None else weights.astype(float)
    return totals.at[indices].add(increments, mode="promise_in_bounds", wrap_negative_indices=False)


def compute_splitmix(key: Values, counters: Values) -> Values:
    """Return the outputs at `counters` of SplitMix64 (Steele, Lea and Flood 2014) from `key`."""
    state = counters * GOLDEN_GAMMA + (key + GOLDEN_GAMMA)
    for shift, multiplier in zip((30, 27), MIX_MULTIPLIERS, strict=True):
        state ^= state >> shift
        state *= multiplier
    state ^= state >> 31
    return state


@dataclass(eq=False)
class SplitMixStream:
    """Each call derives a new key, and value i of that call is a hash of the key and i."""

    key: Values
    """(1,) uint64."""
    call_count: int = 0

    @classmethod
    def create(cls, seed_key: Values, replication: Values, stream: int = 0) -> "SplitMixStream":
        """Return the stream of one replication, from the `seed_key` of `derive_seed_key`."""
        counter = seed_key.__array_namespace__().full(1, replication, dtype=np.uint64)
        return cls(compute_splitmix(compute_splitmix(seed_key, counter), np.full(1, stream, "u8")))

    @property
    def namespace(self) -> Any:
        """NumPy, or `jax.numpy` in a compiled program."""
        return self.key.__array_namespace__()

    def draw_words(self, size: int) -> Values:
        """Return `size` distinct random 64-bit words."""
        key = compute_splitmix(self.key, np.full(1, self.call_count, np.uint64))
        self.call_count += 1
        counters = self.namespace.arange(size, dtype=np.uint64)
        if self.namespace is not np or size <= DRAW_CHUNK_SIZE:
            return compute_splitmix(key, counters)
        for chunk in np.array_split(counters, 4 * size // DRAW_CHUNK_SIZE):
            chunk[:] = compute_splitmix(key, chunk)
        return counters

    def draw_integers(self, limits: Values, size: int) -> Values:
        """Return `size` integers below `limits` < 2³¹: the high word of a 128-bit product."""
        words = self.draw_words(size)
        limits = self.namespace.asarray(limits, dtype=np.uint64)
        carries = ((words & LOW_WORD_MASK) * limits) >> 32
        return (((words >> 32) * limits + carries) >> 32).astype(np.int32)

    def draw_multinomial(self, size: int) -> Values:
        """Return how often each of `size` indices occurs in that many uniform draws."""
        # One byte per task keeps a batch small. A count above 255 has probability below 1e-490.
        return count_occurrences(self.draw_integers(size, size), size).astype(np.uint8)

    def draw_dirichlet(self, size: int) -> Values:
        """Return `size` exponentials over their mean. Rounding to float32 hides a device's own."""
        uniforms = ((self.draw_words(size) >> 12).astype(np.int64) + 0.5) * 2.0**-52
        logarithms = self.namespace.log(uniforms)
        return (logarithms / logarithms.mean()).astype(np.float32)

    def draw_permutation(self, size: int) -> Values:
        """Return a permutation of range(`size`), by sorting words whose low bits are indices."""
        bit_count = size.bit_length()
        indices = self.namespace.arange(size, dtype=np.uint64)
        words = (self.draw_words(size) >> bit_count << bit_count) | indices
        return (self.namespace.sort(words) & np.uint64(2**bit_count - 1)).astype(np.int64)

    def draw_complement(self, size: int, excluded_count: int) -> Values:
        """Return (size,) uint8: 0 at `excluded_count` random indices, and 1 elsewhere."""
        words = self.draw_words(size)
        ordered = np.partition(words, excluded_count) if self.namespace is np else words.sort()
        return (words >= ordered[excluded_count]).astype(np.uint8)


def derive_seed_key(seed: int) -> AnyArray:
    """Return the key (1,) of a non-negative `seed` of any size."""
    return np.random.SeedSequence(seed).generate_state(1, np.uint64)


@dataclass(frozen=True, eq=False)
class PcgStream:
    """The methods of `SplitMixStream` on NumPy's sequential generator, which needs the host."""

    rng: np.random.Generator
    namespace = np

    @classmethod
    def create(cls, seed: int, replication: int, stream: int = 0) -> "PcgStream":
        """Return the stream of one replication."""
        # As entropy, [2**32, 0] and [0, 1] would be the same seed; as spawn keys they differ.
        seed_sequence = np.random.SeedSequence(seed, spawn_key=(replication, stream))
        return cls(np.random.default_rng(seed_sequence))

    def draw_integers(self, limits: Values, size: int) -> AnyArray:
        """Return `size` integers below `limits`."""
        return np.asarray(self.rng.integers(limits, size=size))

    def draw_multinomial(self, size: int) -> AnyArray:
        """Return how often each of `size` indices occurs in that many uniform draws."""
        counts = np.empty(size, dtype=np.uint8)
        starts = np.arange(0, size, DRAW_CHUNK_SIZE)
        widths = np.minimum(size - starts, DRAW_CHUNK_SIZE)
        draw_counts = self.rng.multinomial(size, widths / size)
        for start, width, draw_count in zip(starts, widths, draw_counts, strict=True):
            indices = self.rng.integers(width, size=draw_count, dtype=np.uint16)
            counts[start : start + width] = np.bincount(indices, minlength=width)
        return counts

    def draw_dirichlet(self, size: int) -> AnyArray:
        """Return `size` exponentials over their mean, in float32."""
        weights = self.rng.standard_exponential(size, dtype=np.float32)
        return (weights / np.float32(weights.mean(dtype=float))).clip(np.float32(1e-20))

    def draw_permutation(self, size: int) -> AnyArray:
        """Return a permutation of range(`size`)."""
        return self.rng.permutation(size)

    def draw_complement(self, size: int, excluded_count: int) -> AnyArray:
        """Return (size,) uint8: 0 at `excluded_count` random indices, and 1 elsewhere."""
        counts = np.ones(size, dtype=np.uint8)
        counts[self.rng.choice(size, excluded_count, replace=False, shuffle=False)] = 0
        return counts


Stream: TypeAlias = SplitMixStream | PcgStream
