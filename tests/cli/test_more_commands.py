"""The commands for one fit, proposals, models and corrections."""

import json
import pathlib
import sys

import numpy as np
import pandas as pd
import pytest

import sbival
from sbival import cli
from tests import helpers

CODE = """
import numpyro, numpyro.distributions as dist

def model(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("b", dist.Normal().expand([2])), 1), obs=y)

prior, proposal = dist.Uniform(-5, 5), dist.Normal(1, 0.5)
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    pathlib.Path("m.py").write_text(CODE)
    pathlib.Path("y.json").write_text('{"y": [1.0, -1.0]}')
    return lambda words: (cli.main(words.split()), *capsys.readouterr())


@pytest.mark.slow
def test_fit_joins_the_columns_and_the_chains_of_tables(command):
    random = np.random.default_rng(0)
    for chain in (1, 2):
        draws = random.normal([0.5, 0.2], helpers.SD, (500, 2))  # The second mean should be -0.5.
        pd.DataFrame(draws[:, ::-1], columns=["b[2]", "b[1]"]).to_csv(f"c{chain}.csv", sep=";")
    status, out, _ = command(
        "fit m.py:model --data y.json --draws c1.csv c2.csv --json --table t.csv --html p.html"
    )
    answer = json.loads(out)
    assert (status, answer["format"], answer["num_chains"]) == (1, "sbival-fit", 2)
    biases = pd.read_csv("t.csv", index_col=0)["bias"]
    np.testing.assert_allclose(biases[["b[0]", "b[1]"]], [0, 0.7 / helpers.SD], atol=0.15)
    assert "sbival fit m.py:model" in pathlib.Path("p.html").read_text("utf-8")


def test_fit_refuses_several_fits_and_a_missing_density(command):
    pd.DataFrame({"sim": [0, 0, 1, 1], "b": 1.0}).to_csv("two.csv", index=False)
    assert "holds 2 fits" in command("fit m.py:model --data y.json --draws two.csv")[2]
    assert command("fit --draws two.csv")[::2] == (
        2,
        "sbival: error: Name either a model, as FILE.py:NAME, or a --log-posterior.\n",
    )


@pytest.mark.slow
def test_check_takes_a_proposal(command):
    random = np.random.default_rng(0)
    x = random.normal(theta := random.normal(1, 0.5, 500), 0.5)
    np.savez("round", theta=theta, x=x, draws=random.normal(x, 0.5, (99, 500)).T)
    words = f"check --draws round.npz:draws --truth round.npz:theta --level {helpers.NO_CHANCE}"
    assert command(words)[0] == 1
    assert command(f"{words} --log-prior m.py:prior")[0] == 3
    assert command(f"{words} --log-prior m.py:prior --log-proposal m.py:proposal")[0] == 0


def test_models_reads_evidences_or_probabilities_by_name(command):
    random = np.random.default_rng(0)
    y = random.normal(true := random.integers(2, size=400))
    np.save("y", y)
    odds, names = y - 0.5, np.where(true, "Effect", "null")
    table = {"Model": names, "log_evidence_null": 0, "log_evidence_effect": odds}
    pd.DataFrame(table).to_csv("z.csv", index=False)
    given = {"log_evidence": np.c_[0 * odds, odds], "true_models": true, "data": y}
    status, out, _ = command(f"models z.csv --data y.npy --json --level {helpers.NO_CHANCE}")
    assert (status, list(json.loads(out)["models"])) == (0, ["null", "effect"])
    expected = sbival.check_model_probabilities(**given, level=helpers.NO_CHANCE)
    assert json.loads(out)["p_value"] == pytest.approx(expected.p_value)
    assert command("models z.csv --prior 0.9 0.1")[0] == 1

    sure = 1 / (1 + np.exp(-4 * odds))
    pd.DataFrame({"true": true, "p_0": 1 - sure, "p_1": sure}).to_csv("p.csv", index=False)
    assert "overconfident" in command("models p.csv --truth true --plot p.png")[1]
    assert pathlib.Path("p.png").read_bytes().startswith(b"\x89PNG")
    assert "no column 'model'" in command("models p.csv")[2]
    np.save("y", y[1:])
    assert "has 399 rows" in command("models z.csv --data y.npy")[2]


@pytest.mark.slow
def test_a_saved_correction_mends_new_draws(command):
    for name, array in zip(("d", "t", "y"), helpers.arrays(0, total=600, bias=1), strict=True):
        np.save(name, array)
    words = "recalibrate --draws d.npy --truth t.npy --data y.npy --save c.npz --tolerance 0.4"
    status, out, _ = command(f"{words} --json")
    assert (status, json.loads(out)["before"]["verdict"]) == (0, "fail")

    np.save("new", np.random.default_rng(1).normal(0.5 + helpers.SD, helpers.SD, (2000, 2)))
    np.save("observed", [1.0, 1.0])
    assert "--observed FILE" in command("correct c.npz --draws new.npy --output o.npz")[2]
    assert command("correct c.npz --draws new.npy --observed observed.npy --output o.npz")[0] == 0
    np.testing.assert_allclose(np.load("o.npz")["theta"].mean(0), 0.5, atol=0.15)


@pytest.mark.slow
@pytest.mark.peers
def test_fit_takes_what_pymc_saved(command):
    pm = helpers.library("pymc")
    source = (
        "import pymc as pm\nwith pm.Model() as m:\n    pm.Normal('y', pm.Normal('b'), observed=2)"
    )
    pathlib.Path("in_pymc.py").write_text(source)
    with pm.Model():
        pm.Normal("y", pm.Normal("b"), observed=0)  # Not the data of the model that is checked.
        fit = pm.sample(300, tune=200, chains=2, cores=1, random_seed=0, progressbar=False)
    fit.to_netcdf("fit.nc")
    status, out, _ = command("fit in_pymc.py:m --draws fit.nc --json")
    answer = json.loads(out[out.index("{") :])
    assert (status, answer["num_chains"]) == (1, 2)
    assert answer["quantities"]["b"]["bias"] == pytest.approx(-1 / helpers.SD, abs=0.3)
