"""The papers' own data sets, from the files that their makers publish, split as published."""

from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

import matchstage as ms

LIKED, LEAST_LIKES = 4, 5
LEAST_LISTENERS, LEAST_SONGS = 200, 20
LEAST_CLICKS = 5


class Parts(NamedTuple):
    train: pl.DataFrame
    valid_history: pl.DataFrame
    valid_targets: pl.DataFrame
    test_history: pl.DataFrame
    test_targets: pl.DataFrame


def movielens(folder):
    ratings = pl.read_csv(folder / "ratings.csv").rename({"userId": "user", "movieId": "item"})
    return _likes(ratings)


def netflix(folder):
    """A line `17:` opens each film's lines of `user,rating,date`, in one file a film or in four."""
    files = sorted([*folder.glob("combined_data_*.txt"), *folder.glob("training_set/mv_*.txt")])
    lines = pl.scan_csv(files, has_header=False, separator="\0", schema={"line": pl.String})
    line = pl.col("line")
    ratings = lines.select(
        user=line.str.extract(r"^(\d+),").cast(int),
        item=line.str.extract(r"^(\d+):").cast(int).forward_fill(),
        rating=line.str.extract(r",(\d),").cast(int),
    )
    return _likes(ratings.drop_nulls().collect())


def million_song(folder):
    names = ["user", "item", "plays"]
    plays = pl.read_csv(
        folder / "train_triplets.txt", separator="\t", has_header=False, new_columns=names
    )
    plays = _at_least(plays.select("user", "item"), "item", LEAST_LISTENERS)
    return _at_least(plays, "user", LEAST_SONGS)


SETS = {"ml-20m": (movielens, 10_000), "netflix": (netflix, 40_000), "msd": (million_song, 50_000)}


def held_out(events, count, seed=0):
    """`count` users for validation and as many for test, with the training users' items alone."""
    rng = np.random.default_rng(seed)
    users = events["user"].unique().sort().shuffle(seed)
    if len(users) <= 2 * count:
        raise ValueError(f"{len(users):,} users are too few to hold out {count:,} twice.")

    def of(some):
        return events.filter(pl.col("user").is_in(some.implode()))

    train, parts = of(users[2 * count :]), []
    for held in (of(users[:count]), of(users[count : 2 * count])):
        held = held.join(train.select("item").unique(), "item", "semi", maintain_order="left")
        hidden = (pl.int_range(pl.len()) < pl.len() // 5).over("user")
        held = held[rng.permutation(len(held))].with_columns(hidden=hidden)
        parts += [held.filter(hidden=side).drop("hidden") for side in (False, True)]
    return Parts(train, *parts)


def rsc15(folder: Path):
    """The training sessions, and those of the last day with the items that training has."""
    names = ["user", "time", "item", "category"]
    file = folder / "yoochoose-clicks.dat"
    clicks = pl.read_csv(file, has_header=False, new_columns=names, infer_schema=False)
    clicks = _at_least(_at_least(clicks.drop("category"), "user", 2), "item", LEAST_CLICKS)
    split = ms.splits.by_last_day(_at_least(clicks, "user", 2), timedelta(days=1))
    test = split.sessions.table().filter(pl.col("item").is_in(split.train.items.tolist()))
    return split.train, ms.read(_at_least(test, "user", 2))


def _likes(ratings):
    return _at_least(
        ratings.filter(pl.col("rating") >= LIKED).select("user", "item"), "user", LEAST_LIKES
    )


def _at_least(events, column, count):
    return events.filter(pl.len().over(column) >= count)
