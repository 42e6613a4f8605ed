"""The command line: parse, call, print."""

import gc
import sys
import traceback
from argparse import Namespace
from collections.abc import Sequence

from sbival.cli.errors import explain
from sbival.cli.options import parse
from sbival.cli.streams import ignoring_closed_pipes

_BAD_INPUT = 2
_INTERRUPTED = 130
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. A crash gives 2, which is no verdict's status."""
    with ignoring_closed_pipes():
        return _status_of(parse(arguments))


def process() -> int:
    """Run `main` as the whole of a process, which allows changing the garbage collector."""
    # Imports and tracing make many objects and little garbage, so collecting often wastes time.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    status = main()
    gc.freeze()  # Otherwise Python would search all those objects for garbage as it exits.
    return status


def _status_of(options: Namespace) -> int:
    try:
        from sbival.cli import commands  # Loads JAX, which --help should not wait for.

        return commands.execute(options)
    except KeyboardInterrupt:
        resumes = " The same command resumes." if getattr(options, "checkpoint", None) else ""
        print(f"sbival: stopped.{resumes}", file=sys.stderr)
        return _INTERRUPTED
    except (Exception, SystemExit) as error:  # A user's file may call sys.exit.
        if options.traceback:
            traceback.print_exc()
        print(f"sbival: error: {explain(error)}", file=sys.stderr)
        return _BAD_INPUT
