"""A report as JSON, and its ranks in pandas' and xarray's containers."""

from typing import Any

import numpy as np

from sbival.core.environment import optional
from sbival.core.formatting import json_values
from sbival.diagnostics.candidates.fits import ranked_simulations
from sbival.results.report import Report
from sbival.stats.profiles import profile, rank_errors

FORMAT_VERSION = 1


def report_json(report: Report) -> dict[str, Any]:
    """The report as JSON values, without the arrays that have a value for each simulation."""
    bulky = ("ranks", "z_scores", "contraction", "estimates", "run", "held_out", "log_densities")
    return json_values(
        {"format_version": FORMAT_VERSION}
        | {name: value for name, value in vars(report).items() if name not in bulky}
        | {
            "passed": report.passed,
            "failed": report.failed,
            "num_rejected": len(report.run.rejected),
            "median_contraction": {n: np.median(c) for n, c in report.contraction.items()},
            "error_map": _error_profile(report),
        }
    )


def _error_profile(report: Report) -> dict[str, Any] | None:
    """The error map's default view, along its first coordinate."""
    if (view := report.error_map) is None:
        return None
    errors = rank_errors(report.ranks[view.quantity][view.rows], report.num_draws)
    along = profile(view.coordinates[view.over[0]], errors)
    return {"quantity": view.quantity, "over": view.over[0], **along._asdict()}


def _simulations(report: Report, count: int) -> np.ndarray:
    """The usable ones or, for the fewer ranks of a learned quantity, those held out."""
    usable = ranked_simulations(report)
    return usable if report.held_out is None or count == len(usable) else report.held_out


def ranks_frame(report: Report) -> Any:
    """A learned quantity is missing in the simulations that it was trained on."""
    pandas, longest = optional("pandas"), max(map(len, report.ranks.values()), default=0)
    columns = {
        name: pandas.Series(
            ranks, _simulations(report, len(ranks)), "int64" if len(ranks) == longest else "Int64"
        )
        for name, ranks in report.ranks.items()
    }
    frame = pandas.DataFrame(columns).rename_axis("simulation")
    frame.attrs["num_draws"] = report.num_draws
    return frame


def ranks_tree(report: Report) -> Any:
    """The group `prior_sbc`, and `held_out_sbc` for a learned quantity, which has fewer ranks."""
    xarray, longest = optional("xarray"), max(map(len, report.ranks.values()), default=0)
    random = np.random.default_rng(report.settings["check"]["seed"])
    groups: dict[str, dict[str, Any]] = {}
    for name, ranks in report.ranks.items():
        values = (ranks + random.uniform(1e-6, 1 - 1e-6, len(ranks))) / (report.num_draws + 1)
        places = {"chain": [0], "draw": _simulations(report, len(ranks))}
        # A DataTree reads a slash as a path, and a variable cannot have a dimension's name.
        allowed = name.replace("/", "\N{DIVISION SLASH}") + "_" * (name in places)
        group = groups.setdefault("prior_sbc" if len(ranks) == longest else "held_out_sbc", {})
        group[allowed] = xarray.DataArray(values[None], places, list(places))
    attrs = {"num_draws": report.num_draws}
    return xarray.DataTree.from_dict(
        {name: xarray.Dataset(variables, attrs=attrs) for name, variables in groups.items()}
    )
