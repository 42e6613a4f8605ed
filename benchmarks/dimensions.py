"""Ranks and TARP at every D from 1 to 128: beside one read of the draws, and the tarp package."""

import argparse
import functools

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import kernels
from benchmarks.measuring import header, installed, median_seconds, row

NUMBERS = 25_000_000
RANGES = ((1, 8), (9, 16), (17, 48), (49, 128))


def ratios(pool, num_draws, size, with_tarp):
    """Ranks and TARP on the device in reads, and the package's time over ours from NumPy."""
    total = len(pool) // (num_draws * size)
    draws = pool[: total * num_draws * size].reshape(total, num_draws, size)
    on_host = draws, *np.random.default_rng(0).standard_normal((2, total, size), np.float32)
    on_device = jax.device_put(on_host)
    calls = kernels.our_calls(*on_device) | {"NumPy": kernels.our_calls(*on_host)["TARP"]}
    reads = {"JAX's read": functools.partial(jnp.max, on_device[0])}
    reads |= {"NumPy's read": draws.max} if jax.default_backend() == "cpu" else {}
    answers = {name: call() for name, call in (calls | reads).items()}
    time = median_seconds(calls | reads, 7)
    read, times_tarp = min(time[name] for name in reads), np.nan
    if with_tarp:
        (call,) = kernels.tarp_calls(draws.swapaxes(0, 1).copy(), *on_host[1:]).values()
        kernels.assert_same("TARP", answers["NumPy"], call(), min(num_draws, total))
        times_tarp = median_seconds({"tarp": call}, 3)["tarp"] / time["NumPy"]
    return time["ranks"] / read, time["TARP"] / read, times_tarp


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--num-draws", type=int, default=1000)
    num_draws, with_tarp = parser.parse_args().num_draws, installed("tarp")
    pool = 0.9 * np.random.default_rng(1).standard_normal(NUMBERS, np.float32)
    header("D", "Ranks, reads (target 2)", "TARP, reads (target 2)", "Times tarp (target 3)")
    for first, last in RANGES:
        sizes = np.arange(first, last + 1)
        found = np.array([ratios(pool, num_draws, size, with_tarp) for size in sizes]).T
        misses = [found[0] > 2, found[1] > 2, found[2] < 3]
        cells = [
            f"{own.min():.1f} to {own.max():.1f}"
            + (f", missed at {missed.sum()} of {len(sizes)}" if missed.any() else "")
            for own, missed in zip(found, misses, strict=True)
        ]
        row(f"{first} to {last}", *cells)


if __name__ == "__main__":
    main()
