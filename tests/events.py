"""Lists a log's events by name, for the tests of reading."""

import numpy as np


def events_of(log):
    """Returns (user, item, kind) for each event, sorted."""
    events = log.histories
    kinds = np.zeros(len(log), int) if events.kinds is None else events.kinds
    names = [log.kinds.names[number] for number in kinds.tolist()]
    return sorted(
        zip(log.users.take(events.owners), log.items.take(events.items), names, strict=True)
    )


def kinds_of(log):
    """Returns each item's kind, in a log that has one event for each item."""
    return {item: kind for _, item, kind in events_of(log)}


def liked(log):
    """Returns the item of each positive event, sorted."""
    return sorted(item for _, item, kind in events_of(log) if kind in log.kinds.positive)
