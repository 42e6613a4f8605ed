"""`sbival.compare_draws`: one fit against a reference posterior."""

from typing import Any

import numpy as np
from jaxtyping import Float

from sbival.api.runs import plain_draws
from sbival.core import inputs
from sbival.core.columns import as_columns, column_names, named_leaves
from sbival.core.compile.contexts import one_blas_thread
from sbival.core.formatting import listed
from sbival.core.types import PyTree, Seed
from sbival.diagnostics.observed.space import scale
from sbival.results.draw_comparison import DrawComparison
from sbival.stats import c2st, chains, mmd

# Fewer draws leave a classifier too little to train and test on, and more only cost time.
_FEWEST_DRAWS, _MOST_DRAWS = 20, 10_000
# MMD looks at every pair of draws, so its time grows with the square of their number.
_MOST_FOR_MMD = 3000
# The classifier takes one training step for every few draws, within these bounds.
_DRAWS_PER_STEP, _FEWEST_STEPS, _MOST_STEPS = 3, 400, 2000
# Scaled values are cut off here, so that one wild draw cannot dominate the training.
_FARTHEST = 20
# To save time, the autocorrelation is measured on only so many draws and parameters.
_LENGTH_MEASURED, _COLUMNS_MEASURED = 50_000, 64
# A classifier can learn repeated draws by heart, so more than this share of them gets a note.
_NOTED_COPIES = 0.05

Draws = Float[np.ndarray, "_draws D"]


def compare_draws(draws: PyTree, reference: PyTree, *, seed: Seed = 0) -> DrawComparison:
    """Measure how far the draws for one data set are from a reference posterior.

    Chains are thinned first, and at most 10,000 draws of each set are used.

    Args:
        draws: A NumPy, JAX or torch array [S, ...], or a dict of such arrays. [1, S, ...], as
            from BayesFlow, will do too.
        reference: Draws that you trust, such as a long MCMC run's, with the same names and shapes.
            Their number may differ.
        seed: An int or a JAX key, which decides every random number.

    Returns:
        A `DrawComparison`, with `c2st`, `mmd`, `p_value` and `plot()`.

    Raises:
        TypeError: If an array does not hold real numbers.
        ValueError: If the names or shapes differ, or a set has NaN, infinity or under 20 draws.

    Example:
        >>> draws, reference = np.random.default_rng(0).normal(size=(2, 2000))
        >>> result = sbival.compare_draws(draws + 1, reference)
        >>> round(result.c2st, 1), result.p_value
        (0.7, 0.001)
    """
    random = np.random.default_rng(words := inputs.seed_words(seed))
    ours = _checked_leaves("draws", draws, [*words, 0])
    theirs = _checked_leaves("reference", reference, [*words, 1])
    shapes = [
        {name: leaf.shape[1:] if leaf[0].size > 1 else () for name, leaf in leaves.items()}
        for leaves in (ours, theirs)
    ]
    if shapes[0] != shapes[1]:
        shown = [listed(f"{name} {shape}" for name, shape in side.items()) for side in shapes]
        raise ValueError(
            f"One draw is {shown[0]}, but one of the reference is {shown[1]}. Give both the same "
            "names and shapes, with the draws along the first axis."
        )
    names = [column for name, shape in shapes[0].items() for column in column_names(name, shape)]
    columns = (as_columns([leaves[name] for name in ours], 1, float) for leaves in (ours, theirs))
    return _compare_sets(next(columns), next(columns), names, random)


def _checked_leaves(what: str, draws: Any, seed: list[int]) -> dict[str, np.ndarray]:
    leaves = named_leaves(inputs.as_arrays(what, plain_draws(draws, seed)))
    if all(leaf.ndim > 1 and len(leaf) == 1 for leaf in leaves.values()):
        leaves = {name: leaf[0] for name, leaf in leaves.items()}  # A batch of one data set.
    counts = {leaf.shape[0] if leaf.ndim and leaf.size else 0 for leaf in leaves.values()}
    if len(counts) != 1 or min(counts) < _FEWEST_DRAWS:
        shapes = listed(leaf.shape for leaf in leaves.values()) or "no arrays"
        raise ValueError(
            f"{what} has {shapes}, but needs one number of draws, at least {_FEWEST_DRAWS}, along "
            "the first axis. Merge any chains with the draws."
        )
    for name, leaf in leaves.items():
        if bad := np.count_nonzero(~np.isfinite(leaf)):
            raise ValueError(
                f"{what} has NaN or infinity in {bad:,} values of {name}. Mend the fit, or leave "
                "those draws out."
            )
    return leaves


@one_blas_thread()
def _compare_sets(
    draws: Draws, reference: Draws, names: list[str], random: np.random.Generator
) -> DrawComparison:
    """Compare two sets, each of which must hold at least `_FEWEST_DRAWS` draws, all finite."""
    draws, notes = _independent("draws", draws, random)
    reference, reference_notes = _independent("reference draws", reference, random)
    notes += reference_notes
    count = min(len(draws), len(reference))
    if len(draws) != len(reference):
        notes.append(f"C2ST needs sets of one size, and used {count:,} of each.")
    # Both sets are scaled alike, so that the permutation test stays exact.
    pooled = scale(np.concatenate([draws, reference]))
    first, second = pooled[: len(draws)], pooled[len(draws) :]
    order = random.permutation(len(pooled))
    median = mmd.median_distance(pooled[order])
    pairs = np.stack([first[:count], second[:count]], axis=1).clip(-_FARTHEST, _FARTHEST)
    steps = int(np.clip(count // _DRAWS_PER_STEP, _FEWEST_STEPS, _MOST_STEPS))
    return DrawComparison(
        c2st=c2st.accuracy(pairs, steps, random),
        mmd=mmd.squared_mmd(first[:_MOST_FOR_MMD], second[:_MOST_FOR_MMD], median),
        p_value=mmd.permutation_p_value(pooled[order], order < len(draws), median, random),
        names=tuple(names),
        draws=draws,
        reference=reference,
        notes=tuple(notes),
    )


def _independent(what: str, draws: Draws, random: np.random.Generator) -> tuple[Draws, list[str]]:
    """Return the draws thinned, shuffled and cut to `_MOST_DRAWS`, with notes on what was done.

    Without thinning, a classifier would tell a chain from the other set by the path that it took.
    """
    notes, total = [], len(draws)
    chain = chains.as_chains(draws[None, :_LENGTH_MEASURED, :_COLUMNS_MEASURED], 1)
    time = chains.autocorrelation_time(chain)
    if time > chains.time_of_independent_draws(chain):
        stride = chains.thinning_for(time)
        if total // stride >= _FEWEST_DRAWS:
            draws = draws[::stride]
            notes.append(f"The {what} are autocorrelated, and were thinned by {stride}.")
        else:
            notes.append(
                f"The {what} are sorted, or a chain too short to thin. They were taken as "
                "independent, which for a chain overstates every difference."
            )
    copies = 1 - len(np.unique(draws, axis=0)) / len(draws)
    if copies > _NOTED_COPIES and (draws != np.rint(draws)).any():
        notes.append(
            f"{copies:.0%} of the {what} are copies of others. Unless the parameters are discrete, "
            "that overstates every difference: resample fewer."
        )
    if len(draws) > _MOST_DRAWS:
        notes.append(f"Of {len(draws):,} {what}, {_MOST_DRAWS:,} were picked at random.")
    return draws[random.permutation(len(draws))[:_MOST_DRAWS]], notes
