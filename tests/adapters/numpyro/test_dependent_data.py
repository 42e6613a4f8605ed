"""Models that must be drawn in steps, against simulators written by hand in NumPy."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers, param, sample
from numpyro.contrib.control_flow import scan
from scipy import special, stats

import sbival
from benchmarks import dependent_models as models
from tests.adapters.numpyro.test_simulation import assert_standard_normal, simulations
from tests.helpers import assert_same_distribution, assert_surely_rejected, firmly

N = 4000
UNIT = dist.Normal(0, 1)


def lags_by_slices(r):
    p = {
        "first": r.uniform(-0.6, 0.6),
        "second": r.uniform(-0.3, 0.3),
        "sigma": r.lognormal(0, 0.3),
    }
    y = [1.0, -1.0]
    for _ in range(18):
        y.append(r.normal(p["first"] * y[-1] + p["second"] * y[-2], p["sigma"]))
    return p, {"y": y[2:]}


def vector_autoregression(r):
    weights, rho = r.uniform(-0.45, 0.45, (2, 2)), 2 * r.beta(3, 3) - 1
    root, y = np.array([[1, 0], [rho, (1 - rho**2) ** 0.5]]), [np.ones(2)]
    for _ in range(14):
        y.append(weights @ y[-1] + root @ r.normal(size=2))
    return {"weights": weights, "root": root}, {"y": y[1:]}


def smoothing(r):
    p = {"pull": r.beta(2, 2), "start": r.normal(), "noise": r.lognormal(0, 0.3)}
    level, y = p["start"], []
    for _ in range(15):
        y.append(r.normal(level, p["noise"]))
        level += p["pull"] * (y[-1] - level)
    return p, {"y": y}


def self_exciting_counts(r):
    p, counts = {"base": r.gamma(6, 2), "echo": r.uniform(0, 0.7)}, [10]
    for _ in range(14):
        counts.append(r.poisson(p["base"] + p["echo"] * counts[-1]))
    return p, {"counts": counts[1:]}


def ragged_walks(r):
    drift, y = r.normal(0, 0.5), np.zeros((4, 6))
    for row, length in enumerate(models.LENGTHS):
        y[row, :length] = r.normal(np.cumsum(r.normal(drift, 0.5, length)))
    return {"drift": drift}, {"y": y}


def ragged_hidden_markov(r):
    p, y = {"stay": r.beta(6, 2), "gap": r.lognormal(0.7, 0.2)}, np.zeros((6, 4))
    for column, length in enumerate(models.LENGTHS):
        state = 0
        for t in range(length):
            state = state if r.random() < p["stay"] else 1 - state
            y[t, column] = r.normal(p["gap"] * state)
    return p, {"y": y}


def recapture(r):
    p, history = {"survival": r.beta(4, 2), "detection": r.beta(3, 3)}, models.HISTORY.copy()
    for row in history:
        # After the first season, the state at the first capture is masked: either is as likely.
        alive = row[0] or r.random() < 0.5
        for t in range(row.argmax() + 1, 5):
            alive = alive and r.random() < p["survival"]
            row[t] = alive and r.random() < p["detection"]
    return p, {"caught": history[:, 1:].T}


def until_first_success(r):
    p = {"skill": r.normal(-1), "learning": r.normal(0, 0.3)}
    wins = r.random((10, 5)) < special.expit(p["skill"] + p["learning"] * np.arange(5))
    return p, {"tries": wins & (wins.cumsum(1) == 1)}


def imputed_covariate(r):
    centre, slope = r.normal(size=2)
    x, seen = r.normal(centre, 1, 12), ~np.isnan(models.GAPS)
    truth = {"centre": centre, "slope": slope, "guesses": x[~seen]}
    return truth, {"x": np.where(seen, x, np.nan), "y": r.normal(slope * x)}


def partly_seen(r):
    y, seen = r.normal(mean := r.normal(), 1, 6), np.arange(6) % 3 > 0
    return {"mean": mean, "y": y}, {"y_observed": y * seen}


def funnel(r):
    return {"scale": (scale := r.normal(0, 3)), "x": r.normal(0, np.exp(scale / 2), 4)}, {}


QUICK = ("AR(2), by slices",)
KINDS = [pytest.param(n, marks=[pytest.mark.slow] * (n not in QUICK)) for n in models.DEPENDENT]


@functools.cache
def simulator(name):
    return sbival.from_numpyro(*models.DEPENDENT[name])


@pytest.mark.parametrize("name", KINDS)
def test_simulations_match_those_written_by_hand(name):
    model = models.DEPENDENT[name][0]
    by_hand, random = globals()[getattr(model, "fn", model).__name__], np.random.default_rng(0)
    truth, data = simulations(simulator(name), N)
    assert_same_distribution(truth | (data or {}), [a | b for a, b in map(by_hand, [random] * N)])


@pytest.mark.slow
@pytest.mark.optimised
@pytest.mark.parametrize("name", models.DEPENDENT)
@pytest.mark.study
def test_nuts_passes_and_planted_faults_fail(name):
    model = simulator(name)
    run = sbival.simulate(
        model, model.nuts(num_warmup=150, thinning=6, num_draws=30), num_simulations=150
    )
    report = firmly.check(run)
    assert report.passed, report

    def faulty(change):
        return sbival.check(
            dataclasses.replace(run, draws=jax.tree.map(change, run.draws), log_likelihood=None)
        )

    assert_surely_rejected(faulty(lambda x: x + 0.7 * x.std(1, keepdims=True)))
    if run.data is not None:  # Each data set gets the posterior of another.
        assert faulty(lambda x: np.roll(x, 1, 0)).verdict == "fail"


def test_the_density_is_that_of_the_model_called_with_the_simulated_series():
    y = np.r_[1.0, -1.0, np.random.default_rng(0).normal(size=18)]
    params = {"first": 0.5, "second": -0.2, "sigma": 0.8}
    expected = stats.norm.logpdf(y[2:], 0.5 * y[1:-1] - 0.2 * y[:-2], 0.8).sum()
    assert simulator(QUICK[0]).log_likelihood(params, {"y": y[2:]}) == pytest.approx(expected, 1e-5)


def test_imputed_values_are_given_to_the_likelihood_and_hidden_from_the_data():
    params = {"centre": 0.0, "slope": 100.0, "guesses": np.array([7.0, 8, 9])}
    model = simulator("imputed covariate")
    data = model.likelihood(jax.random.key(0), params)
    np.testing.assert_allclose(data["y"][1::4], [700, 800, 900], atol=6)
    assert abs(data["x"][1::4]).max() < 1
    with pytest.raises(ValueError, match="some belong to one data set"):
        model.near({name: np.ones((50, *np.shape(x))) for name, x in params.items()})


def after(mean, y):
    sample("y", dist.Normal(sample("phi", dist.Uniform(0.5, 0.9)) * mean, 1), obs=y)


def in_a_loop(y):
    phi = sample("phi", dist.Uniform(0.5, 0.9))
    for t in range(1, len(y)):
        sample(f"y{t}", dist.Normal(phi * y[t - 1], 1), obs=y[t])


def carried(y):
    phi = sample("phi", dist.Uniform(0.5, 0.9))
    scan(lambda last, now: (now, sample("y", dist.Normal(phi * last), obs=now)), y[0], y[1:])


def as_one_event(y):
    sample("y", dist.Normal(sample("phi", dist.Uniform(0.5, 0.9)) * y[:-1]).to_event(1), obs=y[1:])


START = np.r_[2.0, np.zeros(5)]
WAYS = {
    "a loop": (in_a_loop, START),
    "a carry": (carried, START),
    "one event": (as_one_event, START),
    "index arrays": (lambda y, t: after(y[t - 1], y[t]), START, np.arange(1, 6)),
    "backwards": (lambda y: after(y[:0:-1], y[-2::-1]), START[::-1]),
    "a matrix": (lambda y: after(np.eye(6)[:-1] @ y, y[1:]), START),
    "logs": (lambda y: after(np.log(y[:-1]), np.log(y[1:])), np.exp(START)),
    "other units": (lambda y: after((y[:-1] - 3) / 10, (y[1:] - 3) / 10), 3 + 10 * START),
    "a table": (lambda y: after(y[:-1, 0] * y[1:, 1], y[1:, 0]), np.c_[START, np.ones(6)]),
    "a global": (lambda: after(START[:-1], START[1:]),),
    "bound": (functools.partial(lambda y: after(y[:-1], y[1:]), y=START),),
    "in a dict": (lambda d: after(d["y"][:-1], d["y"][1:]), {"y": START}),
    "whole numbers": (lambda y: after(y[:-1], y[1:]), START.astype(int)),
}


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_one_autoregression_written_in_many_ways(way):
    truth, data = simulations(sbival.from_numpyro(*WAYS[way]))
    y = np.column_stack([np.full(5000, 2.0), *data.values()])
    assert_standard_normal(y[:, 1:] - truth["phi"][:, None] * y[:, :-1])


@pytest.mark.slow
def test_a_threshold_that_the_template_never_reaches():
    truth, data = simulations(
        sbival.from_numpyro(lambda y: after(5.0 * (y[:-1] > 1), y[1:]), np.zeros(6))
    )
    before = np.pad(data["y"], ((0, 0), (1, 0)))[:, :-1]
    assert_standard_normal(data["y"] - 5 * truth["phi"][:, None] * (before > 1))


@pytest.mark.slow
def test_removals_from_a_population_whose_counts_are_floats():
    def model(y):
        sample("y", dist.Binomial(100 - jnp.cumsum(y) + y, sample("p", dist.Beta(20, 60))), obs=y)

    def by_hand(r):
        p, y = r.beta(20, 60), []
        for _ in range(4):
            y.append(r.binomial(100 - sum(y), p))
        return {"p": p, "y": y}

    truth, data = simulations(sbival.from_numpyro(model, np.zeros(4)), N)
    assert_same_distribution(truth | data, list(map(by_hand, [np.random.default_rng(0)] * N)))


@pytest.mark.slow
def test_a_panel_with_a_series_in_each_row():
    simulator = sbival.from_numpyro(lambda y: after(y[:, :-1], y[:, 1:]), np.full((2, 4), 2.0))
    truth, data = simulations(simulator)
    y = np.pad(data["y"], ((0, 0), (0, 0), (1, 0)), constant_values=2)
    assert_standard_normal(y[..., 1:] - truth["phi"][:, None, None] * y[..., :-1])


@pytest.mark.slow
def test_one_series_drives_another_that_drives_nothing():
    def apart(x, z):
        after(x[:-1, None], jnp.stack([x[1:], z[1:]], -1))

    for simulator in (
        sbival.from_numpyro(apart, np.full(4, 2.0), np.full(4, 2.0)),
        sbival.from_numpyro(lambda y: after(y[:-1, :1], y[1:]), np.full((4, 2), 2.0)),
    ):
        truth, data = simulations(simulator)
        y = np.pad(data["y"], ((0, 0), (1, 0), (0, 0)), constant_values=2)
        assert_standard_normal(y[:, 1:] - truth["phi"][:, None, None] * y[:, :-1, :1])


def test_a_panel_that_cannot_be_rebuilt_is_refused():
    table = np.random.default_rng(0).normal(size=(6, 4))
    for model, given in (
        (lambda y: after(y[:, :-1], jnp.diff(y)), table),
        (lambda y: after(y.to_numpy()[:, :-1], y.to_numpy()[:, 1:]), pd.DataFrame(table)),
    ):
        with pytest.raises(ValueError, match="also shapes the distribution"):
            sbival.from_numpyro(model, given)


@pytest.mark.parametrize("combine", [jnp.divide, jnp.greater])
def test_a_column_that_only_scales_or_cuts_the_data_is_a_covariate(combine):
    table = np.random.default_rng(0).uniform(1, 2, size=(20, 2))
    truth, data = simulations(
        sbival.from_numpyro(lambda t: after(t[:, 1], 1.0 * combine(t[:, 0], t[:, 1])), table)
    )
    assert_standard_normal(data["y"] - truth["phi"][:, None] * table[:, 1])


@pytest.mark.slow
def test_ragged_series_padded_with_a_code_or_with_nan():
    def model(y, is_padding):
        phi = sample("phi", dist.Uniform(0.5, 0.9))
        with handlers.mask(mask=~is_padding(y[:, 1:])):
            sample("y", dist.Normal(phi * jnp.nan_to_num(y[:, :-1]), 1), obs=y[:, 1:])

    for code, is_padding in ((-999.0, lambda y: y == -999), (np.nan, np.isnan)):
        template = np.array([[2, 0, 0, 0], [2, 0, code, code]])
        truth, data = simulations(sbival.from_numpyro(model, template, is_padding))
        y = np.pad(data["y"], ((0, 0), (0, 0), (1, 0)), constant_values=2)
        residuals = y[..., 1:] - truth["phi"][:, None, None] * y[..., :-1]
        assert_standard_normal(residuals.reshape(5000, -1)[:, :4])
        assert not np.ptp(data["y"][:, 1, 1:], 0).any()


@pytest.mark.slow
def test_gaps_in_a_series_are_imputed_in_their_turn():
    def model(y):
        gaps = jnp.isnan(y)
        y = jnp.where(gaps, sample("guess", UNIT.expand(y.shape).mask(False)), y)
        after(y[:-1], y[1:])

    gaps = np.arange(6) == 3
    truth, data = simulations(sbival.from_numpyro(model, np.where(gaps, np.nan, START)))
    y = np.where(gaps, truth["guess"], np.pad(data["y"], ((0, 0), (1, 0)), constant_values=2))
    assert_standard_normal(y[:, 1:] - truth["phi"][:, None] * y[:, :-1])
    assert not np.ptp(truth["guess"][:, ~gaps], 0).any()


@pytest.mark.slow
def test_a_mask_around_a_whole_scan_keeps_those_data_constant():
    def model(y):
        with handlers.mask(mask=np.arange(4) != 1):
            scan(lambda last, now: (sample("y", dist.Normal(last), obs=now), None), 0.0, y)
        sample("unused", UNIT)

    y = simulations(sbival.from_numpyro(model, np.full(4, 5.0)))[1]["y"]
    assert (y[:, 1] == 5).all()
    assert_standard_normal(np.diff(y, prepend=0)[:, [0, 2, 3]])


@pytest.mark.slow
def test_a_guide_gets_the_simulated_series():
    def guide(y):
        sample("phi", dist.Normal(0.6 + y.sum() / 100, 1e-4 + 0 * param("unused", 1.0)))

    sampler = sbival.from_numpyro(*WAYS["one event"]).svi(guide, num_steps=1)
    np.testing.assert_allclose(sampler(jax.random.key(0), np.ones(5)).draws["phi"], 0.67, atol=1e-3)


@pytest.mark.slow
def test_a_model_without_data_is_validated_against_its_prior_and_says_so():
    def model(y=None):
        sample("y", dist.Normal(sample("mu", UNIT)), obs=y)

    def exact(key, _):
        mu, noise = jax.random.normal(key, (2, 99))
        return {"mu": mu, "y": mu + noise}

    with pytest.warns(UserWarning, match="If 'y' is for the data, pass it"):
        prior = sbival.from_numpyro(model)
    report = firmly.validate(prior, exact, num_simulations=300)
    assert report.passed
    assert "its posterior is its prior" in " ".join(report.notes)
    assert "Give data=" not in " ".join(report.unchecked)
    narrow = jax.tree.map(lambda draws: draws / 2, report.run.draws)
    assert_surely_rejected(sbival.check(dataclasses.replace(report.run, draws=narrow)))
