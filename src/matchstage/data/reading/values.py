"""Decides what ratings and quantities mean: interest, a low rating, a return, or no event."""

from dataclasses import replace

import numpy as np
import polars as pl

from matchstage.data import kind_words
from matchstage.data.choices import Choices
from matchstage.data.kinds import LOW_RATING, RETURN
from matchstage.data.reading.columns import is_rating, normalised
from matchstage.data.reading.dropped import RowFilter, low_value_reason
from matchstage.data.reading.events import RowKinds
from matchstage.data.reading.numbers import read_numbers
from matchstage.data.reading.sources import Source
from matchstage.errors import InputError

RATING_SCALES = (1, 5, 10, 100)
LIKED_TENTHS = 7
"""A rating is a like from seven tenths of its scale: 3.5 of 5, 7 of 10."""
MIN_RATING_LEVELS = 5
ROWS_THAT_SHOW_ALL_LEVELS = 100
FEWEST_UNRATED = 5


def apply_values(
    source: Source, column: str, choices: Choices, kinds: RowKinds, row_filter: RowFilter
) -> tuple[RowKinds, Choices]:
    """Gives low ratings and returns their kinds, and drops the rows whose value does not count.

    Returns the kinds, and the choices with what was found out about the rating scale.
    """
    numbers, *alternatives = read_numbers(source, column, "--value-col")
    if choices.min_value is None and is_rating(column):
        choices = _with_rating_scale(choices, numbers.drop_nulls(), column, source.name)
    values, limit = numbers.to_numpy(), choices.min_value
    for other in alternatives if limit is not None else ():
        if (differ := (numbers >= limit) != (other >= limit)).any():
            raise source.error_at(
                column,
                source.table[column].filter(differ)[0].strip(),
                "could have a decimal comma or a thousands comma. Write it without grouping.",
            )
    # Beside an event column, an empty value or a 0 only says that this kind of event has none.
    if choices.event is None:
        row_filter.drop(np.isnan(values), f"no {column}")
    if limit is None:
        kind, negative, zero = RETURN, values < 0, values == 0
        if choices.event is not None:
            zero &= kinds.where(lambda key: kind_words.depth(key) == kind_words.PURCHASE)
        row_filter.drop(zero, low_value_reason(choices))
    elif is_rating(column):
        kind, negative = LOW_RATING, (values < limit) & (values != choices.unrated)
        if choices.event is not None:
            negative &= (values != 0) | kinds.where(kind_words.is_rated)
    else:
        row_filter.drop(values < limit, low_value_reason(choices))
        return kinds, choices
    if choices.event is not None:
        negative &= ~kinds.where(kind_words.is_negative)
    return kinds.changed(negative, kind), choices


def _with_rating_scale(choices: Choices, values: pl.Series, column: str, source: str) -> Choices:
    """Sets the lowest rating that is a like, unless the values fit no rating scale."""
    # A stray 45 among marks out of 5 must not change the scale.
    highest = values.filter(values > 0).quantile(0.99, "higher") or 0
    if (scale := next((top for top in RATING_SCALES if highest <= top), None)) is None:
        return choices
    min_rating = scale * LIKED_TENTHS / 10
    # A `score` with few levels, such as 1, 3 and 5, is as likely to be a weight for each kind of
    # event. Where it would make most rows negative, the check in dropped.py stops the log instead.
    if normalised(column) == "score" and len(values) >= ROWS_THAT_SHOW_ALL_LEVELS:
        levels, low = values.unique().sort(), (values > 0) & (values < min_rating)
        most_are_liked = 2 * (values >= min_rating).sum() >= len(values)
        if len(levels) < MIN_RATING_LEVELS and low.any() and most_are_liked:
            shown = ", ".join(f"{level:g}" for level in levels)
            raise InputError(
                f"The column {column} of {source} holds only {shown}. "
                f"If these are weights, pass --min-value {levels.filter(levels > 0)[0]:g} to keep "
                f"them all. If they are ratings, pass --min-value {min_rating:g}."
            )
    unrated = _unrated_mark(values, scale)
    return replace(choices, min_value=min_rating, guessed_min_value=True, unrated=unrated)


def _unrated_mark(values: pl.Series, scale: int) -> float | None:
    """Returns the 0 or -1 that stands for "not rated", or None.

    Such a mark is far more common than the lowest real ratings, and a true 0 is not.
    """
    marks, ratings = values.filter(values <= 0), values.filter(values > 0)
    if scale == 1 or marks.unique().to_list() not in ([0], [-1]) or ratings.n_unique() < 2:
        return None
    lowest = (ratings <= max(1, scale / 10)).sum()
    return float(marks[0]) if len(marks) >= max(FEWEST_UNRATED, 2 * lowest) else None
