"""`sbival.check_observed`: can the posterior be trusted for these data?"""

import itertools
import sys
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from sbival.adapters.fits import read_fit
from sbival.api.runs import plain_draws, run_with_draws
from sbival.core import inputs
from sbival.core.columns import holds_nan, named_leaves, stack_rows, take_rows
from sbival.core.fits import posterior_of
from sbival.core.formatting import listed
from sbival.core.protocols import Simulator, details_of
from sbival.core.types import Fit, PyTree, Run, Seed
from sbival.diagnostics.criteria import Criteria
from sbival.diagnostics.observed.typicality import Replicate
from sbival.explain.observed.answer import judge_observed
from sbival.results.observed import ObservedReport
from sbival.results.report import Report
from sbival.simulation import replicates


def check_observed(
    run: Run | Report,
    observed: PyTree,
    *,
    draws: PyTree = None,
    simulator: Simulator | Callable[[PyTree], PyTree] | None = None,
    embedding: Callable[[PyTree], Any] | None = None,
    independent: bool = False,
    tolerance: float | Mapping[str, float] | None = None,
    level: float = 0.01,
    seed: Seed = 0,
) -> ObservedReport:
    """Test whether the posterior can be trusted for one observed data set, or for several.

    It asks whether the simulator makes such data, whether the posterior is right in the
    simulations nearest to them and, given `draws` and `simulator`, whether its predictions look
    like them. That speaks for `draws` only if they are what the run's sampler gives, so draws that
    are clearly unlike the fits of similar simulations make it inconclusive. No posterior is fitted
    again. If you have the model's density, `check_fit` sees far smaller errors in one fit.

    Args:
        run: A `Run` with its data and draws, or a `Report` of one. About 1,000 simulations serve.
        observed: One data set in the shapes of the run's, or M of them with leaves [M, ...].
            Several may share their parameters, wholly or in part.
        draws: The posterior's for the observed data: leaves [S, ...], or [M, S, ...] for several.
            For one data set they may be NumPyro's `MCMC`, what `pm.sample` returns, or a `Fit`
            with weights.
        simulator: Simulates 499 data sets from those draws, and more if they look off. It is a
            `Simulator`, or a function of a batch of parameters [n, ...] as sbi takes.
        embedding: f(data) for one data set, or a torch module. Data sets are near if its summaries
            are, and typicality is judged on them as well as on the built-in ones.
        independent: True if each of several data sets has parameters of its own from the prior.
            They are then tested as one sample, which shows a small misfit that they all have.
        tolerance: Errors to accept near the data, such as {"bias": 0.2, "spread": 0.2}, or one
            number for both. It then passes only if their bounds lie inside that.
        level: The chance of a failure if the simulator made the data, and the inference is right.
        seed: An int or a JAX key. It decides every random number but a plain function's.

    Returns:
        An `ObservedReport`, with one `verdict` over its `typicality`, `local`, `predictive` and
        `draws`.

    Raises:
        TypeError: If an argument has the wrong type, or `simulator` comes without `draws`.
        ValueError: If the run lacks its data or draws, or has under 20 simulations; or if
            `observed` or `draws` has the wrong names or shapes, NaN or infinity; or if `draws` is
            Bambi's own fit, whose variables are not those that it samples.

    Example:
        >>> simulator = sbival.Simulator(
        ...     jax.random.normal, lambda key, theta: theta + jax.random.normal(key)
        ... )
        >>> def sampler(key, y):
        ...     return y / 2 + 0.5**0.5 * jax.random.normal(key, (99,))
        >>> run = sbival.simulate(simulator, sampler)
        >>> [sbival.check_observed(run, y).verdict for y in (0.3, 9.0)]
        ['pass', 'fail']
        >>> narrow = sampler(jax.random.key(0), 0.0) / 20
        >>> sbival.check_observed(run, 0.0, draws=narrow).draws.mismatch.kind
        'too_narrow'
    """
    criteria = Criteria(seed=seed, level=level, tolerance=tolerance)
    criteria.refuse_coverage("One data set has no expected coverage.")
    run = _usable_run(run)
    if embedding is not None and not callable(embedding):
        raise TypeError(
            f"embedding is a {type(embedding).__name__}, but here it must be a function, since the "
            "observed data need their summaries too."
        )
    if not isinstance(independent, bool | np.bool_):
        raise TypeError(f"independent is {independent!r}, but must be True or False.")
    rows = _observed_rows(observed, run.data)
    params, replicate, words = None, None, criteria.seed_words
    if draws is not None:
        params = _draws_by_data_set(_plain(draws, words), run.truth, len(jax.tree.leaves(rows)[0]))
    if simulator is not None:
        replicate = _replicator(run, params, simulator, _is_torch(draws), words)
    return judge_observed(
        run, rows, params, replicate, criteria, embedding, independent=bool(independent)
    )


def _usable_run(source: Any) -> Run:
    run = run_with_draws(source)
    if not jax.tree.leaves(run.data):
        raise ValueError(
            "This run has no simulated data to compare the observed with. Give them: data= in "
            "check or read_draws, or --data in a command."
        )
    return run


def _plain(draws: Any, words: list[int]) -> PyTree:
    """The draws of any kind of fit as arrays, resampled if they have weights."""
    arrays = draws.values() if isinstance(draws, dict) else [draws]
    if any(isinstance(array, list) for array in arrays):
        return draws  # Nested lists are arrays here, which `_draws_by_data_set` reads.
    if getattr(posterior_of(draws), "attrs", {}).get("modeling_interface") == "bambi":
        raise ValueError(
            "draws is a fit by Bambi, which reports another intercept than it samples, and no "
            "offsets. For a run of from_pymc(model), pass pm.sample(model=model.backend.model). "
            "If the run has the variables that Bambi reports, pass a dict of arrays [S, ...]."
        )
    fit = read_fit(draws)
    weighted = Fit(fit.draws, num_chains=fit.num_chains, log_weights=fit.log_weights)
    return plain_draws(weighted, words)


def _is_torch(draws: Any) -> bool:
    torch, leaves = sys.modules.get("torch"), jax.tree.leaves(getattr(draws, "draws", draws))
    return torch is not None and isinstance(leaves[0], torch.Tensor)


def _replicator(
    run: Run, params: PyTree, simulator: Any, takes_torch: bool, words: list[int]
) -> Replicate:
    """Check the simulator, and return a function that simulates from the draws [M, S, ...]."""
    if params is None:
        raise TypeError(
            "draws is missing. Predictions are simulated from the posterior's draws for the "
            "observed data, so give them, or leave out simulator."
        )
    if details_of(simulator).num_stored:
        simulator.likelihood()  # Raises the error that stored simulations cannot make new data.
    if not isinstance(simulator, Simulator):
        inputs.function("simulator", simulator, "of a batch of parameters, or an sbival.Simulator")
    calls = itertools.count()

    def replicate(data_set: int, count: int) -> PyTree:
        random = np.random.default_rng([*words, next(calls), 6])
        # The draws are shuffled, because the first ones of a long chain are no fair sample of it.
        order = random.permutation(jax.tree.leaves(params)[0].shape[1])
        shuffled = take_rows(take_rows(params, data_set), order)
        if isinstance(simulator, Simulator):
            data = replicates.from_simulator(
                simulator, shuffled, count, int(random.integers(2**63))
            )
        else:
            if takes_torch:
                shuffled = jax.tree.map(sys.modules["torch"].from_numpy, shuffled)
            data = replicates.from_function(simulator, shuffled, count)
        return _as_rows("The simulator's output", data, run.data)

    return replicate


def _by_name(what: str, arrays: PyTree, like: PyTree, root: str) -> dict[str, np.ndarray]:
    """Match the arrays to the names in `like`. A lone array matches a lone one of any name."""
    leaves, wanted = named_leaves(arrays, root), named_leaves(like, root)
    is_bare = any(hasattr(tree, "shape") for tree in (arrays, like))
    if len(leaves) == len(wanted) == 1 and is_bare:
        return dict(zip(wanted, leaves.values(), strict=True))
    if not set(wanted) <= set(leaves) or (root == "data" and len(leaves) > len(wanted)):
        described = "one array" if hasattr(arrays, "shape") else f"the arrays {listed(leaves, 20)}"
        raise ValueError(
            f"{what} has {described}, but the run has {listed(wanted, 20)}. Give the same names."
        )
    return {name: leaves[name] for name in wanted}


def _in_structure(leaves: dict[str, np.ndarray], like: PyTree) -> PyTree:
    return jax.tree.unflatten(jax.tree.structure(like), leaves.values())


def _require_finite(what: str, name: str, leaf: np.ndarray, remedy: str) -> None:
    if len(bad := np.argwhere(~np.isfinite(leaf))):
        place = f" at index {tuple(bad[0].tolist())}" if leaf.ndim else ""
        raise ValueError(
            f"{what} has NaN or infinity in {len(bad):,} of the {leaf.size:,} values of {name}, "
            f"the first{place}. {remedy}"
        )


def _as_rows(what: str, data_sets: Any, data: PyTree) -> PyTree:
    """One data set or several, with leaves [M, ...] in the structure and precision of `data`."""
    if data_sets is None:
        raise TypeError(f"{what} is None, but must be a data set in the shapes of the run's.")
    if isinstance(data_sets, tuple) and not isinstance(data, tuple):
        data_sets = list(data_sets)
    if (
        isinstance(data_sets, list)
        and data_sets
        and all(isinstance(item, Mapping) for item in data_sets)
    ):
        data_sets = stack_rows([inputs.as_arrays(what, item, real=False) for item in data_sets])
    leaves = _by_name(what, inputs.as_arrays(what, data_sets, real=False), data, "data")
    rows = {}
    for (name, leaf), simulated in zip(leaves.items(), jax.tree.leaves(data), strict=True):
        shape = simulated.shape[1:]
        if leaf.shape != shape and (leaf.shape[1:] != shape or not leaf.size):
            raise ValueError(
                f"{what} has shape {leaf.shape} for {name}, but a simulated data set has {shape}. "
                f"Give that shape, or [{', '.join(['M', *map(str, shape)])}] for M data sets."
            )
        if np.iscomplexobj(leaf) and not np.iscomplexobj(simulated):
            raise TypeError(f"{what} has complex numbers for {name}, but the run has real ones.")
        rows[name] = leaf[None] if leaf.shape == shape else leaf
        if holds_nan(simulated.dtype):
            with np.errstate(over="ignore"):
                rounded = rows[name].astype(simulated.dtype)
            if np.isfinite(rounded).all():  # Values too large for that precision stay as they are.
                rows[name] = rounded
    if len({len(leaf) for leaf in rows.values()}) > 1:
        counts = listed(f"{len(leaf)} in {name}" for name, leaf in rows.items())
        raise ValueError(f"{what} has different numbers of data sets: {counts}. Give all for each.")
    return _in_structure(rows, data)


def _observed_rows(observed: Any, data: PyTree) -> PyTree:
    """The observed data as `_as_rows` gives them, after checking that they are finite."""
    rows = _as_rows("observed", observed, data)
    remedy = "Fill or mask missing values in the way that the simulator does."
    for name, leaf in named_leaves(rows, "data").items():
        _require_finite("observed", name, leaf[0] if len(leaf) == 1 else leaf, remedy)
    return rows


def _draws_by_data_set(draws: Any, truth: PyTree, total: int) -> PyTree:
    """The draws with leaves [M, S, ...], in the structure of the run's parameters."""
    leaves = _by_name("draws", inputs.as_arrays("draws", draws), truth, "theta")
    for (name, leaf), true in zip(leaves.items(), jax.tree.leaves(truth), strict=True):
        shape = true.shape[1:]
        # Neural networks return a scalar parameter with a last axis of length 1.
        if not shape and leaf.ndim > 1 + (total > 1) and leaf.shape[-1] == 1:
            leaf = leaf[..., 0]
        leaf = leaf[None] if total == 1 and leaf.ndim == 1 + len(shape) else leaf
        if leaf.ndim < 2 or (len(leaf), *leaf.shape[2:]) != (total, *shape) or not leaf.size:
            wanted = ", ".join([*[str(total)] * (total > 1), "S", *map(str, shape)])
            raise ValueError(
                f"draws has shape {leaves[name].shape} for {name}, but [{wanted}] was expected. "
                + ("Put the data sets first." if total > 1 else "Merge any chains with the draws.")
            )
        _require_finite("draws", name, leaves[name], "The fit to the observed data has failed.")
        leaves[name] = leaf
    if len(counts := {leaf.shape[1] for leaf in leaves.values()}) > 1:
        raise ValueError(f"draws has {listed(sorted(counts))} draws. Every array needs the same.")
    return _in_structure(leaves, truth)
