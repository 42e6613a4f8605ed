"""The wrapper for code that JAX cannot trace."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import jax

from sbival.core import inputs


@dataclasses.dataclass(frozen=True, eq=False)
class External:
    """A function that is called as ordinary Python. Made by `sbival.external`."""

    function: Callable[..., Any]
    batched: bool = False
    holds_users_code: ClassVar[bool] = True
    """Tells `closures.reachable` that the values inside this wrapper are still the user's."""

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self.function(*args, **options)


def external(function: Callable[..., Any], *, batched: bool = False) -> External:
    """Mark a function that JAX cannot trace: NumPy, SciPy, PyTorch, emcee, Stan.

    It may be a prior, a likelihood, a sampler, a log-likelihood, a quantity or a `reject` rule. It
    gets NumPy arrays and, in place of a JAX key, an int seed below 2**31 that no other call of
    the run gets. An exception in a prior, likelihood or sampler fails that simulation alone.

    Args:
        function: Written for one simulation, like its JAX counterpart.
        batched: For a sampler that takes many data sets at once: `function(seed, data)` gets
            leaves [B, ...] and returns draws [B, S, ...].

    Returns:
        The function, marked so that it is called as ordinary Python.

    Raises:
        TypeError: If `function` cannot be called.

    Example:
        >>> @sbival.external
        ... def sampler(seed, y):
        ...     return np.random.default_rng(seed).normal(y / 2, 0.5**0.5, size=99)
        >>> sampler(0, 1.0).shape
        (99,)
    """
    inputs.function("The argument of external", function, "of NumPy arrays")
    return External(function, batched)


def marked_like(function: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    """The wrapper of a user's function, marked as external if that function is."""
    return External(wrapper) if isinstance(function, External) else wrapper


@contextlib.contextmanager
def pointing_to_external(what: str) -> Iterator[None]:
    """Turn JAX's complaints about untraceable code into advice."""
    try:
        yield
    except Exception as error:
        causes = (error, error.__cause__, error.__context__)
        by_jax = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)
        # NumPy and PyTorch refuse a traced key with errors of their own, which quote it.
        quoted = any(sign in str(error) for sign in ("Tracer", "Traced<", "key<", "PRNGKey"))
        # PyTorch asks a traced array for the attributes by which arrays share their memory.
        is_misspelt = isinstance(error, AttributeError) and "__dlpack" not in str(error)
        is_bug = is_misspelt or "unsupported operand" in str(error)
        if (is_bug or not quoted) and not any(isinstance(cause, by_jax) for cause in causes):
            raise
        raise TypeError(
            f"JAX could not trace {what}: {str(error).splitlines()[0]}\nIf it uses NumPy, SciPy, "
            "PyTorch or Python's `if` on its arguments, wrap it as sbival.external(function); it "
            "then gets NumPy arrays, and an int seed in place of the key."
        ) from error
