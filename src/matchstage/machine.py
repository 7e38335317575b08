"""How many threads and how much memory a job may use, on a machine or in a container.

The command line imports this module at its start, so libraries are imported only when needed.
"""

import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from matchstage.errors import InputError, whole_number

CGROUP, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
POOL_VARIABLES = ("POLARS_MAX_THREADS", "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
"""These size the pools of Polars, of torch, faiss, OpenBLAS and MKL, and of Apple's BLAS."""
BLAS_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
"""Where these are set, they take priority over OMP_NUM_THREADS."""
SHORT_SPINS = {"GOMP_SPINCOUNT": "1000", "OPENBLAS_THREAD_TIMEOUT": "16"}
"""An idle thread of torch or OpenBLAS sleeps after tens of microseconds, not milliseconds."""

_threads: ContextVar[int | None] = ContextVar("threads", default=None)
_process_threads: int | None = None
_blas_lock, _blas_users = threading.Lock(), 0
_blas_limit: Any = None


def thread_count() -> int:
    """Returns the limit set by `threads`, or else the cores that this process may use."""
    return _threads.get() or _process_threads or int(min(os.process_cpu_count() or 1, _cpu_quota()))


@contextmanager
def threads(count: int | None) -> Iterator[None]:
    """Limits the threads that training and search use inside a `with` block.

    Args:
        count: The most threads to use. None keeps the current limit, which by default is every
            core that the process may use, within its container's CPU quota.

    Raises:
        InputError: `count` is not a positive whole number.
    """
    token = _threads.set(_threads.get() if count is None else whole_number(count, "threads"))
    try:
        yield
    finally:
        _threads.reset(token)


def size_thread_pools(count: int | None = None) -> None:
    """Sizes the thread pools of the libraries that are not imported yet, and of child processes.

    With no count, a CPU quota sets the size, unless the user's own variable does.
    """
    if count:
        os.environ.update(dict.fromkeys(POOL_VARIABLES + BLAS_VARIABLES, str(count)))
    elif _cpu_quota() < (os.process_cpu_count() or 1):
        for name in POOL_VARIABLES:
            os.environ.setdefault(name, str(_cpu_quota()))


def share_cores() -> None:
    """Keeps libraries that are not imported yet from stalling when other jobs use the cores.

    Their idle threads would spin, and take the time that the working ones need.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        for name, value in SHORT_SPINS.items():
            os.environ.setdefault(name, value)


def limited_to(count: int | None) -> AbstractContextManager[None]:
    """Applies a command's `--threads` to the libraries' pools and to the block."""
    size_thread_pools(count)
    return threads(count)


def keep_to_one_thread() -> None:
    """Limits this process to one thread for good, so that later calls need not set limits."""
    global _blas_users, _process_threads
    with _blas_lock:
        _loaded_pools().limit(limits=1, user_api="blas")
        _blas_users, _process_threads = _blas_users + 1, 1


@contextmanager
def blas_threads() -> Iterator[None]:
    """Applies the limit of `threads` to every BLAS that is loaded by now, SciPy's too."""
    with _loaded_pools().limit(limits=thread_count(), user_api="blas"):
        yield


def in_parallel[T, R](work: Callable[[T], R], parts: Sequence[T]) -> list[R]:
    """Calls `work` on each part, on several threads. It must release the GIL to gain from them."""
    # BLAS threads spin after each product, which would starve the work between products.
    with _one_blas_thread():
        if len(parts) == 1 or (count := thread_count()) == 1:
            return [work(part) for part in parts]
        # A new thread does not inherit the caller's limit.
        with ThreadPoolExecutor(count, initializer=_threads.set, initargs=(count,)) as pool:
            return list(pool.map(work, parts))


def _loaded_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


_cached_pools = cache(_loaded_pools)


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """Limits BLAS to one thread in the whole process, until the last caller leaves its block."""
    global _blas_users, _blas_limit
    with _blas_lock:
        _blas_users += 1
        if _blas_users == 1:
            _blas_limit = _cached_pools().limit(limits=1, user_api="blas")
    try:
        yield
    finally:
        with _blas_lock:
            _blas_users -= 1
            if not _blas_users:
                _blas_limit.restore_original_limits()


def available_memory() -> int:
    """Returns the bytes that this process can still take, within its container's limits."""
    import psutil

    free: int = psutil.virtual_memory().available
    for folder in _cgroups("memory"):
        limit = _words(folder, "memory.max", "memory.limit_in_bytes")
        if limit and limit[0].isdigit():
            used = sum(map(int, _words(folder, "memory.current", "memory.usage_in_bytes")))
            words = _words(folder, "memory.stat")
            stat = dict(zip(words[::2], map(int, words[1::2]), strict=True))
            # The system frees these caches on demand. In v1, total_ includes child cgroups.
            for name in ("active_file", "inactive_file", "slab_reclaimable"):
                used -= stat.get(f"total_{name}", stat.get(name, 0))
            free = min(free, int(limit[0]) - max(used, 0))
    return max(free, 0)


def require_memory(needed: float, job: str, fix: str) -> None:
    """Raises InputError if `needed` bytes are not free, so that `job` is not killed halfway."""
    free = available_memory()
    if needed > free:
        raise InputError(
            f"{job} needs about {needed / 2**30:,.1f} GiB of memory "
            f"and {free / 2**30:,.1f} GiB is free. {fix}"
        )


@cache
def _cpu_quota() -> float:
    """Returns the smallest CPU quota on this process, rounded up to whole cores, or infinity."""
    quotas = (
        _words(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        for folder in _cgroups("cpu")
    )
    # No limit is written as "max" in v2, and as -1 in v1.
    cores = (math.ceil(int(q[0]) / int(q[1])) for q in quotas if q and q[0].isdigit())
    return min(cores, default=math.inf)


def _cgroups(controller: str) -> set[Path]:
    """Returns the folders of this process's cgroup and of its parents, in v2 and in v1.

    Some may not exist: a container may see its own cgroup as the root, under the host's name.
    """
    folders = {CGROUP, CGROUP / controller}
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root, own = CGROUP / controller if controllers else CGROUP, Path(name.lstrip("/"))
            folders.update(root / part for part in (own, *own.parents))
    return folders


def _words(folder: Path, *names: str) -> list[str]:
    """Returns the words of those of the named files that can be read."""
    paths = [folder / name for name in names if os.access(folder / name, os.R_OK)]
    return [word for path in paths for word in path.read_text().split()]
