"""Handing the finished fits to the user with the error, or the Ctrl-C, that ends a run."""

import contextlib
from collections.abc import Callable, Iterator

from sbival.core.types import Interrupted, Run

_NOTE = (
    "No finished fit is lost. In Python, this error's .run holds them for sbival.check (at a "
    "prompt, sys.last_value.run). With a checkpoint, the same call resumes."
)


def fits_of(error: BaseException) -> Run | None:
    """The run that this error carries, if it does."""
    run = getattr(error, "run", None)
    return run if isinstance(run, Run) else None


@contextlib.contextmanager
def carrying_fits(finished: Callable[[], Run | None]) -> Iterator[None]:
    """Give an error the attribute `run`, and turn Ctrl-C into `Interrupted`."""
    try:
        yield
    except KeyboardInterrupt:
        raise Interrupted(finished()) from None
    except Exception as error:
        # If the fits cannot make a run, that is often the very error, which must not be hidden.
        with contextlib.suppress(Exception):
            if (run := finished()) is not None:
                if fits_of(error) is None and run.draws is not None:
                    error.add_note(_NOTE)
                vars(error)["run"] = run
        raise
