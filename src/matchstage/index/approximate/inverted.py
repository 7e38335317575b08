"""The base class of faiss indexes: inverted lists of 8-bit codes give candidates to rescore.

faiss's own filters return short lists. So it searches unfiltered, deeper the more the filter
rejects, and deeper again for any query whose list is still short.
"""

import os
import sys
import tempfile
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from math import ceil
from typing import Any, ClassVar, Self

import numpy as np

from matchstage.arrays import FLOAT32, INT64, Floats, Ints, read_only
from matchstage.index.approximate.base import ApproximateIndex, Effort
from matchstage.index.approximate.kmeans import partition
from matchstage.index.base import NO_ITEM, Queries, Top
from matchstage.index.filters import Filter
from matchstage.index.kernels.gradients import kernel_queries
from matchstage.index.kernels.rescoring import rescore
from matchstage.machine import require_memory, thread_count
from matchstage.storage import large
from matchstage.storage.parts import saved

ITEMS_AT_ONCE = 2**12
CANDIDATES_AT_ONCE = 2**23
TRUSTED = 1.5
"""Candidates below this many times the calibrated length are too unreliable to fill a list."""
CANDIDATE_COST = 20
"""To rank and rescore a candidate costs about as much as to scan this many codes."""


@dataclass(frozen=True, eq=False, kw_only=True)
class InvertedIndex(ApproximateIndex):
    lists_per_root_item: ClassVar[float] = 2.0
    depths: ClassVar[tuple[float, ...]] = (1.1, 1.5, 2.5, 5.0)
    """The numbers of candidates to try, in multiples of k."""

    lists: Ints = saved("lists")
    """faiss's IndexIVFScalarQuantizer, serialised."""

    @classmethod
    def faiss_items(cls, vectors: Floats, bias: Floats) -> Floats:
        """Converts items to the vectors that faiss stores."""
        return padded(vectors, bias)

    @abstractmethod
    def faiss_queries(self, queries: Queries) -> Floats:
        """Converts each query to one or more adjacent vectors for faiss to search with."""

    @classmethod
    def uncalibrated(cls, vectors: Floats, bias: Floats, sample: Queries) -> Self:
        faiss, width = _faiss(), cls.faiss_items(vectors[:1], bias[:1]).shape[1]
        require_memory(
            1.5 * len(bias) * (width + 12), f"The {cls.kind} index", "Choose the clustered index."
        )
        count = max(min(round(cls.lists_per_root_item * len(bias) ** 0.5), len(bias) // 32), 1)
        _, centres, labels = partition(vectors, bias, sample, count)
        coarse = faiss.IndexFlatIP(width)
        coarse.add(cls.faiss_items(centres[:, :-1], centres[:, -1]))
        index = faiss.IndexIVFScalarQuantizer(
            coarse, width, count, faiss.ScalarQuantizer.QT_8bit, faiss.METRIC_INNER_PRODUCT, False
        )

        def converted() -> Iterator[tuple[Floats, Ints]]:
            for run in large.runs(vectors, ITEMS_AT_ONCE):
                yield cls.faiss_items(vectors[run], bias[run]), labels[run].astype(np.int64)

        # Trained on a sample, the codes would clip the extreme items, which are the ones that win.
        low, high = np.full(width, np.inf, np.float32), np.full(width, -np.inf, np.float32)
        for items, _ in converted():
            low, high = np.minimum(low, items.min(0)), np.maximum(high, items.max(0))
        with _faiss_threads(thread_count()), tempfile.TemporaryFile() as file:
            index.train(np.stack([low, high]))
            for items, list_numbers in converted():
                index.add_core(
                    len(items), faiss.swig_ptr(items), None, faiss.swig_ptr(list_numbers)
                )
            # Through a file, so that the codes are never in memory twice.
            faiss.write_index(index, faiss.PyCallbackIOWriter(file.write))
            file.flush()
            lists = np.asarray(np.memmap(file, np.uint8, "r"))
        return cls(vectors, bias, effort={"probes": count, "depth": 2}, lists=lists)

    def effort_series(self) -> list[list[Effort]]:
        probes = np.unique(np.geomspace(1, self._list_count, 120).round()).tolist()
        return [[{"probes": count, "depth": depth} for count in probes] for depth in self.depths]

    def probe(self, queries: Queries, k: int, where: Filter) -> tuple[Top, float]:
        return self._probe(queries, k, where, k / self.k / where.share)

    def _probe(self, queries: Queries, k: int, where: Filter, scale: float) -> tuple[Top, float]:
        """Searches with `scale` times the calibrated probes and candidates."""
        (index, vectors, bias), batch = self._opened, len(queries)
        depth, probes = ceil(self.effort["depth"] * self.k * scale), self.effort["probes"] * scale
        # Under a narrow filter, exact search copies the allowed items and scores only those.
        if depth * CANDIDATE_COST > len(bias) * min(where.share * 2, 1):
            return self.exact.search(queries, k, where), batch * len(bias)
        if batch > 1 and batch * depth > CANDIDATES_AT_ONCE:
            halves = np.array_split(np.arange(batch), 2)
            return _joined([self._probe(queries.take(h), k, where.take(h), scale) for h in halves])
        searches, probes = self.faiss_queries(queries), min(ceil(probes), self._list_count)
        found = _search(index, searches, depth, probes)
        top = Top.unfilled(batch, k)
        work = len(searches) * (len(bias) * probes / self._list_count + depth * CANDIDATE_COST)
        candidates, trusted = found.reshape(batch, -1), ceil(TRUSTED * self.k * scale)
        arguments = *kernel_queries(queries), where.arrays, candidates, trusted
        if not rescore(vectors, bias, *arguments, *top):
            short = np.flatnonzero(top.rows[:, -1] == NO_ITEM)
            deeper, more = self._probe(queries.take(short), k, where.take(short), 2 * scale)
            top.rows[short], top.scores[short], work = *deeper, work + more
        return top, work

    @cached_property
    def _list_count(self) -> int:
        return int(self._opened[0].nlist)

    @cached_property
    def _opened(self) -> tuple[Any, Floats, Floats]:
        """The faiss index, the vectors and the bias. faiss reads the codes in `lists` in place."""
        faiss = _faiss()
        reader = faiss.ZeroCopyIOReader(faiss.swig_ptr(self.lists), len(self.lists))
        return faiss.read_index(reader), read_only(self.vectors), read_only(self.bias)


def padded(vectors: Floats, last: Floats | float) -> Floats:
    """Appends a column, then zeros up to the multiple of 16 that faiss's fast kernels need."""
    count, n = vectors.shape
    whole = np.zeros((count, n // 16 * 16 + 16), np.float32)
    whole[:, :n], whole[:, n] = vectors, last
    return whole


def _joined(parts: list[tuple[Top, float]]) -> tuple[Top, float]:
    tops, works = zip(*parts, strict=True)
    return Top(*map(np.concatenate, zip(*tops, strict=True))), sum(works)


def _search(index: Any, queries: Floats, depth: int, probes: int) -> Ints:
    """Calls faiss's C++ search directly: its Python wrapper adds a tenth to a single search."""
    count, pointer = len(queries), _faiss().swig_ptr
    scores, found = np.empty((count, depth), FLOAT32), np.empty((count, depth), INT64)
    call = count, pointer(queries), depth, pointer(scores), pointer(found), _parameters(probes)
    if count == 1:
        index.search_c(*call)
    else:
        # Our callers spread batches over threads already.
        with _faiss_threads(1):
            index.search_c(*call)
    return found


@cache
def _faiss() -> Any:
    """Imports faiss on first use.

    On macOS, faiss and torch each bring an OpenMP runtime. The second one to start aborts the
    process unless this variable is set, and crashes if it starts threads: see `_faiss_threads`.
    """
    if sys.platform == "darwin":
        os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")
    import faiss

    return faiss


@lru_cache(maxsize=64)
def _parameters(probes: int) -> Any:
    return _faiss().SearchParametersIVF(nprobe=probes)


@contextmanager
def _faiss_threads(count: int) -> Iterator[None]:
    """Sets faiss's thread count for the calling thread. On macOS it is always one."""
    faiss = _faiss()
    before = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1 if sys.platform == "darwin" else count)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(before)
