"""Sequential rounds and sets of trials, with networks that sbi really trains."""

import copy
import functools

import numpy as np
import pytest

import sbival
from benchmarks.observed import NoLog
from tests.helpers import library

pytestmark = [
    pytest.mark.slow,
    pytest.mark.peers,
    pytest.mark.filterwarnings("ignore:Maximum number of epochs"),
]
NOISE, OBSERVED, TOLERANCE = 0.5, [1.0, -2.0], 0.35


@pytest.fixture(autouse=True)
def torch():
    library("sbi")
    return library("torch")


def simulator(theta):
    return theta + NOISE * library("torch").randn_like(theta)


def prior():
    torch = library("torch")
    return library("sbi.utils").BoxUniform(-5 * torch.ones(2), 5 * torch.ones(2))


def new_npe(**options):
    network = library("sbi.neural_nets").posterior_nn(
        "mdn", hidden_features=20, num_components=1, **options
    )
    return library("sbi.inference").NPE(prior(), network, show_progress_bars=False, tracker=NoLog())


def posterior_of(npe, **options):
    npe.train(max_num_epochs=40, learning_rate=3e-3, **options)
    return npe.build_posterior().set_default_x(library("torch").tensor([OBSERVED]))


def pairs(proposal, count):
    theta = proposal.sample((count,))
    return theta, simulator(theta)


@functools.cache
def first_round():
    library("torch").manual_seed(0)
    npe = new_npe().append_simulations(*pairs(prior(), 3000))
    return npe, posterior_of(npe)


def judged(held_out, posterior, proposal=None, tolerance=TOLERANCE):
    stored = sbival.from_simulations(*held_out, log_proposal=proposal)
    return sbival.validate(stored, sbival.sbi_sampler(posterior), tolerance=tolerance)


def test_snpe_passes_with_its_correction_and_fails_without(torch):
    npe, proposal = first_round()
    torch.manual_seed(1)
    second, held_out = pairs(proposal, 3000), pairs(proposal, 2000)
    right = posterior_of(copy.deepcopy(npe).append_simulations(*second, proposal=proposal))
    wrong = posterior_of(new_npe().append_simulations(*second))
    reports = {
        "forgotten": judged(held_out, wrong, proposal, None),
        "right": judged(held_out, right, proposal),
    }
    assert [report.verdict for report in reports.values()] == ["fail", "pass"], reports
    assert "proposal=" in reports["forgotten"].diagnosis[0].remedy
    assert sbival.compare(reports).best == "right"
    for posterior in (right, wrong):
        untold = judged([part[:300] for part in held_out], posterior)
        assert (untold.verdict, untold.diagnosis[0].kind) == ("inconclusive", "stray_truths")


def test_tsnpe_passes_and_one_trained_on_another_simulator_fails(torch):
    utils, (_, first) = library("sbi.utils"), first_round()
    torch.manual_seed(2)
    accepts = utils.get_density_thresholder(first, 1e-3, num_samples_to_estimate_support=20_000)
    proposal = utils.RestrictedPrior(prior(), accepts, sample_with="rejection")
    (theta, x), held_out = pairs(proposal, 4000), pairs(proposal, 1500)
    network = library("sbi.neural_nets").posterior_nn("mdn", hidden_features=30, num_components=3)
    verdicts = []
    for data in (x, theta + 0.4 * (x - theta)):
        npe = library("sbi.inference").NPE(
            prior(), network, show_progress_bars=False, tracker=NoLog()
        )
        posterior = posterior_of(npe.append_simulations(theta, data))
        verdicts.append(judged(held_out, posterior, proposal).verdict)
    assert verdicts == ["pass", "fail"]
    assert judged([part[:300] for part in held_out], posterior).verdict == "inconclusive"


def test_fresh_simulations_take_sbis_prior_and_a_torch_simulator(torch):
    posterior = first_round()[1]
    torch.manual_seed(3)
    sampler = sbival.sbi_sampler(posterior)
    run = sbival.simulate(sbival.from_simulations(*pairs(prior(), 300)), sampler)
    answer = sbival.check_observed(run, OBSERVED, simulator=simulator, sampler=sampler)
    draws = posterior.sample((20_000,), show_progress_bars=False).numpy()
    found = np.array([(own.bias, own.spread) for own in answer.local.errors.values()])
    true = np.column_stack([draws.mean(0) - OBSERVED, draws.std(0)]) / NOISE
    np.testing.assert_allclose(found, true, atol=0.25)


def test_a_network_gets_a_list_of_trials_padded_with_nan(torch):
    nets = library("sbi.neural_nets.embedding_nets")
    torch.manual_seed(4)
    theta, sizes = prior().sample((800,)), torch.randint(1, 7, (800,))
    x = simulator(theta[:, None].repeat(1, 6, 1))
    x[torch.arange(6) >= sizes[:, None]] = torch.nan
    embedding = nets.PermutationInvariantEmbedding(nets.FCEmbedding(2, 8), 8)
    npe = new_npe(embedding_net=embedding, z_score_x="none")
    npe.append_simulations(theta[:500], x[:500], exclude_invalid_x=False).train(max_num_epochs=5)
    sampler = sbival.sbi_sampler(npe.build_posterior())
    listed = [own[:size] for own, size in zip(x[500:], sizes[500:], strict=True)]
    reports = [
        sbival.validate(sbival.from_simulations(theta[500:], own), sampler)
        for own in (x[500:], listed)
    ]
    assert reports[0].p_value == reports[1].p_value and not reports[0].failures
