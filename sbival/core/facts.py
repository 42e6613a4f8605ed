"""What the runner and the adapters know about a run, as data that the diagnosis can act on."""

import dataclasses
from collections.abc import Mapping

from sbival.core.findings import Cause


@dataclasses.dataclass(frozen=True, kw_only=True)
class SamplerFacts:
    """What is known of a sampler without running it. None means that it is not known.

    Attributes:
        is_network: Whether it is a trained network.
        is_variational: Whether it fits a guide to each data set.
        num_warmup: The warm-up steps of each Markov chain.
        draws_per_chain: The draws that each Markov chain keeps.
        thinning: The steps that each chain took for each draw that it returned.
        density_is_normalised: Whether the sampler's own density integrates to 1.
        why_no_density: For a network without a density, the reason, as a clause for the user.
        rejects_outside_prior: Whether it draws again when a draw is outside the prior's support.
        centred_sites: The sites of its model that could be written in non-centred form.
        deterministic_sites: The sites of its model that are functions of the others.
        other_priors: The sites whose prior differs from the simulator's. It is empty if the two
            models were compared and agree.
        cures: How to cure a cause in the sampler's own library, as a sentence that ends the
            remedy. It is a `string.Template`, in which $site, $sites (a Python list) and $scale
            stand for the names that the diagnosis found.
    """

    is_network: bool = False
    is_variational: bool = False
    num_warmup: int | None = None
    draws_per_chain: int | None = None
    thinning: int | None = None
    density_is_normalised: bool | None = None
    why_no_density: str | None = None
    rejects_outside_prior: bool = False
    centred_sites: tuple[str, ...] | None = None
    deterministic_sites: tuple[str, ...] = ()
    other_priors: tuple[str, ...] | None = None
    cures: Mapping[Cause, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Padding:
    """How data sets of varying size lie side by side. `core.padding` reads and applies it.

    Attributes:
        longest: The most trials that a data set has, for each padded array by name.
        mask: The array that marks the trials which are present. Without one, the padding is NaN.
        listed: The dtype of each array that came as a list. Functions get those without padding.
        sizes: The combinations of sizes that the listed arrays have.
    """

    longest: Mapping[str, int]
    mask: str | None = None
    listed: Mapping[str, str] = dataclasses.field(default_factory=dict)
    sizes: tuple[tuple[int, ...], ...] = ()


@dataclasses.dataclass(frozen=True)
class TruthTest:
    """The p-value that the truths follow their stated density, and the parameters furthest off."""

    p_value: float
    parameters: tuple[str, ...]


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunFacts:
    """How a run came about. `Run.settings` is a record for people; code reads this.

    Attributes:
        sampler: What is known of the sampler.
        is_replayable: Whether sbival made the run's fits, so that `replay` can repeat one.
        has_data: False for a model that observes nothing, whose posterior is its prior.
        simulator_faults: The adapter's account of each distribution whose draws do not follow its
            density. No run of such a model can pass.
        faulty_sites: The sites that have those faults, and the sites that they depend on.
        coordinates: For a parameter's name, the labels along each of its axes.
        undrawn: The simulator's parameters of which the sampler returns no draws.
        overdue: The simulations whose fit never returned.
        thinning_needed: What the chains need, if the pilot found that to exceed `max_thinning`.
        truth_checksum: The truths' checksum, in the order in which sbival simulated them. It no
            longer matches once a user has sorted or selected the rows.
        from_proposal: Whether the truths come from a proposal, whose ratios are in the run's info.
        truth_test: Whether they follow that proposal, or else the prior, if its density is known.
        padding: That of the data, if they vary in size.
    """

    sampler: SamplerFacts = SamplerFacts()
    is_replayable: bool = False
    has_data: bool = True
    simulator_faults: tuple[str, ...] = ()
    faulty_sites: tuple[str, ...] = ()
    coordinates: Mapping[str, list[list[str]]] = dataclasses.field(default_factory=dict)
    undrawn: tuple[str, ...] = ()
    overdue: tuple[int, ...] = ()
    thinning_needed: int | None = None
    truth_checksum: int | None = None
    from_proposal: bool = False
    truth_test: TruthTest | None = None
    padding: Padding | None = None
