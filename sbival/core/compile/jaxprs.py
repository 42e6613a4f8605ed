"""Reading a traced function: the arrays that it closes over, and a fingerprint of all the rest.

Both come from the jaxpr, the documented form of a traced function. Printed or lowered text would
not do, because it leaves out large constants.
"""

import enum
import hashlib
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, jaxprs_in_params

_LOOPS = ("while", "scan")
_DERIVATIVE_RULES = ("custom_jvp_call", "custom_vjp_call")
_PLAIN = (type(None), bool, int, float, complex, str, bytes, enum.Enum, np.dtype, slice, range)


def _is_liftable(value: Any) -> bool:
    """Whether a constant can become an argument. Keys, references and too wide dtypes cannot."""
    dtype = getattr(value, "dtype", None)
    if isinstance(value, jax.Ref) or not isinstance(dtype, np.dtype):
        return False
    return dtype == jax.dtypes.canonicalize_dtype(dtype)


def _inlined(equation: JaxprEqn) -> ClosedJaxpr | None:
    """The body of a `jit` call that closes over arrays, which is inlined to reach them."""
    body = equation.params["jaxpr"] if equation.primitive.name == "jit" else None
    return body if body is not None and lifted_constants(body) else None


def lifted_constants(closed: ClosedJaxpr) -> list[Any]:
    """The arrays that the function closes over, and then those of the jitted functions it calls."""
    calls = [e.params["jaxpr"] for e in closed.jaxpr.eqns if e.primitive.name == "jit"]
    direct = list(filter(_is_liftable, closed.consts))
    return direct + [constant for body in calls for constant in lifted_constants(body)]


def equations(jaxpr: Any, depth: int = 0) -> Iterator[tuple[JaxprEqn, int]]:
    """Every equation, nested ones too, with the number of loops around it."""
    for equation in jaxpr.eqns:
        yield equation, depth
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner, depth + (equation.primitive.name in _LOOPS))


def with_changed(part: Any, names: Container[str], change: Callable[[JaxprEqn], JaxprEqn]) -> Any:
    """A jaxpr, or a parameter that may hold some, with every operation of these names changed."""

    def changed(equation: JaxprEqn) -> JaxprEqn:
        if equation.primitive.name in names:
            return change(equation)
        if equation.primitive.name == "shard_map":  # Its body can be traced only under its mesh.
            return equation
        params = {key: with_changed(own, names, change) for key, own in equation.params.items()}
        unchanged = _same(params.values(), equation.params.values())
        return equation if unchanged else equation.replace(params=params)

    if isinstance(part, tuple):
        items = [with_changed(item, names, change) for item in part]
        return part if _same(items, part) else getattr(part, "_make", tuple)(items)
    if isinstance(part, Jaxpr):
        new = list(map(changed, part.eqns))
        return part if _same(new, part.eqns) else part.replace(eqns=new)
    if isinstance(part, ClosedJaxpr):
        inner = with_changed(part.jaxpr, names, change)
        return part if inner is part.jaxpr else ClosedJaxpr(inner, part.consts)
    return part


def _same(new: Iterable[Any], old: Iterable[Any]) -> bool:
    return all(first is second for first, second in zip(new, old, strict=True))


def bind(equation: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    """The results of the equation's operation on these operands."""
    primitive = equation.primitive
    with equation.ctx.manager:
        results = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return results if primitive.multiple_results else [results]


def evaluate(closed: ClosedJaxpr, constants: Iterator[Any], args: Sequence[Any]) -> list[Any]:
    """Apply the function, with `constants` in place of its `lifted_constants`."""
    jaxpr = closed.jaxpr
    consts = [next(constants) if _is_liftable(value) else value for value in closed.consts]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *args], strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        operands = read(equation.invars)
        if (body := _inlined(equation)) is not None:
            results = evaluate(body, constants, operands)
        else:
            results = bind(equation, operands)
        values.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars)


def array_digest(value: Any) -> str:
    """A hash of an array's type, shape and every value."""
    if jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
    digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


class Fingerprint(NamedTuple):
    """What identifies a traced function, apart from its `lifted_constants`.

    Attributes:
        digest: A hash of the operations and values, which can be compared across processes.
        unordered: A hash of the same that ignores their order. Code that sums over a set of names,
            as NumPyro's ELBO does, has another order in each process.
        objects: JAX's own objects among the parameters, such as shardings. They can be compared
            within one process only.
    """

    digest: str
    unordered: str
    objects: tuple[Any, ...]


class _Opaque(Exception):
    """The jaxpr holds something whose behaviour cannot be read, such as a Python callback."""


def fingerprint(closed: ClosedJaxpr) -> Fingerprint | None:
    """Fingerprint a function. None means that it runs code or reads state beyond its jaxpr."""
    objects: dict[Any, int] = {}
    digests: dict[tuple[int, bool], str] = {}

    ingredients: set[str] = set()

    def noted(ingredient: str) -> str:
        ingredients.add(ingredient)
        return ingredient

    def of_value(value: Any) -> Any:
        if isinstance(value, ClosedJaxpr | Jaxpr):
            return of_jaxpr(value, lifted=False)
        if isinstance(value, jax.Ref):
            raise _Opaque
        if isinstance(value, _PLAIN):
            return value
        if isinstance(value, np.ndarray | np.generic | jax.Array) or hasattr(value, "__array__"):
            return noted(array_digest(value))
        if isinstance(value, tuple) and value and all(x is lax.Precision.DEFAULT for x in value):
            return None  # A matrix product is the same whether it names the default or not.
        if isinstance(value, tuple | list):
            return [of_value(item) for item in value]
        if isinstance(value, frozenset):
            return sorted(repr(of_value(item)) for item in value)
        if isinstance(value, dict):
            return [(key, of_value(value[key])) for key in sorted(value)]
        home = getattr(value, "__module__", None) or type(value).__module__
        if home.split(".")[0] not in ("jax", "jaxlib") or type(value).__hash__ is None:
            raise _Opaque
        return type(value).__name__, objects.setdefault(value, len(objects))

    def of_jaxpr(closed: Any, *, lifted: bool) -> str:
        if (id(closed), lifted) not in digests:
            digests[id(closed), lifted] = text_digest(parts_of(closed, lifted))
        return digests[id(closed), lifted]

    def parts_of(closed: Any, lifted: bool) -> Iterator[Any]:
        jaxpr = getattr(closed, "jaxpr", closed)
        numbers: dict[Any, int] = {}

        def of_atom(atom: Any) -> Any:
            if isinstance(atom, Literal):
                return noted(array_digest(atom.val)), _type_of(atom)
            if atom in numbers:
                return numbers[atom]
            numbers[atom] = len(numbers)
            return _type_of(atom)

        constants = getattr(closed, "consts", ())
        yield [None if lifted and _is_liftable(value) else of_value(value) for value in constants]
        yield list(map(of_atom, [*jaxpr.constvars, *jaxpr.invars]))
        for equation in jaxpr.eqns:
            name, params = equation.primitive.name, equation.params
            if "callback" in name or name == "debug_print":
                raise _Opaque
            if name in _DERIVATIVE_RULES:  # Nothing differentiates a finished program.
                described = of_value(params["call_jaxpr"])
            elif lifted and (body := _inlined(equation)) is not None:
                described = of_jaxpr(body, lifted=True)
            else:
                described = of_value({key: params[key] for key in params if key != "name"})
            yield noted(name), objects.setdefault(equation.primitive, len(objects)), described
            yield of_value(equation.ctx)
            yield list(map(of_atom, [*equation.invars, *equation.outvars]))
        yield list(map(of_atom, jaxpr.outvars))

    try:
        digest = of_jaxpr(closed, lifted=True)
    except _Opaque:
        return None
    return Fingerprint(digest, text_digest(sorted(ingredients)), tuple(objects))


def text_digest(parts: Iterable[Any]) -> str:
    """A hash of plain values, in order."""
    return hashlib.sha256(repr(list(parts)).encode()).hexdigest()


def _type_of(atom: Any) -> tuple[str, tuple[int, ...]]:
    return str(getattr(atom.aval, "dtype", None)), getattr(atom.aval, "shape", ())
