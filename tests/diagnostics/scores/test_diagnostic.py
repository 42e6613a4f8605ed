"""Wrong shapes, local errors and unused information, with no likelihood."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sbival
from benchmarks import subtle_faults
from tests import helpers
from tests.helpers import SD, assert_rate_at_least, assert_rate_at_most, firmly


def reports(fault, repeats, total=500, broken=True, **options):
    for seed in range(repeats):
        draws, truth, y = fault(np.random.default_rng(seed), total, broken)
        yield sbival.check(draws, truth, data=y, seed=seed, **options)


@pytest.mark.parametrize("name", ["pairs", "series", "square", "field", "covariates"])
def test_the_prior_fails_where_no_linear_summary_shows_the_information(name):
    fault = getattr(subtle_faults, f"{name}_ignored")
    found = list(reports(fault, 5, total=1000 if name == "covariates" else 200))
    assert_rate_at_least([not report.passed for report in found], 0.99)
    assert_rate_at_least([report.diagnosis[0].kind == "ignores_data" for report in found], 0.99)
    next(reports(fault, 1, 200, broken=False, level=helpers.NO_CHANCE)).assert_passed()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("turning_bend_lost", "shape"),
        ("ring_filled", "shape"),
        ("narrow_and_wide", "data_dependent_spread"),
        ("biased_in_waves", "data_dependent_bias"),
        ("biased_by_quadrant", "data_dependent_bias"),
        ("correlation_turns", "correlation"),
    ],
)
def test_subtle_faults_are_found_and_named(name, kind):
    found = reports(getattr(subtle_faults, name), 8, total=1000)
    assert_rate_at_least([kind in [own.kind for own in r.diagnosis[:1]] for r in found], 0.98)


@pytest.mark.slow
@pytest.mark.study
def test_right_bent_posteriors_fail_no_more_often_than_the_level():
    found = list(reports(subtle_faults.turning_bend_lost, 100, 100, broken=False, level=0.1))
    assert_rate_at_most([not report.passed for report in found], 0.1)
    assert not any(report.regions for report in found if report.passed)


@pytest.mark.slow
def test_the_order_of_the_draws_does_not_matter():
    def fails(seed):
        draws, truth, y = helpers.arrays(seed, total=100, num_draws=300)
        draws = np.take_along_axis(draws, draws[..., :1].argsort(1), 1)
        return sbival.check(draws, truth, data=y, seed=seed, level=0.05).verdict == "fail"

    assert_rate_at_most([fails(seed) for seed in range(30)], 0.05)


def test_dropping_the_draws_changes_no_p_value_and_no_region():
    def sampler(key, y):
        return helpers.sampler(spread=jnp.where(y[0] > 0, 0.6, 1))(key, y)

    kept, dropped = (
        sbival.validate(helpers.simulator(), sampler, num_simulations=2500, keep_draws=keep)
        for keep in (True, False)
    )
    assert dropped.run.draws is None and kept.regions
    for name, result in kept.quantities.items():
        assert dropped.quantities[name].tests == pytest.approx(result.tests, rel=1e-3)
    assert [own.text for own in dropped.regions] == [own.text for own in kept.regions]
    np.testing.assert_array_equal(dropped.worst_simulations, kept.worst_simulations)


def hidden_arrays(seed, broken=True):
    """The data's second half holds the information, as a product that no summary takes."""
    draws, truth, y = helpers.arrays(seed, total=200, size=1)
    random = np.random.default_rng([seed, 1])
    data = random.normal(size=(200, 40))
    data[:, 3] = y[:, 0] * np.sign(data[:, 17] * data[:, 29]) / 2**0.5
    return random.normal(size=draws.shape) if broken else draws, truth, data


def reveal(data):
    return data[..., 3] * jnp.sign(data[..., 17] * data[..., 29])


@pytest.mark.parametrize("form", ["function", "external", "array"])
def test_an_embedding_shows_what_the_summaries_miss(form):
    def check(broken):
        draws, truth, data = hidden_arrays(0, broken)
        embedding = {
            "function": reveal,
            "external": sbival.external(lambda own: float(own[3] * np.sign(own[17] * own[29]))),
            "array": np.asarray(reveal(data)),
        }[form]
        return firmly.check(draws, truth, data=data, embedding=embedding)

    report, right = check(True), check(False)
    assert report.verdict == "fail" and "embedding" in report.regions[0].text
    assert right.passed and "unless it shows in the embedding" in " ".join(right.unchecked)


def test_a_pass_admits_the_information_that_it_cannot_see():
    draws, truth, data = hidden_arrays(0)
    report = firmly.check(draws, truth, data=data)
    assert report.passed
    assert "same mean for every data set" in " ".join(report.unchecked)
    assert "embedding=" in " ".join(report.unchecked)
    known = helpers.check_arrays(0, options={"log_likelihood": helpers.log_likelihood})
    assert "leaves unused" not in " ".join(known.unchecked)


def test_an_array_can_stand_for_data_too_large_to_keep():
    draws, truth, data = hidden_arrays(0)
    report = firmly.check(draws, truth, embedding=reveal(data))
    assert report.verdict == "fail"
    right = firmly.check(hidden_arrays(0, False)[0], truth, embedding=reveal(data))
    assert right.passed and "returns the prior would pass" not in str(right)


def test_validate_takes_an_embedding():
    def prior(key, y):
        return jax.random.normal(key, (99, 2))

    report = firmly.validate(helpers.simulator(), prior, num_simulations=200, embedding=jnp.tanh)
    assert report.verdict == "fail" and "embedding[0]" in report.error_map.coordinates


@pytest.mark.parametrize(
    ("embedding", "message"),
    [
        (np.zeros((7, 3)), r"shape \(7, 3\), but there are 300 simulations"),
        (lambda y: jnp.log(y), r"embedding of simulation \d+ holds NaN"),
        (lambda y: jnp.resize(y, 2000), "2,000 numbers.*from 1 to 1,024"),
    ],
)
def test_a_bad_embedding_is_refused(embedding, message):
    with pytest.raises(ValueError, match=message):
        helpers.check_arrays(0, options={"embedding": embedding})


TOLERANCE = {"bias": 0.2, "spread": 0.3}


def _ring(random, y, draws):
    angle = random.uniform(0, 2 * np.pi, len(y))
    return draws, y / 2 + np.stack([np.cos(angle), np.sin(angle)], 1)


def _correlation(random, y, draws):
    return draws, y / 2 + SD * random.multivariate_normal([0, 0], [[1, 0.95], [0.95, 1]], len(y))


def _prior(random, y, draws):
    return random.normal(size=draws.shape), random.normal(y / 2, SD)


@pytest.mark.parametrize("useless", [_ring, _correlation, _prior])
def test_a_tolerance_does_not_pass_a_useless_posterior(useless):
    draws, _, y = helpers.arrays(0, total=1000)
    draws, truth = useless(np.random.default_rng(1), y, draws)
    helpers.assert_surely_rejected(sbival.check(draws, truth, data=y, tolerance=TOLERANCE))


@pytest.mark.slow
@pytest.mark.study
@pytest.mark.parametrize(("spread", "turning"), [(0.7, True), (1.3, False)])
def test_errors_at_the_edge_of_the_tolerance_do_not_fail(spread, turning):
    def fails(seed):
        draws, truth, y = helpers.arrays(seed, total=1000, spread=spread)
        draws += 0.2 * SD * (np.sign(y[:, None]) if turning else 1)
        return sbival.check(draws, truth, data=y, tolerance=TOLERANCE, level=0.05).verdict == "fail"

    assert_rate_at_most([fails(seed) for seed in range(14)], 0.05)


@pytest.mark.slow
def test_a_biased_angle_is_named_although_it_straddles_the_ends_of_its_range():
    def kinds(seed, **options):
        random = np.random.default_rng(seed)
        truth = random.uniform(-np.pi, np.pi, 1000)
        y = random.vonmises(truth, 10)
        draws = random.vonmises(y[:, None] + 0.1, 10, (1000, 99))
        return [own.kind for own in sbival.check(draws, truth, data=y, **options).diagnosis]

    assert_rate_at_least([kinds(seed)[:1] == ["bias"] for seed in range(20)], 0.9)
