"""What happened on the way through a run, as data, and the words for it in `Run.notes`."""

import dataclasses
from collections.abc import Collection, Iterator
from typing import Literal

from sbival.core.formatting import listed
from sbival.core.types import Run
from sbival.simulation.fitting.equalising import Equalising
from sbival.simulation.plan import Plan


@dataclasses.dataclass(frozen=True)
class Pilot:
    """How a pilot ended, and the thinning that it chose.

    Attributes:
        outcome: "measured" if `num_fits` fits were measured to the end. Otherwise the time ran
            out before the choice was tried, or the pilot's chains were too short or all unusable.
        needed: The thinning that the chains need, if that is more than `max_thinning`.
    """

    thinning: int
    outcome: Literal["measured", "out_of_time", "too_short", "unusable"]
    num_fits: int = 0
    needed: int | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class History:
    """What has happened in all the parts of a run so far.

    Attributes:
        sentences: The notes that came in words: an adapter's, or those in a checkpoint.
        prior: What is wrong with the first simulations. Each call looks, so it is not stored.
        pilot: The pilot that this call ran.
        lost: What a wrapper kept the runner from using, as in `Description`.
        resumed: How many fits came from a checkpoint.
        resampled: How weighted or unequal fits were brought to one number of draws.
        narrowed_data: Whether the sampler got float64 data as float32.
        unranked: The sampler's sites that the simulator does not have.
        lacks_density: Whether no fit has come with the density that the sampler is meant to have.
        why_no_density: The adapter's reason for that.
        narrowed_width: The first and the present vmap width, if memory ran out.
        damaged: The names of the checkpoint's files that were redone.
    """

    sentences: tuple[str, ...] = ()
    prior: str | None = None
    pilot: Pilot | None = None
    lost: tuple[str, ...] = ()
    resumed: int = 0
    resampled: Equalising | None = None
    narrowed_data: bool = False
    unranked: tuple[str, ...] = ()
    lacks_density: bool = False
    why_no_density: str | None = None
    narrowed_width: tuple[int, int] | None = None
    damaged: tuple[str, ...] = ()


def before_fits(history: History) -> tuple[str, ...]:
    """The notes that are known before the first fit, which a checkpoint keeps."""
    return history.sentences + ((_of_pilot(history.pilot),) if history.pilot else ())


def of_history(history: History) -> Iterator[str]:
    """The notes of a run."""
    if history.prior:
        yield history.prior
    if count := history.resumed:
        yield f"{count:,} {'fit was' if count == 1 else 'fits were'} resumed from the checkpoint."
    yield from before_fits(history)
    if history.lost:
        yield (
            "The sampler wraps another, and may change its draws or its data. So the inner "
            f"sampler's {' and '.join(history.lost)} went unused."
        )
    if history.resampled:
        yield of_resampling(history.resampled)
    if history.narrowed_data:
        yield "The sampler got float64 data as float32. Set jax_enable_x64 to keep them whole."
    if history.unranked:
        yield f"Unranked, as the simulator has no such site: {listed(history.unranked)}."
    if history.lacks_density:
        why = history.why_no_density or "it cannot compute one"
        why = "it also draws parameters without a truth" if history.unranked else why
        yield f"The network gave no density, as {why}. So there is no expected coverage."
    if widths := history.narrowed_width:
        yield f"Out of device memory: the width fell from {widths[0]} to {widths[1]}."
    if history.damaged:
        yield f"Damaged or foreign checkpoint pieces were redone: {listed(history.damaged)}."


def _of_pilot(pilot: Pilot) -> str:
    if pilot.outcome == "out_of_time":
        return f"A pilot chose to thin by {pilot.thinning}, and had no time to try that choice."
    if pilot.outcome == "measured":
        capped = (
            f" That is the cap; the chains need {pilot.needed} or more." if pilot.needed else ""
        )
        return f"A pilot of {pilot.num_fits} fits chose to thin by {pilot.thinning}.{capped}"
    is_short = pilot.outcome == "too_short"
    cause = "its chains keep too few draws" if is_short else "none of its fits was usable"
    return (
        f"The pilot could not measure autocorrelation, as {cause}, so the chains were thinned by "
        f"max_thinning = {pilot.thinning}."
    )


def of_resampling(plan: Equalising) -> str:
    """The note on how weighted or unequal fits were brought to one number of draws."""
    if plan.num_chains and plan.is_weighted:
        return (
            "The weights were taken as the repeats of Markov chains, and each fit gave "
            f"{plan.size:,} evenly spaced steps."
        )
    if plan.num_chains:
        return f"The fits differ in length, so each gave {plan.size:,} evenly spaced steps."
    if plan.is_weighted:
        return f"Each fit was resampled by its weights to {plan.size:,} draws."
    return f"The fits differ in length, so each gave {plan.size:,} of its draws, at random."


def of_resuming(
    doubts: list[str], compared: int, unseeded: Collection[str], unrepeated: Collection[str]
) -> Iterator[str]:
    """The notes on what the check of a checkpoint left open. `doubts` are clauses of its errors."""
    if doubts and not unrepeated:
        yield (
            f"The checkpoint was resumed although {', and '.join(doubts)}. The {compared:,} "
            "stored simulations that were redone showed no change."
        )
    for part in sorted(unseeded):
        yield f"The {part} ignores its seed, so the checkpoint's numbers could not be repeated."
    for part in sorted(unrepeated):
        yield (
            f"The checkpoint was resumed on trust: the {part} did not repeat its numbers, which "
            "an earlier release had compiled in another way."
        )


def with_ending(
    run: Run, plan: Plan, *, stopped_early: bool = False, judged_whole: bool = False
) -> Run:
    """The run with a note on why it ended short, or on why it got no early looks."""
    count, total, first, last = run.num_simulations, plan.num_simulations, [], []
    if judged_whole:
        first.append(
            "The stored simulations look sorted or repeated, so they were all judged at once, "
            "without early looks."
        )
    if stopped_early:
        last.append(f"Stopped early, after {count:,} of {total:,} simulations.")
    elif plan.time_limit is not None and count != total:
        last.append(
            f"The time limit of {plan.time_limit:g} s ended the run after {count:,} of {total:,} "
            "simulations."
        )
    return dataclasses.replace(run, notes=(*first, *run.notes, *last))
