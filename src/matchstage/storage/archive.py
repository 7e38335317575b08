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
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from matchstage.errors import InputError
from matchstage.storage import large
from matchstage.storage.atomic import locked, replacing

type Tree = dict[str, Any]
"""Nested dicts and lists whose leaves are JSON values, arrays or bytes (ONNX graphs)."""

FORMAT = 2
"""Format 2 only adds keys. A file without one gets the default that its field declares."""
MANIFEST = "manifest.json"
VERIFIED_BYTES = 2**30
"""A file up to this size is read into memory and verified. A larger one is memory-mapped."""
RENAME_NEEDS_UNMAPPED = sys.platform == "win32"
ALIGNMENT = 64
_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field
_EXTRA_HEADER = struct.Struct("<HH")
_PADDING_TAG = 0xD935
_ZIP64_EXTRA = 20
_NPY_HEADER_LIMIT = 4096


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


def read(path: Path, *, verify: bool = False, shared: bool = False) -> Tree:
    """Opens an archive. Above 1 GiB the arrays' checksums are checked only with `verify`.

    `shared` maps even a small file, so that processes share its memory. It is for private copies,
    which nothing overwrites.
    """
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"Cannot open {path}: {error.strerror}.") from error
    return read_file(file, path, verify, shared)


def read_file(file: Any, path: Path, verify: bool, shared: bool) -> Tree:
    """Does the work of `read` on an open file, and closes it. `path` is for messages."""
    try:
        with file, zipfile.ZipFile(file) as archive:
            whole = memoryview(large.MappedFile(file)) if shared else _contents(file, verify)
            verify = verify or len(whole) <= VERIFIED_BYTES

            @cache
            def opened(name: str) -> Any:
                """Opens a member once, so that a table which two parts share stays shared."""
                if name.endswith(".npy"):
                    return _array(_member(whole, archive.getinfo(name), verify))
                return bytes(_member(whole, archive.getinfo(name), verify=True))

            def fetch(node: Tree) -> Any:
                return opened(node["$member"]) if "$member" in node else node

            manifest = bytes(_member(whole, archive.getinfo(MANIFEST), verify=True))
            version = int(json.loads(manifest)["format"])
            if version <= FORMAT:
                tree: Tree = json.loads(manifest, object_hook=fetch)
                del tree["format"]
                return tree
    except (
        zipfile.BadZipFile, struct.error, LookupError, NotImplementedError, OSError, TypeError,
        ValueError,
    ) as error:  # fmt: skip
        raise damaged(path, error) from error
    raise InputError(
        f"{path} has format {version}, and this release reads up to {FORMAT}. Upgrade matchstage."
    )


def _contents(file: io.BufferedReader, verify: bool) -> memoryview:
    """Returns a file's bytes: a copy if that is cheap, since `cp` over a file changes its maps."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    if size <= VERIFIED_BYTES and large.fits_in_memory(size):
        padded = np.empty(size + ALIGNMENT, np.uint8)
        buffer = padded[-padded.ctypes.data % ALIGNMENT :][:size].data
        return buffer[: file.readinto(buffer)].toreadonly()
    if RENAME_NEEDS_UNMAPPED and verify:
        # Commands that replace their own model verify it first, so they read all of it anyway.
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(file, copy)
            copy.flush()
            return memoryview(large.MappedFile(copy))
    return memoryview(large.MappedFile(file))


def damaged(path: Path, cause: Exception) -> InputError:
    """Returns the error for a file that cannot be read as a model."""
    return InputError(
        f"{path} is damaged or is not a matchstage model ({cause}). Copy it again or fit a new one."
    )


def _member(whole: memoryview, info: zipfile.ZipInfo, verify: bool) -> memoryview:
    lengths = _LOCAL_HEADER.unpack(whole[info.header_offset :][: _LOCAL_HEADER.size])
    data = whole[info.header_offset + _LOCAL_HEADER.size + sum(lengths) :][: info.file_size]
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
