"""`sbival.compare_draws`: one fit against a reference posterior."""

from typing import Any

import numpy as np

from sbival.api.uneven import plain_draws
from sbival.core import inputs
from sbival.core.columns import as_columns, column_names, named_leaves
from sbival.core.formatting import listed
from sbival.core.types import PyTree, Seed
from sbival.explain.draw_comparison import FEWEST, compare_sets
from sbival.results.draw_comparison import DrawComparison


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
        came = [listed(f"{name} {shape}" for name, shape in own.items()) for own in shapes]
        raise ValueError(
            f"One draw is {came[0]}, but one of the reference is {came[1]}. Give both the same "
            "names and shapes, with the draws along the first axis."
        )
    names = [own for name, shape in shapes[0].items() for own in column_names(name, shape)]
    columns = (as_columns([leaves[name] for name in ours], 1, float) for leaves in (ours, theirs))
    return compare_sets(next(columns), next(columns), names, random)


def _checked_leaves(what: str, given: Any, seed: list[int]) -> dict[str, np.ndarray]:
    leaves = named_leaves(inputs.as_arrays(what, plain_draws(given, seed)))
    if all(leaf.ndim > 1 and len(leaf) == 1 for leaf in leaves.values()):
        leaves = {name: leaf[0] for name, leaf in leaves.items()}  # A batch of one data set.
    counts = {leaf.shape[0] if leaf.ndim and leaf.size else 0 for leaf in leaves.values()}
    if len(counts) != 1 or min(counts) < FEWEST:
        shapes = listed(leaf.shape for leaf in leaves.values()) or "no arrays"
        raise ValueError(
            f"{what} has {shapes}, but needs one number of draws, at least {FEWEST}, along the "
            "first axis. Merge any chains with the draws."
        )
    for name, leaf in leaves.items():
        if bad := np.count_nonzero(~np.isfinite(leaf)):
            raise ValueError(
                f"{what} has NaN or infinity in {bad:,} values of {name}. Mend the fit, or leave "
                "those draws out."
            )
    return leaves
