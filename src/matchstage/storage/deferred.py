"""Lets the fields of a saved part stay in the file until they are first used."""

from collections.abc import Callable
from typing import Any

import numpy as np

_WAITING = "_waiting"
"""The attribute that maps each deferred field to the function that builds it."""


class Unread:
    """Stands for an array of an open archive. `read` copies and verifies it, once."""

    def __init__(self, read: Callable[[], np.ndarray]) -> None:
        self._source: Callable[[], np.ndarray] | np.ndarray = read

    def read(self) -> np.ndarray:
        if callable(source := self._source):
            # The file closes when the last such function is dropped.
            source = self._source = source()
        return source

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self.read(),)


class _Deferrable:
    """Python asks this descriptor only while the instance has no value of that name."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, part: Any, owner: type | None = None) -> Any:
        if part is None:
            return self
        return vars(part).setdefault(self._name, vars(part)[_WAITING][self._name]())


def defers[T: type](*names: str) -> Callable[[T], T]:
    """Marks the fields of a dataclass that may wait for their first use. It goes above that one."""

    def mark(kind: T) -> T:
        for name in names:
            setattr(kind, name, _Deferrable(name))
        return kind

    return mark


def can_wait(kind: Any, name: str, tree: Any) -> bool:
    """Returns whether this field of a dataclass is marked, and its tree has an unread array."""
    return isinstance(getattr(kind, name, None), _Deferrable) and _has_unread(tree)


def with_waiting(kind: Any, values: dict[str, Any], waiting: dict[str, Callable[[], Any]]) -> Any:
    """Makes a dataclass with these values. The `waiting` functions give the rest on first use."""
    part = kind(**values, **dict.fromkeys(waiting))
    for name in waiting:
        del vars(part)[name]
    if waiting:
        vars(part)[_WAITING] = waiting
    return part


def read_all(tree: Any) -> Any:
    """Returns the tree with each unread array read."""
    if isinstance(tree, dict):
        return {key: read_all(branch) for key, branch in tree.items()}
    if isinstance(tree, list):
        return [read_all(branch) for branch in tree]
    return tree.read() if isinstance(tree, Unread) else tree


def _has_unread(tree: Any) -> bool:
    if isinstance(tree, dict | list):
        return any(map(_has_unread, tree.values() if isinstance(tree, dict) else tree))
    return isinstance(tree, Unread)
