"""Item-to-item co-occurrence, also known as item kNN."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field

from matchstage.arrays import Floats
from matchstage.data.interactions import Interactions
from matchstage.encoders.triggers import TriggerEncoder
from matchstage.index.table import TableIndex
from matchstage.models.base import Fitted, Job
from matchstage.models.space import Between, Space
from matchstage.models.tables import neighbours
from matchstage.models.tables.base import SEQUENCE_STEP, Entries, Power, Step, Table

SEQUENCE_WINDOW = 5


class Cooccurrence(Table):
    """Recommends the items that most often occur together with those of a history (item kNN).

    Each item of a history is a trigger, and adds the scores of its most similar items. It fits in
    seconds, and needs no torch. `ms.Cooccurrence(top=50).fit(log)` returns a `Recommender`.

    Settings, all optional and by keyword: `similarity` is "cosine" or "probability". `top` is the
    number of items kept for each trigger. `window` counts only events that are close in a sequence.
    `length_damping` weighs long histories down. `step` favours a history's latest events.
    `half_life` and `trend` favour recent events and rising items. `preset="paper"` gives the matrix
    embedding paper's baseline. A bad setting raises InputError.
    """

    name: ClassVar[str] = "cooccurrence"
    paper: ClassVar[dict[str, object]] = {
        "similarity": "probability",
        "half_life": None,
        "trend": 0.0,
        "length_damping": 0.0,
    }
    space: ClassVar[Space] = {
        "similarity": ("cosine", "probability"),
        "top": Between(10, 1_000),
        "length_damping": Between(0.0, 1.5),
    }
    ordered_space: ClassVar[Space] = {"window": Between(0, 20), "step": Between(0.3, 1.0)}

    similarity: Literal["cosine", "probability"] | None = None
    """probability is p(item given trigger), which favours popular items. None takes it with a
    window, and cosine without."""
    top: Entries = 200
    """The number of items kept for each trigger."""
    window: Annotated[int, Field(ge=0, le=100)] | None = None
    """Count pairs up to this many events apart, at 1 / distance, and half that backwards. 0 takes
    histories as sets. None is 5 on sequences, and 0 on sets and baskets."""
    step: Step | None = None
    """The weight of an event in a history, relative to the next one. None is 0.6 with a window,
    and 1 without."""
    length_damping: Power = 1.0
    """In sets, a user's pairs are divided by the set's size to this power."""

    def _window(self, log: Interactions) -> int:
        return SEQUENCE_WINDOW * log.sequential if self.window is None else self.window

    def counting(self, log: Interactions) -> neighbours.Counting:
        """Returns the log's weighted events, and how these settings count their pairs."""
        window = self._window(log)
        events = log.histories if window else log.sets
        weights = self.event_weights(log, events, 0 if window else self.length_damping)
        cosine = self.similarity == "cosine" if self.similarity else not window
        return neighbours.Counting(events, weights, len(log.items), 0.5 * cosine, window)

    def table(self, job: Job, trend_factors: Floats) -> TableIndex:
        return neighbours.table(self.counting(job.log), trend_factors, self.top, job.deadline)

    def encoder(self, log: Interactions) -> TriggerEncoder:
        window = self._window(log)
        return TriggerEncoder(self.step or (SEQUENCE_STEP if window else 1.0), counted=window > 0)

    def settled(self, job: Job, fitted: Fitted) -> Self:
        return self.model_copy(update={"window": self._window(job.log)})
