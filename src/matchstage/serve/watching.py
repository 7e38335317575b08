"""Watches the model file and the exclude files, in the supervisor, and publishes their changes."""

import gc
import hashlib
import logging
import math
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from watchdog.events import FileMovedEvent, FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer

from matchstage.data.vocabulary import Vocabulary
from matchstage.errors import InputError, some_of
from matchstage.serve.answers import Answers
from matchstage.serve.worker_state import Publisher, WorkerState, load_copy

CAN_REPLACE_OPEN_FILES = os.name != "nt"

logger = logging.getLogger(__name__)


class FileVersion(NamedTuple):
    """The parts of a file's status that change when it is written or replaced."""

    inode: int
    size: int
    written: int
    changed: int

    @classmethod
    def of(cls, file: Path | int) -> FileVersion | None:
        """Returns the version of a path or descriptor, or None if the file is missing."""
        try:
            status = os.stat(file)  # noqa: PTH116
        except OSError:
            return None
        return cls(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class ExcludeFile(FileSystemEventHandler):
    """Excludes an id as soon as it is in the file, and frees it only when the file is replaced.

    A file that is written in place looks the same when half written as when complete. One that
    arrives by a rename, or by a move of a symbolic link, was completed first.
    """

    def __init__(self, path: Path, items: Vocabulary) -> None:
        self.path, self.ids = path, set[str]()
        self._target, self._version = os.path.realpath(path), FileVersion.of(path)
        self._complete: FileVersion | None = None
        """The latest version that is known to be complete."""
        self._file: BinaryIO | None = None
        self._is_read, self._warn_at = False, math.inf
        self._read(items)
        self._hold_open()

    def on_moved(self, event: FileSystemEvent) -> None:
        if Path(os.fsdecode(event.dest_path)).name == self.path.name:
            self._complete = FileVersion.of(self.path)

    def poll(self, items: Vocabulary) -> bool:
        """Reads the file if it is new. Returns whether the file or the excluded ids changed."""
        version = FileVersion.of(Path(target := os.path.realpath(self.path)))
        if target != self._target:
            # Kubernetes swaps a mounted file like this, by a link to a folder above it.
            self._target, self._complete = target, version
        if version == self._version:
            return self._is_read and self.ids != self.listed and self._free_unlisted()
        self._version, self._is_read = version, False
        earlier = FileVersion.of(self._file.fileno()) if self._file else None
        if version and earlier and version.inode != earlier.inode:
            self._hold_open()
            # A rename from another folder raises no event. It shows in this: the new file was
            # written before the earlier one lost its name.
            self._complete = version if version.written < earlier.changed else self._complete
        self._read(items)
        return True

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _hold_open(self) -> None:
        """Keeps the file open, so that its inode is not reused and shows when it lost its name."""
        file = self.path.open("rb") if CAN_REPLACE_OPEN_FILES else None
        self.close()
        self._file = file

    def _free_unlisted(self) -> bool:
        if self._version == self._complete:
            self.ids = set(self.listed)
            return True
        if time.monotonic() > self._warn_at:
            self._warn_at = math.inf
            logger.warning(
                f"{self.path} was written in place, so the ids that left it stay excluded. "
                "To free them, write a new file and rename it over this one."
            )
        return False

    def _read(self, items: Vocabulary) -> None:
        from matchstage.data.reading.lists import BadLineError, read_id_list

        try:
            self.listed = set(read_id_list(self.path, items))
        except BadLineError as error:
            self.ids.update(error.ids)
            raise
        self.ids |= self.listed
        self._is_read, self._warn_at = True, time.monotonic() + 1


class Watcher:
    """Keeps a verified copy of the model, and the excluded ids, up to date for the workers."""

    def __init__(self, model: Path, exclude: list[Path]) -> None:
        """Reads the files. Raises InputError if one cannot be used."""
        self.publisher, self._state, self._path = Publisher(), WorkerState(), model
        self._tried = self._latest = FileVersion.of(model)
        self._copy = self._copy_model()
        self._excludes = [ExcludeFile(path, self.model.items) for path in exclude]
        self._renames, self._unknown_count = Observer(), 0
        for file in self._excludes:
            self._renames.schedule(file, str(file.path.parent), event_filter=[FileMovedEvent])
        self._renames.start()
        self._publish()

    def poll(self) -> None:
        """Publishes any change to the files. One that cannot be used is logged and counted."""
        previous_copy = self._copy
        changes = [self._reload("model", self._poll_model)]
        changes += [
            self._reload("exclude", partial(f.poll, self.model.items)) for f in self._excludes
        ]
        if any(changes):
            self._publish()
        if self._copy is not previous_copy:
            previous_copy.close()
        if changes[0]:
            # A reference cycle could keep a replaced or refused copy mapped.
            gc.collect()

    def close(self) -> None:
        """Stops watching, and closes every file."""
        self._renames.stop()
        self._copy.close()
        for file in self._excludes:
            file.close()

    def _reload(self, kind: str, poll: Callable[[], bool]) -> bool:
        """Returns whether there was a reload or a failure to count."""
        try:
            changed = poll()
        except Exception as error:
            self._state.failures[kind] += 1
            logger.error(f"The {kind} file was not reloaded, so the earlier one is used. {error}")
            return True
        self._state.reloads[kind] += changed
        return changed

    def _poll_model(self) -> bool:
        before = self._latest
        self._latest = now = FileVersion.of(self._path)
        # A file that is still growing is being copied in.
        if now == self._tried or (before and now and before != now and before.inode == now.inode):
            return False
        self._tried = now
        self._copy = self._copy_model()
        logger.info(f"Now serving {self.model!r}, sha256 {self._state.sha256[:12]}.")
        return True

    def _copy_model(self) -> BinaryIO:
        """Copies and verifies the model file, makes it the current model, and returns the copy."""
        with ExitStack() as on_failure:
            try:
                with self._path.open("rb") as source:
                    copy = on_failure.enter_context(tempfile.TemporaryFile())
                    shutil.copyfileobj(source, copy, 2**22)
                    written = os.fstat(source.fileno()).st_mtime
                copy.seek(0)
                sha256 = hashlib.file_digest(copy, "sha256").hexdigest()
            except OSError as error:
                with suppress(OSError):
                    # On a full disk, closing the copy fails in the same way.
                    on_failure.close()
                opening, folder = error.filename == str(self._path), tempfile.gettempdir()
                act = "open" if opening else f"make a copy in {folder} of"
                raise InputError(f"Cannot {act} {self._path}: {error.strerror}.") from error
            Answers(model := load_copy(copy, str(self._path), verify=True), sha256, []).warm()
            on_failure.pop_all()
        self.model, self._state.sha256, self._state.written = model, sha256, written
        return copy

    def _publish(self) -> None:
        excluded = self._state.excluded = sorted(set().union(*(f.ids for f in self._excludes)))
        self._state.held = sum(len(file.ids - file.listed) for file in self._excludes)
        self.publisher.publish(self._state, self._copy)
        rows = self.model.catalog.rows(excluded).tolist()
        unknown = [id_ for id_, row in zip(excluded, rows, strict=True) if row < 0]
        if unknown and len(unknown) != self._unknown_count:
            some = some_of(unknown)
            logger.warning(f"{len(unknown):,} excluded ids are not items of this model: {some}.")
        self._unknown_count = len(unknown)
