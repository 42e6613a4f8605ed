"""Every use of NumPyro's private names, so that a new release has one file to break."""

from collections.abc import Callable
from typing import Any

from numpyro.contrib.control_flow.scan import scan_wrapper
from numpyro.distributions import MaskedDistribution
from numpyro.infer import HMCGibbs


def mask_of(distribution: MaskedDistribution) -> Any:
    """Return the mask: a bool, or an array that broadcasts against the batch shape."""
    return distribution._mask


def gibbs_function(kernel: Any) -> Callable[..., Any] | None:
    """Return the `gibbs_fn` that the kernel was given, or None if it has none."""
    return getattr(kernel, "_gibbs_fn", None)


def gibbs_sites(kernel: HMCGibbs) -> list[str]:
    """Return the names of the sites that the kernel's `gibbs_fn` draws."""
    return list(kernel._gibbs_sites)


def model_of(kernel: Any) -> Callable[..., Any] | None:
    """Return the kernel's model, or None if it was given a potential function."""
    return getattr(kernel, "model", None) or getattr(kernel, "_model", None)


def potential_of(kernel: Any) -> Callable[..., Any]:
    """Return the potential function of a kernel that has no model."""
    return kernel._potential_fn


def arguments_of(mcmc: Any) -> tuple[tuple, dict[str, Any]]:
    """Return the arguments with which the `MCMC` last ran its model."""
    return mcmc._args, mcmc._kwargs


def scan_step(site: dict[str, Any]) -> Any:
    """Return the index of the `scan` step that is running this site, or None outside a scan."""
    return site["infer"].get("_scan_current_index")


def is_scanned(site: dict[str, Any]) -> bool:
    """Whether a site of a finished trace was inside `scan` or other control flow."""
    return bool(site.get("_control_flow_done"))


def sites_of_reversed_scan(message: dict[str, Any]) -> list[str]:
    """Return the sites inside, if the processed message is a `scan` with `reverse=True`."""
    if message["type"] == "control_flow" and message["fn"] is scan_wrapper and message["args"][-1]:
        return [name for name, site in message["value"][1][0].trace.items() if "fn" in site]
    return []
