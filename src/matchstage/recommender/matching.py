"""Finds the items that pass a rule, by the type of its column."""

import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime
from difflib import get_close_matches

import numpy as np

from matchstage.arrays import Floats, Mask
from matchstage.data.attributes import YES_NO, Column, Labels, Numbers
from matchstage.data.histories import DAY
from matchstage.errors import InputError, some_of
from matchstage.recommender.entries import microseconds
from matchstage.recommender.rules import EQUALITIES, Rule

MOST_COMPARED, MOST_SUGGESTED = 5_000, 3
"""Close spellings are slow to find. They are sought among so many values, for so many mistakes."""


def find_column(columns: Sequence[Column], name: str) -> Column | None:
    """Returns the column with this name, or else with this name in another letter case."""
    name = name.strip()
    exact = [column for column in columns if column.name == name]
    return next(iter(exact or (c for c in columns if c.name.casefold() == name.casefold())), None)


def passing(column: Column, rule: Rule) -> tuple[Mask, str | None]:
    """Returns the items that pass, and a warning if the rule has values that no item has.

    Raises InputError if the rule's operator or one of its values does not suit the column.
    """
    if rule.operator not in EQUALITIES:
        return _ordered(column, rule), None
    if isinstance(column, Labels):
        equal, lacking = _has_label(column, rule)
    else:
        equal, lacking = _has_number(column, rule)
    return equal if rule.operator == "=" else ~equal, _warning(column, lacking) if lacking else None


def _has_label(column: Labels, rule: Rule) -> tuple[Mask, list[str]]:
    texts = [_yes_or_no(column, v) if column.type == "yes/no" else v for v in rule.values]
    rows = column.labels.find(texts, verbatim=False)
    # The last entry stands for the values that are no label.
    wanted, held = np.zeros((2, len(column.labels) + 1), bool)
    wanted[rows] = True
    matches = wanted[column.of_items.values]
    held[column.of_items.values[matches]] = True
    lacking = [value for value, has in zip(rule.values, held[rows], strict=True) if not has]
    return _any_of_item(column, matches), lacking


def _has_number(column: Numbers, rule: Rule) -> tuple[Mask, list[str]]:
    lows, highs = np.reshape([_range(column, value) for value in rule.values], (-1, 2)).T
    order = np.argsort(lows)
    # Of the ranges that start at or below a value, the one that reaches furthest decides.
    reach = np.append(np.nan, np.maximum.accumulate(highs[order]))
    equal = column.values <= reach[np.searchsorted(lows[order], column.values, "right")]
    held = np.unique(column.values[equal])
    counts = np.ravel(np.searchsorted(held, highs, "right") - np.searchsorted(held, lows))
    return equal, [value for value, count in zip(rule.values, counts, strict=True) if not count]


def _ordered(column: Column, rule: Rule) -> Mask:
    if (values := _as_numbers(column)) is None:
        raise InputError(
            f"{rule.operator} needs numbers or dates, and {column.name} is a {column.type} column. "
            "Choose from: = and != (in Python and HTTP, a list of values and not)."
        )
    low, high = _range(column, rule.values[0])
    compare, bound = {
        "<": (np.less, low),
        "<=": (np.less_equal, high),
        ">": (np.greater, high),
        ">=": (np.greater_equal, low),
    }[rule.operator]
    passes: Mask = compare(values, bound)
    if isinstance(column, Labels):
        return _any_of_item(column, passes[column.of_items.values])
    return passes


def can_be_ordered(column: Column) -> bool:
    """Returns whether a rule may compare the column's values by size."""
    return _as_numbers(column) is not None


def _as_numbers(column: Column) -> Floats | None:
    """Returns the column's numbers, or its labels as numbers if they are codes such as sizes."""
    if isinstance(column, Numbers):
        return column.values
    with suppress(ValueError, IndexError):
        # The first label spares decoding a million titles.
        float(column.labels.take(np.arange(len(column.labels))[:1])[0])
        return np.array([float(label) for label in column.labels.tolist()])
    return None


def _any_of_item(column: Labels, matches: Mask) -> Mask:
    """Marks the items that have one of the marked entries of `column.of_items`."""
    if column.type != "list" and len(matches) == len(column.of_items):
        return matches  # Every item has one value.
    before = np.append(0, np.cumsum(matches, dtype=np.int32))[column.of_items.offsets]
    return np.asarray(before[1:] > before[:-1])


def _range(column: Column, text: str) -> tuple[float, float]:
    """Returns the least and the greatest value that count as equal. A date is a whole day."""
    with suppress(ValueError, OverflowError):
        if column.type != "date":
            if math.isfinite(number := float(text)):
                return number, number
        else:
            start = microseconds(datetime.fromisoformat(text))
            with suppress(ValueError):
                date.fromisoformat(text)
                return start, start + DAY - 1
            return start, start
    dates = "dates such as 2027-01-05 or 2027-01-05T10:00:00Z"
    wanted = dates if column.type == "date" else "numbers such as 20 or 19.99"
    raise InputError(f"{column.name} takes {wanted}, not {text!r:.60}.")


def _yes_or_no(column: Labels, text: str) -> str:
    if text.lower() not in YES_NO:
        raise InputError(
            f"{column.name} is a yes/no column, and cannot be {text!r:.60}. "
            f"Choose from: {', '.join(YES_NO)}."
        )
    return YES_NO[text.lower()]


def _warning(column: Column, lacking: list[str]) -> str:
    warning = f"No item has {column.name}={some_of(lacking)}."
    if isinstance(column, Numbers) or column.type == "yes/no":
        return warning
    counts = np.bincount(column.of_items.values, minlength=len(column.labels))
    commonest = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), MOST_COMPARED)]
    labels = {label.casefold()[:60]: label for label in column.labels.take(commonest)}
    close = [
        labels[match]
        for value in lacking[:MOST_SUGGESTED]
        for match in get_close_matches(value.casefold()[:60], labels, 2, 0.7)
    ]
    if close:
        return f"{warning} Close spellings: {some_of(list(dict.fromkeys(close)))}."
    return f"{warning} The commonest values are: {some_of(list(labels.values()))}."
