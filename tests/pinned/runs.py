"""Varied runs whose ranks, p-values and text must change only on purpose.

`python -m tests.pinned.runs wording` writes `wording.json` anew, and `numbers` does `numbers.json`.
The runs are in float64, so that no processor's rounding moves a rank.
"""

import argparse
import functools
import json
import pathlib
import zlib

import jax
import jax.numpy as jnp
import numpy as np

import sbival
from tests import helpers


def chains():
    draws, truth, y = helpers.arrays(3, total=200, num_draws=400)
    noise = draws - y[:, None] / 2
    for step in range(1, 400):
        noise[:, step] = 0.8 * noise[:, step - 1] + 0.6 * noise[:, step]
    return sbival.check(y[:, None] / 2 + noise, truth, data=y, num_chains=2)


def discrete():
    random = np.random.default_rng(4)
    counts, rates = random.poisson(2, (200, 30)), random.gamma(2, size=(200, 30, 3))
    pooled = {"count": counts, "rate": rates, "one": np.ones((200, 30))}
    return sbival.check(
        *({name: x[:, own] for name, x in pooled.items()} for own in (slice(1, None), 0))
    )


def missing_fits():
    draws, truth, y = helpers.arrays(5)
    draws[truth[:, 0] - y[:, 0] / 2 > 0.7] = np.nan
    return sbival.check(draws, truth, data=y)


def rounded():
    """With both parameters on a grid, the last bit would decide ties in the joint quantities."""
    draws, truth, y = helpers.arrays(6)
    draws[..., 0] = np.round(draws[..., 0] * 3) / 3
    return sbival.check(3 * draws, 3 * truth, data=y)


def densities():
    options = {
        "log_likelihood": helpers.log_likelihood,
        "log_density": lambda theta, y: -((theta - y / 2) ** 2).sum(),
        "pointwise": lambda theta, y: -((theta - y) ** 2),
        "quantities": {"gap": lambda theta, y: theta[0] - theta[1]},
    }
    return helpers.check_arrays(7, spread=0.7, options=options)


def external():
    def sampler(seed, y):
        if y[0] > 3:
            raise ValueError("too large")
        return np.random.default_rng(seed).normal(y / 2, helpers.SD, (49, 2))

    return sbival.validate(helpers.simulator(), sbival.external(sampler), num_simulations=150)


def piloted():
    def run(key, y, thinning):
        kept = 0.7**thinning

        def step(x, noise):
            return (x := kept * x + jnp.sqrt(1 - kept**2) * noise), x

        noise = jax.random.normal(key, (100, 2))
        return y / 2 + helpers.SD * jax.lax.scan(step, noise[0], noise[1:])[1]

    return sbival.validate(helpers.simulator(), sbival.MarkovChain(run), num_simulations=200)


def validated(sampler, **options):
    return lambda: sbival.validate(helpers.simulator(), sampler, **options)


RUNS = {
    "right": lambda: helpers.check_arrays(0),
    "biased": lambda: helpers.check_arrays(1, bias=[0, 0.5]),
    "many parameters": lambda: helpers.check_arrays(2, total=100, size=30, spread=1.1),
    "tolerance": lambda: helpers.check_arrays(1, bias=0.2, options={"tolerance": 0.3}),
    "too few": lambda: helpers.check_arrays(0, total=1),
    "chains": chains,
    "discrete": discrete,
    "missing fits": missing_fits,
    "rounded": rounded,
    "densities": densities,
    "external": external,
    "piloted": piloted,
    "stopped early": validated(helpers.sampler(bias=0.6), stop_early=True),
    "not stopped": validated(helpers.sampler(), stop_early=True, keep_draws=False, seed=1),
    "ignores the data": validated(
        lambda key, y: jax.random.normal(key, (99, 2)), reject=lambda y: y[0] > 2
    ),
}


@functools.cache
def outcome(name):
    """The numbers and the wording of a run, which is made only once for both."""
    with jax.enable_x64(True):
        report = RUNS[name]()
    numbers = {
        "verdict": report.verdict,
        "kinds": [finding.kind for finding in report.diagnosis],
        "p_value": report.p_value,
        "p_values": {n: q.p_value for n, q in report.quantities.items() if q.p_value is not None},
        "ranks": {n: zlib.crc32(r.astype("<i4").tobytes()) for n, r in report.ranks.items()},
    }
    return {"numbers": numbers, "wording": str(report).splitlines()}


def file_of(part):
    return pathlib.Path(__file__).with_name(f"{part}.json")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["numbers", "wording"])
    part = parser.parse_args().part
    pinned = {name: outcome(name)[part] for name in RUNS}
    file_of(part).write_text(json.dumps(pinned, indent=1) + "\n")
