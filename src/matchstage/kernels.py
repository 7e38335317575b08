"""Compiles functions with Numba, and caches the machine code on disk.

This is the only module that uses Numba's private parts, so pyproject.toml admits only the versions
of Numba that we test. They replace `cache=True`, which has no options to change any of this:

- It imports Numba's whole compiler and SciPy to load a kernel, which slows every short command.
- It keeps a kernel after a helper or a constant in another file has changed.
- It raises an error, or crashes, on a damaged file.
- It ignores a folder that it cannot write to, even one that holds every kernel.
"""

import hashlib
import inspect
import logging
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core import caching, compiler, serialize
from numba.core.runtime.nrt import rtsys
from numba.extending import register_jitable

_OPTIONS: dict[str, Any] = {"nogil": True, "no_cfunc_wrapper": True}
_INLINED_OPTIONS: dict[str, Any] = {"_nrt": False, "forceinline": True, "error_model": "numpy"}

notes = logging.getLogger(__name__)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles a function on its first call. It runs without the GIL, and is cached on disk."""
    compiled: Any = numba.njit(**_OPTIONS)(function)
    compiled._cache = _Cache(function)
    return compiled  # type: ignore[no-any-return]


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a helper for kernels' inner loops. It counts no references, so it cannot allocate."""
    vars(function)["inlined"] = True  # For `fingerprint`, since it changes the compiled code.
    return register_jitable(**_INLINED_OPTIONS)(function)


class _Cache:
    """Stores one file for each kernel, argument types and CPU. Numba calls the public methods.

    A file starts with a checksum of both the kernel's Python code and the rest of the file. So a
    stale, damaged or half-written file does not match, and the kernel is compiled again.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._package = function, function.__module__.partition(".")[0]

    @property
    def cache_path(self) -> str:
        return self._folders[0]

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Returns the cached kernel for these argument types, or None to have it compiled."""
        for path in self._paths(signature, context):
            with suppress(OSError):
                checksum, _, payload = path.read_bytes().partition(b"\n")
                if checksum == self._checksum(payload):
                    rtsys.initialize(context)
                    return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
        _note_compiling()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Writes the kernel to the first folder that takes it. It works even if none does."""
        if compiled.library.has_dynamic_globals:
            return  # It holds addresses that are valid only in this process.
        payload = serialize.dumps(compiled._reduce())
        for path in self._paths(signature, compiled.target_context):
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(self._checksum(payload) + b"\n" + payload)
                return

    @cached_property
    def _folders(self) -> list[str]:
        """NUMBA_CACHE_DIR if it is set, or else __pycache__, and then the user's cache folder."""
        given = numba.config.CACHE_DIR  # type: ignore[attr-defined]
        first: Any = caching.UserProvidedCacheLocator if given else caching.InTreeCacheLocator
        source = self._function, inspect.getfile(self._function)
        return [kind(*source).get_cache_path() for kind in (first, caching.UserWideCacheLocator)]

    def _paths(self, signature: Any, context: Any) -> list[Path]:
        # A named tuple's type does not show its fields, but its class does.
        types = tuple((str(kind), getattr(kind, "instance_class", None)) for kind in signature)
        target = sys.implementation.cache_tag, context.codegen().magic_tuple()
        variant = fingerprint((types, target), self._package)[:16]
        name = f"{self._function.__module__}.{self._function.__name__}-{variant}.nbk"
        return [Path(folder, name) for folder in self._folders]

    def _checksum(self, payload: bytes) -> bytes:
        build = numba.__version__, np.__version__, _OPTIONS, _INLINED_OPTIONS
        code = fingerprint((self._function, build), self._package)
        return hashlib.sha256(code.encode() + payload).hexdigest().encode()


def fingerprint(root: Any, package: str) -> str:
    """Hashes a function's code, with every function and constant of `package` that it can reach.

    It reads the loaded code and not the files, which an upgrade may have replaced since the import.
    """
    digest, visited = hashlib.sha256(), set()

    def visit(value: Any) -> None:
        value = inspect.unwrap(value) if callable(value) else value
        if isinstance(value, FunctionType):
            digest.update(f"{value.__module__}.{value.__qualname__}".encode())
            if value not in visited and value.__module__.partition(".")[0] == package:
                visited.add(value)
                cells = tuple(cell.cell_contents for cell in value.__closure__ or ())
                used = tuple(_named(value.__globals__, list(_names(value.__code__)), package))
                visit((value.__code__, value.__defaults__, tuple(vars(value)), cells, used))
        elif isinstance(value, CodeType):
            visit((value.co_code, value.co_consts, value.co_names, value.co_varnames))
        elif isinstance(value, tuple):
            digest.update(b"(%d" % len(value))
            for part in value:
                visit(part)
        elif isinstance(value, np.ndarray):
            visit((value.dtype, value.shape, value.tobytes()))
        elif isinstance(value, type | ModuleType):
            visit((value.__name__, *map(vars(value).get, ("__module__", "_fields"))))
        else:
            digest.update(f"{value!r},".encode())

    visit(root)
    return digest.hexdigest()


def _names(code: CodeType) -> Iterator[str]:
    """Yields the global and attribute names that the code uses, in nested functions too."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _named(namespace: dict[str, Any], names: list[str], package: str) -> Iterator[Any]:
    """Yields what these names mean in a module, and in the package's modules that they name."""
    for name in filter(namespace.__contains__, names):
        yield (value := namespace[name])
        if isinstance(value, ModuleType) and value.__name__.partition(".")[0] == package:
            yield from _named(vars(value), [other for other in names if other != name], package)


@cache
def _note_compiling() -> None:
    notes.info("Compiling for this processor, which takes some seconds the first time.")
