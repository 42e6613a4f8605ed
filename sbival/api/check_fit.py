"""`sbival.check_fit`: is this one fit right?"""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Float

from sbival.adapters.fits import read_fit
from sbival.api.runs import plain_draws
from sbival.core import inputs
from sbival.core.columns import (
    column_names,
    equal_blocks,
    finite_rows,
    holds_nan,
    named_leaves,
    take_rows,
)
from sbival.core.density import Density, FittedModel, parameter_density
from sbival.core.environment import library_of
from sbival.core.external import External, marked_like
from sbival.core.fits import LibraryFit
from sbival.core.formatting import listed
from sbival.core.types import Fit, PyTree, Seed
from sbival.diagnostics.candidates.quantities import Evaluator, NamedQuantity
from sbival.diagnostics.criteria import Criteria
from sbival.diagnostics.density.one_fit import examine_fit
from sbival.explain.fit import GivenFit, judge_fit
from sbival.results.fit import FitReport
from sbival.simulation.sources.simulator import Simulator
from sbival.stats import psis

_FEWEST_DRAWS, _FEWEST_IN_CHAIN = 20, 8
_MOST_DRAWS = 20_000
"""More are thinned. So many show an error of the size that nobody minds."""
_DRAWS_AT_ONCE = 256


def check_fit(
    fit: Any,
    *,
    model: Any = None,
    log_posterior: Callable[[PyTree], Any] | None = None,
    log_density: Callable[[PyTree], Any] | ArrayLike | None = None,
    num_chains: int | None = None,
    tolerance: float | Mapping[str, float] | None = None,
    level: float = 0.01,
    seed: Seed = 0,
) -> FitReport:
    """Test whether one fit, to your own data, follows its posterior.

    It needs no simulator, so it takes any model with a density, factors and flat priors included.
    Each draw is tested against the density, and each parameter against an independent refit.
    Errors within the fit's own Monte Carlo error are no fault.

    Args:
        fit: NumPyro's `MCMC` after its run, which knows its model and data; what `pm.sample` or
            Bambi returns; a `Fit`; or draws as an array [S, ...], a dict of such arrays, or a
            DataFrame, whose columns become such a dict.
        model: A `pm.Model`, a `bambi.Model`, or a NumPyro model with its arguments bound, as by
            `functools.partial(model, x, y=y)`.
        log_posterior: In place of a model, f(params) for one draw, up to a constant. It must be
            -inf or NaN outside the support. Wrap it in `sbival.external` if JAX cannot trace it.
        log_density: The sampler's own log q(params), on the parameters' own scales: a function, a
            distribution with `log_prob`, or its values [S]. It adds `pareto_k` and
            `corrected_draws`.
        num_chains: Declares the draws to be this many Markov chains, one after another.
        tolerance: Errors to accept in each parameter, such as {"bias": 0.1, "spread": 0.2} for 0.1
            posterior sd and 20% in width. One number stands for both. It then passes only if the
            errors' bounds lie inside that.
        level: The chance that a right fit fails, over all tests together.
        seed: An int or a JAX key, which decides every random number.

    Returns:
        A `FitReport`, whose `verdict` is "pass", "fail" or "inconclusive". Print it for a summary.

    Raises:
        TypeError: If the density is missing or given twice, or JAX cannot trace it.
        ValueError: If the draws are too few, are not finite, do not match the model, or have no
            density under it.

    Example:
        >>> draws = np.random.default_rng(0).normal(0, 0.7, 2000)
        >>> answer = sbival.check_fit(draws, log_posterior=lambda theta: -(theta**2) / 2)
        >>> answer.verdict, answer.diagnosis[0].kind
        ('fail', 'too_narrow')
    """
    criteria = Criteria(seed=seed, level=level, tolerance=tolerance)
    criteria.refuse_coverage("One fit has no expected coverage.")
    given = read_fit(fit, model)
    if num_chains is not None:
        given = given._replace(num_chains=inputs.whole_number("num_chains", num_chains))
    fitted = _fitted_model(fit, given.draws, model, log_posterior)
    draws, notes = _matched(given.draws, fitted)
    random = np.random.default_rng(criteria.seed_words)
    corrections: tuple[float | None, PyTree] = None, None
    if given.log_weights is not None:
        if log_density is not None:
            raise TypeError(
                "The draws have weights already, so log_density has nothing to correct."
            )
        draws = plain_draws(Fit(draws, log_weights=given.log_weights), criteria.seed_words)
        given = given._replace(num_chains=None)
        notes += (f"The draws were resampled by their weights to {_count(draws):,}.",)
    _require_usable(draws, given)
    if log_density is not None:
        corrections = _corrected(draws, fitted.density, log_density, random)
    chains = given.num_chains or 1
    stride = min(
        math.ceil(_count(draws) / _MOST_DRAWS), _count(draws) // chains // _FEWEST_IN_CHAIN
    )
    if stride > 1:
        draws = take_rows(draws, np.arange(_count(draws)).reshape(chains, -1)[:, ::stride].ravel())
        notes += (
            f"The draws were thinned by {stride}, since so many show any error that matters.",
        )
    names = [
        scalar
        for name, leaf in named_leaves(draws).items()
        for scalar in column_names(name, leaf.shape[1:], fitted.labels.get(name, ()))
    ]
    coordinates = fitted.density.coordinates
    centred = coordinates.centred_sites if coordinates else None
    facts = dataclasses.replace(fitted.facts, num_warmup=given.num_warmup, centred_sites=centred)
    known = GivenFit(
        names, facts, given.num_chains is not None, given.divergences, notes, *corrections
    )
    return judge_fit(examine_fit(fitted.density, draws, chains, random), known, criteria)


def _count(draws: PyTree) -> int:
    return len(jax.tree.leaves(draws)[0])


def _fitted_model(fit: Any, draws: PyTree, model: Any, log_posterior: Any) -> FittedModel:
    """The density, from the argument that gives it."""
    if model is not None and log_posterior is not None:
        raise TypeError("model and log_posterior both give the density. Give one of them.")
    if log_posterior is not None:
        return FittedModel.of_function(log_posterior)
    if isinstance(model, Simulator):
        raise TypeError(
            "model is a simulator, whose data are only a template. Give the model itself: a "
            "pm.Model, a bambi.Model, or functools.partial(model, x, y=y) for NumPyro."
        )
    if library_of(model):
        from sbival.adapters.pymc.density import fitted_model as of_pymc

        return of_pymc(model)
    if model is None and not hasattr(fit, "get_samples"):
        raise TypeError(
            "check_fit needs the posterior's density. Give model= (of PyMC, Bambi, or NumPyro with "
            "its arguments bound) or log_posterior=. Only NumPyro's MCMC brings its own."
        )
    from sbival.adapters.numpyro.density import fitted_model

    return fitted_model(fit, model, set(draws) if isinstance(draws, Mapping) else set())


def _matched(draws: PyTree, fitted: FittedModel) -> tuple[PyTree, tuple[str, ...]]:
    """The draws of the model's parameters, as floats that JAX takes, and a note on any others."""
    notes: tuple[str, ...] = ()
    if fitted.shapes is not None:
        named = dict(draws) if isinstance(draws, Mapping) else {}
        came = {name: named[name].shape[1:] for name in fitted.shapes if name in named}
        if came != fitted.shapes:
            raise ValueError(
                f"The draws have the names and shapes {came} after their first axis, but the model "
                f"has {fitted.shapes}. Give a dict with all of those, and with the chains joined."
            )
        known = {*fitted.shapes, *fitted.facts.deterministic_sites}
        draws = {name: leaf for name, leaf in named.items() if name in known}
        if others := [name for name in named if name not in known]:
            notes = (f"Left out, as the model has no such parameter: {listed(others)}.",)
    least = np.float64 if fitted.x64 else np.float32

    def widened(leaf: np.ndarray) -> np.ndarray:
        return (
            leaf.astype(least)
            if holds_nan(leaf.dtype) and leaf.itemsize < least().itemsize
            else leaf
        )

    return jax.tree.map(widened, draws), notes


def _require_usable(draws: PyTree, given: LibraryFit) -> None:
    count, chains = _count(draws), given.num_chains or 1
    inputs.equal_chains(count, chains)
    if count < max(_FEWEST_DRAWS, _FEWEST_IN_CHAIN * chains):
        raise ValueError(
            f"The fit has {count:,} draws in {chains:,} chain{'s' * (chains > 1)}, but check_fit "
            f"needs {_FEWEST_DRAWS}, and {_FEWEST_IN_CHAIN} in each chain. A thousand serve well."
        )
    if bad := [name for name, leaf in named_leaves(draws).items() if not np.isfinite(leaf).all()]:
        raise ValueError(
            f"{np.count_nonzero(~finite_rows(draws, count)):,} of the draws hold NaN or infinity, "
            f"in {listed(bad)}. The fit has failed, so mend that first."
        )


def _at_draws(name: str, function: Any, draws: PyTree) -> Float[np.ndarray, " S"]:
    """A function of the parameters at each draw."""
    quantity = NamedQuantity(
        name,
        marked_like(function, lambda params, _: function(params)),
        "density",
        True,
        "f(params)",
    )
    blocks = [take_rows(block, np.newaxis) for block, *_ in equal_blocks(draws, _DRAWS_AT_ONCE)]
    evaluate = Evaluator([quantity], blocks[0], None)
    values = [evaluate(block, None, np.ones(1, bool))[0][0] for block in blocks]
    return np.concatenate(values, dtype=float)[: _count(draws)]


def _corrected(
    draws: PyTree, density: Density, log_density: Any, random: np.random.Generator
) -> tuple[float, PyTree]:
    """Pareto's k, and the draws as importance weights correct them, if those can be trusted."""
    if callable(log_density) or hasattr(log_density, "log_prob"):
        log_q = _at_draws("log_density", parameter_density("log_density", log_density), draws)
    else:
        log_q = np.asarray(inputs.numeric_array("log_density", log_density), float).ravel()
    if log_q.shape != (_count(draws),) or not np.isfinite(log_q).all():
        raise ValueError(
            f"log_density has {np.isfinite(log_q).sum():,} finite values among {log_q.size:,}, but "
            f"needs one for each of the {_count(draws):,} draws."
        )

    def posterior(params: PyTree) -> Any:
        return density.log_posterior(params, None)

    log_p = _at_draws(
        "log_posterior", External(posterior) if density.is_external else posterior, draws
    )
    if not (is_possible := np.isfinite(log_p)).any():
        return math.inf, None
    weights, shape = psis.smoothed(np.where(is_possible, log_p - log_q, -np.inf))
    if shape > psis.RELIABLE_K:
        return shape, None
    return shape, take_rows(draws, random.choice(len(weights), len(weights), p=weights))
