"""What `check` does with its input. Its error rates are in test_verdict.py."""

import json

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import sbival
from tests import helpers
from tests.helpers import firmly


def test_ranks_of_parameters_and_quantities_equal_numpy():
    draws, truth, y = helpers.arrays(0, total=70)
    quantities = {"product": lambda theta, y: theta.prod(), "error": lambda theta, y: theta - y}
    report = sbival.check(
        draws, truth, data=y, log_likelihood=helpers.log_likelihood, quantities=quantities
    )
    for name, f in {
        "theta[1]": lambda x: x[..., 1],
        "error[0]": lambda x: x[..., 0],
        "product": lambda x: x.prod(-1),
        "log_likelihood": lambda x: -((x - y[:, None]) ** 2).sum(-1),
    }.items():
        np.testing.assert_array_equal(report.ranks[name], (f(draws) < f(truth[:, None])).sum(1))
    assert {"tarp", "tarp_data", "mahalanobis"} < set(report.ranks)
    assert (report.num_simulations, report.num_draws) == (70, 99)
    np.testing.assert_allclose(
        report.z_scores["theta[0]"], ((draws.mean(1) - truth) / draws.std(1, ddof=1))[:, 0]
    )
    np.testing.assert_allclose(
        report.contraction["theta[0]"], (1 - draws.var(1, ddof=1) / truth.var(0))[:, 0]
    )
    expected = sbival.sbc_uniformity_pvalue(report.ranks["product"], num_draws=99)["min_p_value"]
    assert report.quantities["product"].chi_square_p_value == pytest.approx(expected)


def test_dicts_are_named_by_path_and_constants_are_noted():
    draws, truth, _ = helpers.arrays(0, size=5)

    def tree(x):
        return {"mu": x[..., 0], "L": x[..., 1:].reshape(*x.shape[:-1], 2, 2) * np.tri(2)}

    report = firmly.check(tree(draws), tree(truth))
    assert list(report.ranks)[:4] == ["L[0,0]", "L[1,0]", "L[1,1]", "mu"]
    assert "in every simulation: L[0,1]" in " ".join(report.notes)
    assert report.passed
    assert "Whether the sampler uses its data" in str(report)


def test_a_constant_that_differs_by_rounding_is_no_fault_but_a_wrong_one_is():
    draws, truth, _ = (x.astype(np.float32) for x in helpers.arrays(0))
    truth[:, 1], draws[..., 1] = 1, np.nextafter(np.float32(1), np.float32(0))
    assert firmly.check(draws, truth).passed
    draws[..., 1] = 0.999
    assert firmly.check(draws, truth).quantities["theta[1]"].rejected


def test_simulations_with_nan_are_named_and_never_ranked():
    draws, truth, y = helpers.arrays(0, total=100)
    draws[3, 7, 0], truth[50, 1], y[99, 0] = np.nan, np.nan, np.inf
    report = firmly.check(draws, truth, data=y)
    assert report.failed.tolist() == [3, 50, 99]
    assert len(report.ranks["theta[0]"]) == 97
    assert (report.verdict, report.passed) == ("inconclusive", False)
    assert firmly.check(draws, truth, data=y, max_failed=0.03).passed
    assert firmly.check(draws * np.nan, truth).verdict == "inconclusive"


def test_a_nan_quantity_fails_its_simulation_but_draws_outside_the_support_count():
    draws, truth, y = helpers.arrays(0, total=100)
    y[4] = -50
    report = firmly.check(draws, truth, data=y, quantities={"q": lambda t, y: jnp.log(y + 20 + t)})
    assert report.failed.tolist() == [4]
    assert "q[0] is NaN" in report.failures[4].message
    report = firmly.check(draws, np.abs(truth), log_likelihood=lambda t, _: jnp.log(t).sum())
    assert (report.verdict, len(report.failed)) == ("fail", 0)
    assert "NaN at" in " ".join(report.notes)


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e-20), (0, 1e120)])
def test_the_verdict_ignores_units(offset, scale):
    for spread, verdict in ((1, "pass"), (0.7, "fail")):
        draws, truth, y = (offset + scale * x for x in helpers.arrays(0, spread=spread))
        report = firmly.check(draws, truth, data=y)
        assert report.verdict == verdict
        np.testing.assert_array_equal(
            report.ranks["theta[0]"], (draws < truth[:, None]).sum(1)[:, 0]
        )


def test_mixed_precision_does_not_tell_truth_from_draws():
    random = np.random.default_rng(0)
    values = random.choice([0.1, 0.7], (500, 20))
    report = firmly.check(values[:, 1:].astype(np.float32), values[:, 0])
    assert report.passed
    assert "differ in precision" in " ".join(report.notes)


def test_too_few_simulations_are_inconclusive():
    assert helpers.check_arrays(0, total=1).verdict == "inconclusive"
    report = helpers.check_arrays(0, total=5, num_draws=1)
    assert "too few simulations" in report.reason


@pytest.mark.parametrize("seed", helpers.slow_except(range(6), 0, 1))
def test_any_small_input_gives_a_coherent_report(seed):
    random = np.random.default_rng(seed)
    total, size, num_draws = (int(random.choice(c)) for c in ([2, 21, 33], [1, 3], [1, 2, 3, 12]))
    level, bias = random.choice([0.01, 0.5]), random.choice([0, 5])
    report = helpers.check_arrays(
        seed, total=total, size=size, num_draws=num_draws, bias=bias, options={"level": level}
    )
    assert (report.verdict == "fail") == (report.p_value <= level) == bool(report.diagnosis)
    assert report.p_value == min(result.p_value for result in report.quantities.values())
    assert all(0 <= ranks.min() <= ranks.max() <= num_draws for ranks in report.ranks.values())
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["verdict"] == report.verdict
    assert str(report).startswith(report.verdict.upper())


def test_a_new_number_of_simulations_compiles_nothing():
    options = {"log_likelihood": helpers.log_likelihood}
    with helpers.compilations() as first:
        helpers.check_arrays(0, total=40, size=7, options=options)
    with helpers.compilations() as later:
        helpers.check_arrays(1, total=173, size=7, options=options)
    assert (len(first), len(later)) == (3, 0)


def test_external_quantities_equal_traced_ones():
    draws, truth, y = helpers.arrays(0, total=20)
    by_scipy = sbival.external(lambda theta, y: stats.norm.logpdf(y, theta).sum())
    reports = [
        sbival.check(draws, truth, data=y, log_likelihood=f)
        for f in (by_scipy, helpers.log_likelihood)
    ]
    helpers.assert_same(*(dict(report.ranks) for report in reports))
    with pytest.raises(TypeError, match=r"'log_likelihood'(.|\n)*sbival\.external"):
        sbival.check(draws, truth, data=y, log_likelihood=by_scipy.function)


def test_names_stay_text_and_built_in_names_give_way():
    draws, truth, _ = helpers.arrays(0, bias=1)
    names = ("\x1b[31m[bold]$x^$", "tarp")
    report = firmly.check(
        *(dict(zip(names, np.moveaxis(x, -1, 0), strict=True)) for x in (draws, truth))
    )
    assert "\x1b" not in str(report)
    assert "[bold]$x^$" in str(report)
    assert {"tarp", "tarp (built in)"} < set(report.ranks)
    with pytest.raises(AssertionError, match="biased high"):
        report.assert_passed()


DRAWS, TRUTH, Y = helpers.arrays(0, total=10)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (({"a": DRAWS}, {"b": TRUTH}), {}, r"\[a\].*\[b\]"),
        (({"a": DRAWS}, TRUTH), {}, "one array"),
        (({"a": DRAWS, "b": DRAWS[:, :5]}, {"a": TRUTH, "b": TRUTH}), {}, "same N and S"),
        ((DRAWS, [[1, 2], [3]]), {}, "ragged"),
        ((DRAWS.astype(str), TRUTH), {}, "real numbers"),
        ((DRAWS,), {}, "true parameters"),
        ((DRAWS, TRUTH), {"data": Y[:4]}, "10 simulations"),
        ((DRAWS, TRUTH), {"level": 5}, "level must lie"),
        ((DRAWS, TRUTH), {"seed": 0.5}, "seed must be"),
        ((DRAWS, TRUTH), {"tolerance": {"shift": 1}}, "tolerance is"),
        ((DRAWS, TRUTH), {"pointwise": True}, "needs a NumPyro model"),
        ((DRAWS, TRUTH), {"quantities": [len]}, "dict of name"),
        ((DRAWS, TRUTH), {"quantities": {"theta": lambda t, y: t}}, "parameter's name"),
        ((DRAWS, TRUTH), {"log_likelihood": helpers.log_likelihood}, "pass data="),
        ((DRAWS, TRUTH), {"log_likelihood": lambda t, y: t}, "one number"),
    ],
)
def test_bad_input_is_refused(arguments, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sbival.check(*arguments, **options)
