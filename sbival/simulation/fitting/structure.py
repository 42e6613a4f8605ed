"""What can be seen of a sampler without running it. The remedies of a failed run draw on it."""

import collections
import math
from typing import Any

import jax

from sbival.core.compile.closures import closed_over
from sbival.core.protocols import details_of
from sbival.core.types import PyTree
from sbival.simulation.fitting.networks import Network
from sbival.simulation.fitting.samplers import SiteSampler, inner_function
from sbival.simulation.plan import Plan

_NARROWEST_LAYER = 8


def structure_of(plan: Plan, shapes: tuple[PyTree, PyTree]) -> dict[str, Any]:
    """As JSON values. `shapes` are those of one simulation's truth and data."""
    function = inner_function(plan.sampler)
    details = details_of(plan.simulator)
    found: dict[str, Any] = {}
    if details.faults:
        found = {
            "simulator_faults": list(details.faults),
            "faulty_sites": list(details.faulty_sites),
        }
    found |= {} if details.has_data else {"has_data": False}
    if isinstance(function, SiteSampler):
        return found | {"network": False, **function.structure(plan.simulator)}
    return found | {"network": isinstance(function, Network) or _has_hidden_layer(function, shapes)}


def _has_hidden_layer(function: Any, shapes: tuple[PyTree, PyTree]) -> bool:
    """Whether it holds two matrices that share a size which no parameter and no data have."""
    leaves = jax.tree.leaves(shapes)
    outer = {size for leaf in leaves for size in (*leaf.shape, math.prod(leaf.shape))}
    outer |= {sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(tree)) for tree in shapes}
    matrices = {id(x): x for _, x in closed_over({"": function}) if getattr(x, "ndim", 0) >= 2}
    sizes = collections.Counter(size for x in matrices.values() for size in set(x.shape))
    return any(
        n > 1 and size >= _NARROWEST_LAYER and size not in outer for size, n in sizes.items()
    )
