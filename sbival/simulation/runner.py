"""Seeing a run through: the checkpoint, the pilot, the fits and their gathering."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from sbival import chains, inputs, tuning
from sbival.columns import named_leaves, size_in_bytes
from sbival.environment import versions
from sbival.formatting import listed
from sbival.simulation import identity
from sbival.simulation.assembly import Assembly, require_memory, row_bytes
from sbival.simulation.dispatch import Dispatcher
from sbival.simulation.job import Job, Plan
from sbival.simulation.matching import Match
from sbival.simulation.pilot import choose_thinning
from sbival.simulation.progress import Bar
from sbival.simulation.samplers import MarkovChain, sampler_settings
from sbival.simulation.seeds import FIRST_PILOT
from sbival.simulation.simulator import Simulator
from sbival.simulation.source import FAILURES_BEFORE_STOPPING, Rule
from sbival.types import Failure, Interrupted, Path, Piece, PyTree, Quantity, Run, Sampler, Seed

if TYPE_CHECKING:
    from sbival.io.checkpoint import Checkpoint

_PILOT_FITS = 16
_EXTERNAL_PILOT_FITS = 4
_SLOW_LOOPS = (
    "On this version of JAX, samplers with loops run about ten times slower on a CPU than they "
    "need to. Call sbival.tune_jax() at the top of your script, before JAX makes any array."
)


def checked_plan(
    simulator: Simulator,
    sampler: Sampler,
    *,
    seed: Seed,
    num_simulations: int,
    batch_size: int | None,
    reject: Rule | None,
) -> Plan:
    """A plan from the user's arguments, or an error about them."""
    if not isinstance(simulator, Simulator):
        raise TypeError(
            f"The simulator is a {type(simulator).__name__}. Make one with "
            "sbival.from_numpyro(model, ...) or sbival.Simulator(prior, likelihood)."
        )
    inputs.function("sampler", sampler, "sampler(key, data), such as model.nuts()")
    if getattr(sampler, "__name__", "") in ("nuts", "mcmc", "svi") and hasattr(sampler, "__self__"):
        raise TypeError(f"model.{sampler.__name__} makes a sampler when called: add the ().")
    if reject is not None:
        inputs.function("reject", reject, "reject(data) -> bool")
    total = inputs.whole_number("num_simulations", num_simulations)
    simulator._check_size(total)
    width = None if batch_size is None else inputs.whole_number("batch_size", batch_size)
    x64 = jax.dtypes.canonicalize_dtype(float) == np.float64
    return Plan(simulator, sampler, inputs.seed_words(seed), reject, width, total, x64)


class Runner(contextlib.ExitStack):
    """Gives a run in consecutive parts. Use it as a context manager.

    Attributes:
        kept: The most simulations whose draws are in memory at one time.
        meanwhile: Other work to do while the sampler compiles.
    """

    def __init__(
        self,
        plan: Plan,
        *,
        progress: bool | None,
        checkpoint: Path | None,
        executor: Executor | None,
    ) -> None:
        super().__init__()
        if executor is not None and not isinstance(executor, Executor):
            raise TypeError(
                f"executor is a {type(executor).__name__}, but must be a concurrent.futures."
                "Executor. For Dask, pass client.get_executor()."
            )
        self._plan, self._show, self._path, self._executor = plan, progress, checkpoint, executor
        self.job = Job(plan)
        self.kept = plan.num_simulations
        self.meanwhile: Callable[[], None] = lambda: None
        self._match = self.job.fitter.match
        self._first_width = self.job.fitter.schedule.width
        self._store: Checkpoint | None = None
        self._thinning: int | None = None
        self._notes = list(plan.simulator._notes)
        self._succeeded = False
        self._started = False

    @property
    def known_bytes(self) -> dict[str, int]:
        """One simulation's size. An external sampler's draws are unknown before its first fit."""
        (truth, data), program = self.job.source.shapes, self.job.fitter.program
        parts = {"truth": truth, "data": data, "draws": program and program.shapes}
        return {part: size_in_bytes(shapes) for part, shapes in parts.items()}

    @property
    def log_likelihood(self) -> Quantity | None:
        """The simulator's, unless the sampler leaves out some of its arguments."""
        return None if self._match and self._match.missing else self._plan.simulator.log_likelihood

    def checked_part(self, leaves: dict[str, Any]) -> PyTree:
        """Named leaves in the parameters' structure, less those that the sampler leaves out."""
        truth = self.job.source.shapes[0]
        names = list(named_leaves(truth))
        if self._match and self._match.missing:
            return {name: leaves[name] for name in names if name not in self._match.missing}
        return jax.tree.unflatten(jax.tree.structure(truth), [leaves[name] for name in names])

    def blank_run(self) -> Run:
        """One simulation of ones, with the shapes of a compiled sampler's run."""
        assert self.job.fitter.program is not None
        (truth, data), draws = self.job.source.shapes, self.job.fitter.program.shapes[0]
        shapes = (self.checked_part(named_leaves(truth)), data, self.checked_part(draws))
        truth, data, draws = jax.tree.map(lambda x: np.ones((1, *x.shape), x.dtype), shapes)
        chain = isinstance(self._plan.sampler, MarkovChain)
        num_chains = self._match and self._match.num_chains
        return Run(truth=truth, data=data, draws=draws, num_chains=num_chains, thinned=chain)

    def start(self) -> int:
        """Open the checkpoint and settle the thinning, which is returned."""
        plan, job = self._plan, self.job
        require_memory(plan.num_simulations, self.kept, self.known_bytes)
        if plan.num_simulations > FIRST_PILOT:
            raise ValueError(
                f"num_simulations is {plan.num_simulations}; the most is {FIRST_PILOT}."
            )
        on_threads = job.fitter.program is not None and job.fitter.schedule.width == 1
        if on_threads and tuning.has_slow_loops() and jax.default_backend() == "cpu":
            warnings.warn(_SLOW_LOOPS, stacklevel=4)
        self._dispatcher = Dispatcher(job, self._executor, self.meanwhile)
        self.callback(self._dispatcher.close)
        self._bar = Bar(plan.num_simulations, self._show)
        self.callback(self._bar.close)
        if self._path is not None:
            self._open_checkpoint(self._path)
        if self._thinning is None:
            self._thinning = self._choose_thinning()
        self._started = True
        return self._thinning

    def _open_checkpoint(self, path: Path) -> None:
        from sbival.io.checkpoint import Checkpoint

        self._store = store = self.enter_context(Checkpoint(path))
        self._identity = identity.identity_of(self.job)
        if (stored := store.manifest) is None:
            return
        thinning = stored["thinning"]
        differences, notes = identity.compare_runs(
            stored,
            self._identity,
            store.first_fitted,
            lambda index: [piece for piece, _ in self._dispatcher.outcomes(index, thinning)],
            self.job.fitter.schedule.batch,
        )
        if differences:
            raise ValueError(
                f"The checkpoint in {store.path} is of another run: {'; '.join(differences)}. "
                "Repeat the first call, or choose a new directory."
            )
        self._thinning, self._notes = thinning, [*stored["notes"], *notes]
        num_chains, missing, extra = stored["match"]
        self._match, self._succeeded = Match(num_chains, tuple(missing), tuple(extra)), True

    def _choose_thinning(self) -> int:
        sampler = self._plan.sampler
        if not isinstance(sampler, MarkovChain):
            return 1
        if sampler.thinning is not None:
            return sampler.thinning
        self._bar.describe("Compiling, and running the pilot")
        count = _EXTERNAL_PILOT_FITS if self.job.fitter.program is None else _PILOT_FITS
        thinning, note = choose_thinning(sampler, self._fit, count)
        self._notes.append(note)
        return thinning

    def _fit(self, index: np.ndarray, thinning: int) -> Iterator[Piece]:
        """Pieces as they finish. Failures wait for the first success, which shows that the code
        works at all; until then nothing is stored that a mended sampler would inherit."""
        held: list[Piece] = []
        for piece, match in self._dispatcher.outcomes(index, thinning):
            self._match = match or self._match
            held.append(piece)
            if not self._succeeded and len(piece.fitted):
                require_memory(self._plan.num_simulations, self.kept, row_bytes(piece))
                compiled = self.job.fitter.program is not None
                self._succeeded = compiled or not set(piece.fitted) <= set(piece.failures)
            if self._succeeded:
                yield from held
                held = []
            else:
                _stop_if_hopeless(held, FAILURES_BEFORE_STOPPING)
        _stop_if_hopeless(held, 1)
        yield from held

    def run(self, start: int, stop: int) -> Run:
        """Simulations `start` to `stop`, from the checkpoint or made now."""
        assembly, store = Assembly(start, stop), self._store
        try:
            if not self._started:
                self.start()
                store = self._store
            for piece in store.pieces(start, stop) if store else ():
                assembly.add(piece)
            self._bar.advance(int(assembly.finished.sum()), len(assembly.failures), restored=True)
            for piece in self._fit(start + np.flatnonzero(~assembly.finished), self._thinning or 1):
                assembly.add(piece)
                if store and self._match:
                    if store.manifest is None:
                        state = {"thinning": self._thinning, "match": self._match}
                        store.begin(self._identity | state | {"notes": self._notes})
                    store.add(piece)
                self._bar.advance(len(piece.indices), len(piece.failures))
            if store:
                store.flush()
        except KeyboardInterrupt:
            finished = np.flatnonzero(assembly.finished)
            partial = self._gather(assembly, finished[-1] + 1) if len(finished) else None
            raise Interrupted(partial) from None
        return self._gather(assembly, stop - start)

    def _gather(self, assembly: Assembly, count: int) -> Run:
        truth, data, draws, info = (assembly.completed(part, count) for part in assembly.arrays)
        shapes = self.job.source.shapes
        if not truth:  # Every simulation of this part raised.
            truth, data = (
                {name: np.zeros((count, *leaf.shape), leaf.dtype) for name, leaf in named.items()}
                for named in (named_leaves(shapes[0]), named_leaves(shapes[1], "data"))
            )
        unfinished = Failure("unfinished", "the run was interrupted")
        failures = {i: why for i, why in assembly.failures.items() if i < count}
        failures |= {int(i): unfinished for i in np.flatnonzero(~assembly.finished[:count])}
        match = self._match or Match(None, (), ())
        if draws and match.num_chains is not None:
            usable = ~assembly.rejected[:count] & ~np.isin(np.arange(count), list(failures))
            info = chains.fit_diagnostics(draws, match.num_chains, usable) | info
        data_leaves = [data[name] for name in named_leaves(shapes[1], "data")]
        return Run(
            truth=self.checked_part(truth),
            data=jax.tree.unflatten(jax.tree.structure(shapes[1]), data_leaves),
            draws=self.checked_part(draws) if draws else None,
            info=info,
            failures=dict(sorted(failures.items())),
            rejected=np.flatnonzero(assembly.rejected[:count]),
            log_likelihood=self.log_likelihood,
            num_chains=match.num_chains,
            thinned=isinstance(self._plan.sampler, MarkovChain),
            settings=self._settings(match),
            notes=(*self._notes, *self._late_notes(match)),
        )

    def _settings(self, match: Match) -> dict[str, Any]:
        plan, schedule = self._plan, self.job.fitter.schedule
        sampler = sampler_settings(plan.sampler)
        if isinstance(plan.sampler, MarkovChain):
            sampler["thinning"] = self._thinning
        unchecked = (
            f"{listed(match.missing)}, of which the sampler returns no draws, and so the "
            "log-likelihood too."
        )
        return {
            "seed": inputs.seed_number(plan.words),
            "num_simulations": plan.num_simulations,
            "sampler": sampler,
            "reject_rule": plan.reject is not None,
            "x64": bool(plan.x64),
            "backend": jax.default_backend(),
            "batch_size": schedule.width,
            "devices": len(schedule.devices),
            "versions": dict(versions()),
            "unchecked": [unchecked] if match.missing else [],
        }

    def _late_notes(self, match: Match) -> Iterator[str]:
        wide = any(leaf.dtype == np.float64 for leaf in jax.tree.leaves(self.job.source.shapes[1]))
        if wide and self.job.fitter.program is not None and not self._plan.x64:
            yield "The sampler got float64 data as float32. Set jax_enable_x64 to keep them whole."
        if match.extra:
            yield f"Unranked, as the simulator has no such site: {listed(match.extra)}."
        if (width := self.job.fitter.schedule.width) != self._first_width:
            yield f"Out of device memory: the width fell from {self._first_width} to {width}."
        if self._store and self._store.damaged:
            yield f"Damaged checkpoint pieces were redone: {listed(self._store.damaged)}."


def _stop_if_hopeless(pieces: list[Piece], enough: int) -> None:
    faults = {i: f for piece in pieces for i, f in piece.failures.items() if f.stage != "prior"}
    if len(faults) >= enough:
        raise RuntimeError(
            f"The first {len(faults)} simulations all failed, so the run was stopped. The first "
            f"failure:\n\n{faults[min(faults)].message}"
        )
