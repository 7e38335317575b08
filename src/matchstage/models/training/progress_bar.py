"""Shows how training is going."""

import time
from collections.abc import Iterator, Sequence

from rich import progress
from rich.console import Console

from matchstage.models.base import Job


class ProgressBar:
    """Draws a bar on a terminal or in Jupyter. Anywhere else it logs one line per cycle."""

    def __init__(self, job: Job) -> None:
        self._note = job.note
        self._console = Console(stderr=True)
        self._drawn = self._console.is_terminal or self._console.is_jupyter
        self._status = ""
        self._started = time.monotonic()

    def track[T](self, label: str, steps: Sequence[T]) -> Iterator[T]:
        columns = (
            progress.TextColumn(label),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn(self._status),
        )
        if not self._drawn:
            yield from steps
            return
        with progress.Progress(*columns, console=self._console, transient=True) as bar:
            yield from bar.track(steps)

    def report(self, label: str, status: str) -> None:
        self._status = status
        if not self._drawn:
            self._note(f"{label}: {status} ({time.monotonic() - self._started:.1f} s)")
