import sys
import zipfile

import arviz_base
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sbival
from sbival.io import files
from tests import helpers

DRAWS, TRUTH, _ = helpers.arrays(0, total=12, size=3, num_draws=4)
NAMED = {"mu": DRAWS[..., 0], "theta": DRAWS[..., 1:]}
TRUE = {"mu": TRUTH[:, 0], "theta": TRUTH[:, 1:]}
COLUMNS = ["mu", "theta[1]", "theta[2]"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("draws.npy", DRAWS), np.save("truth.npy", TRUTH)
    np.savez("draws.npz", **NAMED), np.savez("truth.npz", **TRUE)


def wide(first=1):
    index = pd.MultiIndex.from_product(
        [first + np.arange(12), range(4)], names=["simulation", "draw"]
    )
    return pd.DataFrame(DRAWS.reshape(-1, 3), index, COLUMNS).reset_index()


def true_table(first=1):
    return pd.DataFrame(TRUTH, columns=COLUMNS).assign(simulation=first + np.arange(12))


def assert_columns(run):
    helpers.assert_same(run.draws, dict(zip(COLUMNS, np.moveaxis(DRAWS, -1, 0), strict=True)))
    helpers.assert_same(run.truth, dict(zip(COLUMNS, TRUTH.T, strict=True)))


@pytest.mark.parametrize("axes", ["NSD", "SND", "d,s,n", "[N, D, S]"])
def test_any_stated_axis_order_gives_the_same_draws(axes):
    order = ["NSD".index(letter) for letter in axes.upper() if letter.isalpha()]
    np.save("draws.npy", DRAWS.transpose(order))
    helpers.assert_same(sbival.read_draws("draws.npy", "truth.npy", axes=axes).draws, DRAWS)


def test_swapped_axes_are_refused_until_stated():
    np.savez("draws.npz", **{name: x.swapaxes(0, 1) for name, x in NAMED.items()})
    with pytest.raises(ValueError, match="--axes SND"):
        sbival.read_draws("draws.npz", "truth.npz")
    helpers.assert_same(sbival.read_draws("draws.npz", "truth.npz", axes="SND").draws, NAMED)
    with pytest.raises(ValueError, match="order of N"):
        sbival.read_draws("draws.npz", "truth.npz", axes="NND")


def test_arrays_are_picked_by_name_or_matched_in_order_with_a_note():
    np.savez("all.npz", samples=DRAWS, thetas=TRUTH, x=TRUTH + 1)
    run = sbival.read_draws("all.npz:samples", "all.npz:thetas", data="all.npz:x")
    helpers.assert_same((run.draws, run.truth, run.data), (DRAWS, TRUTH, TRUTH + 1))
    run = sbival.read_draws("draws.npy", "truth.npz")
    helpers.assert_same(run.draws, NAMED)
    assert "read as mu, theta[0], theta[1]" in run.notes[0]
    with pytest.raises(ValueError, match="both the draws and the truth"):
        sbival.read_draws("all.npz", "all.npz")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("long", [False, True])
def test_tables_in_any_row_order_are_matched_by_their_labels(suffix, long):
    for name, table in (("draws", wide()), ("truth", true_table())):
        keys = [key for key in ("simulation", "draw") if key in table]
        table = (table.melt(keys, var_name="parameter") if long else table).sample(
            frac=1, random_state=0
        )
        getattr(table, f"to_{suffix}")(f"{name}.{suffix}", index=False)
    assert_columns(sbival.read_draws(f"draws.{suffix}", f"truth.{suffix}"))
    assert_columns(sbival.read_draws(f"draws.{suffix}", "truth.npz"))
    run = sbival.read_draws("draws.npz", f"truth.{suffix}", data="truth.npy")
    assert_columns(run)
    helpers.assert_same(run.data, TRUTH)
    assert "Simulations 0 to 11 here are 1 to 12 in the files." in run.notes


def test_columns_of_words_are_left_out_with_a_note():
    wide().assign(model="funnel").to_csv("draws.csv", index=False)
    run = sbival.read_draws("draws.csv", "truth.npz")
    assert_columns(run)
    assert "Columns of draws.csv that were left out: model." in run.notes


def test_a_file_for_each_fit_is_sorted_by_number():
    for simulation, fit in wide().groupby("simulation"):
        fit[COLUMNS].to_csv(f"fit{simulation}.csv", index=False)
        np.save(f"fit{simulation}.npy", fit[COLUMNS].to_numpy())
    assert_columns(sbival.read_draws("fit*.csv", "truth.npz"))
    helpers.assert_same(sbival.read_draws("fit*.npy", "truth.npy").draws, DRAWS)
    np.save("fit5.npy", DRAWS[4, :, :2])
    with pytest.raises(ValueError, match=r"fit5.npy: it has \(2,\)"):
        sbival.read_draws("fit*.npy", "truth.npy")


def test_chains_are_declared_and_missing_values_fail_their_simulation():
    table = wide().assign(chain=lambda t: t.draw // 2, draw=lambda t: t.draw % 2, divergent__=1)
    table.sample(frac=1, random_state=1).to_csv("draws.csv", index=False)
    run = sbival.read_draws("draws.csv", "truth.npz")
    assert_columns(run)
    assert run.num_chains == 2
    assert run.info["divergences"].tolist() == run.info["transitions"].tolist() == [4] * 12
    wide().melt(["simulation", "draw"]).drop(index=9).to_csv("draws.csv", index=False)
    assert sbival.check(sbival.read_draws("draws.csv", "truth.npz")).failed.tolist() == [2]


@pytest.mark.parametrize(
    ("draws", "truth", "message"),
    [
        (
            pd.concat([wide(), wide().iloc[:1]]),
            true_table(),
            "line 50 repeats simulation 1, draw 0",
        ),
        (wide(), true_table(0), "has the simulations 0, 12"),
        (wide(), true_table().rename(columns={"mu": "nu"}), "in nu"),
        (wide(), true_table().rename(columns={"theta[2]": "theta[0]"}), r"in theta\[0\]"),
        (wide(), true_table().drop(columns="theta[2]"), "in theta\\."),
        (wide().drop(columns=["simulation", "draw"]), true_table(), "column called simulation"),
        (wide(5).sample(frac=1, random_state=0), true_table()[COLUMNS], "not in order"),
        (
            wide().melt(["simulation", "draw"]).drop(columns="value"),
            true_table(),
            "parameter and value",
        ),
    ],
)
def test_tables_that_do_not_line_up_are_refused(draws, truth, message):
    draws.to_csv("draws.csv", index=False), truth.to_csv("truth.csv", index=False)
    with pytest.raises(ValueError, match=message):
        sbival.read_draws("draws.csv", "truth.csv")


def test_netcdf_from_arviz_with_a_file_for_each_fit_or_one_for_all():
    trees = [
        arviz_base.from_dict(
            {
                "posterior": {n: x[i].reshape(2, 2, *x.shape[2:]) for n, x in NAMED.items()},
                "sample_stats": {"diverging": np.full((2, 2), i == 3)},
            }
        )
        for i in range(12)
    ]
    for i, tree in enumerate(trees):
        tree.to_netcdf(f"fit{i}.nc", engine="h5netcdf")
    run = sbival.read_draws("fit*.nc", "truth.npz")
    helpers.assert_same(run.draws, NAMED)
    assert (run.num_chains, run.info["divergences"].tolist()) == (2, [0, 0, 0, 4] + [0] * 8)
    assert run.info["transitions"].tolist() == [4] * 12

    stacked = xr.concat([tree["posterior"].to_dataset() for tree in trees], "simulation")
    prior = arviz_base.dict_to_dataset({name: x[None] for name, x in TRUE.items()})
    groups = {"posterior": stacked.transpose("draw", ..., "chain"), "prior": prior}
    xr.DataTree.from_dict(groups).to_netcdf("all.nc", engine="h5netcdf")
    run = sbival.read_draws("all.nc", "all.nc:prior")
    helpers.assert_same((run.draws, run.truth), (NAMED, TRUE))
    with pytest.raises(ValueError, match="GROUP: posterior, prior"):
        sbival.read_draws("draws.npz", "all.nc")


class Trap:
    def __reduce__(self):
        return pytest.fail, ("A user's file was unpickled.",)


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_nothing_is_unpickled(save):
    name = "trap.npy" if save is np.save else "trap.npz"
    save(name, np.array([Trap()]))
    with pytest.raises(ValueError, match="never loaded"):
        sbival.read_draws(name, "truth.npy")


@pytest.mark.parametrize("suffix", ["npy", "npz", "csv", "parquet", "nc", "xlsx"])
@pytest.mark.parametrize("content", [None, b"", b"\xff\xfe\x00junk"])
def test_missing_empty_and_damaged_files_are_named(suffix, content, tmp_path):
    if content is not None:
        (tmp_path / f"bad.{suffix}").write_bytes(content)
    with pytest.raises(files.BadFile, match=f"^bad.{suffix}: "):
        sbival.read_draws(f"bad.{suffix}", "truth.npy")


def test_sizes_past_the_limit_are_refused_unread():
    with open("huge.csv", "wb") as file:
        file.truncate(files.LARGEST_TEXT + 1)
    with pytest.raises(ValueError, match="the limit is 4 GB"):
        sbival.read_draws("huge.csv", "truth.npy")
    with zipfile.ZipFile("packed.npz", "w") as archive:
        archive.writestr("theta.npy", b"")
        archive.filelist[0].file_size = files.LARGEST_ARRAYS + 1
    with pytest.raises(ValueError, match="the limit is 64 GB"):
        sbival.read_draws("packed.npz", "truth.npy")


def test_a_missing_extra_gives_its_install_command(monkeypatch):
    wide().to_csv("draws.csv")
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match="pip install pandas pyarrow"):
        sbival.read_draws("draws.csv", "truth.npz")
