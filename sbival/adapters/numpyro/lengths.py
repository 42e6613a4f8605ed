"""How long each Markov chain runs, from the options that all MCMC samplers share."""

from typing import Any, NamedTuple

from sbival.core import inputs
from sbival.core.protocols import Sampler
from sbival.simulation.fitting.samplers import MarkovChain, SiteSampler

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

    @property
    def settings(self) -> dict[str, Any]:
        """As a run records them."""
        return {
            "num_warmup": self.num_warmup,
            "num_chains": self.num_chains,
            "draws_per_chain": self.num_kept,
        }

    def sampler(self, run: SiteSampler, max_thinning: int) -> Sampler:
        """The sampler for `validate`, given run(key, data, thinning=1)."""
        if self.is_fixed and self.thinning is None:
            return run
        return MarkovChain(
            run, num_chains=self.num_chains, thinning=self.thinning, max_thinning=max_thinning
        )
