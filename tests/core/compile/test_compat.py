import subprocess
import sys

import pytest

RENAMED = """
import sys, jax, jax.extend.core, numpy as np
from jax._src import xla_bridge
from jax.interpreters import mlir
del xla_bridge.backends_are_initialized, mlir.LoweringParameters
sys.modules["jax._src.interpreters.partial_eval"] = None
del jax._src.interpreters.partial_eval
import sbival
from sbival.core.compile import compat, programs
sbival.tune_jax()
compat.forget_traces()
assert not compat.can_compile_quickly()
key = jax.random.key(0)
assert programs.Program(lambda: jax.random.bits(key))() == jax.random.bits(key)
"""


@pytest.mark.slow
@pytest.mark.both_jax
def test_a_jax_without_the_private_names_is_only_slower():
    done = subprocess.run([sys.executable, "-c", RENAMED], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
