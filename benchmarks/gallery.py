"""A verdict and its time for each model of the gallery, and the three cases of Talts et al."""

import argparse
import functools
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
from numpyro.infer import init_to_median
from numpyro.infer.autoguide import AutoNormal

import sbival
from benchmarks import models
from benchmarks.dependent_models import DEPENDENT, volatility
from benchmarks.measuring import header, installed, row
from sbival.cli import demo

FOLLOW_UP = 1.5


def with_nuts(model, *args, **options):
    simulator = sbival.from_numpyro(model, *args)
    return simulator, simulator.nuts(**options)


def with_pymc(build):
    simulator = sbival.from_pymc(build())
    return simulator, simulator.nuts()


def censored_survival():
    x = models.X[:30, 0]

    def prior(key):
        base, effect = 0.5 * jax.random.normal(key, (2,))
        return {"base": base, "effect": effect}

    def likelihood(key, params):
        event = jax.random.exponential(key, x.shape) / jnp.exp(
            params["base"] + params["effect"] * x
        )
        return {"time": jnp.minimum(event, FOLLOW_UP), "censored": event > FOLLOW_UP}

    samplers = sbival.numpyro_samplers(models.censored_survival, x, np.ones(30), np.zeros(30, bool))
    return sbival.Simulator(prior, likelihood), samplers.nuts()


def regression(prior_sd=10.0):
    x = np.linspace(1, 3, 10)
    return sbival.from_numpyro(models.correlated_regression, x, np.zeros(10), prior_sd)


def wrong_prior():
    return regression(), regression(prior_sd=1.0).nuts()


def mean_field():
    model = regression()
    optimizer = optax.adam(optax.exponential_decay(0.5, 1000, 0.3))
    return model, model.svi(AutoNormal, optimizer=optimizer, num_steps=5000)


CASES = {
    name: (functools.partial(with_nuts, *call), "pass")
    for name, call in (models.GALLERY | DEPENDENT).items()
}
# From its default start, NUTS stays in the mode with swapped labels in a few fits, although that
# mode has next to no mass. The verdict is right to fail it.
MIXTURE = "mixture, discrete latents"
CASES[MIXTURE] = (CASES[MIXTURE][0], "fail")
CASES |= {
    "mixture, init_to_median": (
        functools.partial(with_nuts, *models.GALLERY[MIXTURE], init_strategy=init_to_median),
        "pass",
    ),
    "censored survival, own simulator": (censored_survival, "pass"),
    "Talts: wrong prior": (wrong_prior, "fail"),
    "Talts: centred eight schools": (
        functools.partial(with_nuts, demo.centred, demo.SIGMA, demo.EFFECTS),
        "fail",
    ),
    "Talts: mean-field VI": (mean_field, "fail"),
}

if installed("pymc") and installed("bambi"):
    from benchmarks import pymc_models

    expected = {"pass": pymc_models.RIGHT, "fail": pymc_models.WRONG}
    for verdict, builders in (expected | {"inconclusive": pymc_models.FAULTY}).items():
        CASES |= {
            f"PyMC: {n}": (functools.partial(with_pymc, f), verdict) for n, f in builders.items()
        }
# A fit takes a core for many seconds, so this runs only when it is asked for by name.
# Its chains need ten times the thinning that the pilot may choose, and the verdict says so.
SLOW = {
    "stochastic volatility, 500 latents": (
        functools.partial(with_nuts, volatility, np.zeros(500)),
        "fail",
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--num-simulations", type=int, default=500)
    parser.add_argument("--only", default="", help="run the cases whose names hold this")
    options = parser.parse_args()
    sbival.tune_jax()
    print(f"N = {options.num_simulations}, JAX {jax.__version__}\n")
    header("Model", "Expected", "Verdict", "p", "Thinning", "Failed fits", "CPU, s", "Diagnosis")
    for name, (make, expected) in (CASES | (SLOW if options.only else {})).items():
        if options.only not in name:
            continue
        start = time.process_time()
        report = sbival.validate(*make(), num_simulations=options.num_simulations)
        row(
            name,
            expected,
            report.verdict,
            f"{report.p_value:.2g}",
            report.run.settings["sampler"].get("thinning", ""),
            len(report.failed),
            f"{time.process_time() - start:.0f}",
            " ".join(f"{own.text} {own.remedy or ''}" for own in report.diagnosis[:2]),
        )


if __name__ == "__main__":
    main()
