"""1,000 fits of eight schools written in PyMC, as a whole cold process, beside simuk."""

import argparse
import contextlib
import logging
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time

import jax
import numpy as np

import sbival
from benchmarks.fits import NUM_SIMULATIONS, PROCESSES, assert_same_posteriors
from benchmarks.measuring import header, installed, judged, row, seconds

WARM_UP, STEPS, THINNING = 500, 990, 10


def command_seconds():
    """`sbival run` in a new process, with empty caches for both JAX and PyTensor."""
    with tempfile.TemporaryDirectory() as folder:
        target = f"{pathlib.Path(__file__).with_name('pymc_models.py')}:eight_schools"
        command = [sys.executable, "-m", "sbival", "run", target, f"-n{NUM_SIMULATIONS}"]
        command += [f"--num-warmup={WARM_UP}", f"--num-samples={STEPS}", f"--thinning={THINNING}"]
        caches = {
            "JAX_COMPILATION_CACHE_DIR": folder,
            "PYTENSOR_FLAGS": f"base_compiledir={folder}",
        }
        quiet = {"stdout": subprocess.DEVNULL, "check": True}
        return seconds(lambda: subprocess.run(command, env=os.environ | caches, **quiet))


def simuk_fits(model, count, nuts_sampler):
    """The seconds of each of its simulations, and each one's data and posterior."""
    import simuk

    logging.disable(logging.ERROR)
    ends, fits = [], []

    class Recording(simuk.SBC):
        def _get_posterior_samples(self, data):
            fits.append((data, super()._get_posterior_samples(data)))
            ends.append(time.perf_counter())
            return fits[-1][1]

    options = {"tune": WARM_UP, "draws": STEPS, "chains": 1, "nuts_sampler": nuts_sampler}
    sbc = Recording(model, num_simulations=count, sample_kwargs=options, seed=0)
    with open(os.devnull, "w") as bars, contextlib.redirect_stderr(bars):
        sbc.run_simulations()
    return np.diff(ends), fits


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simuk-fits", type=int, default=25)
    count = parser.parse_args().simuk_fits
    if not installed("pymc"):
        return print("PyMC is not installed.")
    from benchmarks.pymc_models import eight_schools

    ours = statistics.median(command_seconds() for _ in range(PROCESSES))
    header("Whole process", "Seconds", "Times slower than `sbival run`")
    row("`sbival run`, cold", f"{ours:.1f}", "")
    sbival.tune_jax()
    sampler = sbival.from_pymc(eight_schools()).nuts(num_samples=STEPS, thinning=THINNING)
    for nuts_sampler in ("pymc", "numpyro") if installed("simuk") else ():
        each, fits = simuk_fits(eight_schools(), count, nuts_sampler)
        # Its first fits fill caches, and a thousand would share that cost.
        total = NUM_SIMULATIONS * np.median(each[4:])
        with jax.enable_x64(True):
            fit = jax.jit(lambda data: sampler(jax.random.key(0), data).draws["mu"])
            draws = [fit(data) for data, _ in fits]
        assert_same_posteriors(draws, [own["mu"].values[::THINNING] for _, own in fits])
        name = (
            f"simuk with `nuts_sampler={nuts_sampler!r}`, from its median of {len(each) - 4} fits"
        )
        row(name, f"{total:,.0f}", f"{judged(total / ours, least=50)} (target 50)")


if __name__ == "__main__":
    main()
