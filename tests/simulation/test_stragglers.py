"""A fit that never returns stays in the run, by name, on every route."""

import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import loky
import numpy as np
import pytest
from dask.distributed import Client

import sbival
from sbival.api import validate
from sbival.simulation import stragglers
from sbival.simulation.execution import workers
from sbival.simulation.plan import FIRST_PILOT
from tests.helpers import SD, library

MODEL = sbival.Simulator(
    sbival.external(lambda seed: np.random.default_rng(seed).normal(size=1)),
    sbival.external(lambda seed, theta: np.random.default_rng(seed).normal(theta)),
)


def exact(seed, y, *_):
    return np.random.default_rng(seed).normal(y[..., None, :] / 2, SD, (*y.shape[:-1], 19, 1))


@pytest.fixture(scope="module")
def data():
    return sbival.simulate(MODEL, sbival.external(exact), num_simulations=48).data


@pytest.fixture
def hangs_at(tmp_path):
    """Wraps a function, so that it waits for the end of the test if it gets or gives this value."""
    over = tmp_path / "over"

    def wrap(value, function=exact):
        def call(seed, given, *more):
            result = function(seed, given, *more)
            while (value in given or value in result) and not over.exists():
                time.sleep(0.05)
            return result

        return call

    wrap.release = over.touch
    yield wrap
    over.touch()


@pytest.fixture
def until_overdue(monkeypatch):
    """Gives a time limit that comes as soon as this simulation is overdue, on any machine."""
    wait = workers.Workers._wait
    monkeypatch.setattr(stragglers, "_PAUSE_SECONDS", 0.3)

    def limit(index, left_running=1):
        def waiting(self, running, seconds):
            done = wait(self, running, seconds)
            if len(running) <= left_running and any(index in c.simulations for c in self.overdue()):
                self._deadline = 0
            return done

        monkeypatch.setattr(workers.Workers, "_wait", waiting)
        return 200

    return limit


def assert_overdue(run, *index):
    assert run.settings["overdue_fits"] == list(run.failures) == list(index)
    assert {type(i) for i in run.settings["overdue_fits"]} == {int}
    for failure in run.failures.values():
        assert failure.stage == "unfinished"
        assert re.search(r"still running after [\d.]+ s, where others took \S+ s", failure.message)


def test_it_is_named_in_the_numbering_of_the_whole_run(
    data, hangs_at, until_overdue, monkeypatch, tmp_path
):
    monkeypatch.setattr(validate, "_TIMED_PART", 32)
    monkeypatch.setattr(validate.pipeline, "update", lambda state, _: state)  # It would compile.
    options = {"time_limit": until_overdue(32), "checkpoint": tmp_path / "fits"}
    for resumed in (0, 32):
        run = sbival.validate(MODEL, sbival.external(hangs_at(data[32])), **options).run
        assert_overdue(run, 32)
        assert (run.num_simulations, run.settings["resumed_fits"]) == (33, resumed)


def test_the_run_cannot_pass_even_if_one_failed_fit_is_allowed(data, hangs_at, until_overdue):
    fit = sbival.external(hangs_at(data[46]))
    report = sbival.validate(MODEL, fit, time_limit=until_overdue(46), max_failed=0.1, level=1e-6)
    assert report.verdict == "inconclusive"
    assert "simulation 46 did not finish: it was still running after" in report.reason


def test_a_batch_is_named_whole(data, hangs_at, until_overdue):
    fit = sbival.external(hangs_at(data[10]), batched=True)
    assert_overdue(
        sbival.simulate(MODEL, fit, time_limit=until_overdue(8), batch_size=4), 8, 9, 10, 11
    )


def test_so_is_a_simulator_that_hangs(data, hangs_at, until_overdue):
    model = sbival.Simulator(MODEL.prior, sbival.external(hangs_at(data[10], MODEL.likelihood)))
    assert_overdue(sbival.simulate(model, sbival.external(exact), time_limit=until_overdue(10)), 10)


def test_the_first_simulation_stands_for_a_fit_of_the_pilot(until_overdue):
    calls = []

    def chain(seed, y, thinning):
        calls.append(seed)
        while len(calls) == 3:
            time.sleep(0.01)
        return exact(seed, y)

    run = sbival.simulate(
        MODEL, sbival.MarkovChain(sbival.external(chain)), time_limit=until_overdue(FIRST_PILOT + 2)
    )
    assert_overdue(run, 0)
    assert "a fit of the pilot" in run.failures[0].message


def test_ctrl_c_names_it_too(data, monkeypatch):
    def fit(seed, y):
        if y == data[10]:
            time.sleep(1)
            raise KeyboardInterrupt
        return exact(seed, y)

    monkeypatch.setattr(stragglers, "_PAUSE_SECONDS", 0.1)
    with pytest.raises(sbival.Interrupted) as caught:
        sbival.validate(MODEL, sbival.external(fit))
    assert_overdue(caught.value.run, 10)


def test_other_threads_go_on_past_it(data, hangs_at, until_overdue):
    with ThreadPoolExecutor(2) as pool:
        fit = sbival.external(hangs_at(data[10]))
        run = sbival.simulate(
            MODEL, fit, num_simulations=40, time_limit=until_overdue(10), executor=pool
        )
        hangs_at.release()
    assert_overdue(run, 10)
    assert run.num_simulations == 40


def test_dask_is_asked_what_its_workers_are_doing(data, hangs_at, until_overdue):
    options = {"processes": False, "n_workers": 1, "dashboard_address": None}
    with Client(threads_per_worker=2, **options) as client:
        fit, limit = sbival.external(hangs_at(data[10])), until_overdue(10)
        run = sbival.simulate(
            MODEL, fit, num_simulations=20, time_limit=limit, executor=client.get_executor()
        )
        hangs_at.release()
    assert_overdue(run, 10)
    assert run.num_simulations == 20


def test_a_compiled_fit_takes_no_others_with_it(data, hangs_at, until_overdue):
    def fit(key, y):
        waited = jax.pure_callback(lambda y: wait(0, np.asarray(y)), y, y)
        return waited + jax.random.normal(key, (19, 1))

    wait = hangs_at(np.float32(data[40]), lambda _, y: y)
    stored = sbival.from_simulations(data, data)
    assert_overdue(sbival.simulate(stored, fit, batch_size=1, time_limit=until_overdue(40, 64)), 40)


@pytest.mark.slow
@pytest.mark.parametrize("route", ["fit_timeout", "a pool"])
def test_it_is_named_in_other_processes(data, hangs_at, until_overdue, route, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 1)
    pool = loky.ProcessPoolExecutor(1)
    options = {"executor": pool} if route == "a pool" else {"fit_timeout": 600}
    try:
        run = sbival.simulate(
            MODEL,
            sbival.external(hangs_at(data[10])),
            time_limit=until_overdue(10, 1024),
            **options,
        )
    finally:
        pool.shutdown(kill_workers=True)
    assert_overdue(run, 10)


@pytest.mark.parametrize(
    ("seconds", "recent", "slowest", "expected"),
    [
        (59, [0.01, 0.01], 0.01, True),
        (0.5, [0.001, 0.001], 0.001, False),  # A pause of the machine.
        (9, [3, 2, 4], 4, False),
        (20, [0.1, 0.1, 15], 15, False),  # As slow as one that ended.
        (20, [], 0, False),
        (59, [], 0, True),
    ],
)
def test_one_that_is_merely_under_way_is_not(seconds, recent, slowest, expected):
    reading = stragglers.Reading([(np.array([7]), seconds)], recent, slowest)
    assert bool(stragglers.overdue([reading], time_limit=60)) == expected


IN_TORCH = """
import sys, numpy as np, sbival, torch
def fit(seed, y):
    while True:
        torch.ones(50, 50) @ torch.ones(50, 50)
stored = sbival.from_simulations(*np.random.default_rng(0).normal(size=(2, 20, 1)))
sbival.simulate(stored, sbival.external(fit), time_limit=0.5)
sys.exit(3)
"""


@pytest.mark.slow
@pytest.mark.peers
def test_a_script_ends_with_its_own_status_although_torch_was_busy():
    library("torch")
    done = subprocess.run([sys.executable, "-c", IN_TORCH], capture_output=True, timeout=200)
    assert (done.returncode, done.stderr) == (3, b"")


def test_external_code_is_stopped_at_the_limit(data, until_overdue):
    stopped = []

    def fit(seed, y):
        if y == data[0]:
            return exact(seed, y)
        try:
            while True:
                time.sleep(0.01)
        finally:
            stopped.append(seed)

    sbival.simulate(MODEL, sbival.external(fit), time_limit=until_overdue(1))
    end = time.monotonic() + 30
    while not stopped and time.monotonic() < end:
        time.sleep(0.01)
    assert stopped
