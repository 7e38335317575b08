"""Assigns a log's columns to roles by their names, before any value is read."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from matchstage.data.choices import NO_COLUMN, ROLES, Choices
from matchstage.data.reading import columns, orders

REQUIRED = ("user", "item")


@dataclass(frozen=True)
class Roles:
    """Holds the columns of a log that may be used."""

    named: dict[str, str]
    """The column of each role that has one. A later file may have sessions and no users."""
    possible: dict[str, list[str]]
    """For other roles, the columns whose values decide, the likeliest first."""
    order: str | None
    """The column of order or invoice numbers."""

    @classmethod
    def of(cls, source: str, schema: Mapping[str, pl.DataType], choices: Choices) -> Roles:
        """Raises InputError if a needed or named column is missing, or a role has several."""
        names = list(schema)
        given = {role: getattr(choices, role) for role in ROLES}
        given["event"] = choices.event or NO_COLUMN
        has_sessions = choices.session not in (None, NO_COLUMN)
        named = columns.choose(source, names, given, ["item"] if has_sessions else REQUIRED)
        taken = set(map(columns.normalised, [*named.values(), *choices.refused]))
        free = [name for name in names if columns.normalised(name) not in taken]
        possible = {
            role: columns.possible(role, free)
            for role in ("event", "time", "value")
            if role not in named and getattr(choices, role) is None
        }
        others = [
            name
            for name, dtype in schema.items()
            if name not in (named["item"], named.get("position"))
            and (dtype in (pl.String, pl.Categorical) or dtype.is_numeric())
        ]
        return cls(named, possible, columns.order_column(others))

    @property
    def used(self) -> list[str]:
        """All the columns that need to be loaded."""
        possible = (name for names in self.possible.values() for name in names)
        return list(filter(None, dict.fromkeys([*self.named.values(), *possible, self.order])))

    def guest_order(self, choices: Choices) -> str | None:
        """Returns the column of orders, if it may stand in for a guest."""
        return None if choices.sessionless or self.order == self.named.get("user") else self.order

    def completed(self, table: pl.DataFrame) -> pl.DataFrame:
        """Gives every line of an order its user, session and time."""
        shared = [self.named[role] for role in ("user", "session", "time") if role in self.named]
        return orders.filled(
            table, self.named["item"], self.order, [*shared, *self.possible.get("time", [])[:1]]
        )
