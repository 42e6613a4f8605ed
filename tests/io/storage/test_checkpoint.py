import errno
import io
import json
import os
import pathlib
import resource
import shutil
import signal
import subprocess
import sys
import time
import zipfile

import jax
import numpy as np
import pytest

import sbival
from sbival.io.storage import checkpoint
from tests.helpers import SD, assert_same, sampler, simulator

SAMPLES = pathlib.Path(__file__).parents[1] / "samples"
RESUMED = "fits were resumed from the checkpoint."
SLOW_RUN = """
import signal, sys, time, jax, numpy as np, sbival
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits "ignore".
from sbival.io.storage import checkpoint
from tests.helpers import sampler, simulator
checkpoint._FLUSH_SECONDS = 0  # So that kills land in writes too.
slow = lambda y: time.sleep(float(sys.argv[2])) or y
fit = lambda key, y: sampler()(key, jax.pure_callback(slow, y, y))
path = sys.argv[1]
report = sbival.validate(simulator(), fit, num_simulations=600, batch_size=1, checkpoint=path)
np.savez(path + "/ranks.npz", **report.ranks)
"""


def counting(calls, sd=SD):
    def fit(seed, y):
        calls.append(seed)
        if y[0] > 2.5:
            raise ValueError("too large")
        return sbival.Fit(np.random.default_rng(seed).normal(y / 2, sd, (9, 2)), {"seed": seed})

    return sbival.external(fit)


def assert_same_runs(first, second):
    fields = ("truth", "data", "draws", "info", "rejected", "failed")
    assert_same(*([getattr(run, field) for field in fields] for run in (first, second)))


def pieces(directory):
    return sorted(directory.glob("piece-*.npz"))


@pytest.mark.slow
def test_killed_at_random_moments_it_ends_with_the_same_ranks(tmp_path, request):
    def start(pause):
        command = [sys.executable, "-c", SLOW_RUN, str(tmp_path), str(pause)]
        return subprocess.Popen(command, cwd=request.config.rootpath, stderr=subprocess.DEVNULL)

    expected = dict(
        sbival.validate(simulator(), sampler(), num_simulations=600, batch_size=1).ranks
    )
    random = np.random.default_rng(0)
    for how in (signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGKILL):
        before, process = len(pieces(tmp_path)), start(0.2)
        while len(pieces(tmp_path)) == before and process.poll() is None:
            time.sleep(0.01)
        time.sleep(random.uniform(0, 0.5))
        process.send_signal(how)
        assert process.wait(30) != 0
        assert len(pieces(tmp_path)) > before
        assert not (tmp_path / "ranks.npz").exists()
    assert start(0).wait() == 0
    assert_same(dict(np.load(tmp_path / "ranks.npz")), expected)


def test_a_larger_run_extends_and_a_smaller_one_refits_nothing(tmp_path):
    calls, options = [], {"checkpoint": tmp_path, "reject": lambda y: y[1] > 2}
    sbival.simulate(simulator(), counting(calls), num_simulations=60, **options)
    longer = sbival.simulate(simulator(), counting(calls), num_simulations=100, **options)
    # One stored fit is done again, to see that the sampler is the same, and so are the errors.
    assert len(calls) == 100 - len(longer.rejected) + 1 + sum(longer.failed < 60)
    unbroken = sbival.simulate(
        simulator(), counting([]), num_simulations=100, reject=options["reject"]
    )
    assert len(unbroken.failed) > 0
    assert_same_runs(longer, unbroken)
    calls.clear()
    shorter = sbival.simulate(simulator(), counting(calls), num_simulations=7, **options)
    assert len(calls) == 1 + len(shorter.failed)
    assert_same(shorter.draws, unbroken.draws[:7])


@pytest.mark.slow
def test_a_wide_run_and_its_pilot_resume_to_the_bit(tmp_path):
    chain = sbival.MarkovChain(
        lambda key, y, thinning: sampler()(key, y) + 1e-3 * thinning, max_thinning=np.int64(9)
    )
    sbival.validate(simulator(), chain, num_simulations=70, checkpoint=tmp_path)
    resumed = sbival.validate(simulator(), chain, num_simulations=300, checkpoint=tmp_path)
    unbroken = sbival.validate(simulator(), chain, num_simulations=300)
    assert_same_runs(resumed.run, unbroken.run)
    note = "  - 70 fits were resumed from the checkpoint.\n"
    assert note in str(resumed)
    assert str(resumed).replace(note, "") == str(unbroken)


WIDER = sbival.Simulator(lambda key: 2 * jax.random.normal(key, (2,)), simulator().likelihood)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"simulator": simulator(3)}, r"parameters theta was float32\[2\] and is now float32\[3\]"),
        ({"simulator": WIDER}, "the simulator .* has changed"),
        ({"sampler": sampler(spread=1.001)}, "the sampler .* has changed"),
        ({"sampler": counting([])}, "the sampler .* gives other numbers"),
        ({"reject": lambda y: y[0] > 0}, "reject rule was False"),
    ],
)
def test_another_run_is_refused_saying_what_differs(tmp_path, change, message):
    call = {
        "simulator": simulator(),
        "sampler": sampler(),
        "num_simulations": 20,
        "checkpoint": tmp_path,
    }
    first = sbival.simulate(**call)
    with pytest.raises(ValueError, match=message):
        sbival.simulate(**(call | change))
    assert_same_runs(sbival.simulate(**call), first)


@pytest.mark.parametrize("damage", ["cut", "flip", "empty"])
def test_a_damaged_piece_is_named_and_redone(tmp_path, damage):
    first = sbival.simulate(simulator(), sampler(), num_simulations=600, checkpoint=tmp_path)
    victim = pieces(tmp_path)[-1]
    content = bytearray(victim.read_bytes())
    content[len(content) // 2] ^= 1
    victim.write_bytes({"cut": content[:-100], "flip": content, "empty": b""}[damage])
    with pytest.warns(UserWarning, match=victim.name):
        again = sbival.simulate(simulator(), sampler(), num_simulations=600, checkpoint=tmp_path)
    assert_same_runs(again, first)
    assert victim.name in again.notes[-1]


def test_a_full_disk_leaves_a_checkpoint_that_resumes(tmp_path):
    sbival.simulate(simulator(), sampler(), num_simulations=10, checkpoint=tmp_path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
        with pytest.raises(OSError, match="make room and repeat") as caught:
            sbival.simulate(simulator(), sampler(), checkpoint=tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert len(os.listdir(tmp_path)) <= 3
    resumed = sbival.simulate(simulator(), sampler(), checkpoint=tmp_path)
    assert_same_runs(resumed, sbival.simulate(simulator(), sampler()))


def test_a_second_writer_is_refused(tmp_path):
    with (
        checkpoint.Checkpoint(tmp_path),
        pytest.raises(RuntimeError, match="Another run is writing"),
    ):
        sbival.simulate(simulator(), sampler(), checkpoint=tmp_path)


def test_a_run_whose_first_fits_all_failed_stores_nothing(tmp_path):
    with pytest.raises(RuntimeError, match="all failed"):
        sbival.simulate(simulator(), sbival.external(lambda *_: 1 / 0), checkpoint=tmp_path)
    assert not len(sbival.simulate(simulator(), sampler(), checkpoint=tmp_path).failed)


def test_a_missing_or_newer_manifest_is_refused(tmp_path):
    sbival.simulate(simulator(), sampler(), num_simulations=5, checkpoint=tmp_path)
    manifest = tmp_path / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(ValueError, match="Upgrade sbival"):
        sbival.simulate(simulator(), sampler(), checkpoint=tmp_path)
    manifest.unlink()
    with pytest.raises(ValueError, match="missing or damaged"):
        sbival.simulate(simulator(), sampler(), checkpoint=tmp_path)


def version_1_call(calls, directory):
    """Plain arithmetic on the seeds, which no new NumPy or JAX can change."""

    def fit(seed, y):
        calls.append(seed)
        if seed % 5 == 0:
            raise ValueError("a multiple of five")
        return sbival.Fit({"mu": y + np.arange(3.0) * (seed % 7)}, {"seed": seed})

    model = sbival.Simulator(
        sbival.external(lambda seed: {"mu": seed % 100 / 10}),
        sbival.external(lambda seed, params: params["mu"] + seed % 3),
    )
    return sbival.simulate(model, sbival.external(fit), num_simulations=12, checkpoint=directory)


def test_a_version_1_checkpoint_resumes(tmp_path):
    calls = []
    resumed = version_1_call(calls, shutil.copytree(SAMPLES / "checkpoint-v1", tmp_path / "copy"))
    assert_same_runs(resumed, version_1_call([], None))
    assert "held no hash of the code of the simulator or the sampler" in resumed.notes[1]
    assert len(calls) == 12  # So all were redone, which the next call need not do again.
    calls.clear()
    assert_same_runs(version_1_call(calls, tmp_path / "copy"), resumed)
    assert len(calls) == 1 + len(resumed.failed)


def test_a_version_4_checkpoint_resumes_under_any_python(tmp_path):
    resumed = version_1_call([], shutil.copytree(SAMPLES / "checkpoint-v4", tmp_path / "copy"))
    assert_same_runs(resumed, version_1_call([], None))
    assert resumed.notes == (f"{12 - len(resumed.failed)} {RESUMED}",)


def traced_call(directory, weight=0.5, total=12, seed=0):
    weights = jax.numpy.full(1000, weight)
    return sbival.simulate(
        simulator(),
        lambda key, y: y * weights.mean() + jax.random.normal(key, (3, 2)),
        num_simulations=total,
        checkpoint=directory,
        seed=seed,
    )


@pytest.mark.parametrize("sample", ["checkpoint-v1-traced", "checkpoint-v2", None])
def test_a_checkpoint_of_any_version_resumes_with_the_same_weights_only(tmp_path, sample):
    if sample:
        shutil.copytree(SAMPLES / sample, tmp_path, dirs_exist_ok=True)
    else:
        traced_call(tmp_path)
    stored = pieces(tmp_path)
    for total in (12, 20, 20):
        with pytest.raises(ValueError, match="another run: the sampler"):
            traced_call(tmp_path, 0.501, total)
        resumed = traced_call(tmp_path, total=total)
        np.testing.assert_allclose(resumed.draws, traced_call(None, total=total).draws, atol=1e-5)
        assert resumed.notes == (f"{resumed.settings['resumed_fits']} {RESUMED}",)
        assert len(pieces(tmp_path)) == len(stored) + (total > 12)


def in_numpy(weights, seeded):
    timer = {"seconds": 0.0}

    def fit(seed, y):
        timer["seconds"] += 1.0
        return np.random.default_rng(seed if seeded else None).normal(
            y * weights[int(y[0] > 1)], SD, (9, 2)
        )

    return sbival.external(fit)


@pytest.mark.parametrize("seeded", [True, False])
def test_external_code_with_other_weights_is_refused(tmp_path, seeded):
    weights = np.full(2, 0.5)
    fit, options = in_numpy(weights, seeded), {"num_simulations": 40, "checkpoint": tmp_path}
    first = sbival.simulate(simulator(), fit, **options)
    assert first.data[0, 0] < 1  # So the first fit does not show the change below.
    assert_same_runs(sbival.simulate(simulator(), fit, **options), first)
    weights[1] = 5
    with pytest.raises(ValueError, match="other numbers" if seeded else r"other values.*weights"):
        sbival.simulate(simulator(), fit, **options)


@pytest.mark.parametrize("other", [{"seed": 1}, {"weight": 5.0}, "checkpoint-v1"])
def test_a_piece_of_another_run_is_named_and_redone(tmp_path, other):
    own, source = tmp_path / "own", tmp_path / "other"
    traced_call(own, total=3)
    if isinstance(other, dict):
        traced_call(source, **other)
    else:
        source = SAMPLES / other
    foreign = pathlib.Path(shutil.copy(pieces(source)[-1], own))
    with pytest.warns(UserWarning, match=f"{foreign.name} is of another run"):
        resumed = traced_call(own)
    assert_same_runs(resumed, traced_call(None))
    assert foreign.name in resumed.notes[-1]


@pytest.mark.parametrize("overlapping", [True, False])
def test_a_foreign_piece_among_those_of_version_1_is_refused(tmp_path, overlapping):
    shutil.copytree(SAMPLES / "checkpoint-v1-traced", tmp_path, dirs_exist_ok=True)
    with zipfile.ZipFile(pieces(tmp_path)[0]) as old:
        shift = 0 if overlapping else 12
        with zipfile.ZipFile(tmp_path / "piece-000000012-000000023-00000000.npz", "w") as new:
            for name in old.namelist():
                content = io.BytesIO(old.read(name))
                if name in ("indices.npy", "simulated.npy", "fitted.npy"):
                    indices, content = np.load(content), io.BytesIO()
                    np.save(content, indices + shift)
                new.writestr(name, content.getvalue())
    with pytest.raises(ValueError, match="two of its pieces" if overlapping else "simulation 12"):
        traced_call(tmp_path, total=24)
