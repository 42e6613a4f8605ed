"""Naming the sites at which a fault shows, and the latent sites that cause it.

All this runs only once a fault has been found, so it may compile and simulate as it needs.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from sbival.core.columns import finite_rows, named_leaves, stack_rows, take_rows
from sbival.core.density import Coordinates, Density
from sbival.core.external import External
from sbival.core.protocols import RaisingDraw, details_of
from sbival.core.types import PyTree
from sbival.simulation.job import Job
from sbival.simulation.prior.evaluation import over_rows
from sbival.simulation.prior.faults import Faults, Kind, Rows, Sample, limits_of, of_values, rows_of
from sbival.simulation.sources import screening

Flaw = Literal["negative", "wide"]
Change = tuple[Flaw, str]
_TRIED = 32  # Each change to the truths is tried on this many faulty simulations.
_CURED = 0.1  # A change cures the fault if no more than this share of them stay faulty.
_MODERATE = 0.01
"""A tamed site is this near 0 on its unconstrained scale, where large covariates do no harm."""


class Blame(NamedTuple):
    """What could be named. Any part may be empty.

    Attributes:
        sites: For each kind of fault, the observed sites or the leaves at which it shows.
        error: What the simulator raised.
        steep: The latent sites in which the gradient is not finite.
        causes: The latent sites whose prior is to blame, each with its flaw.
    """

    sites: dict[Kind, list[str]]
    error: str
    steep: list[str]
    causes: list[Change]


def blame(job: Job, sample: Sample, faults: Faults) -> Blame:
    """Name what can be named. The model's code may fail on faulty values, and then less is."""
    sites: dict[Kind, list[str]] = {kind: [] for kind in faults}
    errors = [why.message for why in sample.failures if why and why.kind == "raised"]
    error = errors[0].strip().splitlines()[-1] if errors else ""
    raising: list[RaisingDraw] = []
    steep: list[str] = []
    causes: list[Change] = []
    if (rows := faults.get("not_finite")) is not None:
        truth, data = sample.at(rows)
        sites["not_finite"] = _not_finite(named_leaves(data, "data") | named_leaves(truth))
    if (rows := faults.get("absurd_data")) is not None:
        sizes, limits = screening.sizes_of(sample.at(rows)[1]), limits_of(job, sample)
        sites["absurd_data"] = [name for name in sizes if (sizes[name] >= limits[name]).any()]
    with contextlib.suppress(Exception):
        if errors and (raising := details_of(job.plan.simulator).raising_draws()):
            sites["raised"], error = [*dict.fromkeys(x.site for x in raising)], raising[0].error
    with contextlib.suppress(Exception):
        if "density" in faults:
            sites["density"] = _not_finite(_terms_at(job, *sample.at(faults["density"])))
    with contextlib.suppress(Exception):
        # Only the model of a library has sites that can be changed one by one.
        if (density := job.known_density()) and (coordinates := density.coordinates):
            if "gradient" in faults:
                at = sample.at(faults["gradient"])
                sites["gradient"], steep = _without_gradient(job, coordinates, *at)
            faulty = rows_of(of_values(faults), len(sample.failures))
            if starts := [*_starts(sample, faulty, raising)]:
                tried = stack_rows(starts[:: -(-len(starts) // _TRIED)])
                causes = _causes(job, density, limits_of(job, sample), *tried)
    return Blame(sites, error, steep, causes)


def _not_finite(leaves: dict[str, np.ndarray]) -> list[str]:
    return [name for name, leaf in leaves.items() if not np.isfinite(leaf).all()]


def _sites_of(coordinates: Coordinates, params: PyTree) -> np.ndarray:
    """The site behind each unconstrained number."""
    return np.array([n if n in params else n.rpartition("[")[0] for n in coordinates.names])


def _pointwise(job: Job) -> Callable[[PyTree, PyTree], dict[str, Any]]:
    """The log densities by observed site, of which a plain simulator has none."""
    given = job.plan.simulator.log_likelihood
    inner = given.function if isinstance(given, External) else given
    return getattr(inner, "pointwise", lambda params, data: {})


def _terms_at(job: Job, truth: PyTree, data: PyTree) -> dict[str, np.ndarray]:
    is_external = isinstance(job.plan.simulator.log_likelihood, External)
    return over_rows(_pointwise(job), is_external=is_external)(truth, data)


def _without_gradient(
    job: Job, coordinates: Coordinates, truth: PyTree, data: PyTree
) -> tuple[list[str], list[str]]:
    """The observed sites whose terms have no finite gradient, and the latent ones it is in."""

    def gradients(params: PyTree, data: PyTree) -> tuple[dict[str, Any], Any]:
        def term(free: Any, name: str) -> Any:
            return _pointwise(job)(coordinates.constrain(free, params, data), data)[name].sum()

        # One Jacobian would not do: a NaN in any term would spread to all of its rows.
        free = coordinates.unconstrain(params, data)
        by_site = {name: jax.grad(term)(free, name) for name in data}
        return by_site, jax.grad(coordinates.log_density)(free, params, data)

    by_site, whole = over_rows(gradients, is_external=False)(truth, data)
    latent = _sites_of(coordinates, truth)[~np.isfinite(whole).all(0)]
    return _not_finite(by_site), [*dict.fromkeys(latent.tolist())]


def _starts(
    sample: Sample, faulty: Rows, raising: list[RaisingDraw]
) -> Iterator[tuple[PyTree, PyTree]]:
    """Truths that give a fault, with data. What an error left undrawn is taken from another."""
    is_made = ~sample.failed_by("raised")
    for row in np.flatnonzero(faulty & is_made).tolist():
        yield take_rows((sample.truth, sample.data), row)
    truth, data = take_rows((sample.truth, sample.data), int(is_made.argmax()))
    for draw in raising:
        yield {name: draw.values.get(name, other) for name, other in truth.items()}, data


def _causes(
    job: Job, density: Density, limits: dict[str, float], truth: PyTree, data: PyTree
) -> list[Change]:
    """The fewest changes to these faulty truths after which they give sound simulations.

    Every site is made positive and moderate, and each change is then undone unless it is needed.
    """
    coordinates = density.coordinates
    assert coordinates is not None
    unconstrain, constrain, log_posterior = (
        over_rows(function, is_external=density.is_external)
        for function in (coordinates.unconstrain, coordinates.constrain, density.log_posterior)
    )
    simulate, sites = _simulating(job, data), _sites_of(coordinates, truth)
    start = np.nan_to_num(unconstrain(truth, data))

    def cures(changes: list[Change]) -> bool:
        free = start.copy()
        for flaw, site in changes:
            old = free[:, sites == site]
            free[:, sites == site] = abs(old) if flaw == "negative" else _MODERATE * np.tanh(old)
        params = constrain(free, truth, data)
        new, is_made = simulate(params)
        sound = is_made & finite_rows(new, len(free)) & np.isfinite(log_posterior(params, new))
        for name, size in screening.sizes_of(new).items():
            sound &= size < limits[name]
        return bool((~sound).mean() <= _CURED)

    # A change of sign can also cure an overflow by luck, so those changes are undone first.
    names = [*dict.fromkeys(sites.tolist())]
    changes: list[Change] = [("negative", name) for name in names if (truth[name] < 0).any()]
    changes += [("wide", name) for name in names]
    if not cures(changes):
        return []
    for change in changes.copy():
        if cures(fewer := [other for other in changes if other != change]):
            changes = fewer
    return changes


def _simulating(job: Job, data: PyTree) -> Callable[[PyTree], tuple[PyTree, Rows]]:
    """A function that gives new data for parameters [n, ...], and which of them did not raise."""
    likelihood, stand_in = job.plan.simulator.likelihood, take_rows(data, 0)

    def traced(seed: Any, params: PyTree) -> tuple[PyTree, bool]:
        return likelihood(jax.random.key(seed), params), True

    def caught(seed: Any, params: PyTree) -> tuple[PyTree, bool]:
        try:
            return likelihood(int(seed), params), True
        except Exception:
            return stand_in, False

    is_external = isinstance(likelihood, External)
    simulate = over_rows(caught if is_external else traced, is_external=is_external)
    return lambda params: simulate(np.arange(len(jax.tree.leaves(params)[0])), params)
