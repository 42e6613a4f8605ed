"""The adapter against the real package, with networks that the tests train."""

import functools

import numpy as np
import pytest
from scipy import stats

import sbival
from tests.helpers import assert_same, firmly, library

pytestmark = [pytest.mark.slow, pytest.mark.peers]


def simulations(seed, count):
    """A location, and a positive scale whose log is observed with noise."""
    random = np.random.default_rng(seed)
    hidden = random.normal(size=(count, 2))
    theta = {"mu": hidden[:, :1], "sigma": np.exp(hidden[:, 1:])}
    return theta, {"x": random.normal(hidden)}


@functools.cache
def workflow(network="CouplingFlow", epochs=8):
    bf = library("bayesflow")
    library("keras").utils.set_random_seed(0)
    small = {"subnet_kwargs": {"widths": (16, 16)}}
    own = {"depth": 2} if network == "CouplingFlow" else {"total_steps": 100}
    adapter = (
        bf.Adapter()
        .to_array()
        .constrain("sigma", lower=0, method="exp")
        .convert_dtype("float64", "float32")
        .concatenate(["sigma", "mu"], into="inference_variables")
        .rename("x", "inference_conditions")
    )
    made = bf.BasicWorkflow(
        adapter=adapter,
        inference_network=getattr(bf.networks, network)(**own, **small),
        initial_learning_rate=1e-2,
    )
    theta, x = simulations(0, 4096)
    if epochs:
        made.fit_offline(theta | x, epochs=epochs, batch_size=128, verbose=0)
    return made


def test_draws_and_density_are_on_the_simulators_scale():
    theta, x = simulations(1, 300)
    sampler = sbival.bayesflow_sampler(workflow(), bounds={"mu": (0, np.inf)})
    report = firmly.validate(sbival.from_simulations(theta, x), sampler, tolerance=0.7)
    report.assert_passed()
    np.testing.assert_allclose(report.log_densities, workflow().log_prob(theta | x), atol=1e-3)
    hidden = np.hstack([theta["mu"], np.log(theta["sigma"])])
    exact = stats.norm.logpdf(hidden, x["x"] / 2, 0.5**0.5).sum(1) - hidden[:, 1]
    assert np.abs(report.log_densities - exact).mean() < 0.25
    negative = (report.run.draws["mu"] < 0).mean()
    assert report.fit_summary["outside_prior"] == pytest.approx(negative)
    last = {name: own[-1] for name, own in report.run.draws.items()}
    theirs = workflow().log_prob(last | {"x": np.tile(x["x"][-1], (99, 1))})
    np.testing.assert_allclose(report.run.info["log_q_draws"][-1], theirs, atol=1e-3)


def test_the_seed_decides_the_draws_and_scalars_need_no_axis():
    theta, x = simulations(1, 40)
    flat = sbival.from_simulations({name: own[:, 0] for name, own in theta.items()}, x)
    first, again, other = (
        sbival.simulate(flat, sbival.bayesflow_sampler(workflow()), seed=seed).draws["mu"]
        for seed in (0, 0, 1)
    )
    assert first.shape == (40, 99)
    assert_same(first, again)
    assert not np.array_equal(first, other)


def test_a_network_without_a_density_is_judged_without_it():
    sampler = sbival.bayesflow_sampler(workflow("ConsistencyModel", 1), steps=2)
    report = sbival.validate(sbival.from_simulations(*simulations(1, 100)), sampler)
    assert (report.num_draws, report.coverage, report.mean_log_density) == (99, None, None)
    assert any("gave no density" in note for note in report.notes)


def test_a_parameter_without_a_truth_is_noted():
    theta, x = simulations(1, 100)
    stored = sbival.from_simulations({"mu": theta["mu"]}, x)
    report = sbival.validate(stored, sbival.bayesflow_sampler(workflow()))
    assert list(report.estimates) == ["mu[0]"]
    assert "sigma" in report.notes[0] and report.coverage is None


def test_wrong_inputs_are_refused():
    theta, x = simulations(1, 20)
    sampler = sbival.bayesflow_sampler(workflow())
    with pytest.raises(ValueError, match="takes the data by name"):
        sbival.validate(sbival.from_simulations(theta, x["x"]), sampler)
    with pytest.raises(ValueError, match="a dict with the network's names"):
        sbival.validate(sbival.from_simulations({"m": theta["mu"]}, x), sampler)
    with pytest.raises(RuntimeError, match="raised an error for 8 data sets"):
        sbival.validate(sbival.from_simulations(theta, {"y": x["x"]}), sampler)
    with pytest.raises(ValueError, match="untrained"):
        sbival.bayesflow_sampler(workflow(epochs=0))
    with pytest.raises(TypeError, match="must be a BayesFlow workflow"):
        sbival.bayesflow_sampler(theta)


def test_a_summary_network_with_a_shared_condition_has_its_own_density():
    bf, random = library("bayesflow"), np.random.default_rng(0)
    simulator = bf.make_simulator(
        [lambda: {"mu": random.normal(size=2)}, lambda mu, N: {"x": random.normal(mu.sum(), 1, N)}],
        meta_fn=lambda: {"N": 400},
    )
    adapter = (
        bf.Adapter()
        .broadcast("N", to="x")
        .as_set("x")
        .convert_dtype("float64", "float32")
        .rename("mu", "inference_variables")
        .rename("x", "summary_variables")
        .sqrt("N")
        .rename("N", "inference_conditions")
    )
    made = bf.BasicWorkflow(
        simulator,
        adapter,
        inference_network=bf.networks.CouplingFlow(depth=1),
        summary_network=bf.networks.DeepSet(summary_dim=2, depth=1),
    )
    made.fit_online(epochs=1, num_batches_per_epoch=2, batch_size=8, verbose=0)
    given = simulator.sample(8)
    stored = sbival.from_simulations({"mu": given["mu"]}, {"x": given["x"]})
    sampler = sbival.bayesflow_sampler(made, shared={"N": given["N"]})
    run = sbival.simulate(stored, sampler, batch_size=8)
    np.testing.assert_allclose(run.info["log_q_truth"], made.log_prob(given), atol=1e-3)


def untrained(adapter, width=1):
    """An estimator of theta, which the adapter has put into the network's variables."""
    bf = library("bayesflow")
    kind = getattr(bf, "BasicEstimator", None) or bf.ContinuousApproximator
    network = bf.networks.CouplingFlow(depth=0)  # So the variables are standard normal.
    made = kind(adapter=adapter, inference_network=network, standardize=None)
    made.build_from_data(adapter({"theta": np.full((2, width), 0.5), "x": np.ones((2, 1))}))
    return made


def adapter_of(*steps):
    adapter = library("bayesflow").Adapter().convert_dtype("float64", "float32")
    for name, arguments, options in steps:
        adapter = getattr(adapter, name)(*arguments, **options)
    return adapter.rename("theta", "inference_variables").rename("x", "inference_conditions")


def simulated(sampler, theta):
    stored = sbival.from_simulations({"theta": theta}, {"x": np.ones((len(theta), 1))})
    return sbival.simulate(stored, sampler, batch_size=8)


NEAR_200 = [("constrain", ["theta"], {"lower": 0}), ("shift", ["theta"], {"by": -200.0})]
SPLIT = [
    ("log", ["theta"], {}),
    ("rename", ["theta", "logs"], {}),
    ("split", ["logs"], {"into": ["a", "b"]}),
    ("concatenate", [["a", "b"]], {"into": "theta"}),
]


def softplus_density(theta):
    return stats.norm.logpdf(np.log(np.expm1(theta))) - np.log(-np.expm1(-theta))


@pytest.mark.parametrize(
    ("steps", "exact"),
    [
        (NEAR_200, stats.norm(200).logpdf),
        ([("constrain", ["theta"], {"upper": 1})], lambda theta: softplus_density(1 - theta)),
        ([("constrain", ["theta"], {"lower": 0})], softplus_density),
        ([("constrain", ["theta"], {"lower": 0, "upper": 1})], stats.johnsonsb(0, 1).logpdf),
        (SPLIT, stats.lognorm(1).logpdf),
        ([("apply", ["x"], {"forward": "exp", "inverse": "log"})], stats.norm.logpdf),
    ],
)
def test_the_density_is_that_of_the_draws_under_any_known_transform(steps, exact):
    sampler = sbival.bayesflow_sampler(untrained(adapter_of(*steps), 2))
    truth = sampler(0, {"x": np.ones(1)}).draws["theta"][:8]
    run = simulated(sampler, truth)
    np.testing.assert_allclose(run.info["log_q_truth"], exact(truth).sum(-1), atol=2e-3)
    drawn = exact(run.draws["theta"].astype(float)).sum(-1)
    np.testing.assert_allclose(run.info["log_q_draws"], drawn, atol=2e-3)


def test_a_transform_without_a_jacobian_does_not_win_a_comparison():
    register = library("keras").saving.register_keras_serializable("tests")

    @register
    def stretch(x):
        return x * 1e4

    @register
    def shrink(x):
        return x / 1e4

    custom = adapter_of(("apply_serializable", ["theta"], {"forward": shrink, "inverse": stretch}))
    samplers = {
        "custom": sbival.bayesflow_sampler(untrained(custom)),
        "scaled": sbival.bayesflow_sampler(
            untrained(adapter_of(("scale", ["theta"], {"by": 1e-4})))
        ),
    }
    theta = np.random.default_rng(0).normal(0, 1e4, (64, 1))
    both = sbival.compare(
        {name: sbival.check(simulated(own, theta)) for name, own in samplers.items()}
    )
    assert both["custom"].mean_log_density is None and both.ranking.measure == "miscalibration"
    assert "SerializableCustomTransform of theta has no log-Jacobian" in both.ranking.notes[-1]
    exact = stats.norm.logpdf(theta[:, 0], 0, 1e4)
    np.testing.assert_allclose(both["scaled"].log_densities, exact, atol=1e-3)


def test_an_ensembles_density_has_the_weights_of_its_draws():
    bf = library("bayesflow")
    kind = getattr(bf, "EnsembleEstimator", None) or bf.EnsembleApproximator
    shifts = {"near": 0.0, "far": -20.0}
    ensemble = kind(
        {n: untrained(adapter_of(("shift", ["theta"], {"by": x}))) for n, x in shifts.items()}
    )
    ensemble.built = True
    for weights, far in (({"near": 1, "far": 9}, 0.9), ({"near": 1}, 0)):
        sampler = sbival.bayesflow_sampler(ensemble, member_weights=weights)
        run = simulated(sampler, np.zeros((8, 1)))
        draws = run.draws["theta"][..., 0]
        assert (draws > 10).mean() == pytest.approx(far, abs=0.15)
        exact = np.log((1 - far) * stats.norm.pdf(draws) + far * stats.norm.pdf(draws, 20))
        np.testing.assert_allclose(run.info["log_q_draws"], exact, atol=1e-3)
