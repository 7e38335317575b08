"""The fit of `auto`: hold out, fit each channel, blend, and fit the chosen ones again."""

import logging
import time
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
from matchstage.models.auto.members import members
from matchstage.models.base import REFIT_GROWTH, Fitted, Job, Model
from matchstage.models.budget import Deadline
from matchstage.models.devices import check_device
from matchstage.models.popular import Popular
from matchstage.models.training.neural import INSTALL_TORCH_HINT, Neural, can_train
from matchstage.recommender.channel import Channel

BLENDING_BY_TESTING = 15
"""Blending takes about this many times as long as testing the channels one by one."""
NETWORK_START_SECONDS, NETWORK_SECONDS_AN_EVENT = 3.0, 5e-6
"""A network learns nothing in less time than this."""


def search(job: Job, split: Kind | None, networks: bool) -> Fitted:
    """Chooses channels and their blend on a validation part, and fits them on the whole log."""
    log, holdout = job.log, _holdout(job, split)
    models = members(log, holdout.kind if holdout else suited_kinds(log)[0])
    if networks and not can_train():
        job.note(
            f"PyTorch is not installed, so only the table models are tried. {INSTALL_TORCH_HINT}"
        )
    if not (networks and can_train()):
        models = [model for model in models if not isinstance(model, Neural)]
    else:
        check_device(job.device)
    if holdout is None:
        return _unvalidated(models, job, "Too few users to choose on")
    job.note(f"{_shape(log)} Choosing on {holdout.description}: {len(holdout.kept):,} cases.")
    tried = _try_each(models, holdout, job)
    if not any(member.ndcg for member in tried):
        return _unvalidated(models, job, "No model finds any of those targets")
    return _chosen_and_refitted(tried, holdout, job)


def _chosen_and_refitted(tried: list[Member], holdout: Holdout, job: Job) -> Fitted:
    log = job.log
    refit_seconds = 0 if holdout.train is log else _refit_seconds(tried)
    chosen, blend, ndcg, why_not = choose(tried, holdout, job, job.deadline.earlier(refit_seconds))
    names = [member.model.name for member in chosen]
    others = [member.model.name for member in tried if member not in chosen]
    job.note(
        f"Chose {' + '.join(names)}{', under a combiner' if blend else ''}: "
        f"NDCG@{metrics.CUTOFF} {ndcg:.4f}."
        + (f" Dropped {', '.join(others)}, {why_not}." if others else "")
    )
    channels = [member.channel for member in chosen]
    if holdout.train is not log:
        job.note("Fitting that again on the whole log.")
        channels = _refit(chosen, job)
        if len(channels) < len(chosen):
            rest = [member for member in tried if member is not chosen[len(channels)]]
            return _chosen_and_refitted(rest, holdout, job)
    validation = {METRIC: ndcg, "cases": len(holdout.cases(job.drop_seen))}
    validation |= {f"{member.model.name} {METRIC}": member.ndcg for member in tried}
    used = {member.model.name: member.model.model_dump(mode="json") for member in chosen}
    return Fitted(channels, validation, blend and blend.refreshed(log), used)


def _holdout(job: Job, split: Kind | None) -> Holdout | None:
    """Returns the part to choose on, or None if the log has too little for one."""
    log = job.log
    if job.validation is not None:
        single = log.sequential and job.validation.targets.lengths.max() == 1
        kind = split or ("last" if single else suited_kinds(log)[0])
        return Holdout(kind, "the validation part given", log, job.validation)
    try:
        holdout = hold_out(log, split, job.seed) if split else suited_holdout(log, job.seed)
    except InputError:
        if split:
            raise
        return None
    return holdout if holdout.testable_users(job.drop_seen) >= ENOUGH_USERS else None


def _shape(log: Interactions) -> str:
    form = "sequences" if log.sequential else "sets"
    return f"Histories are {form}, {'with' if log.timed else 'without'} times."


def _unvalidated(models: list[Model], job: Job, why: str) -> Fitted:
    """Fits the model that is usually best on such a log."""
    wanted = "repeat", "cooccurrence" if job.log.sequential else "ease"
    models = [model for model in models if model.name in wanted]
    try:
        channels = [model.learn(replace(job, quiet=True)).channels[0] for model in models]
    except InputError as error:
        job.note(f"  {models[-1].name} is left out. {error}", logging.WARNING)
        models, channels = [Popular()], Popular().learn(job).channels
    job.note(f"{why}, so this is {' + '.join(m.name for m in models)}.")
    used = {model.name: model.model_dump(mode="json") for model in models}
    return Fitted(channels, {}, unfitted_blend(channels, job.log), used)


def _refit_seconds(tried: list[Member]) -> float:
    """Estimates the last fit. A network can be cut short, and a table cannot."""
    return sum(m.seconds * (1 if isinstance(m.model, Neural) else REFIT_GROWTH) for m in tried)


def _try_each(models: list[Model], holdout: Holdout, job: Job) -> list[Member]:
    tried: list[Member] = []
    cases = holdout.cases(job.drop_seen).spread(TESTED_CASES)
    for at, model in enumerate(models):
        testing = sum(member.testing_seconds for member in tried[1:])
        spare = job.deadline.earlier(_refit_seconds(tried))
        spare = spare.earlier(min(BLENDING_BY_TESTING * testing, 0.3 * spare.left))
        networks = sum(isinstance(later, Neural) for later in models[at:])
        # Half is for the fit on the whole log.
        deadline = spare.share(0.45 / (networks if isinstance(model, Neural) else 1))
        part = replace(job, log=holdout.train, validation=None, deadline=deadline, quiet=True)
        started = time.monotonic()
        try:
            if isinstance(model, Neural):
                least = NETWORK_START_SECONDS + NETWORK_SECONDS_AN_EVENT * len(holdout.train)
                deadline.require(least, "It")
            elif tried:
                deadline.require(0, "It")
            fitted = model.learn(part)
        except InputError as error:
            job.note(f"  {model.name} is left out. {error}", logging.WARNING)
            continue
        seconds = time.monotonic() - started
        ndcg = fitted.ndcg(holdout.train, cases, job.drop_seen)
        tested = time.monotonic() - started - seconds
        tried.append(Member(model.settled(part, fitted), fitted.channels[0], ndcg, seconds, tested))
        job.note(f"  {model.name}: NDCG@{metrics.CUTOFF} {ndcg:.4f} alone ({seconds:.1f} s)")
    return tried


def _refit(chosen: list[Member], job: Job) -> list[Channel]:
    """Stops at a model that is refused, as one is if the whole log needs too much memory."""
    channels: list[Channel] = []
    for at, member in enumerate(chosen):
        deadline = Deadline()
        if isinstance(member.model, Neural):
            deadline = job.deadline.share(member.seconds / sum(m.seconds for m in chosen[at:]))
        try:
            channels += member.model.learn(replace(job, deadline=deadline, quiet=True)).channels
        except InputError as error:
            job.note(f"  {member.model.name} is left out. {error}", logging.WARNING)
            break
    return channels
