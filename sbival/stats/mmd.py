"""The maximum mean discrepancy (Gretton et al. 2012) under Gaussian kernels, and its test."""

import numpy as np
from jaxtyping import Bool, Float
from scipy.spatial import distance

BANDWIDTHS = (1.0, 0.25, 0.0625)
"""The kernels' widths, in median distances between draws. The narrow ones see thin shapes."""
PERMUTATIONS = 999
_LANDMARKS = 96  # More of these approximate the kernels better, and cost more time.
_AT_ONCE = 250  # Rows or permutations in a block, which limits memory. It divides PERMUTATIONS + 1.
_MEASURED = 400  # The median distance need only be rough, and its cost is quadratic.


def median_distance(pooled: Float[np.ndarray, "n D"]) -> float:
    """The median distance between distinct points, from the first of the randomly ordered rows."""
    distances = distance.pdist(pooled[:_MEASURED])
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0


def _kernels(
    first: Float[np.ndarray, "n D"], second: Float[np.ndarray, "m D"], median: float
) -> list[np.ndarray]:
    squares = distance.cdist(first, second, "sqeuclidean").astype(np.float32)
    # The exponents are clipped, since tiny values lead to subnormal floats, which are slow.
    return [np.exp((squares / (-2 * (width * median) ** 2)).clip(-30)) for width in BANDWIDTHS]


def squared_mmd(
    first: Float[np.ndarray, "n D"], second: Float[np.ndarray, "m D"], median: float
) -> float:
    """The unbiased estimate of the squared MMD, under the mean of the three kernels."""

    def total(left: np.ndarray, right: np.ndarray) -> float:
        blocks = (left[start : start + _AT_ONCE] for start in range(0, len(left), _AT_ONCE))
        sums = (float(k.sum()) for block in blocks for k in _kernels(block, right, median))
        return sum(sums) / len(BANDWIDTHS)

    within = [(total(x, x) - len(x)) / (len(x) * (len(x) - 1)) for x in (first, second)]
    return sum(within) - 2 * total(first, second) / (len(first) * len(second))


def permutation_p_value(
    pooled: Float[np.ndarray, "n D"],
    is_first: Bool[np.ndarray, " n"],
    median: float,
    random: np.random.Generator,
) -> float:
    """The permutation p-value of the greatest standardised MMD over the bandwidths.

    The rows must be in random order, since the first serve as landmarks through which each kernel
    is approximated (Nystroem's method). That makes the cost linear in n.
    """
    features = []
    for kernel in _kernels(pooled, pooled[:_LANDMARKS], median):
        values, axes = np.linalg.eigh(kernel[:_LANDMARKS])
        features.append((kernel - kernel.mean(0)) @ (axes / np.sqrt(values.clip(0) + 1e-3)))
    parts = []
    for start in range(0, PERMUTATIONS + 1, _AT_ONCE):
        labels = random.permuted(np.tile(is_first.astype(np.float32), (_AT_ONCE, 1)), axis=1)
        if start == 0:
            labels[0] = is_first
        parts.append(np.stack([((labels @ phi) ** 2).sum(1) for phi in features], axis=1))
    # A cube root makes such sums of squares nearly normal, and so alike at every bandwidth.
    roots = np.cbrt(np.concatenate(parts), dtype=float)
    centre = np.median(roots, 0)
    best = ((roots - centre) / np.abs(roots - centre).mean(0).clip(1e-3 * centre + 1e-30)).max(1)
    return float((best >= best[0] - 1e-3).mean())  # The margin keeps rounding from breaking ties.
