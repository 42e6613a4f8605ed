"""JAX's context managers, carried to other threads and processes.

A context such as `jax.default_matmul_precision` holds only in the thread that entered it.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
from threadpoolctl import ThreadpoolController

_CARRIED = (
    "enable_x64",
    "default_matmul_precision",
    "default_prng_impl",
    "threefry_partitionable",
    "legacy_prng_key",
    "numpy_dtype_promotion",
    "numpy_rank_promotion",
    "allow_f16_reductions",
    "softmax_custom_jvp",
    "debug_nans",
    "debug_infs",
)


class JaxContext(NamedTuple):
    """The settings that change what JAX computes, and where, in a form that can be pickled.

    `device` is a platform's name, a platform's name and a local device's number, or None.
    """

    values: dict[str, Any]
    device: tuple[str, int] | str | None

    @classmethod
    def current(cls) -> "JaxContext":
        """The settings in force in this thread, with `full_precision`."""
        device = jax.default_device.value
        if not isinstance(device, str | None):
            device = (device.platform, jax.local_devices(backend=device.platform).index(device))
        with full_precision():
            values = {name: getattr(jax, name).value for name in _CARRIED if hasattr(jax, name)}
        return cls(values, device)

    @property
    def x64(self) -> bool:
        """Whether floats have 64 bits."""
        return bool(self.values["enable_x64"])

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Put the settings in force in this thread."""
        with contextlib.ExitStack() as stack:
            for name, value in (self.values | {"default_device": self._local_device()}).items():
                if getattr(jax, name).value != value:
                    stack.enter_context(getattr(jax, name)(value))
            yield

    def _local_device(self) -> Any:
        if not isinstance(self.device, tuple):
            return self.device
        platform, number = self.device
        devices = jax.local_devices(backend=platform)
        if number >= len(devices):
            raise RuntimeError(
                f"The default device is {platform} number {number}, but this worker has only "
                f"{len(devices)}. Leave out jax.default_device, or name a device that it has."
            )
        return devices[number]


def full_precision() -> contextlib.AbstractContextManager:
    """Keep all of float32's digits in matrix products, unless the user has chosen a precision.

    A GPU or a TPU would keep about three, which is enough to fail an exact posterior.
    """
    return jax.default_matmul_precision(jax.default_matmul_precision.value or "highest")


@contextlib.contextmanager
def lenient() -> Iterator[None]:
    """For sbival's own kernels: `full_precision`, and none of JAX's strict or debugging modes."""
    with (
        full_precision(),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.debug_nans(False),
        jax.debug_infs(False),
    ):
        yield


_thread_pools = functools.cache(ThreadpoolController)


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Use one BLAS thread for small matrices, since idle ones spin on the cores that XLA needs."""
    with _thread_pools().limit(limits=1, user_api="blas"):
        yield
