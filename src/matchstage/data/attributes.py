"""The typed columns of a catalogue. Each has a row for every item, and is read when first used."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np

from matchstage.arrays import Floats, Ints, Mask
from matchstage.data.vocabulary import Texts, Vocabulary
from matchstage.ragged import Ragged, offsets_of
from matchstage.storage.deferred import defers
from matchstage.storage.parts import one_of, saved

YES_NO = {
    **dict.fromkeys(["yes", "y", "true", "t", "1", "ja", "oui", "wahr", "vrai"], "yes"),
    **dict.fromkeys(["no", "n", "false", "f", "0", "nein", "non", "falsch", "faux"], "no"),
}
"""The label of a yes/no column for each spelling, in lower case."""


@defers("labels", "of_items")
@dataclass(frozen=True, eq=False)
class Labels:
    """A column of texts. Each distinct text is stored once, so a rule compares numbers."""

    kind: ClassVar[str] = "labels"

    name: str = saved("name")
    type: Literal["text", "category", "list", "yes/no"] = saved("type")
    """Only a list gives an item several labels. Those of yes/no are "yes" and "no"."""
    labels: Vocabulary = saved("labels", Vocabulary)
    of_items: Ragged = saved("of_items", Ragged)
    """Each item's rows in `labels`. An item with no value has none."""

    @classmethod
    def of(
        cls, name: str, type: Any, lengths: Ints, texts: Sequence[str], at: Ints | None = None
    ) -> Self:
        """Makes one from every item's labels end to end, and how many each item has.

        The labels are `texts`, or if `at` is given, the texts at those places.
        """
        labels, rows = Vocabulary.number(texts)
        of_items = Ragged(offsets_of(lengths), rows if at is None else rows[at])
        return cls(name, type, labels, of_items)

    @property
    def given(self) -> Mask:
        """Marks the items that have a value."""
        return np.asarray(self.of_items.lengths > 0)

    def picked(self, rows: Ints) -> Self:
        """Returns the column for these items. A negative row has no value.

        Labels that none of them has are dropped, so that an erased value leaves the model's file.
        """
        of_items = self.of_items.take(rows)
        used = np.bincount(of_items.values, minlength=len(self.labels)) > 0
        labels, numbers = self.labels.subset(np.flatnonzero(used)), used.cumsum(dtype=np.int32) - 1
        return replace(self, labels=labels, of_items=of_items.renumbered(numbers))

    def followed_by(self, later: Self) -> Self:
        labels, rows = Vocabulary.number(self.labels.tolist() + later.labels.tolist())
        own = self.of_items.renumbered(rows)
        of_items = Ragged.joined([own, later.of_items.renumbered(rows[len(self.labels) :])])
        return replace(later, labels=labels, of_items=of_items)


@defers("values")
@dataclass(frozen=True, eq=False)
class Numbers:
    """A column of numbers, or of vectors. NaN is no value."""

    kind: ClassVar[str] = "numbers"

    name: str = saved("name")
    type: Literal["number", "date", "embedding"] = saved("type")
    values: Floats = saved("values")
    """float64, with dates in microseconds since 1970. An embedding is float32 of (items, n)."""

    @property
    def given(self) -> Mask:
        """Marks the items that have a value."""
        return ~np.isnan(self.values.reshape(len(self.values), -1)[:, 0])

    def picked(self, rows: Ints) -> Self:
        """Returns the column for these items. A negative row has no value."""
        values = self.values[rows]
        values[rows < 0] = np.nan
        return replace(self, values=values)

    def followed_by(self, later: Self) -> Self:
        return replace(later, values=np.concatenate([self.values, later.values]))


type Column = Labels | Numbers


def read_columns(trees: list[Any]) -> tuple[Column, ...]:
    """Rebuilds the columns of a model file."""
    return tuple(map(one_of({Labels.kind: Labels, Numbers.kind: Numbers}), trees))


@defers("ids", "names")
@dataclass(frozen=True, eq=False)
class ItemTable:
    """Items with their names and attributes. Every column runs beside `ids`."""

    ids: Vocabulary = saved("items", Vocabulary)
    names: Texts | None = saved("names", Texts, default=None)
    """Empty for an item with no name, and None if no item has one."""
    columns: tuple[Column, ...] = saved("columns", read_columns, default=())
    """The attributes. The column that gave the names is one of them."""
    name_column: str | None = saved("name_column", default=None)
    from_log: bool = saved("from_log", default=False)
    """True if every column came from a log, so that nothing but events says an item exists."""

    @property
    def described(self) -> Mask:
        """Marks the items that have an attribute."""
        none = np.zeros(len(self.ids), bool)
        return np.asarray(np.any([none, *(column.given for column in self.columns)], 0))

    def over(self, ids: Vocabulary) -> Self:
        """Returns the table with a row for each of `ids`. One that it lacks has no values."""
        rows = self.ids.rows(ids.tolist())
        columns = tuple(column.picked(rows) for column in self.columns)
        return replace(self, ids=ids, names=self.names and self.names.picked(rows), columns=columns)

    def updated_by(self, fresh: ItemTable) -> Self:
        """Takes the values of `fresh`, and its new items, which come after this table's own.

        The items and the columns that `fresh` lacks keep their values. So does a blank name.
        """
        old = self.over(ids := self.ids.with_new(fresh.ids))
        rows = fresh.ids.rows(ids.tolist())
        newest = np.where(rows < 0, np.arange(len(ids)), len(ids) + rows)
        columns: dict[str, Any] = {column.name: column for column in old.columns}
        for column in fresh.columns:
            earlier: Any = columns.get(column.name)
            same_class = type(earlier) is type(column)
            # A column with no values left may come back with another type or width.
            if same_class and earlier.given.any():
                columns[column.name] = earlier.followed_by(column).picked(newest)
            else:
                columns[column.name] = column.picked(rows)
        names = fresh.names.picked(rows) if fresh.names else old.names
        if fresh.names and names and old.names:
            pairs = zip(names.tolist(), old.names.tolist(), strict=True)
            names = Texts.of([new or earlier for new, earlier in pairs])
        name_column = fresh.name_column or self.name_column
        from_log = fresh.from_log and (self.from_log or not self.columns)
        old = replace(old, name_column=name_column, from_log=from_log)
        return replace(old, names=names, columns=tuple(columns.values()))
