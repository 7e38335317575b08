"""Parses the split that compare and tune are asked for, and makes it."""

from datetime import timedelta
from typing import cast, get_args

import numpy as np

from matchstage.data.interactions import Interactions
from matchstage.errors import InputError
from matchstage.evaluation.holdout import Holdout, Kind, hold_out, suited_holdout
from matchstage.models.budget import seconds
from matchstage.recommender.catalog import Catalog


def named_holdout(log: Interactions, split: str, seed: int, catalog: Catalog) -> Holdout:
    """Holds out a part, whose items are numbered as in `catalog.carried_to(train)`."""
    name, colon, length = (part.strip() for part in str(split).lower().partition(":"))
    if name not in ("auto", *get_args(Kind.__value__)) or (colon and name != "time"):
        raise InputError(
            f"There is no split {split!r}. Choose auto, users, sessions, last, time or time:30d."
        )
    period = timedelta(seconds=seconds(length, "time:")) if colon else None
    # Only sessions take the order of a log that gives none from its rows.
    log = (log if name == "sessions" else log.sorted()).cleaned
    items = catalog.ids.subset(np.flatnonzero(catalog.described))
    if name == "auto":
        return suited_holdout(log, seed, items)
    return hold_out(log, cast(Kind, name), seed, period, items)
