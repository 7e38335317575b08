"""Makes one row for each item from a table that may have many, such as a log.

What describes a row or its user must stay out, since a model file may be passed on without users.
"""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import polars as pl

from matchstage.arrays import Ints
from matchstage.data.choices import ROLES, Choices
from matchstage.data.reading import columns
from matchstage.data.reading.cells import as_text
from matchstage.data.reading.sources import Source
from matchstage.data.reading.times import read_times
from matchstage.errors import InputError

MANY_ROWS_AN_ITEM = 1.2
ROWS_OF_A_LOG = 5
"""With this many rows an item, a table is taken for a log even if no user column is found."""
FEWEST_PAIRS = 5
"""With fewer pairs of rows that share an item, nothing shows what a column describes."""
LEAST_AGREEMENT = 0.25
"""How far an item's rows must agree, from 0 for chance to 1. A price varies, but not by chance."""
SAMPLED_ROWS = 500_000
LATEST_ROWS = 10


@dataclass(frozen=True)
class ItemRows:
    """Says which item, user and time each row of a table has."""

    rows: pl.DataFrame
    """item, user and time. Where no users are named, each row is a user of its own."""
    items: int
    is_log: bool
    of_events: frozenset[str]
    """The columns that are known by their names to describe a user or an event."""

    @classmethod
    def of(cls, source: Source, item_rows: Ints, items: int, choices: Choices) -> ItemRows:
        """`item_rows` has each row's item number, or -1. `choices` are those of the model's log."""
        names = [name for name in source.columns if not source.table[name].dtype.is_nested()]
        own = {
            role: columns.candidates(role, names, name)
            for role in ROLES
            if role != "item" and (name := getattr(choices, role))
        }
        people = [*own.get("user", []), *own.get("session", [])]
        visits = [name for name in names if columns.candidates("user", [name])]
        who = [*people, *columns.candidates("user", names), *visits]
        users = [as_text(source.table[name]).replace("", None).alias("user") for name in who]
        rows = pl.DataFrame({"item": item_rows}).with_columns(
            user=pl.coalesce(*users, pl.lit(None, pl.String)), time=0
        )
        known = rows.filter(pl.col("item") >= 0).drop_nulls()
        is_log = bool(own and all(own.values())) or (
            known.n_unique(["item", "user"]) > known["item"].n_unique()
        )
        personal = frozenset([*people, *filter(columns.is_personal, names)])
        if not (is_log and who):
            rows = rows.with_columns(user=pl.row_index())
        if not is_log and np.sum(item_rows >= 0) < ROWS_OF_A_LOG * items:
            return cls(rows, items, False, personal)
        for time in (own.get("time") or columns.candidates("time", names))[:1]:
            with suppress(InputError):
                form = choices.time_format if own.get("time") else None
                rows = rows.with_columns(time=read_times(source, time, form)[0].fill_null(0))
        of_events = personal.union(visits, *own.values())
        return cls(rows, items, True, of_events)

    @property
    def has_many(self) -> bool:
        """Whether items have several rows as a rule, and not through a few duplicates."""
        return self.is_log or (self.rows["item"] >= 0).sum() > MANY_ROWS_AN_ITEM * self.items

    def describes_items(self, cells: pl.Series) -> bool | None:
        """Says whether different users' rows for an item agree in a column. None if too few tell.

        They must agree more than any two rows do, and at least as much as one user's rows do.
        """
        every = len(cells) // SAMPLED_ROWS + 1
        rows = (
            self.rows.select("item", "user", value=cells.hash())
            .filter(cells.is_not_null(), pl.col("item") >= 0, pl.col("item") % every == 0)
            .drop_nulls()
            .sort("value")
            .unique(["item", "user"], keep="first")
        )
        by_item, pairs = _agreement(rows, "item")
        by_chance = _agreement(rows.with_columns(item=0), "item")[0]
        if pairs < FEWEST_PAIRS or by_chance == 1:
            return None
        enough = by_chance + LEAST_AGREEMENT * (1 - by_chance)
        return by_item >= max(enough, _agreement(rows, "user")[0])

    def one_each(self, cells: pl.Series, recent: bool) -> pl.Series:
        """Returns each item's commonest value, in the order of the items.

        With `recent`, only its latest rows count, so that a new price wins and one discount not.
        """
        rows = self.rows.select("item", "time", row=pl.row_index())
        if (rows["item"] >= 0).sum() > self.items:
            rows = rows.with_columns(value=cells.hash()).filter(cells.is_not_null())
            if recent:
                rows = rows.filter(
                    pl.col("time").rank("min", descending=True).over("item") <= LATEST_ROWS
                )
            rows = rows.group_by("item", "value").agg(pl.len(), pl.max("time"), pl.min("row"))
            # Equal counts go by the text, which unlike a hash is the same in every release.
            tie = "value" if cells.dtype.is_nested() else cells.gather(rows["row"])
            rows = rows.with_columns(value=tie).sort(
                "len", "time", "value", descending=[True, True, False]
            )
            rows = rows.unique("item", keep="first")
        rows = rows.filter(pl.col("item") >= 0)
        chosen = np.full(self.items, -1)
        chosen[rows["item"].to_numpy()] = rows["row"].to_numpy()
        return cells.gather(pl.Series(chosen).replace(-1, None))


def _agreement(rows: pl.DataFrame, key: str) -> tuple[float, int]:
    """Returns how often two rows with one `key` agree, as a mean over keys, and the pairs."""
    count = pl.col("len").cast(pl.Float64)
    groups = (
        rows.group_by(key, "value")
        .len()
        .group_by(key)
        .agg(same=(count * (count - 1)).sum(), pairs=count.sum() * (count.sum() - 1))
        .filter(pl.col("pairs") > 0)
    )
    shares = (groups["same"] / groups["pairs"]).to_numpy()
    return float(shares.mean()) if len(shares) else 0.0, int(groups["pairs"].sum()) // 2
