"""Fits each kind of model on a whole sharded log."""

import logging
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from matchstage.cluster import counting, training
from matchstage.cluster.gram import ShardedMatrix
from matchstage.cluster.totals import CountedLog
from matchstage.data.interactions import Interactions
from matchstage.models.auto.model import Auto
from matchstage.models.base import Fitted, Job, Model
from matchstage.models.budget import Deadline, OutOfTime
from matchstage.models.content import Content
from matchstage.models.cooccurrence import Cooccurrence
from matchstage.models.ease import EASE
from matchstage.models.popular import Popular
from matchstage.models.repeat import Repeat
from matchstage.models.training.neural import Neural

TABLE_SHARE = 0.5
"""One of `auto`'s tables may take this share of the time that is left."""

notes = logging.getLogger(__name__)


def can_distribute(model: Model) -> bool:
    """Returns whether this model can be fitted with no process holding the whole log.

    Apart from a network, a subclass of one of our models cannot: it may learn in its own way.
    """
    known = Auto, Content, Cooccurrence, EASE, Popular, Repeat
    return isinstance(model, Neural) or type(model) in known


@dataclass(frozen=True, eq=False)
class Learner:
    """Does the work of `Model.learn` for a log that is on a cluster."""

    log: CountedLog
    sample: Interactions
    """Some of its users, as models learn from them."""
    folder: Path
    """Every node sees it."""

    def learn(self, model: Model, job: Job) -> Fitted:
        """Fits `model` on the whole log, whichever log the job has."""
        log, cluster, whole = self.log, self.log.cluster, self.log.whole
        deadline = _SharedDeadline(job.deadline.at)
        if not can_distribute(model):
            return self._on_this_machine(model, job)
        match model:
            case Auto():
                # Its training part ends before the whole log does, and events age from that end.
                sample = replace(self.sample, of_whole=None)
                return self._choose_and_refit(model, replace(job, log=sample))
            case Content():
                # Its weights belong to words and values, which many items share.
                return model.learn(replace(job, log=self.sample))
            case Neural():
                job = replace(job, log=self.sample, deadline=deadline)
                own_folder = Path(tempfile.mkdtemp(dir=self.folder))
                return training.train(cluster, model, whole, job, own_folder)
            case Cooccurrence():
                factors = model.trend_factors(log.recent)
                table = counting.table(cluster, whole, model.counting, factors, model.top, deadline)
                return model.fitted(log, table)
            case EASE():
                matrix = ShardedMatrix.of(cluster, whole, model)
                factors = model.trend_factors(log.recent)
                return model.fitted(log, model.solved(matrix, factors, deadline))
            case _:
                return model.learn(replace(job, log=log))

    def _choose_and_refit(self, model: Auto, job: Job) -> Fitted:
        share, done = self.log.whole.share, dict[str, Fitted]()
        if share < 1:
            job.note(f"auto chooses on a sample of {share:.1%} of the users.")

        def refit(member: Model, own: Job) -> Fitted:
            # If one member is refused, `auto` chooses again, and asks for the others again.
            if member.name not in done:
                deadline = own.deadline if member.trains else job.deadline.share(TABLE_SHARE)
                try:
                    done[member.name] = self.learn(member, replace(own, deadline=deadline))
                except OutOfTime:
                    done[member.name] = self._on_the_sample(member, own)
            return done[member.name]

        fitted = model.learn(job, refit)
        return replace(fitted, blend=fitted.blend and fitted.blend.refreshed(self.log))

    def _on_the_sample(self, model: Model, job: Job) -> Fitted:
        """Fits a model that has no time for the cluster. `auto` has kept time for this."""
        if (share := self.log.whole.share) < 1:
            notes.warning(
                f"{model.name} has learned from only {share:.1%} of the users. "
                "To fit it on the whole log, raise --budget."
            )
        return model.learn(job)

    def _on_this_machine(self, model: Model, job: Job) -> Fitted:
        whole, fix = self.log.whole, "Leave it out, or use a machine with more memory."
        whole.require_memory_for_events(f"Fitting {model.name}", fix)
        notes.warning(f"{model.name} is fitted on this machine, which reads the whole log for it.")
        return model.learn(replace(job, log=whole.cleaned(whole.gathered().sorted())))


@dataclass(frozen=True)
class _SharedDeadline(Deadline):
    """A deadline that travels as a time of day, so that a worker's wait to start counts too."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _deadline_at, (time.time() + self.left,)


def _deadline_at(moment: float) -> Deadline:
    return Deadline.within(moment - time.time())
