"""Fits are read as their libraries return them."""

import subprocess
import sys

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import AIES, MCMC, NUTS

import sbival
from sbival.adapters.fits import pymc_model_of, read_fit
from tests.helpers import assert_same, library

DRAWS = np.arange(12.0).reshape(6, 2)
QUIET = {"progressbar": False, "compute_convergence_checks": False, "cores": 1, "random_seed": 0}


def test_plain_draws_and_a_fit():
    read = read_fit({"a": jax.numpy.asarray(DRAWS), "b": DRAWS[:, 0].tolist()})
    assert_same(read.draws, {"a": DRAWS, "b": DRAWS[:, 0]})
    assert isinstance(read.draws["a"], np.ndarray)
    assert read[1:] == (None,) * 4
    read = read_fit(sbival.Fit(DRAWS, {"divergences": 2}, num_chains=3, log_weights=DRAWS[:, 0]))
    assert read[1:4] == (3, 2, None)
    assert_same(read.log_weights, DRAWS[:, 0])


@pytest.mark.parametrize(
    ("fit", "words"),
    [
        ({"a": DRAWS, "b": DRAWS.T}, "same leading draw axis"),
        (1.0, "same leading draw axis"),
        (object(), "holds a object"),
        (sbival.Fit(DRAWS, num_chains=4), "4 chains cannot share"),
        (sbival.Fit(DRAWS, log_weights=np.zeros(5)), "each of the 6 draws"),
        (MCMC(NUTS(lambda: None), num_warmup=1, num_samples=1), "no draws yet"),
    ],
)
def test_what_is_no_fit_is_explained(fit, words):
    with pytest.raises((TypeError, ValueError), match=words):
        read_fit(fit)


@pytest.mark.slow
def test_no_model_library_is_imported():
    code = "import sys, sbival.adapters.fits; assert not {'numpyro', 'pymc'} & {*sys.modules}"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("is_ensemble", [False, True])
def test_numpyros_chains_lie_one_after_another(is_ensemble):
    def model():
        numpyro.sample("a", dist.Normal(np.zeros(2)))

    # Every step of this size diverges.
    kernel = AIES(model) if is_ensemble else NUTS(model, step_size=1e3, adapt_step_size=False)
    options = {"num_chains": 4, "chain_method": "vectorized", "progress_bar": False}
    mcmc = MCMC(kernel, num_warmup=3, num_samples=5, **options)
    mcmc.run(jax.random.key(0))
    read = read_fit(mcmc)
    assert_same(read.draws["a"], np.concatenate(mcmc.get_samples(group_by_chain=True)["a"]))
    assert read[1:4] == (4, None if is_ensemble else 20, 3)


@pytest.fixture
def pm():
    with library("pytensor").config.change_flags(mode="FAST_COMPILE"):
        yield library("pymc")


@pytest.mark.slow
@pytest.mark.peers
def test_pymcs_fits_are_chains_only_if_sampled(pm):
    with pm.Model(coords={"side": ["right", "left"]}) as model:
        pm.Deterministic("twice", 2 * pm.Normal("a", dims="side"))
        fit = pm.sample(5, tune=4, chains=2, nuts_sampler="pymc", **QUIET)
        approximate = pm.fit(2, progressbar=False).sample(7)
    expected = np.concatenate(fit.posterior["a"].values)
    fit.sample_stats["diverging"].values[:] = np.eye(2, 5, dtype=bool)
    assert read_fit(fit)[1:4] == (2, 2, 4)
    assert read_fit(fit.posterior)[1:4] == (2, None, 4)
    assert read_fit(fit.posterior.isel(chain=[0])).num_chains == 1
    assert read_fit(approximate)[1:4] == (None,) * 3
    for same in (fit, library("arviz").extract(fit), {"a": fit.posterior["a"]}):
        assert_same(read_fit(same, model).draws, {"a": expected})
    with pytest.raises(ValueError, match="no draws of a"):
        read_fit({"twice": expected}, model)


@pytest.mark.slow
@pytest.mark.peers
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (["y ~ x + kind + (kind | group)", "sigma ~ x"], {}),
        (["level ~ x + kind + (1 | group)"], {"family": "categorical"}),
        (["y ~ x + (1 | group)"], {"center_predictors": False, "noncentered": False}),
    ],
    ids=["two intercepts", "categorical", "as sampled"],
)
def test_what_bambi_does_after_sampling_is_undone(pm, formula, options, monkeypatch):
    bambi, random = library("bambi"), np.random.default_rng(0)
    table = library("pandas").DataFrame(
        {"y": random.normal(size=24), "x": random.normal(5, 1, 24), "level": list("abc" * 8)}
        | {"kind": list("ppqr" * 6), "group": np.repeat(list("uvw"), 8)}
    )
    model = bambi.Model(bambi.Formula(*formula), table, **options)
    if not options:
        aliases = {"x": "dose", "1|group": "by_group", "Intercept": "base", "sigma": "spread"}
        model.set_alias({"mu": aliases})
    inner = pymc_model_of(model)
    raw = dict(zip(inner.free_RVs, pm.draw(inner.free_RVs, 6, random_seed=0), strict=True))
    raw = {rv.name: values for rv, values in raw.items()}

    def sample(*_, var_names, **__):
        """Known draws in place of a fit, which Bambi then treats as any other."""
        arviz, xarray = library("arviz"), library("xarray")
        grouped = {n: x.reshape(2, 3, *x.shape[1:]) for n, x in raw.items()}
        dims = {n: ("chain", "draw", *inner.named_vars_to_dims.get(n, ())) for n in raw}
        free = xarray.Dataset({n: (dims[n], x) for n, x in grouped.items()})
        free = free.assign_coords(chain=[0, 1], draw=[0, 1, 2])
        whole = free.merge(pm.compute_deterministics(free, model=inner, progressbar=False))
        if arviz.__version__ < "1":
            return arviz.InferenceData(posterior=whole[var_names])
        return xarray.DataTree.from_dict({"posterior": whole[var_names]})

    monkeypatch.setattr(pm, "sample", sample)
    for omit_offsets in (True, False):
        draws = read_fit(model.fit(omit_offsets=omit_offsets), model).draws
        jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-9), draws, raw)
    if not options:
        with pytest.warns(UserWarning, match="pass that fit itself"):
            assert_same(read_fit(raw, model).draws, raw)
