"""How many fits run side by side: the vmap width, the threads and the devices.

The choice is read off the traced sampler and never timed, so the same call makes the same choice.
"""

import math
from typing import Any, NamedTuple

import jax
import joblib
from jax.extend.core import jaxprs_in_params

from sbival.columns import power_of_two_below
from sbival.programs import default_device

_WIDEST_ON_CPU = 256
_WIDEST_LOOP_ON_CPU = 16
_WIDEST_ON_ACCELERATOR = 4096
_CPU_BYTES = 256 * 2**20
_ACCELERATOR_SHARE = 0.5
_LOOPS = ("while", "scan")


class Schedule(NamedTuple):
    """Each of `threads` threads fits `width` simulations at a time on each of `devices`."""

    width: int
    threads: int
    devices: tuple[Any, ...]

    @property
    def batch(self) -> int:
        """The fits in one call."""
        return self.width * len(self.devices)


def has_uneven_cost(jaxpr: Any, inside_loop: bool = False) -> bool:
    """Whether a loop holds one of unknown length, where each vmap lane waits for the slowest."""
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if name == "while" and inside_loop:
            return True
        inner = jaxprs_in_params(equation.params)
        if any(has_uneven_cost(each, inside_loop or name in _LOOPS) for each in inner):
            return True
    return False


def _has_loop(jaxpr: Any) -> bool:
    return any(
        equation.primitive.name in _LOOPS or any(map(_has_loop, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )


def bytes_per_fit(jaxpr: Any) -> int:
    """A rough peak: the inputs, the outputs and a few of the largest values between them."""

    def size(variable: Any) -> int:
        value = variable.aval
        return math.prod(value.shape) * value.dtype.itemsize if hasattr(value, "dtype") else 0

    def largest(jaxpr: Any) -> int:
        own = (size(variable) for equation in jaxpr.eqns for variable in equation.outvars)
        inner = (largest(each) for eq in jaxpr.eqns for each in jaxprs_in_params(eq.params))
        return max([1, *own, *inner])

    return sum(map(size, [*jaxpr.invars, *jaxpr.outvars])) + 4 * largest(jaxpr)


def automatic_width(jaxpr: Any, device: Any, simulations_per_device: int) -> int:
    """On a CPU it ignores N, so that a longer run repeats a shorter one to the last bit."""
    per_fit = bytes_per_fit(jaxpr)
    if device.platform == "cpu":
        if has_uneven_cost(jaxpr):
            return 1
        widest = _WIDEST_LOOP_ON_CPU if _has_loop(jaxpr) else _WIDEST_ON_CPU
        return power_of_two_below(_CPU_BYTES / per_fit, widest)
    room = _ACCELERATOR_SHARE * (device.memory_stats() or {}).get("bytes_limit", _CPU_BYTES)
    widest = min(_WIDEST_ON_ACCELERATOR, 2 * simulations_per_device - 1)
    return power_of_two_below(room / per_fit, widest)


def choose_schedule(jaxpr: Any, batch_size: int | None, num_simulations: int) -> Schedule:
    """Use every local device of the default kind, or every core of a CPU."""
    device = default_device()
    pinned = isinstance(getattr(jax.config, "jax_default_device", None), type(device))
    devices = (device,) if pinned else tuple(jax.local_devices(backend=device.platform))
    width = batch_size or automatic_width(jaxpr, device, -(-num_simulations // len(devices)))
    if device.platform == "cpu" and (width == 1 or len(devices) == 1):
        return Schedule(width, joblib.cpu_count(), (device,))
    return Schedule(width, 1, devices)
