import subprocess
import sys

import jax
import pytest

import sbival
from sbival.core.compile import tuning


def run_python(code):
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout


def test_the_core_loads_neither_numpyro_nor_matplotlib_and_changes_no_setting():
    code = """
import os, sys, jax
before = dict(jax.config.values), dict(os.environ)
import sbival, sbival.results.kernel, sbival.results.report_document
sbival.validate, sbival.check, sbival.predictive.bias
kernel = sbival.results.kernel.KernelReport('pass', 'no fault.', 1.0, {}, {}, 0.01)
str(kernel), kernel.to_dict()
after = dict(jax.config.values), dict(os.environ)
print({"numpyro", "matplotlib"} & set(sys.modules), before == after)
"""
    assert run_python(code).strip() == "set() True"


def test_help_answers_without_jax():
    code = """
import atexit, sys, sbival.cli
atexit.register(lambda: print("jax" in sys.modules))
sbival.cli.main(["--help"])
"""
    output = run_python(code)
    assert "demo" in output
    assert output.endswith("False\n")


def test_an_old_jax_is_told_of_the_flag_and_of_a_late_call(monkeypatch):
    from tests.helpers import sampler, simulator

    def looping(key, y):
        def climb(x, _):
            return jax.lax.while_loop(lambda x: x < y[0], lambda x: x + 1, x), None

        return sampler()(key, y) + jax.lax.scan(climb, 0.0, length=2)[0]

    jax.devices()
    monkeypatch.setattr(jax, "__version_info__", (0, 10, 2))
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    with pytest.warns(UserWarning, match=r"sbival\.tune_jax\(\)"):
        sbival.simulate(simulator(), looping, num_simulations=2)
    with pytest.warns(UserWarning, match="after JAX had started"):
        tuning.tune_jax()


def test_the_flag_joins_the_users_own():
    code = """
import os, jax, sbival
os.environ["XLA_FLAGS"] = "--xla_backend_extra_options=mine=1"
jax.__version_info__ = (0, 10, 2)
sbival.tune_jax()
print(os.environ["XLA_FLAGS"])
"""
    assert run_python(code).strip().endswith("_loop_byte_threshold=100000000,mine=1")


@pytest.mark.parametrize(("chosen", "expected"), [(None, "False"), ("true", "True")])
def test_jax_leaves_a_gpus_memory_to_others_unless_the_user_has_chosen(chosen, expected):
    settings = {"XLA_PYTHON_CLIENT_PREALLOCATE": chosen} if chosen else {}
    code = f"""
import os, sbival
from jaxlib.xla_client import generate_pjrt_gpu_plugin_options
os.environ.pop("XLA_PYTHON_CLIENT_PREALLOCATE", None)
os.environ.update({settings})
sbival.tune_jax()
print(generate_pjrt_gpu_plugin_options()["preallocate"])
"""
    assert run_python(code).strip() == expected
