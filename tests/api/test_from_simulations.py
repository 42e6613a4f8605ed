import jax
import numpy as np
import pytest

import sbival
from sbival.core.facts import SamplerFacts
from sbival.simulation.fitting.networks import Network
from tests import helpers
from tests.helpers import assert_rate_at_most, assert_same, assert_surely_rejected, firmly


def pairs(total=300, seed=0):
    return helpers.arrays(seed, total, num_draws=1)[1:]


def test_simulation_i_is_row_i_and_all_are_used():
    theta, x = pairs(1100)
    stored = sbival.from_simulations({"a": jax.numpy.asarray(theta)}, x.tolist())

    def sampler(key, y):
        return {"a": helpers.sampler()(key, y)}

    report = firmly.validate(stored, sampler)
    report.assert_passed()
    assert_same((report.run.truth["a"], report.run.data), (theta.astype(np.float32), x))
    assert sbival.simulate(stored, sampler, num_simulations=1000).num_simulations == 1000
    replayed = sbival.replay(stored, sampler, 1099)
    np.testing.assert_allclose(replayed.fit.draws["a"], report.run.draws["a"][1099], atol=1e-5)
    assert_surely_rejected(
        sbival.validate(sbival.from_simulations(theta + 1, x), helpers.sampler())
    )


@pytest.mark.parametrize("options", [{}, {"stop_early": True}])
@pytest.mark.parametrize("key", [lambda t: t[:, 0], lambda t: np.abs(t[:, 1])])
def test_sorted_simulations_raise_no_false_alarm(key, options):
    alarms, sampler = [], network()
    for seed in range(8):
        theta, x = pairs(200, seed)
        order = key(theta).argsort()
        stored = sbival.from_simulations(theta[order], x[order])
        alarms.append(not sbival.validate(stored, sampler, seed=seed, **options).passed)
    assert_rate_at_most(alarms, 0.01)
    with pytest.raises(ValueError, match="look sorted"):
        sbival.validate(stored, sampler, num_simulations=100)


def test_unsorted_simulations_are_not_taken_for_sorted():
    for seed in range(200):
        random = np.random.default_rng(seed)
        theta = np.hstack([random.standard_cauchy((150, 3)), random.random((150, 3)) < 0.03])
        assert not sbival.from_simulations(theta, np.zeros(150)).look_sorted


def test_nan_rows_fail_and_the_reject_rule_skips():
    theta, x = pairs()
    x[7, 0] = np.nan
    stored = sbival.from_simulations(theta, x)
    run = sbival.simulate(stored, helpers.sampler(), reject=lambda y: y[1] > 2)
    assert run.failed.tolist() == [7]
    assert_same(run.rejected, np.flatnonzero(x[:, 1] > 2))


def test_a_checkpoint_knows_every_stored_row(tmp_path):
    theta, x = pairs(100)
    sbival.simulate(sbival.from_simulations(theta, x), helpers.sampler(), checkpoint=tmp_path)
    sbival.simulate(sbival.from_simulations(theta, x), helpers.sampler(), checkpoint=tmp_path)
    x[-1] += 1
    with pytest.raises(ValueError, match="checksum"):
        sbival.simulate(sbival.from_simulations(theta, x), helpers.sampler(), checkpoint=tmp_path)


@pytest.mark.parametrize(
    ("theta", "x", "message"),
    [
        (np.zeros((5, 2)), np.zeros((2, 5)), r"theta \(5, 2\), x \(2, 5\)"),
        (np.zeros(5), {"x": np.zeros(5), "N": 50}, "N is a single number"),
        ({"a": np.ones(5)}, {"a": np.ones(5), "x": np.ones(5)}, "give the truth away"),
        (np.zeros(5), {}, "x holds no arrays"),
        (np.zeros(0), np.zeros(0), "none may be empty"),
    ],
)
def test_bad_arrays_are_refused(theta, x, message):
    with pytest.raises(ValueError, match=message):
        sbival.from_simulations(theta, x)


def test_more_than_are_stored_are_refused():
    stored = sbival.from_simulations(*pairs())
    with pytest.raises(ValueError, match="1,000, but 300 are stored"):
        sbival.validate(stored, helpers.sampler(), num_simulations=1000)
    with pytest.raises(ValueError, match="only 300 simulations"):
        sbival.replay(stored, helpers.sampler(), 300)


def network(spread=1.0, fails_at=None):
    """The closed-form posterior, in the form that the adapters give to the runner."""

    def sample(seed, x):
        if fails_at in x:
            raise FloatingPointError("no good")
        noise = np.random.default_rng(seed).normal(size=(len(x), 99, 2))
        return sbival.Fit(x[:, None] / 2 + spread * helpers.SD * noise)

    return Network(
        sample=sample,
        log_density=lambda theta, x, _: helpers.log_posterior(theta, x[:, None], spread),
        num_draws=99,
        settings={"num_draws": 99},
        facts=SamplerFacts(is_network=True, density_is_normalised=True),
    )


def test_a_networks_density_reaches_a_saved_run_and_a_run_without_draws(tmp_path):
    stored = sbival.from_simulations(*pairs())
    report = sbival.validate(stored, network(0.7))
    report.run.save(tmp_path / "run")
    lean = sbival.validate(stored, network(0.7), keep_draws=False)
    np.testing.assert_allclose(report.log_densities, helpers.log_posterior(*pairs(), 0.7))
    for other in (sbival.check(sbival.load_run(tmp_path / "run")), lean):
        assert_same((other.ranks, other.mean_log_density), (report.ranks, report.mean_log_density))
        assert other.coverage.direction == "overconfident"
    assert "log_q_draws" not in lean.run.info
    assert sbival.validate(stored, network(), only="theta[0]").coverage is None
    assert sbival.validate(stored, network(), only=["theta[0]", "hpd"]).coverage is not None


def test_one_data_set_that_breaks_a_network_fails_alone():
    theta, x = pairs()
    report = firmly.validate(sbival.from_simulations(theta, x), network(fails_at=x[77, 0]))
    assert (report.verdict, report.failed.tolist()) == ("pass", [77])
    assert "no good" in report.failures[77].message


@pytest.mark.parametrize("library", ["sbi", "bayesflow", "flowjax"])
def test_a_missing_library_gives_its_install_command(library, monkeypatch):
    def refuse(name):
        raise ImportError(name)

    make = getattr(sbival, f"{library}_sampler")
    monkeypatch.setattr("importlib.import_module", refuse)
    with pytest.raises(ImportError, match=rf"sbival\[{library}\].*pip install {library}"):
        make(None)
