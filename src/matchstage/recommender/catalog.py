"""The items that a model can list, and which of them are on offer."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from matchstage.arrays import Ints, Mask
from matchstage.data.attributes import ItemTable
from matchstage.data.choices import Choices
from matchstage.data.interactions import Interactions
from matchstage.index.filters import Allowed
from matchstage.recommender.request import Request
from matchstage.storage import large, parts
from matchstage.storage.parts import saved


@dataclass(frozen=True, eq=False)
class Catalog(ItemTable):
    """Item number i has the id ids[i]. The log's items come first, and then the new items.

    A new item has no events. Only `content` and the fallback have a row for it.
    """

    choices: Choices = saved(None, default_factory=Choices)
    """How the model's log was read, which says how to read ids."""
    banned: Ints = saved(None, default_factory=lambda: np.empty(0, np.int32))
    """Items that no list may have, such as those in a server's exclude file."""

    @classmethod
    def of(cls, log: Interactions, source: Any = None) -> Catalog:
        """Returns the items of a log, and those of the file or table `source`, if any."""
        catalog = cls(log.items, choices=log.choices)
        return catalog if source is None else catalog.with_source(source)

    def __len__(self) -> int:
        return len(self.ids)

    def rows(self, ids: list[str]) -> Ints:
        """Returns each id's item number, or -1."""
        large.check_unchanged(self.ids.keys)
        return self.ids.find(ids, self.choices.verbatim_items)

    def names_of(self, rows: Ints) -> list[str] | None:
        return None if self.names is None else self.names.take(rows)

    def is_new(self, rows: Ints) -> Mask:
        return np.asarray(rows >= len(self) - self.ids.new)

    def with_source(self, source: Any) -> Catalog:
        """Takes in a file or table. What it does not give stays as it is."""
        from matchstage.data.reading.catalogs import read_catalog

        return self.updated_by(read_catalog(source, self.choices, self))

    def carried_to(self, log: Interactions) -> Catalog:
        """Returns the catalogue of a changed log. An item that it describes stays, events or no."""
        ids = log.items.with_new(self.ids.subset(np.flatnonzero(self.described)))
        return replace(self.over(ids), choices=log.choices)

    def same_as(self, other: Catalog) -> bool:
        """Returns whether the two would be saved the same."""
        return parts.same(parts.to_tree(self), parts.to_tree(other))

    def banning(self, ids: list[str]) -> Catalog:
        return replace(self, banned=np.unique(self._known(ids)))

    def allowed(self, request: Request) -> Allowed | None:
        """Returns the items that a request may be given, or None if that is all of them."""
        if not request.exclude and request.only is None:
            return self._on_offer
        only = None if request.only is None else self._known(request.only)
        exclude = np.concatenate([self.banned, self._known(request.exclude or [])])
        return Allowed.of(len(self), only, exclude)

    @cached_property
    def _on_offer(self) -> Allowed | None:
        return Allowed.of(len(self), None, self.banned)

    def _known(self, ids: list[str]) -> Ints:
        return (rows := self.rows(ids))[rows >= 0]
