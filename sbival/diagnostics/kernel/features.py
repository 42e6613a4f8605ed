"""Features of how the parameters depend on each other, and on the data.

Each of N chains gives K states that are exchangeable if the kernel is right. Whatever is fitted
here treats those K alike, so they stay exchangeable in every feature.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special, stats

_MOST_PRODUCTS = 1250  # In one family. It covers all pairs of 50 parameters; more are sampled.
_MOST_TRIPLES = 120  # Products of three are seldom the only sign of a fault, so fewer are tried.
_MOST_CURVED = 32  # So many summaries also enter the regression squared, to predict scales.
_NUM_COMPONENTS = 3
"""This many of the broadest principal components are tested, and of the thinnest."""
_NUMBERS_AT_ONCE = 2**21  # This limits the memory of a batch of products.
_LEAST_VARIANCE = 1e-6  # A floor for divisors, so that a constant does not give 0 / 0.


class Factors(NamedTuple):
    """Named, centred functions of a state, of about unit size. K is 1 if the states share them."""

    names: list[str]
    values: Float[np.ndarray, "F N _K"]


class Family(NamedTuple):
    """Products of one factor of each of `parts`, and the family's weight among the others."""

    weight: float
    parts: tuple[Factors, ...]

    def products(self, random: np.random.Generator) -> Iterator[Factors]:
        """The features, a few at a time, since all together might not fit in memory."""
        picks = self._picks(random)
        step = max(1, _NUMBERS_AT_ONCE // math.prod(self.parts[0].values.shape[1:]))
        for start in range(0, len(picks), step):
            batch = picks[start : start + step]
            names = [
                " * ".join(part.names[k] for part, k in zip(self.parts, pick, strict=True))
                for pick in batch
            ]
            factors = [part.values[k] for part, k in zip(self.parts, batch.T, strict=True)]
            yield Factors(names, np.asarray(math.prod(factors)))

    def _picks(self, random: np.random.Generator) -> np.ndarray:
        """A row of indices for each product. Factors of one part are taken in rising order."""
        sizes = [len(part.names) for part in self.parts]
        most = _MOST_PRODUCTS if len(sizes) < 3 else _MOST_TRIPLES
        total = math.prod(sizes)
        if not total:
            return np.zeros((0, len(sizes)), int)
        flat = random.choice(total, min(total, math.factorial(len(sizes)) * most), replace=False)
        picks = np.stack(np.unravel_index(flat, sizes), axis=1)
        for a, b in itertools.combinations(range(len(sizes)), 2):
            if self.parts[a] is self.parts[b]:
                picks = picks[picks[:, a] < picks[:, b]]
        return picks[:most]


def normal_scores(values: Float[np.ndarray, "F N K"]) -> Float[np.ndarray, "F N K"]:
    """Each function's ranks among all states as normal scores, so heavy tails do no harm."""
    count = math.prod(values.shape[1:])
    ranks = stats.rankdata(values.reshape(len(values), count), axis=1)
    return special.ndtri((ranks - 0.5) / count).reshape(values.shape)


def joint_families(params: Factors, data: Factors) -> list[Family]:
    """The families of features, from the raw values of the parameters and the data's summaries.

    If the states of a chain share their data, the chain's own mean is a second guess at the
    posterior mean. It is the better one where the kernel mixes well.
    """
    params, data = _standardised(params), _standardised(data)
    if not params.names:
        return []
    predicted = _predicted(params.values, data.values)
    gaps_from = {"fit": params.values - predicted}
    if data.values.shape[2] == 1:
        gaps = params.values - params.values.mean(2, keepdims=True)
        gaps_from["chain mean"] = gaps / gaps.std(2, keepdims=True).clip(_LEAST_VARIANCE)
    fits = _standardised(Factors([f"fit of {name}" for name in params.names], predicted))
    families = [Family(1.0, (params, params))]
    for label, gaps in gaps_from.items():
        plain = _standardised(Factors([f"{name} - {label}" for name in params.names], gaps))
        errors = plain._replace(names=[f"({name})" for name in plain.names])
        sizes = _standardised(Factors([f"|{name}|" for name in plain.names], abs(errors.values)))
        families += [
            Family(2.0, (sizes,)),
            Family(1.0, (_directions(errors, label),)),
            Family(2.0, (errors, errors)),
            Family(0.5, (sizes, sizes)),
            Family(0.5, (errors, sizes)),
            Family(0.25, (errors, errors, errors)),
            Family(0.5, (errors, fits)),
            Family(0.5, (errors, data)),
            Family(0.5, (sizes, data)),
            Family(0.25, (errors, errors, data)),
        ]
    return families


def _standardised(raw: Factors) -> Factors:
    """The centred normal scores of the factors that vary."""
    kept = np.flatnonzero(np.ptp(raw.values, axis=(1, 2)) > 0)
    scores = normal_scores(raw.values[kept]).astype(np.float32)
    scores -= scores.mean((1, 2), keepdims=True)
    return Factors([raw.names[k] for k in kept], scores)


def _predicted(
    params: Float[np.ndarray, "D N K"], data: Float[np.ndarray, "P N _L"]
) -> Float[np.ndarray, "D N _L"]:
    """A ridge regression on the data, whose penalty matters only where it would overfit."""
    targets = params.mean(2, keepdims=True) if data.shape[2] == 1 else params
    count = targets[0].size
    design = np.concatenate([data, data[:_MOST_CURVED] ** 2]).reshape(-1, count).astype(float)
    design -= design.mean(1, keepdims=True)
    gram = design @ design.T + len(design) ** 2 / count * np.eye(len(design))
    weights = np.linalg.solve(gram, design @ targets.reshape(-1, count).T)
    return (weights.T @ design).reshape(targets.shape)


def _directions(errors: Factors, label: str) -> Factors:
    """Distances that add up a small fault of many parameters, or of a mixture of them."""
    if len(errors.names) < 2:
        return Factors([], errors.values[:0])
    flat = errors.values.reshape(len(errors.names), -1).astype(float)
    variances, axes = np.linalg.eigh(flat @ flat.T / flat.shape[1])
    white = (axes / np.sqrt(variances.clip(_LEAST_VARIANCE))).T @ flat
    found = {
        f"distance from {label}": (flat**2).sum(0),
        f"whitened distance from {label}": (white**2).sum(0),
        f"|sum of all parameters - {label}|": abs(flat.sum(0)),
    }
    for order, component in enumerate(white[::-1]):
        if min(order, len(white) - 1 - order) < _NUM_COMPONENTS:
            found[f"|principal component {order + 1} - {label}|"] = abs(component)
    values = np.stack(list(found.values())).reshape(-1, *errors.values.shape[1:])
    return _standardised(Factors(list(found), values))
