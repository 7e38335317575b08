"""Counts the rows that are dropped from a log, and stops a log that would lose most of them."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import polars as pl

from matchstage.arrays import Mask
from matchstage.data.choices import ROLES, Choices
from matchstage.data.histories import FIRST_NEGATIVE
from matchstage.data.interactions import Interactions
from matchstage.data.kinds import LOW_RATING
from matchstage.errors import InputError

EMPTY, REPEATED_HEADER, MERGED = "empty", "repeated header", "merged duplicate"
TOO_EARLY, TOO_LATE = "before --since", "at or after --until"
NOT_LOST = EMPTY, REPEATED_HEADER, MERGED, TOO_EARLY, TOO_LATE


class NoEventsError(InputError):
    """The source is valid, but none of its rows is an event."""

    left_out: Mapping[str, int] = {}
    """The dropped rows by reason. It is empty if the source has no rows, or only empty ones."""


class RowFilter:
    """Drops rows, and counts each under the first reason that applies."""

    def __init__(self, rows: int) -> None:
        self.kept = np.ones(rows, bool)
        self.left_out: dict[str, int] = {}

    def drop(self, marked: Mask | pl.Series, reason: str) -> None:
        marked = np.asarray(marked.fill_null(False) if isinstance(marked, pl.Series) else marked)
        if count := int(np.count_nonzero(self.kept & marked)):
            self.left_out[reason] = count
            self.kept &= ~marked


def low_value_reason(choices: Choices) -> str:
    """Returns the reason that rows with too low a value are counted under."""
    limit = "not above 0" if choices.min_value is None else f"below {choices.min_value:g}"
    return f"{choices.value} {limit}"


def no_events_error(source: str, left_out: Mapping[str, int], choices: Choices) -> NoEventsError:
    """Returns the error for a source of which no row is left."""
    outside = {why: left_out[why] for why in (TOO_EARLY, TOO_LATE) if why in left_out}
    if not (lost := _lost_rows(left_out)) and not outside:
        return NoEventsError(f"{source} is empty, or has no rows below its header.")
    fix = _fix(lost, choices) if lost else "Choose another time."
    error = NoEventsError(f"No row of {source} is left ({_counts(outside | lost)}). {fix}")
    error.left_out = left_out
    return error


def why_most_is_dropped(log: Interactions, later: bool = False) -> str | None:
    """Returns the message that `read` would stop with if it were not forced, or None.

    A `later` file, which is read for a model, may hold nothing but negative events.
    """
    negatives = Counter[str]() if later else count_negatives(log)
    return describe_loss(log.source, len(log), log.left_out, log.choices, negatives)


def count_negatives(log: Interactions) -> Counter[str]:
    """Returns the number of events of each negative kind."""
    if log.histories.kinds is None:
        return Counter()
    counts = np.bincount(log.histories.kinds)[FIRST_NEGATIVE:].tolist()
    return Counter(dict(zip(log.kinds.negative, counts, strict=False)))


def describe_loss(
    source: str, events: int, left_out: Mapping[str, int], choices: Choices, negatives: Counter[str]
) -> str | None:
    """Returns the cause and the fix if most rows are dropped or misread, and None otherwise."""
    if choices.guessed_min_value and 2 * (low := negatives[LOW_RATING]) > events:
        return (
            f"Most rows of {source} would count as dislikes: {low:,} of {events:,} have "
            f"{low_value_reason(choices)}. {choices.value} was taken for a rating. Set the limit "
            "with --min-value, or count every row as interest with --value-col none. "
            "To go on as it is, pass --force."
        )
    if events and negatives.total() == events:
        limit = "" if choices.min_value is None else " Set a lower limit with --min-value."
        return f"No row of {source} shows interest ({_counts(negatives)}).{limit}"
    lost, used = _lost_rows(left_out), events + left_out.get(MERGED, 0)
    if choices.min_value is not None:
        # The user asked for these rows to go.
        lost.pop(low_value_reason(choices), None)
    if (total := sum(lost.values())) <= used:
        return None
    return (
        f"Most rows of {source} would be dropped: {total:,} of {total + used:,} ({_counts(lost)}). "
        f"{_fix(lost, choices)} To go on without those rows, pass --force."
    )


def _lost_rows(left_out: Mapping[str, int]) -> dict[str, int]:
    return {why: n for why, n in left_out.items() if why not in NOT_LOST}


def _counts(lost: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in lost.items())


def _fix(lost: Mapping[str, int], choices: Choices) -> str:
    """Names the flag that settles the commonest reason."""
    reason = max(lost, key=lost.__getitem__)
    roles = {f"no {role}": role for role in ROLES} | {f"no {choices.value}": "value"}
    if (role := roles.get(reason)) is None:
        return "Set the limit with --min-value, or keep every row with --value-col none."
    if role == "user":
        return "Choose another column with --user-col, or one to stand in with --session-col."
    optional = "" if role == "item" else f", or ignore it with --{role}-col none"
    return f"Choose another column with --{role}-col{optional}."
