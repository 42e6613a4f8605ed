import functools

import numpy as np
import pytest
from scipy import stats

from sbival.diagnostics.observed.space import isolation, make_space
from sbival.diagnostics.observed.typicality import rank_observed
from sbival.explain.findings.wording import label
from tests.helpers import NO_CHANCE, assert_rate_at_least, assert_rate_at_most, autoregressive


def ring(random, count):
    angle = random.uniform(0, 2 * np.pi, count)
    return np.stack([np.cos(angle), np.sin(angle)], 1) + random.normal(0, 0.03, (count, 2))


LAWS = {
    "Gaussian": lambda random, count: random.normal(size=(count, 6)),
    "heavy tails": lambda random, count: random.standard_cauchy((count, 2)),
    "coins": lambda random, count: random.random((count, 2)) < 0.2,
    "ring": ring,
}


def ranked(simulated, observed, random, embedding=None, **options):
    return rank_observed(make_space(simulated, observed, embedding), random, **options)


@pytest.mark.parametrize("law", LAWS)
def test_the_p_value_of_a_simulated_data_set_is_exactly_uniform(law):
    random = np.random.default_rng(0)
    pools = (LAWS[law](random, 20) for _ in range(500))
    ranks = [round(20 * ranked(own[1:], own[:1], random).p_value) for own in pools]
    assert stats.chisquare(np.bincount(ranks, minlength=21)[1:]).pvalue > NO_CHANCE


@pytest.mark.slow
def test_that_of_several_independent_ones_is_uniform_too_and_sees_a_shift_that_none_shows_alone():
    random = np.random.default_rng(0)
    pools = [random.normal(size=(110, 2)) for _ in range(40)]
    together = functools.partial(ranked, random=random, independent=True)
    p_values = [together(own[10:], own[:10]).p_value for own in pools]
    assert stats.kstest(p_values, "uniform").pvalue > NO_CHANCE
    shifted = [together(own[10:], own[:10] + 1).p_value <= 0.05 for own in pools[:20]]
    assert_rate_at_least(shifted, 0.9)


@pytest.mark.parametrize("noise", [0.01, 1.0])
def test_several_that_share_their_parameters_keep_the_level(noise):
    random = np.random.default_rng(0)

    def p_value():
        theta = random.normal(size=(100, 2))
        data = random.normal(theta[np.r_[:99, [99] * 10]], noise)
        return ranked(data[:99], data[99:], random).p_value

    assert_rate_at_most([p_value() <= 0.05 for _ in range(25)], 0.05)


def test_many_alike_that_the_simulator_cannot_make_do_not_hide_each_other():
    random = np.random.default_rng(0)
    found = ranked(ring(random, 199), random.normal(0, 0.01, (20, 2)), random)
    assert found.p_value == pytest.approx(1 / 200)


def test_isolation_is_the_distance_to_the_five_nearest():
    points = np.random.default_rng(0).normal(size=(1500, 3))
    squares = np.sort(((points[:, None] - points) ** 2).sum(2))[:, 1:6]
    found = isolation(points, np.random.default_rng(0))
    np.testing.assert_allclose(found, np.sqrt(squares.mean(1)), 1e-6)


@pytest.mark.parametrize(
    ("simulate", "spoil", "named"),
    [
        (ring, lambda x: 0 * x, None),
        (lambda r, n: r.normal(size=(n, 40)), lambda x: x + 9 * (np.arange(40) == 7), "data[7]"),
        (lambda r, n: r.normal(size=(n, 80)), lambda x: x / 5, "of data"),
        (
            lambda r, n: r.normal(size=(n, 200)),
            lambda x: autoregressive(0, x.shape, 0.6),
            "of data",
        ),
        (lambda r, n: r.normal(size=(n, 16, 16)), lambda x: np.repeat(x[:, ::2], 2, 1), "of data"),
        (lambda r, n: r.normal(size=(n, 3)) * [1, 1, 0], lambda x: x + 0.01, "data[2]"),
    ],
    ids=["in a hole", "spike", "too quiet", "correlated noise", "blurred", "never varies"],
)
def test_data_that_the_simulator_cannot_make_rank_last(simulate, spoil, named):
    random = np.random.default_rng(0)
    found = ranked(simulate(random, 399), spoil(simulate(random, 1)), random)
    assert (found.p_value, found.beyond.tolist()) == (1 / 400, [0])
    assert named in label(found.summaries[0].name) if named else not found.summaries


def test_an_embedding_shows_what_no_summary_does():
    random = np.random.default_rng(0)
    data = random.integers(0, 1000, (400, 3))
    data[1:, 2] -= data[1:].sum(1) % 7
    data[0, 2] += 1 - data[0].sum() % 7
    found = ranked(data[1:], data[:1], random, lambda own: own.sum() % 7)
    assert found.p_value == 1 / 400 and found.summaries[0].name.group == "embedding"
