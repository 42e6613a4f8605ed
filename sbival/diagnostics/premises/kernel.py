"""The premises of a test of an MCMC kernel, whose chains start at the truths."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float

from sbival.diagnostics.premises.contract import Breach, Leeway

FEWEST_CHAINS = 100  # Fewer chains have too little power for a pass to mean much.
_ROUNDING = 1e-5  # A kernel may return a constant with this rounding error.
_FEWEST_MOVED = 0.1
"""A parameter must move in this share of the chains in which an independent draw would differ."""


def breaches_of_chains(
    simulator_faults: Sequence[str],
    finite: Bool[np.ndarray, " N"],
    moved: Mapping[str, float],
    independent: Float[np.ndarray, "N D"],
    reached: Float[np.ndarray, "N D"],
) -> Iterator[Breach]:
    """The broken premises. `moved` has, for each parameter, the share of chains that moved.

    `independent` has draws of the parameters from the prior, and `reached` a state of each chain.
    """
    total, anything = len(finite), Leeway(spared=frozenset())
    if simulator_faults:
        yield Breach("simulator", quoted=tuple(simulator_faults), leeway=anything, blocks_pass=True)
    # A discrete parameter may seldom change even in a good chain, so its moves are compared with
    # how often independent draws differ.
    differing = (independent[1:] != independent[:-1]).mean(0)
    shares = list(zip(moved.items(), differing, strict=True))
    have_left = (~np.isclose(reached, independent[0], _ROUNDING, _ROUNDING)).mean(0) > 0.5
    if fixed := tuple(itertools.compress(moved, have_left & (differing == 0))):
        yield Breach("constant_truths", quantities=fixed, leeway=anything, blocks_pass=True)
    if lost := total - int(finite.sum()):
        yield Breach("missing_fits", "non_finite_chains", count=lost, total=total, blocks_pass=True)
    if total < FEWEST_CHAINS:
        yield Breach("no_power", "few_chains", count=total, total=FEWEST_CHAINS, blocks_pass=True)
    if still := tuple(name for (name, share), usual in shares if share <= _FEWEST_MOVED * usual):
        yield Breach("no_power", "unmoved", quantities=still, blocks_pass=True)
