"""A job: a traced plan that can simulate and fit any of a run's simulations."""

import dataclasses

import numpy as np
from jaxtyping import Int

from sbival.core.columns import (
    finite_rows,
    named_leaves,
    non_finite_leaves,
    size_in_bytes,
    take_rows,
)
from sbival.core.external import External
from sbival.core.protocols import details_of
from sbival.core.types import DrawStructure, Failure, FinishedFits, Quantity
from sbival.core.uneven import is_uneven, sample_at
from sbival.simulation.execution.costs import loop_depth
from sbival.simulation.execution.stragglers import Reading
from sbival.simulation.fitting.equalising import Equalising
from sbival.simulation.fitting.fitters import CompiledFitter, Fitted, HostFitter
from sbival.simulation.fitting.network_fitter import NetworkFitter
from sbival.simulation.fitting.networks import Network
from sbival.simulation.fitting.samplers import SiteSampler, inner_function
from sbival.simulation.plan import Plan
from sbival.simulation.sources.contract import Simulated
from sbival.simulation.sources.generated import CompiledSource, HostSource
from sbival.simulation.sources.stored import StoredSimulations, StoredSource

Source = CompiledSource | HostSource | StoredSource


@dataclasses.dataclass(frozen=True)
class Job:
    """A traced plan. `trace` makes it, and `prepare` returns a copy with what the pilot found.

    Attributes:
        plan: The user's arguments.
        source: Simulates truths and data.
        fitter: Runs the sampler.
        notes: Sentences for the report.
        thinning: The steps that a Markov chain takes for each draw.
        structure: That of the draws, once a fit has succeeded.
        equalising: How fits are brought to one S, once a part of the run has settled that.
    """

    plan: Plan
    source: Source
    fitter: CompiledFitter | HostFitter | NetworkFitter
    notes: tuple[str, ...]
    thinning: int = 1
    structure: DrawStructure | None = None
    equalising: Equalising | None = None

    @property
    def is_external(self) -> bool:
        """Whether it runs code that may not be safe to call from several threads."""
        has_rule = isinstance(self.source, StoredSource) and self.plan.reject is not None
        is_safe = details_of(self.plan.simulator).is_thread_safe and self.plan.reject is None
        on_host = isinstance(self.source, HostSource) and not is_safe
        return on_host or has_rule or self.fitter.program is None

    @property
    def may_hang(self) -> bool:
        """Whether it has loops or external code, so that one simulation can take far longer."""
        program, is_single = self.fitter.program, self.fitter.schedule.batch == 1
        on_host = isinstance(self.source, HostSource)
        return program is None or is_single or on_host or loop_depth(program.jaxpr) > 0

    def readings(self) -> dict[str, Reading]:
        """The stopwatches of its sampler and of an external simulator, in this process."""
        timed = {"sampler": self.fitter, "simulator": self.source}
        return {
            part: own.stopwatch.read()
            for part, own in timed.items()
            if not isinstance(own, CompiledSource | StoredSource)
        }

    @property
    def expected_structure(self) -> DrawStructure:
        """The draws' structure, which for a traced sampler is known before any fit."""
        return self.structure or self.fitter.structure or DrawStructure(None, (), ())

    @property
    def log_likelihood(self) -> Quantity | None:
        """The simulator's, unless the sampler returns no draws of some of its parameters."""
        return None if self.expected_structure.missing else self.plan.simulator.log_likelihood

    @property
    def row_bytes(self) -> dict[str, int]:
        """The size of one simulation's truth, data and draws; 0 for an external sampler's draws."""
        (truth, data), program = self.source.shapes, self.fitter.program
        parts = {"truth": truth, "data": data, "draws": program and program.shapes}
        return {part: size_in_bytes(shapes) for part, shapes in parts.items()}

    def compile(self) -> None:
        """Compile the sampler, which one thread can do while another starts simulating."""
        if isinstance(self.fitter, CompiledFitter):
            with self.plan.context.entered():
                self.fitter.compile()

    def simulate(self, index: Int[np.ndarray, " n"]) -> FinishedFits:
        """Do these simulations without fitting them."""
        with self.plan.context.entered():
            return _finished(index, self.source(index), Fitted(index[:0], {}, {}, {}, None))

    def simulate_and_fit(self, index: Int[np.ndarray, " n"], thinning: int) -> FinishedFits:
        """Do these simulations, and fit those whose data are usable."""
        self.fitter.stopwatch.expect(thinning)
        with self.plan.context.entered():
            simulated = self.source(index)
            wanted = ~simulated.skipped & ~np.isin(simulated.indices, list(simulated.failures))
            fitted = Fitted(index[:0], {}, {}, {}, None)
            if wanted.any():
                chosen, truth, data = take_rows(simulated[:3], wanted)
                if isinstance(self.fitter, NetworkFitter):
                    fitted = self.fitter(chosen, data, truth)
                else:
                    fitted = self.fitter(chosen, data, thinning)
        return _finished(index, simulated, fitted)


def trace(plan: Plan) -> Job:
    """Trace the simulator and the sampler, which checks their shapes. Nothing is compiled yet."""
    fitter: CompiledFitter | HostFitter | NetworkFitter
    with plan.context.entered():
        source = source_of(plan)
        if isinstance(plan.sampler, Network):
            fitter = NetworkFitter(plan, plan.sampler)
        elif isinstance(inner_function(plan.sampler), External):
            fitter = HostFitter(plan, source.shapes)
        else:
            fitter = CompiledFitter(plan, source.shapes)
    function = inner_function(plan.sampler)
    own_notes = function.notes if isinstance(function, SiteSampler) else ()
    return Job(plan, source, fitter, (*own_notes, *details_of(plan.simulator).notes))


def source_of(plan: Plan) -> Source:
    """What makes the plan's truths and data."""
    simulator = plan.simulator
    if isinstance(simulator, StoredSimulations):
        return StoredSource(simulator, plan.reject)
    if any(isinstance(part, External) for part in (simulator.prior, simulator.likelihood)):
        return HostSource(plan)
    return CompiledSource(plan)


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
    failures = {}
    if is_uneven(fitted.info):
        faults = (
            sample_at(fitted.draws, fitted.info, row).fault for row in range(len(fitted.indices))
        )
        failures = {
            int(i): Failure("sampler", f) for i, f in zip(fitted.indices, faults, strict=True) if f
        }
    else:
        for row in np.flatnonzero(~finite_rows(fitted.draws, len(fitted.indices))):
            message = f"NaN or infinity in the draws: {non_finite_leaves(fitted.draws, int(row))}"
            failures[int(fitted.indices[row])] = Failure("sampler", message)
    if "failed" in fitted.info:
        for index in fitted.indices[fitted.info["failed"].reshape(len(fitted.indices), -1).any(1)]:
            message = "the sampler reported failure, such as a log density that is not finite"
            failures[int(index)] = Failure("sampler", message)
    return failures
