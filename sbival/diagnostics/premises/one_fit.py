"""The premises of a pass for one fit: its chains have converged, and the refit could tell."""

from collections.abc import Iterator

import numpy as np

from sbival.diagnostics.density.one_fit import FEWEST_EFFECTIVE, FitEvidence
from sbival.diagnostics.premises.contract import Breach

_HIGHEST_R_HAT = 1.05
_MOST_DIVERGENT = 0.01
"""With a greater share of divergent transitions, the refit's own steps may miss the same part."""
_UNVISITED = 0.015
"""With any divergences, this much of the refit beyond all the draws is what they point to."""
_FEWEST_IN_REFIT = 150
"""Chains that never move have an effective size of 64, and these have moved by little more."""
_WEIGHTY_MODE, _UNREACHED = 0.2, 0.005
"""A mode that looks this heavy is a doubt, if the refit spends less than that share in it."""


def breaches_of_fit(
    evidence: FitEvidence, names: list[str], divergences: int | None, *, has_discrete: bool
) -> Iterator[Breach]:
    """`names` are those of the judged columns. The likelier causes come first."""
    comparison, total = evidence.comparison, evidence.values[..., 0].size
    if not names:
        yield Breach("no_power", "nothing_moves", blocks_pass=True)
        return
    is_frequent = (divergences or 0) > _MOST_DIVERGENT * total
    if divergences and (is_frequent or comparison.beyond.max() > _UNVISITED):
        yield Breach("divergences", "divergent_fit", count=divergences, blocks_pass=True)

    def of_worst(values: np.ndarray, worst: int) -> dict:
        return {"quantities": (names[worst],), "value": float(values[worst]), "blocks_pass": True}

    # Few independent draws are no fault. Their error is known, and the sensitivity shows it.
    if comparison.ess.min() < min(FEWEST_EFFECTIVE, total / 3):
        worst = of_worst(comparison.ess, int(comparison.ess.argmin()))
        yield Breach("autocorrelation", "short_chains", total=FEWEST_EFFECTIVE, **worst)
    elif comparison.r_hat.max() > _HIGHEST_R_HAT and total >= 3 * FEWEST_EFFECTIVE:
        worst = of_worst(comparison.r_hat, int(comparison.r_hat.argmax()))
        yield Breach("autocorrelation", "chains_disagree", **worst)
    if has_discrete:  # Each chain of the refit keeps its discrete values, and so cannot mix.
        return
    if comparison.refit_ess.min() < _FEWEST_IN_REFIT:
        worst = of_worst(comparison.refit_ess, int(comparison.refit_ess.argmin()))
        yield Breach("no_power", "refit_is_stuck", **worst)
    shares = evidence.refit.modes.shares
    visits = np.bincount(evidence.refit.labels, minlength=len(shares)) / evidence.refit.labels.size
    if len(shares) > 1 and ((shares > _WEIGHTY_MODE) & (visits < _UNREACHED)).any():
        yield Breach("no_power", "unweighed_mode", blocks_pass=True)
