"""`check` with all defaults: its first call, its later ones, and how it scales."""

import statistics

import numpy as np

import sbival
from benchmarks.measuring import (
    compilations,
    header,
    in_new_process,
    judged,
    median_seconds,
    numpy_peak,
    resident_growth,
    row,
    seconds,
)

BASE = (1000, 99, 10)
TENFOLD = ((10_000, 99, 10), (1000, 990, 10), (1000, 99, 100))
REPEATS = 15


def a_check(shape, seed=0):
    """A call of `check` on a right posterior, with the data."""
    random = np.random.default_rng(seed)
    truth, noise = random.standard_normal((2, shape[0], shape[2]), np.float32)
    draws = random.standard_normal(shape, np.float32)
    draws *= 0.5**0.5
    draws += (truth + noise)[:, None] / 2
    check = sbival.check  # Imports it.
    return lambda: check(draws, truth, data=truth + noise)


def first_call():
    return seconds(a_check(BASE))


def growth(shape):
    return resident_growth(a_check(shape))


def main():
    first = statistics.median(in_new_process(first_call) for _ in range(5))
    checks = {shape: a_check(shape) for shape in (BASE, *TENFOLD)}
    for check in checks.values():
        check()
    time = median_seconds(checks, REPEATS)
    with compilations() as compiled:
        new = statistics.median(seconds(a_check((n, *BASE[1:]))) for n in range(1001, 1010))
    header(f"`check` on {list(BASE)}", "Measured", "Target")
    row("First call in a process, s", judged(first, most=2), 2)
    row("Later calls, ms", judged(1e3 * time[BASE], most=50), 50)
    row("A new N, ms", f"{1e3 * new:.0f}", "")
    row("Compilations for nine new N", len(compiled), 0)
    print()
    figures = {s: (time[s], numpy_peak(checks[s]), in_new_process(growth, s)) for s in checks}
    header("N, S, D", "ms", "NumPy's peak, MB", "First call's growth, MB", "Ratios (target 12)")
    for shape, own in figures.items():
        ratios = "; ".join(judged(ratio, most=12) for ratio in np.divide(own, figures[BASE]))
        sizes = (f"{figure:.0f}" for figure in np.multiply(own, (1e3, 1e-6, 1e-6)))
        row(list(shape), *sizes, "" if shape == BASE else ratios)


if __name__ == "__main__":
    main()
