"""Converts dataclasses to and from the tree that an archive holds.

A field's key in the file is declared beside it, so renaming the field does not change the format.
"""

from collections.abc import Callable, Mapping
from dataclasses import field, fields, is_dataclass
from functools import partial
from typing import Any

import numpy as np

from matchstage.arrays import digest
from matchstage.errors import InputError
from matchstage.storage import deferred
from matchstage.storage.archive import Tree


def saved(key: str | None, read: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Declares a field that is stored under `key`. None leaves it out of the file.

    `read` converts the stored value back: a dataclass, or any function. `options` go to `field`.
    """
    return field(metadata={"key": key, "read": read}, **options)


def keys(kind: Any) -> dict[str, str]:
    """Returns the name of each stored field of a dataclass, by its key."""
    return {key: entry.name for entry in fields(kind) if (key := entry.metadata["key"])}


def to_tree(part: Any) -> Any:
    """Returns a dataclass's saved fields, with its `kind` if it is one of several."""
    if isinstance(part, list | tuple):
        return [to_tree(each) for each in part]
    if not is_dataclass(part):
        return part
    kind = {"kind": part.kind} if hasattr(part, "kind") else {}
    return kind | {
        key: to_tree(getattr(part, entry.name))
        for entry in fields(part)
        if (key := entry.metadata["key"])
    }


def from_tree(read: Any, tree: Any) -> Any:
    """Rebuilds a dataclass, or a list of them. A key that an older file lacks takes its default."""
    if tree is None or read is None:
        return deferred.read_all(tree)
    if not is_dataclass(read):
        return read(tree)
    if isinstance(tree, list):
        return [from_tree(read, each) for each in tree]
    entries = {entry.metadata["key"]: entry for entry in fields(read)}
    if unknown := tree.keys() - {"kind", *entries}:
        raise ValueError(f"this release has no {min(unknown)!r}, which a newer one may")
    values, waiting = {}, dict[str, Callable[[], Any]]()
    for key in tree.keys() & entries:
        name, own = entries[key].name, entries[key].metadata["read"]
        if deferred.can_wait(read, name, tree[key]):
            waiting[name] = partial(_on_first_use, read, key, tree[key])
        else:
            values[name] = from_tree(own, tree[key])
    return deferred.with_waiting(read, values, waiting)


def _on_first_use(kind: Any, key: str, tree: Any) -> Any:
    """Rebuilds a field that waited. It finds its own reader, since a reader may not pickle."""
    (entry,) = (entry for entry in fields(kind) if entry.metadata["key"] == key)
    try:
        return from_tree(entry.metadata["read"], tree)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"Cannot read the model's {key}: {error}.") from error


def same(tree: Any, other: Any) -> bool:
    """Returns whether two trees hold the same values."""
    if isinstance(tree, dict) and isinstance(other, dict):
        return tree.keys() == other.keys() and all(same(tree[key], other[key]) for key in tree)
    if isinstance(tree, list) and isinstance(other, list):
        return len(tree) == len(other) and all(map(same, tree, other, strict=True))
    return np.array_equal(tree, other, equal_nan=isinstance(tree, np.ndarray) and other is not None)


def digest_of(tree: Any) -> str:
    """Returns a fingerprint of a tree's values."""
    if isinstance(tree, np.ndarray):
        return digest(tree)
    if isinstance(tree, dict | list):
        tree = [digest_of(each) for each in (tree.values() if isinstance(tree, dict) else tree)]
    return digest(np.frombuffer(repr(tree).encode(), np.uint8))


def one_of(kinds: Mapping[str, Any]) -> Callable[[Tree], Any]:
    """Returns a reader for a part whose class is named by its `kind`."""

    def read(tree: Tree) -> Any:
        if tree["kind"] not in kinds:
            raise ValueError(f"this release has no {tree['kind']!r}, which a newer one may")
        return from_tree(kinds[tree["kind"]], tree)

    return read
