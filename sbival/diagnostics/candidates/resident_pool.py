"""Pooling candidates on the device that holds the draws, when they need no rounding."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from sbival.core.resident import ResidentDraws
from sbival.core.types import PyTree
from sbival.diagnostics.candidates.rounding import Rounding, piles_at_edges
from sbival.stats.blocks import own_precision


class ResidentPool(NamedTuple):
    """The candidates as leaves [B, K, ...] and as columns, and on the host the truth's columns."""

    candidates: PyTree
    params: Float[Array, "B K D"]
    truth: Float[np.ndarray, "B D"]


@functools.partial(jax.jit, static_argnames="dtype")
def _pool(
    draws: list[Shaped[Array, "B S ..."]],
    truth: list[Shaped[Array, "B ..."]],
    position: Int[Array, " B"],
    dtype: np.dtype,
) -> tuple:
    """As `hide_truth` does it. Also gives each leaf's extremes over the simulations."""
    rows, leaves = jnp.arange(len(position)), []
    for drawn, true in zip(draws, truth, strict=True):
        pooled = jnp.concatenate([drawn, true[:, None]], axis=1)
        leaves.append(pooled.at[:, -1].set(pooled[rows, position]).at[rows, position].set(true))
    columns = [leaf.reshape(*leaf.shape[:2], -1) for leaf in leaves]
    params = jnp.concatenate(columns, axis=2, dtype=dtype)
    return leaves, params, params[rows, position], [(x.min(0), x.max(0)) for x in columns]


def pool_on_device(
    resident: ResidentDraws,
    simulations: Int[np.ndarray, " B"],
    truth: PyTree,
    position: Int[np.ndarray, " B"],
    rounding: Rounding,
    dtype: np.dtype,
) -> ResidentPool | None:
    """What `pool_candidates` would give, or None if these draws are absent or need the host."""
    true, structure = jax.tree.flatten(truth)
    with own_precision(np.zeros(0, dtype)):
        if (held := resident.take(simulations)) is None or set(rounding) - set(held):
            return None
        drawn = [held[name] for name in rounding]
        for many, one, plan in zip(drawn, true, rounding.values(), strict=True):
            is_whole = many.dtype == one.dtype == plan.dtype and plan.dtype.itemsize >= 4
            if plan.grids or not is_whole or not one.size:
                return None
        leaves, params, *small = _pool(drawn, true, position, dtype)
    columns, extremes = jax.device_get(small)
    for (lowest, highest), plan in zip(extremes, rounding.values(), strict=True):
        if plan.precision is not None and (
            not np.isfinite([lowest, highest]).all()
            or any(piles_at_edges(lowest, highest, plan.precision))
        ):
            return None
    return ResidentPool(jax.tree.unflatten(structure, leaves), params, columns)
