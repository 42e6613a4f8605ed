"""`sbival.from_pymc`: a PyMC model as a simulator that also makes its samplers."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax

from sbival.adapters.numpyro.lengths import Lengths
from sbival.adapters.numpyro.potential import check_options, run_nuts
from sbival.adapters.pymc import agreement, data_reuse, refusals
from sbival.adapters.pymc.density import density_of, facts_of
from sbival.adapters.pymc.fits import Variables, pymc_model_of
from sbival.adapters.pymc.forward import Forward
from sbival.adapters.pymc.graphs import Graphs, Values
from sbival.adapters.pymc.native import JITTER, START_TRIES, NativeChains
from sbival.adapters.pymc.raising import raising_draws
from sbival.adapters.pymc.trials import trial_simulations
from sbival.adapters.reuse.copies import held_fixed_note
from sbival.core import inputs
from sbival.core.environment import optional
from sbival.core.external import External
from sbival.core.facts import SamplerFacts
from sbival.core.fits import LibraryFit
from sbival.core.formatting import listed
from sbival.core.protocols import Sampler, SimulatorDetails
from sbival.core.types import Fit, PyTree
from sbival.simulation.fitting.samplers import SiteSampler, scalar_options
from sbival.simulation.sources import near
from sbival.simulation.sources.simulator import NearOnly, Simulator

_THROUGH_JAX = (
    "The sampler is NumPyro's NUTS on the PyMC model's density, so this validates "
    "pm.sample(nuts_sampler=\"numpyro\"). For PyMC's own NUTS, use the model's sample()."
)
_NATIVE = 'The sampler is PyMC\'s own, so this validates pm.sample(nuts_sampler="pymc").'


class _LogLikelihood:
    """Its `pointwise` gives the term of each observation."""

    def __init__(self, graphs: Graphs, in_jax: bool) -> None:
        self._graphs, self._in_jax = graphs, in_jax

    def pointwise(self, params: Values, data: PyTree) -> Values:
        graphs = self._graphs
        return (graphs.traced_terms if self._in_jax else graphs.host_terms)(params, data)

    def __call__(self, params: Values, data: PyTree) -> Any:
        with self._graphs.precision():
            return sum(terms.sum() for terms in self.pointwise(params, data).values())


class _Original(NamedTuple):
    """The user's model, from which a simulator of the prior or one near a fit is made."""

    graphs: Graphs
    formula: data_reuse.Formula
    variables: Variables


class PyMCModel(Simulator):
    """A simulator whose parameters and data are dicts by variable name, and a maker of samplers."""

    def __init__(self, original: _Original, fit: LibraryFit | None = None) -> None:
        graphs, truths, notes = original.graphs, None, []
        if fit is not None:
            truths, note = near.independent_truths(fit)
            notes = [note, *near.prior_terms_note([own.name for own in graphs.model.potentials])]
        forward = Forward(graphs, truths)
        examples = trial_simulations(graphs, forward)
        params, data = examples[0]
        held_fixed = data_reuse.refuse_reuse(graphs, data, original.formula)
        drawn = graphs.model.basic_RVs if fit is None else graphs.model.observed_RVs
        custom = agreement.custom_variables(drawn)
        graphs = graphs if fit is None else graphs.with_observed_data()
        self._original, self._graphs = original, graphs
        log_likelihood: Any = None
        if data:
            in_jax = self._untraceable(lambda: graphs.traced_terms(params, data)) is None
            log_likelihood = _LogLikelihood(graphs, in_jax)
            log_likelihood = log_likelihood if in_jax else External(log_likelihood)
        faults = dict(agreement.disagreements(graphs, custom, examples))
        for fault in faults.values():
            inputs.warn(f"{fault} No sampler can pass on this model.")
        super().__init__(
            External(forward.prior), External(forward.likelihood), log_likelihood=log_likelihood
        )
        self.details = SimulatorDetails(
            notes=(*_notes(graphs, held_fixed, custom), *notes),
            truths=truths,
            joint=External(forward.joint),
            complete_draws=self._complete,
            density=functools.partial(graphs.once, density_of),
            has_data=bool(data),
            faults=tuple(faults.values()),
            faulty_sites=tuple(agreement.with_ancestors(graphs, list(faults))),
            raising_draws=functools.partial(raising_draws, graphs),
            coordinates=graphs.coordinates(),
            x64=graphs.x64,
            is_thread_safe=True,
        )
        self._example = data

    def _untraceable(self, run: Callable[[], Any]) -> Exception | None:
        """Why JAX cannot run this, if it cannot."""
        try:
            with self._graphs.precision():
                jax.eval_shape(run)
        except Exception as error:  # PyTensor lacks an operation, or a shape is not static.
            return error
        return None

    def _complete(self, draws: Values, data: PyTree) -> Values:
        model = self._graphs.model
        if {own.name for own in model.deterministics} <= set(draws):
            return draws
        if not {own.name for own in model.free_RVs} <= set(draws):
            return draws
        return jax.vmap(self._graphs.deterministics, (0, None))(draws, data) | draws

    def near(
        self,
        draws: PyTree,
        *,
        observed: PyTree = None,
        combine: Callable[[PyTree, PyTree], PyTree] | None = None,
    ) -> "PyMCModel":
        """Posterior SBC: validate near the data that the model observes.

        Take the sampler from the result too: it fits those data and the simulated ones together.

        Args:
            draws: Your fit: what `pm.sample` or Bambi's `fit` returned, or a dict of [S, ...] by
                variable name. Each draw is the truth of one simulation, after the chains are
                thinned.
            observed: Leave it out: the model has its observed data already.
            combine: Leave it out too.

        Returns:
            A model whose truths are `draws`, with its own `nuts` and `sample`.

        Raises:
            TypeError: If `observed` or `combine` is given.
            ValueError: If the draws do not match the free variables, or one of those depends on
                an observation.

        Example:
            >>> import pymc as pm
            >>> with pm.Model() as normal:
            ...     y = pm.Normal("y", pm.Flat("mu"), observed=3.0)
            >>> draws = {"mu": np.random.default_rng(0).normal(3, 1, 200)}
            >>> nearby = sbival.from_pymc(normal).near(draws)
            >>> sampler = nearby.nuts()
        """
        original = self._original
        if observed is not None or combine is not None:
            raise TypeError("A PyMC model has its observed data already. Call near(idata).")
        if obstacle := refusals.obstacle_to_near(original.graphs.model):
            raise ValueError(f"{obstacle} {refusals.CHECK_FIT}")
        fit, shapes = original.variables.read(draws), original.graphs.free_shapes()
        if (came := {name: leaf.shape[1:] for name, leaf in fit.draws.items()}) != shapes:
            raise ValueError(
                f"The draws have the shapes {came} after their first axis, but the model has "
                f"{shapes}. Pass what pm.sample returned for this model, or join the chains."
            )
        return PyMCModel(original, fit)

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
        """Make the sampler of `pm.sample(nuts_sampler="numpyro")`, compiled once through JAX.

        Args:
            num_warmup: Warm-up steps of each chain; PyMC's `tune`.
            num_samples: Fixes the steps of each chain after warm-up; PyMC's `draws`. Without
                `thinning`, they are thinned afterwards by their effective sample size.
            thinning: Fixes the steps for each kept draw. By default a pilot chooses them.
            num_chains: Chains in each fit.
            num_draws: Without `num_samples`, the draws kept from all chains together: 99 by
                default, or ten for each chain if that is more.
            max_thinning: The largest thinning that the pilot may choose.
            **options: Passed to `numpyro.infer.NUTS`, such as `target_accept_prob=0.9`.

        Returns:
            A sampler for `validate`. `sampler(key, data)` gives a `Fit` whose draws are a dict of
            [S, ...] by variable name, on the variables' own scales.

        Raises:
            TypeError: If a count is not a whole number, or NUTS has no such option.
            ValueError: If a count is too small, a free variable is discrete, or the density
                cannot run in JAX.

        Example:
            >>> import pymc as pm
            >>> with pm.Model() as normal:
            ...     y = pm.Normal("y", pm.Normal("mu"), observed=np.zeros(3))
            >>> sampler = sbival.from_pymc(normal).nuts(target_accept_prob=0.9)
        """
        graphs = self._graphs
        lengths = Lengths.checked(num_warmup, num_samples, thinning, num_chains, num_draws)
        if meant := [f"{own} is {_OUR_NAMES[own]} here" for own in options if own in _OUR_NAMES]:
            raise TypeError(f"nuts takes NumPyro's names for its options: {listed(meant)}.")
        check_options(options)
        if discrete := [own.name for own in graphs.model.discrete_value_vars]:
            raise ValueError(
                f"NUTS fits continuous variables, but these are discrete: {listed(discrete)}. Use "
                "sample(), which runs PyMC's own step methods, or sum them out with pm.Mixture."
            )
        given = graphs.start, self._example
        if error := self._untraceable(
            lambda: (graphs.log_posterior(*given), graphs.constrain(*given))
        ):
            raise ValueError(
                f"The model's density cannot run in JAX: {str(error).splitlines()[0]}\n"
                "Use sample(), which runs PyMC's own step methods."
            ) from error

        def fit(key: Any, data: PyTree, thinning: Any = 1) -> Fit:
            with graphs.precision():
                draws, info = run_nuts(
                    lambda point: -graphs.log_posterior(point, data)["logp"],
                    graphs.start,
                    key,
                    lengths,
                    thinning,
                    jitter=JITTER,
                    tries=START_TRIES,
                    options=options,
                )
            return Fit(draws, info, num_chains=lengths.num_chains)

        def constrained(draws: Values, data: PyTree) -> Values:
            with graphs.precision():
                return jax.vmap(graphs.constrain, (0, None))(draws, data)

        settings = {"kernel": "NUTS"} | scalar_options(options)
        sampler = SiteSampler(fit, settings, self._facts, notes=(_THROUGH_JAX,))
        return lengths.sampler(sampler, max_thinning, constrained)

    def sample(
        self,
        *,
        num_warmup: int = 500,
        num_samples: int | None = None,
        thinning: int | None = None,
        num_chains: int = 1,
        num_draws: int | None = None,
        max_thinning: int = 50,
        step: Callable[[Any], Any] | None = None,
        target_accept_prob: float | None = None,
    ) -> Sampler:
        """Make a sampler that runs the step methods of `pm.sample`, compiled once, in Python.

        It takes discrete variables, and operations that JAX lacks. It is far slower than `nuts`.

        Args:
            num_warmup: Warm-up steps of each chain; PyMC's `tune`.
            num_samples: Fixes the steps of each chain after warm-up; PyMC's `draws`. Without
                `thinning`, they are thinned afterwards by their effective sample size.
            thinning: Fixes the steps for each kept draw. By default a pilot chooses them.
            num_chains: Chains in each fit.
            num_draws: Without `num_samples`, the draws kept from all chains together: 99 by
                default, or ten for each chain if that is more.
            max_thinning: The largest thinning that the pilot may choose.
            step: step(model) returns one or more step methods, as `lambda m: pm.Slice([m["mu"]])`
                does. It gets a copy of the model. PyMC chooses for the other variables.
            target_accept_prob: PyMC's `target_accept`, for the NUTS that it chooses.

        Returns:
            An external sampler for `validate`. `sampler(seed, data)` gives a `Fit` whose draws are
            a dict of [S, ...] by variable name.

        Raises:
            TypeError: If a count is not a whole number, or `step` is not a function.
            ValueError: If a count is too small.

        Example:
            >>> import pymc as pm
            >>> with pm.Model() as normal:
            ...     y = pm.Normal("y", pm.Normal("mu"), observed=np.zeros(3))
            >>> sampler = sbival.from_pymc(normal).sample(num_warmup=200)
        """
        lengths = Lengths.checked(num_warmup, num_samples, thinning, num_chains, num_draws)
        if step is not None:
            inputs.function("step", step, "of the model, such as lambda model: pm.Slice()")
        options = {} if target_accept_prob is None else {"target_accept": target_accept_prob}
        chains = NativeChains(self._graphs, lengths, step, options)
        settings = {"kernel": "PyMC", **options}
        sampler = SiteSampler(chains, settings, self._facts, notes=(_NATIVE,), is_external=True)
        return lengths.sampler(sampler, max_thinning)

    def _facts(self, simulator: Any) -> SamplerFacts:
        other_priors = () if simulator is self else None
        return dataclasses.replace(facts_of(self._graphs), other_priors=other_priors)


class _NearOnlyModel(NearOnly, PyMCModel):
    def __init__(self, original: _Original, refusal: ValueError) -> None:
        NearOnly.__init__(self, refusal, "idata")
        self._original = original

    nuts = sample = NearOnly._refuse


_OUR_NAMES = {
    "tune": "num_warmup",
    "draws": "num_samples",
    "chains": "num_chains",
    "target_accept": "target_accept_prob",
}


def _notes(graphs: Graphs, held_fixed: list[str], custom: list[Any]) -> Iterator[str]:
    if held_fixed:
        yield held_fixed_note(listed(held_fixed))
    if not graphs.data:
        yield (
            "The model has no observed variable, so its posterior is its prior, and that is what "
            "was validated."
        )
    if own := [each.name for each in custom]:
        yield f"Simulated by a CustomDist's random function, and fitted by its logp: {listed(own)}."


def from_pymc(model: Any, /) -> PyMCModel:
    """Turn a PyMC model, unchanged, into a simulator that also makes its samplers.

    The observed variables are simulated anew, so their data serve only as a template of shapes.
    The model is copied: a later `pm.set_data` needs a new call.

    Args:
        model: A `pm.Model`, or a `bambi.Model`, which is built if it has not been.

    Returns:
        A simulator whose parameters and data are dicts by variable name, and whose reports name
        elements by their coordinates. Its methods `nuts` and `sample` return samplers. If the
        prior cannot be simulated, as with a flat one or a `Potential` that does not read the data,
        only its method `near` works.

    Raises:
        ImportError: If PyMC is not installed.
        TypeError: If `model` is neither of those.
        ValueError: If forward draws would not follow the model's density. It names the variable.

    Example:
        >>> import pymc as pm
        >>> with pm.Model() as normal:
        ...     y = pm.Normal("y", pm.Normal("mu"), observed=np.zeros(3))
        >>> model = sbival.from_pymc(normal)
        >>> sbival.validate(model, model.nuts()).verdict
        'pass'
    """
    optional("pymc")
    inner = pymc_model_of(model)
    formula = data_reuse.Formula() if inner is model else data_reuse.Formula.of(model)
    refusals.refuse_by_kind(inner)
    graphs = Graphs(inner)
    original = _Original(graphs, formula, Variables.of(model))
    try:
        refusals.refuse_prior_terms(graphs.model, functools.partial(data_reuse.reads_data, graphs))
        return PyMCModel(original)
    except refusals.PriorRefusal as refusal:
        if refusals.obstacle_to_near(graphs.model):
            raise ValueError(*refusal.args) from None
        return _NearOnlyModel(original, refusal)
