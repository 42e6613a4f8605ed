"""Fitting a correction in folds. A step is kept only where a proper score gains on the rest."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

from sbival.stats.correction import steps
from sbival.stats.correction.steps import KNOTS, Steps, Whitening
from sbival.stats.correction.supports import Support
from sbival.stats.errors.design import Design
from sbival.stats.errors.regression import NUM_WAVES, Regression, fit_log_scale, scales, terms_at

NUM_FOLDS = 5
_FARTHEST = 8.0
"""Errors are cut off at this many robust sd, so that a few wild fits decide nothing."""
_HELD_SHARE = 8
"""One draw in this many stands in for a right truth, whose error the frame's noise enlarges."""
Mask = Bool[np.ndarray, " N"]


class Fitted(NamedTuple):
    """The correction from all simulations, and each one's draws as the other folds correct them."""

    steps: Steps
    held_out: Float[np.ndarray, "N S D"]


class _Folds:
    """Every step is fitted once without each fold, and last on all simulations."""

    def __init__(self, terms: Float[np.ndarray, "N T"], num_lines: int) -> None:
        fold = np.arange(len(terms)) % NUM_FOLDS
        self.used = [fold != k for k in range(NUM_FOLDS + 1)]
        self.regressions = [Regression(terms[rows], num_lines) for rows in self.used]

    def fit(self, fit: Callable[[Mask, Regression], np.ndarray]) -> Float[np.ndarray, "fits A M"]:
        return np.array(list(map(fit, self.used, self.regressions)))

    def held_out(
        self, fits: np.ndarray, apply: Callable[[Mask, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """apply(rows, fit) for each fold's rows, in the order of the simulations."""
        parts = [apply(~rows, fit) for rows, fit in zip(self.used[:-1], fits, strict=False)]
        order = np.concatenate([np.flatnonzero(~rows) for rows in self.used[:-1]])
        return np.concatenate(parts)[order.argsort()]


def _whitening(free: Float[np.ndarray, "N S M"]) -> Whitening:
    """A fit's own correlations count as far as they differ from the others' by more than noise."""
    (_, num_draws, size), z = free.shape, steps.standardised(free[:512])[2]
    if size > steps.MOST_WHITENED:
        return Whitening(np.zeros((0, 0)), np.zeros(()))
    each = steps.correlations(z)
    halves = [steps.correlations(steps.standardised(half)[2]) for half in (z[:, ::2], z[:, 1::2])]
    usual = each.mean(0)
    real = ((halves[0] - halves[0].mean(0)) * (halves[1] - halves[1].mean(0))).mean()
    share = np.clip(real / max(each.var(0).mean(), 1e-12), 0, 1) * (num_draws > 2 * size)
    return Whitening(usual, np.array(share))


def _tamed(errors: Float[np.ndarray, "N M"]) -> Float[np.ndarray, "N M"]:
    low, centre, high = np.quantile(errors, [0.05, 0.5, 0.95], axis=0)
    reach = _FARTHEST * (high - low) / 3.3
    return errors.clip(centre - reach, centre + reach)


def _mixing(errors: Float[np.ndarray, "n M"], usual: Float[np.ndarray, "M M"]) -> np.ndarray:
    """The map from the `usual` correlations to those of the errors, less its own noise."""
    total, size = errors.shape
    inverse_root = steps.matrix_power(usual, -0.5)
    actual = errors.T @ errors / total
    sd = np.sqrt(np.diag(actual) / np.diag(usual))
    ratios, axes = np.linalg.eigh(inverse_root @ (actual / np.outer(sd, sd)) @ inverse_root)
    logs = np.log(ratios.clip(1e-6))
    logs *= np.clip(1 - size * (size - 1) / total / max((logs**2).sum(), 1e-12), 0, 1)
    return inverse_root @ (axes * np.exp(logs / 2)) @ axes.T @ np.linalg.inv(inverse_root)


def _gaussian_loss(errors: Float[np.ndarray, "n M"], covariance: np.ndarray) -> np.ndarray:
    return (errors @ np.linalg.inv(covariance) * errors).sum(1) + np.linalg.slogdet(covariance)[1]


def _truth_scores(
    free: Float[np.ndarray, "N S M"], truth: Float[np.ndarray, "N M"]
) -> Float[np.ndarray, "N M"]:
    """The truth's place among the draws, on the scale that `steps.with_quantiles` inverts."""
    ordered, scores = np.sort(free, axis=1), steps.order_scores(free.shape[1])
    lower = ((ordered < truth[:, None]).sum(1) - 1).clip(0, len(scores) - 2)
    below, above = (np.take_along_axis(ordered, (lower + k)[:, None], 1)[:, 0] for k in (0, 1))
    inside = truth.clip(ordered[:, 0], ordered[:, -1])
    share = (inside - below) / (above - below).clip(1e-300)
    beyond = (truth - inside) / ordered.std(1).clip(1e-300)
    return scores[lower] + share * np.diff(scores)[lower] + beyond


def _quantiles(scores: Float[np.ndarray, "n M"]) -> Float[np.ndarray, "knots M"]:
    """Those of the truths' scores, which gives conformal coverage, less their own noise."""
    levels = special.ndtr(KNOTS)
    gaps = np.quantile(scores, levels, axis=0) - KNOTS[:, None]
    between = np.diff((scores < KNOTS[:, None, None]).mean(1), axis=0, prepend=0, append=1)
    expected = np.diff(levels, prepend=0, append=1)[:, None]
    chi_square = len(scores) * ((between - expected) ** 2 / expected).sum(0)
    return KNOTS[:, None] + gaps * (1 - (len(KNOTS) - 2) / chi_square.clip(1e-9)).clip(0)


def _quantile_loss(scores: Float[np.ndarray, "n M"], quantiles: np.ndarray) -> np.ndarray:
    excess, levels = scores - quantiles[:, None], special.ndtr(KNOTS)[:, None, None]
    return (excess * (levels - (excess < 0)) / np.exp(-(KNOTS**2) / 4)[:, None, None]).sum(0)


def fit_correction(
    draws: Float[np.ndarray, "N S D"],
    truth: Float[np.ndarray, "N D"],
    data: Float[np.ndarray, "N P"],
    support: Support,
) -> Fitted:
    """The simulations, and the draws of each, must be in a random order."""
    given = draws[..., support.moved]
    free, true = support.unbounded(given), support.unbounded(truth[:, support.moved])
    whitening, held = _whitening(free), max(1, free.shape[1] // _HELD_SHARE)
    frame = whitening.frame(free[:, held:])
    right = _tamed(frame.whitened(free[:, :held]).reshape(-1, true.shape[1]))
    errors = _tamed(frame.whitened(true[:, None])[:, 0]) - right.mean(0)
    right -= right.mean(0)
    design = Design.of(groups := frame.predictors(data), NUM_WAVES)
    terms = terms_at(design, groups)
    folds = _Folds(terms, design.axes.shape[1])

    shifts = folds.fit(lambda rows, regression: regression.fit(errors[rows]))
    left = errors - folds.held_out(shifts, lambda rows, shift: terms[rows] @ shift)
    shifts *= (gains := (left**2).sum(0) < (errors**2).sum(0))
    errors = np.where(gains, left, errors)

    sizes = np.abs(errors) / np.abs(right).mean(0)
    log_scales = folds.fit(
        lambda rows, regression: fit_log_scale(regression, terms[rows], sizes[rows])
    )
    stretch = folds.held_out(log_scales, lambda rows, fit: scales(terms[rows], fit))
    log_scales *= (gains := (sizes / stretch + np.log(stretch)).sum(0) < sizes.sum(0))
    errors = errors / np.where(gains, stretch, 1)

    mixings = np.zeros((NUM_FOLDS + 1, 0, 0))
    if whitening.usual.size > 1 and len(errors) > 4 * len(whitening.usual):
        usual = right.T @ right / len(right) + 1e-6 * np.eye(len(whitening.usual))
        tried = folds.fit(lambda rows, _: _mixing(errors[rows], usual))
        loss = folds.held_out(
            tried, lambda rows, fit: _gaussian_loss(errors[rows], fit.T @ usual @ fit)
        )
        mixings = tried if loss.sum() < _gaussian_loss(errors, usual).sum() else mixings

    unmoved = np.tile(KNOTS[:, None], true.shape[1])
    parts = zip(shifts, log_scales, mixings, strict=True)
    fits = [Steps(support, whitening, design, *part, unmoved) for part in parts]
    moved = folds.held_out(
        np.arange(NUM_FOLDS), lambda rows, k: fits[k].transformed(free[rows], data[rows])
    )
    scores = _tamed(_truth_scores(moved, true))
    quantiles = folds.fit(lambda rows, _: _quantiles(scores[rows]))
    loss = folds.held_out(quantiles, lambda rows, fit: _quantile_loss(scores[rows], fit))
    quantiles = np.where(loss.sum(0) < _quantile_loss(scores, unmoved).sum(0), quantiles, unmoved)

    moved, corrected = (
        folds.held_out(quantiles, lambda rows, fit: steps.with_quantiles(moved[rows], fit)),
        draws.copy(),
    )
    corrected[..., support.moved] = support.bounded(moved, given)
    return Fitted(fits[-1]._replace(quantiles=quantiles[-1]), corrected)


def energy_scores(
    draws: Float[np.ndarray, "N S D"],
    truth: Float[np.ndarray, "N D"],
    unit: Float[np.ndarray, " D"],
) -> Float[np.ndarray, " N"]:
    """Each fit's energy score, lower for a better one. Each draw is paired with four others."""
    points = (draws - truth[:, None]) / unit
    apart = [np.linalg.norm(points - np.roll(points, k, 1), axis=2).mean(1) for k in range(1, 5)]
    return np.linalg.norm(points, axis=2).mean(1) - np.mean(apart, axis=0) / 2
