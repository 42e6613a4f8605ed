"""Which number goes with which: elements, simulations, names and weights."""

import pathlib

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sbival
from sbival import cli
from sbival.io.readers.names import parse_column
from tests import helpers
from tests.helpers import SD, assert_same, assert_surely_rejected, firmly

DRAWS, TRUTH, Y = helpers.arrays(0, total=40, size=4, num_draws=6)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("truth.npy", TRUTH)


def table(columns="abcd", labels=range(40), draws=DRAWS):
    frame = pd.DataFrame(draws.reshape(-1, len(columns)), columns=list(columns))
    return frame.assign(sim=np.repeat(labels, draws.shape[1]))


def read(frame, truth="truth.npy", **options):
    frame.to_csv("draws.csv", index=False)
    return sbival.read_draws("draws.csv", truth, **options)


@pytest.mark.parametrize(
    ("column", "parsed"),
    [
        *((text, ("m", (1, 12))) for text in ("m[1,12]", "m[1, 12]", "m.1.12", "m.1.12.")),
        ("a.b[Choate,2]", ("a.b", ("Choate", 2))),
        ("z.2.real", ("z.real", (2,))),
        ("z[2,real]", ("z.real", (2,))),
        ("t.3:2.1", ("t:2", (3, 1))),
        ("sigma.2x", ("sigma.2x", ())),
    ],
)
def test_the_ways_to_write_an_element(column, parsed):
    assert parse_column(column) == parsed


def test_elements_go_by_their_indices_and_every_digit_is_kept():
    run = read(table(["x.10", "x.2", "x.1", "x.3"]).rename(columns={"x.10": "x.4"}))
    assert_same((run.truth["x.1"], run.draws["x.1"]), (TRUTH[:, 0], DRAWS[..., 2]))
    np.save("truth.npy", TRUTH.reshape(40, 2, 2))
    run = read(table(["m.1.1", "m.2.1", "m.1.2", "m.2.2"]))
    assert_same((run.truth["m[2,1]"], run.draws["m[2,1]"]), (TRUTH[:, 2], DRAWS[..., 1]))


def test_a_spare_axis_does_not_matter():
    np.save("draws.npy", DRAWS[..., :1]), np.save("truth.npy", TRUTH[:, 0])
    assert_same(sbival.read_draws("draws.npy", "truth.npy").draws, DRAWS[..., 0])


def test_simulations_out_of_order_beside_a_truth_without_labels():
    shuffled = np.random.default_rng(0).permutation(40)
    for labels in (shuffled, 7 * shuffled, [f"run{k}" for k in shuffled]):
        run = read(table(labels=labels), data="truth.npy")
        assert_same((run.draws["a"], run.truth["a"], run.data), (DRAWS[..., 0], TRUTH[:, 0], TRUTH))
        assert "matched in the files' order" in " ".join(run.notes)
    run = read(table(labels=shuffled, draws=DRAWS[shuffled]))  # As they finished.
    assert_same(run.draws["a"], DRAWS[..., 0])
    assert "matched by number" in " ".join(run.notes)


def test_files_that_are_named_after_the_truths_labels():
    for name, row in (("b", 0), ("a", 1)):
        np.savez(f"{name}.npz", mu=DRAWS[row, :, 0])
    pathlib.Path("truth.csv").write_text("sim,mu\nb,0\na,1\n")
    run = sbival.read_draws("*.npz", "truth.csv")
    assert_same((run.draws["mu"], run.truth["mu"]), (DRAWS[[1, 0], :, 0], np.array([1, 0])))


def test_dimensions_and_coordinates_go_by_name():
    drawn, true = DRAWS[:4], TRUTH[:4]  # Each netCDF file is slow to write and to read.
    coords = {"row": ["x", "y"], "column": ["p", "q"]}
    dims = ["simulation", "chain", "draw", *coords]
    draws = xr.Dataset({"m": (dims, drawn.reshape(4, 1, 6, 2, 2))}, coords)
    truth = xr.Dataset({"m": ([dims[0], *coords], true.reshape(4, 2, 2))}, coords)

    def turned(dataset):
        return dataset.isel(row=[1, 0]).transpose(..., "column", "row")

    for i in range(4):
        fit = draws.isel(simulation=i)
        (turned(fit) if i % 2 else fit).to_netcdf(
            f"fit{i}.nc", group="posterior", engine="h5netcdf"
        )
    turned(truth).to_netcdf("truth.nc", engine="h5netcdf")
    run = sbival.read_draws("fit*.nc", "truth.nc")
    assert_same((run.draws["m"], run.truth["m"]), (drawn.reshape(4, 6, 2, 2), truth["m"].values))
    pd.DataFrame(true, columns=["m[x,p]", "m[x,q]", "m[y,p]", "m[y, q]"]).iloc[:, ::-1].to_csv(
        "truth.csv", index=False
    )
    assert_same(sbival.read_draws("fit*.nc", "truth.csv").draws["m[y,p]"], drawn[..., 2])
    truth.assign_coords(row=["x", "z"]).to_netcdf("truth.nc", engine="h5netcdf")
    with pytest.raises(ValueError, match=r"coordinates x, z along 'row', but x, y"):
        sbival.read_draws("fit*.nc", "truth.nc")


def test_names_are_mapped(capsys):
    np.savez("truth.npz", beta=TRUTH[:, :2], mu=TRUTH[:, 2])
    frame = table(["b[1]", "b[2]", "Intercept", "mu"])
    with pytest.raises(ValueError, match="--names DRAWS=TRUTH"):
        read(frame, "truth.npz")
    run = read(frame, "truth.npz", names={"b": "beta", "Intercept": "mu"})
    assert_same((run.draws["beta[2]"], run.draws["mu"]), (DRAWS[..., 1], DRAWS[..., 2]))
    with pytest.raises(ValueError, match="names has c, but its draws are"):
        read(frame, "truth.npz", names={"b": "beta", "c": "mu"})
    command = "check --draws draws.csv --truth truth.npz --level 1e-6 --names b=beta Intercept=mu"
    assert cli.main(command.split()) == 0


@pytest.fixture
def weighted():
    """Draws from N(y / 2, 1.5^2), and their log weights."""
    draws, truth, y = helpers.arrays(0, total=300, spread=1.5 / SD)
    np.save("truth.npy", truth)
    logs = ((draws - y[:, None] / 2) ** 2).sum(-1) * (1 / 1.5**2 - 1 / SD**2) / 2
    return table("ab", range(300), draws), logs.ravel()


def test_a_column_of_weights_is_used_or_asked_about(weighted):
    frame, logs = weighted
    run = read(frame.assign(weight=np.exp(logs)))
    assert firmly.check(run).passed
    assert "The column 'weight' was read as weights." in run.notes
    assert_same(read(frame.assign(LogWt=logs)).draws, run.draws)
    assert_same(read(frame.assign(q=logs), log_weights="q").draws, run.draws)
    assert_surely_rejected(sbival.check(read(frame.assign(weight=np.exp(logs / 4)))))
    for columns in ({"w": np.exp(logs)}, {"weight": 1, "log_weight": logs}):
        with pytest.raises(ValueError, match=r"may have weights, in 'w.*--no-weights"):
            read(frame.assign(**columns))
    command = ["check", "--draws=draws.csv", "--truth=truth.npy", "--level=1e-6"]
    assert cli.main([*command, "--log-weights=log_weight"]) == 0
    assert cli.main([*command, "--no-weights"]) == 1


def test_a_parameter_may_be_called_weight_and_a_negative_weight_fails_its_simulation(weighted):
    frame, logs = weighted
    np.savez("truth.npz", weight=np.zeros(300))
    assert read(frame.rename(columns={"a": "weight"}), "truth.npz").num_draws == 99
    run = read(frame.assign(weight=np.where(np.arange(len(logs)) == 99 * 5, -1, np.exp(logs))))
    assert list(run.failures) == [5]
    assert "negative" in run.failures[5].message


def test_a_table_of_fits_of_unequal_length_in_a_long_form_and_between_spaces():
    frame = table().assign(draw=np.tile(range(6), 40)).drop(index=[0, 7])
    run = read(frame)
    assert run.info["given_draws"].tolist() == [5, 5] + [6] * 38
    assert_same(run.draws["b"][:2], np.array([DRAWS[0, 1:, 1], DRAWS[1, [0, 2, 3, 4, 5], 1]]))
    assert_same(read(frame.melt(["sim", "draw"])).draws, run.draws)
    np.savetxt("draws.txt", frame, header=" ".join(frame))
    assert_same(sbival.read_draws("draws.txt", "truth.npy").draws, run.draws)
