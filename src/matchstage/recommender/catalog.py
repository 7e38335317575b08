"""The items that a model can list, and which of them are on offer."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from matchstage.arrays import Ints, Mask
from matchstage.data.attributes import Column, ItemTable, Labels
from matchstage.data.choices import Choices
from matchstage.data.interactions import Interactions
from matchstage.errors import InputError, counted
from matchstage.index.cache import BoundedCache
from matchstage.index.filters import Allowed
from matchstage.ragged import Ragged
from matchstage.recommender.caps import Caps
from matchstage.recommender.matching import find_column, passing
from matchstage.recommender.request import Request
from matchstage.recommender.rules import Rules, Where, rules_of, saved_rules
from matchstage.storage import large, parts
from matchstage.storage.parts import saved

ID_COLUMN = "item"
CACHED_BYTES = 2**27
"""For the masks and the groups of the latest requests' rules and caps."""

notes = logging.getLogger(__name__)


class OnOffer(NamedTuple):
    """The items that pass some rules."""

    allowed: Allowed | None
    """None if all do."""
    warnings: list[str]
    """About the values that no item has, or else that no item passes."""


@dataclass(frozen=True, eq=False)
class Catalog(ItemTable):
    """Item number i has the id ids[i]. The log's items come first, and then the new items.

    A new item has no events. Only `content` and the fallback have a row for it.
    """

    choices: Choices = saved(None, default_factory=Choices)
    """How the model's log was read, which says how to read ids."""
    banned: Ints = saved(None, default_factory=lambda: np.empty(0, np.int32))
    """Items that no list may have, such as those in a server's exclude file."""
    rules: Rules = saved("rules", saved_rules, default=())
    """Every list holds only items that pass these."""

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
        """Returns the catalogue of a changed log.

        An item that has lost its events stays, as a new one, if a real catalogue describes it.
        """
        stays = self.described & (self.is_new(np.arange(len(self))) | (not self.from_log))
        ids = log.items.with_new(self.ids.subset(np.flatnonzero(stays)))
        return replace(self.over(ids), choices=log.choices)

    def same_as(self, other: Catalog) -> bool:
        """Returns whether the two would be saved the same."""
        return parts.same(parts.to_tree(self), parts.to_tree(other))

    def banning(self, ids: list[str]) -> Catalog:
        return replace(self, banned=np.unique(self._known(ids)))

    def with_rules(self, where: Where | None) -> Catalog:
        """Returns the catalogue with these stored rules in place of its own. None keeps its own.

        Raises InputError if a rule does not suit its column, or if no item passes them all.
        """
        catalog = self if where is None else replace(self, rules=rules_of(where))
        if catalog.rules:
            passes, warnings = catalog._passing(catalog.rules)
            rules = " and ".join(map(str, catalog.rules))
            if not passes.any():
                raise InputError(
                    " ".join([f"No item passes {rules}, so every list would be empty.", *warnings])
                    + " Give other rules with --where."
                )
            for warning in warnings:
                notes.warning(warning)
            notes.info(f"{passes.sum():,} of {len(self):,} items are on offer: {rules}.")
            catalog._note_missing_values()
        return catalog

    def _note_missing_values(self) -> None:
        """Warns of items that a stored rule keeps out only because nobody gave them a value."""
        columns = (self.column(rule.column) for rule in self.rules if rule.operator != "!=")
        for column in dict.fromkeys(columns):
            if len(rows := np.flatnonzero(~column.given)):
                items, example = counted(len(rows), "item"), self.ids.take(rows[-1:])[0][:40]
                notes.warning(
                    f"The stored rules keep out {items} with no value for {column.name}, "
                    f"such as {example!r}."
                )

    def column(self, name: str) -> Column:
        """Returns the column that a rule or a cap names, or raises InputError with the choices."""
        column = find_column(self.columns, name)
        if column is None and name.strip().casefold() in self._id_names:
            return self.id_column
        if column is not None and column.type != "embedding":
            return column
        problem = "There is no column" if column is None else "Rules cannot use the embedding"
        advice = "" if self.columns else " For attributes, give fit or update a --catalog."
        raise InputError(
            f"{problem} {name!r:.60}. Choose from: {', '.join(self.column_types)}.{advice}"
        )

    @cached_property
    def column_types(self) -> dict[str, str]:
        """The type of each column that a rule can name."""
        own = {column.name: column.type for column in self.columns if column.type != "embedding"}
        return {ID_COLUMN: "category"} | own

    @cached_property
    def id_column(self) -> Labels:
        """The items' own ids, as a column."""
        each = np.arange(len(self) + 1)
        return Labels(ID_COLUMN, "category", self.ids, Ragged(each, each[:-1]))

    def allowed(self, request: Request) -> Allowed | None:
        """Returns the items that a request may be given, or None if that is all of them."""
        on_offer = self.on_offer(request.where).allowed
        if not request.exclude and request.only is None:
            return on_offer
        only = None if request.only is None else self._known(request.only)
        exclude = self._known(request.exclude or [])
        if on_offer is None:
            return Allowed.of(len(self), only, exclude)
        if only is None:
            return on_offer.without(exclude)
        return Allowed.of(len(self), only[on_offer.has(only)], exclude)

    def on_offer(self, rules: Rules) -> OnOffer:
        """Returns the items that are not banned, and pass both the stored rules and these."""
        if not rules:
            return self._on_offer
        if (found := self._cache.get(rules)) is None:
            passes, warnings = self._passing(rules)
            if (stored := self._on_offer.allowed) is not None:
                passes &= stored.mask(0, len(self))
            allowed = Allowed.of_mask(passes)
            if not (allowed.count or warnings):
                every = " and ".join(map(str, (*self.rules, *rules)))
                warnings = [f"No item on offer passes {every:.200}, so the list is empty."]
            found = OnOffer(None if allowed.count == len(self) else allowed, warnings)
            # An index may add its own copy of the bits, and a list of the allowed rows.
            size = len(self) // 4 + 8 * allowed.count + 16 * len(repr(rules))
            self._cache.put(rules, found, size)
        return cast(OnOffer, found)

    def caps(self, max_per: Mapping[str, int] | None) -> Caps | None:
        """Returns a request's caps. Raises InputError if one names no column."""
        if not max_per:
            return None
        if (caps := self._cache.get(key := tuple(max_per.items()))) is None:
            caps = Caps.of([(self.column(name), most) for name, most in key])
            size = 8 * (len(self) + len(caps.groups.values) + 2 * len(caps.limits))
            self._cache.put(key, caps, size + 16 * len(repr(key)))
        return cast(Caps, caps)

    @cached_property
    def _on_offer(self) -> OnOffer:
        if not self.rules:
            return OnOffer(Allowed.of(len(self), None, self.banned), [])
        passes = self._passing(self.rules)[0]
        passes[self.banned] = False
        return OnOffer(Allowed.of_mask(passes), [])

    @cached_property
    def _cache(self) -> BoundedCache[Any, Any]:
        return BoundedCache(CACHED_BYTES)

    @property
    def _id_names(self) -> tuple[str, ...]:
        return ID_COLUMN, (self.choices.item or ID_COLUMN).casefold()

    def _passing(self, rules: Rules) -> tuple[Mask, list[str]]:
        passes, warnings = np.ones(len(self), bool), []
        for rule in rules:
            own, warning = passing(self.column(rule.column), rule)
            passes &= own
            warnings += [warning] if warning else []
        return passes, warnings

    def _known(self, ids: list[str]) -> Ints:
        return (rows := self.rows(ids))[rows >= 0]
