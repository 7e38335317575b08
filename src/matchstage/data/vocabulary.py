"""Maps ids, which are text, to dense row numbers and back."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from unicodedata import is_normalized, normalize

import numpy as np

from matchstage.arrays import INT64, Ints, plain, read_only
from matchstage.data.choices import ZERO_DECIMALS
from matchstage.kernels import kernel
from matchstage.ragged import Ragged, offsets_of
from matchstage.storage.parts import saved

UNKNOWN = -1
_END, _END_AS_TEXT = 0xFF, "\udcff"
"""A byte that UTF-8 never has, so it can mark the end of each text."""
_CRC_STEPS = np.array([zlib.crc32(bytes([byte]), 0xFFFFFFFF) ^ 0xFFFFFFFF for byte in range(256)])


@dataclass(frozen=True, eq=False)
class Texts:
    """Holds strings end to end in one array, so that millions of them open by memory map."""

    utf8: Ints = saved("utf8")
    offsets: Ints = saved("offsets")

    @classmethod
    def of(cls, texts: Sequence[str]) -> Texts:
        """Packs a list of strings."""
        return cls(*_pack(texts, "strict"))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def take(self, rows: Ints) -> list[str]:
        """Returns the strings at these rows."""
        ended: bytes = _join_with_end_marks(*self.arrays, plain(rows, INT64)).tobytes()
        return ended.decode(errors="surrogateescape").split(_END_AS_TEXT)[:-1]

    @cached_property
    def arrays(self) -> tuple[Ints, Ints]:
        """The bytes and offsets, in the types that the compiled kernels take."""
        return read_only(self.utf8), read_only(np.asarray(self.offsets, INT64))

    def picked(self, rows: Ints) -> Texts:
        """Returns the strings at these rows, still packed. A negative row gives an empty one."""
        spans = Ragged(self.offsets, self.utf8).take(rows)
        return Texts(spans.values, spans.offsets)

    def tolist(self) -> list[str]:
        """Returns all the strings, in the order of their rows."""
        return self.take(np.arange(len(self)))


@dataclass(frozen=True, eq=False)
class Vocabulary(Texts):
    """Holds distinct ids, numbered in the order of their checksums.

    Ties between scores go to the lower row. This order makes that rule fixed, independent of the
    order of the log, and unrelated to popularity, which sorted or first-seen ids often follow.

    Ids that differ only in Unicode composition (é as one character or two) are one id, kept as NFC.
    """

    keys: Ints = saved("keys")
    """The checksum of each id, ascending."""
    new: int = saved("new", default=0)
    """This many ids at the end are numbered in the same way, apart. They are a catalogue's items
    that have no events, so adding one changes no number that a model has learned."""

    @classmethod
    def number(cls, ids: Sequence[str]) -> tuple[Vocabulary, Ints]:
        """Returns the vocabulary of `ids`, which may repeat, and the row of each."""
        if not "".join(ids).isascii():
            ids = [normalize("NFC", id_) for id_ in ids]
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
        """Returns the ids at these ascending rows, which keep their order."""
        new = int(np.sum(rows >= len(self) - self.new)) if self.new else 0
        return Vocabulary(**vars(self.picked(rows)), keys=self.keys[rows], new=new)

    @cached_property
    def logged(self) -> Vocabulary:
        """The ids without the `new` ones."""
        count = len(self) - self.new
        ids = self.utf8[: self.offsets[count]], self.offsets[: count + 1], self.keys[:count]
        return Vocabulary(*ids) if self.new else self

    def with_new(self, others: Vocabulary) -> Vocabulary:
        """Returns these ids, with those of `others` that they lack among the `new` ones."""
        if not len(lacking := np.flatnonzero(self.rows(others.tolist()) < 0)):
            return self
        first = self.logged
        new = self.number(self.take(np.arange(len(first), len(self))) + others.take(lacking))[0]
        texts = Ragged.joined([Ragged(part.offsets, part.utf8) for part in (first, new)])
        keys = np.concatenate([first.keys, new.keys])
        return Vocabulary(texts.values, texts.offsets, keys, len(new))

    def rows(self, ids: Sequence[str]) -> Ints:
        """Returns the row of each id, or UNKNOWN."""
        if not len(ids):
            return np.empty(0, np.int32)
        rows, is_ascii = self._exact_rows(ids)
        if not is_ascii and len(unknown := np.flatnonzero(rows < 0)):
            composed = [normalize("NFC", ids[at]) for at in unknown.tolist()]
            found = self._exact_rows(composed)[0]
            decomposed = [self._decomposed_rows.get(id_, UNKNOWN) for id_ in composed]
            rows[unknown] = np.where(found >= 0, found, decomposed)
        return rows

    def _exact_rows(self, ids: Sequence[str]) -> tuple[Ints, bool]:
        """Returns the rows that match byte for byte, and whether all of `ids` are ASCII."""
        asked = _pack(ids, "surrogatepass")
        (utf8, offsets), keys, sums = self.arrays, read_only(self.keys), _checksums(*asked)
        count = len(keys) - self.new
        rows = _find(utf8, offsets, keys[:count], *asked, sums)
        if self.new:
            later = _find(utf8, offsets[count:], keys[count:], *asked, sums)
            rows = np.where(later < 0, rows, later + np.int32(count))
        return rows, asked[0].tobytes().isascii()

    @cached_property
    def _decomposed_rows(self) -> dict[str, int]:
        """The rows of ids that are not in NFC, by their NFC form. Only older models have any."""
        if is_normalized("NFC", self.utf8.tobytes().decode()):
            return {}
        ids = enumerate(self.tolist())
        return {normalize("NFC", id_): row for row, id_ in ids if not is_normalized("NFC", id_)}

    def find(self, ids: Sequence[str], verbatim: bool) -> Ints:
        """Works as `rows`, but unless `verbatim`, `17850.0` finds `17850`, as it does in a log."""
        rows = self.rows(ids)
        if not verbatim and len(unknown := (rows < 0).nonzero()[0]):
            whole = [re.sub(ZERO_DECIMALS, r"\1", ids[at]) for at in unknown.tolist()]
            rows[unknown] = self.rows(whole)
        return rows

    def natural_order(self) -> Ints:
        """Returns the rows in the order that people expect: by text, with 9 before 10."""
        ids = self.tolist()
        keys = [id_.rjust(20) if id_.isdigit() else id_ for id_ in ids]
        return np.array(sorted(range(len(ids)), key=keys.__getitem__), np.int64)


def _pack(texts: Sequence[str], errors: str) -> tuple[Ints, Ints]:
    joined = "".join(texts)
    each = texts if joined.isascii() else (text.encode(errors=errors) for text in texts)
    offsets = offsets_of(np.fromiter(map(len, each), INT64, len(texts)))
    return np.frombuffer(joined.encode(errors=errors), np.uint8), read_only(offsets)


@kernel
def _join_with_end_marks(utf8: Ints, offsets: Ints, rows: Ints) -> Ints:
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
    """Returns zlib's CRC-32 of each text."""
    keys = np.empty(len(offsets) - 1, np.uint32)
    for row in range(len(keys)):
        key = 0xFFFFFFFF
        for at in range(offsets[row], offsets[row + 1]):
            key = _CRC_STEPS[(key ^ utf8[at]) & 0xFF] ^ key >> 8
        keys[row] = key ^ 0xFFFFFFFF
    return keys


@kernel
def _find(utf8: Ints, offsets: Ints, keys: Ints, asked: Ints, starts: Ints, sums: Ints) -> Ints:
    """Returns the row of each asked text, by a binary search for its checksum."""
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
