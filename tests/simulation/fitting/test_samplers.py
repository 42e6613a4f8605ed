"""A wrapped sampler keeps what it can do, and a wrapper that may change anything is called."""

import dataclasses
import functools

import jax
import numpy as np
import pytest

import sbival
from sbival.core.facts import SamplerFacts
from sbival.simulation.fitting.samplers import MappedSampler, SiteSampler
from tests import helpers
from tests.api.test_from_simulations import network, pairs
from tests.helpers import SD, assert_same, simulator
from tests.simulation.test_pilot import autoregressive

CHAIN = sbival.MarkovChain(autoregressive)


def widen(draws, y):
    return y / 2 + 2 * (draws - y / 2)


def run_of(sampler, **options):
    return sbival.simulate(simulator(), sampler, num_simulations=40, **options)


def shifting(sampler):
    @functools.wraps(sampler)
    def shifted(key, y):
        fit = sampler(key, y)
        return getattr(fit, "draws", fit) + 100

    return shifted


def jitted_and_renamed(sampler):
    return functools.wraps(sampler)(jax.jit(lambda key, y: sampler(key, y).draws + 100))


def batched(sizes):
    def fit(seed, y):
        sizes.append(len(y))
        return np.random.default_rng(seed).normal(y[:, None] / 2, SD, (len(y), 9, 2))

    return sbival.external(fit, batched=True)


def in_numpy(seed, y, thinning):
    return y / 2 + SD * helpers.autoregressive(seed, (1, 99, 2), 0.95**thinning)[0]


@pytest.mark.parametrize(
    ("wrap", "shift"),
    [
        (functools.partial, 0),
        (jax.jit, 0),
        (sbival.MarkovChain, 0),
        (shifting, 100),
        (jitted_and_renamed, 100),
        (lambda chain: jax.jit(shifting(shifting(chain))), 200),
        (lambda chain: MappedSampler(chain, lambda draws, _: draws + 3), 3),
    ],
)
def test_a_chain_keeps_its_pilot(wrap, shift):
    plain, wrapped = run_of(CHAIN), run_of(wrap(CHAIN))
    assert wrapped.facts.sampler.thinning == plain.facts.sampler.thinning > 20
    assert (wrapped.notes, wrapped.thinned) == (plain.notes, True)
    np.testing.assert_allclose(wrapped.draws, plain.draws + shift, atol=1e-4)


def test_an_external_chain_keeps_its_pilot_wherever_it_is_marked():
    marked = sbival.MarkovChain(sbival.external(in_numpy))
    plain = run_of(marked)
    assert_same(run_of(sbival.external(sbival.MarkovChain(in_numpy))).draws, plain.draws)
    assert_same(run_of(sbival.external(shifting(marked))).draws, plain.draws + 100)
    unsure = run_of(sbival.external(shifting(sbival.MarkovChain(in_numpy))))
    assert (unsure.thinned, "pilot went unused" in unsure.notes[0]) == (False, True)


def test_a_wrapper_that_shuffles_a_chain_cannot_talk_the_pilot_out_of_thinning():
    @functools.wraps(CHAIN)
    def shuffled(key, y):
        return jax.random.permutation(key, CHAIN(key, y).draws)

    assert run_of(shuffled).facts.sampler.thinning >= 10


@pytest.mark.parametrize("wrap", [functools.partial, sbival.external, jax.jit])
def test_a_network_keeps_its_density_and_its_batches(wrap):
    plain, wrapped = run_of(network()), run_of(wrap(network()))
    assert_same((wrapped.draws, wrapped.info), (plain.draws, plain.info))
    assert (wrapped.facts, wrapped.settings) == (plain.facts, plain.settings)


def test_a_function_around_a_network_is_called_and_says_what_it_loses():
    run = run_of(shifting(network()))
    assert run.draws.min() > 90
    assert (run.info, run.facts.sampler.is_network) == ({}, True)
    assert run.facts.sampler.density_is_normalised is None
    assert "density and batching went unused" in run.notes[0]


def test_a_mapped_network_gives_the_mapped_draws_and_no_density():
    mapped = MappedSampler(MappedSampler(network(0.25), widen), widen)
    stored = sbival.from_simulations(*pairs())
    run, right = (sbival.simulate(stored, sampler) for sampler in (mapped, network()))
    close = functools.partial(np.testing.assert_allclose, atol=1e-4)
    close(run.draws, right.draws)
    close(mapped(0, np.ones(2)).draws, network()(0, np.ones(2)).draws)
    close(*(sbival.replay(stored, sampler, 3).fit.draws for sampler in (mapped, network())))
    assert (run.info, "density went unused" in run.notes[0]) == ({}, True)


@pytest.mark.parametrize(
    ("wrap", "shift"),
    [
        (functools.partial, 0),
        (sbival.external, 0),
        (shifting, 100),
        (lambda fit: MappedSampler(fit, lambda draws, y: draws + len(y)), 2),
    ],
)
def test_an_external_sampler_keeps_its_batches(wrap, shift):
    assert_same(run_of(wrap(batched(sizes := []))).draws, run_of(batched([])).draws + shift)
    assert sizes == [32, 8]


def test_a_partial_with_arguments_stays_external():
    fit = functools.partial(sbival.external(lambda seed, y, size: np.tile(y, (size, 1))), size=3)
    assert run_of(fit).num_draws == 3


@pytest.mark.parametrize("wrap", [lambda site: site, shifting, jax.jit])
def test_an_adapters_sampler_keeps_its_facts_settings_and_notes(wrap):
    def fit(key, y, thinning=1):
        return sbival.Fit(autoregressive(key, y, thinning, 100), num_chains=2)

    facts = SamplerFacts(centred_sites=("theta",))
    site = SiteSampler(fit, {"kernel": "AR"}, lambda _: facts, ("A note.",), num_chains=2)
    for sampler, thinning in ((site, None), (sbival.MarkovChain(site, thinning=7), 7)):
        run = run_of(wrap(sampler))
        assert run.facts.sampler == dataclasses.replace(facts, thinning=thinning)
        assert (run.settings["sampler"]["kernel"], run.notes) == ("AR", ("A note.",))
    assert run.num_chains == 2


def test_a_network_is_no_markov_chain():
    with pytest.raises(TypeError, match="takes no thinning"):
        run_of(sbival.MarkovChain(network()))


def test_an_edited_map_is_another_run(tmp_path):
    run_of(MappedSampler(batched([]), lambda draws, _: draws + 1), checkpoint=tmp_path)
    with pytest.raises(ValueError, match="code has changed"):
        run_of(MappedSampler(batched([]), lambda draws, _: draws + 2), checkpoint=tmp_path)
