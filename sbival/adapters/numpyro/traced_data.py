"""Traced data for a model that finds its missing values with NumPy.

`np.isnan(y)` refuses a traced array. But the gaps are the same in every simulated data set, so the
template can answer that question, and the traced values all others.
"""

import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


@jax.tree_util.register_pytree_node_class
class WithKnownGaps(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands in for `values`, an array that has NaN just where `template` has."""

    def __init__(self, values: jax.Array, template: np.ndarray) -> None:
        self._values, self._template = values, template

    def __jax_array__(self) -> jax.Array:
        return self._values

    def __array_ufunc__(self, function: Callable, method: str, *args: Any, **options: Any) -> Any:
        if function in (np.isnan, np.isfinite):
            return function(self._template)
        if method != "__call__":
            return NotImplemented
        return self.__array_function__(function, (), args, options)

    def __array_function__(self, function: Callable, _: Any, args: Any, options: Any) -> Any:
        # Mapping over a pytree turns each stand-in into its values.
        return getattr(jnp, function.__name__)(*jax.tree.map(lambda leaf: leaf, args), **options)

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        return np.asarray(self._values)

    def __getitem__(self, index: Any) -> Any:
        part = self._values[index]
        if any(isinstance(each, jax.core.Tracer) for each in jax.tree.leaves(index)):
            return part
        return WithKnownGaps(part, operator.getitem(self._template, index))

    def __len__(self) -> int:
        return len(self._template)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._values, name)

    def tree_flatten(self) -> tuple[tuple[jax.Array], None]:
        """Under `scan` or `jit` only the values go on."""
        return (self._values,), None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: tuple[jax.Array]) -> jax.Array:
        """The values alone."""
        return leaves[0]
