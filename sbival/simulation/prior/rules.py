"""Writing a `reject` rule that removes a sample's faulty simulations, if the data show them."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from sbival.core.columns import holds_nan
from sbival.simulation.prior.faults import Rows, Sample, are_many
from sbival.simulation.sources import screening

_HEADROOM = 1000  # Data are kept up to this many times the lower quartile of their sizes.
_LARGEST_COUNT = 1e4
"""A count this large rounds a float32 log density by a hundredth of a nat. Counts that are just
short of absurd round it by whole nats, and a right sampler would fail on them."""
_LEAST_KEPT = 0.05  # With a rule that keeps fewer, a run of the default length could show little.


class Rule(NamedTuple):
    """The source code of a rule, and the share of the sample that it keeps."""

    code: str
    kept: float


def rule_for(sample: Sample, faulty: Rows, limits: dict[str, float]) -> Rule | None:
    """A rule that leaves enough simulations and next to no faulty ones, or None."""
    if faulty.all():
        return None
    kept, tests = np.ones(len(faulty), bool), []
    can_see = ~sample.failed_by("raised")
    for test, removed in _candidates(sample, faulty, limits):
        removed = removed & can_see
        if (removed & kept & faulty).any():
            kept &= ~removed
            tests.append(test)
    if not tests or kept.mean() < _LEAST_KEPT or are_many(faulty[kept]):
        return None
    return Rule(f"lambda data: {' | '.join(tests)}", float(kept.mean()))


def _candidates(
    sample: Sample, faulty: Rows, limits: dict[str, float]
) -> Iterator[tuple[str, Rows]]:
    """Tests of one leaf that work in JAX and NumPy alike, and the simulations that each removes."""
    paths = jax.tree_util.tree_flatten_with_path(sample.data)[0]
    for (path, leaf), (name, sizes) in zip(
        paths, screening.sizes_of(sample.data).items(), strict=True
    ):
        code, values = f"data{jax.tree_util.keystr(path)}", leaf.reshape(len(leaf), -1)
        usual = sizes[~faulty & (sizes > 0)]
        least, quartile = np.quantile(usual, [_LEAST_KEPT, 0.25]) if len(usual) else (1, 1)
        most = min(_HEADROOM * quartile, limits[name])
        if leaf.dtype == np.int32:  # Where all counts are large, they are the user's usual data.
            most = min(most, max(_LARGEST_COUNT, 100 * least))
        bound = float(f"1e{np.floor(np.log10(most)):.0f}")
        # NaN fails every comparison, so this form removes it too.
        yield f"~(abs({code}) < {bound:g}).all()", ~(abs(values) < bound).all(1)
        for edge in (0, 1) if holds_nan(leaf.dtype) else ():  # Rounding reaches a support's edge.
            yield f"({code} == {edge}).any()", (values == edge).any(1)
