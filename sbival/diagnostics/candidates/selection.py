"""Choosing what is judged: `transform`, and then `only` and `exclude`."""

import collections
import dataclasses
import re
from collections.abc import Callable, Iterable, Sequence

import jax
import numpy as np

from sbival.core import columns
from sbival.core.external import marked_like
from sbival.core.formatting import listed
from sbival.core.types import PyTree, Run
from sbival.diagnostics.candidates.quantities import Evaluator, NamedQuantity
from sbival.diagnostics.criteria import Criteria


def matches(pattern: str, name: str) -> bool:
    """Whether the pattern names this scalar, or the array or dict that it is in.

    Only * and ? are wildcards, since brackets are part of an element's name.
    """
    pattern, name = (re.sub(r",\s+", ",", text) for text in (pattern, name))
    wild = re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".")
    return re.fullmatch(rf"{wild}([.\[].*)?", name, re.DOTALL) is not None


def _any_match(patterns: Iterable[str] | None, name: str) -> bool:
    return any(matches(pattern, name) for pattern in patterns or ())


def is_excluded(name: str, criteria: Criteria) -> bool:
    """Whether `exclude` names this parameter or quantity."""
    return _any_match(criteria.excluded_names, name)


def judged_quantities(
    quantities: list[NamedQuantity], criteria: Criteria, dropped: bool
) -> list[NamedQuantity]:
    """The quantities that are not excluded.

    The log-likelihood and a density that the run holds would bring back the faults of `dropped`
    parameters. They go too, unless `only` names them or the tolerance is for the coverage.
    """
    wanted = {*(criteria.only_names or ())}
    if criteria.accepted_overconfidence is not None:
        wanted.add("hpd")

    def is_left_out(quantity: NamedQuantity) -> bool:
        is_likelihood = (quantity.name, quantity.kind) == ("log_likelihood", "density")
        is_unasked = (is_likelihood or quantity.function is None) and quantity.name not in wanted
        return is_excluded(quantity.name, criteria) or (dropped and is_unasked)

    return [quantity for quantity in quantities if not is_left_out(quantity)]


def select(run: Run, criteria: Criteria, quantities: Sequence[str]) -> tuple[Run, bool]:
    """The run with only the judged parameters, and whether that leaves any of the given ones out.

    It is the same object if all are judged as given. An array with coordinates becomes scalars
    that are named by them.
    """
    labels, dropped = run.facts.coordinates, criteria.transform is not None
    if (transform := criteria.transform) is not None:
        labels = {}
        truth = _transformed(jax.tree.map(lambda leaf: leaf[:, None], run.truth), transform)
        truth = jax.tree.map(lambda leaf: leaf[:, 0], truth)
        run = dataclasses.replace(run, truth=truth, draws=_transformed(run.draws, transform))
    if criteria.only_names is None and not criteria.excluded_names and not labels:
        return run, dropped
    truth, draws = columns.named_leaves(run.truth), columns.named_leaves(run.draws)
    scalars = {
        name: columns.column_names(name, leaf.shape[1:], labels.get(name, ()))
        for name, leaf in truth.items()
    }
    _require_matches(criteria, scalars, quantities)
    kept = {}
    for leaf, names in scalars.items():
        chosen = [k for k, name in enumerate(names) if _is_judged(name, criteria)]
        dropped |= len(chosen) < len(names)
        if len(chosen) == len(names) and leaf not in labels:
            kept[leaf] = truth[leaf], draws[leaf]
            continue
        for k in chosen:
            index = (..., *np.unravel_index(k, truth[leaf].shape[1:]))
            kept[names[k]] = truth[leaf][index], draws[leaf][index]
    if not kept:
        raise ValueError(
            f"only and exclude leave no parameter to judge; there are: {listed(scalars, 40)}. To "
            "judge a function of them alone, pass it as transform=."
        )
    if kept.keys() == truth.keys():
        return run, dropped
    # JAX sorts a plain dict, and coordinates have an order of their own.
    tree = collections.OrderedDict if labels else dict
    truth, draws = (tree((name, pair[side]) for name, pair in kept.items()) for side in (0, 1))
    return dataclasses.replace(run, truth=truth, draws=draws), dropped


def _is_judged(name: str, criteria: Criteria) -> bool:
    wanted = criteria.only_names is None or _any_match(criteria.only_names, name)
    return wanted and not _any_match(criteria.excluded_names, name)


def _require_matches(
    criteria: Criteria, scalars: dict[str, list[str]], quantities: Sequence[str]
) -> None:
    known = [*(name for names in scalars.values() for name in names), *quantities]
    for option, patterns in (("only", criteria.only_names), ("exclude", criteria.excluded_names)):
        for pattern in patterns or ():
            if not any(matches(pattern, name) for name in known):
                shown = [
                    name
                    for names in scalars.values()
                    for name in (names if len(names) < 4 else [f"{names[0]} to {names[-1]}"])
                ]
                after = " after the transform" if criteria.transform else ""
                raise ValueError(
                    f"{pattern!r} in {option} matches nothing. The names{after} are: "
                    f"{listed([*shown, *quantities], 60)}. An array's name stands for all its "
                    "elements, and * for any text."
                )


def _transformed(params: PyTree, transform: Callable[[PyTree], PyTree]) -> PyTree:
    """Apply the transform to leaves [N, S, ...], in blocks of one shape."""
    function = marked_like(transform, lambda params, _: transform(params))
    quantity = NamedQuantity("transform", function, "user", signature="transform(params)")
    evaluate, parts = None, []
    for block, _, real in columns.equal_blocks(params, columns.block_size(params)):
        evaluate = evaluate or Evaluator([quantity], block, None)
        parts.append(columns.take_rows(evaluate(block, None, real)[0], slice(real.sum())))
    return columns.join_rows(parts)
