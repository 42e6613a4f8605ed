"""A user's fit to real data, as draws of the variables that the model's density has."""

from typing import Any

from sbival.adapters.pymc.fits import Variables, pymc_model_of
from sbival.core.environment import library_of
from sbival.core.fits import LibraryFit, library_fit

__all__ = ["LibraryFit", "pymc_model_of", "read_fit"]


def read_fit(fit: Any, model: Any = None) -> LibraryFit:
    """Read NumPyro's `MCMC`, an InferenceData or DataTree, a `Fit`, or plain draws.

    If `model` is of PyMC or Bambi, the draws are those of the PyMC model's free variables. Any
    other model is ignored.
    """
    return Variables.of(model).read(fit) if library_of(model) else library_fit(fit)
