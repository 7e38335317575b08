"""The public interface of an index over your own embeddings."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from matchstage.errors import InputError, whole_number
from matchstage.index.base import Queries, Top
from matchstage.index.batches import in_batches
from matchstage.index.calibration.choosing import RECALL, SAMPLE, check_request, choose
from matchstage.index.exact import ExactIndex
from matchstage.index.filters import EVERYTHING, Filter
from matchstage.index.registry import INDEXES
from matchstage.index.standalone.arguments import as_filter, as_items, as_queries
from matchstage.storage import archive, large, parts

WIDEST_MATRIX = 64
"""Above this many dimensions, an index built without queries expects vector queries."""
notes = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, repr=False)
class ItemIndex:
    """Finds the items with the highest scores for a batch of queries.

    Make one with `ms.index.build` or `ms.index.load`. Items are known by their row in the vectors.
    `len(index)` is their number.
    """

    inner: ExactIndex

    @property
    def kind(self) -> str:
        """The kind of index, such as "exact" or "clustered". For "auto", the one chosen."""
        return self.inner.kind

    @property
    def recall(self) -> float:
        """The share of the exact top k that it found for the sample queries. 1 if exact."""
        return getattr(self.inner, "recall", 1.0)

    def __len__(self) -> int:
        return len(self.inner)

    def __repr__(self) -> str:
        return f"<{self.kind} index of {len(self):,} items, recall {self.recall:.3f}>"

    def search(
        self,
        queries: Any,
        k: int = 100,
        *,
        linear: Any = None,
        exclude: Any = None,
        only: Any = None,
    ) -> Top:
        """Returns the top k items for each query.

        An item with the vector y and the bias b scores q·y + b for a vector query q, and
        yᵀAy + linear·y + b for a matrix query A. An approximate index may miss an item, but the
        scores are always exact.

        Args:
            queries: Vectors of the shape (batch, n), or matrices of the shape (batch, n, n).
            k: The length of each list.
            linear: The linear term of matrix queries, (batch, n). None is zero.
            exclude: Items to leave out, as row numbers or a boolean mask. It may also be one such
                list for each query.
            only: The items that may be returned, as row numbers or a boolean mask.

        Returns:
            The named tuple (rows, scores). Both are (batch, k), best first, or have fewer columns
            if fewer than k items are allowed. If a query's own `exclude` list leaves too few, its
            list ends in row -1 with the score -inf.

        Raises:
            InputError: A shape or a row number is wrong, a number is not finite or is beyond
                ±1e10, or this kind of index does not take this form of query.
        """
        inner, k = self.inner, whole_number(k, "k")
        large.check_unchanged(inner.vectors)
        items, n = inner.vectors.shape
        parsed = as_queries(queries, linear, n)
        batch = len(parsed.linear)
        if parsed.form not in inner.query_forms:
            check_request(inner.kind, RECALL, parsed.form)
        where = EVERYTHING
        if exclude is not None or only is not None:
            where = as_filter(exclude, only, items, batch)
            items = items if where.allowed is None else where.allowed.count
        k = k if k < items else items
        return in_batches(inner.search, parsed, k, where) if batch and k else Top.empty(batch, k)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the index and its vectors to the file `path`, for `ms.index.load`.

        An existing file is replaced only when the new one is complete.
        """
        archive.write(Path(path), {"index": parts.to_tree(self.inner)})


def build(
    vectors: Any,
    kind: str = "auto",
    *,
    queries: Any = None,
    k: int = 100,
    recall: float = RECALL,
    bias: Any = None,
    linear: Any = None,
) -> ItemIndex:
    """Builds an index over item vectors, and calibrates it to reach a recall.

    Args:
        vectors: The items, (items, n). A read-only array, such as np.load(path, mmap_mode="r"),
            is not copied, and may be larger than memory.
        kind: "exact" scores every item. "clustered" is the approximate index for vector and matrix
            queries. "auto" takes "clustered" if the catalogue is large and that saves most of the
            work, and else "exact". On faiss, "ann" takes vector queries, and "flatten" and
            "decomposition" take matrix queries.
        queries: A few hundred real queries to calibrate on, as `ItemIndex.search` takes them.
            Without them, queries are made from the items, and real ones may get a lower recall.
        k: The list length to calibrate for. A search may ask for any length.
        recall: The share of the exact top k to find, above 0 and at most 1.
        bias: A number to add to each item's score, (items,). None is zero.
        linear: The linear term of matrix `queries`, (batch, n).

    Returns:
        An `ItemIndex`. Its `recall` is the one measured.

    Raises:
        InputError: An argument is wrong, a number is not finite or is beyond ±1e10, the index
            would not fit in memory, or a named kind cannot reach the recall.
    """
    check_request(kind, recall)
    k, exact = whole_number(k, "k"), ExactIndex(*as_items(vectors, bias))
    if queries is None:
        if linear is not None:
            raise InputError("linear goes with queries, and there are none.")
        # Matrix queries are harder, so calibrate on them if the index may get any.
        forms = INDEXES.get(kind, ExactIndex).query_forms
        given = _queries_from_items(
            exact, forms[-1 if exact.vectors.shape[1] <= WIDEST_MATRIX else 0]
        )
    elif not len(given := as_queries(queries, linear, exact.vectors.shape[1])):
        raise InputError("queries is empty. Give a few hundred real ones.")

    def sample() -> tuple[Queries, Filter]:
        if queries is None:
            notes.warning(
                "No queries were given, so the recall is measured on queries made from items. "
                "Real queries may get less: pass a few hundred as queries=."
            )
        return given.take(_sample_rows(len(given))), EVERYTHING

    return ItemIndex(choose(exact, kind, given.form, sample, k, recall))


def load(path: str | os.PathLike[str], *, verify: bool = False) -> ItemIndex:
    """Opens an index that `ItemIndex.save` wrote, by memory map.

    Args:
        path: The file.
        verify: Whether to check every checksum even if the file is larger than 1 GiB.

    Raises:
        InputError: The file is damaged or is not an index.
    """
    tree = archive.read(Path(path), verify=verify)
    if "ranker" in tree:
        raise InputError(f"{path} is a whole model, not an index. Open it with ms.load.")
    try:
        return ItemIndex(parts.one_of(INDEXES)(tree["index"]))
    except (KeyError, TypeError, ValueError) as error:
        raise archive.damaged(Path(path), error) from error


def _sample_rows(count: int) -> np.ndarray:
    return np.random.default_rng(0).choice(count, min(count, SAMPLE), replace=False)


def _queries_from_items(exact: ExactIndex, form: str) -> Queries:
    """Makes queries that each mix two items, which is harder to search for than one."""
    items = exact.vectors[_sample_rows(len(exact))]
    pairs = np.stack([items, np.roll(items, 1, 0)], 1)
    if form == "vector":
        return Queries(pairs.mean(1))
    return Queries(np.zeros_like(items), pairs.swapaxes(1, 2) @ pairs / 2)
