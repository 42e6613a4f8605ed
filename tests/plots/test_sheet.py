import io

import numpy as np
import pytest

import sbival
from tests import helpers


def test_the_worst_parameter_comes_first_with_its_own_ecdf():
    report = helpers.check_arrays(0, size=6, bias=[0, 0, 0, 0.6, 0, 0])
    figure = report.plot()
    first = figure.axes[0]
    assert first.get_title().startswith("theta[3]\nrejected")
    below = [(report.ranks["theta[3]"] < k).mean() - k / 100 for k in range(101)]
    np.testing.assert_allclose(first.lines[-1].get_ydata(), below, atol=1e-12)
    assert len(figure.axes) == 10
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_names_are_never_parsed_as_maths():
    draws, truth, _ = helpers.arrays(0, size=1, bias=1)
    name = r"$\nosuchcommand{$"
    figure = sbival.check({name: draws[..., 0]}, {name: truth[:, 0]}).plot([name])
    figure.savefig(io.BytesIO(), format="png")
    assert figure.axes[0].get_title().startswith(name)


def test_unknown_quantities_are_refused():
    with pytest.raises(ValueError, match=r"choose from .*theta\[0\]"):
        helpers.check_arrays(0).plot(["tau"])
