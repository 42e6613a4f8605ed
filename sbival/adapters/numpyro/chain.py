"""Running a NumPyro kernel as `MCMC.run` does, but with the thinning as a traced number.

`MCMC.run` would need a compilation for each thinning that the pilot tries. The steps, the keys
and the post-processing here are the same, and so are the draws.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import PRNGKeyArray
from numpyro.infer import MixedHMC
from numpyro.infer.mcmc import MCMCKernel
from numpyro.infer.util import constrain_fn

from sbival.adapters.numpyro.lengths import Lengths
from sbival.adapters.numpyro.sites import Model, Values

_ROUNDING = (1e-3, 1e-5)
"""The relative and absolute error by which two float32 programs for one draw may differ."""


def run_chains(
    make_kernel: Callable[[], MCMCKernel],
    key: PRNGKeyArray,
    lengths: Lengths,
    thinning: Any,
    *,
    start: Callable[[PRNGKeyArray], Values] | None = None,
    check_bounds_of: Model | None = None,
) -> tuple[Values, Values]:
    """Return draws [chains * kept, ...], with one chain after another, and the fit's info.

    `start` gives a chain's first position, for a kernel that has no model to find one in. With
    `check_bounds_of`, the info says whether the draws of that model have stale bounds.
    """
    num_warmup, num_chains, num_kept, skipped, *_ = lengths

    def run(key: PRNGKeyArray) -> tuple[Values, Values]:
        kernel = make_kernel()

        def step(_: Any, carry: tuple) -> tuple:
            state = kernel.sample(carry[0], (), {})
            diverging = jnp.array(_divergence_flags(kernel, state), bool).any(0)
            return state, carry[1] + jnp.sum(diverging, dtype=jnp.int32)

        def advance(state: Any, steps: jax.Array) -> tuple:
            state, divergences = lax.fori_loop(0, steps, step, (state, jnp.int32(0)))
            return state, (getattr(state, kernel.sample_field), divergences)

        # Warm-up is the scan's first iteration, so that the kernel's step is compiled only once.
        steps = jnp.full(num_kept + 1, thinning).at[0].set(num_warmup + skipped)
        position = start(jax.random.fold_in(key, 1)) if start else None
        first = kernel.init(key, num_warmup, position, model_args=(), model_kwargs={})
        history: Any
        last, history = lax.scan(advance, first, steps)
        positions, divergences = jax.tree.map(lambda leaf: leaf[1:], history)
        if kernel.is_ensemble_kernel:
            positions = jax.tree.map(lambda leaf: _end_to_end(leaf.swapaxes(0, 1)), positions)
        draws = jax.vmap(kernel.postprocess_fn((), {}))(positions)

        inner, info = _inner_states(last), {}
        if _divergence_flags(kernel, last):
            info["divergences"] = divergences.sum()
        if energies := [s.potential_energy for s in inner if hasattr(s, "potential_energy")]:
            # Under tracing, NumPyro does not raise when it finds no valid start.
            info["failed"] = ~jnp.isfinite(jnp.array(energies)).all()
        if (model := check_bounds_of) is not None:
            # A wrapping kernel is not checked, as its positions are partly constrained already.
            plain = inner[0] is last
            info["stale_bounds"] = jnp.bool_(plain and _has_stale_bounds(model, positions, draws))
        return draws, info

    if make_kernel().is_ensemble_kernel:
        return run(jax.random.split(key, num_chains))
    if num_chains == 1:
        return run(key)
    draws, info = lax.map(run, jax.random.split(key, num_chains))
    totals = {name: rows.any() if rows.dtype == bool else rows.sum() for name, rows in info.items()}
    return jax.tree.map(_end_to_end, draws), totals


def _inner_states(state: Any) -> list[Any]:
    """Return the states of the kernels inside a wrapping kernel, or else the state itself."""
    if hasattr(state, "block_states"):
        return [inner for block in state.block_states for inner in _inner_states(block)]
    return _inner_states(state.hmc_state) if hasattr(state, "hmc_state") else [state]


def _divergence_flags(kernel: MCMCKernel, state: Any) -> list[jax.Array]:
    """Return whether the last transition diverged, for each inner kernel that can diverge."""
    if isinstance(kernel, MixedHMC):
        # MixedHMC turns off HMC's test for divergences. A divergent energy error is so large
        # that the acceptance probability rounds to 0, so that is used instead.
        return [state.accept_prob == 0]
    blocks = getattr(kernel, "blocks", ())
    if blocks:
        pairs = zip(blocks, state.block_states, strict=True)
        return [flag for (block, _), part in pairs for flag in _divergence_flags(block, part)]
    inner = getattr(state, "hmc_state", state)
    if hasattr(results := getattr(inner, "kernel_results", None), "has_divergence"):
        return [results.has_divergence]  # type: ignore[union-attr]
    return [inner.diverging] if hasattr(inner, "diverging") else []


def _end_to_end(leaf: jax.Array) -> jax.Array:
    return leaf.reshape(-1, *leaf.shape[2:])


def _has_stale_bounds(model: Model, positions: Values, draws: Values) -> jax.Array:
    """Whether NumPyro constrained all draws with the bounds of the model's first run.

    That is wrong for `TruncatedNormal(high=cap)` with a latent `cap`, whose bound varies by draw.
    """
    if not set(draws) <= set(positions):
        return jnp.bool_(False)
    replayed = jax.vmap(lambda position: constrain_fn(model, (), {}, position))(positions)
    agree = [jnp.allclose(replayed[name], draws[name], *_ROUNDING) for name in draws]
    return ~jnp.stack(agree).all()
