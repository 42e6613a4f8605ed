"""The premises of a test of an MCMC kernel, whose chains start at the truths."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np
from jaxtyping import Bool, Float

from sbival.core.formatting import listed
from sbival.diagnostics.premises import reach, truths
from sbival.diagnostics.premises.contract import Breach, Leeway

FEWEST_CHAINS = 100
_ROUNDING = 1e-5
"""A kernel may give a constant back with this error."""
_FEWEST_MOVED = 0.1
"""A parameter must move in this share of the chains in which an independent draw would differ."""


def breaches_of_chains(
    finite: Bool[np.ndarray, " N"],
    moved: Mapping[str, float],
    independent: Float[np.ndarray, "N D"],
    reached: Float[np.ndarray, "N D"],
) -> Iterator[Breach]:
    """`moved` has each parameter's share of chains that moved.

    `independent` has draws of the parameters from the prior, and `reached` a state of each chain.
    """
    total = len(finite)
    # Even a good chain seldom visits a rare state, so moves are set against independent draws.
    differing = (independent[1:] != independent[:-1]).mean(0)
    shares = list(zip(moved.items(), differing, strict=True))
    have_left = (~np.isclose(reached, independent[0], _ROUNDING, _ROUNDING)).mean(0) > 0.5
    if fixed := tuple(itertools.compress(moved, have_left & (differing == 0))):
        yield truths.constant_truths(fixed, Leeway(spared=frozenset()))
    if not finite.all():
        cause = f"{total - finite.sum():,} of {total:,} chains gave NaN or infinity"
        yield Breach("missing_fits", cause, blocks_pass=True)
    if total < FEWEST_CHAINS:
        yield reach.powerless(f"{total} chains can show little, and {FEWEST_CHAINS} are needed")
    if still := [name for (name, share), usual in shares if share <= _FEWEST_MOVED * usual]:
        yield reach.powerless(f"the kernel hardly moves {listed(still)}, which no test can fault")
