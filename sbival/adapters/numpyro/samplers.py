"""NumPyro's inference as ordinary samplers."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
from jaxtyping import PRNGKeyArray
from numpyro import handlers
from numpyro.infer import HMC, NUTS, SVI, BarkerMH, Predictive, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal

from sbival.adapters.numpyro.chain import run_chains
from sbival.adapters.numpyro.data_reuse import find_uses
from sbival.adapters.numpyro.kernels import (
    Builder,
    built,
    refuse_only_discrete,
    refuse_unusable,
    uses_gradients,
)
from sbival.adapters.numpyro.lengths import DEFAULT_DRAWS, Lengths
from sbival.adapters.numpyro.model_call import ModelCall
from sbival.adapters.numpyro.sites import Model, Values
from sbival.adapters.numpyro.structure import facts_of
from sbival.adapters.numpyro.variational import built_guide, guide_builder, run_svi, svi_notes
from sbival.core import inputs
from sbival.core.compile.programs import TRACING
from sbival.core.facts import SamplerFacts
from sbival.core.formatting import listed
from sbival.core.protocols import Sampler
from sbival.core.types import Fit, PyTree
from sbival.simulation.fitting.samplers import SiteSampler, scalar_options


class Samplers:
    """Makes samplers for one model. Their draws are what `mcmc.get_samples()` would give."""

    def __init__(self, call: ModelCall) -> None:
        self._call = call

    def nuts(
        self,
        *,
        num_warmup: int = 500,
        num_samples: int | None = None,
        thinning: int | None = None,
        num_chains: int = 1,
        num_draws: int | None = None,
        max_thinning: int = 50,
        **options: Any,
    ) -> Sampler:
        """Make a sampler that runs NumPyro's NUTS. By default a pilot chooses the thinning.

        Args:
            num_warmup: Warm-up steps of each chain.
            num_samples: Fixes the steps of each chain after warm-up, as in NumPyro. Without
                `thinning`, they are thinned afterwards by their effective sample size.
            thinning: Fixes the steps for each kept draw.
            num_chains: Chains in each fit.
            num_draws: Without `num_samples`, the draws kept from all chains together: 99 by
                default, or ten for each chain if that is more. It is rounded up so that the
                chains share them equally.
            max_thinning: The largest thinning that the pilot may choose.
            **options: Passed to `numpyro.infer.NUTS`, such as `target_accept_prob=0.9`.

        Returns:
            A sampler for `validate`. `sampler(key, data)` gives a `Fit` whose draws are a dict of
            [S, ...] by site name, with one chain after another.

        Raises:
            TypeError: If a count is not a whole number, or NUTS has no such option.
            ValueError: If a count is too small, both `num_samples` and `num_draws` are given, or
                all latent sites are discrete.

        Example:
            >>> import numpyro
            >>> import numpyro.distributions as dist
            >>> def normal(y):
            ...     mu = numpyro.sample("mu", dist.Normal(0, 1))
            ...     numpyro.sample("y", dist.Normal(mu, 1), obs=y)
            >>> model = sbival.from_numpyro(normal, np.zeros(3))
            >>> sampler = model.nuts(num_chains=4, target_accept_prob=0.9)
            >>> sampler.num_chains
            4
        """
        NUTS(self._call.model, **options)  # A misspelt option is refused here, not in a trace.
        refuse_only_discrete("NUTS", self._call.sites)
        settings = {"kernel": "NUTS"} | scalar_options(options)
        lengths = Lengths.checked(num_warmup, num_samples, thinning, num_chains, num_draws)
        return self._chains(functools.partial(NUTS, **options), settings, lengths, max_thinning)

    def mcmc(
        self,
        make_kernel: Callable[..., Any],
        *,
        num_warmup: int = 500,
        num_samples: int | None = None,
        thinning: int | None = None,
        num_chains: int = 1,
        num_draws: int | None = None,
        max_thinning: int = 500,
    ) -> Sampler:
        """Make a sampler that runs any NumPyro kernel. By default a pilot chooses the thinning.

        Args:
            make_kernel: A kernel's class, or a function of the model such as
                `lambda model: DiscreteHMCGibbs(NUTS(model))`. If it has a second argument called
                `data`, that gets the simulated data, as a Gibbs update needs.
            num_warmup: Warm-up steps of each chain.
            num_samples: Fixes the steps of each chain after warm-up, as in NumPyro. Without
                `thinning`, they are thinned afterwards by their effective sample size.
            thinning: Fixes the steps for each kept draw.
            num_chains: Chains in each fit. For an ensemble kernel, the number of walkers.
            num_draws: Without `num_samples`, the draws kept from all chains together: 99 by
                default, or ten for each chain if that is more. It is rounded up so that the
                chains share them equally.
            max_thinning: The largest thinning that the pilot may choose.

        Returns:
            A sampler for `validate`. `sampler(key, data)` gives a `Fit` whose draws are a dict of
            [S, ...] by site name, with one chain after another.

        Raises:
            TypeError: If `make_kernel` is not callable, or a count is not a whole number.
            ValueError: If a count is too small, or both `num_samples` and `num_draws` are given.
                A kernel that cannot fit the model is refused later, at the sampler's first use.

        Example:
            >>> import numpyro
            >>> import numpyro.distributions as dist
            >>> def normal(y):
            ...     mu = numpyro.sample("mu", dist.Normal(0, 1))
            ...     numpyro.sample("y", dist.Normal(mu, 1), obs=y)
            >>> model = sbival.from_numpyro(normal, np.zeros(3))
            >>> sampler = model.mcmc(numpyro.infer.BarkerMH, thinning=20)
            >>> sampler.thinning
            20
        """
        inputs.function(
            "make_kernel", make_kernel, "of the model, such as lambda model: HMC(model)"
        )
        settings = {"kernel": getattr(make_kernel, "__name__", type(make_kernel).__name__)}
        lengths = Lengths.checked(num_warmup, num_samples, thinning, num_chains, num_draws)
        return self._chains(make_kernel, settings, lengths, max_thinning)

    def _chains(
        self, make_kernel: Builder, settings: dict[str, Any], lengths: Lengths, max_thinning: int
    ) -> Sampler:
        sites, num_chains = self._call.sites, lengths.num_chains
        may_be_stale = sites.has_computed_bounds and not sites.deterministic and not sites.discrete

        def fit(key: PRNGKeyArray, data: PyTree, thinning: Any = 1) -> Fit:
            model = self._call.given(data)
            refuse_unusable(make_kernel, self._call, data, num_chains)
            kernel = functools.partial(built, make_kernel, model, data)
            checked = model if may_be_stale else None
            draws, info = run_chains(kernel, key, lengths, thinning, check_bounds_of=checked)
            return Fit(self._with_discrete(key, model, draws, data), info, num_chains=num_chains)

        def is_by_gradient(data: PyTree) -> bool:
            return uses_gradients(built(make_kernel, self._call.given(data), data))

        sampler = SiteSampler(fit, settings, self._facts, uses_gradients=is_by_gradient)
        return lengths.sampler(sampler, max_thinning)

    def svi(
        self,
        guide: Any,
        *,
        optimizer: Any = None,
        loss: Any = None,
        num_steps: int = 3000,
        num_draws: int = DEFAULT_DRAWS,
        stable_update: bool = False,
    ) -> Sampler:
        """Make a sampler that fits a guide to each data set by stochastic variational inference.

        Args:
            guide: An autoguide or its class; a function of `model`, or of `model` and `data`, that
                builds one; or a hand-written guide with the model's arguments, which gets the
                simulated data in place of the observed ones.
            optimizer: From optax or NumPyro. By default Adam, with a learning rate that decays
                from 0.05 to 0.
            loss: By default `Trace_ELBO()`.
            num_steps: Steps of the optimiser.
            num_draws: The number of draws, S, from the fitted guide.
            stable_update: Skip steps whose loss is not finite, as in `SVI.run`.

        Returns:
            A sampler for `validate`. `sampler(key, data)` gives a `Fit` whose draws are a dict of
            [S, ...] by site name, and whose info has the last `loss`.

        Raises:
            TypeError: If the guide is not callable, or a count is not a whole number.
            ValueError: If a count is below 1, or the autoguide was already used, belongs to
                another model or has a second model that would keep the observed data.

        Example:
            >>> import numpyro
            >>> import numpyro.distributions as dist
            >>> from numpyro.infer.autoguide import AutoNormal
            >>> def normal(y):
            ...     mu = numpyro.sample("mu", dist.Normal(0, 1))
            ...     numpyro.sample("y", dist.Normal(mu, 1), obs=y)
            >>> model = sbival.from_numpyro(normal, np.zeros(3))
            >>> sampler = model.svi(AutoNormal, num_steps=500, num_draws=20)
            >>> jax.eval_shape(sampler, jax.random.key(0), {"y": np.ones(3)}).draws["mu"].shape
            (20,)
        """
        import optax  # Slow to import, and MCMC has no need of it.

        call, build = self._call, guide_builder(guide, self._call)
        num_steps = inputs.whole_number("num_steps", num_steps)
        num_draws = inputs.whole_number("num_draws", num_draws)

        def fit(key: PRNGKeyArray, data: PyTree) -> Fit:
            model = call.given(data)
            if build is None:
                fresh_guide = call.guide_given(guide, data)
            else:
                fresh_guide = built_guide(build, call, model, data)
            adam = optax.adam(optax.cosine_decay_schedule(0.05, num_steps))
            svi = SVI(model, fresh_guide, optimizer or adam, loss or Trace_ELBO())
            draws, info = run_svi(
                svi,
                call.sites,
                key,
                num_steps=num_steps,
                num_draws=num_draws,
                stable_update=stable_update,
            )
            return Fit(call.complete(self._with_discrete(key, model, draws, data), data), info)

        name = getattr(guide, "__name__", type(guide).__name__)
        settings = {"guide": name, "num_steps": num_steps, "num_draws": num_draws}
        facts = functools.partial(self._facts, is_variational=True)
        return SiteSampler(fit, settings, facts, notes=tuple(svi_notes(build, call)))

    def _facts(self, simulator: Any, *, is_variational: bool = False) -> SamplerFacts:
        simulated = simulator._call.priors if isinstance(simulator, Samplers) else None
        return dataclasses.replace(
            facts_of(self._call.priors, simulated),
            is_variational=is_variational,
            deterministic_sites=tuple(self._call.sites.deterministic),
        )

    def _with_discrete(
        self, key: PRNGKeyArray, model: Model, draws: Values, data: PyTree
    ) -> Values:
        """Add draws of the discrete sites that were summed out, given each draw of the others."""
        sites = self._call.sites
        missing = [name for name in sites.discrete if name not in draws]
        if not missing:
            return draws
        # Drop the deterministic sites: NumPyro computed them from arbitrary discrete values.
        draws = self._call.latents_of(draws)
        if not draws or set(missing) & set(sites.scanned):
            return draws
        hidden = handlers.block(model, hide_fn=lambda site: site["type"] == "deterministic")
        predict = Predictive(
            hidden, draws, infer_discrete=True, return_sites=missing, parallel=True
        )
        for name, leaf in predict(jax.random.fold_in(key, 1)).items():
            draws[name] = leaf.reshape(len(leaf), *sites.latent[name])
        return self._call.complete(draws, data)


class _ModelOfArguments(ModelCall):
    """A model that gets simulated data through its arguments, where their names match."""

    def __init__(self, model: Model, args: tuple, kwargs: dict[str, Any]) -> None:
        super().__init__(model, args, kwargs)
        trace = self.examine()
        with TRACING:
            self._reused = find_uses(self, trace).reused

    def _refuse_reuse(self, sites: Iterable[str], arguments: Values) -> None:
        for name in set(sites) & set(self._reused):
            use = self._reused[name][-1]
            if use.array.name.partition(".")[0] not in arguments:
                raise ValueError(
                    f"The site {name!r} {use.in_words()}, and there it would keep the template's "
                    "values. Make it an argument of the model, and give the simulator's data that "
                    "argument's name."
                )

    def guide_arguments(self, data: PyTree) -> Values:
        given = data if isinstance(data, Mapping) else {}
        return {name: given[name] for name in self.arguments.signature.parameters if name in given}

    def given(self, data: PyTree) -> Callable[[], Any]:
        if not (arguments := self.guide_arguments(data)):
            self._refuse_reuse(self.data_by_site(data), {})
            return super().given(data)
        rest = {name: value for name, value in data.items() if name not in arguments}
        if unknown := [name for name in rest if name not in self.sites.observed]:
            raise ValueError(
                f"The simulator's data hold {listed(map(repr, unknown))}, but the model has "
                f"no such argument ({listed(self.arguments.signature.parameters)}) or "
                f"observed site ({listed(self.sites.observed)}). Rename them."
            )
        self._refuse_reuse(rest, arguments)
        return handlers.condition(self.with_arguments(arguments), data=rest)


def numpyro_samplers(model: Model, /, *args: Any, **kwargs: Any) -> Samplers:
    """Make `nuts`, `mcmc` and `svi` available for a model that `from_numpyro` cannot simulate.

    Use the samplers with your own `Simulator`. Its parameters are a dict by site name. Its data are
    a dict too: a key that names one of the model's arguments replaces that argument, and any other
    must name an observed site.

    Args:
        model: A NumPyro model, which may have factors, scales or improper priors.
        *args: The model's positional arguments, as for `mcmc.run`. Data among them have the shapes
            of one simulated data set, and any values.
        **kwargs: The model's keyword arguments, likewise.

    Returns:
        An object whose methods `nuts`, `mcmc` and `svi` make samplers, like those of the result of
        `from_numpyro`.

    Raises:
        TypeError: If the model is not callable, or the arguments do not fit its signature.
        ValueError: If the model has no latent site, or has a site in a `scan` whose values NumPyro
            would misalign.

    Example:
        >>> import numpyro
        >>> import numpyro.distributions as dist
        >>> def survival(time):
        ...     rate = numpyro.sample("rate", dist.LogNormal(0, 1))
        ...     numpyro.factor("events", (jax.numpy.log(rate) - rate * time).sum())
        >>> sampler = sbival.numpyro_samplers(survival, np.ones(10)).nuts(num_chains=2)
        >>> sampler.num_chains
        2
    """
    return Samplers(_ModelOfArguments(model, args, kwargs))


def preset_sampler(model: Any, name: str, options: dict[str, Any]) -> Sampler:
    """Make the sampler nuts, hmc, barker or svi for a model from `from_numpyro`."""
    if name == "svi":
        return model.svi(AutoNormal)
    if name == "nuts":
        return model.nuts(**options)
    kernel, lengths = {"hmc": HMC, "barker": BarkerMH}[name], dict(options)
    if accept := lengths.pop("target_accept_prob", None):
        kernel = functools.update_wrapper(
            functools.partial(kernel, target_accept_prob=accept), kernel, ["__name__"], []
        )
    return model.mcmc(kernel, **lengths)
