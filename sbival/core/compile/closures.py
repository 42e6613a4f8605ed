"""What a Python function can reach, for code whose trace JAX cannot show."""

import argparse
import contextlib
import enum
import functools
import inspect
import logging
import os
import site
import sys
import sysconfig
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from sbival.core.compile.bytecode import names_in
from sbival.core.inputs import is_traced

LIBRARY_FOLDERS = (
    *map(sysconfig.get_path, ("stdlib", "platstdlib", "purelib", "platlib")),
    *(folder for folder in site.getsitepackages() if folder.endswith("-packages")),
    site.getusersitepackages(),
)
_MOST_VISITED = 20_000
"""Past this many values, the insides of libraries' objects are no longer entered."""
_MOST_SETTINGS = 1000
"""A longer list or dict is a store of results, and its items are not taken for settings."""
_PLAIN = (type(None), int, float, complex, str, bytes, enum.Enum, range, np.generic, np.dtype)
_CONTAINERS = (dict, list, tuple, set, frozenset)
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
_UNCALLED = ("__repr__", "__str__", "__eq__", "__hash__")  # These methods take no part in a fit.
Children = Iterable[tuple[Any, Any]]
Imports = Callable[[types.FunctionType], Children]


class Owner(enum.IntEnum):
    """Who holds a value. An `OPTION` is a public attribute of a library's object in user code."""

    LIBRARY = 0
    OPTION = 1
    USER = 2


class Reached(NamedTuple):
    """A value, the way to it, and its name if it is an attribute of one of the user's objects."""

    path: str
    value: Any
    owner: Owner
    attribute: str | None = None


def is_users_own(thing: Any) -> bool:
    """Whether a module, class or function is from outside Python, sbival and installed packages."""
    name = thing.__name__ if inspect.ismodule(thing) else str(thing.__module__ or "")
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    built_in = name.split(".")[0] in ("sbival", *sys.builtin_module_names)
    return not built_in and not file.startswith(LIBRARY_FOLDERS)


def is_users_function(value: Any) -> bool:
    """Whether the user wrote this function. A library's wrapper of one does not count."""
    if not isinstance(value, types.FunctionType):
        return False
    file = value.__code__.co_filename
    return is_users_own(value) and not file.startswith((*LIBRARY_FOLDERS, "<frozen"))


def is_plain(value: Any) -> bool:
    """Whether the value's `repr` describes it completely."""
    return isinstance(value, _PLAIN) or (type(value) is tuple and all(map(is_plain, value)))


def reachable(roots: Mapping[str, Any], imports: Imports = lambda _: ()) -> Iterator[Reached]:
    """All that these functions or objects close over, hold, or name among the user's globals.

    `imports` gives the modules that one of the user's functions imports when it is called.
    """
    seen, waiting = set(), [Reached(path, value, Owner.USER) for path, value in roots.items()]
    for reached in waiting:  # Breadth first, so that the limit cuts off the most remote.
        yield reached
        value = reached.value
        if holds_numbers(value) or isinstance(value, (*_PLAIN, os.PathLike, logging.Logger)):
            continue
        owner = _owner_inside(value, reached.owner)
        if (id(value), owner) in seen or (owner < Owner.USER and len(waiting) > _MOST_VISITED):
            continue
        seen.add((id(value), owner))
        is_record = isinstance(value, _NAMESPACES) or is_users_own(type(value))
        for name, child in _children(value, imports):
            is_private = owner is Owner.OPTION and str(name).startswith("_")
            child_owner = Owner.LIBRARY if is_private else owner
            attribute = name if is_record and not isinstance(value, _CONTAINERS) else None
            waiting.append(Reached(f"{reached.path}.{name}", child, child_owner, attribute))


def closed_over(roots: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each float and array that these functions or objects can reach, with its path."""
    return ((item.path, item.value) for item in reachable(roots) if holds_numbers(item.value))


def is_tensor(value: Any) -> bool:
    """Whether the value is a PyTorch tensor. PyTorch is not imported to find out."""
    torch = sys.modules.get("torch")
    return torch is not None and type(value) in (torch.Tensor, torch.nn.Parameter)


def holds_numbers(value: Any) -> bool:
    """Whether it is a float, a list of floats, or an array whose values can be read."""
    if isinstance(value, list | tuple):
        return bool(value) and all(isinstance(item, float) for item in value)
    if isinstance(value, np.ndarray):
        return not value.dtype.hasobject
    if isinstance(value, jax.Array):
        return not is_traced(value) and not value.is_deleted()
    return isinstance(value, float | np.floating) or is_tensor(value)


def _owner_inside(value: Any, outside: Owner) -> Owner:
    """Who holds the things inside a value, given that `outside` holds the value itself."""
    if isinstance(value, _CONTAINERS):
        return outside if len(value) <= _MOST_SETTINGS else Owner.LIBRARY
    function = value.func if isinstance(value, functools.partial) else value
    home = value if isinstance(value, type | types.ModuleType) else type(value)
    if is_users_function(function) or is_users_own(home):
        return Owner.USER
    is_ours = str(type(value).__module__).startswith("sbival.")
    is_our_wrapper = is_ours and hasattr(type(value), "holds_users_code")
    if is_our_wrapper or isinstance(value, (functools.partial, types.MethodType, *_NAMESPACES)):
        return outside
    if outside is Owner.USER and not is_ours and not isinstance(value, types.FunctionType):
        return Owner.OPTION
    return Owner.LIBRARY


def _children(value: Any, imports: Imports) -> Iterator[tuple[Any, Any]]:
    # Dicts and lists are copied, since a fit in another thread may be changing them.
    if isinstance(value, types.FunctionType):
        yield from _variables(value, imports)
    elif isinstance(value, types.MethodType):
        yield from (("self", value.__self__), (getattr(value, "__name__", "func"), value.__func__))
    elif isinstance(value, functools.partial):
        yield from (("func", value.func), *enumerate(value.args), *value.keywords.items())
    elif isinstance(value, dict):
        yield from ((key, item) for key, item in list(value.items()) if is_plain(key))
    elif isinstance(value, list | tuple):
        if len(value) <= _MOST_SETTINGS or not all(map(is_plain, value)):
            yield from enumerate(tuple(value))
    elif isinstance(value, property):
        yield "get", value.fget
    elif isinstance(value, staticmethod | classmethod):
        yield "func", value.__func__
    elif isinstance(value, type | types.ModuleType):
        yield from _members(value) if is_users_own(value) else ()
    else:
        yield from list(getattr(value, "__dict__", {}).items())
        if callable(value):
            yield "call", type(value).__call__
    if not isinstance(value, type) and is_users_own(kind := type(value)):
        yield "class", kind
        for name, slot in inspect.getmembers_static(kind, inspect.ismemberdescriptor):
            with contextlib.suppress(AttributeError):  # The slot is empty.
                yield name, slot.__get__(value)


def _members(home: Any) -> Iterator[tuple[Any, Any]]:
    """The members of a class or a module, without its docstring, its file and the like."""
    yield from enumerate(home.__bases__ if isinstance(home, type) else ())
    for name, member in list(vars(home).items()):
        if not name.startswith("__") or (is_users_function(member) and name not in _UNCALLED):
            yield name, member


def _variables(function: types.FunctionType, imports: Imports) -> Iterator[tuple[Any, Any]]:
    cells = []
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable is not assigned yet.
            cells.append((name, cell.cell_contents))
    defaults = "defaults", (function.__defaults__, function.__kwdefaults__)
    if not is_users_function(function):
        yield from (*cells, defaults)
        return
    names = sorted(name for name in names_in(function.__code__) if not name.startswith("__"))

    def mentioned(variables: Children, within: tuple) -> Iterator[tuple[Any, Any]]:
        """The variables, with each user's module replaced by the members that the code names."""
        for name, value in variables:
            if not inspect.ismodule(value) or not is_users_own(value):
                yield name, value
            elif value not in within:
                members = ((f"{name}.{n}", vars(value)[n]) for n in names if n in vars(value))
                yield from mentioned(members, (*within, value))

    known = [(name, function.__globals__[name]) for name in names if name in function.__globals__]
    attributes = list(vars(function).items())
    yield from mentioned((*cells, defaults, *known, *attributes, *imports(function)), ())
