"""`recalibrate`, judged on new data whose posterior is known."""

import functools
import pathlib

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer.autoguide import AutoNormal
from scipy import stats

import sbival
from tests import helpers
from tests.api.test_from_simulations import network, pairs
from tests.helpers import NO_CHANCE, SD

SAMPLE = pathlib.Path(__file__).parents[1] / "io" / "samples" / "correction-v1.npz"
PINNED = [0.830517, -0.286915]
"""The mean that the stored correction gave when it was saved."""
firmly = functools.partial(sbival.recalibrate, level=NO_CHANCE)


def run_of(draws, truth, y):
    return sbival.Run(truth=truth, data=y, draws=draws)


def wrong(draws, y):
    """Biased by a curve of the data, and too narrow where the data are low."""
    return y / 2 + 0.5 * np.sin(y) + (draws - y / 2) * 0.7 * np.exp(0.2 * y[..., ::-1])


@functools.cache
def fitted():
    draws, truth, y = helpers.arrays(0, 1000)
    return firmly(run_of(wrong(draws, y[:, None]), truth, y))


def test_it_takes_a_varying_bias_and_width_out_of_the_draws_for_new_data():
    assert (fitted().before.verdict, fitted().after.verdict) == ("fail", "pass")
    assert "lowers the energy score" in str(fitted())
    for y in np.array([[1.5, -1], [-1, 1.5], [0, 0]]):
        draws = fitted()(wrong(np.random.default_rng(1).normal(y / 2, SD, (4000, 2)), y), y)
        np.testing.assert_allclose(draws.mean(0), y / 2, atol=0.25 * SD)
        np.testing.assert_allclose(draws.std(0), SD, rtol=0.2)


def test_a_right_posterior_is_left_exactly_as_it_is():
    draws, truth, y = helpers.arrays(0, 500)
    correction, sampler = firmly(run_of(draws, truth, y)), helpers.sampler()
    helpers.assert_same(correction(draws[0], y[0]), draws[0])
    assert correction.sampler(sampler) is sampler and not correction.changes_draws
    assert "No fault was found" in str(correction)


def test_lost_correlations_and_tails_come_back():
    random = np.random.default_rng(0)
    truth = random.standard_t(5, (3000, 2)) @ np.array([[1, 0.9], [0, 0.19**0.5]])
    correction = firmly(run_of(random.normal(0, 0.5, (3000, 99, 2)), truth, None))
    draws = correction(random.normal(0, 0.5, (20_000, 2)))
    assert np.corrcoef(draws.T)[0, 1] == pytest.approx(0.9, abs=0.04)
    levels = [0.05, 0.16, 0.84, 0.95]
    np.testing.assert_allclose(stats.t(5).cdf(np.quantile(draws[:, 0], levels)), levels, atol=0.03)


def test_supports_discrete_parameters_and_constraints_stay_whole():
    random = np.random.default_rng(0)

    def prior(*shape):
        corner = np.sort(random.random((*shape, 2)))
        return {
            "share": random.random(shape),
            "rate": random.gamma(2, size=shape),
            "count": random.poisson(3, shape),
            "simplex": random.dirichlet(np.ones(3), shape),
            "low": corner[..., 0],
            "high": corner[..., 1],
        }

    def narrowed(p):
        return (
            p
            | {"share": 0.1 + 0.4 * p["share"], "rate": p["rate"] / 3}
            | {name: 0.4 + p[name] / 4 for name in ("low", "high")}
        )

    correction = firmly(run_of(narrowed(prior(600, 40)), prior(600), None))
    given = narrowed(prior(3000))
    given["share"][0] = -0.2  # It has leaked.
    draws = correction(given)
    assert 0 < draws["share"].min() < 0.1 and 0.9 < draws["share"].max() < 1
    assert draws["rate"].min() > 0 and draws["rate"].mean() == pytest.approx(2, rel=0.2)
    assert (draws["low"] < draws["high"]).all() and draws["low"].std() > 2 * given["low"].std()
    helpers.assert_same([draws["count"], draws["simplex"]], [given["count"], given["simplex"]])
    assert "count, simplex[0]" in str(correction)


def test_it_says_when_it_could_not_help():
    counts = np.random.default_rng(0).poisson(3, (300, 21))
    correction = firmly(run_of(counts[:, 1:] + 2, counts[:, 0], None))
    assert "could not help" in str(correction) and correction.after.verdict == "fail"


@pytest.mark.parametrize("kind", ["traced", "external", "network"])
def test_a_corrected_sampler_passes_on_new_simulations(kind):
    def in_numpy(seed, y):
        return np.random.default_rng(seed).normal(y / 2, SD / 2, (99, 2))

    samplers = {
        "traced": helpers.sampler(spread=0.5),
        "external": sbival.external(in_numpy),
        "network": network(0.5),
    }
    model = sbival.from_simulations(*pairs()) if kind == "network" else helpers.simulator()
    correction = firmly(sbival.simulate(helpers.simulator(), samplers[kind]))
    sampler = correction.sampler(samplers[kind])
    sbival.validate(model, sampler, seed=1, tolerance=0.5).assert_passed()


@pytest.mark.slow
def test_deterministic_sites_follow_the_corrected_parameters():
    def model(y):
        mu = numpyro.sample("mu", dist.Normal(0, 1).expand([2]).to_event(1))
        numpyro.deterministic("product", mu.prod())
        numpyro.sample("y", dist.Normal(mu.sum(), 0.3), obs=y)

    simulator = sbival.from_numpyro(model, 0.0)
    correction = firmly(sbival.simulate(simulator, svi := simulator.svi(AutoNormal)))
    run = sbival.simulate(simulator, correction.sampler(svi), seed=1, num_simulations=300)
    np.testing.assert_allclose(run.draws["product"], run.draws["mu"].prod(2), atol=1e-5)
    assert sbival.check(run).quantities["mu[0]"].spread == pytest.approx(1, abs=0.2)


def test_a_saved_correction_does_the_same_and_the_first_format_still_opens(tmp_path):
    fitted().save(path := tmp_path / "correction")
    draws, y = np.linspace([-1, 1], [1, -2], 30), np.array([1.0, -1.0])
    loaded = sbival.load_correction(path)
    helpers.assert_same(loaded(draws, y), fitted()(draws, y))
    assert loaded.after is None and "lowers the energy score" in str(loaded)
    np.testing.assert_allclose(sbival.load_correction(SAMPLE)(draws, y).mean(0), PINNED, rtol=1e-5)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match="damaged"):
        sbival.load_correction(path)
    with pytest.raises(ValueError, match="not an sbival correction"):
        sbival.load_correction(SAMPLE.with_name("run-v2.npz"))


def test_bad_input():
    draws, truth, y = helpers.arrays(0, 200)
    weighted = sbival.Fit(draws[0], log_weights=np.zeros(99))
    for error, words, call in [
        (TypeError, "must be a Run", lambda: firmly(draws)),
        (ValueError, "needs 100", lambda: firmly(run_of(draws[:50], truth[:50], y[:50]))),
        (ValueError, "do not vary", lambda: firmly(run_of(draws, 0 * truth + 3, y))),
        (ValueError, "no density", lambda: firmly(fitted().before, tolerance={"coverage": 0.1})),
        (TypeError, "depends on the data", lambda: fitted()(draws[0])),
        (ValueError, "one data set", lambda: fitted()(draws, y)),
        (ValueError, "at least 16", lambda: fitted()(draws[0, :5], y[0])),
        (ValueError, "NaN", lambda: fitted()(draws[0], y[0] * np.nan)),
        (ValueError, "Resample", lambda: fitted()(weighted, y[0])),
        (
            ValueError,
            "Resample",
            lambda: fitted().sampler(lambda *_: weighted)(jax.random.key(0), y[0]),
        ),
    ]:
        with pytest.raises(error, match=words):
            call()
