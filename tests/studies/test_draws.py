"""Replication r depends only on the seed and r, on the host and in compiled programs alike."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from jaxchoice.backend.devices import Devices, select_devices
from jaxchoice.data.sample import Clusters
from jaxchoice.studies import batch_counts, generators, resampling

COUNTER = {"generator": "splitmix64"}


def build_clusters(count, *, is_complex=False):
    if not is_complex:
        return Clusters(np.arange(count), np.ones(count), np.ones(count), np.zeros(count, int))
    rng = np.random.default_rng(0)
    of_task = rng.permutation(np.arange(2 * count) % count)
    copies = np.append(rng.integers(1, 3, count - 1), 1).astype(float)
    strata = np.append(rng.integers(3, size=count - 1), 3)
    return Clusters(of_task, rng.integers(1, 3, 2 * count).astype(float), copies, strata)


SIMPLE = build_clusters(12)
COMPLEX = build_clusters(12, is_complex=True)
PEOPLE = replace(SIMPLE, stratum=np.arange(12) % 3)
SCHEMES = {
    "resample": resampling.Resample(SIMPLE, 5, False),
    "strata": resampling.Resample(COMPLEX, 5, True, "centre"),
    "bayesian": resampling.Bayesian(SIMPLE, 5),
    "split": resampling.Split(SIMPLE, 5, 0.25),
    "stratified split": resampling.Split(COMPLEX, 5, 0.25),
    "within": resampling.SplitWithin(PEOPLE, 5, 0.25, False),
    "folds": resampling.Folds(COMPLEX, 5, 3),
}
RELEASED_COUNTS = {
    "resample": [0, 0, 3, 1, 1, 1, 2, 0],
    "strata": [0, 0, 2.5, 0, 0, 2.222222, 0, 1.25],
    "bayesian": [0.112728, 0.934128, 0.493167, 0.909176, 1.653392, 2.073392, 0.873838, 0.936938],
    "split": [1, 0, 0, 1, 1, 1, 1, 1],
    "stratified split": [1, 0, 0, 1, 1, 1, 1, 1],
    "within": [1, 1, 0, 1, 0, 1, 1, 1],
    "folds": [1, 1, 1, 0, 0, 0, 1, 0],
}
"""The first eight copies' counts in replication 4, from version 0.2.0."""


def test_hash_matches_the_reference_implementation():
    # The first outputs of Vigna's splitmix64.c from the state 1234567.
    words = generators.compute_splitmix(np.array([1234567], "u8"), np.arange(3, dtype="u8"))
    assert words.tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]


@pytest.mark.parametrize("name", SCHEMES)
def test_scheme_without_a_generator_keeps_its_released_counts(name):
    actual = SCHEMES[name].draw_copy_counts(4)[:8]
    np.testing.assert_allclose(actual, RELEASED_COUNTS[name], atol=1e-6)


@pytest.mark.parametrize("name", SCHEMES)
def test_device_draws_equal_host_draws(name, monkeypatch):
    scheme = replace(SCHEMES[name], **COUNTER)
    monkeypatch.setattr(Devices, "platform", "gpu")
    counts = batch_counts.draw_batch_counts(scheme, range(7, 11), 4, select_devices(None))
    expected = zip(*map(scheme.compute_counts, range(7, 11)), strict=True)
    assert not isinstance(counts[0], np.ndarray)
    for actual_rows, expected_rows in zip(counts, expected, strict=False):
        np.testing.assert_array_equal(actual_rows, np.stack(expected_rows), strict=True)


def test_large_resample_is_multinomial_and_independent_of_its_batch():
    scheme = resampling.Resample(build_clusters(70_001), 2**70, False, **COUNTER)
    counts = np.asarray(
        batch_counts.draw_batch_counts(scheme, range(3, 7), 4, select_devices(None))[0]
    )
    np.testing.assert_array_equal(counts[2], scheme.compute_counts(5)[0])
    assert np.all(counts.sum(axis=1) == 70_001)
    expected = np.append(stats.poisson.pmf(range(6), 1), stats.poisson.sf(5, 1)) * counts.size
    assert stats.chisquare(np.bincount(counts.ravel().clip(max=6)), expected).pvalue > 1e-3
    assert abs(np.corrcoef([*counts, np.roll(counts[0], 1)]) - np.eye(5)).max() < 0.015


@pytest.mark.parametrize(
    ("scheme", "outcome_count"),
    [
        (resampling.Split(build_clusters(5), 1, 0.4, **COUNTER), 10),
        (resampling.SplitWithin(build_clusters(5), 1, 0.4, False, **COUNTER), 10),
        (resampling.Folds(build_clusters(4), 1, 2, **COUNTER), 6),
    ],
)
def test_every_split_is_equally_likely(scheme, outcome_count):
    counts = [scheme.draw_copy_counts(replication) for replication in range(0, 2000, 2)]
    frequencies = np.unique(counts, axis=0, return_counts=True)[1]
    assert len(frequencies) == outcome_count
    assert stats.chisquare(frequencies).pvalue > 1e-3


def test_bayesian_weights_are_exponential():
    weights = resampling.Bayesian(build_clusters(5000), 0, **COUNTER).draw_copy_counts(0)
    assert stats.kstest(weights, "expon").pvalue > 1e-3
