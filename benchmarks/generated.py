"""Logs of a given shape, with skewed popularity, skewed lengths and tastes to learn."""

import numpy as np
import polars as pl

ITEMS_A_TASTE = 500


def generate_log(users: int, items: int, per_user: int, seed: int = 0) -> pl.DataFrame:
    """Exactly users × per_user distinct pairs, in which every item occurs."""
    rng = np.random.default_rng(seed)
    events, tastes = users * per_user, max(items // ITEMS_A_TASTE, 1)
    activity = rng.lognormal(0, 1, users)
    favourites = (tastes * rng.random((users, 3)) ** 2).astype(np.int64)
    pairs = np.arange(items) + items * rng.integers(users, size=items)
    while len(pairs) < events:
        count = events - len(pairs)
        user = np.repeat(np.arange(users), rng.multinomial(count, activity / activity.sum()))
        taste = favourites[user, rng.integers(3, size=count)]
        taste = np.where(rng.random(count) < 0.2, rng.integers(tastes, size=count), taste)
        place = ((items // tastes) ** rng.random(count)).astype(np.int64) - 1
        pairs = np.sort(np.concatenate([pairs, user * items + place * tastes + taste]))
        pairs = pairs[np.diff(pairs, prepend=-1) != 0]
    return pl.DataFrame({"user": pairs // items, "item": pairs % items})
