"""The path that accelerators take, on a CPU that is given room for it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sbival
from benchmarks.measuring import compilations
from sbival.diagnostics.candidates import blocks
from tests.helpers import SD, sampler, simulator

MIXED = sbival.Simulator(
    lambda key: {"count": jax.random.poisson(key, 3.0), "w": jax.random.normal(key, (3, 3))},
    lambda key, params: jax.random.normal(key),
)
CLIPPED = sbival.Simulator(lambda key: jax.random.normal(key).clip(max=1), MIXED.likelihood)


def from_prior(model):
    return lambda key, y: jax.vmap(model.prior)(jax.random.split(key, 99))


def failing_at_times(key, y):
    return sampler(spread=0.7)(key, y) + jnp.where(y[0] > 3, jnp.nan, 0)


def weighted(key, y):
    z = jax.random.normal(key, (99, 2))
    return sbival.Fit(y / 2 + 1.2 * SD * z, log_weights=-0.22 * (z**2).sum(1))


def stored():
    theta, noise = np.random.default_rng(0).standard_normal((2, 300, 2), np.float32)
    return sbival.from_simulations(theta, theta + noise)


CASES = {
    "plain": (simulator(), sampler(), {}, True),
    "failed and rejected": (simulator(), failing_at_times, {"reject": lambda y: y[1] > 2}, True),
    "in parts": (simulator(), sampler(), {"stop_early": True, "batch_size": 16}, True),
    "whole numbers and matrices": (MIXED, from_prior(MIXED), {}, True),
    "stored, and so shuffled": (stored(), sampler(), {}, True),
    "piled at an edge": (CLIPPED, from_prior(CLIPPED), {}, False),
    "rounded": (simulator(), lambda key, y: sampler()(key, y).astype(jnp.float16), {}, False),
    "resampled": (simulator(), weighted, {}, False),
    "transformed": (simulator(), sampler(), {"transform": lambda theta: -theta}, False),
}


@pytest.fixture
def on_device(monkeypatch):
    """Returns a function that gives the CPU room, and a list of the blocks made on the host."""
    on_host, make_block = [], blocks.make_block

    def give_room(size=2**30):
        monkeypatch.setattr("sbival.core.resident.room_on", lambda device: size)
        monkeypatch.setattr(blocks, "make_block", lambda *a: on_host.append(1) or make_block(*a))
        return on_host

    return give_room


def assert_same_reports(first, second):
    np.testing.assert_equal(dict(first.ranks), dict(second.ranks))
    assert (first.p_value, str(first)) == (second.p_value, str(second))


@pytest.mark.parametrize("name", [pytest.param(name, marks=pytest.mark.slow) for name in CASES])
def test_the_report_is_the_same_and_only_the_first_block_needs_the_host(name, on_device):
    model, fit, options, stays = CASES[name]
    expected = sbival.validate(model, fit, num_simulations=300, **options)
    on_host = on_device()
    assert_same_reports(sbival.validate(model, fit, num_simulations=300, **options), expected)
    # One block is the placeholder's, which compiles the kernels.
    assert (len(on_host) == 2) == stays


@pytest.mark.slow
def test_float64_stays_whole(on_device):
    with jax.enable_x64(True):
        expected = sbival.validate(simulator(), sampler(num_draws=200), num_simulations=128)
        on_host = on_device()
        report = sbival.validate(simulator(), sampler(num_draws=200), num_simulations=128)
    assert_same_reports(report, expected)
    assert len(on_host) == 2


@pytest.mark.slow
def test_what_does_not_fit_goes_through_the_host_and_no_kernel_compiles_again(on_device):
    def validate():
        # A number of draws of its own, so that the count does not depend on earlier tests.
        fit = sampler(num_draws=83)
        return sbival.validate(simulator(), fit, num_simulations=320, batch_size=64)

    expected, on_host = validate(), on_device(128 * 83 * 2 * 4)
    with compilations() as compiled:
        assert_same_reports(validate(), expected)
    assert 2 < len(on_host) < 8
    assert len(compiled) <= 5  # The slots, and storing, gathering and pooling.
