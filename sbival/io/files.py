"""Opening users' files: their kinds, the size limit, and errors that name the file."""

import contextlib
import pathlib
from collections.abc import Iterator

from sbival.core.environment import memory

LARGEST_TEXT = 4 * 10**9
LARGEST_ARRAYS = 64 * 10**9
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
PARQUET_SUFFIXES = (".parquet", ".pq")


class BadFile(ValueError):
    """A file that cannot be used, with the cause."""

    def __init__(self, path: pathlib.Path, cause: str) -> None:
        super().__init__(f"{path}: {cause}")
        self.cause = cause


def require_size(path: pathlib.Path, size: int, limit: int = LARGEST_ARRAYS) -> None:
    """Raise if `size` bytes are over the limit. Call it before reading them."""
    if size > limit:
        remedy = "Store it as npy, or thin it." if limit < LARGEST_ARRAYS else "Thin it."
        raise BadFile(
            path, f"it holds {size / 1e9:,.1f} GB, and the limit is {limit / 1e9:g} GB. {remedy}"
        )


def require_memory(path: pathlib.Path, size: int) -> None:
    """Raise if `size` bytes would not fit in memory. A small file may unpack to that many."""
    require_size(path, size)
    if size > (total := memory().total):
        raise BadFile(
            path,
            f"it holds {size / 1e9:,.1f} GB, and this computer has {total / 1e9:,.1f} GB of "
            "memory. Thin it, or store it as npy, which is not read whole.",
        )


@contextlib.contextmanager
def reading(path: pathlib.Path, kind: str, limit: int = LARGEST_ARRAYS) -> Iterator[None]:
    """Check that the file exists and is within the limit; turn libraries' errors into `BadFile`."""
    if not path.is_file():
        raise BadFile(path, "this is a folder." if path.is_dir() else "there is no such file.")
    if not (size := path.stat().st_size):
        raise BadFile(path, "the file is empty.")
    require_size(path, size, limit)
    try:
        yield
    except (BadFile, ImportError, MemoryError):
        raise
    except UnicodeDecodeError as error:
        raise BadFile(path, "it is not UTF-8 text. Save it with the encoding UTF-8.") from error
    except Exception as error:  # Each library has errors of its own.
        raise BadFile(path, f"it cannot be read as {kind}: {str(error).strip()}") from error
