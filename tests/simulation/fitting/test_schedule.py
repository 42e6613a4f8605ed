import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import jaxprs_in_params
from numpyro.infer import HMC

import sbival
from sbival.cli.demo import EFFECTS, SIGMA, non_centred
from sbival.simulation.fitting.schedule import has_uneven_cost


def count_to(bound, x):
    return lax.fori_loop(0, bound, lambda _, x: jnp.sin(x), x)


def grow(start, step):
    return lax.while_loop(lambda x: x < 9, lambda x: x + step, start)


STEPS = {
    "fixed": lambda x, y, thinning, length: count_to(3, x),
    "thinning": lambda x, y, thinning, length: count_to(2 * thinning, x),
    "scanned over": lambda x, y, thinning, length: count_to(length, x),
    "thinning in a call": lambda x, y, thinning, length: jax.jit(count_to)(thinning, x),
    "data": lambda x, y, thinning, length: count_to(y.astype(int), x),
    "data in a call": lambda x, y, thinning, length: jax.jit(count_to)(y.astype(int), x),
    "carry": lambda x, y, thinning, length: count_to(x.astype(int), x) + y,
    "shared start and step": lambda x, y, thinning, length: x + grow(0.0, thinning),
    "own start": lambda x, y, thinning, length: grow(y, 1.0),
    "own step": lambda x, y, thinning, length: grow(0.0, y),
    "own limit": lambda x, y, thinning, length: lax.while_loop(lambda a: a < y, jnp.exp, 0.0),
    "flag": lambda x, y, thinning, length: x + lax.while_loop(lambda a: a, lambda a: y > 0, True),
}


def waits_under_vmap(jaxpr):
    return any(
        (equation.primitive.name == "while" and equation.params["cond_jaxpr"].out_avals[0].ndim)
        or any(map(waits_under_vmap, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_uneven_cost_agrees_with_a_trace_under_vmap(step):
    def fit(y, thinning):
        lengths = jnp.full(4, thinning)
        return lax.scan(lambda x, length: (step(x, y, thinning, length), x), 0.0, lengths)

    wide = jax.make_jaxpr(jax.vmap(fit, (0, None)))(np.ones(2), 3).jaxpr
    alone = jax.make_jaxpr(fit)(1.0, 3).jaxpr
    assert has_uneven_cost(alone, lambda: wide) == waits_under_vmap(wide)


@pytest.mark.slow
def test_hmc_with_fixed_steps_runs_side_by_side():
    model = sbival.from_numpyro(non_centred, SIGMA, y=EFFECTS)
    sampler = model.mcmc(
        lambda model: HMC(model, num_steps=2, trajectory_length=None), num_warmup=5, thinning=1
    )
    assert sbival.simulate(model, sampler, num_simulations=1).settings["batch_size"] == 16
