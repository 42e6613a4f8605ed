import multiprocessing
import os
import signal
import time
from concurrent.futures import ProcessPoolExecutor

import dask
import numpy as np
import pytest
from dask.distributed import Client

import sbival
from sbival.simulation.execution import clusters
from tests.helpers import SD, assert_same, sampler, simulator


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 2}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 10}),
        Client(n_workers=2, **options) as client,
    ):
        yield client


def assert_same_as_local(model, fit, executor, **options):
    remote = sbival.validate(model, fit, executor=executor, **options)
    local = sbival.validate(model, fit, **options)
    assert_same(dict(remote.ranks), dict(local.ranks))
    assert remote.p_value == local.p_value


@pytest.mark.slow
@pytest.mark.both_jax
def test_each_worker_traces_once(client, tmp_path):
    def traced(key, y):
        with open(tmp_path / "traces", "a") as log:
            print(os.getpid(), file=log)
        return sampler()(key, y)

    assert_same_as_local(
        simulator(), traced, client.get_executor(), num_simulations=500, batch_size=4
    )
    workers = [pid for pid in (tmp_path / "traces").read_text().split() if int(pid) != os.getpid()]
    assert 1 <= len(workers) == len(set(workers)) <= 2


def test_a_worker_killed_mid_run_changes_nothing(client, tmp_path):
    here = os.getpid()

    @sbival.external
    def fatal_once(seed, y):
        if y[0] > 2.5 and os.getpid() != here and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.002)
        return np.random.default_rng(seed).normal(y / 2, SD, (99, 2))

    assert_same_as_local(simulator(), fatal_once, client.get_executor(), num_simulations=200)
    assert (tmp_path / "killed").exists()


@pytest.mark.slow
def test_numpyro_with_its_pilot_on_a_process_pool():
    from sbival.cli import demo

    model = sbival.from_numpyro(demo.non_centred, demo.SIGMA, y=demo.EFFECTS)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_same_as_local(model, model.nuts(num_warmup=100), pool, num_simulations=40)


def test_dask_does_not_reuse_the_fits_of_a_sampler_that_ignores_its_seed(client, tmp_path):
    unseeded = sbival.external(lambda _, y: np.random.default_rng().normal(y / 2, SD, (9, 2)))
    options = {"checkpoint": tmp_path, "executor": client.get_executor()}
    first = sbival.simulate(simulator(), unseeded, num_simulations=5, **options)
    resumed = sbival.simulate(simulator(), unseeded, num_simulations=8, **options)
    assert_same(resumed.draws[:5], first.draws)
    assert "ignores its seed" in " ".join(resumed.notes)


@pytest.mark.slow
def test_a_fit_that_kills_every_dask_worker_fails_alone():
    data = sbival.simulate(simulator(), sampler(), num_simulations=6).data

    @sbival.external
    def fatal(seed, y):
        if (y == data[5]).all():
            time.sleep(2)  # Dask blames every task that the worker holds, so the others end first.
            os.kill(os.getpid(), signal.SIGKILL)
        return np.random.default_rng(seed).normal(y / 2, SD, (9, 2))

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 6}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        Client(n_workers=1, **options) as own,
    ):
        run = sbival.simulate(simulator(), fatal, num_simulations=6, executor=own.get_executor())
    assert list(run.failures) == [5]
    assert "Dask worker" in run.failures[5].message


@pytest.mark.slow
def test_a_cluster_that_loses_its_last_worker_says_so_and_keeps_the_fits(monkeypatch, tmp_path):
    monkeypatch.setattr(clusters, "_LOOK_SECONDS", 0.1)
    monkeypatch.setattr(clusters, "_GRACE_SECONDS", 0.3)
    stored = sbival.from_simulations(*np.random.default_rng(0).normal(size=(2, 30, 1)))
    over, value = tmp_path / "over", stored.data[29]

    @sbival.external
    def fit(seed, y):
        while y == value and not over.exists():
            time.sleep(0.05)
        return np.ones((9, 1))

    def end_the_worker_once_idle(self):
        if sum(len(np.load(f)["indices"]) for f in tmp_path.glob("piece*.npz")) == 29:
            own.cluster.scale(0)
            if not own.nthreads():
                over.touch()  # The worker's thread must end for it to close.
        require_workers(self)

    require_workers = clusters.Cluster.require_workers
    monkeypatch.setattr(clusters.Cluster, "require_workers", end_the_worker_once_idle)
    monkeypatch.setattr("sbival.simulation.execution.workers._REMOTE_TASK_SECONDS", 0)
    with (
        Client(processes=False, n_workers=1, threads_per_worker=2, dashboard_address=None) as own,
        pytest.warns(UserWarning, match="has lost its last worker"),
        pytest.raises(RuntimeError, match="lost its last worker") as caught,
    ):
        sbival.simulate(stored, fit, executor=own.get_executor(), checkpoint=tmp_path)
    assert_same(caught.value.run.draws, np.ones((29, 9, 1)))
