"""A user's fit to real data, in the form in which its library returned it."""

from typing import Any, NamedTuple

from sbival.core.types import PyTree


class LibraryFit(NamedTuple):
    """One fit.

    Attributes:
        draws: NumPy leaves [S, ...], with the chains one after another.
        num_chains: None unless the draws are known to be Markov chains.
        divergences: How many transitions diverged, if the fit has recorded that.
        num_warmup: The warm-up steps of each chain, if the fit has recorded that.
        log_weights: Those of a weighted `Fit`.
    """

    draws: PyTree
    num_chains: int | None = None
    divergences: int | None = None
    num_warmup: int | None = None
    log_weights: Any = None


def read_fit(fit: Any, model: Any = None) -> LibraryFit:
    """Read NumPyro's `MCMC`, an InferenceData or DataTree, a `Fit`, or plain draws."""
    raise NotImplementedError
