"""The draws of a PyMC model's free variables, from a fit by PyMC or Bambi.

Bambi reports other variables than it samples. It fits centred predictors and then moves each
intercept to that of the given ones, it drops the `_offset` variables of its group terms, and it
reorders the axes. All that is undone here.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from sbival.adapters.pymc.graphs import Values
from sbival.core import inputs
from sbival.core.environment import library_of
from sbival.core.fits import LibraryFit, library_fit, posterior_of
from sbival.core.formatting import listed

_OFFSET = "_offset"


def pymc_model_of(model: Any) -> Any:
    """A `pm.Model` itself, or that of a Bambi model, which is built if it has not been."""
    if library_of(model) == "bambi":
        if model.backend is None or not model.built:
            model.build()
        return model.backend.model
    if library_of(model) is None:
        raise TypeError(
            f"The model is a {type(model).__name__}, but must be a pm.Model or a bambi.Model. If a "
            "function builds the model, call it first."
        )
    return model


class Centring(NamedTuple):
    """Bambi reports the `intercept` less the predictors' `means` times their `coefficients`."""

    intercept: str
    coefficients: list[str]
    means: Float[np.ndarray, " column"]

    def sampled(self, draws: Values) -> np.ndarray:
        """The intercept as it was sampled. A categorical response gives it an axis of levels."""
        reported = draws[self.intercept]
        count, *levels = reported.shape
        slopes = np.hstack([draws[name].reshape(count, -1, *levels) for name in self.coefficients])
        return reported + np.tensordot(self.means, slopes, (0, 1))


class Variables(NamedTuple):
    """What it takes to read a model's fits.

    Attributes:
        free: The names of the free variables.
        axes: The names of each variable's axes, in the model's order.
        centrings: One for each intercept that Bambi moves.
        scales: For each group term that Bambi samples as an offset, the variable that scales it.
    """

    free: list[str]
    axes: dict[str, tuple[Any, ...]]
    centrings: list[Centring]
    scales: dict[str, str]

    @classmethod
    def of(cls, model: Any) -> "Variables":
        inner = pymc_model_of(model)
        free, axes = [rv.name for rv in inner.free_RVs], dict(inner.named_vars_to_dims)
        if inner is model:
            return cls(free, axes, [], {})
        return cls(free, axes, list(_centrings(model)), dict(_scales(model, free)))

    def read(self, fit: Any) -> LibraryFit:
        """The fit, with the draws of the free variables alone."""
        read = library_fit(fit, self.axes)
        draws = dict(read.draws) if isinstance(read.draws, dict) else {}
        dropped = [term for term in self.scales if term + _OFFSET not in draws]
        for term in dropped:
            if term in draws and self.scales[term] in draws:
                # The scale has the term's axes, but for the first, which is that of the groups.
                draws[term + _OFFSET] = draws[term] / draws[self.scales[term]][:, None]
        if missing := [name for name in self.free if name not in draws]:
            raise ValueError(
                f"The fit has no draws of {listed(missing)}, which the model has as free "
                "variables. Pass a fit of this model that keeps them all, by name."
                + (" In Bambi, fit with omit_offsets=False." if _OFFSET in missing[0] else "")
            )
        if self.centrings and self._is_from_bambi(fit, lacks_offsets=bool(dropped)):
            draws |= {each.intercept: each.sampled(draws) for each in self.centrings}
        return read._replace(draws={name: draws[name] for name in self.free})

    def _is_from_bambi(self, fit: Any, *, lacks_offsets: bool) -> bool:
        """Whether Bambi has moved the intercepts. Plain draws may not show it."""
        attributes = getattr(posterior_of(fit), "attrs", {})
        if {"modeling_interface", "inference_library"} & set(attributes):
            return attributes.get("modeling_interface") == "bambi"
        if not lacks_offsets:
            inputs.warn(
                f"The draws of {self.centrings[0].intercept!r} are taken as the PyMC model has "
                "it, for centred predictors. Bambi's fit reports another intercept, so if the "
                "draws come from there, pass that fit itself."
            )
        return lacks_offsets


def _name(term: Any) -> str:
    return term.alias or term.name


def _centrings(model: Any) -> Iterator[Centring]:
    for built in model.backend.distributional_components.values():
        if (predictors := built.design_matrix_without_intercept) is not None:
            names = list(map(_name, built.component.common_terms.values()))
            yield Centring(_name(built.component.intercept_term), names, predictors.mean(0))


def _scales(model: Any, free: list[str]) -> Iterator[tuple[str, str]]:
    for built in model.backend.distributional_components.values():
        for term in built.component.group_specific_terms.values():
            if _name(term) + _OFFSET in free:
                yield _name(term), f"{_name(term)}_{term.hyperprior_alias.get('sigma', 'sigma')}"
