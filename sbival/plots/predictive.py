"""Plots of predictive calibration. Each draws on `ax`, or on a new figure, and returns the axes."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np
from jaxtyping import ArrayLike, Float
from matplotlib.axes import Axes
from scipy import stats

from sbival.core import inputs
from sbival.core.formatting import p_statement
from sbival.core.types import Colors
from sbival.plots import panels, style
from sbival.plots.style import MARKED_UP, Look, Panel
from sbival.predictive import classification, pit
from sbival.predictive.classes import Layout
from sbival.predictive.regression import expected_calibration_error
from sbival.predictive.scores import Labels, Probabilities, Quantiles, Targets
from sbival.predictive.subsets import ByFold
from sbival.predictive.verdict import PlotKind

_BAND_LABEL = "A calibrated model"
_MOST_FOLD_LABELS = 30


def _against_diagonal(ax: Axes, x: Any, y: Any, lower: Any, upper: Any, colors: Colors) -> None:
    ax.fill_between(x, lower, upper, label=_BAND_LABEL, **style.band())
    ax.vlines(x, lower, upper, color=style.grey(0.14), linewidth=3, zorder=1)
    ax.plot([0, 1], [0, 1], **style.reference())
    ax.plot(
        x, y, "o-", color=Look.of(colors=colors).colour(), ms=4, clip_on=False, label="Observed"
    )
    ax.set(xlim=(0, 1), ylim=(0, 1))
    ax.legend(loc="upper left", frameon=False, fontsize="small")


def plot_reliability_diagram(
    probs: Probabilities,
    labels: Labels,
    *,
    n_bins: int = 15,
    binning: classification.Binning = "mass",
    logits: bool = False,
    level: float = 0.05,
    colors: Colors = None,
    ax: Axes | None = None,
    **layout: Unpack[Layout],
) -> Axes:
    """Plot a classifier's accuracy against its mean confidence, in bins of confidence.

    A calibrated model stays in the grey band, which comes from `ece_noise_floor`. An inset shows
    the number of rows in each bin, and the title gives the ECE and its p-value.

    Args:
        probs: The probability of class 1 of two, [N], or of every class, [N, C]. Of [N, C], only
            each row's most probable class is judged.
        labels: The true classes, [N], as numbers from 0 or as text.
        n_bins: The number of bins.
        binning: "mass" for bins with equal counts, or "width" for bins of equal width.
        logits: Whether `probs` holds logits and not probabilities.
        level: The chance that a calibrated model leaves the band in any bin.
        colors: A colour, or several: for what was observed, and for what is wrong.
        ax: The matplotlib axes to draw on. By default, a new pyplot figure is made.
        **layout: `classes`, `ignore_index`, `class_axis` and `sample_weight`, as in `brier_score`.

    Returns:
        The axes that were drawn on.

    Raises:
        TypeError: If an array does not hold real numbers, or an option has the wrong type.
        ValueError: If an array is empty or not finite, the shapes do not match, a probability is
            outside 0 to 1, a row of [N, C] does not sum to 1, a label is not a class number, or an
            option is out of range.

    Example:
        >>> ax = sbival.predictive.plot_reliability_diagram([0.9] * 100, [0, 1] * 50)
        >>> ax.get_title().split(";")[0]
        'ECE 0.400'
    """
    options: dict[str, Any] = {"n_bins": n_bins, "binning": binning, "logits": logits, **layout}
    curve = classification.reliability_curve(probs, labels, **options)
    floor = classification.ece_noise_floor(probs, labels, level=level, **options)
    used, ax = curve["bin_counts"] > 0, style.prepare_axes(ax)
    x = curve["bin_confidence"][used]
    band = floor["band_lower"][used], floor["band_upper"][used]
    _against_diagonal(ax, x, curve["bin_accuracy"][used], *band, colors)
    ax.set(xlabel="Confidence", ylabel="Share that came true")
    counts = ax.inset_axes((0.66, 0.08, 0.32, 0.18))
    counts.vlines(x, 0, curve["bin_counts"][used], color=Look.of(colors=colors).colour(), lw=2)
    counts.set(xlim=(-0.03, 1.03), ylim=(0, None), xticks=[0, 1], facecolor="none")
    counts.set_title("Rows in each bin", fontsize="small")
    counts.tick_params(labelsize="x-small")
    ax.set_title(
        f"ECE {floor['ece']:.3f}; {floor['expected_ece']:.3f} if calibrated\n"
        f"{p_statement(floor['p_value'])}",
        fontsize="medium",
    )
    return ax


def plot_pit_histogram(
    pit_values: Float[ArrayLike, "N ..."],
    *,
    level: float = 0.05,
    colors: Colors = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the histogram of PIT values, with each count divided by its expected value.

    A U shape means that the predictions are too narrow, a hump that they are too wide, and a slope
    that they are biased. The title gives the p-value of `pit_uniformity_pvalue`.

    Args:
        pit_values: The result of the function `pit_values`, [N, ...].
        level: Uniform values leave the grey band, in any bin, with a chance of at most this.
        colors: A colour, or several: for what was observed, and for what is wrong.
        ax: The matplotlib axes to draw on. By default, a new pyplot figure is made.

    Returns:
        The axes that were drawn on.

    Raises:
        TypeError: If `pit_values` does not hold real numbers, or an option has the wrong type.
        ValueError: If `pit_values` is empty, a value is NaN or outside 0 to 1, or `level` is not
            between 0 and 1.

    Example:
        >>> sbival.predictive.plot_pit_histogram(np.linspace(0.005, 0.995, 100)).get_xlabel()
        'PIT'
    """
    ranks, level = pit.pit_ranks(pit_values), inputs.fraction("level", level)
    ax = style.prepare_axes(ax)
    line = panels.Ranks(ranks, pit.NUM_RANKS, level), Look.of(colors=colors).line(0)
    panels.rank_histogram(ax, [line], unit=1 / pit.NUM_RANKS)
    ax.set_xlabel("PIT")
    p_value = float(pit.pit_uniformity_pvalue(pit_values))
    ax.set_title(f"Test of uniformity: {p_statement(p_value)}", fontsize="medium")
    return ax


def plot_quantile_calibration(
    quantiles: Quantiles,
    y_true: Targets,
    *,
    level: float = 0.05,
    colors: Colors = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the share of targets below each predicted quantile, against the quantile's level.

    Targets that equal their quantile count as in `expected_calibration_error`.

    Args:
        quantiles: A dict from each level, 0 to 1, to the predicted quantiles, shaped like `y_true`.
        y_true: The observed targets, [N, ...].
        level: A calibrated model leaves the grey band, at any quantile, with a chance of at most
            this.
        colors: A colour, or several: for what was observed, and for what is wrong.
        ax: The matplotlib axes to draw on. By default, a new pyplot figure is made.

    Returns:
        The axes that were drawn on.

    Raises:
        TypeError: If `quantiles` is not a non-empty dict, an array does not hold real numbers, or
            an option has the wrong type.
        ValueError: If an array is empty or not finite, the shapes do not match, or `level` or a
            quantile's level is out of range.

    Example:
        >>> ax = sbival.predictive.plot_quantile_calibration({0.25: -1, 0.75: 1}, [-3, -2, 2, 3])
        >>> ax.get_title()
        'Mean calibration error 0.250'
    """
    result = expected_calibration_error(quantiles, y_true)
    levels, count = result["levels"], result["count"]
    inside = 1 - inputs.fraction("level", level) / len(levels)
    lower, upper = np.array(stats.binom.interval(inside, count, levels)) / count
    ax = style.prepare_axes(ax)
    _against_diagonal(ax, levels, result["observed"], lower, upper, colors)
    ax.set(xlabel="Level of the quantile", ylabel="Share of targets below it")
    error = result["mean_absolute_calibration_error"]
    ax.set_title(f"Mean calibration error {error:.3f}", fontsize="medium")
    return ax


def plot_metric_by_fold(
    result: ByFold,
    *,
    label: str = "Metric",
    labels: Mapping[str, str] | None = None,
    colors: Colors = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a metric in each fold, with a dashed line at its value on all rows.

    Args:
        result: The dict that `metric_by_fold` returns.
        label: The label of the vertical axis.
        labels: A fold's name, or `label`, to the text to show, which may hold mathtext.
        colors: A colour, or several: for what was observed, and for what is wrong.
        ax: The matplotlib axes to draw on. By default, a new pyplot figure is made.

    Returns:
        The axes that were drawn on.

    Raises:
        TypeError: If `ax` is not one matplotlib `Axes`.

    Example:
        >>> result = sbival.predictive.metric_by_fold(
        ...     sbival.predictive.bias, [1, 1, -1], [0, 0, 0], folds=["a", "a", "b"]
        ... )
        >>> ax = sbival.predictive.plot_metric_by_fold(result, label="Bias")
        >>> [label.get_text() for label in ax.get_xticklabels()]
        ['a (2)', 'b (1)']
    """
    ax, positions = style.prepare_axes(ax), np.arange(len(result["folds"]))
    look = Look.of(labels, colors)
    ax.axhline(
        result["overall"], color=look.colour(is_wrong=True), linestyle="--", label="All rows"
    )
    ax.plot(positions, result["values"], "o-", color=look.colour(), label="Each fold")
    shown = positions[:: -(-len(positions) // _MOST_FOLD_LABELS)]
    names = [f"{look.name(str(result['folds'][i]))} ({result['counts'][i]:,})" for i in shown]
    ax.set_xticks(shown, names, rotation=45, ha="right", rotation_mode="anchor", **MARKED_UP)
    look.axis_labels(ax, "Fold (rows)", label)
    ax.legend(frameon=False)
    return ax


def _plot_interval_hits(
    held: float, promised: float, rows: int, *, level: float, colors: Colors, ax: Axes
) -> None:
    """Draw the share of targets inside their intervals, among the shares that chance allows."""
    hits = stats.binom(rows, promised)
    # The test is one-sided, so the grey area starts at the level and takes in the upper tail.
    counts = np.arange(hits.ppf(level), hits.isf((1 - level) / 1000) + 1)
    edges = np.append(counts - 0.5, counts[-1] + 0.5) / rows
    ax.stairs(hits.pmf(counts), edges, fill=True, label=_BAND_LABEL, **style.band())
    ax.axvline(
        held, color=Look.of(colors=colors).colour(is_wrong=held < edges[0]), label="Observed"
    )
    ax.set(xlabel="Share of targets inside their interval", ylabel="Chance")
    ax.set_title(f"Held {held:.1%}, and promised {promised:.1%}", fontsize="medium")
    ax.legend(frameon=False)


def evidence_panel(kind: PlotKind, arguments: tuple, level: float, look: Look) -> Panel:
    """The plot that shows the test behind a verdict on predictions."""

    def one_class(probs: Probabilities, labels: Labels, name: str, **options: Any) -> None:
        ax = plot_reliability_diagram(probs, labels, **options)
        look.axis_labels(ax, f"Probability of class {name}")

    plots: dict[PlotKind, Any] = {
        "pit": plot_pit_histogram,
        "quantiles": plot_quantile_calibration,
        "classes": plot_reliability_diagram,
        "one_class": one_class,
        "interval": _plot_interval_hits,
    }
    return lambda ax: plots[kind](*arguments, level=level, colors=look.colors, ax=ax)
