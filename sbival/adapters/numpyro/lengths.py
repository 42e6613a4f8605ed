"""How long each Markov chain runs, from the options that all MCMC samplers share."""

import dataclasses
from typing import Any, NamedTuple

from sbival.core import inputs
from sbival.core.facts import SamplerFacts
from sbival.core.protocols import Sampler, Simulator
from sbival.simulation.fitting.samplers import DrawMap, MappedSampler, MarkovChain, SiteSampler

DEFAULT_DRAWS = 99
_FEWEST_PER_CHAIN = 10


class Lengths(NamedTuple):
    """Each chain warms up, discards `skipped` more steps, and then keeps `num_kept` draws.

    The steps for each kept draw are `thinning`; or 1 if `is_fixed`, and else the pilot's choice.
    """

    num_warmup: int
    num_chains: int
    num_kept: int
    skipped: int
    thinning: int | None
    is_fixed: bool

    @classmethod
    def checked(
        cls,
        num_warmup: int,
        num_samples: int | None,
        thinning: int | None,
        num_chains: int,
        num_draws: int | None,
    ) -> "Lengths":
        """From the user's options, or an error about them."""
        num_warmup = inputs.whole_number("num_warmup", num_warmup, least=0)
        num_chains = inputs.whole_number("num_chains", num_chains)
        if num_samples is None:
            wanted = max(DEFAULT_DRAWS, _FEWEST_PER_CHAIN * num_chains)
            wanted = wanted if num_draws is None else inputs.whole_number("num_draws", num_draws)
            return cls(num_warmup, num_chains, -(-wanted // num_chains), 0, thinning, False)
        if num_draws is not None:
            raise ValueError("num_samples and num_draws both set the chains' length. Give one.")
        step = 1 if thinning is None else inputs.whole_number("thinning", thinning)
        total = inputs.whole_number("num_samples", num_samples, least=step)
        return cls(num_warmup, num_chains, *divmod(total, step), thinning, True)

    def sampler(
        self, run: SiteSampler, max_thinning: int, draw_map: DrawMap | None = None
    ) -> Sampler:
        """The sampler for `validate`, given run(key, data, thinning=1) and a map of its draws."""

        def facts(simulator: Simulator) -> SamplerFacts:
            return dataclasses.replace(
                run.facts(simulator), num_warmup=self.num_warmup, draws_per_chain=self.num_kept
            )

        settings = {
            **run.settings,
            "num_warmup": self.num_warmup,
            "num_chains": self.num_chains,
            "draws_per_chain": self.num_kept,
        }
        sampler: Any = dataclasses.replace(
            run, settings=settings, facts=facts, num_chains=self.num_chains
        )
        sampler = MappedSampler(sampler, draw_map) if draw_map else sampler
        if self.is_fixed and self.thinning is None:
            return sampler
        return MarkovChain(
            sampler, num_chains=self.num_chains, thinning=self.thinning, max_thinning=max_thinning
        )
