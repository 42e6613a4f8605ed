"""Saying what is wrong, in words and with a size.

The verdict never depends on this. Each explanation is weighed by evidence that the other faults
move little, the strongest comes first, and when none stands out the answer is "unclear".
"""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from sbival.chains import thinning_for
from sbival.diagnostics.effects import Effects
from sbival.diagnostics.ranker import RankTable
from sbival.diagnostics.uniformity import Tested
from sbival.formatting import listed
from sbival.nulls.gaussian_fault import LARGEST_BIAS, LARGEST_SPREAD, matching_fault
from sbival.nulls.scores import normal_scores

FaultKind = Literal[
    "bias",
    "too_narrow",
    "too_wide",
    "data_dependent_bias",
    "skew",
    "correlation",
    "ignores_data",
    "autocorrelation",
    "unclear",
]
_SUGGESTIVE = 2.6
"""Standard errors that name the cause of a failure; a second cause needs `_CONVINCING`."""
_CONVINCING = 4.0
_HARMFUL_TIME = 3.0
_SIDE_EFFECTS = ("correlation", "data_dependent_bias")
"""What autocorrelation can pass for, besides narrowness."""


class Finding(NamedTuple):
    """One thing that is wrong. `size` is a bias in posterior sd, a ratio of sd, or a thinning."""

    kind: FaultKind
    text: str
    quantities: tuple[str, ...] = ()
    size: float | None = None


Weighed = tuple[float, Finding]


def _bias_words(bias: float) -> str:
    size = f"over {LARGEST_BIAS:g}" if abs(bias) >= LARGEST_BIAS else f"{abs(bias):.2g}"
    return f"biased {'high' if bias > 0 else 'low'} by {size} posterior sd"


def _spread_words(spread: float) -> str:
    over = "" if 1 / LARGEST_SPREAD < spread < LARGEST_SPREAD else "over "
    return f"{over}{100 * abs(spread - 1):.0f}% too {'narrow' if spread < 1 else 'wide'}"


def _spread_kind(spread: float) -> FaultKind:
    return "too_narrow" if spread < 1 else "too_wide"


def _standard_errors(p_value: np.ndarray) -> np.ndarray:
    return -special.ndtri(np.nan_to_num(p_value, nan=1).clip(1e-300, 1) / 2)


def _hotelling_evidence(scores: Float[np.ndarray, "N D"]) -> float:
    """That the scores' mean is not zero, where there are rows enough to judge."""
    total, size = scores.shape
    if total < 5 * size:
        return 0.0
    mean = scores.mean(0)
    squared = mean @ np.linalg.solve(np.cov(scores.T) + 1e-6 * np.eye(size), mean)
    ratio = squared * total * (total - size) / (size * (total - 1))
    return float(_standard_errors(special.fdtrc(size, total - size, ratio)))


def _discounted(evidence: float, looks: int) -> float:
    """What the best of several looks is worth."""
    return float(-special.ndtri_exp(min(special.log_ndtr(-evidence) + math.log(looks), -0.7)))


class Diagnoser:
    """Explains the rejections in one table of ranks."""

    def __init__(self, table: RankTable, tested: Tested, effects: Effects) -> None:
        self._table, self._effects = table, effects
        self._names = [column.name for column in table.columns]
        self._size = sum(column.kind == "parameter" for column in table.columns)
        self._built_in = {
            column.family: q
            for q, column in enumerate(table.columns)
            if column.kind in ("joint", "density")
        }
        with_data = 2 * np.fmin(tested.p_values["data"], tested.p_values["estimate"])
        self._data_evidence = _standard_errors(with_data)
        self._on_data_alone = _standard_errors(tested.p_values["data"])
        self._skew_evidence = _standard_errors(tested.p_values["skew"])
        self._unmoved = np.zeros(len(self._names), bool)
        if table.moments is not None and self._size:
            # Draws that ignore the data have means that differ by Monte Carlo error alone.
            mean, sd = (part[:4096].astype(float) for part in table.moments[1:3])
            moved = np.median(np.abs(mean - np.median(mean, 0)), 0) / 0.6745
            noise = np.median(sd, 0) / math.sqrt(table.num_ranks - 1)
            self._unmoved[: self._size] = (moved <= 2 * noise) & (noise > 0)

    def _faults_of(self, q: int) -> list[Weighed]:
        """Explanations for one parameter or user quantity, with predicates as their text."""
        effects, name = self._effects, (self._names[q],)
        if self._unmoved[q] and self._on_data_alone[q] > _CONVINCING:
            return [(math.inf, Finding("ignores_data", "ignores the data", name))]
        bias, spread = float(effects.bias[q]), float(effects.spread[q])
        varying = "is biased in a direction that depends on the data"
        faults = [
            (abs(effects.bias_evidence[q]), Finding("bias", f"is {_bias_words(bias)}", name, bias)),
            (
                abs(effects.spread_evidence[q]),
                Finding(_spread_kind(spread), f"is {_spread_words(spread)}", name, spread),
            ),
            (self._data_evidence[q], Finding("data_dependent_bias", varying, name)),
        ]
        if self._data_evidence[q] > _CONVINCING and spread < 1:
            # A bias that varies scatters the truth just as narrowness does; take out its part.
            explained = min(self._data_evidence[q] ** 2 / len(self._table.ranks), 1)
            if 1 - spread**2 < 2 * explained:
                del faults[1]
        # A bias or a wrong spread on a skewed posterior bends the ranks too, and has a size to
        # report, so skew needs more evidence and comes after either.
        skew, best = self._skew_evidence[q] - 1, max(evidence for evidence, _ in faults)
        skew = min(skew, 0.99 * best) if best > _CONVINCING / 0.99 else skew
        return _best_first([*faults, (skew, Finding("skew", "has the wrong skew", name))])

    def describe(self, q: int) -> str:
        """What is wrong with a rejected quantity, for its line in the table."""
        if self._table.columns[q].kind in ("parameter", "user"):
            texts = [finding.text.removeprefix("is ") for _, finding in self._faults_of(q)]
            return "; ".join(texts) or "unclear: neither a bias nor a wrong spread"
        if abs(self._effects.bias_evidence[q]) < _SUGGESTIVE:
            return "ranks are not uniform"
        side = "below" if self._effects.bias[q] > 0 else "above"
        return f"the truth tends to rank {side} the draws"

    def findings(self, rejected: np.ndarray, autocorrelation_time: float) -> tuple[Finding, ...]:
        """The diagnosis of a failed run, the likeliest cause first."""
        if self._ignores_data(rejected):
            text = "The sampler ignores the data: its draws look alike for every data set."
            return (Finding("ignores_data", text, tuple(self._names[: self._size])),)
        findings = self._likeliest(rejected)
        if autocorrelation_time > _HARMFUL_TIME:
            thinning = thinning_for(autocorrelation_time)
            text = (
                f"The draws are autocorrelated: thin by {thinning}. That alone makes a posterior "
                "look too narrow."
            )
            # The most variance that it could add to the scores, give or take sampling error.
            total, num_ranks = len(self._table.ranks), self._table.num_ranks
            inflation = 1 + 4 * autocorrelation_time / num_ranks + 4 * math.sqrt(2 / total)
            underestimated = autocorrelation_time > num_ranks / 15
            mimicked = not findings or (
                findings[0].kind in ("too_narrow", *_SIDE_EFFECTS)
                and ((findings[0].size or 1) ** -2 < inflation or underestimated)
            )
            if mimicked:
                findings = [finding for finding in findings if finding.kind not in _SIDE_EFFECTS]
            place = 0 if mimicked else len(findings)
            findings.insert(place, Finding("autocorrelation", text, size=thinning))
        if not findings:
            names = tuple(self._names[q] for q in np.flatnonzero(rejected))
            where = "" if rejected[: self._size].any() else "no single parameter is rejected, but "
            text = (
                f"The cause is unclear: {where}the ranks of {listed(names, 4)} are not uniform, "
                "and no bias, spread or correlation accounts for it. See report.plot()."
            )
            findings.append(Finding("unclear", text, names))
        return tuple(findings)

    def _likeliest(self, rejected: np.ndarray) -> list[Finding]:
        """One finding of each kind that the evidence supports."""
        by_kind = {
            finding.kind: (evidence, finding) for evidence, finding in self._single(rejected)
        }
        for evidence, finding in self._shared():
            own_evidence, own = by_kind.get(finding.kind, (-math.inf, finding))
            if evidence >= own_evidence:
                # A bias that is plain in one parameter is best told by that one's name.
                plain = finding.kind == "bias" and own_evidence > _CONVINCING
                by_kind[finding.kind] = (evidence, own if plain else finding)
        findings = [finding for _, finding in _best_first(list(by_kind.values()))]
        # A wrong spread moves the correlation quantity too, so as a second cause it needs backing.
        backed = self._table.correlation_gap > 0
        return findings[:1] + [f for f in findings[1:] if backed or f.kind != "correlation"]

    def _ignores_data(self, rejected: np.ndarray) -> bool:
        """Draws that never move are right if the data say nothing, so the data must be seen to."""
        if not self._size or not self._unmoved[: self._size].all():
            return False
        best = _discounted(self._on_data_alone[: self._size].max(), self._size)
        marginal = np.abs([self._effects.bias_evidence, self._effects.spread_evidence])
        like_the_prior = _discounted(marginal[:, : self._size].max(), 2 * self._size) < _SUGGESTIVE
        seeing = [self._built_in.get(name) for name in ("log_likelihood", "tarp_data")]
        seen = any(q is not None and rejected[q] for q in seeing)
        blind = self._built_in.get("mahalanobis")
        return best > _CONVINCING or (like_the_prior and seen and not rejected[blind].all())

    def _single(self, rejected: np.ndarray) -> Iterator[Weighed]:
        """For each kind of fault, the worst quantity, and the others that share it."""
        own = [q for q, c in enumerate(self._table.columns) if c.kind in ("parameter", "user")]
        by_kind: dict[str, list[Weighed]] = {}
        for q in own:
            for evidence, finding in self._faults_of(q):
                worth = _discounted(evidence, len(own))
                if rejected[q] or worth > _SUGGESTIVE:
                    by_kind.setdefault(finding.kind, []).append((max(worth, _SUGGESTIVE), finding))
        for found in by_kind.values():
            found.sort(key=lambda weighed: -weighed[0])
            names = tuple(finding.quantities[0] for _, finding in found)
            evidence, worst = found[0]
            others = (
                f" The same kind of fault shows in {listed(names[1:], 4)}." if names[1:] else ""
            )
            yield (
                evidence,
                worst._replace(text=f"{names[0]} {worst.text}.{others}", quantities=names),
            )

    def _joint_evidence(self, name: str) -> float:
        """Positive when the truth ranks high."""
        q = self._built_in.get(name)
        return 0.0 if q is None else -float(self._effects.bias_evidence[q])

    def _shared(self) -> Iterator[Weighed]:
        """Faults that many parameters share, each too slight to be seen alone."""
        size, (total, _) = self._size, self._table.ranks.shape
        if size < 2 or total < 4:
            return
        names, effects = tuple(self._names[:size]), self._effects
        scores = normal_scores(self._table.num_ranks)
        own = scores[self._table.ranks[: 2**17, :size]]
        squares = ((own - own.mean(0)) ** 2).mean(1) * len(own) / (len(own) - 1)
        excess = (squares.mean() - scores.var()) / max(squares.std() / math.sqrt(len(own)), 1e-9)
        spread = float(np.exp(np.log(effects.spread[:size]).mean()))
        if np.abs(effects.bias[:size]).max() < 0.5:
            spread = matching_fault(len(scores), np.zeros(1), squares.mean(keepdims=True))[1][0]
        # Correlated parameters repeat each other's evidence, which the Mahalanobis distance undoes.
        backing = self._joint_evidence("mahalanobis") * np.sign(excess)
        correlation = self._joint_evidence("correlation")
        evidence = abs(excess)
        if abs(excess) > 1.5 and correlation < _SUGGESTIVE:
            evidence = max(evidence, min(backing, 2 * abs(excess)))
        if abs(spread - 1) > 0.005 and (spread < 1) == (excess > 0):
            text = f"The posterior is {_spread_words(spread)}, on average over its parameters."
            yield evidence, Finding(_spread_kind(spread), text, names, float(spread))

        typical = math.sqrt(max((effects.bias[:size] ** 2).mean() - 1 / total, 0.1 / total))
        text = f"The parameters are biased by about {typical:.2g} posterior sd (root mean square)."
        evidence = max(self._joint_evidence("joint_bias"), _hotelling_evidence(own))
        yield evidence, Finding("bias", text, names, typical)

        shrinkage = self._joint_evidence("shrinkage")
        pull = "too much" if shrinkage > 0 else "too little"
        text = f"The bias depends on the data: estimates are pulled {pull} to the prior's centre."
        # A plain bias moves every estimate off the prior's centre, which looks the same.
        if evidence < max(_CONVINCING, abs(shrinkage) / 2):
            yield abs(shrinkage), Finding("data_dependent_bias", text, names)

        marginal = np.abs([effects.bias_evidence[:size], effects.spread_evidence[:size]]).max()
        fine = max(_discounted(marginal, 2 * size), abs(excess)) < _SUGGESTIVE
        text = "Marginals fine, correlations wrong." if fine else "The correlations are wrong."
        yield correlation, Finding("correlation", text, names)


def _best_first(weighed: list[Weighed]) -> list[Weighed]:
    """The best explanation if it is suggestive, then any other that is convincing."""
    ordered = sorted(weighed, key=lambda pair: -pair[0])
    return [
        pair
        for place, pair in enumerate(ordered)
        if pair[0] >= (_CONVINCING if place else _SUGGESTIVE)
    ]
