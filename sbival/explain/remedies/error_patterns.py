"""Patterns in the errors of all fits that point to a cause. `causes` acts on them."""

import collections
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from sbival.core.facts import SamplerFacts
from sbival.core.types import Run
from sbival.core.uneven import EFFECTIVE_SIZE, GIVEN_DRAWS
from sbival.diagnostics.candidates.dependence import Draws
from sbival.diagnostics.verdict.pipeline import Observations
from sbival.explain.findings.analysis import RankAnalysis
from sbival.explain.findings.residuals import standardised
from sbival.stats.nulls.weighted_sums import unit_scores
from sbival.stats.z_values import CONVINCING

_MOST_ROWS = 4096
MOST_COLUMNS = 128
_EVENEST, _LEFT_IN_EVENEST = 0.2, 2 / 3
"""The share of the fits with the most even weights, and the part of the error they may keep."""
_CLEAR_GROWTH = 3.3
"""Standard errors. A wrong target can err a little more where the weights are uneven."""
_ROWS_PER_FEATURE = 10
_MUCH_UNUSED = 0.15
"""A share of the errors' variance. Exact posteriors of other models mostly leave under a tenth."""
_SLIGHT_BIAS, _SLIGHT_PULL, _SLIGHT_SPREAD = 0.15, 0.1, 0.1
"""The errors on average that the noise of training leaves in a network, measured on the ranks."""


def is_mcmc(run: Run) -> bool:
    """Whether the draws are known to be Markov chains."""
    return run.num_chains is not None or "divergences" in run.info


def sites_of(names: list[str]) -> dict[str, list[int]]:
    """The columns of each array-valued or scalar parameter."""
    columns = collections.defaultdict(list)
    for q, name in enumerate(names):
        columns[name.rpartition("[")[0] if name.endswith("]") else name].append(q)
    return columns


class FailedRun(NamedTuple):
    """A failed run, with the analysis of its ranks. Arrays have a column for each parameter.

    Attributes:
        run: Its draws and data may have been dropped.
        analysis: The evidence for each kind of fault.
        draws: Of a few fits.
        observations: The precision of the draws, and a few log-likelihoods.
    """

    run: Run
    analysis: RankAnalysis
    draws: Draws
    observations: Observations

    @property
    def names(self) -> list[str]:
        """The names of the parameters."""
        return self.analysis.table.parameter_names

    @property
    def sampler(self) -> SamplerFacts:
        """What is known of the sampler."""
        return self.run.facts.sampler

    @property
    def is_mcmc(self) -> bool:
        """Whether the draws are known to be Markov chains."""
        return is_mcmc(self.run)

    def moments(self) -> tuple[np.ndarray, ...]:
        """The truth, the mean and the sd in the first simulations."""
        assert self.analysis.table.moments is not None
        return tuple(part[:_MOST_ROWS].astype(float) for part in self.analysis.table.moments[:3])

    def sites(self) -> dict[str, list[int]]:
        """The columns of each array-valued or scalar parameter."""
        return sites_of(self.names)

    def scores(self) -> Float[np.ndarray, "N D"]:
        """The truth's rank in the same simulations, as a score of mean 0 and variance 1."""
        table = self.analysis.table
        return unit_scores(table.num_ranks, 1)[table.ranks[:_MOST_ROWS, : table.num_parameters]]

    def of_fits(self, name: str) -> Float[np.ndarray, " N"]:
        """The greatest value under this name in the info of the same fits; NaN if there is none."""
        rows = self.analysis.table.simulations[:_MOST_ROWS]
        values = self.run.info.get(name, np.full(self.run.num_simulations, np.nan))
        return values[rows].reshape(len(rows), -1).max(1).astype(float)


def lacks_precision(failed: FailedRun) -> str | None:
    """What shows that float32 is too coarse for this model, if anything does."""
    if not any(plan.precision == np.float32 for plan in failed.observations.rounding.values()):
        return None
    truth, mean, sd = failed.moments()
    whole = (truth == np.rint(truth)).all(0) & (np.abs(truth).max(0) < 2**16)
    coarse = (np.median(sd, 0) < 2.0**-19 * np.median(np.abs(mean), 0)) & (np.median(sd, 0) > 0)
    if (coarse & ~whole).any():
        return f"the posterior of {failed.names[(coarse & ~whole).argmax()]} spans few of its steps"
    values = failed.observations.log_likelihoods
    if values is not None and not whole.all() and _coarsely_rounded(values):
        return "it rounds the log-likelihood by a good part of a nat"
    stuck = failed.run.info.get("stuck", np.zeros(0, bool))
    far = np.abs(mean) > 1e4 * np.abs(truth).max(0).clip(1e-300)
    if stuck.any() and far.any():
        return f"some chains stick at huge values of {failed.names[far.any(0).argmax()]}"
    return None


def _coarsely_rounded(values: Float[np.ndarray, "n K"]) -> bool:
    """Whether they are multiples of 1/32. A small constant may be that, and is not rounded."""
    telling = np.median(np.abs(values)) > 2**14 or np.ptp(values, axis=1).any()
    return bool(telling and np.mean(values * 32 % 1 == 0) > 0.9)


def lacks_correlation(failed: FailedRun) -> tuple[str, str] | None:
    """A pair whose errors are correlated, if the draws have no correlation anywhere."""
    truth, mean, sd = (part[:, :MOST_COLUMNS] for part in failed.moments())
    draws = failed.draws[..., :MOST_COLUMNS]
    deterministic = failed.sampler.deterministic_sites
    own = [
        q for name, columns in failed.sites().items() if name not in deterministic for q in columns
    ]
    if (
        len(own := [q for q in own if q < MOST_COLUMNS]) < 2
        or draws.shape[1] < 8
        or len(truth) < 20
    ):
        return None
    upper = np.triu_indices(len(own), 1)
    scaled = np.stack([standardised(fit) for fit in draws[..., own]])
    squares = ((scaled.mT @ scaled)[:, *upper] ** 2).mean(0) / draws.shape[1]
    errors = _ranked(((truth - mean) / np.where(sd > 0, sd, np.inf))[:, own])
    actual = np.abs(errors.T @ errors / len(errors))[upper]
    chance = (2.5 + math.sqrt(2 * math.log(2 * len(actual)))) / math.sqrt(len(errors))
    if squares.max() > 1.2 + 8 / math.sqrt(len(scaled)) or actual.max() < max(0.15, chance):
        return None
    first, second = (failed.names[own[side[actual.argmax()]]] for side in upper)
    return first, second


def _regression_on_estimates(failed: FailedRun) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The truth's slope on the estimate, less 1; its z-value; and the errors that remain, in sd."""
    truth, mean, sd = failed.moments()
    centred, gap = mean - mean.mean(0), truth - mean
    noise = (sd**2).mean(0) / (failed.analysis.table.num_ranks - 1)
    signal = (centred.var(0) - noise).clip(1e-300)
    slope = ((centred * gap).mean(0) + noise) / signal * (signal > 3 * noise)
    rest = gap - gap.mean(0) - slope * centred
    z = slope * np.sqrt(len(gap) * signal / rest.var(0).clip(1e-300))
    return slope, z, rest / np.where(sd > 0, sd, np.inf)


def prior_mismatch(failed: FailedRun) -> tuple[str, bool] | None:
    """A parameter that looks fitted with another prior, and whether that prior is tighter.

    Such a prior changes the pull on the estimate and the posterior's variance by one factor.
    """
    slope, z, rest = _regression_on_estimates(failed)
    expected, seen = np.log((1 + slope).clip(1e-9)), np.log(rest.var(0).clip(1e-300))
    gap = np.abs(seen - expected)
    alike = (gap < 3 * math.sqrt(2 / len(rest)) + 0.2 * np.abs(expected)) & (
        gap < 0.6 * np.abs(seen)
    )
    evidence = np.abs(z) * alike * (np.abs(seen) > 2 * math.sqrt(2 / len(rest)))
    # An error that is mostly a shift says little of the prior's width. A lost Jacobian makes one.
    bias, pull = np.abs(_bias_and_pull(failed))
    evidence *= bias < pull + _SLIGHT_BIAS
    q = int(np.nan_to_num(evidence).argmax())
    if not evidence[q] > CONVINCING or _poorly_estimated(failed).any():
        return None
    return failed.names[q], bool(slope[q] > 0)


def _trend_strength(failed: FailedRun) -> Float[np.ndarray, " D"]:
    """For each parameter, the z-value of a bias that depends on the data in any way."""
    strength = failed.analysis.z_values.trend.each[: len(failed.names)].copy()
    for q, (z, fault) in failed.analysis.scores.local.items():
        if q < len(strength) and fault.kind == "data_dependent_bias":
            strength[q] = max(strength[q], z)
    return strength


def _bias_and_pull(failed: FailedRun) -> tuple[Float[np.ndarray, " D"], Float[np.ndarray, " D"]]:
    """The mean of the scores, and their correlation with the rank of the estimate."""
    scores, moments = failed.scores(), failed.analysis.table.moments
    assert moments is not None
    # The pooled mean treats the truth like a draw, so its noise is independent of the rank.
    estimates = _ranked(moments.pooled_mean[: len(scores)])
    return scores.mean(0), (standardised(scores) * estimates).mean(0)


def _poorly_estimated(failed: FailedRun) -> Bool[np.ndarray, " D"]:
    """The parameters that a regression on the data predicts far better than their estimates do.

    A sampler with another prior, noise level or unit still orders the truths nearly as well.
    """
    (truth, mean, _), table = failed.moments(), failed.analysis.table
    shares = np.zeros(truth.shape[1])
    if table.features is None:
        return shares > 0
    features = table.features[: len(truth), : len(truth) // _ROWS_PER_FEATURE]
    truth, mean = (_ranked(part[:, :MOST_COLUMNS]) for part in (truth, mean))
    for q in range(truth.shape[1]):
        curve = np.vander(mean[:, q], 4)
        before, after = (
            ((truth[:, q] - x @ np.linalg.lstsq(x, truth[:, q])[0]) ** 2).sum()
            / max(1, len(x) - x.shape[1])
            for x in (curve, np.concatenate([curve, features], axis=1))
        )
        shares[q] = 1 - after / max(before, 1e-9)
    # The data also predict what the noise of a few draws adds to the estimate.
    chance = 3 * math.sqrt(2 * features.shape[1]) / len(truth) + 1 / table.num_ranks
    return shares > _MUCH_UNUSED + chance


def has_learned_little(failed: FailedRun) -> bool:
    """Whether some estimate stays near the prior's centre, and misses what the data plainly say.

    Estimates that overshoot come from data that are unlike those of the training.
    """
    bias, pull = _bias_and_pull(failed)
    timid = (pull > 0) & (np.abs(bias) < 2 * _SLIGHT_BIAS)
    return bool((timid | centred_on_average(failed)).all() and _poorly_estimated(failed).any())


def _ranked(values: Float[np.ndarray, "N D"]) -> Float[np.ndarray, "N D"]:
    """Each column's ranks, standardised, so that heavy tails do not count."""
    return standardised(values.argsort(0).argsort(0).astype(float))


def centred_on_average(failed: FailedRun) -> Bool[np.ndarray, " D"]:
    """The parameters whose estimates are neither shifted nor stretched, over all the data.

    A fit to the right simulations gets that right first. Another prior, another simulator or data
    in other units shift or stretch the estimates.
    """
    bias, pull = np.abs(_bias_and_pull(failed))
    chance = math.sqrt(2 * math.log(4 * len(bias)) / len(failed.scores()))
    return (bias < _SLIGHT_BIAS + chance) & (pull < _SLIGHT_PULL + chance)


def errs_in_detail(failed: FailedRun) -> bool:
    """Whether the data predict errors that no shift, stretch or change of width would mend."""
    pull = np.abs(_bias_and_pull(failed)[1]).max() * math.sqrt(len(failed.analysis.table.ranks))
    return bool(_trend_strength(failed).max() - pull > CONVINCING)


def has_right_width(failed: FailedRun) -> bool:
    """Whether every parameter has about the right width, over all the data."""
    scores = failed.scores()
    chance = math.sqrt(math.log(4 * scores.shape[1]) / len(scores))
    return bool((np.abs(scores.std(0) - 1) < _SLIGHT_SPREAD + chance).all())


def loses_information(failed: FailedRun) -> bool:
    """Whether the data predict the errors of a posterior that is true to its own estimates.

    The exact posterior given lossy summaries is like that. Any other bias adds to the errors.
    """
    (_, z, _), (truth, mean, sd) = _regression_on_estimates(failed), failed.moments()
    analysis, strength = failed.analysis, _trend_strength(failed)
    q = int(strength.argmax())
    errors = (truth - mean)[:, q] / np.where(sd[:, q] > 0, sd[:, q], np.inf)
    excess = (errors**2).mean() / (1 + 3 / analysis.table.num_ranks) - 1
    explained = min(1, (strength[q] + 2) ** 2 / len(analysis.table.ranks))
    is_true_to_itself = abs(z[q]) < 3.5 and centred_on_average(failed)[q]
    return bool(is_true_to_itself and -max(0.25, explained) < excess < explained / 2)


def errors_follow_weights(failed: FailedRun) -> bool:
    """Whether the error grows with the unevenness of a fit's weights, and shrinks without it.

    Weights that are nearly even change little, right or wrong. A wrong target errs there too.
    """
    unevenness = failed.of_fits(GIVEN_DRAWS) / failed.of_fits(EFFECTIVE_SIZE)
    if not unevenness.std() > 0:
        return False
    scores = failed.scores()[:, :MOST_COLUMNS]
    errors = np.concatenate([scores, scores**2 - 1], axis=1)
    worst = errors[:, np.abs(errors.mean(0) / errors.std(0).clip(1e-9)).argmax()]
    worst = worst * np.sign(worst.mean()) / worst.std()
    growth = (_ranked(unevenness[:, None])[:, 0] * worst).mean() * math.sqrt(len(worst))
    evenest = worst[unevenness <= np.quantile(unevenness, _EVENEST)].mean()
    return bool(growth > _CLEAR_GROWTH and evenest < _LEFT_IN_EVENEST * worst.mean())
