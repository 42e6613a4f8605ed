"""Is my Bayesian inference right? Simulation-based calibration in JAX, with one verdict.

Names are imported when first used, so `import sbival` loads neither JAX, NumPyro nor matplotlib.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sbival.comparison import compare
    from sbival.diagnostics.check import check
    from sbival.diagnostics.power import required_simulations
    from sbival.diagnostics.ranks import (
        Ranks,
        sbc_rank_histogram,
        sbc_uniformity_pvalue,
        simulation_based_calibration_ranks,
    )
    from sbival.diagnostics.report import Report
    from sbival.diagnostics.tarp import tarp_coverage
    from sbival.host import external
    from sbival.io.draws import read_draws
    from sbival.io.runs import load_run
    from sbival.kernel_checks import check_kernel
    from sbival.numpyro.model import from_numpyro
    from sbival.numpyro.samplers import numpyro_samplers
    from sbival.simulation.samplers import MarkovChain
    from sbival.simulation.simulate import replay, simulate
    from sbival.simulation.simulator import Simulator
    from sbival.tuning import tune_jax
    from sbival.types import Fit, Interrupted, Run
    from sbival.validation import validate

__version__ = "0.1.0"

_MODULES = ("plots", "predictive")
_HOMES = {
    "Fit": "types",
    "Interrupted": "types",
    "MarkovChain": "simulation.samplers",
    "Ranks": "diagnostics.ranks",
    "Report": "diagnostics.report",
    "Run": "types",
    "Simulator": "simulation.simulator",
    "check": "diagnostics.check",
    "check_kernel": "kernel_checks",
    "compare": "comparison",
    "external": "host",
    "from_numpyro": "numpyro.model",
    "load_run": "io.runs",
    "numpyro_samplers": "numpyro.samplers",
    "read_draws": "io.draws",
    "replay": "simulation.simulate",
    "required_simulations": "diagnostics.power",
    "sbc_rank_histogram": "diagnostics.ranks",
    "sbc_uniformity_pvalue": "diagnostics.ranks",
    "simulate": "simulation.simulate",
    "simulation_based_calibration_ranks": "diagnostics.ranks",
    "tarp_coverage": "diagnostics.tarp",
    "tune_jax": "tuning",
    "validate": "validation",
}
__all__ = [
    "Fit",
    "Interrupted",
    "MarkovChain",
    "Ranks",
    "Report",
    "Run",
    "Simulator",
    "check",
    "check_kernel",
    "compare",
    "external",
    "from_numpyro",
    "load_run",
    "numpyro_samplers",
    "read_draws",
    "replay",
    "required_simulations",
    "sbc_rank_histogram",
    "sbc_uniformity_pvalue",
    "simulate",
    "simulation_based_calibration_ranks",
    "tarp_coverage",
    "tune_jax",
    "validate",
]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"sbival.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'sbival' has no attribute {name!r}")
    return getattr(importlib.import_module(f"sbival.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, *_MODULES, "__version__"]
