"""Describes in words what was read from a log, merged and dropped."""

from textwrap import shorten

import numpy as np

from matchstage.data.attributes import Column, Labels
from matchstage.data.choices import ROLES, Choices
from matchstage.data.interactions import Interactions
from matchstage.data.outliers import strays
from matchstage.data.reading.columns import is_rating
from matchstage.errors import some_of


def describe_reading(log: Interactions) -> list[str]:
    """Returns the lines that every command prints about a log."""
    return [f"Read {log.source}: {log!r}.", *describe_choices(log.choices, len(log), log.left_out)]


def describe_choices(choices: Choices, events: int, left_out: dict[str, int]) -> list[str]:
    chosen = [f"{role} = {name}" for role in ROLES if (name := getattr(choices, role))]
    lines = [f"Columns: {', '.join(chosen)}."]
    if choices.time_format:
        lines[-1] += f" Times read as {choices.time_format}."
    if choices.min_value is not None:
        row = "A row is a like" if is_rating(choices.value or "") else "A row counts"
        lines.append(
            f"{row} when {choices.value} is at least {choices.min_value:g} "
            "(--min-value changes that)."
        )
    if choices.unrated is not None:
        lines[-1] += f" {choices.unrated:g} means not rated, and counts as interest."
    if left_out:
        reasons = "; ".join(f"{count:,} {reason}" for reason, count in left_out.items())
        lines.append(f"Left out of {events + sum(left_out.values()):,} rows: {reasons}.")
    return lines


def describe_contents(log: Interactions) -> list[str]:
    """Returns the further lines that `inspect` prints."""
    log = log.aimed_at(None)
    lines = [
        *describe_kinds(log),
        f"Histories are {_form(log)}.",
        f"Events a user: {_spread(log.histories.lengths)}.",
        f"Users an item: {_spread(log.popularity())}.",
        f"Repeats: {log.repeat_share:.1%} of {'target ' * log.kinds.has_signals}events.",
    ]
    if (times := log.cleaned.histories.times) is not None and len(times):
        lines.append(f"Time span: {_moment(times.min())} to {_moment(times.max())} UTC.")
    lines += describe_outliers(log)
    for role, vocabulary in (("user", log.users), ("item", log.items)):
        spellings: dict[str, list[str]] = {}
        for id_ in sorted(vocabulary.tolist()):
            spellings.setdefault(id_.casefold(), []).append(id_)
        if twins := [ids for ids in spellings.values() if len(ids) > 1]:
            lines.append(
                f"Worth a look: {len(twins):,} {role} ids also occur in another letter case, "
                f"such as {' and '.join(twins[0])}. They are kept apart."
            )
    return lines


def describe_kinds(log: Interactions) -> list[str]:
    """Returns a line with each kind's count and role, and one on the target, if there are kinds."""
    if log.histories.kinds is None:
        return []
    kinds, counts = log.kinds, log.kind_counts()
    each = [
        f"{name} {counts[n]:,} ({kinds.role(name)})" for n, name in kinds.names.items() if counts[n]
    ]
    lines = [f"Kinds of event: {', '.join(each)}."]
    if kinds.positive[1:]:
        aim = " or ".join(kinds.targets) or "any kind that is not negative"
        lines.append(f"Lists lead to {aim} (--target changes that).")
    return lines


def describe_outliers(log: Interactions) -> list[str]:
    """Returns a line on stray times and one on outsized users, if the log has any."""
    events, limits, lines = log.histories, log.limits, []
    if events.times is not None and len(stray := events.times[strays(events, limits.times)]):
        lines.append(
            f"Stray times: {len(stray):,} events are dated far from the rest, such as "
            f"{_moment(stray.max())}. They count at their user's nearest other time."
        )
    if len(rows := np.flatnonzero(limits.outsized(events, log.sets.lengths))):
        lines.append(
            f"Outsized users: {len(rows):,}, with {events.lengths[rows].sum():,} events "
            f"({some_of(log.users.take(rows))}). They get lists, but models do not learn from them."
        )
    return lines


def describe_column(column: Column) -> tuple[str, str, str, str]:
    """Returns a catalogue column's name, its type, how many items have a value, and the values."""
    given = column.given
    if isinstance(column, Labels):
        counts = np.bincount(column.of_items.values, minlength=len(column.labels))
        commonest = "; ".join(column.labels.take(np.argsort(-counts, kind="stable")[:3]))
        values = f"{len(counts):,} distinct: {shorten(commonest, 40, placeholder='...')}"
    elif column.type == "embedding":
        values = f"{column.values.shape[1]} numbers each"
    else:
        ends = np.sort(column.values[given])[[0, -1] if given.any() else []]
        values = " to ".join(_moment(x) if column.type == "date" else f"{x:.10g}" for x in ends)
    return column.name, column.type, f"{given.sum():,}", values if given.any() else ""


def _form(log: Interactions) -> str:
    if log.sequential:
        return "sequences"
    why = "one event does not lead to the next" if log.ordered else "the log gives no order"
    return f"sets: {why}"


def _spread(counts: np.ndarray) -> str:
    return f"least {counts.min():,}, median {np.median(counts):,.0f}, most {counts.max():,}"


def _moment(microseconds: np.integer) -> str:
    return str(np.datetime64(int(microseconds) // 10**6, "s")).replace("T", " ")
