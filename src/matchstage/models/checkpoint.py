"""Keeps a long fit's progress on disk. It holds only networks, since the rest refits quickly."""

import hashlib
import json
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from matchstage.errors import InputError
from matchstage.storage import archive

MAX_WRITE_TIME_SHARE = 0.05
"""At most this share of a fit's time is spent on writing checkpoints."""
FORMAT = 2
"""Raise this when the layout of a network's state changes."""

notes = logging.getLogger(__name__)


class Checkpoint:
    """The training state of each network in a fit, and the file that holds it."""

    def __init__(self, path: Path, about: dict[str, Any], resume: bool) -> None:
        """Opens the file, and with `resume` reads its states.

        `about` has everything that the result depends on, under names that users know. Raises
        InputError if the file is not a checkpoint, or is to be resumed and is from another fit.
        """
        about = about | {"checkpoint format": FORMAT}
        self.path, self._due = path, 0.0
        self._about = {
            name: hashlib.sha256(json.dumps(part).encode()).hexdigest()
            for name, part in about.items()
        }
        self.states: dict[str, Any] = {}
        """Each network's state at its latest saved cycle."""
        if not path.exists():
            if resume:
                notes.warning(f"There is no {path}, so the fit starts from the beginning.")
            return
        tree = archive.read(path, verify=resume)
        if "about" not in tree:
            raise InputError(f"{path} is not a checkpoint, and would be overwritten. Move it away.")
        if not resume:
            notes.info(f"Starting again. --resume would continue from {path}.")
            return
        if differing := [name for name in about if tree["about"].get(name) != self._about[name]]:
            raise InputError(
                f"{path} is from a fit with a different {' and '.join(differing)}. "
                "Repeat that fit's command, or leave --resume out to start again."
            )
        self.states = tree["states"]

    def reread(self) -> None:
        """Reads the states again, for a worker that restarts in the middle of a fit."""
        if self.path.exists():
            self.states = archive.read(self.path, verify=True)["states"]

    def save(self, key: str, state: Callable[[], Any], *, now: bool = False) -> None:
        """Writes `state()` under `key` if a write is due, or `now`. Otherwise it is not called."""
        if now or time.monotonic() >= self._due:
            started, self.states[key] = time.monotonic(), state()
            archive.write(self.path, {"about": self._about, "states": self.states})
            self._due = started + (time.monotonic() - started) / MAX_WRITE_TIME_SHARE
