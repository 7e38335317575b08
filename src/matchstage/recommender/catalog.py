"""The items that a model can list: their ids, their names, and which of them are on offer."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from matchstage.arrays import Ints
from matchstage.data.choices import Choices
from matchstage.data.interactions import Interactions
from matchstage.data.vocabulary import Texts, Vocabulary
from matchstage.index.filters import Allowed
from matchstage.recommender.request import Request
from matchstage.storage import large
from matchstage.storage.parts import saved


@dataclass(frozen=True, eq=False)
class Catalog:
    """Item number i has the id ids[i]. Every other column of the catalogue runs beside `ids`."""

    ids: Vocabulary = saved("items", Vocabulary)
    names: Texts | None = saved("names", Texts, default=None)
    """Empty for an item with no name, and None if no item has one."""
    choices: Choices = saved(None, default_factory=Choices)
    """How the model's log was read, which says how to read ids."""
    banned: Ints = saved(None, default_factory=lambda: np.empty(0, np.int32))
    """Items that no list may have, such as those in a server's exclude file."""

    @classmethod
    def of(cls, log: Interactions, source: Any = None) -> Catalog:
        """Returns the items of a log, with their names from the file or table `source`, if any."""
        catalog = cls(log.items, None, log.choices)
        return catalog if source is None else catalog.with_source(source)

    def __len__(self) -> int:
        return len(self.ids)

    def rows(self, ids: list[str]) -> Ints:
        """Returns each id's item number, or -1."""
        large.check_unchanged(self.ids.keys)
        return self.ids.find(ids, self.choices.verbatim_items)

    def names_of(self, rows: Ints) -> list[str] | None:
        return None if self.names is None else self.names.take(rows)

    def with_source(self, source: Any) -> Catalog:
        """Takes names from a file or table. An item that it does not name keeps its name."""
        from matchstage.data.reading.files import CatalogFile
        from matchstage.data.reading.lists import read_names

        file = source if isinstance(source, CatalogFile) else CatalogFile(source)
        names = read_names(file.path, self.ids, self.choices, file.name_column, file.columns)
        if self.names is not None:
            pairs = zip(names.tolist(), self.names.tolist(), strict=True)
            names = Texts.of([new or old for new, old in pairs])
        return replace(self, names=names)

    def carried_to(self, log: Interactions, earlier: Ints) -> Catalog:
        """Returns the catalogue of a changed log. `earlier` is each item's row here, or -1."""
        return replace(Catalog.of(log), names=self.names and self.names.picked(earlier))

    def same_as(self, other: Catalog) -> bool:
        """Returns whether a catalogue of the same items would be saved the same."""
        return (self.names and self.names.tolist()) == (other.names and other.names.tolist())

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
