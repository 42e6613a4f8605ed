"""The words for how the given draws compare with the fits of similar simulations."""

from collections.abc import Iterator

import jax
import numpy as np

from sbival.core.formatting import listed
from sbival.core.records import Mismatch, Unseen
from sbival.core.types import Run
from sbival.diagnostics.observed.given_draws import MOST_CORRELATED, MOST_PARAMETERS, Compared
from sbival.explain.findings.wording import capitalised
from sbival.results.observed import GivenDraws

_FITS = "the fits of similar simulations"
_CHECK_FIT = "If you have the model's density, sbival.check_fit tests the draws themselves."
_UNBOUNDED = 100  # A larger error is no bound worth stating.
_REMEDIES = {
    "repeated": "Pass all draws of the fit, and no point estimate. If these are all, the chains "
    "are stuck or one random key was used again, so mend that and fit again.",
    "swapped": "Put the draws' parameters in the order, and under the names, of the run's.",
    "correlation": "Keep the parameters of each draw together, and use the run's sampler. A "
    "mean-field fit has no correlations.",
}
_USUAL_REMEDY = (
    "Check that the draws are of these data, in the order and the units of the run's parameters, "
    "and from the run's sampler with the same settings. If they are, this fit went wrong: fit "
    "again. If they are from another sampler, validate that one."
)


def part(results: list[Compared]) -> GivenDraws:
    """Combine the data sets' comparisons, and word them."""
    compared = {k: result.unseen for k, result in enumerate(results) if result.unseen}
    doubted = {k: result.mismatch for k, result in enumerate(results) if result.mismatch}
    mismatch = next(iter(doubted.values()), None)
    if mismatch:
        text = capitalised(reason(mismatch, tuple(doubted), len(results)))
        if len(doubted) > 1:
            text += f" There is doubt about {listed(list(doubted)[1:])} too."
    elif compared:
        text = f"Their centres and widths are not clearly unlike those of {_FITS}."
    else:
        text = "Too few fitted simulations are like these data to say what their draws should be."
    return GivenDraws(
        verdict="inconclusive" if doubted else "pass" if compared else None,
        text=text,
        compared=tuple(compared),
        doubted=tuple(doubted),
        mismatch=mismatch,
        unseen=Unseen(*np.max(list(compared.values()), axis=0).tolist()) if compared else None,
    )


def reason(mismatch: Mismatch, doubted: tuple[int, ...], total: int) -> str:
    """The headline for a mismatch in the first of the `doubted` data sets."""
    kind, parameters, size, expected = mismatch
    subject = "the given draws" + f" of {' and '.join(parameters)}" * bool(parameters)
    subject += f" for data set {doubted[0]}" * (total > 1)
    match kind:
        case "repeated":
            points = "one point" if size == 1 else f"{size:g} distinct points"
            return f"{subject} are only {points}."
        case "swapped":
            return f"{subject} are like {_FITS} only if the two are swapped."
        case "shifted":
            side = "above" if size > 0 else "below"
            return f"{subject} lie {_number(abs(size))} posterior sd {side} {_FITS}."
        case "correlation":
            return f"{subject} have the correlation {size:.2f}, where {_FITS} have {expected:.2f}."
    how = "narrower" if kind == "too_narrow" else "wider"
    times = _number(size) if size < _UNBOUNDED**2 else f"over {_UNBOUNDED**2:,}"
    return f"{subject} are {times} times {how} than {_FITS}."


def remedy(mismatch: Mismatch) -> str:
    """What to do about draws that are in doubt."""
    return _REMEDIES.get(mismatch.kind, _USUAL_REMEDY)


def unchecked(given: GivenDraws | None, total: int, run: Run) -> Iterator[str]:
    """What could be wrong with the user's draws, and still go unseen."""
    if given is None:
        yield (
            "Your own draws for these data: none were given, so only the run's sampler was judged. "
            f"Give draws=. {_CHECK_FIT}"
        )
        return
    if given.unseen is None:
        yield f"Whether the given draws are like the sampler's. {_CHECK_FIT}"
        return
    if others := [k for k in range(total) if k not in given.compared + given.doubted]:
        yield f"The draws for data sets {listed(others)}: too few fitted simulations are like them."
    shift, narrower, wider = (
        f"up to about {_number(size)} {unit}" if size < _UNBOUNDED else "any amount"
        for size, unit in zip(given.unseen, ("posterior sd", "times", "times"), strict=True)
    )
    yield (
        f"Whether the given draws are shifted from the sampler's by {shift}, narrower by "
        f"{narrower}, wider by {wider}, or of another shape. {_CHECK_FIT}"
    )
    count = sum(leaf[0].size for leaf in jax.tree.leaves(run.truth))
    if count > MOST_CORRELATED:
        rest = f", and all else beyond {MOST_PARAMETERS}" * (count > MOST_PARAMETERS)
        yield (
            f"The given draws' correlations beyond {MOST_CORRELATED} parameters{rest}. Those of "
            "the smallest arrays were compared."
        )


def _number(size: float) -> str:
    return f"{float(f'{size:.2g}'):,g}"
