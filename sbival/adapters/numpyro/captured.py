"""Finding the arrays that a callable has captured, and copying it with one of them replaced.

A model may hold its data without taking them as an argument, as `lambda: regression(x, y)` does.
The search follows partials, handlers, defaults, closures, globals, containers and attributes.
Unlike `core.compile.closures`, it lists every reference to an array, with the steps to rebuild it.
"""

import collections
import copy
import functools
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from numpyro import handlers
from numpyro.primitives import Messenger

from sbival.core.compile.bytecode import names_in

_LIBRARIES = {"jax", "jaxlib", "numpy", "numpyro", "pandas", "scipy", *sys.stdlib_module_names}
_MOST_NODES = 10_000
"""The search stops here, since a model may reach a large part of the user's program."""
_ARGUMENTS = ("argument", "keyword", "default", "keyword default")

Step = tuple[str, Any]
"""How an object holds another, such as "cell" or "item", and under which name or index."""


class CapturedArray(NamedTuple):
    """An array, and the steps that lead to it from the callable."""

    path: tuple[Step, ...]
    value: Any

    @property
    def name(self) -> str:
        """The name as the user would write it, such as `config.y`."""
        starts = [i for i, (how, _) in enumerate(self.path) if how not in ("item", "attribute")]
        steps = self.path[starts[-1] if starts else min(1, len(self.path) - 1) :]
        keys = (f"args[{key}]" if how == "argument" else key for how, key in steps)
        return ".".join(str(key) for key in keys)

    @property
    def is_argument(self) -> bool:
        """Whether the array is a partial's argument or a default argument, or an item of one."""
        return next((how for how, _ in self.path[::-1] if how != "item"), None) in _ARGUMENTS

    @property
    def is_conditioned(self) -> bool:
        return any(how == "condition" for how, _ in self.path)


def is_array(node: Any) -> bool:
    """True also for pandas, a float or a list of numbers. An int is more likely a size."""
    if isinstance(node, list):
        return bool(node) and all(isinstance(item, int | float) for item in node)
    return isinstance(node, float) or hasattr(type(node), "__array__")


def _is_user_module(module: str | None) -> bool:
    return (module or "").partition(".")[0] not in _LIBRARIES


def _has_searched_attributes(node: Any) -> bool:
    is_holder = isinstance(node, Messenger | types.SimpleNamespace)
    return is_holder or (_is_user_module(type(node).__module__) and not isinstance(node, type))


def _defaults(function: types.FunctionType) -> dict[str, Any]:
    code, values = function.__code__, function.__defaults__ or ()
    names = code.co_varnames[code.co_argcount - len(values) : code.co_argcount]
    return dict(zip(names, values, strict=False))


def _function_parts(function: types.FunctionType) -> Iterator[tuple[Step, Any]]:
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if cell != types.CellType():  # A variable that is not yet assigned has an empty cell.
            yield ("cell", name), cell.cell_contents
    if _is_user_module(function.__globals__.get("__name__")):
        yield from ((("default", name), part) for name, part in _defaults(function).items())
        for name, part in (function.__kwdefaults__ or {}).items():
            yield ("keyword default", name), part
        for name in sorted(names_in(code)):
            if name in function.__globals__:
                yield ("global", name), function.__globals__[name]


def _parts(node: Any) -> Iterator[tuple[Step, Any]]:
    """Yield each object that `node` holds directly, with the step that leads to it."""
    if isinstance(node, functools.partial):
        yield ("function", "func"), node.func
        yield from ((("argument", index), part) for index, part in enumerate(node.args))
        yield from ((("keyword", name), part) for name, part in node.keywords.items())
    elif isinstance(node, types.MethodType):
        yield from ((("method", "function"), node.__func__), (("method", "self"), node.__self__))
    elif isinstance(node, types.FunctionType):
        yield from _function_parts(node)
    elif isinstance(node, dict | list | tuple):
        items = node.items() if isinstance(node, dict) else enumerate(node)
        yield from ((("item", key), part) for key, part in items)
    elif _has_searched_attributes(node):
        for name, part in getattr(node, "__dict__", {}).items():
            observes = isinstance(node, handlers.condition) and name == "data"
            yield ("condition" if observes else "attribute", name), part


def arrays_in(root: Any) -> list[CapturedArray]:
    """Return the arrays that `root` holds, the least deeply nested first."""
    arrays: list[CapturedArray] = []
    waiting: collections.deque[tuple] = collections.deque([((), root, ())])
    for _ in range(_MOST_NODES):
        if not waiting:
            break
        path, node, ancestors = waiting.popleft()
        if path and is_array(node):
            arrays.append(CapturedArray(path, node))
        elif id(node) not in ancestors:
            for step, part in _parts(node):
                if len(waiting) < _MOST_NODES and not isinstance(part, str | int | None):
                    waiting.append(((*path, step), part, (*ancestors, id(node))))
    return arrays


def _function_with(old: types.FunctionType, step: Step, part: Any) -> types.FunctionType:
    def changed(how: str, parts: dict[str, Any], value: Any = part) -> dict[str, Any]:
        return parts | {step[1]: value} if step[0] == how else parts

    cells = dict(zip(old.__code__.co_freevars, old.__closure__ or (), strict=True))
    new = types.FunctionType(
        old.__code__,
        changed("global", old.__globals__),
        old.__name__,
        tuple(changed("default", _defaults(old)).values()),
        tuple(changed("cell", cells, types.CellType(part)).values()),
    )
    new.__kwdefaults__ = changed("keyword default", old.__kwdefaults__ or {})
    vars(new).update(vars(old))
    return new


def _with_part(node: Any, step: Step, part: Any) -> Any:
    """Return a copy of `node` that holds `part` at this step."""
    if isinstance(node, types.FunctionType):
        return _function_with(node, step, part)
    parts, (how, key) = dict(_parts(node)) | {step: part}, step
    if isinstance(node, functools.partial):
        args = [value for (kind, _), value in parts.items() if kind == "argument"]
        keywords = {name: value for (kind, name), value in parts.items() if kind == "keyword"}
        new = functools.partial(lambda: None)
        # The constructor would flatten nested partials, which would invalidate the other paths.
        new.__setstate__((parts["function", "func"], tuple(args), keywords, None))  # type: ignore[attr-defined]
        return new
    if isinstance(node, types.MethodType):
        return types.MethodType(*parts.values())
    if isinstance(node, tuple):
        return getattr(node, "_make", tuple)(parts.values())
    copied = copy.copy(node)
    (copied if how == "item" else vars(copied))[key] = part
    return copied


def replaced(root: Any, path: tuple[Step, ...], value: Any) -> Any:
    """Return a copy of `root` that holds `value` at the end of `path`."""
    if not path:
        return value
    return _with_part(root, path[0], replaced(dict(_parts(root))[path[0]], path[1:], value))
