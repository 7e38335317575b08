"""Runs the fits of a comparison or a search, on this machine or on a cluster."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol


class Workers(Protocol):
    def width(self, device: str) -> int:
        """Returns how many fits run at once."""
        ...

    def map[T, R](self, work: Callable[[T], R], parts: Sequence[T], device: str) -> Iterable[R]: ...


class ThisMachine:
    def width(self, device: str) -> int:
        return 1

    def map[T, R](self, work: Callable[[T], R], parts: Sequence[T], device: str) -> Iterable[R]:
        return map(work, parts)
