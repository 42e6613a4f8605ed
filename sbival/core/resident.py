"""Draws that stay on an accelerator, so that the diagnostics need not send them back to it."""

import functools
import threading
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, Shaped

from sbival.core.columns import power_of_two_below, size_in_bytes

Draws = dict[str, Shaped[Array, "_ S ..."]]
_SHARE_OF_MEMORY = 1 / 8  # Of the device's. The rest is left for the fits and the tests.


def room_on(device: Any) -> float:
    """The bytes that may stay on this device. A CPU reports no memory, and has nothing to gain."""
    return _SHARE_OF_MEMORY * (device.memory_stats() or {}).get("bytes_limit", 0)


@functools.partial(jax.jit, donate_argnums=0)
def _stored(slots: Draws, places: Int[Array, " B"], draws: Draws) -> Draws:
    return {name: slots[name].at[places].set(draws[name], mode="drop") for name in slots}


@jax.jit
def _gathered(slots: Draws, places: Int[Array, " B"]) -> Draws:
    return {name: leaf[places] for name, leaf in slots.items()}


class ResidentDraws:
    """A ring of slots: simulation i has slot i modulo their number. `reserve` makes them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._slots: Draws = {}
        self._held = np.zeros(0, int)

    def reserve(self, count: int, one_fit: dict[str, Any], device: Any) -> None:
        """Make room for `count` fits of these shapes, or for as many as the device can spare."""
        if (fitting := room_on(device) / size_in_bytes(one_fit)) >= 1:
            self._held = np.full(power_of_two_below(fitting, 2 * count - 1), -1)

    def add(self, simulations: Int[np.ndarray, " B"], draws: Draws) -> None:
        """Keep the draws of one batch. Rows that hold no simulation have the index -1."""
        with self._lock:
            if (size := len(self._held)) < len(simulations):
                return
            slots = self._slots or {
                name: jnp.zeros((size, *leaf.shape[1:]), leaf.dtype) for name, leaf in draws.items()
            }
            places = np.where(simulations < 0, size, simulations % size).astype(np.int32)
            self._slots = _stored(slots, places, draws)
            self._held[places[simulations >= 0]] = simulations[simulations >= 0]

    def take(self, simulations: Int[np.ndarray, " B"]) -> Draws | None:
        """The draws of these simulations, if all are here."""
        with self._lock:
            if not self._slots:
                return None
            places = (simulations % len(self._held)).astype(np.int32)
            is_held = (self._held[places] == simulations).all()
            return _gathered(self._slots, places) if is_held else None

    def forget(self) -> None:
        """Treat the fits so far as absent."""
        with self._lock:
            self._held[:] = -1

    def release(self) -> None:
        """Give the memory back, and keep no more."""
        with self._lock:
            self._slots, self._held = {}, self._held[:0]
