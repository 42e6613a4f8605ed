"""C2ST, MMD and its permutation test for two sets of independent draws."""

import numpy as np
from jaxtyping import Float

from sbival.core.compile.contexts import one_blas_thread
from sbival.diagnostics.observed.space import scale
from sbival.results.draw_comparison import DrawComparison
from sbival.stats import c2st, chains, mmd

FEWEST = 20
MOST = 10_000
_MOST_FOR_MMD = 3000
_STEPS = (400, 2000)
_LENGTH_MEASURED = 50_000
_COLUMNS_MEASURED = 64

Draws = Float[np.ndarray, "_draws D"]


@one_blas_thread()
def compare_sets(
    draws: Draws, reference: Draws, names: list[str], random: np.random.Generator
) -> DrawComparison:
    """Both hold finite numbers, and at least `FEWEST` draws."""
    (draws, own), (reference, theirs) = (
        _independent(what, given, random)
        for what, given in (("draws", draws), ("reference draws", reference))
    )
    notes, count = [*own, *theirs], min(len(draws), len(reference))
    if len(draws) != len(reference):
        notes.append(f"C2ST needs sets of one size, and used {count:,} of each.")
    # Both sets are scaled alike, so that the permutation test stays exact.
    pooled = scale(np.concatenate([draws, reference]))
    first, second = pooled[: len(draws)], pooled[len(draws) :]
    order = random.permutation(len(pooled))
    median = mmd.median_distance(pooled[order])
    pairs = np.stack([first[:count], second[:count]], axis=1).clip(-20, 20)
    return DrawComparison(
        c2st=c2st.accuracy(pairs, int(np.clip(count // 3, *_STEPS)), random),
        mmd=mmd.squared_mmd(first[:_MOST_FOR_MMD], second[:_MOST_FOR_MMD], median),
        p_value=mmd.permutation_p_value(pooled[order], order < len(draws), median, random),
        names=tuple(names),
        draws=draws,
        reference=reference,
        notes=tuple(notes),
    )


def _independent(what: str, draws: Draws, random: np.random.Generator) -> tuple[Draws, list[str]]:
    """Thinned, without copies, shuffled and cut. A classifier would learn a chain's own path."""
    notes, total = [], len(draws)
    chain = chains.as_chains(draws[None, :_LENGTH_MEASURED, :_COLUMNS_MEASURED], 1)
    time = chains.autocorrelation_time(chain)
    if time > chains.time_of_independent_draws(chain):
        stride = chains.thinning_for(time)
        if total // stride >= FEWEST:
            draws = draws[::stride]
            notes.append(f"The {what} are autocorrelated, and were thinned by {stride}.")
        else:
            notes.append(
                f"The {what} are sorted, or a chain too short to thin. They were taken as "
                "independent, which for a chain overstates every difference."
            )
    copies = 1 - len(np.unique(draws, axis=0)) / len(draws)
    if copies > 0.05 and (draws != np.rint(draws)).any():
        notes.append(
            f"{copies:.0%} of the {what} are copies of others. Unless the parameters are discrete, "
            "that overstates every difference: resample fewer."
        )
    if len(draws) > MOST:
        notes.append(f"Of {len(draws):,} {what}, {MOST:,} were picked at random.")
    return draws[random.permutation(len(draws))[:MOST]], notes
