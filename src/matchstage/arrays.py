"""The array types that pass between modules, and small operations on any array."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Mask = NDArray[np.bool_]

FLOAT32, INT32, INT64 = np.dtype(np.float32), np.dtype(np.int32), np.dtype(np.int64)


def read_only(array: np.ndarray) -> np.ndarray:
    """Returns a read-only view, so that Numba uses the same kernel as for a memory-mapped array."""
    view = array.view()
    view.flags.writeable = False
    return view


def runs(loads: Ints | Floats, most: float) -> list[Ints]:
    """Splits the positions of `loads` into consecutive groups whose loads sum to about `most`."""
    cuts = np.flatnonzero(np.diff(np.cumsum(loads, dtype=float) // most)) + 1
    return np.split(np.arange(len(loads)), cuts)


def mean_of_positive(counts: Ints | Floats) -> float:
    """Returns the mean of the counts above zero, which items with no events cannot move."""
    return float(counts[counts > 0].mean()) if counts.any() else 1.0


def digest(*arrays: np.ndarray | None) -> str:
    """Returns the SHA-256 of the arrays' bytes, in hexadecimal. None adds nothing."""
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(b"" if array is None else np.ascontiguousarray(array).data)
    return hashed.hexdigest()


def plain(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Returns the array as contiguous, writable and of `dtype`, copying it only if needed.

    Numba compiles a kernel once for each layout, so callers pass it this one only.
    """
    return (
        array if array.flags.carray and array.dtype is dtype else np.array(array, dtype, order="C")
    )
