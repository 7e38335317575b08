"""How our Numba kernels are compiled."""

from collections.abc import Callable
from typing import Any

from numba import njit
from numba.extending import register_jitable


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Without the GIL, and cached on disk if any folder will take it."""
    try:
        return njit(nogil=True, no_cfunc_wrapper=True, cache=True)(function)
    except RuntimeError:
        return njit(nogil=True, no_cfunc_wrapper=True)(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A part of kernels. It cannot allocate, and so counts no references in their inner loops."""
    return register_jitable(_nrt=False, forceinline=True, error_model="numpy")(function)
