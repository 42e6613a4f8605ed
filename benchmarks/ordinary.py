"""NUTS on eight ordinary models: PyMC's beside nutpie, and NumPyro's beside a loop written in JAX.

Every contender takes 500 + 495 steps in one chain, on the data sets that sbival simulated. All
run on one core. Two virtual cores may share a real one, so a contender that used both would seem
to need more processor time for a fit.
"""

import argparse
import logging
import os
import statistics
import tempfile
import time
import warnings
from typing import NamedTuple

import jax
import numpy as np
import psutil
from numpyro.infer import MCMC, NUTS
from scipy import stats

import sbival
from benchmarks.fits import assert_same_posteriors
from benchmarks.measuring import header, in_new_process, installed, judged, row
from benchmarks.ordinary_models import MODELS
from sbival.core.compile.programs import freshly_compiled

WARM_UP, STEPS, THINNING = 500, 495, 5
LENGTHS = {"num_warmup": WARM_UP, "num_samples": STEPS, "thinning": THINNING}
FOR_VERDICT = 100
SECONDS = 3
"""About this much processor time goes into each figure for a fit."""
FEWEST_FITS, COUNTED_FITS = 12, 12
BIAS, LEVEL = 0.1, 0.01
SLOWER = ("negative binomial", "beta-binomial", "multilevel logistic")


class Timing(NamedTuple):
    """Seconds of processor time for a fit, its gradients, and seconds from cold to a verdict."""

    fit: float
    gradients: float
    cold: float


def processor_seconds(work):
    start = time.process_time()
    result = jax.block_until_ready(work())
    return time.process_time() - start, result


def ours(build):
    """Returns the model, its timed run, and its seconds for a fit and from cold to a verdict."""
    start = time.perf_counter()
    model = build()
    sampler = model.nuts(**LENGTHS)
    sbival.validate(model, sampler, num_simulations=FOR_VERDICT, progress=False)
    cold = time.perf_counter() - start

    def timed(count):
        return processor_seconds(
            lambda: sbival.simulate(model, sampler, num_simulations=count, progress=False)
        )

    # Each run traces the sampler again, which a thousand fits would share.
    tracing = min(timed(1)[0] for _ in range(2))
    rough = max(timed(1 + FEWEST_FITS)[0] - tracing, 0.1) / FEWEST_FITS
    count = max(FEWEST_FITS, int(SECONDS / rough))
    taken, run = timed(1 + count)
    return model, run, (taken - tracing) / count, cold


def gradients_of(kernel_for, start, data):
    """The mean number of gradients that NumPyro's NUTS takes in a fit, warm-up included."""

    def count(key, y):
        kernel = kernel_for(y)

        def step(state, _):
            state = kernel.sample(state, (), {})
            return state, state.num_steps

        first = kernel.init(key, WARM_UP, start, model_args=(), model_kwargs={})
        return jax.lax.scan(step, first, length=WARM_UP + STEPS)[1].sum()

    count = freshly_compiled(count, "tuned")
    return np.mean([count(jax.random.key(i), y) for i, y in enumerate(data[:COUNTED_FITS])])


def assert_agreement(name, ours, theirs):
    """The epidemic has a minor mode, in which about one chain in ten of any contender stays.

    For that model alone, pairs that lie several sd apart are left out, if they are at most half.
    """
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    if name == "epidemic ODE":
        near = abs(ours.mean(1) - theirs.mean(1)) < 3 * np.minimum(ours.std(1), theirs.std(1))
        assert near.mean() >= 0.5, "the posteriors differ"
        ours, theirs = ours[near], theirs[near]
    assert_same_posteriors(ours, theirs)


def cold_peer(compiling, fit):
    """What the peer would take for the fits of that verdict, with no verdict."""
    return compiling + FOR_VERDICT * fit


def in_numpyro(name):
    sbival.tune_jax()
    function, _, template = MODELS[name]
    _, run, seconds, cold = ours(lambda: sbival.from_numpyro(function, y=template))

    def fit(row):
        mcmc = MCMC(NUTS(function), progress_bar=False, **LENGTHS)
        mcmc.run(row[0], y=row[1])
        return mcmc.get_samples()["mu"]

    data = run.data["y"][: max(FEWEST_FITS, len(run.data["y"]) // 3)]
    rows, start = (jax.random.split(jax.random.key(0), len(data)), data), time.perf_counter()
    looped = jax.jit(lambda rows: jax.lax.map(fit, rows)).lower(rows).compile()
    compiling = time.perf_counter() - start
    taken, draws = processor_seconds(lambda: looped(rows))
    assert_agreement(name, run.draws["mu"][: len(data)], draws)
    gradients = gradients_of(lambda y: NUTS(lambda: function(y)), None, data)
    theirs = Timing(taken / len(data), gradients, cold_peer(compiling, taken / len(data)))
    return Timing(seconds, gradients, cold), theirs


def by_nutpie(name, data):
    import nutpie

    start = time.perf_counter()
    compiled = nutpie.compile_pymc_model(MODELS[name].in_pymc())
    compiling = time.perf_counter() - start
    options = {"tune": WARM_UP, "draws": STEPS, "chains": 1, "cores": 1, "progress_bar": False}

    def fit(seed):
        return nutpie.sample(compiled.with_data(observed=data[seed]), seed=seed, **options)

    fit(0)
    taken, fits = 0, []
    while len(fits) < len(data) and (taken < SECONDS or len(fits) < FEWEST_FITS):
        start = time.process_time()
        fits.append(fit(len(fits)))
        taken += time.process_time() - start
    stages = ("warmup_sample_stats", "sample_stats")
    gradients = np.mean([sum(int(own[s]["n_steps"].sum()) for s in stages) for own in fits])
    draws = [own["posterior"]["mu"].values[0, ::THINNING] for own in fits]
    return Timing(taken / len(fits), gradients, cold_peer(compiling, taken / len(fits))), draws


def time_to_catch(model):
    """The median fits and processor seconds in which `stop_early` finds a bias in `mu`."""
    right = model.nuts(**LENGTHS)

    def biased(key, data):
        fit = right(key, data)
        mu = fit.draws["mu"]
        return sbival.Fit(fit.draws | {"mu": mu + BIAS * mu.std()}, fit.info, num_chains=1)

    def catch(seed):
        options = {"stop_early": True, "level": LEVEL, "seed": seed, "progress": False}
        taken, report = processor_seconds(lambda: [sbival.validate(model, biased, **options)])
        assert report[0].verdict == "fail"
        return report[0].num_simulations, taken

    catch(0)
    return np.median([catch(seed) for seed in (1, 2, 3)], axis=0)


def in_pymc(name, with_nutpie):
    logging.disable(logging.ERROR)
    warnings.simplefilter("ignore")
    sbival.tune_jax()
    model, run, seconds, cold = ours(lambda: sbival.from_pymc(MODELS[name].in_pymc()))
    graphs, data = model._graphs, run.data["y"]

    def kernel_for(y):
        return NUTS(potential_fn=lambda point: -graphs.log_posterior(point, {"y": y})["logp"])

    with graphs.precision():
        own = Timing(seconds, gradients_of(kernel_for, graphs.start, data), cold)
    if not with_nutpie:
        return own, Timing(np.nan, np.nan, np.nan), None
    theirs, draws = by_nutpie(name, data)
    assert_agreement(name, run.draws["mu"][: len(draws)], draws)
    if name not in SLOWER:
        return own, theirs, None
    # No rank test beats the one that knows the bias to be a shift. This N catches it half the time.
    size = sum(leaf[0].size for leaf in run.truth.values())
    needed = (stats.norm.isf(LEVEL / (2 * size)) / BIAS) ** 2
    return own, theirs, (*time_to_catch(model), needed, needed * theirs.fit)


def table(peer, timings, least):
    """Prints the rows as they come, and returns the geometric mean of the ratios."""
    header(
        *("Model", "ms a fit", f"{peer}, ms", f"Ratio (target {least})"),
        *("µs a gradient", f"{peer}, µs", "Cold, s", f"{peer}, s"),
    )
    ratios = []
    for name, (own, theirs) in timings:
        ratios.append(theirs.fit / own.fit)
        row(
            name,
            *(f"{1e3 * each.fit:.1f}" for each in (own, theirs)),
            judged(ratios[-1], least=least),
            *(f"{1e6 * each.fit / each.gradients:.1f}" for each in (own, theirs)),
            *(f"{each.cold:.1f}" for each in (own, theirs)),
        )
    return statistics.geometric_mean(ratios)


def cold_process(function, *args):
    with tempfile.TemporaryDirectory() as folder:
        os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)
        os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={folder}"
        return in_new_process(function, *args)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the models whose names hold this")
    parser.add_argument("--library", choices=["numpyro", "pymc"], help="by default both")
    options = parser.parse_args()
    process = psutil.Process()
    process.cpu_affinity(process.cpu_affinity()[:1])  # The contenders' processes inherit this.
    names = [name for name in MODELS if options.only in name]
    if options.library != "pymc":
        mean = table("Loop", ((name, cold_process(in_numpyro, name)) for name in names), 1)
        print(f"\nGeometric mean: {mean:.2f}. The target for counts and Student-t is 3.\n")
    if options.library == "numpyro" or not installed("pymc"):
        return
    with_nutpie, catches = installed("nutpie"), {}

    def timings():
        for name in names:
            *pair, catches[name] = cold_process(in_pymc, name, with_nutpie)
            yield name, pair

    print(f"\nGeometric mean: {judged(table('nutpie', timings(), 1.2), least=2)} (target 2).\n")
    header("A bias of 0.1 sd", "Fits", "Seconds", "nutpie's fits", "Seconds", "Ratio (target 30)")
    for name in filter(catches.get, names):
        fits, taken, needed, theirs = catches[name]
        cells = f"{fits:.0f}", f"{taken:.1f}", f"{needed:,.0f}", f"{theirs:.0f}"
        row(name, *cells, judged(theirs / taken, least=30))


if __name__ == "__main__":
    main()
