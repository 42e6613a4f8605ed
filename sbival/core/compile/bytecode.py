"""What a Python function does, without its comments, docstrings, line numbers or file name.

It is read from the bytecode, since the source may be missing, or newer than what was imported.
"""

import bisect
import dis
import functools
import itertools
import types
from collections.abc import Iterator
from typing import Any

_PADDING = ("NOP", "EXTENDED_ARG", "NOT_TAKEN")  # Instructions that do nothing of their own.
_LABELS_OF_A_CLASS = ("__doc__", "__firstlineno__", "__qualname__")  # These change no behaviour.


def _own_instructions(code: types.CodeType) -> list[dis.Instruction]:
    """The code's instructions, without padding and without the loading of a class's labels."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in _PADDING]
    return [
        step
        for step, following in itertools.pairwise([*steps, steps[-1]])
        if following.opname != "STORE_NAME" or following.argval not in _LABELS_OF_A_CLASS
    ]


@functools.lru_cache(maxsize=1024)
def instructions(code: types.CodeType) -> tuple[dis.Instruction, ...]:
    """The instructions of this code, and of the functions that are defined in it."""
    inner = (instructions(const) for const in code.co_consts if isinstance(const, types.CodeType))
    return tuple(itertools.chain(_own_instructions(code), *inner))


def names_in(code: types.CodeType) -> set[str]:
    """The globals, attributes and modules that the code mentions."""
    inner = (names_in(const) for const in code.co_consts if isinstance(const, types.CodeType))
    return set(code.co_names).union(*inner)


def constants_in(code: types.CodeType) -> list[Any]:
    """The literal values that the code loads."""
    loads = ("LOAD_CONST", "RETURN_CONST", "LOAD_SMALL_INT")
    return [step.argval for step in instructions(code) if step.opname in loads]


def imports_in(code: types.CodeType) -> Iterator[tuple[str, tuple[str, ...], int]]:
    """Each import statement's module, the names taken from it, and its number of leading dots."""
    steps = instructions(code)
    for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            yield step.argval, names.argval or (), level.argval


def outline(code: types.CodeType) -> list[str]:
    """The code's names and numbers, which unlike `operations` are the same in every Python."""
    numbers = {repr(value) for value in constants_in(code) if type(value) in (int, float)}
    return sorted(numbers | {name for name in names_in(code) if not name.startswith("__")})


def operations(code: types.CodeType) -> list[Any]:
    """Everything that decides what the code does in this version of Python, as plain values."""
    steps = _own_instructions(code)
    place = functools.partial(bisect.bisect_left, [step.offset for step in steps])

    def argument(step: dis.Instruction) -> Any:
        if step.opcode in dis.hasconst:
            return _constant(code.co_consts[step.arg or 0])
        if step.opcode in dis.hasjrel:
            return place(step.argval)
        # A local variable is known by its number, so it may be renamed.
        return step.argrepr if step.opcode in (*dis.hasname, *dis.hasfree) else step.arg

    handlers: Any = getattr(dis.Bytecode(code), "exception_entries", ())
    return [
        code.co_varnames[: code.co_argcount + code.co_kwonlyargcount],
        [(step.opname, argument(step)) for step in steps],
        [[place(offset) for offset in (h.start, h.end, h.target)] for h in handlers],
    ]


def _constant(value: Any) -> Any:
    if isinstance(value, types.CodeType):
        return operations(value)
    # A set is sorted, since strings in it come in another order in each process.
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)
