"""Indexes find each query's top items. `build` and `load` give one for your own embeddings."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matchstage.index.standalone.item_index import ItemIndex, build, load

__all__ = ["ItemIndex", "build", "load"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'matchstage.index' has no attribute {name!r}")
    return getattr(import_module("matchstage.index.standalone.item_index"), name)
