"""A file's text, whatever its compression, encoding and line ends."""

import gzip
import logging
import sys
import zlib
from pathlib import Path

import ftfy

from matchstage.errors import InputError

STANDARD_INPUT = Path("-")
notes = logging.getLogger(__name__)


def read_bytes(path: Path) -> bytes:
    try:
        data = sys.stdin.buffer.read() if path == STANDARD_INPUT else path.read_bytes()
        return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is a damaged gzip file ({error}). Copy it again.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def as_utf8(data: bytes, source: str, encoding: str | None) -> bytes:
    """The same text in UTF-8, with no byte-order mark and with a line feed at each line's end."""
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
            "If that is wrong, mend it or name its --encoding."
        )
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
