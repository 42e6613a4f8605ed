"""Picking simulations out of finished fits."""

import numpy as np
from jaxtyping import Int

from sbival.core.columns import take_rows
from sbival.core.types import Failure, FinishedFits

NO_DRAWS = Failure("sampler", "the fit has no draws")


def raised(fits: FinishedFits) -> Int[np.ndarray, " n"]:
    """The simulations that gave no answer, for a cause that may pass: an error, a timeout, a crash.

    NaN in the draws, or an ABC that accepted nothing, is an answer.
    """
    failed = [i for i, why in fits.failures.items() if why.stage != "prior" and why != NO_DRAWS]
    return np.setdiff1d(np.array(failed, int), fits.fitted)


def only(fits: FinishedFits, index: Int[np.ndarray, " n"]) -> FinishedFits:
    """Those of the fits that have these indices."""
    if (kept := np.isin(fits.indices, index)).all():
        return fits
    simulated, fitted = np.isin(fits.simulated, index), np.isin(fits.fitted, index)
    truth, data = take_rows((fits.truth, fits.data), simulated) if simulated.any() else ({}, {})
    draws, info = take_rows((fits.draws, fits.info), fitted) if fitted.any() else ({}, {})
    return FinishedFits(
        indices=fits.indices[kept],
        simulated=fits.simulated[simulated],
        truth=truth,
        data=data,
        fitted=fits.fitted[fitted],
        draws=draws,
        info=info,
        skipped=np.intersect1d(fits.skipped, index),
        failures={i: why for i, why in fits.failures.items() if i in index},
        structure=fits.structure,
    )
