import collections
import json
import os
import subprocess
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sbival
from sbival.simulation.fitting import schedule
from tests import helpers
from tests.helpers import assert_same, firmly, sampler, simulator


def test_simulations_depend_on_the_seed_and_the_index_alone():
    runs = [
        sbival.simulate(simulator(), sampler(), num_simulations=65, batch_size=w)
        for w in (1, 8, 65)
    ]
    shorter = sbival.simulate(simulator(), sampler(1), num_simulations=9, seed=jax.random.key(0))
    for run in runs:
        assert run.draws.shape == (65, 99, 2)
        assert_same((run.truth, run.data), (runs[0].truth, runs[0].data))
        np.testing.assert_allclose(run.draws, runs[0].draws, atol=1e-6)
    assert_same(shorter.data, runs[0].data[:9])
    assert len(np.unique(runs[0].truth)) == 130
    for seed in (1, 2**32):
        other = sbival.simulate(simulator(), sampler(), num_simulations=65, seed=seed)
        assert not np.isin(other.truth, runs[0].truth).any()


@pytest.mark.parametrize("num_draws", [2, 3])
def test_each_fit_sees_its_own_data(num_draws):
    signs = sbival.Simulator(
        lambda key: jax.random.rademacher(key, ()), lambda _, sign: 10.0 * sign
    )
    run = sbival.simulate(
        signs, lambda key, y: y + 0.01 * jax.random.normal(key, (num_draws,)), num_simulations=200
    )
    assert set(run.data) == {-10, 10}
    assert np.abs(run.draws - run.data[:, None]).max() < 0.1


def test_the_sampler_is_traced_once_and_a_repeat_compiles_nothing():
    traces = []

    def counted(key, y):
        traces.append(y.shape)
        return sampler(num_draws=17)(key, y)

    with helpers.compilations() as first:
        sbival.simulate(simulator(6), counted, num_simulations=200, batch_size=64)
    # The simulator, the sampler, and the log-likelihood at the first truths.
    assert (traces, len(first)) == ([(6,)], 3)
    with helpers.compilations() as later:
        sbival.simulate(simulator(6), counted, num_simulations=333, batch_size=64, seed=5)
    assert not later


def test_a_changed_global_is_not_served_from_a_stale_compilation():
    shift = np.zeros((99, 2), np.float32)

    def shifted(key, y):
        return sampler()(key, y) + shift

    assert firmly.validate(simulator(), shifted).passed
    shift = shift + 1
    assert not firmly.validate(simulator(), shifted).passed


def test_pytrees_and_info():
    Params = collections.namedtuple("Params", "slope offset")
    model = sbival.Simulator(
        lambda key: Params(jax.random.normal(key), {"a": jnp.ones(2)}),
        lambda key, params: (params.slope + jax.random.normal(key), {"n": 3}),
    )

    def fit(key, data):
        draws = Params(sampler()(key, data[0]), {"a": jnp.ones((99, 2))})
        return sbival.Fit(draws, {"divergences": (data[0] > 1) * 2, "more": {"n": data[1]["n"]}})

    report = firmly.validate(model, fit, num_simulations=100)
    assert report.passed
    assert report.run.draws.offset["a"].shape == (100, 99, 2)
    assert (report.run.info["more.n"] == 3).all()
    assert report.fit_summary["divergences"] == 2 * (report.run.data[0] > 1).sum() > 0


def test_a_fit_with_nan_is_recorded_and_the_run_goes_on():
    report = firmly.validate(simulator(), lambda key, y: sampler()(key, y) + 0 * jnp.log(2 - y[0]))
    np.testing.assert_array_equal(report.failed, np.flatnonzero(report.run.data[:, 0] > 2))
    assert report.verdict == "inconclusive"
    assert {failure.stage for failure in report.failures.values()} == {"sampler"}


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ({"a": (9,)}, "lacks 'b'"),
        ({"a": (9,), "b": (9, 3), "c": (9,)}, "unknown 'c'"),
        ({"a": (9,), "b": (3, 9)}, r"\(3, 9\) for 'b'.*\[S, 3\]"),
        ({"a": (), "b": (3,)}, "for 'a'"),
        ({"a": (2, 9), "b": (2, 9, 3)}, "chains"),
        ({"a": (8,), "b": (9, 3)}, "different numbers of draws"),
    ],
)
def test_a_mismatched_sampler_is_refused_before_any_compilation(output, message):
    model = sbival.Simulator(
        lambda _: {"a": 0.0, "b": np.zeros(3)}, lambda key, _: jax.random.normal(key)
    )
    with helpers.compilations() as seen, pytest.raises(ValueError, match=message):
        sbival.simulate(model, lambda *_: {name: np.zeros(shape) for name, shape in output.items()})
    assert not seen


def test_a_broken_quantity_is_refused_before_any_compilation():
    with helpers.compilations() as seen, pytest.raises(AttributeError, match="quantity 'q'"):
        sbival.validate(simulator(9), sampler(), quantities={"q": lambda params, _: params.mu})
    assert not seen


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_simulations": 0}, "at least 1"),
        ({"num_simulations": 1e3}, "whole number"),
        ({"batch_size": -1}, "batch_size"),
        ({"executor": "dask"}, "get_executor"),
        ({"reject": lambda y: y > 0}, "one bool"),
        ({"learn": True, "keep_draws": False}, "learn=True"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sbival.validate(simulator(), sampler(), **options)


def test_absurd_data_are_blamed_on_the_prior_and_a_rule_rejects_them():
    def likelihood(key, theta):
        y = theta + jax.random.normal(key, (2,))
        return jnp.where(y[0] > 3, jnp.nan, jnp.where(y[0] < -3, 1e20, y))

    model = sbival.Simulator(simulator().prior, likelihood)
    with pytest.warns(UserWarning, match="NaN or infinity in data"):
        report = firmly.validate(model, sampler())
    kinds = {(failure.kind, failure.depends_on_data_alone) for failure in report.failures.values()}
    assert kinds == {("not_finite", False), ("absurd_data", True)}
    assert report.verdict == "inconclusive"
    assert "the prior's doing, not the sampler's" in str(report)
    ruled = firmly.validate(model, sampler(), reject=lambda y: ~(jnp.abs(y) < 100).all())
    assert ruled.passed
    np.testing.assert_array_equal(ruled.run.rejected, report.failed)
    assert len(ruled.ranks["tarp"]) == 1000 - len(report.failed)
    assert f"{len(report.failed)} of the simulations were rejected" in str(ruled)


def test_rejecting_everything_is_inconclusive():
    assert sbival.validate(simulator(), sampler(), reject=lambda _: True).verdict == "inconclusive"


def test_float64_reaches_every_thread():
    with jax.enable_x64(True):
        report = firmly.validate(simulator(), sampler(), num_simulations=50, batch_size=1)
    assert report.run.draws.dtype == np.float64
    assert report.passed


def test_the_width_follows_the_sampler():
    def rejection_loop(key, y):
        def draw(key):
            return jax.lax.while_loop(lambda x: x < 0.5, lambda x: x + 0.1, jax.random.uniform(key))

        return y + jax.lax.map(draw, jax.random.split(key, 5))[:, None]

    def large(key, y):
        return y + jax.random.normal(key, (5, 2, 500_000)).sum(-1)

    widths = [
        sbival.simulate(simulator(), each, num_simulations=1).settings["batch_size"]
        for each in (rejection_loop, large, sampler())
    ]
    assert 1 == widths[0] < widths[1] < widths[2]


def test_the_width_on_an_accelerator_follows_its_memory():
    jaxpr = jax.make_jaxpr(lambda x: jnp.outer(x, x).sum())(np.zeros(1000)).jaxpr

    def width(gigabytes, total=10_000):
        stats = {"bytes_limit": gigabytes * 2**30}
        device = types.SimpleNamespace(platform="gpu", memory_stats=lambda: stats)
        return schedule.automatic_width(jaxpr, device, total, lambda: jaxpr)

    assert width(8) == 8 * width(1)
    assert 1 < width(1) * 4e6 < 2**30
    assert width(80, total=100) == 128


@pytest.mark.parametrize("error", [ValueError("RESOURCE_EXHAUSTED: 8 GiB"), MemoryError()])
def test_the_width_shrinks_when_memory_runs_out_only_as_results_are_fetched(error, monkeypatch):
    def fetch(results, fetch=jax.device_get):
        if any(x.ndim == 3 and len(x) > 16 for x in jax.tree.leaves(results)):
            raise error
        return fetch(results)

    monkeypatch.setattr(jax, "device_get", fetch)
    run = sbival.simulate(simulator(), sampler(), num_simulations=100, batch_size=64)
    assert "fell from 64 to 16" in run.notes[-1]
    assert not run.failures


def test_the_width_shrinks_when_memory_runs_out():
    def limited(y):
        if len(y) > 16:
            raise RuntimeError("RESOURCE_EXHAUSTED: Out of memory")
        return y

    def hungry(key, y):
        return sampler()(key, jax.pure_callback(limited, y, y, vmap_method="expand_dims"))

    run = sbival.simulate(simulator(), hungry, num_simulations=100, batch_size=64)
    assert "fell from 64 to 16" in run.notes[-1]
    np.testing.assert_allclose(
        run.draws, sbival.simulate(simulator(), sampler(), num_simulations=100).draws, atol=1e-6
    )


ON_FOUR_DEVICES = """
import json, sbival
from tests.helpers import sampler, simulator
report = sbival.validate(simulator(), sampler(), num_simulations=70, batch_size=8)
print(json.dumps([report.run.settings["devices"], report.ranks["theta[0]"].tolist()]))
"""


@pytest.mark.slow
@pytest.mark.both_jax
def test_batches_are_spread_over_all_devices(request):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", ON_FOUR_DEVICES]
    output = subprocess.check_output(command, env=environment, cwd=request.config.rootpath)
    local = sbival.validate(simulator(), sampler(), num_simulations=70)
    assert json.loads(output) == [4, local.ranks["theta[0]"].tolist()]


def test_a_run_that_cannot_fit_is_refused_at_once():
    with helpers.compilations() as seen, pytest.raises(MemoryError, match=r"GB.*keep_draws=False"):
        sbival.validate(simulator(10), sampler(num_draws=100_000), num_simulations=1_000_000)
    assert not seen


def test_the_progress_bar_shows_only_when_asked(capsys):
    sbival.simulate(simulator(), sampler(), num_simulations=600)
    assert capsys.readouterr() == ("", "")
    run = sbival.simulate(
        simulator(),
        lambda key, y: jnp.sqrt(sampler()(key, y) + 4),
        num_simulations=600,
        progress=True,
    )
    shown = capsys.readouterr().err
    assert all(part in shown for part in ("600/600", "fits/s", f"{len(run.failed)} failed"))
