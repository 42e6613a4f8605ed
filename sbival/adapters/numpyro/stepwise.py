"""Simulating a model in steps, where one run through it would not follow its density.

That is so when the data's past shapes their future, when values are imputed and when latent sites
are masked. Each step runs the whole model, and keeps the draws of the entries that are ready.
"""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import PRNGKeyArray
from numpyro import handlers

from sbival.adapters.numpyro import entries, order, refusals
from sbival.adapters.numpyro.carriers import Carrier
from sbival.adapters.numpyro.data_reuse import model_with
from sbival.adapters.numpyro.imputation import hidden_entries
from sbival.adapters.numpyro.links import Link, marked, rebuilt
from sbival.adapters.numpyro.model_call import ModelCall, filler_of, fresh_draw
from sbival.adapters.numpyro.sites import Site, Trace, Values, is_improper, is_observed
from sbival.core.compile.programs import freshly_compiled
from sbival.core.formatting import listed

_LEAST_REACH = 300.0
_FAR = 3
_CHECKED_SIMULATIONS = 32


class Stepwise:
    """How to draw a model entry by entry. A state holds a value for each sample site.

    Attributes:
        hidden: For each observed site, the entries that a latent site imputes.
        dropped: The latent sites whose masked entries reach nothing, and so are held constant.
        uniform: The discrete sites whose masked entries reach others. NumPyro's density gives all
            their values the same weight.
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
        self.hidden = hidden_entries(imputations, self._shapes)
        self._imputed = {
            name: marked(self._shapes[name], [k.places for k in self._imputations.get(name, ())])
            for name in self._shapes
        }
        self._reach = {name: _reach_of(trace[name]) for name in self._shapes}
        trials = {
            name: entries.trial_values(trace[name], shape, self._reach[name])
            for name, shape in self._shapes.items()
        }
        self._constants = {
            name: np.asarray(filler_of(trace[name], own[0]) if name not in flat else own[1])
            for name, own in trials.items()
        }
        self._require_support(trace, trials)
        trials = {n: jnp.concatenate([x, self._constants[n][None]]) for n, x in trials.items()}
        self._steps, trials = self._find_steps(trace, trials)
        self._num_steps = 1 + max(int(own.max(initial=0)) for own in self._steps.values())
        self._start = {name: np.asarray(own[1]) for name, own in trials.items()}
        self.dropped, self.uniform = self._sort_masked(trace, trials, flat)
        self._sees_data = self._check()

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
        """Each entry's step, and the trials with those entries fixed that are never drawn."""
        find = order.step_finder(self._densities)
        start = {
            name: np.where(own, order.NOT_DRAWN, order.WAITING).astype(np.int32)
            for name, own in self._imputed.items()
        }
        steps = find(trials, start)
        if any((own == order.WAITING).any() for own in steps.values()):
            # An entry that a code such as -999 masks seems to depend on itself. It stays as it is.
            for name, shape in self._call.sites.observed.items():
                coded = (steps[name] == order.WAITING) & ~entries.counted(trace[name], shape)
                start[name] = np.where(coded, order.NOT_DRAWN, start[name]).astype(np.int32)
                trials = trials | {name: jnp.where(coded, self._constants[name], trials[name])}
            steps = find(trials, start)
        if stuck := [name for name in trace if order.WAITING in steps.get(name, ())]:
            arrays = {link.site: own.place.name for own in self._carriers for link in own.links}
            raise refusals.cycle(stuck, trace, arrays)
        return steps, trials

    def _sort_masked(
        self, trace: Trace, trials: Values, flat: list[str]
    ) -> tuple[list[str], list[str]]:
        find, dropped, uniform = order.reach_finder(self._densities), [], []
        for name in flat:
            if self._imputed[name].all():
                continue
            chosen = {other: ~own & (other == name) for other, own in self._imputed.items()}
            moved = find(trials, chosen)
            reached = next((other for other in trace if moved.get(other)), None)
            if is_improper(trace[name]) and name not in self._imputations:
                raise refusals.improper(name)
            if reached is None:
                dropped.append(name)
            elif trace[name]["fn"].has_enumerate_support:
                uniform.append(name)
            else:
                raise refusals.flat_prior(name, reached)
        return dropped, uniform

    def _check(self) -> bool:
        """Raise unless entries keep the distribution that they were drawn from, to the end.

        Returns whether any observation is ever unmasked.
        """

        def one(key: PRNGKeyArray) -> tuple[Values, Any]:
            state, drawn_from = self._draw(key, {})
            at_end = self._densities(state, state)
            # Rounding alone moves the densities of data that have grown without bound.
            far = [~(abs(state[name]) < _FAR * reach) for name, reach in self._reach.items()]
            moved = {
                name: (order.differs(own, at_end[name], 0.05) & ~self._imputed[name]).any()
                & ~order.any_true(far)
                for name, own in drawn_from.items()
            }
            return moved, [~jnp.isposinf(at_end[name]).all() for name in self._call.sites.observed]

        def all_of_them() -> Any:
            return jax.vmap(one)(jax.random.split(jax.random.key(0), _CHECKED_SIMULATIONS))

        moved, seen = freshly_compiled(all_of_them)()
        for name in (name for name in self._shapes if moved[name].any()):
            raise refusals.refusal(
                name,
                "depends on other entries in a way that shows only for some data, so no fixed "
                "order of drawing them was found",
                "Pass real data as the template; or use the value that numpyro.sample returns, "
                "with scan for a time series",
            )
        return bool(np.any(seen))

    def model(self, data: Values) -> Callable[[], Any]:
        """The model with its carriers rebuilt from these data."""
        return model_with(self._call, [(own.place, own.simulated(data)) for own in self._carriers])

    def observation(self, site: Site, data: Values) -> jax.Array:
        """The value of an observed site. Imputed entries keep what the model has put there."""
        value = _as_given(site, entries.this_step(site, data[site["name"]]))
        if site["name"] not in self.hidden:
            return value
        return jnp.where(entries.this_step(site, self.hidden[site["name"]]), site["value"], value)

    def _with_imputed(self, state: Values) -> Values:
        own = self._imputations.items()
        return state | {name: rebuilt(state[name], links, state) for name, links in own}

    def _run(self, state: Values, key: Any = 0, ready: Values | None = None) -> Trace:
        """Run the model at this state, but draw the `ready` entries anew."""
        state = self._with_imputed(state)

        def value_of(site: Site) -> Any:
            if site["type"] != "sample" or (name := site["name"]) not in state:
                return None
            value = entries.this_step(site, state[name])
            if ready is not None and not is_improper(site):
                fresh = fresh_draw(site).astype(value.dtype)
                value = jnp.where(entries.this_step(site, ready[name]), fresh, value)
            return _as_given(site, value) if is_observed(site) else value

        model = handlers.seed(handlers.substitute(self.model(state), substitute_fn=value_of), key)
        with handlers.block(), numpyro.validation_enabled(False):
            return handlers.trace(model).get_trace()

    def _densities(self, state: Values, at: Values) -> Values:
        trace = self._run(state)
        return {name: entries.entry_densities(trace[name], own) for name, own in at.items()}

    def _draw(self, key: PRNGKeyArray, fixed: Values) -> tuple[Values, Values]:
        """A state, and each entry's log density at the time when it was drawn."""
        start, steps = self._given(fixed)

        def take_step(number: jax.Array, carry: tuple[Values, Values]) -> tuple[Values, Values]:
            state, densities = map(dict, carry)
            ready = {name: own == number for name, own in steps.items()}
            for_model, *keys = jax.random.split(jax.random.fold_in(key, number), 1 + len(state))
            trace = self._run(state, for_model, ready)
            for (name, shape), own_key in zip(self._shapes.items(), keys, strict=True):
                site, old = trace[name], state[name]
                drawn = jnp.broadcast_to(site["value"], shape).astype(old.dtype)
                value = jnp.where(entries.counted(site, shape), drawn, self._masked(site, own_key))
                state[name] = jnp.where(ready[name], value.astype(old.dtype), old)
                densities[name] = jnp.where(
                    ready[name], entries.entry_densities(site, drawn), densities[name]
                )
            return state, densities

        unknown = {name: jnp.full(shape, jnp.inf, float) for name, shape in self._shapes.items()}
        state, densities = jax.lax.fori_loop(0, self._num_steps, take_step, (start, unknown))
        return self._with_imputed(state), densities

    def _given(self, fixed: Values) -> tuple[Values, Values]:
        """The first state and the steps, if these latent sites have their values already."""
        state, steps = jax.tree.map(jnp.asarray, self._start), dict(self._steps)
        for name, value in fixed.items():
            state[name] = jnp.asarray(value).astype(state[name].dtype)
            steps[name] = np.full_like(steps[name], order.NOT_DRAWN)
            for link in self._imputations.get(name, ()):
                back = link._replace(site=name, entries=link.places, places=link.entries)
                state[link.site] = rebuilt(state[link.site], [back], state)
                hidden = marked(self._shapes[link.site], [link.entries])
                steps[link.site] = np.where(hidden, order.NOT_DRAWN, steps[link.site])
        return state, steps

    def _masked(self, site: Site, key: PRNGKeyArray) -> Any:
        """What the site holds where it has no density."""
        if (name := site["name"]) not in self.uniform:
            return self._constants[name]
        least, most = entries.whole_bounds(site)
        return jax.random.randint(key, self._shapes[name], least, most + 1)

    def simulate(self, key: PRNGKeyArray, fixed: Values) -> tuple[Values, Values]:
        """Draw parameters and data. Latent sites in `fixed` keep those values."""
        sites, (state, _) = self._call.sites, self._draw(key, fixed)
        trace = self._run(state) if sites.deterministic else {}
        params = {name: state[name] for name in sites.latent}
        # Imputed entries are parameters. As data they would give the truth away.
        data = {
            name: jnp.where(self.hidden.get(name, False), self._constants[name], state[name])
            for name in sites.observed
        }
        return params | {name: trace[name]["value"] for name in sites.deterministic}, data

    def without_dropped(self, draw: Values, trace: Trace) -> Values:
        """One draw with the entries that have no posterior set as the simulator sets them."""
        return draw | {
            name: jnp.where(
                entries.counted(trace[name], self._shapes[name]) | self._imputed[name],
                draw[name],
                self._constants[name],
            )
            for name in self.dropped
            if name in draw
        }

    def notes(self) -> Iterator[str]:
        """What a reader of the report should know of how the model was simulated."""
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


def _reach_of(site: Site) -> float:
    """A distance from 0 that lies beyond any threshold which the model is likely to have."""
    template = np.abs(np.asarray(site["value"], float))
    return max(_LEAST_REACH, 10 * template[np.isfinite(template)].max(initial=0))


def _as_given(site: Site, value: jax.Array) -> jax.Array:
    """In the dtype of the model's own data if that holds it, as the carry of a `scan` needs."""
    given = jnp.result_type(site["value"])
    return value.astype(given if entries.is_binary(site) else jnp.result_type(value, given))
