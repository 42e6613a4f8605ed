"""Opening users' files: the limits on their size, and errors that name the file."""

import contextlib
import math
import pathlib
import zipfile
from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np

from sbival.core.environment import memory

# The limits in bytes. That for text is lower, since text is parsed slowly and in memory.
LARGEST_TEXT = 4 * 10**9
LARGEST_ARRAYS = 64 * 10**9
# The deflate format cannot pack more than 1,032 bytes into one.
_MOST_UNPACKED_PER_BYTE = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}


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
    except Exception as error:  # The libraries share no narrower class of errors.
        raise BadFile(path, f"it cannot be read as {kind}: {str(error).strip()}") from error


@contextlib.contextmanager
def open_text(path: pathlib.Path, kind: str) -> Iterator[IO[str]]:
    """Open a file of UTF-8 text, with the checks and errors of `reading`."""
    with reading(path, kind, LARGEST_TEXT), path.open(encoding="utf-8-sig") as text:
        yield text


def require_whole(
    path: pathlib.Path, file: IO[bytes], size: int, what: str, limit: int = LARGEST_ARRAYS
) -> None:
    """Raise if an npy header claims more than the file's `size`, before NumPy allocates it."""
    if file.read(len(np.lib.format.MAGIC_PREFIX)) != np.lib.format.MAGIC_PREFIX:
        return
    file.seek(0)
    if np.lib.format.read_magic(file) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    claimed = abs(math.prod(shape)) * dtype.itemsize
    held = max(0, size - file.tell())
    if claimed > held and not dtype.hasobject:  # NumPy refuses a pickle, whatever its length.
        over = f", where the limit is {limit / 1e9:g} GB" if claimed > limit else ""
        raise BadFile(
            path,
            f"the header of {what} claims shape {shape}, or {claimed:,} bytes{over}, but at most "
            f"{held:,} follow. The file is damaged or cut short: save it again.",
        )


def require_whole_members(
    path: pathlib.Path,
    archive: zipfile.ZipFile,
    entries: Iterable[zipfile.ZipInfo],
    limit: int = LARGEST_ARRAYS,
) -> None:
    """Apply `require_whole` to members of a zip, whose listed sizes may be false as well."""
    entries, length = list(entries), path.stat().st_size
    require_size(path, sum(entry.file_size for entry in entries), limit)
    for entry in entries:
        size = entry.file_size
        if ratio := _MOST_UNPACKED_PER_BYTE.get(entry.compress_type):
            size = min(size, ratio * min(entry.compress_size, length))
        with archive.open(entry) as member:
            require_whole(path, member, size, repr(entry.filename), limit)
