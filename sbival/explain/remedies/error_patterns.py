"""Patterns in the errors of all fits that point to a cause. `causes` acts on them."""

import collections
import math
from collections.abc import Sequence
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

_MOST_ROWS, MOST_COLUMNS = 4096, 128
"""To bound their time, the searches look at only so many simulations and parameters."""
_EVENEST, _LEFT_IN_EVENEST = 0.2, 2 / 3
"""Weights are blamed only if the fifth of the fits with the most even ones errs a third less."""
_CLEAR_GROWTH = 3.3
"""The z-value that the error's growth with uneven weights needs. A wrong target has some too."""
_ROWS_PER_FEATURE = 10
"""A regression takes one summary of the data for this many simulations, so as not to overfit."""
_MUCH_UNUSED = 0.15
"""An estimate is poor if the data predict this share of the variance that it leaves unexplained.
The exact posterior of a slightly different model mostly leaves them under a tenth."""
_SLIGHT_BIAS, _SLIGHT_PULL, _SLIGHT_SPREAD = 0.15, 0.1, 0.1
"""Average errors in the rank scores up to these sizes are put down to the noise of training."""
_FEW_STEPS, _LARGEST_COUNT = 2.0**-19, 2**16
"""An sd of this share of the mean spans 16 to 32 steps of float32, which is too few. That is no
harm to whole numbers below the second bound, which float32 holds exactly."""
_RUNAWAY = 1e4
"""A chain has run away if its mean is this many times the largest truth."""
_STEPS_PER_NAT, _HUGE_LOG_LIKELIHOOD, _NEARLY_ALL = 32, 2**14, 0.9
"""Log-likelihoods are too coarse if nearly all are multiples of 1/32. Values that never vary may be
such a multiple exactly, so they count only if they are huge."""
_FEWEST_DRAWS, _FEWEST_FITS, _LEAST_CORRELATION = 8, 20, 0.15
"""Fewer draws or fits cannot measure a correlation, and a smaller one is not worth a remedy."""
_LEAST_SIGNAL = 3
"""A slope on the estimates is used only if their variance is this many times their noise's."""
_CLEAR_SLOPE = 3.5
"""From this z-value on, the truth's slope on the estimate is taken to differ from 1."""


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
        draws: Those of a few fits, which are kept even if the run's were dropped.
        observations: The precision of the draws, and a few log-likelihoods.
        funnel_scales: The parameters whose small values the test of every draw found missing.
    """

    run: Run
    analysis: RankAnalysis
    draws: Draws
    observations: Observations
    funnel_scales: Sequence[str] = ()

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

    def errors(self) -> Float[np.ndarray, "N D"]:
        """(truth - mean) / sd in the same simulations; 0 where a fit's draws are all equal."""
        truth, mean, sd = self.moments()
        return (truth - mean) / np.where(sd > 0, sd, np.inf)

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
    whole = (truth == np.rint(truth)).all(0) & (np.abs(truth).max(0) < _LARGEST_COUNT)
    usual_sd = np.median(sd, 0)
    coarse = (usual_sd < _FEW_STEPS * np.median(np.abs(mean), 0)) & (usual_sd > 0)
    if (coarse & ~whole).any():
        return f"the posterior of {failed.names[(coarse & ~whole).argmax()]} spans few of its steps"
    values = failed.observations.log_likelihoods
    if values is not None and not whole.all() and _coarsely_rounded(values):
        return "it rounds the log-likelihood by a good part of a nat"
    stuck = failed.run.info.get("stuck", np.zeros(0, bool))
    far = np.abs(mean) > _RUNAWAY * np.abs(truth).max(0).clip(1e-300)
    if stuck.any() and far.any():
        return f"some chains stick at huge values of {failed.names[far.any(0).argmax()]}"
    return None


def _coarsely_rounded(values: Float[np.ndarray, "n K"]) -> bool:
    """Whether float32 has rounded these log-likelihoods to a coarse grid."""
    telling = np.median(np.abs(values)) > _HUGE_LOG_LIKELIHOOD or np.ptp(values, axis=1).any()
    return bool(telling and np.mean(values * _STEPS_PER_NAT % 1 == 0) > _NEARLY_ALL)


def lacks_correlation(failed: FailedRun) -> tuple[str, str] | None:
    """A pair whose errors are correlated, if the draws have no correlation anywhere."""
    sites, deterministic = sites_of(failed.names), failed.sampler.deterministic_sites
    sampled = [q for name in sites if name not in deterministic for q in sites[name]]
    sampled = [q for q in sampled if q < MOST_COLUMNS]
    errors, num_draws = failed.errors()[:, sampled], failed.draws.shape[1]
    if len(sampled) < 2 or num_draws < _FEWEST_DRAWS or len(errors) < _FEWEST_FITS:
        return None
    upper = np.triu_indices(len(sampled), 1)
    scaled = np.stack([standardised(fit) for fit in failed.draws[..., sampled]])
    # S times a pair's squared correlation has a mean of about 1 if its draws are uncorrelated. The
    # bound allows for a fifth more, and for the noise of a mean over few fits.
    squares = ((scaled.mT @ scaled)[:, *upper] ** 2).mean(0) / num_draws
    draws_correlate = squares.max() > 1.2 + 8 / math.sqrt(len(scaled))
    ranks = ranked(errors)
    actual = np.abs(ranks.T @ ranks / len(ranks))[upper]
    # This is 2.5 standard errors above the largest correlation that chance gives in so many pairs.
    chance = (2.5 + math.sqrt(2 * math.log(2 * len(actual)))) / math.sqrt(len(ranks))
    if draws_correlate or actual.max() < max(_LEAST_CORRELATION, chance):
        return None
    first, second = (failed.names[sampled[side[actual.argmax()]]] for side in upper)
    return first, second


def _regression_on_estimates(failed: FailedRun) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Regress the truth on the estimate, which gives a slope of 1 for a right posterior.

    Returns the slope less 1, its z-value, and the residuals in posterior sd.
    """
    truth, mean, sd = failed.moments()
    centred, gap = mean - mean.mean(0), truth - mean
    noise = (sd**2).mean(0) / (failed.analysis.table.num_ranks - 1)
    signal = (centred.var(0) - noise).clip(1e-300)
    slope = ((centred * gap).mean(0) + noise) / signal * (signal > _LEAST_SIGNAL * noise)
    residuals = gap - gap.mean(0) - slope * centred
    z = slope * np.sqrt(len(gap) * signal / residuals.var(0).clip(1e-300))
    return slope, z, residuals / np.where(sd > 0, sd, np.inf)


def prior_mismatch(failed: FailedRun) -> tuple[str, bool] | None:
    """A parameter that looks fitted with another prior, and whether that prior is tighter.

    In a normal model, another prior multiplies the truth's slope on the estimate, and the variance
    of the residuals in posterior sd, by the same factor. So the logs of the two are compared.
    """
    slope, z, residuals = _regression_on_estimates(failed)
    expected, seen = np.log((1 + slope).clip(1e-9)), np.log(residuals.var(0).clip(1e-300))
    gap, standard_error = np.abs(seen - expected), math.sqrt(2 / len(residuals))
    # The two must agree within 3 standard errors, plus a fifth for models that are not normal. The
    # slope must also account for much of the change in variance, and that change must be real.
    alike = (gap < 3 * standard_error + 0.2 * np.abs(expected)) & (gap < 0.6 * np.abs(seen))
    evidence = np.abs(z) * alike * (np.abs(seen) > 2 * standard_error)
    # An error that is mostly a shift, as from a missing Jacobian, says little of the prior's width.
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
    """Each parameter's bias and pull, measured on the scores of the truth's rank.

    The bias is their mean. The pull is their correlation with the estimate's rank, and is positive
    if the estimates stay too close to the prior's centre.
    """
    scores, moments = failed.scores(), failed.analysis.table.moments
    assert moments is not None
    # The estimate is the mean of the draws and the truth together, since the Monte Carlo error of
    # the draws' own mean would correlate with the truth's rank even for a right posterior.
    estimates = ranked(moments.pooled_mean[: len(scores)])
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
    truth, mean = (ranked(part[:, :MOST_COLUMNS]) for part in (truth, mean))
    for q in range(truth.shape[1]):
        curve = np.vander(mean[:, q], 4)
        before, after = (
            ((truth[:, q] - x @ np.linalg.lstsq(x, truth[:, q])[0]) ** 2).sum()
            / max(1, len(x) - x.shape[1])
            for x in (curve, np.concatenate([curve, features], axis=1))
        )
        shares[q] = 1 - after / max(before, 1e-9)
    # Chance explains 3 standard errors of the share. The data also predict the 1 / S of it that is
    # the estimate's Monte Carlo error.
    chance = 3 * math.sqrt(2 * features.shape[1]) / len(truth) + 1 / table.num_ranks
    return shares > _MUCH_UNUSED + chance


def has_learned_little(failed: FailedRun) -> bool:
    """Whether some estimate stays near the prior's centre, and misses what the data plainly say.

    Estimates that overshoot come from data that are unlike those of the training.
    """
    bias, pull = _bias_and_pull(failed)
    timid = (pull > 0) & (np.abs(bias) < 2 * _SLIGHT_BIAS)
    return bool((timid | centred_on_average(failed)).all() and _poorly_estimated(failed).any())


def ranked(values: Float[np.ndarray, "*fits N D"]) -> Float[np.ndarray, "rows D"]:
    """Each column's standardised ranks, which heavy tails cannot sway. Fits are ranked apart."""
    return standardised(values.argsort(-2).argsort(-2).reshape(-1, values.shape[-1]).astype(float))


def centred_on_average(failed: FailedRun) -> Bool[np.ndarray, " D"]:
    """The parameters whose estimates are neither shifted nor stretched, over all the data.

    A fit to the right simulations gets that right first. Another prior, another simulator or data
    in other units shift or stretch the estimates.
    """
    bias, pull = np.abs(_bias_and_pull(failed))
    # About the largest mean score that chance gives among so many parameters.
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
    """Whether the data predict the errors, although the posterior is calibrated on average.

    The exact posterior given summaries that lose information is like that: its sd allows for the
    loss, so its errors have the usual size. Any other bias makes them larger.
    """
    _, slope_z, _ = _regression_on_estimates(failed)
    table, strength = failed.analysis.table, _trend_strength(failed)
    q = int(strength.argmax())
    # With S draws, a right posterior's errors have a mean square of about 1 + 3 / S.
    excess = (failed.errors()[:, q] ** 2).mean() / (1 + 3 / table.num_ranks) - 1
    # The share of the errors' variance that the trend explains, at 2 standard errors over its z.
    # A plain bias would add all of it to `excess`. Errors far too small mean too wide a posterior.
    explained = min(1, (strength[q] + 2) ** 2 / len(table.ranks))
    is_calibrated = abs(slope_z[q]) < _CLEAR_SLOPE and centred_on_average(failed)[q]
    return bool(is_calibrated and -max(0.25, explained) < excess < explained / 2)


def errors_follow_weights(failed: FailedRun) -> bool:
    """Whether the error grows with the unevenness of a fit's weights, and shrinks without it.

    Nearly even weights hardly change the draws, so wrong weights do little harm in those fits,
    whereas a wrong target distribution errs in them too.
    """
    unevenness = failed.of_fits(GIVEN_DRAWS) / failed.of_fits(EFFECTIVE_SIZE)
    if not unevenness.std() > 0:
        return False
    scores = failed.scores()[:, :MOST_COLUMNS]
    errors = np.concatenate([scores, scores**2 - 1], axis=1)
    worst = errors[:, np.abs(errors.mean(0) / errors.std(0).clip(1e-9)).argmax()]
    worst = worst * np.sign(worst.mean()) / worst.std()
    growth = (ranked(unevenness[:, None])[:, 0] * worst).mean() * math.sqrt(len(worst))
    evenest = worst[unevenness <= np.quantile(unevenness, _EVENEST)].mean()
    return bool(growth > _CLEAR_GROWTH and evenest < _LEFT_IN_EVENEST * worst.mean())
