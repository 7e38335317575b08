"""Dataclasses to and from the tree that an archive holds."""

from dataclasses import fields, is_dataclass
from typing import Any

from matchstage.storage.archive import Tree

UNSAVED = "unsaved"
"""In a field's metadata."""


def to_tree(part: Any) -> Any:
    """A dataclass as its fields, with its `kind` if it is one of several."""
    if isinstance(part, list | tuple):
        return [to_tree(each) for each in part]
    if not is_dataclass(part):
        return part
    kind = {"kind": part.kind} if hasattr(part, "kind") else {}
    saved = [entry.name for entry in fields(part) if UNSAVED not in entry.metadata]
    return kind | {name: to_tree(getattr(part, name)) for name in saved}


def from_tree(kinds: dict[str, Any], state: Tree) -> Any:
    if (kind := state.pop("kind")) not in kinds:
        raise ValueError(f"this release has no {kind!r}, which a newer one may")
    return kinds[kind](**state)
