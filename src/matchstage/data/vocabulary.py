"""The edge between outside ids, which are text, and dense row numbers."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from matchstage.arrays import INT64, Ints, plain, read_only
from matchstage.data.choices import ZERO_DECIMALS
from matchstage.data.histories import Histories
from matchstage.kernels import kernel
from matchstage.ragged import offsets_of
from matchstage.storage.parts import saved

UNKNOWN = -1
_END, _END_AS_TEXT = 0xFF, "\udcff"
"""A byte that UTF-8 never has."""
_CRC_STEPS = np.array([zlib.crc32(bytes([byte]), 0xFFFFFFFF) ^ 0xFFFFFFFF for byte in range(256)])


@dataclass(frozen=True, eq=False)
class Texts:
    """Strings packed end to end, so that millions of them open by memory map."""

    utf8: Ints = saved("utf8")
    offsets: Ints = saved("offsets")

    @classmethod
    def of(cls, texts: Sequence[str]) -> Texts:
        utf8, offsets = _packed(texts, "strict")
        return cls(utf8, offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def take(self, rows: Ints) -> list[str]:
        ended: bytes = _with_ends(*self.arrays, plain(rows, INT64)).tobytes()
        return ended.decode(errors="surrogateescape").split(_END_AS_TEXT)[:-1]

    @cached_property
    def arrays(self) -> tuple[Ints, Ints]:
        """For kernels."""
        return read_only(self.utf8), read_only(np.asarray(self.offsets, INT64))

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

    keys: Ints = saved("keys")

    @classmethod
    def number(cls, ids: Sequence[str]) -> tuple[Vocabulary, Ints]:
        """The vocabulary of `ids`, which may repeat, and the row of each."""
        distinct = list(dict.fromkeys(ids))
        keys = _checksums(*(texts := Texts.of(distinct)).arrays)
        order = np.argsort(keys)
        shared = np.flatnonzero(np.isin(keys[order], keys[order[1:]][np.diff(keys[order]) == 0]))
        order[shared] = sorted(order[shared].tolist(), key=lambda at: (keys[at], distinct[at]))
        rows = np.empty(len(order), np.int32)
        rows[order] = np.arange(len(order))
        if len(distinct) < len(ids):
            row_of = dict(zip(distinct, rows.tolist(), strict=True))
            rows = np.fromiter(map(row_of.__getitem__, ids), np.int32, len(ids))
        return cls(**vars(texts.picked(order)), keys=keys[order]), rows

    def subset(self, rows: Ints) -> Vocabulary:
        """The ids at these ascending rows, which keep their order."""
        return Vocabulary(**vars(self.picked(rows)), keys=self.keys[rows])

    def rows(self, ids: Sequence[str]) -> Ints:
        """The row of each id, or UNKNOWN."""
        if not len(ids):
            return np.empty(0, np.int32)
        asked = _packed(ids, "surrogatepass")
        rows: Ints = _find(*self.arrays, read_only(self.keys), *asked, _checksums(*asked))
        return rows

    def find(self, ids: Sequence[str], verbatim: bool) -> Ints:
        """As `rows`, but unless `verbatim`, `17850.0` finds `17850`, as it does in a log."""
        rows = self.rows(ids)
        if not verbatim and len(unknown := np.flatnonzero(rows < 0)):
            whole = [re.sub(ZERO_DECIMALS, r"\1", ids[at]) for at in unknown.tolist()]
            rows[unknown] = self.rows(whole)
        return rows

    def natural_order(self) -> Ints:
        """Rows in the order that people expect: by text, with 9 before 10."""
        ids = self.tolist()
        keys = [id_.rjust(20) if id_.isdigit() else id_ for id_ in ids]
        return np.array(sorted(range(len(ids)), key=keys.__getitem__), np.int64)


def _packed(texts: Sequence[str], errors: str) -> tuple[Ints, Ints]:
    joined = "".join(texts)
    each = texts if joined.isascii() else (text.encode(errors=errors) for text in texts)
    offsets = offsets_of(np.fromiter(map(len, each), INT64, len(texts)))
    return np.frombuffer(joined.encode(errors=errors), np.uint8), read_only(offsets)


@kernel
def _with_ends(utf8: Ints, offsets: Ints, rows: Ints) -> Ints:
    size = len(rows)
    for row in rows:
        size += offsets[row + 1] - offsets[row]
    ended, size = np.full(size, _END, np.uint8), 0
    for row in rows:
        for at in range(offsets[row], offsets[row + 1]):
            ended[size], size = utf8[at], size + 1
        size += 1
    return ended


@kernel
def _checksums(utf8: Ints, offsets: Ints) -> Ints:
    """zlib's CRC-32 of each text."""
    keys = np.empty(len(offsets) - 1, np.uint32)
    for row in range(len(keys)):
        key = 0xFFFFFFFF
        for at in range(offsets[row], offsets[row + 1]):
            key = _CRC_STEPS[(key ^ utf8[at]) & 0xFF] ^ key >> 8
        keys[row] = key ^ 0xFFFFFFFF
    return keys


@kernel
def _find(utf8: Ints, offsets: Ints, keys: Ints, asked: Ints, starts: Ints, sums: Ints) -> Ints:
    found = np.full(len(sums), UNKNOWN, np.int32)
    for at, key in enumerate(sums):
        row, span, size = 0, len(keys), starts[at + 1] - starts[at]
        while span > 1:
            row, span = row + span // 2 * (keys[row + span // 2 - 1] < key), span - span // 2
        # Different ids can share a checksum, so walk the run of equal keys.
        while row < len(keys) and keys[row] == key:
            if offsets[row + 1] - offsets[row] == size:
                same = 0
                while same < size and utf8[offsets[row] + same] == asked[starts[at] + same]:
                    same += 1
                found[at] = row if same == size else found[at]
            row += 1
    return found
