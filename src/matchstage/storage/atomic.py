"""Replaces a file in one step, so that a crash leaves the earlier one whole."""

import errno
import io
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from matchstage.errors import InputError
from matchstage.storage.temporary import hidden_beside, holding, temporary_path

notes = logging.getLogger(__name__)


def check_writable(path: Path) -> None:
    """Raises InputError if no file can be written at `path`. Call it before long work."""
    folder = path.resolve().parent
    if path.exists() and not path.is_file():
        raise InputError(f"Cannot write {path}: it is a folder or a device. Name a file.")
    if not folder.is_dir():
        raise InputError(f"Cannot write {path}: the folder {folder} does not exist.")
    if not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {path}: the folder {folder} is read-only.")


@contextmanager
def locked(path: str | os.PathLike[str]) -> Iterator[None]:
    """Keeps other processes and threads from writing a model file while the block runs.

    If another holds the lock, this logs a note and waits. Readers never wait. Load the model inside
    the block, so that the change builds on the latest one:

        with ms.locked("shop.model"):
            ms.update(ms.load("shop.model"), "today.csv").save("shop.model")

    Args:
        path: The model file, or a symbolic link to it. It need not exist yet.

    Raises:
        InputError: No file can be written at `path`.
    """
    check_writable(Path(path))
    file = hidden_beside(Path(path), ".lock")
    with ExitStack() as stack:
        try:
            stack.enter_context(holding(file, blocking=False, reentrant=True))
        except TimeoutError:
            notes.warning(f"Waiting for another job to finish writing {path}.")
            stack.enter_context(holding(file, reentrant=True))
        yield


@contextmanager
def replacing(path: Path, *, private: bool) -> Iterator[BinaryIO]:
    """Yields a file that takes the place of `path`, on disk, once the block has succeeded.

    It keeps the permissions of the file that it replaces. A new `private` file has mode 0600.
    """
    check_writable(path)
    target = path.resolve()
    mode = 0o600 if private or target.exists() else 0o666
    try:
        with temporary_path(target) as draft:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                yield file
                file.flush()
                if target.exists():
                    copy_permissions(target, draft)
                os.fsync(file.fileno())
            draft.replace(target)
    except OSError as error:
        reason = error.strerror or error
        raise InputError(f"Cannot write {path}: {reason}. Nothing was replaced.") from error
    sync_folder(target.parent)


def copy_permissions(old: Path, new: Path) -> None:
    """Gives `new` the mode, access list, group and owner of `old`, as far as this user may."""
    wanted, found = old.stat(), new.stat()
    # Some file systems have no modes.
    with suppress(PermissionError):
        shutil.copystat(old, new)
    os.utime(new)
    if found.st_gid != wanted.st_gid:
        try:
            os.chown(new, -1, wanted.st_gid)
        except OSError:
            # The old group's rights must not pass to another group.
            new.chmod(wanted.st_mode & 0o707 | (wanted.st_mode & 0o007) << 3)
            notes.warning(f"{old} loses its group {wanted.st_gid}, which this user is not in.")
    if found.st_uid != wanted.st_uid:
        try:
            os.chown(new, wanted.st_uid, -1)
        except OSError:
            notes.warning(f"{old} now belongs to this user. Only root can keep another's owner.")


def sync_folder(folder: Path) -> None:
    """Writes a folder's list of names to disk, so that a rename in it survives a power cut."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # Windows cannot open a folder, and some network file systems cannot sync one.
        if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP):
            raise


def write_parquet(table: Any, path: Path, *, private: bool, **options: Any) -> None:
    """Writes a Polars table through a buffer, so that a full disk is an ordinary OSError."""
    table.write_parquet(buffer := io.BytesIO(), compression="lz4", **options)
    with replacing(path, private=private) as file:
        file.write(buffer.getbuffer())


@contextmanager
def scratch_folder(beside: Path) -> Iterator[Path]:
    """Yields a private folder on the same disk as `beside`, and removes it afterwards."""
    check_writable(hidden_beside(beside, ".tmp"))
    with temporary_path(beside) as folder:
        folder.mkdir(0o700)
        yield folder
