"""`sbival.recalibrate`: turning a run into a correction."""

import dataclasses
import math
from collections.abc import Mapping

import jax
import numpy as np

from sbival.api.correction import FEWEST_DRAWS, Correction, as_leaves, data_predictors
from sbival.api.runs import run_with_draws
from sbival.core.columns import as_columns, column_names, named_leaves, take_rows
from sbival.core.compile.contexts import one_blas_thread
from sbival.core.corrections import CorrectionFacts, Step
from sbival.core.types import LOG_Q_DRAWS, LOG_Q_TRUTH, OUTSIDE_PRIOR, PyTree, Run, Seed
from sbival.diagnostics.criteria import Criteria
from sbival.diagnostics.verdict import pipeline
from sbival.explain.report import judge
from sbival.results.report import Report
from sbival.stats.correction.fitting import energy_scores, fit_correction
from sbival.stats.correction.steps import KNOTS, Steps
from sbival.stats.correction.supports import find_support

_FEWEST_SIMULATIONS = 100
_NO_WORSE = -1.0
"""In standard errors. The energy score hardly sees a width or a tail, so mending those may leave it
where it was."""


def recalibrate(
    run: Run | Report,
    *,
    tolerance: float | Mapping[str, float] | None = None,
    level: float = 0.01,
    seed: Seed = 0,
) -> Correction:
    """Fit a correction that takes a sampler's errors out of its draws, for any new data.

    It shifts and stretches the draws by amounts that depend on the data, and then mends their
    correlations and quantiles. A posterior in which no fault is found is left as it is.

    Args:
        run: A `Run` with its draws and data, or a `Report` of one. About 1,000 simulations serve,
            and the sampler must not have been trained on them.
        tolerance: That of the reports before and after, in "bias" and "spread". By default it is
            that of the given report.
        level: The level of those reports, and the chance that a right posterior is changed.
        seed: An int or a JAX key, for the folds and the reports.

    Returns:
        A `Correction`. Print it to see what it does, and whether it helped.

    Raises:
        TypeError: If `run` is neither a `Run` nor a `Report`.
        ValueError: If the run lacks its draws, has under 100 usable simulations or under 16 draws
            in each, is from a proposal, or breaks a premise that could explain its errors.

    Example:
        >>> simulator = sbival.Simulator(
        ...     jax.random.normal, lambda key, theta: theta + jax.random.normal(key)
        ... )
        >>> def sampler(key, y):  # It should have y / 2, and an sd of 0.71.
        ...     return y / 4 + 0.5 * jax.random.normal(key, (99,))
        >>> correction = sbival.recalibrate(sbival.simulate(simulator, sampler))
        >>> draws = correction(sampler(jax.random.key(0), 2.0), 2.0)
        >>> bool(abs(draws.mean() - 1) < 0.25)
        True
    """
    stated = run.tolerance if isinstance(run, Report) else None
    if tolerance is None and stated is not None and math.isfinite(stated.bias):
        tolerance = {"bias": stated.bias, "spread": stated.spread}
    criteria = Criteria(seed=seed, level=level, tolerance=tolerance)
    criteria.refuse_coverage("Corrected draws have no density, and so no expected coverage.")
    run, deterministic = _plain_run(run)
    before = exact = _checked(run, dataclasses.replace(criteria, tolerance=None))
    _require_usable(exact)
    if tolerance is not None:
        before = _checked(run, criteria)
    facts = CorrectionFacts(
        outcome="no_fault",
        parameters=_shapes(run.truth, "theta"),
        data=_shapes(run.data, "data"),
        padding=run.facts.padding,
        deterministic=deterministic,
        num_simulations=len(exact.ranked),
    )
    if exact.p_value > level:
        return Correction(facts, None, before, before)
    facts, steps, draws = _fitted(run, exact.ranked, facts, criteria.seed_words)
    if steps is None:
        return Correction(facts, None, before, before)
    info = {name: values for name, values in run.info.items() if name != OUTSIDE_PRIOR}
    aside = np.union1d(run.rejected, exact.set_aside)
    after = _checked(dataclasses.replace(run, draws=draws, info=info, rejected=aside), criteria)
    return Correction(facts, steps, before, after)


def _checked(run: Run, criteria: Criteria) -> Report:
    return judge(run, pipeline.check_whole(run, criteria))


def _shapes(tree: PyTree, root: str) -> dict[str, tuple[int, ...]]:
    return {name: leaf.shape[1:] for name, leaf in named_leaves(tree, root).items()}


def _plain_run(source: Run | Report) -> tuple[Run, tuple[str, ...]]:
    """The run without what a correction would outdate, and the deterministic sites among that."""
    run = run_with_draws(source)
    if run.facts.from_proposal:
        raise ValueError(
            "This run's truths come from a proposal, and a correction that was fitted to them "
            "would pull the draws towards it. Fit it to simulations from the prior."
        )
    info = {name: x for name, x in run.info.items() if name not in (LOG_Q_TRUTH, LOG_Q_DRAWS)}
    run = dataclasses.replace(run, info=info)
    sites = run.facts.sampler.deterministic_sites if isinstance(run.truth, Mapping) else ()
    if not (deterministic := tuple(site for site in sites if site in run.truth)):
        return run, ()
    truth, draws = (
        {name: leaf for name, leaf in tree.items() if name not in deterministic}
        for tree in (run.truth, run.draws)
    )
    without = dataclasses.replace(run, truth=truth, draws=draws, log_likelihood=None, density=None)
    return without, deterministic


def _require_usable(report: Report) -> None:
    if len(report.ranked) < _FEWEST_SIMULATIONS or report.run.num_draws < FEWEST_DRAWS:
        raise ValueError(
            f"The run has {len(report.ranked):,} usable simulations of {report.run.num_draws:,} "
            f"draws, but a correction needs {_FEWEST_SIMULATIONS} of {FEWEST_DRAWS}. A thousand "
            "simulations of 99 draws serve well."
        )
    if report.verdict == "inconclusive" and report.p_value <= report.level:
        raise ValueError(
            f"The run cannot show the sampler's errors, because {report.reason} "
            f"{report.diagnosis[0].remedy or ''}".strip()
        )


@one_blas_thread()
def _fitted(
    run: Run, usable: np.ndarray, facts: CorrectionFacts, seed: list[int]
) -> tuple[CorrectionFacts, Steps | None, PyTree]:
    """Also gives the run's draws, each fit corrected by the folds that it is not in."""
    random = np.random.default_rng([*seed, 0, 10])
    rows, order = random.permutation(usable), random.permutation(run.num_draws)
    leaves = [leaf[rows][:, order] for leaf in jax.tree.leaves(run.draws)]
    draws, truth = as_columns(leaves, 2, float), as_columns(take_rows(run.truth, rows), 1, float)
    names = [n for name, shape in facts.parameters.items() for n in column_names(name, shape)]
    support = find_support(truth, _last_axes(facts.parameters))
    unmoved = tuple(np.delete(names, support.moved).tolist())
    facts = dataclasses.replace(facts, outcome="nothing_moves", unmoved=unmoved)
    if not len(support.moved):
        return facts, None, None
    data = data_predictors(take_rows(run.data, rows), facts.padding, len(rows))
    steps, corrected = fit_correction(draws, truth, data, support)

    unit = np.sqrt(((draws.mean(1) - truth) ** 2).mean(0))
    old, new = (energy_scores(x, truth, np.where(unit > 0, unit, 1)) for x in (draws, corrected))
    gain, error = float((old - new).mean()), float((old - new).std() / math.sqrt(len(rows)))
    counts = _step_counts(steps)
    helps = any(counts.values()) and gain > _NO_WORSE * error
    facts = dataclasses.replace(
        facts,
        outcome="corrects" if helps else "no_gain",
        steps=counts if helps else {},
        energy_before=float(old.mean()),
        energy_gain=gain,
        energy_error=error,
    )
    whole = jax.tree.map(np.array, run.draws)
    for leaf, own in zip(jax.tree.leaves(whole), as_leaves(corrected, leaves), strict=True):
        leaf[rows[:, None], order] = own
    return facts, steps if helps else None, whole


def _last_axes(shapes: Mapping[str, tuple[int, ...]]) -> list[np.ndarray]:
    """The columns along the last axis of each array, row by row."""
    rows, first = [], 0
    for shape in shapes.values():
        places = first + np.arange(math.prod(shape))
        rows += list(places.reshape(-1, shape[-1])) if shape and shape[-1] > 1 else []
        first += len(places)
    return rows


def _step_counts(steps: Steps) -> dict[Step, int]:
    return {
        "shift": int(steps.shift.any(0).sum()),
        "scale": int(steps.log_scale.any(0).sum()),
        "correlation": len(steps.mixing),
        "quantiles": int((steps.quantiles != KNOTS[:, None]).any(0).sum()),
    }
