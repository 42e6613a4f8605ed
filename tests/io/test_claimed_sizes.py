"""Small files that claim to hold a great deal."""

import io
import pathlib
import types
import zipfile

import h5netcdf
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sbival
from sbival import cli
from sbival.io.storage import archive

SAMPLES = pathlib.Path(__file__).parent / "samples"
SEVEN_TIB = (10**6, 10**3, 962)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("truth.npy", np.zeros(1))


def claiming(shape):
    file = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue() + bytes(64)


def write_zip(name, members, compression=zipfile.ZIP_STORED, size=None):
    with zipfile.ZipFile(name, "w", compression) as file:
        for member, content in members.items():
            file.writestr(member, content)
        file.filelist[-1].file_size = size or file.filelist[-1].file_size


@pytest.mark.parametrize("name", ["big.npy", "big.npz", "big.npz:theta"])
@pytest.mark.parametrize(
    ("shape", "message"), [(SEVEN_TIB, "the limit is 64 GB"), ((3, 3), "at most 64 follow")]
)
def test_a_header_that_claims_more_than_follows_is_refused(name, shape, message):
    pathlib.Path("big.npy").write_bytes(claiming(shape))
    write_zip("big.npz", {"theta.npy": claiming(shape)})
    with pytest.raises(ValueError, match=message):
        sbival.read_draws(name, "truth.npy")


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_zip_directory_that_backs_the_claim_is_not_believed(compression):
    write_zip("big.npz", {"theta.npy": claiming((10**9, 7))}, compression, size=60 * 10**9)
    with pytest.raises(ValueError, match="claims shape"):
        sbival.read_draws("big.npz", "truth.npy")


def test_the_best_compressed_honest_file_is_read():
    np.savez_compressed("zeros.npz", np.zeros((1, 2 * 10**6)))
    assert sbival.read_draws("zeros.npz", "truth.npy").num_draws == 2 * 10**6


@pytest.mark.parametrize("sample", ["run-v1.npz", "checkpoint-v1/piece-*1-*.npz"])
def test_a_saved_run_or_piece_with_such_a_header_is_damaged(sample):
    with zipfile.ZipFile(next(SAMPLES.glob(sample))) as file:
        members = {name: file.read(name) for name in file.namelist()}
    write_zip("big.npz", members | {"rejected.npy": claiming(SEVEN_TIB)})
    with pytest.raises(archive.DamagedFile, match="claims shape"):
        if sample.startswith("run"):
            sbival.load_run("big.npz")
        else:
            archive.read_archive(pathlib.Path("big.npz"), "piece", lambda _, x: x["rejected"])


def test_a_models_arguments_are_checked_too(capsys, monkeypatch):
    monkeypatch.syspath_prepend(".")
    pathlib.Path("m.py").write_text("def model(y): pass")
    write_zip("big.npz", {"y.npy": claiming(SEVEN_TIB)})
    assert cli.main(["run", "m.py:model", "--data", "big.npz"]) == 2
    assert "the limit is 64 GB" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("group", "variable", "axes"),
    [
        ("posterior", "theta", ("chain", "draw", "long")),
        ("posterior", "long", ("long",)),
        ("observed_data", "long", ("long",)),
        ("sample_stats", "diverging", ("chain", "draw", "long")),
    ],
)
def test_netcdf_with_a_huge_unwritten_dimension_is_refused(group, variable, axes):
    with h5netcdf.File("big.nc", "w") as file:
        file.dimensions = {"chain": 1, "draw": 4}
        file.create_group("posterior").create_variable(
            "mu", ("chain", "draw"), data=np.ones((1, 4))
        )
        node = file.groups.get(group) or file.create_group(group)
        node.dimensions["long"] = 10**12 if variable == "long" else 3 * 10**9
        node.create_variable(variable, axes, float, chunks=(1,) * len(axes), compression="gzip")
    with pytest.raises(ValueError, match=r"the limit is 64 GB|of memory"):
        sbival.read_draws("big.nc", "truth.npy")


def test_what_unpacks_past_the_memory_is_refused_unread(monkeypatch):
    pq.write_table(pa.table({"theta": [np.zeros(10**5)]}), "lists.parquet")
    np.savez_compressed("zeros.npz", np.zeros((1, 10**5)))
    little = types.SimpleNamespace(total=10**5, available=10**5)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: little)
    for name in ("lists.parquet", "zeros.npz"):
        with pytest.raises(ValueError, match="of memory"):
            sbival.read_draws(name, "truth.npy")
