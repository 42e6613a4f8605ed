import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import sbival
from tests import helpers
from tests.helpers import LOW_LEVEL, firmly


def digits(count):
    return np.vectorize(lambda x: float(f"{x:.{count}g}"))


def single(x):
    return x.astype(np.float32)


# Name: offset, scale, the rounding, and how the note calls it.
ROUNDINGS = {
    "bfloat16": (40, 1, lambda x: x.astype(jnp.bfloat16), "bfloat16"),
    "bfloat16, widened": (40, 1, lambda x: single(x.astype(jnp.bfloat16)), "bfloat16|of 0.25"),
    "float16": (1000, 1, lambda x: x.astype(np.float16), "float16"),
    "float32": (5e7, 20, single, "float32"),
    "whole": (2_459_000, 3, np.round, "whole numbers"),
    "whole, in float32": (2_459_000, 3, lambda x: single(np.round(x)), "whole numbers"),
    "integers": (0, 2, lambda x: np.round(x).astype(int), "whole numbers"),
    "decimals": (0, 0.02, lambda x: np.round(x, 2), "steps of 0.01"),
    "decimals in float32": (7, 0.2, lambda x: np.round(single(x), 1), "steps of 0.1"),
    "six digits": (100_000, 1, digits(6), "6 significant digits"),
    "fives": (0, 10, lambda x: 5 * np.round(x / 5), "steps of 5"),
    "a grid": (0, 1, lambda x: 0.11 + np.round((x - 0.11) / (3 / 7)) * (3 / 7), "steps of 0.429"),
}


def rounded_check(name, side, seed, **faults):
    offset, scale, rounding, _ = ROUNDINGS[name]
    draws, truth, y = helpers.arrays(seed, total=600, **faults)
    arrays = [offset + scale * draws, offset + scale * truth]
    arrays[side] = rounding(arrays[side])
    return sbival.check(*arrays, data=y, seed=seed, level=LOW_LEVEL)


@pytest.mark.parametrize("side", [0, 1], ids=["draws", "truth"])
@pytest.mark.parametrize(
    "name", helpers.slow_except(ROUNDINGS, "bfloat16", "whole", "decimals", "six digits", "a grid")
)
def test_rounding_one_side_fails_only_a_wrong_posterior(name, side):
    reports = [rounded_check(name, side, seed) for seed in range(3)]
    helpers.assert_rate_at_most([report.verdict == "fail" for report in reports], LOW_LEVEL)
    for report in reports:
        (note,) = (note for note in report.notes if "differ in precision" in note)
        assert any(words in note for words in ROUNDINGS[name][3].split("|")), note
    helpers.assert_surely_rejected(rounded_check(name, side, 0, bias=0.6))
    helpers.assert_surely_rejected(rounded_check(name, side, 0, spread=0.5))


@pytest.mark.parametrize("both", [False, True])
def test_a_grid_that_hides_the_posterior_cannot_pass(both):
    draws, truth, y = helpers.arrays(0, total=1000)
    truth = (truth + 300).astype(jnp.bfloat16 if both else np.float32)
    report = firmly.check((draws + 300).astype(jnp.bfloat16), truth, data=y)
    assert report.verdict == "inconclusive"
    assert "too coarsely" in report.reason
    assert firmly.check((draws + 302).astype(jnp.bfloat16), truth, data=y).verdict == "fail"


def test_both_sides_may_be_rounded_differently():
    def verdict(seed):
        draws, truth, y = helpers.arrays(seed, total=600)
        return sbival.check(
            np.round(3 * draws), np.round(3 * truth, 1), data=y, level=LOW_LEVEL
        ).verdict

    helpers.assert_rate_at_most([verdict(seed) != "pass" for seed in range(3)], LOW_LEVEL)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("total", [3, 8, 300])
def test_unrounded_and_discrete_values_get_no_note(dtype, total):
    random = np.random.default_rng(0)
    shape = (total, 100)
    columns = [
        random.normal(size=shape),
        random.normal(9.5, 0.01, shape),
        random.poisson(4, shape),
        random.choice([0, 0.25, 0.5], shape, p=[0.49, 0.02, 0.49]),
        random.choice([0, 1, 2], shape, p=[0.49, 0.02, 0.49]),
        0.1 * random.poisson(40, shape),
        random.normal(size=shape) * (random.random(shape) < 0.5),
    ]
    values = np.stack(columns, axis=-1).astype(dtype)
    report = sbival.check(values[:, 1:], values[:, 0])
    assert not report.notes
    assert "coarsely" not in report.reason


@pytest.mark.parametrize(
    "spelling", [lambda x: np.round(x, 3), digits(6), lambda x: single(x).astype(float)]
)
def test_two_spellings_of_a_discrete_value_tie(spelling):
    values = np.random.default_rng(0).choice([1 / 3, 2 / 3, 1], (500, 20))
    assert firmly.check(spelling(values[:, 1:]), values[:, 0]).passed


def test_faults_that_look_like_rounding_still_fail():
    random = np.random.default_rng(0)
    counts, flips = random.poisson(3, (2000, 20)), random.integers(2, size=(500, 20))
    even = 2 * np.round(counts[:, 1:] / 2 + random.uniform(-0.1, 0.1, (2000, 19)))
    assert firmly.check(even, counts[:, 0]).verdict == "fail"
    assert firmly.check(0.1 + 0.8 * flips[:, 1:], flips[:, 0]).verdict == "fail"
    assert firmly.check(np.zeros((500, 19)), random.normal(0, 0.1, 500)).verdict == "fail"


def test_a_truth_that_is_rounded_out_of_its_support_is_still_ranked():
    values = np.random.default_rng(0).exponential(3, (500, 20))
    report = firmly.check(
        np.round(values[:, 1:]),
        values[:, 0],
        data=np.zeros(500),
        log_likelihood=lambda sd, y: -jnp.log(sd) - (y / sd) ** 2 / 2,
    )
    assert report.passed
    assert not report.failures


def clipped(p):
    return np.clip(single(p), np.finfo(np.float32).tiny, 1 - np.finfo(np.float32).eps)


@pytest.mark.parametrize(
    ("drawn", "true"),
    [
        (single, clipped),
        (clipped, single),
        (np.array, clipped),
        (np.array, lambda p: clipped(p) + np.zeros(1)),
    ],
)
def test_values_clipped_at_the_edge_of_their_support_tie(drawn, true):
    def report(seed, prior):
        random = np.random.default_rng(seed)

        def beta(a, b, shape):  # In logs, which do not underflow.
            logs = [
                np.log(random.gamma(c + 1, size=shape) * 1) + np.log(random.random(shape)) / c
                for c in (a, b)
            ]
            return special.expit(logs[0] - logs[1])

        truth = beta(0.02, 0.02, 1000)
        heads = random.binomial(5, truth)
        draws = beta(prior + heads[:, None], prior + 5 - heads[:, None], (1000, 99))

        def log_likelihood(p, heads):
            return jax.scipy.stats.binom.logpmf(heads, 5, p)

        return sbival.check(
            drawn(draws), true(truth), data=heads, log_likelihood=log_likelihood, level=LOW_LEVEL
        )

    reports = [report(seed, 0.02) for seed in range(3)]
    helpers.assert_rate_at_most([not each.passed for each in reports], LOW_LEVEL)
    assert "edge of their support" in " ".join(reports[0].notes)
    helpers.assert_surely_rejected(report(0, 0.1))


@pytest.mark.slow
def test_a_sampler_in_half_precision_is_validated():
    def sampler(key, y):
        return (helpers.sampler()(key, y) + 40).astype(jnp.bfloat16)

    model = sbival.Simulator(
        lambda key: 40 + jax.random.normal(key, (2,)),
        lambda key, theta: theta - 40 + jax.random.normal(key, (2,)),
        log_likelihood=lambda theta, y: helpers.log_likelihood(theta - 40, y),
    )
    report = firmly.validate(model, sampler, learn=True)
    assert report.passed
    assert "rounded to bfloat16" in " ".join(report.notes)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16])
@pytest.mark.parametrize("traced", [False, True])
def test_the_building_blocks_compare_in_the_coarser_dtype(dtype, traced):
    draws, truth, y = (single(x + 40) for x in helpers.arrays(0))
    draws = draws.astype(dtype)

    def results(draws, truth):
        ranks = sbival.simulation_based_calibration_ranks(draws, truth)
        return ranks.values, sbival.tarp_coverage(draws, truth, y)["coverage"]

    ours = (jax.jit(results) if traced else results)(draws, truth)
    wanted = results(single(draws), single(truth.astype(dtype)))
    np.testing.assert_array_equal(ours[0], wanted[0])
    np.testing.assert_allclose(ours[1], wanted[1], atol=1e-6)


@pytest.mark.parametrize("largest", [10, 20])
def test_whole_numbers_that_happen_to_have_one_digit_are_not_finer_near_zero(largest):
    draws, truth, y = helpers.arrays(0, size=1)
    draws = np.round(2 * draws)
    draws[0, 0] = largest
    firmly.check(draws, 2 * truth, data=y).assert_passed()
