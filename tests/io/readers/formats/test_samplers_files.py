"""Folders as samplers leave them. samples/README.md says which tool wrote each."""

import gzip
import json
import pathlib
import shutil
import tracemalloc

import emcee
import h5py
import numpy as np
import pytest
from scipy import signal

import sbival
from sbival import cli
from sbival.io import files
from sbival.io.readers.formats import bilby
from tests import helpers
from tests.helpers import SD, firmly

SAMPLES = pathlib.Path(__file__).parents[2] / "samples"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES, tmp_path / "samples"))
    np.savez("ab.npz", a=[0.0], b=[0.0])


def expanded(*paths):
    rows = [own[round(0.3 * len(own)) :] for own in map(np.loadtxt, paths)]
    return np.concatenate([np.repeat(own[:, 2], own[:, 0].astype(int)) for own in rows])


@pytest.mark.parametrize(
    ("tool", "chains"), [("cobaya", ["sim1.1.txt"]), ("getdist", ["sim1_1.txt", "sim1_2.txt"])]
)
def test_repeats_are_expanded_after_the_warm_up(tool, chains):
    for given in (tool, f"{tool}/*", list(pathlib.Path(tool).iterdir())):
        run = sbival.read_draws(given, "ab.npz")
        steps = expanded(*(f"{tool}/{name}" for name in chains))
        assert run.num_chains == len(chains)
        assert set(run.draws["a"][0]) == set(steps)
        assert run.draws["a"].mean() == pytest.approx(steps.mean(), abs=0.05)
        assert "The first 30% of each chain was dropped" in " ".join(run.notes)
    assert sbival.read_draws(tool, "ab.npz", warmup=0).num_draws > run.num_draws


@pytest.mark.parametrize(
    ("given", "chains", "default"),
    [
        ("getdist-cooled/*.txt", 2, 0.3),
        ("getdist-reweighted/*.txt", 2, 0.3),
        ("cobaya-post/*.tilt.1.txt", 1, 0.3),
        ("cobaya-post/*.skip.1.txt", 1, 0),
    ],
)
def test_a_reweighted_chain_is_a_chain_and_loses_its_warm_up(given, chains, default):
    tables = [np.loadtxt(path) for path in pathlib.Path().glob(given)]
    for warmup, share in ((None, default), (0.5, 0.5)):
        run = sbival.read_draws(given, "ab.npz", warmup=warmup)
        kept = np.concatenate([rows[round(share * len(rows)) :, 2] for rows in tables])
        assert (run.num_chains, run.info["given_draws"][0]) == (chains, len(kept))
        assert set(run.draws["a"][0]) <= set(kept)


def test_post_processed_chains_replace_their_source():
    with pytest.raises(ValueError, match=r"different ways \(.post.skip, .post.tilt\)"):
        sbival.read_draws("cobaya-post", "ab.npz")
    pathlib.Path("cobaya-post/sim1.post.skip.1.txt").unlink()
    run = sbival.read_draws("cobaya-post", "ab.npz")
    helpers.assert_same(run.draws, sbival.read_draws("cobaya-post/*tilt.1.txt", "ab.npz").draws)
    assert "left out: sim1.1.txt" in run.notes[0]


def write_getdist(root, weights, minus_logs, draws):
    np.savetxt(f"{root}.txt", np.c_[weights, minus_logs, draws], "%.6e")
    pathlib.Path(f"{root}.paramnames").write_text("a\nb\n")


def test_cooled_chains_without_settings_pass():
    """Chains at temperature 2 that start 12 sd off, in files that do not say what they are."""
    random, total = np.random.default_rng(0), 60
    truth = random.normal(0, 100, (total, 2))  # So wide that the prior is as good as flat.
    noise = random.normal(size=(600, total, 2)) * (2 * (1 - 0.9**2)) ** 0.5
    noise[0] += 12
    steps = signal.lfilter([1], [1, -0.9], noise, axis=0).swapaxes(0, 1)
    pathlib.Path("cooled").mkdir()
    for i, (own, centre) in enumerate(zip(steps, random.normal(truth), strict=True)):
        half = (own**2).sum(1) / 4
        write_getdist(f"cooled/sim{i}", np.exp(-half), 2 * half, centre + own)
    np.save("truth.npy", truth)
    run = sbival.read_draws("cooled", "truth.npy")
    assert run.num_chains == 1 and (run.info["given_draws"] == 420).all()
    assert firmly.check(run).passed


def test_nested_points_and_independent_draws_are_no_chains():
    draws = np.random.default_rng(0).normal(size=(300, 2))
    half = (draws**2).sum(1) / 2
    order = np.argsort(-half)
    write_getdist("weighted", np.exp(-half), half, draws)
    write_getdist("nested", np.exp(-half[order]), half[order], draws[order])
    write_polychord("poly", draws, np.exp(-half))
    for name in ("weighted", "nested", "poly"):
        assert sbival.read_draws(f"{name}.txt", "ab.npz").num_chains is None
    assert sbival.read_draws("weighted.txt", "ab.npz", warmup=0.5).info["given_draws"] == 150
    for name in ("nested", "poly"):
        with pytest.raises(ValueError, match="no warm-up"):
            sbival.read_draws(f"{name}.txt", "ab.npz", warmup=0.5)


def test_derived_parameters_are_not_matched_by_position_and_heat_is_refused():
    np.save("ab.npy", np.zeros((1, 2)))
    assert list(sbival.read_draws("getdist", "ab.npy").draws) == ["a", "b"]
    settings = pathlib.Path("cobaya/sim1.updated.yaml")
    settings.write_text(settings.read_text().replace("temperature: 1", "temperature: 2"))
    with pytest.raises(ValueError, match="temperature 2"):
        sbival.read_draws("cobaya", "ab.npz")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: "\ufeff\n" + text.replace("\n", "\r\n\r\n").upper(), None),
        (lambda text: text.replace("   ", "\t"), None),
        (lambda text: text.replace(".", ","), "plain numbers between spaces"),
        (lambda text: text[:-40], "number of columns changed"),
    ],
)
def test_a_chain_as_an_editor_saves_it(change, words):
    clean, path = sbival.read_draws("cobaya", "ab.npz"), pathlib.Path("cobaya/sim1.1.txt")
    path.write_bytes(change(path.read_text()).encode())
    if words is None:
        return helpers.assert_same(sbival.read_draws("cobaya", "ab.npz").draws, clean.draws)
    with pytest.raises(ValueError, match=words):
        sbival.read_draws("cobaya", "ab.npz")


def write_polychord(root, draws, weights):
    """As its write_posterior_file does: the weight, -2 log L and the parameters, in E24.15E3."""

    def write(ending, rows):
        cells = (f"{x:.14E}".split("E") for x in np.ravel(rows))
        text = [f"{digits}E{int(power):+04d}".rjust(24) for digits, power in cells]
        pathlib.Path(f"{root}{ending}").write_text(
            "\n".join(map("".join, np.reshape(text, (len(rows), -1)))) + "\n"
        )

    write(".txt", np.c_[weights / weights.max(), 0 * weights, draws])
    write("_equal_weights.txt", np.c_[np.ones(3), np.zeros(3), draws[:3]])
    for ending in ("_dead.txt", "_dead-birth.txt", "_phys_live.txt", "_prior.txt"):
        write(ending, draws[:2])
    pathlib.Path(f"{root}.paramnames").write_text("a   a\nb   b\n")
    pathlib.Path(f"{root}.stats").write_text("Evidence estimates:\n")


def test_polychord_folders_pass_with_their_weights():
    draws, truth, y = helpers.arrays(0, total=60, spread=2, num_draws=130)
    weights = np.exp(-3 / 8 * ((draws - y[:, None] / 2) ** 2).sum(-1) / SD**2)
    pathlib.Path("chains/clusters").mkdir(parents=True)
    for i in range(60):
        write_polychord(f"chains/sim_{i}", draws[i, i:], weights[i, i:])
    write_polychord("chains/clusters/sim_0_1", draws[0], weights[0])
    np.save("truth.npy", truth)
    run = sbival.read_draws("chains", "truth.npy")
    assert firmly.check(run).passed
    helpers.assert_normal(run.draws["b"], y[:, 1] / 2, SD, atol=0.1)
    assert sbival.read_draws("chains/*_equal_weights.txt", "truth.npy").num_draws == 3
    with pytest.raises(ValueError, match=r"no posterior draws. Give sim_0\.txt"):
        sbival.read_draws("chains/sim_0_dead.txt", "ab.npz")


@pytest.mark.parametrize("name", ["nested.csv", "plain.csv", "nested.parquet"])
def test_anesthetics_tables_have_its_effective_size(name):
    weights = np.loadtxt("anesthetic/plain.csv", delimiter=",", skiprows=1)[:, 1]
    np.save("ab.npy", np.zeros((1, 2)))
    run = sbival.read_draws(f"anesthetic/{name}", "ab.npy")
    assert run.info["effective_size"] == pytest.approx(weights.sum() ** 2 / (weights**2).sum())
    assert run.draws["a"].mean() == pytest.approx(0.42, abs=0.1)
    assert sbival.read_draws("anesthetic/mcmc.csv", "ab.npz").num_chains == 1


def test_bilby_brings_its_own_truth_in_every_format(capsys):
    text = pathlib.Path("bilby/sim1_result.json").read_bytes()
    pathlib.Path("bilby/sim2_result.json.gz").write_bytes(gzip.compress(text))
    pathlib.Path("bilby/sim1_resume.pickle").write_bytes(b"never opened")
    shutil.copy("bilby/sim1_result.hdf5", "bilby/sim3_result.hdf5")
    run = sbival.read_draws("bilby")
    helpers.assert_same(run.truth, {"c": np.full(3, 2.0), "m": np.ones(3)})
    given = sorted(json.loads(text)["posterior"]["content"]["m"])
    np.testing.assert_array_equal(np.sort(run.draws["m"]), [given] * 3)
    assert cli.main(["check", "--draws", "bilby", "--level", "1e-9"]) == 3
    assert "injections" in capsys.readouterr().out
    with pytest.raises(ValueError, match="pickles are never loaded"):
        sbival.read_draws("bilby/sim1_resume.pickle")
    with pytest.raises(ValueError, match="holds no true parameters"):
        sbival.read_draws("cobaya")


def write_result(path, injection, mark=0.0, **columns):
    """The sample result, with another injection, and `mark` in every draw of c."""
    result = json.loads(pathlib.Path("bilby/sim1_result.json").read_text())
    posterior = result["posterior"]["content"] = columns or result["posterior"]["content"]
    result["injection_parameters"]["m"], posterior["c"] = injection, [mark] * len(posterior["m"])
    pathlib.Path(path).parent.mkdir(parents=True, exist_ok=True)
    pathlib.Path(f"{path}_result.json").write_text(json.dumps(result))


@pytest.mark.parametrize(
    "names",
    [
        ["result/{}_H1L1_merge", "result/{}_H1L1_par0", "result/{}_H1L1_par1"],
        ["result/{}_H1L1_merge", "final_result/{}_H1L1_merge", "result/{}_H1L1_par0"],
        ["result/{}_H1L1", "final_result/{}_H1L1", "result/{}_H1", "result/{}_L1"],
        ["result/{}_H1L1_par0", "result/{}_H1L1_par1", "result/{}_H1_merge"],
        ["result/{}_H1L1_reweighted", "result/{}_H1L1"],
        ["final_result/{}_H1L1_merge"],
    ],
)
def test_bilby_pipe_gives_one_fit_for_each_injection(names):
    for injection in (0, 2, 10):
        for mark, name in enumerate(names):
            label = f"pp_data{injection}_0-0_analysis"
            write_result(f"outdir/{name.format(label)}", injection, mark)
    run = sbival.read_draws("outdir")
    assert run.truth["m"].tolist() == [0, 2, 10] and not run.draws["c"].any()


def test_bilby_tells_parallel_runs_from_other_injections_and_names_an_unfinished_fit():
    for name, injection in (("a_par0", 1), ("a_par1", 1), ("b_par0", 2), ("b_par1", 3)):
        write_result(f"outdir/{name}", injection)
    assert sbival.read_draws("outdir").truth["m"].tolist() == [1, 2, 3]
    pathlib.Path("outdir/c_result.hdf5").touch()
    with pytest.raises(ValueError, match=r"c_result\.hdf5: the file is empty. Let that fit finish"):
        sbival.read_draws("outdir")


def test_merged_nested_runs_do_not_stay_in_the_order_of_their_likelihood():
    runs = np.sort(np.random.default_rng(0).normal(size=(2, 200))).ravel().tolist()
    write_result("outdir/a_merge", 0, m=runs, log_likelihood=runs)
    draws = sbival.read_draws("outdir").draws["m"][0]
    assert sorted(draws) == sorted(runs) and abs(np.corrcoef(draws[1:], draws[:-1])[0, 1]) < 0.25


def run_emcee(path, steps, name="mcmc"):
    store = emcee.backends.HDFBackend(path, name)
    sampler = emcee.EnsembleSampler(4, 2, lambda x: -(x**2).sum() / 2, backend=store)
    sampler.run_mcmc(np.random.default_rng(steps).normal(size=(4, 2)), steps)
    store.grow(5, None)  # As in a run that was stopped.
    return store


def test_emcee_without_its_warm_up_and_its_unwritten_steps():
    store = run_emcee("fit.h5", 20)
    for options, discard in (({}, 10), ({"warmup": 0.2}, 4)):
        run = sbival.read_draws("fit.h5", "ab.npz", names=["b", "a"], **options)
        np.testing.assert_array_equal(
            run.draws["a"][0], store.get_chain(discard=discard)[..., 1].T.ravel()
        )
        assert run.num_chains == 4
        assert f"The first {5 * discard}% of each chain" in run.notes[0]
    run_emcee("fit.h5", 3, "second")
    with pytest.raises(ValueError, match=r"runs mcmc, second. Name one, as fit\.h5:mcmc"):
        sbival.read_draws("fit.h5", "ab.npz")
    assert sbival.read_draws("fit.h5:second", "ab.npz", warmup=0).num_draws == 12
    with pytest.raises(ValueError, match="keeps no warm-up"):
        sbival.read_draws("bilby", warmup=0.5)


@pytest.mark.parametrize("path", sorted((SAMPLES / "r").iterdir()), ids=lambda path: path.name)
def test_tables_from_posterior_and_tidybayes(path):
    truth = {"mu": [1.0], "x": [[2.0, 3]], "m": [[[4.0, 6], [5, 7]]]}
    np.savez(
        "truth.npz", **{n: x for n, x in truth.items() if n != "m" or "spread" not in path.name}
    )
    run = sbival.read_draws(path, "truth.npz")
    assert len(run.draws) == (3 if "spread" in path.name else 7)
    assert run.num_draws == (12 if "weighted" in path.name else 6)
    assert run.num_chains == (None if "no_chains" in path.name else 2)
    for name, draws in run.draws.items():
        np.testing.assert_allclose(draws, run.truth[name][0], atol=0.3)


def test_an_old_arviz_prior_may_hold_more_than_the_posterior():
    run = sbival.read_draws("arviz-0.23.nc", "arviz-0.23.nc:prior")
    assert run.truth["theta"].tolist() == [[0, 10]]
    assert "Left out, as there are no draws of them: theta_log__, y." in run.notes


def test_the_size_limits_hold(monkeypatch):
    with h5py.File("huge.h5", "w") as store:
        store.create_dataset("mcmc/chain", (10**8, 1000, 100), float, chunks=(1, 10, 10))
        store["mcmc"].attrs.update(nwalkers=1000, iteration=10**8)
    with h5py.File("bilby/sim1_result.hdf5", "a") as store:
        store["posterior"].create_dataset("huge", (10**12,), float, chunks=(10,))
    pathlib.Path("a_result.json.gz").write_bytes(gzip.compress(bytes(10**6)))
    for module in (bilby, files):
        monkeypatch.setattr(module, "LARGEST_TEXT", 2000)
    for path in ("huge.h5", "bilby/sim1_result.hdf5", "a_result.json.gz", "cobaya/sim1.1.txt"):
        with pytest.raises(ValueError, match="the limit is"):
            sbival.read_draws(path, "ab.npz")


def test_memory_stays_near_the_size_of_what_is_ranked():
    pathlib.Path("wide").mkdir()
    for i in range(60):
        np.savez(
            f"wide/{i}.npz", a=np.zeros(2000 + 40_000 * (i == 7)), unranked=np.zeros((2000, 40))
        )
    np.savez("truth.npz", a=np.zeros(60))
    sbival.read_draws("wide", "truth.npz")
    tracemalloc.start()
    run = sbival.read_draws("wide", "truth.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * run.draws["a"].nbytes
