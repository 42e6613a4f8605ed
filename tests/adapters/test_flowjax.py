"""The adapter against the real package, with a flow that the tests train."""

import functools

import jax
import numpy as np
import pytest

import sbival
from tests import helpers
from tests.helpers import assert_surely_rejected, firmly, library

pytestmark = [pytest.mark.slow, pytest.mark.peers]


@functools.cache
def flows():
    """Before training, and after each of two spells of it."""
    library("flowjax")
    from flowjax.distributions import Normal
    from flowjax.flows import masked_autoregressive_flow
    from flowjax.train import fit_to_data

    key, pairs = jax.random.key(0), helpers.arrays(0, 5000, num_draws=1)[1:]
    found = [
        masked_autoregressive_flow(key, base_dist=Normal(np.zeros(2)), cond_dim=2, flow_layers=2)
    ]
    for epochs in (1, 10):
        options = {"max_epochs": epochs, "learning_rate": 3e-3, "show_progress": False}
        found.append(fit_to_data(key, found[-1], pairs, **options)[0])
    return found


def stored(total=500):
    return sbival.from_simulations(*helpers.arrays(1, total, num_draws=1)[1:])


@pytest.mark.parametrize("simulator", [stored(), helpers.simulator()], ids=["stored", "traced"])
def test_validating_after_every_epoch_compiles_once_and_gives_a_rising_number(simulator):
    first, *later = (sbival.flowjax_sampler(flow) for flow in flows())
    reports = [firmly.validate(simulator, first, num_simulations=500, tolerance=0.4)]
    with helpers.compilations() as compiled:
        reports += [
            firmly.validate(simulator, own, num_simulations=500, tolerance=0.4) for own in later
        ]
    assert not compiled
    assert_surely_rejected(reports[0])
    reports[-1].assert_passed()
    numbers = [float(report.mean_log_density) for report in reports]
    exact = helpers.log_posterior(reports[0].run.truth, reports[0].run.data).mean()
    assert numbers[0] < numbers[1] and numbers[2] == pytest.approx(exact, abs=0.06)


def test_the_density_is_the_flows_own_at_every_draw_and_truth():
    flow = flows()[-1]
    run = sbival.simulate(stored(130), sbival.flowjax_sampler(flow, bounds=(-1, [1, np.inf])))
    helpers.assert_normal(run.draws, run.data / 2, helpers.SD, atol=0.1)
    np.testing.assert_allclose(run.info["log_q_truth"], flow.log_prob(run.truth, run.data), 1e-4)
    at_draws = flow.log_prob(run.draws, run.data[:, None])
    np.testing.assert_allclose(run.info["log_q_draws"], at_draws, 1e-4)
    outside = (run.draws < -1).any(2) | (run.draws[..., 0] > 1)
    assert sbival.check(run).fit_summary["outside_prior"] == pytest.approx(outside.mean())


def test_one_data_set_takes_a_key_and_gives_named_draws():
    sampler = sbival.flowjax_sampler(flows()[-1], num_draws=500, names=["b", "a"])
    draws = sampler(jax.random.key(0), [2.0, -2.0]).draws
    np.testing.assert_allclose([draws["b"].mean(), draws["a"].mean()], [1, -1], atol=0.25)


def test_what_is_no_conditional_flow_is_refused():
    flow = flows()[0]
    with pytest.raises(TypeError, match="the flow is the first"):
        sbival.flowjax_sampler((flow, {}))
    with pytest.raises(ValueError, match="no condition"):
        sbival.flowjax_sampler(flow.base_dist)
