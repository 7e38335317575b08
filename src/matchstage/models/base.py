"""What every model shares: typed settings, and the one path from a log to a recommender."""

import logging
import os
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from matchstage import machine
from matchstage.arrays import Ints
from matchstage.data.extent import Extent
from matchstage.data.interactions import Interactions
from matchstage.data.reading.logs import read
from matchstage.data.summary import describe_kinds, describe_outliers
from matchstage.errors import InputError, whole_number
from matchstage.evaluation import metrics
from matchstage.evaluation.cases import Cases, held_out_cases, note_leak, without_seen
from matchstage.index.calibration.choosing import RECALL, check_request
from matchstage.models.budget import Deadline, Duration
from matchstage.models.checkpoint import Checkpoint
from matchstage.models.space import Space
from matchstage.recommender.blend import Blend
from matchstage.recommender.catalog import Catalog
from matchstage.recommender.channel import FALLBACK, Channel, popular_channel
from matchstage.recommender.indexing import reindexed
from matchstage.recommender.new_items import note_new_items
from matchstage.recommender.recommender import Recommender
from matchstage.recommender.record import Record
from matchstage.recommender.request import Seen
from matchstage.recommender.retriever import Retriever

LEARNING_SHARE = 0.93
"""The share of a budget that learning gets. The rest is for the index and the file."""
REFIT_GROWTH = 1.4
"""A fit on the whole log takes up to this many times as long as on its training part."""

notes = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Job:
    """Everything about one fit that is not a setting of the model."""

    log: Interactions
    """The events to learn from. Negative events, stray times and outsized users are taken out."""
    drop_seen: bool
    seed: int = 0
    device: str = "cpu"
    validation: Cases | None = None
    """The caller's own validation part, with seen items among its targets."""
    deadline: Deadline = field(default_factory=Deadline)
    quiet: bool = False
    """True for one of many fits, whose caller reports on them."""
    watch: Callable[[int, float], None] | None = None
    """Called with each cycle's number and validation metric. It may raise, to stop the fit."""
    checkpoint: Checkpoint | None = None
    catalog: Catalog | None = None
    """It starts with the log's items. None means those alone, with no attributes."""

    def __post_init__(self) -> None:
        vars(self)["log"] = self.log.cleaned

    def note(self, message: str, level: int = logging.INFO) -> None:
        notes.log(logging.DEBUG if self.quiet else level, message)


@dataclass(frozen=True, eq=False)
class Fitted:
    """What `Model.learn` returns."""

    channels: list[Channel]
    validation: dict[str, float]
    """Metrics to store with the model."""
    blend: Blend | None = None
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The settings of each channel, if the model chose its own channels."""

    def retriever(self, log: Interactions) -> Retriever:
        """`log` is the one that it was fitted on."""
        fallback = popular_channel(FALLBACK, log.recent.shares)
        retriever = Retriever(self.channels, fallback, self.blend, log.limits.times, log.kinds)
        items = max(len(channel.index) for channel in self.channels)
        return retriever.with_items(len(log.items), items)

    def ndcg(self, log: Interactions, cases: Cases, drop_seen: bool) -> float:
        """Returns the mean of the metric that models and settings are chosen by."""
        return float(metrics.ndcg(self.retriever(log), cases, drop_seen).mean())


def build_recommender(
    job: Job, learn: Callable[[Job], Fitted], record: Record, stored: Interactions,
    catalog: Catalog | None = None,
) -> Recommender:  # fmt: skip
    """Takes a log to a recommender: learn, add the fallback, build the index, store the histories.

    `fit`, `tune`, `compare`, `update` and the cluster all end here, and differ in `learn`.
    `stored` has the histories to keep, as they were read.
    """
    catalog = catalog or Catalog.of(stored)
    fitted = learn(replace(job, catalog=catalog))
    retriever = fitted.retriever(job.log).with_items(len(job.log.items), len(catalog))
    if fitted.settings and not retriever.has_vectors:
        job.note("Index: none is needed, since no network was chosen.")
    else:
        index = record.index, record.recall
        retriever = reindexed(retriever, stored.histories, *index, job.drop_seen, job.note)
    extent = Extent.of(stored.histories, stored.kinds, retriever.usual_times)
    record = replace(record, validation=fitted.validation, channels=fitted.settings, extent=extent)
    return Recommender(catalog, retriever, record, stored.users, stored.histories)


def check_learnable(log: Interactions) -> None:
    if not len(log.cleaned):
        raise InputError(
            f"Every event of {log.source} is negative or undone, so none is left to learn from."
        )


def note_repeats(log: Interactions) -> bool:
    """Says what was learned about a log, and its seen rule. Returns True if that drops all."""
    check_learnable(log)
    rule = f"events are repeats, so lists will {'keep' if log.repeats else 'drop'} seen items"
    if log.kinds.has_signals:
        aim = " or ".join(log.kinds.targets)
        rule = f"{aim} {rule}" + f" that have a {aim}, and keep the others" * (not log.repeats)
    for line in (*describe_kinds(log), *describe_outliers(log)):
        notes.info(line)
    notes.info(f"{log.repeat_share:.1%} of {rule} (--seen overrides that).")
    return not log.keeps_seen


class Model(BaseModel):
    """A model's frozen settings, and its way to fit. A subclass supplies `learn`."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    name: ClassVar[str]
    """Its name on the command line and in model files."""
    sequential: ClassVar[bool] = False
    """Whether it reads a history in order, and predicts the next event."""
    form: ClassVar[str] = "vector"
    """The form of its queries: vector, matrix or trigger."""
    paper: ClassVar[dict[str, Any]] = {}
    """The published settings that differ from the defaults."""
    needs: ClassVar[dict[str, tuple[str, Any]]] = {}
    """Settings that act only while another has a certain value."""
    space: ClassVar[Space] = {}
    """The ranges that `tune` tries."""
    ordered_space: ClassVar[Space] = {}
    """The further ranges that it tries on sequences."""
    timed_space: ClassVar[Space] = {}
    """The further ranges that it tries on a log with times."""

    preset: Literal["default", "paper"] = "default"
    """"paper" starts from the published settings."""

    @classmethod
    def meanings(cls) -> dict[str, str]:
        """Returns each setting's description, from a parent class if this only sets its default."""
        parents = [getattr(parent, "model_fields", {}) for parent in reversed(cls.__mro__)]
        found = {k: f.description for own in parents for k, f in own.items() if f.description}
        return {key: " ".join(found.get(key, "").split()) for key in cls.model_fields}

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        """Lists the settings in the class's docstring, for `help`."""
        fields, lines = cls.model_fields, [(cls.__doc__ or "").rstrip(), "", "Settings:"]
        lines += [
            f"    {key}={fields[key].default!r}: {text}" for key, text in cls.meanings().items()
        ]
        cls.__doc__ = "\n".join(lines)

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
            why = fault["msg"].removeprefix("Value error, ").removesuffix(".")
            raise InputError(f"{self.name} cannot take {key}={fault['input']!r}: {why}.") from None

    def fit(
        self,
        log: Any,
        *,
        validation: tuple[Any, Any] | None = None,
        catalog: Any = None,
        where: Mapping[str, Any] | None = None,
        target: str | Iterable[str] | None = None,
        index: str = "auto",
        recall: float = RECALL,
        budget: Duration | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        resume: bool = False,
        seed: int = 0,
        threads: int | None = None,
        device: str = "cpu",
    ) -> Recommender:
        """Learns from a log, and returns the fitted model.

        Args:
            log: Anything that `read` takes or returns.
            validation: Two logs, (histories, targets), to choose and stop early on. By default a
                part of `log` is held out for that.
            catalog: A file or table of the items, with their names and attributes. It may have
                items that the log lacks.
            where: Rules on the catalogue's columns that every list obeys, such as
                {"in_stock": True, "price": {"lt": 20}}. They are stored with the model.
            target: The kinds of event that lists should lead to. By default, the deepest step of
                a known funnel that has enough events.
            index: How a network's items are searched: see `Recommender.with_index`.
            recall: The share of the exact top 100 that the index must find.
            budget: A time limit, as text such as "10m", seconds or a timedelta.
            checkpoint: A file in which networks keep their progress. Delete it after saving.
            resume: Go on from `checkpoint`.
            seed: Without a budget, the same log, settings, seed and threads give the same model.
            threads: The most threads to use. By default, every core.
            device: The PyTorch device that networks train on.

        Raises:
            InputError: The log or an argument is wrong, or the fit would not fit in memory.
        """
        self.check(validation, index, recall)
        deadline = Deadline.after(budget).share(LEARNING_SHARE)
        log, seed = self.prepared(read(log), target), whole_number(seed, "seed", least=0)
        items = Catalog.of(log, catalog).with_rules(where)
        job = Job(log, note_repeats(log), seed, device, deadline=deadline, catalog=items)
        job = self.equipped(job, validation, checkpoint, resume)
        with machine.threads(threads):
            model = build_recommender(job, self.learn, self.record(job, index, recall), log, items)
        note_new_items(None, items, model.retriever.channels)
        return model

    def check(self, validation: Any = None, index: str = "auto", recall: float = RECALL) -> None:
        """Refuses wrong arguments before any long work."""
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
        """Returns the job with the caller's validation part and checkpoint."""
        log, cases = job.log, None
        if validation is not None:
            histories, targets = (read(part, like=log.choices) for part in validation)
            histories = histories if log.ordered else histories.sorted()
            items = job.catalog.ids if job.catalog else log.items
            cases = held_out_cases(items, log.kinds, histories, targets, drop_seen=False)
            if log.kinds.positive[1:]:
                cases = replace(cases, events=log.kinds.filled(cases.events))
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
        """Returns the channel for a changed log. `earlier` is each item's old row, or -1.

        `train` says that enough is new to be worth slow work.
        """
        return self.learn(job).channels[0]

    def settled(self, job: Job, fitted: Fitted) -> Self:
        """Returns these settings with a fit's own choices fixed, for a later fit to reuse."""
        return self

    @property
    def trains(self) -> bool:
        """Whether it learns in passes, which a budget can cut short and an update can put off."""
        return "cycles" in type(self).model_fields

    @property
    def needs_order(self) -> bool:
        return self.sequential

    def prepared(
        self, log: Interactions, target: str | Iterable[str] | None = None
    ) -> Interactions:
        """Settles a log's target, and its order if it gives none: by its rows if one is needed."""
        if not self.needs_order:
            return log.sorted().aimed_at(target)
        log.note_order()
        log = log if log.ordered else replace(log, choices=replace(log.choices, ordered=True))
        return log.aimed_at(target)

    def record(self, job: Job, index: str = "auto", recall: float = RECALL) -> Record:
        seen: Seen = "drop" if job.drop_seen else "keep"
        about = self.name, self.model_dump(mode="json"), job.seed, job.log.choices
        return Record(*about, seen, index=index, recall=float(recall))

    def idle_settings(self) -> list[str]:
        """Returns the settings that have no effect, given the others."""
        return [key for key, (switch, on) in self.needs.items() if getattr(self, switch) != on]

    def _note_idle_settings(self) -> None:
        start = type(self)(preset=self.preset)
        for key in self.idle_settings():
            if getattr(self, key) != getattr(start, key):
                switch, on = self.needs[key]
                notes.warning(f"{key} has no effect unless {switch} is {str(on).lower()}.")

    @abstractmethod
    def learn(self, job: Job) -> Fitted:
        """Fits this model's channels to `job.log`."""
