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
    """A view like a memory-mapped one, so that Numba compiles one kernel for both."""
    view = array.view()
    view.flags.writeable = False
    return view


def runs(loads: Ints | Floats, most: float) -> list[Ints]:
    """The numbers of `loads` in runs that each add up to about `most`."""
    cuts = np.flatnonzero(np.diff(np.cumsum(loads, dtype=float) // most)) + 1
    return np.split(np.arange(len(loads)), cuts)


def digest(*arrays: np.ndarray | None) -> str:
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(b"" if array is None else np.ascontiguousarray(array).data)
    return hashed.hexdigest()


def plain(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Contiguous and writable, copied only if it is not, so that one compiled kernel takes it."""
    return (
        array if array.flags.carray and array.dtype is dtype else np.array(array, dtype, order="C")
    )
