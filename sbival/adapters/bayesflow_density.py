"""The density of a BayesFlow network's draws, on the scale of the parameters as simulated.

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

from sbival.core.columns import as_columns
from sbival.core.environment import optional
from sbival.core.formatting import listed

_VARIABLES = "inference_variables"
_STEERING = re.compile(r"guidance|fixed_target|infer_target|observed_condition")
"""Options of `sample` that draw from another distribution than the network's own."""
_CAST_TOLERANCE = 1e-6
"""How far a cast to float32 may move a number."""


def members(estimator: Any, options: Mapping[str, Any]) -> list[tuple[Any, float, dict[str, Any]]]:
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
        for member, share, member_options in members(by_name[name], options_of(name))
    ]


def why_no_density(estimator: Any, options: Mapping[str, Any]) -> str | None:
    """Why the density of the draws cannot be known, as a clause for the user; None if it can."""
    if steering := list(filter(_STEERING.search, options)):
        return f"its log_prob does not follow {listed(steering)}"
    for member, _, _ in members(estimator, options):
        shape = member.get_build_config()["input_shape"][_VARIABLES][1:]
        probe = np.random.default_rng(0).normal(size=(8, *shape)).astype(np.float32)
        try:
            _log_jacobian(member.adapter, probe)
        except NotImplementedError as error:
            return str(error)
    return None


def log_density(
    estimator: Any, options: Mapping[str, Any], rows: Mapping[str, Any]
) -> Float[np.ndarray, " rows"]:
    """The log density of the mixture that `sample` draws from, at rows of parameters and data."""
    terms = [
        np.log(share) + _network_log_density(member, member_options, rows)
        for member, share, member_options in members(estimator, options)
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
