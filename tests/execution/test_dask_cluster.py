"""Studies on a local Dask cluster."""

import os
import signal

import numpy as np
import pytest

import jaxchoice as jc
from jaxchoice.execution.checkpoints import Checkpoint
from tests.execution.support import MODEL, assert_same_results, run_bootstrap

UTILITY_SETTINGS = {"scale": 1.0}


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address="127.0.0.1:0",
            **loopback,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_cluster_matches_local_results_and_compiles_once_per_worker(client, expected, travel):
    def count_programs():
        from jaxchoice.backend.compilation import get_cache_entry

        return get_cache_entry.cache_info().currsize

    np.testing.assert_allclose(run_bootstrap(client=client).params, expected.params, atol=1e-10)
    run_bootstrap(client=client.scheduler.address, replications=203)
    assert max(client.run(count_programs).values()) <= 6
    plugins = client.run(lambda dask_worker: list(dask_worker.plugins))
    assert "jaxchoice" not in str(plugins)
    local, remote = (
        jc.monte_carlo(MODEL, travel, expected.fit, replications=16, batch_size=8, client=x)
        for x in (None, client)
    )
    np.testing.assert_allclose(local.params, remote.params, atol=1e-10)


def test_short_batches_share_tasks(client, expected, monkeypatch):
    from jaxchoice.execution import dask_cluster

    task_sizes = []
    submit = client.submit

    def submit_and_record(function, plugin_name, batches, key):
        task_sizes.append(len(batches))
        return submit(function, plugin_name, batches, key=key)

    monkeypatch.setattr(client, "submit", submit_and_record)
    monkeypatch.setattr(dask_cluster, "TASK_SECONDS_PER_THREAD", 1e6)
    monkeypatch.setattr(dask_cluster, "MIN_TASKS_PER_THREAD", 2)
    np.testing.assert_allclose(run_bootstrap(client=client).params, expected.params, atol=1e-10)
    assert task_sizes[:4] == [1] * 4
    assert task_sizes[4] > 1


@pytest.mark.parametrize(
    ("batch_seconds", "batch_count", "expected_size"),
    [(0.1, 10**6, 50), (0.1, 8000, 10), (60, 10**6, 1), (0.1, 100, 1)],
)
def test_task_size_follows_time_and_leaves_every_worker_several(
    batch_seconds, batch_count, expected_size
):
    dask_cluster = pytest.importorskip("jaxchoice.execution.dask_cluster")
    assert dask_cluster.count_task_batches(batch_seconds, batch_count, 100) == expected_size


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_lost_worker_does_not_change_results(client, tmp_path, monkeypatch):
    worker_pids = list(client.run(os.getpid).values())[:1]
    write_batch = Checkpoint.write_batch

    def write_then_kill_worker(*args):
        write_batch(*args)
        if worker_pids:
            os.kill(worker_pids.pop(), signal.SIGKILL)

    monkeypatch.setattr(Checkpoint, "write_batch", write_then_kill_worker)
    result = run_bootstrap(client=client, checkpoint=tmp_path, replications=400)
    assert not worker_pids
    assert_same_results(result, run_bootstrap(replications=400))


def test_worker_lost_during_data_transfer_changes_nothing(client, expected, tmp_path):
    def exit_once_on_plugin_add(dask_worker):
        add_plugin = dask_worker.handlers["plugin-add"]

        async def add_plugin_or_exit(plugin=None, name=None):
            try:
                (tmp_path / "exited").touch(exist_ok=False)
            except FileExistsError:
                return await add_plugin(plugin=plugin, name=name)
            os._exit(1)

        dask_worker.handlers["plugin-add"] = add_plugin_or_exit
        dask_worker.original_plugin_add = add_plugin

    def restore_plugin_add(dask_worker):
        if hasattr(dask_worker, "original_plugin_add"):
            dask_worker.handlers["plugin-add"] = dask_worker.original_plugin_add

    client.wait_for_workers(2)
    client.run(exit_once_on_plugin_add)
    result = run_bootstrap(client=client)
    client.run(restore_plugin_add)
    assert (tmp_path / "exited").exists()
    np.testing.assert_allclose(result.params, expected.params, atol=1e-10)


def compute_scaled_utility(params, x):
    return params * x["ttme"] * UTILITY_SETTINGS["scale"]


def test_worker_with_a_different_global_is_rejected(client, monkeypatch):
    model = jc.Custom(compute_scaled_utility, 0.0, ["ttme"])
    result = run_bootstrap(model, client=client, replications=8)
    np.testing.assert_allclose(
        result.params, run_bootstrap(model, replications=8).params, atol=1e-10
    )
    monkeypatch.setitem(UTILITY_SETTINGS, "scale", 2.0)
    with pytest.raises(jc.ChoiceError, match="different values on a Dask worker"):
        run_bootstrap(model, client=client, replications=8)


def test_invalid_client_is_refused():
    pytest.importorskip("distributed")
    with pytest.raises(jc.ChoiceError, match="Client"):
        run_bootstrap(client=4)
