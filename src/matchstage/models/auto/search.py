"""The fit of `auto`: hold out, fit each channel, blend, and fit the chosen ones again."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from matchstage.data.interactions import Interactions
from matchstage.errors import InputError
from matchstage.evaluation import metrics
from matchstage.evaluation.holdout import (
    ENOUGH_USERS,
    Holdout,
    Kind,
    hold_out,
    suited_holdout,
    suited_kinds,
)
from matchstage.evaluation.metrics import METRIC
from matchstage.models.auto.blending import TESTED_CASES
from matchstage.models.auto.choice import Member, choose, unfitted_blend
from matchstage.models.auto.members import Wanted, wanted_members
from matchstage.models.auto.new_items import with_new_items
from matchstage.models.base import REFIT_GROWTH, Fitted, Job, Model
from matchstage.models.budget import Deadline
from matchstage.models.popular import Popular
from matchstage.models.training.neural import Neural
from matchstage.recommender.channel import Channel

BLENDING_BY_TESTING = 15
"""Blending takes about this many times as long as testing the channels one by one."""
NETWORK_START_SECONDS, NETWORK_SECONDS_AN_EVENT = 3.0, 5e-6
"""A network learns nothing in less time than this."""


type Refit = Callable[[Model, Job], Fitted]


def search(job: Job, split: Kind | None, wanted: Wanted, refit: Refit | None) -> Fitted:
    """Chooses channels and their blend on a validation part, and fits them on the whole log."""
    log, holdout = job.log, _holdout(job, split, wanted.has_content(job))
    models = wanted_members(job, holdout.kind if holdout else suited_kinds(log)[0], wanted)
    if holdout is None:
        return _unvalidated(models, wanted, job, refit, "Too few users to choose on")
    job.note(f"{_shape(log)} Choosing on {holdout.description}: {len(holdout.kept):,} cases.")
    tried = _try_each(models, wanted, holdout, job)
    if not any(member.ndcg for member in tried):
        return _unvalidated(models, wanted, job, refit, "No model finds any of those targets")
    return _chosen_and_refitted(tried, wanted, holdout, job, refit)


def _chosen_and_refitted(
    tried: list[Member], wanted: Wanted, holdout: Holdout, job: Job, refit: Refit | None
) -> Fitted:
    log, is_whole = job.log, holdout.train is job.log and refit is None
    deadline = job.deadline.earlier(0 if is_whole else _refit_seconds(tried))
    chosen, blend, ndcg, why_not = choose(tried, holdout, job, deadline)
    names = [member.model.name for member in chosen]
    others = [member.model.name for member in tried if member not in chosen]
    job.note(
        f"Chose {' + '.join(names)}{', under a combiner' if blend else ''}: "
        f"NDCG@{metrics.CUTOFF} {ndcg:.4f}."
        + (f" Dropped {', '.join(others)}, {why_not}." if others else "")
    )
    channels = [member.channel for member in chosen]
    if not is_whole:
        job.note("Fitting that again on the whole log.")
        channels = _refit(chosen, wanted, job, refit or _learn)
        if len(channels) < len(chosen):
            rest = [member for member in tried if member is not chosen[len(channels)]]
            return _chosen_and_refitted(rest, wanted, holdout, job, refit)
    validation = {METRIC: ndcg, "cases": len(holdout.cases(job.drop_seen))}
    validation |= {f"{member.model.name} {METRIC}": member.ndcg for member in tried}
    used = {member.model.name: member.model.model_dump(mode="json") for member in chosen}
    return Fitted(channels, validation, blend and blend.refreshed(log), used)


def _learn(model: Model, job: Job) -> Fitted:
    return model.learn(job)


def _holdout(job: Job, split: Kind | None, new_items: bool) -> Holdout | None:
    """Returns the part to choose on, or None if the log has too little for one."""
    log, items = job.log, job.catalog.ids if new_items and job.catalog else None
    if job.validation is not None:
        single = log.sequential and job.validation.targets.lengths.max() == 1
        kind = split or ("last" if single else suited_kinds(log)[0])
        given = "the validation part given"
        holdout = Holdout(kind, given, log, job.validation, items or log.items)
    else:
        try:
            holdout = (
                hold_out(log, split, job.seed, items=items)
                if split
                else suited_holdout(log, job.seed, items)
            )
        except InputError:
            if split:
                raise
            return None
        if holdout.testable_users(job.drop_seen) < ENOUGH_USERS:
            return None
    return with_new_items(holdout, job.drop_seen) if new_items else holdout


def _shape(log: Interactions) -> str:
    form = "sequences" if log.sequential else "sets"
    return f"Histories are {form}, {'with' if log.timed else 'without'} times."


def _unvalidated(
    models: list[Model], wanted: Wanted, job: Job, refit: Refit | None, why: str
) -> Fitted:
    """Fits the models that are usually best on such a log."""
    usual = "repeat", "cooccurrence" if job.log.sequential else "ease"
    learn, channels = refit or _learn, dict[Model, Channel]()
    for model in models:
        if model.name in usual or wanted.keeps(model):
            with _left_out_if_refused(model, wanted, job):
                channels[model] = learn(model, replace(job, quiet=True)).channels[0]
    if all(model.name == "repeat" for model in channels) and not wanted.named:
        channels = {Popular(): learn(Popular(), job).channels[0]}
    job.note(f"{why}, so this is {' + '.join(model.name for model in channels)}.")
    used = {model.name: model.model_dump(mode="json") for model in channels}
    return Fitted([*channels.values()], {}, unfitted_blend([*channels.values()], job.log), used)


@contextmanager
def _left_out_if_refused(model: Model, wanted: Wanted, job: Job) -> Iterator[None]:
    """Goes on without a model that needs too much time or memory, unless it was named."""
    try:
        yield
    except InputError as error:
        if wanted.named:
            raise InputError(f"The channel {model.name} cannot be fitted. {error}") from error
        job.note(f"  {model.name} is left out. {error}", logging.WARNING)


def _refit_seconds(tried: list[Member]) -> float:
    """Estimates the last fit. Training can be cut short, and a table cannot."""
    return sum(m.seconds * (1 if m.model.trains else REFIT_GROWTH) for m in tried)


def _try_each(models: list[Model], wanted: Wanted, holdout: Holdout, job: Job) -> list[Member]:
    tried: list[Member] = []
    cases = holdout.cases(job.drop_seen).spread(TESTED_CASES)
    catalog = job.catalog.over(holdout.items) if job.catalog and wanted.has_content(job) else None
    quiet = replace(job, log=holdout.train, catalog=catalog, validation=None, quiet=True)
    # Training takes whatever time is left, so it comes last.
    in_turn = sorted(models, key=lambda model: model.trains)
    for at, model in enumerate(in_turn):
        testing = sum(member.testing_seconds for member in tried[1:])
        spare = job.deadline.earlier(_refit_seconds(tried))
        spare = spare.earlier(min(BLENDING_BY_TESTING * testing, 0.3 * spare.left))
        trained = sum(later.trains for later in in_turn[at:])
        # Half is for the fit on the whole log.
        deadline = spare.share(0.45 / (trained if model.trains else 1))
        part, started = replace(quiet, deadline=deadline), time.monotonic()
        with _left_out_if_refused(model, wanted, job):
            if isinstance(model, Neural):
                least = NETWORK_START_SECONDS + NETWORK_SECONDS_AN_EVENT * len(holdout.train)
                deadline.require(least, "It")
            elif tried and not model.trains:
                deadline.require(0, "It")
            fitted = model.learn(part)
            seconds = time.monotonic() - started
            ndcg = fitted.ndcg(holdout.train, cases, job.drop_seen)
            took = seconds, time.monotonic() - started - seconds
            settled, channel = model.settled(part, fitted), fitted.channels[0]
            tried.append(Member(settled, channel, ndcg, *took, stays=wanted.keeps(model)))
            job.note(f"  {model.name}: NDCG@{metrics.CUTOFF} {ndcg:.4f} alone ({seconds:.1f} s)")
    names = [model.name for model in models]
    return sorted(tried, key=lambda member: names.index(member.model.name))


def _refit(chosen: list[Member], wanted: Wanted, job: Job, learn: Refit) -> list[Channel]:
    """Stops at a model that is refused, as one is if the whole log needs too much memory."""
    channels: list[Channel] = []
    for at, member in enumerate(chosen):
        deadline = Deadline()
        if member.model.trains:
            deadline = job.deadline.share(member.seconds / sum(m.seconds for m in chosen[at:]))
        with _left_out_if_refused(member.model, wanted, job):
            channels += learn(member.model, replace(job, deadline=deadline, quiet=True)).channels
        if len(channels) == at:
            break
    return channels
