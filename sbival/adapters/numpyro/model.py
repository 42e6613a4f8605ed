"""`sbival.from_numpyro`: a NumPyro model as a simulator."""

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from sbival.adapters.numpyro.density import density_of
from sbival.adapters.numpyro.generative import GenerativeModel
from sbival.adapters.numpyro.model_call import LogLikelihood
from sbival.adapters.numpyro.refusals import CHECK_FIT
from sbival.adapters.numpyro.samplers import Samplers
from sbival.adapters.numpyro.sites import Model
from sbival.adapters.reuse.copies import held_fixed_note
from sbival.core import inputs
from sbival.core.fits import LibraryFit, library_fit
from sbival.core.formatting import listed
from sbival.core.protocols import SimulatorDetails
from sbival.core.types import PyTree
from sbival.simulation.sources import near
from sbival.simulation.sources.simulator import NearOnly, Simulator

_NO_DATA = (
    "The model has no observed site in this call, so its posterior is its prior, and that is what "
    "was validated."
)


class NumPyroModel(Simulator, Samplers):
    """A simulator whose parameters and data are dicts by site name, and a maker of samplers."""

    _call: GenerativeModel

    def __init__(self, call: GenerativeModel, fit: LibraryFit | None = None) -> None:
        Samplers.__init__(self, call)
        frozen, truths = call.sites.frozen, None
        notes = [f"Frozen, so that no fit can move them: {listed(frozen)}."] if frozen else []
        notes += [held_fixed_note(listed(call.held_fixed))] if call.held_fixed else []
        notes += [carrier.note() for carrier in call.carriers]
        notes += call.stepwise.notes() if call.stepwise else ()
        has_data = bool(call.sites.observed)
        notes += [] if has_data else [_NO_DATA]
        if fit is not None:
            truths, note = near.independent_truths(fit)
            notes += [note, *near.prior_terms_note(call.factors)]
        Simulator.__init__(
            self,
            near.prior_of(truths) if truths else lambda key: call.simulate(key, {})[0],
            lambda key, params: call.simulate(key, params)[1],
            log_likelihood=LogLikelihood(call) if has_data else None,
        )
        self.details = SimulatorDetails(
            notes=tuple(notes),
            truths=truths,
            joint=lambda key, truth: call.simulate(key, truth or {}),
            is_possible=lambda params, data: jnp.isfinite(LogLikelihood(call)(params, data)),
            complete_draws=call.complete,
            density=lambda: density_of(call, call.given),
            has_data=has_data,
            faults=call.faults,
            faulty_sites=call.faulty_sites,
        )

    def near(
        self,
        draws: PyTree,
        *,
        observed: PyTree = None,
        combine: Callable[[PyTree, PyTree], PyTree] | None = None,
    ) -> "NumPyroModel":
        """Posterior SBC: validate near the data that were passed to `from_numpyro`.

        Take the sampler from the result too: it fits those data and the simulated ones together.

        Args:
            draws: Your fit: the `MCMC`, its InferenceData, or a dict of [S, ...] by site name.
                Each draw is the truth of one simulation, after the chains are thinned.
            observed: Leave it out: the model has its observed data already.
            combine: Leave it out too.

        Returns:
            A model whose truths are `draws`, with its own `nuts`, `mcmc` and `svi`.

        Raises:
            TypeError: If `observed` or `combine` is given.
            ValueError: If the draws do not match the latent sites, or a latent site is discrete,
                is partly masked, imputes data or depends on them.

        Example:
            >>> import numpyro
            >>> import numpyro.distributions as dist
            >>> def model(y):
            ...     mu = numpyro.sample("mu", dist.Normal(0, 1))
            ...     numpyro.sample("y", dist.Normal(mu, 1), obs=y)
            >>> draws = {"mu": np.random.default_rng(0).normal(3 / 2, 0.5**0.5, 200)}
            >>> nearby = sbival.from_numpyro(model, y=3.0).near(draws)
            >>> sampler = nearby.nuts()
        """
        if observed is not None or combine is not None:
            raise TypeError("A NumPyro model has its observed data already. Call near(draws).")
        if obstacle := self._call.obstacle_to_near():
            raise ValueError(f"{obstacle} {CHECK_FIT}")
        fit, latent = library_fit(draws), self._call.sites.latent
        given = fit.draws if isinstance(fit.draws, Mapping) else {}
        if (came := {n: np.shape(given[n])[1:] for n in latent if n in given}) != latent:
            raise ValueError(
                f"The draws have the sites and shapes {came} after their first axis, but the model "
                f"has {latent}. Pass the MCMC, or its get_samples(), not grouped by chain."
            )
        fit = fit._replace(draws={name: given[name] for name in latent})
        return NumPyroModel(self._call.with_template(True), fit)


class _NearOnlyModel(NearOnly, NumPyroModel):
    def __init__(self, call: GenerativeModel, refusal: ValueError) -> None:
        NearOnly.__init__(self, refusal, "mcmc")
        self._call = call

    nuts = mcmc = svi = NearOnly._refuse


def from_numpyro(model: Model, /, *args: Any, **kwargs: Any) -> NumPyroModel:
    """Turn a NumPyro model, unchanged, into a simulator that also makes its samplers.

    The sites that are observed in this call are simulated anew, so the data that are passed serve
    as a template of their shapes. Entries that no site observes, such as the start of a time series
    and masked values, stay as they are.

    Args:
        model: A NumPyro model.
        *args: The model's arguments, as for `mcmc.run`.
        **kwargs: The model's keyword arguments, as for `mcmc.run`.

    Returns:
        A simulator whose parameters and data are dicts by site name. Its methods `nuts`, `mcmc`
        and `svi` return samplers. If the model has a flat prior, or a factor that does not read
        the data, only its method `near` works.

    Raises:
        TypeError: If the model cannot be called with these arguments.
        ValueError: If forward draws would not follow the model's density. It names the site.

    Example:
        >>> import numpyro
        >>> import numpyro.distributions as dist
        >>> def model(y):
        ...     mu = numpyro.sample("mu", dist.Normal(0, 1))
        ...     numpyro.sample("y", dist.Normal(mu, 1), obs=y)
        >>> simulator = sbival.from_numpyro(model, y=np.zeros(3))
        >>> simulator.likelihood(jax.random.key(0), {"mu": 0.5})["y"].shape
        (3,)
    """
    call = GenerativeModel(model, args, kwargs)
    if call.prior_refusal and (not call.template or call.obstacle_to_near()):
        raise call.prior_refusal
    for fault in call.faults:
        inputs.warn(f"{fault} No sampler can pass on this model.")
    if not call.sites.observed and (absent := call.absent_arguments()):
        inputs.warn(
            f"The model has no observed site in this call, so only its prior is validated. If "
            f"{absent[0]!r} is for the data, pass it as to mcmc.run; zeros of the right shape will "
            "do. To observe a site by name, pass numpyro.handlers.condition(model, {'y': y})."
        )
    return _NearOnlyModel(call, call.prior_refusal) if call.prior_refusal else NumPyroModel(call)
