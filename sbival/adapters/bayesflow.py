"""`sbival.bayesflow_sampler`, with its density on the scale of the parameters as simulated.

BayesFlow's own `log_prob` takes a missing log-Jacobian for 0, loses those of a variable that is
split, and in version 2.0 overflows under `constrain`. So it gives only the network's density
here, and the adapter's log-Jacobian is added up over the transforms that `sample` undoes.
"""

import inspect
import re
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from scipy import special

from sbival.core import inputs
from sbival.core.columns import as_columns, power_of_two_below, size_in_bytes, take_rows
from sbival.core.environment import optional
from sbival.core.facts import SamplerFacts
from sbival.core.formatting import listed
from sbival.core.types import Fit, PyTree
from sbival.simulation.fitting.contract import Mismatch
from sbival.simulation.fitting.networks import Network, checked_bounds

_DATA_BYTES = 2**20
"""BayesFlow's density takes a copy of the data for each draw, and summarises every copy."""
_VARIABLES = "inference_variables"
_STEERING = re.compile(r"guidance|fixed_target|infer_target|observed_condition")
"""Options of `sample` that draw from another distribution than the network's own."""
_CAST_TOLERANCE = 1e-6
"""How far a cast to float32 may move a number."""


def bayesflow_sampler(
    workflow: Any,
    *,
    num_draws: int = 99,
    density: bool = True,
    bounds: Mapping[str, tuple[Any, Any]] | None = None,
    shared: Mapping[str, Any] | None = None,
    **options: Any,
) -> Network:
    """Make a sampler of a trained BayesFlow network. It brings its density, if it has one.

    The simulations' parameters and data must be dicts with the names that the workflow's adapter
    knows. Draws and densities are those of the parameters as simulated, before the adapter. If
    a transform of the parameters has no log-Jacobian, as those of `apply` have none, the density
    is left out.

    Args:
        workflow: A trained workflow, or its approximator or estimator. The network is not copied,
            so the sampler follows its later training.
        num_draws: S, the draws for each data set.
        density: False leaves out the density, and with it the expected coverage. That saves most
            of the time for flow matching, diffusion and large summary networks.
        bounds: The prior's (low, high) for any parameters, by name. The report gives the share of
            draws outside them. No draw is rejected.
        shared: Conditions that all data sets share, such as {"N": 50} from a `meta_fn`.
        **options: For the workflow's `sample`, such as `steps=`. The density follows an ensemble's
            `member_weights=`.

    Returns:
        A sampler for `validate`, `simulate` and `compare`, which fits many data sets at once.
        `sampler(seed, data).draws` gives a dict of [S, ...] for one data set.

    Raises:
        ImportError: If BayesFlow is not installed.
        TypeError: If `workflow` is not one of BayesFlow's, or an option has the wrong type.
        ValueError: If it is untrained, or an option is out of range.

    Example:
        >>> import bayesflow as bf
        >>> theta, noise = np.random.default_rng(0).normal(size=(2, 164, 2)).astype("float32")
        >>> workflow = bf.BasicWorkflow(
        ...     inference_network=bf.networks.CouplingFlow(depth=1),
        ...     inference_variables=["theta"],
        ...     inference_conditions=["x"],
        ... )
        >>> training = {"theta": theta[100:], "x": (theta + noise)[100:]}
        >>> _ = workflow.fit_offline(training, epochs=1, batch_size=32, verbose=0)
        >>> stored = sbival.from_simulations({"theta": theta[:100]}, {"x": (theta + noise)[:100]})
        >>> sbival.validate(stored, sbival.bayesflow_sampler(workflow)).num_draws
        99
    """
    optional("bayesflow")
    # The workflow's own methods log a line at every call. Its part was renamed in version 2.1.
    parts = (getattr(workflow, name, None) for name in ("estimator", "approximator"))
    estimator = next((part for part in parts if part is not None), workflow)
    if not all(hasattr(estimator, name) for name in ("adapter", "sample", "built")):
        raise TypeError(
            f"workflow is a {type(workflow).__name__}, but must be a BayesFlow workflow or "
            "approximator that draws from a posterior."
        )
    if not estimator.built:
        raise ValueError("The workflow's network is untrained. Fit it, or load its weights, first.")
    count = inputs.whole_number("num_draws", num_draws)
    has_density = density and hasattr(estimator, "log_prob")
    why_not = _why_no_density(estimator, options) if has_density else None

    def conditions(data: PyTree) -> dict[str, Any]:
        if not isinstance(data, Mapping):
            raise Mismatch(
                "BayesFlow takes the data by name, but these are not a dict. Give them as in "
                "training, such as from_simulations({'theta': theta}, {'x': x})."
            )
        return {**data, **(shared or {})}

    def sample(seed: int, data: PyTree) -> Fit:
        draws = estimator.sample(
            num_samples=count, conditions=conditions(data), seed=seed, **options
        )
        return Fit(jax.tree.map(np.asarray, dict(draws)))

    def log_density(candidates: PyTree, data: PyTree, _: Any) -> np.ndarray:
        if why_not:
            raise NotImplementedError(why_not)
        total, size = jax.tree.leaves(candidates)[0].shape[:2]
        flat = jax.tree.map(lambda leaf: leaf.reshape(total * size, *leaf.shape[2:]), candidates)
        step = size * power_of_two_below(_DATA_BYTES / size / size_in_bytes(data) * total, total)
        values = [
            _mixture_log_density(
                estimator,
                options,
                conditions(take_rows(data, rows // size)) | take_rows(flat, rows),
            )
            for rows in np.split(np.arange(total * size), range(step, total * size, step))
        ]
        return np.concatenate(values).reshape(total, size)

    network = type(getattr(estimator, "inference_network", estimator)).__name__
    settings = {
        "library": "BayesFlow",
        "inference_network": network,
        "num_draws": count,
        "normalised": why_not is None,
        **({"no_density": why_not} if why_not else {}),
    }
    return Network(
        sample=sample,
        log_density=log_density if has_density else None,
        num_draws=count,
        settings=settings | {name: repr(value) for name, value in options.items()},
        facts=SamplerFacts(
            is_network=True, density_is_normalised=why_not is None, why_no_density=why_not
        ),
        bounds=checked_bounds(bounds),
        pads=True,
    )


def _members(estimator: Any, options: Mapping[str, Any]) -> list[tuple[Any, float, dict[str, Any]]]:
    """Each network that `sample` draws from, with its share of the draws and its options."""
    by_name = getattr(estimator, "estimators", None) or getattr(estimator, "approximators", None)
    if by_name is None:
        return [(estimator, 1.0, dict(options))]
    weights = options.get("member_weights") or dict.fromkeys(estimator.distribution_members, 1)
    if unknown := [name for name in weights if name not in by_name]:
        raise ValueError(
            f"member_weights names {listed(unknown)}, but the members are {listed(by_name)}."
        )

    def options_of(name: str) -> dict[str, Any]:
        """One member's options. The value of an option may be a dict by member name."""
        given = {key: value for key, value in options.items() if key != "member_weights"}
        return {k: x.get(name, x) if isinstance(x, Mapping) else x for k, x in given.items()}

    return [
        (member, share * weight / sum(weights.values()), member_options)
        for name, weight in weights.items()
        if weight > 0
        for member, share, member_options in _members(by_name[name], options_of(name))
    ]


def _why_no_density(estimator: Any, options: Mapping[str, Any]) -> str | None:
    """Why the density of the draws cannot be known, as a clause for the user; None if it can."""
    if steering := list(filter(_STEERING.search, options)):
        return f"its log_prob does not follow {listed(steering)}"
    for member, _, _ in _members(estimator, options):
        shape = member.get_build_config()["input_shape"][_VARIABLES][1:]
        probe = np.random.default_rng(0).normal(size=(8, *shape)).astype(np.float32)
        try:
            _log_jacobian(member.adapter, probe)
        except NotImplementedError as error:
            return str(error)
    return None


def _mixture_log_density(
    estimator: Any, options: Mapping[str, Any], rows: Mapping[str, Any]
) -> Float[np.ndarray, " rows"]:
    """The log density of the mixture that `sample` draws from, at rows of parameters and data."""
    terms = [
        np.log(share) + _network_log_density(member, member_options, rows)
        for member, share, member_options in _members(estimator, options)
    ]
    return special.logsumexp(terms, axis=0).astype(np.float32)


def _network_log_density(
    estimator: Any, options: Mapping[str, Any], rows: Mapping[str, Any]
) -> Float[np.ndarray, " rows"]:
    with np.errstate(over="ignore"):  # Softplus's inverse overflows in a branch that it discards.
        adapted = estimator.adapter(rows, strict=False, stage="inference")
    # A copy with no adapter gives the bare network's density. It is made by hand, since copy.copy
    # would save and load the whole Keras model.
    bare = object.__new__(type(estimator))
    vars(bare).update(vars(estimator), adapter=lambda data, **_: (data, {}))
    taken = inspect.signature(estimator.log_prob).parameters
    values = bare.log_prob(adapted, **{name: x for name, x in options.items() if name in taken})
    return _numpy(values) + _log_jacobian(estimator.adapter, adapted[_VARIABLES])


def _numpy(tensor: Any) -> np.ndarray:
    return np.asarray(optional("keras").ops.convert_to_numpy(tensor), float)


def _columns(tree: Any) -> Float[np.ndarray, "rows columns"]:
    return as_columns(jax.tree.map(_numpy, tree), 1)


def _only_moves(before: Any, after: Any) -> bool:
    """Whether a transform only renames, reshapes, joins or casts the numbers of each row."""
    first, second = np.sort(_columns(before)), np.sort(_columns(after))
    return first.shape == second.shape and np.allclose(first, second, _CAST_TOLERANCE, 0, True)


@np.errstate(all="ignore")
def _log_jacobian(adapter: Any, variables: Any) -> Float[np.ndarray, " rows"]:
    """The log-Jacobian of the map from the parameters to the network's `variables`.

    The transforms are undone from the last, which leaves out those that touch only the data.
    """
    total, after = np.zeros(len(variables)), {_VARIABLES: variables}
    for transform in reversed(adapter.transforms):
        before = transform(after, inverse=True, strict=False)
        if hasattr(transform, "transform_map"):
            for name, part in transform.transform_map.items():
                if name in before and not _only_moves(before[name], after[name]):
                    total += _variable_log_jacobian(part, name, before[name], after[name])
        elif not _only_moves(before, after):
            if not (terms := transform.log_det_jac(before, {}, strict=False)):
                raise _lacking(transform, listed(before))
            total += _columns(terms).sum(1)
        after = before
    return total


def _variable_log_jacobian(
    part: Any, name: str, before: Any, after: Any
) -> Float[np.ndarray, " rows"]:
    transforms = optional("bayesflow.adapters.transforms")
    if isinstance(part, transforms.Shift):
        return np.zeros(len(before))
    is_one_sided = isinstance(part, transforms.Constrain) and (
        part.lower is None or part.upper is None
    )
    if is_one_sided and part.method in ("default", "softplus"):
        # The slope of softplus is the sigmoid.
        return -special.log_expit(_columns(after) * (1 if part.upper is None else -1)).sum(1)
    try:
        terms = part.log_det_jac(before)
    except NotImplementedError:
        terms = None
    if terms is None:
        raise _lacking(part, name)
    return _numpy(terms)


def _lacking(transform: Any, names: str) -> NotImplementedError:
    return NotImplementedError(
        f"its adapter's {type(transform).__name__} of {names} has no log-Jacobian, as .log, "
        ".scale and .constrain have"
    )
