"""What would run on a GPU is lowered for CUDA, and not run. It must need no help from the host."""

import functools
import re

import jax
import numpy as np
import pytest

import sbival
from benchmarks.ordinary_models import MODELS
from sbival.core.compile import programs
from sbival.stats.ranks import count_below_and_tied
from sbival.stats.tarp import locate_truth_by_name


def lowered(function, *args):
    text = jax.jit(function).trace(*args).lower(lowering_platforms=("cuda",)).as_text()
    assert not re.search(r"callback|lapack|xf64>", text)
    return text


@pytest.mark.parametrize("size", [2, 10, 100])
def test_the_kernels_need_no_sort_and_no_loop(size):
    draws, truth = np.zeros((8, 1000, size), "f4"), np.zeros((8, size), "f4")
    tarp = functools.partial(locate_truth_by_name, weights=None, metric="euclidean")
    for text in (lowered(count_below_and_tied, draws, truth), lowered(tarp, draws, truth, truth)):
        assert "stablehlo.reduce" in text and not re.search(r"stablehlo\.(sort|while)", text)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["negative binomial", "Gaussian process"])
def test_a_wide_batch_of_nuts_lowers_with_nothing_that_is_meant_for_a_cpu(name, monkeypatch):
    class Gpu:
        platform = "gpu"

    model = sbival.from_numpyro(MODELS[name].in_numpyro, y=MODELS[name].template)
    keys, data = jax.random.split(jax.random.key(0), 64), np.tile(MODELS[name].template, (64, 1))
    args = keys, {"y": jax.device_put(data)}
    sampler = jax.vmap(model.nuts(thinning=2))
    monkeypatch.setattr(programs, "default_device", Gpu)
    program = programs.Program(lambda *args: sampler(*args).draws, *args, effort="tuned")
    assert program._effort == "usual" and program._as_written is None
    text = lowered(program.function, *args)
    assert "stablehlo.while" in text
    assert ("potrf" in text) == (name == "Gaussian process")
