"""Reading the draws of a single fit, for which there is no truth to match them with."""

from collections.abc import Sequence

from sbival.core.columns import take_rows
from sbival.core.fits import LibraryFit
from sbival.core.types import Path
from sbival.io.files import BadFile
from sbival.io.readers.contract import UNNAMED
from sbival.io.readers.discovery import find_draws
from sbival.io.readers.fits import Options, read_groups
from sbival.io.readers.matching.parameters import joined_into_arrays, named


def read_one_fit(paths: Sequence[Path], options: Options) -> tuple[LibraryFit, tuple[str, ...]]:
    """The fit, and notes on how it was read. Several files are its chains."""
    source = find_draws(paths, [])
    drawn = named(read_groups(source, [source.files], None, options, None), options.columns, 2)
    if drawn.num_rows > 1:
        raise BadFile(drawn.path, f"it holds {drawn.num_rows:,} fits. Give the draws of one.")
    arrays = joined_into_arrays({n: x for n, x in drawn.arrays.items() if n not in drawn.auxiliary})
    chains = drawn.num_chains or (len(source.files) if len(source.files) > 1 else None)
    fit = LibraryFit(
        take_rows(arrays.get(UNNAMED, arrays), 0),
        # Chains of unequal length cannot be told apart afterwards, so they count as one.
        1 if chains and drawn.lengths is not None else chains,
        int(drawn.info["divergences"][0]) if "divergences" in drawn.info else None,
        log_weights=take_rows(drawn.log_weights, 0),
    )
    return fit, (*source.notes, *drawn.notes)
