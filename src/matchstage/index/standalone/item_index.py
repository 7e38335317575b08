"""An index on its own, for anyone's embeddings."""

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
from matchstage.storage import archive, parts

WIDEST_MATRIX = 64
notes = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, repr=False)
class ItemIndex:
    inner: ExactIndex

    @property
    def kind(self) -> str:
        return self.inner.kind

    @property
    def recall(self) -> float:
        """As measured on the sample queries."""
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
        """(rows, scores), each (batch, k), best first, by q·y + b or by yᵀAy + linear·y + b.

        `queries` is (batch, n) or (batch, n, n). `only` and `exclude` are row numbers or a mask,
        and leave fewer than k columns if they allow fewer items. `exclude` may also be a list for
        each query. One that is left short by its own list ends in row -1 at -inf.
        """
        inner, k = self.inner, whole_number(k, "k")
        items, n = inner.vectors.shape
        asked = as_queries(queries, linear, n)
        batch = len(asked.linear)
        if asked.form not in inner.serves:
            check_request(inner.kind, RECALL, asked.form)
        where = EVERYTHING
        if exclude is not None or only is not None:
            where = as_filter(exclude, only, items, batch)
            items = items if where.allowed is None else where.allowed.count
        k = k if k < items else items
        return in_batches(inner.search, asked, k, where) if batch and k else Top.empty(batch, k)

    def save(self, path: str | os.PathLike[str]) -> None:
        """One file, which holds the vectors too. An earlier one is replaced only by a whole one."""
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
    """Index (items, n) vectors, so that it finds `recall` of the exact top k of `queries`.

    Give a few hundred real queries, as `search` takes them. A read-only array, such as
    np.load(path, mmap_mode="r"), is not copied, and may be larger than memory.
    """
    check_request(kind, recall)
    k, exact = whole_number(k, "k"), ExactIndex(*as_items(vectors, bias))
    if queries is None:
        if linear is not None:
            raise InputError("linear goes with queries, and there are none.")
        # Matrices are the harder form, so they stand in wherever they may come.
        forms = INDEXES.get(kind, ExactIndex).serves
        given = _stand_ins(exact, forms[-1 if exact.vectors.shape[1] <= WIDEST_MATRIX else 0])
    elif not len(given := as_queries(queries, linear, exact.vectors.shape[1])):
        raise InputError("queries is empty. Give a few hundred real ones.")

    def sample() -> tuple[Queries, Filter]:
        if queries is None:
            notes.warning(
                "No queries were given, so the recall is measured on items standing in for them. "
                "Real queries may get less: pass a few hundred as queries=."
            )
        return given.take(_some(len(given))), EVERYTHING

    return ItemIndex(choose(exact, kind, given.form, sample, k, recall))


def load(path: str | os.PathLike[str], *, verify: bool = False) -> ItemIndex:
    """Open a saved index by memory map. `verify` checks every checksum even above 1 GiB."""
    tree = archive.read(Path(path), verify=verify)
    if "ranker" in tree:
        raise InputError(f"{path} is a whole model, not an index. Open it with ms.load.")
    try:
        return ItemIndex(parts.one_of(INDEXES)(tree["index"]))
    except (KeyError, TypeError, ValueError) as error:
        raise archive.damaged(Path(path), error) from error


def _some(count: int) -> np.ndarray:
    return np.random.default_rng(0).choice(count, min(count, SAMPLE), replace=False)


def _stand_ins(exact: ExactIndex, form: str) -> Queries:
    """Each mixes two items, which is harder to search for than one."""
    items = exact.vectors[_some(len(exact))]
    pairs = np.stack([items, np.roll(items, 1, 0)], 1)
    if form == "vector":
        return Queries(pairs.mean(1))
    return Queries(np.zeros_like(items), pairs.swapaxes(1, 2) @ pairs / 2)
