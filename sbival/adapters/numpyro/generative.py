"""A model call that has passed the checks for forward simulation."""

import copy
from collections.abc import Callable
from typing import Any, Self

import jax
import numpy as np
import numpyro
from jaxtyping import PRNGKeyArray
from numpyro import handlers

from sbival.adapters.numpyro import captured, data_reuse, frozen_data, refusals
from sbival.adapters.numpyro.agreement import disagreements, with_parents
from sbival.adapters.numpyro.carriers import find_carriers
from sbival.adapters.numpyro.imputation import find_imputations, hidden_entries
from sbival.adapters.numpyro.model_call import LogLikelihood, ModelCall
from sbival.adapters.numpyro.sites import (
    Model,
    Site,
    Values,
    depends_on,
    flat_sites,
    is_masked_outside_scan,
    is_observed,
)
from sbival.adapters.numpyro.stepwise import Stepwise
from sbival.core.compile.programs import TRACING
from sbival.core.types import PyTree


class GenerativeModel(ModelCall):
    """It is simulated in one run if that follows its density, and else by `stepwise`.

    `faults` has a sentence for each distribution whose draws do not follow its `log_prob`, and
    `faulty_sites` names those sites and their parents.
    `held_fixed` names the sites whose distributions keep numbers from the user's own data.
    """

    def __init__(self, model: Model, args: tuple, kwargs: dict[str, Any]) -> None:
        super().__init__(model, args, kwargs)
        self.stepwise: Stepwise | None = None
        self._keeps_template = False
        trace = self.examine()
        with TRACING:
            plain, self.flat = self.with_arguments({}), flat_sites(trace)
            refusals.refuse_unsimulable(trace)
            refusals.refuse_random_observations(plain, trace, self.flat)
            self._sources, reused, shared = data_reuse.find_uses(self, trace, bool(self.flat))
            imputations = find_imputations(self, trace, self.flat)
            hidden = hidden_entries(imputations, self.sites.observed)
            data = frozen_data.observed_values(trace, hidden)
            frozen_data.refuse_double_counting(self, data, shared)
            self.carriers = find_carriers(self, trace, reused, hidden)
            if (
                self.flat
                or any(carrier.feeds_back(self, trace) for carrier in self.carriers)
                or is_masked_outside_scan(plain, trace)
            ):
                self.stepwise = Stepwise(self, trace, self.flat, self.carriers, imputations)
            faults = dict(disagreements(plain, trace))
            self.faults = tuple(faults.values())
            self.faulty_sites = tuple(with_parents(plain, trace, list(faults)))
            self.held_fixed = frozen_data.refuse_copies(
                self, trace, data, self._sources, self.carriers
            )
        self.template = {
            name: np.broadcast_to(trace[name]["value"], shape)
            for name, shape in self.sites.observed.items()
        }

    def with_template(self, kept: bool) -> Self:
        """A copy whose fits see the template's data as well as the simulated ones, or do not."""
        other = copy.copy(self)
        other._keeps_template = kept
        return other

    def has_prior_that_follows_data(self) -> bool:
        """Whether a latent site's distribution depends on an observation."""

        def log_priors(data: Values, params: Values) -> list:
            trace = self.trace_at(params, data)
            return [trace[name]["fn"].log_prob(value) for name, value in params.items()]

        with TRACING:
            return bool(self.template) and depends_on(log_priors, self.template, self.sites.shapes)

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
        for source in self._sources:
            for place in source.arguments:
                leaves[place] = source.simulated(values)
        for carrier in self.carriers:
            for place in carrier.place.arguments:
                leaves[place] = carrier.simulated(values)
        return jax.tree.unflatten(structure, leaves)

    def guide_given(self, guide: Model, data: PyTree) -> Callable[[], Any]:
        # The guide may hold the template itself, as the model may.
        values, own = self.data_by_site(data), guide
        for held in captured.arrays_in(guide):
            for source in self._sources:
                known = held.is_argument or (source.site and np.ndim(held.value) > 0)
                if held.value is source.value and source.is_unique and known:
                    own = captured.replaced(own, held.path, source.simulated(values))
            for carrier in self.carriers:
                if held.value is carrier.place.value:
                    own = captured.replaced(own, held.path, carrier.simulated(values))
        return super().guide_given(own, data)

    def _conditioned(self, data: PyTree) -> Callable[[], Any]:
        if (stepwise := self.stepwise) is None:
            return super().given(data)
        values = self.data_by_site(data)

        def observation(site: Site) -> Any:
            wanted = site["name"] in values and is_observed(site)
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
