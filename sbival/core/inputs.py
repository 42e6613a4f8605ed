"""Checks on what users pass in, with errors that say what to change."""

import inspect
import numbers
import sys
import warnings
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray, UInt32

from sbival.core.types import PyTree, Seed


def warn(message: str | Warning) -> None:
    """Issue a warning that points at the line in the user's code, however deep the call."""
    frame, depth = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("sbival."):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, stacklevel=depth)


def whole_number(name: str, value: Any, *, least: int = 1) -> int:
    """Return `value` as an int, or raise unless it is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, but is {value!r}.")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, but is {value}.")
    return int(value)


def fraction(name: str, value: Any, *, closed: bool = False) -> float:
    """Return `value` as a float, or raise unless it lies in (0, 1), or in [0, 1] if `closed`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number between 0 and 1, but is {value!r}.")
    number = float(value)
    if not (0 <= number <= 1 if closed else 0 < number < 1):
        raise ValueError(f"{name} must lie between 0 and 1, such as 0.01, but is {value}.")
    return number


def seconds(name: str, value: Any) -> float:
    """Return `value` as a float, or raise unless it is a number of seconds above 0."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number of seconds, but is {value!r}.")
    if not float(value) > 0:
        raise ValueError(
            f"{name} must be above 0 seconds, but is {value}. Leave it out for no limit."
        )
    return float(value)


def function(name: str, value: Any, signature: str) -> None:
    """Refuse a `value` that cannot be called."""
    if not callable(value):
        raise TypeError(f"{name} must be a function {signature}, but is a {type(value).__name__}.")


def seed_words(seed: Seed) -> UInt32[np.ndarray, "2"]:
    """The two words of the threefry key that an int or a JAX key stands for."""
    if isinstance(seed, jax.Array) and jax.dtypes.issubdtype(seed.dtype, jax.dtypes.prng_key):
        seed = jax.random.key_data(seed)
    if isinstance(seed, jax.Array | np.ndarray):
        words = np.asarray(seed)
        if words.dtype == np.uint32 and words.shape in [(2,), (4,)]:
            # Keys of the rbg kind have four words, which are folded into two so that all count.
            return words if words.size == 2 else words[:2] * np.uint32(3) + words[2:]
        if words.ndim == 0:
            seed = words.item()
    if isinstance(seed, bool) or not isinstance(seed, numbers.Integral):
        raise TypeError(f"seed must be an int or a single JAX key, but is {seed!r}.")
    if not 0 <= int(seed) < 2**64:
        raise ValueError(f"seed must lie between 0 and 2**64 - 1, but is {seed}.")
    return np.array(divmod(int(seed), 2**32), np.uint32)


def key_of(words: Any) -> PRNGKeyArray:
    """The JAX key with these words, whatever kind of key is JAX's default."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def as_key(key: Any) -> PRNGKeyArray:
    """A JAX key, traced or not, from a key or an int."""
    return key if is_traced(key) else key_of(seed_words(key))


def seed_number(words: UInt32[np.ndarray, "2"] | list[int]) -> int:
    """The int seed that gives these words."""
    return int(words[0]) << 32 | int(words[1])


def numeric_array(name: str, value: Any, *, real: bool = True) -> Any:
    """`value` as an array. JAX arrays stay on their device, and memory maps on the disk."""
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries. Fill them, or leave those simulations out.")
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        is_bfloat = value.dtype == torch.bfloat16  # NumPy has this type only through JAX.
        value = (value.float() if is_bfloat else value).numpy(force=True)
        value = value.astype(jax.dtypes.bfloat16) if is_bfloat else value
    try:
        array = value if isinstance(value, jax.Array) else np.asarray(value)
    except ValueError as error:
        raise ValueError(
            f"{name} is ragged, but needs the same shape in every simulation. Only a list of "
            "fits may differ in its draws, and a list of data sets in its trials."
        ) from error
    if not any(jax.dtypes.issubdtype(array.dtype, kind) for kind in (np.number, np.bool_)):
        raise TypeError(f"{name} must hold real numbers, but holds {array.dtype}.")
    if real:
        refuse_complex(name, array)
    return array


def as_arrays(name: str, tree: PyTree, *, real: bool = True) -> PyTree:
    """A pytree of NumPy arrays. Lists are arrays here, not containers; any mapping is a dict."""

    def convert(node: Any) -> PyTree:
        if isinstance(node, Mapping):
            return {
                key: as_arrays(f"{name}[{key!r}]", value, real=real) for key, value in node.items()
            }
        return np.asarray(numeric_array(name, node, real=real))

    return jax.tree.map(convert, tree, is_leaf=lambda node: isinstance(node, list | Mapping))


def refuse_complex(name: str, tree: PyTree) -> None:
    """Refuse complex numbers, which have no order and so no ranks."""
    if any(map(np.iscomplexobj, jax.tree.leaves(tree))):
        raise TypeError(
            f"{name} must hold real numbers, but holds complex ones. Only data may be complex: "
            "give the real and imaginary parts as two values."
        )


def is_traced(tree: PyTree) -> bool:
    """Whether any leaf is being traced by jit or vmap, so that its values are unknown."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def match_draws_to_truth(draws: tuple[int, ...], truth: tuple[int, ...], leaf: str = "") -> None:
    """Refuse shapes other than draws [N, S, ...] with truth [N, ...]."""
    of = f" of {leaf!r}" if leaf else ""
    shapes = f"The draws{of} have shape {draws} and the truth has shape {truth}"
    if 0 in draws or 0 in truth:
        raise ValueError(f"{shapes}: an axis is empty. Give at least one simulation and one draw.")
    if truth and len(draws) == len(truth) + 1 and (draws[0], *draws[2:]) == truth:
        return
    remedy = "Both need the simulations first; the draws need the draw axis second."
    for axis in range(len(draws)):
        if truth and draws[:axis] + draws[axis + 1 :] == truth:
            order = [other for other in range(len(draws)) if other != axis]
            order.insert(1, axis)
            remedy = f"The axes look swapped: pass np.transpose(draws, {tuple(order)})."
            break
    raise ValueError(f"{shapes}, but [N, S, ...] and [N, ...] were expected. {remedy}")


def one_weight_for_each(shape: tuple[int, ...], num_draws: int, of: str) -> None:
    """Refuse log weights of another shape than [S]."""
    if shape != (num_draws,):
        raise ValueError(
            f"The log weights of {of} have shape {shape}, but it has {num_draws:,} draws. Give one "
            "for each draw."
        )


def equal_chains(num_draws: int, num_chains: int) -> None:
    """Refuse draws that do not divide into chains of one length."""
    if num_chains < 1 or num_draws % num_chains:
        raise ValueError(
            f"{num_draws} draws do not divide into num_chains = {num_chains} chains of one length. "
            "Put the chains one after another along the draw axis."
        )
