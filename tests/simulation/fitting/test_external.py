import emcee
import jax
import numpy as np
import pytest
from scipy import stats

import sbival
from sbival.core.types import Failure
from tests import helpers
from tests.helpers import SD, assert_same, firmly, sampler, simulator


@sbival.external
def numpy_prior(seed):
    return np.random.RandomState(seed).normal(size=2)


@sbival.external
def scipy_likelihood(seed, theta):
    return stats.norm.rvs(theta, random_state=seed)


@sbival.external
def numpy_sampler(seed, y):
    return np.random.default_rng(seed).normal(y / 2, SD, (99, 2))


@pytest.mark.parametrize("prior", [numpy_prior, simulator().prior])
@pytest.mark.parametrize("likelihood", [scipy_likelihood, simulator().likelihood])
@pytest.mark.parametrize("fit", [numpy_sampler, sampler()])
def test_any_mixture_with_jax_is_right_and_reproducible(prior, likelihood, fit):
    model = sbival.Simulator(prior, likelihood)
    report = firmly.validate(model, fit, num_simulations=400)
    assert report.passed
    assert_same(sbival.simulate(model, fit, num_simulations=7).draws, report.run.draws[:7])


def test_every_call_has_its_own_seed_and_its_own_arrays():
    seeds = []

    def record(seed, array=None):
        seeds.append(seed)
        if array is not None:
            array += 1
        return np.zeros(2)

    model = sbival.Simulator(sbival.external(record), sbival.external(record))
    run = sbival.simulate(model, sbival.external(lambda *a: record(*a)[None]), num_simulations=500)
    assert len(set(seeds)) == len(seeds) == 1500
    assert all(type(seed) is int and 0 <= seed < 2**31 for seed in seeds)
    assert not run.truth.any()
    assert not run.data.any()


@pytest.mark.slow
def test_emcee_as_a_markov_chain():
    @sbival.external
    def run(seed, y, thinning):
        random = np.random.RandomState(seed)
        ensemble = emcee.EnsembleSampler(8, 2, lambda x: -((x - y / 2) ** 2).sum(1), vectorize=True)
        start = emcee.State(random.normal(y / 2, SD, (8, 2)), random_state=random.get_state())
        ensemble.run_mcmc(start, 8, thin_by=thinning)
        return ensemble.get_chain().swapaxes(0, 1).reshape(-1, 2)

    chain = sbival.MarkovChain(run, num_chains=8, max_thinning=20)
    report = firmly.validate(simulator(), chain, num_simulations=40)
    assert report.passed
    helpers.assert_normal(report.run.draws, report.run.data / 2, SD, atol=0.1)
    assert report.run.settings["sampler"]["thinning"] > 5


@sbival.external
def fragile(seed, y):
    if y[0] > 2:
        raise FloatingPointError("too large")
    return numpy_sampler(seed, y)


def test_an_exception_is_recorded_and_can_be_replayed():
    run = sbival.simulate(simulator(), fragile, num_simulations=100, seed=3)
    np.testing.assert_array_equal(run.failed, np.flatnonzero(run.data[:, 0] > 2))
    message = run.failures[run.failed[0]].message
    assert "in fragile" in message
    assert "FloatingPointError: too large" in message
    assert np.isnan(run.draws[run.failed]).all()
    with pytest.raises(FloatingPointError):
        sbival.replay(simulator(), fragile, run.failed[0], seed=3)
    good = np.setdiff1d(np.arange(100), run.failed)[-1]
    truth, data, fit = sbival.replay(simulator(), fragile, good, seed=3)
    assert_same((truth, data, fit.draws), (run.truth[good], run.data[good], run.draws[good]))


def test_a_jax_fit_replays_outside_jit():
    run = sbival.simulate(simulator(), sampler(), num_simulations=40)
    np.testing.assert_allclose(
        sbival.replay(simulator(), sampler(), 37).fit.draws, run.draws[37], atol=1e-6
    )


def test_an_exception_in_the_simulator_is_its_own():
    model = sbival.Simulator(numpy_prior, sbival.external(lambda s, t: fragile(s, t)[0]))
    report = sbival.validate(model, sampler(), num_simulations=300)
    assert {failure.stage for failure in report.failures.values()} == {"simulator"}
    assert np.isnan(report.run.truth[report.failed]).all()


def test_the_run_stops_at_once_if_the_first_fits_all_fail():
    calls = []

    @sbival.external
    def broken(seed, y):
        calls.append(seed)
        raise KeyError("no such file")

    with pytest.raises(RuntimeError, match=r"all failed(.|\n)*no such file"):
        sbival.simulate(simulator(), broken)
    assert len(calls) == 8
    with pytest.raises(RuntimeError, match=r"all raised(.|\n)*no such file"):
        sbival.simulate(sbival.Simulator(numpy_prior, broken), sampler())


def test_a_batched_sampler_loses_only_the_data_set_that_raises():
    sizes = []

    def batched(seed, y):
        sizes.append(len(y))
        if (y[:, 0] > 3.5).any():
            raise ValueError("too large")
        return np.random.default_rng(seed).normal(y[:, None] / 2, SD, (len(y), 99, 2))

    report = firmly.validate(
        simulator(),
        sbival.external(batched, batched=True),
        num_simulations=430,
        batch_size=50,
        max_failed=0.05,
    )
    assert report.passed
    assert set(sizes) == {50, 30, 1}
    np.testing.assert_array_equal(report.failed, np.flatnonzero(report.run.data[:, 0] > 3.5))
    swapped = sbival.external(lambda *a: batched(*a).swapaxes(0, 1), batched=True)
    with pytest.raises(ValueError, match=r"\[B, S, \.\.\.\]"):
        sbival.simulate(simulator(), swapped)


def test_varying_shapes_are_refused():
    with pytest.raises(ValueError, match="only in their number of draws"):
        fit = sbival.external(lambda s, y: sbival.Fit(np.zeros((9, 2)), {"a": np.zeros(1 + s % 5)}))
        sbival.simulate(simulator(), fit)
    ragged = sbival.Simulator(numpy_prior, sbival.external(lambda s, t: np.zeros(1 + s % 5)))
    with pytest.raises(ValueError, match="Shapes must not vary"):
        sbival.simulate(ragged, lambda *_: np.zeros((9, 2)))


@pytest.mark.parametrize(
    ("model", "fit"),
    [
        (simulator(), numpy_sampler.function),
        (simulator(), lambda key, y: np.asarray(y)[None]),
        (simulator(), lambda key, y: y[None] if y[0] > 0 else -y[None]),
        (sbival.Simulator(numpy_prior.function, scipy_likelihood), sampler()),
        (sbival.Simulator(jax.random.normal, scipy_likelihood.function), sampler()),
    ],
)
def test_a_tracing_error_points_to_the_wrapper(model, fit):
    with pytest.raises(TypeError, match=r"sbival\.external"):
        sbival.simulate(model, fit)


@pytest.mark.parametrize("stop_early", [False, True])
def test_ctrl_c_keeps_the_finished_fits(stop_early):
    calls = []

    @sbival.external
    def interrupted(seed, y):
        calls.append(seed)
        if len(calls) == 150:
            raise KeyboardInterrupt
        return numpy_sampler(seed, y)

    with pytest.raises(sbival.Interrupted) as caught:
        sbival.validate(simulator(), interrupted, stop_early=stop_early)
    run = caught.value.run
    assert run.num_simulations == 149
    whole = sbival.simulate(simulator(), numpy_sampler, num_simulations=149)
    helpers.assert_same(run.draws, whole.draws)


@pytest.mark.parametrize("nothing", [None, sbival.Fit(None)])
def test_a_sampler_that_returns_none_once_fails_that_simulation(nothing):
    model = sbival.Simulator(numpy_prior, scipy_likelihood)
    value = sbival.replay(model, numpy_sampler, 5).data
    fit = sbival.external(lambda seed, y: nothing if (y == value).all() else numpy_sampler(seed, y))
    run = sbival.simulate(model, fit, num_simulations=8)
    assert run.failures == {5: Failure("sampler", "it returned None in place of draws", "raised")}


@pytest.mark.parametrize("option", ["quantities", "transform", "embedding", "log_likelihood"])
def test_an_error_after_the_fits_carries_them(option):
    @sbival.external
    def broken(*_):
        raise ZeroDivisionError("a slip")

    options = {option: {"q": broken} if option == "quantities" else broken}
    model = sbival.Simulator(
        numpy_prior, scipy_likelihood, log_likelihood=options.pop("log_likelihood", None)
    )
    with pytest.raises(ZeroDivisionError, match="No finished fit is lost") as caught:
        sbival.validate(model, numpy_sampler, num_simulations=9, **options)
    whole = sbival.simulate(model, numpy_sampler, num_simulations=9)
    assert_same(caught.value.run.draws, whole.draws)


@pytest.mark.parametrize("call", [sbival.simulate, sbival.validate])
def test_an_error_among_the_fits_carries_the_earlier_ones(call):
    model, shapes = sbival.Simulator(numpy_prior, scipy_likelihood), iter([(9, 2)] * 5 + [(9, 3)])
    with pytest.raises(ValueError, match="returned shape") as caught:
        call(model, sbival.external(lambda *_: np.ones(next(shapes))))
    assert_same(caught.value.run.draws, np.ones((5, 9, 2)))
