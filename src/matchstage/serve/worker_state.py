"""Sends the model and the excluded ids from the supervisor to its workers.

Workers never read the watched files. So a worker that starts while those are damaged serves what
the others serve, and overwriting the model cannot change the pages that a request is reading.

The model holds users' events, so its copy is a temporary file with no name, which workers get as
a descriptor. The system frees it when the last process lets go of it, even after SIGKILL.
"""

import mmap
import os
import sys
import threading
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path
from typing import Any, BinaryIO

from matchstage.recommender.recommender import Recommender, from_tree
from matchstage.serve.answers import Answers
from matchstage.storage import archive

if sys.platform == "win32":
    from msvcrt import get_osfhandle as _to_handle
    from msvcrt import open_osfhandle

    def _to_descriptor(handle: int) -> int:
        return open_osfhandle(handle, os.O_RDONLY)
else:
    _to_handle = _to_descriptor = int


@dataclass
class WorkerState:
    """What every worker must serve and report, apart from the model's own bytes."""

    sha256: str = ""
    """The hash of the model file."""
    written: float = 0.0
    """When the model file was last written, in seconds since 1970."""
    excluded: list[str] = field(default_factory=list)
    held: int = 0
    """The count of ids that stay excluded because their file was edited in place."""
    reloads: dict[str, int] = field(default_factory=lambda: {"model": 0, "exclude": 0})
    failures: dict[str, int] = field(default_factory=lambda: {"model": 0, "exclude": 0})


class Publisher:
    """The supervisor's side, which sends the latest state to each worker.

    A publisher that is passed to a new process arrives there as a `Subscriber`.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._latest: tuple[WorkerState, BinaryIO] | None = None

    def publish(self, state: WorkerState, copy: BinaryIO) -> None:
        """Sends out a state and its copy of the model. The previous copy may then be closed."""
        with self._changed:
            self._latest = deepcopy(state), copy
            self._changed.notify_all()

    def subscribe(self) -> Subscriber:
        """Returns the receiving side for one more worker."""
        ours, theirs = Pipe()
        threading.Thread(target=self._feed, args=(ours, theirs), daemon=True).start()
        return Subscriber(theirs)

    def __reduce__(self) -> tuple[Any, ...]:
        # uvicorn pickles the application's arguments once for each worker that it starts.
        return Subscriber, (self.subscribe().connection,)

    def _feed(self, ours: Connection, theirs: Connection) -> None:
        """Answers each of a worker's requests with the next state, until the worker ends."""
        sent = None
        with ours, suppress(EOFError, OSError, ValueError):
            while worker := ours.recv():
                if worker != os.getpid():
                    # It is kept open until the worker has its own descriptor.
                    theirs.close()
                with self._changed:
                    while self._latest is None or self._latest is sent:
                        self._changed.wait()
                    state, copy = sent = self._latest
                    descriptor = os.dup(copy.fileno())
                with open(descriptor, "rb"):  # noqa: PTH123
                    ours.send(state)
                    send_handle(ours, _to_handle(descriptor), worker)


class Subscriber:
    """A worker's side, which holds the state that the worker serves."""

    answers: Answers
    state = WorkerState()

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def receive(self) -> bool:
        """Waits for the next state and serves it. Returns whether its model is new.

        Raises EOFError or ConnectionError once the supervisor has ended.
        """
        self.connection.send(os.getpid())
        state: WorkerState = self.connection.recv()
        is_new = state.sha256 != self.state.sha256
        with open(_to_descriptor(recv_handle(self.connection)), "rb") as copy:  # noqa: PTH123
            model = load_copy(copy, "the server's copy") if is_new else self.answers.model
        (answers := Answers(model, state.sha256, state.excluded)).warm()
        self.answers, self.state = answers, state
        return is_new


def load_copy(copy: BinaryIO, name: str, verify: bool = False) -> Recommender:
    """Maps a model from an open file, in memory that all processes share. `name` is for errors."""

    class Reader(mmap.mmap):
        """Reads at its own position. The descriptor's position is shared between processes."""

        fileno, name = copy.fileno, copy.name

    if not os.fstat(copy.fileno()).st_size:
        raise archive.damaged(Path(name), ValueError("it is empty"))
    reader = Reader(copy.fileno(), 0, access=mmap.ACCESS_READ)
    return from_tree(archive.read_file(reader, Path(name), verify, shared=True), Path(name))
