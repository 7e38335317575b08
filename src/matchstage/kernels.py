"""How our Numba kernels are compiled."""

from collections.abc import Callable
from functools import partial
from typing import Any

from numba import njit
from numba.extending import register_jitable

_compiler: Callable[..., Callable[..., Callable[..., Any]]] = partial(
    njit, nogil=True, no_cfunc_wrapper=True
)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Without the GIL, and cached on disk if any folder will take it."""
    try:
        return _compiler(cache=True)(function)
    except RuntimeError:
        return _compiler()(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A part of kernels. It cannot allocate, and so counts no references in their inner loops."""
    return register_jitable(_nrt=False, forceinline=True, error_model="numpy")(function)
