"""The densities of a prior and of a proposal, and what they say about a run's truths and draws."""

import contextlib
import dataclasses
import math
import sys
import warnings
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy import special

from sbival.core import inputs
from sbival.core.columns import (
    as_columns,
    column_names,
    equal_blocks,
    finite_rows,
    named_leaves,
    power_of_two_below,
    size_in_bytes,
    take_rows,
)
from sbival.core.compile.programs import Program
from sbival.core.density import one_number
from sbival.core.external import External, pointing_to_external
from sbival.core.facts import TruthTest
from sbival.core.formatting import listed
from sbival.core.types import LOG_RATIO_DRAWS, LOG_RATIO_TRUTH, REACHED_DRAWS, PyTree, Run
from sbival.stats import goodness
from sbival.stats.blocks import keeping_precision

_BLOCK_BYTES, _LARGEST_BLOCK = 2**22, 2**12
NO_PRIOR = (
    "log_proposal is given without log_prior, and the draws are weighted by the ratio of the two. "
    "Give both. Only sbi_sampler knows the prior, if sbi was told it."
)


class ParameterDensity:
    """A user's density of the parameters, evaluated on many of them at once.

    `order` names the parameters that make up the columns of a torch distribution.
    """

    holds_users_code: ClassVar[bool] = True

    def __init__(self, name: str, given: Any, order: tuple[str, ...] | None = None) -> None:
        if not hasattr(given, "log_prob"):
            inputs.function(name, given, "f(params), or an object with log_prob")
        self._name, self._given, self._order = name, given, order
        libraries = {kind.__module__.partition(".")[0] for kind in type(given).__mro__}
        self._is_torch = bool(libraries & {"torch", "sbi"})
        self.knows_support = hasattr(given, "log_prob")

    def __call__(self, params: PyTree) -> Float[np.ndarray, " n"]:
        """The log density of each row of these finite parameters. NaN counts as a density of 0."""
        return self.evaluator(params)(params)

    def evaluator(self, like: PyTree) -> Callable[[PyTree], Float[np.ndarray, " n"]]:
        """The same as a function that is traced only once, for rows like these."""
        row_bytes = size_in_bytes(take_rows(like, slice(1)))
        size = power_of_two_below(_BLOCK_BYTES / row_bytes, _LARGEST_BLOCK)
        program, on_host = None, self._in_torch if self._is_torch else self._in_numpy
        if not self._is_torch and not isinstance(self._given, External):
            with keeping_precision(like), pointing_to_external(self._name):
                program = Program(jax.vmap(self._traced), next(equal_blocks(like, size))[0])

        def evaluate(params: PyTree) -> Float[np.ndarray, " n"]:
            parts = []
            with keeping_precision(params), warnings.catch_warnings(action="ignore"):
                for block, _, real in equal_blocks(params, size):
                    parts.append(
                        program(block)[real] if program else on_host(take_rows(block, real))
                    )
            values = np.concatenate(parts, dtype=float)
            return np.where(np.isnan(values), -np.inf, values)

        return evaluate

    def _traced(self, params: PyTree) -> Any:
        if not self.knows_support:
            return jnp.asarray(one_number(self._name, self._given(params)), float)
        value, support = self._given.log_prob(params).sum(), getattr(self._given, "support", None)
        # NumPyro's densities stay finite outside their support, unless they validate.
        return jnp.where(jnp.all(support(params)), value, -jnp.inf) if callable(support) else value

    def _in_numpy(self, params: PyTree) -> np.ndarray:
        count = len(jax.tree.leaves(params)[0])
        if self._given.batched:
            return np.reshape(inputs.numeric_array(self._name, self._given(params)), count)
        values = (self._given(take_rows(params, row)) for row in range(count))
        return np.array([float(one_number(self._name, value)) for value in values])

    def _in_torch(self, params: PyTree) -> np.ndarray:
        torch, given, leaves = sys.modules["torch"], self._given, named_leaves(params)
        if self._order is None and len(leaves) > 1:
            raise ValueError(
                f"{self._name} is a {type(given).__name__}, which takes one array, but the "
                f"parameters are {listed(leaves)}. Give them as one array, or give a function."
            )
        columns = as_columns([leaves[name] for name in self._order or leaves], 1, np.float32)
        shape = (*getattr(given, "batch_shape", ()), *getattr(given, "event_shape", ()))
        fits = shape and math.prod(shape) == columns.shape[1]
        points = torch.from_numpy(columns.reshape(-1, *shape) if fits else columns)
        # torch raises an error for a value outside the support, where we need a density of 0.
        inside, values = torch.ones(len(points), dtype=bool), np.full(len(points), -np.inf)
        with contextlib.suppress(AttributeError, NotImplementedError):
            inside = given.support.check(points).reshape(len(points), -1).all(1)
        if count := int(inside.sum()):
            with torch.no_grad():
                found = given.log_prob(points[inside]).reshape(count, -1).sum(1)
            values[inside.numpy()] = found.numpy(force=True)
        return values


class StatedPriors(NamedTuple):
    """The prior of the sampler, and the proposal that the truths were drawn from in its place."""

    prior: ParameterDensity | None = None
    proposal: ParameterDensity | None = None

    @classmethod
    def of(cls, log_prior: Any, log_proposal: Any) -> "StatedPriors":
        """From the user's two options."""
        options = {"log_prior": log_prior, "log_proposal": log_proposal}
        return cls(*(x if x is None else ParameterDensity(n, x) for n, x in options.items()))

    def test_truths(self, truth: PyTree) -> TruthTest | None:
        """Test that these truths follow the proposal, or else the prior, if either is known."""
        if (density := self.proposal or self.prior) is None:
            return None
        random, (leaves, structure) = np.random.default_rng(0), jax.tree.flatten(truth)
        rows = random.permutation(np.flatnonzero(finite_rows(truth, len(leaves[0]))))
        if not len(rows):
            return None
        evaluate, ends = density.evaluator(truth), np.cumsum([leaf[0].size for leaf in leaves])

        def at_columns(columns: np.ndarray) -> np.ndarray:
            parts = zip(np.split(columns, ends[:-1], axis=1), leaves, strict=True)
            shaped = [x.reshape(-1, *like.shape[1:]).astype(like.dtype) for x, like in parts]
            return evaluate(jax.tree.unflatten(structure, shaped))

        points = as_columns(take_rows(truth, rows[: goodness.MOST_POINTS]), 1, float)
        found = goodness.misfit(points, at_columns, random, knows_support=density.knows_support)
        shapes = {name: leaf.shape[1:] for name, leaf in named_leaves(truth).items()}
        names = [scalar for name, shape in shapes.items() for scalar in column_names(name, shape)]
        return TruthTest(found.p_value, tuple(names[column] for column in found.columns))

    def applied(self, run: Run, test: TruthTest | None) -> Run:
        """The run with the test of its truths, and with the ratios if there is a proposal."""
        if self.proposal is not None:
            if self.prior is None:
                raise TypeError(NO_PRIOR)
            run = with_ratios(run, self.proposal, self.prior)
        return dataclasses.replace(run, facts=dataclasses.replace(run.facts, truth_test=test))


def _at_candidates(density: Callable[[PyTree], np.ndarray], run: Run) -> Float[np.ndarray, "N K"]:
    """At each fit's draws and then its truth, in the draws' precision. Unusable fits get 0."""
    pools = jax.tree.map(
        lambda drawn, true: np.hstack([drawn, true[:, None].astype(drawn.dtype)]),
        run.draws,
        run.truth,
    )
    values = np.zeros((run.num_simulations, run.num_draws + 1))
    usable = finite_rows(pools, len(values))
    usable[run.failed] = usable[run.rejected] = False
    if usable.any():
        rows = jax.tree.map(lambda leaf: leaf[usable].reshape(-1, *leaf.shape[2:]), pools)
        values[usable] = density(rows).reshape(-1, values.shape[1])
    return values


@np.errstate(all="ignore")
def with_ratios(
    run: Run,
    proposal: Callable[[PyTree], np.ndarray],
    prior: Callable[[PyTree], np.ndarray] | None = None,
) -> Run:
    """The run with the log of the proposal over the prior in its info, scaled to a mean of 1.

    Without `prior`, `proposal` is that ratio. A truth that either density rules out is set aside.
    """
    facts = dataclasses.replace(run.facts, from_proposal=True, truth_test=None)
    # The test of every draw needs draws that follow the posterior under the prior itself.
    run = dataclasses.replace(run, facts=facts, density=None)
    if run.draws is None:
        return run
    ratios = _at_candidates(proposal, run)
    if prior is not None:
        below = _at_candidates(prior, run)
        # A draw outside the prior is an error, which must count. So it gets the truth's density.
        ratios -= np.where(np.isneginf(below), below[:, -1:], below)
    is_impossible = ~np.isfinite(ratios[:, -1])
    ratios[is_impossible] = 0
    ratios = ratios.clip(max=np.finfo(float).max)
    ratios -= special.logsumexp(ratios, axis=1, keepdims=True) - math.log(ratios.shape[1])
    info = {
        LOG_RATIO_TRUTH: ratios[:, -1].astype(np.float32),
        LOG_RATIO_DRAWS: ratios[:, :-1].astype(np.float32),
        REACHED_DRAWS: np.where(
            is_impossible, np.nan, ratios.shape[1] / np.exp(2 * ratios).mean(1)
        ),
    }
    rejected = np.union1d(run.rejected, np.flatnonzero(is_impossible))
    return dataclasses.replace(run, info={**run.info, **info}, rejected=rejected)
