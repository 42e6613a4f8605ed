"""How many fits run side by side: the vmap width, the threads and the devices.

The choice is read off the traced sampler and never timed, so the same call makes the same choice.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import joblib

from sbival.core.columns import power_of_two_below
from sbival.core.compile.jaxprs import equations
from sbival.core.compile.programs import default_device

_CPU_BYTES = 256 * 2**20
# The greatest width and bytes of a batch on a CPU, by the depth of its loops. One loop, as in SVI,
# gains from width while its arrays are small. A chain gains little past 16, and its pilot is short.
_CPU_LIMITS = ((256, _CPU_BYTES), (512, 16 * 2**20), (16, _CPU_BYTES))
_WIDEST_ON_ACCELERATOR = 4096
_ACCELERATOR_SHARE = 0.5


class Schedule(NamedTuple):
    """Each of `threads` threads fits `width` simulations at a time on each of `devices`."""

    width: int
    threads: int = 1
    devices: tuple[Any, ...] = (None,)

    @property
    def batch(self) -> int:
        """The fits in one call."""
        return self.width * len(self.devices)


def automatic_width(
    jaxpr: Any, device: Any, simulations_per_device: int, vmapped: Callable[[], Any]
) -> int:
    """Choose the vmap width. On a CPU it ignores N, so a longer run repeats a shorter exactly."""
    per_fit = bytes_per_fit(jaxpr)
    if device.platform == "cpu":
        if has_uneven_cost(jaxpr, vmapped):
            return 1
        widest, room = _CPU_LIMITS[min(loop_depth(jaxpr), 2)]
        return power_of_two_below(room / per_fit, widest)
    room = _ACCELERATOR_SHARE * (device.memory_stats() or {}).get("bytes_limit", _CPU_BYTES)
    widest = min(_WIDEST_ON_ACCELERATOR, 2 * simulations_per_device - 1)
    return power_of_two_below(room / per_fit, widest)


def choose_schedule(
    jaxpr: Any, vmapped: Callable[[], Any], batch_size: int | None, num_simulations: int
) -> Schedule:
    """Use every local device, or every core. `vmapped` traces the fit under vmap, if needed."""
    device = default_device()
    pinned = isinstance(getattr(jax.config, "jax_default_device", None), type(device))
    devices = (device,) if pinned else tuple(jax.local_devices(backend=device.platform))
    width = batch_size or automatic_width(
        jaxpr, device, -(-num_simulations // len(devices)), vmapped
    )
    if device.platform == "cpu" and (width == 1 or len(devices) == 1):
        return Schedule(width, joblib.cpu_count(), (device,))
    return Schedule(width, 1, devices)


def loop_depth(jaxpr: Any) -> int:
    """The most loops that lie one inside another."""
    return max((depth for _, depth in equations(jaxpr)), default=0)


def has_while_loop(jaxpr: Any) -> bool:
    """Whether it has a loop whose length is not fixed, and so may never end."""
    return any(equation.primitive.name == "while" for equation, _ in equations(jaxpr))


def _inner_conditions(jaxpr: Any) -> list[Any]:
    loops = (eq for eq, depth in equations(jaxpr) if depth and eq.primitive.name == "while")
    return [loop.params["cond_jaxpr"] for loop in loops]


def has_uneven_cost(jaxpr: Any, vmapped: Callable[[], Any]) -> bool:
    """Whether an inner loop's length differs by fit, so that vmap lanes wait for the slowest.

    The trace under vmap shows that, but takes over a second for NUTS. So `vmapped` is called only
    if each of those loops ends on a single comparison, as a counter does.
    """
    if not (conditions := _inner_conditions(jaxpr)):
        return False
    if any(len(condition.jaxpr.eqns) > 1 for condition in conditions):
        return True
    return any(condition.out_avals[0].ndim for condition in _inner_conditions(vmapped()))


def bytes_per_fit(jaxpr: Any) -> int:
    """A rough peak of memory: the inputs, the outputs and four of the largest value in between."""

    def size(variable: Any) -> int:
        value = variable.aval
        return math.prod(value.shape) * value.dtype.itemsize if hasattr(value, "dtype") else 0

    largest = max([1, *(size(each) for eq, _ in equations(jaxpr) for each in eq.outvars)])
    return sum(map(size, [*jaxpr.invars, *jaxpr.outvars])) + 4 * largest
