"""The supervisor's watch on the model file and the exclude file."""

import hashlib
import logging
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from matchstage.data.vocabulary import Vocabulary
from matchstage.errors import InputError
from matchstage.recommender.recommender import load
from matchstage.serve.answers import Answers
from matchstage.serve.board import Notice

SETTLING_SECONDS = 1.0
notes = logging.getLogger(__name__)


class Stamp(NamedTuple):
    inode: int
    size: int
    written: int
    changed: int

    @classmethod
    def of(cls, file: Path | int) -> "Stamp | None":
        try:
            status = os.stat(file)  # noqa: PTH116
        except OSError:
            return None
        return cls(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class Bans:
    """Ids are banned as soon as they are in the file, and freed only by a whole new file.

    A file that is written in place looks the same half done as done. One that is renamed into
    place was finished first.
    """

    def __init__(self, path: Path, items: Vocabulary) -> None:
        self.path, self._stamp = path, Stamp.of(path)
        self.ids = self.listed = self._read(items)
        # Held open, its inode cannot be reused, and tells when it lost its name.
        self._file: BinaryIO = path.open("rb")
        self._renamed_at: float | None = None

    def poll(self, items: Vocabulary) -> bool:
        """Whether the file or the bans changed."""
        if (stamp := Stamp.of(self.path)) == self._stamp:
            if self._renamed_at is None or time.monotonic() - self._renamed_at < SETTLING_SECONDS:
                return False
            self._renamed_at, freed, self.ids = None, self.ids != self.listed, self.listed
            return freed
        self._stamp, self._renamed_at, earlier = stamp, None, Stamp.of(self._file.fileno())
        renamed = False
        if stamp and earlier and stamp.inode != earlier.inode:
            self._file, former = self.path.open("rb"), self._file
            former.close()
            renamed = stamp.written < stamp.changed or stamp.written <= earlier.changed
        self.listed = self._read(items)
        self.ids = self.ids | self.listed
        if renamed:
            self._renamed_at = time.monotonic()
        elif held := len(self.ids - self.listed):
            notes.warning(
                f"{self.path} was written in place, so {held:,} ids that left it stay banned. "
                "To free them, write a new file and rename it over this one."
            )
        return True

    def close(self) -> None:
        self._file.close()

    def _read(self, items: Vocabulary) -> set[str]:
        from matchstage.data.reading.lists import read_id_list

        return set(read_id_list(self.path, items))


class Watcher:
    def __init__(self, model: Path, exclude: list[Path], folder: Path) -> None:
        """Raises InputError if a file is of no use."""
        self._path, self._folder, self.notice = model, folder, Notice()
        self._taken = self._latest = Stamp.of(model)
        self._take_model()
        self._bans = [Bans(path, self.model.items) for path in exclude]
        self._posted = False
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
            reason = f"Cannot copy {self._path} to {self._folder}: {error.strerror}."
            raise InputError(reason) from error
        except InputError as error:
            raise InputError(str(error).replace(str(draft), str(self._path))) from error
        finally:
            draft.unlink(missing_ok=True)
        self.model, self.notice.sha256, self.notice.written = model, sha256, written

    def _post(self) -> None:
        self.notice.banned = sorted(set().union(*(bans.ids for bans in self._bans)))
        self.notice.held = sum(len(bans.ids - bans.listed) for bans in self._bans)
        self.notice.post(self._folder)
        self._posted = True
        for copy in self._folder.glob("?" * len(self.notice.sha256)):
            if copy.name != self.notice.sha256:
                copy.unlink()
