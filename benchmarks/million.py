"""Time and peak memory to a verdict on a closed-form posterior (S = 99, D = 10), by N."""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import jax

import sbival

SIZES = (100_000, 300_000, 1_000_000)


def measure(total):
    simulator = sbival.Simulator(
        lambda key: jax.random.normal(key, (10,)),
        lambda key, theta: theta + jax.random.normal(key, (10,)),
        log_likelihood=lambda theta, y: -((y - theta) ** 2).sum() / 2,
    )

    def sampler(key, y):
        return y / 2 + 0.5**0.5 * jax.random.normal(key, (99, 10))

    start = time.perf_counter()
    report = sbival.validate(
        simulator, sampler, num_simulations=total, keep_draws=False, progress=False
    )
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return report.verdict, report.p_value, time.perf_counter() - start, peak


def main():
    print("| N | Verdict | p | Seconds | Per 100,000 | Peak GB |\n|---|---|---|---|---|---|")
    for total in SIZES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            verdict, p_value, seconds, peak = process.submit(measure, total).result()
        timing = f"{seconds:.0f} | {seconds * 1e5 / total:.1f}"
        print(
            f"| {total:,} | {verdict} | {p_value:.2g} | {timing} | {peak / 1e9:.2f} |", flush=True
        )


if __name__ == "__main__":
    main()
