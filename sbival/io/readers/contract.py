"""The contract for a file format: a `Reader` turns a `File` into `Contents`."""

import dataclasses
import pathlib
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Int, Shaped

UNNAMED = ""
SIMULATION_NAMES = ("simulation", "sim", "sim_id", "simulation_id")


def _any_name(name: str) -> bool:
    return True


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
    is_wanted: Callable[[str], bool] = _any_name

    @property
    def suffix(self) -> str:
        """The path's suffix, in lower case. MultiNest's `.txt` is all suffix."""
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
        lengths: Each fit's number of draws, if those differ. The arrays are then [1, total, ...].
        log_weights: Those of the draws, in the arrays' two leading axes.
        axes: The dimensions of those parameters whose dimensions have names.
        aside: Arrays that are derived or only for bookkeeping, and so never matched by position.
        skipped: The names of the arrays that were not wanted.
        truth: The true parameters [N, ...], if the file of draws holds them.
        may_exceed: Whether a truth without draws is usual here, and can be left out.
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
    aside: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    truth: dict[str, np.ndarray] | None = None
    may_exceed: bool = False
    is_interleaved: bool = False
    declares_weights: bool = False

    @property
    def num_rows(self) -> int:
        """The number of simulations, N."""
        return len(next(iter(self.arrays.values())) if self.lengths is None else self.lengths)


class Reader(Protocol):
    """A file format. Any module or object with these members can join `registry.READERS`.

    A reader raises `BadFile` for a file that it cannot use. More members are optional:

    - `recognises(file)` says whether a file is of this format, if others share its suffix.
    - `PART_SUFFIXES` lists the suffixes that may be followed by `:part`.
    - `BARE_SUFFIXES` lists those whose axes have no names. One such file of draws holds all fits:
      it is read by `read_rows`, and the user's `axes` give the order of its axes.
    - `draw_files(files)` is for a tool that leaves other files beside its draws. It gets the files
      that it recognised in a folder, and returns those with draws. Plainer files are then left out.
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


def warmup_note(share: float) -> str:
    """The sentence for a format that keeps its warm-up."""
    return (
        f"The first {100 * share:g}% of each chain was dropped as warm-up. warmup=, or --warmup, "
        "sets that share."
    )


def divergence_counts(flags: Shaped[np.ndarray, "N S ..."]) -> dict[str, Shaped[np.ndarray, " N"]]:
    """Count each fit's divergences and transitions. A file has only the transitions it kept."""
    flags = flags.reshape(len(flags), -1)
    return {"divergences": np.nansum(flags, 1), "transitions": (~np.isnan(flags)).sum(1)}
