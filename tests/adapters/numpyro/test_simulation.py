"""Forward simulation against closed forms and hand-written answers, with no MCMC."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers, plate, sample
from numpyro.contrib.control_flow import scan
from numpyro.infer.reparam import LocScaleReparam
from scipy import stats

import sbival
from benchmarks import models
from tests.helpers import NO_CHANCE

UNIT = dist.Normal(0, 1)


def simulations(model, total=5000):
    """Truths and data from the function that the runner calls, without compiling its fits."""
    draw = jax.jit(jax.vmap(lambda key: model.details.joint(key, None)))
    return jax.device_get(draw(jax.random.split(jax.random.key(0), total)))


def assert_standard_normal(residuals):
    """And uncorrelated."""
    residuals = residuals.reshape(len(residuals), -1)
    assert stats.kstest(residuals.ravel(), "norm").pvalue > NO_CHANCE
    np.testing.assert_allclose(np.cov(residuals.T), np.eye(residuals.shape[1]).squeeze(), atol=0.12)


def plated(y):
    mu = sample("mu", UNIT)
    with plate("n", len(y)):
        sample("y", dist.Normal(mu, 1), obs=y)


def unplated(y=None):
    sample("y", dist.Normal(sample("mu", UNIT), 1), obs=y)


@pytest.mark.parametrize(
    "call",
    [
        (plated, np.zeros(5)),
        (unplated, np.zeros(5)),
        (lambda: plated(jnp.zeros(5)),),
        (handlers.condition(unplated, {"y": np.zeros(5)}),),
        (lambda y: unplated(jnp.log(y)), np.ones(5)),
    ],
    ids=["plate", "no plate", "closed over", "conditioned", "transformed"],
)
def test_data_are_fresh_independent_and_of_the_observed_shape(call):
    model = sbival.from_numpyro(*call)
    truth, data = simulations(model)
    assert data["y"].shape == (5000, 5)
    assert_standard_normal(np.column_stack([truth["mu"], data["y"] - truth["mu"][:, None]]))
    y = np.arange(5.0)
    assert model.log_likelihood({"mu": 1.0}, {"y": y}) == pytest.approx(
        stats.norm.logpdf(y, 1).sum()
    )


@pytest.mark.slow
def test_nested_plates_events_constraints_and_several_sites():
    def model(table, pairs, counts):
        root = sample("root", dist.LKJCholesky(2, 1))
        shares = sample("shares", dist.Dirichlet(jnp.ones(3)))
        with plate("columns", 2):
            mu = sample("mu", UNIT)
            with plate("rows", 3):
                sample("table", dist.Normal(mu, 1), obs=table)
        sample("pairs", dist.MultivariateNormal(jnp.zeros(2), scale_tril=root), obs=pairs)
        sample("counts", dist.Multinomial(counts.sum(), shares), obs=counts)

    simulator = sbival.from_numpyro(model, np.zeros((3, 2)), np.zeros((4, 2)), np.array([2, 3, 5]))
    truth, data = simulations(simulator)
    assert_standard_normal(data["table"] - truth["mu"][:, None])
    assert_standard_normal(np.linalg.solve(truth["root"], data["pairs"].swapaxes(1, 2)))
    assert (data["counts"].sum(1) == 10).all()
    assert (data["counts"] - 10 * truth["shares"]).var() == pytest.approx(10 / 6, rel=0.1)
    prior_draws = jax.tree.map(lambda x: x[100:2100].reshape(100, 20, *x.shape[1:]), truth)
    report = sbival.check(prior_draws, jax.tree.map(lambda x: x[:100], truth))
    assert "root[0,0], root[0,1]." in " ".join(report.notes)


def test_deterministic_sites_are_recomputed():
    def model(x, y):
        m = numpyro.deterministic("m", sample("b", UNIT) * x)
        sample("y", dist.Normal(m, 1), obs=y)

    simulator = sbival.from_numpyro(model, np.array([3.0, 4, 5]), np.zeros(3))
    run = sbival.simulate(simulator, lambda *_: {"b": jnp.array([2.0])}, num_simulations=2)
    assert run.draws["m"].tolist() == [[[6, 8, 10]]] * 2
    stale = {"b": 2.0, "m": np.zeros(3)}
    assert simulator.log_likelihood(stale, {"y": np.array([6.0, 8, 10])}) == pytest.approx(
        3 * stats.norm.logpdf(0)
    )


def test_a_reparameterised_site_is_ranked_too():
    def model(y):
        sample("y", dist.Normal(sample("x", dist.Normal(3, 2)), 1), obs=y)

    truth, data = simulations(
        sbival.from_numpyro(handlers.reparam(model, {"x": LocScaleReparam(0)}), 0.0)
    )
    np.testing.assert_allclose(truth["x"], 3 + 2 * truth["x_decentered"], atol=1e-5)
    assert_standard_normal(data["y"] - truth["x"])


@pytest.mark.parametrize("shape", [(6,), (6, 2)])
def test_an_autoregression_is_fed_its_own_simulated_past(shape):
    def model(y):
        phi = sample("phi", dist.Uniform(0.5, 1))

        def step(previous, observed):
            return sample(
                "y", dist.Normal(phi * previous.mean(), 1).expand(shape[1:]), obs=observed
            ), None

        scan(step, jnp.zeros(shape[1:]), y)

    simulator = sbival.from_numpyro(model, np.full(shape, 100.0))
    truth, data = simulations(simulator)
    y = data["y"].reshape(5000, 6, -1)
    past = np.pad(y.mean(2, keepdims=True)[:, :-1], ((0, 0), (1, 0), (0, 0)))
    residuals = y - truth["phi"][:, None, None] * past
    assert_standard_normal(residuals)
    density = simulator.log_likelihood({"phi": truth["phi"][0]}, {"y": data["y"][0]})
    assert density == pytest.approx(stats.norm.logpdf(residuals[0]).sum(), rel=1e-5)


@pytest.mark.parametrize(
    ("shape", "reverse", "words"), [((3,), True, "Flip"), ((3, 3), False, "plate")]
)
def test_scans_that_numpyro_would_mix_up_are_refused(shape, reverse, words):
    def model(y):
        mu = sample("mu", UNIT)
        scan(lambda _, now: (0.0, sample("y", dist.Normal(mu), obs=now)), 0.0, y, reverse=reverse)

    with pytest.raises(ValueError, match=f"'y'.*{words}"):
        sbival.from_numpyro(model, np.zeros(shape))


def test_latent_states_in_scan():
    def model(y):
        def step(state, observed):
            state = sample("state", dist.Normal(state, 1))
            sample("y", dist.Normal(state, 1), obs=observed)
            return state, None

        scan(step, 0.0, y)

    truth, data = simulations(sbival.from_numpyro(model, np.zeros(4)))
    assert_standard_normal(
        np.hstack([np.diff(truth["state"], prepend=0), data["y"] - truth["state"]])
    )


def test_masked_values_are_finite_constants_that_the_density_ignores():
    def masked(y):
        mu = sample("mu", UNIT)
        with handlers.mask(mask=~jnp.isnan(y)):
            sample("y", dist.Normal(mu, 1), obs=y)

    model = sbival.from_numpyro(masked, np.array([1, np.nan]))
    truth, data = simulations(model)
    assert (data["y"][:, 1] == 0).all()
    assert_standard_normal(data["y"][:, 0] - truth["mu"])
    assert model.log_likelihood({"mu": 1.0}, {"y": np.array([1.0, 50])}) == pytest.approx(
        stats.norm.logpdf(0)
    )


def test_an_index_an_offset_or_a_shared_table_is_no_reuse():
    def offset(x, y):
        sample("y", dist.Normal(sample("b", UNIT) * x, 1), obs=y - x)

    def table(rows):
        sample("y", dist.Normal(sample("b", UNIT) * rows[:, 1], 1), obs=rows[:, 0])

    x = np.array([1.0, 2, 3])
    for call in [(offset, x, np.zeros(3)), (table, np.column_stack([np.zeros(3), x]))]:
        truth, data = simulations(sbival.from_numpyro(*call))
        assert_standard_normal(data["y"] - truth["b"][:, None] * x)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["negative binomial", "Gaussian process", "ODE, logistic growth", "masked panel, reparam"],
)
def test_gallery_models_simulate_finite_data_with_a_finite_density(name):
    model = sbival.from_numpyro(*models.GALLERY[name])
    truth, data = simulations(model, 32)
    assert np.isfinite(jax.jit(jax.vmap(model.log_likelihood))(truth, data)).all()


def test_data_that_round_out_of_their_support_are_blamed_on_the_prior():
    def model(y):
        sample("y", dist.Gamma(sample("shape", dist.LogNormal(-1, 2)), 1), obs=y)

    simulator = sbival.from_numpyro(model, np.ones(5))
    with pytest.warns(UserWarning, match=r"density of y .* \(data\['y'\] == 0\).any\(\)"):
        run = sbival.simulate(simulator, lambda *_: {"shape": jnp.ones(1)}, num_simulations=100)
    np.testing.assert_array_equal(run.failed, np.flatnonzero((run.data["y"] == 0).any(1)))
    assert {failure.stage for failure in run.failures.values()} == {"prior"}
