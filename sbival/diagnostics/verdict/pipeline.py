"""Feeding a run, whole or in consecutive parts, through all the diagnostics.

`init`, `update` and `finish` here call those of each diagnostic.
"""

import collections
import copy
import dataclasses
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Float, Int

from sbival.core.columns import checksum
from sbival.core.density import Density
from sbival.core.external import External, pointing_to_external
from sbival.core.facts import Padding, RunFacts
from sbival.core.padding import at_own_size, for_diagnostics
from sbival.core.protocols import SimulatorDetails
from sbival.core.resident import ResidentDraws
from sbival.core.types import PyTree, Quantity, Run
from sbival.diagnostics.candidates import blocks, fits, proposals, selection
from sbival.diagnostics.candidates.blocks import Block, Incidents
from sbival.diagnostics.candidates.embedding import embedder
from sbival.diagnostics.candidates.quantities import (
    Evaluator,
    NamedQuantity,
    chosen_quantities,
    place_of,
)
from sbival.diagnostics.candidates.rounding import Rounding, find_rounding
from sbival.diagnostics.contract import Diagnostic, Evidence, RankTable
from sbival.diagnostics.criteria import Criteria
from sbival.diagnostics.density import diagnostic as every_draw
from sbival.diagnostics.directions import oblique, scales
from sbival.diagnostics.ranks import coverage, learned, values
from sbival.diagnostics.ranks import diagnostic as ranking
from sbival.diagnostics.scores import diagnostic as scoring
from sbival.diagnostics.verdict import combiner
from sbival.stats.blocks import keeping_precision

_NUMBERS_KEPT = 2**19  # The sample of fits has about this many numbers, which limits its memory.
_FEWEST_FITS = 8  # The search for dependent draws needs this many, however large they are.
_MOST_FITS = 128  # More would only slow the checks of the premises.
DIAGNOSTICS: tuple[Diagnostic, ...] = (
    ranking,
    scoring,
    oblique,
    scales,
    learned,
    coverage,
    values,
    every_draw,
)
"""The diagnostics that run by default. Their order changes no p-value."""
Details = TypeVar("Details")


class FitSample(NamedTuple):
    """The names of the parameters, and each kept fit's draws and then its truth, [S + 1, D]."""

    names: tuple[str, ...] = ()
    fits: tuple[np.ndarray, ...] = ()


def extend_sample(sample: FitSample, block: Block) -> FitSample:
    """Add the block's first usable rows, which are in a random order, until there are enough."""
    _, num_ranks, size = block.params.shape
    wanted = min(max(_NUMBERS_KEPT // max(1, (num_ranks - 1) * size), _FEWEST_FITS), _MOST_FITS)
    if not len(rows := np.flatnonzero(block.usable)[: wanted - len(sample.fits)]):
        return sample
    pools = np.asarray(block.params)[rows].astype(np.float64)
    # The truth was hidden by swapping it with a draw, and this swaps the two back.
    fit, position = np.arange(len(rows)), block.position[rows]
    pools[fit, position], pools[:, -1] = pools[:, -1].copy(), pools[fit, position]
    names = tuple(column.name for column in block.layout.columns[:size])
    return FitSample(names, (*sample.fits, *pools))


def sampled_columns(
    sample: FitSample, names: list[str]
) -> tuple[Float[np.ndarray, "fit column"], Float[np.ndarray, "fit draw column"]]:
    """The truths and the draws of the named parameters."""
    place = {name: column for column, name in enumerate(sample.names)}
    pools = np.stack(sample.fits)[..., [place[name] for name in names]]
    return pools[:, -1], pools[:, :-1]


class Observations(NamedTuple):
    """What has been learned of a run apart from its tests.

    Attributes:
        chains: How the draws are thinned, as decided by the first usable fits.
        rounding: How the truth and the draws are rounded alike, as decided by the same fits.
        incidents: Those of all blocks together.
        sample: A few fits, for the premises and the findings.
        given_rounding: The same as `rounding`, for the parameters before any were selected.
        log_likelihoods: At the first block's candidates, for the remedies.
        resampled: How the draws are resampled after the thinning, if there is a proposal.
    """

    chains: fits.ChainTreatment
    rounding: Rounding
    incidents: Incidents
    sample: FitSample
    given_rounding: Rounding
    log_likelihoods: np.ndarray | None = None
    resampled: proposals.Resampled | None = None


class State(NamedTuple):
    """A check after `seen` simulations.

    `judged` are those of the `quantities` that the selection leaves. `running` pairs each
    diagnostic with its state. `resident` has those draws that are still on the device.
    """

    criteria: Criteria
    diagnostics: tuple[Diagnostic, ...]
    quantities: list[NamedQuantity]
    judged: list[NamedQuantity]
    resident: ResidentDraws | None = None
    seen: int = 0
    observations: Observations | None = None
    layout: blocks.Layout | None = None
    running: tuple[tuple[Diagnostic, Any], ...] = ()


class Outcome(NamedTuple):
    """All that the report is made from, besides the run. No usable fit means no evidence."""

    criteria: Criteria
    diagnostics: tuple[Diagnostic, ...]
    quantities: list[NamedQuantity]
    observations: Observations | None
    evidence: list[Evidence]

    def details(self, kind: type[Details]) -> Details | None:
        """The details of this type, if a diagnostic left any."""
        return next((e.details for e in self.evidence if isinstance(e.details, kind)), None)

    @property
    def table(self) -> RankTable | None:
        """The ranks of the parameters and the given quantities, if any fit was usable."""
        return self.details(RankTable)

    @property
    def tables(self) -> list[RankTable]:
        """The ranks of all diagnostics, those of the parameters first."""
        tables = (piece.table for piece in self.evidence if piece.table)
        return sorted(tables, key=lambda table: table is not self.table)


def init(
    criteria: Criteria,
    log_likelihood: Quantity | None,
    *,
    holds_density: bool = False,
    padding: Padding | None = None,
    diagnostics: tuple[Diagnostic, ...] = DIAGNOSTICS,
) -> State:
    """The state before any simulation, of a run that may hold its sampler's log density."""
    quantities = [
        # The log-likelihood belongs to the run, and takes its data as they are.
        q if q.function is log_likelihood else q._replace(function=at_own_size(q.function, padding))
        for q in chosen_quantities(criteria, log_likelihood, holds_density)
    ]
    return State(criteria, diagnostics, quantities, quantities)


def update(state: State, given: Run) -> State:
    """The state after the next simulations, which are the rows of `given`."""
    start, state = state.seen, state._replace(seen=state.seen + given.num_simulations)
    usable, order = fits.usable_rows(given), _row_order(given, state.criteria)
    if not len(rows := order[usable[order]]):
        return state
    run, quantities, tests_density = _selected(state, given)
    as_drawn = given.draws if all(quantity.is_traced for quantity in quantities) else None
    # Only the quantities and the density take the parameters from before selection.
    given = given if quantities or tests_density else run
    before = state.observations or _observe_first(run, given, rows, state.criteria)
    plan, seed = before.resampled, state.criteria.seed_words

    def candidates(own: Run) -> Run:
        own = fits.thin(own, before.chains.thinning)
        return proposals.resampled(own, plan.num_kept, rows, start, seed) if plan else own

    originals = None if given is run else blocks.Given(candidates(given), before.given_rounding)
    run, incidents = candidates(run), [before.incidents]
    state, log_likelihoods = state._replace(judged=quantities), before.log_likelihoods
    sample, embedding = before.sample, state.criteria.embedding
    for chosen in blocks.select_rows(run, start, usable, order, seed):
        made = None
        if state.resident and state.layout and run.draws is as_drawn:
            made = blocks.block_on_device(run, chosen, state.layout, state.resident)
        block, in_block = made or blocks.make_block(
            run, chosen, quantities, before.rounding, state.layout, originals, embedding
        )
        incidents.append(in_block)
        if block is not None:
            data = for_diagnostics(block.data, run.facts.padding)
            block = block._replace(data=data, retained=plan.retained if plan else None)
            if tests_density:
                block = block._replace(given=originals.run if originals else run)
            state = _update_diagnostics(state._replace(layout=block.layout), block)
            sample = extend_sample(sample, block)
            if log_likelihoods is None:
                log_likelihoods = _log_likelihoods(block)
    after = before._replace(incidents=_total(incidents), sample=sample)
    return state._replace(observations=after._replace(log_likelihoods=log_likelihoods))


def _selected(state: State, given: Run) -> tuple[Run, list[NamedQuantity], bool]:
    """The parameters and the quantities that are judged, and whether the density is tested."""
    names = [q.name for q in state.quantities] + [every_draw.NAME] * (given.density is not None)
    run, dropped = selection.select(given, state.criteria, names)
    held = fits.holds_density(given)
    known = [q for q in state.quantities if q.function is not None or held]
    # The density is of all the parameters, so it would bring back the faults of dropped ones.
    is_unwanted = dropped or selection.is_excluded(every_draw.NAME, state.criteria)
    tests_density = given.density is not None and not is_unwanted
    return run, selection.judged_quantities(known, state.criteria, dropped), tests_density


def _log_likelihoods(block: Block) -> np.ndarray | None:
    place = place_of("log_likelihood", block.layout.columns[block.params.shape[2] :])
    return None if place is None else block.quantities[block.usable, :, place]


def finish(state: State, *, early: bool = False) -> Outcome:
    """Collect the evidence so far. An `early` look leaves out the slow diagnostics."""
    evidence = [
        diagnostic.finish(progress)
        for diagnostic, progress in state.running
        if diagnostic.IN_EARLY_LOOKS or not early
    ]
    # A table is empty if every quantity equals its draws. Any test would then judge only how the
    # ties were broken, so the other evidence is dropped.
    empty = [piece for piece in evidence if piece.table and not piece.table.columns]
    evidence = combiner.merge(empty or evidence)
    if state.criteria.judges_only_coverage:
        evidence = [coverage.without_other_tests(piece) for piece in evidence]
    return Outcome(state.criteria, state.diagnostics, state.judged, state.observations, evidence)


def check_whole(
    run: Run, criteria: Criteria, diagnostics: tuple[Diagnostic, ...] = DIAGNOSTICS
) -> Outcome:
    """Feed a run that has its draws through the diagnostics at once."""
    start = init(
        criteria,
        run.log_likelihood,
        holds_density=fits.holds_density(run),
        padding=run.facts.padding,
        diagnostics=diagnostics,
    )
    return finish(update(start, run))


def _row_order(run: Run, criteria: Criteria) -> Int[np.ndarray, " N"]:
    """Shuffle the rows, unless they are still in the order in which sbival simulated them.

    The joint quantities are fitted to earlier truths, which in sorted rows give away later ones.
    """
    if run.facts.truth_checksum == checksum(run.truth):
        return np.arange(run.num_simulations)
    return np.random.default_rng([*criteria.seed_words, 0, 3]).permutation(run.num_simulations)


def _observe_first(
    run: Run, given: Run, rows: Int[np.ndarray, " usable"], criteria: Criteria
) -> Observations:
    rounding = find_rounding(run.draws, run.truth, rows)
    as_given = rounding if given is run else find_rounding(given.draws, given.truth, rows)
    chains = fits.treat_chains(run, rows)
    observed = Observations(chains, rounding, Incidents({}, 0, {}), FitSample(), as_given)
    if not run.facts.from_proposal:
        return observed
    plan = proposals.plan_resampling(fits.thin(run, chains.thinning), rows, criteria.seed_words)
    return observed._replace(resampled=plan)


def _update_diagnostics(state: State, block: Block) -> State:
    if not block.usable.any():
        return state
    running = state.running or [(d, d.init(state.criteria, block)) for d in state.diagnostics]
    running = [(diagnostic, progress) for diagnostic, progress in running if progress is not None]
    # Each gets its own copy of the generator, so that adding a diagnostic changes no other.
    randoms = [block.random, *(copy.deepcopy(block.random) for _ in running[1:])]
    updated = (
        (diagnostic, diagnostic.update(progress, block._replace(random=random)))
        for (diagnostic, progress), random in zip(running, randoms, strict=False)
    )
    return state._replace(running=tuple(updated))


def _total(incidents: list[Incidents]) -> Incidents:
    at_edge: collections.Counter[str] = collections.Counter()
    for part in incidents:
        at_edge.update(part.at_edge)
    failures = {index: why for part in incidents for index, why in part.failures.items()}
    return Incidents(failures, sum(part.impossible_draws for part in incidents), dict(at_edge))


def trace_quantities(
    state: State, truth: PyTree, data: PyTree, details: SimulatorDetails, density: Density | None
) -> None:
    """Try the user's functions and names on one simulation's shapes, before a long run."""

    def batch(tree: PyTree, *leading: int) -> PyTree:
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct((*leading, *x.shape), x.dtype), tree)

    Evaluator(state.quantities, batch(truth, 1, 2), batch(data, 1))
    if density and density.coordinates is None and not density.is_external:
        with pointing_to_external("log_prior"), keeping_precision((truth, data)):
            jax.eval_shape(density.log_posterior, truth, data)
    if callable(state.criteria.embedding):
        embedder(state.criteria.embedding, batch(data, 1), 1, details.padding)
    if not isinstance(state.criteria.transform, External):
        shapes, facts = (
            (batch(truth, 1), batch(truth, 1, 1)),
            RunFacts(coordinates=details.coordinates),
        )
        true, drawn = jax.tree.map(lambda x: np.ones(x.shape, x.dtype), shapes)
        _selected(state, Run(truth=true, draws=drawn, data=None, density=density, facts=facts))


def precompile(state: State, placeholder: Run) -> None:
    """Compile for runs with the shapes of this one, unless thinning or resampling changes those."""
    functions = [state.criteria.transform, *(q.function for q in state.quantities)]
    is_traced = not any(isinstance(function, External) for function in functions)
    if placeholder.density and placeholder.density.is_external:
        placeholder = dataclasses.replace(placeholder, density=None)
    keeps_shapes = placeholder.num_chains is None or placeholder.thinned
    keeps_shapes &= not placeholder.facts.from_proposal
    # An embedding is not tried, since it may not be finite for the placeholder's made-up data.
    if is_traced and keeps_shapes and state.criteria.embedding is None:
        update(state, placeholder)
