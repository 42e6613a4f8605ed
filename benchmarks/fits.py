"""1,000 NUTS fits of eight schools: beside simuk and hand-written JAX, and with a checkpoint."""

import argparse
import compileall
import contextlib
import itertools
import json
import logging
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile

import jax
import numpy as np
from numpyro.infer import MCMC, NUTS

import sbival
from benchmarks.measuring import header, installed, judged, median_seconds, row, seconds
from sbival.cli.demo import EFFECTS, SAMPLER_SETTINGS, SIGMA, non_centred

NUM_SIMULATIONS = 1000
SIMUK_FITS = 3
PROCESSES = 3


def command_seconds():
    """`sbival run` in a new process with an empty compilation cache, and then again."""
    with tempfile.TemporaryDirectory() as folder:
        model, data = pathlib.Path(folder, "model.py"), pathlib.Path(folder, "data.json")
        model.write_text("from sbival.cli.demo import non_centred")
        data.write_text(json.dumps({"sigma": SIGMA.tolist(), "y": EFFECTS.tolist()}))
        options = SAMPLER_SETTINGS | {"num_simulations": NUM_SIMULATIONS, "data": data}
        command = [sys.executable, "-m", "sbival", "run", f"{model}:non_centred"]
        command += [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"}

        def run():
            subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)

        return seconds(run), seconds(run)


def assert_same_posteriors(ours, theirs):
    """Draws [fits, S] of the same data sets: their means differ by Monte Carlo error alone."""
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    error = np.sqrt((ours.var(1) + theirs.var(1)) / ours.shape[1])
    z = (ours.mean(1) - theirs.mean(1)) / error
    assert np.mean(z**2) < 1.3 + 5 * np.sqrt(2 / len(z)), "the posteriors differ"


def simuk_run(count):
    """Its seconds for each fit, and each fit's data and posterior."""
    import simuk

    logging.disable(logging.INFO)
    fits = []

    class Recording(simuk.SBC):
        def _get_posterior_samples_numpyro(self, data):
            fits.append((data, super()._get_posterior_samples_numpyro(data)))
            return fits[-1][1]

    sbc = Recording(
        NUTS(non_centred),
        num_simulations=count,
        sample_kwargs=dict(SAMPLER_SETTINGS),
        data_dir={"sigma": SIGMA, "y": EFFECTS},
        seed=0,
    )
    with open(os.devnull, "w") as bars, contextlib.redirect_stderr(bars):
        return seconds(sbc.run_simulations) / count, fits


def whole_processes(sampler):
    """Returns simuk's seconds for all the fits, or None without simuk."""
    with_simuk = installed("simuk")
    if with_simuk:
        simuk_run(1)  # A thousand fits would share the extra cost of the first.
    rounds = [(*command_seconds(), with_simuk and simuk_run(SIMUK_FITS)) for _ in range(PROCESSES)]
    cold, again = (statistics.median(each[place] for each in rounds) for place in (0, 1))
    header("Whole process", "Seconds", "Times simuk", "Target")
    simuk = None
    if with_simuk:
        simuk = NUM_SIMULATIONS * statistics.median(each[2][0] for each in rounds)
        fit, fits = jax.jit(lambda data: sampler(jax.random.key(0), data).draws), rounds[0][2][1]
        for name in ("mu", "tau"):
            ours = [fit(data)[name] for data, _ in fits]
            assert_same_posteriors(ours, [posterior[name][0] for _, posterior in fits])
        row(f"simuk, scaled from {PROCESSES} x {SIMUK_FITS} fits", f"{simuk:,.0f}", "", "")
    for name, own, target in (("cold", cold, 400), ("again", again, 650)):
        ratio = judged(simuk / own, least=target) if simuk else ""
        row(f"`sbival run`, {name}", f"{own:.1f}", ratio, target)
    return simuk


def hand_written(data):
    """What a user would write, compiled, for the same data sets."""

    def fit(row):
        mcmc = MCMC(NUTS(non_centred), progress_bar=False, **SAMPLER_SETTINGS)
        mcmc.run(row[0], SIGMA, y=row[1])
        return mcmc.get_samples()

    rows = jax.random.split(jax.random.key(0), len(data)), data
    looped = jax.jit(lambda rows: jax.lax.map(fit, rows)).lower(rows).compile()
    wide = jax.jit(jax.vmap(fit)).lower(rows).compile()
    return lambda: looped(rows), lambda: wide(rows)


def compiled_already(model, sampler, repeats):
    """Returns the seconds of the hand-written loop."""

    def own_sampler(key, data):
        mcmc = MCMC(NUTS(non_centred), progress_bar=False, **SAMPLER_SETTINGS)
        mcmc.run(key, SIGMA, y=data["y"])
        return mcmc.get_samples()

    def timed(function, total=NUM_SIMULATIONS, fit=sampler, **options):
        return lambda: function(model, fit, num_simulations=total, progress=False, **options)

    def checkpointed():
        with tempfile.TemporaryDirectory() as directory:
            timed(sbival.validate, checkpoint=directory)()

    run = timed(sbival.validate)().run
    looped, wide = hand_written(run.data["y"])
    results = [looped()]
    vmap = seconds(lambda: results.append(jax.block_until_ready(wide())))
    for theirs, name in itertools.product(results, ("mu", "tau")):
        assert_same_posteriors(run.draws[name], theirs[name])
    contenders = {
        "map": looped,
        "validate": timed(sbival.validate),
        "own sampler": timed(sbival.simulate, fit=own_sampler),
        "own sampler one": timed(sbival.simulate, 1, own_sampler),
        "checkpointed": checkpointed,
        "validate one": timed(sbival.validate, 1),
    }
    time = median_seconds(contenders, repeats)
    header("Compiled already", "Seconds", "Fits a second", "Times `lax.map`", "Times `vmap`")
    for name, own in (("`jit(vmap(fit))`", vmap), ("`jit(lax.map(fit))`", time["map"])):
        row(name, f"{own:.1f}", f"{NUM_SIMULATIONS / own:.0f}", "", "")
    for name, target in (("own sampler", 1.8), ("validate", 2.3)):
        tracing = time[f"{name} one"]
        own = time[name] - tracing
        row(
            f"`{name}`, less {tracing:.1f} s of tracing",
            f"{own:.1f}",
            f"{NUM_SIMULATIONS / own:.0f}",
            f"{judged(time['map'] / own, least=target)} (target {target})",
            f"{judged(vmap / own, least=3)} (target 3)",
        )
    cost = time["checkpointed"] / time["validate"] - 1
    print(f"\nA checkpoint costs {cost:+.1%} (target under 5%).")
    return time["map"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    repeats = parser.parse_args().repeats
    compileall.compile_dir(pathlib.Path(sbival.__file__).parent, quiet=1)  # As pip does.
    sbival.tune_jax()
    model = sbival.from_numpyro(non_centred, SIGMA, y=EFFECTS)
    sampler = model.nuts(**SAMPLER_SETTINGS)
    simuk = whole_processes(sampler)
    print()
    looped = compiled_already(model, sampler, repeats)
    if simuk:
        print(f"Sampling is {looped / simuk:.2%} of simuk's time, by the hand-written loop's.")


if __name__ == "__main__":
    main()
