"""Data that count twice, and copies of the data that a simulation would leave as they are."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers, sample

import sbival

Y = np.random.default_rng(0).normal(size=20)
ZEROS = np.zeros(20)
module = types.ModuleType("data")
module.y = Y


def both(first, second, masks=(True, True)):
    mu = sample("mu", dist.Normal())
    sample("a", dist.Normal(mu).mask(masks[0]), obs=first)
    sample("b", dist.StudentT(4, mu).mask(masks[1]), obs=second)


def hurdle(y):
    mu = sample("mu", dist.Normal())
    sample("a", dist.Bernoulli(logits=mu), obs=y > 0)
    sample("b", dist.Normal(mu), obs=y[y > 0])


TWICE = {
    "one argument": (lambda y: both(y, y), ZEROS),
    "its log": (lambda y: both(y, np.log1p(y)), ZEROS),
    "slices that share an entry": (lambda y: both(y[:11], y[10:]), ZEROS),
    "a column": (lambda t: both(t.y.values, t.y.values), pd.DataFrame({"x": Y, "y": ZEROS})),
    "two arguments": (both, Y, Y),
    "overlapping arguments": (both, Y[:12], Y[8:].copy()),
    "conditioned": (handlers.condition(both, {"a": Y, "b": Y}), None, None),
}
ONCE = {
    "two placeholders": (both, np.zeros(20), np.zeros(20)),
    "one placeholder for two arguments": (both, ZEROS, ZEROS),
    "one placeholder conditioned twice": (handlers.condition(both, {"a": ZEROS, "b": ZEROS}), 0, 0),
    "halves": (lambda y: both(y[:10], y[10:]), Y),
    "opposite masks": (lambda y, first: both(y, y, (first, ~first)), Y, np.arange(20) < 5),
    "a shared exposure": (lambda y, z, time: both(y / time, z / time), ZEROS, ZEROS + 1, 5 + Y),
    "a hurdle": (hurdle, Y),
}


@pytest.mark.parametrize("way", TWICE)
def test_data_that_count_twice_are_refused(way):
    with pytest.raises(ValueError, match=r"'b' observes data that 'a' .* count twice"):
        sbival.from_numpyro(*TWICE[way])


@pytest.mark.parametrize("way", ONCE)
def test_data_that_count_once_are_simulated(way):
    model = sbival.from_numpyro(*ONCE[way])
    assert set(jax.eval_shape(model.likelihood, jax.random.key(0), {"mu": 0.0})) == {"a", "b"}


def regression(x, y):
    sample("y", dist.Normal(sample("phi", dist.Uniform(-0.9, 0.9)) * x), obs=y)


def in_a_loop(x, y):
    phi = sample("phi", dist.Normal())
    for t in range(len(y)):
        sample("y" + "_" * t, dist.Normal(phi * x[t]), obs=y[t])


COPIES = {
    "a lag": (regression, Y[:-1], Y[1:]),
    "a whole copy": (regression, Y.copy(), Y),
    "one array for both": (lambda x, y: regression(x[:-1], y[1:]), Y, Y),
    "a design": (lambda x, y: regression(x @ jnp.ones(2), y), np.c_[Y[:-1] / 3, ZEROS[1:]], Y[1:]),
    "a module": (lambda: regression(module.y[:-1], module.y[1:]),),
    "a jitted function": (lambda y: regression(jax.jit(lambda: jnp.tanh(Y[:-1]))(), y), Y[1:]),
    "its square": (lambda x, y: regression(x**2, y), Y[:-1], Y[1:]),
    "a column beside the data": (lambda t: regression(*t.T), np.c_[Y[:-1], Y[1:]]),
    "a table": (lambda t: regression(*t.to_numpy().T), pd.DataFrame({"x": Y[:-1], "y": Y[1:]})),
    "a loop": (in_a_loop, Y[:-1], Y[1:]),
}


@pytest.mark.parametrize("way", COPIES)
def test_a_copy_that_would_stay_as_it_is_is_refused(way):
    with pytest.raises(ValueError, match=r"'y' has a copy of its data.*obs=y\[1:\]"):
        sbival.from_numpyro(*COPIES[way])


@pytest.mark.slow
def test_the_refusal_names_the_argument_and_its_advice_works():
    with pytest.raises(ValueError, match="shifted, in 'x'"):
        sbival.from_numpyro(*COPIES["a lag"])
    assert sbival.from_numpyro(regression, Y[:-1], ZEROS[1:]).details.notes == ()
    model = sbival.from_numpyro(lambda y: regression(jnp.asarray(y)[:-1], y[1:]), Y)
    expected = dist.Normal(0.5 * np.r_[Y[0], np.ones(18)]).log_prob(1.0).sum()
    assert model.log_likelihood({"phi": 0.5}, {"y": np.ones(19)}) == pytest.approx(
        float(expected), 1e-5
    )


@pytest.mark.slow
def test_what_all_data_sets_share_may_be_read_from_a_copy():
    def model(copy, y):
        chances = sample("p", dist.Dirichlet(jnp.ones(4)))
        sample("y", dist.Multinomial(jnp.sum(copy, -1), chances, total_count_max=99), obs=y)

    counts = np.random.default_rng(0).poisson(10, (5, 4))
    data = sbival.from_numpyro(model, counts.copy(), counts).details.joint(jax.random.key(0), None)
    np.testing.assert_array_equal(data[1]["y"].sum(1), counts.sum(1))


def test_what_is_held_fixed_is_named():
    def scaled(centre, y):
        sample("y", dist.Normal(sample("mu", dist.Normal(centre))), obs=y)

    for model, name in (((scaled, Y.mean(), Y), "mu"), ((regression, Y, Y), "y")):
        (note,) = sbival.from_numpyro(*model).details.notes
        assert note.startswith("Held fixed")
        assert f"distribution of {name}." in note
    assert sbival.from_numpyro(scaled, 0.0, Y).details.notes == ()
    assert sbival.from_numpyro(regression, Y, 2 * Y + 1).details.notes == ()
