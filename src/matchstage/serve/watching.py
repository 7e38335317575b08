"""The supervisor's watch on the model file and the exclude file."""

import hashlib
import logging
import math
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from watchdog.events import FileMovedEvent, FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer

from matchstage.data.vocabulary import Vocabulary
from matchstage.errors import InputError, some_of
from matchstage.recommender.recommender import load
from matchstage.serve.answers import Answers
from matchstage.serve.board import Notice

notes = logging.getLogger(__name__)


class Stamp(NamedTuple):
    inode: int
    size: int
    written: int
    changed: int

    @classmethod
    def of(cls, file: Path | int) -> Stamp | None:
        try:
            status = os.stat(file)  # noqa: PTH116
        except OSError:
            return None
        return cls(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class Bans(FileSystemEventHandler):
    """Ids are banned as soon as they are in the file, and freed only by a whole new file.

    A file that is written in place looks the same half done as done. One that is renamed into
    place was finished first.
    """

    def __init__(self, path: Path, items: Vocabulary) -> None:
        self.path, self._stamp, self.ids = path, Stamp.of(path), set[str]()
        self._is_read, self._warn_at = False, math.inf
        self._read(items)
        # Held open, its inode cannot be reused, and tells when it lost its name.
        self._file: BinaryIO = path.open("rb")
        self._whole: Stamp | None = None
        """The file as it was when it was last renamed into place."""

    def on_moved(self, event: FileSystemEvent) -> None:
        if Path(os.fsdecode(event.dest_path)).name == self.path.name:
            self._whole = Stamp.of(self.path)

    def poll(self, items: Vocabulary) -> bool:
        """Whether the file or the bans changed."""
        if (stamp := Stamp.of(self.path)) == self._stamp:
            if self._is_read and stamp == self._whole and self.ids != self.listed:
                self.ids = set(self.listed)
                return True
            if self._is_read and self.ids != self.listed and time.monotonic() > self._warn_at:
                self._warn_at = math.inf
                notes.warning(
                    f"{self.path} was written in place, so the ids that left it stay banned. "
                    "To free them, write a new file and rename it over this one."
                )
            return False
        self._stamp, self._is_read, earlier = stamp, False, Stamp.of(self._file.fileno())
        if stamp and earlier and stamp.inode != earlier.inode:
            self._file, former = self.path.open("rb"), self._file
            former.close()
            # A rename from another folder, or of a link, raises no event here.
            self._whole = stamp if stamp.written < earlier.changed else self._whole
        self._read(items)
        return True

    def close(self) -> None:
        self._file.close()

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
    def __init__(self, model: Path, exclude: list[Path], folder: Path) -> None:
        """Raises InputError if a file is of no use."""
        self._path, self._folder, self.notice = model, folder, Notice()
        self._taken = self._latest = Stamp.of(model)
        self._take_model()
        self._bans = [Bans(path, self.model.items) for path in exclude]
        self._renames, self._posted, self._unknown = Observer(), False, 0
        for bans in self._bans:
            self._renames.schedule(bans, str(bans.path.parent), event_filter=[FileMovedEvent])
        self._renames.start()
        self._post()

    def poll(self) -> None:
        self._try("model", self._poll_model)
        for bans in self._bans:
            self._try("exclude", partial(bans.poll, self.model.items))
        if not self._posted:
            with suppress(InputError):
                # On a full disk, it is tried again at the next poll.
                self._post()

    def close(self) -> None:
        self._renames.stop()
        for bans in self._bans:
            bans.close()

    def _try(self, file: str, take: Callable[[], bool]) -> None:
        try:
            if not take():
                return
            self.notice.reloads[file] += 1
        except Exception as error:
            self.notice.failures[file] += 1
            notes.error(f"The {file} file was not taken up, and the earlier one stands. {error}")
        self._posted = False

    def _poll_model(self) -> bool:
        before = self._latest
        self._latest = now = Stamp.of(self._path)
        # A file that is still growing is being copied in.
        if now == self._taken or (before and now and before != now and before.inode == now.inode):
            return False
        self._taken = now
        self._take_model()
        notes.info(f"Now serving {self.model!r}, sha256 {self.notice.sha256[:12]}.")
        return True

    def _take_model(self) -> None:
        draft = self._folder / "draft"
        try:
            with self._path.open("rb") as source, draft.open("w+b") as copy:
                shutil.copyfileobj(source, copy, 2**22)
                copy.seek(0)
                sha256 = hashlib.file_digest(copy, "sha256").hexdigest()
                written = os.fstat(source.fileno()).st_mtime
            Answers(model := load(draft, verify=True), sha256, []).warm()
            draft.replace(self._folder / sha256)
        except OSError as error:
            act = (
                "open" if error.filename == str(self._path) else f"make a copy in {self._folder} of"
            )
            raise InputError(f"Cannot {act} {self._path}: {error.strerror}.") from error
        except InputError as error:
            raise InputError(str(error).replace(str(draft), str(self._path))) from error
        finally:
            draft.unlink(missing_ok=True)
        self.model, self.notice.sha256, self.notice.written = model, sha256, written

    def _post(self) -> None:
        self.notice.banned = sorted(set().union(*(bans.ids for bans in self._bans)))
        self.notice.held = sum(len(bans.ids - bans.listed) for bans in self._bans)
        self.notice.post(self._folder)
        rows = self.model.item_rows(self.notice.banned).tolist()
        unknown = [id_ for id_, row in zip(self.notice.banned, rows, strict=True) if row < 0]
        if unknown and len(unknown) != self._unknown:
            some = some_of(unknown)
            notes.warning(f"{len(unknown):,} excluded ids are not items of this model: {some}.")
        self._unknown = len(unknown)
        self._posted = True
        for copy in self._folder.glob("?" * len(self.notice.sha256)):
            if copy.name != self.notice.sha256:
                copy.unlink()
