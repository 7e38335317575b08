"""Parses the split that compare and tune are asked for, and makes it."""

from datetime import timedelta
from typing import cast, get_args

from matchstage.data.interactions import Interactions
from matchstage.errors import InputError
from matchstage.evaluation.holdout import Holdout, Kind, hold_out, suited_holdout
from matchstage.models.budget import seconds


def named_holdout(log: Interactions, split: str, seed: int) -> Holdout:
    name, colon, length = (part.strip() for part in str(split).lower().partition(":"))
    if name not in ("auto", *get_args(Kind.__value__)) or (colon and name != "time"):
        raise InputError(
            f"There is no split {split!r}. Choose auto, users, sessions, last, time or time:30d."
        )
    period = timedelta(seconds=seconds(length, "time:")) if colon else None
    # Only sessions take the order of a log that gives none from its rows.
    log = (log if name == "sessions" else log.sorted()).cleaned
    if name == "auto":
        return suited_holdout(log, seed)
    return hold_out(log, cast(Kind, name), seed, period)
