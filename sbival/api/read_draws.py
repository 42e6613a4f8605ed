"""`sbival.read_draws`: read fits that were made elsewhere from their files."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from sbival.api import runs
from sbival.core import inputs
from sbival.core.columns import take_rows
from sbival.core.types import Path, PyTree, Run
from sbival.diagnostics.candidates.fits import declare_chains
from sbival.io.files import BadFile
from sbival.io.readers.contract import UNNAMED, Contents, File
from sbival.io.readers.discovery import find_draws, find_file, reader_of, suffixes
from sbival.io.readers.fits import Options, read_fits
from sbival.io.readers.matching import simulations
from sbival.io.readers.matching.parameters import named, pair_parameters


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
            a folder or a pattern such as `"fits/*.csv"`, with a file of [S, ...] for each fit or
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
    source = find_draws(draws, [file for file in (truth_file, data_file) if file])
    if truth_file and truth_file in source.files:
        raise BadFile(
            truth_file.path,
            "it is given as both the draws and the truth. Name the part that each is, as in "
            f"{truth_file.path.name}:draws, or keep the truth apart.",
        )
    # A file is called bare if it holds all the fits in arrays whose axes have no names.
    is_bare = len(source.files) == 1 and source.files[0].suffix in suffixes("BARE_SUFFIXES")
    if axes is not None and not is_bare:
        kinds = " or ".join(suffix.removeprefix(".") for suffix in suffixes("BARE_SUFFIXES"))
        raise ValueError(f"axes is for draws in one {kinds} file; other files need none.")
    options = checked_options(names, weights, log_weights, warmup)
    true = truth_file and named(_read_rows(truth_file), options.columns, 1)
    if bare := _read_rows(source.files[0]) if is_bare else None:
        arrays = {name: runs.in_standard_order(x, axes or "NSD") for name, x in bare.arrays.items()}
        bare = replace(bare, arrays=arrays)
    drawn, true = read_fits(source, true, options, bare)
    if num_chains is not None:
        if drawn.num_chains not in (None, num_chains):
            raise ValueError(
                f"The draws come in {drawn.num_chains} chains. Leave out num_chains (--num-chains)."
            )
        drawn = replace(drawn, num_chains=inputs.whole_number("num_chains", num_chains))

    drawn, true = pair_parameters(drawn, true)
    known_axes = "NSD" if axes or not is_bare else None
    if is_bare and true.simulations is None:
        # This call only checks the shapes. Its error explains swapped axes, whereas matching the
        # rows below would report no more than unequal numbers of simulations.
        runs.from_arrays(_tree(drawn), _tree(true), None, known_axes)
    run = _paired_run(drawn, true, data_file, known_axes, by_file=len(source.files) > 1)
    return replace(run, notes=(*source.notes, *drawn.notes, *true.notes, *run.notes))


def checked_options(names: Any, weights: Any, log_weights: Any, warmup: float | None) -> Options:
    if weights is not None and log_weights is not None:
        raise TypeError("weights and log_weights both name the column of weights. Give one.")
    column = weights if log_weights is None else log_weights
    if column is not False and not isinstance(column, str | None):
        raise TypeError(
            f"weights and log_weights name a column, but one is a {type(column).__name__}. An "
            "array goes to sbival.check(run, log_weights=...)."
        )
    if warmup is not None and inputs.fraction("warmup", warmup, closed=True) == 1:
        raise ValueError("warmup is 1, which leaves no draws. Give the share to drop, such as 0.5.")
    mapping = dict(names) if isinstance(names, Mapping) else {}
    columns = [names] if isinstance(names, str) else [] if mapping or not names else list(names)
    if not all(isinstance(name, str) for name in (*mapping, *mapping.values(), *columns)):
        raise TypeError(f"names must be a dict or a list of names, but is {names!r}.")
    return Options(mapping, columns, column, log_weights is not None, warmup)


def _read_rows(file: File) -> Contents:
    return reader_of(file).read_rows(file)


def _tree(contents: Contents) -> PyTree:
    """The arrays as a run holds them: a dict by name, or the lone array if it has no name."""
    return contents.arrays.get(UNNAMED, contents.arrays)


def _in_order(tree: PyTree, order: simulations.Order) -> PyTree:
    """Take the rows in this order. Rows that have it are not copied, so a memory map stays one."""
    return tree if simulations.is_in_order(order) else take_rows(tree, order)


def _paired_run(
    drawn: Contents, true: Contents, data_file: File | None, axes: str | None, *, by_file: bool
) -> Run:
    """Match the simulations of draws and truths that have the same names, and make their run."""
    pairing = simulations.pair_rows(drawn, true, by_file=by_file)
    data, notes = None, (*pairing.notes, *simulations.numbering_note(pairing.labels))
    if data_file is not None:
        stored = _read_rows(data_file)
        data = _in_order(_tree(stored), simulations.data_rows(stored, drawn, true, pairing))
        notes += stored.notes
    truth, info = _in_order(_tree(true), pairing.truth), _in_order(drawn.info, pairing.draws)
    if drawn.lengths is None and drawn.log_weights is None:
        run = runs.from_arrays(_in_order(_tree(drawn), pairing.draws), truth, data, axes)
        run = declare_chains(run, drawn.num_chains) if drawn.num_chains else run
    else:
        fits = simulations.separate_fits(drawn)
        fits = [fits[row] for row in pairing.draws]
        run, _ = runs.from_fits(fits, truth, data, None, drawn.num_chains, [0, 0])
    return replace(run, info={**info, **run.info}, notes=(*run.notes, *notes))
