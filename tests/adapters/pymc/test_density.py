"""A PyMC model's density: in `validate`, and in `check_fit` on what PyMC and Bambi return."""

import jax
import numpy as np
import pytest

import sbival
from sbival.cli.demo import EFFECTS, SIGMA
from tests.helpers import NO_CHANCE, firmly, library

pytestmark = [pytest.mark.slow, pytest.mark.peers, pytest.mark.optimised]
SAMPLING = {"chains": 2, "cores": 1, "tune": 500, "random_seed": 0, "progressbar": False}


@pytest.fixture(scope="module")
def pm():
    return library("pymc")


def test_every_draw_is_tested_under_labelled_coordinates(pm):
    with pm.Model(coords={"site": ["north", "south"]}) as model:
        pm.Poisson("counts", pm.Gamma("rate", 2, 1, dims="site"), observed=[0, 0], dims="site")

    def sampler(shape):
        return lambda key, data: {
            "rate": jax.random.gamma(key, shape + data["counts"], (99, 2)) / 2
        }

    simulator = sbival.from_pymc(model)
    right = firmly.validate(simulator, sampler(2), num_simulations=50)
    assert right.passed and "density" in right.quantities
    wrong = firmly.validate(simulator, sampler(np.array([2, 2.4])), num_simulations=50)
    assert (wrong.diagnosis[0].kind, wrong.diagnosis[0].quantities) == ("bias", ("rate[south]",))


def test_a_flat_prior_a_potential_and_a_simplex_against_their_closed_forms(pm):
    with pm.Model() as model:
        mean = pm.Flat("mean")
        pm.Potential("data", -2 * (mean - 1.5) ** 2)
        pm.Multinomial("counts", 6, pm.Dirichlet("shares", np.ones(3)), observed=[4, 2, 0])
    random = np.random.default_rng(0)
    draws = {"mean": random.normal(1.5, 0.5, 2000), "shares": random.dirichlet([5, 3, 1], 2000)}
    answer = sbival.check_fit(draws, model=model, log_density=np.zeros(2000), level=NO_CHANCE)
    assert answer.passed and len(answer.quantities) == 4
    moved = sbival.check_fit(draws | {"mean": draws["mean"] + 0.25}, model=model)
    assert moved.quantities["mean"].bias == pytest.approx(0.5, abs=0.12)


def test_the_funnel_in_a_fit_by_pm_sample_is_named(pm):
    with pm.Model() as model:
        theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 5), shape=8)
        pm.Normal("y", theta, SIGMA, observed=EFFECTS)
        fit = pm.sample(**SAMPLING)
    answer = sbival.check_fit(fit, model=model)
    assert not answer.passed and "In PyMC: z = pm.Normal" in answer.diagnosis[0].remedy


def test_a_fit_by_bambi_passes(pm):
    random, group = np.random.default_rng(0), np.arange(60) % 6
    x = random.normal(3, 1, 60)
    table = library("pandas").DataFrame({"x": x, "g": group, "y": random.normal(x + group / 3)})
    model = library("bambi").Model("y ~ x + (1 | g)", table)
    answer = sbival.check_fit(
        model.fit(**SAMPLING, target_accept=0.95), model=model, level=NO_CHANCE
    )
    assert answer.p_value > NO_CHANCE and abs(answer.quantities["x"].bias) < 0.3, answer
