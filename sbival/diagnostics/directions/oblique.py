"""The diagnostic of errors in any direction, which tests the candidates in whitened coordinates.

Each pool is whitened by its own covariance, which treats the truth and the draws alike. The truths
are then compared with runs in which a random candidate of each simulation stands in for them.
"""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from sbival.core.columns import join_rows, size_in_bytes, take_rows
from sbival.core.compile.contexts import one_blas_thread
from sbival.diagnostics.candidates.blocks import Block
from sbival.diagnostics.candidates.quantities import Column, built_in_column
from sbival.diagnostics.contract import Evidence
from sbival.diagnostics.criteria import Criteria
from sbival.diagnostics.data.features import data_columns
from sbival.stats import whitened
from sbival.stats.errors.design import Design, orthonormal

IN_EARLY_LOOKS = True
Test = Literal["shift", "shift with data", "widths", "third moments", "fourth moments", "own shape"]
TESTS: dict[Test, tuple[str, float]] = {
    "shift": ("joint_bias", 0.9),
    "shift with data": ("joint_bias", 1.3),
    "widths": ("correlation", 1.8),
    "third moments": ("shape", 0.5),
    "fourth moments": ("shape", 0.4),
    "own shape": ("shape", 0.2),
}
"""The quantity that answers for each test, and the test's weight among that one's others."""
_NUM_RUNS, _MORE_RUNS = 64, 256
_NEAR_LEVEL = 1e-4, 0.03
"""A p-value in this range may decide the verdict, and so is found again from more runs."""
_FEWEST_SIMULATIONS, _MOST_SIMULATIONS = 60, 2048
"""With fewer, the sums are too far from Gaussian. More would only take time."""
_MOST_PARAMETERS, MOST_FOR_SHAPES, _MOST_DATA = 64, 12, 256
"""The cost grows with the square of the first, and the cube of the second."""
_CANDIDATES_PER_PARAMETER = 3
"""With fewer, a pool's own covariance is too noisy, and that of the first pools is used."""
_REACH, _SHORT_REACH = 12.0, 3.0
_NAMED_SHARE, _MOST_NAMED = 0.4, 4
"""A direction is told by the parameters that have this share of its largest weight."""


class State(NamedTuple):
    """`kept` has each block's runs [n, R, D], data, means and sds, and the sum of its whiteners."""

    columns: list[Column]
    chosen: Int[np.ndarray, " D"]
    names: list[str]
    seed: list[int]
    shared: Float[np.ndarray, "D D"] | None
    kept: tuple[tuple[np.ndarray, ...], ...] = ()


class Direction(NamedTuple):
    """What one test found.

    Attributes:
        p_value: Of this test alone.
        names: The parameters that weigh most in the combination that is off.
        bias: The truths' mean along it, in the posterior's sd there.
        spread: The draws' sd along it, over that of the truths.
    """

    p_value: float
    names: tuple[str, ...]
    bias: float
    spread: float


class Directions(NamedTuple):
    """The tests that were made."""

    found: dict[Test, Direction]


def _z_scores(block: Block, chosen: Int[np.ndarray, " D"]) -> tuple[np.ndarray, ...]:
    """The usable pools standardised [n, K, D], their means and their sds. Rounding counts as 0."""
    pools = np.asarray(block.params)[block.usable][..., chosen].astype(float).clip(-1e150, 1e150)
    gaps = pools - (mean := pools.mean(1, keepdims=True))
    sd = np.sqrt(np.einsum("nkd,nkd->nd", gaps, gaps) / pools.shape[1])[:, None]
    varies = sd > np.maximum(block.layout.resolution[chosen], 1e-15) * np.abs(mean)
    return gaps * (varies / sd.clip(1e-300)), mean[:, 0], sd[:, 0]


def init(criteria: Criteria, first: Block) -> State | None:
    """It takes no part with one parameter, or under a tolerance, which speaks of parameters."""
    (_, count, size), given = first.params.shape, first.layout.columns
    if size < 2 or criteria.tolerance is not None:
        return None
    random = np.random.default_rng(seed := [*criteria.seed_words, 0, 11])
    chosen, shared = np.sort(random.permutation(size)[:_MOST_PARAMETERS]), None
    if count < _CANDIDATES_PER_PARAMETER * len(chosen):
        z = _z_scores(first, chosen)[0].reshape(-1, len(chosen))
        # A direction that these few candidates happen to lack must not be blown up.
        shrinkage = (len(chosen) / (len(chosen) + len(z))) ** 2 * np.eye(len(chosen))
        shared = whitened.whitener(z.T @ z / len(z) + shrinkage)
    owners = dict.fromkeys(owner for owner, _ in TESTS.values())
    columns = [built_in_column(name, given) for name in owners]
    return State(columns, chosen, [given[q].name for q in chosen], seed, shared)


@one_blas_thread()
def update(state: State, block: Block) -> State:
    """Keep the truth and some random candidates of each simulation."""
    if sum(len(part[0]) for part in state.kept) >= _MOST_SIMULATIONS:
        return state
    z, centre, sd = _z_scores(block, state.chosen)
    picks = block.random.integers(z.shape[1], size=(len(z), 1 + _NUM_RUNS))
    picks[:, 0] = block.position[block.usable]
    whitener = state.shared
    if whitener is None:
        whitener = whitened.whitener(z.mT @ z / z.shape[1])
    white = (z[np.arange(len(z))[:, None], picks] @ whitener).astype(np.float32)
    inputs, data = block.data if block.embedding is None else block.embedding, centre[:, :0]
    if size_in_bytes(inputs):
        data = data_columns(take_rows(inputs, block.usable)).values
        stretches = np.arange(0, data.shape[1], -(-data.shape[1] // _MOST_DATA))
        data = np.add.reduceat(data, stretches, axis=1)
    usual = np.broadcast_to(whitener, (len(z), *whitener.shape[-2:])).sum(0, keepdims=True)
    return state._replace(kept=(*state.kept, (white, data, centre, sd, usual)))


def _tests(
    size: int, data: Float[np.ndarray, "N P"], axes: whitened.Axes
) -> dict[Test, Callable[[whitened.Runs, whitened.Runs], whitened.Found]]:
    """The tests that apply, as functions of the runs and of their further tamed form."""
    tests: dict[Test, Callable[[whitened.Runs, whitened.Runs], whitened.Found]] = {
        "shift": lambda white, _: whitened.mean_shift(white, axes),
        "widths": lambda white, _: whitened.widths(white, axes),
    }
    if (basis := orthonormal(Design.of([data], 0).lines([data])[:, : len(data) // 5])).size:
        tests["shift with data"] = lambda _, mild: whitened.shift_with(mild, basis, axes)
    if size <= MOST_FOR_SHAPES:
        tests["third moments"] = lambda _, mild: whitened.third_moments(mild)
        tests["fourth moments"], tests["own shape"] = whitened.fourth_moments, whitened.own_shape
    return tests


def _reshuffled(runs: list[whitened.Runs], seed: list[int]) -> list[Float[np.ndarray, "more N D"]]:
    """The truths, and further runs that are put together from the same candidates."""
    count, total, _ = runs[0].shape
    picks = np.random.default_rng(seed).integers(count, size=(1 + _MORE_RUNS, total))
    picks[0] = 0
    return [each[picks, np.arange(total)] for each in runs]


@one_blas_thread()
def finish(state: State) -> Evidence:
    """Add the tests to the joint quantities that they belong with."""
    white, data, centre, sds, whiteners = join_rows(list(state.kept))
    if len(white) < _FEWEST_SIMULATIONS:
        return Evidence()
    usual, sd = whiteners.sum(0), np.median(sds, axis=0)
    # Samplers err most along the posterior's thinnest and broadest axes.
    axes = np.linalg.svd(usual * (sd > 0)[:, None] / sd.clip(1e-150)[:, None])[2][[0, -1]].T
    white = np.ascontiguousarray(white.swapaxes(0, 1))
    runs = [whitened.tamed(white, reach) for reach in (_REACH, _SHORT_REACH)]
    more_runs, found = functools.cache(lambda: _reshuffled(runs, state.seed)), {}
    for name, test in _tests(len(sd), data if data.size else centre, axes).items():
        statistic, direction = test(*runs)
        if _NEAR_LEVEL[0] < whitened.p_value(statistic) < _NEAR_LEVEL[1]:
            statistic, direction = test(*more_runs())
        weights, places = np.abs(usual @ direction), white @ direction
        named = np.argsort(-weights)[: np.count_nonzero(weights >= _NAMED_SHARE * weights.max())]
        width = max(float(places[1:].std()), 1e-30)
        found[name] = Direction(
            whitened.p_value(statistic),
            tuple(state.names[q] for q in np.sort(named[:_MOST_NAMED])),
            bias=float(places[0].mean() - places[1:].mean()) / width,
            spread=width / max(float(places[0].std()), 1e-30),
        )
    families = np.array([column.family for column in state.columns])
    return Evidence(
        state.columns,
        {name: np.where(families == TESTS[name][0], found[name].p_value, np.nan) for name in found},
        {name: weight for name, (_, weight) in TESTS.items()},
        details=Directions(found),
        only_adds=True,
    )
