"""A report on one page."""

import io
from typing import Any

from matplotlib.figure import Figure

from sbival.diagnostics.report import Report
from sbival.diagnostics.text import p_text, printable, verdict_line
from sbival.inputs import listed
from sbival.plots import panels

_DEFAULT_COLUMNS = 4
_LONGEST_NAME = 32


class _NotebookFigure(Figure):
    """Shows in a notebook without pyplot, which would hold on to every figure."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def plot_report(report: Report, names: list[str] | None) -> Figure:
    """A column of ECDF difference and histogram for each quantity, and one for TARP."""
    if not report.ranks:
        raise ValueError(f"There are no ranks to plot: {report.reason}")
    tarp = [n for n in ("tarp", "tarp_data") if n in report.ranks and n not in report.z_scores]
    if names is None:
        # Rejected parameters say more than the joint quantities that they drag along.
        worst = [name for name in report.quantities if name not in tarp]
        worst.sort(key=lambda n: not (report.quantities[n].rejected and n in report.z_scores))
        names = worst[:_DEFAULT_COLUMNS]
    names = [names] if isinstance(names, str) else list(names)
    if not names or any(name not in report.ranks for name in names):
        raise ValueError(f"quantities is {names}; choose from {listed(report.ranks, 30)}.")

    columns = len(names) + bool(tarp)
    figure = _NotebookFigure(figsize=(max(7, 2.9 * columns), 5.8), layout="constrained")
    grid = figure.subplots(2, columns, squeeze=False)
    cells: list[tuple[Any, Any, str]] = []
    for column, name in enumerate(names):
        cells += [(panels.ecdf_difference, grid[0, column], name)]
        cells += [(panels.rank_histogram, grid[1, column], name)]
    cells += [(panels.coverage_curve, grid[row, -1], name) for row, name in enumerate(tarp)]
    if len(tarp) == 1:
        grid[1, -1].remove()
    for draw, axes, name in cells:
        result = report.quantities[name]
        colour = panels.VERMILION if result.rejected else panels.BLUE
        draw(axes, report.ranks[name], report.num_draws + 1, report.level, colour)
        axes.spines[["top", "right"]].set_visible(False)
        if draw is not panels.rank_histogram:
            label = name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."
            state = "rejected" if result.rejected else "not rejected"
            outcome = (
                "not judged" if result.p_value is None else f"{state}, p {p_text(result.p_value)}"
            )
            axes.set_title(f"{printable(label)}\n{outcome}", fontsize="medium", parse_math=False)
    finding = f" {printable(report.diagnosis[0].text)}" if report.diagnosis else ""
    figure.suptitle((verdict_line(report) + finding).replace("$", r"\$"), wrap=True)
    figure.supxlabel(
        f"With a right posterior, each line stays in its grey band {100 * (1 - report.level):g}% "
        "of the time. The p-values allow for all tests together.",
        fontsize="small",
        wrap=True,
    )
    return figure
