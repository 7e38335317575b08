"""Parses JSON Lines, or one JSON list of records."""

import io
import json

import numpy as np
import polars as pl

from matchstage.arrays import Ints
from matchstage.data.reading.limits import MAX_COLUMNS, MAX_JSON_DEPTH, check_shape
from matchstage.errors import InputError
from matchstage.kernels import kernel

QUOTE, BACKSLASH, COLON, NEWLINE = b'"\\:\n'
OPENERS, CLOSERS = tuple(b"{["), tuple(b"}]")
KEY_SLOTS = 2**14


def parse(data: bytes, name: str, is_list: bool) -> pl.DataFrame:
    """Returns one row for each record. Raises InputError for bad JSON, or JSON past the limits."""
    # Polars makes a column for each key at any depth, and crashes on deep nesting.
    keys, records, too_deep = _measure(
        np.frombuffer(data, np.uint8), is_list, MAX_COLUMNS, MAX_JSON_DEPTH
    )
    if too_deep:
        raise InputError(
            f"{name} is nested more than {MAX_JSON_DEPTH} levels deep, which is the limit. "
            "Export flat records."
        )
    check_shape(name, keys, records, len(data))
    try:
        return (pl.read_json if is_list else pl.read_ndjson)(data, infer_schema_length=None)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        for number, line in enumerate([] if is_list else io.BytesIO(data), 1):
            if line.strip() and not _is_object(line):
                text = line[:80].decode(errors="replace")
                raise InputError(
                    f"Line {number} of {name} is not one JSON object: {text!r}. Fix or remove it."
                ) from error
        raise InputError(f"Cannot read {name} as JSON records: {str(error)[:200]}") from error


def _is_object(line: bytes) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except ValueError:
        return False


@kernel
def _measure(data: Ints, is_list: bool, max_keys: int, max_depth: int) -> tuple[int, int, bool]:
    """Counts distinct key paths and records, and says if nesting is too deep. Stops at a limit."""
    # A path is known by a hash. paths[depth] is that of the latest key at this depth.
    slots, paths = np.zeros(KEY_SLOTS, np.int64), np.zeros(max_depth + 2, np.int64)
    keys = records = depth = text_hash = 0
    in_text = escaped = False
    for byte in data:
        if byte == NEWLINE and not is_list:
            depth, in_text, escaped = 0, False, False
        elif in_text:
            in_text, escaped = escaped or byte != QUOTE, byte == BACKSLASH and not escaped
            text_hash = text_hash * 1_000_003 + byte
        elif byte == QUOTE:
            in_text, text_hash = True, 0
        elif byte in OPENERS:
            records += depth == int(is_list)
            depth += 1
            paths[depth] = paths[depth - 1]
        elif byte in CLOSERS:
            depth = max(depth - 1, 0)
        elif byte == COLON and depth:
            path = paths[depth] = (paths[depth - 1] * 998_244_353 + text_hash) * 2 + 1
            at = path // 2 % KEY_SLOTS
            while slots[at] and slots[at] != path:
                at = (at + 1) % KEY_SLOTS
            keys += not slots[at]
            slots[at] = path
        if keys > max_keys or depth > max_depth:
            break
    return keys, records, depth > max_depth
