"""The plots of a parameter that is a series, an image or a volume."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np
from matplotlib.axes import Axes

from sbival.core.formatting import listed
from sbival.core.records import FieldErrors
from sbival.core.types import Colors, Labels
from sbival.plots import choice, style
from sbival.plots.style import Look

if TYPE_CHECKING:
    from sbival.results.report import Report

_LEAST_RANGE = {"bias": 0.3, "spread": 20.0}
"""A map's colours span at least this much either way, so that noise stays pale."""


def _chosen(report: Report, name: str | None) -> tuple[str, FieldErrors]:
    choice.worst_first(report)  # It refuses anything but a report.
    if not report.fields or (name is not None and name not in report.fields):
        asked = "one" if name is None else repr(name)
        raise ValueError(
            f"The report has the fields [{listed(report.fields)}], and {asked} was asked "
            "for. A field is an array of 32 parameters or more whose neighbours belong together."
        )
    with np.errstate(all="ignore"):
        worst = max(report.fields, key=lambda n: np.abs(np.log(report.fields[n].spread)).max())
    return name or worst, report.fields[name or worst]


def plot_scales(
    report: Report,
    field: str | None = None,
    *,
    labels: Labels = None,
    colors: Colors = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the width of a series, an image or a volume in each band of wavelength.

    For a right posterior, every bar of bounds holds 100%.

    Args:
        report: The result of `sbival.validate` or `sbival.check`.
        field: The name of the array. The default is the one that is furthest off.
        labels: Name to the text to show in its place, which may hold mathtext between dollar signs.
        colors: A colour, or several: for what is right, for what is wrong, and for further lines.
        ax: The matplotlib axes to draw on. By default, a new pyplot figure is made.

    Returns:
        The axes that were drawn on.

    Raises:
        TypeError: If `report` is not a `Report`, or an option has the wrong type.
        ValueError: If no parameter is such an array, or the name is unknown.

    Example:
        >>> walks = np.random.default_rng(0).normal(size=(100, 20, 32)).cumsum(2)
        >>> sbival.plots.plot_scales(sbival.check(walks[:, 1:], walks[:, 0])).get_xscale()
        'log'
    """
    (name, errors), ax = _chosen(report, field), style.prepare_axes(ax)
    look = Look.of(labels, colors)
    low, high = 100 * errors.spread_bounds.clip(max=2 * np.nanmax([1, *errors.spread]))
    ax.vlines(errors.wavelengths, low, high, color=look.colour(), linewidth=1.1)
    ax.axhline(100, **style.reference())
    ax.plot(errors.wavelengths, 100 * errors.spread, "o-", color=look.colour())
    ax.set(xscale="log", xlabel="Wavelength, in elements")
    ax.set_ylabel("Width, in % of the right one")
    ax.set_xticks(errors.wavelengths, [f"{length:.3g}" for length in errors.wavelengths])
    ax.minorticks_off()
    look.title(ax, f"{name}, by scale")
    return ax


def plot_field_map(
    report: Report,
    field: str | None = None,
    *,
    error: Literal["bias", "spread"] = "bias",
    labels: Labels = None,
    colors: Colors = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the error of each element of a series or an image. A volume is averaged into an image.

    Args:
        report: The result of `sbival.validate` or `sbival.check`.
        field: The name of the array. The default is the one that is furthest off.
        error: "bias", or "spread" for the error in width.
        labels: Name to the text to show in its place, which may hold mathtext between dollar signs.
        colors: A colour, or several: for what is right, for what is wrong, and for further lines.
        ax: The matplotlib axes to draw on. By default, a new pyplot figure is made.

    Returns:
        The axes that were drawn on.

    Raises:
        TypeError: If `report` is not a `Report`, or an option has the wrong type.
        ValueError: If no parameter is such an array, or a name is unknown.

    Example:
        >>> walks = np.random.default_rng(0).normal(size=(100, 20, 32)).cumsum(2)
        >>> sbival.plots.plot_field_map(sbival.check(walks[:, 1:], walks[:, 0])).get_ylabel()
        'Bias, in posterior sd'
    """
    if error not in _LEAST_RANGE:
        raise ValueError(f"error is {error!r}, but must be 'bias' or 'spread'.")
    (name, errors), ax = _chosen(report, field), style.prepare_axes(ax)
    look = Look.of(labels, colors)
    values = errors.bias_map if error == "bias" else 100 * (errors.spread_map - 1)
    label = "Bias, in posterior sd" if error == "bias" else "Error in width, in %"
    values = values.squeeze()
    while values.ndim > 2:
        values = values.mean(int(np.argmin(values.shape)))
    limit = max(_LEAST_RANGE[error], np.abs(values[np.isfinite(values)]).max(initial=0))
    if values.ndim == 1:
        ax.axhline(0, **style.reference())
        ax.plot(values, color=look.colour())
        ax.set(xlabel="Element", ylabel=label, ylim=(-1.05 * limit, 1.05 * limit))
    else:
        image = ax.imshow(values, aspect="auto", **look.scale(limit))
        ax.figure.colorbar(image, ax=ax, label=label)
    look.title(ax, f"{name}, by element")
    return ax
