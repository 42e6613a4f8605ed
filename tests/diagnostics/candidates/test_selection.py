"""only=, exclude= and transform=."""

import jax.numpy as jnp
import numpy as np
import pytest

import sbival
from tests import helpers
from tests.helpers import firmly


def named(array):
    return {"mu": array[..., 0], "beta": array[..., 1:3], "beta_raw": array[..., 3]}


def check(**options):
    """Only beta[1] is wrong."""
    draws, truth, y = helpers.arrays(0, size=4, bias=[0, 0, 2, 0])

    def log_likelihood(params, y):
        theta = jnp.hstack([params["mu"], params["beta"], params["beta_raw"]])
        return helpers.log_likelihood(theta, y)

    return firmly.check(
        named(draws), named(truth), data=y, log_likelihood=log_likelihood, **options
    )


def parameters(report):
    return {name for name, own in report.quantities.items() if own.kind == "parameter"}


@pytest.mark.parametrize(
    ("options", "judged"),
    [
        ({"only": "mu"}, {"mu"}),
        ({"only": ["mu", "beta[0]"]}, {"mu", "beta[0]"}),
        ({"only": "beta"}, {"beta[0]", "beta[1]"}),
        ({"only": "beta*", "exclude": "beta[1]"}, {"beta[0]", "beta_raw"}),
        ({"exclude": iter(["beta"])}, {"mu", "beta_raw"}),
    ],
)
def test_the_verdict_covers_just_what_was_chosen(options, judged):
    report = check(**options)
    assert parameters(report) == set(report.estimates) == judged
    assert report.passed == ("beta[1]" not in judged)
    assert "log_likelihood" not in report.quantities
    assert "left out, and so the log-likelihood" in " ".join(report.unchecked)
    assert set(report.run.truth) == {"mu", "beta", "beta_raw"}


def test_quantities_still_get_all_the_parameters():
    report = check(only=["mu", "log_likelihood"], quantities={"last": lambda p, y: p["beta"][1]})
    assert report.quantities["log_likelihood"].rejected and report.quantities["last"].rejected
    assert not report.quantities["mu"].rejected


def test_a_quantity_can_be_excluded():
    report = check(exclude="log_likelihood")
    assert len(parameters(report)) == 4 and "log_likelihood" not in report.quantities


@pytest.mark.parametrize("wrap", [lambda f: f, sbival.external])
def test_a_transform_replaces_the_parameters(wrap):
    transform = wrap(lambda p: {"sum": p["mu"] + p["beta"][0], "gap": p["beta"][1] - p["mu"]})
    report = check(transform=transform)
    assert parameters(report) == {"sum", "gap"} and report.diagnosis[0].quantities == ("gap",)
    truth = helpers.arrays(0, size=4)[1]
    np.testing.assert_allclose(report.estimates["sum"].truth, truth[:, :2].sum(1), atol=1e-5)
    check(transform=transform, only="sum").assert_passed()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"only": "Mu"}, ValueError, r"'Mu' in only matches nothing.*beta\[0\].*beta_raw.*mu"),
        ({"exclude": "beta[2]"}, ValueError, r"'beta\[2\]' in exclude matches nothing"),
        ({"exclude": "*"}, ValueError, "leave no parameter"),
        ({"only": []}, ValueError, "only is empty"),
        ({"only": 0}, TypeError, "must be names"),
        ({"only": "mu", "transform": lambda p: {"a": p["mu"]}}, ValueError, "transform are: a"),
    ],
)
def test_a_bad_choice_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        check(**options)


def test_validate_refuses_a_bad_name_before_it_fits():
    fits = []

    def sampler(seed, y):
        fits.append(y)
        return np.zeros((9, 2))

    with pytest.raises(ValueError, match="matches nothing"):
        sbival.validate(helpers.simulator(), sbival.external(sampler), only="nu")
    assert len(fits) <= 1  # One shows the shapes.


def test_validate_judges_the_choice_without_keeping_the_draws():
    sampler = helpers.sampler(bias=jnp.array([0.0, 2.0]))
    options = {"num_simulations": 200, "keep_draws": False}
    firmly.validate(helpers.simulator(), sampler, only="theta[0]", **options).assert_passed()
    assert not firmly.validate(helpers.simulator(), sampler, only="theta[1]", **options).passed


def test_a_transform_that_gives_nan_fails_those_simulations():
    draws, truth, y = helpers.arrays(0)
    draws[7, 0, 0] = -100
    report = firmly.check(draws, truth, data=y, transform=lambda theta: jnp.log(theta + 50))
    assert list(report.failures) == [7]
