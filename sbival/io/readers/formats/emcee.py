"""The reader of emcee's HDF5 back end. A group holds `chain` [steps, walkers, D]."""

from typing import Any

from sbival.core.environment import optional
from sbival.core.formatting import listed
from sbival.io.files import BadFile, reading, require_memory
from sbival.io.readers.contract import UNNAMED, Contents, File, warmup_notes

SUFFIXES = PART_SUFFIXES = (".h5", ".hdf5")
WARMUP = 0.5  # emcee does not record its warm-up, so the customary first half is dropped.


def _runs(store: Any) -> list[str]:
    return [name for name, group in store.items() if "nwalkers" in getattr(group, "attrs", ())]


def recognises(file: File) -> bool:
    """Whether the file holds a run of emcee."""
    with reading(file.path, "HDF5"), optional("h5py").File(file.path, "r") as store:
        return bool(_runs(store))


def draw_files(files: list[File]) -> list[File]:
    """Keep all of emcee's files. Any other file in their folder is then a side file."""
    return files


def read_draws(file: File) -> Contents:
    """Read the steps after warm-up, with one walker after another."""
    path, share = file.path, WARMUP if file.warmup is None else file.warmup
    with reading(path, "emcee's HDF5"), optional("h5py").File(path, "r") as store:
        runs = _runs(store)
        if (name := file.part or (runs[0] if len(runs) == 1 else None)) not in runs:
            raise BadFile(
                path, f"it has the runs {listed(runs)}. Name one, as {path.name}:{runs[0]}."
            )
        # The array is made at its planned length, and a run that was stopped leaves zeros.
        chain, done = store[name]["chain"], int(store[name].attrs["iteration"])
        first, (_, walkers, size) = round(share * done), chain.shape
        # Putting the walkers one after another makes a second copy.
        require_memory(path, 2 * (done - first) * walkers * size * chain.dtype.itemsize)
        draws = chain[first:done].swapaxes(0, 1).reshape(1, -1, size)
    notes = warmup_notes(share)
    draws = draws.astype(float) if draws.dtype.itemsize > 8 else draws  # JAX has no long double.
    return Contents(path, {UNNAMED: draws}, num_chains=walkers, notes=notes, declares_weights=True)


def read_rows(file: File) -> Contents:
    """Refuse the file as a truth or as data."""
    raise BadFile(file.path, "it holds emcee's draws, and no truth or data.")
