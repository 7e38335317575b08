"""A log with later events added, or with some users erased."""

from dataclasses import replace

import numpy as np
import polars as pl

from matchstage.arrays import Ints
from matchstage.data.grouping import grouped
from matchstage.data.interactions import Interactions
from matchstage.data.recency import DAY
from matchstage.data.vocabulary import Vocabulary
from matchstage.errors import InputError

FURTHEST_DAYS = 7_300


def merged(old: Interactions, new: Interactions) -> Interactions:
    """A timed event that `old` has already is not added again. Untimed ones follow a user's own."""
    if old.timed and not new.timed:
        raise InputError(
            f"The model's log has times, and {new.source} has none. Name them with --time-col."
        )
    if (before := old.histories.times) is not None and (after := new.histories.times) is not None:
        gap = max(before.min() - after.max(), after.min() - before.max())
        if gap > FURTHEST_DAYS * DAY:
            raise InputError(
                f"The times of {new.source} are {gap / DAY / 365:,.0f} years from the model's. "
                "If they are written another way, say how with --time-format."
            )
    users, user_rows = Vocabulary.number(old.users.tolist() + new.users.tolist())
    items, item_rows = Vocabulary.number(old.items.tolist() + new.items.tolist())

    def events(log: Interactions, user_rows: Ints, item_rows: Ints) -> pl.DataFrame:
        times = {"time": log.histories.times} if old.timed else {}
        owners, touched = user_rows[log.histories.owners], item_rows[log.histories.items]
        return pl.DataFrame({"user": owners, **times, "item": touched})

    earlier = events(old, user_rows, item_rows)
    later = events(new, user_rows[len(old.users) :], item_rows[len(old.items) :])
    if old.timed or not old.repeats:
        keys, nth = later.columns, pl.int_range(pl.len()).over(later.columns).alias("nth")
        near = earlier.join(later, keys, "semi").with_columns(nth)
        later = later.with_columns(nth).join(near, [*keys, "nth"], "anti", maintain_order="left")
    both = pl.concat([earlier, later.select(earlier.columns)])
    times = both["time"].to_numpy() if old.timed else None
    placed = old.timed and (old.choices.position or old.choices.ordered)
    places = np.arange(len(both), dtype=float) if placed else None
    owners, touched = both["user"].to_numpy(), both["item"].to_numpy()
    histories = grouped(users, items, owners, touched, times, places, ordered=False)
    choices = replace(
        old.choices,
        verbatim_users=old.choices.verbatim_users or new.choices.verbatim_users,
        verbatim_items=old.choices.verbatim_items or new.choices.verbatim_items,
    )
    return Interactions(users, items, histories, choices, old.source)


def without(log: Interactions, users: Ints) -> Interactions:
    """Items that only they touched go too."""
    kept = log.where(~np.isin(log.histories.owners, users))
    if not len(kept):
        raise InputError("That would forget every user. Delete the model instead.")
    return kept
