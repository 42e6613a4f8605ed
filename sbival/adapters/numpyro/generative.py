"""Checking that a model call can be simulated, and choosing how.

`Normal(b * x, 1)` with `obs=y` is simulated in one run. `Normal(b * y[:-1], 1)` with `obs=y[1:]`
needs steps. `Normal(b, y.std())` with `obs=y` is no recipe for drawing `y`, and is refused.
"""

import copy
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
from sbival.adapters.numpyro.data_reuse import DataSource, find_uses
from sbival.adapters.numpyro.links import find_imputations, hidden_entries
from sbival.adapters.numpyro.model_call import LogLikelihood, ModelCall
from sbival.adapters.numpyro.sites import Model, Site, Values
from sbival.adapters.numpyro.stepwise import Stepwise
from sbival.core.compile.programs import TRACING
from sbival.core.types import PyTree


class GenerativeModel(ModelCall):
    """A model call that has passed the checks for forward simulation.

    Attributes:
        stepwise: The simulation in steps, or None if one run follows the density.
        flat: The latent sites with entries that are masked or improper.
        faults: A sentence for each distribution whose draws do not follow its `log_prob`.
        faulty_sites: The sites of those distributions, and their parents.
        held_fixed: The sites whose distributions keep numbers from the user's data.
    """

    def __init__(self, model: Model, args: tuple, kwargs: dict[str, Any]) -> None:
        super().__init__(model, args, kwargs)
        self.stepwise: Stepwise | None = None
        self._keeps_template = False
        trace = self.examine()
        with TRACING:
            plain, self.flat = self.with_arguments({}), sites.flat_sites(trace)
            refusals.refuse_unsimulable(trace)
            refusals.refuse_random_observations(plain, trace, self.flat)
            sources, reused, shared = find_uses(self, trace, bool(self.flat))
            imputations = find_imputations(self, trace, self.flat)
            hidden = hidden_entries(imputations, self.sites.observed)
            data = frozen_data.observed_values(trace, hidden)
            frozen_data.refuse_double_counting(self, trace, data, shared)
            self.carriers = find_carriers(self, trace, reused, hidden)
            self._holders: list[DataSource | Carrier] = [*sources, *self.carriers]
            if (
                self.flat
                or any(carrier.feeds_back(self, trace) for carrier in self.carriers)
                or sites.is_masked_outside_scan(plain, trace)
            ):
                self.stepwise = Stepwise(self, trace, self.flat, self.carriers, imputations)
            faults = dict(disagreements(plain, trace))
            self.faults = tuple(faults.values())
            self.faulty_sites = tuple(with_parents(plain, trace, list(faults)))
            self.held_fixed = frozen_data.refuse_copies(self, trace, data, self._holders)
        self.template = {
            name: np.broadcast_to(trace[name]["value"], shape)
            for name, shape in self.sites.observed.items()
        }

    def with_template(self, kept: bool) -> Self:
        """A copy whose fits also see the template's data if `kept`, as posterior SBC needs."""
        other = copy.copy(self)
        other._keeps_template = kept
        return other

    def has_prior_that_follows_data(self) -> bool:
        """Whether a latent site's distribution depends on an observation."""

        def log_priors(data: Values, params: Values) -> list:
            trace = self.trace_at(params, data)
            return [trace[name]["fn"].log_prob(value) for name, value in params.items()]

        if not self.template:
            return False
        with TRACING:
            return sites.depends_on(log_priors, self.template, self.sites.shapes)

    def simulate(self, key: PRNGKeyArray, fixed: Values) -> tuple[Values, Values]:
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
