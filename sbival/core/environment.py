"""What is installed: the versions behind a result, and the optional libraries."""

import functools
import importlib
import importlib.metadata
import platform
from typing import Any

from sbival import __version__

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


def library_of(model: Any) -> str | None:
    """Whether it is a model of "pymc" or "bambi". Neither is imported for that."""
    homes = {"pymc.model.core": "pymc", "bambi.models": "bambi"}
    return next(filter(None, (homes.get(kind.__module__) for kind in type(model).__mro__)), None)


def optional(name: str) -> Any:
    """A module of one of the extras, or an error with the command that installs it."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        package = name.split(".")[0]
        extra = next(extra for extra, names in _EXTRAS.items() if package in names)
        raise ImportError(
            f"This needs {package}, from the extra sbival[{extra}]. Install it with: "
            f"pip install {' '.join(_EXTRAS[extra])}"
        ) from error
