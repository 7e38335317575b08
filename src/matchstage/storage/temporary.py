"""Names temporary files, and removes those that killed processes left behind.

Each `.NAME.TOKEN.tmp` has a `.NAME.TOKEN.lock`, which its process holds. The system frees the lock
when the process dies, so whoever can take it may remove the file.
"""

import glob
import logging
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_TOKEN_PATTERN = "[0-9a-f]" * 8
notes = logging.getLogger(__name__)


def hidden_beside(path: Path, ending: str) -> Path:
    """Returns `.NAME` plus `ending`, in the folder of the file that `path` leads to."""
    target = path.resolve()
    return target.parent / f".{target.name[:100]}{ending}"


@contextmanager
def holding(file: Path, *, blocking: bool = True, reentrant: bool = False) -> Iterator[None]:
    """Holds a lock file, and removes it afterwards.

    If it is taken and `blocking` is false, this raises TimeoutError.
    """
    # Commands that only read do not pay for this import.
    from filelock import FileLock

    # The file is empty, and any user who may write in its folder must be able to open it.
    lock = FileLock(file, mode=0o666, is_singleton=reentrant)
    with lock.acquire(blocking=blocking):
        try:
            yield
        finally:
            # A waiter notices that its file is gone, and makes another.
            # On Windows an open file cannot be removed, and filelock does it after the release.
            if lock.lock_counter == 1:
                with suppress(OSError):
                    file.unlink()


@contextmanager
def temporary_path(beside: Path, suffix: str = ".tmp") -> Iterator[Path]:
    """Yields an unused hidden name, and afterwards removes the file or folder that has it."""
    remove_leftovers(beside)
    path = hidden_beside(beside, f".{secrets.token_hex(4)}{suffix}")
    with holding(path.with_suffix(".lock")):
        try:
            yield path
        finally:
            _remove(path)


@contextmanager
def tracking_output(model: Path, output: Path) -> Iterator[None]:
    """Records beside a model that a job writes its users' data to `output`.

    If the job is killed, `remove_leftovers(model)` then finds its temporary files there too.
    """
    with ExitStack() as stack:
        # A job may use a model whose folder it cannot write to.
        if os.access(model.resolve().parent, os.W_OK):
            with suppress(OSError):
                record = stack.enter_context(temporary_path(model, ".job"))
                record.write_bytes(bytes(output.resolve()))
        yield


def remove_leftovers(path: Path) -> None:
    """Removes the temporary files that dead processes made for `path`, or for `path.checkpoint`."""
    prefix = hidden_beside(path, ".")
    for found in sorted(prefix.parent.glob(f"{glob.escape(prefix.name)}*{_TOKEN_PATTERN}.*")):
        if found.suffix not in (".tmp", ".job", ".lock") or len(Path(found.stem).suffix) != 9:
            continue
        # Its process is alive, or this one may not write here.
        with suppress(OSError), holding(found.with_suffix(".lock"), blocking=False):
            if found.suffix == ".job":
                remove_leftovers(Path(os.fsdecode(found.read_bytes())))
            if found.suffix != ".lock":
                _remove(found)


def _remove(path: Path) -> None:
    try:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    except OSError as error:
        notes.warning(f"Cannot remove {path}, which may hold users' data: {error}. Delete it.")
