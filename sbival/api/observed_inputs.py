"""Observed data and their draws, brought to the names and shapes of a run."""

from typing import Any

import jax
import numpy as np

from sbival.core import inputs
from sbival.core.columns import holds_nan, named_leaves
from sbival.core.formatting import listed
from sbival.core.padding import covering, filled, widened, with_nan_padding
from sbival.core.types import PyTree, Run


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


def as_rows(what: str, data_sets: Any, run: Run) -> PyTree:
    """One data set or several, with leaves [M, ...] in the structure and precision of the run's."""
    data, padding = run.data, run.facts.padding
    if data_sets is None:
        raise TypeError(f"{what} is None, but must be a data set in the shapes of the run's.")
    if isinstance(data_sets, tuple) and not isinstance(data, tuple):
        data_sets = list(data_sets)
    leaves = _by_name(what, with_nan_padding(what, data_sets)[0], data, "data")
    rows = {}
    for (name, leaf), simulated in zip(leaves.items(), jax.tree.leaves(data), strict=True):
        shape = simulated.shape[1:]
        if padding and name in (*padding.longest, padding.mask) and leaf.ndim >= len(shape):
            shape = (leaf.shape[-len(shape)], *shape[1:])  # It may have any number of trials.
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
            if (
                np.isinf(rounded) == np.isinf(rows[name])
            ).all():  # Values too large for that precision stay as they are.
                rows[name] = rounded
    if len({len(leaf) for leaf in rows.values()}) > 1:
        counts = listed(f"{len(leaf)} in {name}" for name, leaf in rows.items())
        raise ValueError(f"{what} has different numbers of data sets: {counts}. Give all for each.")
    return widened(_in_structure(rows, data), data, padding)


def observed_rows(observed: Any, run: Run) -> PyTree:
    """The observed data as `as_rows` gives them, after checking that they are finite."""
    rows, padding = as_rows("observed", observed, run), run.facts.padding
    remedy = "Fill or mask missing values in the way that the simulator does."
    for name, leaf in named_leaves(
        filled(rows, padding and covering(padding, rows)), "data"
    ).items():
        _require_finite("observed", name, leaf[0] if len(leaf) == 1 else leaf, remedy)
    return rows


def draws_by_data_set(draws: Any, truth: PyTree, total: int) -> PyTree:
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
