"""Taking the faults of the parameters apart, from the errors of their posterior means.

Ranks pile up at the ends under any large fault, and then every test on them fires. An error,
(mean - truth) / sd, does not: the bias is taken out of it first, then the trend with the data,
then the spread, so that each is measured without those before it. The errors are compared with
those that a draw has in place of the truth, so the posterior need not be normal.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

from sbival.diagnostics.candidates.dependence import Dependence, Draws, lag_one_time
from sbival.diagnostics.contract import RankTable
from sbival.stats.scaling import Scaling
from sbival.stats.z_values import (
    CONVINCING,
    ZValues,
    discounted,
    hotelling_z,
    mean_z,
    standard_errors,
)

Errors = Float[np.ndarray, "N D"]
DrawErrors = Float[np.ndarray, "draws D"]
ByParameter = Float[np.ndarray, " D"]

_ROWS_PER_PREDICTOR, _MOST_PREDICTORS, _WAVES = 5, 64, 6
"""Limits on a regression's predictors, and on the cosines in a curve, so as not to overfit."""
_WORTH_REMOVING = 3.0
"""A trend is taken out of the errors if its z-value exceeds this."""
_FEWEST_SIMULATIONS, _FEWEST_DRAWS = 10, 5
"""With fewer, means and variances are too noisy to use, and only the ranks are read."""
_MOST_NUMBERS, _MOST_PAIRED = 2**19, 128
"""To bound the time, only so many errors are used, and so many parameters are tested in pairs."""
_FARTHEST = 8.0
"""Errors are clipped at this many robust sd, so that a few wild fits decide nothing."""


class Trend(NamedTuple):
    """A trend's z-values, the errors with it taken out, and the variance that may remain of it."""

    z: ZValues
    remainder: Errors
    missed_variance: ByParameter


def standardised(values: Errors) -> Errors:
    """Scale each column to mean 0 and variance 1. A constant column becomes 0."""
    sd = values.std(0)
    return (values - values.mean(0)) / np.where(sd > 0, sd, 1)


def _basis(predictors: Float[np.ndarray, "N P"]) -> Float[np.ndarray, "N F"]:
    """Orthonormal columns that span the predictors."""
    scaled = standardised(predictors)
    squares, axes = np.linalg.eigh(scaled.T @ scaled)
    kept = squares > 1e-8 * len(scaled)
    return scaled @ (axes[:, kept] / np.sqrt(squares[kept]))


def _waves(total: int) -> Float[np.ndarray, "N waves"]:
    """A cosine basis on sorted rows, for fitting a smooth curve."""
    frequencies = np.arange(1, 1 + min(_WAVES, total // (2 * _ROWS_PER_PREDICTOR)))
    return np.cos(np.pi * (np.arange(total)[:, None] + 0.5) / total * frequencies)


def _regression_z(errors: Errors, predictors: Float[np.ndarray, "N P"]) -> ByParameter:
    """The z-value of the F test of standardised errors on the predictors."""
    basis = _basis(predictors)
    total, size = basis.shape
    if not size:
        return np.zeros(errors.shape[1])
    explained = ((basis.T @ errors) ** 2).sum(0).clip(0, total) / total
    return standard_errors(special.betainc((total - size - 1) / 2, size / 2, 1 - explained))


def _without(errors: Float[np.ndarray, " N"], predictors: list[np.ndarray]) -> np.ndarray:
    """The errors less a regression on the predictors, and then on a curve of its prediction."""
    basis = _basis(np.concatenate(predictors, axis=1))
    fitted = basis @ (basis.T @ errors)
    if basis.shape[1] < len(errors) / 20 or fitted.var() > errors.var() / 2:
        curve = _waves(len(errors))[fitted.argsort().argsort()]
        basis = _basis(np.concatenate([basis, curve], axis=1))
    remainder = errors - errors.mean() - basis @ (basis.T @ errors)
    return remainder * np.sqrt(len(errors) / max(1, len(errors) - basis.shape[1]))


def find_trend(
    errors: Errors, estimates: Errors, features: Float[np.ndarray, "N F"], spurious: ByParameter
) -> Trend:
    """Predict the errors from the data, from each parameter's own estimate and from the others'.

    `spurious` is the correlation that Monte Carlo error could put between an error and its own
    estimate, as it is part of both.
    """
    total, scaled = len(errors), standardised(errors)
    most = min(_MOST_PREDICTORS, total // _ROWS_PER_PREDICTOR)
    estimates = standardised(Scaling.of(estimates).squash(estimates))
    clean = spurious * np.sqrt(total) < 0.5
    shared = [features[:, :most].astype(float), estimates[:, clean][:, :most]]
    order = estimates.argsort(0)
    on_own_estimate = mean_z(scaled * estimates, None, spurious, spurious)
    z_by_test = np.array(
        [
            *(_regression_z(scaled, predictors) for predictors in shared),
            clean * _regression_z(np.take_along_axis(scaled, order, 0), _waves(total)),
            np.abs(on_own_estimate.each),
        ]
    )
    z_values = standard_errors(len(z_by_test) * 2 * special.ndtr(-z_by_test.max(0)))
    remainder, missed = errors.copy(), np.zeros(errors.shape[1])
    for q in np.flatnonzero(
        (z_values > _WORTH_REMOVING) | (abs(on_own_estimate.pooled) > CONVINCING)
    ):
        predictors = [estimates[:, [q]]]
        predictors += [
            p for p, z in zip(shared, z_by_test[:, q], strict=False) if z > _WORTH_REMOVING
        ]
        line = _basis(np.concatenate(predictors, axis=1))
        straight = ((line.T @ errors[:, q]) ** 2).sum() / total
        if z_by_test[2, q] > _WORTH_REMOVING:
            predictors.append(_waves(total)[order[:, q].argsort()])
        remainder[:, q] = _without(errors[:, q], predictors)
        explained = max(0, errors[:, q].var() - remainder[:, q].var())
        # The more of a trend is curved, the more of it a few waves miss.
        missed[q] = 0.2 * explained + 2 * max(0, explained - straight)
    return Trend(ZValues(z_values, on_own_estimate.pooled), remainder, missed)


class Residuals(NamedTuple):
    """The evidence for each kind of fault in the parameters."""

    bias_z: ZValues
    trend_z: ZValues
    spread_z: ZValues
    skew_z: ZValues
    correlation_z: float
    bend_z: float


def _clipped(errors: Errors) -> Errors:
    low, centre, high = np.quantile(errors[:: 1 + len(errors) // 2048], [0.05, 0.5, 0.95], axis=0)
    reach = np.where(high > low, _FARTHEST * (high - low) / 3.3, np.inf)
    return errors.clip(centre - reach, centre + reach)


def _errors_of_draws(draws: Draws, usual_sd: ByParameter) -> DrawErrors:
    """The error that each draw would have if it were the truth for the other draws of its fit."""
    count = draws.shape[1]
    deviations = draws - draws[:, :1]
    deviations -= deviations.mean(1, keepdims=True)
    errors = -deviations * count / (count - 1)
    squares = (deviations**2).sum(1, keepdims=True)
    others = (squares + deviations * errors).clip(0)
    errors /= np.where(others > 1e-12 * squares, np.sqrt(others / (count - 2)), usual_sd)
    return _clipped(errors.reshape(-1, draws.shape[2]))


def _without_bias(errors: Errors, sd: Errors) -> tuple[Errors, Bool[np.ndarray, " D"]]:
    """Take out a constant number of sd, or a constant shift where that fits better."""
    per_sd = 1 / sd
    shift = (errors * per_sd).sum(0) / (per_sd**2).sum(0)
    unshifted, centred = _clipped(errors - shift * per_sd), _clipped(errors)
    is_shift = unshifted.var(0) < centred.var(0)
    remainder = np.where(is_shift, unshifted, centred)
    return remainder - remainder.mean(0), is_shift


def _spread_terms(errors: Errors) -> Errors:
    """Terms whose mean is the log variance plus 1, and whose variance gives its error."""
    return standardised(errors) ** 2 + np.log(errors.var(0).clip(1e-300))


def _skew_terms(errors: Errors) -> Errors:
    """Bounded terms that are odd in the error, less what a change of mean or sd would add."""
    scaled = standardised(errors)
    slope = np.cos(scaled)
    return np.sin(scaled) - slope.mean(0) * scaled - (slope * scaled).mean(0) * (scaled**2 - 1) / 2


def _correlation_terms(
    errors: Errors, weights: Float[np.ndarray, "D D"]
) -> Float[np.ndarray, " N"]:
    """Terms whose mean is a weighted sum of correlations, less what a change of sd would add."""
    scaled = standardised(errors)
    by_column = (weights * (scaled.T @ scaled)).sum(1) / len(scaled)
    return ((scaled @ weights) * scaled).sum(1) - (scaled**2 - 1) @ by_column


def _correlations(errors: Errors) -> tuple[Float[np.ndarray, "D D"], Float[np.ndarray, "D D"]]:
    """The matrix, and the variance of its Fisher transform."""
    scaled, total = standardised(errors), len(errors)
    matrix, squares = (scaled.T @ scaled / total).clip(-0.999, 0.999), scaled**2
    # Parameters whose scales move together have noisier correlations than Gaussians.
    return matrix, (squares.T @ squares / total / (1 + 2 * matrix**2)).clip(1) / (total - 3)


def _correlation_z(errors: Errors, expected: DrawErrors, num_fits: int, time: float) -> float:
    """Test that errors and draws have equal correlations: by pair, on average, and in strength."""
    size = errors.shape[1]
    if size < 2:
        return 0.0
    (actual, actual_variance), (claimed, variance) = _correlations(errors), _correlations(expected)
    error = np.sqrt(actual_variance + time * variance)
    gaps = (np.abs(np.arctanh(actual) - np.arctanh(claimed)) / error)[np.triu_indices(size, 1)]
    apart, plain = 1 - np.eye(size), np.abs(claimed) > 5 * np.sqrt(time * variance)
    of_truths, of_draws = (
        np.stack([_correlation_terms(part, w) for w in (apart, apart * plain * claimed)], axis=1)
        for part in (errors, expected)
    )
    pooled = mean_z(of_truths, of_draws.reshape(num_fits, -1, 2).mean(1)).each
    return max(discounted(gaps.max(), len(gaps)), np.abs(pooled).max() if size > 2 else 0.0)


def _bends(errors: Errors) -> tuple[Float[np.ndarray, "D D"], Float[np.ndarray, "D D"]]:
    """The mean of one error times another's square, less what a correlation adds; its variance."""
    scaled = standardised(standardised(errors).clip(-3, 3))
    squares, total = scaled**2 - 1, len(errors)
    correlation = scaled.T @ scaled / total
    mean = scaled.T @ squares / total - correlation * (scaled * squares).mean(0)
    size = (scaled**2).T @ squares**2 - 2 * correlation * (scaled.T @ (scaled * squares**2))
    size += correlation**2 * ((scaled * squares) ** 2).sum(0)
    return mean, (size / total - mean**2).clip(1e-9) / total


def _bend_z(errors: Errors, expected: DrawErrors, time: float) -> float:
    """Test that errors and draws bend alike, in the pair where they differ most."""
    if (size := errors.shape[1]) < 2:
        return 0.0
    (actual, actual_variance), (claimed, variance) = _bends(errors), _bends(expected)
    gaps = (
        np.abs(actual - claimed) / np.sqrt(actual_variance + time * variance) * (1 - np.eye(size))
    )
    return discounted(gaps.max(), 2 * size * (size - 1))


class _Errors(NamedTuple):
    """The truths' errors as they are taken apart, and the draws' errors to compare them with."""

    values: Errors
    expected: DrawErrors
    num_fits: int
    num_draws: int
    is_point: Bool[np.ndarray, " D"]
    """The parameters whose draws never differ within a fit."""
    time: ByParameter
    patterned: bool

    def by_fit(self, terms: DrawErrors) -> Float[np.ndarray, "fit D"]:
        """Means of terms of `expected`, which are independent only between fits."""
        return terms.reshape(self.num_fits, self.num_draws, -1).mean(1)

    def noise_share(self) -> ByParameter:
        """How much of the errors' variance may be the Monte Carlo error of the means."""
        share = self.time / self.num_draws / self.values.var(0).clip(1e-12)
        return np.where(self.hardly_moves(), 1, share.clip(0, 1)) * ~self.is_point

    def hardly_moves(self) -> Bool[np.ndarray, " D"]:
        """The parameters whose chains are too short to show how slow they are."""
        return self.time > max(1, self.num_draws / 6)


def _measure_bias(errors: _Errors) -> tuple[ByParameter, ZValues]:
    clipped, centre = _clipped(errors.values), errors.expected.mean(0)
    z = mean_z(clipped, errors.by_fit(errors.expected))
    in_any_direction = hotelling_z((clipped - centre) / clipped.std(0).clip(1e-9))
    # Dividing by a noisy sd makes an error this much too large, on average.
    offset = (clipped.mean(0) - centre) * (1 - 0.75 / (errors.num_draws - 1))
    return offset, ZValues(z.each, max(abs(z.pooled), in_any_direction))


def _measure_trend(errors: _Errors, mean: Errors, sd: Errors, features: np.ndarray) -> Trend:
    in_error, gap = errors.noise_share(), errors.values * sd
    # The estimate and its error share their Monte Carlo noise. Taking the noise's share of the
    # error out of the estimate leaves the two uncorrelated, if the posterior is right.
    estimates = mean if errors.patterned else mean - in_error * gap
    in_estimate = (in_error * gap.var(0) / estimates.var(0).clip(1e-300)).clip(0, 1)
    doubt = np.where((errors.time > 1) | errors.patterned, 1, in_error.clip(0.25))
    return find_trend(errors.values, estimates, features, doubt * np.sqrt(in_error * in_estimate))


def _blur(errors: _Errors, squared_bias: ByParameter) -> ByParameter:
    """The most variance that a constant bias adds to the errors, by being divided by a noisy sd."""
    kurtosis = (standardised(errors.expected) ** 4).mean(0)
    return squared_bias * (kurtosis - 1).clip(0) * errors.time / (4 * errors.num_draws)


def _measure_skew(
    errors: _Errors, sharp: Bool[np.ndarray, " D"], left_over: ByParameter
) -> tuple[ByParameter, ZValues]:
    terms = _skew_terms(errors.values) * sharp
    expected = errors.by_fit(_skew_terms(errors.expected)) * sharp
    diluted = 2 * np.abs(expected.mean(0)) * (errors.noise_share() + left_over)
    return terms.mean(0) - expected.mean(0), mean_z(terms, expected, diluted, diluted)


def _spread_z(errors: _Errors, left_over: ByParameter, skew: ByParameter) -> ZValues:
    """Test the spread, beyond what the other faults could cause. Positive means too wide."""
    # Much of a skewed posterior's sd lies in its tail, which clipping or too few draws can lose.
    either_way = 20 * skew**2 + errors.patterned * 4 / errors.num_draws
    chain = np.where(errors.hardly_moves(), np.inf, 3.5 * errors.time / errors.num_draws)
    narrower = -np.log1p(-left_over) + np.where(errors.time > 1, chain, 0)
    expected = errors.by_fit(_spread_terms(errors.expected))
    return mean_z(-_spread_terms(errors.values), -expected, either_way + narrower, either_way)


def _take_apart(errors: _Errors, mean: Errors, sd: Errors, features: np.ndarray) -> Residuals:
    offset, bias_z = _measure_bias(errors)
    unbiased, is_shift = _without_bias(errors.values, sd)
    trend = _measure_trend(errors._replace(values=unbiased), mean, sd, features)
    errors, variance = errors._replace(values=trend.remainder), trend.remainder.var(0).clip(1e-300)
    explained = (unbiased.var(0) - variance).clip(0)
    # A bias that was removed as a shift, before the division by the sd, leaves no blur.
    blur = _blur(errors, explained + ~is_shift * offset**2)
    left_over = ((blur + trend.missed_variance) / variance).clip(0, 0.999)

    # Monte Carlo error and what is left of a bias change the errors' shape.
    sharp = ~errors.is_point & (errors.noise_share() < 0.15) & (left_over < 0.15)
    skew, skew_z = _measure_skew(errors, sharp, left_over)
    skewed = np.abs(skew_z.each) > 3
    paired = np.flatnonzero(sharp & ~skewed & (left_over < 0.02))[:_MOST_PAIRED]
    bent = np.flatnonzero(sharp & (left_over < 0.02))[:_MOST_PAIRED]
    return Residuals(
        bias_z=bias_z,
        trend_z=trend.z,
        spread_z=_spread_z(errors, left_over, skew * skewed),
        skew_z=skew_z,
        correlation_z=_correlation_z(
            errors.values[:, paired], errors.expected[:, paired], errors.num_fits, errors.time.max()
        ),
        bend_z=_bend_z(errors.values[:, bent], errors.expected[:, bent], errors.time.max()),
    )


@np.errstate(all="ignore")
def measure_residuals(table: RankTable, draws: Draws, dependence: Dependence) -> Residuals | None:
    """Weigh each fault. None means too few simulations or draws, or moments that overflowed."""
    num_fits, num_draws, size = draws.shape
    if table.moments is None or not size or num_fits < 2 or num_draws < _FEWEST_DRAWS:
        return None
    rows = slice(None, None, -(-len(table.ranks) // max(1024, _MOST_NUMBERS // size)))
    truth, mean, sd = (part[rows].astype(float) for part in table.moments[:3])
    gap = mean - truth
    if len(gap) < _FEWEST_SIMULATIONS or not np.isfinite(gap**2 + sd**2 + truth**2).all():
        return None
    sd[sd < 1e-6 * np.abs(gap)] = 0  # So small an sd is only the rounding error of equal draws.
    is_point = np.asarray(~sd.any(0))
    usual_sd = np.where(is_point, gap.std(0), np.sqrt((sd**2).mean(0)))
    usual_sd[usual_sd == 0] = 1
    sd = np.where(sd > 0, sd, usual_sd)
    time = lag_one_time(draws) if dependence.time > 1 else np.ones(size)
    time = np.where(time > 1, dependence.time, 1)
    expected, patterned = _errors_of_draws(draws, usual_sd), dependence.pattern is not None
    errors = _Errors(gap / sd, expected, num_fits, num_draws, is_point, time, patterned)
    features = np.zeros((len(gap), 0)) if table.features is None else table.features[rows]
    return _take_apart(errors, mean, sd, features)
