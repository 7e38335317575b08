"""Reads the histories that callers give, whose entries are ids or have a kind and a time too."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from matchstage.arrays import Ints
from matchstage.data.histories import NO_TIME
from matchstage.errors import InputError
from matchstage.ragged import offsets_of
from matchstage.recommender.lookup import as_ids
from matchstage.recommender.request import Ids

FIELDS = ("item", "event", "time")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Entries(NamedTuple):
    """Several histories, end to end."""

    offsets: Ints
    ids: list[str]
    kinds: list[str | None] | None
    times: Ints | None
    """NO_TIME where an entry has none. This and `kinds` are None if no entry has one."""


def read_entries(histories: Sequence[Ids]) -> Entries:
    """Raises InputError for an entry that is neither an id nor a mapping of FIELDS."""
    if len(histories) == 1 and type(row := histories[0]) is list and {*map(type, row)} <= {str}:
        # The usual request, which a server answers thousands of times a second.
        return Entries(np.array([0, len(row)]), as_ids(row, "items"), None, None)
    rows = [row if _has_mappings(row) else as_ids(row, "items") for row in map(_listed, histories)]
    offsets, entries = offsets_of(list(map(len, rows))), list(chain.from_iterable(rows))
    if not _has_mappings(entries):
        return Entries(offsets, entries, None, None)
    events: list[Any] = [one if isinstance(one, Mapping) else {"item": one} for one in entries]
    for entry in events:
        if entry.get("item") is None or entry.keys() - FIELDS:
            raise InputError(
                f"An entry of a history needs an item, and may have an event and a time. "
                f"This one has: {', '.join(map(str, entry))[:100]}."
            )
    ids, kinds, times = ([entry.get(field) for entry in events] for field in FIELDS)
    return Entries(
        offsets,
        as_ids(ids, "items"),
        [None if kind is None else as_ids([kind], "event")[0] for kind in kinds],
        None if times.count(None) == len(times) else np.array([_read_time(t) for t in times]),
    )


def _listed(row: Any) -> Any:
    """Makes a list of an iterator or a tuple. Anything else is for `as_ids` to judge."""
    return list(row) if isinstance(row, tuple) or hasattr(row, "__next__") else row


def _has_mappings(row: Any) -> bool:
    return type(row) is list and any(issubclass(kind, Mapping) for kind in set(map(type, row)))


def with_dashes(time: Any) -> Any:
    """Rewrites a date such as 20270105, which as seconds would fall in 1970."""
    found = re.fullmatch(r"((?:19|20)\d\d)([01]\d)([0-3]\d)", str(time))
    return "-".join(found.groups()) if found else time


def _read_time(time: Any) -> int:
    if time is None:
        return NO_TIME
    if isinstance(time, np.generic):
        time = (time.astype("datetime64[us]") if isinstance(time, np.datetime64) else time).item()
    try:
        moment = _time_parser().validate_python(with_dashes(time))
    except ValueError:
        raise InputError(
            f"{str(time)[:60]!r} is not a time. Write it like 2027-01-05T10:00:00Z, "
            "or as seconds since 1970."
        ) from None
    return microseconds(moment)


def microseconds(moment: datetime) -> int:
    """Returns the time since 1970. A moment with no time zone is in UTC."""
    since = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH
    return int(since // timedelta(microseconds=1))


@cache
def _time_parser() -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(datetime)
