"""What is at hand: the versions behind a result, the memory and the optional libraries."""

import functools
import importlib
import importlib.metadata
import pathlib
import platform
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import psutil

from sbival import __version__

_MEMBERSHIP, _GROUPS = pathlib.Path("/proc/self/cgroup"), pathlib.Path("/sys/fs/cgroup")
_EXTRAS = {
    "tables": ("pandas", "pyarrow"),
    "hdf5": ("h5py",),
    "arviz": ("xarray", "h5netcdf", "h5py"),
    "pymc": ("pymc", "pytensor"),
    "sbi": ("sbi", "torch"),
    "bayesflow": ("bayesflow",),
    "flowjax": ("flowjax", "equinox"),
}


@functools.cache
def versions() -> dict[str, str]:
    """The versions of everything that decides the numbers."""
    libraries = {name: importlib.metadata.version(name) for name in ("jax", "numpyro", "numpy")}
    return {"sbival": __version__, **libraries, "python": platform.python_version()}


class Memory(NamedTuple):
    """The memory that this process may use in all, and the part that is free, in bytes."""

    total: int
    available: int


def memory() -> Memory:
    """The machine's memory, or less if a control group, as of a container, sets a limit."""
    machine = psutil.virtual_memory()
    total, available = machine.total, machine.available
    for folder, limit_file, usage_file in _control_groups():
        if (limit := _text(folder / limit_file).strip()).isdecimal():
            # Cached files count as used, but are dropped when memory runs short. The last two
            # matches are the active and the inactive cache, with those of any subgroups.
            cached = re.findall(
                r"^(?:total_)?(?:in)?active_file (\d+)", _text(folder / "memory.stat"), re.M
            )
            used = int(_text(folder / usage_file) or 0) - sum(map(int, cached[-2:]))
            total, available = min(total, int(limit)), min(available, int(limit) - max(0, used))
    return Memory(total, max(0, available))


def _text(path: pathlib.Path) -> str:
    try:
        return path.read_text()
    except OSError:  # Only Linux has these files, and their names depend on its version.
        return ""


def _control_groups() -> Iterator[tuple[pathlib.Path, str, str]]:
    """The folder of each group that holds this process, and its files for the limit and the use."""
    for controllers, group in re.findall(r"^\d+:(|.*memory.*):/(.*)$", _text(_MEMBERSHIP), re.M):
        # Version 1 of control groups names the controllers, and version 2 does not.
        limit, usage = ("limit_in_bytes", "usage_in_bytes") if controllers else ("max", "current")
        for folder in (pathlib.Path(group), *pathlib.Path(group).parents):
            yield _GROUPS / controllers / folder, f"memory.{limit}", f"memory.{usage}"


def library_of(model: Any) -> str | None:
    """Return "pymc" or "bambi" for a model of that library, or None, without importing either."""
    homes = {"pymc.model.core": "pymc", "bambi.models": "bambi"}
    return next(filter(None, (homes.get(kind.__module__) for kind in type(model).__mro__)), None)


def optional(name: str) -> Any:
    """Import a module of one of the extras, or raise with the command that installs it."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        package = name.split(".")[0]
        extra = next(extra for extra, names in _EXTRAS.items() if package in names)
        raise ImportError(
            f"This needs {package}, from the extra sbival[{extra}]. Install it with: "
            f"pip install {' '.join(_EXTRAS[extra])}"
        ) from error
