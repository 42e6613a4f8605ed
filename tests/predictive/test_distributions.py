"""The PIT of discrete, mixed and transformed distributions, against SciPy's CDFs."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.distributions import transforms
from scipy import special, stats

from sbival import predictive as pred
from sbival.predictive.distributions import cdf_sides
from tests import helpers

N = 2000
RATE = np.random.default_rng(0).uniform(0.5, 3, N)
POISSON, NORMAL = stats.poisson(RATE), stats.norm(RATE - 1)
WEIGHTS = np.array([0.3, 0.7])


def moved(base, *steps):
    return dist.TransformedDistribution(base, list(steps))


def mixed(*parts):
    return dist.MixtureGeneral(dist.Categorical(WEIGHTS), parts, support=dist.constraints.real)


def counts(law, function=lambda k: k, decreasing=False):
    """Targets that are a function of SciPy's counts, and the CDF on both sides of them."""
    k = law.rvs(N, random_state=1)
    sides = np.array([law.cdf(k - 1), law.cdf(k)])
    return function(k), 1 - sides[::-1] if decreasing else sides


def smooth(law):
    y = law.rvs(N, random_state=1)
    return y, np.array([law.cdf(y)] * 2)


def with_zeros(y, sides_at):
    """Make 30% of the targets 0. `sides_at` gives the CDF of the others on both sides."""
    y = np.where(np.random.default_rng(2).random(N) < 0.3, 0, y)
    return y, 0.3 * np.array([y > 0, y >= 0]) + 0.7 * np.array(sides_at(y))


def poisson_sides(k):
    return np.array([POISSON.cdf(k - 1), POISSON.cdf(k)])


def hurdle_poisson():
    zero = POISSON.pmf(0)
    y = POISSON.ppf(np.random.default_rng(1).uniform(zero, 1))
    return with_zeros(y, lambda k: ((poisson_sides(k) - zero) / (1 - zero)).clip(0))


def two_poissons():
    k = np.random.default_rng(1).poisson(np.random.default_rng(2).choice([1, 6], N, p=WEIGHTS))
    return k, np.array([stats.poisson.cdf(x[:, None], [1, 6]) @ WEIGHTS for x in (k - 1, k)])


CASES = {
    "1 + Poisson": lambda: (
        moved(dist.Poisson(RATE), transforms.AffineTransform(1, 1)),
        *counts(POISSON, lambda k: 1 + k),
    ),
    "0.3 - Poisson / 10": lambda: (
        moved(dist.Poisson(RATE), transforms.AffineTransform(0.3, -0.1)),
        *counts(POISSON, lambda k: np.float32(0.3) - k.astype(np.float32) / 10, decreasing=True),
    ),
    "zero-inflated Poisson": lambda: (
        dist.ZeroInflatedPoisson(0.3, RATE),
        *with_zeros(counts(POISSON)[0], poisson_sides),
    ),
    "spike and slab": lambda: (
        mixed(dist.Delta(0.0), dist.Normal(RATE - 1)),
        *with_zeros(smooth(NORMAL)[0], lambda y: [NORMAL.cdf(y)] * 2),
    ),
    "binomial": lambda: (dist.Binomial(300, RATE / 4), *counts(stats.binom(300, RATE / 4))),
}
MORE_CASES = {
    "exp(Poisson)": lambda: (
        moved(dist.Poisson(RATE), transforms.ExpTransform()),
        *counts(POISSON, np.exp),
    ),
    "sqrt(Poisson)": lambda: (
        moved(dist.Poisson(RATE), transforms.PowerTransform(0.5)),
        *counts(POISSON, np.sqrt),
    ),
    "hurdle Poisson": lambda: (dist.HurdlePoisson(0.3, RATE), *hurdle_poisson()),
    "hurdle log-normal": lambda: (
        dist.HurdleLogNormal(0.3, 0.0, 1.0),
        *with_zeros(smooth(stats.lognorm(1))[0], lambda y: [stats.lognorm.cdf(y, 1)] * 2),
    ),
    "two Poissons": lambda: (
        dist.MixtureSameFamily(dist.Categorical(WEIGHTS), dist.Poisson(np.array([1.0, 6.0]))),
        *two_poissons(),
    ),
    "Bernoulli": lambda: (
        dist.Bernoulli(logits=RATE - 1),
        *counts(stats.bernoulli(special.expit(RATE - 1))),
    ),
    "categorical": lambda: (dist.Categorical(WEIGHTS), *counts(stats.bernoulli(0.7))),
    "geometric": lambda: (dist.Geometric(RATE / 4), *counts(stats.geom(RATE / 4, loc=-1))),
    "beta-binomial": lambda: (dist.BetaBinomial(RATE, 2, 9), *counts(stats.betabinom(9, RATE, 2))),
    "negative binomial": lambda: (
        dist.NegativeBinomial2(RATE, 2.0),
        *counts(stats.nbinom(2, 2 / (2 + RATE))),
    ),
    "discrete uniform": lambda: (dist.DiscreteUniform(-2, 3), *counts(stats.randint(-2, 4))),
    "folded": lambda: (
        dist.FoldedDistribution(dist.Normal(RATE)),
        *smooth(stats.foldnorm(RATE)),
    ),
    "inverse gamma": lambda: (dist.InverseGamma(RATE), *smooth(stats.invgamma(RATE))),
    "Pareto": lambda: (dist.Pareto(1.0, RATE), *smooth(stats.pareto(RATE))),
    "beta": lambda: (dist.Beta(RATE, 2.0).to_event(1), *smooth(stats.beta(RATE, 2))),
    "far tail": lambda: (
        dist.TruncatedNormal(low=5.0).expand((N,)),
        *smooth(stats.truncnorm(5, np.inf)),
    ),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name", [*CASES, *(pytest.param(name, marks=pytest.mark.slow) for name in MORE_CASES)]
)
def test_the_pit_is_uniform_within_the_true_step(name):
    law, y, sides = (CASES | MORE_CASES)[name]()
    np.testing.assert_allclose(cdf_sides(law, y), sides, atol=1e-6)
    pit = pred.pit_values(law, y, key=7)
    assert ((sides[0] - 1e-6 <= pit) & (pit <= sides[1] + 1e-6)).all()
    assert stats.kstest(pit, "uniform").pvalue > helpers.NO_CHANCE
    if name in ("1 + Poisson", "binomial", "spike and slab"):
        np.testing.assert_allclose(jax.jit(lambda y: cdf_sides(law, y))(y), sides, atol=1e-3)


def test_a_step_function_needs_no_flag():
    y = POISSON.rvs(N, random_state=1)
    expected = pred.pit_values(POISSON.cdf, y, discrete=True)
    np.testing.assert_array_equal(pred.pit_values(POISSON.cdf, y), expected)
    np.testing.assert_allclose(pred.pit_values(dist.Poisson(RATE).cdf, y), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("law", "reason"),
    [
        (lambda: dist.VonMises(0.0, 1.0), "no cdf for VonMises"),
        (lambda: dist.Normal().mask(False), "masked"),
        (lambda: dist.RightCensoredDistribution(dist.Normal(), True), "no cdf for RightCensored"),
        (lambda: moved(dist.Normal(), transforms.PowerTransform(2)), "can be negative"),
        (lambda: dist.Dirichlet(np.ones(2)), r"shape \(2,\)"),
    ],
)
def test_what_has_no_exact_pit_is_refused(law, reason):
    with pytest.raises(NotImplementedError, match=f"{reason}.*Pass samples"):
        pred.pit_values(law(), np.array([0.4, 0.6]))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["1 + Poisson", "discrete uniform"])
def test_the_report_finds_no_error_in_right_counts(name):
    law, y, _ = (CASES | MORE_CASES)[name]()
    report = pred.calibration_metrics_report(law, y)
    assert report["pit_p_value"] > helpers.NO_CHANCE
    assert report["mean_absolute_calibration_error"] < 0.01


def test_correlated_outputs_raise_no_false_alarm_and_a_fault_in_them_is_found():
    def rejected(seed, spread=1.0):
        random = np.random.default_rng(seed)
        z = 0.9 * random.normal(size=(150, 1)) + 0.19**0.5 * random.normal(size=(150, 12))
        return pred.pit_uniformity_pvalue(special.ndtr(spread * z)) <= 0.05

    helpers.assert_rate_at_most([rejected(seed) for seed in range(150)], 0.05)
    helpers.assert_rate_at_least([rejected(seed, 1.7) for seed in range(30)], 0.95)


def test_a_users_own_counts_need_only_a_log_prob():
    class Coin(dist.Distribution):
        support = dist.constraints.boolean

        def __init__(self, chance):
            self.chance = chance
            super().__init__()

        def log_prob(self, value):
            return jax.numpy.log(jax.numpy.where(value == 1, self.chance, 1 - self.chance))

    np.testing.assert_allclose(cdf_sides(Coin(0.2), np.array([0, 1])), [[0, 0.8], [0.8, 1]])
