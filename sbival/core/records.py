"""The small records that a report is made of."""

import dataclasses
from collections.abc import Mapping
from typing import Generic, Literal, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Float, Int

Kind = Literal["parameter", "user", "density", "joint"]
BUILT_IN_TITLES = {
    "joint_bias": "bias shared by parameters",
    "shrinkage": "pull towards the prior",
    "mahalanobis": "joint width",
    "correlation": "correlations",
    "shape": "joint shape",
    "tarp": "joint coverage (TARP)",
    "tarp_data": "joint coverage, given data",
    "log_likelihood": "fit to the data",
    "hpd": "highest-density regions",
    "density": "draws against the density",
    "learned": "what a classifier learns",
}
Name = TypeVar("Name")  # Of a summary: a `Coordinate` in the diagnostics, and its label afterwards.


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class ErrorMap:
    """What `plot_error_map` draws.

    Attributes:
        quantity: The one that it shows by default.
        over: The one or two coordinates that it shows by default.
        rows: The places in `Report.ranks` of about 1,000 simulations, or of all if there are fewer.
        coordinates: Name to the values in those simulations, for the data, their summaries, and the
            parameters' estimates.
        errors: Name to the error in those simulations, in the draws' sd, for the parameters and
            your own quantities.
    """

    quantity: str
    over: tuple[str, ...]
    rows: Int[np.ndarray, " shown"] = dataclasses.field(repr=False)
    coordinates: Mapping[str, Float[np.ndarray, " shown"]] = dataclasses.field(repr=False)
    errors: Mapping[str, Float[np.ndarray, " shown"]] = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class QuantityResult:
    """The test results and effect sizes of one quantity.

    Attributes:
        kind: "parameter", "user", "density" (log-likelihoods and HPD) or "joint".
        family: What it was made from, even if it was renamed: the key in `quantities=`, or a
            built-in name such as "tarp". It is empty for a parameter.
        p_value: Adjusted for everything tested; None if a tolerance leaves it unjudged.
        rejected: Whether `p_value` is at most the level.
        problem: What is wrong, if it is rejected.
        tests: The unadjusted p-value of each test in the verdict.
        chi_square_p_value: For comparison with other tools; it has no part in the verdict.
        bias: How far the draws lie above the true posterior, in posterior sd.
        spread: The draws' sd over the true posterior's.
        bias_bounds: Lower and upper. All bounds of the parameters and of your own quantities hold
            together, but for a chance of the report's `level`.
        spread_bounds: Likewise. Information that the sampler has lost unseen counts as part of
            the posterior's sd, so without a density these bound the calibration.
        varying_bias: A lower bound on the root mean square of the bias that changes with the
            data, in posterior sd. It is 0 if none shows.
        coverage: For central 50, 68, 80, 90 and 95% intervals, how often they held the truth. It is
            empty for "hpd", whose coverage `Report.expected_coverage` gives.
    """

    kind: Kind
    family: str = ""
    p_value: float | None
    rejected: bool
    problem: str | None
    tests: Mapping[str, float]
    chi_square_p_value: float = np.nan
    bias: float = np.nan
    spread: float = np.nan
    bias_bounds: tuple[float, float] = (-np.inf, np.inf)
    spread_bounds: tuple[float, float] = (0.0, np.inf)
    varying_bias: float = 0.0
    coverage: Mapping[float, float] = dataclasses.field(default_factory=dict)

    def title(self, name: str) -> str:
        """What tables and figures call it, given its name. A built-in one says what it tests."""
        return BUILT_IN_TITLES.get(self.family, name) if self.kind in ("density", "joint") else name


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class FieldErrors:
    """The errors of a parameter that is a series, an image or a volume.

    Attributes:
        quantities: The name of each band in `Report.quantities`.
        wavelengths: The shortest wave of each band, in elements. The largest scales come first.
        spread: The draws' sd over the posterior's, in the modes of each band.
        spread_bounds: Lower and upper.
        bias_map: Each element's bias, in posterior sd.
        spread_map: Each element's spread.
    """

    quantities: tuple[str, ...]
    wavelengths: Float[np.ndarray, " bands"]
    spread: Float[np.ndarray, " bands"]
    spread_bounds: Float[np.ndarray, "2 bands"]
    bias_map: Float[np.ndarray, "*shape"] = dataclasses.field(repr=False)
    spread_map: Float[np.ndarray, "*shape"] = dataclasses.field(repr=False)


class Estimates(NamedTuple):
    """One parameter's truth, and the mean and sd of its draws, in each usable simulation."""

    truth: Float[np.ndarray, " usable"]
    mean: Float[np.ndarray, " usable"]
    sd: Float[np.ndarray, " usable"]


@dataclasses.dataclass(frozen=True)
class Sensitivity:
    """The smallest faults in one parameter that a run catches 80% of the time.

    `bias` is in posterior sd. The others are relative errors of the sd, so 0.1 is 10%. None means
    that no fault of that kind would be caught so often. `density` has the same for the test of
    every draw, if the run had one; the other fields are then those of the ranks alone.
    """

    bias: float | None
    too_narrow: float | None
    too_wide: float | None
    density: "Sensitivity | None" = None


STATED_POWER = 0.8
"""The chance of detection that a `Sensitivity` is stated for."""


class Divergence(NamedTuple):
    """A lower bound on KL(true posterior || sampler) in nats, averaged over data sets.

    It is estimated on held-out simulations, so it can fall below 0. It cannot exceed log(S + 1).
    """

    estimate: float
    standard_error: float


@dataclasses.dataclass(frozen=True)
class Tolerance:
    """The errors that a user accepts.

    Attributes:
        bias: In posterior sd. It is infinite if only the coverage is judged, and so is `spread`.
        spread: The relative error of the sd.
        coverage: How far the expected coverage may fall below its level, if that is judged.
    """

    bias: float
    spread: float
    coverage: float | None = None


@dataclasses.dataclass(frozen=True)
class LocalError:
    """A parameter's error at an observed data set, or as the test of every draw measures it.

    Attributes:
        bias: How far the draws lie above the posterior, in posterior sd.
        bias_bounds: Lower and upper. At a data set, they hold if the error changes smoothly.
        spread: The draws' sd over the posterior's.
        spread_bounds: Likewise.
    """

    bias: float
    bias_bounds: tuple[float, float]
    spread: float
    spread_bounds: tuple[float, float]


class OddSummary(NamedTuple, Generic[Name]):
    """A summary of one observed data set, and the range that 99% of the simulated ones lie in."""

    name: Name
    data_set: int
    observed: float
    low: float
    high: float


class Mismatch(NamedTuple):
    """The plainest way in which given draws are unlike the fits of similar simulations.

    Attributes:
        kind: "repeated" means that they are one point, or a few, over and over.
        parameters: The one that is furthest off, or the two that are swapped or wrongly correlated.
        size: The number of points, the larger width over the smaller, the shift in posterior sd,
            or the draws' correlation.
        expected: The correlation in those fits.
    """

    kind: Literal["repeated", "too_narrow", "too_wide", "shifted", "swapped", "correlation"]
    parameters: tuple[str, ...]
    size: float = np.nan
    expected: float = np.nan


class Unseen(NamedTuple):
    """The errors of given draws that could pass in some parameter: a shift in sd, and factors."""

    shift: float
    narrower: float
    wider: float


class Cloud(NamedTuple, Generic[Name]):
    """Simulated and observed data sets in one or two summaries, and how unusual each is."""

    names: tuple[Name, ...]
    simulated: Float[np.ndarray, "n C"]
    observed: Float[np.ndarray, "M C"]
    simulated_scores: Float[np.ndarray, " n"]
    observed_scores: Float[np.ndarray, " M"]
