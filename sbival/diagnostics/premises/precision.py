"""The premise that truth and draws were rounded alike, and finely beside each posterior.

Where one side lies on a grid, `rounding` has put the other there too. These are the cases that it
cannot repair.
"""

import math
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool

from sbival.diagnostics.premises.contract import Breach, Facts, Leeway, tied_pairs

_OFF_STEP = 0.05
"""How far from a whole number of steps a gap may be, since a transform bends the grid."""


def rounding_is_fine(facts: Facts) -> Iterator[Breach]:
    """A posterior that falls between two steps cannot be judged."""
    plans = facts.observations.rounding.values()
    if names := tuple(name for plan in plans for name in plan.too_coarse):
        yield Breach("rounding", quantities=names, blocks_pass=True)


def rounding_is_known(facts: Facts) -> Iterator[Breach]:
    """Draws that were rounded before a transform lie on a grid that the truth cannot be put on."""
    if not (hidden := on_hidden_grid(facts)).any():
        return
    draws = facts.sampled_draws[..., hidden]
    tied = tied_pairs(draws.mT).mean(0) / math.comb(draws.shape[1], 2)
    names = tuple(name for name, flag in zip(facts.names, hidden, strict=True) if flag)
    yield Breach(
        "rounding",
        "before_transform",
        quantities=names,
        leeway=Leeway(moved=float(tied.sum()) * len(facts.truths), pooled=True),
        blocks_pass=bool(tied.max() > 0.5),
    )


@np.errstate(all="ignore")
def on_hidden_grid(facts: Facts) -> Bool[np.ndarray, " D"]:
    """The columns whose draws tie with each other but not with the truth, and lie steps apart."""
    draws, truths = facts.sampled_draws, facts.sampled_truths
    num_fits, num_draws, size = draws.shape
    hidden = np.zeros(size, bool)
    gaps = np.diff(np.sort(draws, axis=1), axis=1)
    ties, with_truth = (gaps == 0).sum((0, 1)), (draws == truths[:, None]).sum((0, 1))
    for q in np.flatnonzero((ties > num_fits / 4) & (ties > with_truth * num_draws)):
        # Neighbouring gaps are whole multiples of one step, which is often the lesser of the two.
        ratios = []
        for own in gaps[..., q]:
            apart = own[own > 0]
            if len(apart) > 1:
                lesser, greater = np.sort([apart[1:], apart[:-1]], axis=0)
                k = np.lexsort([greater, np.rint(np.log2(lesser / lesser.min()))])[0]
                ratios.append(greater[k] / lesser[k])
        whole = np.abs(np.array(ratios) - np.rint(ratios)) < _OFF_STEP
        hidden[q] = whole.sum() > max(4, 0.6 * len(ratios))
    return hidden
