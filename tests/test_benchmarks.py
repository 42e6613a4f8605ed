import pytest

from benchmarks import gpu


@pytest.mark.slow
def test_the_accelerators_benchmark_runs_to_its_end(capsys):
    gpu.main()  # It asserts that the answers are the CPU's.
    assert "simulations |" in capsys.readouterr().out.splitlines()[-1]
