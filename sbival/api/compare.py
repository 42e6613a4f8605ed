"""`sbival.compare`: which of several samplers or reports is best."""

import pathlib
import urllib.parse
from collections.abc import Mapping
from typing import Any

from sbival.api.validate import validate
from sbival.core import inputs
from sbival.core.protocols import Sampler, Simulator
from sbival.explain.comparison import UNPAIRED, rank
from sbival.results.comparison import Comparison, are_rounds
from sbival.results.report import Report


def compare(
    simulator: Simulator | Mapping[str, Report],
    samplers: Mapping[str, Sampler] | None = None,
    **options: Any,
) -> Comparison:
    """Rank several samplers on the same simulations, or reports that you already have.

    The measure is the truth's mean log density if each has a density, and else miscalibration.
    Reports on different simulations are not paired, and a warning says so. If any has
    a proposal, they are taken as the rounds of a sequential method, and their progress is shown.

    Args:
        simulator: From `Simulator`, `from_numpyro` or `from_simulations`. Or, alone, a dict of name
            to `Report`.
        samplers: A dict of name to sampler.
        **options: As for `validate`. Each verdict has the whole level, and a checkpoint gets a
            subdirectory for each sampler.

    Returns:
        A `Comparison`: a dict of name to `Report`, with `best`, `ranking` and `plot()`. It prints
        as a table with a column for each.

    Raises:
        TypeError: If the samplers or the reports are not a dict, or are none; or if options come
            with reports. `validate` lists the other errors. One that comes after the first
            sampler has the finished reports as its `reports`.

    Example:
        >>> simulator = sbival.Simulator(
        ...     jax.random.normal, lambda key, theta: theta + jax.random.normal(key)
        ... )
        >>> def with_sd(sd):
        ...     return lambda key, y: y / 2 + sd * jax.random.normal(key, (99,))
        >>> samplers = {"exact": with_sd(0.5**0.5), "narrow": with_sd(0.4)}
        >>> reports = sbival.compare(simulator, samplers)
        >>> reports.best, {name: report.verdict for name, report in reports.items()}
        ('exact', {'exact': 'pass', 'narrow': 'fail'})
    """
    if isinstance(simulator, Mapping) and samplers is None:
        reports = _given_reports(simulator, options)
    elif isinstance(simulator, Mapping) or not isinstance(samplers, Mapping) or not samplers:
        raise TypeError(
            "samplers must be a dict of name to sampler, such as {'nuts': model.nuts()}, after a "
            "simulator. Or pass a dict of name to Report alone."
        )
    else:
        reports, directory = {}, options.pop("checkpoint", None)
        for name, sampler in samplers.items():
            folder = f"sampler-{urllib.parse.quote(str(name), '')}"
            checkpoint = directory and pathlib.Path(directory, folder)
            try:
                reports[str(name)] = validate(simulator, sampler, checkpoint=checkpoint, **options)
            except (Exception, KeyboardInterrupt) as error:
                if reports:
                    vars(error)["reports"] = reports
                    error.add_note(f"It came from {name!r}. Its .reports holds the earlier ones.")
                raise
    ranking = rank(reports)
    num_ranked = sum(bool(report.ranks) for report in reports.values())
    if samplers is None and num_ranked > 1 and not ranking.paired and not are_rounds(reports):
        inputs.warn(UNPAIRED)
    return Comparison(reports, ranking)


def _given_reports(reports: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Report]:
    if options:
        raise TypeError(
            f"These reports are judged already, so {', '.join(options)} would go unused. Judge "
            "each again first, with sbival.check(report.run, ...)."
        )
    for name, report in reports.items():
        if not isinstance(report, Report):
            raise TypeError(
                f"{name!r} is a {type(report).__name__}, but must be a Report. For a saved run, "
                "pass sbival.check(sbival.load_run(path)); for samplers, give a simulator first."
            )
    if not reports:
        raise TypeError("There is nothing to compare. Give a dict of name to Report.")
    return {str(name): report for name, report in reports.items()}
