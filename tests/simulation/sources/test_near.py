import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import sbival
from tests.helpers import SD, autoregressive, firmly, log_likelihood

MODEL = sbival.Simulator(
    jax.random.normal,
    lambda key, theta: theta + jax.random.normal(key, (1,)),
    log_likelihood=log_likelihood,
)
OBSERVED = np.array([8.0], np.float32)
DRAWS = np.random.default_rng(0).normal(4, SD, 500)


def exact(key, y):
    return y.sum() / (len(y) + 1) + jax.random.normal(key, (99,)) / (len(y) + 1) ** 0.5


def wrong_far_out(key, y):
    return exact(key, y) + (y.mean() > 5)


@pytest.mark.slow
def test_it_finds_a_fault_that_the_prior_never_reaches():
    near = MODEL.near(DRAWS, observed=OBSERVED, combine=jnp.append)
    report = firmly.validate(near, exact, num_simulations=500)
    assert report.passed
    np.testing.assert_allclose(report.run.truth, DRAWS, rtol=1e-6)
    assert firmly.validate(MODEL, wrong_far_out).passed
    assert not firmly.validate(near, wrong_far_out, num_simulations=500).passed


@pytest.mark.slow
def test_the_data_are_a_pair_by_default_and_external_parts_work():
    likelihood = sbival.external(
        lambda seed, theta: np.random.default_rng(seed).normal(theta, 1, 1)
    )
    near = sbival.Simulator(MODEL.prior, likelihood, log_likelihood=log_likelihood).near(
        DRAWS, observed=OBSERVED
    )
    assert firmly.validate(
        near, lambda key, pair: exact(key, jnp.append(*pair)), num_simulations=300
    ).passed
    assert not firmly.validate(
        near, lambda key, pair: exact(key, pair[1]), num_simulations=300
    ).passed


def test_draws_are_never_used_twice():
    with pytest.raises(ValueError, match="num_simulations=500"):
        sbival.validate(MODEL.near(DRAWS, observed=OBSERVED), exact)
    with pytest.raises(ValueError, match="independent draws"):
        sbival.validate(MODEL.near(DRAWS.repeat(4), observed=OBSERVED), exact, num_simulations=501)


def test_each_chain_is_thinned_and_the_chains_take_turns():
    series = autoregressive(0, (4, 3001), 0.8)
    fit = sbival.Fit(series.ravel(), num_chains=4)
    truths = MODEL.near(fit, observed=OBSERVED).details.truths.reshape(-1, 4).T
    (stride,) = np.flatnonzero(series[0] == truths[0, 1])
    np.testing.assert_array_equal(truths, series[:, ::stride])
    assert 0.8**stride < 0.1 < 0.8 ** (stride / 4)


def test_weighted_draws_give_distinct_truths_that_follow_the_weights():
    proposed = np.sort(np.random.default_rng(0).normal(3, 2, 4000))
    weights = stats.norm.logpdf(proposed, 4, SD) - stats.norm.logpdf(proposed, 3, 2)
    truths = MODEL.near(sbival.Fit(proposed, log_weights=weights), observed=OBSERVED).details.truths
    assert len(set(truths)) == len(truths) > 500
    assert stats.kstest(truths[:300], stats.norm(4, SD).cdf).pvalue > 1e-6


ROWS = sbival.Simulator(jax.random.normal, lambda key, theta: theta + jax.random.normal(key, (4,)))
FOUR = np.array([7.3, 8.1, 9.4, 8.6], np.float32)


@pytest.mark.parametrize("on_host", [False, True])
@pytest.mark.parametrize(
    ("combine", "dropped"),
    [
        (lambda old, new: new, "observed"),
        (lambda old, new: np.append(new, new), "observed"),
        (lambda old, new: (len(old), new.sum() + 0 * old.sum()), "observed"),
        (lambda old, new: old, "new"),
        (sbival.external(lambda old, new: {"y": np.tile(old, 2)}), "new"),
    ],
)
def test_a_combine_that_drops_either_data_set_is_refused(combine, dropped, on_host):
    likelihood = sbival.external(
        lambda seed, theta: np.random.default_rng(seed).normal(theta, 1, 4)
    )
    model = sbival.Simulator(ROWS.prior, likelihood) if on_host else ROWS
    with pytest.raises(ValueError, match=f"drops the {dropped} data"):
        model.near(DRAWS, observed=FOUR, combine=combine)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"combine": lambda old, new: jnp.append(old[::2], new)}, r"observed\[1\], observed\[3\]"),
        (
            {"observed": {"a": FOUR, "b": -FOUR}, "combine": lambda old, new: old["a"] + new},
            r"part of the observed data, such as b\[0\]",
        ),
        ({"observed": FOUR[:, None]}, r"shape \(4, 1\), and simulated data \(4,\)"),
    ],
)
def test_observed_data_that_are_partly_lost_or_misshapen_get_a_warning(options, message):
    with pytest.warns(UserWarning, match=message) as caught:
        near = ROWS.near(DRAWS, **{"observed": FOUR} | options)
    assert caught[0].filename == __file__
    run = sbival.simulate(near, lambda key, y: jax.random.normal(key, (9,)), num_simulations=2)
    assert str(caught[0].message) in run.notes


@pytest.mark.parametrize(
    ("observed", "combine"),
    [
        (FOUR[:3], None),
        (FOUR.tolist(), lambda old, new: jnp.append(jnp.array(old), new)),
        (FOUR, lambda old, new: old.sum() + new.sum()),
        (FOUR, lambda old, new: jnp.append(old, new).max()),
        (FOUR, lambda old, new: jnp.append(old, new).min()),
        (FOUR, lambda old, new: old.var() + new.var()),
        (FOUR, lambda old, new: (old > 0).sum() + (new > 0).sum()),
        (FOUR, lambda old, new: jnp.append(FOUR, new)),
        (np.zeros(4), lambda old, new: old * new),
        (np.array([True, False]), lambda old, new: old.sum() + new),
        (
            np.array([0, 3, 1], np.uint8),
            lambda old, new: np.bincount(old).argmax() + old.sum() + new,
        ),
        ({"n": 4, "sum": 33.4}, lambda old, new: (old["n"] + 4, old["sum"] + new.sum())),
    ],
)
def test_data_that_are_rightly_combined_get_no_warning(observed, combine):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert isinstance(ROWS.near(DRAWS, observed=observed, combine=combine), sbival.Simulator)


def test_inputs_that_both_data_sets_share_may_be_kept_once():
    x = np.arange(4.0)
    model = sbival.Simulator(ROWS.prior, lambda key, b: {"x": x, "y": ROWS.likelihood(key, b * x)})
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model.near(
            DRAWS,
            observed={"x": x, "y": FOUR},
            combine=lambda old, new: (new["x"], old["y"] + new["y"]),
        )


def test_shared_inputs_and_binary_outcomes_do_not_hide_a_drop():
    x = np.linspace(0.1, 0.9, 20)
    model = sbival.Simulator(ROWS.prior, lambda key, b: (x, jax.random.normal(key, (20,)) > 0))
    with pytest.raises(ValueError, match="drops the observed data"):
        model.near(DRAWS, observed=(x, x > 0.5), combine=lambda old, new: new)


def test_an_external_combine_works_with_a_traced_likelihood():
    near = MODEL.near(DRAWS, observed=OBSERVED, combine=sbival.external(np.append))
    assert firmly.validate(near, exact, num_simulations=200).passed
