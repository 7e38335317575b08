"""Reads a file's bytes and text, whatever its compression, encoding and line ends."""

import bz2
import gzip
import io
import logging
import lzma
import re
import sys
import zlib
from collections.abc import Callable
from compression import zstd
from pathlib import Path

import ftfy

from matchstage.data.reading.limits import MAX_LINE_BYTES, check_compression
from matchstage.errors import InputError

STANDARD_INPUT = Path("-")
COMPRESSIONS: dict[str, tuple[bytes, Callable[[io.BytesIO], io.BufferedIOBase]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "zstd": (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", zstd.open),
    "bz2": (rb"BZh[1-9](1AY&SY|\x17rE8P)", bz2.open),
    "xz": (rb"\xfd7zXZ\x00", lzma.open),
}
"""For each compression, the pattern that its files start with, and how to open one."""
PARQUET, ARROW, ARROW_STREAM = b"PAR1", b"ARROW1", b"\xff\xff\xff\xff"
WORKBOOKS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
JSON_LIST = re.compile(rb"[\s\0\xef\xbb\xbf\xfe\xff]{0,100}\[")
notes = logging.getLogger(__name__)


def read_bytes(path: Path) -> bytes:
    """Returns a file's content, decompressed. The path `-` is standard input."""
    try:
        data = sys.stdin.buffer.read() if path == STANDARD_INPUT else path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    for kind, (start, opener) in COMPRESSIONS.items():
        if re.match(start, data):
            try:
                with opener(packed := io.BytesIO(data)) as stream:
                    return _decompress(stream, packed, str(path))
            except (EOFError, OSError, zlib.error, zstd.ZstdError, lzma.LZMAError) as error:
                raise InputError(
                    f"{path} is a damaged {kind} file ({error}). Copy it again."
                ) from error
    _check_lines(data, data, str(path))
    return data


def _decompress(stream: io.BufferedIOBase, packed: io.BytesIO, source: str) -> bytes:
    """Checks the limits as it goes, so that a file past them never fills the memory."""
    whole, start, previous = io.BytesIO(), b"", b""
    while chunk := stream.read(MAX_LINE_BYTES):
        start = start or chunk[:200]
        whole.write(chunk)
        _check_lines(previous + chunk, start, source)
        check_compression(source, packed.tell(), whole.tell())
        previous = chunk[chunk.rfind(b"\n") + 1 :]
    return whole.getvalue()


def _check_lines(data: bytes, start: bytes, source: str) -> None:
    """Raises InputError if `data`, from a file that begins with `start`, has too long a line."""
    if start.startswith((PARQUET, ARROW, ARROW_STREAM, *WORKBOOKS)):
        return
    # A JSON list is often all on one line, so there the limit is on each record.
    ends, at = b"\n\r}" if JSON_LIST.match(start) else b"\n\r", 0
    while (stop := at + MAX_LINE_BYTES) < len(data):
        found = (data.rfind(end, at, stop + 1) + 1 for end in ends)
        if not (at := next(filter(None, found), 0)):
            raise InputError(
                f"{source} has a line of more than {MAX_LINE_BYTES // 2**20} MiB, which is the "
                "limit. A log has one short line for each event."
            )


def as_utf8(data: bytes, source: str, encoding: str | None) -> bytes:
    """Returns the text in UTF-8, with no byte-order mark and a line feed at each line's end."""
    try:
        guess = None
        if encoding or not data.isascii():
            text, guess = (data.decode(encoding), None) if encoding else ftfy.guess_bytes(data)
            # Files joined end to end have a mark at the start of each.
            data = text.replace("\ufeff", "").encode()
    except (LookupError, UnicodeError) as error:
        raise InputError(f"Cannot decode {source}: {error}. Name its --encoding.") from error
    if b"\0" in data:
        raise InputError(
            f"{source} is not text. Save it as CSV, or name its --encoding (utf-16-le?)."
        )
    if guess and not guess.startswith("utf"):
        notes.warning(
            f"{source} is not valid UTF-8, so it was read as {guess.removeprefix('sloppy-')}. "
            "If that is wrong, fix it or name its --encoding."
        )
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
