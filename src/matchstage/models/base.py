"""What every model shares: typed settings, and the way from a log to a recommender."""

from __future__ import annotations

import logging
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, ValidationError

from matchstage import machine
from matchstage.data.interactions import Interactions
from matchstage.data.reading.logs import read
from matchstage.errors import InputError, whole_number
from matchstage.evaluation.cases import Cases, held_out_cases, note_leak
from matchstage.index.choosing import RECALL, check_request
from matchstage.recommender.ranker import FALLBACK, Channel, Ranker, popular_channel
from matchstage.recommender.recommender import Recommender
from matchstage.recommender.record import Record, Seen

REPEATS_THAT_MATTER = 0.03
"""Below this share, repeats are more likely stray duplicates than a habit."""

notes = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Job:
    """Everything about one fit that is not a setting of the model."""

    log: Interactions
    validation: Cases | None
    """The caller's own validation part."""
    drop_seen: bool
    seed: int
    device: str


class Fitted(NamedTuple):
    channel: Channel
    validation: dict[str, float]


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
        seed: int = 0,
        threads: int | None = None,
        device: str = "cpu",
    ) -> Recommender:
        """Learn from all of `log`, which is anything that `read` takes or returns.

        `validation` is (histories, targets) to stop early on, in place of users held out of the
        log. The same log, settings, seed and threads give the same model.
        """
        if validation is not None and not (
            isinstance(validation, tuple | list) and len(validation) == 2
        ):
            raise InputError("validation takes a pair: (histories, targets).")
        check_request(index, recall, self.form)
        self._note_idle_settings()
        log, seed = read(log), whole_number(seed, "seed", least=0)
        if self.sequential:
            log.note_order()
        if self.sequential and not log.ordered:
            log = replace(log, choices=replace(log.choices, ordered=True))
        seen: Seen = "keep" if log.repeat_share >= REPEATS_THAT_MATTER else "drop"
        notes.info(
            f"{log.repeat_share:.1%} of events are repeats, so lists will {seen} seen items "
            "(--seen overrides that)."
        )
        cases = None
        if validation is not None:
            histories, targets = (read(part, like=log.choices) for part in validation)
            cases = held_out_cases(log.items, histories, targets, seen == "drop")
            note_leak(log.users, log.histories, targets.users, cases)
        with machine.threads(threads):
            fitted = self.learn(Job(log, cases, seen == "drop", seed, device))
            ranker = Ranker(fitted.channel, popular_channel(FALLBACK, log.sets, len(log.items)))
            record = Record(
                self.name, self.model_dump(mode="json"), seed, log.choices, seen, fitted.validation
            )
            exact = Recommender(log.items, ranker, record, log.users, log.histories)
            return exact.with_index(index, recall)

    def _note_idle_settings(self) -> None:
        start = type(self)(preset=self.preset)
        for key, (switch, needed) in self.needs.items():
            if getattr(self, key) != getattr(start, key) and getattr(self, switch) != needed:
                notes.warning(f"{key} has no effect unless {switch} is {str(needed).lower()}.")

    @abstractmethod
    def learn(self, job: Job) -> Fitted:
        """The part of fitting that is this model's own."""
