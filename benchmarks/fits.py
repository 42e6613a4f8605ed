"""1,000 NUTS fits of eight schools: beside simuk and hand-written JAX, and with a checkpoint."""

import argparse
import logging
import statistics
import subprocess
import sys
import tempfile
import time

import jax
from numpyro.infer import MCMC, NUTS

import sbival
from sbival.demo import EFFECTS, SAMPLER_SETTINGS, SIGMA, non_centred

NUM_SIMULATIONS = 1000
SIMUK_FITS = 5
COLD = f"""
import sbival
sbival.tune_jax()
from sbival.demo import validate_form
validate_form("non-centred", num_simulations={NUM_SIMULATIONS}, seed=0).assert_passed()
"""


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def simuk_seconds_per_fit():
    """After a first fit, whose extra cost a thousand fits would share."""
    import simuk

    logging.disable(logging.INFO)

    def run(count):
        simuk.SBC(
            NUTS(non_centred),
            num_simulations=count,
            sample_kwargs=dict(SAMPLER_SETTINGS),
            data_dir={"sigma": SIGMA, "y": EFFECTS},
            seed=0,
        ).run_simulations()

    run(1)
    return seconds(lambda: run(SIMUK_FITS)) / SIMUK_FITS


def hand_written(data):
    """The best that a user would write: one compiled loop over the same data sets."""

    def fit(key, y):
        mcmc = MCMC(NUTS(non_centred), progress_bar=False, **SAMPLER_SETTINGS)
        mcmc.run(key, SIGMA, y=y)
        return mcmc.get_samples()

    inputs = jax.random.split(jax.random.key(0), len(data)), data
    compiled = (
        jax.jit(lambda rows: jax.lax.map(lambda row: fit(*row), rows)).lower(inputs).compile()
    )
    return lambda: jax.block_until_ready(compiled(inputs))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    repeats = parser.parse_args().repeats
    cold = seconds(lambda: subprocess.run([sys.executable, "-c", COLD], check=True))
    sbival.tune_jax()
    simuk = simuk_seconds_per_fit() * NUM_SIMULATIONS
    print(f"JAX {jax.__version__}, {jax.default_backend()}")
    print(f"simuk, scaled from {SIMUK_FITS} fits: {simuk:.0f} s")
    print(
        f"sbival, a whole new process: {cold:.1f} s, {simuk / cold:.0f} times faster (target 200)"
    )

    model = sbival.from_numpyro(non_centred, SIGMA, y=EFFECTS)
    sampler = model.nuts(**SAMPLER_SETTINGS)

    def validate(total=NUM_SIMULATIONS, **options):
        return sbival.validate(model, sampler, num_simulations=total, progress=False, **options)

    def checkpointed():
        with tempfile.TemporaryDirectory() as directory:
            validate(checkpoint=directory)

    contenders = {
        "by hand": hand_written(validate().run.data["y"]),
        "validate": validate,
        "checkpointed": checkpointed,
        "tracing": lambda: validate(1),
    }
    # Interleaved, so that a slow spell of the machine falls on all alike.
    rounds = [{name: seconds(work) for name, work in contenders.items()} for _ in range(repeats)]
    hand, whole, stored, tracing = (statistics.median(r[n] for r in rounds) for n in contenders)
    print(f"Compiled already, median of {repeats}:")
    print(f"  jit(lax.map(fit)): {hand:.1f} s")
    print(f"  validate: {whole:.1f} s, {hand / whole:.2f} times faster")
    print(
        f"  less the {tracing:.1f} s of tracing, which lax.map is spared: "
        f"{hand / (whole - tracing):.2f} times faster (target 1.6)"
    )
    print(f"  with a checkpoint: {stored:.1f} s, {stored / whole - 1:+.1%} (target under 5%)")


if __name__ == "__main__":
    main()
