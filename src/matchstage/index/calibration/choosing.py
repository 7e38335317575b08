"""Builds and calibrates the index that the user named, or chooses one for auto."""

import logging
from collections.abc import Callable
from numbers import Real

from matchstage.errors import InputError
from matchstage.index.base import Queries
from matchstage.index.calibration.effort import calibrate
from matchstage.index.exact import ExactIndex
from matchstage.index.filters import Filter
from matchstage.index.registry import INDEXES

RECALL = 0.95
SAMPLE = 500
"""The number of queries to calibrate on. Each costs an exact search."""
EXACT_ITEMS = 100_000
EXACT_NUMBERS = 2**24
"""Up to either of these, exact search takes about a millisecond."""
WORTHWHILE_WORK = 0.25
"""auto keeps the clustered index only if it does at most this share of exact search's work."""

notes = logging.getLogger(__name__)


def check_request(kind: str, recall: float, form: str | None = None) -> None:
    """Raises InputError for an unknown index, a bad recall, or an index that cannot take `form`.

    `form` is that of the queries, "vector", "matrix" or "trigger", or None if it is not known yet.
    """
    if not isinstance(kind, str) or kind not in ("auto", *INDEXES):
        raise InputError(f"There is no index {kind!r}. Choose auto, {', '.join(INDEXES)}.")
    if isinstance(recall, bool) or not isinstance(recall, Real) or not 0 < recall <= 1:
        raise InputError(f"recall must be above 0 and at most 1, such as 0.95, not {recall!r}.")
    if kind not in ("auto", "exact") and form is not None and form not in INDEXES[kind].query_forms:
        others = ", ".join(name for name, index in INDEXES.items() if form in index.query_forms)
        raise InputError(
            f"The {kind} index does not take {form} queries. Choose auto, {others or 'or exact'}."
        )


def choose(
    exact: ExactIndex,
    kind: str,
    form: str,
    sample: Callable[[], tuple[Queries, Filter]],
    k: int,
    recall: float,
    note: Callable[[str], None] = notes.info,
) -> ExactIndex:
    """Returns an index of `kind` over the items of `exact`, which finds `recall` of the top k.

    `sample` gives the calibration queries and their filter, and is called only if they are needed.
    `note` is given one sentence about the result. Raises InputError as `check_request` does, or if
    a named index cannot reach the recall.
    """
    check_request(kind, recall, form)
    items, n = exact.vectors.shape
    numbers = items * (n * (n + 3) // 2 if form == "matrix" else n)
    if kind == "exact" or (kind == "auto" and (items <= EXACT_ITEMS or numbers <= EXACT_NUMBERS)):
        note(f"Index: exact search of {items:,} items, recall 1.")
        return exact
    (queries, where), k = sample(), min(k, items)
    built = INDEXES["clustered" if kind == "auto" else kind].uncalibrated(
        exact.vectors, exact.bias, queries
    )
    index, work = calibrate(built, queries, where, k, recall)
    measured = f"recall {index.recall:.3f} of the exact top {k:,} on sample queries"
    reached = index.recall is not None and index.recall >= recall
    # A sample can show that few items are missed, but never that none is.
    if kind == "auto" and (not reached or work > WORTHWHILE_WORK or recall == 1):
        note(
            f"Index: exact search of {items:,} items, recall 1. The clustered index reached "
            f"{measured}, for {work:.1%} of the work."
        )
        return exact
    if not reached:
        raise InputError(
            f"The {kind} index reached only {measured}, short of {recall}. "
            "Ask for a lower recall, or choose the index auto."
        )
    note(f"Index: {index.kind} over {items:,} items, with {measured}.")
    return index
