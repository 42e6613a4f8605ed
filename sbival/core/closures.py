"""What a Python function closes over, for code whose trace JAX cannot show."""

import contextlib
import functools
import inspect
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from sbival.core.inputs import is_traced, numeric_array
from sbival.core.jaxprs import array_digest

_LIBRARY_FOLDERS = tuple(map(sysconfig.get_path, ("stdlib", "platstdlib", "purelib", "platlib")))
_MOST_VISITED = 20_000


def is_users_own(thing: Any) -> bool:
    """Whether a module or a function comes from outside Python, sbival and installed packages."""
    name = thing.__name__ if inspect.ismodule(thing) else thing.__module__ or ""
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    built_in = name.split(".")[0] in ("sbival", *sys.builtin_module_names)
    return not built_in and not file.startswith(_LIBRARY_FOLDERS)


def closed_over(roots: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each float and array that these functions or objects can reach, with its path.

    Whole numbers are left out: they are more often counters than weights.
    """
    seen, waiting = {}, list(roots.items())
    for path, value in waiting:  # Breadth first, so that the limit cuts off the most remote.
        if _holds_numbers(value):
            yield path, value
        elif id(value) not in seen and len(waiting) < _MOST_VISITED:
            seen[id(value)] = value
            waiting += [(f"{path}.{name}", child) for name, child in _children(value)]


def closure_digests(roots: Mapping[str, Any]) -> dict[str, str]:
    """A hash of each value that is `closed_over`, by its path."""
    return {
        path: array_digest(numeric_array(path, value, real=False) if _is_tensor(value) else value)
        for path, value in closed_over(roots)
    }


def _is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and type(value) in (torch.Tensor, torch.nn.Parameter)


def _holds_numbers(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and all(isinstance(item, float) for item in value)
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject
    if isinstance(value, jax.Array):
        return not is_traced(value) and not value.is_deleted()
    return isinstance(value, float | np.floating) or _is_tensor(value)


def _children(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, types.FunctionType):
        yield from _variables(value)
    elif isinstance(value, types.MethodType):
        yield from (("self", value.__self__), (getattr(value, "__name__", "func"), value.__func__))
    elif isinstance(value, functools.partial):
        yield from (("func", value.func), *enumerate(value.args), *value.keywords.items())
    elif isinstance(value, dict):
        yield from ((key, item) for key, item in value.items() if isinstance(key, str | int))
    elif isinstance(value, list | tuple):
        yield from enumerate(value)
    elif not inspect.ismodule(value) and not inspect.isclass(value):
        yield from getattr(value, "__dict__", {}).items()
        if callable(value):
            yield "call", type(value).__call__


def _variables(function: types.FunctionType) -> Iterator[tuple[Any, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable is not assigned yet.
            yield name, cell.cell_contents
    yield "defaults", (function.__defaults__, function.__kwdefaults__)
    if not is_users_own(function):
        return
    names = sorted(_names_in(function.__code__))
    for name in filter(function.__globals__.__contains__, names):
        value = function.__globals__[name]
        if inspect.ismodule(value) and is_users_own(value):
            value = {key: vars(value)[key] for key in names if key in vars(value)}
        yield name, value


def _names_in(code: types.CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*inner)
