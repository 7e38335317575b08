"""Stores a tree of settings and arrays as one uncompressed zip, whose arrays are used in place.

docs/model-file.md describes the format.
"""

import io
import json
import math
import os
import shutil
import struct
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from matchstage.errors import InputError
from matchstage.storage import large
from matchstage.storage.atomic import locked, replacing
from matchstage.storage.deferred import Unread

type Tree = dict[str, Any]
"""Nested dicts and lists whose leaves are JSON values, arrays or bytes (ONNX graphs)."""

type Deferring = Callable[[Tree], tuple[str, ...]]
"""Takes a manifest, and returns how the names start of the arrays that may stay `Unread`."""
type Fetch = Callable[[int, int], memoryview]
"""Takes an offset and a size, and returns those bytes of a file."""

FORMAT = 2
"""Format 2 only adds keys. A file without one gets the default that its field declares."""
MANIFEST = "manifest.json"
VERIFIED_BYTES = 2**30
"""A file up to this size is read into memory and verified. A larger one is memory-mapped."""
DEFERRED_BYTES = 2**24
"""Arrays wait for their first use only if they have more than this in all."""
RENAME_NEEDS_UNMAPPED = sys.platform == "win32"
ALIGNMENT = 64
_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field
_EXTRA_HEADER = struct.Struct("<HH")
_PADDING_TAG = 0xD935
_ZIP64_EXTRA = 20
_NPY_HEADER_LIMIT = 4096
_DAMAGE = (
    zipfile.BadZipFile, struct.error, EOFError, LookupError, NotImplementedError, OSError,
    OverflowError, TypeError, ValueError,
)  # fmt: skip


def write(path: Path, tree: Tree) -> None:
    """Replaces `path` with an archive of `tree`, after any other writer has finished."""
    with locked(path), replacing(path, private=True) as file, zipfile.ZipFile(file, "w") as archive:
        names: dict[int, str] = {}

        def store(node: Any, place: str) -> Any:
            if isinstance(node, dict):
                return {key: store(value, f"{place}{key}/") for key, value in node.items()}
            if isinstance(node, list | tuple):
                return [store(value, f"{place}{at}/") for at, value in enumerate(node)]
            if not isinstance(node, np.ndarray | bytes):
                return node
            if id(node) in names:
                # An encoder and an index may share one table.
                return {"$member": names[id(node)]}
            name = names[id(node)] = place.rstrip("/") + (
                ".onnx" if isinstance(node, bytes) else ".npy"
            )
            with archive.open(_aligned(name, file.tell()), "w", force_zip64=True) as member:
                if isinstance(node, bytes):
                    member.write(node)
                else:
                    _write_array(member, node)
            return {"$member": name}

        manifest = json.dumps({"format": FORMAT, **store(tree, "")}, indent=1, allow_nan=False)
        archive.writestr(zipfile.ZipInfo(MANIFEST), manifest)


def _write_array(member: IO[bytes], array: np.ndarray) -> None:
    header = {
        "descr": npy.dtype_to_descr(array.dtype),
        "fortran_order": False,
        "shape": array.shape,
    }
    npy.write_array_header_1_0(member, header)
    for run in large.runs(array) if array.size else ():
        large.check_unchanged(array)
        member.write(np.ascontiguousarray(array[run]).reshape(-1).view(np.uint8).data)
    large.check_unchanged(array)


def _aligned(name: str, offset: int) -> zipfile.ZipInfo:
    """Returns a zip header, padded so that the member's data starts on a cache line."""
    header = _LOCAL_HEADER.size + len(name.encode()) + _EXTRA_HEADER.size + _ZIP64_EXTRA
    padding = -(offset + header) % ALIGNMENT
    info = zipfile.ZipInfo(name)
    info.extra = _EXTRA_HEADER.pack(_PADDING_TAG, padding) + bytes(padding)
    return info


def read(
    path: Path, *, verify: bool = False, shared: bool = False, deferring: Deferring | None = None
) -> Tree:
    """Opens an archive. Above 1 GiB the arrays' checksums are checked only with `verify`.

    `shared` maps even a small file, so that processes share its memory. It is for private copies,
    which nothing overwrites. `deferring` has no effect with `verify`, or on a mapped file.
    """
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"Cannot open {path}: {error.strerror}.") from error
    return read_file(file, path, verify, shared, deferring)


def read_file(
    file: Any, path: Path, verify: bool, shared: bool, deferring: Deferring | None = None
) -> Tree:
    """Does the work of `read` on an open file, and closes it. `path` is for messages."""
    try:
        with file, zipfile.ZipFile(file) as archive:
            manifest = archive.read(_stored(archive.getinfo(MANIFEST)))
            if (version := int((outline := json.loads(manifest))["format"])) <= FORMAT:
                later = deferring(outline) if deferring and not (verify or shared) else ()
                opened = _opener(file, path, archive, verify, shared, later)
                tree: Tree = json.loads(
                    manifest,
                    object_hook=lambda node: opened(node["$member"]) if "$member" in node else node,
                )
                del tree["format"]
                return tree
    except _DAMAGE as error:
        raise damaged(path, error) from error
    raise InputError(
        f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade matchstage."
    )


def _stored(info: zipfile.ZipInfo) -> zipfile.ZipInfo:
    """Refuses a compressed or encrypted member, which no model has."""
    if info.compress_type != zipfile.ZIP_STORED or info.flag_bits & 1:
        raise ValueError(f"{info.filename} is compressed or encrypted")
    return info


def _opener(
    file: Any, path: Path, archive: zipfile.ZipFile, verify: bool, shared: bool,
    later: tuple[str, ...],
) -> Callable[[str], Any]:  # fmt: skip
    """Returns a function that opens a member once, so that a table two parts share stays shared."""
    size = file.seek(0, os.SEEK_END)
    copied = not shared and size <= VERIFIED_BYTES and large.fits_in_memory(size)
    waiting = sum(info.file_size for info in archive.infolist() if info.filename.startswith(later))
    if copied and waiting > DEFERRED_BYTES and hasattr(os, "preadv"):
        source = large.OpenFile(file)
    else:
        source = None
        whole = _copy(file, size) if copied else _map(file, verify and not shared)
    fetch: Fetch = partial(_copy_at, source) if source else lambda at, count: whole[at:][:count]

    @cache
    def opened(name: str) -> Any:
        info = archive.getinfo(name)
        if not name.endswith(".npy"):
            return bytes(_member(fetch, info, verify=True))
        if source and name.startswith(later):
            return Unread(partial(_read_later, source, info, path))
        return _array(_member(fetch, info, verify or size <= VERIFIED_BYTES))

    return opened


def _read_later(source: large.OpenFile, info: zipfile.ZipInfo, path: Path) -> np.ndarray:
    try:
        return _array(_member(partial(_copy_at, source), info, verify=True))
    except _DAMAGE as error:
        source.check()
        raise damaged(path, error) from error


def _copy(file: io.BufferedReader, size: int) -> memoryview:
    """Returns a copy of a file's bytes, since `cp` over a file would change a map of it."""
    file.seek(0)
    return (buffer := _aligned_buffer(size))[: file.readinto(buffer)].toreadonly()


def _copy_at(source: large.OpenFile, offset: int, size: int) -> memoryview:
    buffer = _aligned_buffer(min(size, source.size))
    return buffer[: source.read_into(buffer, offset)].toreadonly()


def _aligned_buffer(size: int) -> memoryview:
    padded = np.empty(size + ALIGNMENT, np.uint8)
    return padded[-padded.ctypes.data % ALIGNMENT :][:size].data


def _map(file: io.BufferedReader, may_be_replaced: bool) -> memoryview:
    if RENAME_NEEDS_UNMAPPED and may_be_replaced:
        # Commands that replace their own model verify it first, so they read all of it anyway.
        with tempfile.TemporaryFile() as copy:
            file.seek(0)
            shutil.copyfileobj(file, copy)
            copy.flush()
            return memoryview(large.MappedFile(copy))
    return memoryview(large.MappedFile(file))


def damaged(path: Path, cause: Exception) -> InputError:
    """Returns the error for a file that cannot be read as a model."""
    return InputError(
        f"{path} is damaged or is not a matchstage model ({cause}). Copy it again or fit a new one."
    )


def _member(fetch: Fetch, info: zipfile.ZipInfo, verify: bool) -> memoryview:
    lengths = _LOCAL_HEADER.unpack(fetch(info.header_offset, _LOCAL_HEADER.size))
    data = fetch(info.header_offset + _LOCAL_HEADER.size + sum(lengths), info.file_size)
    if len(data) != info.file_size:
        raise ValueError(f"{info.filename} is cut short")
    if verify and zlib.crc32(data) != info.CRC:
        raise ValueError(f"{info.filename} fails its checksum")
    return data


def _array(data: memoryview) -> np.ndarray:
    header = io.BytesIO(data[:_NPY_HEADER_LIMIT])
    npy.read_magic(header)
    shape, _, dtype = npy.read_array_header_1_0(header)
    return np.frombuffer(data, dtype, math.prod(shape), header.tell()).reshape(shape)
