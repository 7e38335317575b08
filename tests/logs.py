"""Small logs for tests, written as dicts or generated."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

import matchstage as ms

START = datetime(2026, 1, 1)


def log_of(histories, **choices):
    pairs = [(user, item) for user, items in histories.items() for item in items]
    return ms.read({"user": [p[0] for p in pairs], "item": [p[1] for p in pairs]}, **choices)


def histories_of(log):
    items = {
        user: log.items.take(log.histories[row]) for row, user in enumerate(log.users.tolist())
    }
    return items if log.ordered else {user: sorted(ids) for user, ids in items.items()}


def pairs_of(log):
    return {(user, item) for user, items in histories_of(log).items() for item in items}


def repeat_shop(customers=400, seed=0):
    """Weekly baskets for 40 weeks: a customer's own staples, and new things from one aisle."""
    rng, rows = np.random.default_rng(seed), []
    for user in range(customers):
        staples, aisle = rng.integers(300, size=5), rng.integers(10)
        for week in np.flatnonzero(rng.random(40) < 0.25).tolist():
            basket = {*rng.choice(staples, 2), *(30 * aisle + rng.integers(30, size=2))}
            rows += [(f"u{user}", f"i{item}", START + timedelta(weeks=week)) for item in basket]
    return pl.DataFrame(rows, ["user", "item", "time"], orient="row")


def catalog_of(log, shop):
    """Names a log's items as the generated shop does, or by their aisle in `repeat_shop`."""
    names, ids = dict(shop.products.select("product", "name").iter_rows()), log.items.tolist()
    if "i0" in ids:
        names = {f"i{item}": f"aisle{item // 30}" for item in range(300)} | {"fresh": "aisle0"}
        ids = [*{*ids, "fresh"}]
    return {"item": ids, "name": [names.get(id_, "thing") for id_ in ids]}
