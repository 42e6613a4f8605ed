"""Matrix products keep float32's digits on a GPU. Programs are lowered for CUDA, and not run."""

import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sbival
from sbival.core.compile import contexts, programs
from sbival.simulation import replicates

X = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
MODEL = sbival.Simulator(
    lambda key: jax.random.normal(key, (3,)),
    lambda key, b: X @ b + jax.random.normal(key, (5,)),
    log_likelihood=lambda b, y: -((y - X @ b) ** 2).sum() / 2,
)


def precisions(traced):
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    return {"".join(re.findall(r"precision = \[(\w+)", line)) or "DEFAULT" for line in products}


class Lowered(Exception):
    pass


@pytest.mark.parametrize(("chosen", "expected"), [(None, "HIGHEST"), ("tensorfloat32", "HIGH")])
def test_every_traced_function_of_the_user_has_it(monkeypatch, chosen, expected):
    found, trace = [], programs.Program.__init__

    def traced(self, *args, **options):
        trace(self, *args, **options)
        inputs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in self._closed.in_avals]
        found.append(precisions(jax.jit(self.function).trace(*inputs)))

    def stop(self):
        raise Lowered

    monkeypatch.setattr(programs.Program, "__init__", traced)
    monkeypatch.setattr(programs.Program, "compile", stop)
    calls = [
        lambda: sbival.validate(MODEL, lambda key, y: jax.random.normal(key, (9, 3)) + y @ X),
        lambda: sbival.check_kernel(MODEL, lambda key, b, y: jax.jit(jnp.dot)(y, X)),
        lambda: replicates.from_simulator(MODEL, np.zeros((4, 3), np.float32), 4, 0),
    ]
    for call in calls:
        found.clear()
        with jax.default_matmul_precision(chosen), pytest.raises(Lowered):
            call()
        assert set().union(*found) == {expected}


def test_so_has_jax_code_that_is_not_traced_and_sbivals_own_kernels():
    seen = []

    def fit(seed, y):
        seen.append(precisions(jax.jit(jnp.dot).trace(X.T, X)))
        return np.zeros((9, 3))

    stored = sbival.from_simulations(X[:1], X[:1])
    sbival.simulate(stored, sbival.external(fit), time_limit=600)
    sbival.replay(stored, sbival.external(fit), 0)
    replicates.from_function(lambda b: fit(0, b), X, 9)
    with contexts.lenient():
        fit(0, None)
    assert seen == [{"HIGHEST"}] * 4
    assert jax.default_matmul_precision.value is None


def test_a_checkpoint_of_a_cpu_keeps_the_precision_that_began_it(tmp_path):
    seen = []

    @sbival.external
    def fit(seed, y):
        seen.append(jax.default_matmul_precision.value)
        return np.zeros((9, 3))

    stored = sbival.from_simulations(X, X)
    sbival.simulate(stored, fit, checkpoint=tmp_path)
    manifest = json.loads((file := tmp_path / "manifest.json").read_text())
    assert {manifest.pop("precision"), *seen} == {"highest"}
    file.write_text(json.dumps(manifest | {"format_version": 3}))
    seen.clear()
    for _ in range(2):
        sbival.simulate(stored, fit, checkpoint=tmp_path)
    assert set(seen) == {"default"}
