"""Drawing parameters from the prior, near the posterior of one data set.

Each draw from the prior is kept with a chance that falls off like a widened Gaussian fit to that
posterior. That chance is the proposal over the prior, so neither density is needed.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from sbival.core.columns import as_columns, finite_rows, join_rows, named_leaves, take_rows
from sbival.core.types import PyTree

_WIDENING = 1.5
"""In posterior sd. A narrower window would hide the errors, and a wider one bring in other data."""
_ROWS_PER_COLUMN = 4  # Correlations are shrunk, as if by so many uncorrelated draws per parameter.
_MOST_CORRELATED = 256  # Among more parameters, the window follows their axes.
_LEAST_SD = 1e-4, 0.5
"""In prior sd, for a continuous and a discrete parameter. A fit may never leave one value."""
_MOST_NUMBERS = 2**25
"""The prior is searched for at most this many numbers, which takes a second or two."""


@dataclasses.dataclass(frozen=True, eq=False)
class Window:
    """The log of the chance that a draw from the prior is kept, as a function of the parameters."""

    names: tuple[str, ...]
    centre: Float[np.ndarray, " D"]
    sd: Float[np.ndarray, " D"]
    whitener: Float[np.ndarray, "D D"] | None
    steepness: float = _WIDENING**-2

    def squares(self, params: PyTree) -> Float[np.ndarray, " n"]:
        """Each row's squared distance from the posterior's mean, in its sd."""
        leaves = named_leaves(params)
        z = (as_columns([leaves[name] for name in self.names], 1, float) - self.centre) / self.sd
        z = z if self.whitener is None else z @ self.whitener
        return np.einsum("nd,nd->n", z, z)

    def __call__(self, params: PyTree) -> Float[np.ndarray, " n"]:
        return -self.steepness * self.squares(params) / 2


class Nearby(NamedTuple):
    """The truths [n, ...], their window, and their root mean square distance in posterior sd."""

    truths: PyTree
    window: Window
    reach: float


def _window(draws: PyTree, from_prior: PyTree) -> Window:
    leaves, values = named_leaves(from_prior), as_columns(draws, 1, float)
    names = tuple(named_leaves(draws))
    usual = as_columns([leaves[name] for name in names], 1, float)
    spread = np.diff(np.nanquantile(usual, [0.1, 0.9], axis=0), axis=0)[0] / 2.56
    is_whole = (usual == np.rint(usual)).all(0)
    least = np.where(is_whole, _LEAST_SD[1], _LEAST_SD[0] * np.where(spread > 0, spread, 1))
    sd, (count, size), whitener = np.maximum(values.std(0), least), values.shape, None
    if size <= _MOST_CORRELATED:
        z, shrinkage = (values - values.mean(0)) / sd, min(1, size / count / _ROWS_PER_COLUMN)
        correlation = (1 - shrinkage) * z.T @ z / count
        np.fill_diagonal(correlation, 1)
        variances, axes = np.linalg.eigh(correlation)
        whitener = axes / np.sqrt(variances)
    return Window(names, values.mean(0), sd, whitener)


@np.errstate(all="ignore")
def draw_nearby(
    batches: Iterator[PyTree], draws: PyTree, count: int, random: np.random.Generator
) -> Nearby:
    """Keep `count` of the prior's `batches`, near the posterior `draws`.

    If too few lie that near, the window is widened just enough. Each draw gets the steepness up to
    which it would be kept, and those with the highest are independent draws under the next highest.
    """
    kept: list[PyTree] = []
    window, limits, seen = None, np.zeros(0), 0
    for batch in batches:
        window = window or _window(draws, batch)
        seen += sum(leaf.size for leaf in jax.tree.leaves(batch))
        squares = window.squares(batch)
        own = 2 * random.standard_exponential(len(squares)) / squares
        own = np.where(finite_rows(batch, len(own)), own.clip(max=window.steepness), 0)
        better = own > (limits[-1] if len(limits) > count else 0)
        limits = np.append(limits, own[better])
        best = np.argsort(-limits, kind="stable")[: count + 1]
        kept, limits = [take_rows(join_rows([*kept, take_rows(batch, better)]), best)], limits[best]
        if len(limits) > count and (limits[-1] == window.steepness or seen > _MOST_NUMBERS):
            break
    if window is None or len(limits) <= count:
        raise ValueError(
            f"The prior gave only {len(limits):,} finite draws, and {count:,} are needed. Mend it, "
            "or lower num_simulations."
        )
    truths = take_rows(kept[0], random.permutation(count))
    reach = float(np.sqrt(window.squares(truths).mean() / len(window.centre)))
    return Nearby(truths, dataclasses.replace(window, steepness=float(limits[-1])), reach)
