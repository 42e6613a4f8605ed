"""The adapter against the real package, with networks that the tests train."""

import copy
import functools

import numpy as np
import pytest
from scipy import stats

import sbival
from benchmarks.observed import NoLog
from tests.helpers import NO_CHANCE, assert_same, assert_surely_rejected, firmly, library

pytestmark = [
    pytest.mark.slow,
    pytest.mark.peers,
    pytest.mark.filterwarnings("ignore:Maximum number of epochs"),
]
NOISE = 0.4


@pytest.fixture(autouse=True)
def torch():
    library("sbi")
    return library("torch")


def box():
    from sbi.utils import BoxUniform

    return BoxUniform(-library("torch").ones(2), library("torch").ones(2))


def pairs(seed, count):
    torch = library("torch")
    torch.manual_seed(seed)
    theta = box().sample((count,))
    return theta, theta + NOISE * torch.randn_like(theta)


@functools.cache
def trainer(kind="NPE", epochs=30):
    from sbi import inference, neural_nets

    own = {"density_estimator": neural_nets.MDNConfig(num_components=2)} if kind != "FMPE" else {}
    trainer = getattr(inference, kind)(box(), show_progress_bars=False, tracker=NoLog(), **own)
    trainer.append_simulations(*pairs(0, 2000)).train(max_num_epochs=epochs)
    return trainer


def direct():
    return trainer().build_posterior()


def stored(count=200):
    return sbival.from_simulations(*pairs(1, count))


def assert_like_its_own_draws(posterior, sampler, count=2000, **options):
    x = library("torch").tensor([0.9, -0.2])
    theirs = posterior.sample((count,), x=x[None], show_progress_bars=False, **options).numpy()
    ours = sampler(0, x).draws
    assert ours.shape == theirs.shape
    assert stats.ks_2samp(ours, theirs).pvalue.min() > NO_CHANCE


def test_the_draws_are_those_of_posterior_sample():
    assert_like_its_own_draws(direct(), sbival.sbi_sampler(direct(), num_draws=2000))


def test_a_trained_network_passes_a_tolerance_and_an_untrained_one_fails():
    good, bad = (sbival.sbi_sampler(trainer("NPE", n).build_posterior()) for n in (30, 1))
    both = firmly.compare(stored(500), {"bad": bad, "good": good}, tolerance=0.5)
    assert (both.best, both["good"].verdict, both["good"].num_simulations) == ("good", "pass", 500)
    assert_surely_rejected(both["bad"])
    assert "train" in both["bad"].diagnosis[0].remedy


def test_the_density_and_the_leakage_are_those_that_sbi_computes(torch):
    posterior, (theta, x) = direct(), pairs(1, 200)
    report = sbival.validate(sbival.from_simulations(theta, x), sbival.sbi_sampler(posterior))
    raw = posterior.log_prob_batched(theta[None], x, norm_posterior=False)[0].numpy()
    mass = posterior.leakage_correction(x, num_rejection_samples=2000).numpy()
    assert (1 - mass).mean() > 0.02
    assert report.fit_summary["outside_prior"] == pytest.approx((1 - mass).mean(), abs=0.01)
    assert float(report.mean_log_density) == pytest.approx((raw - np.log(mass)).mean(), abs=0.012)
    assert "outside the prior's support, and were rejected" in " ".join(str(report).split())
    draws = torch.tensor(report.run.draws).swapaxes(0, 1)
    assert draws.abs().max() <= 1
    higher = posterior.log_prob_batched(draws, x, norm_posterior=False).numpy() > raw
    assert np.abs(report.ranks["hpd"] - higher.sum(0)).max() <= 1


def test_without_rejection_the_leaked_draws_stay_and_are_counted():
    run = sbival.simulate(stored(), sbival.sbi_sampler(direct(), reject_outside_prior=False))
    outside = (np.abs(run.draws) > 1).any(2).mean(1)
    np.testing.assert_allclose(run.info["outside_prior"], outside)
    assert "were kept" in str(sbival.check(run))


def test_sampling_that_cannot_end_is_stopped_and_explained(torch):
    from sbi.inference import DirectPosterior
    from sbi.utils import BoxUniform

    def bounded_by(low, high):
        prior = BoxUniform(torch.tensor([low, -1.0]), torch.tensor([high, 1.0]))
        return sbival.sbi_sampler(DirectPosterior(direct().posterior_estimator, prior))

    with pytest.raises(RuntimeError, match=r"stopped, as 100\.0% of the network's draws lay out"):
        sbival.validate(stored(), bounded_by(50.0, 51.0))
    report = sbival.validate(stored(), bounded_by(0.6, 1.0))
    assert 10 < len(report.failed) < 190
    assert report.run.data[report.failed, 0].max() < 0.5
    assert "sampling was stopped" in report.failures[report.failed[0]].message
    assert report.fit_summary["most_outside_prior"] > 0.99


def test_the_seed_decides_the_draws_and_the_users_generators_are_left_alone(torch):
    sampler, simulations = sbival.sbi_sampler(direct()), stored(20)
    before = torch.get_rng_state().numpy(), np.random.get_state()[1]
    first, again, other = (sbival.simulate(simulations, sampler, seed=s).draws for s in (0, 0, 1))
    assert_same(before, (torch.get_rng_state().numpy(), np.random.get_state()[1]))
    assert_same(first, again)
    assert not np.array_equal(first, other)


def test_named_parameters_follow_the_stated_order_of_the_columns():
    theta, x = pairs(1, 60)
    named = sbival.from_simulations({"z": theta[:, 0], "a": theta[:, 1]}, {"x": x.double()})
    with pytest.raises(ValueError, match="in which order its columns hold them"):
        sbival.simulate(named, sbival.sbi_sampler(direct()))
    ours = sbival.simulate(named, sbival.sbi_sampler(direct(), names=["z", "a"]))
    plain = sbival.simulate(sbival.from_simulations(theta, x), sbival.sbi_sampler(direct()))
    assert_same((ours.draws["z"], ours.info), (plain.draws[..., 0], plain.info))


def test_wrong_shapes_and_objects_are_refused(torch):
    theta, x = pairs(1, 20)
    with pytest.raises(ValueError, match=r"shape \(1,\), but the network was trained on \(2,\)"):
        sbival.validate(sbival.from_simulations(theta, x[:, :1]), sbival.sbi_sampler(direct()))
    with pytest.raises(ValueError, match=r"in the simulations it has \(1,\)"):
        sbival.validate(sbival.from_simulations(theta[:, :1], x), sbival.sbi_sampler(direct()))
    with pytest.raises(TypeError, match="build_posterior"):
        sbival.sbi_sampler(trainer())
    with pytest.raises(TypeError, match=r"sbival\.sbi_sampler"):
        sbival.validate(stored(), direct())


def test_an_ensemble_mixes_its_members_draws_and_densities(torch):
    from sbi.inference import EnsemblePosterior

    members = [direct(), trainer("NPE", 1).build_posterior()]
    ensemble, (theta, x) = EnsemblePosterior(members, weights=[0.7, 0.3]), pairs(1, 4)
    sampler = sbival.sbi_sampler(ensemble, num_draws=4000)
    assert_like_its_own_draws(ensemble, sampler, 4000)
    run = sbival.simulate(sbival.from_simulations(theta, x), sampler)
    theirs = [float(ensemble.log_prob(theta[k, None], x=x[k, None])) for k in range(4)]
    np.testing.assert_allclose(run.info["log_q_truth"], theirs, atol=0.08)


def test_an_ensemble_may_be_nested_and_a_member_without_weight_plays_no_part(torch):
    from sbi.inference import EnsemblePosterior

    good, rough, broken = direct(), trainer("NPE", 1).build_posterior(), direct()
    broken.prior = torch.distributions.Independent(
        torch.distributions.Uniform(*torch.tensor([[50.0, 50], [51, 51]])), 1
    )
    inner = EnsemblePosterior([good, rough], weights=[1.0, 1.0])
    nested = EnsemblePosterior([inner, good, broken], weights=[6.0, 4.0, 0.0])
    sampler, (theta, x) = sbival.sbi_sampler(nested, num_draws=4000), pairs(1, 4)
    run = sbival.simulate(sbival.from_simulations(theta, x), sampler)
    flat = EnsemblePosterior([good, rough], weights=[0.7, 0.3])
    theirs = [float(flat.log_prob(theta[k, None], x=x[k, None])) for k in range(4)]
    assert sampler.settings["normalised"] and not run.failures
    np.testing.assert_allclose(run.info["log_q_truth"], theirs, atol=0.08)


def test_more_training_reaches_only_a_posterior_that_is_built_again():
    from sbi import inference, neural_nets

    network = neural_nets.MDNConfig(num_components=1)
    npe = inference.NPE(box(), density_estimator=network, show_progress_bars=False, tracker=NoLog())
    npe.append_simulations(*pairs(0, 200)).train(max_num_epochs=1)
    sampler, x = sbival.sbi_sampler(npe.build_posterior()), np.zeros(2)
    before = sampler(0, x).draws
    npe.train(max_num_epochs=3, resume_training=True)
    assert_same(sampler(0, x).draws, before)
    assert not np.array_equal(sbival.sbi_sampler(npe.build_posterior())(0, x).draws, before)


def test_flow_matching_has_its_own_draws_and_density():
    posterior, (theta, x) = trainer("FMPE", 3).build_posterior(sample_with="ode"), pairs(1, 3)
    assert_like_its_own_draws(posterior, sbival.sbi_sampler(posterior, num_draws=300), 300)
    run = sbival.simulate(sbival.from_simulations(theta, x), sbival.sbi_sampler(posterior))
    theirs = [
        float(posterior.log_prob(theta[k, None], x=x[k, None], norm_posterior=False))
        for k in range(3)
    ]
    np.testing.assert_allclose(run.info["log_q_truth"] + run.info["log_mass"], theirs, atol=0.02)


@pytest.mark.parametrize("method", ["mcmc", "rejection", "importance"])
def test_a_likelihood_network_has_coverage_but_no_mean_log_density(method):
    options = {
        "mcmc": {"num_chains": 2, "warmup_steps": 10, "thin": 2, "init_strategy": "proposal"},
        "rejection": {"num_iter_to_find_max": 2, "num_samples_to_find_max": 100},
        "importance": {},
    }[method]
    posterior = trainer("NLE").build_posterior(sample_with=method)
    simulations = stored(8)
    report = sbival.validate(simulations, sbival.sbi_sampler(posterior, num_draws=39, **options))
    assert report.run.draws.shape == (8, 40 if method == "mcmc" else 39, 2)
    assert np.corrcoef(report.run.draws.mean(1).ravel(), simulations.data.ravel())[0, 1] > 0.8
    assert report.mean_log_density is None
    assert 0 < report.expected_coverage(0.9) <= 1


def test_thinning_leaves_the_warm_up_as_long_as_the_users_own(monkeypatch):
    from sbi.samplers.mcmc import SliceSamplerVectorized

    steps, run = [], SliceSamplerVectorized.run

    def counted(self, num_samples, **options):
        steps.append(num_samples)
        return run(self, num_samples, **options)

    monkeypatch.setattr(SliceSamplerVectorized, "run", counted)
    posterior, (_, x) = trainer("NLE").build_posterior(sample_with="mcmc"), pairs(1, 1)
    options = {"num_chains": 2, "warmup_steps": 20, "init_strategy": "proposal"}
    posterior.sample((4,), x=x, show_progress_bars=False, **options)
    assert sbival.sbi_sampler(posterior, num_draws=4, **options)(0, x[0]).draws.shape == (4, 2)
    assert steps == [20 + 2, 20 + 2 * 10]


def test_amortised_vi_has_its_own_draws_and_density():
    posterior, (theta, x) = trainer("NLE").build_posterior(sample_with="vi"), pairs(1, 200)
    posterior.train_amortized(theta, x, max_num_iters=3, show_progress_bar=False)
    assert_like_its_own_draws(posterior, sbival.sbi_sampler(posterior, num_draws=2000))
    run = sbival.simulate(sbival.from_simulations(theta[:3], x[:3]), sbival.sbi_sampler(posterior))
    theirs = [float(posterior.log_prob(theta[k, None], x=x[k, None])) for k in range(3)]
    np.testing.assert_allclose(run.info["log_q_truth"], theirs, atol=1e-4)


def test_a_posterior_fitted_to_one_observation_is_refused():
    posterior = trainer("NLE").build_posterior(sample_with="vi")
    with pytest.raises(ValueError, match="fitted to one observation"):
        sbival.validate(stored(8), sbival.sbi_sampler(posterior))


def test_a_checkpoint_is_refused_once_the_network_has_changed(tmp_path, torch):
    posterior = copy.deepcopy(direct())
    first, again = (
        sbival.simulate(stored(40), sbival.sbi_sampler(posterior), checkpoint=tmp_path)
        for _ in range(2)
    )
    assert_same((first.draws, first.info), (again.draws, again.info))
    with torch.no_grad():
        next(posterior.posterior_estimator.parameters()).add_(0.1)
    with pytest.raises(ValueError, match="of another run"):
        sbival.simulate(stored(40), sbival.sbi_sampler(posterior), checkpoint=tmp_path)


def test_tensors_modules_and_a_batched_simulator_need_no_glue(torch):
    theta, x = pairs(1, 300)
    simulations = sbival.from_simulations(theta.requires_grad_(), x)
    module = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3))
    report = sbival.validate(simulations, sbival.sbi_sampler(direct()), embedding=module)
    observed = torch.tensor([[0.2, -0.3]])

    def judged(draws):
        return sbival.check_observed(
            report,
            observed,
            draws=draws,
            simulator=lambda theta: theta + NOISE * torch.randn_like(theta),
            embedding=module,
        )

    draws = direct().sample((500,), x=observed, show_progress_bars=False)
    assert [judged(own).predictive.verdict for own in (draws, draws + 5)] == ["pass", "fail"]
    assert module.training and module[1].num_batches_tracked == 0


def test_c2st_agrees_with_sbis(torch):
    from sbi.utils.metrics import c2st

    first, second = np.random.default_rng(0).normal(size=(2, 2000, 3)).astype(np.float32)
    theirs = float(c2st(torch.tensor(first + 0.6), torch.tensor(second), classifier="mlp"))
    assert sbival.compare_draws(first + 0.6, second).c2st == pytest.approx(theirs, abs=0.03)
