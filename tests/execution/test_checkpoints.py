"""Studies that are interrupted, find corrupt files, or run out of disk space or memory."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxchoice as jc
from jaxchoice.execution.checkpoints import Checkpoint
from jaxchoice.studies.replications import Refits
from tests.execution.support import MODEL, assert_same_results, run_bootstrap
from tests.support import travel_data, travel_frame


@pytest.fixture
def fitted_replications(monkeypatch):
    """The replications that are fitted, and not read from a checkpoint."""
    indices = []
    call = Refits.__call__

    def record_call(self, replications, capacity):
        indices.extend(replications)
        return call(self, replications, capacity)

    monkeypatch.setattr(Refits, "__call__", record_call)
    return indices


def test_study_resumes_extends_and_shortens(tmp_path, expected, fitted_replications):
    run_bootstrap(checkpoint=tmp_path, replications=16)
    assert_same_results(run_bootstrap(checkpoint=tmp_path), expected)
    short = run_bootstrap(checkpoint=tmp_path, replications=20, batch_size=None)
    assert fitted_replications == list(range(48))
    np.testing.assert_array_equal(short.params, expected.params[:20])


def test_every_study_resumes_from_checkpoint(tmp_path, travel, monkeypatch):
    weights = np.random.default_rng(0).uniform(1, 2, (8, 210))
    truth = MODEL.fit(travel)
    calls = [
        lambda **x: jc.holdout(MODEL, travel, replications=8, **x),
        lambda **x: jc.cross_validate(MODEL, travel, folds=8, **x),
        lambda **x: jc.frontier(MODEL, travel, blends=[0], **x),
        lambda **x: jc.fit_or_hit(MODEL, travel, blends=[0], replications=8, **x),
        lambda **x: jc.replicate(MODEL, travel, weights, **x),
        lambda **x: jc.monte_carlo(MODEL, travel, truth, replications=8, **x),
    ]
    first = [call(checkpoint=tmp_path / str(k)) for k, call in enumerate(calls)]
    monkeypatch.setattr(Checkpoint, "write_batch", lambda *_: pytest.fail("A batch was repeated."))
    for k, call in enumerate(calls):
        assert_same_results(call(checkpoint=tmp_path / str(k)), first[k])
    with pytest.raises(jc.ChoiceError, match="different study"):
        calls[1](checkpoint=tmp_path / "0")


def test_changed_setting_is_refused_by_name(tmp_path):
    run_bootstrap(checkpoint=tmp_path, replications=8)
    frame = travel_frame().astype({"invc": float})
    frame.loc[500, "invc"] += 1e-9
    changes = {
        "data set": {"data": travel_data(frame)},
        "model": {"model": jc.Logit("invt + ttme")},
        r"seed \(0 then, 1 now\)": {"seed": 1},
        "scheme.*": {"scheme": "bayesian"},
    }
    for name, change in changes.items():
        with pytest.raises(jc.ChoiceError, match=f"a different {name}\\. Repeat"):
            run_bootstrap(checkpoint=tmp_path, **change)
    with pytest.raises(jc.ChoiceError, match="different data set"):
        run_bootstrap(checkpoint=tmp_path, data=travel_data(cluster="psize"))
    run_bootstrap(
        checkpoint=tmp_path, data=travel_data(travel_frame().assign(unused=1)), replications=8
    )


def test_corrupt_batches_are_recomputed(tmp_path, expected, fitted_replications):
    run_bootstrap(checkpoint=tmp_path)
    truncated, empty, corrupted, *_ = sorted(tmp_path.glob("*.npz"))
    for path in (truncated, *tmp_path.glob("*.json")):
        path.write_bytes(path.read_bytes()[:100])
    empty.write_bytes(b"")
    number = expected.params.iloc[17, 0].tobytes()
    corrupted.write_bytes(corrupted.read_bytes().replace(number, bytes(8)))
    fitted_replications.clear()
    assert_same_results(run_bootstrap(checkpoint=tmp_path), expected)
    assert fitted_replications == list(range(24))


def test_full_disk_loses_only_unwritten_batches(
    tmp_path, expected, fitted_replications, monkeypatch
):
    def fail_when_full(_):
        if len(fitted_replications) > 16:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_when_full)
        with pytest.warns(jc.ChoiceWarning, match="No space left"):
            assert_same_results(run_bootstrap(checkpoint=tmp_path), expected)
    assert len(list(tmp_path.iterdir())) == 3
    assert_same_results(run_bootstrap(checkpoint=tmp_path), expected)
    assert fitted_replications[48:] == list(range(16, 48))


def test_keyboard_interrupt_keeps_finished_batches(
    tmp_path, expected, fitted_replications, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(
            os,
            "fsync",
            lambda _: len(fitted_replications) > 24 and signal.raise_signal(signal.SIGINT),
        )
        with pytest.raises(KeyboardInterrupt):
            run_bootstrap(checkpoint=tmp_path)
    assert_same_results(run_bootstrap(checkpoint=tmp_path), expected)
    assert fitted_replications[32:] == list(range(24, 48))


KILLED_STUDY_SCRIPT = """
import os, signal, sys
import jaxchoice as jc
directory = sys.argv[1]
function = sys.argv[2]
calls = [int(sys.argv[3])]
original = getattr(os, function)
def call_then_exit(*args):
    result = original(*args)
    calls[0] -= 1
    if not calls[0]:
        os.kill(os.getpid(), signal.SIGKILL)
    return result
model = jc.Logit("invc + ttme")
data = jc.datasets.travel_mode()
jc.bootstrap(model, data, replications=8)
setattr(os, function, call_then_exit)
jc.bootstrap(model, data, replications=48, batch_size=8, checkpoint=directory)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_killed_study_resumes_with_same_results(tmp_path, expected, fitted_replications):
    """While writing the manifest, while writing a batch, and just after one."""
    for function, calls in (("fsync", "1"), ("fsync", "3"), ("replace", "2")):
        child = subprocess.run(
            [sys.executable, "-c", KILLED_STUDY_SCRIPT, tmp_path, function, calls]
        )
        assert child.returncode == -signal.SIGKILL
    assert_same_results(run_bootstrap(checkpoint=tmp_path), expected)
    assert fitted_replications == list(range(24, 48))


def test_concurrent_runs_share_directory(tmp_path, expected, fitted_replications):
    with ThreadPoolExecutor(2) as pool:
        for result in pool.map(lambda _: run_bootstrap(checkpoint=tmp_path), range(2)):
            assert_same_results(result, expected)
    fitted_replications.clear()
    assert_same_results(run_bootstrap(checkpoint=tmp_path), expected)
    assert not fitted_replications


def test_batches_halve_when_memory_runs_out(expected, monkeypatch):
    call = Refits.__call__
    max_capacity = 8

    def call_with_memory_limit(self, replications, capacity):
        if capacity > max_capacity:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return call(self, replications, capacity)

    monkeypatch.setattr(Refits, "__call__", call_with_memory_limit)
    assert_same_results(run_bootstrap(batch_size=32), expected)
    max_capacity = 0
    with pytest.raises(jc.ChoiceError, match="memory"):
        run_bootstrap()


def test_checkpoint_of_first_release_resumes(travel, tmp_path, monkeypatch):
    directory = shutil.copytree(
        Path(__file__).parents[1] / "saved/version_1/checkpoint", tmp_path / "old"
    )
    model = jc.Logit("gc + ttme | hinc")
    ignore_batches = shutil.ignore_patterns("*.npz")
    # With only the manifest, every replication is drawn again by that release's generator.
    unfinished = shutil.copytree(directory, tmp_path / "unfinished", ignore=ignore_batches)
    expected = jc.bootstrap(model, travel, replications=4, checkpoint=unfinished)
    monkeypatch.setattr(Checkpoint, "write_batch", lambda *_: pytest.fail("A batch was repeated."))
    resumed = jc.bootstrap(model, travel, replications=4, checkpoint=directory)
    np.testing.assert_allclose(resumed.params, expected.params, rtol=1e-7)
