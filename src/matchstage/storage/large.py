"""Handles arrays that may be larger than memory: mapped from files, and read in chunks of rows."""

import mmap
import os
import tempfile
import weakref
from collections.abc import Iterator
from typing import IO, Any, Self

import numpy as np

from matchstage.arrays import Ints, read_only
from matchstage.errors import InputError
from matchstage.machine import available_memory

BYTES_A_RUN = 2**28
RESIDENT_BYTES = 2**31
"""A pass over a mapped array hands its pages back to the system each time it has read this much."""


class OpenFile:
    """A file that is kept open for reading, which can tell if it was written since."""

    def __init__(self, file: IO[bytes]) -> None:
        # The descriptor follows this file, even after a rename has given its name to another.
        self._name, self._descriptor = file.name, os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self._opened = self._version()
        self.size = self._opened[0]

    def _version(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns

    def read_into(self, buffer: memoryview, offset: int) -> int:
        """Returns the count of bytes read. It does not seek, so threads and forks may share it."""
        done = 0
        while count := os.preadv(self._descriptor, [buffer[done:]], offset + done):
            done += count
        return done

    def check(self) -> None:
        if self._version() != self._opened:
            raise InputError(
                f"{self._name} was overwritten while it was open. Load it again. "
                "To replace a large file that is in use, rename a new one over it (mv, not cp)."
            )


class MappedFile(mmap.mmap):
    """A read-only memory map of a whole file."""

    def __new__(cls, file: IO[bytes]) -> Self:
        return super().__new__(cls, file.fileno(), 0, access=mmap.ACCESS_READ)

    def __init__(self, file: IO[bytes]) -> None:
        self.file = OpenFile(file)


def check_unchanged(array: np.ndarray) -> None:
    """Raises InputError if `array` is mapped from an archive that has been overwritten."""
    if isinstance(buffer := _buffer_of(array), MappedFile):
        buffer.file.check()


def _buffer_of(array: Any) -> Any:
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return array


def fits_in_memory(size: int) -> bool:
    """Returns whether a copy of `size` bytes would leave plenty of memory free."""
    return size < available_memory() / 4


def runs(array: np.ndarray, rows: int | None = None) -> Iterator[slice]:
    """Yields slices of `rows` rows each, or by default of about BYTES_A_RUN bytes."""
    row_bytes = max(array[:1].nbytes, 1)
    step, held = rows or max(BYTES_A_RUN // row_bytes, 1), 0
    for first in range(0, len(array), step):
        yield slice(first, min(first + step, len(array)))
        held += step * row_bytes
        if held > RESIDENT_BYTES or (first + step >= len(array) and array.nbytes > RESIDENT_BYTES):
            release(array)
            held = 0


def release(array: Any) -> None:
    """Hands a mapped array's pages back to the system's cache."""
    array = _buffer_of(array)
    # A writable map may be copy-on-write, and would lose its changes.
    if isinstance(array, mmap.mmap) and memoryview(array).readonly and hasattr(array, "madvise"):
        array.madvise(mmap.MADV_DONTNEED)


def take(array: np.ndarray, rows: Ints) -> np.ndarray:
    """Returns array[rows] for ascending rows, in one pass."""
    taken = np.empty((len(rows), *array.shape[1:]), array.dtype)
    for run in runs(array):
        first, end = np.searchsorted(rows, [run.start, run.stop])
        array.take(rows[first:end], 0, taken[first:end], mode="clip")
    return taken


def frozen(array: np.ndarray) -> np.ndarray:
    """Returns the array as float32 rows that the caller cannot change later.

    A read-only array is not copied. A copy too large for memory goes to a temporary file.
    """
    flags = array.flags
    if array.dtype == np.float32 and flags.c_contiguous and flags.aligned and not flags.writeable:
        return np.asarray(array)
    if fits_in_memory(4 * array.size):
        return read_only(np.array(array, np.float32, order="C"))
    with tempfile.TemporaryFile() as file:
        for run in runs(array):
            file.write(np.ascontiguousarray(array[run], np.float32).data)
        file.flush()
        return np.asarray(np.memmap(file, np.float32, "r", shape=array.shape))
