"""Refusing a run that would not fit in memory, before it starts."""

from sbival.core.columns import size_in_bytes
from sbival.core.environment import memory
from sbival.core.types import FinishedFits

_SUMMARY_BYTES = (300, 30)
"""What judging a simulation takes: a fixed part, and a multiple of its parameters' bytes."""


def require_memory(simulations: int, kept: int, row: dict[str, int]) -> None:
    """Raise MemoryError unless `kept` simulations' arrays fit. `row` has the bytes of one."""
    summaries = simulations * (_SUMMARY_BYTES[0] + _SUMMARY_BYTES[1] * row["truth"])
    needed, free = summaries + kept * sum(row.values()), memory().available
    if needed <= free:
        return
    remedy = "Lower num_simulations."
    if summaries < free and kept >= simulations:
        remedy = (
            "validate(..., keep_draws=False) keeps only ranks and summaries, about "
            f"{summaries / 1e9:.2g} GB."
        )
    elif kept >= simulations:
        remedy = f"Even keep_draws=False would need {summaries / 1e9:,.1f} GB. {remedy}"
    raise MemoryError(
        f"{simulations:,} simulations need about {needed / 1e9:,.1f} GB of memory, and "
        f"{free / 1e9:,.1f} GB is free. {remedy}"
    )


def bytes_of_one(fits: FinishedFits) -> dict[str, int]:
    """The bytes of one simulation's truth, data and draws. At least one must have been fitted."""
    return {
        "truth": size_in_bytes(fits.truth) // len(fits.simulated),
        "data": size_in_bytes(fits.data) // len(fits.simulated),
        "draws": size_in_bytes(fits.draws) // len(fits.fitted),
    }
