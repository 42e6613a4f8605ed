"""Turning an exception into one message for the terminal."""

import pathlib
import sysconfig
import traceback

import sbival
from sbival.core.formatting import printable

_PACKAGE = str(pathlib.Path(sbival.__file__).parent)
_LIBRARIES = (_PACKAGE, "<", *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
_EXPLAINED = (ValueError, TypeError, RuntimeError, ImportError, MemoryError, OSError)


def explain(error: BaseException) -> str:
    """Return the error's message, with the last line of the user's code in its traceback."""
    frames = traceback.extract_tb(error.__traceback__)
    user_frames = [
        f for f in frames if f.filename.endswith(".py") and not f.filename.startswith(_LIBRARIES)
    ]
    message = str(error)
    if isinstance(error, SystemExit):
        message = (
            'the file called sys.exit. Put its script part under `if __name__ == "__main__":`.'
        )
    elif not message or not isinstance(error, _EXPLAINED):
        message = f"{type(error).__name__}: {message}"
    # JAX adds a note about its filtered traceback, which is not shown here.
    notes = [note for note in getattr(error, "__notes__", ()) if "JAX_TRACEBACK" not in note]
    if user_frames:
        last = user_frames[-1]
        notes.append(f"It came through {last.filename}, line {last.lineno}: {last.line}")
    # The message of a failed fit quotes a Python traceback, of which only the last line is kept.
    lines = "\n".join([message, *notes]).splitlines()
    return "\n".join(printable(line) for line in lines if not line.startswith(("Traceback", "  ")))
