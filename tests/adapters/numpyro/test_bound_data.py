"""Data that reach a model by another way than the arguments of `from_numpyro`."""

import dataclasses
from functools import partial

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import handlers, param, sample

import sbival

X, Y = np.array([1.0, 2, 3]), np.array([0.5, -1, 2])


def reusing(x, y):
    sample("y", dist.Normal(sample("b", dist.Normal()) * x, y.std()), obs=y)


def generative(x, y):
    sample("y", dist.Normal(sample("b", dist.Normal()) * x, x.std()), obs=y)


@dataclasses.dataclass(frozen=True)
class Study:
    model: object
    data: dict

    def __call__(self):
        self.model(self.data["x"], self.data["y"])


def closure(model, y):
    return lambda x: model(x, y)


def named_partial(model):
    inner = partial(model, y=Y)
    inner.__name__ = "model"  # Keeps the two partials apart.
    return partial(inner, X)


BINDINGS = {
    "keyword": lambda model: (partial(model, y=Y), X),
    "positional": lambda model: (partial(model, X, Y),),
    "nested": lambda model: (named_partial(model),),
    "default": lambda model: (lambda x, y=Y: model(x, y), X),
    "keyword default": lambda model: (lambda x, *, y=Y: model(x, y), X),
    "under a handler": lambda model: (handlers.reparam(partial(model, y=Y), {}), X),
    "around a handler": lambda model: (partial(handlers.reparam(model, {}), X, y=Y),),
    "object": lambda model: (Study(model, {"x": X, "y": Y}),),
    "method": lambda model: (Study(model, {"x": X, "y": Y}).__call__,),
    "object as argument": lambda model: (lambda study: study(), Study(model, {"x": X, "y": Y})),
    "closure": lambda model: (closure(model, Y), X),
    "global": lambda model: (lambda: model(X, Y),),
    "conditioned too": lambda model: (handlers.condition(model, {"y": Y}), X, Y),
}


@pytest.mark.parametrize("binding", BINDINGS)
def test_reuse_is_refused_however_the_data_are_bound(binding):
    with pytest.raises(ValueError, match=r"site 'y' takes its data from .* not generative"):
        sbival.from_numpyro(*BINDINGS[binding](reusing))
    model = sbival.from_numpyro(*BINDINGS[binding](generative))
    assert model.likelihood(jax.random.key(0), {"b": 1.0})["y"].shape == (3,)
    np.testing.assert_array_equal(Y, [0.5, -1, 2])


def test_conditioned_data_that_also_set_a_prior_are_refused():
    def model():
        sample("y", dist.Normal(sample("mu", dist.Normal(Y.mean())), 1).expand([3]))

    with pytest.raises(ValueError, match=r"'mu'.*not generative"):
        sbival.from_numpyro(handlers.condition(model, {"y": Y}))
    sbival.from_numpyro(handlers.condition(model, {"y": Y.copy()}))


def test_one_array_may_be_both_the_covariate_and_the_template():
    model = sbival.from_numpyro(partial(generative, x=X, y=X))
    expected = dist.Normal(2 * X, X.std()).log_prob(Y).sum()
    assert model.log_likelihood({"b": 2.0}, {"y": Y}) == pytest.approx(expected)


def test_a_random_key_among_the_arguments_is_left_alone():
    model = sbival.from_numpyro(lambda key, y: generative(X, y), jax.random.key(0), Y)
    assert model.likelihood(jax.random.key(0), {"b": 1.0})["y"].shape == (3,)


def test_a_held_constant_does_not_hide_reuse():
    scale = np.array([2.0])

    def model(y):
        sample("y", dist.Normal(sample("b", dist.Normal()), y.std()), obs=y / scale)

    with pytest.raises(ValueError, match="not generative"):
        sbival.from_numpyro(model, Y)


@pytest.mark.parametrize("binding", ["keyword", "closure"])
def test_a_guide_bound_like_its_model_gets_the_simulated_data(binding):
    def guide(x, y):
        sample("b", dist.Normal(y.sum(), 1e-3 + 0 * param("unused", 1.0)))

    model = sbival.from_numpyro(*BINDINGS[binding](generative))
    fit = model.svi(BINDINGS[binding](guide)[0], num_steps=1)(jax.random.key(0), {"y": X})
    np.testing.assert_allclose(fit.draws["b"], 6, atol=0.01)


def test_samplers_alone_refuse_reuse_only_where_the_data_cannot_reach_it():
    def shapes(model):
        sampler = sbival.numpyro_samplers(model).nuts(num_samples=5)
        return jax.eval_shape(sampler, jax.random.key(0), {"y": X})

    assert shapes(partial(reusing, X, y=Y)).draws["b"].shape == (5,)
    with pytest.raises(ValueError, match="keep the template's values"):
        shapes(partial(reusing, X, Y))
