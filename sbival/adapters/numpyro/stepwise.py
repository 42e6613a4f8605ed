"""Simulating a model in steps, where one run through it would not follow its density.

One run of `Normal(phi * y[:-1], 1)` with `obs=y[1:]` would draw every entry given the template's
past, and not the simulated one. Imputed values and masked latent sites need steps too. Each step
runs the whole model, and keeps the draws of only those entries that `order` found to be ready.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import PRNGKeyArray
from numpyro import handlers

from sbival.adapters.numpyro import order, refusals, sites
from sbival.adapters.numpyro.carriers import Carrier
from sbival.adapters.numpyro.data_reuse import model_with
from sbival.adapters.numpyro.links import Link, hidden_entries, marked, rebuilt
from sbival.adapters.numpyro.model_call import ModelCall, filler_of, fresh_draw
from sbival.adapters.numpyro.sites import Site, Trace, Values, has_density, this_step
from sbival.core.compile.programs import Effort, freshly_compiled
from sbival.core.formatting import listed

_LEAST_REACH, _REACH_FACTOR = 300.0, 10
"""Far trial values go at least this far from 0, and this many times as far as the template. They
must cross any threshold in the model, but much larger ones would drown the rest in rounding."""
_FEW_ENTRIES = 2000
"""Up to this size, the searches for the order take longer to optimise than to run."""
_CHECKED_SIMULATIONS = 32
"""Simulations on which the order is checked. More would find rarer dependence, and take longer."""
_CHECKED_CHANGE, _CHECKED_REACHES = 0.05, 3
"""The check fails if a log density changes this much after its entry was drawn. It skips data that
grew beyond this many reaches, where rounding alone makes such changes."""


class Stepwise:
    """How to draw a model entry by entry. A state holds a value for each sample site.

    Attributes:
        hidden: For each observed site, the entries that a latent site imputes.
        dropped: The latent sites whose masked entries affect nothing, and so are held constant.
        uniform: The discrete sites whose masked entries affect others. NumPyro's density gives all
            their values the same weight.
        flat_priors: The sites that have no density at all, and so are simulated only when given.
    """

    def __init__(
        self,
        call: ModelCall,
        trace: Trace,
        flat: list[str],
        carriers: list[Carrier],
        imputations: dict[str, list[Link]],
    ) -> None:
        self._call, self._shapes = call, call.sites.latent | call.sites.observed
        self._carriers, self._imputations = carriers, imputations
        is_small = sum(map(math.prod, self._shapes.values())) <= _FEW_ENTRIES
        self._effort: Effort = "least" if is_small else "usual"
        self.hidden = hidden_entries(imputations, self._shapes)
        self._imputed = {
            name: marked(self._shapes[name], [k.places for k in self._imputations.get(name, ())])
            for name in self._shapes
        }
        self._reach = {name: _reach_of(trace[name]) for name in self._shapes}
        trials = {
            name: order.trial_values(trace[name], shape, self._reach[name])
            for name, shape in self._shapes.items()
        }
        # Entries without a density hold these values in every simulation.
        self._constants = {
            n: np.asarray(rows[order.HIGH] if n in flat else filler_of(trace[n], rows[order.LOW]))
            for n, rows in trials.items()
        }
        self._require_support(trace, trials)
        trials = {n: jnp.concatenate([x, self._constants[n][None]]) for n, x in trials.items()}
        self._steps, trials = self._find_steps(trace, trials)
        self._num_steps = 1 + max(int(steps.max(initial=0)) for steps in self._steps.values())
        self._start = {name: np.asarray(rows[order.HIGH]) for name, rows in trials.items()}
        self.dropped: list[str] = []
        self.uniform: list[str] = []
        self.flat_priors: list[str] = []
        self._classify_masked(trace, trials, flat)
        self._sees_data = self._check_order()

    def _require_support(self, trace: Trace, trials: Values) -> None:
        for name, links in self._imputations.items():
            filled = jax.vmap(self._with_imputed)(trials)[name]
            if not jax.vmap(trace[name]["fn"].support)(filled).all():
                raise refusals.refusal(
                    name,
                    f"has a narrower support than {links[0].site!r}, whose entries it imputes, "
                    "which truncates their density but not their forward draws",
                    "Give both sites the same support; or sample the constrained values from a "
                    "proper prior, such as a TransformedDistribution",
                )

    def _find_steps(self, trace: Trace, trials: Values) -> tuple[Values, Values]:
        """Return each entry's step, and the trials with constants at entries never drawn."""
        find = freshly_compiled(functools.partial(order.find_steps, self._densities), self._effort)
        start = {
            name: np.where(imputed, order.NOT_DRAWN, order.WAITING).astype(np.int32)
            for name, imputed in self._imputed.items()
        }
        steps = find(trials, start)
        if any(order.WAITING in numbers for numbers in steps.values()):
            # Under a mask such as `y != -999`, an entry's density depends on its own value, which
            # looks like a cycle. Such masked entries keep their code, and the search is repeated.
            for name, shape in self._call.sites.observed.items():
                coded = (steps[name] == order.WAITING) & ~has_density(trace[name], shape)
                start[name] = np.where(coded, order.NOT_DRAWN, start[name]).astype(np.int32)
                trials = trials | {name: jnp.where(coded, self._constants[name], trials[name])}
            steps = find(trials, start)
        if stuck := [name for name in trace if order.WAITING in steps.get(name, ())]:
            arrays = {link.site: c.array.name for c in self._carriers for link in c.links}
            raise refusals.cycle(stuck, trace, arrays)
        return steps, trials

    def _classify_masked(self, trace: Trace, trials: Values, flat: list[str]) -> None:
        """List the `dropped`, `uniform` and `flat_priors` sites, and raise for other flat ones."""
        find = freshly_compiled(
            functools.partial(order.depends_on_masked, self._densities), self._effort
        )
        has_factors = any(map(sites.is_factor, trace.values()))
        for name in flat:
            if self._imputed[name].all():
                continue
            chosen = {other: ~imputed & (other == name) for other, imputed in self._imputed.items()}
            affected = next(filter(find(trials, chosen).get, trace), None)
            site = trace[name]
            is_bare = not (name in self._imputations or has_density(site, self._shapes[name]).any())
            # The search does not see factors, and one of them may be this site's prior.
            matters = affected or has_factors or sites.is_improper(site)
            if is_bare and matters and not site["fn"].has_enumerate_support:
                self.flat_priors.append(name)
            elif affected is None:
                self.dropped.append(name)
            elif site["fn"].has_enumerate_support:
                self.uniform.append(name)
            else:
                raise refusals.refusal(
                    name,
                    "is a masked latent site whose masked entries shape the distribution at "
                    f"{affected!r}. They have a flat prior, which cannot be sampled",
                    f"Take {name!r} out of the mask, so that all its entries have their prior",
                )

    def _check_order(self) -> bool:
        """Raise if a later step changes the distribution from which an entry was drawn.

        Returns whether any observation is ever unmasked.
        """

        def check(key: PRNGKeyArray) -> tuple[Values, Any]:
            state, when_drawn = self._draw(key, {})
            at_end = self._densities(state, state)
            far = [~(abs(state[n]) < _CHECKED_REACHES * reach) for n, reach in self._reach.items()]
            changed = {
                n: (order.differs(when_drawn[n], at_end[n], _CHECKED_CHANGE) & ~imputed).any()
                & ~order.any_true(far)
                for n, imputed in self._imputed.items()
            }
            return changed, [~jnp.isposinf(at_end[n]).all() for n in self._call.sites.observed]

        def check_all() -> Any:
            return jax.vmap(check)(jax.random.split(jax.random.key(0), _CHECKED_SIMULATIONS))

        changed, is_unmasked = freshly_compiled(check_all, self._effort)()
        for name in (name for name in self._shapes if changed[name].any()):
            raise refusals.refusal(
                name,
                "depends on other entries in a way that shows only for some data, so no fixed "
                "order of drawing them was found",
                "Pass real data as the template; or use the value that numpyro.sample returns, "
                "with scan for a time series",
            )
        return bool(np.any(is_unmasked))

    def model(self, data: Values) -> Callable[[], Any]:
        """The model with its carriers rebuilt from these data."""
        return model_with(self._call, [(c.array, c.simulated(data)) for c in self._carriers])

    def observation(self, site: Site, data: Values) -> jax.Array:
        """The value of an observed site. Imputed entries keep what the model has put there."""
        value = _in_template_dtype(site, this_step(site, data[site["name"]]))
        if site["name"] not in self.hidden:
            return value
        return jnp.where(this_step(site, self.hidden[site["name"]]), site["value"], value)

    def _with_imputed(self, state: Values) -> Values:
        """The state, with each imputing site set to the observed entries that it stands for."""
        return state | {
            n: rebuilt(state[n], links, state) for n, links in self._imputations.items()
        }

    def _run(self, state: Values, key: Any = 0, ready: Values | None = None) -> Trace:
        """Run the model at this state, but draw the `ready` entries anew."""
        state = self._with_imputed(state)

        def value_of(site: Site) -> Any:
            if site["type"] != "sample" or (name := site["name"]) not in state:
                return None
            value = this_step(site, state[name])
            if ready is not None and not sites.is_improper(site):
                fresh = fresh_draw(site).astype(value.dtype)
                value = jnp.where(this_step(site, ready[name]), fresh, value)
            return _in_template_dtype(site, value) if sites.is_observed(site) else value

        model = handlers.seed(handlers.substitute(self.model(state), substitute_fn=value_of), key)
        with handlers.block(), numpyro.validation_enabled(False):
            return handlers.trace(model).get_trace()

    def _densities(self, state: Values, at: Values) -> Values:
        trace = self._run(state)
        return {name: _entry_densities(trace[name], value) for name, value in at.items()}

    def _draw(self, key: PRNGKeyArray, fixed: Values) -> tuple[Values, Values]:
        """Draw a state, and return it with each entry's log density at the time it was drawn."""
        start, steps = self._first_state(fixed)

        def take_step(number: jax.Array, carry: tuple[Values, Values]) -> tuple[Values, Values]:
            state, densities = map(dict, carry)
            ready = {name: step == number for name, step in steps.items()}
            model_key, *keys = jax.random.split(jax.random.fold_in(key, number), 1 + len(state))
            trace = self._run(state, model_key, ready)
            for (name, shape), site_key in zip(self._shapes.items(), keys, strict=True):
                site, old = trace[name], state[name]
                drawn = jnp.broadcast_to(site["value"], shape).astype(old.dtype)
                value = jnp.where(
                    has_density(site, shape), drawn, self._masked_value(site, site_key)
                )
                state[name] = jnp.where(ready[name], value.astype(old.dtype), old)
                density = _entry_densities(site, drawn)
                densities[name] = jnp.where(ready[name], density, densities[name])
            return state, densities

        unknown = {name: jnp.full(shape, jnp.inf, float) for name, shape in self._shapes.items()}
        state, densities = jax.lax.fori_loop(0, self._num_steps, take_step, (start, unknown))
        return self._with_imputed(state), densities

    def _first_state(self, fixed: Values) -> tuple[Values, Values]:
        """The first state and the steps, if these latent sites have their values already."""
        state, steps = jax.tree.map(jnp.asarray, self._start), dict(self._steps)
        for name, value in fixed.items():
            state[name] = jnp.asarray(value).astype(state[name].dtype)
            steps[name] = np.full_like(steps[name], order.NOT_DRAWN)
            for link in self._imputations.get(name, ()):
                # The given imputed values are copied into the observed site, and not drawn there.
                back = link._replace(site=name, entries=link.places, places=link.entries)
                state[link.site] = rebuilt(state[link.site], [back], state)
                hidden = marked(self._shapes[link.site], [link.entries])
                steps[link.site] = np.where(hidden, order.NOT_DRAWN, steps[link.site])
        return state, steps

    def _masked_value(self, site: Site, key: PRNGKeyArray) -> Any:
        """What the site holds where it has no density."""
        if (name := site["name"]) not in self.uniform:
            return self._constants[name]
        least, most = order.discrete_bounds(site)
        return jax.random.randint(key, self._shapes[name], least, most + 1)

    def simulate(self, key: PRNGKeyArray, fixed: Values) -> tuple[Values, Values]:
        """Draw parameters and data. Latent sites in `fixed` keep those values."""
        names, (state, _) = self._call.sites, self._draw(key, fixed)
        trace = self._run(state) if names.deterministic else {}
        params = {name: state[name] for name in names.latent}
        # Imputed entries are parameters. As data they would give the truth away.
        data = {
            name: jnp.where(self.hidden.get(name, False), self._constants[name], state[name])
            for name in names.observed
        }
        return params | {name: trace[name]["value"] for name in names.deterministic}, data

    def without_dropped(self, draw: Values, trace: Trace) -> Values:
        """Set a draw's masked entries, which have no posterior, to the simulator's constants."""
        return draw | {
            name: jnp.where(
                has_density(trace[name], self._shapes[name]) | self._imputed[name],
                draw[name],
                self._constants[name],
            )
            for name in self.dropped
            if name in draw
        }

    def notes(self) -> Iterator[str]:
        """The report's sentences on how the model was simulated."""
        for name, links in self._imputations.items():
            yield f"The truth of {name!r} is the hidden part of the simulated {links[0].site!r}."
        if self.dropped:
            yield f"Masked entries have no posterior, and are not ranked: {listed(self.dropped)}."
        if self.uniform:
            yield (
                f"Masked entries of {listed(self.uniform)} affect unmasked ones. NumPyro gives "
                "all values of a masked entry the same weight, whatever its distribution says, "
                "and so did the simulation. If that is not meant, take it out of the mask."
            )
        if self._call.sites.observed and not self._sees_data:
            yield (
                "Every observation is masked, so the posterior is the prior. Masked entries keep "
                "the template's values: pass real data, which set the mask."
            )


def _entry_densities(site: Site, value: jax.Array) -> jax.Array:
    """The log density of each entry, or of its event. It is +inf where an entry has no density."""
    distribution = sites.unwrapped(site["fn"])
    terms = distribution.log_prob(value)
    terms = terms.reshape(terms.shape + (1,) * distribution.event_dim)
    return jnp.where(has_density(site, value.shape), terms, jnp.inf)


def _reach_of(site: Site) -> float:
    """A distance from 0 that lies beyond any threshold which the model is likely to have."""
    template = np.abs(np.asarray(site["value"], float))
    return max(_LEAST_REACH, _REACH_FACTOR * template[np.isfinite(template)].max(initial=0))


def _in_template_dtype(site: Site, value: jax.Array) -> jax.Array:
    """Cast to the dtype of the template, if that loses nothing, as the carry of a `scan` needs."""
    given = jnp.result_type(site["value"])
    return value.astype(given if sites.is_binary(site) else jnp.result_type(value, given))
