"""`FitReport.plot`: each parameter's draws over those of the refit."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes

from sbival.core.formatting import listed
from sbival.plots import panels, style
from sbival.plots.style import Look, Panel

if TYPE_CHECKING:
    from sbival.results.fit import FitReport

_DEFAULT_PANELS, _BINS = 6, 36
_WIDE_RANGE = 20
"""A positive parameter gets a log axis if its range spans this factor, so that a funnel shows."""
_UNMIXED = 1.05
"""Above this R-hat, the chains' disagreement can be seen in their traces."""


def fit_panels(report: FitReport, names: list[str] | None, look: Look) -> list[Panel]:
    """A panel for each of these parameters, or for the worst ones and for chains that disagree."""
    errors = report.quantities
    slowest = max(errors, key=lambda name: np.nan_to_num(errors[name].r_hat), default=None)
    has_trace = names is None and slowest is not None and errors[slowest].r_hat > _UNMIXED
    if names is None:
        names = list(errors)[: _DEFAULT_PANELS - has_trace]
    names = [names] if isinstance(names, str) else list(names)
    if not names or (set(names) - set(errors)):
        raise ValueError(f"quantities is {names}, but must name some of: {listed(errors, 40)}.")

    def marginal(name: str, ax: Axes) -> None:
        error = errors[name]
        _histograms(
            ax, report.draws[name], report.refit[name], look.colour(is_wrong=error.rejected)
        )
        look.title(ax, f"bias {error.bias:+.2f} sd, width {error.spread:.0%}")
        look.axis_labels(ax, name)
        if name == names[0]:
            ax.legend(loc="upper center", ncols=2, frameon=False, fontsize="small", borderaxespad=0)

    def trace(ax: Axes) -> None:
        assert slowest is not None
        panels.chain_traces(ax, report.draws[slowest], report.num_chains, look)
        look.axis_labels(ax, "Draw", slowest)
        look.title(ax, f"The chains, with R-hat {errors[slowest].r_hat:.2f}")

    return [*(functools.partial(marginal, name) for name in names), *[trace] * has_trace]


def _histograms(
    ax: Axes, draws: Float[np.ndarray, " S"], refit: Float[np.ndarray, " R"], colour: str
) -> None:
    ends = np.array([np.quantile(sample, [0.002, 0.998]) for sample in (draws, refit)])
    low, high = ends.min(), ends.max()
    is_logged = low > 0 and high > _WIDE_RANGE * low and np.median(refit) < 0.3 * high
    edges = (np.geomspace if is_logged else np.linspace)(low, high, _BINS + 1)
    of_fit, of_refit = (np.histogram(sample, edges)[0] / len(sample) for sample in (draws, refit))
    ax.stairs(of_refit, edges, fill=True, color=style.grey(0.2), label="the refit")
    ax.stairs(of_fit, edges, color=colour, lw=1.5, label="your fit")
    ax.set(xscale="log" if is_logged else "linear", yticks=[])
    ax.set_ylim(0, 1.2 * max(of_fit.max(), of_refit.max()))
    ax.spines["left"].set_visible(False)
