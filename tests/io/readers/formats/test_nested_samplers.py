"""The output of MultiNest and UltraNest, against the summaries that they wrote themselves."""

import json
import pathlib
import shutil

import numpy as np
import pytest

import sbival
from sbival.io.readers.contract import UNNAMED, File
from sbival.io.readers.formats import multinest, ultranest
from sbival.io.readers.formats.number_rows import read_numbers
from tests import helpers

SAMPLES = pathlib.Path(__file__).parents[2] / "samples"
CHAINS = "ultranest/sim1/run1/chains"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for tool in ("multinest", "ultranest"):
        shutil.copytree(SAMPLES / tool, tmp_path / tool)
    monkeypatch.chdir(tmp_path)
    np.savez("abc.npz", a=[0.0], b=[0.0], c=[0.0])


def weighted_means(reader, path):
    fit = reader.read_draws(File(pathlib.Path(path)))
    points = fit.arrays.get(UNNAMED, np.stack(list(fit.arrays.values()), -1))
    return np.average(points[0], 0, np.exp(fit.log_weights[0]))


def test_multinest_has_the_means_in_its_own_stats_file():
    means = [1.05832990585036169, 4.90321730722296589, 4.90321730722296474e-120]
    np.testing.assert_allclose(weighted_means(multinest, "multinest/sim1-.txt"), means, rtol=1e-9)
    equal = weighted_means(multinest, "multinest/sim1-post_equal_weights.dat")
    np.testing.assert_allclose(equal, means, rtol=0.1)


@pytest.mark.parametrize("root", ["sim1-", "sim1_", "sim1", ""])
@pytest.mark.parametrize("is_alone", [False, True])
def test_multinest_is_found_by_any_root_with_or_without_its_side_files(root, is_alone):
    expected = sbival.read_draws("multinest/sim1-.txt", "abc.npz")
    assert expected.num_chains is None
    np.testing.assert_allclose(expected.draws["c"], 1e-120 * expected.draws["b"])
    pathlib.Path("out").mkdir()
    for path in pathlib.Path("multinest").glob("*-.txt" if is_alone else "*"):
        shutil.copy(path, "out/" + path.name.replace("sim1-", root))
    for given in ("out", f"out/{root}.txt"):
        helpers.assert_same(sbival.read_draws(given, "abc.npz").draws, expected.draws)


@pytest.mark.parametrize(
    ("name", "text"), [("params.json", '["b", "a", "c"]'), (".paramnames", "b x\na y\nc* z\n")]
)
def test_multinest_takes_names_from_a_side_file(name, text):
    pathlib.Path(f"multinest/sim1-{name}").write_text(text)
    run = sbival.read_draws("multinest", "abc.npz")
    assert run.draws["a"].mean() == pytest.approx(4.9, abs=0.4)


def test_ultranest_has_the_means_in_its_own_summary():
    summary = json.loads(pathlib.Path(CHAINS, "../info/results.json").read_text())
    means = summary["posterior"]["mean"]  # It takes them from the equally weighted draws.
    np.testing.assert_allclose(
        weighted_means(ultranest, f"{CHAINS}/equal_weighted_post.txt"), means
    )
    weighted = weighted_means(ultranest, f"{CHAINS}/weighted_post.txt")
    np.testing.assert_allclose(weighted, means, atol=0.1)
    run = sbival.read_draws("ultranest", "abc.npz")
    np.testing.assert_allclose(run.draws["c"], run.draws["a"] + run.draws["b"])
    shutil.rmtree(f"{CHAINS}/../info")
    helpers.assert_same(sbival.read_draws("ultranest", "abc.npz").draws, run.draws)


@pytest.mark.parametrize(
    "path", ["multinest/sim1-post_equal_weights.dat", f"{CHAINS}/equal_weighted_post.txt"]
)
def test_equal_weights_give_no_draw_twice(path):
    lines = pathlib.Path(path).read_text().splitlines()
    assert len(set(lines)) < len(lines)
    draws = sbival.read_draws(path, "abc.npz").draws["a"][0]
    assert len(set(draws)) == len(draws) > 9


def test_runs_are_matched_to_the_truths_labels():
    pathlib.Path("truth.csv").write_text("sim,a,b,c\nsim1,1,1,1\nother,2,2,2\n")
    shutil.copytree("ultranest/sim1", "ultranest/other")
    shutil.copy("multinest/sim1-.txt", "multinest/other-.txt")
    for tool in ("ultranest", "multinest"):
        assert sbival.read_draws(tool, "truth.csv").truth["a"].tolist() == [2, 1]


def test_what_holds_no_posterior_is_refused_with_the_file_that_does():
    with pytest.raises(ValueError, match=r"unit cube. Give weighted_post\.txt"):
        sbival.read_draws(f"{CHAINS}/weighted_post_untransformed.txt", "abc.npz")
    with pytest.raises(ValueError, match=r"side file. Give sim1-\.txt"):
        sbival.read_draws("multinest/sim1-summary.txt", "abc.npz")
    for tool in ("multinest", "ultranest"):
        with pytest.raises(ValueError, match="no warm-up"):
            sbival.read_draws(tool, "abc.npz", warmup=0.2)
    shutil.copytree("ultranest/sim1/run1", "ultranest/sim1/run2")
    with pytest.raises(ValueError, match="2 runs of UltraNest for one simulation"):
        sbival.read_draws("ultranest", "abc.npz")
    assert sbival.read_draws("ultranest/*/run2", "abc.npz").num_simulations == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_bare_exponent_in_the_last_row_loses_no_earlier_row(tmp_path, encoding):
    path = tmp_path / "chain.txt"
    path.write_text("\nw p\n" + "1 -2.5E-001\n" * 5000 + "0.98-300 -1.5+100\n", encoding)
    values = read_numbers(path, ["p"], ["the weight"], has_header=True)
    assert values.tolist() == [[1, -0.25]] * 5000 + [[0.98e-300, -1.5e100]]
