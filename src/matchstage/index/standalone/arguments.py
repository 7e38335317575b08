"""Checks the caller's arrays, and converts them to the types that indexes take."""

from typing import Any

import numpy as np

from matchstage.arrays import FLOAT32, Floats, Ints
from matchstage.errors import InputError
from matchstage.index.base import Queries
from matchstage.index.filters import Allowed, Filter
from matchstage.kernels import kernel
from matchstage.ragged import Ragged
from matchstage.storage import large

LARGEST = 1e10
"""The largest number allowed. The product of three of them still fits float32."""
MOST_ITEMS = 2 * 10**9


def as_items(vectors: Any, bias: Any) -> tuple[Floats, Floats]:
    vectors = _numbers(vectors, "vectors")
    if vectors.ndim != 2 or not vectors.size or len(vectors) > MOST_ITEMS:
        raise InputError(
            f"vectors must have the shape (items, n), with 1 to {MOST_ITEMS:,} items, "
            f"not {vectors.shape}."
        )
    bias = np.zeros(len(vectors), np.float32) if bias is None else _numbers(bias, "bias")
    if bias.shape != (len(vectors),):
        raise InputError(f"bias must have the shape ({len(vectors)},), not {bias.shape}.")
    with np.errstate(over="ignore"):
        vectors, bias = large.frozen(vectors), large.frozen(bias)
    for name, array in (("vectors", vectors), ("bias", bias)):
        for run in large.runs(array):
            if _any_out_of_range(array[run]):
                raise _out_of_range(array[run], name, run.start)
    return vectors, bias


def as_queries(queries: Any, linear: Any, n: int) -> Queries:
    queries = _floats(queries, "queries")
    shape = queries.shape
    if shape[1:] == (n, n):
        if linear is None:
            return Queries(np.zeros((len(queries), n), np.float32), queries)
        linear = _floats(linear, "linear")
        if linear.shape != shape[:2]:
            raise InputError(f"linear must have the shape {len(queries), n}, not {linear.shape}.")
        return Queries(linear, queries)
    if shape[1:] != (n,):
        raise InputError(
            f"queries must have the shape (batch, {n}) or (batch, {n}, {n}), not {queries.shape}. "
            "For a single query, pass query[None]."
        )
    if linear is not None:
        raise InputError(f"linear goes with matrices, (batch, {n}, {n}), and queries are vectors.")
    return Queries(queries)


def as_filter(exclude: Any, only: Any, items: int, batch: int) -> Filter:
    only, barred = None if only is None else _rows(only, "only", items), None
    if _is_nested(exclude):
        if len(exclude) != batch:
            raise InputError(
                f"exclude has {len(exclude)} lists for {batch} queries. Give one list of rows, "
                "or one for each query."
            )
        barred, exclude = Ragged.of([_rows(one, "exclude", items) for one in exclude]), None
    exclude = None if exclude is None else _rows(exclude, "exclude", items)
    return Filter(Allowed.of(items, only, exclude), barred)


def _is_nested(rows: Any) -> bool:
    if isinstance(rows, list | tuple):
        return len(rows) > 0 and hasattr(rows[0], "__len__") and getattr(rows[0], "ndim", 1) > 0
    return getattr(rows, "ndim", 1) > 1


def _rows(given: Any, name: str, items: int) -> Ints:
    rows = _numbers(list(given) if isinstance(given, set | frozenset) else given, name)
    if rows.dtype == bool and rows.shape == (items,):
        return np.flatnonzero(rows)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise InputError(
            f"{name} takes a list of row numbers or a mask of {items:,} booleans, "
            f"not {rows.dtype} of the shape {rows.shape}."
        )
    if rows.size and (rows.min() < 0 or rows.max() >= items):
        outside = rows[(rows < 0) | (rows >= items)][0]
        raise InputError(f"{name} names the row {outside}, and rows run from 0 to {items - 1}.")
    return rows


def _numbers(given: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} is not an array of numbers: {error}") from None
    if array.dtype.kind not in "fiub":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}.")
    return array


def _floats(given: Any, name: str) -> Floats:
    # A search takes microseconds, so an array of the right type must not be copied.
    if not (type(given) is np.ndarray and given.dtype is FLOAT32 and given.flags.carray):
        with np.errstate(over="ignore"):
            given = np.array(_numbers(given, name), np.float32, order="C")
    if _any_out_of_range(given):
        raise _out_of_range(given, name, 0)
    return given  # type: ignore[no-any-return]


def _out_of_range(array: Floats, name: str, first: int) -> InputError:
    row = first + np.argwhere(~(np.abs(np.atleast_1d(array)) <= LARGEST))[0, 0]
    return InputError(
        f"Row {row} of {name} is not finite, or holds a number beyond ±{LARGEST:.0e}."
    )


@kernel
def _any_out_of_range(array: Floats) -> bool:
    values, found = array.ravel(), False
    for at in range(len(values)):
        found |= not abs(values[at]) <= np.float32(LARGEST)
    return found
