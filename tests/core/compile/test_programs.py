"""No cache takes two functions for the same when a value that they close over differs."""

import functools
import gc
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import sbival
from sbival.core.compile.programs import Program
from tests import helpers
from tests.helpers import SD, firmly, simulator


def centred_on(centre):
    return lambda key, y: centre(y) + SD * jax.random.normal(key, (99, 2))


def network(weight, size=1000):
    weights = jnp.full(size, weight)
    return centred_on(lambda y: y * weights.mean())


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit], ids=["plain", "jitted"])
@pytest.mark.parametrize("size", [3, 1000])
def test_other_weights_get_their_own_verdict_and_compile_nothing(wrap, size):
    right, wrong = wrap(network(0.5, size)), wrap(network(5.0, size))
    assert firmly.validate(simulator(), right).passed
    with helpers.compilations() as seen:
        assert firmly.validate(simulator(), wrong).verdict == "fail"
    assert not seen


def test_compare_tells_networks_apart():
    reports = firmly.compare(simulator(), {"right": network(0.5), "wrong": network(5.0)})
    assert [report.verdict for report in reports.values()] == ["pass", "fail"]


def users_of(held):
    """Each returns x * held["w"][700], and is one function object for all values of w."""

    def plain(x):
        return (x * held["w"])[700]

    def body(x, _):
        return plain(x), None

    jitted, with_rule = jax.jit(plain), jax.custom_jvp(plain)
    with_rule.defjvp(lambda x, dx: (plain(*x), *dx))
    return {
        "plain": plain,
        "jit": jitted,
        "jit in jit": jax.jit(lambda x: jitted(x)),
        "scan": lambda x: jax.lax.scan(body, x, length=1)[0],
        "jit in scan": lambda x: jax.lax.map(jitted, x[None])[0],
        "cond": lambda x: jax.lax.cond(x > 0, jitted, jnp.sin, x),
        "while": lambda x: jax.lax.while_loop(lambda a: a == 1, plain, x),
        "custom_jvp": with_rule,
        "remat": jax.checkpoint(plain),
        "scalar": lambda x: x * float(np.asarray(held["w"])[700]),
        "callback": lambda x: jax.pure_callback(lambda x: np.float32(plain(x)), x, x),
    }


@pytest.mark.parametrize("use", users_of({}))
@pytest.mark.parametrize("change", ["new JAX array", "float32 in place", "float64 in place"])
def test_one_changed_number_is_seen_wherever_it_is_used(use, change):
    held = {"w": np.full(1000, 2, np.float64 if "64" in change else np.float32)}
    if "JAX" in change:
        held["w"] = jnp.asarray(held["w"])
    function, one = users_of(held)[use], np.float32(1)
    digest = Program(function, one).digest
    assert Program(function, one)(one) == 2
    assert Program(function, one).digest == digest
    if "JAX" in change:
        held["w"] = held["w"].at[700].set(3)
    else:
        held["w"][700] = 3
    second = Program(function, one)
    assert second(one) == 3
    assert second.digest != digest or second.digest is None
    assert (second.digest is None) == (use == "callback")


def test_a_change_in_place_that_jax_will_not_see_is_refused():
    weights = np.full(1000, 0.5)
    fit = centred_on(lambda y: (y[0] * weights)[:2])
    trace = jax.make_jaxpr(fit)(jax.random.key(0), np.ones(2))
    weights[:] = 5
    with pytest.raises(RuntimeError, match="weights has changed in place"):
        sbival.validate(simulator(), fit)
    del trace
    assert sbival.simulate(simulator(), fit).draws.std() > 5


def test_a_closed_over_key_or_reference_is_not_stale():
    for seed in (0, 1):
        key, reference = jax.random.key(seed), jax.new_ref(jnp.full(1000, float(seed)))
        drawn = Program(lambda x, key=key: x + jax.random.bits(key), np.uint32(0))(np.uint32(0))
        assert drawn == jax.random.bits(key)
        assert Program(lambda x, ref=reference: x * ref[5], np.float32(1))(np.float32(1)) == seed


def test_other_covariates_are_simulated():
    def regression(x, y=None):
        numpyro.sample("y", dist.Normal(numpyro.sample("b", dist.Normal()) * x, 1e-3), obs=y)

    for scale in (1.0, 5.0):
        model = sbival.from_numpyro(regression, np.full(500, scale), y=np.zeros(500))
        run = sbival.simulate(model, lambda key, data: {"b": data["y"][:3]}, num_simulations=5)
        np.testing.assert_allclose(run.data["y"][:, 0], scale * run.truth["b"], atol=0.01)


def test_quantities_and_metrics_use_their_present_values():
    draws, truth, _ = helpers.arrays(0, total=40)
    weights, references = np.zeros((400, 2)), np.zeros_like(truth)

    def quantity(theta, _):
        return (weights @ theta).sum()

    def metric(a, b):
        return jnp.abs(weights @ (a - b)).sum()

    for axis in (0, 1):
        weights[:] = np.eye(2)[axis]
        ranks = sbival.check(draws, truth, quantities={"q": quantity}).ranks
        np.testing.assert_array_equal(ranks["q"], ranks[f"theta[{axis}]"])
        alone = sbival.tarp_coverage(draws[..., axis], truth[:, axis], references[:, 0])
        found = sbival.tarp_coverage(draws, truth, references, metric=metric)
        np.testing.assert_allclose(found["rank_coverage"], alone["rank_coverage"])


MODULE = """
import jax, numpy as np, trained_weights

weights = np.full(1000, 0.5)

def traced(key, y):
    return y * weights.mean() + 0.5**0.5 * jax.random.normal(key, (99, 2))

def in_numpy(seed, y):
    return np.random.default_rng(seed).normal(y * weights.mean(), 0.5**0.5, (99, 2))

def through_a_module(key, y):
    return traced(key, y) + trained_weights.shift
"""


@pytest.mark.slow
@pytest.mark.both_jax
def test_a_worker_sees_the_present_globals_of_an_imported_function(tmp_path, monkeypatch):
    (tmp_path / "trained_network.py").write_text(MODULE)
    (tmp_path / "trained_weights.py").write_text("shift = 0.0")
    monkeypatch.syspath_prepend(tmp_path)
    module = __import__("trained_network")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        validate = functools.partial(
            firmly.validate, simulator(), num_simulations=200, executor=pool
        )
        for weight, verdict in ((0.5, "pass"), (5, "fail")):
            module.weights[:] = weight
            assert validate(module.traced).verdict == verdict
            assert validate(sbival.external(module.in_numpy)).verdict == verdict
        sys.modules["trained_weights"].shift = 1.0
        with pytest.raises(RuntimeError, match="A worker traced another"):
            validate(module.through_a_module)


@pytest.mark.slow
@pytest.mark.both_jax
def test_many_runs_with_new_weights_keep_no_more_objects_and_compile_nothing():
    def objects_after(calls):
        for call in range(calls):
            weights = np.full(1000, 0.5 + 1e-6 * call, np.float32)

            def fit(key, y, weights=weights):
                return y * jnp.mean(weights) + helpers.SD * jax.random.normal(key, (99, 2))

            sbival.validate(helpers.simulator(), fit, num_simulations=32)
        gc.collect()
        return len(gc.get_objects())

    settled = objects_after(128)
    with helpers.compilations() as compiled:
        assert objects_after(128) < settled + 128 * 500  # A kept trace adds about 2,000.
    assert not compiled


@pytest.mark.parametrize("first", [False, True])
def test_a_numpy_constant_may_be_traced_in_both_precisions(first):
    """JAX would reuse the first trace's copy, whose dtype is then wrong."""
    constant, programs = np.array([1 + 2**-30, 2]), []
    for x64 in (first, not first):
        with jax.enable_x64(x64):
            ones = np.ones(2, float if x64 else np.float32)
            programs.append(Program(lambda x: constant - x, ones))
            np.testing.assert_array_equal(programs[-1](ones), constant.astype(ones.dtype) - ones)
