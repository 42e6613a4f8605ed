import pytest

import sbival
from sbival.core.facts import SamplerFacts
from sbival.simulation.execution.progress import Timings, duration, forecast
from tests.helpers import simulator
from tests.simulation.test_pilot import autoregressive


def test_the_time_is_scaled_to_the_thinning_and_leaves_out_the_compiler():
    timings = Timings()
    for seconds in [1000, *[2] * 15]:
        timings.add(1, seconds)
    steps = SamplerFacts(num_warmup=100, draws_per_chain=100)
    assert timings.at(9, steps) == pytest.approx(5 * (15 * 2 + 10) / 16)


def test_the_words():
    times = [duration(seconds) for seconds in (0.1, 100, 754, 12_000, 4e5)]
    assert times == ["2 seconds", "100 seconds", "13 minutes", "3.3 hours", "4.6 days"]
    assert "stop_early=True" in forecast(1000, 12_000)


@pytest.mark.parametrize(("progress", "times"), [(True, 1), (None, 0), (False, 0)])
def test_it_is_said_once_after_the_pilot(progress, times, capsys):
    sbival.simulate(simulator(), sbival.MarkovChain(autoregressive), progress=progress)
    assert capsys.readouterr().err.count("The 1,000 fits that remain will take about") == times
