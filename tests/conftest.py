"""Settings for the whole suite. They go in the environment, which workers and children inherit."""

import atexit
import os
import shutil
import tempfile

import pytest

from tests import shapes

# Most tests compile for far longer than they compute. The others are marked `optimised`.
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
# The workers fill the cores, so BLAS's threads would only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["MPLBACKEND"] = "agg"
# What one process has compiled, the others load. It also keeps the commands out of ~/.cache.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="sbival-tests-")
    atexit.register(shutil.rmtree, os.environ["JAX_COMPILATION_CACHE_DIR"], ignore_errors=True)
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"

shapes.install("sbival")
pytest.register_assert_rewrite("tests.helpers")

import jax  # noqa: E402

import sbival  # noqa: E402

sbival.tune_jax()

from sbival.diagnostics.ranks import diagnostic as ranking  # noqa: E402
from sbival.diagnostics.scores import diagnostic as scoring  # noqa: E402


def optimised_for_usual_shapes(kernel):
    """Tests of error rates check a few parameters with 99 draws thousands of times."""
    options = {"xla_backend_optimization_level": 3, "xla_llvm_disable_expensive_passes": False}
    optimised = jax.jit(kernel, compiler_options=options)

    def call(params, *rest):
        is_usual = params.shape[1] == 100 and params.shape[2] <= 5
        return (optimised if is_usual else kernel)(params, *rest)

    return call


ranking.summarise_block = optimised_for_usual_shapes(ranking.summarise_block)
scoring.rank_features = optimised_for_usual_shapes(scoring.rank_features)


@pytest.fixture(autouse=True)
def optimisation(request):
    optimised = request.node.get_closest_marker("optimised") is not None
    jax.config.update("jax_disable_most_optimizations", not optimised)


@pytest.fixture(autouse=True)
def process_settings():
    """PyMC's own JAX samplers ask for 100 devices and 64 bits, which must not reach later tests."""
    flags, x64 = os.environ.get("XLA_FLAGS"), jax.enable_x64.get_global()
    yield
    jax.config.update("jax_enable_x64", x64)
    os.environ.pop("XLA_FLAGS", None)
    os.environ.update({} if flags is None else {"XLA_FLAGS": flags})


@pytest.fixture(autouse=True)
def shape_annotations():
    shapes.calls.clear()
    yield
    wrong = {f"{name}: {text}" for name, text in shapes.mismatches}
    shapes.mismatches.clear()
    if wrong:
        pytest.fail("\n".join(["Arrays do not fit their annotations:", *sorted(wrong)]), False)
