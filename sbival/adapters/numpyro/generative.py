"""Checking that a model call can be simulated, and choosing how.

`Normal(b * x, 1)` with `obs=y` is simulated in one run. `Normal(b * y[:-1], 1)` with `obs=y[1:]`
needs steps. `Normal(b, y.std())` with `obs=y` is no recipe for drawing `y`, and is refused.
"""

import copy
import functools
import itertools
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
import numpyro
from jaxtyping import PRNGKeyArray
from numpyro import handlers

from sbival.adapters.numpyro import captured, frozen_data, refusals, sites
from sbival.adapters.numpyro.agreement import disagreements, with_parents
from sbival.adapters.numpyro.carriers import Carrier, find_carriers
from sbival.adapters.numpyro.data_reuse import DataSource, Effect, Input, find_uses, shaped_by
from sbival.adapters.numpyro.links import find_imputations, hidden_entries
from sbival.adapters.numpyro.model_call import LogLikelihood, ModelCall
from sbival.adapters.numpyro.sites import Model, Site, Trace, Values
from sbival.adapters.numpyro.stepwise import Stepwise
from sbival.core.compile.programs import TRACING
from sbival.core.types import PyTree


class GenerativeModel(ModelCall):
    """A model call that has passed the checks for forward simulation.

    Attributes:
        stepwise: The simulation in steps, or None if one run follows the density.
        flat: The latent sites with entries that are masked or improper.
        factors: The names of the factors. None of them reads the data.
        prior_refusal: Why the prior cannot be sampled, if so. Data can still be simulated from
            given parameters.
        faults: A sentence for each distribution whose draws do not follow its `log_prob`.
        faulty_sites: The sites of those distributions, and their parents.
        held_fixed: The sites whose distributions keep numbers from the user's data.
    """

    def __init__(self, model: Model, args: tuple, kwargs: dict[str, Any]) -> None:
        super().__init__(model, args, kwargs)
        self.stepwise: Stepwise | None = None
        self._keeps_template = False
        trace = self.examine()
        self.template = {
            name: np.broadcast_to(trace[name]["value"], shape)
            for name, shape in self.sites.observed.items()
        }
        with TRACING:
            plain, self.flat = self.with_arguments({}), sites.flat_sites(trace)
            refusals.refuse_unsimulable(trace)
            refusals.refuse_random_observations(plain, trace, self.flat)
            imputations = find_imputations(self, trace, self.flat)
            # The checks below simulate, and the probe's values stand in for draws of flat priors.
            improper = [
                n for n in self.flat if sites.is_improper(trace[n]) and n not in imputations
            ]
            self._stand_ins = {name: trace[name]["value"] for name in improper}
            needs_steps = len(self.flat) > len(improper)
            sources, reused, shared = find_uses(self, trace, needs_steps)
            self.factors = [name for name, site in trace.items() if sites.is_factor(site)]
            if self.factors:
                holders: list[DataSource | Effect] = [*sources, *itertools.chain(*reused.values())]
                self._refuse_factors_of_data(trace, [holder.array for holder in holders])
            hidden = hidden_entries(imputations, self.sites.observed)
            data = frozen_data.observed_values(trace, hidden)
            frozen_data.refuse_double_counting(self, trace, data, shared)
            self.carriers = find_carriers(self, trace, reused, hidden)
            self._holders: list[DataSource | Carrier] = [*sources, *self.carriers]
            if (
                needs_steps
                or any(carrier.feeds_back(self, trace) for carrier in self.carriers)
                or sites.is_masked_outside_scan(plain, trace)
            ):
                self.stepwise = Stepwise(self, trace, self.flat, self.carriers, imputations)
            faults = dict(disagreements(plain, trace))
            self.faults = tuple(faults.values())
            self.faulty_sites = tuple(with_parents(plain, trace, list(faults)))
            self.held_fixed = frozen_data.refuse_copies(self, trace, data, self._holders)
        self._flat_priors = self.stepwise.flat_priors if self.stepwise else improper
        errors = [refusals.flat_prior(name, trace[name]) for name in self._flat_priors]
        self.prior_refusal = next(iter([*errors, *map(refusals.factor, self.factors)]), None)

    def _refuse_factors_of_data(self, trace: Trace, arrays: list[Input]) -> None:
        """Raise if a factor is the likelihood, or reads an observed site or one of these arrays."""
        if not self.template:
            raise refusals.factor(self.factors[0])

        def term(name: str, data: Values, params: Values) -> jax.Array:
            site = self.trace_at(params, data)[name]
            return site["fn"].log_prob(site["value"])

        shaped = {name for array in arrays for name in shaped_by(self, trace, array)}
        for name in self.factors:
            if name in shaped or sites.depends_on(
                functools.partial(term, name), self.template, self.sites.shapes
            ):
                raise refusals.factor(name, reads_data=True)

    def with_template(self, kept: bool) -> Self:
        """A copy whose fits also see the template's data if `kept`, as posterior SBC needs."""
        other = copy.copy(self)
        other._keeps_template = kept
        return other

    def obstacle_to_near(self) -> str | None:
        """Why the observed and the simulated data cannot share the latent sites, if so."""
        if discrete := self.sites.discrete:
            return (
                f"near cannot share the discrete site {discrete[0]!r} between two data sets. Sum "
                "it out in the model, as with MixtureSameFamily."
            )
        if len(self.flat) > len(self._flat_priors) or self._has_prior_that_follows_data():
            return (
                "near shares the latent sites between the observed and the simulated data, but in "
                "this model some belong to one data set: they are masked, impute its values or "
                "depend on them. Validate without near, with a prior close to your posterior."
            )
        return None

    def _has_prior_that_follows_data(self) -> bool:
        """Whether a latent site's distribution depends on an observation."""

        def log_priors(data: Values, params: Values) -> list:
            trace = self.trace_at(params, data)
            # A flat prior shows such a dependence only in its bounds.
            bounds = jax.tree.leaves([trace[name]["fn"].support for name in self._flat_priors])
            return [*bounds, *(trace[n]["fn"].log_prob(value) for n, value in params.items())]

        if not self.template:
            return False
        with TRACING:
            return sites.depends_on(log_priors, self.template, self.sites.shapes)

    def simulate(self, key: PRNGKeyArray, fixed: Values) -> tuple[Values, Values]:
        fixed = self._stand_ins | fixed
        if self.stepwise is None:
            return super().simulate(key, fixed)
        return self.stepwise.simulate(key, self.latents_of(fixed))

    def complete(self, draws: Values, data: PyTree) -> Values:
        if (stepwise := self.stepwise) is None or not set(stepwise.dropped) & set(draws):
            return super().complete(draws, data)
        # The deterministic sites are computed again, as they may depend on dropped entries.
        kept = jax.vmap(lambda one: stepwise.without_dropped(one, self.trace_at(one, data)))
        return super().complete(kept(self.latents_of(draws)), data)

    def guide_arguments(self, data: PyTree) -> Values:
        values, arguments = self.data_by_site(data), dict(self.arguments.arguments)
        leaves, structure = jax.tree.flatten(arguments, captured.is_array)
        for holder in self._holders:
            for index in holder.array.leaf_indices:
                leaves[index] = holder.simulated(values)
        return jax.tree.unflatten(structure, leaves)

    def guide_given(self, guide: Model, data: PyTree) -> Callable[[], Any]:
        # The guide may have captured the template, as the model may, so it is replaced there too.
        values = self.data_by_site(data)
        for held in captured.arrays_in(guide):
            for holder in self._holders:
                if holder.stands_for(held):
                    guide = captured.replaced(guide, held.path, holder.simulated(values))
        return super().guide_given(guide, data)

    def _conditioned(self, data: PyTree) -> Callable[[], Any]:
        if (stepwise := self.stepwise) is None:
            return super().given(data)
        values = self.data_by_site(data)

        def observation(site: Site) -> Any:
            wanted = site["name"] in values and sites.is_observed(site)
            return stepwise.observation(site, values) if wanted else None

        return handlers.condition(stepwise.model(values), condition_fn=observation)

    def given(self, data: PyTree) -> Callable[[], Any]:
        model = self._conditioned(data)
        if not self._keeps_template:
            return model
        alone = self.with_template(False)

        def with_both() -> None:
            with handlers.trace() as trace:
                model()
            params = {name: trace[name]["value"] for name in self.sites.latent}
            numpyro.factor("observed data", LogLikelihood(alone)(params, self.template))

        return with_both
