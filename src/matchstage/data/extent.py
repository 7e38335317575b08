"""The size and the time span of a log. A model keeps them even if it keeps no histories."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from matchstage.data.histories import Histories
from matchstage.data.kinds import Kinds
from matchstage.data.outliers import UsualTimes, strays
from matchstage.storage.parts import saved


@dataclass(frozen=True)
class Extent:
    """How many users and events a log has, and when it starts and ends."""

    users: int = saved("users")
    events: dict[str, int] = saved("events")
    """The count of each kind, by its name."""
    first: int | None = saved("first")
    last: int | None = saved("last")
    """In microseconds since 1970, leaving out stray times. None if the log has no times."""

    @classmethod
    def of(cls, events: Histories, kinds: Kinds, usual: UsualTimes | None) -> Extent:
        counts = np.bincount(np.asarray(kinds.filled(events).kinds), minlength=256).tolist()
        by_kind = {name: counts[number] for number, name in kinds.names.items() if counts[number]}
        if events.times is None or not len(times := events.times[~strays(events, usual)]):
            return cls(len(events), by_kind, None, None)
        return cls(len(events), by_kind, int(times.min()), int(times.max()))

    @classmethod
    def joined(cls, parts: Sequence[Extent]) -> Extent:
        """Adds up the parts of a log, which share no user."""
        events = sum((Counter(part.events) for part in parts), Counter[str]())
        times = [time for part in parts for time in (part.first, part.last) if time is not None]
        users = sum(part.users for part in parts)
        return cls(users, dict(events), min(times, default=None), max(times, default=None))
