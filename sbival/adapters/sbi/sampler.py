"""`sbival.sbi_sampler`."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from sbival.core import inputs
from sbival.core.compile.tuning import share_accelerator
from sbival.core.environment import optional
from sbival.core.facts import SamplerFacts
from sbival.core.types import Fit, PyTree
from sbival.simulation.fitting.networks import Network, checked_names, one_array
from sbival.simulation.fitting.samplers import NetworkPrior

_OF_NO_USE = r"(?s).*(outside the prior support|Capping max_sampling|for batched sampling)"


def sbi_sampler(
    posterior: Any,
    *,
    num_draws: int = 99,
    names: Iterable[str] | None = None,
    density: bool = True,
    min_acceptance: float = 0.01,
    **options: Any,
) -> Network:
    """Make a sampler of a posterior from the sbi package. It brings its density and its prior.

    Draws outside the prior's support are rejected, as in `posterior.sample`, and the report gives
    their share. MCMC keeps one step in 10 after its usual warm-up, unless `thin=` says otherwise.

    Args:
        posterior: From `build_posterior`: direct, vector field, MCMC, rejection, importance,
            amortised VI, or an ensemble. `build_posterior` copies the network, so after more
            training, build the posterior again and make a new sampler of it.
        num_draws: S, the draws for each data set. MCMC rounds it up to whole chains.
        names: If the simulations' parameters are a dict, its keys in the order of the network's
            columns.
        density: False leaves out the density, and with it the expected coverage, to save time.
        min_acceptance: Sampling is stopped for a data set if clearly less than this share of its
            draws lies inside the prior. That fit then counts as failed.
        **options: For the posterior's `sample`, such as `steps=` or `thin=`.

    Returns:
        A sampler for `validate`, `simulate` and `compare`, which fits many data sets at once.
        `sampler(seed, x).draws` gives [S, D] for one data set.

    Raises:
        ImportError: If sbi is not installed.
        TypeError: If `posterior` is not one of sbi's, or an option has the wrong type.
        ValueError: If an option is out of range.

    Example:
        >>> import torch
        >>> from sbi.inference import NPE
        >>> prior = torch.distributions.MultivariateNormal(torch.zeros(2), torch.eye(2))
        >>> theta = prior.sample((300,))
        >>> x = theta + torch.randn_like(theta)
        >>> npe = NPE(prior, show_progress_bars=False).append_simulations(theta[100:], x[100:])
        >>> _ = npe.train(max_num_epochs=1)
        >>> sampler = sbival.sbi_sampler(npe.build_posterior())
        >>> sbival.validate(sbival.from_simulations(theta[:100], x[:100]), sampler).num_draws
        99
    """
    base = optional("sbi.inference.posteriors.base_posterior").NeuralPosterior
    from sbival.adapters.sbi import posteriors

    if not isinstance(posterior, base):
        raise TypeError(
            f"posterior is a {type(posterior).__name__}, but must be a posterior of sbi. Pass "
            "inference.build_posterior()."
        )
    share_accelerator()
    chosen = posteriors.Options(
        inputs.whole_number("num_draws", num_draws),
        inputs.fraction("min_acceptance", min_acceptance),
        options,
    )

    def as_x(data: PyTree) -> Any:
        trials = posteriors.has_trials(posterior, jax.tree.leaves(data)[0].shape[1:])
        return _tensor(one_array(data, None if trials else posterior.potential_fn.x_event_shape))

    def sample(seed: int, data: PyTree) -> Fit:
        with _seeded(seed):
            return posteriors.sample(posterior, as_x(data), chosen)

    def log_density(candidates: np.ndarray, data: PyTree, info: Any) -> np.ndarray:
        # A stopped fit has NaN, which some flows refuse.
        theta = _tensor(np.where(np.isnan(candidates), candidates[:, :1], candidates))
        with _seeded(0), optional("torch").no_grad():
            values = posteriors.log_density(
                posterior, theta.swapaxes(0, 1).contiguous(), as_x(data), info.get("log_mass")
            )
        return values.numpy(force=True).T

    def sample_prior(seed: int, count: int) -> np.ndarray:
        with _seeded(seed):
            return prior.sample((count,)).numpy(force=True)

    prior = posteriors.prior_of(posterior)
    rejects = posteriors.rejects(posterior) and options.get("reject_outside_prior", True)
    facts = SamplerFacts(
        is_network=True,
        density_is_normalised=posteriors.is_normalised(posterior),
        rejects_outside_prior=bool(rejects),
    )
    settings = {
        "library": "sbi",
        "posterior": type(posterior).__name__,
        "num_draws": chosen.num_draws,
        "normalised": facts.density_is_normalised,
        "rejects": rejects,
        **{name: repr(value) for name, value in options.items()},
    }
    return Network(
        sample=sample,
        log_density=log_density if density else None,
        num_draws=chosen.num_draws,
        settings=settings,
        facts=facts,
        names=checked_names(names),
        widest=posteriors.widest_batch(posterior, options),
        prior=None if prior is None else NetworkPrior(prior, sample_prior),
    )


def _tensor(array: np.ndarray) -> Any:
    """sbi computes in float32 alone."""
    return optional("torch").from_numpy(np.array(array, np.float32, order="C"))


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed the global generators of torch and NumPy, which sbi uses, and restore them after."""
    torch, state = optional("torch"), np.random.get_state()
    with torch.random.fork_rng(range(torch.cuda.device_count())), warnings.catch_warnings():
        warnings.filterwarnings("ignore", _OF_NO_USE)
        torch.manual_seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            np.random.set_state(state)
