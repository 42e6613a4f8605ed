"""`sbival.check_kernel`: tests for authors of MCMC kernels."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from sbival.core import inputs
from sbival.core.columns import (
    as_columns,
    finite_rows,
    join_rows,
    named_leaves,
    size_in_bytes,
    take_rows,
)
from sbival.core.formatting import listed
from sbival.core.protocols import Simulator, details_of
from sbival.core.types import PyTree, Quantity, Seed
from sbival.diagnostics.candidates.quantities import scalar_names
from sbival.diagnostics.data.summaries import summarise
from sbival.diagnostics.kernel.features import Factors
from sbival.diagnostics.kernel.significance import Method, kernel_p_values
from sbival.diagnostics.premises.kernel import FEWEST_CHAINS, breaches_of_chains
from sbival.diagnostics.premises.settling import decide
from sbival.explain import premises
from sbival.explain.findings.wording import label
from sbival.results.kernel import KernelReport
from sbival.simulation import transitions
from sbival.simulation.sources.drawing import num_truths
from sbival.simulation.transitions import Chains, Step

_STEPS = {"two_sample": 20, "rank": 20, "geweke": 200}
"""Each method's default number of steps. Geweke's has more, since it lets small errors add up."""
_FEWEST_TESTED = 20
"""With fewer finite chains than this, no p-value is computed."""


def check_kernel(
    simulator: Simulator,
    step: Step,
    *,
    method: Method = "two_sample",
    num_simulations: int = 4000,
    num_steps: int | None = None,
    quantities: Mapping[str, Quantity] | None = None,
    seed: Seed = 0,
    level: float = 0.01,
) -> KernelReport:
    """Test that an MCMC transition leaves the posterior invariant.

    Every chain starts at the truth, which is a posterior draw, so no burn-in is needed and slow
    mixing raises no alarm. Adaptation must be off. Every method tests each parameter, and how the
    parameters depend on each other and on the data.

    Args:
        simulator: One that JAX can trace.
        step: step(key, params, data) -> params, one transition.
        method: "two_sample" compares the chains' ends with independent draws, and "rank" ranks the
            truth within a chain run outward from it; both are from Gandy and Scott (2020), and
            "rank" needs a reversible kernel, which a fixed-order Gibbs sweep is not. "geweke"
            (Geweke 2004) draws new data after every step, so that small errors add up.
        num_simulations: Independent chains, at least 100. A simulator from `near` runs no more
            than its draws allow: one chain for each with "rank", and for every two otherwise.
        num_steps: Steps in each; by default 20, or 200 for "geweke".
        quantities: Test functions f(params, data), beside the parameters and the log-likelihood.
        seed: An int or a JAX key.
        level: The chance that a right kernel fails.

    Returns:
        A `KernelReport`, with the verdict and a p-value for each test function.

    Raises:
        TypeError: If JAX cannot trace the simulator or the step.
        ValueError: If an option is out of range, or the step changes the parameters' shapes.

    Example:
        >>> simulator = sbival.Simulator(
        ...     jax.random.normal, lambda key, theta: theta + jax.random.normal(key)
        ... )
        >>> def gibbs_step(key, theta, y):
        ...     return y / 2 + 0.5**0.5 * jax.random.normal(key)
        >>> sbival.check_kernel(simulator, gibbs_step, num_simulations=500).verdict
        'pass'
    """
    if not isinstance(simulator, Simulator):
        raise TypeError(f"The simulator is a {type(simulator).__name__}; use sbival.Simulator.")
    if method not in _STEPS:
        raise ValueError(f"method is {method!r}; choose from {listed(map(repr, _STEPS))}.")
    inputs.function("step", step, "step(key, params, data) -> params")
    asked = inputs.whole_number("num_simulations", num_simulations, least=FEWEST_CHAINS)
    total, truths = asked, num_truths(simulator)
    if truths is not None:
        # Each chain needs a truth of its own to be independent. The methods other than "rank" need
        # a second one, as the independent draw that the chain is compared with.
        total = min(asked, max(1, truths if method == "rank" else truths // 2))
    steps = _STEPS[method] if num_steps is None else inputs.whole_number("num_steps", num_steps)
    level, words = inputs.fraction("level", level), inputs.seed_words(seed)
    functions = dict(quantities or {})
    if simulator.log_likelihood is not None:
        functions["log_likelihood"] = simulator.log_likelihood

    def tested(params: PyTree, data: PyTree) -> dict[str, Any]:
        values = named_leaves(params)
        if clash := set(values) & set(functions):
            raise ValueError(f"The quantity {clash.pop()!r} has a parameter's name. Rename it.")
        values |= named_leaves({name: f(params, data) for name, f in functions.items()})
        return jax.tree.map(lambda value: jnp.asarray(value, float), values)

    batches = transitions.run_chains(method, simulator, step, tested, words, total, steps)
    result, summary_names, summaries = _gathered(batches)
    shares = as_columns(result.moved, 1).mean(0).tolist()
    moved = dict(zip(scalar_names(result.moved), shares, strict=True))
    finite = finite_rows((result.chain, result.reference), total)
    parameters = list(named_leaves(result.moved))
    # Where chains are compared with independent draws, only a NaN in a parameter drops a chain.
    # Dropping those with a NaN in a test function would make the two samples differ by selection.
    judged = [rows[name] for rows in (result.chain, result.reference) for name in parameters]
    kept = finite if method == "rank" else finite_rows(judged, total)
    p_values: dict[str, float] = {}
    if kept.sum() >= _FEWEST_TESTED:
        chain, reference = take_rows((result.chain, result.reference), kept)
        data, random = Factors(summary_names, summaries[:, kept]), np.random.default_rng(words)
        p_values = kernel_p_values(method, chain, reference, list(moved), data, random)
    p_value = min(p_values.values(), default=1.0)

    independent = as_columns([result.reference[name] for name in parameters], 1, float)
    reached = as_columns([result.chain[name][:, 0] for name in parameters], 1, float)
    faults = details_of(simulator).faults
    breaches = list(breaches_of_chains(faults, finite, moved, independent, reached))
    # A breach that can explain a rejection at all can here explain any, so none is left standing.
    decision = decide(breaches, rejected=p_value <= level, stands=lambda _: False)
    reason = f"no fault was found in {total:,} chains of {steps} steps."
    if decision.causes:
        remedy = premises.usual_remedy(decision.causes[0])
        reason = f"{premises.reason(decision)} {remedy or ''}".rstrip()
    elif decision.is_wrong:
        lacking = ", or is not reversible" if method == "rank" else ""
        lost = (premises.clause(breach) for breach in breaches if breach.kind == "missing_fits")
        also = "".join(f" Also, {clause}." for clause in lost)
        reason = f"the kernel does not keep the posterior{lacking}.{also}"
    if total < asked:
        reason += (
            f" The {truths:,} independent posterior draws allow only {total:,} chains; a longer "
            "fit would allow more."
        )
    return KernelReport(decision.verdict, reason, p_value, p_values, moved, level)


def _gathered(batches: Iterable[Chains]) -> tuple[Chains, list[str], Float[np.ndarray, "P N L"]]:
    """All chains without their data, and the names and values of the data's summaries."""
    chains, summaries = [], []
    for batch in batches:
        count, data = len(jax.tree.leaves(batch.moved)[0]), join_rows(list(batch.data))
        coordinates, values = summarise(data, None) if size_in_bytes(data) else ([], np.zeros(0))
        summaries.append(values.reshape(len(batch.data), count, len(coordinates)).T)
        chains.append(batch._replace(data=()))
    return join_rows(chains), list(map(label, coordinates)), np.concatenate(summaries, axis=1)
