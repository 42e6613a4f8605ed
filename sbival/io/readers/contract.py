"""The contract for a file format: a `Reader` turns a `File` into `Contents`."""

import dataclasses
import pathlib
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Int, Shaped

UNNAMED = ""
SIMULATION_NAMES = ("simulation", "sim", "sim_id", "simulation_id")


class File(NamedTuple):
    """A file, and how to read it.

    Attributes:
        part: The array or group that the user picked by writing `path:part`.
        warmup: The share of each chain to drop, if the user has set it.
        is_wanted: Whether a column or a variable will be used. A reader may skip the others.
    """

    path: pathlib.Path
    part: str | None = None
    warmup: float | None = None
    is_wanted: Callable[[str], bool] = lambda name: True

    @property
    def suffix(self) -> str:
        """The suffix in lower case, even of a file called just `.txt`, as MultiNest's may be."""
        return "".join(self.path.name.lower().rpartition(".")[1:])


class Axis(NamedTuple):
    """One dimension of a parameter, with its coordinates as text if it has any."""

    name: str
    labels: tuple[str, ...] | None


@dataclasses.dataclass(frozen=True)
class Contents:
    """Arrays [N, ...] by name, or for draws [N, S, ...] with the chains one after another.

    Attributes:
        path: The file, or the first of several.
        arrays: Whole parameters, or scalar columns such as `theta[1]`. A lone array without a
            name is under the key `UNNAMED`.
        simulations: The label of each row, if the file has labels.
        num_chains: The chains in each fit, if the file declares them.
        info: Each fit's `divergence_counts`, if the file has them.
        notes: Sentences for the report on what was left out or assumed.
        lengths: Each fit's number of draws, if fits differ. The arrays are then [1, total, ...].
        log_weights: The log weight of each draw, shaped as the arrays' two leading axes.
        axes: Each parameter's dimensions, if the file names them.
        auxiliary: The names of derived and bookkeeping arrays, which are never matched by position.
        skipped: The names of the arrays that were not wanted.
        truth: The true parameters [N, ...], if the file of draws holds them.
        may_have_extras: Whether truths without draws are usual here, and can be left out.
        is_interleaved: Whether the rows of simulations are mixed, so that they have no order.
        declares_weights: Whether the format says if draws are weighted, so that no name is guessed.
    """

    path: pathlib.Path
    arrays: dict[str, np.ndarray]
    simulations: list[Any] | None = None
    num_chains: int | None = None
    info: dict[str, Shaped[np.ndarray, " N"]] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()
    _: dataclasses.KW_ONLY
    lengths: Int[np.ndarray, " fits"] | None = None
    log_weights: np.ndarray | None = None
    axes: dict[str, tuple[Axis, ...]] = dataclasses.field(default_factory=dict)
    auxiliary: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    truth: dict[str, np.ndarray] | None = None
    may_have_extras: bool = False
    is_interleaved: bool = False
    declares_weights: bool = False

    @property
    def num_rows(self) -> int:
        """The number of simulations, N."""
        return len(next(iter(self.arrays.values())) if self.lengths is None else self.lengths)


class Reader(Protocol):
    """A file format. Any module or object with these members can join `discovery.READERS`.

    A reader raises `BadFile` for a file that it cannot use. More members are optional:

    - `recognises(file)` says whether a file is of this format, if others share its suffix.
    - `PART_SUFFIXES` lists the suffixes that may be followed by `:part`.
    - `BARE_SUFFIXES` lists the suffixes of files whose axes have no names. One such file of draws
      holds all fits: it is read by `read_rows`, and the user's `axes` give the order of its axes.
    - `draw_files(files)` is for a tool that leaves other files beside its draws. It gets the files
      that it recognised in a folder, and returns those with draws. All other files are left out.
    - `group_chains(files, num_simulations)` is for a format with a file for each chain. It returns
      a list of files for each fit. The number of simulations is None if there is no truth yet.
    - `WARMUP` is for a format that keeps its warm-up: the share that is dropped by default.
      Its `read_draws` heeds `file.warmup`, or raises.
    """

    @property
    def SUFFIXES(self) -> tuple[str, ...]:
        """The endings of the files' names, in lower case and with the dot."""

    def read_draws(self, file: File) -> Contents:
        """Read draws [N, S, ...]. N is 1 for a file that holds one fit."""

    def read_rows(self, file: File) -> Contents:
        """Read truths or data [N, ...]."""


def warmup_notes(share: float) -> tuple[str, ...]:
    """The note for the report on how much warm-up was dropped, if any was."""
    note = f"The first {100 * share:g}% of each chain was dropped as warm-up."
    return (f"{note} warmup=, or --warmup, sets that share.",) if share else ()


@np.errstate(all="ignore")
def log_of(weights: np.ndarray) -> np.ndarray:
    """The log weights. A negative weight gives NaN, so that its fit counts as failed."""
    return np.log(weights.astype(float))


def divergence_counts(flags: Shaped[np.ndarray, "N S ..."]) -> dict[str, Shaped[np.ndarray, " N"]]:
    """Count each fit's divergences and transitions. A file has only the transitions it kept."""
    flags = flags.reshape(len(flags), -1)
    return {"divergences": np.nansum(flags, 1), "transitions": (~np.isnan(flags)).sum(1)}
