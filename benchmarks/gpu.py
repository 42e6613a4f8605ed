"""The accelerator in under eight minutes: its answers beside the CPU's, and its speed.

It needs no peer. Without an accelerator it runs small, as a test of itself.
"""

import functools
import time

import jax
import jax.numpy as jnp
import numpy as np

import sbival
from benchmarks import kernels, widths
from benchmarks.measuring import header, judged, median_seconds, row, seconds
from sbival.cli.demo import EFFECTS, SAMPLER_SETTINGS, SIGMA, non_centred
from sbival.stats.ranks import count_below_and_tied
from sbival.stats.tarp import locate_truth_by_name

SECONDS_FOR_WIDTHS = 240
BYTES = 4 * 10**9


def same_answers(total):
    """Ranks of the same draws are equal. Runs differ by rounding, which moves a few ranks."""
    cpu = jax.devices("cpu")[0]
    draws, truth, references = kernels.arrays((total, 99, 10))
    ours = [
        call() for call in kernels.our_calls(*jax.device_put((draws, truth, references))).values()
    ]
    with jax.default_device(cpu):
        theirs = [call() for call in kernels.our_calls(draws, truth, references).values()]
    np.testing.assert_array_equal(ours[0], theirs[0])
    np.testing.assert_allclose(ours[1]["coverage"], theirs[1]["coverage"], atol=2 / total)
    header("Posterior", "Verdict", "On the CPU", "Ranks that differ")
    for name, scale in (("right", 1.0), ("too narrow", 0.7)):

        def sampler(key, y, scale=scale):
            return y / 2 + scale * (widths.closed_form(key, y) - y / 2)

        options = {"num_simulations": total, "level": 1e-6, "progress": False}
        here = sbival.validate(widths.GAUSSIAN, sampler, **options)
        with jax.default_device(cpu):
            there = sbival.validate(widths.GAUSSIAN, sampler, **options)
        differing = np.mean([here.ranks[n] != there.ranks[n] for n in here.estimates])
        row(name, here.verdict, there.verdict, f"{differing:.2%}")
        assert here.verdict == there.verdict == ("pass" if scale == 1 else "fail")
        assert differing < 0.01


def bandwidth(size_in_bytes):
    header("Draws", "Kernel", "ms", "GB/s", "Share of one read's bandwidth (target 0.8)")
    for size in (2, 10, 100):
        shape = (max(2, size_in_bytes // (4000 * size)), 1000, size)
        keys = jax.random.split(jax.random.key(0))
        draws = jax.random.normal(keys[0], shape)
        truth, references = jax.random.normal(keys[1], (2, shape[0], size))
        # The public functions go on to compute p-values on the host, which reads no draws.
        calls = {
            "ranks": functools.partial(count_below_and_tied, draws, truth),
            "TARP": functools.partial(
                locate_truth_by_name, draws, truth, references, weights=None, metric="euclidean"
            ),
        }
        taken = median_seconds(calls | {"read": lambda draws=draws: jnp.max(draws)}, 5)
        for name in calls:
            rate, share = draws.nbytes / taken[name] / 1e9, taken["read"] / taken[name]
            row(
                list(shape),
                name,
                f"{1e3 * taken[name]:.2f}",
                f"{rate:.0f}",
                judged(share, least=0.8),
            )


def fits_by_width(all_widths):
    """Each width compiles in its first run. The last ones are left out once the time is spent."""
    model = sbival.from_numpyro(non_centred, SIGMA, y=EFFECTS)
    sampler, end = model.nuts(**SAMPLER_SETTINGS), time.monotonic() + SECONDS_FOR_WIDTHS
    header("Width of NUTS", "First run, s", "Fits a second", "Fits a minute (target 100,000)")
    for width in all_widths:

        def run(width=width):
            sbival.simulate(model, sampler, num_simulations=width, batch_size=width, progress=False)

        first, rate = seconds(run), width / seconds(run)
        row(width, f"{first:.1f}", f"{rate:,.0f}", judged(60 * rate, least=100_000))
        if time.monotonic() + 2 * first > end:
            return print("\nThere was no time for more widths.")


def flow(total):
    def run():
        sampler = widths.coupling_flow()
        sbival.validate(widths.GAUSSIAN, sampler, num_simulations=total, progress=False)

    header("A flow, validated", "First call, s", "Again, s")
    row(f"{total:,} simulations", f"{seconds(run):.1f}", f"{seconds(run):.1f}")


def main():
    sbival.tune_jax()
    if small := jax.default_backend() == "cpu":
        print("There is no accelerator, so these are small runs on the CPU.\n")
    same_answers(200 if small else 2000)
    print()
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 8 * BYTES)
    bandwidth(10**6 if small else min(BYTES, memory // 8))
    print()
    fits_by_width((1,) if small else (4096, 16384, 1024, 256))
    print()
    flow(64 if small else 10_000)


if __name__ == "__main__":
    main()
