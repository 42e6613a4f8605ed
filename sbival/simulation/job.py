"""A job: a traced plan that can simulate and fit any of a run's simulations."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
from jaxtyping import Int

from sbival.core.columns import finite_rows, named_leaves, size_in_bytes, take_rows
from sbival.core.compile.programs import default_device
from sbival.core.density import Density
from sbival.core.external import External
from sbival.core.facts import SamplerFacts, TruthTest
from sbival.core.padding import at_own_size
from sbival.core.protocols import details_of
from sbival.core.types import DrawStructure, Failure, FinishedFits, PyTree, Quantity
from sbival.core.uneven import is_uneven, sample_at
from sbival.simulation.fitting.compiled import CompiledFitter
from sbival.simulation.fitting.contract import Batch, Fitted, Fitter
from sbival.simulation.fitting.equalising import Equalising
from sbival.simulation.fitting.external import ExternalFitter
from sbival.simulation.fitting.networks import NetworkFitter
from sbival.simulation.fitting.samplers import Description, describe
from sbival.simulation.fitting.schedule import loop_depth
from sbival.simulation.notes import History
from sbival.simulation.plan import Plan
from sbival.simulation.priors import NO_PRIOR, ParameterDensity, StatedPriors
from sbival.simulation.sources.compiled import CompiledSource
from sbival.simulation.sources.contract import Simulated, Source
from sbival.simulation.sources.drawing import prior_batches
from sbival.simulation.sources.external import ExternalSource
from sbival.simulation.sources.stored import StoredSimulations, StoredSource
from sbival.simulation.stragglers import Reading


@dataclasses.dataclass(frozen=True)
class Job:
    """A traced plan. `trace` makes it, and `prepare` returns a copy with what the pilot found.

    Attributes:
        plan: The user's arguments.
        sampler: What the plan's sampler can do.
        source: Simulates truths and data.
        fitter: Runs the sampler.
        known_density: Gives the simulator's posterior density, which is built when first needed.
        history: What has happened so far, for the run's notes.
        thinning: The steps that a Markov chain takes for each draw.
        thinning_needed: What the chains need, if the pilot found that to exceed `max_thinning`.
        structure: That of the draws, once a fit has succeeded.
        equalising: How fits are brought to one S, once a part of the run has settled that.
        truth_test: That of the truths against `priors`, once a part of the run has made it.
    """

    plan: Plan
    sampler: Description
    source: Source
    fitter: Fitter
    known_density: Callable[[], Density | None]
    history: History
    thinning: int = 1
    thinning_needed: int | None = None
    structure: DrawStructure | None = None
    equalising: Equalising | None = None
    truth_test: TruthTest | None = None

    @property
    def is_external(self) -> bool:
        """Whether it runs code that may not be safe to call from several threads."""
        return self.sampler.is_external or not self.source.is_thread_safe

    @property
    def fits_on_accelerator(self) -> bool:
        """Whether there is one, and the sampler uses it, as JAX code and networks do."""
        is_plain_python = self.sampler.is_external and self.sampler.network is None
        return default_device().platform != "cpu" and not is_plain_python

    @property
    def may_hang(self) -> bool:
        """Whether it has loops or external code, so that one simulation can take far longer."""
        if (program := self.fitter.program) is None or self.source.stopwatch is not None:
            return True
        return self.fitter.schedule.batch == 1 or loop_depth(program.jaxpr) > 0

    def readings(self) -> dict[str, Reading]:
        """The stopwatches of its sampler and of an external simulator, in this process."""
        watches = {"sampler": self.fitter.stopwatch, "simulator": self.source.stopwatch}
        return {part: watch.read() for part, watch in watches.items() if watch}

    @functools.cached_property
    def sampler_facts(self) -> SamplerFacts:
        """What is known of the sampler, with the thinning that was chosen for it."""
        facts = self.sampler.facts_for(self.plan.simulator, self.source.shapes)
        return dataclasses.replace(facts, thinning=self.thinning) if self.sampler.chain else facts

    @property
    def priors(self) -> StatedPriors:
        """The prior and the proposal, as far as the simulations or a network state them."""
        details, network = details_of(self.plan.simulator), self.sampler.network
        stated = StatedPriors.of(details.log_prior, details.log_proposal)
        if stated.prior is not None or network is None or network.prior is None:
            return stated
        own = ParameterDensity("The network's prior", network.prior.distribution, network.names)
        return stated._replace(prior=own)

    def test_truths(self) -> TruthTest | None:
        """Test the truths of the whole run against `priors`, however few of them are fitted yet."""
        simulator, priors = self.plan.simulator, self.priors
        if (details := details_of(simulator)).stored_truths is not None:
            return priors.test_truths(details.stored_truths)
        if priors.prior is None or details.truths is not None:
            return None
        return priors.test_truths(next(prior_batches(simulator, 0)))

    @property
    def expected_structure(self) -> DrawStructure:
        """The draws' structure, which for a traced sampler is known before any fit."""
        return self.structure or self.fitter.structure or DrawStructure(None, (), ())

    @property
    def log_likelihood(self) -> Quantity | None:
        """The simulator's, unless the sampler returns no draws of some of its parameters."""
        return None if self.expected_structure.missing else self.plan.simulator.log_likelihood

    @property
    def density(self) -> Density | None:
        """The simulator's posterior density, on the same condition."""
        return None if self.expected_structure.missing else self.known_density()

    @property
    def row_bytes(self) -> dict[str, int]:
        """The size of one simulation's truth, data and draws; 0 for an external sampler's draws."""
        (truth, data), program = self.source.shapes, self.fitter.program
        parts = {"truth": truth, "data": data, "draws": program and program.shapes}
        return {part: size_in_bytes(shapes) for part, shapes in parts.items()}

    def compile(self) -> None:
        """Compile the sampler, which one thread can do while another starts simulating."""
        with self.plan.context.entered():
            self.fitter.compile()

    def simulate(self, index: Int[np.ndarray, " n"]) -> FinishedFits:
        """Do these simulations without fitting them."""
        with self.plan.context.entered():
            return _finished(index, self.source(index), Fitted(index[:0], {}, {}, {}, None))

    def simulate_ahead(self, index: Int[np.ndarray, " n"]) -> FinishedFits:
        """The same for a few simulations, which the source keeps for their fits."""
        with self.plan.context.entered():
            return _finished(index, self.source.ahead(index), Fitted(index[:0], {}, {}, {}, None))

    def simulate_and_fit(self, index: Int[np.ndarray, " n"], thinning: int) -> FinishedFits:
        """Do these simulations, and fit those whose data are usable."""
        self.fitter.stopwatch.expect(thinning)
        with self.plan.context.entered():
            return self.fit(index, self.source(index), thinning)

    def fit(
        self, index: Int[np.ndarray, " n"], simulated: Simulated, thinning: int
    ) -> FinishedFits:
        """Fit the usable data among the simulations with these indices, in the plan's context."""
        wanted = ~simulated.skipped & ~np.isin(simulated.indices, list(simulated.failures))
        fitted = Fitted(index[:0], {}, {}, {}, None)
        if wanted.any():
            fitted = self.fitter(take_rows(Batch(*simulated[:3]), wanted), thinning)
        return _finished(index, simulated, fitted)


def trace(plan: Plan) -> Job:
    """Trace the simulator and the sampler, which checks their shapes. Nothing is compiled yet."""
    sampler, padding = describe(plan.sampler), details_of(plan.simulator).padding
    if padding and padding.listed and not sampler.batch_size:
        sampler = dataclasses.replace(sampler, function=at_own_size(sampler.function, padding))
        # Side by side, every fit would be run at every size.
        plan = dataclasses.replace(plan, batch_size=plan.batch_size or 1)
    with plan.context.entered():
        source = source_of(plan)
        fitter = fitter_of(plan, sampler, source.shapes)
    history = History(
        sentences=(*sampler.notes, *details_of(plan.simulator).notes),
        lost=sampler.lost,
        lacks_density=sampler.has_density,
    )
    density = functools.cache(details_of(plan.simulator).density)
    job = Job(plan, sampler, source, fitter, density, history)
    if job.priors.proposal is not None and job.priors.prior is None:
        raise TypeError(NO_PRIOR)
    return job


def source_of(plan: Plan) -> Source:
    """Choose what makes the plan's truths and data."""
    simulator = plan.simulator
    if isinstance(simulator, StoredSimulations):
        return StoredSource(simulator, plan.reject)
    if any(isinstance(part, External) for part in (simulator.prior, simulator.likelihood)):
        return ExternalSource(plan)
    return CompiledSource(plan)


def fitter_of(plan: Plan, sampler: Description, shapes: tuple[PyTree, PyTree]) -> Fitter:
    """Choose what runs the sampler. `shapes` are those of one simulation's truth and data."""
    if sampler.network:
        return NetworkFitter(plan, sampler, shapes)
    if sampler.is_external:
        return ExternalFitter(plan, sampler, shapes)
    return CompiledFitter(plan, sampler, shapes)


def _finished(index: Int[np.ndarray, " n"], simulated: Simulated, fitted: Fitted) -> FinishedFits:
    return FinishedFits(
        indices=index,
        simulated=simulated.indices,
        truth=named_leaves(simulated.truth),
        data=named_leaves(simulated.data, "data"),
        fitted=fitted.indices,
        draws=fitted.draws,
        info=fitted.info,
        skipped=simulated.indices[simulated.skipped],
        failures=simulated.failures | _unusable(fitted) | fitted.failures,
        structure=fitted.structure,
    )


def _unusable(fitted: Fitted) -> dict[int, Failure]:
    count = len(fitted.indices)
    suspect = np.full(count, is_uneven(fitted.info)) | ~finite_rows(fitted.draws, count)
    failures = {
        int(fitted.indices[row]): failure
        for row in np.flatnonzero(suspect).tolist()
        if (failure := sample_at(fitted.draws, fitted.info, row).failure)
    }
    if "failed" in fitted.info:
        for index in fitted.indices[fitted.info["failed"].reshape(len(fitted.indices), -1).any(1)]:
            message = "the sampler reported failure, such as a log density that is not finite"
            failures[int(index)] = Failure("sampler", message, "gave_up")
    return failures
