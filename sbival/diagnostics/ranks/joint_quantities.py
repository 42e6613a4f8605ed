"""Fitting the joint quantities to the simulations that have been ranked so far.

A quantity may depend on other simulations in any way, and its own simulation's rank stays uniform
and independent of theirs. So no simulation is held out: each block is ranked with what the earlier
blocks have shown, and then joins them.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from sbival.diagnostics.data.features import DataColumns, DataModel
from sbival.stats.joint_ranks import JointSettings
from sbival.stats.scaling import Scaling

_ERROR_REFITS = (32, 64, 96, 128, 192, 256, 384, 512, 768, 1024)
"""The numbers of simulations after which the bias and the correlations are fitted again."""
_PRIOR_REFITS = (32, 64, 128, 256, 512, 1024)
"""The same for the prior's scale and the regression on the data, which cost more."""
_LAST_REFIT = 1024  # After this many simulations the settings are fixed, so memory stops growing.
_MOST_PAIRED = 128
"""Correlations are tested among this many random parameters. Mahalanobis sees all of them."""


class Adaptation(NamedTuple):
    """The fitted settings, and the first simulations' sums and values that they are fitted to."""

    settings: JointSettings
    residual_sum: Float[np.ndarray, " D"]
    residual_products: Float[np.ndarray, "paired paired"]
    correlation_sum: Float[np.ndarray, "paired paired"]
    seen: int = 0
    truths: tuple[np.ndarray, ...] = ()
    data: tuple[DataColumns, ...] = ()
    data_model: DataModel | None = None
    coefficients: Float[np.ndarray, "P D"] | None = None
    correlation_gap: float = 0.0


def init(size: int, dtype: np.dtype, random: np.random.Generator) -> Adaptation:
    """Neutral settings for `size` parameters."""
    paired = np.sort(random.permutation(size)[:_MOST_PAIRED]).astype(np.int32)
    zeros, square = np.zeros(size, dtype), np.zeros((len(paired), len(paired)))
    settings = JointSettings(np.bool_(False), zeros, zeros + 1, zeros, square.astype(dtype), paired)
    return Adaptation(settings, np.zeros(size), square, square)


def update(
    state: Adaptation,
    truth: Float[np.ndarray, "n D"],
    residual: Float[np.ndarray, "n D"],
    correlation_sum: Float[np.ndarray, "paired paired"],
    data: DataColumns | None,
) -> Adaptation:
    """Take in the usable simulations of a ranked block, and refit if a refit is due."""
    if is_final(state):
        return state
    before, paired = state.seen, residual[:, state.settings.paired]
    state = state._replace(
        residual_sum=state.residual_sum + residual.sum(0),
        residual_products=state.residual_products + paired.T @ paired,
        correlation_sum=state.correlation_sum + correlation_sum,
        seen=before + len(truth),
        truths=(*state.truths, truth),
        data=state.data if data is None else (*state.data, data),
    )
    for refit, due in ((_fit_errors, _ERROR_REFITS), (_fit_prior, _PRIOR_REFITS)):
        if any(before < count <= state.seen for count in due):
            state = refit(state)
    return state


def is_due(state: Adaptation, more: int) -> bool:
    """Whether this many more simulations would bring a refit."""
    return any(state.seen < count <= state.seen + more for count in _ERROR_REFITS + _PRIOR_REFITS)


def is_final(state: Adaptation) -> bool:
    """Whether the settings have stopped changing."""
    return state.seen >= _LAST_REFIT


def _fit_errors(state: Adaptation) -> Adaptation:
    dtype, bias = state.settings.bias.dtype, state.residual_sum / state.seen
    paired = bias[state.settings.paired]
    actual = _as_correlation(state.residual_products / state.seen - np.outer(paired, paired))
    claimed = _as_correlation(state.correlation_sum)
    gaps = np.arctanh(actual.clip(-0.999, 0.999)) - np.arctanh(claimed.clip(-0.999, 0.999))
    by_chance = (np.sqrt(2 * np.log(gaps.size)) + 2) / np.sqrt(state.seen)
    # This is the gradient of a Gaussian's log-likelihood in its correlation matrix.
    inverse = np.linalg.inv(claimed + 0.02 * np.eye(len(claimed)))
    gradient = inverse @ (actual - claimed) @ inverse
    settings = state.settings._replace(bias=bias.astype(dtype), correlation=gradient.astype(dtype))
    return state._replace(settings=settings, correlation_gap=float(np.abs(gaps).max() - by_chance))


def _as_correlation(covariance: Float[np.ndarray, "D D"]) -> Float[np.ndarray, "D D"]:
    sd = np.sqrt(np.diag(covariance).clip(1e-12))
    correlation = (covariance / np.outer(sd, sd)).clip(-1, 1)
    np.fill_diagonal(correlation, 1)
    return correlation


def _fit_prior(state: Adaptation) -> Adaptation:
    truths = np.concatenate(state.truths)
    scaling = Scaling.of(truths)
    centre, scale = (part.astype(state.settings.scale.dtype) for part in scaling)
    settings = state.settings._replace(is_fitted=np.bool_(True), centre=centre, scale=scale)
    if not state.data:
        return state._replace(settings=settings)
    model = DataModel(*_all_data(state))
    coefficients = model.regress(scaling.squash(truths))
    return state._replace(settings=settings, data_model=model, coefficients=coefficients)


def _all_data(state: Adaptation) -> DataColumns:
    return DataColumns(np.concatenate([part.values for part in state.data]), state.data[0].weights)


def predicted_params(
    state: Adaptation, data: DataColumns | None
) -> Float[np.ndarray, "B D"] | float:
    """The regression's guess at each data set's parameters, in the prior's centre and scale."""
    if data is None or state.data_model is None:
        return 0.0
    squashed = state.data_model.design(data.values) @ state.coefficients
    return 2 * np.sinh(squashed.clip(-20, 20) / 2)


def first_features(state: Adaptation) -> Float[np.ndarray, "seen F"]:
    """The data features of the simulations that were taken in.

    They may be fitted to all of those, because right ranks are independent of all the data.
    """
    data = _all_data(state)
    model = state.data_model if state.data_model and is_final(state) else DataModel(*data)
    return model.features(data.values)
