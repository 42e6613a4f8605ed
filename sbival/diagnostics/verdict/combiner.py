"""The one place where all p-values are joined into the verdict's."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from sbival.diagnostics.candidates.quantities import Column
from sbival.diagnostics.contract import Evidence
from sbival.stats.nulls import union

PARAMETER_SHARE = 0.52
"""The parameters' part of the level. The families of other quantities divide the rest."""
_FAMILY_WEIGHTS = {
    ("joint", "density"): 5.5,
    ("joint", "shape"): 5.5,
    ("joint", "correlation"): 2.5,
    ("joint", "joint_bias"): 2.2,
    ("joint", "scales"): 2.0,
    ("joint", "mahalanobis"): 1.3,
    ("joint", "shrinkage"): 0.7,
    ("joint", "tarp"): 0.5,
}
"""Parts of that rest, where they are not 1. The first few answer for many tests each."""
_REPEATS = 256  # Simulations of how often correlated tests reject together.


class Combined(NamedTuple):
    """The verdict's p-value and, for each piece of evidence, arrays with a value per column.

    Attributes:
        p_value: The least of the adjusted p-values.
        adjusted: Adjusted for everything tested; NaN for a column without tests.
        unadjusted: Adjusted for the column's own tests alone.
        shares: The column's part of the level.
    """

    p_value: float
    adjusted: list[np.ndarray]
    unadjusted: list[np.ndarray]
    shares: list[np.ndarray]


def merge(evidence: Sequence[Evidence]) -> list[Evidence]:
    """Leave each column in one piece of evidence, which gets every diagnostic's tests of it.

    That piece is the one with the column's ranks. Among pieces without ranks the names of the tests
    decide, so that the order of the diagnostics changes no p-value.
    """
    owners: dict[Column, Evidence] = {}
    for piece in sorted(evidence, key=lambda piece: (piece.table is None, sorted(piece.p_values))):
        ranked = piece.table.columns if piece.table else () if piece.only_adds else piece.columns
        owners = dict.fromkeys(ranked, piece) | owners
    merged = []
    for owner in evidence:
        columns = [column for column in owner.columns if owners.get(column) is owner]
        p_values, weights = _tests_of(columns, owner), dict(owner.weights)
        for other in (piece for piece in evidence if piece is not owner):
            added = {t: p for t, p in _tests_of(columns, other).items() if not np.isnan(p).all()}
            assert added.keys().isdisjoint(p_values), "Two tests of one column have the same name."
            p_values |= added
            weights |= {test: other.weight(test) for test in added}
        terms = owner.terms if len(columns) == len(owner.columns) else {}
        merged.append(
            dataclasses.replace(
                owner, columns=columns, p_values=p_values, weights=weights, terms=terms
            )
        )
    return merged


def _tests_of(columns: list[Column], evidence: Evidence) -> dict[str, np.ndarray]:
    """Each test's p-values for these columns; NaN for a column that the evidence lacks."""
    place = {column: q for q, column in enumerate(evidence.columns)}
    places = np.array([place.get(column, -1) for column in columns], int)
    return {test: np.append(p, np.nan)[places] for test, p in evidence.p_values.items()}


def combine(evidence: Sequence[Evidence], level_share: float) -> Combined:
    """A weighted min-p test of merged evidence, for a look that has this part of the level."""
    columns = [column for piece in evidence for column in piece.columns]
    by_evidence = [column_p_values(piece) for piece in evidence]
    unadjusted = np.concatenate([np.zeros(0), *by_evidence])
    judged = np.flatnonzero(~np.isnan(unadjusted))
    shares, adjusted = np.zeros(len(columns)), np.full(len(columns), np.nan)
    shares[judged] = _column_shares([columns[q] for q in judged])
    ends = np.cumsum([len(piece.columns) for piece in evidence], dtype=int)
    bounds = unadjusted[judged] / shares[judged]
    least = min(bounds.min(initial=1), 1)
    by_share = zip(evidence, np.split(shares, ends), strict=False)
    used = 1 - sum(_unused_share(piece, parts, least) for piece, parts in by_share)
    # Both adjustments are at least the exact step-down min-p one, so their minimum is valid too.
    stepped = holm(unadjusted[judged] / level_share, shares[judged])
    adjusted[judged] = np.minimum(stepped, used * bounds / level_share)
    return Combined(
        float(adjusted[judged].min(initial=1)),
        np.split(adjusted, ends)[:-1],
        by_evidence,
        np.split(level_share * shares / used, ends)[:-1],
    )


def _test_shares(evidence: Evidence) -> Float[np.ndarray, "tests Q"]:
    """Each test's part of its column's level; 0 where it does not apply."""
    weights = np.array(
        [evidence.weight(test) * ~np.isnan(p) for test, p in evidence.p_values.items()]
    )
    return weights / weights.sum(0).clip(1e-300)


def column_p_values(evidence: Evidence) -> Float[np.ndarray, " Q"]:
    """Weighted Bonferroni over each column's own tests; NaN for a column that has none."""
    if not evidence.p_values:
        return np.full(len(evidence.columns), np.nan)
    shares = _test_shares(evidence)
    p_values = np.array(list(evidence.p_values.values()), float)
    return np.fmin.reduce(p_values / np.where(shares > 0, shares, np.nan))


def _unused_share(evidence: Evidence, shares: Float[np.ndarray, " Q"], level: float) -> float:
    """The part of the level that Bonferroni's bound wastes on this evidence's correlated tests."""
    if not evidence.terms:
        return 0.0
    by_test = dict(zip(evidence.p_values, shares * _test_shares(evidence), strict=True))
    parts = np.concatenate([by_test[test] for test in evidence.terms])
    terms = np.concatenate(list(evidence.terms.values()), axis=1)
    terms = terms - terms.mean(0)
    terms /= np.linalg.norm(terms, axis=0).clip(1e-9)
    used = union.used_share(
        level * parts, lambda chosen: terms[:, chosen].T, lambda noise: noise @ terms, _REPEATS
    )
    return float(parts.sum() * (1 - used))


def _column_shares(columns: list[Column]) -> Float[np.ndarray, " Q"]:
    """Each column's part of the level. A family's part is divided among its columns."""
    families = [(column.kind, column.family) for column in columns]
    sizes = collections.Counter(families)
    others = {key: _FAMILY_WEIGHTS.get(key, 1.0) for key in sizes if key[0] != "parameter"}
    per_weight = (1 - PARAMETER_SHARE) / (sum(others.values()) or 1)
    parts = {key: per_weight * others[key] if key in others else PARAMETER_SHARE for key in sizes}
    shares = np.array([parts[key] / sizes[key] for key in families])
    return shares / shares.sum()


def holm(
    p_values: Float[np.ndarray, " Q"], shares: Float[np.ndarray, " Q"]
) -> Float[np.ndarray, " Q"]:
    """Weighted Holm adjustment. The least of the results is the p-value of the whole."""
    order = np.argsort(p_values / shares, kind="stable")
    remaining = shares[order][::-1].cumsum()[::-1]
    adjusted = np.empty_like(p_values)
    adjusted[order] = np.maximum.accumulate((p_values / shares)[order] * remaining)
    return adjusted.clip(max=1)
