"""What every model shares: typed settings, and the way from a log to a recommender."""

import logging
import os
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from matchstage import machine
from matchstage.arrays import Ints
from matchstage.data.interactions import Interactions, is_habit
from matchstage.data.reading.logs import read
from matchstage.data.recency import Popularity
from matchstage.errors import InputError, whole_number
from matchstage.evaluation import metrics
from matchstage.evaluation.cases import Cases, held_out_cases, note_leak, without_seen
from matchstage.index.calibration.choosing import RECALL, check_request
from matchstage.models.budget import Deadline, Duration
from matchstage.models.checkpoint import Checkpoint
from matchstage.models.space import Space
from matchstage.recommender.blend import Blend
from matchstage.recommender.channel import FALLBACK, Channel, popular_channel
from matchstage.recommender.indexing import has_vectors
from matchstage.recommender.recommender import Recommender
from matchstage.recommender.record import Record, Seen
from matchstage.recommender.retriever import Retriever

LEARNING_SHARE = 0.93
"""Of a budget. The rest is for the index and the file."""
REFIT_GROWTH = 1.4
"""A fit on the whole log takes up to this many times as long as on its training part."""

notes = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Job:
    """Everything about one fit that is not a setting of the model."""

    log: Interactions
    drop_seen: bool
    seed: int = 0
    device: str = "cpu"
    validation: Cases | None = None
    """The caller's own validation part, with seen items among its targets."""
    deadline: Deadline = field(default_factory=Deadline)
    quiet: bool = False
    """It is one of many fits, whose caller reports on them."""
    watch: Callable[[int, float], None] | None = None
    """Told each cycle's validation figure. It may raise, to give the fit up."""
    checkpoint: Checkpoint | None = None

    def note(self, message: str, level: int = logging.INFO) -> None:
        notes.log(logging.DEBUG if self.quiet else level, message)


@dataclass(frozen=True, eq=False)
class Fitted:
    channels: list[Channel]
    validation: dict[str, float]
    blend: Blend | None = None
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Of each channel, if the model chose them."""

    def retriever(self, recent: Popularity) -> Retriever:
        return Retriever(self.channels, popular_channel(FALLBACK, recent.shares), self.blend)

    def figure(self, log: Interactions, cases: Cases, drop_seen: bool) -> float:
        """What choices go by. `log` is the one that it was fitted on."""
        return float(metrics.ndcg(self.retriever(log.recent), cases, drop_seen).mean())


def note_repeats(share: float) -> bool:
    """Returns whether lists will drop seen items."""
    drop = not is_habit(share)
    notes.info(
        f"{share:.1%} of events are repeats, so lists will {'drop' if drop else 'keep'} seen items "
        "(--seen overrides that)."
    )
    return drop


class Model(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    name: ClassVar[str]
    sequential: ClassVar[bool] = False
    """Whether it reads a history in order, and predicts the next event."""
    form: ClassVar[str] = "vector"
    """Of its queries."""
    paper: ClassVar[dict[str, Any]] = {}
    """Where the published settings differ from the defaults."""
    needs: ClassVar[dict[str, tuple[str, Any]]] = {}
    """Settings that act only while another has a certain value."""
    space: ClassVar[Space] = {}
    """What `tune` tries."""
    ordered_space: ClassVar[Space] = {}
    """And on sequences."""
    timed_space: ClassVar[Space] = {}
    """And on a log with times."""

    preset: Literal["default", "paper"] = "default"
    """"paper" starts from the published settings."""

    def __init__(self, /, **settings: Any) -> None:
        if settings.get("preset") == "paper":
            settings = self.paper | settings
        try:
            super().__init__(**settings)
        except ValidationError as error:
            fault = error.errors()[0]
            if not fault["loc"]:
                raise InputError(f"{self.name}: {fault['ctx']['error']}.") from None
            key = fault["loc"][0]
            if fault["type"] == "extra_forbidden":
                known = ", ".join(type(self).model_fields)
                raise InputError(f"{self.name} has no setting {key}. It has: {known}.") from None
            raise InputError(
                f"{self.name} cannot take {key}={fault['input']!r}: {fault['msg']}."
            ) from None

    def fit(
        self,
        log: Any,
        *,
        validation: tuple[Any, Any] | None = None,
        index: str = "auto",
        recall: float = RECALL,
        budget: Duration | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        resume: bool = False,
        seed: int = 0,
        threads: int | None = None,
        device: str = "cpu",
    ) -> Recommender:
        """Learn from all of `log`, which is anything that `read` takes or returns.

        `validation` is (histories, targets) to stop early on, in place of users held out of the
        log. `budget` is a time such as "10m", or seconds. Without one, the same log, settings, seed
        and threads give the same model.

        Networks keep their progress in the file `checkpoint`, and with `resume` go on from it.
        Delete it once the model is saved.
        """
        self.check(validation, index, recall)
        deadline = Deadline.after(budget).share(LEARNING_SHARE)
        log, seed = self.prepared(read(log)), whole_number(seed, "seed", least=0)
        job = Job(log, note_repeats(log.repeat_share), seed, device, deadline=deadline)
        job = self.equipped(job, validation, checkpoint, resume)
        with machine.threads(threads):
            exact = self.recommender(job)
            if exact.record.channels and not any(map(has_vectors, exact.retriever.channels)):
                notes.info("Index: none is needed, since no network was chosen.")
                return exact
            return exact.with_index(index, recall)

    def check(self, validation: Any = None, index: str = "auto", recall: float = RECALL) -> None:
        """Before any long work."""
        if validation is not None and not (
            isinstance(validation, tuple | list) and len(validation) == 2
        ):
            raise InputError("validation takes a pair: (histories, targets).")
        check_request(index, recall, self.form)
        self._note_idle_settings()

    def equipped(
        self, job: Job, validation: tuple[Any, Any] | None,
        checkpoint: str | os.PathLike[str] | None, resume: bool, *rest_of_log: str,
    ) -> Job:  # fmt: skip
        """With the caller's validation part and checkpoint."""
        log, cases = job.log, None
        if validation is not None:
            histories, targets = (read(part, like=log.choices) for part in validation)
            cases = held_out_cases(log.items, histories, targets, drop_seen=False)
            judged = without_seen(cases, targets.source) if job.drop_seen else cases
            note_leak(log.users, log.histories, targets.users, judged)
        if checkpoint is None:
            if resume:
                raise InputError("resume needs the checkpoint to go on from.")
            return replace(job, validation=cases)
        about = {
            "log": [log.digest(), log.ordered, cases and cases.digest(), *rest_of_log],
            "model or setting": [self.name, self.model_dump(mode="json")],
            "seed": job.seed,
        }
        return replace(
            job, validation=cases, checkpoint=Checkpoint(Path(checkpoint), about, resume)
        )

    def updated(self, job: Job, channel: Channel, earlier: Ints, train: bool) -> Channel:
        """The channel for a log that has changed. `earlier` is each item's old row, or -1.

        `train` says that enough is new to be worth slow work.
        """
        return self.learn(job).channels[0]

    def settled(self, fitted: Fitted) -> Self:
        """With any choice that this fit made for itself fixed, so that a refit is of its kind."""
        return self

    def prepared(self, log: Interactions) -> Interactions:
        """A sequential model takes a log's rows as its order, if nothing else gives one."""
        if not self.sequential:
            return log
        log.note_order()
        return log if log.ordered else replace(log, choices=replace(log.choices, ordered=True))

    def recommender(self, job: Job) -> Recommender:
        """Under exact search."""
        log, fitted = job.log, self.learn(job)
        retriever, record = fitted.retriever(log.recent), self.record(job, fitted)
        return Recommender(log.items, retriever, record, log.users, log.histories)

    def record(self, job: Job, fitted: Fitted) -> Record:
        seen: Seen = "drop" if job.drop_seen else "keep"
        about = self.name, self.model_dump(mode="json"), job.seed, job.log.choices
        return Record(*about, seen, fitted.validation, fitted.settings)

    def idle_settings(self) -> list[str]:
        """Those that do nothing while the others stand as they do."""
        return [key for key, (switch, on) in self.needs.items() if getattr(self, switch) != on]

    def _note_idle_settings(self) -> None:
        start = type(self)(preset=self.preset)
        for key in self.idle_settings():
            if getattr(self, key) != getattr(start, key):
                switch, on = self.needs[key]
                notes.warning(f"{key} has no effect unless {switch} is {str(on).lower()}.")

    @abstractmethod
    def learn(self, job: Job) -> Fitted:
        """The part of fitting that is this model's own."""
