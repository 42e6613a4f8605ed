"""`sbival.read_draws`: read fits that were made elsewhere from their files."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from sbival.api.arrays import in_standard_order, run_from_arrays
from sbival.api.uneven import run_from_fits
from sbival.core import inputs
from sbival.core.columns import as_columns, take_rows
from sbival.core.types import Fit, Path, PyTree, Run
from sbival.diagnostics.candidates.fits import declare_chains
from sbival.io.files import BadFile
from sbival.io.readers import rows
from sbival.io.readers.contract import UNNAMED, Contents, File
from sbival.io.readers.fits import Reading, read_fits
from sbival.io.readers.folders import find_files
from sbival.io.readers.names import named
from sbival.io.readers.pairing import Arrays, pair_parameters
from sbival.io.readers.registry import find_file, reader_of, suffixes
from sbival.io.readers.weights import Choice

_COLUMNS_COMPARED = 32


def read_draws(
    draws: Path | Sequence[Path],
    truth: Path | None = None,
    *,
    data: Path | None = None,
    axes: str | None = None,
    names: Mapping[str, str] | Sequence[str] | None = None,
    weights: str | Literal[False] | None = None,
    log_weights: str | None = None,
    warmup: float | None = None,
    num_chains: int | None = None,
) -> Run:
    """Read posterior draws and their true parameters from files into a run for `check`.

    The files may be npy, npz, tables in text or Parquet, ArviZ's netCDF, or those of CmdStan,
    GetDist, cobaya, PolyChord, MultiNest, UltraNest, anesthetic, bilby and emcee. "file.npz:name"
    picks one array, and "file.nc:group" one group. Nothing is unpickled. If a file declares
    chains, `check` thins them. Weighted fits, and fits of unequal length, are resampled to one S.

    Args:
        draws: One file with the S draws of all N fits, [N, S, ...] for each parameter. Or a list,
            a folder or a pattern such as "fits/*.csv", with a file of [S, ...] for each fit or
            each chain. A tool's side files are left out. The others are sorted by name, sim2
            before sim10, and paired with the truths in that order.
        truth: One file with the true parameters of each simulation, [N, ...]. Results of bilby
            that have injections need none.
        data: One file with the data of each simulation, [N, ...].
        axes: For draws in one npy or npz file, the order of the axes if it is not "NSD"
            (simulations, draws, parameters). sbi's is "SND".
        names: A dict from names in the draws to those in the truth. Or a list that names the
            columns of a file which has no names, such as emcee's.
        weights: The column that holds the draws' weights, if it is not called "weight" or the
            like. False says that there are none.
        log_weights: The column that holds their logs, if it is not called "log_weight" or the like.
        warmup: The share of each chain to drop, in the formats that keep their warm-up: by default
            0.5 for emcee, and 0.3 for the Markov chains of GetDist and cobaya. It is refused for
            any other file.
        num_chains: Declares each fit to be this many Markov chains, if its file does not say.

    Returns:
        A `Run` with draws [N, S, ...] and truth [N, ...]: dicts by parameter name, or two arrays
        if neither file has names. Its `notes` say what was assumed or left out.

    Raises:
        ValueError: If a file is missing, damaged, too large or of an unknown kind; if the files
            disagree in their simulations, parameters or shapes, or could be matched in several
            ways; or if an option does not apply.
        TypeError: If an array does not hold numbers, or the draws or the truth are complex.
        ImportError: If the format needs an extra that is not installed.

    Example:
        >>> np.savez("draws.npz", mu=np.zeros((20, 9)))
        >>> np.savez("truth.npz", mu=np.zeros(20))
        >>> run = sbival.read_draws("draws.npz", "truth.npz")
        >>> run.num_simulations, run.num_draws, list(run.draws)
        (20, 9, ['mu'])
    """
    truth_file, data_file = (None if path is None else find_file(path) for path in (truth, data))
    found = find_files(draws, [file for file in (truth_file, data_file) if file])
    if truth_file and truth_file in found.files:
        raise BadFile(
            truth_file.path,
            "it is given as both the draws and the truth. Name the part that each is, as in "
            f"{truth_file.path.name}:draws, or keep the truth apart.",
        )
    bare = len(found.files) == 1 and found.files[0].suffix in suffixes("BARE_SUFFIXES")
    if axes is not None and not bare:
        kinds = " or ".join(suffix.removeprefix(".") for suffix in suffixes("BARE_SUFFIXES"))
        raise ValueError(f"axes is for draws in one {kinds} file; other files need none.")
    reading = _checked_reading(names, weights, log_weights, warmup)
    true = truth_file and named(_read_rows(truth_file), reading.columns, 1)
    whole = _read_bare(found.files[0], axes or "NSD") if bare else None
    drawn, true = read_fits(found, true, reading, whole)
    if num_chains is not None and drawn.num_chains not in (None, num_chains):
        raise ValueError(
            f"The draws come in {drawn.num_chains} chains. Leave out num_chains (--num-chains)."
        )
    if num_chains is not None:
        drawn = dataclasses.replace(drawn, num_chains=inputs.whole_number("num_chains", num_chains))

    paired, truths, notes = pair_parameters(drawn, true)
    stated = "NSD" if axes or not bare else None
    if bare and true.simulations is None:  # Swapped axes get a better message than a count would.
        run_from_arrays(_tree(paired), _tree(truths), None, stated)
    drawn, true = (
        dataclasses.replace(drawn, arrays=paired),
        dataclasses.replace(true, arrays=truths),
    )
    run = _paired_run(drawn, true, data_file, stated, by_file=len(found.files) > 1)
    return dataclasses.replace(
        run, notes=(*found.notes, *drawn.notes, *true.notes, *notes, *run.notes)
    )


def _checked_reading(
    names: object, weights: object, log_weights: object, warmup: float | None
) -> Reading:
    if weights is not None and log_weights is not None:
        raise TypeError("weights and log_weights both name the column of weights. Give one.")
    if (
        not isinstance(column := weights if log_weights is None else log_weights, str | None)
        and column is not False
    ):
        raise TypeError(
            f"weights and log_weights name a column, but one is a {type(column).__name__}. An "
            "array goes to sbival.check(run, log_weights=...)."
        )
    if warmup is not None and inputs.fraction("warmup", warmup, closed=True) == 1:
        raise ValueError("warmup is 1, which leaves no draws. Give the share to drop, such as 0.5.")
    mapping = dict(names) if isinstance(names, Mapping) else {}
    columns = [names] if isinstance(names, str) else [] if mapping or not names else list(names)  # type: ignore[call-overload]
    if not all(isinstance(name, str) for name in (*mapping, *mapping.values(), *columns)):
        raise TypeError(f"names must be a dict or a list of names, but is {names!r}.")
    return Reading(mapping, columns, Choice(column, log_weights is not None), warmup)  # type: ignore[arg-type]


def _tree(arrays: Arrays) -> PyTree:
    return arrays.get(UNNAMED, arrays)


def _read_rows(file: File) -> Contents:
    return reader_of(file).read_rows(file)


def _read_bare(file: File, axes: str) -> Contents:
    """Read all fits from one file whose axes have no names, but are in the order `axes`."""
    stored = _read_rows(file)
    arrays = {name: in_standard_order(array, axes) for name, array in stored.arrays.items()}
    return dataclasses.replace(stored, arrays=arrays)


def _each_fit(drawn: Contents) -> list[Fit]:
    both = _tree(drawn.arrays), drawn.log_weights
    if drawn.lengths is None:
        fits = [take_rows(both, row) for row in range(drawn.num_rows)]
    else:
        ends = itertools.pairwise([0, *drawn.lengths.cumsum()])
        fits = [take_rows(take_rows(both, 0), slice(*span)) for span in ends]
    return [Fit(draws, log_weights=logs) for draws, logs in fits]


def _in_order(tree: PyTree, order: rows.Order) -> PyTree:
    """Rows that are in order already are not copied, so a memory map stays on the disk."""
    return tree if rows.is_in_order(order) else take_rows(tree, order)


def _paired_run(
    drawn: Contents, true: Contents, data: File | None, axes: str | None, *, by_file: bool
) -> Run:
    """The run of draws and truths that have the same names."""
    paired, truths = drawn.arrays, true.arrays

    def centres() -> tuple[np.ndarray, np.ndarray]:
        means = [
            as_columns(fit.draws, 1, float)[:, :_COLUMNS_COMPARED].mean(0)
            for fit in _each_fit(drawn)
        ]
        return np.array(means), as_columns(_tree(truths), 1, float)[:, :_COLUMNS_COMPARED]

    pairing = rows.pair_rows(drawn, true, centres, by_file=by_file)
    observed, notes = None, (*pairing.notes, *rows.numbering_note(pairing.labels))
    if data is not None:
        given = _read_rows(data)
        observed = _tree(_in_order(given.arrays, rows.data_rows(given, drawn, true, pairing)))
        notes += given.notes
    truth, info = _tree(_in_order(truths, pairing.truth)), _in_order(drawn.info, pairing.draws)
    if drawn.lengths is None and drawn.log_weights is None:
        draws = _tree(_in_order(paired, pairing.draws))
        run = run_from_arrays(draws, truth, observed, axes)
        run = declare_chains(run, drawn.num_chains) if drawn.num_chains else run
    else:
        fits = _each_fit(drawn)
        fits = [fits[row] for row in pairing.draws]
        run, _ = run_from_fits(fits, truth, observed, None, drawn.num_chains, [0, 0])
    return dataclasses.replace(run, info={**info, **run.info}, notes=(*run.notes, *notes))
