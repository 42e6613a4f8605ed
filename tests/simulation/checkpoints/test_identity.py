"""A checkpoint resumes only with the code that made it, and tries its errors again."""

import functools
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import sbival
from sbival.simulation.checkpoints import identity
from tests.helpers import assert_same

SCRIPT = """
import argparse, functools, tempfile, time
import numpy as np, sbival
from scipy import stats

LIMIT, MODE, SHIFT, START, FOLDER = 99, "clip", 0.0, time.time(), tempfile.gettempdir()
CENTRE, SCALES = np.array([1.1e9, 0]), np.array([0.1, 0.001])
options = argparse.Namespace(num_simulations=60, cap=50)
noise = stats.t(df=5)
spent = {"calls": 0, "rare": 0, "seconds": 0.0}

class Model:
    bound = 70
    def tame(self, z):
        return np.minimum(z, self.bound + 0)

def prepare(z, most):
    return np.minimum(z, min(LIMIT, most, options.cap)) if MODE == "clip" else z - 0

def prior(seed):
    return CENTRE + SCALES * np.random.default_rng(seed).normal(size=2)

def likelihood(seed, theta):
    return theta + SCALES * np.random.default_rng(seed).normal(size=2)

def fit(seed, y, model=Model(), most=0):
    began, z = time.perf_counter(), (y - CENTRE) / SCALES
    z = model.tame(prepare(z, most))
    spent["calls"] += 1
    spent["rare"] += int(z[0] > 2)
    spent["seconds"] += time.perf_counter() - began + 0 * len(f"{START}{FOLDER}{noise}")
    draws = np.random.default_rng(seed).normal(z / 2, 0.5**0.5, (49, 2))
    return CENTRE + SCALES * draws + SHIFT

simulator = sbival.Simulator(sbival.external(prior), sbival.external(likelihood))
sampler = sbival.external(functools.partial(fit, most=80))
"""
UNSEEDED = ("rng(seed).normal(z", "rng().normal(z")


def script(*edits):
    text = SCRIPT
    for old, new in edits:
        assert text.count(old) == 1
        text = text.replace(old, new)
    exec(compile(text, f"version {len(text)}.py", "exec"), names := {"__name__": "script"})
    return names


def run(directory, *edits, names=None, total=60, **options):
    names = names or script(*edits)
    return sbival.simulate(
        names["simulator"], names["sampler"], num_simulations=total, checkpoint=directory, **options
    )


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    directory = tmp_path_factory.mktemp("fits")
    return directory, run(directory)


@pytest.fixture
def stored(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "fits")


@pytest.fixture
def dear_fits(monkeypatch):
    """As if there were no time to redo all the stored fits."""
    monkeypatch.setattr(identity, "_PROOF_SECONDS", -1)


def as_version_3(directory):
    manifest = json.loads((file := directory / "manifest.json").read_text())
    del manifest["changing"]
    file.write_text(
        json.dumps(manifest | {"format_version": 3, "closures": {}, "compilation": "quick"})
    )


CLIPPED = ("z = model.tame(", "z = z.clip(max=1.5); z = model.tame(")
SHIFTED = ("draws + SHIFT", "draws + SHIFT + [18, 0]")
WIDENED = ("0.5**0.5, (49", "[0.5**0.5, 0.8], (49")
WIDE_SCALES = ("array([0.1, 0.001])", "array([1000, 0.001])")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (CLIPPED, r"sampler's code has changed \(fit\)"),
        (SHIFTED, r"sampler's code has changed \(fit\)"),
        (UNSEEDED, r"sampler's code has changed \(fit\)"),
        (("z - 0", "z + 0"), r"sampler's code has changed \(prepare\)"),
        (("bound + 0", "bound - 1"), r"sampler's code has changed \(Model.tame\)"),
        (("return theta +", "return theta.clip(max=2e9) +"), r"simulator's code.*likelihood"),
        (("99,", "98,"), r"other values \(sampler.func.prepare.LIMIT\)"),
        (('"clip", 0.0', '"keep", 0.0'), "other values.*MODE"),
        (("most=80", "most=81"), r"other values \(sampler.most\)"),
        (("cap=50", "cap=51"), "other values.*options.cap"),
        (("bound = 70", "bound = 71"), "other values.*bound"),
        (("df=5", "df=6"), "other values.*noise.kwds.df"),
    ],
)
def test_an_edit_is_refused_although_the_first_fit_may_not_show_it(
    stored, dear_fits, edit, message
):
    with pytest.raises(ValueError, match=f"{message}.*trust_checkpoint=True"):
        run(stored, edit)


def test_a_changed_setting_is_cleared_only_by_redoing_every_fit(stored, original):
    z = (original[1].data - [1.1e9, 0]) / [0.1, 0.001]
    second, first = np.sort(z.max(1))[-2:]
    with pytest.raises(ValueError, match=f"than the piece of simulation {z.max(1).argmax()}\\."):
        run(stored, ("99,", f"{(first + second) / 2},"))
    assert_same(run(stored, ("99,", "98,")).draws, original[1].draws)


def test_what_changes_no_fit_resumes_with_one_fit_redone(stored, original, dear_fits):
    names = script(
        ("def prepare(z, most):\n", '\n\ndef prepare(z, most):\n    """Clip."""\n    # Why.\n'),
        ("num_simulations=60", "num_simulations=70"),
        ("tempfile.gettempdir()", "tempfile.gettempdir() + '/run-2'"),
    )
    for calls in (11, 12):  # The second call finds the counters as the first has left them.
        resumed = run(stored, names=names, total=70)
        assert names["spent"]["calls"] == calls
    assert_same(resumed.draws[:60], original[1].draws)
    assert resumed.notes == ("70 fits were resumed from the checkpoint.",)
    assert resumed.settings["resumed_fits"] == 70


def test_a_harmless_edit_is_trusted_once_and_a_harmful_one_never(stored, original):
    with pytest.raises(ValueError, match="gives other numbers"):
        run(stored, CLIPPED, trust_checkpoint=True)
    harmless = ("z - 0", "z + 0")
    for trusted in (True, False):
        resumed = run(stored, harmless, trust_checkpoint=trusted)
        assert_same(resumed.draws, original[1].draws)
        assert "although the sampler's code has changed (prepare). The 32" in resumed.notes[1]
    with pytest.raises(ValueError, match="Give one, or leave it out"):
        run(None, trust_checkpoint=True)


@pytest.mark.parametrize(
    ("base", "edit"),
    [((), CLIPPED), ((), SHIFTED), ((WIDE_SCALES,), WIDENED), ((UNSEEDED,), SHIFTED)],
)
def test_without_a_hash_of_the_code_each_scalar_is_compared_on_its_own_scale(tmp_path, base, edit):
    first = run(tmp_path, *base)
    as_version_3(tmp_path)
    with pytest.raises(ValueError, match=r"the sampler .* gives other numbers"):
        run(tmp_path, *base, edit)
    assert_same(run(tmp_path, *base).draws, first.draws)


def test_a_sampler_that_ignores_its_seed_resumes_until_it_is_replaced(tmp_path):
    first, again = (run(tmp_path, UNSEEDED, total=5) for _ in range(2))
    assert_same(again.draws, first.draws)
    assert "ignores its seed" in again.notes[-1]
    for edit in (WIDENED, ("99,", "98,")):
        with pytest.raises(ValueError, match="another run: the sampler"):
            run(tmp_path, UNSEEDED, edit)


@pytest.mark.parametrize("where", ["limits.py", "model.stan"])
def test_a_module_that_the_fit_imports_and_a_stan_file_count_too(tmp_path, monkeypatch, where):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    edit = ('    spent["calls"]', "    import limits; limits.most('model.stan'); spent['calls']")
    for name in ("limits.py", "model.stan"):
        (tmp_path / name).write_text("def most(_): return 1")
    run("fits", edit, total=2)
    del sys.modules["limits"]
    (tmp_path / where).write_text("def most(_): return 22")
    with pytest.raises(ValueError, match=r"code has changed \((most|model.stan)\)"):
        run("fits", edit, total=2)
    del sys.modules["limits"]


@pytest.mark.slow
def test_an_unedited_script_resumes_in_a_new_process(stored, tmp_path):
    last = """
sbival.simulation.checkpoints.identity._PROOF_SECONDS = -1
run = sbival.simulate(simulator, sampler, num_simulations=60, checkpoint="fits")
print(run.settings["resumed_fits"], spent["calls"])
"""
    (tmp_path / "again.py").write_text(
        f"import sbival.simulation.checkpoints.identity{SCRIPT}{last}"
    )
    done = subprocess.run([sys.executable, "again.py"], cwd=tmp_path, capture_output=True)
    assert done.stdout.split() == [b"60", b"1"], done.stderr


def flaky(trouble, batched, seed, y):
    if trouble.exists() and (np.atleast_2d(y)[:, 1] > 0.002).any():
        raise OSError("the disk is away")
    return np.random.default_rng(seed).normal(
        y[:, None] if batched else y, 1, (*y.shape[:-1], 9, 2)
    )


@pytest.mark.parametrize("batched", [False, True])
def test_a_passing_error_is_tried_again_on_resuming(tmp_path, batched):
    (trouble := tmp_path / "trouble").touch()
    fit = sbival.external(functools.partial(flaky, trouble, batched), batched=batched)
    call = functools.partial(run, tmp_path / "fits", names=script() | {"sampler": fit})
    first = call()
    assert len(first.failed) > 0
    assert_same(call().failed, first.failed)
    trouble.unlink()
    for resumed_fits in (60 - len(first.failed), 60):
        resumed = call()
        assert (resumed.failures, resumed.settings["resumed_fits"]) == ({}, resumed_fits)
        assert np.isfinite(resumed.draws).all()
        assert_same(*(np.delete(own.draws, first.failed, 0) for own in (resumed, first)))
