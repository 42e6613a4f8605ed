import json
import os
import pathlib
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import sbival
from sbival import cli
from tests import helpers

FIRMLY = f"--level {helpers.NO_CHANCE}"
MODELS = """
import jax, numpyro, numpyro.distributions as dist, sbival
print("chatter")

def model(n, y=None):
    mu = numpyro.sample("mu", dist.Normal(0, 1))
    with numpyro.plate("rows", n):
        numpyro.sample("y", dist.Normal(mu, 1), obs=y)

simulator = sbival.Simulator(jax.random.normal, lambda key, mu: mu + jax.random.normal(key))

def sampler(key, y):
    return y / 2 + 0.5**0.5 * jax.random.normal(key, (99,))

def narrow(key, y):
    return y / 2 + 0.3 * jax.random.normal(key, (99,))

def broken(key, y):
    return undefined_name

if __name__ == "__main__":
    raise SystemExit("This is the script part.")
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    pathlib.Path("m.py").write_text(MODELS)
    pathlib.Path("exits.py").write_text("import sys; sys.exit(0)")
    pathlib.Path("data.json").write_text('{"n": 3, "y": [1, 2, 0.5]}')
    for name, array in zip(("draws", "truth", "y"), helpers.arrays(0), strict=True):
        np.save(name, array)


@pytest.fixture
def command(capsys):
    def run(words):
        status = cli.main(words.split())
        return status, *capsys.readouterr()

    return run


def test_check_gives_the_librarys_verdict_as_text_json_and_status(command):
    draws, truth, y = helpers.arrays(0)
    report = sbival.check(draws, truth, data=y, seed=3, level=helpers.NO_CHANCE)
    words = f"check --draws draws.npy --truth truth.npy --data y.npy --seed 3 {FIRMLY}"
    assert command(words) == (0, f"{report}\n", "")
    assert json.loads(command(f"{words} --json")[1])["p_value"] == report.p_value

    np.save("draws", draws.swapaxes(0, 1) + 0.5)
    status, out, _ = command(f"{words} --axes SND --json --html page.html")
    assert (status, json.loads(out)["verdict"]) == (1, "fail")
    assert f"sbival {words}" in pathlib.Path("page.html").read_text("utf-8")

    np.save("draws", np.concatenate([draws[:9] * np.nan, draws[9:]]))
    assert command(words)[0] == 3
    report.run.save("run.npz")
    assert command(f"check --draws run.npz --seed 3 {FIRMLY}")[:2] == (0, f"{report}\n")


def test_run_takes_a_simulator_and_keeps_its_prints_out_of_the_json(command):
    words = f"run m.py:simulator -n 200 {FIRMLY}"
    status, out, err = command(f"{words} --seed 5 --json --checkpoint fits")
    assert (status, err, json.loads(out)["settings"]["seed"]) == (0, "chatter\n", 5)
    assert command(f"{words} --sampler narrow")[0] == 1
    status, _, err = command("run m.py:simulator --checkpoint fits --trust-checkpoint")
    assert status == 2
    assert "seed was 5 and is now 0" in err


@pytest.mark.parametrize(
    ("flags", "settings"),
    [
        ("--data data.json --num-warmup 100 --thinning 4", {"kernel": "NUTS", "num_warmup": 100}),
        pytest.param(
            "--data data.npz --sampler barker --target-accept-prob 0.5",
            {"kernel": "BarkerMH"},
            marks=pytest.mark.slow,
        ),
        pytest.param(
            "--data data.npz --sampler svi --tolerance 0.9",
            {"guide": "AutoNormal"},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_run_takes_a_numpyro_model_with_its_data(flags, settings, command):
    np.savez("data.npz", n=3, y=np.zeros(3))
    status, out, _ = command(f"run m.py:model -n 128 --json {FIRMLY} {flags}")
    assert status == 0
    assert settings.items() <= json.loads(out)["settings"]["sampler"].items()


@pytest.mark.parametrize(("sd", "expected"), [(1, 0), (0.6, 1)])
def test_predictive_judges_a_table(sd, expected, command):
    y = np.random.default_rng(0).normal(size=500)
    pd.DataFrame({"<b>price": y, "mean": 0, "sd": sd}).to_csv("table.csv", sep=";", decimal=",")
    words = f"predictive table.csv --columns y=<b>price {FIRMLY}"
    status, out, _ = command(f"{words} --json --html page.html")
    report, page = json.loads(out), pathlib.Path("page.html").read_text("utf-8")
    assert (status, report["p_value"] <= helpers.NO_CHANCE) == (expected, expected)
    assert report["metrics"]["rmse"] == pytest.approx(np.sqrt(np.mean(y**2)))
    assert "&lt;b&gt;price" in page
    assert "data:image/png" in page


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run m.py", "model.py:model"),
        ("run none.py:model", "no such file"),
        ("run m.py:modle", "it has: model, simulator"),
        ("run m.py:model", "--data FILE"),
        ("run m.py:model --data truth.npy", ".json or .npz"),
        ("run m.py:simulator --data data.json", "Leave out --data"),
        ("run m.py:simulator --thinning 2", "--thinning can set only"),
        ("run m.py:simulator --sampler broken", "line 19: return undefined_name"),
        ("run exits.py:model", "sys.exit"),
        ("check --draws draws.npy", "--truth FILE"),
        ("check --draws truth.npy --truth draws.npy", "have shape (300, 2)"),
        ("predictive none.csv", "no such file"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(words, message, command):
    status, out, err = command(f"{words} --json")
    assert (status, out, err.count("sbival: error: ")) == (2, "", 1)
    assert message in err
    assert "Traceback" not in err


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere the cache folder cannot be moved.")
@pytest.mark.slow
@pytest.mark.both_jax
def test_a_second_process_compiles_nothing(tmp_path):
    def cached():
        words = [sys.executable, "-m", "sbival", "run", "m.py:simulator", "-n", "50", "--json"]
        words += FIRMLY.split()
        home = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "JAX_COMPILATION_CACHE_DIR": ""}
        done = subprocess.run(words, env=os.environ | home, capture_output=True, check=True)
        return json.loads(done.stdout), sorted((tmp_path / "cache" / "sbival").glob("*-cache"))

    first = cached()
    assert first[1]
    assert cached() == first


@pytest.mark.slow
@pytest.mark.both_jax
def test_the_processes_of_a_timeout_leave_the_cache_in_order(tmp_path):
    words = [sys.executable, "-m", "sbival", "run", "m.py:simulator", "--fit-timeout", "100"]
    home = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"} | home
    done = subprocess.run(
        [*words, "-n", "8", *FIRMLY.split()], env=environment, capture_output=True, check=True
    )
    assert b"compilation cache" not in done.stderr
    entries, dates = (list(tmp_path.glob(f"cache/sbival/*-{end}")) for end in ("cache", "atime"))
    assert len(entries) == len(dates) > 0


def test_a_file_that_holds_both_simulator_and_sampler_is_run_once(command):
    status, out, err = command("run m.py:simulator --sampler m.py:narrow --num-simulations 100")
    assert status == 1
    assert (out + err).count("chatter") == 1


def test_only_and_exclude_choose_what_is_judged(command):
    np.save("draws", helpers.arrays(0, bias=[0, 2])[0])
    words = f"check --draws draws.npy --truth truth.npy --data y.npy {FIRMLY}"
    for choice, status in (("--only theta[0]", 0), ("--exclude theta[1]", 0), ("--only th*", 1)):
        assert command(f"{words} {choice}")[0] == status
    status, _, error = command(f"{words} --only theta[0] mu")
    assert status == 2 and "'mu' in only matches nothing" in error and "theta[1]" in error
    assert "matches nothing" in command("run m.py:simulator --exclude mu")[2]
