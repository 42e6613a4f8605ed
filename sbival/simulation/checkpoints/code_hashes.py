"""Hashes of the user's code and of the values that it holds, to compare with another process's."""

import contextlib
import importlib.util
import os
import pathlib
import sys
import tempfile
import time
import types
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import psutil

from sbival.core.compile import bytecode, closures
from sbival.core.compile.closures import Owner, Reached
from sbival.core.compile.jaxprs import array_digest, text_digest
from sbival.core.environment import versions
from sbival.core.inputs import numeric_array
from sbival.core.protocols import details_of
from sbival.simulation.plan import Plan

CLOCK = "a reading of the clock"
"""Stands for the hash of a time stamp, which differs in every process and so is never compared."""
_CLOCK_SLACK = 2.0
"""Seconds by which the system's record of when this process began may be off."""
_SOURCE_SUFFIXES = (".stan", ".jags", ".bug", ".R", ".r", ".jl", ".c", ".cpp", ".f90", ".sh")
_READ_ALL_ATTRIBUTES = {"getattr", "vars", "asdict", "astuple", "__dict__"}
_PYTHON = sys.implementation.cache_tag


class Hash(NamedTuple):
    """The hash of one function or value, and its name for a message.

    A "setting" is a value that the user's own code holds. A "hint" lies inside a library's object,
    where it may as well be a cache.
    """

    kind: Literal["code", "setting", "hint"]
    name: str
    digest: str


Hashes = dict[str, dict[str, Hash]]
"""For the simulator and for the sampler, by the path that leads to each."""


def hashes_of(plan: Plan) -> Hashes:
    """The hashes that the plan's functions and their values have at this moment."""
    simulator = {
        "prior": plan.simulator.prior,
        "likelihood": plan.simulator.likelihood,
        "reject": plan.reject,
        "joint": details_of(plan.simulator).joint,
    }
    sampler = {"sampler": plan.sampler}
    return {"simulator": dict(_hashes(simulator)), "sampler": dict(_hashes(sampler))}


def _hashes(roots: Mapping[str, Any]) -> Iterator[tuple[str, Hash]]:
    everything = list(closures.reachable(roots, _imported))
    codes = [
        reached.value.__code__
        for reached in everything
        if closures.is_users_function(reached.value)
    ]
    names_read = {
        step.argval
        for code in codes
        for step in bytecode.instructions(code)
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL")
    }
    for reached in everything:
        if closures.is_users_function(reached.value):
            yield from _code_hashes(reached.path, reached.value)
        elif isinstance(reached.value, str | os.PathLike):
            yield from _source_file(reached.path, reached.value)
        # An attribute counts only if some code reads it, since an object of options may also hold
        # values that no fit uses, such as the run's length.
        is_read = (
            reached.attribute is None
            or reached.attribute in names_read
            or names_read & _READ_ALL_ATTRIBUTES
        )
        name = reached.path.replace(".function.", ".", 1)
        if reached.owner > Owner.LIBRARY and is_read:
            yield reached.path, Hash("setting", name, _digest(reached.value))
        elif closures.holds_numbers(reached.value):
            yield reached.path, Hash("hint", name, _digest(reached.value))
        yield from _version(reached)


def _code_hashes(path: str, function: types.FunctionType) -> Iterator[tuple[str, Hash]]:
    code, name = function.__code__, function.__qualname__.rpartition("<locals>.")[2]
    yield f"{path} (outline)", Hash("code", name, text_digest(bytecode.outline(code)))
    yield f"{path} ({_PYTHON})", Hash("code", name, text_digest(bytecode.operations(code)))
    for constant in bytecode.constants_in(code):
        if isinstance(constant, str):
            yield from _source_file(f"{path} {constant}", constant)


def _source_file(path: str, file: Any) -> Iterator[tuple[str, Hash]]:
    """The text of a program in another language, if this names one."""
    if str(file).endswith(_SOURCE_SUFFIXES) and os.path.isfile(file):
        digest = text_digest([pathlib.Path(file).read_bytes()])
        yield f"{path} (file)", Hash("code", os.path.basename(file), digest)


def _version(reached: Reached) -> Iterator[tuple[str, Hash]]:
    """The version of the library that this value comes from, if the user's code holds it."""
    if reached.owner is Owner.USER:
        value = reached.value
        home = value if isinstance(value, type | types.FunctionType) else type(value)
        module = value.__name__ if isinstance(value, types.ModuleType) else str(home.__module__)
        package = sys.modules.get(name := module.partition(".")[0])
        version = getattr(package, "__dict__", {}).get("__version__")
        if isinstance(version, str) and name not in versions():  # Those are in the manifest.
            yield f"the version of {name}", Hash("hint", f"the version of {name}", version)


def _imported(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    """The user's own modules that the function imports, as its first call would."""
    for name, taken, level in bytecode.imports_in(function.__code__):
        # The function may expect the import to fail, or never come to it.
        with contextlib.suppress(Exception):
            spec: Any = None if level else importlib.util.find_spec(name.partition(".")[0])
            place = spec and (spec.origin or next(iter(spec.submodule_search_locations)))
            if level or (os.path.exists(place) and not place.startswith(closures.LIBRARY_FOLDERS)):
                yield name, __import__(name, function.__globals__, None, taken, level)


def _digest(value: Any) -> str:
    if _is_clock_reading(value):
        return CLOCK
    if closures.is_tensor(value):
        return array_digest(numeric_array("A tensor", value, real=False))
    if closures.holds_numbers(value):
        return array_digest(value)
    return text_digest([_described(value)])


def _described(value: Any) -> Any:
    """What a value is, apart from the children that `closures.reachable` finds in it."""
    if isinstance(value, os.PathLike) or (isinstance(value, str) and os.path.isabs(value)):
        # Folders differ by machine, and temporary files by process.
        is_scratch = str(value).startswith(tempfile.gettempdir()) or os.path.isdir(value)
        return "a path" if is_scratch else os.path.basename(value)
    if isinstance(value, dict | set | frozenset):
        return sorted(repr(key) for key in list(value) if closures.is_plain(key))
    if isinstance(value, list | tuple):
        return [_described(item) if closures.is_plain(item) else None for item in tuple(value)]
    if closures.is_plain(value):
        return repr(value)
    if isinstance(value, type) and closures.is_users_own(value):
        return sorted(name for name, member in vars(value).items() if callable(member))
    if closures.is_users_function(value) or closures.is_users_own(type(value)):
        return "the user's own"
    if isinstance(value, types.ModuleType):
        return closures.is_users_own(value) or value.__name__
    return str(getattr(value if callable(value) else None, "__name__", type(value).__name__))


def _is_clock_reading(value: Any) -> bool:
    """Whether one of Python's clocks has shown this since the process began."""
    if type(value) not in (float, int) or abs(value) > sys.maxsize:
        return False
    if isinstance(value, float) and round(value, 3) == value:  # A clock gives more digits.
        return False
    age = time.time() - psutil.Process().create_time() + _CLOCK_SLACK
    clocks = (time.time(), time.monotonic(), time.perf_counter())
    if isinstance(value, int):  # Nanoseconds, or whole seconds since 1970.
        return value > 1e9 and (
            0 <= clocks[0] - value <= age or any(0 <= now - value / 1e9 <= age for now in clocks)
        )
    return any(0 <= now - value <= age for now in clocks)
