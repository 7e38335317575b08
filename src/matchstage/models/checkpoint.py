"""A long fit's progress on disk. It holds networks alone: the rest is soon fitted again."""

import hashlib
import json
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from matchstage.errors import InputError
from matchstage.storage import archive

WRITING_SHARE = 0.05
"""At most this much of a fit's time goes on writing."""

notes = logging.getLogger(__name__)


class Checkpoint:
    def __init__(self, path: Path, about: dict[str, Any], resume: bool) -> None:
        """`about` is everything that the result depends on, by names that users know."""
        self.path, self._due = path, 0.0
        self._about = {
            name: hashlib.sha256(json.dumps(part).encode()).hexdigest()
            for name, part in about.items()
        }
        self.states: dict[str, Any] = {}
        """Each network's, as of its latest cycle."""
        if not path.exists():
            if resume:
                notes.warning(f"There is no {path}, so the fit starts from the beginning.")
            return
        tree = archive.read(path, verify=resume)
        if "about" not in tree:
            raise InputError(f"{path} is not a checkpoint, and would be overwritten. Move it away.")
        if not resume:
            notes.info(f"Starting again. --resume would go on from {path}.")
            return
        if differing := [name for name in about if tree["about"].get(name) != self._about[name]]:
            raise InputError(
                f"{path} is from a fit with a different {' and '.join(differing)}. "
                "Repeat that fit's command, or leave --resume out to start again."
            )
        self.states = tree["states"]

    def reread(self) -> None:
        """For a worker that starts again in the middle of a fit."""
        if self.path.exists():
            self.states = archive.read(self.path, verify=True)["states"]

    def keep(self, key: str, state: Callable[[], Any], *, now: bool = False) -> None:
        """`state` is called only if a write is due."""
        if now or time.monotonic() >= self._due:
            started, self.states[key] = time.monotonic(), state()
            archive.write(self.path, {"about": self._about, "states": self.states})
            self._due = started + (time.monotonic() - started) / WRITING_SHARE
