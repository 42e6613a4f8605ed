import emcee
import numpy as np
import pytest
from scipy import special, stats

import sbival
from sbival.stats import chains
from tests import helpers
from tests.helpers import SD, autoregressive, firmly


def walkers(seed, layout, total=300, num_walkers=16, steps=40):
    """Draws, truth and data; each walker has a correlation of 0.9 from step to step."""
    _, truth, y = helpers.arrays(seed, total, num_draws=1)
    noise = autoregressive(seed + 1, (total, steps, num_walkers, 2), 0.9)
    if layout == "shuffled":
        order = np.random.default_rng(seed).random((total, steps, num_walkers, 1)).argsort(2)
        noise = np.take_along_axis(noise, order, 2).swapaxes(1, 2)
    return y[:, None] / 2 + SD * noise.reshape(total, -1, 2), truth, y


@pytest.mark.parametrize("num_chains", [1, 16])
@pytest.mark.parametrize("layout", ["interleaved", "shuffled"])
def test_walkers_and_their_autocorrelation_are_found(layout, num_chains):
    draws = walkers(0, layout, total=16, steps=80)[0]
    sample = chains.as_chains(draws, num_chains)
    found = chains.find_layout(sample)
    assert found == chains.Layout(16, interleaved=layout == "interleaved")
    assert 10 < chains.autocorrelation_time(found.arrange(sample)) < 40  # The true time is 13.
    assert 50 < np.median(chains.fit_diagnostics(draws, num_chains, np.ones(16, bool))["ess"]) < 200


@pytest.mark.parametrize(
    ("layout", "num_chains"),
    [
        ("interleaved", 16),
        ("shuffled", 1),
        pytest.param("interleaved", 1, marks=pytest.mark.slow),
        pytest.param("shuffled", 16, marks=pytest.mark.slow),
    ],
)
def test_walkers_are_thinned_by_whole_steps(layout, num_chains):
    draws, truth, y = walkers(0, layout, steps=80)
    report = firmly.check(draws, truth, data=y, num_chains=num_chains)
    report.assert_passed()
    assert report.num_draws in (16, 32, 48, 64)  # Whole steps; the true time is 13 of them.
    assert 50 < report.fit_summary["median_ess"] < 200
    narrow = 0.7 * draws + 0.3 * y[:, None] / 2
    assert not firmly.check(narrow, truth, data=y, num_chains=num_chains).passed


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["interleaved", "shuffled"])
@pytest.mark.parametrize("num_chains", helpers.study_except([1, 8], 8))
def test_false_alarms_of_short_ensembles_are_at_the_level(layout, num_chains):
    runs = (walkers(2 * seed, layout, 1000, 8, 24) for seed in range(100))
    reports = [sbival.check(d, truth, num_chains=num_chains, level=0.05) for d, truth, _ in runs]
    helpers.assert_rate_at_most([not report.passed for report in reports], 0.05)


@pytest.mark.parametrize(("num_walkers", "steps"), [(8, 13), (16, 7), (32, 4)])
def test_walkers_are_found_in_a_flat_chain_that_was_cut_short(num_walkers, steps):
    draws = walkers(0, "interleaved", 16, num_walkers, steps)[0]
    assert chains.find_layout(chains.as_chains(draws[:, -99:], 1)) == (num_walkers, True)


@pytest.mark.parametrize(
    ("num_walkers", "steps"),
    [*(pytest.param(*case, marks=pytest.mark.slow) for case in [(8, 13), (16, 7)]), (32, 4)],
)
def test_an_undeclared_flat_chain_is_thinned_to_a_draw_for_each_walker(num_walkers, steps):
    draws, truth, _ = walkers(0, "interleaved", 1000, num_walkers, steps)
    report = firmly.check(draws[:, -99:], truth)
    assert (report.verdict, report.num_draws) == ("pass", num_walkers)


def test_many_short_chains_are_thinned():
    draws, truth, _ = walkers(0, "interleaved", num_walkers=32, steps=4)
    by_walker = draws.reshape(-1, 4, 32, 2).swapaxes(1, 2).reshape(draws.shape)
    assert sbival.check(by_walker, truth, num_chains=32).num_draws == 32


def sobol(random, shape):
    points = [stats.qmc.Sobol(shape[2], rng=random).random(shape[1]) for _ in range(shape[0])]
    return special.ndtri(np.array(points))


def mirrored(random, shape, axis):
    half = random.normal(size=(shape[0], shape[1] // 2, shape[2]))
    return np.stack([half, -half], axis).reshape(shape)


NO_ENSEMBLES = {
    "independent": lambda random, shape: random.normal(size=shape),
    "one chain": lambda random, shape: autoregressive(random, shape, 0.9),
    "overshooting": lambda random, shape: autoregressive(random, shape, -0.6),
    "mirrored pairs": lambda random, shape: mirrored(random, shape, 2),
    "mirrored halves": lambda random, shape: mirrored(random, shape, 1),
    "one key": lambda random, shape: np.broadcast_to(random.normal(size=shape[1:]), shape),
    "Sobol": sobol,
}


@pytest.mark.parametrize("kind", NO_ENSEMBLES)
def test_other_draws_are_not_taken_for_walkers(kind):
    random = np.random.default_rng(0)
    shapes = [(16, length, size) for length in (128, 512) for size in (1, 2, 5)] * 10
    samples = (chains.as_chains(NO_ENSEMBLES[kind](random, shape), 1) for shape in shapes)
    # Fits that share their noise count as one fit, and a short one can have a peak by chance.
    rate = 0.13 if kind == "one key" else 0.005
    helpers.assert_rate_at_most([chains.find_layout(s) != (1, False) for s in samples], rate)


def flat_chain(seed, y, steps, thinning=1):
    random = np.random.RandomState(seed)
    ensemble = emcee.EnsembleSampler(8, 2, lambda x: -((x - y / 2) ** 2).sum(1), vectorize=True)
    start = random.normal(y / 2, SD, (8, 2))
    ensemble.run_mcmc(emcee.State(start, random_state=random.get_state()), steps, thin_by=thinning)
    return ensemble.get_chain(flat=True)


@pytest.mark.slow
@pytest.mark.parametrize("num_chains", [1, 8])
def test_emcees_flat_chain(num_chains):
    @sbival.external
    def fit(seed, y):
        return sbival.Fit(flat_chain(seed, y, 100), num_chains=num_chains)

    report = firmly.validate(helpers.simulator(), fit, num_simulations=100)
    report.assert_passed()
    assert report.num_draws <= 24
    assert "8 interleaved walkers" in " ".join(report.notes)
    draws, centre = report.run.draws, report.run.data[:, None] / 2
    narrow = firmly.check(centre + (draws - centre) / 2, report.run.truth, num_chains=num_chains)
    assert narrow.diagnosis[0].kind == "too_narrow"

    run = sbival.external(lambda seed, y, thinning: flat_chain(seed, y, 12, thinning))
    chain = sbival.MarkovChain(run, num_chains=num_chains, max_thinning=100)
    piloted = sbival.simulate(helpers.simulator(), chain, num_simulations=2)
    assert piloted.settings["sampler"]["thinning"] >= 20
