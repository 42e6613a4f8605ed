"""The parts of posterior SBC: truths from a fit to the observed data, and data joined to those.

The truths follow the posterior given the observed data, so a fit that does not see those data has
the wrong prior, and a right sampler fails. The user's `combine` is therefore checked, by changing
the data and calling it again.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sbival.core import inputs
from sbival.core.columns import element_name, finite_rows, named_leaves, real_parts, take_rows
from sbival.core.compile.programs import Program
from sbival.core.external import External
from sbival.core.fits import LibraryFit
from sbival.core.formatting import listed
from sbival.core.protocols import Simulator
from sbival.core.types import PyTree, Quantity
from sbival.simulation.sources.drawing import draw_data, stored_truth
from sbival.stats import chains, resampling

Combine = Callable[[PyTree, PyTree], PyTree]
Place = tuple[int, tuple[int, ...]]
"""The number of a leaf, and an index into it."""
_PLACES_PER_LEAF = 32
_LEAVES_PROBED = 32
_TRIAL_SIMULATIONS = 8


def independent_truths(fit: LibraryFit) -> tuple[PyTree, str]:
    """The fit's draws, with each chain thinned if it is autocorrelated, and a note that says so."""
    draws, num_chains = fit.draws, fit.num_chains or 1
    if fit.log_weights is not None:
        draws, num_chains = take_rows(draws, _equally_weighted(fit)), 1
    if (count := len(jax.tree.leaves(draws)[0])) < chains.SHORTEST:
        raise ValueError(
            f"The fit has {count} {'' if fit.log_weights is None else 'equally weighted '}draws "
            "along its leading draw axis, but near needs one for every simulation. Join the "
            "chains, or run a longer fit."
        )
    if not finite_rows(draws, count).all():
        raise ValueError("The draws hold NaN or infinity. Mend the fit to the observed data.")
    chain = chains.as_chains(take_rows(draws, np.newaxis), num_chains)
    if not chains.is_measurable(chain):
        chain, num_chains = chain.reshape(1, -1, 1, count), 1
    time = chains.autocorrelation_time(chain)
    stride = chains.thinning_for(time) if time > chains.time_of_independent_draws(chain) else 1
    # The chains take turns, so that a run which uses only the first truths has some from each.
    kept = np.arange(count).reshape(num_chains, -1)[:, ::stride].T.ravel()
    return take_rows(draws, kept), (
        f"Posterior SBC: the truths are {count:,} draws given the observed data, thinned by "
        f"{stride}. The verdict holds near those data."
    )


def _equally_weighted(fit: LibraryFit) -> np.ndarray:
    """As many rows of a weighted fit as can be picked without a repeat."""
    if not np.isfinite(fit.log_weights.max()):
        raise ValueError("log_weights holds NaN or infinity, or gives no draw any weight.")
    weights = resampling.normalised(fit.log_weights)
    size = int(resampling.distinct_size(weights))
    if fit.num_chains:  # The order is kept, so that the autocorrelation still shows.
        return resampling.evenly(weights, size)
    return resampling.at_random(weights, size, np.random.default_rng(0))


def prior_terms_note(names: Sequence[str]) -> list[str]:
    """The report's sentence on a model's factors or potentials, if it has any."""
    return [f"Counted once, as a part of the prior: {listed(names)}."] if names else []


def prior_of(truths: PyTree) -> Callable[[Any], PyTree]:
    """A prior that picks one of the truths at random."""
    count = len(jax.tree.leaves(truths)[0])
    return lambda key: stored_truth(truths, jax.random.randint(key, (), 0, count))


def joined_likelihood(
    simulator: Simulator, observed: PyTree, combine: Combine | None
) -> Callable[[Any, PyTree], PyTree]:
    """A likelihood that returns the observed data together with a new data set."""
    join = combine or (lambda old, new: (old, new))
    if any(isinstance(part, External) for part in (join, simulator.likelihood)):
        return External(lambda seed, params: join(observed, _host_data(simulator, seed, params)))
    return lambda key, params: join(observed, simulator.likelihood(key, params))


def joined_log_likelihood(own: Quantity | None, combine: Combine | None) -> Quantity | None:
    """The sum over the pair (observed, new). Data that the user has combined need no sum."""
    if own is None or combine is not None:
        return own

    def of_pair(params: PyTree, pair: PyTree) -> Any:
        return own(params, pair[0]) + own(params, pair[1])

    return External(of_pair) if isinstance(own, External) else of_pair


def check_data(
    simulator: Simulator, truths: PyTree, observed: PyTree, combine: Combine | None
) -> tuple[str, ...]:
    """Refuse, or warn of, joined data that would make a right sampler fail. Returns notes."""
    if (new := _trial_data(simulator, truths)) is None:
        return ("The first draws gave no usable data, so observed and combine went unchecked.",)
    shapes = _other_shape(observed, new)
    if combine is None:
        warning = None if _differ_only_in_length(observed, new) else shapes
    else:
        if not any(isinstance(part, External) for part in (simulator.likelihood, combine)):
            new = jax.device_put(new)
        _require_both(combine, observed, new)
        warning = _unused_part(combine, observed, new)
    if warning:
        inputs.warn(warning)
    return tuple(dict.fromkeys(filter(None, (warning, shapes))))


def _host_data(simulator: Simulator, seed: int, params: PyTree) -> PyTree:
    """One data set as NumPy arrays, whether the likelihood is external or not."""
    if isinstance(simulator.likelihood, External):
        return simulator.likelihood(seed, jax.tree.map(np.array, params))
    return jax.tree.map(np.array, draw_data(simulator, inputs.as_key(seed), jax.device_put(params)))


def _trial_data(simulator: Simulator, truths: PyTree) -> PyTree:
    """A finite data set simulated from one of the first truths, or None."""
    for row in range(min(_TRIAL_SIMULATIONS, len(jax.tree.leaves(truths)[0]))):
        params = jax.device_get(jax.device_put(take_rows(truths, row)))
        if isinstance(simulator.likelihood, External):
            try:
                new = _host_data(simulator, row, params)
            except Exception:  # In a run, that fails one simulation alone.
                continue
        else:
            arguments = (inputs.as_key(row), params)
            new = Program(lambda *given: draw_data(simulator, *given), *arguments)(*arguments)
        if _is_finite(new):
            return new
    return None


def _require_both(combine: Combine, observed: PyTree, new: PyTree) -> None:
    """Refuse a `combine` whose result does not depend on the observed data, or on the new."""
    if not _is_finite(combined := combine(observed, new)):
        return  # NaN hides every change, and the run reports it.
    reach = _reach((observed, new))
    if not _depends(combine, observed, new, reach) and not _closes_over(combined, observed, new):
        raise ValueError(
            "combine(observed, new) drops the observed data. The truths come from the posterior "
            "given those data, so even a right sampler would fail without them. Return both, as "
            "jnp.concatenate([observed, new]) does. If the sampler holds the observed data "
            "already, leave combine out, and let it read the second of the pair that it gets."
        )
    if not _depends(lambda new, old: combine(old, new), new, observed, reach):
        raise ValueError(
            "combine(observed, new) drops the new data, so the sampler would only be compared "
            "with its own fit. Return both, as jnp.concatenate([observed, new]) does."
        )


def _unused_part(combine: Combine, observed: PyTree, new: PyTree) -> str | None:
    """A warning if some observed values have no effect on the result. It tries a sample of them."""
    if not _is_finite(combined := combine(observed, new)) or _closes_over(combined, observed, new):
        return None
    reach, named = _reach((observed, new)), named_leaves(observed, "observed")
    own = [
        n
        for n, leaf in enumerate(named.values())
        if _is_numeric(leaf) and not _is_shared(leaf, new)
    ]
    names, leaves = list(named), list(named.values())
    unused = [
        element_name(names[number], index)
        for number in (own[n] for n in _sample(len(own), _LEAVES_PROBED))
        for index in _indices(np.shape(leaves[number]))
        if not any(
            _changes(combine, changed, new, combined)
            for changed in _variants(observed, reach, (number, index))
        )
    ]
    if not unused:
        return None
    return (
        f"combine ignores part of the observed data, such as {listed(unused, 3)}. If the fit to "
        "the observed data used those values, even a right sampler fails: pass them on."
    )


def _other_shape(observed: PyTree, new: PyTree) -> str | None:
    """A note if the two data sets differ in shape."""
    came, expected = (jax.tree.map(np.shape, tree) for tree in (observed, new))
    if came == expected:
        return None
    return (
        f"The observed data have shape {str(came)[:200]}, and simulated data {expected}. Unless "
        "the sampler and the log-likelihood allow for that, even a right sampler fails."
    )


def _differ_only_in_length(observed: PyTree, new: PyTree) -> bool:
    """Whether they could be more and fewer rows of one kind."""
    came, expected = (jax.tree.map(lambda x: np.shape(x)[1:], tree) for tree in (observed, new))
    return came == expected


def _is_finite(tree: PyTree) -> bool:
    """Whether no number in it is NaN or infinite."""
    return all(np.isfinite(leaf).all() for leaf in _numbers(tree))


def _is_numeric(leaf: Any) -> bool:
    kinds = (np.number, np.bool_)
    return any(jax.dtypes.issubdtype(np.asarray(leaf).dtype, kind) for kind in kinds)


def _numbers(tree: PyTree) -> list[np.ndarray]:
    leaves = filter(_is_numeric, jax.tree.leaves(tree))
    return [np.asarray(part, float) for leaf in leaves for part in real_parts(np.asarray(leaf))]


def _reach(tree: PyTree) -> float:
    """A step that takes any of these values beyond all others, so that a maximum notices."""
    return 1 + 2 * max((abs(x[np.isfinite(x)]).max(initial=0) for x in _numbers(tree)), default=0)


def _closes_over(combined: PyTree, observed: PyTree, new: PyTree) -> bool:
    """Whether the result has all the observed values, though perhaps not from its argument."""
    have, wanted, simulated = (
        np.concatenate([[], *(x.ravel() for x in _numbers(tree))]).astype(np.float32)
        for tree in (combined, observed, new)
    )
    telling = (wanted % 1 != 0) & ~np.isin(wanted, simulated)  # Others could match by chance.
    return bool(telling.any() and np.isin(wanted, have).all())


def _is_shared(leaf: Any, new: PyTree) -> bool:
    """Whether simulated data have the same array. A covariate needs to be kept only once."""
    own = np.asarray(np.real(leaf), np.float32)
    return any(np.array_equal(own, other.astype(np.float32)) for other in _numbers(new))


def _sample(count: int, most: int) -> list[int]:
    """Up to about `most` of `count` positions, with both ends among them."""
    picked = np.random.default_rng(0).choice(count, min(count, most), replace=False)
    return sorted({0, count - 1, *picked.tolist()}) if count else []


def _indices(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    flat = _sample(int(np.prod(shape)), _PLACES_PER_LEAF)
    return [tuple(map(int, np.unravel_index(position, shape))) for position in flat]


def _moved(leaf: Any, step: float, index: Any) -> Any:
    array = np.array(leaf)
    old = array[index].astype(complex if np.iscomplexobj(array) else float)
    if array.dtype == bool:
        array[index] = step > 0
    else:
        array[index] = (old + step).clip(0) if array.dtype.kind == "u" else old + step
    if isinstance(leaf, jax.Array):
        return jnp.asarray(array)
    return array.item() if type(leaf) in (bool, int, float) else array


def _variants(tree: PyTree, reach: float, place: Place | None = None) -> Iterator[PyTree]:
    """The tree with one value, or else all of them, moved up and then down."""
    leaves, structure = jax.tree.flatten(tree)
    everywhere = [(number, ...) for number, leaf in enumerate(leaves) if _is_numeric(leaf)]
    for step in (reach, -reach):
        changed = list(leaves)
        for number, index in everywhere if place is None else [place]:
            with np.errstate(all="ignore"):
                changed[number] = _moved(leaves[number], step, index)
        yield jax.tree.unflatten(structure, changed)


def _changes(function: Combine, first: PyTree, second: PyTree, before: PyTree) -> bool:
    try:
        with np.errstate(all="ignore"):
            pairs = list(zip(_numbers(function(first, second)), _numbers(before), strict=True))
    except Exception:  # To refuse the changed values, it must have read them.
        return True
    return not all(np.array_equal(*pair, equal_nan=True) for pair in pairs)


def _depends(function: Combine, first: PyTree, second: PyTree, reach: float) -> bool:
    """Whether `first` has any effect. One value of `second` could mask it, as 0 in a product."""
    leaves = jax.tree.leaves(first)
    # A variance is blind to a shift of all values, so single ones are moved too.
    places = [
        (number, index)
        for number in _sample(len(leaves), _LEAVES_PROBED)
        if _is_numeric(leaves[number])
        for index in _indices(np.shape(leaves[number]))[:1]
    ]
    for other in (second, *_variants(second, reach / 2)):
        try:
            with np.errstate(all="ignore"):
                before = function(first, other)
        except Exception:  # It refuses the changed values, so they can show nothing.
            continue
        changed = (tree for place in (None, *places) for tree in _variants(first, reach, place))
        if any(_changes(function, tree, other, before) for tree in changed):
            return True
    return False
