"""CmdStan 2.39 wrote the samples from the two models. Fits 1 and 10 saved their warm-up."""

import pathlib
import shutil

import numpy as np
import pytest

import sbival

SAMPLES = pathlib.Path(__file__).parents[2] / "samples" / "cmdstan"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES, tmp_path / "cmdstan"))
    np.savez("truth.npz", theta=np.zeros((3, 2)), m=np.arange(18.0).reshape(3, 2, 3))
    np.savez("one.npz", theta=np.zeros((1, 2)))


def test_the_means_are_those_of_stansummary():
    run = sbival.read_draws("fits", "truth.npz")
    assert (run.num_simulations, run.num_draws, run.num_chains) == (3, 22, 2)
    np.testing.assert_allclose(run.draws["theta[1]"].mean(1), [4.88298, 9.80157, 50.1021], 1e-5)
    np.testing.assert_allclose(run.draws["m[2,3]"].mean(1), [-14.8682, -30.9704, -150.165], 1e-5)
    assert run.truth["m[2,1]"].tolist() == [3, 9, 15]
    assert run.info["divergences"].tolist() == [0, 0, 0]
    assert run.info["transitions"].tolist() == [22, 22, 22]


def test_divergences_are_of_the_kept_transitions_after_warm_up():
    lines = pathlib.Path("fits/sim1_1.csv").read_text().splitlines()
    header, *rows = [place for place, line in enumerate(lines) if not line.startswith("#")]
    column = lines[header].split(",").index("divergent__")
    for place in rows:
        cells = lines[place].split(",")
        lines[place] = ",".join([*cells[:column], "1", *cells[column + 1 :]])
    pathlib.Path("all.csv").write_text("\n".join(lines))
    info = sbival.read_draws(["all.csv", "fits/sim1_2.csv"], "one.npz").info
    assert (len(rows), info["divergences"][0], info["transitions"][0]) == (22, 11, 22)


def test_approximations_are_plain_draws_without_the_row_of_means():
    run = sbival.read_draws("variational.csv", "one.npz")
    assert (run.num_draws, run.num_chains, run.draws["theta[1]"][0, 0]) == (10, None, 4.8706633)
    assert any("Unranked" in note and "m[1,1]" in note for note in run.notes)
    assert sbival.read_draws("pathfinder.csv", "one.npz").num_draws == 10
    with pytest.raises(ValueError, match="no posterior draws"):
        sbival.read_draws("optimize.csv", "one.npz")


def test_a_missing_or_misnamed_chain_is_refused():
    pathlib.Path("fits/sim1_2.csv").rename("kept.csv")
    with pytest.raises(ValueError, match="5 CmdStan files do not divide among the 3"):
        sbival.read_draws("fits", "truth.npz")
    shutil.copy("kept.csv", "fits/sim99.csv")
    with pytest.raises(ValueError, match="differ in their data file"):
        sbival.read_draws("fits", "truth.npz")


def test_a_chain_that_was_stopped_is_read_with_a_note():
    lines = pathlib.Path("fits/sim1_2.csv").read_text().splitlines(keepends=True)
    pathlib.Path("fits/sim1_2.csv").write_text("".join(lines[:-8])[:-30])
    run = sbival.read_draws("fits", "truth.npz")
    assert run.info["given_draws"].tolist() == [18, 22, 22]
    assert "sim1_2.csv has 7 draws, but its settings promise 11" in " ".join(run.notes)


SHAPES = {"mu": [1.0], "z": [10 + 20j], "pair:2": [[40.0, 50]], "v": [[10 + 20j, 20 + 40j]]}


@pytest.mark.parametrize(
    ("path", "count"),
    [("shapes/sample", 20), ("shapes/laplace", 10), ("shapes/pathfinder", 6), ("shapes/vi", 5)],
)
def test_every_method_with_its_side_files_and_with_complex_numbers_and_tuples(path, count):
    np.savez(f"{path}/truth.npz", **SHAPES)
    run = sbival.read_draws(path, f"{path}/truth.npz")
    assert run.num_draws == count
    assert len(run.draws) == 9
    for name, draws in run.draws.items():
        assert draws.mean() == pytest.approx(run.truth[name][0], abs=3)
    assert "side files" in run.notes[0]


def test_generated_quantities_and_a_diagnostic_file_by_themselves():
    pathlib.Path("truth.csv").write_text("t.1:1,t.2:1\n1,3\n")
    run = sbival.read_draws("shapes/sample/gq.csv", "truth.csv")
    assert run.draws["t.2:1"].tolist() == [[3] * 8]
    with pytest.raises(ValueError, match="diagnostic file"):
        sbival.read_draws("shapes/sample/fit_diagnostic.csv", "truth.csv")


def test_a_matrix_without_names_is_matched_by_index_and_a_flat_one_is_refused():
    np.save("m.npy", np.arange(18.0).reshape(3, 2, 3))
    assert sbival.read_draws("fits", "m.npy").truth["m[2,1]"].tolist() == [3, 9, 15]
    np.save("m.npy", np.zeros((3, 8)))
    with pytest.raises(ValueError, match=r"by rows or by columns.*names="):
        sbival.read_draws("fits", "m.npy")
