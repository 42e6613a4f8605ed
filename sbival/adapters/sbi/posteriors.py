"""How each kind of sbi posterior is sampled for a batch of data sets, and its density there.

sbi puts the draws first, [S, B, ...]. The tensors here keep that order.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from sbi.inference import posteriors as kinds
from sbi.utils import within_support
from sbi.utils.sbiutils import ImproperEmpirical

from sbival.adapters.sbi.rejection import accept
from sbival.core.types import OUTSIDE_PRIOR, Fit
from sbival.simulation.fitting.contract import Mismatch
from sbival.simulation.fitting.networks import WIDEST

_REJECTING = (kinds.DirectPosterior, kinds.VectorFieldPosterior)
_LEAST_THINNING = 10
_WIDEST_FOR_MCMC = 8
_REJECTION_SECONDS = 30.0


@dataclasses.dataclass(frozen=True)
class Options:
    """Those of `sbi_sampler`. `of_sbi` go to the posterior's own `sample`."""

    num_draws: int
    min_acceptance: float
    of_sbi: dict[str, Any]


def members(posterior: Any) -> list[Any]:
    """The posteriors that an ensemble draws from, or else this one."""
    return [member for member, _ in _mixture(posterior)]


def _mixture(posterior: Any) -> list[tuple[Any, float]]:
    """Those with their weights. A member may be an ensemble, and one of weight 0 plays no part."""
    if not isinstance(posterior, kinds.EnsemblePosterior):
        return [(posterior, 1.0)]
    pairs = zip(posterior.posteriors, posterior.weights.tolist(), strict=True)
    return [
        (own, weight * part) for each, weight in pairs if weight for own, part in _mixture(each)
    ]


def _weights(posterior: Any) -> torch.Tensor:
    return torch.tensor([weight for _, weight in _mixture(posterior)])


def prior_of(posterior: Any) -> Any:
    """Its prior, or None if sbi was given none and made one up from the training parameters."""
    first = members(posterior)[0]
    prior = getattr(first, "prior", None) or getattr(first.potential_fn, "prior", None)
    return None if isinstance(prior, ImproperEmpirical) else prior


def rejects(posterior: Any) -> bool:
    """Whether its network may draw outside the prior, and such draws are rejected."""
    return all(isinstance(each, _REJECTING) for each in members(posterior))


def is_normalised(posterior: Any) -> bool:
    """Whether it has a density, and not only a potential."""
    return all(isinstance(each, (*_REJECTING, kinds.VIPosterior)) for each in members(posterior))


def widest_batch(posterior: Any, of_sbi: dict[str, Any]) -> int:
    """How many data sets to sample for at once. MCMC gains little from more, and is slow."""
    if isinstance(posterior, kinds.MCMCPosterior):
        is_vectorised = of_sbi.get("method", posterior.method) == "slice_np_vectorized"
        return _WIDEST_FOR_MCMC if is_vectorised else 1
    if isinstance(posterior, kinds.RejectionPosterior | kinds.ImportanceSamplingPosterior):
        return 1
    return min(
        (widest_batch(each, of_sbi) for each in members(posterior) if each is not posterior),
        default=WIDEST,
    )


def sample(posterior: Any, x: torch.Tensor, options: Options) -> Fit:
    """Draws [B, S, ...] as NumPy arrays, as the posterior's `sample` would give them."""
    if isinstance(posterior, kinds.EnsemblePosterior):
        return _sample_ensemble(posterior, x, options)
    if rejects(posterior):
        return _sample_inside_prior(posterior, x, options)
    count, settings, chains = options.num_draws, dict(options.of_sbi), None
    if isinstance(posterior, kinds.MCMCPosterior):
        settings = settings if "thin" in settings else _thinned(posterior, settings)
        chains = min(settings.get("num_chains", posterior.num_chains), count)
        count = -(-count // chains) * chains
    elif isinstance(posterior, kinds.RejectionPosterior):
        settings.setdefault("max_sampling_time", _REJECTION_SECONDS)
    draws = _draws(posterior, x, count, settings).swapaxes(0, 1)
    return Fit(draws.numpy(force=True), {}, num_chains=chains)


def _thinned(posterior: Any, settings: dict[str, Any]) -> dict[str, Any]:
    """Settings for draws that lie further apart, after the same warm-up as the user's own."""
    thin = max(posterior.thin, _LEAST_THINNING)
    warmup = settings.get("warmup_steps", posterior.warmup_steps)
    if settings.get("method", posterior.method).startswith("slice_np"):
        # These methods multiply the warm-up by the thinning. Pyro's and PyMC's do not.
        warmup = -(-warmup * posterior.thin // thin)
    return settings | {"thin": thin, "warmup_steps": warmup}


def _draws(posterior: Any, x: torch.Tensor, count: int, settings: dict[str, Any]) -> torch.Tensor:
    settings = settings | {"show_progress_bars": False}
    if widest_batch(posterior, settings) > 1 and not has_trials(posterior, x.shape[1:]):
        with contextlib.suppress(NotImplementedError):
            return posterior.sample_batched((count,), x=x, **settings)
    if isinstance(posterior, kinds.VIPosterior):
        raise Mismatch(
            "This VIPosterior is fitted to one observation, so it cannot be validated on others. "
            "Train it with train_amortized, or fit it anew in a function under sbival.external."
        )
    each = [posterior.sample((count,), x=_alone(posterior, own), **settings) for own in x]
    if isinstance(each[0], tuple):
        raise Mismatch("This posterior returns weighted draws. Build it with the method 'sir'.")
    return torch.stack(each, dim=1)


def has_trials(posterior: Any, shape: tuple[int, ...]) -> bool:
    """Whether a data set of this shape is several independent trials, which sbi multiplies."""
    event = posterior.potential_fn.x_event_shape
    takes_trials = not any(isinstance(each, kinds.DirectPosterior) for each in members(posterior))
    return takes_trials and event is not None and tuple(shape[1:]) == tuple(event) and shape[0] > 1


def _alone(posterior: Any, x: torch.Tensor) -> torch.Tensor:
    return x if has_trials(posterior, x.shape) else x[None]


def _sample_inside_prior(posterior: Any, x: torch.Tensor, options: Options) -> Fit:
    def propose(rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        draws = _draws(posterior, x[rows], count, options.of_sbi | {"reject_outside_prior": False})
        inside = within_support(posterior.prior, draws.flatten(0, 1)).reshape(count, len(rows))
        return draws.numpy(force=True), inside.numpy(force=True)

    if not options.of_sbi.get("reject_outside_prior", True):
        draws, inside = propose(np.arange(len(x)), options.num_draws)
        return Fit(draws.swapaxes(0, 1), {OUTSIDE_PRIOR: 1 - inside.mean(0)})
    found = accept(propose, len(x), options.num_draws, options.min_acceptance)
    info = {OUTSIDE_PRIOR: found.share_outside, "log_mass": found.log_mass, "failed": found.stopped}
    return Fit(found.draws, info)


def _sample_ensemble(posterior: Any, x: torch.Tensor, options: Options) -> Fit:
    """Each draw picks its member, and is then drawn and rejected by that member alone."""
    fits, weights = [sample(each, x, options) for each in members(posterior)], _weights(posterior)
    count = min(fit.draws.shape[1] for fit in fits)
    picked = torch.multinomial(weights, len(x) * count, True).reshape(-1, count).numpy(force=True)
    draws = np.stack([fit.draws[:, :count] for fit in fits])[picked, *np.indices(picked.shape)]
    # A member that rejects nothing has no info, and 0 is then right for each entry.
    like = {name: np.zeros_like(own) for fit in fits for name, own in fit.info.items()}
    info = {name: np.stack([fit.info.get(name, like[name]) for fit in fits], 1) for name in like}
    if OUTSIDE_PRIOR in info:
        info[OUTSIDE_PRIOR] = info[OUTSIDE_PRIOR] @ weights.numpy(force=True)
    if "failed" in info:
        info["failed"] = info["failed"].max(1)
    return Fit(draws, info)


def log_density(
    posterior: Any, theta: torch.Tensor, x: torch.Tensor, log_mass: np.ndarray | None
) -> torch.Tensor:
    """[K, B], for the draws that remain when the share exp(`log_mass`) is accepted."""
    if isinstance(posterior, kinds.EnsemblePosterior):
        masses = [None] * len(members(posterior)) if log_mass is None else log_mass.T
        pairs = zip(members(posterior), masses, strict=True)
        each = torch.stack([log_density(member, theta, x, own) for member, own in pairs], -1)
        return torch.logsumexp(each + _weights(posterior).log().to(each), -1)
    values = _raw_log_density(posterior, theta, x)
    return values if log_mass is None else values - torch.as_tensor(log_mass).to(values)


def _raw_log_density(posterior: Any, theta: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    if isinstance(posterior, kinds.VIPosterior):
        return posterior.log_prob_batched(theta, x)
    one: Callable[..., torch.Tensor] = posterior.potential
    if isinstance(posterior, kinds.DirectPosterior):
        with contextlib.suppress(NotImplementedError):
            return posterior.log_prob_batched(theta, x, norm_posterior=False)
    elif isinstance(posterior, kinds.VectorFieldPosterior):
        if has_trials(posterior, x.shape[1:]):
            raise NotImplementedError
        if not posterior.vector_field_estimator.compose_enabled:
            # log_prob would solve one differential equation for each data set.
            flow, device = posterior.potential_fn.neural_ode, posterior.potential_fn.device
            theta = theta.to(device)
            inside = within_support(posterior.prior, theta.flatten(0, 1)).reshape(theta.shape[:2])
            return flow(x.to(device)).log_prob(theta).masked_fill(~inside, -torch.inf)
    if rejects(posterior):
        one = functools.partial(posterior.log_prob, norm_posterior=False)
    rows = range(len(x))
    return torch.stack([one(theta[:, b], x=_alone(posterior, x[b])).ravel() for b in rows], dim=1)
