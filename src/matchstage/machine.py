"""How many threads and how much memory a job may use."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

import psutil
from threadpoolctl import ThreadpoolController

from matchstage.errors import InputError, whole_number

CGROUP = Path("/sys/fs/cgroup")
_threads: ContextVar[int | None] = ContextVar("threads", default=None)
_blas_lock, _blas_users = threading.Lock(), 0
_blas_limit: Any = None


def thread_count() -> int:
    """The limit set by `threads`, or else every core that this process may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return _threads.get() or cores or 1


@contextmanager
def threads(count: int | None) -> Iterator[None]:
    """Limit training and search inside the block to `count` threads. None changes nothing."""
    token = _threads.set(_threads.get() if count is None else whole_number(count, "threads"))
    try:
        yield
    finally:
        _threads.reset(token)


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so the last caller to leave lifts it."""
    global _blas_users, _blas_limit
    with _blas_lock:
        _blas_users += 1
        if _blas_users == 1:
            _blas_limit = _pools().limit(limits=1, user_api="blas")
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if not _blas_users:
                _blas_limit.restore_original_limits()


def keep_to_one_thread() -> None:
    """For a process that is one of several, which then spends no time on setting limits."""
    global _blas_users
    _threads.set(1)
    with _blas_lock:
        _pools().limit(limits=1, user_api="blas")
        _blas_users += 1


@contextmanager
def blas_threads() -> Iterator[None]:
    """Hold every BLAS that is loaded by now, SciPy's too, to the limit of `threads`."""
    with ThreadpoolController().limit(limits=thread_count(), user_api="blas"):
        yield


def in_parallel[T, R](work: Callable[[T], R], parts: Sequence[T]) -> list[R]:
    """Map over threads. `work` must release the GIL to gain from them."""
    # BLAS threads spin after each product, which would starve the work between products.
    with _one_blas_thread():
        if len(parts) == 1 or thread_count() == 1:
            return [work(part) for part in parts]
        with ThreadPoolExecutor(thread_count()) as pool:
            return list(pool.map(work, parts))


def available_memory() -> int:
    """Bytes that this process can still take, within its container's limit if it has one."""
    free = psutil.virtual_memory().available
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        path = CGROUP / name
        if path.exists() and (limit := path.read_text().strip()).isdigit():
            free = min(free, int(limit) - psutil.Process().memory_info().rss)
    return int(free)


def require_memory(needed: float, job: str, fix: str) -> None:
    """Refuse a job before it starts, where the system would kill it halfway."""
    free = available_memory()
    if needed > free:
        raise InputError(
            f"{job} needs about {needed / 2**30:,.1f} GiB of memory "
            f"and {free / 2**30:,.1f} GiB is free. {fix}"
        )
