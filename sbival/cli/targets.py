"""Loading a simulator and its sampler from FILE.py:NAME."""

import functools
import importlib.util
import inspect
import pathlib
import sys
from types import ModuleType
from typing import Any

import sbival
from sbival.core.environment import library_of
from sbival.core.formatting import listed
from sbival.core.protocols import Sampler, Simulator
from sbival.io.readers.formats.numpy_files import read_arguments

_OF_NUMPYRO = ("nuts", "hmc", "barker", "svi")
_OF_PYMC = ("nuts", "pymc")


def _load(reference: str, loaded: ModuleType | None = None) -> tuple[ModuleType, str]:
    """Import the file as a script would be run, with its folder on the path, but not as main."""
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py") or not name:
        raise ValueError(f"{reference!r} must name a Python file and a name in it: model.py:model.")
    if not (path := pathlib.Path(file).resolve()).is_file():
        raise ValueError(f"{file}: there is no such file.")
    if loaded and loaded.__file__ == str(path):
        return loaded, name
    spec: Any = importlib.util.spec_from_file_location(f"sbival_target_{path.stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))
    spec.loader.exec_module(module)
    return module, name


def _member(module: ModuleType, name: str, remedy: str = "") -> Any:
    if not hasattr(module, name):
        candidates = [
            key
            for key, value in vars(module).items()
            if isinstance(value, Simulator)
            or library_of(value)
            or getattr(value, "__module__", "") == module.__name__
        ]
        raise ValueError(
            f"{module.__file__} has no {name!r}; it has: {listed(candidates)}.{remedy}"
        )
    return getattr(module, name)


def load_object(reference: str) -> Any:
    """Whatever FILE.py:NAME names."""
    return _member(*_load(reference))


def _model_of(named: Any, name: str, data: pathlib.Path | None) -> Any:
    """A model of PyMC or Bambi, or a NumPyro model with its arguments bound."""
    from sbival.adapters.numpyro.sites import result_of

    if library_of(named):
        if data is not None:
            raise ValueError(f"{name} is a PyMC model, which holds its own data. Leave out --data.")
        return named
    if not callable(named):
        raise TypeError(
            f"{name} is a {type(named).__name__}, but must be a NumPyro model or a Simulator, "
            "or a model of PyMC or Bambi."
        )
    arguments = {} if data is None else read_arguments(data)
    try:
        inspect.signature(named).bind(**arguments)
    except TypeError as error:
        raise TypeError(
            f"{name}{inspect.signature(named)} cannot be called with "
            f"{listed(arguments) or 'no arguments'}: {error}. --data FILE gives them by name."
        ) from None
    if "pymc" in sys.modules and library_of(built := result_of(lambda: named(**arguments))):
        return built
    return functools.partial(named, **arguments)


def load_model(target: str, data: pathlib.Path | None) -> Any:
    """The model that `sbival fit` names, as `check_fit` takes it."""
    module, name = _load(target)
    named = _member(module, name)
    return named if isinstance(named, Simulator) else _model_of(named, name, data)


def load_target(
    target: str, data: pathlib.Path | None, sampler: str | None, options: dict[str, Any]
) -> tuple[Simulator, Sampler]:
    """Return the simulator and the sampler that `sbival run` names.

    `options` are the settings of a built-in sampler.
    """
    module, name = _load(target)
    simulator = _member(module, name)
    if not isinstance(simulator, Simulator):
        model = _model_of(simulator, name, data)
        if library_of(model):
            simulator = sbival.from_pymc(model)
        else:
            simulator = sbival.from_numpyro(model.func, *model.args, **model.keywords)
    elif data is not None:
        raise ValueError(f"{name} is a Simulator, which makes its own data. Leave out --data.")

    # Only a NumPyro model has `svi`, and only the models of NumPyro and PyMC have `nuts`.
    known = _OF_NUMPYRO if hasattr(simulator, "svi") else _OF_PYMC * hasattr(simulator, "nuts")
    sampler = sampler or ("nuts" if known else "sampler")
    built_in = sampler in known
    if options and (not built_in or sampler == "svi"):
        flags = listed("--" + option.replace("_", "-") for option in options)
        raise ValueError(
            f"{flags} can set only nuts, hmc, barker and pymc, not {sampler}. Leave it out."
        )
    if built_in and sampler == "pymc":
        return simulator, simulator.sample(**options)  # type: ignore[attr-defined]
    if built_in:
        from sbival.adapters.numpyro.samplers import preset_sampler

        return simulator, preset_sampler(simulator, sampler, options)
    if ":" in sampler:
        module, sampler = _load(sampler, module)
    others = f", or choose from {listed(known)}" if known else ""
    remedy = f" Give --sampler the name of a function sampler(key, data){others}."
    return simulator, _member(module, sampler, remedy)
