"""Arrays that may be larger than memory: mapped from files, and read a run of rows at a time."""

import mmap
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from matchstage.arrays import Ints, read_only
from matchstage.machine import available_memory

BYTES_A_RUN = 2**28
RESIDENT_BYTES = 2**31
"""A pass over a mapped array hands its pages back to the system each time it has read this much."""


def runs(array: np.ndarray, rows: int | None = None) -> Iterator[slice]:
    row_bytes = max(array[:1].nbytes, 1)
    step, held = rows or max(BYTES_A_RUN // row_bytes, 1), 0
    for first in range(0, len(array), step):
        yield slice(first, min(first + step, len(array)))
        held += step * row_bytes
        if held > RESIDENT_BYTES or (first + step >= len(array) and array.nbytes > RESIDENT_BYTES):
            release(array)
            held = 0


def release(array: Any) -> None:
    """Hand a mapped array's pages back to the system's cache."""
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    # A writable map may be copy-on-write, and would lose its changes.
    if isinstance(array, mmap.mmap) and memoryview(array).readonly and hasattr(array, "madvise"):
        array.madvise(mmap.MADV_DONTNEED)


def take(array: np.ndarray, rows: Ints) -> np.ndarray:
    """array[rows] for ascending rows, in one pass."""
    taken = np.empty((len(rows), *array.shape[1:]), array.dtype)
    for run in runs(array):
        first, end = np.searchsorted(rows, [run.start, run.stop])
        array.take(rows[first:end], 0, taken[first:end], mode="clip")
    return taken


def frozen(array: np.ndarray) -> np.ndarray:
    """As float32 rows that the caller cannot change later.

    A read-only array is taken at its word. A copy too large for memory goes to a temporary file.
    """
    flags = array.flags
    if array.dtype == np.float32 and flags.c_contiguous and flags.aligned and not flags.writeable:
        return np.asarray(array)
    if 4 * array.size < available_memory() / 4:
        return read_only(np.array(array, np.float32, order="C"))
    with tempfile.TemporaryFile() as file:
        for run in runs(array):
            file.write(np.ascontiguousarray(array[run], np.float32).data)
        file.flush()
        return np.asarray(np.memmap(file, np.float32, "r", shape=array.shape))
