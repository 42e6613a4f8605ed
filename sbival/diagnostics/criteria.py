"""The options that decide a verdict, checked once."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from sbival.core import inputs
from sbival.core.records import Tolerance
from sbival.core.types import PyTree, Quantity, Seed


@dataclasses.dataclass(frozen=True, kw_only=True)
class Criteria:
    """The arguments that `check` and `validate` share; `check` documents them."""

    seed: Seed
    level: float
    quantities: Mapping[str, Quantity] | None = None
    pointwise: Quantity | bool = False
    log_density: Quantity | None = None
    learn: bool = False
    tolerance: float | Mapping[str, float] | None = None
    max_failed: float = 0.01
    embedding: Any = None
    only: str | Iterable[str] | None = None
    exclude: str | Iterable[str] | None = None
    transform: Callable[[PyTree], PyTree] | None = None

    def __post_init__(self) -> None:
        inputs.seed_words(self.seed)
        inputs.fraction("level", self.level)
        inputs.fraction("max_failed", self.max_failed, closed=True)
        if not isinstance(self.quantities, Mapping | None):
            raise TypeError(
                f"quantities is a {type(self.quantities).__name__}, but must be a dict of name to "
                "f(params, data)."
            )
        for name, quantity in (self.quantities or {}).items():
            if not isinstance(name, str):
                raise TypeError(f"The names in quantities must be strings, but one is {name!r}.")
            inputs.function(f"quantities[{name!r}]", quantity, "f(params, data)")
        if not isinstance(self.pointwise, bool):
            inputs.function("pointwise", self.pointwise, "f(params, data), or True")
        if self.log_density is not None:
            inputs.function("log_density", self.log_density, "f(params, data)")
        if self.transform is not None:
            inputs.function("transform", self.transform, "transform(params) -> params")
        only, _ = self.only_names, self.excluded_names
        if only == ():
            raise ValueError("only is empty. Name at least one parameter, or leave it out.")
        if self.stated_tolerance is not None and (self.learn or self.pointwise):
            raise ValueError(
                "A tolerance judges parameters, your own quantities and the coverage, so learn and "
                "pointwise would go unused. Leave them out, or check again without the tolerance."
            )

    @functools.cached_property
    def only_names(self) -> tuple[str, ...] | None:
        """The patterns in `only`."""
        return _patterns("only", self.only)

    @functools.cached_property
    def excluded_names(self) -> tuple[str, ...] | None:
        """The patterns in `exclude`."""
        return _patterns("exclude", self.exclude)

    @property
    def judges_all(self) -> bool:
        """Whether every parameter is judged as it was given."""
        return not (self.only_names or self.excluded_names or self.transform)

    def refuse_coverage(self, why: str) -> None:
        """Raise if the tolerance names the coverage. `why` is the sentence that says why not."""
        if self.accepted_overconfidence is not None:
            raise ValueError(f"{why} Give a tolerance in 'bias' and 'spread'.")

    def require_embedding_of(self, total: int) -> None:
        """Refuse an embedding that is neither a function nor an array with a row per simulation."""
        if self.embedding is None or callable(self.embedding):
            return
        shape = inputs.numeric_array("embedding", self.embedding).shape
        if shape[:1] != (total,):
            raise ValueError(
                f"embedding has shape {shape}, but there are {total} simulations. Give an array "
                "with a row for each, or a function of one data set."
            )

    @functools.cached_property
    def seed_words(self) -> list[int]:
        """The seed as two 32-bit numbers, from which NumPy's generators are made."""
        return inputs.seed_words(self.seed).tolist()

    @functools.cached_property
    def stated_tolerance(self) -> Tolerance | None:
        """The tolerance, with one number standing for both the bias and the spread."""
        stated = self.tolerance
        if stated is None:
            return None
        parts = stated if isinstance(stated, Mapping) else {"bias": stated, "spread": stated}
        valid = set(parts) <= {"bias", "spread", "coverage"} and all(
            isinstance(part, numbers.Real) and 0 <= float(part) < math.inf
            for part in parts.values()
        )
        if not parts or not valid or max(parts.get("spread", 0), parts.get("coverage", 0)) >= 1:
            raise ValueError(
                f"tolerance is {stated!r}. Give a number from 0 to below 1, or a dict such as "
                "{'bias': 0.1, 'spread': 0.2}: 0.1 posterior sd, and 20% too narrow or wide. "
                "{'coverage': 0.05} accepts a 90% region that holds the truth 85% of the time."
            )
        absent = math.inf if set(parts) == {"coverage"} else 0
        sizes = {name: float(size) for name, size in parts.items()}
        return Tolerance(**{"bias": absent, "spread": absent} | sizes)

    @property
    def judges_only_coverage(self) -> bool:
        """Whether the tolerance names the coverage alone."""
        return self.stated_tolerance is not None and self.stated_tolerance.bias == math.inf

    @property
    def accepted(self) -> Tolerance | None:
        """The tolerance that the parameters are judged by."""
        return None if self.judges_only_coverage else self.stated_tolerance

    @property
    def accepted_overconfidence(self) -> float | None:
        """The tolerance that the expected coverage is judged by."""
        return None if self.stated_tolerance is None else self.stated_tolerance.coverage


def _patterns(option: str, value: Any) -> tuple[str, ...] | None:
    if value is None:
        return None
    names = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"{option} is {value!r}, but must be names, such as ['mu', 'theta[0]'].")
    return names
