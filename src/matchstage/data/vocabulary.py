"""The edge between outside ids, which are text, and dense row numbers."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from matchstage.arrays import Ints
from matchstage.data.histories import Histories, offsets_of

UNKNOWN = -1


@dataclass(frozen=True, eq=False)
class Texts:
    """Strings packed end to end, so that millions of them open by memory map."""

    utf8: Ints
    offsets: Ints

    @classmethod
    def of(cls, texts: Sequence[str]) -> Texts:
        encoded = [text.encode() for text in texts]
        offsets = offsets_of(np.fromiter(map(len, encoded), np.int64, len(encoded)))
        return cls(np.frombuffer(b"".join(encoded), np.uint8), offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def take(self, rows: Ints) -> list[str]:
        packed = self.utf8.data
        spans = zip(self.offsets[rows].tolist(), self.offsets[rows + 1].tolist(), strict=True)
        return [str(packed[start:end], "utf-8") for start, end in spans]

    def picked(self, rows: Ints) -> Texts:
        """A negative row gives an empty text."""
        spans = Histories(self.offsets, self.utf8).take(rows)
        return Texts(spans.items, spans.offsets)

    def tolist(self) -> list[str]:
        return self.take(np.arange(len(self)))


@dataclass(frozen=True, eq=False)
class Vocabulary(Texts):
    """Distinct ids, numbered in the order of their checksums.

    Ties between scores go to the lower row. This order makes that rule fixed, independent of the
    order of the log, and unrelated to popularity, which sorted or first-seen ids often follow.
    """

    keys: Ints

    @classmethod
    def number(cls, ids: Sequence[str]) -> tuple[Vocabulary, Ints]:
        """The vocabulary of `ids`, which may repeat, and the row of each."""
        distinct = list(dict.fromkeys(ids))
        keys = _checksums(distinct)
        order = np.argsort(keys)
        shared = np.flatnonzero(np.isin(keys[order], keys[order[1:]][np.diff(keys[order]) == 0]))
        order[shared] = sorted(order[shared].tolist(), key=lambda at: (keys[at], distinct[at]))
        rows = np.empty(len(order), np.int32)
        rows[order] = np.arange(len(order))
        if len(distinct) < len(ids):
            row_of = dict(zip(distinct, rows.tolist(), strict=True))
            rows = np.fromiter(map(row_of.__getitem__, ids), np.int32, len(ids))
        return cls(**vars(Texts.of(distinct).picked(order)), keys=keys[order]), rows

    def subset(self, rows: Ints) -> Vocabulary:
        """The ids at these ascending rows, which keep their order."""
        return Vocabulary(**vars(self.picked(rows)), keys=self.keys[rows])

    def rows(self, ids: Sequence[str]) -> Ints:
        """The row of each id, or UNKNOWN."""
        keys = _checksums(ids)
        found = np.full(len(ids), UNKNOWN, np.int32)
        asked, row = np.arange(len(ids)), np.searchsorted(self.keys, keys)
        end = np.searchsorted(self.keys, keys, side="right")
        # Different ids can share a checksum, so walk each run of equal keys.
        while (open_runs := row < end).any():
            asked, row, end = asked[open_runs], row[open_runs], end[open_runs]
            same = [ids[at] == id_ for at, id_ in zip(asked.tolist(), self.take(row), strict=True)]
            found[asked[same]] = row[same]
            row = row + 1
        return found

    def natural_order(self) -> Ints:
        """Rows in the order that people expect: by text, with 9 before 10."""
        ids = self.tolist()
        keys = [id_.rjust(20) if id_.isdigit() else id_ for id_ in ids]
        return np.array(sorted(range(len(ids)), key=keys.__getitem__), np.int64)


def _checksums(ids: Sequence[str]) -> Ints:
    encoded = (id_.encode(errors="surrogatepass") for id_ in ids)
    return np.fromiter(map(zlib.crc32, encoded), np.uint32, len(ids))
