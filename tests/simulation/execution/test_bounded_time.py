"""time_limit, fit_timeout, slow fits and Ctrl-C. No test here compares a time with a target."""

import math
import os
import signal
import subprocess
import sys
import threading
import time
import types

import numpy as np
import pytest

import sbival
from sbival import cli
from sbival.simulation import job, stragglers
from sbival.simulation.assembly import Assembly
from sbival.simulation.execution import workers
from tests import helpers
from tests.helpers import SD, assert_same, firmly, simulator


def exact(seed, y):
    return np.random.default_rng(seed).normal(y / 2, SD, (19, 2))


@pytest.fixture
def hanging():
    """A sampler whose fit of this number waits until the test is over, or until it is released."""
    release = threading.Event()

    def make(number):
        calls = []

        def fit(seed, y):
            calls.append(seed)
            if len(calls) == number + 1:
                release.wait(120)
            return exact(seed, y)

        return sbival.external(fit)

    make.release = release.set
    yield make
    release.set()


@pytest.mark.slow
def test_the_time_limit_ends_in_the_verdict_of_the_first_simulations(
    hanging, tmp_path, monkeypatch
):
    monkeypatch.setattr(stragglers, "_OVERDUE_BY_SLOWEST", 1e9)  # The last is merely under way.
    whole = firmly.validate(simulator(), sbival.external(exact), num_simulations=70)
    report = firmly.validate(simulator(), hanging(70), time_limit=5, checkpoint=tmp_path)
    assert (report.verdict, report.p_value) == ("pass", whole.p_value)
    assert (report.run.failures, report.run.settings["overdue_fits"]) == ({}, [])
    assert "The time limit of 5 s ended the run after 70 of 1,000 simulations." in report.notes
    assert "What this run could catch" in str(report)
    assert sum(len(np.load(file)["indices"]) for file in tmp_path.glob("piece*")) == 70


def test_with_nothing_finished_it_is_inconclusive(hanging):
    report = sbival.validate(simulator(), hanging(0), time_limit=0.5)
    assert report.verdict == "inconclusive"
    assert report.run.failures[0].stage == "unfinished"


@pytest.mark.parametrize(
    ("unfinished", "overdue", "count"),
    [
        ([], [], 100),
        ([3, 93], [], 3),
        ([3, *range(80, 100)], [3], 80),
        (range(46, 100), [46], 47),
        (range(100), [], 0),
    ],
)
def test_quick_fits_past_a_gap_are_left_out_unless_the_gap_is_a_hang(unfinished, overdue, count):
    assembly = Assembly(0, 100)
    assembly.finished[:] = ~np.isin(np.arange(100), unfinished)
    assembly.mark_overdue(stragglers.Overdue(np.array([i]), 9.0, 0.1) for i in overdue)
    assert assembly.fair_count() == count


def test_a_slow_fit_is_named_while_the_others_reach_the_checkpoint(hanging, tmp_path, monkeypatch):
    said = []

    def say(_, text):
        said.append((text, sum(len(np.load(f)["indices"]) for f in tmp_path.glob("piece*.npz"))))
        hanging.release()

    monkeypatch.setattr(stragglers, "_LEAST_SECONDS", 2.5)
    monkeypatch.setattr("sbival.simulation.execution.progress.Bar.say", say)
    sbival.simulate(simulator(), hanging(20), num_simulations=25, checkpoint=tmp_path)
    ((text, stored),) = said
    assert (text.startswith("The fit of simulation 20 has run for"), stored) == (True, 20)


@pytest.mark.slow
@pytest.mark.both_jax
@pytest.mark.parametrize("batched", [False, True])
def test_a_fit_that_hangs_or_dies_fails_alone(batched):
    local = sbival.simulate(simulator(), sbival.external(exact), num_simulations=12)
    data = local.data

    def fit(seed, y):
        for own in np.reshape(y, (-1, 2)):
            if (own == data[3]).all():
                time.sleep(600)
            if (own == data[9]).all():
                os.kill(os.getpid(), signal.SIGKILL)
        return np.stack([exact(seed, own) for own in y]) if batched else exact(seed, y)

    sampler = sbival.external(fit, batched=batched)
    run = sbival.simulate(
        simulator(), sampler, num_simulations=12, fit_timeout=2, batch_size=6 if batched else None
    )
    assert {index: (why.stage, why.message) for index, why in run.failures.items()} == {
        3: ("sampler", "it was stopped after fit_timeout = 2 s"),
        9: ("sampler", "its process died, with SIGKILL(-9)"),
    }
    assert_same(run.data, data)
    assert np.isfinite(kept := np.delete(run.draws, [3, 9], 0)).all()
    assert batched or np.array_equal(kept, np.delete(local.draws, [3, 9], 0))


@pytest.mark.slow
def test_a_compiled_fit_that_never_ends_is_stopped_too():
    def fit(key, y):
        import jax

        spin = jax.lax.while_loop(lambda x: (y[0] > 2) & (x > 0), lambda x: x * 0.5 + 1, y[1] ** 2)
        return y / 2 + SD * jax.random.normal(key, (19, 2)) + 1e-9 * spin

    run = sbival.simulate(simulator(), fit, num_simulations=14, fit_timeout=2)
    assert_same(run.failed, np.flatnonzero(run.data[:, 0] > 2))
    assert len(run.failed)


SCRIPT = """
import os, signal, sys, jax, sbival
from tests.helpers import simulator
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits "ignore".
def fit(key, y):
    jax.debug.callback(lambda: print("fitting", flush=True))
    spin = jax.lax.while_loop(lambda x: x > 0, lambda x: x * 0.5 + 1, y[1] ** 2)
    return y + spin + jax.random.normal(key, (9, 2))
print(sbival.validate(simulator(), fit, batch_size=1, time_limit=float(sys.argv[1])).verdict)
"""


@pytest.mark.slow
@pytest.mark.both_jax
@pytest.mark.parametrize("presses", [0, 1, 2])
def test_a_script_ends_cleanly_although_its_fits_never_do(presses, request):
    command = [sys.executable, "-c", SCRIPT, str(math.inf if presses else 6)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=request.config.rootpath, **pipes) as process:
        try:
            for _ in range(presses):
                assert _ or process.stdout.readline().startswith("fitting")
                process.send_signal(signal.SIGINT)
                time.sleep(1)
            out, errors = process.communicate(timeout=90)
        finally:
            process.kill()
    assert process.returncode == (130 if presses else 0), errors
    assert "Interrupted" in errors if presses else out.endswith("inconclusive\n")


def test_bad_limits_are_refused(capsys):
    for options, words in (
        ({"time_limit": 0}, "above 0 seconds"),
        ({"fit_timeout": "1m"}, "number of seconds"),
    ):
        with pytest.raises((ValueError, TypeError), match=words):
            sbival.simulate(simulator(), sbival.external(exact), **options)
    with pytest.raises(SystemExit):
        cli.main(["run", "a.py:b", "--time-limit", "-1"])
    assert "seconds above 0" in capsys.readouterr().err


def test_beside_a_gpu_only_a_sampler_that_uses_it_is_held_to_one_process(monkeypatch):
    counts = []

    def record(shipped, count, timeout):
        counts.append(count)
        raise KeyboardInterrupt

    monkeypatch.setattr(job, "default_device", lambda: types.SimpleNamespace(platform="gpu"))
    monkeypatch.setattr(workers, "Processes", record)
    monkeypatch.setattr(workers.joblib, "cpu_count", lambda: 16)
    for fit in (sbival.external(exact), helpers.sampler()):
        with pytest.raises(KeyboardInterrupt):
            sbival.simulate(simulator(), fit, num_simulations=4, fit_timeout=5)
    assert counts == [16, 1]
