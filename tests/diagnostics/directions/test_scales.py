"""The errors of a series or an image, by scale."""

import numpy as np
import pytest
from scipy import fft

import sbival
from sbival.diagnostics.criteria import Criteria
from sbival.diagnostics.directions import scales
from sbival.diagnostics.verdict import pipeline
from tests.helpers import NO_CHANCE, assert_rate_at_most


def wiener(shape, total, narrowed=1.0, num_draws=19, seed=0):
    """A periodic field in white noise. Its draws are narrowed in waves of up to two cycles."""
    random, axes = np.random.default_rng(seed), range(-len(shape), 0)
    cycles = np.linalg.norm(
        np.meshgrid(*(n * fft.fftfreq(n) for n in shape), indexing="ij"), axis=0
    )
    prior, noise = 1 / (1 + cycles**2), 0.02

    def filtered(values, gain):
        return fft.ifftn(fft.fftn(values, axes=axes) * gain, axes=axes).real

    truth = filtered(random.normal(size=(total, *shape)), prior**0.5)
    y = random.normal(truth, noise**0.5)
    sd = np.sqrt(prior * noise / (prior + noise)) * np.where(cycles <= 2, narrowed, 1)
    scatter = filtered(random.normal(size=(total, num_draws, *shape)), sd)
    return filtered(y, prior / (prior + noise))[:, None] + scatter, truth, y


def outcome_of(draws, truth, _=None):
    run = sbival.Run(truth=truth, data=None, draws=draws)
    return pipeline.check_whole(run, Criteria(seed=0, level=0.05), (scales,))


@pytest.mark.parametrize("shape", [(64,), pytest.param((32, 32), marks=pytest.mark.slow)])
def test_too_narrow_large_modes_are_measured_and_do_not_pass_a_tolerance(shape):
    draws, truth, y = wiener(shape, 200, narrowed=0.5)
    report = sbival.check(draws, truth, data=y, level=NO_CHANCE)
    assert "too narrow at the largest scales" in report.diagnosis[0].text
    assert report.diagnosis[0].size == pytest.approx(0.5, abs=0.06)
    errors = report.fields["theta"]
    np.testing.assert_allclose(
        errors.spread, [0.5, 0.5] + [1] * (len(errors.spread) - 2), atol=0.15
    )
    assert errors.bias_map.shape == shape
    line = sbival.plots.plot_scales(report).lines[-1]
    np.testing.assert_allclose(line.get_ydata(), 100 * errors.spread)
    assert sbival.plots.plot_field_map(report, error="spread").has_data()
    with pytest.raises(ValueError, match="'x' was asked for"):
        sbival.plots.plot_scales(report, "x")
    assert sbival.check(draws, truth, data=y, tolerance=0.1).verdict == "fail"


def test_right_fields_keep_the_level_in_each_band():
    p_values = [
        outcome_of(*wiener((8, 8), 40, seed=s)).evidence[0].p_values["bias"] for s in range(60)
    ]
    assert_rate_at_most(np.ravel(p_values) <= 0.05, 0.05)


def test_a_walk_and_a_volume_are_fields_and_unrelated_effects_are_not():
    noise = np.random.default_rng(0).normal(size=(64, 20, 50))
    walks, effects = noise.cumsum(2), noise + noise[..., :1] * 3
    assert not outcome_of(walks[:, 1:], walks[:, 0]).details(scales.Scales).fields[0].is_periodic
    assert outcome_of(effects[:, 1:], effects[:, 0]).details(scales.Scales) is None
    assert outcome_of(*wiener((8, 8, 8), 32)).details(scales.Scales).fields[0].is_periodic
