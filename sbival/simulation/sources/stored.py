"""Simulations that were made beforehand, used in place of a simulator."""

import dataclasses
import functools
from typing import Any, NoReturn

import jax
import numpy as np
from jaxtyping import Int
from scipy import special

from sbival.core.columns import as_columns, checksum, take_rows
from sbival.core.density import Density
from sbival.core.facts import Padding
from sbival.core.padding import at_own_size, filled
from sbival.core.protocols import Rule, SimulatorDetails
from sbival.core.types import PyTree, Quantity
from sbival.simulation.sources import screening
from sbival.simulation.sources.contract import Simulated, Source, shapes_of

_MOST_COMPARED = 2**22  # The test of order skips rows to stay within this many numbers.
_ORDER_LEVEL = 1e-6  # The chance that rows in random order are taken to be sorted.
_COMMON_SD = 0.3  # A flag has this sd if it is true in a tenth of the rows.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class StoredSimulations:
    """Pairs of parameters and data, with leaves [N, ...]. Simulation i is row i."""

    truth: PyTree
    data: PyTree
    log_likelihood: Quantity | None = None
    density: Density | None = None
    log_prior: Any = None
    log_proposal: Any = None
    padding: Padding | None = None

    def __len__(self) -> int:
        return len(jax.tree.leaves(self.truth)[0])

    def __repr__(self) -> str:
        return f"StoredSimulations({len(self):,} pairs)"

    @property
    def details(self) -> SimulatorDetails:
        """What the runner needs to know of them."""
        return SimulatorDetails(
            density=lambda: self.density,
            num_stored=len(self),
            look_sorted=lambda: self.look_sorted,
            stored_truths=self.truth,
            log_prior=self.log_prior,
            log_proposal=self.log_proposal,
            padding=self.padding,
        )

    @staticmethod
    def prior(*_: Any) -> NoReturn:
        """Raise, since there is no code to call."""
        raise TypeError(
            "Stored simulations cannot make new ones. Pass sbival.Simulator(prior, likelihood)."
        )

    likelihood = prior

    @functools.cached_property
    def look_sorted(self) -> bool:
        """Whether neighbouring rows have like parameters, so that the first are no fair sample."""
        size = sum(leaf[0].size for leaf in jax.tree.leaves(self.truth))
        step = -(-len(self) * size // _MOST_COMPARED)
        values = np.nan_to_num(as_columns(take_rows(self.truth, slice(None, None, step)), 1, float))
        ordered = np.sort(values, axis=0)
        # Each row gets flags: above the median, above the least, and far from the median. In
        # sorted rows, a flag either resembles its neighbour's or drifts from the start to the end.
        gaps = np.abs(values - ordered[len(values) // 2])
        upper = np.hstack([values > ordered[len(values) // 2], values > ordered[0]])
        signs = np.hstack([upper, gaps > np.median(gaps, 0)]).astype(float)
        signs = (signs - signs.mean(0))[:, signs.std(0) > 0]
        if not signs.size:
            return False
        is_common = signs.std(0) > _COMMON_SD  # Two rare values side by side prove nothing.
        signs /= np.linalg.norm(signs, axis=0)
        alike = is_common * (signs[1:] * signs[:-1]).sum(0) * len(signs) ** 0.5
        drift = np.abs(signs.cumsum(0)).max(0)
        p_value = min(special.ndtr(-alike.max()), special.kolmogorov(drift.max()))
        return bool(p_value * signs.shape[1] < _ORDER_LEVEL)


class StoredSource(Source):
    """Hands out stored simulations. A pilot's indices are far above N, and wrap round."""

    def __init__(self, stored: StoredSimulations, rule: Rule | None) -> None:
        self._stored, self.is_thread_safe = stored, rule is None
        self._rule = at_own_size(rule, stored.padding, 0)
        self.shapes = shapes_of(
            jax.tree.map(lambda leaf: leaf[0, ...], (stored.truth, stored.data))
        )

    @functools.cached_property
    def checksum(self) -> int:
        return checksum((self._stored.truth, self._stored.data))

    def __call__(self, index: Int[np.ndarray, " n"], *, catch: bool = True) -> Simulated:
        truth, data = take_rows((self._stored.truth, self._stored.data), index % len(self._stored))
        skipped = screening.skipped_rows(self._rule, data, len(index))
        failures = screening.non_finite(index, truth, filled(data, self._stored.padding), skipped)
        return Simulated(index, truth, data, skipped, failures)
