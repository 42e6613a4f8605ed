"""Time and peak memory to a verdict on a closed-form posterior (S = 99, D = 10), by N."""

import resource
import sys
import time

import jax

import sbival
from benchmarks.measuring import header, in_new_process, judged, row

SIZES = (100_000, 300_000, 1_000_000)


def measure(total):
    simulator = sbival.Simulator(
        lambda key: jax.random.normal(key, (10,)),
        lambda key, theta: theta + jax.random.normal(key, (10,)),
        log_likelihood=lambda theta, y: -((y - theta) ** 2).sum() / 2,
    )

    def sampler(key, y):
        return y / 2 + 0.5**0.5 * jax.random.normal(key, (99, 10))

    start = time.process_time()
    report = sbival.validate(
        simulator, sampler, num_simulations=total, keep_draws=False, progress=False
    )
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return report.verdict, report.p_value, time.process_time() - start, peak


def main():
    header("N", "Verdict", "p", "CPU, s", "Per 100,000", "Peak GB (target 2)")
    for total in SIZES:
        verdict, p_value, seconds, peak = in_new_process(measure, total)
        timing = f"{seconds:.0f}", f"{seconds * 1e5 / total:.1f}"
        row(f"{total:,}", verdict, f"{p_value:.2g}", *timing, judged(peak / 1e9, most=2))


if __name__ == "__main__":
    main()
